"""An Estimator's part in the cluster that TF_CONFIG describes."""

from typing import Any

from shardloop.tf.client import system
from shardloop.tf.estimator.run_config import RunConfig
from shardloop.tf.train.server import Server, replica_device_setter


def start_server(config: RunConfig) -> None:
    """Unless this task is alone, or the program has started its server already."""
    alone = config.num_worker_replicas + config.num_ps_replicas <= 1
    if not alone and config.master not in system.clusters:
        Server(config.cluster_spec, config.task_type, config.task_id, config.protocol)


def device_function(config: RunConfig) -> Any:
    """What places the ops of training, or None."""
    worker = f"/job:{config.task_type}/task:{config.task_id}"
    return config.device_fn or replica_device_setter(config.num_ps_replicas, worker_device=worker)
