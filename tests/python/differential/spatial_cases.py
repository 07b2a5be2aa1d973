"""`tf.nn`'s convolutions, pools and fused batch norm."""

import itertools

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, raised, sample

cases = Cases()
nn, nn2 = tf.nn, tf2.nn

IMAGES, FILTER = sample(2, 5, 4, 2), sample(3, 2, 2, 3, seed=1)
SEQUENCES, TAPS = sample(2, 7, 2), sample(3, 2, 3, seed=1)
SMALL = sample(1, 3, 2, 3, seed=2)
MARGINS = [[0, 0], [2, 0], [1, 1], [0, 0]]


def convolutions(x, w, **forms):
    for name, function in forms.items():
        cases.op(name, function, x, w)


def transposes(y, w, **forms):
    """With the batch's size known: TensorFlow, unlike us, does not read it from output_shape."""

    def batched(tensor):
        tensor.set_shape([len(y), *[None] * (y.ndim - 1)])
        return tensor

    for name, function in forms.items():
        cases.op(name, lambda y, w, function=function: function(batched(y), w), y, w)


convolutions(
    IMAGES,
    FILTER,
    conv2d_same=lambda x, w: nn.conv2d(x, w, [1, 2, 1, 1], "SAME"),
    conv2d_valid=lambda x, w: nn.conv2d(x, filters=w, strides=[1, 2], padding="VALID"),
    conv2d_margins=lambda x, w: nn2.conv2d(x, w, 2, MARGINS),
    convolution=lambda x, w: nn.convolution(x, w, "SAME", [2, 3]),
    convolution_dilated=lambda x, w: nn2.convolution(x, w, dilations=[1, 2]),
    atrous_conv2d=lambda x, w: nn.atrous_conv2d(x, tf.reshape(w, FILTER.shape), 3, "SAME"),
    depthwise=lambda x, w: nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
    depthwise_dilated=lambda x, w: nn.depthwise_conv2d(x, w, [1] * 4, "VALID", rate=[2, 3]),
    depthwise_margins=lambda x, w: nn2.depthwise_conv2d(x, w, [1, 2, 2, 1], MARGINS),
    depthwise_native=lambda x, w: nn.depthwise_conv2d_native(x, w, [1] * 4, "VALID"),
)
convolutions(
    SEQUENCES,
    TAPS,
    conv1d=lambda x, w: nn.conv1d(x, w, 2, "SAME"),
    conv1d_v2=lambda x, w: nn2.conv1d(x, w, [1, 3, 1], "VALID"),
    convolution_of_sequences=lambda x, w: nn.convolution(
        x, tf.reshape(w, TAPS.shape), "SAME", dilation_rate=[2]
    ),
)
transposes(
    SMALL,
    FILTER,
    transpose=lambda y, w: nn.conv2d_transpose(y, w, [1, 5, 4, 2], [1, 2, 2, 1]),
    transpose_valid=lambda y, w: nn2.conv2d_transpose(y, w, [1, 7, 5, 2], 2, "VALID"),
    transpose_margins=lambda y, w: nn2.conv2d_transpose(y, w, [1, 5, 2, 2], 2, MARGINS),
    transpose_of_any_rank=lambda y, w: nn.conv_transpose(y, w, [1, 3, 4, 2], [1, 2]),
    atrous_transpose=lambda y, w: nn.atrous_conv2d_transpose(y, w, [1, 7, 4, 2], 2, "VALID"),
    backprop_input=lambda y, w: nn.conv2d_backprop_input([1, 5, 3, 2], w, y, [1] * 4, "VALID"),
)
transposes(
    sample(2, 3, 3), TAPS, conv1d_transpose=lambda y, w: nn.conv1d_transpose(y, w, [2, 5, 2], 2)
)
cases.op(
    "backprop_filter",
    lambda x, y: nn.conv2d_backprop_filter(x, [3, 2, 2, 3], y, [1, 2, 2, 1], "SAME"),
    IMAGES[:1],
    SMALL,
)
cases.op(
    "depthwise_backprops",
    lambda x, w, y: (
        nn.depthwise_conv2d_backprop_input([1, 5, 4, 2], w, y, [1, 2, 2, 1], "SAME"),
        nn.depthwise_conv2d_backprop_filter(x, [3, 2, 2, 3], y, [1, 2, 2, 1], "SAME"),
    ),
    IMAGES[:1],
    FILTER,
    sample(1, 3, 2, 6),
)
cases.op(
    "separable",
    lambda x, w, p: nn.separable_conv2d(x, w, p, [1, 2, 2, 1], "SAME"),
    IMAGES,
    FILTER,
    sample(1, 1, 6, 2),
)
cases.op(
    "conv2d_of_doubles",
    lambda x, w: nn.conv2d(x, w, 2, "SAME"),
    np.float64(IMAGES),
    np.float64(FILTER),
)
cases.op("two_batch_axes", lambda x, w: nn2.conv2d(x, w, 1, "VALID"), sample(2, 2, 3, 3, 2), FILTER)
# TensorFlow has no CPU kernels for the gradients of these.
for name, function, images in [
    ("conv2d_dilated", lambda x, w: nn.conv2d(x, w, [2, 1], "SAME", dilations=[2, 3]), IMAGES),
    ("conv2d_in_groups", lambda x, w: nn.conv2d(x, w, 2, "VALID"), sample(1, 5, 4, 6)),
]:
    cases.op(name, function, images, FILTER, gradient=False)

for kind, padding in itertools.product(["max", "avg"], ["SAME", "VALID"]):
    for suffix, module, x, window in [
        ("", nn, IMAGES, ([1, 3, 2, 1], [1, 2, 2, 1])),
        ("2d", nn2, IMAGES, (3, [2, 1])),
        ("1d", nn, SEQUENCES, (3, 3)),
        ("_v2", nn, SEQUENCES, ([1, 4, 1], [2])),
    ]:
        pool = getattr(module, f"{kind}_pool{suffix}")
        arguments = (*window, padding)
        cases.op(f"{kind}_pool{suffix}_{padding}", lambda x, f=pool, a=arguments: f(x, *a), x)
for name, function in {
    "max_pool_margins": lambda x: nn2.max_pool(x, 3, 2, MARGINS),
    "pool": lambda x: nn.pool(x, [3, 2], "AVG", "SAME", strides=[2, 2]),
    "pool_dilated_max": lambda x: nn.pool(x, [2, 2], "MAX", "VALID", [3, 2]),
    "pool_dilated_avg": lambda x: nn2.pool(x, [3, 2], "AVG", dilations=[2, 1]),
}.items():
    cases.op(name, function, IMAGES)
cases.op("pool_of_sequences", lambda x: nn.pool(x, [2], "MAX", "VALID"), SEQUENCES)
cases.op("max_pool_of_ties", lambda x: nn.max_pool(x, 2, 1, "SAME"), np.ones((1, 3, 3, 1), "f"))

SCALE, OFFSET, VARIANCE = sample(2, seed=3), sample(2, seed=4), sample(2, low=0.5, seed=5)


def normalised(x, scale, offset, **options):
    # Given constant statistics, TensorFlow's gradients would learn the channels from them.
    if "mean" in options:
        for tensor in (x, scale, offset):
            tensor.set_shape([*tensor.shape[:-1], 2])
    return nn.fused_batch_norm(x, scale, offset, **options)[0]


for name, options in {
    "training": {},
    "inference": {"mean": OFFSET, "variance": VARIANCE, "is_training": False},
    "channels_first": {"data_format": "NCHW", "epsilon": 0.1},
    "no_epsilon": {"mean": OFFSET, "variance": VARIANCE / 1e4, "is_training": False, "epsilon": 0},
}.items():
    cases.op(
        f"fused_batch_norm_{name}",
        lambda *inputs, options=options: normalised(*inputs, **options),
        sample(3, 2, 2, 2),
        SCALE,
        OFFSET,
    )


@cases
def running_statistics():
    averaged = nn.fused_batch_norm(
        IMAGES, SCALE, OFFSET, OFFSET, VARIANCE, exponential_avg_factor=0.25
    )
    return nn.fused_batch_norm(IMAGES, SCALE, OFFSET)[1:], averaged[1:]


@cases
def names():
    x, w, s = tf.constant(IMAGES), tf.constant(FILTER), tf.constant(SEQUENCES)
    results = [
        nn.conv2d(x, w, 1, "SAME"),
        nn.conv2d(x, w, 1, "SAME", name="mine"),
        nn.conv1d(s, TAPS, 1, "SAME"),
        nn.convolution(x, w, "SAME"),
        nn.conv2d_transpose(SMALL, w, [1, 3, 2, 2], 1),
        nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
        nn.separable_conv2d(x, w, sample(1, 1, 6, 2), [1] * 4, "SAME"),
        nn.max_pool(x, 2, 2, "SAME"),
        nn.avg_pool(x, 2, 2, "SAME"),
        nn2.max_pool2d(x, 2, 2, "SAME"),
        nn.max_pool1d(s, 2, 2, "SAME"),
        nn.pool(x, [2, 2], "MAX", "SAME"),
        nn.fused_batch_norm(x, SCALE, OFFSET)[0],
    ]
    return [f"{result.name} {result.op.type}" for result in results]


@cases
def static_shapes():
    first, unknown = tf.placeholder("float", [None, 2, 9, None]), tf.placeholder("float")
    results = [
        nn.conv2d(first, FILTER, [1, 1, 2, 3], "SAME", data_format="NCHW"),
        nn.conv2d(first, FILTER, 1, [[0, 0], [0, 0], [4, 1], [0, 0]], data_format="NCHW"),
        nn.conv1d(first[..., 0], TAPS, 2, "VALID", data_format="NCW"),
        nn.depthwise_conv2d(first, FILTER, [1, 1, 2, 2], "VALID", data_format="NCHW"),
        nn.max_pool(first, 2, 2, "VALID", "NCHW"),
        nn.avg_pool1d(first[..., 0], 2, 2, "SAME", "NCW"),
        nn.conv2d(unknown, FILTER, 1, "SAME"),
        nn.max_pool(unknown, 2, 2, "SAME"),
        nn2.conv2d(tf.placeholder("float", [3, None, 5, 4, 2]), FILTER, 1, "SAME"),
    ]
    return [result.shape for result in results]


@cases
def faults():
    x, w = tf.constant(IMAGES), tf.constant(FILTER)
    return {
        "padding": raised(nn.conv2d, x, w, 1, "same"),
        "margins": raised(nn.conv2d, x, w, 1, [[1, 1], [1, 1]]),
        "margins as numbers": raised(nn.conv2d, x, w, 1, [0, 1, 1, 0]),
        "negative margin": raised(nn.conv2d, x, w, 1, [[0, 0], [-1, 0], [0, 0], [0, 0]]),
        "strides": raised(nn.conv2d, x, w, [1, 1, 1], "SAME"),
        "format": raised(nn.conv2d, x, w, 1, "SAME", data_format="HWNC"),
        "channels": raised(nn.conv2d, SMALL, w, 1, "SAME"),
        "rank": raised(nn.conv2d, SEQUENCES, w, 1, "SAME"),
        "window": raised(nn.conv2d, x[:, :1], w, 1, "VALID"),
        "types": raised(nn.conv2d, x, tf.cast(w, tf.float64), 1, "SAME"),
        "two filters": raised(nn.conv2d, x, w, 1, "SAME", filters=w),
        "strided and dilated": raised(nn.convolution, x, w, "SAME", [2, 2], [2, 2]),
        "wide pointwise filter": raised(nn.separable_conv2d, x, w, w, [1] * 4, "SAME"),
        "pool size": raised(nn.max_pool, x, [2, 2, 2], 1, "SAME"),
        "pool kind": raised(nn.pool, x, [2, 2], "MIN", "SAME"),
        "dilated pool": raised(nn.pool, x, [2, 2], "MAX", "SAME", [2, 2]),
        "average with margins": raised(nn.avg_pool, x, 3, 1, MARGINS),
        "no statistics": raised(nn.fused_batch_norm, x, SCALE, OFFSET, is_training=False),
        "scale": raised(nn.fused_batch_norm, SMALL, SCALE, OFFSET),
    }
