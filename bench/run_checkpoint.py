"""Saves and restores 1 GB of variables, on TensorFlow or under `shardloop run`; prints JSON."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow.compat.v1 as tf

# As in a language model: one large table, and many matrices.
SHAPES = [(61440, 1024)] + [(1024, 3072)] * 60


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def measure(work: Callable[[], object], expected_mb: float = 0) -> dict[str, float]:
    """The time, and how far memory rose beyond what the result itself takes."""
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before, start = memory_mb("VmRSS"), time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "extra_mb": max(0, memory_mb("VmHWM") - before - expected_mb)}


def sync(folder: str) -> None:
    for path in [*Path(folder).iterdir(), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def main() -> None:
    tf.disable_v2_behavior()
    variables = [tf.Variable(tf.random_uniform(shape)) for shape in SHAPES]
    size_mb = sum(4 * rows * columns for rows, columns in SHAPES) / 1e6
    corners = [variable[-1, -1] for variable in variables]
    saver, results = tf.train.Saver(), {}
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
        prefix = f"{folder}/model"
        with tf.Session() as session:
            for variable in variables:
                session.run(variable.initializer)
            saved = session.run(corners)
            results["save"] = measure(lambda: saver.save(session, prefix, write_meta_graph=False))
            waited = measure(lambda: sync(folder))["seconds"]
            results["save and sync"] = {
                **results["save"],
                "seconds": results["save"]["seconds"] + waited,
            }
        with tf.Session() as session:
            results["restore"] = measure(lambda: saver.restore(session, prefix), size_mb)
            assert session.run(corners) == saved
            results["restore over values"] = measure(lambda: saver.restore(session, prefix))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
