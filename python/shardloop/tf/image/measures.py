"""How smooth an image is, and how like another."""

import math
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.image.arguments import as_images
from shardloop.tf.image.colors import convert_image_dtype
from shardloop.tf.ops.arguments import sizes_of
from shardloop.tf.ops.casts import cast

_PIXELS = [-3, -2, -1]


def _steps(images: Tensor) -> tuple[Tensor, Tensor]:
    """From each pixel to the one below, and to the one on its right."""
    return images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]


def _filtered(images: Tensor, window: np.ndarray) -> Tensor:
    """Each channel under each of the [height, width, filters] in `window`."""
    filters = convert_to_tensor(window[:, :, None], images.dtype.base_dtype)
    filters = op("Tile", filters, [1, 1, sizes_of(images)[3], 1])
    return op("DepthwiseConv2dNative", images, filters, strides=[1] * 4, padding="VALID")


def _batch(image: Any) -> Tensor:
    image = convert_to_tensor(image, name="image")
    if image.shape.rank != 4:
        raise ValueError(f"'image' must be a batch, of rank 4, but has shape {image.shape}")
    return image


@export("image.total_variation")
def total_variation(images: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "total_variation", [images]):
        down, right = _steps(as_images(images))
        return op("Sum", abs(down), _PIXELS) + op("Sum", abs(right), _PIXELS)


@export("image.image_gradients")
def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    with name_scope(None, "image_gradients", [image]):
        down, right = _steps(_batch(image))
        none, last = [0, 0], [0, 1]
        return op("Pad", down, [none, last, none, none]), op("Pad", right, [none, none, last, none])


@export("image.sobel_edges")
def sobel_edges(image: Any) -> Tensor:
    """Adds a last axis, for downwards and to the right."""
    with name_scope(None, "sobel_edges", [image]):
        image, down = _batch(image), np.outer([-1, 0, 1], [1, 2, 1])
        framed = op("MirrorPad", image, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
        return op("Reshape", _filtered(framed, np.dstack([down, down.T])), [*sizes_of(image), 2])


def _comparable(a: Any, b: Any, max_val: Any) -> list[Tensor]:
    """All three as float32, where `max_val` is on the scale of `a`."""
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    a.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(b.shape.with_rank_at_least(3)[-3:])
    return [convert_image_dtype(x, dtypes.float32) for x in (a, b, cast(max_val, a.dtype))]


@export("image.psnr")
def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each image, in decibels."""
    with name_scope(name, "PSNR", [a, b]):
        a, b, peak = _comparable(a, b, max_val)
        noise = op("Mean", op("SquaredDifference", a, b), _PIXELS)
        return (2 * op("Log", peak) - op("Log", noise)) * (10 / math.log(10))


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
    """The structural similarity of Wang, Bovik, Sheikh and Simoncelli, for each image."""
    bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) / 2) / filter_sigma) ** 2)
    window = np.outer(bell, bell)[..., None] / bell.sum() ** 2

    def local_mean(images: Tensor) -> Tensor:
        sizes = sizes_of(images)
        means = _filtered(op("Reshape", images, [-1, *sizes[-3:]]), window)
        return op("Reshape", means, [*sizes[:-3], *sizes_of(means)[1:]])

    with name_scope(None, "SSIM", [img1, img2]):
        x, y, peak = _comparable(img1, img2, max_val)
        c1, c2 = (k1 * peak) ** 2, (k2 * peak) ** 2
        mean_x, mean_y = local_mean(x), local_mean(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance, variances = local_mean(x * y) - product, local_mean(x * x + y * y) - squares
        index = (2 * product + c1) / (squares + c1) * (2 * covariance + c2) / (variances + c2)
        return op("Mean", index, -1 if return_index_map else _PIXELS)
