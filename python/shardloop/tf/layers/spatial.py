"""What the layers that slide a window share, and the pooling layers."""

from typing import Any, ClassVar

from shardloop.exports import export
from shardloop.tf.framework import TensorShape
from shardloop.tf.layers.arguments import as_sizes
from shardloop.tf.layers.base import InputSpec, Layer, function_form
from shardloop.tf.ops.pooling import pool_windows


class SpatialLayer(Layer):
    """A layer over `rank` spatial axes."""

    rank: ClassVar[int]
    _paddings: ClassVar[tuple[str, ...]] = ("valid", "same")

    def __init__(self, strides: Any, padding: str, data_format: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strides, self.padding = as_sizes(strides, self.rank, "strides"), str(padding).lower()
        if self.padding not in self._paddings:
            raise ValueError(f"padding must be one of {self._paddings}, not {padding!r}")
        self._layout = self._set_format(data_format, self.rank)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def _output_length(self, length: int, reach: int, stride: int) -> int:
        if self.padding != "valid":
            return -(-length // stride)
        if length < reach:
            raise ValueError(
                f"{self.name}: a window that spans {reach} does not fit a side of {length}"
            )
        return (length - reach) // stride + 1

    def _output_shape(self, input_shape: Any, reaches: Any, channels: int | None) -> TensorShape:
        """`reaches` are the spans of a window. The channels are kept if none are given."""
        sizes = TensorShape(input_shape).with_rank(self.rank + 2).as_list()
        for axis, *window in zip(self._layout.spatial_axes, reaches, self.strides, strict=True):
            if sizes[axis] is not None:
                sizes[axis] = self._output_length(sizes[axis], *window)
        if channels is not None:
            sizes[self._layout.channel_axis] = channels
        return TensorShape(sizes)


class Pooling(SpatialLayer):
    _op_type: ClassVar[str]

    def __init__(
        self,
        pool_size: Any,
        strides: Any,
        padding: str = "valid",
        data_format: str | None = "channels_last",
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(strides, padding, data_format, name=name, **kwargs)
        self.pool_size = as_sizes(pool_size, self.rank, "pool_size")

    def call(self, inputs: Any) -> Any:
        kind, padding = self._op_type, self.padding.upper()
        return pool_windows(kind, inputs, self._layout, self.pool_size, self.strides, padding, kind)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return self._output_shape(input_shape, self.pool_size, None)


@export(v1=["layers.MaxPooling1D"])
class MaxPooling1D(Pooling):
    rank, _op_type = 1, "MaxPool"


@export(v1=["layers.MaxPooling2D"])
class MaxPooling2D(Pooling):
    rank, _op_type = 2, "MaxPool"


@export(v1=["layers.AveragePooling1D"])
class AveragePooling1D(Pooling):
    rank, _op_type = 1, "AvgPool"


@export(v1=["layers.AveragePooling2D"])
class AveragePooling2D(Pooling):
    rank, _op_type = 2, "AvgPool"


function_form(MaxPooling1D, "max_pooling1d", reuses=False)
function_form(MaxPooling2D, "max_pooling2d", reuses=False)
function_form(AveragePooling1D, "average_pooling1d", reuses=False)
function_form(AveragePooling2D, "average_pooling2d", reuses=False)
