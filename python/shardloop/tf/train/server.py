"""A task of a cluster, and the choice of the task that keeps each variable."""

import atexit
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.client import system
from shardloop.tf.framework import Operation
from shardloop.tf.framework.devices import VARIABLE_OPS, DeviceSpec
from shardloop.tf.train.cluster_spec import ClusterSpec

_numbers = itertools.count(1)
# As in TensorFlow, a server outlives the object that started it.
_running: dict[str, _core.Server] = {}
atexit.register(_running.clear)


class ServerDef(NamedTuple):
    job_name: str = "localhost"
    task_index: int = 0
    protocol: str = "grpc"


def _the_only(given: Any, choices: list[Any], name: str) -> Any:
    if given is not None:
        return given
    if len(choices) != 1:
        raise ValueError(f"Must specify an explicit `{name}`: the cluster has {choices}")
    return choices[0]


@export("distribute.Server", v1=["train.Server"])
class Server:
    """Keeps variables for the sessions of all the cluster's tasks, until the process ends."""

    server_def = ServerDef()
    _target: str | None = None

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        if protocol not in (None, "grpc"):
            raise NotImplementedError(f"the only protocol is 'grpc', not {protocol!r}")
        self._cluster = cluster = ClusterSpec(server_or_cluster_def)
        job = _the_only(job_name, cluster.jobs, "job_name")
        index = int(_the_only(task_index, cluster.task_indices(job), "task_index"))
        self._address = cluster.task_address(job, index)
        self.server_def = ServerDef(job, index)
        if start:
            self.start()

    @classmethod
    def create_local_server(cls, config: Any = None, start: bool = True) -> Self:
        """It opens no port. Sessions on its target share variables if they share a graph."""
        self = object.__new__(cls)
        self._target = f"grpc://local-server-{next(_numbers)}.invalid"
        system.servers[self._target] = weakref.WeakKeyDictionary()
        return self

    @property
    def target(self) -> str:
        return self._target or f"grpc://{self._address}"

    def start(self) -> None:
        if self._target is not None:
            return
        cluster, (job, index, _) = self._cluster, self.server_def
        addresses = {name: [a or "" for a in cluster.job_tasks(name)] for name in cluster.jobs}
        server = _core.Server(addresses, job, index)
        self._target = server.target
        _running[server.target], system.clusters[server.target] = server, cluster

    def join(self) -> None:
        """Waits for a signal."""
        if self.target in _running:
            _running[self.target].join()
        else:
            threading.Event().wait()


@export(v1=["train.replica_device_setter"])
def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str | None = "/job:ps",
    worker_device: str | None = "/job:worker",
    merge_devices: bool = True,
    cluster: Any = None,
    ps_ops: Iterable[str] | None = None,
    ps_strategy: Callable[[Operation], int] | None = None,
) -> Callable[[Operation], str] | None:
    """A function for `tf.device` that deals variables out to the parameter servers, if any."""
    servers = DeviceSpec.from_string(ps_device or "")
    worker = DeviceSpec.from_string(worker_device or "")
    if cluster is not None:
        ps_tasks = len(ClusterSpec(cluster).as_dict().get(servers.job or "", ()))
    if not ps_tasks:
        return None
    turns = itertools.cycle(range(ps_tasks))
    choose = (lambda _: next(turns)) if ps_strategy is None else ps_strategy
    if not callable(choose):
        raise TypeError("ps_strategy must be callable")
    kept = VARIABLE_OPS if ps_ops is None else frozenset(ps_ops)

    def place(op: Operation) -> str:
        if op.device and not merge_devices:
            return op.device
        asked, default = DeviceSpec.from_string(op.device), worker
        if ps_device and op.type in kept:
            dealt = servers.job and asked.job in (None, servers.job)
            default = servers.replace(task=choose(op)) if dealt else servers
        return default.make_merged_spec(asked).to_string()

    return place
