"""Ops that take a value from outside the graph, or pass one on."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, add_op, get_default_graph, nest, op
from shardloop.tf.framework.nest import Composite


@export(v1=["placeholder"])
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    return _core.placeholder(get_default_graph(), dtype, shape, name)


@export(v1=["placeholder_with_default"])
def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("PlaceholderWithDefault", input, shape=TensorShape(shape), name=name)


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
