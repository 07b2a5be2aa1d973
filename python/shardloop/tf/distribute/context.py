"""Which strategy is in force, and what a replica can ask of the others."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import IndexedSlices, Tensor, convert_to_tensor, nest, op
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.graph import get_default_graph

if TYPE_CHECKING:
    from shardloop.tf.distribute.strategy import Strategy


@export("distribute.ReduceOp")
class ReduceOp(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(reduce_op: Any) -> ReduceOp:
    return ReduceOp(reduce_op.upper() if isinstance(reduce_op, str) else reduce_op)


class Frame(NamedTuple):
    """An entry of a thread's stack of strategies."""

    strategy: Strategy
    # None for a scope, which is inside a replica just if the graph being built is.
    in_replica: bool | None = None


@export("distribute.get_strategy")
def get_strategy() -> Strategy:
    if stacks.strategies:
        frame: Frame = stacks.strategies[-1]
        return frame.strategy
    from shardloop.tf.distribute.strategy import default_strategy

    return default_strategy


@export("distribute.has_strategy")
def has_strategy() -> bool:
    return bool(stacks.strategies)


def in_replica() -> bool:
    """Whether this is a replica of a strategy other than the default one."""
    if not stacks.strategies:
        return False
    known = stacks.strategies[-1].in_replica
    return bool(_core.region_replicas(get_default_graph()) if known is None else known)


@export("distribute.in_cross_replica_context")
def in_cross_replica_context() -> bool:
    return has_strategy() and not in_replica()


@export("distribute.get_replica_context")
def get_replica_context() -> ReplicaContext | None:
    return None if in_cross_replica_context() else ReplicaContext(get_strategy())


def _each(value: Tensor) -> list[Tensor]:
    if not _core.region_replicas(value.graph):
        return [value]
    return _core.from_each_replica(value.graph, value)


def all_reduce(reduce_op: Any, value: Any) -> Any:
    """The sum or mean over the replicas being built. IndexedSlices stay sparse."""
    replicas = _core.region_replicas(get_default_graph()) or 1
    mean = as_reduce_op(reduce_op) is ReduceOp.MEAN
    if value is None or replicas == 1:
        return value
    if isinstance(value, IndexedSlices):
        rows, indices = (op("ConcatV2", *_each(x), 0) for x in (value.values, value.indices))
        return IndexedSlices(rows / replicas if mean else rows, indices, value.dense_shape)
    value = convert_to_tensor(value)
    total = _core.cross_replica_sum(value.graph, value, [], None)
    return total / replicas if mean else total


@export("distribute.ReplicaContext")
class ReplicaContext:
    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        return op("XlaReplicaId")

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        return nest.map_structure(lambda leaf: all_reduce(reduce_op, leaf), value)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Every replica's `value`, joined along `axis`."""
        return nest.map_structure(
            lambda leaf: op("ConcatV2", *_each(convert_to_tensor(leaf)), axis), value
        )

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """As on a TPU, `merge_fn` runs on each replica, and its reductions are collective."""
        with pushed(stacks.strategies, Frame(self.strategy, in_replica=False)):
            return merge_fn(self.strategy, *args, **(kwargs or {}))


@export("distribute.InputContext")
@dataclasses.dataclass(frozen=True)
class InputContext:
    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync != 0:
            raise ValueError(
                f"a global batch of {global_batch_size} does not divide among "
                f"{self.num_replicas_in_sync} replicas"
            )
        return global_batch_size // self.num_replicas_in_sync


@export("distribute.experimental.ValueContext")
@dataclasses.dataclass(frozen=True)
class ValueContext:
    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


@export("distribute.RunOptions", "distribute.InputOptions")
class Options:
    """They steer TensorFlow's padding and prefetching, and change no result here."""

    def __init__(self, *args: Any, **options: Any) -> None:
        mode = options.get("experimental_replication_mode")
        if mode is not None:
            raise NotImplementedError("each host has one input pipeline, so no replication mode")
        vars(self).update(options)
