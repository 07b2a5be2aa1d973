"""Datasets whose elements are shared out among replicas."""

from __future__ import annotations

from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.distribute.values import regroup
from shardloop.tf.framework import Tensor, TensorShape, add_op, errors, nest, op
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.specs import TensorSpec


def _shares(rows: Any, replicas: int) -> Any:
    """How many rows each replica gets: as few as will do, in order, until they run out."""
    each = (rows + replicas - 1) // replicas
    firsts = np.arange(replicas, dtype=np.int32)
    if isinstance(rows, int):
        return np.clip(rows - firsts * each, 0, each).tolist()
    return op("Maximum", op("Minimum", rows - each * firsts, each), 0)


def _split(batch: Tensor, replicas: int) -> list[Tensor]:
    rows = batch.shape.sizes[0] if batch.shape.sizes else None
    shares = _shares(op("Shape", batch)[0] if rows is None else rows, replicas)
    return add_op("SplitV", batch, shares, 0, num_split=replicas).outputs


@export("distribute.DistributedDataset")
class DistributedDataset:
    """If it `splits`, each element is cut up for the replicas; otherwise each takes a whole one."""

    def __init__(self, dataset: Any, replicas: int, splits: bool) -> None:
        if not hasattr(dataset, "element_spec"):
            raise TypeError(f"a strategy distributes a tf.data.Dataset, not {dataset!r}")
        self.dataset, self.replicas, self.splits = dataset, replicas, splits
        for spec in nest.flatten(dataset.element_spec) if splits and replicas > 1 else []:
            if not isinstance(spec, TensorSpec):
                raise NotImplementedError(
                    "only dense batches can be split; use distribute_datasets_from_function"
                )
            if spec.shape.rank == 0:
                raise ValueError("a dataset must be batched before it is distributed")

    @property
    def element_spec(self) -> Any:
        def own(spec: Any) -> Any:
            if self.replicas == 1 or not isinstance(spec, TensorSpec) or not spec.shape.rank:
                return spec
            rows = spec.shape.sizes[0] if spec.shape.sizes else None
            even = self.splits and rows is not None and rows % self.replicas == 0
            first = TensorShape([rows // self.replicas if even and rows else None])
            return TensorSpec(first.concatenate(spec.shape[1:]), spec.dtype)

        return regroup([nest.map_structure(own, self.dataset.element_spec)] * self.replicas)

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(self)


@export("distribute.DistributedIterator")
class DistributedIterator:
    def __init__(self, source: DistributedDataset) -> None:
        self._source = source
        self._iterator = iter(source.dataset)

    @property
    def element_spec(self) -> Any:
        return self._source.element_spec

    def __iter__(self) -> DistributedIterator:
        if not executing_eagerly():
            raise errors.PythonLoopError("Python cannot loop over an iterator in a graph")
        return self

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except errors.OutOfRangeError:
            raise StopIteration from None

    def get_next(self, name: str | None = None) -> Any:
        replicas = self._source.replicas
        element = self._iterator.get_next()
        if replicas == 1:
            return element
        if not self._source.splits:
            return regroup([element, *(self._next_or_empty(element) for _ in range(replicas - 1))])
        parts = zip(*(_split(batch, replicas) for batch in nest.flatten(element)), strict=True)
        return regroup([nest.pack_sequence_as(element, part) for part in parts])

    def _next_or_empty(self, like: Any) -> Any:
        """The replicas for which the data ran out in the last step get batches without rows."""
        try:
            return self._iterator.get_next()
        except errors.OutOfRangeError:
            if not all(isinstance(x, Tensor) and x.shape.rank for x in nest.flatten(like)):
                raise
            return nest.map_structure(lambda batch: batch[:0], like)
