"""Datasets whose elements are shared out among replicas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.distribute.values import regroup
from shardloop.tf.framework import Tensor, TensorShape, add_op, errors, get_static_value, nest, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.specs import TensorSpec

_INFINITE = -1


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
    def usual_rows(self) -> int | None:
        """In each replica's batch, in all steps but the last."""
        rows: int | None = self.dataset._usual_rows
        if rows is None or not self.splits:
            return rows
        return rows // self.replicas if rows % self.replicas == 0 else None

    @functools.cached_property
    def fills_every_step(self) -> bool:
        """Whether whole elements are known never to run out within a step."""
        count = get_static_value(self.dataset.cardinality())
        return count is not None and (
            count == _INFINITE or (count >= 0 and count % self.replicas == 0)
        )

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
        return self._shared_out(self._iterator.get_next())

    def get_next_as_optional(self) -> _OptionalStep:
        return _OptionalStep(self._iterator.get_next_as_optional(), self._shared_out)

    def _shared_out(self, element: Any) -> Any:
        """The values of the step that starts with `element`."""
        source = self._source
        if source.replicas == 1:
            return element
        if source.splits:
            columns = (_split(batch, source.replicas) for batch in nest.flatten(element))
            parts = [nest.pack_sequence_as(element, row) for row in zip(*columns, strict=True)]
        else:
            parts = [element, *(self._next_or_empty(element) for _ in range(source.replicas - 1))]
        step = regroup(parts)
        for value in nest.flatten(step):
            sizes: list[Any] = [
                getattr(part, "shape", TensorShape(None)).sizes for part in value.values
            ]
            if isinstance(value.values[0], Tensor) and all(sizes) and sizes[-1][0] is None:
                value.usual_rows = source.usual_rows
        return step

    def _next_or_empty(self, like: Any) -> Any:
        """The replicas for which the data ran out in the last step get batches without rows."""
        batched = all(isinstance(x, Tensor) and x.shape.rank for x in nest.flatten(like))
        if not batched or self._source.fills_every_step:
            return self._iterator.get_next()
        found = self._iterator.get_next_as_optional()
        return cond(
            found.has_value(),
            found.get_value,
            lambda: nest.map_structure(lambda batch: batch[:0], like),
            strict=True,
        )


class _OptionalStep:
    def __init__(self, first: Any, share_out: Callable[[Any], Any]) -> None:
        self.has_value = first.has_value
        self._first, self._share_out = first, share_out

    def get_value(self, name: str | None = None) -> Any:
        return self._share_out(self._first.get_value())
