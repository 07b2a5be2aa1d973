"""Tells three spirals apart with a TPUEstimator. Run it again on the same folder, and it resumes.

shardloop run examples/python/tpu_estimator.py [--model_dir DIR] [--steps N] [--nouse_tpu]
"""

from typing import Any

import numpy as np
import tensorflow as tf

tf.flags.DEFINE_string("model_dir", None, "for checkpoints and events; by default a new folder")
tf.flags.DEFINE_integer("steps", 1000, "the global step to reach")
tf.flags.DEFINE_bool("use_tpu", True, "whether to run on replicas")
FLAGS = tf.flags.FLAGS
tpu = tf.contrib.tpu


def spirals(count: int, seed: int) -> tf.data.Dataset:
    random = np.random.default_rng(seed)
    arm, radius = random.integers(3, size=count), random.uniform(0.2, 1, count)
    angle = 2 * np.pi * arm / 3 + 4 * radius + random.normal(0, 0.2, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)
    return tf.data.Dataset.from_tensor_slices((points.astype(np.float32), arm))


def model_fn(features: tf.Tensor, labels: tf.Tensor, mode: str, params: dict[str, Any]) -> Any:
    logits = tf.layers.dense(tf.layers.dense(features, 64, tf.nn.relu), 3)
    arm = tf.argmax(logits, 1)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tpu.TPUEstimatorSpec(mode, predictions={"arm": arm})
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    if mode == tf.estimator.ModeKeys.EVAL:
        # The function runs on the host, with all the replicas' rows.
        metrics = lambda wanted, found: {"accuracy": tf.metrics.accuracy(wanted, found)}  # noqa: E731
        return tpu.TPUEstimatorSpec(mode, loss=loss, eval_metrics=(metrics, [labels, arm]))
    optimizer = tpu.CrossShardOptimizer(tf.train.AdamOptimizer(0.02))
    train_op = optimizer.minimize(loss, tf.train.get_global_step())
    return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=train_op)


def main(_: list[str]) -> None:
    config = tpu.RunConfig(
        model_dir=FLAGS.model_dir,
        tf_random_seed=1,
        log_step_count_steps=250,
        tpu_config=tpu.TPUConfig(iterations_per_loop=100),
    )
    estimator = tpu.TPUEstimator(
        model_fn,
        config=config,
        use_tpu=FLAGS.use_tpu,
        train_batch_size=64,
        eval_batch_size=64,
        predict_batch_size=64,
    )
    estimator.train(
        lambda params: spirals(4096, 1).repeat().batch(params["batch_size"], drop_remainder=True),
        max_steps=FLAGS.steps,
    )
    rows = estimator.predict(lambda params: spirals(5, 2).batch(params["batch_size"]))
    print("arms:", *(row["arm"] for row in rows))
    scores = estimator.evaluate(
        lambda params: spirals(1024, 3).batch(params["batch_size"], drop_remainder=True), steps=16
    )
    print(f"step {scores['global_step']}, accuracy: {scores['accuracy']:.4f}")


if __name__ == "__main__":
    tf.app.run()
