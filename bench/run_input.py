"""Reads, shuffles, parses and batches BERT's pre-training Examples. It runs on either TensorFlow.

run_input.py write FOLDER FILES RECORDS_EACH    prints their size
run_input.py time FOLDER SECONDS PIPELINE...    prints Examples a second for each
run_input.py pass FOLDER                        prints the peak memory of one whole pass
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

LENGTH, PREDICTIONS, VOCABULARY = 128, 20, 30522
BATCH, ROUNDS, DISTINCT = 32, 3, 500
AUTOTUNE = tf.data.experimental.AUTOTUNE
SIZES = {
    "input_ids": LENGTH,
    "input_mask": LENGTH,
    "segment_ids": LENGTH,
    "masked_lm_positions": PREDICTIONS,
    "masked_lm_ids": PREDICTIONS,
    "masked_lm_weights": PREDICTIONS,
    "next_sentence_labels": 1,
}
FEATURES = {
    name: tf.FixedLenFeature([size], tf.float32 if name.endswith("weights") else tf.int64)
    for name, size in SIZES.items()
}


def example(random: np.random.RandomState) -> bytes:
    values = {
        "input_ids": random.randint(0, VOCABULARY, LENGTH),
        "input_mask": np.ones(LENGTH, int),
        "segment_ids": np.arange(LENGTH) // random.randint(64, LENGTH),
        "masked_lm_positions": np.sort(random.permutation(LENGTH)[:PREDICTIONS]),
        "masked_lm_ids": random.randint(0, VOCABULARY, PREDICTIONS),
        "next_sentence_labels": random.randint(0, 2, 1),
    }
    message = tf.train.Example()
    for name, array in values.items():
        message.features.feature[name].int64_list.value.extend(array.tolist())
    message.features.feature["masked_lm_weights"].float_list.value.extend([1.0] * PREDICTIONS)
    return bytes(message.SerializeToString())


def write(folder: str, files: str, each: str) -> None:
    random = np.random.RandomState(0)
    records = [example(random) for _ in range(DISTINCT)]
    for number in range(int(files)):
        with tf.io.TFRecordWriter(f"{folder}/part-{number}.tfrecord") as writer:
            for index in range(int(each)):
                writer.write(records[index % DISTINCT])
    print(json.dumps({"mib": sum(Path(file).stat().st_size for file in files_in(folder)) / 2**20}))


def narrowed(parsed: dict[str, Any]) -> dict[str, Any]:
    return {k: tf.cast(v, tf.int32) if v.dtype == tf.int64 else v for k, v in parsed.items()}


def decode(record: Any) -> dict[str, Any]:
    return narrowed(tf.parse_single_example(record, FEATURES))


def bert(files: list[str]) -> Any:
    """The stages and settings of BERT's run_pretraining.py."""
    names = tf.data.Dataset.from_tensor_slices(tf.constant(files)).repeat().shuffle(len(files))
    interleave = tf.data.experimental.parallel_interleave(
        tf.data.TFRecordDataset, sloppy=True, cycle_length=min(4, len(files))
    )
    batches = tf.data.experimental.map_and_batch(
        decode, batch_size=BATCH, num_parallel_batches=4, drop_remainder=True
    )
    return names.apply(interleave).shuffle(100).apply(batches)


def shuffled(files: list[str], passes: int | None = None) -> Any:
    return tf.data.TFRecordDataset(files).repeat(passes).shuffle(100)


def batch_first(files: list[str], calls: int | None) -> Any:
    """The fastest form on TensorFlow: one parsing op for each batch."""
    batches = shuffled(files).batch(BATCH, drop_remainder=True)
    return batches.map(lambda records: narrowed(tf.parse_example(records, FEATURES)), calls)


PIPELINES: dict[str, Callable[[list[str]], Any]] = {
    "bert": bert,
    "plain": lambda files: shuffled(files).map(decode).batch(BATCH, drop_remainder=True),
    "tuned": lambda files: (
        shuffled(files).map(decode, AUTOTUNE).batch(BATCH, True).prefetch(AUTOTUNE)
    ),
    "batch_first": lambda files: batch_first(files, None),
    "batch_first_tuned": lambda files: batch_first(files, AUTOTUNE).prefetch(AUTOTUNE),
}


def files_in(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).iterdir()))


def rates(dataset: Any, seconds: float) -> list[float]:
    """Every batch is fetched into NumPy arrays."""
    batch = tf.data.make_one_shot_iterator(dataset).get_next()
    with tf.Session() as session:
        fetch = session.make_callable(list(batch.values()))
        assert {array.shape[0] for array in fetch()} == {BATCH}
        found = []
        for _ in range(ROUNDS):
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds / ROUNDS:
                fetch()
                count += BATCH
            found.append(count / elapsed)
    return found


def time_pipelines(folder: str, seconds: str, *names: str) -> None:
    found = {}
    for name in names:
        with tf.Graph().as_default():
            found[name] = rates(PIPELINES[name](files_in(folder)), float(seconds))
    print(json.dumps(found))


def one_pass(folder: str) -> None:
    dataset = shuffled(files_in(folder), 1).map(decode).batch(BATCH).prefetch(AUTOTUNE)
    labels = tf.data.make_one_shot_iterator(dataset).get_next()["next_sentence_labels"]
    count = 0
    with tf.Session() as session:
        try:
            while True:
                count += len(session.run(labels))
        except tf.errors.OutOfRangeError:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"examples": count, "peak_mib": peak}))


if __name__ == "__main__":
    tf.disable_v2_behavior()
    commands: dict[str, Callable[..., None]] = {
        "write": write,
        "time": time_pipelines,
        "pass": one_pass,
    }
    commands[sys.argv[1]](*sys.argv[2:])
