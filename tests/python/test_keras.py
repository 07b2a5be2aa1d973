"""What TensorFlow cannot show without a TPU, and Keras's files, display and graph mode."""

import gc
import re
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf1
import tensorflow.compat.v2 as tf

keras = tf.keras
L = keras.layers

RANDOM = np.random.RandomState(0)
TOKENS = RANDOM.randint(1, 20, (70, 6)) * (np.arange(6) <= RANDOM.randint(0, 6, (70, 1)))
LABELS = RANDOM.randint(0, 3, 70)
X = RANDOM.normal(size=(70, 4)).astype("float32")
QUIET = {"verbose": 0}
# Replicas add the same terms in another order.
CLOSE = {"rtol": 2e-5, "atol": 2e-6}


def seeded(model):
    random = np.random.RandomState(1)
    spans = [(0.5, 1) if "variance" in w.name else (-0.6, 0.6) for w in model.weights]
    pairs = zip(spans, model.weights, strict=True)
    model.set_weights([random.uniform(*span, w.shape) for span, w in pairs])
    return model


def sentiment(optimizer="adam", pooled=True, **compiling):
    layers = [L.Embedding(20, 4, mask_zero=True), L.Dense(4, "tanh", kernel_regularizer="l2")]
    layers += [L.GlobalAveragePooling1D()] * pooled
    model = seeded(keras.Sequential([*layers, L.Dense(3)]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, **{"metrics": ["accuracy"], **compiling})
    return model


def regression(*middle):
    model = seeded(keras.Sequential([keras.Input([4]), *middle, L.Dense(1)]))
    model.compile("adam", "mse")
    return model


def on_one_core_and_eight(program):
    with tf.distribute.TPUStrategy().scope():
        assert tf.distribute.get_strategy().num_replicas_in_sync == 8
        replicated = program()
    return program(), replicated


def assert_close(got, want, **tolerance):
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, **(tolerance or CLOSE)), got, want
    )


def compilations(model):
    traced = [f._traced for steps in model._steps.values() for f in steps._traced]
    return len(traced), sum(f.compilations() for f in traced)


# Replicas.


@pytest.mark.parametrize("pooled", [True, False], ids=["rows", "masked steps"])
def test_seventy_rows_on_eight_cores_give_one_cores_results(eager, pooled):
    labels = LABELS if pooled else TOKENS % 3

    def program():
        model = sentiment(
            keras.optimizers.Adam(0.01, clipnorm=0.1), pooled, weighted_metrics=["acc"]
        )
        weights = np.linspace(0.5, 2, 70)
        options = {"sample_weight": weights, "validation_data": (TOKENS, labels), "shuffle": False}
        history = model.fit(TOKENS, labels, 64, 3, **options, **QUIET).history
        return history, model.get_weights(), model.predict(TOKENS, 64, **QUIET), model(TOKENS)

    alone, replicated = on_one_core_and_eight(program)
    assert_close(replicated, alone)
    assert len(replicated[2]) == 70
    assert_close(replicated[2], replicated[3])


def test_a_replica_whose_rows_are_all_padding_changes_nothing(eager):
    tokens = TOKENS[:16] * (np.arange(16) >= 4)[:, None]

    def program():
        model = sentiment("sgd", pooled=False)
        return model.train_on_batch(tokens, tokens % 3), model.get_weights()

    assert_close(*on_one_core_and_eight(program))


def test_each_replica_normalises_its_own_rows(eager):
    with tf.distribute.TPUStrategy().scope():
        model = keras.Sequential([L.BatchNormalization(momentum=0.5, input_shape=[4])])
        model.compile(keras.optimizers.SGD(0.0), "mae")
    parts = X[:32].reshape(8, 4, 4)
    normal = (parts - parts.mean(1, keepdims=True)) / np.sqrt(parts.var(1, keepdims=True) + 1e-3)
    assert_close(model.train_on_batch(X[:32], 0 * X[:32]), np.abs(normal).mean())
    assert_close(model.get_weights()[2:], [X[:32].mean(0) / 2, 0.5 + parts.var(1).mean(0) / 2])


class Rows(keras.metrics.Metric):
    def __init__(self):
        super().__init__("rows")
        self.added = self.add_weight("added", initializer="zeros")
        self.set = self.add_weight("set", initializer="zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        rows = tf.cast(tf.shape(y_true)[0], tf.float32)
        self.added.assign_add(rows)
        self.set.assign(self.set + rows)

    def result(self):
        return {"added": self.added, "set": self.set}


class OwnStep(keras.Sequential):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(keras.losses.mse(y, self(x)))
        self.optimizer.minimize(loss, self.trainable_variables, tape=tape)
        self.compiled_metrics.update_state(y, y)
        total = tf.distribute.get_replica_context().all_reduce("SUM", loss)
        return {"loss": total, **self.get_metrics_result()}


def test_a_users_step_and_metric_see_each_row_once(eager):
    def program():
        model = seeded(OwnStep([L.Dense(1, input_shape=[4])]))
        model.compile("sgd", metrics=[Rows()])
        return model.fit(X, X[:, :1], 64, 2, shuffle=False, **QUIET).history, model.get_weights()

    alone, replicated = on_one_core_and_eight(program)
    assert_close(replicated, alone)
    assert replicated[0]["added"] == replicated[0]["set"] == [70, 70]


@pytest.mark.parametrize("form", ["plain", "distributed", "from a function"])
def test_datasets_give_what_arrays_do(eager, form):
    strategy, rows = tf.distribute.TPUStrategy(), (TOKENS[:64], LABELS[:64])
    data = tf.data.Dataset.from_tensor_slices(rows).batch(2 if form == "from a function" else 16)
    if form == "distributed":
        data = strategy.experimental_distribute_dataset(data)
    elif form == "from a function":
        data = strategy.distribute_datasets_from_function(lambda _, own=data: own)
    with strategy.scope():
        model = sentiment()
    wanted = sentiment().fit(*rows, 16, 2, shuffle=False, **QUIET).history
    assert_close(model.fit(data, epochs=2, **QUIET).history, wanted)
    with pytest.raises(ValueError, match="number of steps"):
        model.fit(tf.data.Dataset.from_tensors(rows).repeat())


def test_a_mean_loss_is_refused_in_a_programs_own_replicas(eager):
    with pytest.raises(ValueError, match="compute_average_loss"):
        tf.distribute.TPUStrategy().run(lambda: keras.losses.MeanSquaredError()(X, X))


@pytest.mark.parametrize("cores", [1, 8])
def test_data_that_does_not_fit_says_so_and_changes_no_weight(eager, cores):
    with tf.distribute.MirroredStrategy([f"TPU:{i}" for i in range(cores)]).scope():
        model = sentiment()
    before = model.get_weights()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"labels.* 3 .*\[0, 3\)"):
        model.fit(TOKENS[:64], LABELS[:64] + 1, 64, **QUIET)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"embedding.* 20 .*\[0, 20\)"):
        model.fit(TOKENS[:64] + 1, LABELS[:64], 64, **QUIET)
    for call in (model.fit, model.evaluate, model.train_on_batch):
        with pytest.raises(ValueError, match=r"unequal lengths, \[70,69\]"):
            call(TOKENS, LABELS[1:])
    assert_close(model.get_weights(), before, rtol=0)


# The loops.


def test_each_form_of_batch_is_compiled_once(eager):
    model = regression()
    for _ in range(2):
        model.fit(X, X[:, 0], 32, 2, validation_data=(X[:32], X[:32, 0]), **QUIET)
    model.train_on_batch(X[:32], X[:32, 0])
    assert compilations(model) == (3, 3)
    for rows in range(1, 6):
        model.predict_on_batch(X[:rows])
    assert compilations(model) == (6, 8)


def test_steps_run_no_python_unless_a_callback_watches_them(eager):
    def calls(rows, callbacks):
        counted = []
        sys.setprofile(lambda frame, event, arg: counted.append(event == "call"))
        try:
            model.fit(X[:rows], X[:rows, 0], 2, callbacks=callbacks, **QUIET)
        finally:
            sys.setprofile(None)
        return sum(counted)

    model, idle = regression(), [keras.callbacks.EarlyStopping("loss")]
    calls(4, idle)
    assert calls(60, idle) == calls(4, idle)
    assert calls(60, [keras.callbacks.TerminateOnNaN()]) > calls(60, idle) + 30


class Recorder(keras.Model):
    def train_step(self, data):
        return {"rows": data}


def batches_of(data, **options):
    model, seen = Recorder(), []
    model.compile()
    spy = keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: seen.append(logs["rows"]))
    model.fit(data, callbacks=[spy], **options, **QUIET)
    return [batch.tolist() for batch in seen]


def test_shuffling_takes_each_row_once_and_follows_the_seed(eager):
    def order():
        tf.random.set_seed(3)
        return batches_of(np.arange(10), batch_size=10, epochs=2)

    first, second = order()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert order() == [first, second]


def test_epochs_of_some_steps_go_on_where_the_last_stopped(eager, caplog):
    options = {"steps_per_epoch": 2, "epochs": 3}
    rows = batches_of(np.arange(5), batch_size=2, shuffle=False, **options)
    assert rows == [[0, 1], [2, 3], [4], [0, 1], [2, 3], [4]]
    assert batches_of((np.array([i]) for i in range(3)), **options) == [[0], [1], [2]]
    assert "ran out of data" in caplog.text


def test_a_callback_stops_an_epoch_and_its_errors_pass_through(eager):
    model = regression()
    stop = keras.callbacks.LambdaCallback(
        on_batch_end=lambda *_: setattr(model, "stop_training", 1)
    )
    assert model.fit(X, X[:, 0], epochs=5, callbacks=[stop], **QUIET).epoch == [0]
    assert model.optimizer.iterations == 1
    with pytest.raises(ZeroDivisionError):
        model.fit(X, X[:, 0], callbacks=[keras.callbacks.LambdaCallback(lambda *_: 1 / 0)])


def test_a_result_that_is_not_logged_is_warned_of(eager, caplog):
    history = regression().fit(X, X[:, 0], callbacks=[keras.callbacks.EarlyStopping()], **QUIET)
    assert history.epoch == [0]
    assert "`val_loss`, which is not among the logs: loss" in caplog.text


def test_the_progress_bar(eager, capsys):
    model = sentiment()
    model.fit(TOKENS, LABELS, 7, 2, validation_split=0.1)
    model.evaluate(TOKENS, LABELS, verbose=2)
    lines = [line.rpartition("\r")[2].rstrip() for line in capsys.readouterr().out.split("\n")]
    numbers = r"loss: \d\.\d{4} - (val_)?accuracy: \d\.\d{4}"
    assert lines[0::2] == ["Epoch 1/2", "Epoch 2/2", lines[4]]
    assert re.fullmatch(
        rf"9/9 \[={{30}}\] - \d+s \d+[um]?s/step - {numbers} - val_{numbers}", lines[3]
    )
    assert re.fullmatch(rf"3/3 - \d+s - {numbers} - \d+[um]?s/epoch - \d+[um]?s/step", lines[4])
    bar = keras.utils.Progbar(4, width=8, interval=0)
    bar.add(1, [("loss", 1.0)])
    bar.add(1, [("loss", 2.0)])
    assert re.search(r"\r2/4 \[===>\.{4}\] - ETA: \d+s - loss: 1.5000$", capsys.readouterr().out)


def test_dropout_acts_only_in_training(eager):
    model = keras.Sequential([L.Dropout(0.5), L.SpatialDropout1D(0.5)])
    ones = np.ones((8, 5, 20), "float32")
    assert set(np.unique(model(ones, training=True))) == {0, 4}
    assert (model.predict(ones, **QUIET) == 1).all()


def test_a_model_that_is_dropped_is_collected(eager):
    model = regression()
    model.fit(X, X[:, 0], **QUIET)
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_ops_between_layers_are_drawn_once(eager):
    x = keras.Input([3])
    noise = tf.random.normal(tf.shape(x))
    model = keras.Model(x, [x + noise, x - noise])
    more, less = model.predict(np.ones((4, 3)), **QUIET)
    assert more.std() > 0
    assert_close(more + less, np.full((4, 3), 2.0))


# Files.


def functional():
    a, b = keras.Input([4], name="a"), keras.Input([4], name="b")
    shared = keras.Sequential([L.Dense(3, "relu"), L.BatchNormalization()])
    model = keras.Model([a, b], L.Dense(1)(L.add([shared(a), shared(b) * 2])))
    model.compile("adam", "mse", ["mae", keras.metrics.RootMeanSquaredError()])
    return model


@pytest.mark.parametrize("name", ["weights", "weights.h5", "model.weights.h5"])
def test_weights_come_back(eager, tmp_path, name):
    if name.endswith(".h5"):
        pytest.importorskip("h5py")
    saved, loaded = seeded(functional()), functional()
    saved.save_weights(tmp_path / "new" / name)
    loaded.load_weights(tmp_path / "new" / name)
    assert_close(loaded.get_weights(), saved.get_weights(), rtol=0)
    with pytest.raises(FileExistsError):
        saved.save_weights(tmp_path / "new" / name, overwrite=False)


@pytest.mark.parametrize("name", ["checkpoint", "model.h5"])
def test_training_resumes_exactly(eager, tmp_path, name):
    def train(model):
        model.train_on_batch([X, -X], X[:, 0])
        return model.get_weights()

    model = functional()
    train(model)
    if name.endswith(".h5"):
        pytest.importorskip("h5py")
        model.save(tmp_path / name)
        again = keras.models.load_model(tmp_path / name)
    else:
        model.save_weights(tmp_path / name)
        again = functional()
        again.load_weights(tmp_path / name)
    assert_close(train(again), train(model), rtol=0)
    assert again.metrics_names == ["loss", "mae", "root_mean_squared_error"]


def test_weights_that_do_not_fit_change_nothing(eager, tmp_path):
    pytest.importorskip("h5py")
    regression(L.Dense(2), L.Dense(2)).save_weights(tmp_path / "w.h5")
    model = keras.Sequential([L.Dense(2, input_shape=[4]), L.Dense(3), L.Dense(1)])
    before = model.get_weights()
    with pytest.raises(ValueError, match="not compatible"):
        model.load_weights(tmp_path / "w.h5")
    assert_close(model.get_weights(), before, rtol=0)


def test_what_cannot_be_saved_is_refused_before_training(eager, tmp_path, monkeypatch):
    model = regression()
    monkeypatch.setitem(sys.modules, "h5py", None)
    for name, error in (("best.h5", ImportError), ("best", NotImplementedError)):
        with pytest.raises(error, match="save_weights"):
            model.fit(X, X[:, 0], callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / name)])
    assert model.optimizer.iterations == 0


def test_callbacks_write_their_files(eager, tmp_path):
    c, scores = keras.callbacks, iter([3, 4, 2])
    callbacks = [
        c.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(score=next(scores))),
        c.ModelCheckpoint(tmp_path / "{epoch}-{score}", "score", 0, True, save_weights_only=True),
        c.CSVLogger(tmp_path / "log.csv"),
        c.TensorBoard(tmp_path, histogram_freq=2),
    ]
    options = {"validation_split": 0.2, "callbacks": callbacks}
    history = regression().fit(X, X[:, 0], epochs=3, **options, **QUIET).history
    assert sorted(file.stem for file in tmp_path.glob("*.index")) == ["1-3", "3-2"]
    table = np.genfromtxt(tmp_path / "log.csv", delimiter=",", names=True)
    assert_close({name: table[name].tolist() for name in history}, history)
    for folder, name in (("train", "loss"), ("validation", "val_loss")):
        (file,) = (tmp_path / folder).iterdir()
        values = [v for event in tf1.train.summary_iterator(str(file)) for v in event.summary.value]
        losses = [float(tf.make_ndarray(v.tensor)) for v in values if v.tag == "epoch_loss"]
        assert_close(losses, history[name])
        assert sum("histogram" in v.tag for v in values) == 4 * (folder == "train")


# TensorFlow 1's graphs.


def test_layers_in_a_graph_have_tensorflows_names():
    x = tf1.placeholder(tf.float32, [None, 4])
    with tf1.variable_scope("net"):
        norm = L.BatchNormalization(momentum=0.0)
        y = L.Dense(1, trainable=False)(norm(L.Dense(4, name="first")(x), training=True))
    names = ["first/kernel", "first/bias", "batch_normalization/gamma", "batch_normalization/beta"]
    assert [v.op.name for v in tf1.trainable_variables()] == [f"net/{name}" for name in names]
    assert tf1.global_variables()[-1].op.name == "net/dense/bias"
    mean = keras.metrics.Mean()
    steps = [keras.optimizers.legacy.SGD(0.1).get_updates(tf.reduce_mean(y), norm.weights[:2])]
    steps += [norm.updates, mean.update_state(x)]
    with tf1.Session() as session:
        session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer()])
        session.run(steps, {x: X})
        kernel, moving = session.run([tf1.global_variables()[0], norm.moving_mean])
        assert_close([moving, mean.result().eval()], [(X @ kernel).mean(0), X.mean()])
        assert norm.get_weights()[1].any()


def test_fit_in_graph_mode_agrees_with_eager_mode(eager, tmp_path):
    def program():
        model = sentiment(keras.optimizers.legacy.Adam(0.01))
        history = model.fit(TOKENS, LABELS, epochs=2, shuffle=False, **QUIET).history
        outputs = model.predict(tf.data.Dataset.from_tensor_slices(TOKENS).batch(32), **QUIET)
        model.save_weights(tmp_path / "weights")
        again = sentiment()
        again.load_weights(tmp_path / "weights")
        return history, again.get_weights(), outputs

    with tf.Graph().as_default():
        in_graph = program()
    assert_close(in_graph, program())


@pytest.mark.parametrize("use_tpu", [False, True])
def test_layers_in_an_estimator(tmp_path, use_tpu):
    tpu = tf1.estimator.tpu

    def model_fn(features, labels, mode, params):
        logits = L.Dense(3)(L.Flatten()(L.Embedding(20, 4)(features)))
        loss = tf1.losses.sparse_softmax_cross_entropy(labels, logits)
        optimizer = tf1.tpu.CrossShardOptimizer(tf1.train.AdamOptimizer(0.1))
        step = optimizer.minimize(loss, tf1.train.get_global_step())

        def measure(labels, logits):
            accuracy = keras.metrics.SparseCategoricalAccuracy()
            accuracy.update_state(labels, logits)
            return {"accuracy": accuracy}

        evaluating = (measure, [labels, logits])
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, eval_metrics=evaluating)

    def input_fn(params):
        rows = tf1.data.Dataset.from_tensor_slices((TOKENS[:16], LABELS[:16])).repeat()
        return rows.batch(params["batch_size"], drop_remainder=True)

    config = tpu.RunConfig(model_dir=str(tmp_path))
    sizes = {"train_batch_size": 16, "eval_batch_size": 16}
    estimator = tpu.TPUEstimator(model_fn, config=config, use_tpu=use_tpu, **sizes)
    estimator.train(input_fn, steps=30)
    assert {"dense/kernel", "embedding/embeddings/Adam"} < set(estimator.get_variable_names())
    assert estimator.evaluate(input_fn, steps=1)["accuracy"] == 1


def test_older_names_work_as_strings():
    assert isinstance(keras.initializers.get("uniform"), keras.initializers.RandomUniform)
    assert isinstance(keras.initializers.get("normal"), tf1.keras.initializers.normal)
    assert keras.losses.get("huber_loss") is keras.losses.huber


def test_counts_that_would_divide_by_zero_are_refused(eager):
    with pytest.raises(ValueError, match="validation_freq must be positive"):
        regression().fit(X, LABELS, validation_split=0.5, validation_freq=0)
    with pytest.raises(ValueError, match="n cannot be 1"):
        keras.preprocessing.text.one_hot("word", 1)


@pytest.mark.parametrize("limit", ["clipvalue", "clipnorm", "global_clipnorm"])
def test_a_legacy_optimizer_refuses_to_clip_at_zero(eager, limit):
    weight = tf.Variable([1.0])
    with pytest.raises(ValueError, match="limit of 0"):
        keras.optimizers.legacy.SGD(**{limit: 0}).apply_gradients([(tf.ones([1]), weight)])
    keras.optimizers.SGD(0.5, **{limit: 0}).apply_gradients([(tf.ones([1]), weight)])
    assert weight.numpy() == [0.5]
