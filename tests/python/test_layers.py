"""What the differential cases cannot show of convolutions and layers: forms that TensorFlow lacks
on a CPU or has dropped, random results, replicas, and our own limits."""

import numpy as np
import pytest
import tensorflow as tf

from harness import sample

IMAGES, FILTER = sample(2, 7, 6, 4, dtype="float64"), sample(3, 2, 4, 2, dtype="float64", seed=1)


def run(fetches, feeds=None):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(fetches, feeds)


def assert_alike(first, second, inputs):
    """Two results agree, and so do their gradients."""
    found, wanted = run([[y, *tf.gradients(tf.sin(y), inputs)] for y in (first, second)])
    for a, b in zip(found, wanted, strict=True):
        # The same sums of doubles, perhaps in another order.
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-12, strict=True)


def ordered(first, spatial, outer=1):
    return [outer, outer, *spatial] if first else [outer, *spatial, outer]


def image_format(first):
    return "NCHW" if first else "NHWC"


def shared(layer, *args, **kwargs):
    def call(x, w, first):
        word = "channels_first" if first else "channels_last"
        with tf.variable_scope("s", reuse=tf.AUTO_REUSE):
            return layer(x, *args, data_format=word, **kwargs)

    return call


BIAS = {"bias_initializer": tf.random_normal_initializer()}
ON_IMAGES = {
    "conv2d": lambda x, w, first: tf.nn.conv2d(
        x,
        w,
        ordered(first, [2, 1]),
        ordered(first, [[2, 0], [1, 3]], [0, 0]),
        data_format=image_format(first),
        dilations=ordered(first, [1, 2]),
    ),
    "convolution": lambda x, w, first: tf.nn.convolution(
        x, w, "SAME", [3, 2], data_format=image_format(first)
    ),
    "transpose": lambda x, w, first: tf.nn.conv2d_transpose(
        x,
        tf.transpose(w, [0, 1, 3, 2]),
        ordered(first, [14, 6], 2),
        [2, 1],
        "SAME",
        image_format(first),
    ),
    "separable": lambda x, w, first: tf.nn.separable_conv2d(
        x,
        w,
        np.ones((1, 1, 8, 3)),
        ordered(first, [1, 1]),
        "SAME",
        [2, 3],
        data_format=image_format(first),
    ),
    "max_pool": lambda x, w, first: tf.nn.max_pool(
        x, ordered(first, [3, 2]), [2, 1], "SAME", image_format(first)
    ),
    "avg_pool": lambda x, w, first: tf.nn.avg_pool(x, [3, 2], 2, "SAME", image_format(first)),
    "dilated pool": lambda x, w, first: tf.nn.pool(
        x, [2, 3], "MAX", "VALID", [3, 2], data_format=image_format(first)
    ),
    "Conv2D": shared(tf.layers.conv2d, 3, (2, 3), (2, 1), **BIAS),
    "Conv2DTranspose": shared(tf.layers.conv2d_transpose, 3, (2, 3), (2, 1), **BIAS),
    "SeparableConv2D": shared(tf.layers.separable_conv2d, 3, 2, depth_multiplier=2, **BIAS),
    "AveragePooling2D": shared(tf.layers.average_pooling2d, (2, 3), (1, 2)),
}
ON_SEQUENCES = {
    "conv1d": lambda x, w, first: tf.nn.conv1d(
        x, w[:, 0], 2, ordered(first, [[2, 1]], [0, 0]), data_format="NCW" if first else "NWC"
    ),
    "conv1d_transpose": lambda x, w, first: tf.nn.conv1d_transpose(
        x,
        tf.transpose(w[:, 0], [0, 2, 1]),
        ordered(first, [14], 2),
        2,
        data_format="NCW" if first else "NWC",
    ),
    "Conv1D": shared(tf.layers.conv1d, 3, 2, padding="causal", dilation_rate=3, **BIAS),
    "SeparableConv1D": shared(tf.layers.separable_conv1d, 3, 2, 2, **BIAS),
    "MaxPooling1D": shared(tf.layers.max_pooling1d, 3, 2),
}


@pytest.mark.parametrize("name", [*ON_IMAGES, *ON_SEQUENCES])
def test_the_two_layouts_agree(name):
    function = {**ON_IMAGES, **ON_SEQUENCES}[name]
    x, w = tf.constant(IMAGES if name in ON_IMAGES else IMAGES[:, :, 0]), tf.constant(FILTER)
    last = x.shape.rank - 1
    wanted = function(x, w, False)
    found = function(tf.transpose(x, [0, last, *range(1, last)]), w, True)
    found = tf.transpose(found, [0, *range(2, last + 1), 1])
    assert found.shape == wanted.shape
    weights = [v for v in [w, *tf.trainable_variables()] if tf.gradients(wanted, v) != [None]]
    assert_alike(found, wanted, [x, *weights])


@pytest.mark.parametrize("convolve", [tf.nn.conv2d, tf.nn.depthwise_conv2d_native])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_dilated_filter_is_one_with_holes(convolve, padding):
    x, w = tf.constant(IMAGES), tf.constant(FILTER)
    spread = tf.reshape(
        tf.pad(w[:, None, :, None], [[0, 0], [0, 1], [0, 0], [0, 2], [0, 0], [0, 0]]), [6, 6, 4, 2]
    )
    dilated = convolve(x, w, [1, 2, 2, 1], padding, dilations=[1, 2, 3, 1])
    assert_alike(dilated, convolve(x, spread[:5, :4], [1, 2, 2, 1], padding), [x, w])


def test_groups_are_separate_convolutions():
    x, w = tf.constant(IMAGES), tf.constant(FILTER[:, :, :2])
    halves = map(tf.nn.conv2d, tf.split(x, 2, 3), tf.split(w, 2, 3), [2, 2], ["SAME"] * 2)
    assert_alike(tf.nn.conv2d(x, w, 2, "SAME"), tf.concat(list(halves), 3), [x, w])


def test_a_replica_may_stride_and_dilate():
    x, w = tf.constant(IMAGES), tf.constant(FILTER)
    (found,) = tf.tpu.rewrite(lambda: tf.nn.convolution(x, w, "SAME", [2, 2], [2, 2]))
    np.testing.assert_array_equal(*run([found, tf.nn.conv2d(x, w, 2, "SAME", dilations=2)]))


VOLUMES = np.zeros((1, 2, 2, 2, 1), "float32")


@pytest.mark.parametrize(
    "build",
    [
        lambda: tf.nn.convolution(VOLUMES, VOLUMES, "SAME"),
        lambda: tf.nn.avg_pool_v2(VOLUMES, 1, 1, "SAME"),
        lambda: tf.nn.pool(VOLUMES, [1, 1, 1], "MAX", "SAME"),
        lambda: tf.nn.fused_batch_norm(VOLUMES, [1.0], [0.0], data_format="NDHWC"),
    ],
)
def test_three_spatial_axes_are_refused(build):
    with pytest.raises(NotImplementedError, match="but not over three"):
        build()


@pytest.mark.parametrize(
    "options", [{"renorm": True}, {"virtual_batch_size": 2}, {"adjustment": id}]
)
def test_other_kinds_of_batch_norm_are_refused(options):
    with pytest.raises(NotImplementedError, match=next(iter(options))):
        tf.layers.batch_normalization(tf.constant(IMAGES), **options)


def test_the_private_modules_hold_the_same_layers():
    from tensorflow.python.layers import base, convolutional, core, normalization, pooling

    assert (base.Layer, base.InputSpec) == (tf.layers.Layer, tf.layers.InputSpec)
    assert (core.dense, convolutional.Conv2D) == (tf.layers.dense, tf.layers.Conv2D)
    assert normalization.batch_normalization is tf.layers.batch_normalization
    assert pooling.max_pooling2d is tf.layers.max_pooling2d


def test_dropout_drops_only_in_training():
    tf.set_random_seed(1)
    x, training = tf.ones([4000, 3]), tf.placeholder(tf.bool)
    switched = tf.layers.dropout(x, 0.2, training=training)
    by_rows = tf.layers.dropout(x, 0.2, noise_shape=[None, 1], training=True)
    assert (run(switched, {training: False}) == 1).all()
    y, gradient, rows = run([switched, tf.gradients(switched, x)[0], by_rows], {training: True})
    np.testing.assert_array_equal(y, gradient)
    assert (rows == rows[:, :1]).all() and (y != y[:, :1]).any()
    for result in (y, rows):
        assert set(result.ravel()) == {0, 1.25}
        # Five deviations of the share in 4,000 draws.
        assert abs((result == 0).mean() - 0.2) < 5 * (0.2 * 0.8 / 4000) ** 0.5


@pytest.mark.parametrize(("norm_axis", "params_axis"), [(1, -1), (-1, -1), (2, 1)])
def test_layer_norm(norm_axis, params_axis):
    y = tf.contrib.layers.layer_norm(
        IMAGES, activation_fn=tf.abs, begin_norm_axis=norm_axis, begin_params_axis=params_axis
    )
    beta, gamma = tf.trainable_variables()
    assert (beta.name, gamma.name) == ("LayerNorm/beta:0", "LayerNorm/gamma:0")
    assert tf.model_variables() == [beta, gamma]
    axes = tuple(range(norm_axis % 4, 4))
    unit = (IMAGES - IMAGES.mean(axes, keepdims=True)) / IMAGES.std(axes, keepdims=True)
    offset, scale = (sample(*IMAGES.shape[params_axis:], dtype="float64", seed=s) for s in (1, 2))
    # Its epsilon is 1e-12, beside variances of 0.01 and more.
    np.testing.assert_allclose(run(y), abs(unit), atol=1e-9)
    np.testing.assert_allclose(
        run(y, {beta: offset, gamma: scale}), abs(unit * scale + offset), atol=1e-9
    )


def test_layer_norm_follows_its_scopes():
    norm, x = tf.contrib.layers.layer_norm, tf.constant(IMAGES)
    norm(x, center=False, variables_collections={"gamma": ["mine"]})
    y = norm(x, scale=False, trainable=False, outputs_collections="outputs")
    norm(x, center=False, scope="LayerNorm", reuse=True)
    gamma, beta = tf.global_variables()
    assert (gamma.op.name, beta.op.name) == ("LayerNorm/gamma", "LayerNorm_1/beta")
    assert tf.get_collection("mine") == tf.trainable_variables() == [gamma]
    assert tf.get_collection("outputs") == [y]
    with pytest.raises(ValueError, match="begin_norm_axis 4"):
        norm(x, begin_norm_axis=4)
    with pytest.raises(ValueError, match="not fully defined"):
        norm(tf.placeholder(tf.float32, [2, None]))


@pytest.mark.parametrize("fused", [True, False])
def test_batch_norm_is_per_replica(fused):
    data = sample(4, 2, 2, 3)

    def step(x):
        y = tf.layers.batch_normalization(x, momentum=0, training=True, fused=fused)
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            return tf.identity(y)

    (y,) = tf.tpu.batch_parallel(step, [tf.constant(data)], num_shards=2)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        found, (mean, variance) = session.run(y), session.run(tf.global_variables()[2:])
    parts = data.reshape(2, 8, 3)
    wanted = (parts - parts.mean(1, keepdims=True)) / np.sqrt(parts.var(1, keepdims=True) + 1e-3)
    # Some roundings of float32 numbers near 1.
    np.testing.assert_allclose(found.reshape(2, 8, 3), wanted, atol=1e-6)
    np.testing.assert_allclose(
        [mean, variance], [parts[0].mean(0), parts[0].var(0, ddof=fused)], atol=1e-6
    )


def test_layers_in_bfloat16_train_float32_variables():
    def net(x):
        with tf.variable_scope("net", reuse=tf.AUTO_REUSE):
            x = tf.layers.batch_normalization(tf.layers.conv2d(x, 3, 2), training=True)
            x = tf.contrib.layers.layer_norm(tf.layers.max_pooling2d(x, 2, 2))
            return tf.layers.dense(tf.layers.flatten(x), 2)

    tf.set_random_seed(1)
    with tf.tpu.bfloat16_scope():
        narrow, wide = (net(tf.cast(IMAGES, dtype)) for dtype in (tf.bfloat16, tf.float32))
    assert narrow.dtype == tf.bfloat16
    gradients = tf.gradients(narrow, tf.trainable_variables())
    assert {item.dtype.base_dtype for item in gradients + tf.global_variables()} == {tf.float32}
    # Five layers each round numbers of a few units to 8 bits.
    np.testing.assert_allclose(*run([tf.cast(narrow, tf.float32), wide]), atol=5 * 2**-6)


def test_a_regulariser_made_outside_a_loop_follows_its_variable_inside():
    layer = tf.layers.Dense(
        1, use_bias=False, kernel_initializer="ones", kernel_regularizer=tf.nn.l2_loss
    )
    with tf.variable_scope("s", use_resource=True):
        layer(tf.ones([1, 1]))

    def step():
        return tf.train.GradientDescentOptimizer(0.5).minimize(tf.losses.get_regularization_loss())

    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(tf.tpu.rewrite(lambda: tf.contrib.tpu.repeat(3, step)))
        assert session.run(layer.kernel) == 0.125


@pytest.mark.parametrize("family", ["he", "lecun", "glorot"])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_keras_spells_the_same_initializers(family, distribution):
    name = f"{family}_{distribution}"
    made = [getattr(package, name)() for package in (tf.keras.initializers, tf.initializers)]
    assert len({(x.scale, x.mode, x.distribution) for x in made}) == 1
