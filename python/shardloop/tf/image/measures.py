"""How smooth an image is, and how like another."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope
from shardloop.tf.image.arguments import as_images


def _batch(image: Any) -> Tensor:
    image = convert_to_tensor(image, name="image")
    if image.shape.rank != 4:
        raise ValueError(f"'image' must be a batch, of rank 4, but has shape {image.shape}")
    return image


@export("image.total_variation")
def total_variation(images: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "total_variation", [images]):
        images = as_images(images)
        return _core.total_variation(images.graph, images)


@export("image.image_gradients")
def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    with name_scope(None, "image_gradients", [image]):
        image = _batch(image)
        return _core.image_gradients(image.graph, image)


@export("image.sobel_edges")
def sobel_edges(image: Any) -> Tensor:
    """Adds a last axis, for downwards and to the right."""
    with name_scope(None, "sobel_edges", [image]):
        image = _batch(image)
        return _core.sobel_edges(image.graph, image)


def _comparable(a: Any, b: Any, max_val: Any) -> tuple[Tensor, Tensor, Tensor]:
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    a.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(b.shape.with_rank_at_least(3)[-3:])
    return a, b, convert_to_tensor(max_val)


@export("image.psnr")
def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each image, in decibels."""
    with name_scope(name, "PSNR", [a, b]):
        a, b, peak = _comparable(a, b, max_val)
        return _core.peak_signal_to_noise(a.graph, a, b, peak)


@export("image.ssim")
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    with name_scope(None, "SSIM", [img1, img2]):
        x, y, peak = _comparable(img1, img2, max_val)
        options = filter_size, float(filter_sigma), float(k1), float(k2), bool(return_index_map)
        return _core.structural_similarity(x.graph, x, y, peak, *options)
