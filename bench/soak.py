"""Trains, saves, evaluates and exports again and again, and prints the resident memory over time.

shardloop run bench/soak.py [--minutes N]

Each evaluation and export builds a graph and a session of its own, so whatever one of them leaves
behind shows as growth.
"""

import os
import statistics
import tempfile
import time
from typing import Any

import numpy as np
import tensorflow as tf

tf.flags.DEFINE_float("minutes", 60, "how long to train")
tf.flags.DEFINE_integer("steps", 200, "the steps between checkpoints")
FLAGS = tf.flags.FLAGS
tpu = tf.contrib.tpu
WIDTH, CLASSES, REPORTS = 64, 10, 12


def write_examples(path: str) -> None:
    with tf.io.TFRecordWriter(path) as writer:
        for x in np.random.default_rng(0).normal(size=(4096, WIDTH)):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(x)
            example.features.feature["y"].int64_list.value.append(x[:CLASSES].argmax())
            writer.write(example.SerializeToString())


def input_fn(params: dict[str, Any]) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> Any:
        spec = {"x": tf.FixedLenFeature([WIDTH], tf.float32), "y": tf.FixedLenFeature([], tf.int64)}
        features = tf.parse_single_example(record, spec)
        return features, features.pop("y")

    examples = tf.data.TFRecordDataset(params["records"]).repeat().shuffle(1000).map(parse, 2)
    return examples.batch(params["batch_size"], drop_remainder=True).prefetch(2)


def model_fn(features: Any, labels: tf.Tensor, mode: str, params: dict[str, Any]) -> Any:
    hidden = tf.layers.dense(features["x"], 128, tf.nn.relu)
    hidden = tf.layers.dropout(hidden, 0.1, training=mode == tf.estimator.ModeKeys.TRAIN)
    logits = tf.layers.dense(hidden, CLASSES)
    found = tf.argmax(logits, 1)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tpu.TPUEstimatorSpec(mode, predictions={"class": found})
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)

    def measure(wanted: tf.Tensor, found: tf.Tensor) -> Any:
        return {"accuracy": tf.metrics.accuracy(wanted, found)}

    def summarize(step: tf.Tensor, losses: tf.Tensor) -> Any:
        summary = tf.contrib.summary
        writer = summary.create_file_writer(params["summaries"])
        with writer.as_default(), summary.always_record_summaries():
            summary.scalar("loss", tf.reduce_mean(losses), step=step[0])
            return summary.all_summary_ops()

    if mode == tf.estimator.ModeKeys.EVAL:
        return tpu.TPUEstimatorSpec(mode, loss=loss, eval_metrics=(measure, [labels, found]))
    step = tf.train.get_global_step()
    train_op = tpu.CrossShardOptimizer(tf.train.AdamOptimizer()).minimize(loss, step)
    host_call = summarize, [tf.reshape(step, [1]), tf.reshape(loss, [1])]
    return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=train_op, host_call=host_call)


class Gauge(tf.train.CheckpointSaverListener):
    """Measures the process at each checkpoint, and stops training when the time is up."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        self.sizes: list[float] = []
        self.reports = 0
        print("minutes     steps  checkpoints  resident MiB  files  threads", flush=True)

    def after_save(self, session: tf.Session, step: int) -> bool:
        with open("/proc/self/statm") as file:
            self.sizes.append(int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20)
        minutes = (time.monotonic() - self.start) / 60
        if minutes >= FLAGS.minutes * self.reports / REPORTS:
            self.reports += 1
            files, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
            print(
                f"{minutes:7.1f} {step:9} {len(self.sizes):12} {self.sizes[-1]:13.1f} "
                f"{files:6} {threads:8}",
                flush=True,
            )
        return minutes >= FLAGS.minutes


def train(folder: str, gauge: Gauge) -> None:
    params = {name: os.path.join(folder, name) for name in ("records", "summaries")}
    write_examples(params["records"])
    config = tpu.RunConfig(
        model_dir=os.path.join(folder, "model"),
        save_checkpoints_steps=FLAGS.steps,
        tpu_config=tpu.TPUConfig(iterations_per_loop=50),
    )
    estimator = tpu.TPUEstimator(
        model_fn,
        config=config,
        params=params,
        train_batch_size=64,
        eval_batch_size=64,
        export_to_tpu=False,
    )
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(
        {"x": tf.FixedLenFeature([WIDTH], tf.float32)}
    )
    exporter = tf.estimator.LatestExporter("latest", receiver)
    tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(input_fn, max_steps=2**40, saving_listeners=[gauge]),
        tf.estimator.EvalSpec(input_fn, steps=8, exporters=exporter, throttle_secs=0),
    )


def main(_: list[str]) -> None:
    tf.logging.set_verbosity(tf.logging.ERROR)
    gauge = Gauge()
    with tempfile.TemporaryDirectory() as folder:
        train(folder, gauge)
    # The first quarter is left to caches and the allocator to settle.
    quarter = max(len(gauge.sizes) // 4, 1)
    early = statistics.median(gauge.sizes[quarter : 2 * quarter])
    late = statistics.median(gauge.sizes[-quarter:])
    print(f"median MiB: {early:.1f} in the second quarter of checkpoints, {late:.1f} in the last")


if __name__ == "__main__":
    tf.app.run()
