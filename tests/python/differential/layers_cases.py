"""`tf.layers`."""

import itertools
import warnings

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, fixed, raised, sample

cases = Cases()
layers = tf.layers
warnings.filterwarnings("ignore", "`tf.layers.* is deprecated")

ROWS, SEQUENCES, IMAGES = sample(3, 4), sample(2, 6, 2), sample(2, 4, 5, 2)


def layer(name, function, array, **options):
    """Compares a layer's results, its gradients against the input, and those of its weights."""

    def apply(x):
        # A layer has to know how many channels it gets.
        x.set_shape([size if axis in known else None for axis, size in enumerate(array.shape)])
        with tf.variable_scope("net", custom_getter=fixed, reuse=tf.AUTO_REUSE):
            y = function(x)
        weights = tf.trainable_variables()
        gradients = tf.gradients(tf.sin(y), weights) if weights else []
        return y, [tf.stop_gradient(gradient) for gradient in gradients]

    known = options.pop("known", [array.ndim - 1])
    cases.op(name, apply, array, **options)


def names(items):
    return [item.name for item in items]


def squares(x):
    return tf.reduce_sum(x * x)


layer("dense", lambda x: layers.dense(x, 2, tf.tanh), ROWS)
layer("dense_of_images", lambda x: layers.Dense(3, "relu", use_bias=False)(x), IMAGES)
layer("dense_of_doubles", lambda x: layers.dense(x, 2), np.float64(SEQUENCES))
layer("conv1d", lambda x: layers.conv1d(x, 3, 2, 2, "same"), SEQUENCES)
layer("conv1d_causal", lambda x: layers.conv1d(x, 2, 3, 1, "causal", dilation_rate=2), SEQUENCES)
layer("conv2d", lambda x: layers.conv2d(x, 2, (3, 2), (1, 2), activation=tf.nn.relu), IMAGES)
layer("conv2d_dilated", lambda x: layers.Conv2D(2, 2, padding="SAME", dilation_rate=3)(x), IMAGES)
layer("transpose", lambda x: layers.conv2d_transpose(x, 1, (3, 1), 2), IMAGES[:1, :2, :3])
layer("transpose_same", lambda x: layers.conv2d_transpose(x, 3, 3, (2, 1), "same"), IMAGES[:1, :2])
layer("separable1d", lambda x: layers.separable_conv1d(x, 3, 2, 2, depth_multiplier=2), SEQUENCES)
layer(
    "separable2d", lambda x: layers.separable_conv2d(x, 3, 3, 2, "same", depth_multiplier=2), IMAGES
)
layer("max_pooling1d", lambda x: layers.max_pooling1d(x, 3, 2, "same"), SEQUENCES)
layer("max_pooling2d", lambda x: layers.max_pooling2d(x, 2, 2), IMAGES)
layer("average_pooling1d", lambda x: layers.AveragePooling1D(2, 3)(x), SEQUENCES)
layer("average_pooling2d", lambda x: layers.average_pooling2d(x, (3, 2), 2, "same"), IMAGES)
layer("flatten", layers.flatten, SEQUENCES)
layer("flatten_vector", layers.flatten, sample(3), known=[])
layer(
    "flatten_channels_first", lambda x: layers.Flatten("channels_first")(x), SEQUENCES, known=[1, 2]
)
layer("dropout_in_inference", lambda x: layers.dropout(x, 0.9), ROWS)

NORMS = {
    "rows": (ROWS, {}),
    "images": (sample(2, 2, 3, 2), {"epsilon": 0.1}),
    "unfused": (sample(2, 2, 3, 2), {"fused": False}),
    "channels_first": (sample(2, 2, 3, 2), {"axis": 1, "scale": False}),
    "middle_axis": (sample(2, 2, 3, 2), {"axis": 2, "center": False}),
    "two_axes": (sample(4, 2, 1, 2), {"axis": [1, -1]}),
    "volumes": (sample(2, 2, 1, 3, 2), {}),
    "volumes_channels_first": (sample(2, 2, 1, 3, 2), {"axis": 1}),
    "doubles": (sample(2, 2, 3, 2, dtype="float64"), {}),
}


def averages(array, options):
    """The result and the moving averages, after each of a series of runs."""
    training = tf.placeholder_with_default(True, [])
    with tf.variable_scope("net", custom_getter=fixed):
        ys = [
            layers.batch_normalization(tf.constant(array), momentum=0.75, training=flag, **options)
            for flag in (True, training, False)
        ]
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    moving = [v for v in tf.global_variables() if not v.trainable]
    seen = [len(updates)]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for flag in (True, False):
            seen += [session.run([ys[1], updates], {training: flag})[0], session.run(moving)]
    return seen


for (name, (array, options)), training in itertools.product(NORMS.items(), [True, False]):
    layer(
        f"batch_norm_{name}_{'training' if training else 'inference'}",
        lambda x, t=training, o=options: layers.batch_normalization(x, training=t, **o),
        array,
        known=range(1, array.ndim),
    )
    if training:
        cases.add(f"averages_{name}", lambda a=array, o=options: averages(a, o))
for flag in (True, False):
    layer(
        f"batch_norm_decided_by_a_run_{flag}",
        lambda x, f=flag: layers.batch_normalization(
            x, training=tf.placeholder_with_default(f, [])
        ),
        sample(2, 2, 3, 2),
    )


@cases
def batch_norm_updates():
    x = tf.constant(IMAGES)
    frozen = layers.BatchNormalization(trainable=False)
    y = frozen(x, training=True)
    counts = [len(frozen.updates), len(tf.get_collection(tf.GraphKeys.UPDATE_OPS))]
    norm = layers.BatchNormalization(momentum=tf.placeholder_with_default(0.5, []))
    for training in (True, tf.constant(False), tf.constant(True)):
        norm(x, training=training)
        counts.append(len(norm.updates))
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    with tf.control_dependencies(updates[:2]):
        after = norm.moving_mean.read_value()
    return y, after, counts, names(updates), names(norm.weights), names(norm.trainable_weights)


class ScopedDepthwise(tf.keras.layers.DepthwiseConv2D, layers.Layer):
    pass


layer("keras_layer_in_variable_scopes", lambda x: ScopedDepthwise(2)(ScopedDepthwise(1)(x)), IMAGES)


class OwnMoments(layers.BatchNormalization):
    def _moments(self, inputs, reduction_axes, keep_dims, mask=None):
        mean, variance = super()._moments(inputs, reduction_axes, keep_dims=keep_dims, mask=mask)
        return mean / 2, variance + 1


@cases
def batch_norm_with_its_own_moments():
    x, seen = tf.constant(IMAGES), []
    for axis, training in [(-1, True), (1, True), ([1, 2], tf.placeholder_with_default(True, []))]:
        norm = OwnMoments(axis, momentum=0.75, fused=False)
        y = norm(x, training=training)
        with tf.control_dependencies(norm.updates):
            seen += [norm.moving_mean.read_value(), norm.moving_variance.read_value()]
        seen += [y, tf.gradients(y * x, x)]
    return seen


@cases
def batch_norm_keeps_float32_weights():
    return layers.batch_normalization(tf.cast(IMAGES, tf.bfloat16)).dtype


@cases
def results_names():
    x = tf.constant(IMAGES)
    shared = layers.Dense(2)
    results = [
        shared(tf.constant(ROWS)),
        shared(tf.constant(ROWS)),
        layers.dense(x, 2, tf.nn.relu),
        layers.dense(tf.constant(ROWS), 2, use_bias=False, name="logits"),
        layers.dense(tf.constant(ROWS), 2, use_bias=False, name="logits", reuse=True),
        layers.conv2d(x, 1, 1),
        layers.conv2d(x, 1, 1, use_bias=False),
        layers.conv2d_transpose(x, 1, 1, use_bias=False),
        layers.separable_conv2d(x, 1, 1, use_bias=False),
        layers.max_pooling2d(x, 2, 2),
        layers.average_pooling2d(x, 2, 2, name="pool"),
        layers.average_pooling2d(x, 2, 2, name="pool"),
        layers.batch_normalization(x),
        layers.dropout(x),
        layers.flatten(x),
    ]
    return names(results), shared.name, shared.scope_name, shared.dtype


@cases
def scopes_and_reuse():
    x = tf.constant(ROWS)
    for reuse in (None, True, tf.AUTO_REUSE):
        with tf.variable_scope("tower", reuse=reuse):
            layers.dense(layers.dense(x, 2), 3)
    with tf.name_scope("ops_only"):
        layers.dense(x, 1)
    layers.dense(x, 1, reuse=True)
    layers.dense(x, 5, name="auto", reuse=tf.AUTO_REUSE)
    layers.dense(x, 5, name="auto", reuse=tf.AUTO_REUSE)
    # The class avoids a name that is taken, and takes its scope from the first call.
    twins = [layers.Dense(1, name="twin") for _ in range(3)]
    twins[0](x), twins[1].apply(x)
    with tf.variable_scope("late"):
        twins[2](x), twins[0](x)
    layers.Dense(1)(x, scope="given")
    with tf.variable_scope("object") as scope:
        pass
    layers.dense(x, 1, name=scope)
    built = layers.Dense(2, trainable=False)
    built.build([None, 4])
    built(x)
    return [(item.name, item.scope_name) for item in (*twins, built)]


@cases
def scope_defaults():
    with tf.variable_scope(
        "s", initializer=tf.ones_initializer(), regularizer=squares, use_resource=True
    ):
        dense = layers.Dense(2, bias_initializer="ones", kernel_constraint=tf.abs)
        y = dense(tf.constant(ROWS))
    losses = tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)
    return (
        y,
        tf.add_n(losses),
        len(dense.losses),
        dense.kernel.op.type,
        dense.kernel.constraint is tf.abs,
    )


@cases
def regularisers():
    x = tf.constant(ROWS)
    options = {"kernel_regularizer": squares, "bias_regularizer": lambda _: None}
    with tf.variable_scope("net", custom_getter=fixed):
        dense = layers.Dense(2, activity_regularizer=squares, name="d", **options)
        dense(x), dense(x * 2)
        layers.dense(x, 2, name="d", reuse=True, **options)
        layers.batch_normalization(x, gamma_regularizer=squares)
    losses = tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)
    total = tf.losses.get_regularization_loss()
    return names(losses), len(dense.losses), total, tf.gradients(total, dense.trainable_weights)


class ScaledGRUBlock(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inner = layers.Dense(2, kernel_initializer=tf.ones_initializer())
        self.input_spec = layers.InputSpec(ndim=2)
        self.seen = []

    def build(self, shape):
        self.gain = self.add_weight("gain", shape[-1:], initializer=tf.constant_initializer(3))
        self.calls = self.add_weight("calls", [], tf.int32, trainable=False)
        self.add_loss(lambda: squares(self.gain))

    def call(self, inputs, shift=0.0, training=None, scope=None):
        self.seen.append((training, scope.name, scope.reuse))
        self.add_update(tf.assign_add(self.calls, 1))
        extra = tf.get_variable("extra", initializer=0.5)
        return self.inner(inputs * self.gain) + shift + extra


class Outer(layers.Layer):
    def call(self, inputs):
        self.block = ScaledGRUBlock()
        return self.block(inputs[0] + inputs[1])


@cases
def subclasses():
    block, outer = ScaledGRUBlock(), Outer()
    results = [
        block(tf.constant(ROWS)),
        block(tf.constant(ROWS), 1.0, True),
        block(ROWS, training=False),
    ]
    results.append(outer([tf.constant(ROWS)] * 2, training=True))
    return (
        results,
        [block.seen, outer.block.seen, block.name, block.built, block.count_params()],
        [names(block.trainable_variables), names(block.non_trainable_variables)],
        [len(tf.get_collection(key)) for key in ("update_ops", "regularization_losses")],
        raised(block, tf.constant(IMAGES)),
    )


@cases
def a_getter_that_casts():
    def narrow(getter, *args, **kwargs):
        return tf.cast(getter(*args, **{**kwargs, "dtype": tf.float32}), kwargs["dtype"])

    with tf.variable_scope("net", custom_getter=narrow, initializer=tf.ones_initializer()):
        dense = layers.Dense(2, kernel_regularizer=squares)
        y = dense(tf.constant(np.float64(ROWS)))
    return (
        y,
        tf.gradients(y, tf.trainable_variables()),
        len(dense.trainable_weights),
        len(dense.losses),
    )


@cases
def output_shapes():
    shape, first = tf.TensorShape([None, 9, 8, 3]), {"data_format": "channels_first"}
    found = []
    for item in [
        layers.Dense(5),
        layers.Flatten(),
        layers.Dropout(),
        layers.BatchNormalization(),
        layers.Conv2D(4, 3, dilation_rate=(2, 1)),
        layers.Conv2D(4, 3, 2, "same", **first),
        layers.Conv2DTranspose(4, (3, 1), 2, **first),
        layers.SeparableConv2D(4, 2, 2, **first),
        layers.MaxPooling2D(2, 3, **first),
    ]:
        found += [item.compute_output_shape(shape), item(tf.placeholder(tf.float32, shape)).shape]
    return found


@cases
def faults():
    rows, images = tf.constant(ROWS), tf.constant(IMAGES)
    used = layers.Dense(2)
    used(rows)
    layers.dense(rows, 2, name="taken")
    return {
        "name taken": raised(layers.dense, rows, 2, name="taken"),
        "nothing to reuse": raised(layers.dense, rows, 2, name="new", reuse=True),
        "reuse of another shape": raised(layers.dense, rows, 3, name="taken", reuse=True),
        "another width": raised(used, images),
        "vector": raised(layers.dense, rows[0], 2),
        "list": raised(layers.dense, None, 2),
        "integers": raised(layers.dense, tf.constant([[1]]), 2),
        "unknown width": raised(layers.dense, tf.placeholder(tf.float32, [3, None]), 2),
        "unknown rank": raised(layers.dense, tf.placeholder(tf.float32), 2),
        "units": raised(layers.Dense, -1),
        "keyword": raised(layers.Dense, 1, colour=1),
        "function's keyword": raised(layers.dense, rows, 1, colour=1),
        "activation": raised(layers.Dense, 1, "nothing"),
        "initialiser": raised(layers.dense, rows, 1, kernel_initializer="nothing"),
        "scope before a call": raised(lambda: layers.Dense(1).scope_name),
        "rank": raised(layers.conv2d, rows, 1, 1),
        "filters": raised(layers.Conv2D, 0, 1),
        "kernel size": raised(layers.Conv2D, 1, (1, 2, 3)),
        "strides": raised(layers.Conv2D, 1, 1, 0),
        "strided and dilated": raised(layers.Conv2D, 1, 1, 2, dilation_rate=2),
        "padding": raised(layers.Conv2D, 1, 1, padding="causal"),
        "format": raised(layers.MaxPooling2D, 1, 1, data_format="NHWC"),
        "window": raised(layers.conv2d, images, 1, 7),
        "rate": raised(layers.Dropout, 1.5),
        "axis": raised(layers.batch_normalization, rows, 2),
        "axis twice": raised(layers.batch_normalization, rows, [1, -1]),
    }
