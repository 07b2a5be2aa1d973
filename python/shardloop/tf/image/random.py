"""Random changes to images. A batch shares one draw, except that each image has its own flip."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.image import colors, geometry
from shardloop.tf.image.arguments import as_images
from shardloop.tf.ops.arguments import sizes_of
from shardloop.tf.ops.random import random_uniform, stateless_uniform

# Takes a shape, two bounds and perhaps a `dtype`, and gives uniform numbers.
Dice = Callable[..., Tensor]


def stateful(seed: int | None) -> Dice:
    return functools.partial(random_uniform, seed=seed)


def stateless(seed: Any) -> Dice:
    return lambda shape, *bounds, **dtype: stateless_uniform(shape, seed, *bounds, **dtype)


def _export_both(spelling: str, build: Callable[[Callable[[Any], Dice]], Any]) -> None:
    """`build` gives a function with a seed, of which its argument makes dice."""
    plain, twin = build(stateful), build(stateless)
    plain.__name__ = plain.__qualname__ = spelling
    twin.__name__ = twin.__qualname__ = f"stateless_{spelling}"
    export(f"image.{spelling}")(plain)
    export(v2=[f"image.stateless_{spelling}"])(twin)


def _flips(spelling: str, flip: Callable[[Tensor], Tensor]) -> None:
    def build(dice: Callable[[Any], Dice]) -> Any:
        def function(image: Any, seed: Any = None) -> Tensor:
            with name_scope(None, spelling, [image]):
                image = as_images(image)
                if image.shape.rank == 3:
                    return cond(dice(seed)([], 0, 1) < 0.5, lambda: flip(image), lambda: image)
                chosen = dice(seed)([sizes_of(image)[0], 1, 1, 1], 0, 1) < 0.5
                return op("SelectV2", chosen, flip(image), image)

        return function

    _export_both(spelling, build)


def _shifts(spelling: str, adjust: Callable[[Any, Tensor], Tensor], most: float) -> None:
    def build(dice: Callable[[Any], Dice]) -> Any:
        def function(image: Any, max_delta: float, seed: Any = None) -> Tensor:
            if not 0 <= max_delta <= most:
                raise ValueError(f"'max_delta' must be from 0 to {most}, not {max_delta}")
            with name_scope(None, spelling, [image]):
                return adjust(image, dice(seed)([], -max_delta, max_delta))

        return function

    _export_both(spelling, build)


def _scales(spelling: str, adjust: Callable[[Any, Tensor], Tensor]) -> None:
    def build(dice: Callable[[Any], Dice]) -> Any:
        def function(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
            if not 0 <= lower < upper:
                raise ValueError(f"expected 0 <= lower < upper, but they are {lower} and {upper}")
            with name_scope(None, spelling, [image]):
                return adjust(image, dice(seed)([], lower, upper))

        return function

    _export_both(spelling, build)


def _qualities(dice: Callable[[Any], Dice]) -> Any:
    def function(
        image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any = None
    ) -> Tensor:
        bounds = min_jpeg_quality, max_jpeg_quality
        if not 0 <= bounds[0] < bounds[1] <= 100:
            raise ValueError(f"the qualities must rise, within 0 to 100, but are {bounds}")
        with name_scope(None, "random_jpeg_quality", [image]):
            return colors.adjust_jpeg_quality(image, dice(seed)([], *bounds, dtype=dtypes.int32))

    return function


_flips("random_flip_left_right", geometry.flip_left_right)
_flips("random_flip_up_down", geometry.flip_up_down)
_shifts("random_brightness", colors.adjust_brightness, float("inf"))
_shifts("random_hue", colors.adjust_hue, 0.5)
_scales("random_contrast", colors.adjust_contrast)
_scales("random_saturation", colors.adjust_saturation)
_export_both("random_jpeg_quality", _qualities)


def _cropped(value: Any, size: Any, dice: Dice, name: str | None) -> Tensor:
    with name_scope(name, "random_crop", [value, size]) as scope:
        value, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32, "size")
        # Where the size is too large, the slice itself fails.
        choices = op("Maximum", op("Shape", value) - size + 1, 1)
        draws = dice(op("Shape", size), 0, dtypes.int32.max, dtype=dtypes.int32)
        return op("Slice", value, draws % choices, size, name=scope)


@export("image.random_crop", v1=["random_crop"])
def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    return _cropped(value, size, stateful(seed), name)


@export(v2=["image.stateless_random_crop"])
def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    return _cropped(value, size, stateless(seed), name)


class SampleDistortedBoundingBox(NamedTuple):
    """The arguments of a slice, and the same crop as shares of the image."""

    begin: Tensor
    size: Tensor
    bboxes: Tensor


@export(v2=["image.stateless_sample_distorted_bounding_box"])
def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> SampleDistortedBoundingBox:
    """If no attempt covers enough of any box, the crop is the whole image."""
    with name_scope(name, "sample_distorted_bounding_box", [image_size, bounding_boxes]):
        sampler = add_op(
            "StatelessSampleDistortedBoundingBox",
            image_size,
            convert_to_tensor(bounding_boxes, dtypes.float32, "bounding_boxes"),
            convert_to_tensor(min_object_covered, dtypes.float32, "min_object_covered"),
            seed,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            use_image_if_no_bounding_boxes=use_image_if_no_bounding_boxes,
        )
        return SampleDistortedBoundingBox(*sampler.outputs)


@export(v2=["image.sample_distorted_bounding_box"])
def sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: int | None = 0, *args: Any, **kwargs: Any
) -> SampleDistortedBoundingBox:
    """The other arguments are those of the stateless form. A seed of 0 is none."""
    with name_scope(None, "crop_seed", [image_size, bounding_boxes]):
        key = stateful(seed or None)([2], 0, dtypes.int64.max, dtype=dtypes.int64)
    return stateless_sample_distorted_bounding_box(image_size, bounding_boxes, key, *args, **kwargs)


@export(v1=["image.sample_distorted_bounding_box"])
def sample_distorted_bounding_box_v1(
    image_size: Any,
    bounding_boxes: Any,
    seed: int | None = None,
    seed2: int | None = None,
    *args: Any,
    **kwargs: Any,
) -> SampleDistortedBoundingBox:
    joined = ((seed or 0) + (seed2 or 0) * 2**32) % 2**63
    return sample_distorted_bounding_box(image_size, bounding_boxes, joined, *args, **kwargs)
