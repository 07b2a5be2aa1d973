"""Resizing. TensorFlow 1 aligns the corners of pixels, and TensorFlow 2 their centres."""

from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.image.arguments import as_batch, as_images
from shardloop.tf.image.geometry import pad_to_bounding_box
from shardloop.tf.ops.arguments import renamed, sizes_of
from shardloop.tf.ops.casts import cast


@export(v1=["image.ResizeMethod"])
class ResizeMethodV1:
    BILINEAR = 0
    NEAREST_NEIGHBOR = 1
    BICUBIC = 2
    AREA = 3


@export(v2=["image.ResizeMethod"])
class ResizeMethod:
    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


# In the order of ResizeMethodV1.
_OPS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_ANTIALIASED = {"bilinear": "triangle", "bicubic": "keyscubic"}
_KERNELS = ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
METHODS = (*_OPS, *_KERNELS)
_STORED = (dtypes.int8, dtypes.int16, dtypes.uint16, dtypes.float16)


def _resized(op_type: str, images: Any, *inputs: Any, **attrs: Any) -> Tensor:
    images = convert_to_tensor(images, name="images")
    if images.dtype not in _STORED:
        return op(op_type, images, *inputs, **attrs)
    result = op(op_type, cast(images, dtypes.float32), *inputs, **attrs)
    return cast(result, images.dtype) if op_type == _OPS["nearest"] else result


def _method(spelling: str, op_type: str) -> None:
    def function(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        placing = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return _resized(op_type, images, size, **placing, name=name)

    function.__name__ = function.__qualname__ = spelling
    export(v1=[f"image.{spelling}"])(function)


_method("resize_bilinear", _OPS["bilinear"])
_method("resize_nearest_neighbor", _OPS["nearest"])
_method("resize_bicubic", _OPS["bicubic"])


@export(v1=["image.resize_area"])
def resize_area(
    images: Any, size: Any, align_corners: bool = False, name: str | None = None
) -> Tensor:
    return _resized(_OPS["area"], images, size, align_corners=align_corners, name=name)


def _extent(images: Tensor) -> Tensor:
    return cast(sizes_of(images)[-3:-1], dtypes.float32)


def _arguments(images: Any, size: Any, preserve_aspect_ratio: bool) -> tuple[Tensor, Tensor]:
    images = convert_to_tensor(images, name="images")
    if images.shape.rank is None:
        raise ValueError(
            "the rank of 'images' must be known: call set_shape, or decode_image with "
            "expand_animations=False"
        )
    try:
        size = convert_to_tensor(size, dtypes.int32, "size")
        size.shape.assert_is_compatible_with([2])
    except (TypeError, ValueError):
        raise ValueError(f"'size' must be an int32 height and width, not {size!r}") from None
    images = as_images(images)
    if preserve_aspect_ratio:
        extent = _extent(images)
        scale = op("Min", cast(size, dtypes.float32) / extent, 0)
        size = cast(op("Round", scale * extent), dtypes.int32)
    return images, size


@export(v1=["image.resize", "image.resize_images"])
def resize_v1(
    images: Any,
    size: Any,
    method: Any = ResizeMethodV1.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Images that are known to have the size already keep their type too."""
    op_type = (_OPS | dict(enumerate(_OPS.values()))).get(method)
    if op_type is None:
        raise ValueError(f"there is no resizing method {method!r}")
    with name_scope(name, "resize", [images, size]):
        images, size = _arguments(images, size, preserve_aspect_ratio)
        known = get_static_value(size)
        if known is not None and list(known) == images.shape.as_list()[-3:-1]:
            return images
        return as_batch(images, lambda x: _resized(op_type, x, size, align_corners=align_corners))


@export(v2=["image.resize"])
def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    if method not in METHODS:
        raise ValueError(f"there is no resizing method {method!r}")

    def resized(batch: Tensor) -> Tensor:
        if method in _KERNELS or (antialias and method in _ANTIALIASED):
            scale = cast(size, dtypes.float32) / _extent(batch)
            kernel = {"kernel_type": _ANTIALIASED.get(method, method), "antialias": antialias}
            return _resized("ScaleAndTranslate", batch, size, scale, [0.0, 0.0], **kernel)
        centres = None if method == "area" else True
        return _resized(_OPS[method], batch, size, half_pixel_centers=centres)

    with name_scope(name, "resize", [images, size]):
        images, size = _arguments(images, size, preserve_aspect_ratio)
        return as_batch(images, resized)


def _letterboxed(
    image: Any, height: Any, width: Any, resizer: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    with name_scope(None, "resize_image_with_pad", [image]):
        if any(not isinstance(size, Tensor) and size <= 0 for size in (height, width)):
            raise ValueError("the target must not be empty")
        image = as_images(image)
        target, extent = cast([height, width], dtypes.float32), _extent(image)
        fitted = extent / op("Max", extent / target, 0)
        corner = cast(op("Maximum", (target - fitted) / 2, 0), dtypes.int32)
        resized = resizer(image, cast(fitted, dtypes.int32))
        return pad_to_bounding_box(resized, corner[0], corner[1], height, width)


@export(v1=["image.resize_image_with_pad"])
def resize_with_pad_v1(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: Any = ResizeMethodV1.BILINEAR,
    align_corners: bool = False,
) -> Tensor:
    def resizer(images: Tensor, size: Tensor) -> Tensor:
        return resize_v1(images, size, method, align_corners)

    return _letterboxed(image, target_height, target_width, resizer)


@export(v2=["image.resize_with_pad"])
def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: Any = ResizeMethod.BILINEAR,
    antialias: bool = False,
) -> Tensor:
    def resizer(images: Tensor, size: Tensor) -> Tensor:
        return resize(images, size, method, antialias=antialias)

    return _letterboxed(image, target_height, target_width, resizer)


@export(v2=["image.crop_and_resize"])
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    boxes = convert_to_tensor(boxes, dtypes.float32, "boxes")
    attrs = {"method": method, "extrapolation_value": extrapolation_value}
    return _resized("CropAndResize", image, boxes, box_indices, crop_size, **attrs, name=name)


@export(v1=["image.crop_and_resize"])
def crop_and_resize_v1(
    image: Any,
    boxes: Any,
    box_ind: Any = None,
    crop_size: Any = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: Any = None,
) -> Tensor:
    box_indices = renamed("box_indices", box_indices, "box_ind", box_ind)
    return crop_and_resize(image, boxes, box_indices, crop_size, method, extrapolation_value, name)
