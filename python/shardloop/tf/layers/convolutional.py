"""The convolutional layers."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, convert_to_tensor, op
from shardloop.tf.keras import activations
from shardloop.tf.layers.arguments import as_sizes
from shardloop.tf.layers.base import InputSpec, function_form
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.layers.spatial import SpatialLayer
from shardloop.tf.ops.convolution import convolve, convolve_back, separable_conv2d_v2


class Conv(SpatialLayer):
    """`activation(convolution + bias)`. Subclasses vary the kernels and the convolution."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = "channels_last",
        dilation_rate: Any = 1,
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
        kwargs.update(trainable=trainable, name=name, activity_regularizer=activity_regularizer)
        super().__init__(strides, padding, data_format, **kwargs)
        self.filters = int(filters)
        if self.filters < 1:
            raise ValueError(f"a layer cannot have {filters} filters")
        self.kernel_size = as_sizes(kernel_size, self.rank, "kernel_size")
        self.dilation_rate = as_sizes(dilation_rate, self.rank, "dilation_rate")
        self._layout.check_dilated(self.strides, self.dilation_rate)
        self.activation, self.use_bias = activations.get(activation), use_bias
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint

    @property
    def _reaches(self) -> list[int]:
        pairs = zip(self.kernel_size, self.dilation_rate, strict=True)
        return [(size - 1) * rate + 1 for size, rate in pairs]

    def _add_kernels(self, channels: int) -> None:
        self.kernel = self._add_configured("kernel", [*self.kernel_size, channels, self.filters])

    def _convolve(self, x: Tensor, padding: str) -> Tensor:
        name = f"Conv{self.rank}D"
        return convolve(
            x, self.kernel, self._layout, self.strides, padding, self.dilation_rate, name
        )

    def build(self, input_shape: Any) -> None:
        axis = self._layout.channel_axis
        channels = self._known_size(input_shape, axis)
        # A window that does not fit is refused before it leaves variables behind.
        self.compute_output_shape(input_shape)
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: channels})
        self._add_kernels(channels)
        self.bias = self._add_configured("bias", [self.filters]) if self.use_bias else None
        self.built = True

    def call(self, inputs: Any) -> Any:
        x = convert_to_tensor(inputs)
        if self.padding == "causal":
            x = op("Pad", x, self._layout.arrange([0, 0], [[self._reaches[0] - 1, 0]], [0, 0]))
        y = self._convolve(x, "SAME" if self.padding == "same" else "VALID")
        if self.bias is not None:
            y = op("BiasAdd", y, self.bias, data_format=self._layout.data_format)
        return y if self.activation is None else self.activation(y)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return self._output_shape(input_shape, self._reaches, self.filters)


@export(v1=["layers.Conv1D"])
class Conv1D(Conv):
    """With "causal" padding, no output depends on a later input."""

    rank, _paddings = 1, ("valid", "same", "causal")


@export(v1=["layers.Conv2D"])
class Conv2D(Conv):
    rank = 2


@export(v1=["layers.Conv2DTranspose"])
class Conv2DTranspose(Conv):
    """Its kernel is [height, width, filters, input channels]."""

    rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = "channels_last",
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
        super().__init__(
            *(filters, kernel_size, strides, padding, data_format, kwargs.pop("dilation_rate", 1)),
            *(activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint, trainable, name),
            **kwargs,
        )

    def _add_kernels(self, channels: int) -> None:
        self.kernel = self._add_configured("kernel", [*self.kernel_size, self.filters, channels])

    def _output_length(self, length: Any, reach: int, stride: int) -> Any:
        return length * stride + (max(reach - stride, 0) if self.padding == "valid" else 0)

    def _convolve(self, x: Tensor, padding: str) -> Tensor:
        layout, known = self._layout, x.shape.with_rank(4).as_list()
        sizes = [op("Shape", x)[i] if size is None else size for i, size in enumerate(known)]
        lengths = [sizes[axis] for axis in layout.spatial_axes]
        lengths = list(map(self._output_length, lengths, self._reaches, self.strides))
        shape, rates = layout.arrange(sizes[0], lengths, self.filters), self.dilation_rate
        return convolve_back(
            x, self.kernel, shape, layout, self.strides, padding, rates, "conv2d_transpose"
        )


class Depthwise(Conv):
    """Filters each channel of an image on its own, into `depth_multiplier` adjacent ones."""

    rank = 2
    depth_multiplier: int

    def _add_kernels(self, channels: int) -> None:
        self.filters = channels * self.depth_multiplier
        shape = [*self.kernel_size, channels, self.depth_multiplier]
        self.depthwise_kernel = self._add_configured("depthwise_kernel", shape)

    def _convolve(self, x: Tensor, padding: str) -> Tensor:
        attrs = self._layout.attrs(padding, strides=self.strides, dilations=self.dilation_rate)
        return op("DepthwiseConv2dNative", x, self.depthwise_kernel, name="depthwise", **attrs)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        channels = self._known_size(input_shape, self._layout.channel_axis)
        return self._output_shape(input_shape, self._reaches, channels * self.depth_multiplier)


class _SeparableConv(Conv):
    """Filters each channel on its own, then mixes the channels."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = "channels_last",
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = None,
        pointwise_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(filters, kernel_size, strides, padding, data_format, dilation_rate),
            *(activation, use_bias, None, bias_initializer),
            *(None, bias_regularizer, activity_regularizer, None, bias_constraint, trainable, name),
            **kwargs,
        )
        self.depth_multiplier = depth_multiplier
        self.depthwise_initializer = depthwise_initializer
        self.pointwise_initializer = pointwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.pointwise_regularizer = pointwise_regularizer
        self.depthwise_constraint = depthwise_constraint
        self.pointwise_constraint = pointwise_constraint

    def _add_kernels(self, channels: int) -> None:
        shape = [*self.kernel_size, channels, self.depth_multiplier]
        self.depthwise_kernel = self._add_configured("depthwise_kernel", shape)
        shape = [*[1] * self.rank, channels * self.depth_multiplier, self.filters]
        self.pointwise_kernel = self._add_configured("pointwise_kernel", shape)

    def _convolve(self, x: Tensor, padding: str) -> Tensor:
        kernels = [self.depthwise_kernel, self.pointwise_kernel]
        if self.rank == 1:
            kernels = [op("ExpandDims", kernel, 0) for kernel in kernels]
        attrs = self._layout.attrs(padding, strides=self.strides, dilations=self.dilation_rate)

        def build(images: Tensor, name: str) -> Tensor:
            return separable_conv2d_v2(images, kernels[0], kernels[1], name=name, **attrs)

        return self._layout.through_images(x, build, "separable_conv2d")


@export(v1=["layers.SeparableConv1D"])
class SeparableConv1D(_SeparableConv):
    rank, _paddings = 1, Conv1D._paddings


@export(v1=["layers.SeparableConv2D"])
class SeparableConv2D(_SeparableConv):
    rank = 2


function_form(Conv1D, "conv1d")
function_form(Conv2D, "conv2d")
function_form(Conv2DTranspose, "conv2d_transpose")
function_form(SeparableConv1D, "separable_conv1d")
function_form(SeparableConv2D, "separable_conv2d")
