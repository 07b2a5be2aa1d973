"""Flips, turns, crops and margins, of one image or a batch. Sizes may be numbers or tensors."""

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
from shardloop.tf.framework.control_flow import switch_case
from shardloop.tf.image.arguments import as_images, checks
from shardloop.tf.ops.arguments import renamed, sizes_of
from shardloop.tf.ops.casts import cast


def _least(a: Any, b: Any) -> Any:
    numbers = not isinstance(a, Tensor) and not isinstance(b, Tensor)
    return min(a, b) if numbers else op("Minimum", a, b)


def _per_axis(image: Tensor, rows: Any, columns: Any, others: Any) -> list[Any]:
    return [others] * (len(image.shape) - 3) + [rows, columns, others]


@export("image.flip_left_right")
def flip_left_right(image: Any) -> Tensor:
    with name_scope(None, "flip_left_right", [image]) as scope:
        return op("ReverseV2", _any_images(image), [-2], name=scope)


@export("image.flip_up_down")
def flip_up_down(image: Any) -> Tensor:
    with name_scope(None, "flip_up_down", [image]) as scope:
        return op("ReverseV2", _any_images(image), [-3], name=scope)


def _any_images(image: Any) -> Tensor:
    image = convert_to_tensor(image, name="image")
    return image if image.shape.rank is None else as_images(image)


@export("image.transpose", v1=["image.transpose_image"])
def transpose(image: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "transpose", [image]) as scope:
        image = as_images(image)
        order = [1, 0, 2] if image.shape.rank == 3 else [0, 2, 1, 3]
        return op("Transpose", image, order, name=scope)


@export("image.rot90")
def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns it `k` quarters anticlockwise."""
    with name_scope(name, "rot90", [image, k]):
        image, k = as_images(image), convert_to_tensor(k, dtypes.int32, "k")
        k.shape.assert_has_rank(0)
        turns: list[Callable[[], Tensor]] = [
            lambda: op("Identity", image),
            lambda: transpose(flip_left_right(image)),
            lambda: op("ReverseV2", image, [-3, -2]),
            lambda: flip_left_right(transpose(image)),
        ]
        known = get_static_value(k)
        return switch_case(k % 4, turns) if known is None else turns[known % 4]()


@export("image.crop_to_bounding_box")
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    with name_scope(None, "crop_to_bounding_box", [image]) as scope:
        image = as_images(image)
        begin = _per_axis(image, offset_height, offset_width, 0)
        size = _per_axis(image, target_height, target_width, -1)
        # The slice checks all else.
        with checks((_least(target_height, target_width) > 0, "the target must not be empty")):
            return op("Slice", image, begin, size, name=scope)


@export("image.pad_to_bounding_box")
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    with name_scope(None, "pad_to_bounding_box", [image]) as scope:
        image = as_images(image)
        height, width = sizes_of(image)[-3:-1]
        rows = [offset_height, target_height - offset_height - height]
        columns = [offset_width, target_width - offset_width - width]
        fits = _least(_least(*rows), _least(*columns)) >= 0
        with checks((fits, "the image, at its offset, must lie within the target")):
            padded = op("Pad", image, _per_axis(image, rows, columns, [0, 0]), name=scope)
        known = get_static_value(target_height), get_static_value(target_width)
        padded.set_shape(_per_axis(image, *known, None))
        return padded


@export("image.central_crop")
def central_crop(image: Any, central_fraction: Any) -> Tensor:
    with name_scope(None, "central_crop", [image, central_fraction]) as scope:
        image, known = convert_to_tensor(image, name="image"), get_static_value(central_fraction)
        if known == 1:
            return image
        image = as_images(image)
        share = cast(central_fraction, dtypes.float64) if known is None else float(known)

        def margin(size: Any) -> Any:
            if known is not None and not isinstance(size, Tensor):
                return int((size - size * share) / 2)
            size = cast(size, dtypes.float64)
            return cast((size - size * share) / 2, dtypes.int32)

        with checks(((share > 0) & (share <= 1), "'central_fraction' must be in (0, 1]")):
            height, width = sizes_of(image)[-3:-1]
            top, left = margin(height), margin(width)
            size = _per_axis(image, height - 2 * top, width - 2 * left, -1)
            return op("Slice", image, _per_axis(image, top, left, 0), size, name=scope)


@export("image.resize_with_crop_or_pad", v1=["image.resize_image_with_crop_or_pad"])
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Keeps the centre where it is. An odd pixel is cut from, or added to, the end."""
    with name_scope(None, "resize_image_with_crop_or_pad", [image]):
        image = as_images(image)
        height, width = sizes_of(image)[-3:-1]
        rows, columns = _least(height, target_height), _least(width, target_width)
        kept = crop_to_bounding_box(
            image, (height - rows) // 2, (width - columns) // 2, rows, columns
        )
        top, left = (target_height - rows) // 2, (target_width - columns) // 2
        return pad_to_bounding_box(kept, top, left, target_height, target_width)


@export("image.extract_patches")
def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    window = {"ksizes": sizes, "strides": strides, "rates": rates, "padding": padding}
    return op("ExtractImagePatches", images, **window, name=name)


@export(v1=["image.extract_image_patches", "extract_image_patches"])
def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> Tensor:
    sizes = renamed("sizes", sizes, "ksizes", ksizes)
    return extract_patches(images, sizes, strides, rates, padding, name)
