"""The step that bench/embedding times, and its data.

Each example is a bag of ids, whose rows are averaged. A linear head follows, and a squared error.
Adagrad trains the table, and plain descent the head.
"""

import itertools
import json
import resource
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WIDTH, BATCH, MOST_IDS = 32, 4096, 39
RATE, ACCUMULATOR, HEAD = 0.05, 0.1, 0.5
DEVIATION = WIDTH**-0.5
# A round is a pass over the batches, whose rows are many times the size of a cache.
STEPS, ROUNDS = 12, 3


class Batch(NamedTuple):
    ids: Any
    counts: Any
    examples: Any  # Of each id.
    labels: Any


def batches(rows: int) -> list[Batch]:
    """Ids are uniform, which is the worst case for a cache, and their number always differs."""
    random = np.random.default_rng(0)
    made = []
    for _ in range(STEPS):
        counts = random.integers(1, MOST_IDS + 1, BATCH)
        labels = random.normal(size=(BATCH, 1)).astype(np.float32)
        examples = np.repeat(np.arange(BATCH), counts)
        made.append(Batch(random.integers(0, rows, counts.sum()), counts, examples, labels))
    return made


def step_ms(ends: list[float]) -> list[float]:
    """From the times at which the rounds ended. The first only warms up."""
    return [(end - start) / STEPS * 1e3 for start, end in itertools.pairwise(ends)]


def timed(step: Callable[..., float], inputs: list[Any]) -> list[float]:
    """Of a step that returns its loss, and so has finished when it returns."""
    ends = []
    for _ in range(1 + ROUNDS):
        for arguments in inputs:
            step(*arguments)
        ends.append(time.perf_counter())
    return step_ms(ends)


def report(forms: dict[str, list[float]]) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"forms": forms, "peak_mib": peak}))
