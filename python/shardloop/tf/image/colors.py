"""The values of pixels. Floats run from 0 to 1, and integers from 0 to their type's greatest."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    as_dtype,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.image.arguments import checks
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.linalg import tensordot


@export("image.convert_image_dtype")
def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "convert_image", [image]) as scope:
        image, dtype = convert_to_tensor(image, name="image"), as_dtype(dtype)
        source = image.dtype.base_dtype
        for each in (source, dtype):
            if not (each.is_floating or each.is_integer):
                raise AttributeError(f"an image holds floats or integers, not {each.name}")
        if source == dtype:
            return op("Identity", image, name=scope)
        return _core.convert_image_type(image.graph, image, dtype, bool(saturate), scope)


def _as_floats(
    image: Any, change: Callable[[Tensor], Tensor], name: str | None, default_name: str
) -> Tensor:
    """Changes the image as float32, and gives it its type back."""
    with name_scope(name, default_name, [image]):
        image = convert_to_tensor(image, name="image")
        if image.dtype.base_dtype == dtypes.float32:
            return change(image)
        changed = change(convert_image_dtype(image, dtypes.float32))
        return convert_image_dtype(changed, image.dtype.base_dtype, saturate=True)


def _amount(value: Any) -> Tensor:
    return convert_to_tensor(value, dtypes.float32)


@export("image.adjust_brightness")
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    return _as_floats(image, lambda x: x + cast(delta, x.dtype), None, "adjust_brightness")


@export("image.adjust_contrast")
def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    def change(x: Tensor) -> Tensor:
        return op("AdjustContrastv2", x, _amount(contrast_factor))

    return _as_floats(images, change, None, "adjust_contrast")


@export("image.adjust_hue")
def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    return _as_floats(image, lambda x: op("AdjustHue", x, _amount(delta)), name, "adjust_hue")


@export("image.adjust_saturation")
def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    def change(x: Tensor) -> Tensor:
        return op("AdjustSaturation", x, _amount(saturation_factor))

    return _as_floats(image, change, name, "adjust_saturation")


@export("image.adjust_gamma")
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    def change(x: Tensor) -> Tensor:
        known = get_static_value(gamma)
        with checks(((gamma if known is None else known) >= 0, "'gamma' cannot be negative")):
            return gain * x**gamma

    return _as_floats(image, change, None, "adjust_gamma")


@export("image.adjust_jpeg_quality")
def adjust_jpeg_quality(image: Any, jpeg_quality: Any, name: str | None = None) -> Tensor:
    """What a JPEG of that quality keeps of one image."""
    with name_scope(name, "adjust_jpeg_quality", [image, jpeg_quality]):
        image = convert_to_tensor(image, name="image")
        samples = convert_image_dtype(image, dtypes.uint8, saturate=True)
        encoded = op("EncodeJpegVariableQuality", samples, jpeg_quality)
        decoded = op("DecodeJpeg", encoded, channels=image.shape.as_list()[-1])
        return convert_image_dtype(decoded, image.dtype.base_dtype)


@export("image.per_image_standardization")
def per_image_standardization(image: Any) -> Tensor:
    """float32, with mean 0 and deviation 1. An image of one colour gives zeros."""
    with name_scope(None, "per_image_standardization", [image]) as scope:
        image = convert_to_tensor(image, name="image")
        return _core.standardize_images(image.graph, image, scope)


@export("image.rgb_to_hsv")
def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    return op("RGBToHSV", images, name=name)


@export("image.hsv_to_rgb")
def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    return op("HSVToRGB", images, name=name)


def _mixed(images: Any, rows: list[list[float]]) -> Tensor:
    """Each row weighs the three channels, and gives one channel of the result."""
    images = convert_to_tensor(images, name="images")
    weights = convert_to_tensor(rows, images.dtype.base_dtype, "weights")
    if images.shape.rank is not None:
        return tensordot(images, weights, [[-1], [1]])
    return op("Sum", op("ExpandDims", images, -2) * weights, -1)


@export("image.rgb_to_grayscale")
def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    luma = [[0.2989, 0.587, 0.114]]
    return _as_floats(images, lambda x: _mixed(x, luma), name, "rgb_to_grayscale")


@export("image.grayscale_to_rgb")
def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "grayscale_to_rgb", [images]) as scope:
        images = convert_to_tensor(images, name="images")
        # This fails unless there is one channel.
        plain = op("Squeeze", images, squeeze_dims=[-1])
        return op("Pack", plain, plain, plain, axis=-1, name=scope)


def _color_space(spelling: str, *rows: list[float]) -> None:
    def function(images: Any) -> Tensor:
        with name_scope(None, spelling, [images]):
            return _mixed(images, list(rows))

    function.__name__ = function.__qualname__ = spelling
    export(f"image.{spelling}")(function)


_LUMA = [0.299, 0.587, 0.114]
_color_space(
    "rgb_to_yuv",
    _LUMA,
    [-0.14714119, -0.28886916, 0.43601035],
    [0.61497538, -0.51496512, -0.10001026],
)
_color_space("yuv_to_rgb", [1, 0, 1.13988303], [1, -0.39464233, -0.58062185], [1, 2.03206185, 0])
_color_space(
    "rgb_to_yiq", _LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]
)
_color_space(
    "yiq_to_rgb",
    [1, 0.95598634, 0.6208248],
    [1, -0.27201283, -0.64720424],
    [1, -1.10674021, 1.70423049],
)
