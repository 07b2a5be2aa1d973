"""The step of embedding_workload.py in a TPUEstimator, with its input pipeline. Takes the rows."""

import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import embedding_workload as work
import numpy as np
import tensorflow.compat.v1 as tf

tpu = tf.estimator.tpu
ROWS = int(sys.argv[1])
COLUMN = tf.tpu.experimental.embedding_column(
    tf.feature_column.categorical_column_with_identity("ids", ROWS), work.WIDTH
)


def arrays() -> Iterator[Any]:
    for batch in work.batches(ROWS):
        starts = np.cumsum(batch.counts) - batch.counts
        positions = np.arange(len(batch.ids)) - starts[batch.examples]
        yield np.stack([batch.examples, positions], 1), batch.ids, batch.labels


def input_fn(params: Any) -> Any:
    def example(indices: Any, ids: Any, labels: Any) -> Any:
        return {"ids": tf.SparseTensor(indices, ids, [work.BATCH, work.MOST_IDS])}, labels

    dtypes, shapes = (tf.int64, tf.int64, tf.float32), ([None, 2], [None], [work.BATCH, 1])
    return tf.data.Dataset.from_generator(arrays, dtypes, shapes).cache().repeat().map(example)


def model_fn(features: Any, labels: Any, mode: str, params: Any) -> Any:
    pooled = tf.feature_column.input_layer(features, [COLUMN])
    head = tf.get_variable("head", [work.WIDTH, 1], initializer=tf.constant_initializer(work.HEAD))
    loss = tf.reduce_mean(tf.square(tf.matmul(pooled, head) - labels))
    optimizer = tf.tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(work.RATE))
    step = optimizer.minimize(loss, tf.train.get_global_step())
    return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step)


class Stopwatch(tf.train.SessionRunHook):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self.ends.append(time.perf_counter())


def main() -> None:
    rule = tf.tpu.experimental.AdagradParameters(work.RATE, work.ACCUMULATOR)
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        config = tpu.RunConfig(
            tpu.TPUConfig(work.STEPS), model_dir=folder, save_checkpoints_secs=None
        )
        estimator = tpu.TPUEstimator(
            model_fn,
            config=config,
            train_batch_size=work.BATCH,
            embedding_config_spec=tpu.experimental.EmbeddingConfigSpec([COLUMN], rule),
        )
        estimator.train(input_fn, [stopwatch], steps=(1 + work.ROUNDS) * work.STEPS)
    work.report({"TPUEstimator": work.step_ms(stopwatch.ends)})


if __name__ == "__main__":
    main()
