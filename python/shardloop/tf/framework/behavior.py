"""The switches between TensorFlow 1's behaviour and 2's. They do not change which names exist."""

from typing import Any

from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf.framework.defaults import stacks
from shardloop.tf.framework.graph import session_graph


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


@export(v1=["enable_eager_execution"])
def enable_eager_execution(
    config: Any = None, device_policy: Any = None, execution_mode: Any = None
) -> None:
    """The arguments steer placement and threads, and change no result."""
    if not settings.eager and (stacks.graphs or session_graph().version > 0):
        raise ValueError("tf.enable_eager_execution must be called at program startup.")
    settings.eager = True


@export(v1=["disable_eager_execution"])
def disable_eager_execution() -> None:
    settings.eager = False


@export(v1=["enable_tensor_equality"])
def enable_tensor_equality() -> None:
    settings.tensor_equality = True


@export(v1=["disable_tensor_equality"])
def disable_tensor_equality() -> None:
    settings.tensor_equality = False


@export(v1=["enable_control_flow_v2"])
def enable_control_flow_v2() -> None:
    """There is one kind of control flow. This only drops TPUEstimator's check for a sum."""
    settings.control_flow_v2 = True


@export(v1=["disable_control_flow_v2"])
def disable_control_flow_v2() -> None:
    settings.control_flow_v2 = False
