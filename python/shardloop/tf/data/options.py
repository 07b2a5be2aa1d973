"""`tf.data.Options`. They tune TensorFlow's pipelines, and none changes what elements may come."""

from __future__ import annotations

import copy
import enum
from typing import Any, ClassVar

from shardloop.exports import export


@export("data.experimental.AutoShardPolicy")
class AutoShardPolicy(enum.IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


@export("data.experimental.ExternalStatePolicy")
class ExternalStatePolicy(enum.Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


class _Group:
    """Has the attributes of `_NAMES`, which are None until set, and of `_GROUPS`; and no others."""

    _NAMES: ClassVar[str] = ""
    _GROUPS: ClassVar[dict[str, type[_Group]]] = {}
    _ALIASES: ClassVar[dict[str, str]] = {}

    def __getattr__(self, name: str) -> Any:
        if name in self._ALIASES:
            return getattr(self, self._ALIASES[name])
        if name in self._GROUPS:
            return vars(self).setdefault(name, self._GROUPS[name]())
        if name not in self._NAMES.split():
            raise AttributeError(f"{type(self).__name__} has no option '{name}'")
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)[self._ALIASES.get(name, name)] = value

    def merge(self, options: _Group) -> Any:
        """A copy, with whatever `options` sets."""
        merged = copy.deepcopy(self)
        for name, value in vars(options).items():
            if value is not None:
                setattr(
                    merged,
                    name,
                    getattr(self, name).merge(value) if name in self._GROUPS else value,
                )
        return merged


@export("data.experimental.OptimizationOptions")
class OptimizationOptions(_Group):
    _NAMES = """apply_default_optimizations autotune autotune_buffers autotune_cpu_budget
        filter_fusion filter_parallelization hoist_random_uniform inject_prefetch
        map_and_batch_fusion map_and_filter_fusion map_fusion map_parallelization noop_elimination
        parallel_batch shuffle_and_repeat_fusion"""


@export("data.ThreadingOptions", "data.experimental.ThreadingOptions")
class ThreadingOptions(_Group):
    _NAMES = "max_intra_op_parallelism private_threadpool_size"


@export("data.experimental.AutotuneOptions")
class AutotuneOptions(_Group):
    _NAMES = "autotune_algorithm cpu_budget enabled ram_budget"


@export("data.experimental.DistributeOptions")
class DistributeOptions(_Group):
    _NAMES = "auto_shard auto_shard_policy num_devices"


@export("data.Options")
class Options(_Group):
    _NAMES = """deterministic experimental_external_state_policy experimental_slack
        experimental_symbolic_checkpoint experimental_warm_start"""
    _GROUPS: ClassVar[dict[str, type[_Group]]] = {
        "autotune": AutotuneOptions,
        "experimental_distribute": DistributeOptions,
        "experimental_optimization": OptimizationOptions,
        "threading": ThreadingOptions,
    }
    _ALIASES: ClassVar[dict[str, str]] = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }
