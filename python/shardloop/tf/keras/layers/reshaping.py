"""The layers that only move elements."""

import math
from typing import Any

from shardloop.tf.framework import Tensor, convert_to_tensor, op
from shardloop.tf.image.resizing import METHODS, resize
from shardloop.tf.keras.layer import InputSpec, Layer
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.layers import core
from shardloop.tf.layers.arguments import as_sizes
from shardloop.tf.ops.arguments import sizes_of
from shardloop.tf.ops.casts import cast

layer = keras_export("layers")


@layer
class Flatten(core.Flatten, Layer):
    pass


@layer
class Reshape(Layer):
    def __init__(self, target_shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(target_shape)

    def call(self, inputs: Any) -> Tensor:
        x, target = convert_to_tensor(inputs), list(self.target_shape)
        size, rest = x.shape[1:].num_elements(), math.prod(n for n in target if n != -1)
        if size is not None and target.count(-1) == 1 and rest > 0:
            target[target.index(-1)] = size // rest
        if size is not None and math.prod(target) != size:
            raise ValueError(
                f"layer {self.name}: total size of new array must be unchanged, but rows of shape "
                f"{x.shape[1:]} cannot become {self.target_shape}"
            )
        return op("Reshape", x, [sizes_of(x)[0], *target])


@layer
class Permute(Layer):
    def __init__(self, dims: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dims = tuple(dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"dims must be a permutation of the axes from 1 on, not {dims}")
        self.input_spec = InputSpec(ndim=len(dims) + 1)

    def call(self, inputs: Any) -> Tensor:
        return op("Transpose", inputs, [0, *self.dims])


@layer
class RepeatVector(Layer):
    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n, self.input_spec = n, InputSpec(ndim=2)

    def call(self, inputs: Any) -> Tensor:
        return op("Tile", op("ExpandDims", inputs, 1), [1, self.n, 1])


def _margins(given: Any, rank: int, name: str) -> tuple[tuple[int, int], ...]:
    """What comes before and after along each axis, from fewer numbers where they repeat."""
    axes = [given] * rank if rank == 1 or isinstance(given, int) else list(given)
    pairs = tuple((x, x) if isinstance(x, int) else tuple(x) for x in axes)
    if len(pairs) != rank or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ValueError(f"{name} needs one or two sizes for each of {rank} axes, not {given!r}")
    return pairs


class _Spatial(Layer):
    rank: int

    def __init__(self, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._layout = self._set_format(data_format, self.rank)
        self.input_spec = InputSpec(ndim=self.rank + 2)

    def _padded(self, x: Any, given: Any) -> Tensor:
        margins = [list(pair) for pair in _margins(given, self.rank, "padding")]
        return op("Pad", x, self._layout.arrange([0, 0], margins, [0, 0]))

    def _cropped(self, x: Any, given: Any) -> Tensor:
        margins = _margins(given, self.rank, "cropping")
        for axis, pair in zip(self._layout.spatial_axes, margins, strict=True):
            size = x.shape.sizes and x.shape.sizes[axis]
            if size is not None and sum(pair) >= size:
                raise ValueError(f"layer {self.name} would crop all of axis {axis} of {x.shape}")
        kept = [slice(a, -b or None) for a, b in margins]
        return x[tuple(self._layout.arrange(slice(None), kept, slice(None)))]


@layer
class ZeroPadding1D(_Spatial):
    rank = 1

    def __init__(self, padding: Any = 1, **kwargs: Any) -> None:
        super().__init__("channels_last", **kwargs)
        self.padding = _margins(padding, 1, "padding")[0]

    def call(self, inputs: Any) -> Tensor:
        return self._padded(inputs, self.padding)


@layer
class ZeroPadding2D(_Spatial):
    rank = 2

    def __init__(self, padding: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = _margins(padding, 2, "padding")

    def call(self, inputs: Any) -> Tensor:
        return self._padded(inputs, self.padding)


@layer
class Cropping1D(_Spatial):
    rank = 1

    def __init__(self, cropping: Any = 1, **kwargs: Any) -> None:
        super().__init__("channels_last", **kwargs)
        self.cropping = _margins(cropping, 1, "cropping")[0]

    def call(self, inputs: Any) -> Tensor:
        return self._cropped(inputs, self.cropping)


@layer
class Cropping2D(_Spatial):
    rank = 2

    def __init__(self, cropping: Any = 0, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = _margins(cropping, 2, "cropping")

    def call(self, inputs: Any) -> Tensor:
        return self._cropped(inputs, self.cropping)


def _repeated(x: Tensor, axis: int, times: int) -> Tensor:
    sizes = sizes_of(x)
    sizes[axis] *= times
    copies = [times if i == axis + 1 else 1 for i in range(len(sizes) + 1)]
    return op("Reshape", op("Tile", op("ExpandDims", x, axis + 1), copies), sizes)


@layer
class UpSampling1D(Layer):
    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size, self.input_spec = as_sizes(size, 1, "size")[0], InputSpec(ndim=3)

    def call(self, inputs: Any) -> Tensor:
        return _repeated(inputs, 1, self.size)


@layer
class UpSampling2D(_Spatial):
    rank = 2

    def __init__(
        self,
        size: Any = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        if interpolation not in METHODS:
            raise ValueError(f"interpolation must be one of {METHODS}, not {interpolation!r}")
        self.size, self.interpolation = as_sizes(size, 2, "size"), interpolation

    def call(self, inputs: Any) -> Tensor:
        if self.interpolation == "nearest":
            for axis, times in zip(self._layout.spatial_axes, self.size, strict=True):
                inputs = _repeated(inputs, axis, times)
            return inputs
        first = self._layout.channels_first
        images = op("Transpose", inputs, [0, 2, 3, 1]) if first else inputs
        size = [old * times for old, times in zip(sizes_of(images)[1:3], self.size, strict=True)]
        images = cast(resize(images, size, self.interpolation), inputs.dtype)
        return op("Transpose", images, [0, 3, 1, 2]) if first else images
