"""Tells praise from blame in film reviews, with an embedding table that is divided among the cores.

shardloop run examples/python/bag_of_words.py --data DIR [--steps N] [--model_dir DIR] [--nouse_tpu]

DIR holds neg/*.txt and pos/*.txt, as NLTK's movie_reviews does (Pang and Lee, 2004). The last fifth
of each folder is held out, and gives neither words to the vocabulary nor steps to the training.
"""

import collections
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

tf.flags.DEFINE_string("data", None, "a folder of neg/*.txt and pos/*.txt", required=True)
tf.flags.DEFINE_string("model_dir", None, "for checkpoints and events; by default a new folder")
tf.flags.DEFINE_integer("steps", 250, "the global step to reach")
tf.flags.DEFINE_bool("use_tpu", True, "whether to run on replicas")
FLAGS = tf.flags.FLAGS
tpu = tf.estimator.tpu

RATE, BATCH, EVAL_BATCH = 0.5, 64, 8
Reviews = list[tuple[set[bytes], int]]  # The distinct words, and 1 for praise.


def read_reviews(folder: Path) -> tuple[Reviews, Reviews]:
    training: Reviews = []
    validation: Reviews = []
    for label, name in enumerate(["neg", "pos"]):
        files = sorted((folder / name).glob("*.txt"))
        if len(files) < 5 * EVAL_BATCH:
            raise SystemExit(
                f"{folder / name} needs {5 * EVAL_BATCH} reviews, but has {len(files)}"
            )
        reviews = [(set(file.read_bytes().lower().split()), label) for file in files]
        training += reviews[: len(files) * 4 // 5]
        validation += reviews[len(files) * 4 // 5 :]
    return training, validation


def dataset_of(reviews: Reviews, ids: dict[bytes, int]) -> tf.data.Dataset:
    """A sharded table takes ids, so words are looked up here. Unknown ones are dropped."""
    bags = [sorted(ids[word] for word in words if word in ids) for words, _ in reviews]
    lengths = np.array([len(bag) for bag in bags])
    used = np.arange(lengths.max()) < lengths[:, None]
    values = np.array([number for bag in bags for number in bag], np.int64)
    sparse = tf.SparseTensor(np.argwhere(used), values, used.shape)
    return tf.data.Dataset.from_tensor_slices(({"words": sparse}, [label for _, label in reviews]))


def model_fn(features: Any, labels: tf.Tensor, mode: str, params: dict[str, Any]) -> Any:
    logits = tf.layers.dense(tf.keras.layers.DenseFeatures(params["columns"])(features), 2)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = lambda wanted, found: {"accuracy": tf.metrics.accuracy(wanted, found)}  # noqa: E731
        outputs = [labels, tf.argmax(logits, 1)]
        return tpu.TPUEstimatorSpec(mode, loss=loss, eval_metrics=(metrics, outputs))
    # On replicas this trains the dense layer alone. On a CPU it trains the table too.
    optimizer = tf.train.AdagradOptimizer(RATE)
    if params["use_tpu"]:
        optimizer = tf.tpu.CrossShardOptimizer(optimizer)
    train_op = optimizer.minimize(loss, tf.train.get_global_step())
    return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=train_op)


def main(_: list[str]) -> None:
    training, validation = read_reviews(Path(FLAGS.data))
    uses = collections.Counter(word for words, _ in training for word in words)
    ids = {word: i for i, word in enumerate(sorted(word for word in uses if uses[word] > 2))}
    words = tf.feature_column.categorical_column_with_identity("words", len(ids))
    small = tf.truncated_normal_initializer(stddev=0.01)
    columns = [tf.tpu.experimental.embedding_column(words, 16, "sqrtn", small)]
    estimator = tpu.TPUEstimator(
        model_fn,
        config=tpu.RunConfig(
            model_dir=FLAGS.model_dir,
            tf_random_seed=1,
            tpu_config=tpu.TPUConfig(
                iterations_per_loop=50,
                per_host_input_for_training=tpu.InputPipelineConfig.PER_HOST_V2,
            ),
        ),
        params={"columns": columns},
        use_tpu=FLAGS.use_tpu,
        train_batch_size=BATCH,
        eval_batch_size=EVAL_BATCH,
        embedding_config_spec=tpu.experimental.EmbeddingConfigSpec(
            columns, tf.tpu.experimental.AdagradParameters(RATE)
        ),
    )

    def shuffled(params: dict[str, Any]) -> tf.data.Dataset:
        rows = dataset_of(training, ids).shuffle(len(training)).repeat()
        return rows.batch(params["batch_size"], drop_remainder=True)

    estimator.train(shuffled, max_steps=FLAGS.steps)
    steps = len(validation) // EVAL_BATCH
    scores = estimator.evaluate(
        lambda params: dataset_of(validation, ids).batch(params["batch_size"], True), steps=steps
    )
    print(
        f"{len(ids)} words, {len(training)} reviews to train on, {steps * EVAL_BATCH} to validate, "
        f"accuracy: {scores['accuracy']:.4f}"
    )


if __name__ == "__main__":
    tf.app.run()
