"""The local system, which stands in for any TPU. Nothing here opens a connection."""

import os
from collections.abc import MutableMapping
from typing import Any, NamedTuple, Self

from shardloop.exports import export
from shardloop.hosts import host_count, host_index
from shardloop.settings import TPU_ADDRESS, settings
from shardloop.tf.framework.errors import UnimplementedError
from shardloop.tf.train.cluster_spec import ClusterSpec

_TPU_PORT = ":8470"
# By the target of each of this process's servers, the engine that it keeps for each graph.
servers: dict[str, MutableMapping[Any, Any]] = {}
# By target, the cluster of each of this process's servers that is in one.
clusters: dict[str, ClusterSpec] = {}


def is_tpu_target(target: str) -> bool:
    address = target.removeprefix("grpc://")
    named = (os.environ.get(key, "") for key in ("TPU_NAME", "COLAB_TPU_ADDR"))
    return bool(address) and (
        address.endswith(_TPU_PORT) or address in (name.removeprefix("grpc://") for name in named)
    )


def expect_local(target: str) -> None:
    if target not in ("", "local", *servers, *clusters) and not is_tpu_target(target):
        raise UnimplementedError(
            None,
            None,
            f"the target '{target}' is neither a tf.train.Server of this process nor a TPU's "
            f"address, such as grpc://{TPU_ADDRESS}; a session reaches other machines only through "
            "its own task's server",
        )


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int

    @property
    def memory_limit(self) -> int:
        return self.memory_limit_bytes

    def __repr__(self) -> str:
        return f"_DeviceAttributes({self.name}, {self.device_type}, {self.memory_limit_bytes})"


def list_devices(target: str = "") -> list[DeviceAttributes]:
    """Each host and its virtual cores, which share the machine's memory; or a cluster's tasks."""
    job = "tpu_worker" if is_tpu_target(target) else "localhost"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if cluster := clusters.get(target):
        return [
            DeviceAttributes(f"/job:{name}/replica:0/task:{task}/device:CPU:0", "CPU", memory)
            for name in cluster.jobs
            for task in cluster.task_indices(name)
        ]
    cores = range(settings.cores // host_count())
    devices = [("CPU", 0), *(("TPU", core) for core in cores), ("TPU_SYSTEM", 0)]
    return [
        DeviceAttributes(f"/job:{job}/replica:0/task:{task}/device:{kind}:{index}", kind, memory)
        for task in range(host_count())
        for kind, index in devices
    ]


@export("python.client.device_lib.list_local_devices")
def list_local_devices(session_config: Any = None) -> list[DeviceAttributes]:
    own = f"/job:localhost/replica:0/task:{host_index()}/"
    found = (device for device in list_devices() if device.name.startswith(own))
    return [device._replace(name=device.name[len(own) - 1 :]) for device in found]


@export(
    "distribute.cluster_resolver.TPUClusterResolver",
    "contrib.cluster_resolver.TPUClusterResolver",
    "python.distribute.cluster_resolver.TPUClusterResolver",
    "python.distribute.cluster_resolver.tpu_cluster_resolver.TPUClusterResolver",
)
class TPUClusterResolver:
    """Resolves every TPU, whatever its name, zone and project, to the local system."""

    environment = ""

    def __init__(
        self,
        tpu: Any = None,
        zone: Any = None,
        project: Any = None,
        job_name: str = "worker",
        coordinator_name: Any = None,
        coordinator_address: Any = None,
        credentials: Any = "default",
        service: Any = None,
        discovery_url: Any = None,
    ) -> None:
        if isinstance(tpu, list):
            if len(tpu) != 1:
                raise NotImplementedError(f"a resolver takes one TPU, not {len(tpu)}")
            tpu = tpu[0]
        name = tpu.decode() if isinstance(tpu, bytes) else tpu or ""
        given = name.startswith("grpc://") and is_tpu_target(name)
        self._master = name if given else f"grpc://{TPU_ADDRESS}"
        self.task_type = job_name
        self.task_id = 0

    @classmethod
    def connect(cls, tpu: Any = None, zone: Any = None, project: Any = None) -> Self:
        return cls(tpu, zone, project)

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        return self._master

    get_master = master

    def get_job_name(self) -> str:
        return self.task_type

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec({self.task_type: [self._master.removeprefix("grpc://")]})

    def num_accelerators(
        self, task_type: Any = None, task_id: Any = None, config_proto: Any = None
    ) -> dict[str, int]:
        return {"TPU": settings.cores // host_count()}
