"""Keras's layers, losses, metrics and optimisers, and `fit`, from the same weights."""

import numpy as np
import tensorflow.compat.v2 as tf

from harness import Cases, raised, sample

cases = Cases(eager=True)
keras = tf.keras
L, K = keras.layers, keras.backend

# 1e-4 of the largest element: a few dozen steps each add their roundings to the weights.
TRAINED = 25


def add(name, program, tolerance=1):
    def afresh():
        K.clear_session()
        return program()

    cases.add(name, afresh, tolerance)


def case(program):
    add(program.__name__, program)


def trained(program):
    add(program.__name__, program, TRAINED)


def seeded(model):
    """Gives it weights that are the same everywhere. Variances must be positive."""
    values = [sample(*w.shape, low=-0.6, high=0.6, seed=i) for i, w in enumerate(model.weights)]
    pairs = zip(model.weights, values, strict=True)
    model.set_weights([np.abs(x) + 0.5 if "variance" in w.name else x for w, x in pairs])
    return model


def ids(*shape, high, seed=0):
    return np.random.RandomState(seed).randint(0, high, shape).astype("int32")


def padded_ids(rows, whole_row=True):
    tokens = ids(rows, 5, high=9) + 1
    tokens[np.arange(5) >= ids(rows, 1, high=5, seed=1) + 1] = 0
    tokens[1] *= not whole_row
    return tokens


def floats(values):
    return tf.nest.map_structure(np.float32, values)


def dense(gradient):
    return gradient if gradient is None else tf.convert_to_tensor(gradient)


# Layers: outputs, masks, gradients, and the weights' names and order.


def layer_case(name, make, *arrays, tolerance=2, **kwargs):
    """Its tolerance allows for gradients, which are sums of a few hundred terms."""

    def program():
        layer, xs = make(), [tf.constant(x) for x in arrays]
        inputs = xs if len(xs) > 1 else xs[0]
        layer(inputs)
        seeded(layer)
        sources = [x for x in xs if x.dtype.is_floating] + layer.trainable_weights
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = layer(inputs, **kwargs)
            total = tf.reduce_sum(y * sample(*y.shape, seed=9)) + sum(layer.losses)
        gradients = [dense(g) for g in tape.gradient(total, sources)]
        state = [w.numpy() for w in layer.non_trainable_weights]
        return y, getattr(y, "_keras_mask", None), gradients, [w.name for w in layer.weights], state

    add(f"layer_{name}", program, tolerance)


ROWS, STEPS, IMAGES = sample(3, 4), sample(2, 5, 4), sample(2, 4, 4, 2)
for name, make in {
    "dense": lambda: L.Dense(3, "tanh", kernel_regularizer="l2", activity_regularizer="l1"),
    "layer_norm": L.LayerNormalization,
    "unit_norm": L.UnitNormalization,
    "repeat": lambda: L.RepeatVector(2),
    "relu": lambda: L.ReLU(1.0, 0.1, 0.2),
    "leaky_relu": L.LeakyReLU,
    "elu": lambda: L.ELU(0.5),
    "prelu": L.PReLU,
    "softmax": L.Softmax,
    "lambda": lambda: L.Lambda(lambda x, by: x * by, arguments={"by": 3.0}),
    "rescaling": lambda: L.Rescaling(0.5, 1),
    "dropout_off": lambda: L.Dropout(0.5),
    "noise_off": lambda: L.GaussianNoise(0.5),
}.items():
    layer_case(name, make, ROWS)
for name in [
    "sigmoid",
    "hard_sigmoid",
    "softmax",
    "selu",
    "softplus",
    "softsign",
    "swish",
    "gelu",
    "exponential",
    "mish",
    "leaky_relu",
]:
    layer_case(f"activation_{name}", lambda name=name: L.Activation(name), ROWS)
for name, make in {
    "conv1d": lambda: L.Conv1D(3, 2, padding="causal", dilation_rate=2, activation="relu"),
    "separable1d": lambda: L.SeparableConv1D(3, 2),
    "max_pool1d": L.MaxPooling1D,
    "average_pool1d": lambda: L.AveragePooling1D(3, 2, "same"),
    "global_max1d": L.GlobalMaxPooling1D,
    "global_average1d": lambda: L.GlobalAveragePooling1D("channels_first", keepdims=True),
    "layer_norm_axes": lambda: L.LayerNormalization([1, 2], scale=False),
    "layer_norm_middle": lambda: L.LayerNormalization(1),
    "flatten": L.Flatten,
    "reshape": lambda: L.Reshape((-1, 10)),
    "permute": lambda: L.Permute((2, 1)),
    "padding1d": lambda: L.ZeroPadding1D((1, 2)),
    "cropping1d": lambda: L.Cropping1D((1, 0)),
    "upsampling1d": L.UpSampling1D,
    "time_distributed": lambda: L.TimeDistributed(L.Dense(2)),
}.items():
    layer_case(name, make, STEPS)
for name, make in {
    "conv2d": lambda: L.Conv2D(2, 3, strides=2, padding="same"),
    "conv2d_transpose": lambda: L.Conv2DTranspose(1, 2, 2),
    "depthwise": lambda: L.DepthwiseConv2D(2, depth_multiplier=2),
    "max_pool2d": L.MaxPooling2D,
    "average_pool2d": lambda: L.AveragePooling2D((2, 1)),
    "global_max2d": L.GlobalMaxPooling2D,
    "global_average2d": L.GlobalAveragePooling2D,
    "padding2d": lambda: L.ZeroPadding2D(((1, 0), (0, 2))),
    "cropping2d": lambda: L.Cropping2D((1, 0)),
    "upsampling2d": lambda: L.UpSampling2D((1, 2)),
    "bilinear": lambda: L.UpSampling2D((2, 3), interpolation="bilinear"),
    "batch_norm_inferring": L.BatchNormalization,
}.items():
    layer_case(name, make, IMAGES)
# A normalised batch's gradients are differences of nearly equal sums.
layer_case("batch_norm_images", L.BatchNormalization, IMAGES, training=True, tolerance=10)
layer_case("batch_norm_rows", L.BatchNormalization, ROWS, training=True, tolerance=10)
layer_case("batch_norm_frozen", lambda: L.BatchNormalization(trainable=False), ROWS, training=True)
for kind in (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum, L.Concatenate):
    layer_case(kind.__name__.lower(), kind, STEPS, sample(2, 5, 4, seed=1))
layer_case("add_ranks", L.Add, STEPS, sample(2, 4))
layer_case("dot", lambda: L.Dot((2, 1), normalize=True), STEPS, sample(2, 4, 3))
layer_case("dot_rows", lambda: L.Dot(1), ROWS, sample(3, 4, seed=1))
layer_case("embedding", lambda: L.Embedding(10, 2, mask_zero=True), padded_ids(3))
layer_case("masking", L.Masking, STEPS * (padded_ids(2) > 0)[..., None].astype("float32"))


def pooled():
    embedding = L.Embedding(10, 3, mask_zero=True)
    return keras.Sequential([embedding, L.Dense(2), L.GlobalAveragePooling1D()])


layer_case("masked_mean", pooled, padded_ids(4, whole_row=False))
add("mean_of_a_wholly_padded_row", lambda: seeded(pooled())(padded_ids(3)))


# Losses and metrics.

SCORES, WEIGHTS = sample(4, 3), sample(4, low=0.1, seed=3)
PROBABILITIES = sample(4, 3, low=0.05, high=0.95, seed=1)
CLASSES, FLAGS = ids(4, high=3), ids(4, 3, high=2).astype("float32")
ONE_HOT = np.eye(3, dtype="float32")[CLASSES]


def loss_case(name, labels, predictions, **options):
    def program():
        kind, p = getattr(keras.losses, name), tf.constant(predictions)
        with tf.GradientTape() as tape:
            tape.watch(p)
            mean = kind(**options)(labels, p, WEIGHTS)
        each = [kind(reduction=how, **options)(labels, p) for how in ("none", "sum")]
        return mean, tape.gradient(mean, p), each, kind(**options).name

    add("_".join(["loss", name, *options]), program)


for name in [
    "MeanSquaredError",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "Huber",
    "LogCosh",
    "Poisson",
    "MeanSquaredLogarithmicError",
    "KLDivergence",
    "CosineSimilarity",
]:
    loss_case(name, np.abs(SCORES), PROBABILITIES)
for name in ("Hinge", "SquaredHinge", "CategoricalHinge"):
    loss_case(name, FLAGS, SCORES)
for name, labels in (("Binary", FLAGS), ("Categorical", ONE_HOT), ("SparseCategorical", CLASSES)):
    loss_case(f"{name}Crossentropy", labels, PROBABILITIES)
    loss_case(f"{name}Crossentropy", labels, SCORES, from_logits=True)
loss_case("BinaryCrossentropy", FLAGS, PROBABILITIES, label_smoothing=0.2)
loss_case("CategoricalCrossentropy", ONE_HOT, PROBABILITIES, label_smoothing=0.2)
loss_case("SparseCategoricalCrossentropy", CLASSES, PROBABILITIES, ignore_class=1)


@case
def saturated_activations_keep_their_logits():
    far = tf.constant(SCORES * 40)
    return [
        keras.losses.binary_crossentropy(FLAGS, keras.activations.sigmoid(far)),
        keras.losses.sparse_categorical_crossentropy(CLASSES, keras.activations.softmax(far)),
    ]


def metric_case(name, labels, predictions, weights=WEIGHTS, **options):
    def program():
        metric = getattr(keras.metrics, name)(**options)
        first = metric(labels, predictions).numpy()
        metric.update_state(labels[::-1], predictions, weights)
        second = metric.result().numpy()
        metric.reset_state()
        return metric.name, first, second, metric.result()

    add("_".join(["metric", name, *options]), program)


for name in [
    "MeanSquaredError",
    "MeanAbsoluteError",
    "RootMeanSquaredError",
    "CosineSimilarity",
    "LogCoshError",
    "KLDivergence",
    "BinaryCrossentropy",
    "BinaryAccuracy",
    "Precision",
    "Recall",
    "AUC",
    "TruePositives",
    "FalseNegatives",
]:
    metric_case(name, FLAGS, PROBABILITIES, WEIGHTS[:, None])
metric_case("Accuracy", CLASSES, ids(4, high=3, seed=4))
metric_case("CategoricalAccuracy", ONE_HOT, SCORES)
metric_case("SparseCategoricalAccuracy", CLASSES[:, None], SCORES)
metric_case("TopKCategoricalAccuracy", ONE_HOT, SCORES, k=2)
metric_case("SparseTopKCategoricalAccuracy", CLASSES, SCORES, k=2)
metric_case("Precision", FLAGS, PROBABILITIES, None, thresholds=[0.3, 0.7])
metric_case("Recall", FLAGS, PROBABILITIES, None, top_k=2, class_id=1)
metric_case("AUC", FLAGS, SCORES, None, curve="PR", from_logits=True)


# Optimisers.


def optimizer_case(name, package=keras.optimizers, **options):
    def program():
        optimizer = getattr(package, name)(0.1, **options)
        w = tf.Variable(sample(3), constraint=keras.constraints.MaxNorm(2.5))
        table = tf.Variable(sample(4, 2, seed=1))
        for step in range(4):
            with tf.GradientTape() as tape:
                rows = tf.gather(table, [[0, 0, 1], [2, 0, 2]][step % 2])
                loss = tf.reduce_sum(tf.square(rows * w[:, None] - 1))
            optimizer.apply_gradients(zip(tape.gradient(loss, [w, table]), [w, table], strict=True))
        state = optimizer.variables if package is keras.optimizers else []
        return w.numpy(), table.numpy(), [v.numpy() for v in state if name != "SGD" or options]

    label = "legacy" if package is keras.optimizers.legacy else "optimizer"
    add("_".join([label, name, *options]), program, TRAINED)


for package in (keras.optimizers, keras.optimizers.legacy):
    for name in ("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Adamax", "Nadam"):
        optimizer_case(name, package)
    optimizer_case("SGD", package, momentum=0.5, clipvalue=0.5)
    optimizer_case("SGD", package, momentum=0.5, nesterov=True, clipnorm=1.0)
    optimizer_case("SGD", package, momentum=0.5, clipvalue=0.3, clipnorm=1.0)
    optimizer_case("Adam", package, amsgrad=True, global_clipnorm=1.0)
    optimizer_case("RMSprop", package, momentum=0.5, centered=True, epsilon=0.01)
    for name in ("RMSprop", "Adagrad"):
        optimizer_case(name, package, epsilon=0.1)
optimizer_case("AdamW", weight_decay=0.5)
optimizer_case("Adagrad", weight_decay=0.5)
optimizer_case("Adam", keras.optimizers.legacy, decay=0.5)


@case
def schedules():
    s = keras.optimizers.schedules
    return [
        np.float32([schedule(step) for step in (0, 3, 7, 12)])
        for schedule in (
            s.ExponentialDecay(0.1, 5, 0.5, staircase=True),
            s.InverseTimeDecay(0.1, 5, 0.5),
            s.PolynomialDecay(0.1, 10, 0.01, 2.0),
            s.PiecewiseConstantDecay([3, 8], [0.1, 0.05, 0.01]),
            s.CosineDecay(0.1, 10, 0.1),
            s.CosineDecay(0.01, 10, warmup_target=0.1, warmup_steps=4),
            s.CosineDecayRestarts(0.1, 4),
        )
    ]


@case
def constraints_and_utilities():
    c = keras.constraints
    limits = [c.NonNeg(), c.MaxNorm(1), c.UnitNorm(1), c.MinMaxNorm(1, 2, 0.5)]
    return [limit(tf.constant(ROWS)) for limit in limits], keras.utils.to_categorical([[1], [0]], 3)


@case
def backend():
    x, y = tf.constant(STEPS), tf.constant(sample(2, 4, 3))
    return [
        *(K.dot(x, y), K.dot(x, y[0]), K.batch_dot(x, y), K.batch_flatten(x), K.sqrt(x)),
        *(K.mean(x > 0, 1), K.var(x, 1, True), K.any(x, 2), K.argmax(x), K.clip(x, -1, None)),
        *(K.concatenate([x, x]), K.repeat(x[0], 2), K.switch(x > 0.5, x, -x)),
        *(K.binary_crossentropy(FLAGS, PROBABILITIES), K.in_train_phase(x, -x), K.int_shape(x)),
    ]


# Models.

X, LABELS = sample(22, 4, seed=5), ids(22, high=3)


def classifier(*middle, **compiling):
    layers = [L.Dense(5, "tanh", input_shape=[4]), *middle, L.Dense(3, "softmax")]
    model = seeded(keras.Sequential(layers))
    defaults = {"optimizer": "adam", "loss": "sparse_categorical_crossentropy", "metrics": ["acc"]}
    model.compile(**{**defaults, **compiling})
    return model


def fitted(model, *data, **options):
    options = {"epochs": 3, "shuffle": False, "verbose": 0, **options}
    history = model.fit(*data, **options).history
    return {key: np.float32(values) for key, values in history.items()}, model.get_weights()


@trained
def fit_with_a_short_batch_and_validation():
    model = classifier(L.BatchNormalization())
    seen = fitted(model, X, LABELS, batch_size=6, validation_split=0.25)
    scores = floats(model.evaluate(X, LABELS, batch_size=5, verbose=0))
    return seen, scores, model.metrics_names, model.predict(X, batch_size=5, verbose=0)


@trained
def fit_with_sample_and_class_weights():
    model = classifier(optimizer="rmsprop", weighted_metrics=["acc"])
    weights = sample(22, low=0.1)
    options = {"sample_weight": weights, "class_weight": {0: 1.0, 1: 3.0, 2: 0.5}}
    return fitted(model, X, LABELS, batch_size=11, validation_data=(X, LABELS, weights), **options)


@trained
def fit_on_masked_steps_and_a_wholly_padded_row():
    tokens = padded_ids(10)
    layers = [L.Embedding(10, 3, mask_zero=True), L.LayerNormalization(), L.Dense(4)]
    model = seeded(keras.Sequential(layers))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), loss, ["accuracy"])
    return fitted(model, tokens, ids(10, 5, high=4), batch_size=4), model.predict_on_batch(tokens)


@trained
def fit_images():
    layers = [
        keras.Input((4, 4, 2)),
        L.Conv2D(3, 2, use_bias=False),
        L.BatchNormalization(),
        L.ReLU(),
    ]
    model = seeded(
        keras.Sequential([*layers, L.MaxPooling2D(), L.Flatten(), L.Dense(1, "sigmoid")])
    )
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    model.compile(keras.optimizers.SGD(schedule, 0.9), "binary_crossentropy", ["acc", "AUC"])
    return fitted(model, ids(10, 4, 4, 2, high=5).astype("uint8"), ids(10, high=2), batch_size=4)


def two_headed():
    a, b = keras.Input([4], name="a"), keras.Input([5], dtype="int32", name="b")
    shared = L.Dense(4, "tanh", kernel_regularizer=keras.regularizers.l2(0.1))
    words = L.GlobalMaxPooling1D()(L.Embedding(10, 4)(b))
    both = L.concatenate([shared(a), shared(words) * 2 + tf.square(a)[:, :1]])
    model = keras.Model([a, b], [L.Dense(3, name="kind")(both), L.Dense(1, name="size")(both)])
    model.add_loss(0.01 * tf.reduce_mean(tf.abs(both)))
    return seeded(model)


@trained
def fit_a_functional_model():
    model = two_headed()
    losses = {"kind": keras.losses.SparseCategoricalCrossentropy(True), "size": "mse"}
    model.compile("adamax", losses, {"kind": "acc", "size": ["mae"]}, loss_weights=[1.0, 0.5])
    inputs = {"a": X, "b": padded_ids(22)}
    seen = fitted(model, inputs, [LABELS, X[:, 0]], batch_size=8)
    return seen, [w.name for w in model.weights], model.predict(inputs, verbose=0)


class Scaled(L.Layer):
    def build(self, shape):
        self.calls = self.add_weight("calls", [], initializer="zeros", trainable=False)
        self.scale = self.add_weight("scale", shape[-1:], constraint="non_neg")

    def call(self, x, training=None):
        if training:
            self.calls.assign_add(1)
        self.add_loss(0.1 * tf.reduce_mean(tf.square(x)))
        self.add_metric(tf.reduce_mean(x), "level")
        return x * self.scale


class Stacked(keras.Model):
    def __init__(self):
        super().__init__()
        self.shift = tf.Variable(0.0, name="shift")
        self.blocks = []
        self.blocks += [Scaled(), L.Dense(3, "relu")]
        self.head = L.Dense(1)

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x) + self.shift


@trained
def fit_a_subclassed_model_on_a_dataset():
    model = Stacked()
    model(X)
    seeded(model).compile("sgd", "huber")
    data = tf.data.Dataset.from_tensor_slices((X, X[:, :1])).batch(8)
    seen = fitted(model, data.repeat(), steps_per_epoch=2, validation_data=data)
    return seen, [w.name for w in model.weights], [w.name for w in model.trainable_weights]


class OwnStep(keras.Model):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            predictions = self(x, training=True)
            loss = self.compiled_loss(y, predictions)
        gradients = [2 * g for g in tape.gradient(loss, self.trainable_variables)]
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        self.compiled_metrics.update_state(y, predictions)
        return {"twice": 2 * loss, **{metric.name: metric.result() for metric in self.metrics}}


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 2

    def __getitem__(self, i):
        rows = slice(5 * i, 5 * i + 5)
        return X[rows], X[rows, :2]


@trained
def fit_with_an_own_step_on_a_sequence():
    x = keras.Input([4])
    model = seeded(OwnStep(x, L.Dense(2)(x)))
    model.compile("adagrad", "mae", ["mse"])
    return fitted(model, Batches())


@trained
def batches_one_at_a_time():
    model = classifier()
    seen = [model.train_on_batch(X[:n], LABELS[:n]) for n in (8, 8, 5, 3)]
    seen.append(model.train_on_batch(X, LABELS, reset_metrics=False))
    return floats([seen, model.test_on_batch(X, LABELS, return_dict=True)])


@trained
def compiling_settles_what_is_trained():
    model = classifier(optimizer="sgd")
    model.layers[0].trainable = False
    outer = keras.Sequential([model])
    outer.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(X, LABELS)
    first = model.get_weights()
    outer.train_on_batch(X, LABELS)
    return first, model.get_weights()


@case
def callbacks_come_in_order():
    seen = []

    def noting(hook):
        def note(self, *args, logs=None):
            *where, logs = (*args, logs) if logs is not None else args
            seen.append(f"{hook} {where} {sorted(logs or {})}")

        return note

    hooks = [f"on_{what}_{edge}" for edge in ("begin", "end") for what in ("epoch", "batch")]
    for phase in ("train", "test", "predict"):
        hooks += [f"on_{phase}_begin", f"on_{phase}_end"]
        hooks += [f"on_{phase}_batch_{edge}" for edge in ("begin", "end") if phase != "train"]
    spy = type("Spy", (keras.callbacks.Callback,), {hook: noting(hook) for hook in hooks})()
    model = classifier(run_eagerly=True)
    options = {"validation_data": (X, LABELS), "validation_freq": 2, "initial_epoch": 1}
    fitted(model, X, LABELS, batch_size=11, callbacks=[spy], **options)
    seen.append(dict(spy.params))
    model.predict(X, verbose=0, callbacks=[spy])
    return seen


@trained
def callbacks_steer_training():
    c, scores = keras.callbacks, iter([5, 4, 4.5, 3, 3.2, 3.1, 2.99, 4, 1, 1])
    stopping = c.EarlyStopping("score", 0.05, 3, restore_best_weights=True)
    callbacks = [
        c.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(score=next(scores))),
        c.LearningRateScheduler(lambda epoch, rate: rate * 2 if epoch < 2 else rate),
        c.ReduceLROnPlateau("score", 0.5, 1, cooldown=1),
        stopping,
    ]
    seen = fitted(classifier(), X, LABELS, epochs=10, callbacks=callbacks)
    return seen, stopping.stopped_epoch, stopping.best_epoch, float(stopping.best)


@case
def structure():
    model, deferred = two_headed(), keras.Sequential([L.Dense(2), L.Dense(1)])
    before = deferred.built
    deferred(X)
    inner = keras.Model(model.inputs, model.get_layer("concatenate").output)
    copy = keras.Sequential.from_config(deferred.get_config())
    return [
        [layer.name for layer in model.layers if layer.weights],
        (model.name, model.input_names, model.output_names, model.output_shape),
        (before, deferred.built, deferred.input_shape, deferred.count_params()),
        [w.name for w in deferred.weights + copy.weights],
        inner([X[:2], padded_ids(2)]),
        L.Conv1D(3, 2).compute_output_shape((None, 5, 4)).as_list(),
        L.Reshape([2, 2]).compute_output_shape((None, 4)).as_list(),
    ]


@case
def summary():
    lines = []
    classifier(L.BatchNormalization()).summary(print_fn=lambda line, **_: lines.append(line))
    return [
        " ".join(line.split()) for line in lines if "atch_n" not in line and "Normaliz" not in line
    ]


@case
def faults():
    model = classifier()
    return [
        raised(model.fit, X, LABELS[:-1], verbose=0),
        raised(model.fit, X, LABELS + 1, verbose=0),
        raised(classifier().fit, X[:, :3], LABELS, verbose=0),
        raised(model.fit, X, verbose=0),
        raised(model.fit, X, LABELS, class_weight={1: 2.0}, verbose=0),
        raised(model.set_weights, model.get_weights()[:-1]),
        raised(keras.Sequential([L.Dense(1)]).fit, X, LABELS),
        raised(L.Embedding(3, 2), np.int32([3])),
        raised(L.Dense, 2, activation="none"),
        raised(L.Dense, 2, unknown=1),
        raised(keras.Model, keras.Input([1]), L.Dense(1)(keras.Input([1]))),
        raised(keras.optimizers.SGD, momentum=2),
    ]
