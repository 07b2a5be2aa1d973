"""Reads the kinds of argument that several families of functions share."""

import operator
from typing import Any

from shardloop.tf.framework import (
    Tensor,
    TensorLike,
    convert_to_tensor,
    dtypes,
    get_static_value,
    op,
)
from shardloop.tf.framework.convert import needs_index_type


def renamed(new_name: str, new: Any, old_name: str, old: Any) -> Any:
    """The value of an argument that also has an older name."""
    if old is None:
        return new
    if new is not None:
        raise ValueError(f"Cannot specify both '{old_name}' and '{new_name}', which are the same")
    return old


def as_indices(value: Any, name: str | None = None) -> Tensor:
    """Sizes or axes as a tensor."""
    return convert_to_tensor(value, dtypes.int32 if needs_index_type(value) else None, name)


def optional_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Tensor | None:
    return None if value is None else convert_to_tensor(value, dtype, name)


def like(value: Any, other: Tensor, name: str | None = None) -> Tensor:
    """`value` as a tensor. If it is not one yet, it takes the type of `other`."""
    return convert_to_tensor(value, None if isinstance(value, TensorLike) else other.dtype, name)


def static_int(value: Any, what: str) -> int:
    """An integer that has to be known while the graph is built."""
    known = get_static_value(value)
    if known is None:
        raise ValueError(f"'{what}' must be known while the graph is built, but is {value!r}")
    return operator.index(known)


def axes_of(x: Tensor, axis: Any = None, name: str = "reduction_indices") -> Tensor:
    """The given axes, or else all those of `x`."""
    if axis is not None:
        return as_indices(axis, name)
    if x.shape.rank is None:
        return op("Range", 0, op("Rank", x), 1, name="range")
    return as_indices(list(range(x.shape.rank)), name)


def sizes_of(x: Tensor) -> list[Any]:
    """Each size of `x`: a number where it is known, and otherwise a scalar."""
    known = x.shape.as_list()
    return [op("Shape", x)[axis] if size is None else size for axis, size in enumerate(known)]


def as_seed(seed: Any) -> int | None:
    return None if seed is None else operator.index(seed)
