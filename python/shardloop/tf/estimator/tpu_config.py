"""The configuration of a TPUEstimator."""

from collections import namedtuple
from typing import Any, NamedTuple, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.client.config import ConfigProto
from shardloop.tf.estimator import run_config
from shardloop.tf.estimator.functions import check_positive_integer, whole_number
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.estimator.specs import tpu_spellings


@tpu_spellings("InputPipelineConfig")
class InputPipelineConfig:
    PER_SHARD_V1 = 1
    PER_HOST_V1 = 2
    PER_HOST_V2 = 3
    BROADCAST = 4
    SLICED = 5


@export(f"{ROOT}.tpu.util.IterationsPerLoopCounter")
class IterationsPerLoopCounter(NamedTuple):
    value: int
    unit: str


@export(f"{ROOT}.tpu.util.parse_iterations_per_loop")
def parse_iterations_per_loop(iterations_per_loop: Any) -> IterationsPerLoopCounter:
    options = TPUConfig(iterations_per_loop)._options()
    if options.seconds_per_loop:
        return IterationsPerLoopCounter(options.seconds_per_loop, "seconds")
    return IterationsPerLoopCounter(options.iterations_per_loop, "count")


_Fields = namedtuple(
    "_Fields",
    "iterations_per_loop num_shards num_cores_per_replica per_host_input_for_training "
    "tpu_job_name initial_infeed_sleep_secs input_partition_dims "
    "eval_training_input_configuration experimental_host_call_every_n_steps "
    "experimental_allow_per_host_v2_parallel_get_next experimental_feed_hook",
)


@tpu_spellings("TPUConfig")
class TPUConfig(_Fields):
    """There is no device to wait for, and batches always reach the replicas in order."""

    def __new__(
        cls,
        iterations_per_loop: Any = 2,
        num_shards: Any = None,
        num_cores_per_replica: Any = None,
        per_host_input_for_training: Any = True,
        tpu_job_name: str | None = None,
        initial_infeed_sleep_secs: Any = None,
        input_partition_dims: Any = None,
        eval_training_input_configuration: Any = InputPipelineConfig.PER_HOST_V1,
        experimental_host_call_every_n_steps: Any = 1,
        experimental_allow_per_host_v2_parallel_get_next: bool = False,
        experimental_feed_hook: Any = None,
    ) -> Self:
        modes = InputPipelineConfig
        if isinstance(per_host_input_for_training, bool):
            per_host_input_for_training = modes.PER_SHARD_V1 + per_host_input_for_training
        if input_partition_dims is not None and len(input_partition_dims) not in (1, 2):
            raise ValueError("input_partition_dims must be a list/tuple with one or two elements.")
        if eval_training_input_configuration not in (modes.PER_HOST_V1, modes.SLICED):
            raise ValueError(
                "eval_training_input_configuration must be PER_HOST_V1 or SLICED; "
                f"got {eval_training_input_configuration}"
            )
        if initial_infeed_sleep_secs:
            check_positive_integer(initial_infeed_sleep_secs, "initial_infeed_sleep_secs")
        if experimental_feed_hook is not None:
            raise NotImplementedError("experimental_feed_hook is not supported")
        self = super().__new__(
            cls,
            iterations_per_loop,
            num_shards,
            num_cores_per_replica,
            per_host_input_for_training,
            tpu_job_name or run_config.tf_config().get("service", {}).get("tpu_worker_job_name"),
            initial_infeed_sleep_secs,
            input_partition_dims,
            eval_training_input_configuration,
            experimental_host_call_every_n_steps,
            experimental_allow_per_host_v2_parallel_get_next,
            experimental_feed_hook,
        )
        self._options()
        return self

    def _options(self, eval_on_tpu: bool = True) -> _core.ReplicaOptions:
        """C++ checks them."""
        return _core.ReplicaOptions(
            str(self.iterations_per_loop),
            whole_number(self.per_host_input_for_training, "per_host_input_for_training"),
            self.eval_training_input_configuration == InputPipelineConfig.SLICED,
            bool(eval_on_tpu),
            whole_number(self.num_shards, "num_shards"),
            whole_number(self.num_cores_per_replica, "num_cores_per_replica"),
            whole_number(self.experimental_host_call_every_n_steps, "the host call's interval"),
            self.input_partition_dims is not None,
        )


@tpu_spellings("RunConfig")
class RunConfig(run_config.RunConfig):
    def __init__(
        self,
        tpu_config: TPUConfig | None = None,
        evaluation_master: str | None = None,
        master: str | None = None,
        cluster: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._tpu_config, self._cluster = tpu_config or TPUConfig(), cluster
        if cluster is not None:
            if master is not None:
                raise ValueError("Both master and cluster are set.")
            master = cluster.master()
            self._cluster_spec = cluster.cluster_spec()
            if self.session_config is None:
                self._session_config = ConfigProto(
                    allow_soft_placement=True, isolate_session_state=True
                )
        if master is not None:
            self._master = master
        if evaluation_master is not None:
            self._evaluation_master = evaluation_master
        elif not self.evaluation_master and self.task_type != run_config.TaskType.EVALUATOR:
            self._evaluation_master = self.master

    @property
    def tpu_config(self) -> TPUConfig:
        return self._tpu_config

    @property
    def cluster(self) -> Any:
        return self._cluster

    def replace(self, **kwargs: Any) -> Self:
        tpu_config = kwargs.pop("tpu_config", self._tpu_config)
        other = super().replace(**kwargs)
        other._tpu_config = tpu_config
        return other
