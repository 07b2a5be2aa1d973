"""`params['context']`."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.tpu.assignment import default_assignment


@export("contrib.tpu.TPUContext")
class TPUContext:
    """`call` is for an input_fn: its index, the replicas that it feeds, and its host."""

    def __init__(
        self, config: Any, plan: _core.ShardPlan, call: tuple[int, int, int] | None = None
    ) -> None:
        self._plan, self._call = plan, call
        self._parallel = config.tpu_config.num_cores_per_replica is not None
        remote = config.master not in ("", "local")
        job = config.tpu_config.tpu_job_name or ("tpu_worker" if remote else None)
        self._job = f"/job:{job}" if job else ""
        self.num_replicas: int = plan.replicas
        self.num_hosts: int = plan.hosts

    def __deepcopy__(self, memo: Any) -> "TPUContext":
        return self

    def _input_call(self) -> tuple[int, int, int]:
        if self._call is None:
            raise RuntimeError("This TPUContext instance must not be called from model_fn.")
        return self._call

    def current_input_fn_deployment(self) -> tuple[str, int, int, int]:
        """This call's device and index, the number of calls, and the replicas that it feeds."""
        index, replicas_fed, host = self._input_call()
        return self.tpu_host_placement_function(host), index, self._plan.calls, replicas_fed

    @property
    def current_host(self) -> int:
        return self._input_call()[2]

    @property
    def num_of_replicas_per_host(self) -> int:
        if self._parallel:
            raise ValueError("num_of_replicas_per_host is not supported for model_parallelism")
        return self.num_replicas // self.num_hosts

    @property
    def device_assignment(self) -> Any:
        if self._call is not None:
            raise RuntimeError("This TPUContext instance must not be called from input_fn.")
        if not self._parallel:
            return None
        return default_assignment(self.num_replicas, self._plan.cores_per_replica)

    def device_for_replica(self, replica_id: int) -> tuple[str, int]:
        """Its host's device, and the number there of its first core."""
        cores = self._plan.cores_per_replica
        host, core = divmod(replica_id * cores, self.num_replicas * cores // self.num_hosts)
        return f"{self._job}/task:{host}/device:CPU:0", core

    @property
    def tpu_host_placement_function(self) -> Callable[[int], str]:
        return lambda host_id: f"{self._job or '/replica:0'}/task:{host_id}/device:CPU:0"
