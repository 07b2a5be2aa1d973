"""Runs a TensorFlow 1 script on TensorFlow 2.15, with the removed names that MNIST programs use.

MNIST comes from the gzipped IDX files in $SHARDLOOP_DATA/mnist.
"""

import gzip
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorflow.compat.v1 as tf


def split(name: str) -> SimpleNamespace:
    def read(part: str, header: int) -> np.ndarray:
        path = Path(os.environ["SHARDLOOP_DATA"], "mnist", f"{name}-{part}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    labels = np.eye(10, dtype=np.float32)[read("labels-idx1", 8)]
    random = np.random.default_rng()

    def next_batch(size: int) -> tuple[np.ndarray, np.ndarray]:
        rows = random.integers(len(images), size=size)
        return images[rows], labels[rows]

    return SimpleNamespace(images=images, labels=labels, next_batch=next_batch)


def read_data_sets(_: str, one_hot: bool) -> SimpleNamespace:
    assert one_hot, "only one-hot labels are provided"
    return SimpleNamespace(train=split("train"), test=split("t10k"))


def ask_often(self: tf.train.SessionManager, *args: object, **kwargs: object) -> None:
    """A worker would otherwise ask only every 30 s whether the chief is ready."""
    make_manager(self, *args, **kwargs | {"recovery_wait_secs": 0.1})


tf.disable_v2_behavior()
make_manager, tf.train.SessionManager.__init__ = tf.train.SessionManager.__init__, ask_often
tf.contrib = SimpleNamespace(framework=tf.train)
tutorial = SimpleNamespace(input_data=SimpleNamespace(read_data_sets=read_data_sets))
sys.modules["tensorflow.examples.tutorials.mnist"] = tutorial
# The package itself stays, since TensorFlow goes on importing its modules through it.
vars(sys.modules["tensorflow"]).update(
    {
        name: getattr(tf, name)
        for name in [*dir(tf), "contrib"]
        if name[0] != "_" and name != "compat"
    }
)
sys.argv = sys.argv[1:]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
runpy.run_path(sys.argv[0], run_name="__main__")
