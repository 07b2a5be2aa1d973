"""How a functional model is drawn up.

A symbolic tensor is an ordinary one of a graph that is never run. Layers are really called on it,
which builds them and gives their shapes, and each output notes the call that made it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from shardloop.tf.framework import Graph, Tensor, get_default_graph, nest
from shardloop.tf.framework.eager import FuncGraph
from shardloop.tf.keras.state import eager_outside_functions, state


class Node:
    """One call of a layer."""

    def __init__(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any):
        self.layer, self.args, self.kwargs, self.outputs = layer, args, kwargs, outputs
        self.index = len(layer._inbound_nodes)
        layer._inbound_nodes.append(self)
        for position, output in enumerate(nest.flatten(outputs)):
            if isinstance(output, Tensor):
                vars(output)["_keras_history"] = History(layer, self.index, position)

    @property
    def inputs(self) -> list[Tensor]:
        return [x for x in nest.flatten((self.args, self.kwargs)) if is_symbolic(x)]

    @property
    def input_tensors(self) -> Any:
        return self.args[0] if self.args else self.outputs

    @property
    def output_tensors(self) -> Any:
        return self.outputs


class History(NamedTuple):
    layer: Any
    node_index: int
    tensor_index: int


def node_of(tensor: Any) -> Node | None:
    history = getattr(tensor, "_keras_history", None)
    return None if history is None else history.layer._inbound_nodes[history.node_index]


def is_symbolic(x: Any) -> bool:
    return type(x) is Tensor and hasattr(x.graph, "_has_keras_inputs")


def symbolic_graph() -> Graph:
    """In graph mode it is the default graph, so that a model's tensors can be run as well."""
    if not eager_outside_functions():
        graph = get_default_graph()
    elif state.symbolic_graph is None:
        graph = state.symbolic_graph = FuncGraph("keras_graph")
    else:
        graph = state.symbolic_graph
    vars(graph)["_has_keras_inputs"] = True
    return graph
