"""`tf.nn`'s convolutions. `use_cudnn_on_gpu` changes no result."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.ops.arguments import renamed
from shardloop.tf.ops.windows import Layout, spatial_rank


def _operands(x: Any, filters: Any) -> tuple[Tensor, Tensor]:
    x = convert_to_tensor(x, name="input", dtype_hint=getattr(filters, "dtype", None))
    return x, convert_to_tensor(filters, name="filter", dtype_hint=x.dtype)


def convolve(
    x: Any, filters: Any, layout: Layout, strides: Any, padding: Any, dilations: Any, name: str
) -> Tensor:
    """A convolution over either number of spatial axes. The batch may have several axes."""
    attrs = layout.attrs(padding, strides=strides, dilations=dilations)
    with name_scope(name, values=[x, filters]) as scope:
        x, filters = _operands(x, filters)
        if layout.rank == 1:
            filters = op("ExpandDims", filters, 0)

        def build(images: Tensor, name: str) -> Tensor:
            return op("Conv2D", images, filters, name=name, **attrs)

        own = layout.rank + 1
        if x.shape.rank is None or x.shape.rank <= own + 1:
            return layout.through_images(x, build, scope)
        sizes = op("Shape", x)
        rows = op("Reshape", x, op("ConcatV2", [-1], sizes[-own:], 0))
        y = layout.through_images(rows, build, "Conv2D")
        sizes = op("ConcatV2", sizes[:-own], op("Shape", y)[1:], 0)
        return op("Reshape", y, sizes, name=scope)


def convolve_back(
    x: Any,
    filters: Any,
    output_shape: Any,
    layout: Layout,
    strides: Any,
    padding: Any,
    dilations: Any,
    name: str,
) -> Tensor:
    """The transpose of `convolve`."""
    attrs = layout.attrs(padding, strides=strides, dilations=dilations)
    with name_scope(name, values=[x, filters, output_shape]) as scope:
        x, filters = _operands(x, filters)
        sizes = convert_to_tensor(output_shape, name="input_sizes", dtype_hint="int32")
        if layout.rank == 1:
            at = layout.spatial_axes.start
            filters, sizes = (
                op("ExpandDims", filters, 0),
                op("ConcatV2", sizes[:at], [1], sizes[at:], 0),
            )

        def build(images: Tensor, name: str) -> Tensor:
            return op("Conv2DBackpropInput", sizes, filters, images, name=name, **attrs)

        return layout.through_images(x, build, scope)


@export(v2=["nn.conv2d"])
def conv2d_v2(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    layout = Layout.of(data_format, 2)
    return convolve(input, filters, layout, strides, padding, dilations, name or "Conv2D")


@export(v1=["nn.conv2d"])
def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: Any = True,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    filters = renamed("filters", filters, "filter", filter)
    return conv2d_v2(input, filters, strides, padding, data_format, dilations, name)


@export(v2=["nn.conv1d"])
def conv1d_v2(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: Any = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    layout = Layout.of(data_format, 1)
    return convolve(input, filters, layout, stride, padding, dilations, name or "conv1d")


@export(v1=["nn.conv1d"])
def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: Any = None,
    data_format: Any = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    input = renamed("input", input, "value", value)
    return conv1d_v2(input, filters, stride, padding, data_format, dilations, name)


@export(v2=["nn.convolution"])
def convolution_v2(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: Any = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "convolution", [input, filters]) as scope:
        input, filters = _operands(input, filters)
        layout = Layout.of(data_format, spatial_rank(filters, input))
        layout.check_dilated(strides, dilations)
        return convolve(input, filters, layout, strides, padding, dilations, scope)


@export(v1=["nn.convolution"])
def convolution(
    input: Any,
    filter: Any,
    padding: Any,
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    filters = renamed("filters", filters, "filter", filter)
    dilations = renamed("dilations", dilations, "dilation_rate", dilation_rate)
    return convolution_v2(input, filters, strides, padding, data_format, dilations, name)


@export("nn.atrous_conv2d")
def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    return conv2d_v2(value, filters, 1, padding, dilations=rate, name=name or "convolution")


# Transposes and gradients.


@export(v2=["nn.conv2d_transpose"])
def conv2d_transpose_v2(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: Any = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    layout, name = Layout.of(data_format, 2), name or "conv2d_transpose"
    return convolve_back(input, filters, output_shape, layout, strides, padding, dilations, name)


@export(v1=["nn.conv2d_transpose"])
def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: Any = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    input = renamed("input", input, "value", value)
    filters = renamed("filters", filters, "filter", filter)
    return conv2d_transpose_v2(
        input, filters, output_shape, strides, padding, data_format, dilations, name
    )


@export("nn.conv1d_transpose")
def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: Any = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    layout, name = Layout.of(data_format, 1), name or "conv1d_transpose"
    return convolve_back(input, filters, output_shape, layout, strides, padding, dilations, name)


@export("nn.conv_transpose")
def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: Any = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "conv_transpose", [input, filters]) as scope:
        x, filters = _operands(input, filters)
        layout = Layout.of(data_format, spatial_rank(filters, x))
        return convolve_back(x, filters, output_shape, layout, strides, padding, dilations, scope)


@export("nn.atrous_conv2d_transpose")
def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    name = name or "atrous_conv2d_transpose"
    return conv2d_transpose_v2(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def _on_images(
    op_type: str,
    inputs: list[Any],
    strides: Any,
    padding: Any,
    data_format: Any,
    dilations: Any,
    name: str | None,
) -> Tensor:
    attrs = Layout.of(data_format, 2).attrs(padding, strides=strides, dilations=dilations)
    return op(op_type, *inputs, name=name, **attrs)


@export(v1=["nn.conv2d_backprop_input"])
def conv2d_backprop_input(
    input_sizes: Any,
    filter: Any = None,
    out_backprop: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: Any = True,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    inputs = [input_sizes, renamed("filters", filters, "filter", filter), out_backprop]
    return _on_images("Conv2DBackpropInput", inputs, strides, padding, data_format, dilations, name)


@export(v1=["nn.conv2d_backprop_filter"])
def conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    use_cudnn_on_gpu: Any = True,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    op_type, inputs = "Conv2DBackpropFilter", [input, filter_sizes, out_backprop]
    return _on_images(op_type, inputs, strides, padding, data_format, dilations, name)


# Each channel on its own.


@export(v1=["nn.depthwise_conv2d_native"])
def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    op_type, inputs = "DepthwiseConv2dNative", [input, filter]
    return _on_images(op_type, inputs, strides, padding, data_format, dilations, name)


@export("nn.depthwise_conv2d_backprop_input", v1=["nn.depthwise_conv2d_native_backprop_input"])
def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    op_type, inputs = "DepthwiseConv2dNativeBackpropInput", [input_sizes, filter, out_backprop]
    return _on_images(op_type, inputs, strides, padding, data_format, dilations, name)


@export("nn.depthwise_conv2d_backprop_filter", v1=["nn.depthwise_conv2d_native_backprop_filter"])
def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    op_type, inputs = "DepthwiseConv2dNativeBackpropFilter", [input, filter_sizes, out_backprop]
    return _on_images(op_type, inputs, strides, padding, data_format, dilations, name)


@export(v2=["nn.depthwise_conv2d"])
def depthwise_conv2d_v2(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: Any = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    name = name or "depthwise"
    return depthwise_conv2d_native(input, filter, strides, padding, data_format, dilations, name)


@export(v1=["nn.depthwise_conv2d"])
def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: Any = None,
    dilations: Any = None,
) -> Tensor:
    dilations = renamed("dilations", dilations, "rate", rate)
    return depthwise_conv2d_v2(input, filter, strides, padding, data_format, dilations, name)


@export(v2=["nn.separable_conv2d"])
def separable_conv2d_v2(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: Any = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "separable_conv2d", [input, depthwise_filter, pointwise_filter]) as scope:
        x = depthwise_conv2d_v2(input, depthwise_filter, strides, padding, data_format, dilations)
        x, pointwise = _operands(x, pointwise_filter)
        if not pointwise.shape.is_compatible_with([1, 1, None, None]):
            raise ValueError(f"pointwise_filter must be [1, 1, in, out], not {pointwise.shape}")
        return conv2d_v2(x, pointwise, 1, "VALID", data_format, name=scope)


@export(v1=["nn.separable_conv2d"])
def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: Any = None,
    dilations: Any = None,
) -> Tensor:
    dilations = renamed("dilations", dilations, "rate", rate)
    return separable_conv2d_v2(
        input, depthwise_filter, pointwise_filter, strides, padding, data_format, dilations, name
    )
