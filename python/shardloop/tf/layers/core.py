"""Dense, Dropout and Flatten."""

import numbers
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, as_dtype, convert_to_tensor, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.framework.initializers import Zeros
from shardloop.tf.keras import activations
from shardloop.tf.layers.arguments import as_training, as_weight
from shardloop.tf.layers.base import InputSpec, Layer, function_form
from shardloop.tf.ops import nn
from shardloop.tf.ops.casts import cast

ZEROS = Zeros()


@export(v1=["layers.Dense"])
class Dense(Layer):
    """`activation(inputs kernel + bias)`, along the last axis."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(trainable, name, activity_regularizer=activity_regularizer, **kwargs)
        self.units, self.use_bias = int(units), use_bias
        self.activation = activations.get(activation)
        if self.units < 0:
            raise ValueError(f"a layer cannot have {units} units")
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint
        self.input_spec = InputSpec(min_ndim=2)

    def build(self, input_shape: Any) -> None:
        if not as_dtype(self.dtype or "float32").is_floating:
            raise TypeError(f"layer {self.name} needs a floating type, not {self.dtype}")
        size = self._known_size(input_shape, -1)
        self.input_spec = InputSpec(min_ndim=2, axes={-1: size})
        self.kernel = self._add_configured("kernel", [size, self.units])
        self.bias = self._add_configured("bias", [self.units]) if self.use_bias else None
        self.built = True

    def call(self, inputs: Any) -> Any:
        x = cast(convert_to_tensor(inputs), self.kernel.dtype.base_dtype)
        scope = _core.name_prefix(x.graph)
        y = _core.linear(x.graph, x, as_weight(self.kernel), as_weight(self.bias), scope)
        return y if self.activation is None else self.activation(y)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return TensorShape(input_shape).with_rank_at_least(2)[:-1] + TensorShape([self.units])


function_form(Dense, "dense")


@export(v1=["layers.Dropout"])
class Dropout(Layer):
    """Drops only in training. None in `noise_shape` stands for the input's size."""

    def __init__(
        self,
        rate: Any = 0.5,
        noise_shape: Any = None,
        seed: int | None = None,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if isinstance(rate, numbers.Real) and not 0 <= float(rate) <= 1:
            raise ValueError(f"the rate must be from 0 to 1, not {rate}")
        self.rate, self.noise_shape, self.seed = rate, noise_shape, seed

    def _dropped(self, x: Tensor) -> Tensor:
        return nn.dropout(x, self.rate, self.noise_shape, self.seed)

    def call(self, inputs: Any, training: Any = False) -> Any:
        x, training = convert_to_tensor(inputs), as_training(training)
        if isinstance(training, Tensor):
            return cond(training, lambda: self._dropped(x), lambda: x)
        return self._dropped(x) if training else op("Identity", x)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return TensorShape(input_shape)


@export(v1=["layers.dropout"])
def dropout(
    inputs: Any,
    rate: Any = 0.5,
    noise_shape: Any = None,
    seed: int | None = None,
    training: Any = False,
    name: Any = None,
) -> Any:
    return Dropout(rate, noise_shape, seed, name)(inputs, training=training)


@export(v1=["layers.Flatten"])
class Flatten(Layer):
    """Makes a row of each example. Its order is channels last, whichever the input's is."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._channels_first = self._set_format(data_format, 0).channels_first
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Any) -> Any:
        x = convert_to_tensor(inputs)
        if self._channels_first and len(x.shape) > 2:
            x = op("Transpose", x, [0, *range(2, len(x.shape)), 1])
        size = x.shape[1:].num_elements()
        # Nothing can be inferred from a size of 0.
        sizes = [-1, size] if size else [op("Shape", x)[0], -1 if size is None else 0]
        return op("Reshape", x, sizes)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        shape = TensorShape(input_shape)
        return TensorShape([shape[0], shape[1:].num_elements()])


@export(v1=["layers.flatten"])
def flatten(inputs: Any, name: Any = None, data_format: str = "channels_last") -> Any:
    return Flatten(data_format, name=name)(inputs)
