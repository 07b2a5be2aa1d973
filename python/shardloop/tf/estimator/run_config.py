"""RunConfig, and what it reads from the environment's TF_CONFIG."""

import copy
import json
import os
from collections.abc import Callable
from typing import Any, Self

from shardloop.exports import export
from shardloop.tf.client.config import ConfigProto
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.train.cluster_spec import ClusterSpec

_UNSET: Any = object()
_BOTH_INTERVALS = "`save_checkpoints_steps` and `save_checkpoints_secs` cannot be both set."

_ANYTHING = (lambda value: True, "")
_NOT_NEGATIVE = (lambda value: value >= 0, "should be >= 0")
_POSITIVE = (lambda value: value > 0, "should be > 0")
_INTEGER = (lambda value: isinstance(value, int), "must be integer")
# The fields that `replace` takes, and what each must be unless it is None.
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "model_dir": (bool, "should be non-empty"),
    "tf_random_seed": _INTEGER,
    "save_summary_steps": _NOT_NEGATIVE,
    "save_checkpoints_steps": _NOT_NEGATIVE,
    "save_checkpoints_secs": _NOT_NEGATIVE,
    "session_config": (lambda value: isinstance(value, ConfigProto), "must be a ConfigProto"),
    "keep_checkpoint_max": _NOT_NEGATIVE,
    "keep_checkpoint_every_n_hours": _POSITIVE,
    "log_step_count_steps": _POSITIVE,
    "train_distribute": _ANYTHING,
    "device_fn": (callable, "must be callable"),
    "protocol": (("grpc", "grpc+verbs").__contains__, "should be grpc or grpc+verbs"),
    "eval_distribute": _ANYTHING,
    "experimental_distribute": _ANYTHING,
    "experimental_max_worker_delay_secs": _INTEGER,
    "session_creation_timeout_secs": _POSITIVE,
    "checkpoint_save_graph_def": _ANYTHING,
}
_TASK_FIELDS = """cluster_spec evaluation_master global_id_in_cluster is_chief master
    num_ps_replicas num_worker_replicas service task_id task_type""".split()  # noqa: SIM905


@export(f"{ROOT}.run_config.TaskType")
class TaskType:
    MASTER = "master"
    PS = "ps"
    WORKER = "worker"
    CHIEF = "chief"
    EVALUATOR = "evaluator"


def tf_config() -> dict[str, Any]:
    try:
        found = json.loads(os.environ.get("TF_CONFIG") or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"TF_CONFIG is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"TF_CONFIG must be a JSON object, not {found!r}")
    for key in ("service", "task"):
        if not isinstance(found.get(key, {}), dict):
            raise TypeError(f'If "{key}" is set in TF_CONFIG, it must be a dict.')
    if isinstance(index := found.get("task", {}).get("index"), float) and not index.is_integer():
        raise ValueError(f"TF_CONFIG's task index must be a whole number, not {index}")
    return found


def path_text(path: Any) -> Any:
    return None if path is None else os.fsdecode(path)


def _lone_task(given: dict[str, Any]) -> dict[str, Any]:
    task = given.get("task", {})
    if task.get("type", TaskType.WORKER) != TaskType.WORKER:
        raise ValueError('If "cluster" is not set in TF_CONFIG, task type must be WORKER.')
    if int(task.get("index", 0)) != 0:
        raise ValueError('If "cluster" is not set in TF_CONFIG, task index must be 0.')
    return {
        "cluster_spec": ClusterSpec({}),
        "task_type": TaskType.WORKER,
        "task_id": 0,
        "global_id_in_cluster": 0,
        "is_chief": True,
        "master": given.get("session_master", ""),
        "evaluation_master": given.get("eval_session_master", ""),
        "num_ps_replicas": 0,
        "num_worker_replicas": 1,
    }


def _task_in_cluster(given: dict[str, Any]) -> dict[str, Any]:
    cluster, task = ClusterSpec(given["cluster"]), given.get("task", {})
    sizes = {job: cluster.num_tasks(job) for job in cluster.jobs}
    chief = TaskType.MASTER if TaskType.MASTER in sizes else TaskType.CHIEF
    if sizes.get(TaskType.MASTER, 0) + sizes.get(TaskType.CHIEF, 0) != 1:
        raise ValueError(f'The "cluster" in TF_CONFIG must have one "{chief}" node, and only one.')
    for field in ("type", "index"):
        if task.get(field) in (None, ""):
            raise ValueError(f'If "cluster" is set in TF_CONFIG, task {field} must be set.')
    kind, index = task["type"], int(task["index"])
    if kind == TaskType.EVALUATOR and index >= 0:
        # It stands outside the cluster.
        return _lone_task({**given, "task": {}, "session_master": ""}) | {
            "task_type": kind,
            "task_id": index,
            "global_id_in_cluster": None,
            "is_chief": False,
            "num_worker_replicas": 0,
        }
    if not 0 <= index < sizes.get(kind, 0):
        raise ValueError(f"TF_CONFIG's task {kind}:{index} is not in its cluster, {cluster}")
    order = sorted(sizes, key=lambda job: (job != chief, job == TaskType.PS, job))
    address = "" if sum(sizes.values()) == 1 else f"grpc://{cluster.task_address(kind, index)}"
    return {
        "cluster_spec": cluster,
        "task_type": kind,
        "task_id": index,
        "global_id_in_cluster": sum(sizes[job] for job in order[: order.index(kind)]) + index,
        "is_chief": kind == chief,
        "master": given.get("session_master", address),
        "evaluation_master": "",
        "num_ps_replicas": sizes.get(TaskType.PS, 0),
        "num_worker_replicas": sizes.get(TaskType.WORKER, 0) + 1,
    }


@export("estimator.RunConfig")
class RunConfig:
    """Each argument is also a read-only attribute, as is this task's place in TF_CONFIG."""

    def __init__(
        self,
        model_dir: Any = None,
        tf_random_seed: int | None = None,
        save_summary_steps: Any = 100,
        save_checkpoints_steps: Any = _UNSET,
        save_checkpoints_secs: Any = _UNSET,
        session_config: Any = None,
        keep_checkpoint_max: Any = 5,
        keep_checkpoint_every_n_hours: Any = 10000,
        log_step_count_steps: Any = 100,
        train_distribute: Any = None,
        device_fn: Any = None,
        protocol: str | None = None,
        eval_distribute: Any = None,
        experimental_distribute: Any = None,
        experimental_max_worker_delay_secs: int | None = None,
        session_creation_timeout_secs: Any = 7200,
        checkpoint_save_graph_def: bool = True,
    ) -> None:
        fields = {name: value for name, value in locals().items() if name in _RULES}
        if save_checkpoints_secs is _UNSET:
            fields["save_checkpoints_secs"] = 600 if save_checkpoints_steps is _UNSET else None
        if save_checkpoints_steps is _UNSET:
            fields["save_checkpoints_steps"] = None
        given = tf_config()
        if model_dir is None:
            fields["model_dir"] = given.get("model_dir")
        elif given.get("model_dir", path_text(model_dir)) != path_text(model_dir):
            raise ValueError(f"model_dir is {model_dir}, but {given['model_dir']} in TF_CONFIG")
        self._set(fields)
        task = _task_in_cluster(given) if given.get("cluster") else _lone_task(given)
        for name, value in {**task, "service": given.get("service")}.items():
            setattr(self, f"_{name}", value)

    def _set(self, fields: dict[str, Any]) -> None:
        intervals = ["save_checkpoints_steps", "save_checkpoints_secs"]
        chosen = [name for name in intervals if fields.get(name) is not None]
        if len(chosen) == 2:
            raise ValueError(_BOTH_INTERVALS)
        if chosen:
            fields = dict.fromkeys(intervals) | fields
        for name, value in fields.items():
            if name not in _RULES:
                raise ValueError(f"Replacing {name} is not supported; these are: {list(_RULES)}")
            holds, rule = _RULES[name]
            if value is not None and not holds(value):
                raise ValueError(f"{name} {rule}, but is {value!r}")
            setattr(self, f"_{name}", path_text(value) if name == "model_dir" else value)

    def replace(self, **kwargs: Any) -> Self:
        other = copy.deepcopy(self)
        other._set(kwargs)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only the session's options can be edited in place, so the rest is shared."""
        other = copy.copy(self)
        vars(other)["_session_config"] = copy.deepcopy(self.session_config, memo)
        return other

    def __getattr__(self, name: str) -> Any:
        if name not in _RULES and name not in _TASK_FIELDS:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return vars(self)[f"_{name}"]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _RULES or name in _TASK_FIELDS:
            raise AttributeError(f"{name} is read-only; use replace()")
        super().__setattr__(name, value)
