"""`tf.keras.Sequential`."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, nest
from shardloop.tf.framework.errors import OperatorNotAllowedInGraphError
from shardloop.tf.keras import state
from shardloop.tf.keras.calls import calling, signature_of
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.model import Model
from shardloop.tf.keras.network import InputLayer, Network, conformed
from shardloop.tf.keras.serialization import custom_object_scope, deserialize, serialize
from shardloop.tf.keras.symbolic import node_of


def _input_hint(layer: Layer) -> Layer:
    while isinstance(layer, Sequential) and layer._stack:
        layer = layer._input or layer._stack[0]
    return layer


@export("keras.Sequential", "keras.models.Sequential", "keras.layers.Sequential")
class Sequential(Model):
    """Calls its layers in turn. It is built as soon as it knows the shape of its input."""

    def __init__(self, layers: Any = None, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        self._stack: list[Layer] = []
        self._input: InputLayer | None = None
        # Whether inputs must fit `_input`, rather than only the first having been like it.
        self._declared = False
        self._tensors: tuple[Tensor, ...] = ()  # The symbolic input, then each layer's output.
        for layer in [] if layers is None else nest.as_list(layers):
            self.add(layer)

    def _attributes(self) -> list[Any]:
        values = [*self._stack, *super()._attributes()]
        return [x for x in values if x is not self._stack and not isinstance(x, InputLayer)]

    def _lists_layers(self) -> bool:
        return True

    def _trackable_children(self) -> dict[str, Any]:
        children = super()._trackable_children()
        return {key: x for key, x in children.items() if key not in ("_stack", "_input")}

    def add(self, layer: Any) -> None:
        if (node := node_of(layer)) is not None and isinstance(node.layer, InputLayer):
            layer = node.layer
        if not isinstance(layer, Layer):
            raise TypeError(f"only a Layer can be added to a model, not {layer!r}")
        if any(other.name == layer.name and other is not layer for other in self._stack):
            raise ValueError(f"all layers of a model need their own names: {layer.name}")
        if isinstance(layer, InputLayer):
            if self._stack or self._input:
                raise ValueError("an input can only come first in a Sequential model")
            self._start(layer, declared=True)
            return
        hint = _input_hint(layer)
        if not self._stack and not self._input and hint._batch_input_shape is not None:
            shape, name = hint._batch_input_shape, f"{layer.name}_input"
            self._start(InputLayer(batch_input_shape=shape, dtype=hint.dtype, name=name), True)
        if self._tensors:
            self._connect(layer)
        self._stack.append(layer)
        self._finish()

    def pop(self) -> None:
        if not self._stack:
            raise TypeError("There are no layers in the model.")
        self._stack.pop()
        self._tensors = self._tensors[:-1]
        self._finish()

    def _start(self, layer: InputLayer, declared: bool) -> None:
        self._input, self._declared, self._tensors = layer, declared, (layer.output,)

    def _connect(self, layer: Layer) -> None:
        graph = self._tensors[-1].graph
        scope = "" if state.eager_outside_functions() else graph.get_name_scope()
        with graph.name_scope(scope and f"{scope}/"), calling(depth=0, training=None):
            output = layer(self._tensors[-1])
        if not isinstance(output, Tensor):
            raise ValueError(
                f"each layer of a Sequential model gives one tensor, unlike {layer.name}"
            )
        self._tensors += (output,)

    def _finish(self) -> None:
        self.built = len(self._tensors) > 1
        self._network = Network(self._tensors[0], self._tensors[-1]) if self.built else None
        self._steps = {}

    def _draw_up(self, shape: Any, dtype: Any) -> None:
        name = f"{self._stack[0].name}_input"
        self._start(InputLayer(batch_input_shape=shape, dtype=dtype, name=name), declared=False)
        try:
            for layer in self._stack:
                self._connect(layer)
        except (ValueError, TypeError, NotImplementedError, OperatorNotAllowedInGraphError):
            # The layers may still work on real tensors, which will otherwise show the fault.
            self._input, self._tensors = None, ()
            if not self._is_being_called:
                raise
        steps = self._steps
        self._finish()
        self._steps = steps

    def build(self, input_shape: Any = None) -> None:
        if self._network is None and not self._is_being_called and self._stack:
            if input_shape is None:
                raise ValueError("build needs the shape of the model's input")
            self._draw_up(TensorShape(input_shape).as_list(), None)
        self.built = True

    def _build_for(self, inputs: Any) -> None:
        plain = isinstance(inputs, Tensor) and inputs.shape.rank
        if plain and self._stack and not self._input and state.eager_outside_functions():
            self._is_being_called = True
            # A traced step's number of rows says nothing about the model.
            rows, *sizes = inputs.shape.as_list()
            self._draw_up([rows if inputs.graph.is_eager else None, *sizes], inputs.dtype)
        super()._build_for(inputs)

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._declared and self._network is not None:
            owner = f"model {self.name}"
            (inputs,), like = self._network.flatten(inputs, owner), self._tensors[0]
            # An Embedding would only cast its ids back, having lost the large ones.
            inputs = conformed(inputs, like, owner, not hasattr(self._stack[0], "embeddings"))
            mask = nest.flatten(mask)[0]
        if self._network is not None and self._network.extra:
            return self._network.run(inputs, mask, f"model {self.name}")
        for layer in self._stack:
            passes = mask is not None and "mask" in signature_of(layer.call).names
            inputs, mask = layer(inputs, **({"mask": mask} if passes else {})), None
        return inputs

    def get_config(self) -> dict[str, Any]:
        layers = [self._input, *self._stack] if self._input else self._stack
        return {"name": self.name, "layers": serialize(layers)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        with custom_object_scope(custom_objects):
            layers = [deserialize("layers", entry) for entry in config["layers"]]
        return cls(layers, config.get("name"))
