"""Tensors that are made from a shape or a few numbers."""

import math
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    Tensor,
    TensorShape,
    constant,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.framework.convert import first_tensor
from shardloop.tf.framework.literals import as_array
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, like, static_int
from shardloop.tf.ops.casts import cast

# As in TensorFlow, fewer elements than this are stored, which lets get_static_value see them.
_STORED = 1000


def _filled(shape: Any, dtype: Any, one: bool, scope: str) -> Tensor:
    dtype = dtypes.held_dtype(dtype)
    if dtype is dtypes.string and one:
        raise TypeError("a tensor of strings cannot be filled with ones")
    value = b"" if dtype is dtypes.string else np.array(one)
    if first_tensor(shape) is None:
        if isinstance(shape, TensorShape):
            shape.assert_is_fully_defined()
        sizes = as_array(shape, dtypes.int64).reshape(-1).tolist()
        if math.prod(TensorShape(sizes).as_list()) < _STORED:
            return constant(value, dtype, sizes, scope)
        shape = sizes
    sizes = as_indices(shape, "shape_as_tensor")
    if sizes.shape.rank == 0:
        sizes = shapes.reshape(sizes, [1])
    return op("Fill", sizes, constant(value, dtype), name=scope)


@export("zeros")
def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    with name_scope(name, "zeros", [shape]) as scope:
        return _filled(shape, dtype, False, scope)


@export("ones")
def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    with name_scope(name, "ones", [shape]) as scope:
        return _filled(shape, dtype, True, scope)


def _filled_like(x: Any, dtype: Any, one: bool, name: str | None, optimize: bool) -> Tensor:
    with name_scope(name, "ones_like" if one else "zeros_like", [x]) as scope:
        x = convert_to_tensor(x, name="tensor")
        dtype = x.dtype if dtype is None else dtypes.held_dtype(dtype)
        if optimize and x.shape.is_fully_defined():
            return _filled(x.shape, dtype, one, scope)
        if dtype is x.dtype:
            return op("OnesLike" if one else "ZerosLike", x, name=scope)
        return _filled(op("Shape", x), dtype, one, scope)


@export(v1=["zeros_like"])
def zeros_like_v1(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    return _filled_like(tensor, dtype, False, name, optimize)


@export(v2=["zeros_like"])
def zeros_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    return _filled_like(input, dtype, False, name, True)


@export(v1=["ones_like"])
def ones_like_v1(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    return _filled_like(tensor, dtype, True, name, optimize)


@export(v2=["ones_like"])
def ones_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    return _filled_like(input, dtype, True, name, True)


@export("fill")
def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    return op("Fill", dims, value, name=name)


_RANGE_TYPES = [dtypes.int32, dtypes.int64, dtypes.bfloat16, dtypes.float32, dtypes.float64]


def _range_dtype(bounds: list[Tensor]) -> DType:
    for bound in bounds:
        if bound.dtype not in _RANGE_TYPES:
            raise TypeError(f"a range cannot be made of {bound.dtype.name}")
    return max((bound.dtype for bound in bounds), key=_RANGE_TYPES.index)


@export("range")
def range_(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """Without a `dtype`, it has the widest of the arguments' types."""
    if limit is None:
        start, limit = 0, start
    with name_scope(name, "Range", [start, limit, delta]) as scope:
        given = {"start": start, "limit": limit, "delta": delta}
        bounds = [
            convert_to_tensor(value, dtype if first_tensor(value) is None else None, role)
            for role, value in given.items()
        ]
        dtype = _range_dtype(bounds) if dtype is None else dtype
        return op("Range", *(cast(bound, dtype) for bound in bounds), name=scope)


@export("linspace", v1=["lin_space"])
def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Tensor:
    """Ends that are not scalars are broadcast, and the steps go along a new `axis`."""
    with name_scope(name, "linspace", [start, stop, num]) as scope:
        start = convert_to_tensor(
            start, getattr(first_tensor([start, stop]), "dtype", None), "start"
        )
        stop = like(stop, start, "stop")
        if start.dtype.is_integer:
            start, stop = cast(start, dtypes.float64), cast(stop, dtypes.float64)
        count = convert_to_tensor(num, name="num")
        return _core.linspace(start.graph, start, stop, count, static_int(axis, "axis"), scope)


@export("meshgrid")
def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"'indexing' must be 'xy' or 'ij', not {indexing!r}")
    with name_scope(name, "meshgrid", args):
        vectors = [shapes.reshape(vector, [-1]) for vector in args]
        axes = list(range(len(vectors)))
        if indexing == "xy":
            axes[:2] = axes[1::-1]
        sizes = [shapes.size(vectors[axis]) for axis in axes]
        return [
            shapes.broadcast_to(shapes.reshape(vector, [-1] + [1] * (len(axes) - 1 - axis)), sizes)
            for vector, axis in zip(vectors, axes, strict=True)
        ]
