"""Training, evaluation and prediction on two cores, against NumPy."""

import logging
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.estimator.estimator import _load_global_step_from_checkpoint_dir
from tensorflow.python.training import evaluation

from estimators import (
    EVAL,
    RATE,
    START,
    TRAIN,
    Modes,
    Steps,
    X,
    Y,
    close,
    descended,
    endless,
    endless_tensors,
    error_metric,
    gradient_of,
    linear,
    loss_of,
    make,
    once,
    recorded,
    rows,
    tpu,
)
from shardloop.settings import settings

ONE_WIDE_REPLICA = {"num_shards": 1, "num_cores_per_replica": 2}
PARTITIONED = {
    **ONE_WIDE_REPLICA,
    "per_host_input_for_training": Modes.PER_HOST_V2,
    "input_partition_dims": [{"x": [1, 2]}, None],
}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(settings, "cores", 2)


def weights_of(estimator):
    return estimator.get_variable_value("w")


# Each replica's rows in step `s`, where input_fn's call `c` starts at row 40 c.
@pytest.mark.parametrize(
    ("mode", "input_sizes", "model_size", "first_rows"),
    [
        (Modes.PER_SHARD_V1, [4, 4], 4, lambda s: [4 * s, 40 + 4 * s]),
        (Modes.PER_HOST_V1, [8], 4, lambda s: [8 * s, 8 * s + 4]),
        (Modes.PER_HOST_V2, [4], 4, lambda s: [8 * s, 8 * s + 4]),
        (Modes.BROADCAST, [8], 8, lambda s: [8 * s, 8 * s]),
    ],
)
def test_each_replica_clips_its_own_rows(tmp_path, mode, input_sizes, model_size, first_rows):
    sizes, model_calls, log = [], [], []

    def input_fn(params):
        _, index, calls, fed = params["context"].current_input_fn_deployment()
        assert (index, calls, fed) == (len(sizes), len(input_sizes), 2 // len(input_sizes))
        sizes.append(params["batch_size"])
        dataset = rows(params["batch_size"]).skip(10 * index)
        per_shard = mode == Modes.PER_SHARD_V1
        return tf.data.make_one_shot_iterator(dataset).get_next() if per_shard else dataset

    def model_fn(features, labels, mode, params):
        model_calls.append((params["batch_size"], features["x"].shape[0], params["use_tpu"]))
        weights = tf.get_variable("w", [2, 1], initializer=tf.constant_initializer(START))
        loss = tf.reduce_mean(tf.square(features["x"] @ weights - labels))
        clipped = tf.clip_by_norm(tf.gradients(loss, weights)[0], 0.5)
        optimizer = tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(RATE))
        train_op = optimizer.apply_gradients([(clipped, weights)], tf.train.get_global_step())
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=train_op, **recorded(log, labels))

    estimator = make(tmp_path, model_fn, iterations_per_loop=3, per_host_input_for_training=mode)
    assert not sizes
    estimator.train(input_fn, steps=5)
    assert (sizes, model_calls) == (input_sizes, [(model_size, model_size, True)])

    weights = START.astype(np.float64)
    for step in range(5):
        shards = [slice(first, first + model_size) for first in first_rows(step)]
        loss = loss_of(weights, shards[0])
        gradients = [gradient_of(weights, shard) for shard in shards]
        weights -= RATE * sum(g * min(1, 0.5 / np.linalg.norm(g)) for g in gradients)
        sent = shards[:1] if mode == Modes.BROADCAST else shards
        np.testing.assert_array_equal(log[step][0], np.concatenate([Y[shard] for shard in sent]))
    close(weights_of(estimator), weights)
    close(scalars(tmp_path, "loss")[5], loss)


def scalars(folder, tag):
    return {
        event.step: value.simple_value
        for file in sorted(folder.glob("events.*"))
        for event in tf.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == tag
    }


def test_replicas_keep_their_own_variables_within_a_loop(tmp_path):
    log = []

    def count(labels, outputs, loss):
        total = tf.get_variable("total", [1], initializer=tf.zeros_initializer(), trainable=False)
        return recorded(log, total.assign_add(labels[0]))

    make(tmp_path, linear(count), iterations_per_loop=2).train(endless, steps=3)
    first, second = Y[0::8, 0], Y[4::8, 0]
    close(log[1][0], [first[:2].sum(), second[:2].sum()])
    close(log[2][0], first[:2].sum() + np.array([first[2], second[2]]))


@pytest.mark.parametrize(
    ("config", "before", "counts", "seen"),
    [
        ({"iterations_per_loop": 4}, 0, {"steps": 10}, [4, 8, 10]),
        ({"iterations_per_loop": "4"}, 3, {"steps": 10}, [7, 11, 13]),
        ({"iterations_per_loop": 4}, 3, {"max_steps": 10}, [7, 10]),
        ({"iterations_per_loop": 4}, 3, {"max_steps": 3}, []),
        ({"iterations_per_loop": "1h"}, 0, {"steps": 9}, [1, 9]),
        ({"iterations_per_loop": 40, **ONE_WIDE_REPLICA}, 0, {"steps": 12}, [12]),
        ({"iterations_per_loop": 40, **ONE_WIDE_REPLICA}, 3, {"steps": 12}, [15]),
    ],
)
def test_hooks_follow_each_loop(tmp_path, config, before, counts, seen):
    estimator, hook = make(tmp_path, **config), Steps()
    if before:
        estimator.train(endless_tensors, steps=before)
    estimator.train(endless_tensors if seen else None, hooks=[hook], **counts)
    assert hook.seen == seen
    assert _load_global_step_from_checkpoint_dir(tmp_path) == max([before, *seen])


def test_checkpoints_come_at_loop_boundaries(tmp_path):
    run = {"save_checkpoints_steps": 5, "keep_checkpoint_max": 3}
    estimator = make(tmp_path, run=run, iterations_per_loop=3)

    def kept():
        paths = tf.train.get_checkpoint_state(str(tmp_path)).all_model_checkpoint_paths
        return [int(path.rpartition("-")[2]) for path in paths]

    estimator.train(endless, steps=7)
    assert kept() == [0, 6, 7]
    estimator.train(endless, steps=7)
    assert kept() == [7, 13, 14]
    assert len(list(tmp_path.glob("*.index"))) == 3
    assert estimator.get_variable_names() == ["global_step", "w"]


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ({"per_host_input_for_training": Modes.PER_HOST_V2, "num_shards": 2}, 4),
        ({"per_host_input_for_training": Modes.PER_HOST_V2, **ONE_WIDE_REPLICA}, 8),
        (PARTITIONED, 8),
        ({"num_shards": 1}, 8),
        ({"num_shards": 2}, 8),
        ({"eval_training_input_configuration": Modes.SLICED}, 8),
        ({"options": {"use_tpu": False}}, 8),
    ],
)
def test_the_complete_flow(tmp_path, config, size):
    sizes = []

    def counted(input_fn):
        return lambda params: sizes.append(params["batch_size"]) or input_fn(params)

    estimator = make(tmp_path, iterations_per_loop=4, **config)
    estimator.train(counted(endless), steps=7)
    weights = descended(7)
    close(weights_of(estimator), weights)

    scores = estimator.evaluate(counted(once(96)), steps=2)
    assert scores["global_step"] == 7
    assert (scores["loss"].dtype, scores["global_step"].dtype) == (np.float32, np.int64)
    close(scores["error"], np.abs(X[:16] @ weights - Y[:16]).mean())

    predictions = estimator.predict(counted(once(21, drop=False)))
    assert sizes == [size] * 2
    found = list(predictions)
    assert found[0]["y"].shape == (1,)
    close([row["y"] for row in found], X[:21] @ weights)
    batches = estimator.predict(counted(once(21, drop=False)), ["x"], yield_single_examples=False)
    assert [{key: x.shape for key, x in batch.items()} for batch in batches] == [
        {"x": (count, 2)} for count in (8, 8, 5)
    ]
    assert sizes == [size] * 4


def test_only_training_needs_a_train_batch_size(tmp_path):
    config = tpu.RunConfig(
        model_dir=tmp_path, cluster=tf.contrib.cluster_resolver.TPUClusterResolver("any")
    )
    estimator = tpu.TPUEstimator(linear(), config=config, predict_batch_size=4)
    close([row["y"] for row in estimator.predict(once(5, False))], X[:5] @ START)
    with pytest.raises(ValueError, match="train_batch_size"):
        estimator.train(endless, steps=1)
    with pytest.raises(ValueError, match="`train_batch_size` cannot be `None`"):
        tpu.TPUEstimator(linear(), config=config)


def test_padding_is_removed_wherever_it_is(tmp_path):
    estimator = make(tmp_path, per_host_input_for_training=Modes.PER_HOST_V2)

    def input_fn(params):
        return once(3, False)(params).concatenate(once(5, False)(params))

    found = [row["x"] for row in estimator.predict(input_fn)]
    np.testing.assert_array_equal(found, np.concatenate([X[:3], X[:5]]))
    assert tf.get_default_graph().version == 0


@pytest.mark.parametrize("config", [{}, ONE_WIDE_REPLICA, {"options": {"use_tpu": False}}])
@pytest.mark.parametrize("by_name", [False, True])
def test_metrics_see_all_rows(tmp_path, config, by_name):
    def metrics(labels, outputs, loss):
        tensors = {"outputs": outputs, "labels": labels} if by_name else [labels, outputs]
        return {"eval_metrics": (error_metric, tensors)}

    scores = make(tmp_path, linear(metrics), **config).evaluate(endless_tensors, 3, name="a")
    close(scores["error"], np.abs(X[:24] @ START - Y[:24]).mean())
    # The loss is replica 0's.
    own = 8 if config else 4
    close(scores["loss"], np.mean([loss_of(START, slice(8 * i, 8 * i + own)) for i in range(3)]))
    assert scalars(tmp_path / "eval_a", "error") == {0: scores["error"]}


def test_broadcast_takes_any_batch_size(tmp_path):
    estimator = make(tmp_path, batch=7, per_host_input_for_training=Modes.BROADCAST)
    estimator.train(endless_tensors, steps=1)
    weights = descended(1, batch=7)
    close(estimator.evaluate(endless_tensors, steps=1)["loss"], loss_of(weights, slice(7)))
    close([row["y"] for row in estimator.predict(once(9, False))], X[:9] @ weights)


@pytest.mark.parametrize("config", [{}, ONE_WIDE_REPLICA])
@pytest.mark.parametrize(("steps", "iterations"), [(2, 4), (6, 4), (6, 1)])
def test_an_evaluation_is_one_run(tmp_path, config, steps, iterations):
    seen = []

    class Counter(tf.train.SessionRunHook):
        def before_run(self, run_context):
            return tf.train.SessionRunArgs({"count": evaluation._get_or_create_eval_step()})

        def after_run(self, run_context, run_values):
            seen.append(run_values.results["count"])
            seen.append(run_context.session.run(evaluation._get_or_create_eval_step()))

    estimator = make(tmp_path, iterations_per_loop=iterations, **config)
    estimator.evaluate(endless_tensors, steps, [Counter()])
    assert seen == [steps, steps]


def test_a_plain_spec_is_evaluated_only_on_the_host(tmp_path):
    def model_fn(features, labels, mode, params):
        spec = linear()(features, labels, mode, params)
        return spec.as_estimator_spec() if mode == EVAL else spec

    estimator = make(tmp_path, model_fn, options={"eval_on_tpu": False})
    estimator.train(endless_tensors, steps=1)
    close(estimator.evaluate(endless_tensors, steps=1)["loss"], loss_of(descended(1), slice(8)))
    with pytest.raises(RuntimeError, match="TPU evaluation must have type`TPUEstimatorSpec`"):
        make(tmp_path, model_fn).evaluate(endless_tensors, steps=1)


def test_batch_axis_chooses_the_split(tmp_path):
    def model_fn(features, labels, mode, params):
        return linear()({"x": tf.transpose(features)}, labels, mode, params)

    def input_fn(params):
        return endless(params).map(lambda x, y: (tf.transpose(x["x"]), y))

    estimator = make(tmp_path, model_fn, options={"batch_axis": (1, 0)})
    close(weights_of(estimator.train(input_fn, steps=2)), descended(2))


def test_host_calls_count_from_the_start_of_each_loop(tmp_path):
    log = []
    model_fn = linear(lambda *_: recorded(log, tf.reshape(tf.train.get_global_step(), [1])))
    estimator = make(
        tmp_path, model_fn, iterations_per_loop=5, experimental_host_call_every_n_steps=2
    )
    estimator.train(endless, steps=8)
    assert [steps.tolist() for (steps,) in log] == [[n, n] for n in (0, 2, 4, 5, 7)]


@pytest.mark.parametrize("use_tpu", [True, False])
def test_a_host_call_writes_summaries(tmp_path, use_tpu):
    def write(step, labels):
        summary = tf.contrib.summary
        writer = summary.create_file_writer(str(tmp_path / "own"))
        with writer.as_default(), summary.always_record_summaries():
            summary.scalar("level", tf.reduce_mean(labels), step=step[0])
            return summary.all_summary_ops()

    def extra(labels, outputs, loss):
        return {"host_call": (write, [tf.reshape(tf.train.get_global_step(), [1]), labels])}

    make(tmp_path, linear(extra), options={"use_tpu": use_tpu}).train(endless, steps=3)
    found = scalars(tmp_path / "own", "level")
    close([found[step] for step in range(3)], Y[:24].reshape(3, 8).mean(1))


def test_hooks_see_replica_0_after_the_last_step(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tensorflow")
    seen = []

    def show(values):
        seen.append(values)
        return ""

    def extra(labels, outputs, loss):
        tensors = {
            "loss": loss,
            "unused": tf.reduce_sum(labels),
            "step": tf.train.get_global_step(),
        }
        return {"training_hooks": [tf.train.LoggingTensorHook(tensors, 1, formatter=show)]}

    by_name = tf.train.LoggingTensorHook(["outputs"], at_end=True, formatter=show)
    make(tmp_path, linear(extra), iterations_per_loop=3).train(endless, [by_name], steps=5)
    assert [values.get("step") for values in seen] == [3, 5, None]
    close(seen[1]["loss"], loss_of(descended(4), slice(32, 36)))
    close(seen[1]["unused"], Y[32:36].sum())
    close(seen[2]["outputs"], X[32:36] @ descended(4))


def test_a_hook_cannot_make_a_loop_change_the_model(tmp_path):
    def extra(labels, outputs, loss):
        reset = tf.trainable_variables()[0].assign(tf.zeros([2, 1]))
        hook = Steps()
        hook.unused = reset
        return {"training_hooks": [hook]}

    close(weights_of(make(tmp_path, linear(extra)).train(endless, steps=3)), descended(3))


def test_a_warm_start_says_what_it_restored(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tensorflow")
    first = make(tmp_path / "first").train(endless, steps=2)

    def scaffold_fn():
        tf.train.init_from_checkpoint(first.model_dir, {"w": "w"})
        return tf.train.Scaffold()

    def larger(by_scaffold):
        def extra(labels, outputs, loss):
            for name in ("head/a", "head/b"):
                tf.get_variable(name, [2])
            tf.get_variable("bias", [], initializer=tf.zeros_initializer())
            return {"scaffold_fn": scaffold_fn} if by_scaffold else {}

        return linear(extra)

    settings = tf.estimator.WarmStartSettings(first.model_dir, "w")
    for estimator in (
        make(tmp_path / "a", larger(True)),
        make(tmp_path / "b", larger(False), options={"warm_start_from": settings}),
    ):
        caplog.clear()
        close(next(estimator.predict(once(8)))["y"], X[0] @ descended(2))
        line = (
            f"1 restored from {first.latest_checkpoint()} (w); 2 random (head/*); 1 constant (bias)"
        )
        assert caplog.messages.count(f"Trainable variables: {line}") == 1
        # The folder's own checkpoint then wins.
        estimator.train(once(96), steps=1)
        close(next(estimator.predict(once(8)))["y"], X[0] @ weights_of(estimator))
        assert f"Variables: all restored from {estimator.latest_checkpoint()}" in caplog.messages


@pytest.mark.parametrize("use_tpu", [True, False])
def test_progress_is_logged_and_recorded_within_a_loop(tmp_path, caplog, use_tpu):
    run = {"log_step_count_steps": 4, "save_summary_steps": 5}
    estimator = make(tmp_path, run=run, options={"use_tpu": use_tpu}, iterations_per_loop=100)
    estimator.train(endless, steps=12)
    form = r"train: step (\d+) of 12, loss = \S+, \S+ steps/s, \S+ examples/s, \d+:\d\d left"
    lines = [re.fullmatch(form, line) for line in caplog.messages if line.startswith("train:")]
    assert [int(line[1]) for line in lines] == [1, 5, 9, 12]
    for tag in ("loss", "global_step/sec", "examples/sec", "seconds_left"):
        assert list(scalars(tmp_path, tag)) == [1, 6, 11, 12]

    caplog.clear()
    with caplog.at_level(logging.WARNING, "tensorflow"):
        estimator.train(endless, steps=1)
    assert not caplog.messages


@pytest.mark.parametrize("use_tpu", [True, False])
@pytest.mark.parametrize(("count", "dropped"), [(21, ["5"]), (16, [])])
def test_dropped_rows_are_reported(tmp_path, caplog, use_tpu, count, dropped):
    estimator = make(tmp_path, options={"use_tpu": use_tpu})
    for call in (
        lambda: estimator.evaluate(once(count), steps=2),
        lambda: list(estimator.predict(once(count))),
    ):
        caplog.clear()
        call()
        assert re.findall(r"drop_remainder left (\d+) rows? out", caplog.text) == dropped


def test_train_and_evaluate_takes_each_checkpoint(tmp_path):
    class Noting(tf.estimator.Exporter):
        name = "notes"

        def export(self, estimator, export_path, checkpoint_path, eval_result, is_the_final_export):
            seen.append((eval_result["global_step"], is_the_final_export))
            return export_path

    for throttle, wanted in [(0, [4, 8, 10]), (3600, [4, 10])]:
        seen, folder = [], tmp_path / str(throttle)
        scores, exports = tf.estimator.train_and_evaluate(
            make(folder, run={"save_checkpoints_steps": 4}),
            tf.estimator.TrainSpec(endless, 10),
            tf.estimator.EvalSpec(endless, 1, exporters=Noting(), throttle_secs=throttle),
        )
        assert seen == [(step, step == 10) for step in wanted]
        assert exports == [str(folder / "export/notes")]
        close(scores["loss"], loss_of(descended(10), slice(4)))


def test_the_model_can_be_built_by_itself(tmp_path):
    seen = []

    def model_fn(features, labels, mode, params):
        seen.append(params)
        return linear()(features, labels, mode, params)

    estimator = make(tmp_path, model_fn, options={"params": {"a": 1}})
    spec = estimator.model_fn({"x": tf.constant(X)}, None, "infer", estimator.config)
    assert seen == [{"a": 1, "use_tpu": False}]
    assert spec.export_outputs["serving_default"].outputs == spec.predictions


def train(estimator):
    estimator.train(endless, steps=1)


def evaluate(estimator):
    estimator.evaluate(endless, steps=1)


def predict(estimator):
    list(estimator.predict(once(5, drop=False)))


def unsummed(features, labels, mode, params):
    loss = tf.reduce_sum(tf.layers.dense(features["x"], 1))
    train_op = tf.train.GradientDescentOptimizer(1.0).minimize(loss)
    return tpu.TPUEstimatorSpec(TRAIN, loss=loss, train_op=train_op)


def spec_with(**makers):
    def extra(labels, outputs, loss):
        return {name: maker(outputs) for name, maker in makers.items()}

    return {"model_fn": linear(extra)}


def partitioned(*dims):
    return PARTITIONED | {"input_partition_dims": list(dims)}


PER_SHARD, V2 = ({"per_host_input_for_training": mode} for mode in (False, Modes.PER_HOST_V2))
REFUSALS = [
    ({"iterations_per_loop": "05"}, None, ValueError, "must be positive"),
    ({"iterations_per_loop": "5d"}, None, ValueError, "must be positive"),
    ({"num_shards": 2.0}, None, TypeError, "must be int"),
    ({"num_cores_per_replica": 3}, None, ValueError, "must be 1, 2, 4"),
    ({"input_partition_dims": [[1, 2]]}, None, ValueError, "only supported in PER_HOST_V2"),
    ({**PER_SHARD, **ONE_WIDE_REPLICA}, None, ValueError, "Model parallelism only supports"),
    ({"options": {"params": {"batch_size": 1}}}, None, ValueError, "are reserved keys"),
    ({"options": {"embedding_config_spec": 1}}, None, TypeError, "an EmbeddingConfigSpec"),
    ({"batch": 0}, None, ValueError, "train_batch_size must be positive"),
    ({"batch": 7}, train, ValueError, "train batch size 7 must be divisible by"),
    ({"options": {"eval_batch_size": None}}, evaluate, ValueError, "eval_batch_size .* cannot be"),
    (
        {"num_shards": 2, "num_cores_per_replica": 2},
        train,
        ValueError,
        "num_shards is not set corr",
    ),
    ({"num_cores_per_replica": 4}, train, ValueError, "does not divide the system's 2 cores"),
    ({}, lambda e: e.train(endless), ValueError, "`steps` or `max_steps` must be set"),
    ({}, lambda e: e.train(endless, None, 1, 2), ValueError, "both steps and max_steps"),
    ({}, lambda e: e.evaluate(endless, -321), ValueError, "must be positive"),
    ({}, lambda e: e.evaluate(endless, 1.5), TypeError, "must be int"),
    ({}, lambda e: e.evaluate(endless), ValueError, "`steps` must be set"),
    ({}, lambda e: e.evaluate(lambda: None, 1), ValueError, "does not include params"),
    ({}, lambda e: e.evaluate(once(9, False), 1), ValueError, "features .* must have static shape"),
    ({}, lambda e: next(e.predict(endless_tensors)), TypeError, "must return `Dataset`"),
    ({}, lambda e: next(e.predict(lambda params: rows(9))), tf.errors.OpError, "gave one of 9"),
    (PER_SHARD, train, TypeError, "not a `Dataset`"),
    (V2, lambda e: e.train(endless_tensors, steps=1), TypeError, "must return a `Dataset`"),
    (partitioned({"x": [2, 2]}), train, ValueError, "product of each input partition dim"),
    (partitioned({"x": [2]}), train, ValueError, "same rank"),
    (partitioned({"x": [-1, -2]}), train, ValueError, "must be >= 1"),
    (partitioned({"z": [1, 2]}), train, ValueError, "mismatched feature keys"),
    ({"model_fn": unsummed}, train, ValueError, "CrossShardOptimizer must be used"),
    (spec_with(host_call=lambda y: (abs, [y, y])), train, RuntimeError, "length of tensors 2"),
    (spec_with(host_call=lambda y: (abs, [y[0, 0]])), train, RuntimeError, "is a scalar"),
    (
        spec_with(host_call=lambda y: (lambda y: tf.summary.histogram("y", y), [y])),
        train,
        ValueError,
        "use tf.contrib.summary",
    ),
    (spec_with(loss=lambda y: y), train, ValueError, "Loss must be scalar"),
    (spec_with(scaffold_fn=lambda y: lambda: None), train, ValueError, "returns None"),
    (spec_with(scaffold_fn=lambda y: lambda: -y), train, ValueError, "cannot be used outside"),
    (
        spec_with(eval_metrics=lambda y: (lambda y: {"loss": tf.metrics.mean(y)}, [y])),
        evaluate,
        ValueError,
        'name "loss" is not allowed',
    ),
    (spec_with(predictions=lambda y: y), predict, TypeError, "must be dict"),
    (spec_with(predictions=lambda y: {"y": tf.where(y > 0)}), predict, ValueError, "be static"),
    (spec_with(predictions=lambda y: {"y": y[:1]}), predict, tf.errors.OpError, "told apart"),
]


@pytest.mark.parametrize(
    ("config", "call", "kind", "message"), REFUSALS, ids=[case[3] for case in REFUSALS]
)
def test_refusals(tmp_path, config, call, kind, message):
    with pytest.raises(kind, match=message):
        (call or id)(make(tmp_path, **config))
