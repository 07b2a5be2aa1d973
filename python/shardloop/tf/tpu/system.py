"""Starting and stopping the system of cores, and its topology."""

from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Operation, Tensor, add_op, get_default_graph, op
from shardloop.tf.framework.eager import eager_mode
from shardloop.tf.framework.function import Function
from shardloop.tf.tpu.calling import refuse, spellings


@spellings("initialize_system")
def initialize_system(
    embedding_config: Any = None,
    job: str | None = None,
    compilation_failure_closes_chips: bool = True,
    tpu_cancellation_closes_chips: bool | None = None,
) -> Tensor:
    """Running it empties and reopens the queues, and gives a serialised Topology."""
    refuse(embedding_config=embedding_config)
    return op("ConfigureDistributedTPU")


@spellings("shutdown_system")
def shutdown_system(job: str | None = None) -> Operation:
    return add_op("ShutdownDistributedTPU")


@export("tpu.experimental.initialize_tpu_system", "contrib.distribute.initialize_tpu_system")
def initialize_tpu_system(cluster_resolver: Any = None) -> "Topology":
    """The local system needs no starting, so this just gives its topology."""
    with eager_mode():
        # A function has a session, which knows the number of cores.
        configure = Function(initialize_system).get_concrete_function()
        return Topology(configure._traced.call([])[0].numpy())


@export("tpu.experimental.shutdown_tpu_system")
def shutdown_tpu_system(cluster_resolver: Any = None) -> None:
    """The local system needs no stopping."""


@spellings("core")
def core(num: int) -> str:
    """The name of a replica's own core, for `tf.device`."""
    return f"device:TPU_REPLICATED_CORE:{num}"


@export("tpu.experimental.Topology", "contrib.tpu.Topology")
class Topology:
    """Where each task's cores lie in a mesh, whose axes are x, y, z and the core of a chip."""

    def __init__(
        self,
        serialized: bytes | None = None,
        mesh_shape: Any = None,
        device_coordinates: Any = None,
    ) -> None:
        graph = get_default_graph()
        if not serialized:
            given = np.asarray(device_coordinates, np.int32)
            if given.ndim != 3:
                raise ValueError(f"device_coordinates must be [task, device, axis]: {given.shape}")
            mesh = np.asarray(mesh_shape, np.int32).reshape(-1).tolist()
            tasks, devices, _ = given.shape
            serialized = _core.serialize_topology(
                graph, mesh, tasks, devices, given.ravel().tolist()
            )
        self._serialized = bytes(serialized)
        mesh, self.num_tasks, self.num_tpus_per_task, flat = _core.parse_topology(
            graph, self._serialized
        )
        self.mesh_shape = np.array(mesh, np.int32)
        self.mesh_rank = len(mesh)
        shape = self.num_tasks, self.num_tpus_per_task, self.mesh_rank
        self.device_coordinates = np.array(flat, np.int32).reshape(shape)

    def serialized(self) -> bytes:
        return self._serialized

    def _at(self, device_coordinates: Any) -> list[int]:
        """The task and device there, or -1 for both."""
        found = np.argwhere((self.device_coordinates == device_coordinates).all(axis=2))
        return found[0].tolist() if len(found) else [-1, -1]

    def task_ordinal_at_coordinates(self, device_coordinates: Any) -> int:
        return self._at(device_coordinates)[0]

    def tpu_device_ordinal_at_coordinates(self, device_coordinates: Any) -> int:
        return self._at(device_coordinates)[1]

    def _task_name(self, device_coordinates: Any, job: str | None) -> str:
        return f"{f'/job:{job}' if job else ''}/task:{self._at(device_coordinates)[0]}"

    def cpu_device_name_at_coordinates(
        self, device_coordinates: Any, job: str | None = None
    ) -> str:
        return f"{self._task_name(device_coordinates, job)}/device:CPU:0"

    def tpu_device_name_at_coordinates(
        self, device_coordinates: Any, job: str | None = None
    ) -> str:
        device = self._at(device_coordinates)[1]
        return f"{self._task_name(device_coordinates, job)}/device:TPU:{device}"
