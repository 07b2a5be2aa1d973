"""Keras's functions, and the layers and helpers that whole models seldom reach."""

import functools

import numpy as np
import tensorflow.compat.v2 as tf

from harness import Cases, raised, sample

cases = Cases(eager=True)
keras, K, layers = tf.keras, tf.keras.backend, tf.keras.layers
X, SHARES = sample(4, 3), sample(4, 3, low=0.1, high=0.9, seed=1)
HOT, CLASSES = np.eye(3, dtype="float32")[[2, 0, 1, 1]], [2, 0, 1, 1]
SEPARABLE = layers.SeparableConv1D, layers.SeparableConv2D
HALF = keras.initializers.Constant(0.5)

LOSSES = """MAPE msle logcosh squared_hinge categorical_hinge kld poisson cosine_similarity
    categorical_crossentropy"""
for _name in LOSSES.split():
    cases.op(_name, lambda p, name=_name: getattr(keras.losses, name)(HOT + 0.25, p), SHARES)
cases.op("backend_crossentropy", lambda x: K.categorical_crossentropy(HOT, x, True), X)
cases.op("repeat_elements", lambda x: K.repeat_elements(K.permute_dimensions(x, (1, 0)), 2, 1), X)
CORNERS = np.float32([-1, 0, 0.5, 6, 7])
cases.op("leaky_corners", lambda x: K.relu(x, 0.1), CORNERS)
cases.op("relu6_corners", lambda x: K.relu(x, max_value=6.0), CORNERS)
cases.op("softmax_over_axes", lambda x: keras.activations.softmax(x, (1, 2)), sample(2, 2, 3))
cases.op("global_average", layers.GlobalAveragePooling2D(), sample(2, 3, 2, 2))
cases.op(
    "depthwise",
    lambda x: layers.DepthwiseConv2D(2, depth_multiplier=2, depthwise_initializer=HALF)(x),
    sample(1, 3, 3, 2),
)


@cases
def accuracies():
    metrics = keras.metrics
    wrapped = metrics.MeanMetricWrapper(metrics.categorical_accuracy)
    objects = [wrapped, metrics.TrueNegatives(), metrics.FalsePositives([0.3, 0.6])]
    return [
        [metrics.binary_accuracy(HOT, SHARES), metrics.categorical_accuracy(HOT, SHARES)],
        metrics.sparse_categorical_accuracy(CLASSES, SHARES),
        metrics.top_k_categorical_accuracy(HOT, SHARES, 2),
        metrics.sparse_top_k_categorical_accuracy(CLASSES, SHARES, 2),
        [metric(HOT, SHARES) for metric in objects],
        metrics.Sum()(X, SHARES),
    ]


@cases
def backend_values():
    a, b = K.variable([1.0, 2.0]), K.variable(3.0)
    K.batch_set_value([(a, [4, 5]), (b, 6)])
    K.update_add(a, [1.0, 1.0])
    K.update_sub(b, 0.5)
    before = K.batch_get_value([a, b])
    K.set_value(b, 9)
    sparse = tf.sparse.from_dense([0, 1])
    kinds = [K.is_sparse(sparse), K.is_sparse(a), K.is_keras_tensor(keras.Input(1))]
    K.reset_uids()
    counts = [K.get_uid("a"), K.get_uid("a"), K.get_uid("b")]
    return before, b, kinds, counts, K.floatx(), K.image_data_format(), K.cast_to_floatx([1])


@cases
def configs_come_back():
    def again(module, item):
        return module.deserialize(module.serialize(item))

    schedule = keras.optimizers.schedules.ExponentialDecay(1.0, 2, 0.5)
    return [
        again(keras.activations, keras.activations.relu)(X),
        again(keras.constraints, keras.constraints.MaxNorm(1))(tf.constant(X)),
        again(keras.regularizers, keras.regularizers.L1L2(0.1, 0.2))(X),
        again(keras.initializers, HALF)([2]),
        again(keras.losses, keras.losses.Huber(0.5))(HOT, X),
        again(keras.metrics, keras.metrics.Precision(0.3))(HOT, SHARES),
        again(keras.optimizers.schedules, schedule)(3),
        again(layers, layers.Dense(2, kernel_initializer=HALF))(X),
    ]


@cases
def custom_objects_and_clones():
    class Doubling(layers.Layer):
        def call(self, x):
            return 2 * x

    parts = [layers.Dense(2, kernel_initializer=HALF), layers.ActivityRegularization(0.1, 0.2)]
    model = keras.Sequential([keras.Input(3), *parts, Doubling()])
    config = model.get_config()
    unknown = raised(keras.Sequential.from_config, config) is not None
    with keras.utils.CustomObjectScope({"Doubling": Doubling}):
        copies = [keras.Sequential.from_config(config), keras.models.clone_model(model)]
    return unknown, [[copy(X), copy.losses] for copy in copies]


@cases
def stacked_cells():
    options = {"kernel_initializer": HALF, "recurrent_initializer": HALF}
    cells = [layers.GRUCell(2, **options), layers.LSTMCell(3, **options)]
    return layers.RNN(layers.StackedRNNCells(cells), return_state=True)(sample(2, 3, 2))


@cases
def spatial_dropout_drops_whole_channels():
    kept = layers.SpatialDropout2D(0.5, seed=1)(np.ones([8, 2, 2, 8], "float32"), training=True)
    return np.unique(kept), bool(np.ptp(kept, axis=(1, 2)).any())


@cases
def packing():
    utils = keras.utils
    packed = [utils.pack_x_y_sample_weight(*parts) for parts in ([1], [1, 2], [1, 2, 3])]
    return packed, list(map(utils.unpack_x_y_sample_weight, packed))


@cases
def initializers_have_their_spread():
    names = "GlorotUniform GlorotNormal LecunUniform LecunNormal HeNormal VarianceScaling"
    drawn = [getattr(keras.initializers, name)(seed=1)([25, 9000]) for name in names.split()]
    return [round(float(np.log(np.std(x))), 1) for x in drawn]


@cases
def registered_objects_and_histories():
    @keras.utils.register_keras_serializable("parts")
    class Halving(keras.constraints.Constraint):
        def __call__(self, w):
            return w / 2

    try:
        dense = layers.Dense(1, kernel_initializer=HALF, kernel_constraint=Halving())
        model = keras.Sequential([layers.deserialize(layers.serialize(dense))])
    finally:
        del keras.utils.get_custom_objects()["parts>Halving"]
    model.compile(keras.optimizers.SGD(0.1), "mse")
    history = model.fit(X, SHARES[:, 0], epochs=2, shuffle=False, verbose=0)
    return isinstance(history, keras.callbacks.History), history.epoch, model.weights


@cases
def settings_of_the_backend():
    K.set_floatx("float64")
    K.set_image_data_format("channels_first")
    try:
        makers = [
            *(functools.partial(kind, 1, 1) for kind in (layers.Conv1D, layers.Conv2D)),
            *(functools.partial(kind, 1, 1) for kind in SEPARABLE),
            functools.partial(layers.SpatialDropout2D, 0.5),
            *(layers.Flatten, layers.MaxPooling1D, layers.GlobalAveragePooling1D),
        ]
        images = tf.constant(sample(1, 2, 1, 2))
        return [
            [layers.Dense(1).dtype, layers.Embedding(2, 1).dtype, layers.ZeroPadding2D()(images)],
            [[make().data_format, make(data_format=None).data_format] for make in makers],
            [K.bias_add(images, X[0, :2]), K.batch_flatten(images), layers.Flatten()(images)],
            keras.metrics.categorical_accuracy(HOT, SHARES),
        ]
    finally:
        K.set_floatx("float32")
        K.set_image_data_format("channels_last")


@cases
def backend_arguments_have_keras_names():
    x = tf.constant(X)
    return [
        [K.pow(x, a=2.0), K.reshape(x=x, shape=[-1]), K.permute_dimensions(x, pattern=(1, 0))],
        [K.stack(x=[x]), K.gather(reference=x, indices=[1]), K.one_hot([1], num_classes=2)],
        [K.tile(x[0], 2), *K.stop_gradient([x, x[0]]), K.clip(x, 1.0, -1.0), K.arange(-2)],
    ]


@cases
def a_bidirectional_layer_keeps_the_type_of_its_parts():
    return layers.Bidirectional(layers.GRU(1, dtype="float64"))(sample(1, 2, 2)).dtype.name


@cases
def a_warm_up_keeps_the_type_of_the_rate():
    start = np.float64(0.125)
    schedule = keras.optimizers.schedules.CosineDecay(start, 8, warmup_target=1.0, warmup_steps=4)
    return schedule(2), schedule(12)


@cases
def a_plateau_of_any_name_but_accuracy_is_one_that_stops_falling():
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    listed = keras.callbacks.CallbackList(
        [keras.callbacks.ReduceLROnPlateau("fmeasure", 0.5, 1)], model=model
    )
    for epoch in range(3):
        listed.on_epoch_end(epoch=epoch, logs={"fmeasure": epoch})
    return model.optimizer.learning_rate


@cases
def arguments_that_make_no_sense():
    return [
        raised(layers.Cropping1D(2), sample(1, 4, 1)),
        raised(layers.Cropping2D((0, 2)), sample(1, 3, 3, 1)),
        raised(keras.optimizers.SGD, 1.0, learning_rate=2.0),
        raised(keras.optimizers.legacy.SGD, decay=-0.5),
        raised(layers.Dot(5), [X, X]) is not None,
        raised(layers.PReLU(shared_axes=[3]), X) is not None,
    ]
