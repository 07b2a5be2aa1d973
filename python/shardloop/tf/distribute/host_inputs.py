"""Input that each of several hosts draws for its own replicas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardloop.hosts import host_count
from shardloop.tf.distribute.values import PerReplica
from shardloop.tf.framework import Tensor, convert_to_tensor, nest, op
from shardloop.tf.framework.eager import executing_eagerly


def from_first_host(x: Tensor) -> Tensor:
    return op("_FromFirstHost", x, name="from_first_host")


def _from_each_host(x: Any) -> Tensor:
    return op("_FromEachHost", x, name="from_each_host", hosts=host_count())


def on_every_host(holds: Tensor) -> Tensor:
    if host_count() == 1:
        return holds
    return op("All", _from_each_host(holds), 0)


class HostShares(PerReplica):
    """Its components for other hosts' replicas are stand-ins, which those replicas never see."""

    def __init__(self, parts: Iterable[Any], gather: Callable[[HostShares], PerReplica]) -> None:
        self._parts, self._gather = list(parts), gather

    @functools.cached_property
    def values(self) -> tuple[Any, ...]:  # type: ignore[override]
        """The real ones, which all hosts must ask for together."""
        return self._gather(self).values

    def _components(self) -> list[Any]:
        return list(self._parts)

    def _with_components(self, components: list[Any]) -> PerReplica:
        return HostShares(components, self._gather)

    def __repr__(self) -> str:
        return f"<PerReplica of {len(self._parts)} values, each on its own host>"


def with_stand_ins(own: list[Any]) -> list[Any]:
    """An element for each replica of the system, from those of this host's."""
    if not executing_eagerly():
        return own * host_count()
    # All hosts must trace a function for the same shapes.
    tensors = nest.flatten(own, expand_composites=True)
    sizes = np.array([size for x in tensors for size in x.shape.as_list()], np.int64)
    elements = []
    for row in _from_each_host(sizes).numpy():
        shapes = np.split(row, np.cumsum([x.shape.rank for x in tensors])[:-1])
        shaped = [_shaped(x, shape.tolist()) for x, shape in zip(tensors, shapes, strict=True)]
        elements += nest.pack_sequence_as(own, shaped, expand_composites=True)
    return elements


def _shaped(x: Tensor, shape: list[int]) -> Tensor:
    if x.shape.as_list() == shape:
        return x
    blank = b"" if x.dtype.name == "string" else 0
    return convert_to_tensor(np.full(shape, blank, x.dtype.as_numpy_dtype), x.dtype)
