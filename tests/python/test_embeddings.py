"""A TPUEstimator's embedding tables, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tpu import tpu_embedding as tables

from accelerators import TWO, needs_plugin, on
from estimators import PREDICT, TRAIN, Modes, Steps, close, make, tpu
from shardloop.settings import settings

experimental, columns = tf.tpu.experimental, tf.feature_column
Spec = tf.estimator.tpu.experimental.EmbeddingConfigSpec

ROWS, WIDTH, BATCH, RATE = 9, 3, 8, 0.25
NAME = "dense_features/x_embedding/embedding_weights"
_random = np.random.RandomState(0)
TABLE = _random.uniform(-1, 1, (ROWS, WIDTH)).astype(np.float32)
HEAD = np.float32([[0.5], [-1], [0.75]])
# Padded with -1. Some examples have no ids, some have one twice, and none has the last row.
IDS = np.where(_random.rand(32, 4) < 0.5, _random.randint(0, ROWS - 1, (32, 4)), -1)
WEIGHTS = _random.uniform(0.5, 2, IDS.shape).astype(np.float32)
LABELS = _random.uniform(-1, 1, (32, 1)).astype(np.float32)
SMALL = tables.TableConfig(ROWS, WIDTH)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(settings, "cores", 2)


def sparse(ids, values=None):
    places = np.argwhere(ids >= 0)
    return tf.SparseTensor(places, (ids if values is None else values)[ids >= 0], ids.shape)


def examples(ids=IDS, weighted=False, repeat=True):
    def input_fn(params):
        features = {"x": sparse(ids)} | ({"w": sparse(ids, WEIGHTS)} if weighted else {})
        dataset = tf.data.Dataset.from_tensor_slices((features, LABELS[: len(ids)]))
        return (dataset.repeat() if repeat else dataset).batch(params["batch_size"], repeat)

    return input_fn


def column_of(weighted=False, **options):
    ids = columns.categorical_column_with_identity("x", ROWS)
    ids = columns.weighted_categorical_column(ids, "w") if weighted else ids
    initializer = tf.constant_initializer(TABLE)
    return experimental.embedding_column(ids, WIDTH, initializer=initializer, **options)


def regression(column=None, optimizer=lambda: tf.train.GradientDescentOptimizer(RATE)):
    """Its head is fixed, so that the table is all that there is to train."""

    def model_fn(features, labels, mode, params):
        pooled = tf.keras.layers.DenseFeatures([column])(features) if column else features["x"]
        if mode == PREDICT:
            return tpu.TPUEstimatorSpec(mode, predictions={"pooled": pooled})
        errors = tf.square(tf.matmul(pooled, HEAD) - labels)
        loss, step = tf.reduce_mean(errors), None
        if mode == TRAIN:
            step = tpu.CrossShardOptimizer(optimizer()).minimize(loss, tf.train.get_global_step())
        metrics = (lambda all_errors: {"error": tf.metrics.mean(all_errors)}, [errors])
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, eval_metrics=metrics)

    return model_fn


def estimator_of(folder, rule, column=None, optimizer=None, spec=None, use_tpu=True, **config):
    column = column or column_of()
    options = {"embedding_config_spec": Spec([column], rule, **spec or {}), "use_tpu": use_tpu}
    model_fn = regression(column, *[optimizer] if optimizer else [])
    return make(str(folder), model_fn, BATCH, options=options, **config)


def configured(folder, table, rule=None, model_fn=None, feature=None, **more):
    features = {"x": feature or tables.FeatureConfig("t")}
    spec = Spec(None, rule, feature_to_config_dict=features, table_to_config_dict={"t": table})
    options = {"embedding_config_spec": spec, **more}
    return make(str(folder), model_fn or regression(), BATCH, options=options)


def shares(ids=IDS, combiner="mean", weights=None):
    """The matrix that takes a table to the examples' activations."""
    weights = (ids >= 0) * (1.0 if weights is None else weights)
    totals = {"sum": 1, "mean": weights.sum(-1), "sqrtn": np.sqrt((weights**2).sum(-1))}[combiner]
    matrix = (weights[..., None] * (ids[..., None] == np.arange(ROWS))).sum(-2)
    return matrix / np.where(totals == 0, 1, totals)[..., None]


def trained(rule, slots=(), steps=3, matrix=None, in_turn=False, every_row=False):
    """The table and slots after `rule(step, g, w, *slots)` has changed the rows that were used."""
    matrix = shares() if matrix is None else matrix
    state = [TABLE.astype(np.float64), *(np.full(TABLE.shape, float(first)) for first in slots)]
    for step in range(steps):
        batch = np.arange(step * BATCH, (step + 1) * BATCH) % len(IDS)
        slopes = 2 * (matrix[batch] @ state[0] @ HEAD - LABELS[batch]) @ HEAD.T / BATCH
        for row in range(ROWS):
            halves = np.roll(np.arange(BATCH).reshape(2, -1), -row, 0)
            for own in halves if in_turn else [np.arange(BATCH)]:
                if every_row or matrix[batch[own], row].any():
                    g = matrix[batch[own], row] @ slopes[own]
                    rule(step, g, *(part[row] for part in state))
    return state


def descend(step, g, w):
    w -= RATE * g


def adagrad(step, g, w, total):
    total += g * g
    w -= RATE * g / np.sqrt(total)


def shrunk(x, amount):
    return np.sign(x) * np.maximum(np.abs(x) - amount, 0)


def proximal(step, g, w, total):
    total += g * g
    rate = RATE / np.sqrt(total)
    w[:] = shrunk(w - rate * g, rate * 0.1) / (1 + rate * 0.3)


def nesterov(step, g, w, velocity):
    velocity[:] = 0.8 * velocity + g
    w -= RATE * (g + 0.8 * velocity)


def rms_prop(step, g, w, square, move):
    square[:] = 0.7 * square + 0.3 * g * g
    move[:] = 0.5 * move + RATE * g / np.sqrt(square + 0.01)
    w -= move


def adam(divisor):
    def rule(step, g, w, m, v):
        m[:], v[:] = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        w -= RATE * m / divisor(v)

    return rule


def ftrl(step, g, w, total, linear):
    linear += g - (np.sqrt(total + g * g) - np.sqrt(total)) / RATE * w
    total += g * g
    w[:] = shrunk(-linear, 0.05) / ((np.sqrt(total) + 0.4) / RATE + 2 * 0.3)


def limited(step, g, w):
    w[:] = np.clip(w * (1 - 0.1 * RATE) - RATE * np.clip(g, -0.05, 0.1), -0.5, 0.75)


SGD = experimental.StochasticGradientDescentParameters
MOMENTS = {"Adam/m": 0, "Adam/v": 0}
RULES = {
    "adagrad": (experimental.AdagradParameters, [0.2], adagrad, {"Adagrad": 0.2}),
    "proximal": (
        tables.ProximalAdagradParameters,
        [0.2, 0.1, 0.3],
        proximal,
        {"ProximalAdagrad": 0.2},
    ),
    "nesterov": (tables.MomentumParameters, [0.8, True], nesterov, {"Momentum": 0}),
    "rms_prop": (
        tables.RMSPropParameters,
        [0.7, 0.5, 0.01],
        rms_prop,
        {"RMSProp/ms": 0, "RMSProp/mom": 0},
    ),
    "adam": (
        experimental.AdamParameters,
        [0.8, 0.9, 0.1],
        adam(lambda v: np.sqrt(v + 0.01)),
        MOMENTS,
    ),
    "ftrl": (
        lambda *settings, **more: experimental.FtrlParameters(*settings, beta=0.4, **more),
        [-0.5, 0.2, 0.05, 0.3],
        ftrl,
        {"Ftrl": 0.2, "Ftrl_1": 0},
    ),
}


def saved(estimator, slots=(), name=NAME):
    return [estimator.get_variable_value(key) for key in [name, *(f"{name}/{s}" for s in slots)]]


@pytest.mark.parametrize("accumulates", [True, False])
@pytest.mark.parametrize("name", RULES)
def test_a_rule_changes_just_the_rows_that_were_used(tmp_path, name, accumulates):
    kind, arguments, rule, slots = RULES[name]
    parameters = kind(RATE, *arguments, use_gradient_accumulation=accumulates)
    mode = Modes.PER_HOST_V1 if accumulates else Modes.PER_HOST_V2
    estimator = estimator_of(tmp_path, parameters, per_host_input_for_training=mode)
    estimator.train(examples(), steps=3)
    close(saved(estimator, slots), trained(rule, slots.values(), in_turn=not accumulates))
    assert len(estimator.get_variable_names()) == 2 + len(slots)  # With the global step.


@needs_plugin
def test_tables_stay_on_the_host_while_a_plugin_runs_the_model(tmp_path):
    kind, arguments, rule, slots = RULES["adagrad"]
    estimator = estimator_of(tmp_path, kind(RATE, *arguments))
    with on(TWO) as work:
        estimator.train(examples(), steps=3)
        assert work()["executions"] >= 3
    close(saved(estimator, slots), trained(rule, slots.values()))


def test_adam_that_is_not_lazy_moves_every_row(tmp_path):
    rule = experimental.AdamParameters(RATE, 0.8, 0.9, 0.1, lazy_adam=False, sum_inside_sqrt=False)
    estimator = estimator_of(tmp_path, rule).train(examples(), steps=3)
    wanted = trained(adam(lambda v: np.sqrt(v) + 0.1), [0, 0], every_row=True)
    close(saved(estimator, MOMENTS), wanted)


def test_clipping_and_weight_decay(tmp_path):
    estimator = estimator_of(tmp_path, SGD(RATE, True, -0.5, 0.75, 0.1, True, -0.05, 0.1))
    close(saved(estimator.train(examples(), steps=3)), trained(limited))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_weights_a_schedule_and_a_multiplier(tmp_path, combiner):
    column = column_of(True, combiner=combiner, learning_rate_fn=lambda step: 1 / (step + 8))
    spec = {"experimental_gradient_multiplier_fn": lambda step: step + 1}
    estimator = estimator_of(tmp_path, SGD(99), column, spec=spec)
    estimator.train(examples(weighted=True), steps=3)

    def rule(step, g, w):
        w -= g * (step + 1) / (step + 8)

    name = NAME.replace("x_", "x_weighted_by_w_")
    close(saved(estimator, name=name), trained(rule, matrix=shares(IDS, combiner, WEIGHTS)))


def test_training_moves_between_numbers_of_cores_and_the_cpu(tmp_path, monkeypatch):
    def trainer(use_tpu):
        rule = experimental.AdagradParameters(RATE)
        optimizer = lambda: tf.train.AdagradOptimizer(RATE)  # noqa: E731
        return estimator_of(tmp_path, rule, optimizer=optimizer, use_tpu=use_tpu)

    # Each call takes one pass, since the input starts again.
    for passes, cores in enumerate([2, None, 8, 1], 1):
        monkeypatch.setattr(settings, "cores", cores or 2)
        estimator = trainer(use_tpu=cores is not None).train(examples(), steps=4)
        close(saved(estimator, ["Adagrad"]), trained(adagrad, [0.1], 4 * passes))


@needs_plugin
def test_the_model_may_run_on_a_plugins_devices(tmp_path):
    with on(TWO) as counts:
        estimator = estimator_of(tmp_path, SGD(RATE)).train(examples(), steps=3)
        assert counts()["executions"] > 0
    close(saved(estimator), trained(descend))


def test_hooks_see_the_table_under_tensorflows_name_after_each_loop(tmp_path):
    seen = []

    def note(step, context):
        (table,) = tf.global_variables(NAME)
        assert (table.name, tf.trainable_variables()) == (f"{NAME}/part_0:0", [])
        seen.append(context.session.run(table))

    estimator_of(tmp_path, SGD(RATE)).train(examples(), [Steps(note)], steps=3)
    close(seen, [trained(descend, steps=steps)[0] for steps in (2, 3)])


@pytest.mark.parametrize("mode", [Modes.PER_HOST_V1, Modes.PER_HOST_V2])
def test_evaluation_and_prediction(tmp_path, mode):
    estimator = estimator_of(tmp_path, SGD(RATE), per_host_input_for_training=mode)
    estimator.train(examples(), steps=2)
    pooled = shares() @ trained(descend, steps=2)[0]
    close(estimator.evaluate(examples(), 4)["error"], np.mean((pooled @ HEAD - LABELS) ** 2))
    # The last batch is short, and leaves a replica idle.
    found = [row["pooled"] for row in estimator.predict(examples(IDS[:19], repeat=False))]
    close(found, pooled[:19])


def test_both_exported_graphs_look_the_table_up(tmp_path):
    estimator = estimator_of(tmp_path / "run", SGD(RATE)).train(examples(), steps=2)
    parsing = {"x": tf.io.VarLenFeature(tf.int64)}
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(parsing)
    folder = estimator.export_saved_model(str(tmp_path / "export"), receiver)
    records = [tf.train.Example() for _ in IDS]
    for record, ids in zip(records, IDS, strict=True):
        record.features.feature["x"].int64_list.value.extend(ids[ids >= 0])
    for tags in (["serve"], ["serve", "tpu"]):
        with tf.Session(graph=tf.Graph()) as session:
            call = tf.saved_model.load(session, tags, folder).signature_def["serving_default"]
            assert [v.op.name for v in tf.global_variables()] == ["global_step", NAME]
            feeds = {call.inputs["examples"].name: [r.SerializeToString() for r in records]}
            found = session.run(call.outputs["pooled"].name, feeds)
        close(found, shares() @ trained(descend, steps=2)[0])


def test_a_shared_table_takes_one_update_for_all_of_its_features(tmp_path):
    shared = experimental.shared_embedding_columns(
        [columns.categorical_column_with_identity(key, ROWS) for key in "xy"],
        WIDTH,
        initializer=tf.constant_initializer(TABLE),
    )

    def input_fn(params):
        both = lambda x, y: ({"x": x[0]["x"], "y": y[0]["x"]}, x[1])  # noqa: E731
        return tf.data.Dataset.zip((examples()(params), examples(IDS[::-1])(params))).map(both)

    def model_fn(features, labels, mode, params):
        x, y = tf.split(tf.keras.layers.DenseFeatures(shared)(features), 2, 1)
        return regression()({"x": x - y}, labels, mode, params)

    options = {"embedding_config_spec": Spec(shared, experimental.AdagradParameters(RATE))}
    estimator = make(str(tmp_path), model_fn, BATCH, options=options).train(input_fn, steps=3)
    wanted = trained(adagrad, [0.1], matrix=shares() - shares(IDS[::-1]))
    close(saved(estimator, ["Adagrad"], "x_y_shared_embedding"), wanted)


@pytest.mark.parametrize(("combiner", "shape"), [(None, [32]), (None, [32, 1]), ("sum", [32, 4])])
def test_a_tables_own_config_and_dense_ids(tmp_path, combiner, shape):
    ids = np.maximum(IDS, 0)[:, : np.prod(shape) // 32]

    def input_fn(params):
        dataset = tf.data.Dataset.from_tensor_slices(({"x": ids.reshape(shape)}, LABELS))
        return dataset.batch(params["batch_size"], drop_remainder=True)

    rule, initializer = experimental.AdagradParameters(99), tf.constant_initializer(TABLE)
    table = tables.TableConfig(ROWS, WIDTH, initializer, combiner, False, RATE, None, rule)
    estimator = configured(tmp_path, table).train(input_fn, steps=3)
    # Among ids that are combined, 0 is padding.
    matrix = shares(np.where(ids == 0, -1, ids) if combiner else ids, "sum")
    close(saved(estimator, ["Adagrad"], "t"), trained(adagrad, [0.1], matrix=matrix))


def test_a_tensor_core_column_is_trained_by_the_models_optimiser(tmp_path):
    column = column_of(embedding_lookup_device="tpu_tensor_core", tensor_core_shape=[None, 3])
    estimator = estimator_of(tmp_path, SGD(99), column).train(examples(), steps=3)
    (table,) = trained(descend, matrix=shares(IDS[:, :3]))
    found = [row["pooled"] for row in estimator.predict(examples(IDS[:11], repeat=False))]
    close(saved(estimator), [table])
    close(found, shares(IDS[:11, :3]) @ table)


@pytest.mark.parametrize("each", [1, 2])
def test_sequences_reach_a_summary_through_the_host_call(tmp_path, each):
    length, ids = 3, np.stack([IDS[:BATCH], IDS[BATCH : 2 * BATCH]], -1)[..., :each].copy()
    ids[0], ids[1, -1] = -1, 1000  # An id that is cut off is never checked.
    column = experimental.embedding_column(
        columns.sequence_categorical_column_with_identity("x", ROWS),
        WIDTH,
        initializer=tf.constant_initializer(TABLE),
        max_sequence_length=length,
    )
    summary, events = tf.contrib.summary, tmp_path / "events"

    def write(vectors, lengths):
        with summary.create_file_writer(str(events)).as_default():
            with summary.always_record_summaries():
                summary.generic("vectors", vectors)
                summary.generic("lengths", lengths)
            return summary.all_summary_ops()

    def model_fn(features, mode, params):
        found = tf.keras.experimental.SequenceFeatures([column])(features)
        loss = tf.reduce_sum(found[0])
        optimizer = tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(1))
        step = optimizer.minimize(loss, tf.train.get_global_step())
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, host_call=(write, list(found)))

    def input_fn(params):
        whole = tf.data.Dataset.from_tensors({"x": sparse(ids if each > 1 else ids[..., 0])})
        return whole.unbatch().batch(params["batch_size"])

    options = {"embedding_config_spec": Spec([column], SGD(RATE))}
    config = {"options": options, "per_host_input_for_training": Modes.PER_HOST_V2}
    estimator = make(str(tmp_path), model_fn, BATCH, **config).train(input_fn, steps=1)
    found = {
        value.tag: tf.make_ndarray(value.tensor)
        for file in events.iterdir()
        for event in tf.train.summary_iterator(str(file))
        for value in event.summary.value
    }
    matrix = shares(ids[:, :length])
    close(found["vectors"], matrix @ TABLE)
    ends = ((ids >= 0).any(-1) * np.arange(1, 5)).max(1)
    assert found["lengths"].tolist() == np.minimum(ends, length).tolist()
    name = "sequence_features/x_embedding/embedding_weights"
    close(saved(estimator, name=name)[0], TABLE - RATE / 2 * matrix.sum((0, 1))[:, None])


@pytest.mark.parametrize("id_", [ROWS, 2**40])
def test_an_id_out_of_range_is_named_and_changes_nothing(tmp_path, id_):
    estimator = estimator_of(tmp_path, SGD(RATE)).train(examples(), steps=1)
    ids = IDS.copy()
    ids[5, 0] = id_
    message = f"feature 'x' has id {id_} in example 5, but table 'tbl_x' has {ROWS} rows"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        estimator.train(examples(ids), steps=2)
    close(saved(estimator), trained(descend, steps=1))


def test_a_scaffold_loads_a_table_that_the_optimiser_then_leaves_out(tmp_path, caplog):
    source = estimator_of(tmp_path / "first", SGD(RATE)).train(examples(), steps=1).model_dir

    def scaffold_fn():
        tf.train.init_from_checkpoint(source, {NAME: "t"})
        return tf.train.Scaffold()

    def model_fn(features, labels, mode, params):
        head = tf.get_variable("head", [WIDTH, 1])
        loss = tf.reduce_mean(tf.square(tf.matmul(features["x"], head) - labels))
        optimizer = tpu.CrossShardOptimizer(tf.train.AdamOptimizer())
        step = optimizer.minimize(loss, tf.train.get_global_step(), [head])
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, scaffold_fn=scaffold_fn)

    estimator = configured(tmp_path / "second", SMALL, SGD(RATE), model_fn)
    close(saved(estimator.train(examples(), steps=3), name="t"), trained(descend, steps=1))
    assert "Feature 'x' has no gradient" in caplog.text


def test_averages_and_a_warm_start_see_only_the_models_own_variables(tmp_path):
    def model_fn(features, labels, mode, params):
        loss = tf.reduce_mean(tf.square(tf.layers.dense(features["x"], 1) - labels))
        variables = tf.trainable_variables()
        gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 1.0)
        optimizer = tpu.CrossShardOptimizer(tf.train.AdamOptimizer())
        pairs = zip(gradients, variables, strict=True)
        with tf.control_dependencies(
            [optimizer.apply_gradients(pairs, tf.train.get_global_step())]
        ):
            step = tf.train.ExponentialMovingAverage(0.5).apply(variables)
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step)

    first = configured(tmp_path / "first", SMALL, SGD(RATE), model_fn).train(examples(), steps=3)
    roots = {name.partition("/")[0] for name in first.get_variable_names()}
    assert roots == {"beta1_power", "beta2_power", "dense", "global_step", "t"}
    start = tf.estimator.WarmStartSettings(first.model_dir, ["t/", "dense/kernel:"])
    for number, given in enumerate([first.model_dir, start]):
        second = configured(tmp_path / str(number), SMALL, SGD(0), model_fn, warm_start_from=given)
        found = saved(second.train(examples(), steps=1), name="t")
        # By default only trainable variables are taken.
        assert np.array_equal(found, saved(first, name="t")) == (given is start)


def twice_differentiated(features, labels, mode, params):
    tf.gradients(features["x"], tf.trainable_variables())
    return regression()(features, labels, mode, params)


def given(features):
    return lambda params: tf.data.Dataset.from_tensors((features(), LABELS[:BATCH]))


FIRST = IDS[:BATCH]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda _: Spec(), "Exactly one of"),
        (lambda _: Spec([column_of()]), "optimization_parameters must be"),
        (lambda _: SGD(RATE, False, clip_gradient_max=1), "needs gradient accumulation"),
        (lambda _: experimental.AdamParameters(RATE, beta1=1), "between 0 and 1"),
        (lambda _: tables.TableConfig(0, 1), "vocabulary_size must be"),
        (lambda f: estimator_of(f, SGD(1), num_shards=1), "num_shards==1 is unsupported"),
        (
            lambda f: estimator_of(f, SGD(1), per_host_input_for_training=Modes.BROADCAST),
            "PER_HOST_V1 or PER_HOST_V2",
        ),
        (
            lambda f: estimator_of(f, SGD(1), spec={"partition_strategy": "mod"}, use_tpu=False),
            "not supported on CPU",
        ),
        (lambda f: configured(f, SMALL).train(examples(), steps=1), "needs optimization_param"),
        (
            lambda f: configured(f, SMALL, SGD(1), twice_differentiated).train(examples(), steps=1),
            "differentiated twice",
        ),
        (
            lambda f: configured(f, SMALL, SGD(1)).train(given(lambda: {"y": FIRST}), steps=1),
            "'x' is not among",
        ),
        (
            lambda f: configured(f, SMALL, SGD(1)).train(
                given(lambda: {"x": sparse(FIRST[..., None])}), steps=1
            ),
            "must have rank 1 or 2",
        ),
        (
            lambda f: configured(f, SMALL, SGD(1), feature=tables.FeatureConfig("t", 0, "w")).train(
                given(lambda: {"x": sparse(FIRST), "w": WEIGHTS[:BATCH]}), steps=1
            ),
            "Dense weights are not supported",
        ),
    ],
)
def test_refusals(tmp_path, act, message):
    with pytest.raises(ValueError, match=message):
        act(tmp_path)
