"""Where the comparisons find Shardloop and its peers, and how they run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "build/dev/bench"
SHARDLOOP = shutil.which("shardloop") or str(HERE.parent / ".venv/bin/shardloop")
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/shardloop-peers"))
WORKLOADS = ["softmax", "mlp_small", "mlp", "conv", "bigru", "bert"]
QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


def python(peer: str, script: str) -> list[str]:
    return [str(PEERS / peer / "bin/python"), str(HERE / script)]


def ours(script: str, *options: str) -> list[str]:
    return [SHARDLOOP, "run", *options, str(HERE / script)]


def output_of(command: list[str], timeout: float | None = None, **variables: str) -> str | None:
    """None if it fails, which is then reported on stderr."""
    env = os.environ | QUIET | variables
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(error, file=sys.stderr)
        return None
    if done.returncode == 0:
        return done.stdout
    print(f"{' '.join(command)} failed:\n{done.stderr.strip()[-2000:]}", file=sys.stderr)
    return None


def result_of(command: list[str], timeout: float | None = None, **variables: str) -> Any:
    """The JSON on the last line of its output, or None as above."""
    output = output_of(command, timeout, **variables)
    return None if output is None else json.loads(output.splitlines()[-1])


def needed_result(command: list[str], **variables: str) -> Any:
    """The same, but a failure ends the comparison."""
    result = result_of(command, **variables)
    return sys.exit(1) if result is None else result
