"""`tf.custom_gradient`, and the decorators that are built on it."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import nest
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.gradients import as_source
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.indexed_slices import convert_to_tensor_or_indexed_slices
from shardloop.tf.framework.keywords import accepts
from shardloop.tf.framework.tape import GradientTape
from shardloop.tf.framework.tensor import Tensor


def attach_gradient(
    results: list[Tensor], sources: list[Any], backward: Callable[..., list[Any]]
) -> list[Tensor]:
    """`results`, whose gradients `backward` turns into one, or None, for each of `sources`."""
    graph = get_default_graph()

    def call(incoming: list[Tensor]) -> list[Any]:
        with incoming[0].graph.as_default():
            found = backward(*incoming)
            return [None if g is None else convert_to_tensor_or_indexed_slices(g) for g in found]

    if graph.is_eager:
        return _core.custom_gradient(graph, results, sources, call)
    # The collector cannot see a cycle that passes through C++.
    vars(graph).setdefault("_callbacks", []).append(call)
    return _core.custom_gradient(graph, results, sources, weakref.proxy(call))


class _WithCustomGradient:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _WithCustomGradient(self._function.__get__(instance))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = nest.map_structure(convert_to_tensor, args, expand_composites=True)
        inputs = nest.flatten(args, expand_composites=True)
        with GradientTape() as tape:
            returned, gradient = self._function(*args, **kwargs)
            results = [convert_to_tensor(x) for x in nest.flatten(returned, expand_composites=True)]
        variables = sorted(tape.watched_variables(), key=lambda variable: variable.name)
        if variables and not accepts(gradient, "variables"):
            raise TypeError(
                "the gradient function of a tf.custom_gradient must take `variables`, since the "
                f"function uses {[variable.name for variable in variables]}"
            )

        def backward(*incoming: Tensor) -> list[Any]:
            found, more = (
                gradient(*incoming, variables=variables) if variables else (gradient(*incoming), [])
            )
            found = nest.flatten(found)
            if len(found) != len(inputs) or len(more) != len(variables):
                raise ValueError(
                    f"a custom gradient must give {len(inputs)} gradients for its inputs and "
                    f"{len(variables)} for its variables, not {len(found)} and {len(more)}"
                )
            return [*found, *more]

        results = attach_gradient(results, [*inputs, *map(as_source, variables)], backward)
        return nest.pack_sequence_as(returned, results, expand_composites=True)


@export("custom_gradient")
def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """`f` returns its result, and a function from the result's gradients to its arguments'."""
    return _WithCustomGradient if f is None else _WithCustomGradient(f)


@export("grad_pass_through")
def grad_pass_through(f: Callable[..., Any]) -> Any:
    def forward(*args: Any, **kwargs: Any) -> Any:
        def backward(*incoming: Any, variables: Any = None) -> Any:
            return incoming if variables is None else (incoming, [None] * len(variables))

        return f(*args, **kwargs), backward

    return custom_gradient(forward)


@export("recompute_grad")
def recompute_grad(f: Callable[..., Any]) -> Any:
    """`f` itself: the gradients are the same, though no memory is saved."""
    return f
