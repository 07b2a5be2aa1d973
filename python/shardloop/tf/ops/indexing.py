"""Functions that pick or place elements by index or by mask."""

from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    Variable,
    constant,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, optional_tensor, static_int
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.debugging import assert_true
from shardloop.tf.ops.reductions import reduce_all


@export(v1=["gather"])
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """Indices are always checked."""
    axis = batch_dims if axis is None else axis
    if isinstance(params, Variable) and batch_dims == 0 and get_static_value(axis) == 0:
        return params.sparse_read(indices, name)
    return op("GatherV2", params, indices, axis, batch_dims=batch_dims, name=name)


@export(v2=["gather"])
def gather_v2(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    return gather(params, indices, validate_indices, name, axis, batch_dims)


@export(v1=["batch_gather"])
def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "BatchGather", [params, indices]):
        indices = as_indices(indices, "indices")
        if indices.shape.rank is None:
            raise ValueError("batch_gather needs to know the rank of 'indices'")
        return gather(params, indices, batch_dims=indices.shape.rank - 1)


@export(v1=["gather_nd", "manip.gather_nd"])
def gather_nd(params: Any, indices: Any, name: str | None = None, batch_dims: Any = 0) -> Tensor:
    batch_dims = static_int(batch_dims, "batch_dims")
    if batch_dims == 0:
        return op("GatherNd", params, indices, name=name)
    with name_scope(name, "BatchGatherND", [params, indices]) as scope:
        indices = as_indices(indices, "indices")
        rank = indices.shape.rank
        if rank is None or not 0 < batch_dims < rank:
            raise ValueError(f"indices of shape {indices.shape} have no {batch_dims} batch axes")
        params = convert_to_tensor(params, name="params")
        return _core.gather_nd_batched(params.graph, params, indices, batch_dims, scope)


@export(v2=["gather_nd"])
def gather_nd_v2(params: Any, indices: Any, batch_dims: Any = 0, name: str | None = None) -> Tensor:
    return gather_nd(params, indices, name, batch_dims)


@export("scatter_nd", v1=["manip.scatter_nd"])
def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("ScatterNd", indices, updates, shape, name=name)


def _tensor_scatter(kind: str, *old_spellings: str) -> None:
    def function(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        return op(f"TensorScatter{kind.title()}", tensor, indices, updates, name=name)

    function.__name__ = function.__qualname__ = f"tensor_scatter_nd_{kind}"
    export(function.__name__, v1=old_spellings)(function)


for _kind in ("update", "add", "sub"):
    _tensor_scatter(_kind, f"tensor_scatter_{_kind}")
for _kind in ("min", "max"):
    _tensor_scatter(_kind)


@export(v1=["sparse_to_dense"])
def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """`validate_indices` requires them to be in row-major order, without repeats."""
    given = [sparse_indices, output_shape, sparse_values, default_value]
    with name_scope(name, "SparseToDense", given) as scope:
        parts = *convert_pair(sparse_indices, output_shape), sparse_values, default_value
        return op("SparseToDense", *parts, validate_indices=validate_indices, name=scope)


@export("one_hot")
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        on, off = (
            None if value is None else convert_to_tensor(value, name=role, dtype_hint=dtype)
            for role, value in (("on_value", on_value), ("off_value", off_value))
        )
        types = [value.dtype for value in (on, off) if value is not None]
        dtype = dtypes.held_dtype((*types, dtypes.float32)[0] if dtype is None else dtype)
        if any(found is not dtype for found in types):
            raise TypeError(f"'on_value' and 'off_value' must be {dtype.name}, but are {types}")
        on = constant(np.array(1), dtype, name="on_value") if on is None else on
        off = constant(np.array(0), dtype, name="off_value") if off is None else off
        return op("OneHot", indices, depth, on, off, axis=axis, name=scope)


def _where(op_type: str, condition: Any, x: Any, y: Any, name: str | None) -> Tensor:
    if x is None and y is None:
        return op("Where", condition, name=name)
    if x is None or y is None:
        raise ValueError("'x' and 'y' must both be given, or neither")
    return op(op_type, condition, x, y, name=name)


@export(v1=["where"])
def where_v1(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Nothing is broadcast, but a vector of conditions chooses whole rows."""
    return _where("Select", condition, x, y, name)


@export(v1=["where_v2"], v2=["where"])
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    return _where("SelectV2", condition, x, y, name)


@export(v1=["boolean_mask"])
def boolean_mask(
    tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: Any = None
) -> Tensor:
    with name_scope(name, "boolean_mask", [tensor, mask]) as scope:
        x, mask = convert_to_tensor(tensor, name="tensor"), convert_to_tensor(mask, name="mask")
        axis = 0 if axis is None else static_int(axis, "axis")
        return _core.boolean_mask(x.graph, x, mask, axis, scope)


@export(v2=["boolean_mask"])
def boolean_mask_v2(
    tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask"
) -> Tensor:
    return boolean_mask(tensor, mask, name, axis)


@export("sequence_mask")
def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        lengths = convert_to_tensor(lengths)
        mask = _core.sequence_mask(lengths.graph, lengths, optional_tensor(maxlen), None)
        return cast(mask, dtype or dtypes.bool)


@export("unravel_index")
def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates of row-major positions, with one row for each axis."""
    with name_scope(name, "UnravelIndex", [indices, dims]) as scope:
        indices, dims = convert_pair(indices, dims)
        inside = reduce_all((indices >= 0) & (indices < op("Prod", dims, 0)))
        check = assert_true(inside, ["positions", indices, "are not all within shape", dims])
        sizes = shapes.reshape(dims, [-1] + [1] * len(indices.shape))
        strides = op("Cumprod", sizes, 0, exclusive=True, reverse=True)
        with control_dependencies([check]):
            return op("FloorMod", indices // strides, sizes, name=scope)
