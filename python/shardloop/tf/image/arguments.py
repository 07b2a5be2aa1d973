"""Reads the arguments that the functions on images share."""

from collections.abc import Callable
from typing import Any

from shardloop.exports import mirror
from shardloop.tf.framework import Tensor, control_dependencies, convert_to_tensor, op
from shardloop.tf.ops.debugging import assert_true

for _module in ("image_ops", "image_ops_impl", "gen_image_ops"):
    mirror(f"python.ops.{_module}", "image")


def checks(*claims: tuple[Any, str]) -> Any:
    """Raises for a claim about numbers, and has the block's ops wait for one about tensors."""
    pending = []
    for holds, fault in claims:
        if isinstance(holds, Tensor):
            pending.append(assert_true(holds, [fault]))
        elif not holds:
            raise ValueError(fault)
    return control_dependencies(pending)


def as_images(image: Any) -> Tensor:
    """One image or a batch. If its rank is unknown, it has to be one image."""
    image = convert_to_tensor(image, name="image")
    if image.shape.rank is None:
        return op("EnsureShape", image, shape=[None] * 3)
    if image.shape.rank not in (3, 4):
        raise ValueError(f"'image' must have rank 3 or 4, but has shape {image.shape}")
    if 0 in image.shape.as_list()[-3:]:
        raise ValueError(f"'image' is empty: its shape is {image.shape}")
    return image


def as_batch(images: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of batches to one image or a batch."""
    if images.shape.rank == 4:
        return function(images)
    return op("Squeeze", function(op("ExpandDims", images, 0)), squeeze_dims=[0])
