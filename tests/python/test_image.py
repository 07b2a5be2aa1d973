"""What the differential cases of images cannot show: chance, limits, messages and costs."""

import resource
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2

from image_files import chunk, flat_jpeg, png, samples

PICTURE = samples(20, 30, 3)


def run(fetches, feeds=None):
    with tf.Session() as session:
        return session.run(fetches, feeds)


def draws(function, count):
    """The results of a random function, from one op that a pipeline runs again and again."""
    tf.set_random_seed(1)
    batches = tf.data.Dataset.range(count).map(lambda _: function()).batch(count)
    return run(tf.data.experimental.get_single_element(batches))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "has no bytes"),
        (b"GIF89a", "is a GIF, and only JPEG and PNG are read"),
        (b"BM..", "is a BMP"),
        (b"<html>", "6 bytes do not start as a JPEG or a PNG does"),
        (flat_jpeg([1])[:40], "truncated within its header"),
        (flat_jpeg([1], size=(99, 8))[:-2], "truncated after 0 of 99 rows"),
        (flat_jpeg([1], precision=12), "precision 12"),
        (
            flat_jpeg([1], size=(30000, 30000)),
            r"\[30000,30000,1\] is beyond the limit of 536870912",
        ),
        (png(PICTURE)[:200], "PNG cannot be read: it is truncated"),
        (png(PICTURE)[:-13] + b"?" + chunk(b"IEND", b""), "CRC error"),
        (png(PICTURE, size=(20000, 20000)), r"\[20000,20000,3\] is beyond the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_what_is_wrong(data, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(tf.io.decode_image(data))


def test_a_jpeg_cannot_have_endless_scans():
    data = run(tf.io.encode_jpeg(PICTURE, progressive=True))
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    assert run(tf.io.decode_jpeg(data[:-2] + last_scan * 400 + data[-2:])).shape == PICTURE.shape
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 500 scans"):
        run(tf.io.decode_jpeg(data[:-2] + last_scan * 500 + data[-2:]))


def test_added_alpha_is_opaque_at_any_depth():
    for bits in (1, 4):
        assert (
            run(tf.io.decode_png(png(samples(2, 3, 1, bits=bits), bits), 4))[..., 3] == 255
        ).all()


def test_a_pipeline_can_pass_over_bad_files():
    files = tf.data.Dataset.from_tensor_slices([png(PICTURE), png(PICTURE)[:99], flat_jpeg([9])])
    sizes = files.map(lambda data: tf.shape(tf.io.decode_jpeg(data, 3)))
    kept = sizes.apply(tf.data.experimental.ignore_errors()).batch(3)
    assert run(tf.data.experimental.get_single_element(kept)).tolist() == [[20, 30, 3], [2, 3, 3]]


@pytest.mark.parametrize("maps", [1, 2])
def test_pictures_of_many_sizes_leave_no_memory_behind(maps):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    def picture(i):
        return tf.zeros([300 + i, 300, 3], tf.uint8)

    def work(image):
        return tf.cast(image, tf.float32)

    # Either each op or the whole second function is compiled for each size. Each gives over 1 MB.
    steps = tf.data.Dataset.range(200)
    # Once a large array has been freed, the C library takes large blocks from its heap too.
    np.ones(30 << 20, np.uint8)
    floats = steps.map(lambda i: work(picture(i))) if maps == 1 else steps.map(picture).map(work)
    image = tf.data.make_one_shot_iterator(floats).get_next()
    with tf.Session() as session:
        before = resident()
        assert [len(session.run(image)) for _ in range(200)] == list(range(300, 500))
        assert resident() - before < 150e6


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic", "area", "lanczos3"])
def test_resizing_gives_the_same_whether_or_not_the_shape_depends_on_the_data(method):
    data, pixels = tf.placeholder(tf.string, []), tf.placeholder(tf.uint8, PICTURE.shape)
    both = [tf2.image.resize(x, [31, 7], method) for x in (tf.io.decode_png(data), pixels)]
    # A long sum is taken in another order.
    allowed = 1e-4 if method in ("area", "lanczos3") else 0
    np.testing.assert_allclose(*run(both, {data: png(PICTURE), pixels: PICTURE}), 0, allowed)


def test_resizing_has_second_derivatives():
    x = tf.constant(np.float32(PICTURE[None, :3, :4]))
    (slope,) = tf.gradients(tf.nn.l2_loss(tf.image.resize_bicubic(x, [5, 2])), x)
    # The slope is linear and symmetric in x, so this is the slope again.
    (again,) = tf.gradients(slope, x, tf.stop_gradient(x))
    np.testing.assert_allclose(*run([again, slope]), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("name", ["hue", "saturation", "contrast"])
def test_adjustments_have_gradients(name):
    start = np.float32([[[0.2, 0.5, 0.7], [0.6, 0.3, 0.45]]])
    x = tf.constant(start)
    y = getattr(tf.image, f"adjust_{name}")(x, 0.3)
    with tf.Session():
        assert tf.test.compute_gradient_error(x, start.shape, y, start.shape, start) < 1e-3


def test_distorted_boxes_keep_to_their_bounds_and_fill_them():
    begin, size, boxes = draws(
        lambda: tuple(
            tf.image.sample_distorted_bounding_box(
                [300, 400, 3],
                [[[0.1, 0.1, 0.5, 0.5]]],
                min_object_covered=0.5,
                area_range=[0.1, 0.7],
            )
        ),
        2000,
    )
    assert (begin[:, 2] == 0).all() and (size[:, 2] == -1).all()
    begin, size = begin[:, :2], size[:, :2]
    np.testing.assert_allclose(
        boxes[:, 0, 0], np.hstack([begin, begin + size]) / ([300, 400] * 2), 1e-6
    )
    assert begin.min() == 0 and (begin + size <= [300, 400]).all()
    covered = (np.minimum(begin + size, [150, 200]) - np.maximum(begin, [30, 40])).prod(1)
    area, aspect = size.prod(1) / 120_000, size[:, 1] / size[:, 0]
    assert covered.min() >= 0.5 * 120 * 160
    assert 0.1 <= area.min() < 0.11 and 0.69 < area.max() <= 0.7
    assert 0.74 < aspect.min() < 0.76 and 1.32 < aspect.max() < 1.34
    # The means of TensorFlow's, over 100,000 draws. Ours have a standard error of about 1.
    np.testing.assert_allclose(np.hstack([begin, size]).mean(0), [28.5, 54.5, 222.7, 232.2], atol=4)


def test_a_distorted_box_repeats_under_a_seed_and_keeps_the_channels():
    arguments = [300, 400, 3], [[[0.0, 0.0, 1.0, 1.0]]]
    seeded = tf.image.sample_distorted_bounding_box(*arguments, seed=1, seed2=2)
    raw = tf.raw_ops.SampleDistortedBoundingBoxV2(
        image_size=arguments[0], bounding_boxes=arguments[1], min_object_covered=0.1, seed=3
    )
    assert tf.slice(tf.zeros([300, 400, 3]), *seeded[:2]).shape.as_list() == [None, None, 3]
    with tf.Session() as session:
        first, second = (np.stack(session.run([seeded.size, raw[1]])) for _ in range(2))
    assert (first != second).any(axis=1).all()
    np.testing.assert_array_equal(run([seeded.size, raw[1]]), first)


@pytest.mark.parametrize(("name", "axis"), [("left_right", -2), ("up_down", -3)])
def test_half_of_the_images_are_flipped(name, axis):
    flip, one = getattr(tf.image, f"random_flip_{name}"), PICTURE[:2, :2]
    for results in (draws(lambda: flip(one), 400), run(flip(np.stack([one] * 400), seed=1))):
        flipped = (results == np.flip(one, axis)).all(axis=(1, 2, 3))
        assert (results[~flipped] == one).all() and 160 < flipped.sum() < 240


@pytest.mark.parametrize(
    ("name", "bounds", "measure", "expected"),
    [
        ("brightness", [0.2], lambda x: x[..., 0, 0] - 0.6, (-0.2, 0.2)),
        ("contrast", [0.5, 2], lambda x: (x[..., 0, 0] - 0.4) / 0.2, (0.5, 2)),
        ("saturation", [0.5, 1.5], lambda x: (0.6 - x[..., 0, 1]) / 0.3, (0.5, 1.5)),
        ("hue", [0.1], lambda x: (x[..., 0, 1] - x[..., 0, 2]) / 1.8, (-0.1, 0.1)),
    ],
)
def test_random_adjustments_span_their_range(name, bounds, measure, expected):
    image = np.float32([[[0.6, 0.3, 0.3], [0.2, 0.2, 0.2]]])
    amounts = measure(draws(lambda: getattr(tf.image, f"random_{name}")(image, *bounds), 500))
    spread = np.quantile(amounts, [0, 0.5, 1])
    np.testing.assert_allclose(spread, np.linspace(*expected, 3), atol=np.ptp(expected) / 20)


def test_stateless_changes_depend_on_their_seed_alone(eager):
    for name, arguments in {
        "brightness": [0.5],
        "crop": [[5, 5, 3]],
        "flip_left_right": [],
        "jpeg_quality": [5, 95],
    }.items():
        change = getattr(tf2.image, f"stateless_random_{name}")
        made = [change(PICTURE, *arguments, [i // 2, 0]).numpy().tobytes() for i in range(16)]
        assert made[::2] == made[1::2] and len(set(made)) > 1, name


def test_contrib_moves_and_turns_images():
    square, contrib = PICTURE[:5, :5], tf.contrib.image
    turned, moved, batch = run(
        [
            contrib.rotate(square, np.pi / 2),
            contrib.translate(square[..., 0], [2, -1]),
            contrib.transform(
                np.float32([square] * 2), [1, 0, 0.5, 0, 1, 0, 0, 0], "BILINEAR", [1, 4]
            ),
        ]
    )
    np.testing.assert_array_equal(turned, np.rot90(square))
    np.testing.assert_array_equal(moved, np.pad(square[1:, :3, 0], [(0, 1), (2, 0)]))
    np.testing.assert_array_equal(batch[1, 0], square[0, :4] / 2 + square[0, 1:] / 2)
