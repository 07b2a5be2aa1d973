"""The layers that apply another."""

from typing import Any

from shardloop.tf.framework import Tensor, nest, op
from shardloop.tf.keras.calls import signature_of
from shardloop.tf.keras.layer import Layer, mask_of
from shardloop.tf.keras.serialization import deserialize, keras_export
from shardloop.tf.ops.arguments import sizes_of


@keras_export("layers")
class Wrapper(Layer):
    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = deserialize("layers", layer) if isinstance(layer, dict) else layer
        if not isinstance(self.layer, Layer):
            raise ValueError(f"{type(self).__name__} wraps a Layer, not {layer!r}")


@keras_export("layers")
class TimeDistributed(Wrapper):
    """Applies the layer to every step, as one batch."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask

    def build(self, input_shape: Any) -> None:
        shapes = nest.flatten(input_shape)
        if any(len(shape) < 3 for shape in shapes):
            raise ValueError(f"layer {self.name} needs inputs of rank 3 or more, not {input_shape}")
        # Built here, the weights are named after this layer alone.
        if not self.layer.built and type(self.layer).__module__.startswith("shardloop."):
            self.layer.build(nest.map_structure(lambda shape: shape[:1] + shape[2:], input_shape))
            self.layer.built = True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        steps = sizes_of(nest.flatten(inputs)[0])[:2]

        def merged(x: Tensor | None) -> Tensor | None:
            return None if x is None else op("Reshape", x, [-1, *sizes_of(x)[2:]])

        def parted(x: Tensor) -> Tensor:
            y = op("Reshape", x, [*steps, *sizes_of(x)[1:]])
            if mask_of(x) is not None:
                vars(y)["_keras_mask"] = parted(mask_of(x))
            return y

        passes = mask is not None and signature_of(self.layer.call).takes("mask")
        extra = {"mask": nest.map_structure(merged, mask)} if passes else {}
        return nest.map_structure(parted, self.layer(nest.map_structure(merged, inputs), **extra))
