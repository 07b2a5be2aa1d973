"""`tf.config`. There is one CPU, and the virtual cores, which appear as TPUs."""

from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.hosts import host_count
from shardloop.settings import settings
from shardloop.tf.client import system

# What a program has asked for that changes nothing here, so that it can read it back.
_choices: dict[str, Any] = {}


@export("config.PhysicalDevice")
class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


@export("config.LogicalDevice")
class LogicalDevice(NamedTuple):
    name: str
    device_type: str


def _devices(device_type: str | None) -> list[tuple[str, str]]:
    several = host_count() > 1
    return [
        (device.name[1:] if several else device.name.rpartition("/")[2], device.device_type)
        for device in system.list_devices()
        if device_type in (None, device.device_type)
    ]


@export("config.list_physical_devices", "config.experimental.list_physical_devices")
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice(f"/physical_{name}", kind) for name, kind in _devices(device_type)]


export("config.get_visible_devices", "config.experimental.get_visible_devices")(
    list_physical_devices
)


@export("config.list_logical_devices", "config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    return [LogicalDevice(f"/{name}", kind) for name, kind in _devices(device_type)]


@export("config.experimental_list_devices")
def list_device_names() -> list[str]:
    return [device.name for device in system.list_devices()]


@export("config.set_visible_devices", "config.experimental.set_visible_devices")
def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Where an op is placed changes nothing here, so every device stays visible."""


@export("config.experimental.set_memory_growth")
def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Memory is always taken as it is needed."""


@export("config.experimental_connect_to_cluster")
def connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """A TPU's resolver leads to the local system, so there is nothing to connect to."""
    if not isinstance(cluster_spec_or_resolver, system.TPUClusterResolver):
        raise NotImplementedError(
            "Shardloop does not connect to other machines; give a TPUClusterResolver"
        )


@export("config.experimental_connect_to_host")
def connect_to_host(remote_host: str, job_name: str = "worker") -> None:
    system.expect_local(remote_host)


@export("config.run_functions_eagerly", "config.experimental_run_functions_eagerly")
def run_functions_eagerly(run_eagerly: bool) -> None:
    settings.run_functions_eagerly = bool(run_eagerly)


@export("config.functions_run_eagerly", "config.experimental_functions_run_eagerly")
def functions_run_eagerly() -> bool:
    return settings.run_functions_eagerly


@export("config.experimental.enable_op_determinism")
def enable_op_determinism() -> None:
    """Every op is deterministic already."""


def _remember(setter: str, getter: str, default: Any) -> None:
    """Defines a setting that steers TensorFlow's placement, threads or compiler, and no result."""

    def choose(*args: Any, **kwargs: Any) -> None:
        (_choices[getter],) = *args, *kwargs.values()

    export(setter)(choose)
    export(getter)(lambda: _choices.get(getter, default))


for _package, _name, _default in [
    ("config", "soft_device_placement", True),
    ("config.threading", "inter_op_parallelism_threads", 0),
    ("config.threading", "intra_op_parallelism_threads", 0),
    ("config.optimizer", "jit", ""),
    ("config.optimizer", "experimental_options", {}),
    ("config.experimental", "synchronous_execution", True),
    ("debugging", "log_device_placement", False),
]:
    _remember(f"{_package}.set_{_name}", f"{_package}.get_{_name}", _default)
_remember(
    "config.experimental.enable_tensor_float_32_execution",
    "config.experimental.tensor_float_32_execution_enabled",
    False,
)
