"""Datasets whose elements are shared out among replicas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.distribute.host_inputs import (
    HostShares,
    from_first_host,
    on_every_host,
    with_stand_ins,
)
from shardloop.tf.distribute.values import map_distributed, regroup
from shardloop.tf.framework import Tensor, TensorShape, add_op, errors, get_static_value, nest, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.function import Function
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

    def __init__(self, dataset: Any, strategy: Any, splits: bool) -> None:
        if not hasattr(dataset, "element_spec"):
            raise TypeError(f"a strategy distributes a tf.data.Dataset, not {dataset!r}")
        replicas: int = strategy.num_replicas_in_sync
        self.dataset, self.replicas, self.splits = dataset, replicas, splits
        self.hosts: int = strategy._hosts
        unchanged = Function(lambda x: x)
        self.gather = lambda shares: strategy.run(unchanged, (shares,))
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
        fills = count is not None and (
            count == _INFINITE or (count >= 0 and count % (self.replicas // self.hosts) == 0)
        )
        return not self.on_any_host(not fills)

    def on_any_host(self, holds: bool) -> bool:
        return _core.on_any_host("waiting for input", holds) if self.hosts > 1 else holds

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
        return self._step(self._iterator.get_next)

    def get_next_as_optional(self) -> _OptionalStep:
        first = self._iterator.get_next_as_optional()
        has_value = first.has_value()
        if self._source.hosts > 1:
            has_value = on_every_host(has_value)
        return _OptionalStep(has_value, lambda: self._step(first.get_value))

    def _step(self, first: Callable[[], Any]) -> Any:
        """The values of the step that starts with the element that `first` gives."""
        source = self._source
        if source.replicas == 1:
            return first()
        parts = self._drawn(first)
        if source.splits:
            batches = nest.flatten(parts[0])
            if source.hosts > 1:
                # Each host takes its rows of the whole batch, so they must be rows of the same one.
                batches = [from_first_host(batch) for batch in batches]
            columns = (_split(batch, source.replicas) for batch in batches)
            parts = [nest.pack_sequence_as(parts[0], row) for row in zip(*columns, strict=True)]
        if source.splits or source.hosts == 1:
            step = regroup(parts)
        else:
            step = map_distributed(
                regroup(with_stand_ins(parts)), lambda x: HostShares(x.values, source.gather)
            )
        for value in nest.flatten(step):
            each = value._components()
            sizes: list[Any] = [getattr(part, "shape", TensorShape(None)).sizes for part in each]
            if isinstance(each[0], Tensor) and all(sizes) and sizes[-1][0] is None:
                value.usual_rows = source.usual_rows
        return step

    def _drawn(self, first: Callable[[], Any]) -> list[Any]:
        """This host's elements for a step. The input ends for all hosts when it does for one."""
        source = self._source
        more = 0 if source.splits else source.replicas // source.hosts - 1
        fills = more == 0 or source.fills_every_step
        # In a graph, the run tells the other hosts.
        tells = source.hosts > 1 and executing_eagerly()
        try:
            element = first()
            elements = [element, *(self._next_or_empty(element, fills) for _ in range(more))]
        except errors.OutOfRangeError:
            if tells:
                source.on_any_host(True)
            raise
        if tells and source.on_any_host(False):
            raise errors.OutOfRangeError(None, None, "the input has ended on another host")
        return elements

    def _next_or_empty(self, like: Any, fills: bool) -> Any:
        """The replicas for which the data ran out in the last step get batches without rows."""
        batched = all(isinstance(x, Tensor) and x.shape.rank for x in nest.flatten(like))
        if not batched or fills:
            return self._iterator.get_next()
        found = self._iterator.get_next_as_optional()
        return cond(
            found.has_value(),
            found.get_value,
            lambda: nest.map_structure(lambda batch: batch[:0], like),
            strict=True,
        )


class _OptionalStep:
    def __init__(self, has_value: Tensor, value: Callable[[], Any]) -> None:
        self._has_value, self._value = has_value, value

    def has_value(self, name: str | None = None) -> Tensor:
        return self._has_value

    def get_value(self, name: str | None = None) -> Any:
        return self._value()
