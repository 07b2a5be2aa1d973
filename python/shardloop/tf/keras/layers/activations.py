"""Activations as layers."""

from typing import Any

from shardloop.tf.framework import Tensor, op
from shardloop.tf.keras import activations
from shardloop.tf.keras.layers.core import MaskKeeping
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.ops.casts import cast

layer = keras_export("layers")


@layer
class Activation(MaskKeeping):
    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return self.activation(inputs)


@layer
class ReLU(MaskKeeping):
    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(max_value or 0, negative_slope, threshold) < 0:
            raise ValueError("a ReLU's max_value, negative_slope and threshold cannot be negative")
        self.max_value, self.negative_slope, self.threshold = max_value, negative_slope, threshold

    def call(self, inputs: Any) -> Tensor:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


@layer
class LeakyReLU(MaskKeeping):
    def __init__(self, alpha: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Any) -> Tensor:
        return op("LeakyRelu", inputs, alpha=self.alpha)


@layer
class ELU(MaskKeeping):
    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = float(alpha)

    def call(self, inputs: Any) -> Tensor:
        return activations.elu(inputs, self.alpha)


@layer
class PReLU(MaskKeeping):
    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.alpha_initializer, self.alpha_regularizer = alpha_initializer, alpha_regularizer
        self.alpha_constraint = alpha_constraint
        self.shared_axes = [shared_axes] if isinstance(shared_axes, int) else shared_axes

    def build(self, input_shape: Any) -> None:
        shared = self.shared_axes or ()
        if not all(0 < axis < len(input_shape) for axis in shared):
            raise ValueError(f"shared_axes count from 1 in shape {input_shape}, unlike {shared}")
        sizes = [1 if axis in shared else size for axis, size in enumerate(input_shape)]
        self.alpha = self._add_configured("alpha", sizes[1:])

    def call(self, inputs: Any) -> Tensor:
        return op("Relu", inputs) - self.alpha * op("Relu", -inputs)


@layer
class Softmax(MaskKeeping):
    """Gives nothing to the elements that `mask` leaves out."""

    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Any, mask: Any = None) -> Tensor:
        if mask is not None:
            inputs = inputs + (1.0 - cast(mask, inputs.dtype)) * -1e9
        return activations.softmax(inputs, self.axis)
