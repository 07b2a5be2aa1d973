"""`tf.keras.utils`."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf.framework.graph import set_random_seed as set_graph_seed
from shardloop.tf.keras import state
from shardloop.tf.keras.serialization import keras_export

utility = keras_export("utils")


@utility
def to_categorical(y: Any, num_classes: int | None = None, dtype: Any = "float32") -> Any:
    """One-hot rows for class numbers, in place of a last axis of size 1 if they have one."""
    classes = np.asarray(y).astype(int)
    if classes.ndim > 1 and classes.shape[-1] == 1:
        classes = classes[..., 0]
    count = num_classes or int(classes.max()) + 1
    if classes.size and not -count <= classes.min() <= classes.max() < count:
        raise IndexError(
            f"the labels reach from {classes.min()} to {classes.max()}, for {count} classes"
        )
    rows = np.zeros((*classes.shape, count), dtype)
    np.put_along_axis(rows, classes[..., None], 1, -1)
    return rows


@utility
def normalize(x: Any, axis: int = -1, order: int = 2) -> Any:
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norms == 0, 1, norms)


@utility
def set_random_seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    set_graph_seed(seed)


@utility
class Progbar:
    """Shows the mean of each value so far, or the latest for those in `stateful_metrics`."""

    def __init__(
        self,
        target: int | None,
        width: int = 30,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        unit_name: str = "step",
    ) -> None:
        self.target, self.stateful_metrics = target, set(stateful_metrics or ())
        known = None if target is None else int(target)
        self._bar = _core.ProgressBar(known, verbose, state.write_out, width, interval, unit_name)
        self._sums: dict[str, tuple[float, int]] = {}
        self._seen_so_far = 0

    def update(self, current: int, values: Any = None, finalize: bool | None = None) -> None:
        steps = max(current - self._seen_so_far, 1)
        for name, value in values or ():
            total, count = (0, 0) if name in self.stateful_metrics else self._sums.get(name, (0, 0))
            self._sums[name] = total + float(np.mean(value)) * steps, count + steps
        self._seen_so_far = current
        if finalize is None:
            finalize = self.target is not None and current >= self.target
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._bar.update(int(current), means, bool(finalize))

    def add(self, n: int, values: Any = None) -> None:
        self.update(self._seen_so_far + n, values)
