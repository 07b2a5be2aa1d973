"""An input_fn for arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.data.dataset import Dataset
from shardloop.tf.data.iterators import make_one_shot_iterator
from shardloop.tf.framework import nest


def _check(x: Any, y: Any) -> int:
    """Gives the number of rows."""
    if not isinstance(x, (dict, np.ndarray)):
        raise TypeError(f"x must be a dict or array; got {type(x).__name__}")
    if (len(x) if isinstance(x, dict) else x.size) == 0:
        raise ValueError(f"x cannot be an empty {'dict' if isinstance(x, dict) else 'array'}")
    if isinstance(y, dict):
        if not y:
            raise ValueError("y cannot be empty dict, use None instead.")
        if isinstance(x, dict) and (shared := x.keys() & y.keys()):
            raise ValueError(f"{len(shared)} duplicate keys are found in both x and y: {shared}")
    lengths = {array.shape[0] for array in nest.flatten((x, y)) if array is not None}
    if len(lengths) != 1:
        raise ValueError(f"Length of tensors in x and y is mismatched: {sorted(lengths)}")
    return int(lengths.pop())


@export(v1=["estimator.inputs.numpy_input_fn"])
def numpy_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,
    num_threads: int = 1,
) -> Callable[[], Any]:
    """Batches run on from one epoch into the next. Each epoch is shuffled as a whole."""
    if not isinstance(shuffle, bool):
        raise ValueError(f"shuffle must be provided and explicitly set as boolean; got {shuffle}")

    def input_fn() -> Any:
        rows = _check(x, y)
        dataset = Dataset.from_tensor_slices(x if y is None else (x, y))
        if shuffle:
            dataset = dataset.shuffle(rows)
        dataset = dataset.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
        return make_one_shot_iterator(dataset).get_next()

    return input_fn


@export(v1=["estimator.inputs.pandas_input_fn"])
def pandas_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,
    num_threads: int = 1,
    target_column: str = "target",
) -> Callable[[], Any]:
    """`x` is a DataFrame, and `y` a Series or another DataFrame."""
    if y is not None and not np.array_equal(x.index, y.index):
        raise ValueError("Index for x and y are mismatched.")

    def arrays(table: Any) -> Any:
        if not hasattr(table, "columns"):
            return None if table is None else np.asarray(table)
        return {name: np.asarray(table[name]) for name in table.columns}

    return numpy_input_fn(arrays(x), arrays(y), batch_size, num_epochs, shuffle)
