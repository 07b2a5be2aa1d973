"""Keras's convolutions and pools: those of `tf.layers`, with other arguments."""

from typing import Any

from shardloop import _core
from shardloop.tf.framework import Tensor, convert_to_tensor, op
from shardloop.tf.keras.layer import InputSpec, Layer
from shardloop.tf.keras.serialization import keras_export, with_defaults
from shardloop.tf.layers import convolutional, spatial

# Unless told otherwise, only images follow `image_data_format`.
_of_sequences = with_defaults(data_format="channels_last")
_separable = with_defaults(
    data_format=None,
    depthwise_initializer="glorot_uniform",
    pointwise_initializer="glorot_uniform",
    bias_initializer="zeros",
)


class _Conv(convolutional.Conv, Layer):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(filters, kernel_size, strides, padding, data_format),
            *(dilation_rate, activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint),
            **kwargs,
        )
        self.groups = 1 if groups is None else groups
        if self.groups < 1 or self.filters % self.groups:
            raise ValueError(f"{self.filters} filters cannot be divided into {groups} groups")

    def _add_kernels(self, channels: int) -> None:
        if channels % self.groups:
            raise ValueError(f"{channels} channels cannot be divided into {self.groups} groups")
        super()._add_kernels(channels // self.groups)


@keras_export("layers", "Convolution1D")
@_of_sequences
class Conv1D(_Conv):
    rank, _paddings = 1, convolutional.Conv1D._paddings


@keras_export("layers", "Convolution2D")
class Conv2D(_Conv):
    rank = 2


@keras_export("layers", "Convolution2DTranspose")
class Conv2DTranspose(convolutional.Conv2DTranspose, Layer):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        if output_padding is not None or kwargs.pop("groups", 1) != 1:
            raise NotImplementedError("Conv2DTranspose does not support output_padding or groups")
        super().__init__(
            *(filters, kernel_size, strides, padding, data_format, activation),
            *(use_bias, kernel_initializer, bias_initializer, kernel_regularizer),
            *(bias_regularizer, activity_regularizer, kernel_constraint, bias_constraint),
            dilation_rate=dilation_rate,
            **kwargs,
        )


class _SplitKernels(Layer):
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """Keras also lists the settings of a plain kernel, which these layers do not have."""
        unused = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
        return cls(**{key: x for key, x in config.items() if key not in unused})


@keras_export("layers", "SeparableConvolution1D")
@_separable
class SeparableConv1D(convolutional.SeparableConv1D, _SplitKernels):
    pass


@keras_export("layers", "SeparableConvolution2D")
@_separable
class SeparableConv2D(convolutional.SeparableConv2D, _SplitKernels):
    pass


@keras_export("layers")
class DepthwiseConv2D(convolutional.Depthwise, _SplitKernels):
    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(depth_multiplier, kernel_size, strides, padding, data_format),
            *(dilation_rate, activation, use_bias, None, bias_initializer),
            *(None, bias_regularizer, activity_regularizer, None, bias_constraint),
            **kwargs,
        )
        self.depth_multiplier, self.depthwise_initializer = depth_multiplier, depthwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.depthwise_constraint = depthwise_constraint


class _Pooling(spatial.Pooling, Layer):
    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        strides = pool_size if strides is None else strides
        super().__init__(pool_size, strides, padding, data_format, **kwargs)


@keras_export("layers", "MaxPool1D")
@_of_sequences
class MaxPooling1D(_Pooling):
    rank, _op_type = 1, "MaxPool"


@keras_export("layers", "MaxPool2D")
class MaxPooling2D(_Pooling):
    rank, _op_type = 2, "MaxPool"


@keras_export("layers", "AvgPool1D")
@_of_sequences
class AveragePooling1D(_Pooling):
    rank, _op_type = 1, "AvgPool"


@keras_export("layers", "AvgPool2D")
class AveragePooling2D(_Pooling):
    rank, _op_type = 2, "AvgPool"


class _GlobalPooling(Layer):
    rank: int
    _op_type: str

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._axes = list(self._set_format(data_format, self.rank).spatial_axes)
        self.keepdims = keepdims
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def call(self, inputs: Any) -> Tensor:
        return op(self._op_type, inputs, self._axes, keep_dims=self.keepdims)


@keras_export("layers", "GlobalAvgPool1D")
@_of_sequences
class GlobalAveragePooling1D(_GlobalPooling):
    """Leaves out masked steps. A row that has no others gives NaN, as in Keras."""

    rank, _op_type = 1, "Mean"

    def call(self, inputs: Any, mask: Any = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        x, kept = convert_to_tensor(inputs), convert_to_tensor(mask)
        return _core.masked_mean(x.graph, x, kept, self._axes[0], bool(self.keepdims))

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


@keras_export("layers", "GlobalAvgPool2D")
class GlobalAveragePooling2D(_GlobalPooling):
    rank, _op_type = 2, "Mean"


@keras_export("layers", "GlobalMaxPool1D")
@_of_sequences
class GlobalMaxPooling1D(_GlobalPooling):
    rank, _op_type = 1, "Max"


@keras_export("layers", "GlobalMaxPool2D")
class GlobalMaxPooling2D(_GlobalPooling):
    rank, _op_type = 2, "Max"
