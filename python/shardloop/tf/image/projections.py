"""`tf.contrib.image`: projective transforms, which leave zeros where they find no image.

A transform [a, b, c, d, e, f, g, h] fills column x of row y from column (a x + b y + c) / k of row
(d x + e y + f) / k, where k = g x + h y + 1. There is one for all the images, or one for each.
"""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.image.arguments import as_batch, as_images
from shardloop.tf.ops.arguments import sizes_of


def _extent(images: Tensor) -> list[Any]:
    return sizes_of(images)[1:3] if images.shape.rank == 4 else sizes_of(images)[:2]


@export("contrib.image.transform")
def transform(
    images: Any,
    transforms: Any,
    interpolation: str = "NEAREST",
    output_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """`images` may also be one [height, width]."""
    with name_scope(name, "transform", [images, transforms]):
        images = convert_to_tensor(images, name="images")
        if images.shape.rank == 2:
            return transform(images[..., None], transforms, interpolation, output_shape)[..., 0]
        images = as_images(images)
        rows = convert_to_tensor(transforms, dtypes.float32, "transforms")
        inputs = [
            rows[None] if rows.shape.rank == 1 else rows,
            _extent(images) if output_shape is None else output_shape,
            0.0,
        ]
        method = interpolation.upper()
        return as_batch(
            images, lambda x: op("ImageProjectiveTransformV3", x, *inputs, interpolation=method)
        )


@export("contrib.image.angles_to_projective_transforms")
def angles_to_projective_transforms(
    angles: Any, image_height: Any, image_width: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "angles_to_projective_transforms", [angles]):
        angles = convert_to_tensor(angles, dtypes.float32, "angles")
        height, width = convert_to_tensor(image_height), convert_to_tensor(image_width)
        return _core.rotation_transforms(angles.graph, angles, height, width)


@export("contrib.image.rotate")
def rotate(
    images: Any, angles: Any, interpolation: str = "NEAREST", name: str | None = None
) -> Tensor:
    """Anticlockwise about the centre, in radians."""
    with name_scope(name, "rotate", [images, angles]):
        images = convert_to_tensor(images, name="images")
        transforms = angles_to_projective_transforms(angles, *_extent(images))
        return transform(images, transforms, interpolation)


@export("contrib.image.translate")
def translate(
    images: Any, translations: Any, interpolation: str = "NEAREST", name: str | None = None
) -> Tensor:
    """Each translation is a number of pixels to the right, and a number down."""
    with name_scope(name, "translate", [images, translations]):
        moves = convert_to_tensor(translations, dtypes.float32)
        return transform(images, _core.translation_transforms(moves.graph, moves), interpolation)
