"""`tf.contrib.eager.Network`."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.layers.base import Layer, distinct


@export("contrib.eager.Network")
class Network(Layer):
    """A layer whose weights include those of the layers that it tracks."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)
        self.layers: list[Layer] = []

    def track_layer(self, layer: Layer) -> Layer:
        if not isinstance(layer, Layer):
            raise TypeError(f"a Network tracks layers, not {layer!r}")
        if layer not in self.layers:
            self.layers.append(layer)
        return layer

    def _gathered(self, kind: str) -> list[Any]:
        found = getattr(super(), kind) + [w for layer in self.layers for w in getattr(layer, kind)]
        return distinct(found)

    trainable_weights = trainable_variables = property(lambda s: s._gathered("trainable_weights"))
    non_trainable_weights = non_trainable_variables = property(
        lambda self: self._gathered("non_trainable_weights")
    )
    weights = variables = property(lambda self: self._gathered("weights"))
