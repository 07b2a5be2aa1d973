"""The options of sessions and runs. They stand in for protocol buffers, with the same fields.

A session honours the thread count and the time limits. The rest steer TensorFlow's own runtime, and
cannot change a result.
"""

import copy
from typing import Any, ClassVar, Self

from shardloop.exports import export


def _fields(default: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), default)


class Message:
    """Fields with defaults. A default that is a class is called."""

    _FIELDS: ClassVar[dict[str, Any]] = {}

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            if name not in self._FIELDS:
                raise ValueError(f'Protocol message {type(self).__name__} has no "{name}" field.')
            if value is not None:
                setattr(self, name, copy.deepcopy(value))

    def __getattr__(self, name: str) -> Any:
        if name not in self._FIELDS:
            raise AttributeError(f'{type(self).__name__} has no field "{name}"')
        default = self._FIELDS[name]
        return vars(self).setdefault(name, default()) if isinstance(default, type) else default

    def __setattr__(self, name: str, value: Any) -> None:
        default = getattr(self, name)
        if isinstance(default, Message) and isinstance(value, dict):
            value = type(default)(**value)
        if isinstance(default, (int, float)) and isinstance(value, (str, Message)):
            raise TypeError(f"{type(self).__name__}.{name} takes a number, not {value!r}")
        vars(self)[name] = value

    def _changes(self) -> dict[str, Any]:
        blank = type(self)()
        return {name: value for name, value in vars(self).items() if value != getattr(blank, name)}

    def HasField(self, name: str) -> bool:
        return name in self._changes()

    def MergeFrom(self, other: Self) -> None:
        for name, value in other._changes().items():
            if isinstance(value, Message):
                getattr(self, name).MergeFrom(value)
            elif isinstance(value, (list, dict)):
                ours = getattr(self, name)
                vars(self)[name] = ours + value if isinstance(value, list) else ours | value
            else:
                setattr(self, name, value)

    def CopyFrom(self, other: Self) -> None:
        fields = copy.deepcopy(vars(other))
        vars(self).clear()
        vars(self).update(fields)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._changes() == other._changes()

    def __repr__(self) -> str:
        return " ".join(
            f"{name} {{ {value} }}" if isinstance(value, Message) else f"{name}: {value!r}"
            for name, value in self._changes().items()
        )


@export("core.protobuf.config_pb2.GPUOptions", v1=["GPUOptions"])
class GPUOptions(Message):
    _FIELDS: ClassVar = {
        **_fields(False, "allow_growth force_gpu_compatible"),
        **_fields("", "allocator_type visible_device_list"),
        "per_process_gpu_memory_fraction": 0.0,
        "deferred_deletion_bytes": 0,
    }


@export("core.protobuf.config_pb2.OptimizerOptions", v1=["OptimizerOptions"])
class OptimizerOptions(Message):
    L0 = OFF = -1
    L1 = DEFAULT = 0
    ON_1 = 1
    ON_2 = 2
    _FIELDS: ClassVar = {
        **_fields(False, "do_common_subexpression_elimination do_constant_folding"),
        **_fields(False, "do_function_inlining cpu_global_jit"),
        **_fields(0, "max_folded_constant_in_bytes opt_level global_jit_level"),
    }


@export("core.protobuf.rewriter_config_pb2.RewriterConfig")
class RewriterConfig(Message):
    """It lacks `auto_mixed_precision`, which would change results."""

    DEFAULT = DEFAULT_MEM_OPT = DEFAULT_NUM_ITERS = 0
    ON = NO_MEM_OPT = ONE = 1
    OFF = MANUAL = TWO = 2
    AGGRESSIVE = HEURISTICS = 3
    _FIELDS: ClassVar = {
        **_fields(0, "layout_optimizer constant_folding shape_optimization remapping"),
        **_fields(0, "arithmetic_optimization dependency_optimization loop_optimization"),
        **_fields(0, "function_optimization memory_optimization pin_to_host_optimization"),
        **_fields(0, "scoped_allocator_optimization meta_optimizer_iterations min_graph_nodes"),
        **_fields(False, "disable_model_pruning disable_meta_optimizer"),
    }


@export("core.protobuf.config_pb2.GraphOptions", v1=["GraphOptions"])
class GraphOptions(Message):
    _FIELDS: ClassVar = {
        **_fields(False, "enable_recv_scheduling infer_shapes place_pruned_graph"),
        **_fields(0, "build_cost_model build_cost_model_after timeline_step"),
        "optimizer_options": OptimizerOptions,
        "rewrite_options": RewriterConfig,
    }


@export("core.protobuf.config_pb2.ConfigProto", v1=["ConfigProto"])
class ConfigProto(Message):
    class Experimental(Message):
        _FIELDS: ClassVar = {
            **_fields("", "collective_group_leader executor_type"),
            **_fields(False, "use_numa_affinity disable_thread_spinning enable_mlir_bridge"),
            **_fields(False, "share_session_state_in_clusterspec_propagation"),
        }

    class ClusterDef(Message):
        _FIELDS: ClassVar = {"job": list}

    _FIELDS: ClassVar = {
        **_fields(0, "intra_op_parallelism_threads inter_op_parallelism_threads"),
        **_fields(0, "operation_timeout_in_ms placement_period"),
        **_fields(False, "allow_soft_placement log_device_placement use_per_session_threads"),
        **_fields(False, "isolate_session_state share_cluster_devices_in_session"),
        "device_count": dict,
        "device_filters": list,
        "cluster_def": ClusterDef,
        "experimental": Experimental,
        "gpu_options": GPUOptions,
        "graph_options": GraphOptions,
    }


@export("core.protobuf.config_pb2.RunOptions", v1=["RunOptions"])
class RunOptions(Message):
    NO_TRACE = 0
    SOFTWARE_TRACE = 1
    HARDWARE_TRACE = 2
    FULL_TRACE = 3
    _FIELDS: ClassVar = {
        **_fields(0, "timeout_in_ms trace_level inter_op_thread_pool"),
        **_fields(False, "output_partition_graphs report_tensor_allocations_upon_oom"),
    }


@export("core.protobuf.config_pb2.RunMetadata", v1=["RunMetadata"])
class RunMetadata(Message):
    """A run records no trace, so this has no fields to read."""
