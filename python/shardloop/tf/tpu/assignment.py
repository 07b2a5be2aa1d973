"""Which cores each replica has, and inputs that are divided among them."""

import enum
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.framework import Operation, Tensor, convert_to_tensor, get_default_graph, op
from shardloop.tf.tpu.queues import InfeedQueue
from shardloop.tf.tpu.system import Topology

mirror("python.tpu.device_assignment", "contrib.tpu")
mirror("contrib.tpu.python.tpu.device_assignment", "contrib.tpu")
export("python.tpu.device_assignment.SINGLE_CORE_ASSIGNMENT")([[[0, 0, 0, 0]]])


@export("tpu.experimental.DeviceOrderMode", "contrib.tpu.DeviceOrderMode")
class DeviceOrderMode(enum.IntEnum):
    AUTO = 0
    RING = 1
    MESH = 2


@export("tpu.experimental.DeviceAssignment", "contrib.tpu.DeviceAssignment")
class DeviceAssignment:
    """`core_assignment[replica, logical_core]` is a place in the topology's mesh."""

    def __init__(self, topology: Topology, core_assignment: Any) -> None:
        if not isinstance(topology, Topology):
            raise ValueError(f"topology must be a Topology object, not {topology!r}")
        places = np.asarray(core_assignment, np.int32)
        if places.ndim != 3 or places.shape[2] != topology.mesh_rank:
            raise ValueError(
                f"core_assignment must have rank 3 and shape [replicas, cores, "
                f"{topology.mesh_rank}], not {places.shape}"
            )
        self.topology, self.core_assignment = topology, places
        self.num_replicas: int = places.shape[0]
        self.num_cores_per_replica: int = places.shape[1]

    @classmethod
    def build(cls, *args: Any, **kwargs: Any) -> "DeviceAssignment":
        return device_assignment(*args, **kwargs)

    def coordinates(self, replica: int, logical_core: int) -> tuple[int, ...]:
        return tuple(self.core_assignment[replica, logical_core])

    def _task(self, replica: int, logical_core: int) -> int:
        return self.topology.task_ordinal_at_coordinates(self.coordinates(replica, logical_core))

    def lookup_replicas(self, task_id: int, logical_core: int) -> list[int]:
        replicas = range(self.num_replicas if 0 <= logical_core < self.num_cores_per_replica else 0)
        found = [replica for replica in replicas if self._task(replica, logical_core) == task_id]
        if not found:
            raise ValueError(f"no replica has its core {logical_core} in task {task_id}")
        return found

    def tpu_ordinal(self, replica: int = 0, logical_core: int = 0) -> int:
        place = self.coordinates(replica, logical_core)
        return self.topology.tpu_device_ordinal_at_coordinates(place)

    def host_device(self, replica: int = 0, logical_core: int = 0, job: str | None = None) -> str:
        place = self.coordinates(replica, logical_core)
        return self.topology.cpu_device_name_at_coordinates(place, job)

    def tpu_device(self, replica: int = 0, logical_core: int = 0, job: str | None = None) -> str:
        place = self.coordinates(replica, logical_core)
        return self.topology.tpu_device_name_at_coordinates(place, job)

    def _cores(self) -> list[list[int]]:
        """As C++ numbers them."""
        each = self.topology.num_tpus_per_task
        return [
            [
                self._task(replica, core) * each + self.tpu_ordinal(replica, core)
                for core in range(self.num_cores_per_replica)
            ]
            for replica in range(self.num_replicas)
        ]


def _sizes(given: Any) -> list[int]:
    return [] if given is None else [operator.index(size) for size in given]


@export("contrib.tpu.device_assignment")
def device_assignment(
    topology: Topology | bytes,
    computation_shape: Any = None,
    computation_stride: Any = None,
    num_replicas: int = 1,
    device_order_mode: DeviceOrderMode = DeviceOrderMode.AUTO,
) -> DeviceAssignment:
    """Cores share memory here, so no order of replicas is faster than another."""
    if isinstance(topology, bytes):
        topology = Topology(topology)
    if not isinstance(topology, Topology):
        raise ValueError(f"topology must be a Topology object, not {topology!r}")
    shape, stride = _sizes(computation_shape), _sizes(computation_stride)
    cores = _core.assign_cores(
        get_default_graph(), topology.serialized(), operator.index(num_replicas), shape, stride
    )
    places = topology.device_coordinates.reshape(-1, topology.mesh_rank)
    return DeviceAssignment(topology, places[np.array(cores)])


def default_assignment(num_replicas: int, cores_per_replica: int) -> DeviceAssignment:
    """Each replica takes the next cores of a system that they fill."""
    topology = Topology(_core.topology_of(get_default_graph(), num_replicas * cores_per_replica))
    shape = num_replicas, cores_per_replica, topology.mesh_rank
    return DeviceAssignment(topology, topology.device_coordinates.reshape(shape))


@export("python.tpu.tpu_feed.partition_or_replicate_on_host")
def partition_or_replicate_on_host(tensor: Any, dims: Any) -> Iterable[Tensor]:
    tensor = convert_to_tensor(tensor)
    if dims is None:
        return itertools.repeat(tensor)
    return _core.parts_of(tensor.graph, tensor, _sizes(dims))


@export(
    "python.tpu.tpu_feed._PartitionedInfeedQueue",
    "contrib.tpu.python.tpu.tpu_feed._PartitionedInfeedQueue",
)
class PartitionedInfeedQueue(InfeedQueue):
    """An infeed whose items each replica divides among its cores."""

    def __init__(
        self,
        number_of_tuple_elements: int,
        device_assignment: DeviceAssignment,
        host_id: int,
        input_partition_dims: Any = None,
        tuple_types: Any = None,
        tuple_shapes: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(number_of_tuple_elements, tuple_types, tuple_shapes, name=name)
        self._assignment, self._host = device_assignment, host_id
        self._ways = input_partition_dims or [None] * number_of_tuple_elements

    def _is_cut(self, dims: Any) -> bool:
        parts, cores = math.prod(_sizes(dims)), self._assignment.num_cores_per_replica
        if parts not in (1, cores):
            raise ValueError(
                f"the product of the partition dims {dims} should equal num_cores_per_replica, "
                f"{cores}"
            )
        return parts > 1

    def _check_dims_and_partition_or_replicate_on_host(
        self, tensor: Any, dims: Any
    ) -> Iterable[Tensor]:
        if dims is not None and not self._is_cut(dims):
            return [convert_to_tensor(tensor)]
        return partition_or_replicate_on_host(tensor, dims)

    def generate_dequeue_op(self, tpu_device: int | None = 0) -> list[Tensor]:
        pairs = zip(super().generate_dequeue_op(), self._ways, strict=True)
        return [op("XlaSharding", x, ways=_sizes(w)) if self._is_cut(w) else x for x, w in pairs]

    def generate_enqueue_ops(  # type: ignore[override]
        self, sharded_inputs: Sequence[Sequence[Any]]
    ) -> list[Operation]:
        replicas = self._assignment.lookup_replicas(self._host, 0)
        return super().generate_enqueue_ops(
            sharded_inputs,
            lambda shard: self._assignment.tpu_ordinal(replicas[shard]),
            lambda shard: self._assignment.host_device(replicas[shard]),
        )
