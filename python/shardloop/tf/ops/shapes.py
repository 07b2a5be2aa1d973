"""Functions that ask for a shape, or change it without moving elements."""

import numbers
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    IndexedSlices,
    SparseTensor,
    Tensor,
    TensorShape,
    add_op,
    constant,
    convert_to_tensor,
    dtypes,
    errors,
    name_scope,
    op,
)
from shardloop.tf.ops.arguments import as_indices, renamed


def _query(op_type: str, input: Any, out_type: Any, name: str | None) -> Tensor:
    """A constant if the answer is known, so that fetching it needs no feed."""
    with name_scope(name, op_type, [input]) as scope:
        x = convert_to_tensor(input, name="input")
        known: Any = x.shape.rank if op_type == "Rank" else x.shape.num_elements()
        if known is None:
            return op(op_type, x, out_type=out_type, name=scope)
        answer = x.shape.as_list() if op_type == "Shape" else known
        return constant(answer, out_type or dtypes.int32, name=scope)


@export(v2=["shape"])
def shape(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    if isinstance(input, (IndexedSlices, SparseTensor)) and input.dense_shape is not None:
        return op("Cast", input.dense_shape, DstT=out_type or dtypes.int32, name=name or "Shape")
    return _query("Shape", input, out_type, name)


@export(v1=["shape"])
def shape_v1(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    return shape(input, out_type, name)


@export("shape_n")
def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    return list(add_op("ShapeN", *input, out_type=out_type, name=name).outputs)


@export(v2=["size"])
def size(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    if isinstance(input, SparseTensor):
        return op("Prod", shape(input, out_type), 0, name=name or "Size")
    return _query("Size", input, out_type, name)


@export(v1=["size"])
def size_v1(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    return size(input, out_type, name)


@export("rank")
def rank(input: Any, name: str | None = None) -> Tensor:
    if isinstance(input, SparseTensor):
        return size(input.dense_shape, name=name or "Rank")
    return _query("Rank", input, None, name)


@export("reshape", v1=["manip.reshape"])
def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("Reshape", tensor, [shape] if isinstance(shape, int) else shape, name=name)


@export(v2=["expand_dims"])
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    if axis is None:
        raise ValueError("expand_dims needs an 'axis'")
    return op("ExpandDims", input, axis, name=name)


@export(v1=["expand_dims"])
def expand_dims_v1(
    input: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    return expand_dims(input, renamed("axis", axis, "dim", dim), name)


@export(v2=["squeeze"])
def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    axes = [axis] if isinstance(axis, numbers.Integral) else axis
    return op("Squeeze", input, squeeze_dims=axes, name=name)


@export(v1=["squeeze"])
def squeeze_v1(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    return squeeze(input, renamed("axis", axis, "squeeze_dims", squeeze_dims), name)


@export("ensure_shape")
def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("EnsureShape", x, shape=TensorShape(shape), name=name)


@export("broadcast_to")
def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("BroadcastTo", input, shape, name=name)


@export("broadcast_static_shape")
def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    try:
        return _core.broadcast_shapes(TensorShape(shape_x), TensorShape(shape_y))
    except errors.InvalidArgumentError as error:
        raise ValueError(error.message) from None


@export("broadcast_dynamic_shape")
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    with name_scope("BroadcastArgs", values=[shape_x, shape_y]) as scope:
        x, y = as_indices(shape_x), as_indices(shape_y)
        # Only the shape of this sum is used, so it is never computed.
        return shape(op("Fill", x, 0) + op("Fill", y, 0), x.dtype, scope)
