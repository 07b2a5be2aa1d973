"""Fits a plane with an Estimator: alone, or on workers, parameter servers and an evaluator.

shardloop launch --workers 2 --ps 1 --evaluator examples/python/estimator_cluster.py --model_dir DIR
"""

from typing import Any

import numpy as np
import tensorflow as tf

tf.flags.DEFINE_string("model_dir", None, "for checkpoints and events; all tasks share it")
tf.flags.DEFINE_integer("steps", 2000, "the global step to reach")
tf.flags.mark_flag_as_required("model_dir")
FLAGS = tf.flags.FLAGS


def points(seed: int) -> tf.data.Dataset:
    x = np.random.default_rng(seed).normal(size=(1024, 2)).astype(np.float32)
    return tf.data.Dataset.from_tensor_slices((x, 2 * x[:, :1] - 3 * x[:, 1:] + 1)).batch(32)


def model_fn(features: tf.Tensor, labels: tf.Tensor, mode: str) -> Any:
    loss = tf.losses.mean_squared_error(labels, tf.layers.dense(features, 1))
    train_op = tf.train.GradientDescentOptimizer(0.02).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)


class Report(tf.estimator.Exporter):
    """Is called after each evaluation, in the task that made it."""

    name = "report"

    def export(self, eval_result: dict[str, Any], **_: Any) -> None:
        print(f"step {eval_result['global_step']}, loss: {eval_result['loss']:.4f}")


def main(_: list[str]) -> None:
    # It reads this task's place in the cluster from TF_CONFIG.
    config = tf.estimator.RunConfig(FLAGS.model_dir, save_checkpoints_steps=1000)
    tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(model_fn, config=config),
        tf.estimator.TrainSpec(lambda: points(config.global_id_in_cluster).repeat(), FLAGS.steps),
        tf.estimator.EvalSpec(
            lambda: points(1000), exporters=Report(), start_delay_secs=0, throttle_secs=1
        ),
    )


if __name__ == "__main__":
    tf.app.run()
