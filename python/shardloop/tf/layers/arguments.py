"""The forms that layers take their arguments in."""

import operator
from typing import Any

from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    Variable,
    convert_to_tensor,
    dtypes,
    get_static_value,
)
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.windows import Layout


def as_layout(data_format: Any, rank: int) -> Layout:
    word = str(data_format).lower()
    if word not in ("channels_last", "channels_first"):
        raise ValueError(
            f"data_format must be 'channels_last' or 'channels_first', not {data_format!r}"
        )
    return Layout(rank, word == "channels_first")


def as_sizes(given: Any, count: int, name: str) -> tuple[int, ...]:
    """`count` positive integers, given those or one for all."""
    try:
        sizes = tuple(map(operator.index, given if hasattr(given, "__len__") else [given] * count))
    except TypeError:
        sizes = ()
    if len(sizes) != count or min(sizes) < 1:
        raise ValueError(f"{name} must be a positive integer, or {count} of them, not {given!r}")
    return sizes


def known_size(shape: Any, axis: int, owner: str = "a layer") -> int:
    sizes = TensorShape(shape).sizes
    size = sizes[axis] if sizes else None
    if size is None:
        raise ValueError(f"{owner} must know the size of axis {axis} in shape {shape}")
    return size


def as_training(given: Any) -> bool | Tensor:
    """Whether a layer trains: a bool if that is known now, and otherwise a scalar."""
    if given is None or isinstance(given, (bool, int)):
        return bool(given)
    flag = convert_to_tensor(given)
    known = get_static_value(flag)
    if known is not None:
        return bool(known)
    return cast(flag, dtypes.bool)


def as_weight(weight: Any) -> Any:
    """What C++ takes for a variable, or for the tensor that a custom getter gave in its place."""
    if weight is None:
        return None
    return weight.handle if isinstance(weight, Variable) else convert_to_tensor(weight)
