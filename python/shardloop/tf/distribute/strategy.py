"""The strategies. They differ only in their number of replicas."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import host_count, host_index
from shardloop.settings import settings
from shardloop.tf.client.system import TPUClusterResolver
from shardloop.tf.distribute import context
from shardloop.tf.distribute.context import Frame, InputContext, ReduceOp, ValueContext
from shardloop.tf.distribute.inputs import DistributedDataset
from shardloop.tf.distribute.replication import replicate
from shardloop.tf.distribute.values import Copies, PerReplica, regroup, select
from shardloop.tf.framework import IndexedSlices, Variable, convert_to_tensor, nest, op
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.eager import HOST
from shardloop.tf.framework.function import Function
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.tracing import Signature
from shardloop.tf.framework.variables import EagerVariable, VariableSynchronization


@export("distribute.Strategy")
class Strategy:
    """Runs a function on each of its replicas. Variables are stored once, for all of them."""

    cluster_resolver: Any = None

    def __init__(self, devices: list[str]) -> None:
        if not 1 <= len(devices) <= settings.cores:
            raise ValueError(
                f"a strategy needs 1 to {settings.cores} replicas, which is how many cores there "
                f"are, not {len(devices)}"
            )
        self.num_replicas_in_sync = len(devices)
        # Each host runs a lone replica by itself.
        self._hosts = host_count() if len(devices) > 1 else 1
        if len(devices) % self._hosts != 0:
            raise ValueError(f"{len(devices)} replicas cannot be spread over {self._hosts} hosts")
        self.extended = StrategyExtended(self, tuple(devices))
        self._on_read: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @contextmanager
    def scope(self) -> Iterator[Strategy]:
        if context.has_strategy() and context.get_strategy() is not self:
            raise RuntimeError(f"Mixing different strategies: {context.get_strategy()} is in force")
        frame = stacks.strategies[-1] if stacks.strategies else Frame(self)
        with pushed(stacks.strategies, frame):
            yield self

    def _adopt(self, variable: Variable) -> None:
        """Is shown each variable that is created in its scope."""
        vars(variable)["distribute_strategy"] = self
        apart = variable.synchronization is VariableSynchronization.ON_READ
        if apart and self.num_replicas_in_sync > 1 and isinstance(variable, EagerVariable):
            variable._copies = Copies(variable, self.num_replicas_in_sync)
            self._on_read[variable._datum.identity] = variable

    def run(
        self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None
    ) -> Any:
        """Calls `fn` on each replica, with that replica's part of each PerReplica argument."""
        if not isinstance(args, (list, tuple)):
            raise ValueError(f"the arguments of run must be a list or tuple, not {args!r}")
        if context.in_replica():
            raise RuntimeError("strategy.run cannot be called inside a replica")
        arguments = tuple(args), kwargs or {}
        for leaf in nest.flatten(arguments):
            given = len(leaf._components()) if isinstance(leaf, PerReplica) else None
            if given not in (None, self.num_replicas_in_sync):
                raise ValueError(
                    f"there are {self.num_replicas_in_sync} replicas, but an argument has "
                    f"{given} values"
                )
        with self.scope():
            if self.num_replicas_in_sync == 1:
                args, kwargs = select(arguments, 0)
                return self._in_replica(fn)(*args, **kwargs)
            if not get_default_graph().is_eager:
                on_read = list(self._on_read.values())
                return replicate(
                    self._in_replica(fn), arguments, self.num_replicas_in_sync, on_read
                )
            signature = Signature(arguments)
            return self._traceable(fn)._trace_for(arguments, signature)(signature.tensors)

    experimental_run_v2 = run

    def _in_replica(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with pushed(stacks.strategies, Frame(self, in_replica=True)):
                return fn(*args, **kwargs)

        return call

    def _traceable(self, fn: Callable[..., Any]) -> Function:
        """A Python function may do something else each time, so only a `tf.function`, or what is
        called inside one, keeps its traces."""
        kept: dict[Any, Function] = stacks.loop_traces[-1] if stacks.loop_traces else {}
        if isinstance(fn, Function):
            kept = vars(fn).setdefault("_replicated", {})
        if (self, fn) not in kept:
            kept[self, fn] = Function(lambda *args, **kwargs: self.run(fn, args, kwargs))
            kept[self, fn].__name__ = getattr(fn, "__name__", "function")
        return kept[self, fn]

    def _each(self, value: Any) -> list[Any]:
        """Each replica's value of a leaf."""
        if isinstance(value, PerReplica):
            return list(value.values)
        if isinstance(value, EagerVariable) and value._copies is not None:
            return list(value._copies.each(value._copies.stacked(value)))
        return [value] * self.num_replicas_in_sync

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """One structure for each replica; or just `value`, if nothing in it belongs to them."""
        leaves = nest.flatten(value)
        if not any(
            isinstance(x, PerReplica) or self.extended.variable_created_in_scope(x) for x in leaves
        ):
            return (value,)
        rows = zip(*map(self._each, leaves), strict=True)
        return tuple(nest.pack_sequence_as(value, row) for row in rows)

    unwrap = experimental_local_results

    def reduce(self, reduce_op: Any, value: Any, axis: Any = None) -> Any:
        """Over the replicas, and over `axis` too if it is given. A mean over an axis weighs each
        row alike, whichever replica has it."""
        if context.in_replica():
            raise RuntimeError("inside a replica, use get_replica_context().all_reduce")
        mean = context.as_reduce_op(reduce_op) is ReduceOp.MEAN
        # `merge_call` stays inside the replicas.
        merging = bool(_core.region_replicas(get_default_graph()))

        def total(parts: list[Any]) -> Any:
            return context.all_reduce("SUM", parts[0]) if merging else op("AddN", *parts)

        def reduce_leaf(leaf: Any) -> Any:
            if leaf is None or (merging and axis is None):
                return context.all_reduce(reduce_op, leaf)
            parts = [leaf] if merging else self._each(leaf)
            if axis is None and all(isinstance(part, IndexedSlices) for part in parts):
                rows = op("ConcatV2", *[part.values for part in parts], 0)
                indices = op("ConcatV2", *[part.indices for part in parts], 0)
                return IndexedSlices(
                    rows / len(parts) if mean else rows, indices, parts[0].dense_shape
                )
            parts = [convert_to_tensor(part) for part in parts]
            if axis is None:
                return total(parts) / len(parts) if mean else total(parts)
            summed = total([op("Sum", part, axis) for part in parts])
            if not mean:
                return summed
            sizes = [[op("Shape", part)[each] for each in nest.as_list(axis)] for part in parts]
            count = total([op("Prod", own, 0) for own in sizes])
            return summed / op("Cast", count, DstT=summed.dtype)

        return nest.map_structure(reduce_leaf, value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along `axis`."""
        if context.in_replica():
            raise RuntimeError("inside a replica, use get_replica_context().all_gather")
        return nest.map_structure(
            lambda x: op("ConcatV2", *x.values, axis) if isinstance(x, PerReplica) else x, value
        )

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        replicas = self.num_replicas_in_sync
        return regroup([value_fn(ValueContext(index, replicas)) for index in range(replicas)])

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Each element is a global batch, which is split among the replicas."""
        return DistributedDataset(dataset, self, splits=True)

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """Each element is one replica's batch. Each host has a pipeline of its own."""
        hosts = self._hosts
        place = InputContext(hosts, host_index() % hosts, self.num_replicas_in_sync)
        return DistributedDataset(dataset_fn(place), self, splits=False)

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def __deepcopy__(self, memo: Any) -> Strategy:
        return self


@export("distribute.StrategyExtended")
class StrategyExtended:
    """What optimisers use inside `merge_call`."""

    def __init__(self, strategy: Strategy, devices: tuple[str, ...]) -> None:
        self._strategy = strategy
        self.worker_devices = self.parameter_devices = devices

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "distribute_strategy", None) is self._strategy

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        return self._strategy.reduce(reduce_op, value)

    def batch_reduce_to(
        self, reduce_op: Any, value_destination_pairs: Any, options: Any = None
    ) -> Any:
        return [self._strategy.reduce(reduce_op, value) for value, _ in value_destination_pairs]

    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        group: bool = True,
    ) -> Any:
        result = fn(var, *args, **(kwargs or {}))
        return result if group else [result]

    @contextmanager
    def colocate_vars_with(self, colocate_with_variable: Any) -> Iterator[None]:
        yield


class _DefaultStrategy(Strategy):
    """One replica, which is wherever the program is."""

    @contextmanager
    def scope(self) -> Iterator[Strategy]:
        if context.has_strategy():
            raise RuntimeError("the default strategy cannot be used inside another's scope")
        yield self

    def _in_replica(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset


default_strategy = _DefaultStrategy([HOST])


@export("distribute.OneDeviceStrategy", "contrib.distribute.OneDeviceStrategy")
class OneDeviceStrategy(Strategy):
    def __init__(self, device: str) -> None:
        super().__init__([device])


@export("distribute.MirroredStrategy")
class MirroredStrategy(Strategy):
    """One replica for each device named; by default one, as on any machine without a GPU."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        super().__init__([getattr(device, "name", device) for device in devices or [HOST]])


@export("contrib.distribute.MirroredStrategy")
class ContribMirroredStrategy(MirroredStrategy):
    """Can be given a number of GPUs in place of their names."""

    def __init__(
        self,
        devices: Any = None,
        num_gpus: int | None = None,
        num_gpus_per_worker: int | None = None,
        cross_device_ops: Any = None,
        auto_shard_dataset: bool = False,
        cross_tower_ops: Any = None,
    ) -> None:
        if sum(given is not None for given in (devices, num_gpus, num_gpus_per_worker)) > 1:
            raise ValueError("give only one of devices, num_gpus and num_gpus_per_worker")
        count = num_gpus or num_gpus_per_worker or 0
        super().__init__(devices or [f"/device:GPU:{index}" for index in range(count)])


@export(v2=["distribute.TPUStrategy"])
class TPUStrategy(Strategy):
    """One replica for each core, or as many as the device assignment has."""

    def __init__(
        self,
        tpu_cluster_resolver: Any = None,
        experimental_device_assignment: Any = None,
        experimental_spmd_xla_partitioning: bool = False,
    ) -> None:
        assignment = experimental_device_assignment
        replicas = settings.cores if assignment is None else assignment.num_replicas
        super().__init__([HOST.replace("CPU:0", f"TPU:{index}") for index in range(replicas)])
        self.cluster_resolver = tpu_cluster_resolver or TPUClusterResolver()


@export(v2=["distribute.experimental.TPUStrategy"])
class ExperimentalTPUStrategy(TPUStrategy):
    def __init__(self, tpu_cluster_resolver: Any = None, device_assignment: Any = None) -> None:
        super().__init__(tpu_cluster_resolver, device_assignment)


@export("contrib.distribute.TPUStrategy", v1=["distribute.experimental.TPUStrategy"])
class TPUStrategyV1(TPUStrategy):
    """`steps_per_run` says how often the host is visited, and changes no result."""

    def __init__(
        self,
        tpu_cluster_resolver: Any = None,
        steps_per_run: Any = None,
        device_assignment: Any = None,
    ) -> None:
        super().__init__(tpu_cluster_resolver, device_assignment)
        self.steps_per_run = steps_per_run or 1
