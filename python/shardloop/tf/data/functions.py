"""Tracing the functions that a dataset applies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shardloop.tf.data.structure import packer, take_apart
from shardloop.tf.framework import DType, Graph, Operation, Tensor, convert_to_tensor, dtypes, nest
from shardloop.tf.framework.eager import FuncGraph
from shardloop.tf.framework.graph import get_default_graph


def graph_for(made_in: Graph) -> Graph:
    """Where the ops of a dataset belong: in a graph that is no function's, it cannot move."""
    return get_default_graph() if made_in.is_eager or made_in.building_function else made_in


def tracing_graph(made_in: Graph) -> Graph:
    graph = graph_for(made_in)
    return FuncGraph("dataset") if graph.is_eager else graph


def call(function: Callable[..., Any], specs: Any, flat: Sequence[Tensor]) -> Any:
    """Applies `function` to an element. A plain tuple is spread over its parameters."""
    element = packer(specs)(flat)
    return function(*element) if type(element) is tuple else function(element)


def results_of(returned: Any) -> tuple[Any, list[Tensor]]:
    """The specs and tensors of what a function returned."""
    returned = tuple(returned) if isinstance(returned, list) else returned
    if any(isinstance(leaf, Operation) for leaf in nest.flatten(returned)):
        raise TypeError(f"a dataset's function must return tensors, not {returned!r}")
    specs, flat = take_apart(returned)
    return specs, [convert_to_tensor(part) for part in flat]


def scalar_function(
    function: Callable[..., Any], specs: Any, dtype: DType, role: str
) -> Callable[[list[Tensor]], list[Tensor]]:
    def traced(flat: list[Tensor]) -> list[Tensor]:
        returned = call(function, specs, flat)
        if isinstance(returned, (tuple, dict)) or returned is None:
            raise ValueError(f"{role} must return a scalar {dtype.name} tensor, not {returned!r}")
        result = convert_to_tensor(returned, preferred_dtype=dtype)
        if result.dtype.base_dtype is not dtype or not result.shape.is_compatible_with([]):
            raise ValueError(f"{role} must return a scalar {dtype.name} tensor, not {result!r}")
        return [result]

    return traced


predicate = functools.partial(scalar_function, dtype=dtypes.bool, role="`predicate`")
