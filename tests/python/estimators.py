"""What the estimator's tests share: a linear model, its data, and its steps in NumPy."""

import numpy as np
import tensorflow as tf

tpu = tf.contrib.tpu
Modes = tpu.InputPipelineConfig
TRAIN, EVAL, PREDICT = "train", "eval", "infer"

X = np.random.RandomState(0).uniform(-1, 1, (96, 2)).astype(np.float32)
Y = (X @ [[2.0], [-3.0]] + X[:, :1] ** 2).astype(np.float32)
START = np.array([[0.5], [0.25]], np.float32)
RATE = 0.25


def rows(size, count=None, repeat=True, drop=True):
    dataset = tf.data.Dataset.from_tensor_slices(({"x": X[:count]}, Y[:count]))
    return (dataset.repeat() if repeat else dataset).batch(size, drop_remainder=drop)


def endless(params):
    return rows(params["batch_size"])


def endless_tensors(params):
    return tf.data.make_one_shot_iterator(endless(params)).get_next()


def once(count, drop=True):
    return lambda params: rows(params["batch_size"], count, repeat=False, drop=drop)


def error_metric(labels, outputs):
    return {"error": tf.metrics.mean_absolute_error(labels, outputs)}


def linear(extra=None):
    """A model_fn. `extra` takes its labels, outputs and loss, and gives more of the spec."""

    def model_fn(features, labels, mode, params):
        weights = tf.get_variable("w", [2, 1], initializer=tf.constant_initializer(START))
        outputs = tf.matmul(features["x"], weights, name="outputs")
        fields, loss = {"predictions": {"y": outputs, "x": features["x"]}}, None
        if mode != PREDICT:
            loss = fields["loss"] = tf.reduce_mean(tf.square(outputs - labels))
            fields["eval_metrics"] = (error_metric, [labels, outputs])
        if mode == TRAIN:
            optimizer = tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(RATE))
            fields["train_op"] = optimizer.minimize(loss, tf.train.get_global_step())
        return tpu.TPUEstimatorSpec(
            mode, **fields | (extra(labels, outputs, loss) if extra else {})
        )

    return model_fn


def make(folder, model_fn=None, batch=8, run=None, options=None, **tpu_config):
    config = tpu.RunConfig(tpu.TPUConfig(**tpu_config), model_dir=folder, **run or {})
    sizes = dict.fromkeys(["train_batch_size", "eval_batch_size", "predict_batch_size"], batch)
    return tpu.TPUEstimator(model_fn or linear(), config=config, **sizes | (options or {}))


def loss_of(weights, picked):
    return np.mean((X[picked] @ weights - Y[picked]) ** 2)


def gradient_of(weights, picked):
    return 2 * X[picked].T @ (X[picked] @ weights - Y[picked]) / len(X[picked])


def descended(steps, batch=8):
    """The weights after plain descent on consecutive batches."""
    weights = START.astype(np.float64)
    for step in range(steps):
        weights -= RATE * gradient_of(weights, np.arange(step * batch, (step + 1) * batch) % len(X))
    return weights


def close(found, wanted):
    # Some tens of float32 roundings, on numbers of about 1.
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


class Steps(tf.train.SessionRunHook):
    """Notes the global step after each run, and then calls `action` with it and the context."""

    def __init__(self, action=None):
        self.seen, self.ended, self._action = [], False, action

    def after_run(self, run_context, run_values):
        self.seen.append(int(run_context.session.run(tf.train.get_global_step())))
        if self._action:
            self._action(self.seen[-1], run_context)

    def end(self, session):
        self.ended = True


def recorded(log, *tensors):
    """A host call that appends its arguments to `log`."""

    def call(*joined):
        return [tf.py_func(lambda *values: log.append([v.copy() for v in values]), joined, [])]

    return {"host_call": (call, list(tensors))}
