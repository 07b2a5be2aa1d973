"""MNIST as TensorFlow 1's tutorials read it."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardloop.exports import export
from shardloop.tf.datasets import mnist
from shardloop.tf.framework import dtypes, get_default_graph

_CLASSES = 10


def _spellings(name: str) -> Callable[[Any], Any]:
    return export(
        f"examples.tutorials.mnist.input_data.{name}",
        f"contrib.learn.datasets.mnist.{name}",
        f"contrib.learn.python.learn.datasets.mnist.{name}",
    )


@_spellings("DataSet")
class DataSet:
    """Examples that are handed out in batches, in a new order each epoch."""

    def __init__(
        self,
        images: Any,
        labels: Any,
        fake_data: bool = False,
        one_hot: bool = False,
        dtype: Any = dtypes.float32,
        reshape: bool = True,
        seed: int | None = None,
    ) -> None:
        """`images` are bytes, [count, rows, columns, 1]. As float32 they are scaled to [0, 1]."""
        if fake_data:
            raise NotImplementedError("fake_data is not supported")
        dtype = dtypes.as_dtype(dtype).base_dtype
        if dtype not in (dtypes.uint8, dtypes.float32):
            raise TypeError(f"Invalid image dtype {dtype!r}, expected uint8 or float32")
        if len(images) != len(labels):
            raise ValueError(f"there are {len(images)} images, but {len(labels)} labels")
        if reshape:
            images = images.reshape(len(images), np.prod(images.shape[1:]))
        if dtype is dtypes.float32:
            images = np.multiply(images, np.float32(1 / 255), dtype=np.float32)
        self.images, self.labels, self.num_examples = images, labels, len(images)
        self.epochs_completed = 0
        self._random = np.random.default_rng(get_default_graph().seed if seed is None else seed)
        self._left: Any = None  # The rows of this epoch that have not been handed out.

    def next_batch(
        self, batch_size: int, fake_data: bool = False, shuffle: bool = True
    ) -> tuple[Any, Any]:
        """The next images and labels. A batch may run on into the next epoch."""
        if fake_data:
            raise NotImplementedError("fake_data is not supported")
        if batch_size < 0 or (batch_size > 0 and self.num_examples == 0):
            raise ValueError(f"cannot take {batch_size} of {self.num_examples} examples")
        order = self._random.permutation if shuffle else np.arange
        if self._left is None:
            self._left = order(self.num_examples)
        while len(self._left) < batch_size:
            self._left = np.concatenate([self._left, order(self.num_examples)])
            self.epochs_completed += 1
        rows, self._left = self._left[:batch_size], self._left[batch_size:]
        return self.images.take(rows, axis=0), self.labels.take(rows, axis=0)


@export("contrib.learn.python.learn.datasets.base.Datasets")
class Datasets(NamedTuple):
    train: DataSet
    validation: DataSet
    test: DataSet


def _source(url: str | None) -> mnist.Source:
    """Programs choose Fashion-MNIST by its address."""
    if not url:
        return mnist.MNIST
    if "fashion" in url.lower():
        return dataclasses.replace(mnist.FASHION_MNIST, url=url)
    # Any other address may be another data set, for which the local MNIST must not stand in.
    known = url.rstrip("/").lower().endswith("/mnist")
    return dataclasses.replace(mnist.MNIST, url=url, folders=mnist.MNIST.folders * known)


@_spellings("read_data_sets")
def read_data_sets(
    train_dir: str | os.PathLike[str],
    fake_data: bool = False,
    one_hot: bool = False,
    dtype: Any = dtypes.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
    source_url: str | None = None,
) -> Datasets:
    """The first `validation_size` training examples are set aside for validation."""
    if fake_data:
        raise NotImplementedError("fake_data is not supported")
    (images, labels), test = mnist.load(_source(source_url), Path(train_dir))
    if not 0 <= validation_size <= len(images):
        raise ValueError(f"validation_size must be from 0 to {len(images)}, not {validation_size}")

    def part(images: Any, labels: Any) -> DataSet:
        if one_hot and labels.max(initial=0) >= _CLASSES:
            raise ValueError(f"one_hot is for {_CLASSES} classes, but a label is {labels.max()}")
        labels = np.eye(_CLASSES)[labels] if one_hot else labels
        return DataSet(images[..., None], labels, dtype=dtype, reshape=reshape, seed=seed)

    return Datasets(
        part(images[validation_size:], labels[validation_size:]),
        part(images[:validation_size], labels[:validation_size]),
        part(*test),
    )
