"""The graph of layers behind a functional model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Operation,
    Tensor,
    TensorShape,
    add_op,
    as_dtype,
    constant,
    convert_to_tensor,
    nest,
    op,
)
from shardloop.tf.keras import state
from shardloop.tf.keras.layer import Layer, mask_of
from shardloop.tf.keras.serialization import deserialize, keras_export, serialize
from shardloop.tf.keras.symbolic import Node, is_symbolic, node_of, symbolic_graph
from shardloop.tf.layers.base import distinct, snake_case
from shardloop.tf.ops.casts import cast


@keras_export("layers")
class InputLayer(Layer):
    def __init__(
        self,
        input_shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        input_tensor: Any = None,
        sparse: bool | None = None,
        name: str | None = None,
        ragged: bool | None = None,
        batch_input_shape: Any = None,
    ) -> None:
        if sparse or ragged:
            raise NotImplementedError("a model's inputs cannot be sparse or ragged")
        if input_tensor is not None:
            batch_input_shape, dtype = input_tensor.shape.as_list(), input_tensor.dtype
        elif (input_shape is None) == (batch_input_shape is None):
            raise ValueError("an input needs exactly one of a shape and a batch shape")
        if batch_input_shape is None:
            sizes = [input_shape] if isinstance(input_shape, int) else input_shape
            batch_input_shape = (batch_size, *TensorShape(sizes).as_list())
        name = name or state.unique_name("input", 1)
        super().__init__(name=name, dtype=dtype or state.floatx())
        self._batch_input_shape, self.built = tuple(batch_input_shape), True
        with symbolic_graph().as_default(), state.exact_name_scope(""):
            if not is_symbolic(input_tensor):
                shape = self._batch_input_shape
                input_tensor = op("Placeholder", dtype=self.dtype, shape=shape, name=name)
        Node(self, (), {}, input_tensor)

    def get_config(self) -> dict[str, Any]:
        return {
            "batch_input_shape": self._batch_input_shape,
            "dtype": self.dtype,
            "name": self.name,
        }


@export("keras.Input", "keras.layers.Input")
def Input(
    shape: Any = None,
    batch_size: int | None = None,
    name: str | None = None,
    dtype: Any = None,
    sparse: bool | None = None,
    tensor: Any = None,
    ragged: bool | None = None,
    batch_shape: Any = None,
) -> Tensor:
    """A symbolic tensor, which stands for a batch of rows of this shape."""
    return InputLayer(shape, batch_size, dtype, tensor, sparse, name, ragged, batch_shape).output


@keras_export("layers")
class TensorFlowOpLayer(Layer):
    """An op that a program applied to symbolic tensors itself. `fixed` holds its other inputs by
    position: variables, and constants as values and a type."""

    _autocast = False

    def __init__(
        self, op_type: str, attrs: dict[str, Any], fixed: dict[Any, Any], **kwargs: Any
    ) -> None:
        kwargs.setdefault("name", state.unique_name(f"tf.{snake_case(op_type)}"))
        super().__init__(**kwargs)
        self.op_type, self.attrs, self.fixed, self.built = op_type, attrs, fixed, True

    def _name_scope(self) -> Any:
        return state.exact_name_scope("")

    def _attributes(self) -> list[Any]:
        return []

    def call(self, inputs: list[Tensor]) -> Any:
        operands: list[Any] = list(inputs)
        for position, item in sorted((int(key), x) for key, x in self.fixed.items()):
            operands.insert(position, constant(*item) if isinstance(item, (list, tuple)) else item)
        outputs = add_op(self.op_type, *operands, **self.attrs).outputs
        return outputs[0] if len(outputs) == 1 else outputs


def _wrap(operation: Operation) -> Node:
    if operation.type == "Placeholder":
        raise ValueError(f"Graph disconnected: {operation.name} is not among the model's inputs")
    if operation.type in ("If", "While"):
        raise NotImplementedError(
            f"{operation.name}: put a branch or loop on symbolic tensors in a Lambda layer"
        )
    fixed: dict[int, Any] = {}
    for position, x in enumerate(operation.inputs):
        if x.op.type == "Const":
            fixed[position] = (x.op.get_attr("value"), x.dtype, x.shape.as_list())
        elif x.op.type in ("VarHandleOp", "VariableV2"):
            fixed[position] = _core.variable_of(x)
    inputs = [x for position, x in enumerate(operation.inputs) if position not in fixed]
    layer = TensorFlowOpLayer(operation.type, _core.attributes(operation), fixed)
    outputs = operation.outputs
    return Node(layer, (inputs,), {}, outputs[0] if len(outputs) == 1 else outputs)


def _source(tensor: Tensor) -> Node:
    return node_of(tensor) or _wrap(tensor.op)


def conformed(x: Any, like: Tensor, owner: str, convert: bool = True) -> Tensor:
    """`x` with the type of the input `like`, and its rank if only a last axis of 1 differs."""
    mask, x = mask_of(x), convert_to_tensor(x)
    given, wanted = x.shape.sizes, like.shape.as_list()
    if given is not None:
        if len(given) == len(wanted) + 1 and given[-1] == 1:
            x = op("Squeeze", x, squeeze_dims=[-1])
        elif len(given) == len(wanted) - 1 and wanted[-1] == 1:
            x = op("ExpandDims", x, -1)
        if not x.shape.is_compatible_with([None, *wanted[1:]]):
            raise ValueError(
                f"An input of {owner} is incompatible with the layer: expected "
                f"shape={tuple(wanted)}, found shape={tuple(given)}"
            )
    if convert and x.dtype is not like.dtype:
        x = cast(x, as_dtype(like.dtype))
    if mask is not None:
        vars(x)["_keras_mask"] = mask
    return x


class Network:
    """The calls that lead from some symbolic tensors to others."""

    def __init__(self, inputs: Any, outputs: Any, extra: list[Tensor] | None = None) -> None:
        """The `extra` tensors are computed too."""
        self.inputs, self.outputs = (
            x[0] if isinstance(x, list) and len(nest.flatten(x)) == 1 else x
            for x in (inputs, outputs)
        )
        self.extra = extra or []
        self.flat_inputs, self.flat_outputs = nest.flatten(inputs), nest.flatten(outputs)
        if not all(map(is_symbolic, self.flat_inputs + self.flat_outputs)):
            raise ValueError(
                "a functional model's inputs must come from tf.keras.Input, and its outputs from "
                f"those, but it was given {inputs!r} and {outputs!r}"
            )
        if len(distinct(self.flat_inputs)) < len(self.flat_inputs):
            raise ValueError(f"a model's inputs must be distinct: {inputs!r}")
        # An input from the middle of another model gets an input layer of its own.
        self._entries = {id(x): self._entry(x) for x in self.flat_inputs}
        self.nodes: list[Node] = []
        self.layers = self._ordered_layers()
        names = [layer.name for layer in self.layers]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"all layers of a model need their own names: {sorted(repeated)}")

    @staticmethod
    def _entry(x: Tensor) -> Node:
        node = node_of(x)
        if node is None or not isinstance(node.layer, InputLayer):
            return InputLayer(batch_input_shape=x.shape.as_list(), dtype=x.dtype)._node()
        return node

    def source(self, x: Tensor) -> Node:
        return self._entries.get(id(x)) or _source(x)

    def parents(self, node: Node) -> list[Node]:
        return [self.source(x) for x in node.inputs]

    def _ordered_layers(self) -> list[Layer]:
        """Lists the nodes, inputs first. Gives the layers in Keras's order, which is that of the
        weights: the furthest from an output first, and otherwise as a search from there meets them.
        """
        met: dict[Layer, int] = {}
        seen: set[Node] = set()
        roots = iter([self.source(x) for x in self.flat_outputs + self.extra])
        path: list[tuple[Node | None, Iterator[Node]]] = [(None, roots)]
        while path:
            node = next((parent for parent in path[-1][1] if parent not in seen), None)
            if node is not None:
                if isinstance(node.layer, InputLayer) and node not in self._entries.values():
                    _wrap(node.outputs.op)
                seen.add(node)
                met.setdefault(node.layer, len(met))
                path.append((node, iter(self.parents(node))))
            elif (done := path.pop()[0]) is not None:
                self.nodes.append(done)

        depths: dict[Any, int] = {}
        for node in reversed(self.nodes):
            depth = depths[node.layer] = max(depths.get(node, 0), depths.get(node.layer, 0))
            for parent in self.parents(node):
                depths[parent] = max(depth + 1, depths.get(parent, 0))
        for node in self._entries.values():
            if met.setdefault(node.layer, -1) < 0:
                self.nodes.insert(0, node)
        return sorted(met, key=lambda layer: (-depths.get(layer, 0), met[layer]))

    @property
    def input_names(self) -> list[str]:
        return [node.layer.name for node in self._entries.values()]

    @property
    def output_names(self) -> list[str]:
        names = [self.source(x).layer.name for x in self.flat_outputs]
        repeats = [names[:i].count(name) for i, name in enumerate(names)]
        return [f"{name}_{n}" if n else name for name, n in zip(names, repeats, strict=True)]

    def flatten(self, given: Any, owner: str) -> list[Any]:
        if isinstance(given, Mapping):
            keys = sorted(self.inputs) if isinstance(self.inputs, Mapping) else self.input_names
            if missing := [key for key in keys if key not in given]:
                raise ValueError(
                    f"Missing data for input {missing[0]!r}: {owner} got {list(given)}"
                )
            given = [given[key] for key in keys]
        flat = nest.flatten(given)
        if len(flat) != len(self.flat_inputs):
            raise ValueError(f"{owner} expects {len(self.flat_inputs)} inputs, not {len(flat)}")
        return flat

    def run(self, given: Any, mask: Any, owner: str) -> Any:
        values: dict[int, Any] = {}
        masks = [None] * len(self.flat_inputs) if mask is None else self.flatten(mask, owner)
        for like, x, own in zip(self.flat_inputs, self.flatten(given, owner), masks, strict=True):
            values[id(like)] = x = conformed(x, like, owner)
            if own is not None:
                vars(x)["_keras_mask"] = own

        def actual(x: Any) -> Any:
            return values[id(x)] if is_symbolic(x) else x

        for node in self.nodes:
            if not isinstance(node.layer, InputLayer):
                args, kwargs = nest.map_structure(actual, (node.args, node.kwargs))
                outputs = nest.flatten(node.layer(*args, **kwargs))
                for like, x in zip(nest.flatten(node.outputs), outputs, strict=True):
                    values.setdefault(id(like), x)
        return nest.map_structure(actual, self.outputs)

    # In Keras's format, a tensor is its layer's name and the numbers of the call and the output.

    def get_config(self) -> dict[str, Any]:
        calls = {
            layer: sorted((n for n in self.nodes if n.layer is layer), key=lambda n: n.index)
            for layer in self.layers
        }

        def place(x: Any) -> Any:
            if not is_symbolic(x):
                return serialize(x)
            node = self.source(x)
            position = 0 if id(x) in self._entries else x._keras_history.tensor_index
            number = calls[node.layer].index(node) + _first_call(node.layer)
            return [node.layer.name, number, position]

        def described(node: Node) -> Any:
            if len(node.args) > 1:
                raise ValueError(f"to be saved, layer {node.layer.name} needs arguments by name")
            kwargs = {key: nest.map_structure(place, x) for key, x in node.kwargs.items()}
            inputs = nest.map_structure(lambda x: [*place(x), kwargs], node.args[0])
            return inputs if nest.is_nested(node.args[0]) else [inputs]

        def ends(tensors: Any) -> Any:
            return nest.map_structure(place, tensors if nest.is_nested(tensors) else [tensors])

        layers = [
            {
                **serialize(layer),
                "name": layer.name,
                "inbound_nodes": [described(node) for node in nodes if node.args],
            }
            for layer, nodes in calls.items()
        ]
        return {
            "layers": layers,
            "input_layers": ends(self.inputs),
            "output_layers": ends(self.outputs),
        }


def _first_call(layer: Layer) -> int:
    """Keras counts the making of a functional model as a call of it."""
    return int(getattr(layer, "_network", None) is not None)


def rebuilt(config: dict[str, Any]) -> tuple[Any, Any]:
    """The inputs and outputs of new layers that are joined as `Network.get_config` described."""
    layers = {entry["name"]: deserialize("layers", entry) for entry in config["layers"]}
    waiting = {entry["name"]: list(entry["inbound_nodes"]) for entry in config["layers"]}

    def found(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: found(x) for key, x in item.items()}
        if not isinstance(item, (list, tuple)):
            return item
        if len(item) in (3, 4) and isinstance(item[0], str) and item[0] in layers:
            layer = layers[item[0]]
            return nest.flatten(layer._inbound_nodes[item[1] - _first_call(layer)].outputs)[item[2]]
        return [found(x) for x in item]

    def call_next(name: str) -> bool:
        described = waiting[name][0]
        entries = list(described.values() if isinstance(described, dict) else described)
        try:
            inputs, kwargs = found(described), found(entries[0][3]) if entries else {}
        except IndexError:
            return False
        layer = layers[name]
        alone = isinstance(inputs, list) and len(inputs) == 1
        listed = isinstance(layer, TensorFlowOpLayer)
        layer(inputs[0] if alone and not listed else inputs, **kwargs)
        del waiting[name][0]
        return True

    while any(waiting.values()):
        if not sum(call_next(name) for name in waiting if waiting[name]):
            raise ValueError("the model's config refers to tensors that no layer gives")
    return found(config["input_layers"]), found(config["output_layers"])
