"""Ops that take a value from outside the graph, or pass one on."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    TensorShape,
    add_op,
    constant,
    dtypes,
    get_default_graph,
    nest,
    op,
)
from shardloop.tf.framework.nest import Composite


@export(v1=["placeholder"])
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    if get_default_graph().is_eager:
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    return _core.placeholder(get_default_graph(), dtype, shape, name)


@export(v1=["placeholder_with_default"])
def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("PlaceholderWithDefault", input, shape=TensorShape(shape), name=name)


@export(v1=["sparse_placeholder", "sparse.placeholder"])
def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """It is fed a SparseTensorValue. A size of None or -1 is unknown."""

    def part(suffix: str) -> str | None:
        return None if name is None else f"{name}/{suffix}"

    if shape is not None and not isinstance(shape, (Tensor, TensorShape)):
        shape = TensorShape([None if size == -1 else size for size in shape])
    known = TensorShape(None)
    if isinstance(shape, Tensor):
        rank = shape.shape.with_rank(1).as_list()[0]
        dense_shape = placeholder_with_default(op("Cast", shape, DstT=dtypes.int64), [rank])
    else:
        known = TensorShape(shape)
        rank = known.rank
        if known.is_fully_defined():
            sizes = constant(known.as_list(), dtypes.int64)
            dense_shape = placeholder_with_default(sizes, [rank], part("shape"))
        else:
            dense_shape = placeholder(dtypes.int64, [rank], part("shape"))
    values = placeholder(dtype, [None], part("values"))
    indices = placeholder(dtypes.int64, [None, rank], part("indices"))
    result = SparseTensor(indices, values, dense_shape)
    result.set_shape(known)
    return result


@export("identity")
def identity(input: Any, name: str | None = None) -> Any:
    if isinstance(input, Composite):
        return nest.map_structure(identity, input, expand_composites=True)
    return op("Identity", input, name=name)


@export("stop_gradient")
def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    return op("StopGradient", input, name=name)


@export("identity_n")
def identity_n(input: Any, name: str | None = None) -> list[Tensor]:
    return list(add_op("IdentityN", *input, name=name).outputs)


@export("guarantee_const")
def guarantee_const(input: Any, name: str | None = None) -> Tensor:
    return op("Identity", input, name=name or "GuaranteeConst")
