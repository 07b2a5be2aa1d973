"""Gradients that a program registers by name, and gives to the ops of a block."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import nest
from shardloop.tf.framework.build import op
from shardloop.tf.framework.custom_gradients import attach_gradient
from shardloop.tf.framework.gradients import gradients
from shardloop.tf.framework.graph import Graph
from shardloop.tf.framework.tensor import Operation


def _as_of_a_sum(added: Operation, gradient: Any) -> list[Any]:
    terms = [op("Identity", x) for x in added.inputs]
    return gradients(op("AddV2", *terms), terms, gradient)


_registered: dict[str, Callable[..., Any]] = {
    "Identity": lambda _, gradient: gradient,
    "Add": _as_of_a_sum,
}


@export("RegisterGradient")
class RegisterGradient:
    """Names a function of an op and its outputs' gradients, for `Graph.gradient_override_map`."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"op_type must be a string, not {op_type!r}")
        self._name = op_type

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._name in _registered or self._name in _core.op_types():
            raise KeyError(f"Registering two gradient with name '{self._name}'")
        _registered[self._name] = function
        return function


def _overridden(added: Operation, name: str) -> Operation:
    """An op that passes on the outputs of `added`."""

    def backward(*incoming: Any) -> list[Any]:
        if name not in _registered:
            raise LookupError(f"No gradient is registered as '{name}', for {added.name}")
        return nest.as_list(_registered[name](added, *incoming))

    added.graph._overridden.add(added)
    return attach_gradient(added.outputs, list(added.inputs), backward)[0].op


@contextmanager
def overriding(graph: Graph, names: Mapping[str, str]) -> Iterator[None]:
    if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in nest.flatten(names)):
        raise TypeError("op_type_map must be a dictionary mapping strings to strings")
    if graph.is_eager:
        raise RuntimeError("gradient_override_map needs a graph; eagerly, use tf.custom_gradient")
    outer, first = graph._overrides, graph.version
    own = {kind: functools.partial(_overridden, name=name) for kind, name in names.items()}
    graph._overrides = outer | own
    try:
        yield
    finally:
        graph._overrides = outer
    # Neither an import nor C++ goes through `add_op`.
    for added in _core.operations_from(graph, first):
        is_floating = any(output.dtype.is_floating for output in added.outputs)
        if added.type in names and is_floating and added not in graph._overridden:
            raise NotImplementedError(
                f"the gradient of {added.name} cannot be overridden, since that {added.type} "
                "is part of a larger function or of an imported graph; use tf.custom_gradient"
            )
