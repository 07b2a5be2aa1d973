"""tf.image, apart from its codecs."""

import functools

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, sample
from image_files import samples

cases = Cases()
image, image2 = tf.image, tf2.image
BATCH = sample(2, 3, 4, 1)
WIDE = sample(1, 7, 9, 1)
ONE = sample(3, 4, 2)
RGB = sample(2, 2, 3, low=0, high=1)
BYTES = samples(2, 3, 3)


def with_arguments(function, *args, **kwargs):
    return lambda *inputs: function(*inputs, *args, **kwargs)


def shaped_like(x, given):
    """With no more of its static shape than `given` has: TensorFlow knows less of some than we."""
    return tf.placeholder_with_default(x, given) if not tf.executing_eagerly() else x


# Resizing. Each grows one axis and shrinks the other.

for method in ("bilinear", "nearest_neighbor", "bicubic"):
    for placing in ("legacy", "align_corners", "half_pixel_centers"):
        options = {} if placing == "legacy" else {placing: True}
        resize = with_arguments(getattr(image, f"resize_{method}"), [5, 3], **options)
        cases.op(f"{method}_{placing}", resize, BATCH)
    resize = getattr(image, f"resize_{method}")
    cases.op(f"{method}_to_one_pixel", with_arguments(resize, [1, 1], True), BATCH)
    cases.op(f"{method}_of_one_pixel", with_arguments(resize, [3, 6]), BATCH[:1, :1, :1])
    cases.op(f"{method}_of_bytes", with_arguments(resize, [3, 2]), BYTES[None])
    cases.op(
        f"{method}_of_doubles", with_arguments(resize, [2, 2]), np.float64(BATCH), gradient=False
    )
    cases.op(f"{method}_to_a_fed_size", resize, BATCH, np.int32([2, 5]))

for corners in (False, True):
    area = with_arguments(image.resize_area, [3, 11], corners)
    cases.op(f"area_{corners}".lower(), area, WIDE, gradient=False)

for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
    cases.op(f"v2_{method}", with_arguments(image2.resize, [4, 2], method), BATCH[0])
    smooth = with_arguments(image2.resize, [2, 4], method, antialias=True)
    cases.op(f"v2_{method}_antialiased", smooth, WIDE)

cases.op("v2_nearest", with_arguments(image2.resize, [3, 2], "nearest"), BYTES)
cases.op("v2_area", with_arguments(image2.resize, [2, 2], "area"), BYTES)
cases.op("v2_of_uint16", with_arguments(image2.resize, [1, 2]), samples(2, 3, 1, bits=16))
cases.op("v1_methods", lambda x: [image.resize_images(x, [3, 2], m) for m in range(4)], BYTES)
cases.op("v1_same_size", with_arguments(image.resize_images, [2, 3]), BYTES)
cases.op(
    "keeping_the_aspect",
    lambda x: shaped_like(image2.resize(x, [5, 5], preserve_aspect_ratio=True), None),
    WIDE,
)
cases.op("resize_with_pad", with_arguments(image2.resize_with_pad, 6, 3), ONE)
cases.op("resize_with_pad_v1", with_arguments(image.resize_image_with_pad, 2, 7, 1, True), BATCH)
cases.op(
    "scale_and_translate",
    lambda x: [
        tf.raw_ops.ScaleAndTranslate(
            images=x, size=[3, 4], scale=[0.5, 1.5], translation=[1.0, -2.0], kernel_type=kernel
        )
        for kernel in ("box", "lanczos1")
    ],
    WIDE,
)
cases.table(
    flat_regions_stay_flat=lambda: tf.cast(
        image.resize_bilinear(np.full([1, 3, 3, 1], 255, np.uint8), [7, 7]), tf.uint8
    ),
    resize_of_unknown_rank_fails=lambda: image.resize_images(tf.placeholder(tf.uint8), [2, 2]),
    resize_to_floats_fails=lambda: image.resize_images(ONE, [2.5, 2]),
    resize_to_three_sizes_fails=lambda: image2.resize(ONE, [2, 2, 2]),
    unknown_method_fails=lambda: image2.resize(ONE, [2, 2], "cubic"),
    bilinear_of_one_image_fails=lambda: image.resize_bilinear(ONE, [2, 2]),
)
cases.op("resize_to_nothing_fails", image.resize_bilinear, BATCH, np.int32([0, 2]))

BOXES = np.float32([[0.1, 0.2, 0.8, 0.9], [0.9, 0.1, 0.2, 1.3], [0, 0, 1, 1]])
for name, size in {"": [2, 3], "_to_one_pixel": [1, 1]}.items():
    crop = with_arguments(image.crop_and_resize, [1, 0, 1], size, extrapolation_value=7)
    cases.op(f"crop_and_resize{name}", crop, sample(2, 3, 4, 2), BOXES[:2].repeat([2, 1], 0))
cases.op(
    "crop_and_resize_nearest",
    with_arguments(image2.crop_and_resize, [3, 2], "nearest"),
    BYTES[None],
    BOXES,
    np.int32([0, 0, 0]),
    gradient=False,
)
cases.op(
    "crop_no_boxes",
    with_arguments(image2.crop_and_resize, [1, 2]),
    BATCH,
    BOXES[:0],
    np.int32([]),
    gradient=False,
)

# Geometry.

for name, given in {"one": ONE[:2], "batch": BATCH}.items():
    for function in ("flip_left_right", "flip_up_down", "transpose"):
        cases.op(f"{function}_{name}", getattr(image, function), given)
    cases.op(f"crop_{name}", with_arguments(image.crop_to_bounding_box, 1, 1, 1, 2), given)
    cases.op(f"pad_{name}", with_arguments(image.pad_to_bounding_box, 1, 0, 4, 5), given)
    cases.op(f"crop_or_pad_{name}", with_arguments(image.resize_with_crop_or_pad, 6, 1), given)
    cases.op(f"total_variation_{name}", image.total_variation, given)

for k in (0, 1, 2, -1):
    cases.op(f"rot90_{k}", lambda x, k=k: shaped_like(image.rot90(x, k), None), BYTES)
cases.op("rot90_fed", lambda x, k: shaped_like(image.rot90(x, k), None), BYTES[None], np.int32(5))
cases.op("central_crop", with_arguments(image.central_crop, 0.5), WIDE)
cases.op("central_crop_fed", image.central_crop, samples(7, 9, 1), np.float32(0.4), gradient=False)
cases.op("crop_fed", lambda x, at: image.crop_to_bounding_box(x, at, 0, at, 2), ONE, np.int32(1))
cases.op("pad_fed", lambda x, to: image.pad_to_bounding_box(x, 0, 1, to, 5), ONE, np.int32(4))
cases.op("crop_or_pad_fed", lambda x, n: image.resize_with_crop_or_pad(x, n, n), BYTES, np.int32(2))
for name, size in {"too_large": 4, "empty": 0, "negative": -1}.items():
    cases.op(
        f"crop_fed_{name}_fails",
        lambda x, rows: image.crop_to_bounding_box(x, 0, 0, rows, 1),
        ONE,
        np.int32(size),
    )
cases.table(
    crop_too_large_fails=lambda: image.crop_to_bounding_box(ONE, 1, 0, 3, 1),
    crop_before_the_start_fails=lambda: image.crop_to_bounding_box(ONE, -1, 0, 1, 1),
    pad_too_small_fails=lambda: image.pad_to_bounding_box(ONE, 1, 0, 3, 4),
    central_crop_of_nothing_fails=lambda: image.central_crop(ONE, 0),
    flip_of_a_matrix_fails=lambda: image.flip_left_right(ONE[0]),
)
for padding in ("SAME", "VALID"):
    window = [1, 2, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], padding
    cases.op(
        f"patches_{padding.lower()}",
        with_arguments(image.extract_patches, *window),
        sample(1, 3, 7, 2),
    )
for method in ("NEAREST", "BILINEAR"):
    cases.op(
        f"projection_{method.lower()}",
        lambda x, method=method: tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=[[0.9, 0.3, -0.6, -0.2, 1.1, 0.2, 0.02, 0.01], [1, 0, 1, 0, 1, 0, -1, 0]],
            output_shape=[3, 5],
            fill_value=9.0,
            interpolation=method,
        ),
        samples(2, 3, 4, 2),
    )

# Colours.

WIDE_INTEGERS = np.int32([0, 5, 2**23, 2**31 - 1])
for source, given in {
    "bytes": np.uint8([0, 1, 128, 255]),
    "words": np.uint16([0, 255, 256, 65535]),
    "integers": WIDE_INTEGERS,
    "floats": np.float32([0, 0.003, 0.5, 0.999]),
}.items():
    targets = [tf.uint8, tf.uint16, tf.int16, tf.int32, tf.float32, tf.float64, tf.bfloat16]
    cases.op(
        f"convert_{source}",
        lambda x, targets=targets: [image.convert_image_dtype(x, dtype) for dtype in targets],
        given,
        gradient=False,
    )
cases.op(
    "convert_saturating",
    lambda x: [image.convert_image_dtype(x, dtype, True) for dtype in (tf.uint8, tf.uint16)],
    np.float32([-1, 0.5, 1, 2]),
)

for name, amounts in {
    "brightness": [0.3, -0.6],
    "contrast": [0.4, 2.5],
    "hue": [0.2, -0.7],
    "saturation": [0.3, 4.0],
    "gamma": [0.5, 2.0],
}.items():

    def adjust(x, name=name, amounts=amounts):
        return [getattr(image, f"adjust_{name}")(x, amount) for amount in amounts]

    cases.op(f"{name}_of_floats", adjust, RGB, gradient=name in ("brightness", "gamma"))
    cases.op(f"{name}_of_bytes", adjust, samples(2, 1, 3, 3))

# Grey, black, ties for the greatest, and values that earlier changes have pushed out of range.
EDGES = np.float32(
    [[[0.5] * 3, [0] * 3, [1, 1, 0], [0, 1, 1], [1.3, -0.2, 0.4], [-0.1, -0.3, -0.2]]]
)
cases.op("hue_at_edges", with_arguments(image.adjust_hue, 0.3), EDGES, gradient=False)
cases.op("saturation_at_edges", with_arguments(image.adjust_saturation, 0.7), EDGES, gradient=False)
cases.op("hsv_at_edges", image.rgb_to_hsv, EDGES, gradient=False)
for function in (
    "rgb_to_hsv",
    "hsv_to_rgb",
    "rgb_to_yuv",
    "yuv_to_rgb",
    "rgb_to_yiq",
    "yiq_to_rgb",
):
    cases.op(function, getattr(image, function), RGB)
cases.op("grey_of_floats", image.rgb_to_grayscale, RGB)
cases.op("grey_of_bytes", image.rgb_to_grayscale, BYTES)
cases.op("grey_to_rgb", image.grayscale_to_rgb, BATCH[:1, :2])
cases.op("standardization", image.per_image_standardization, BATCH)
cases.op("standardization_of_bytes", image.per_image_standardization, BYTES)
cases.op("standardization_of_one_colour", image.per_image_standardization, BYTES * 0 + 9)
cases.table(
    hsv_of_two_channels_fails=lambda: image.rgb_to_hsv(ONE),
    rgb_of_two_channels_fails=lambda: image.grayscale_to_rgb(tf.constant(ONE)),
    negative_gamma_fails=lambda: image.adjust_gamma(RGB, -1),
    too_much_hue_fails=lambda: image.random_hue(RGB, 0.6),
    falling_contrast_fails=lambda: image.random_contrast(RGB, 2, 1),
)

# Measures.

OTHER = sample(2, 4, 5, 2, low=0, high=1, seed=1), sample(2, 4, 5, 2, low=0, high=1, seed=2)
cases.op("image_gradients", image.image_gradients, BATCH)
cases.op("sobel_edges", image.sobel_edges, ONE[None])
cases.op("psnr", with_arguments(image.psnr, 1.0), *OTHER)
cases.op("psnr_of_bytes", with_arguments(image.psnr, 255), BYTES, BYTES[::-1])
cases.op("ssim", lambda x, y: shaped_like(image.ssim(x, y, 1.0, 3), None), *OTHER)

# Boxes.

CORNERS = sample(12, 2, low=0, high=0.5)
CROWD = np.hstack([CORNERS, CORNERS + sample(12, 2, low=0.3, high=0.7, seed=1)])
CROWD[3] = CROWD[3, [2, 3, 0, 1]]
SCORES = sample(12, low=0, high=1, seed=2).round(1)
suppress = functools.partial(cases.op, gradient=False)
suppress("suppression", with_arguments(image.non_max_suppression, 9, 0.3), CROWD, SCORES)
suppress(
    "suppression_of_few", with_arguments(image.non_max_suppression, 2, 0.5, 0.4), CROWD, SCORES
)
suppress("suppression_of_none", with_arguments(image.non_max_suppression, 2), CROWD[:0], SCORES[:0])
suppress(
    "soft_suppression",
    with_arguments(image.non_max_suppression_with_scores, 9, 0.4, 0.1, 0.3),
    CROWD,
    SCORES,
)
suppress(
    "padded_suppression",
    lambda *given: [
        shaped_like(x, None) for x in image.non_max_suppression_padded(*given, 8, 0.3, 0.1, True)
    ],
    CROWD[4:],
    sample(8, low=0, high=1),
)
for name, kinds in {"shared": 1, "own": 2}.items():
    suppress(
        f"combined_suppression_{name}",
        with_arguments(image.combined_non_max_suppression, 2, 5, 0.3, 0.2, kinds == 1, kinds == 1),
        CROWD.reshape(2, 3, 2, 4)[:, :, :kinds],
        sample(2, 3, 2, low=0, high=1),
    )
cases.op(
    "draw_boxes",
    image.draw_bounding_boxes,
    np.zeros([1, 4, 4, 3], "f"),
    BOXES[None, ::-1] - 0.3,
    gradient=False,
)
cases.op(
    "draw_in_own_colours",
    with_arguments(image2.draw_bounding_boxes, [[2.0], [3.0]]),
    np.zeros([1, 5, 5, 1], "f"),
    CROWD[None, :4],
    gradient=False,
)


def sampled(boxes, **options):
    return list(image.sample_distorted_bounding_box([40, 50, 3], np.float32(boxes), **options))


cases.table(
    impossible_crop_is_the_whole_image=lambda: sampled(
        [[[0, 0, 1, 1]]], min_object_covered=0.9, area_range=[0.1, 0.2]
    ),
    crop_without_boxes_fails=lambda: sampled(np.zeros([1, 0, 4])),
    crop_around_a_box_outside_fails=lambda: sampled([[[0, 0, 1, 2]]]),
    crop_around_flat_boxes_fails=lambda: sampled([[0, 0, 1, 1]]),
)


cases.table(
    signed_bytes_saturate=lambda: image.convert_image_dtype(np.int8([-5, 100]), tf.uint8, True),
    narrow_ssim_window=lambda: image.ssim(tf.constant(RGB), tf.constant(RGB) / 2, 1.0, 2, 0.01),
)
