"""The switches between TensorFlow 1's behaviour and 2's. They do not change which names exist."""

from typing import NoReturn

from shardloop.exports import export
from shardloop.settings import settings


@export(v1=["disable_v2_behavior"])
def disable_v2_behavior() -> None:
    settings.use_v2_behavior(False)


@export(v1=["enable_v2_behavior"])
def enable_v2_behavior() -> None:
    settings.use_v2_behavior(True)


@export(v1=["disable_v2_tensorshape"])
def disable_v2_tensorshape() -> None:
    settings.integer_dimensions = False


@export(v1=["enable_v2_tensorshape"])
def enable_v2_tensorshape() -> None:
    settings.integer_dimensions = True


@export(v1=["disable_resource_variables"])
def disable_resource_variables() -> None:
    settings.resource_variables = False


@export(v1=["enable_resource_variables"])
def enable_resource_variables() -> None:
    settings.resource_variables = True


@export(v1=["resource_variables_enabled"])
def resource_variables_enabled() -> bool:
    return settings.resource_variables


@export("executing_eagerly", v1=["executing_eagerly_outside_functions"])
def executing_eagerly() -> bool:
    return False


@export(v1=["enable_eager_execution"])
def enable_eager_execution(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError("Shardloop has no eager mode: build a graph and run it in a Session")


@export(
    v1=[
        "disable_eager_execution",
        "disable_tensor_equality",
        "disable_control_flow_v2",
        "enable_control_flow_v2",
    ]
)
def already_so() -> None:
    """There is only graph mode, where tensors compare by identity, and one kind of control flow."""
