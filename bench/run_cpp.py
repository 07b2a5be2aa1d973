"""Times a step of the C++ program step_bench in the rounds that timing.py uses."""

import json
import resource
import statistics
import subprocess
import sys

import timing
from runners import BUILT

PROGRAM = BUILT / "step_bench"


def main(workload: str) -> None:
    options = [
        f"--benchmark_filter=^step/{workload}/",
        f"--benchmark_repetitions={timing.ROUNDS}",
        f"--benchmark_min_time={timing.ROUND_SECONDS}",
        "--benchmark_format=json",
    ]
    report = subprocess.run([PROGRAM, *options], check=True, capture_output=True).stdout
    if not report:
        sys.exit(f"step_bench has no step named {workload}")
    rounds = [run for run in json.loads(report)["benchmarks"] if run["run_type"] == "iteration"]
    times = [run["real_time"] for run in rounds]
    result = {
        "best_ms": min(times),
        "median_ms": statistics.median(times),
        "worst_ms": max(times),
        "peak_mib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024,
        **{key: rounds[0][key] for key in ("first_step_s", "first_loss", "last_loss")},
    }
    print(json.dumps({"workload": workload, **result}))


if __name__ == "__main__":
    main(sys.argv[1])
