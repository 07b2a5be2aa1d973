"""Estimators without replicas, which TensorFlow can run."""

import functools
import os
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, sample

cases = Cases()
estimator, tpu = tf.estimator, tf.estimator.tpu
X, Y = sample(22, 3), sample(22, 1, seed=1)


def in_folder(program):
    @functools.wraps(program)
    def case():
        with tempfile.TemporaryDirectory() as folder:
            try:
                return program(folder)
            finally:
                tf.summary.FileWriterCache.clear()

    return case


def case(program):
    # Roundings add up over ten steps of Adam.
    cases.add(program.__name__, in_folder(program), tolerance=4)


def batches(size=8, epochs=1):
    return tf.data.Dataset.from_tensor_slices(({"x": X}, Y)).repeat(epochs).batch(size)


def errors(labels, outputs):
    return {
        "mae": tf.metrics.mean_absolute_error(labels, outputs),
        "each": tf.metrics.mean_tensor(tf.reshape(tf.reduce_max(outputs), [1])),
    }


def tpu_model(features, labels, mode, params):
    start = tf.constant_initializer(params.get("start", 0.5))
    outputs = tf.layers.dense(features["x"], 1, kernel_initializer=start)
    if mode == estimator.ModeKeys.PREDICT:
        return tpu.TPUEstimatorSpec(mode, {"y": outputs, "x": features["x"]})
    loss = tf.losses.mean_squared_error(labels, outputs)
    train_op = tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_global_step())
    return tpu.TPUEstimatorSpec(mode, None, loss, train_op, (errors, [labels, outputs]))


def model(features, labels, mode, params):
    return tpu_model(features, labels, mode, params).as_estimator_spec()


def state_of(trained):
    return {name: trained.get_variable_value(name) for name in trained.get_variable_names()}


def checkpoints_in(folder):
    paths = tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
    return [os.path.basename(path) for path in paths]


@case
def without_a_tpu(folder):
    seen = []

    def input_fn(params, mode):
        seen.append([mode, dict(params)])
        return batches(params.get("batch_size", 5), 9 if mode == "train" else 1)

    def model_fn(features, labels, mode, params):
        seen.append([mode, dict(params), features["x"].shape.as_list(), labels is None])
        return tpu_model(features, labels, mode, params)

    config = tpu.RunConfig(model_dir=folder, save_checkpoints_steps=4, keep_checkpoint_max=3)
    trained = tpu.TPUEstimator(model_fn, None, config, {"a": 1}, False, 8, 6)
    trained.train(input_fn, steps=3).train(input_fn, max_steps=10).train(input_fn, max_steps=10)
    return (
        state_of(trained),
        checkpoints_in(folder),
        trained.evaluate(input_fn),
        trained.evaluate(input_fn, steps=2, checkpoint_path=folder + "/model.ckpt-7"),
        list(trained.predict(input_fn, ["y"]))[-3:],
        [batch["x"].shape for batch in trained.predict(input_fn, yield_single_examples=False)],
        seen,
    )


@case
def hooks_in_order(folder):
    calls = []

    def noting(base, label, names):
        def method(name):
            return lambda self, *arguments: calls.append(f"{label}.{name}")

        return type("Noting", (base,), {name: method(name) for name in names.split()})()

    def hook(label):
        return noting(estimator.SessionRunHook, label, "begin after_create_session after_run end")

    def model_fn(features, labels, mode, params):
        spec = model(features, labels, mode, params)
        own = [hook("model")]
        return spec._replace(
            training_hooks=own,
            evaluation_hooks=own,
            prediction_hooks=own,
            training_chief_hooks=[hook("chief")],
        )

    listener = noting(
        estimator.CheckpointSaverListener, "saver", "begin before_save after_save end"
    )
    trained = estimator.Estimator(model_fn, folder, params={})
    trained.train(batches, [hook("caller")], steps=2, saving_listeners=[listener])
    trained.evaluate(batches, 1, [hook("caller")])
    list(trained.predict(lambda: batches(22), hooks=[hook("caller")]))
    return calls


@case
def warm_start(folder):
    first = estimator.Estimator(model, folder + "/a", params={}).train(batches, steps=2)
    only_bias = estimator.WarmStartSettings(first.model_dir, "dense/bias")
    return [
        state_of(
            estimator.Estimator(model, f"{folder}/{i}", None, {"start": 2.0}, source).train(
                batches, steps=1
            )
        )
        for i, source in enumerate([first.model_dir, only_bias])
    ]


@case
def train_and_evaluate(folder):
    config = estimator.RunConfig(folder, save_checkpoints_steps=2)
    scores, _ = estimator.train_and_evaluate(
        estimator.Estimator(model, config=config, params={}),
        estimator.TrainSpec(lambda: batches(8, None), 5),
        estimator.EvalSpec(batches, None, "all", throttle_secs=0),
    )
    (file,) = os.listdir(folder + "/eval_all")
    events = tf.train.summary_iterator(f"{folder}/eval_all/{file}")
    return scores, sorted([event.step, v.tag] for event in events for v in event.summary.value)


@case
def arrays_as_input(folder):
    def model_fn(features, mode):
        shapes.append(features.shape.as_list())
        return estimator.EstimatorSpec(mode, features * 2)

    shapes, numbers = [], np.arange(5)
    doubler = estimator.Estimator(model_fn, folder)
    twice = estimator.inputs.numpy_input_fn(numbers, None, 4, 2, False)
    for_ever = estimator.inputs.numpy_input_fn(numbers, None, 4, None, False)
    shuffled = estimator.inputs.numpy_input_fn(numbers, shuffle=True)
    return (
        list(doubler.predict(twice, yield_single_examples=False)),
        next(doubler.predict(for_ever)),
        sorted(doubler.predict(shuffled)),
        shapes,
    )


@case
def evaluation_of_moving_averages(folder):
    def model_fn(features, labels, mode, params):
        spec = tpu_model(features, labels, mode, params)
        averages = tf.train.ExponentialMovingAverage(0.5)
        if mode == "train":
            with tf.control_dependencies([spec.train_op]):
                return spec._replace(train_op=averages.apply())
        return spec._replace(
            scaffold_fn=lambda: tf.train.Scaffold(
                saver=tf.train.Saver(averages.variables_to_restore(tf.trainable_variables()))
            )
        )

    trained = tpu.TPUEstimator(model_fn, folder, tpu.RunConfig(), use_tpu=False)
    return trained.train(lambda params: batches()).evaluate(lambda params: batches())


@cases
def configs():
    fields = """model_dir save_checkpoints_steps save_checkpoints_secs master task_type task_id
        is_chief num_worker_replicas num_ps_replicas global_id_in_cluster evaluation_master"""
    found = [estimator.RunConfig(), estimator.RunConfig("a").replace(save_checkpoints_steps=3)]
    cluster = '{"chief": ["a:1"], "ps": ["b:1"], "worker": ["c:1", "d:1"]}'
    for task in ('"worker", "index": 1', '"ps", "index": 0', '"evaluator", "index": 0'):
        os.environ["TF_CONFIG"] = f'{{"cluster": {cluster}, "task": {{"type": {task}}}}}'
        try:
            found.append(estimator.RunConfig())
        finally:
            del os.environ["TF_CONFIG"]
    values = [[getattr(config, name) for name in fields.split()] for config in found]
    return values, [config.cluster_spec.as_dict() for config in found], list(tpu.TPUConfig())


def predicting(outputs):
    return estimator.EstimatorSpec("infer", tf.ones([2]), export_outputs=outputs)


def output():
    return estimator.export.RegressionOutput(tf.ones([2]))


cases.table(
    export_outputs=lambda: [
        sorted(predicting(given).export_outputs) for given in (None, {}, {"a": output()})
    ],
    two_outputs_without_a_default_fails=lambda: predicting({"a": output(), "b": output()}),
    output_that_is_a_tensor_fails=lambda: predicting({"a": tf.ones([2])}),
    numeric_classes_fails=lambda: estimator.export.ClassificationOutput(classes=tf.ones([2])),
    missing_loss_fails=lambda: estimator.EstimatorSpec("eval"),
    loss_that_is_a_number_fails=lambda: estimator.EstimatorSpec("eval", loss=1.0),
    metric_without_update_fails=lambda: estimator.EstimatorSpec(
        "eval", loss=tf.ones([]), eval_metric_ops={"a": tf.ones([])}
    ),
    both_intervals_fails=lambda: estimator.RunConfig(None, None, 1, 2, 3),
    replacing_the_master_fails=lambda: estimator.RunConfig().replace(master="a"),
    two_folders_fails=lambda: estimator.Estimator(model, "a", estimator.RunConfig("b")),
    unknown_argument_fails=lambda: estimator.Estimator(lambda features, rate: None, "a"),
    no_steps_fails=in_folder(
        lambda folder: estimator.Estimator(model, folder).train(batches, [], 0)
    ),
    untrained_fails=in_folder(
        lambda folder: estimator.Estimator(model, folder).get_variable_names()
    ),
    unequal_arrays_fails=lambda: estimator.inputs.numpy_input_fn(X, Y[:3], shuffle=False)(),
)
