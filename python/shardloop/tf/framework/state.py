"""Functions on variables: lists of them, their initialisation, assignment, and the global step."""

from collections.abc import Iterable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.build import op
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.graph import (
    Graph,
    GraphKeys,
    eager_graph,
    get_collection,
    get_default_graph,
    graph_of,
)
from shardloop.tf.framework.initializers import Zeros
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike
from shardloop.tf.framework.variable_scopes import get_variable
from shardloop.tf.framework.variables import Variable, VariableAggregation, as_variable


@export(v1=["global_variables", "all_variables"])
def global_variables(scope: str | None = None) -> list[Variable]:
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


@export(v1=["local_variables"])
def local_variables(scope: str | None = None) -> list[Variable]:
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


@export(v1=["trainable_variables"])
def trainable_variables(scope: str | None = None) -> list[Variable]:
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


@export(v1=["model_variables"])
def model_variables(scope: str | None = None) -> list[Variable]:
    return get_collection(GraphKeys.MODEL_VARIABLES, scope)


@export(v1=["moving_average_variables"])
def moving_average_variables(scope: str | None = None) -> list[Variable]:
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


@export(v1=["variables_initializer", "initialize_variables", "initializers.variables"])
def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    return group([variable.initializer for variable in var_list], name=name)


@export(
    v1=["global_variables_initializer", "initialize_all_variables", "initializers.global_variables"]
)
def global_variables_initializer() -> Operation:
    return variables_initializer(global_variables())


@export(
    v1=["local_variables_initializer", "initialize_local_variables", "initializers.local_variables"]
)
def local_variables_initializer() -> Operation:
    return variables_initializer(local_variables())


@export(v1=["tables_initializer", "initialize_all_tables", "initializers.tables_initializer"])
def tables_initializer(name: str = "init_all_tables") -> Operation:
    return group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


@export(v1=["is_variable_initialized"])
def is_variable_initialized(variable: Variable) -> Tensor:
    return as_variable(variable).is_initialized()


@export(v1=["report_uninitialized_variables"])
def report_uninitialized_variables(
    var_list: list[Variable] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """A vector of the names of those that have no value yet."""
    variables = global_variables() + local_variables() if var_list is None else var_list
    return _core.uninitialized_variables(graph_of(variables), list(variables), name)


@export(v1=["assign"])
def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: Any = None
) -> Tensor:
    # A slice of a variable has an `assign` too.
    return (ref if hasattr(ref, "assign") else as_variable(ref)).assign(value, name=name)


@export(v1=["assign_add"])
def assign_add(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Tensor:
    return as_variable(ref).assign_add(value, name=name)


@export(v1=["assign_sub"])
def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Tensor:
    return as_variable(ref).assign_sub(value, name=name)


@export(v1=["count_up_to"])
def count_up_to(ref: Any, limit: int, name: str | None = None) -> Tensor:
    """Gives the value before adding one. At `limit`, the run fails with OutOfRangeError."""
    return op("ResourceCountUpTo", as_variable(ref), limit=limit, name=name)


def _define_scatter(kind: str) -> None:
    op_type = "ResourceScatter" + kind.title().replace("_", "")

    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: Any = None, name: Any = None
    ) -> Tensor:
        return as_variable(ref)._update(op_type, indices, updates, name=name)

    scatter.__name__ = scatter.__qualname__ = f"scatter_{kind}"
    export(v1=[scatter.__name__])(scatter)


for _kind in ("update", "add", "sub", "mul", "div", "min", "max", "nd_update", "nd_add", "nd_sub"):
    _define_scatter(_kind)


@export(v1=["train.assert_global_step", "contrib.framework.assert_global_step"])
def assert_global_step(global_step_tensor: Any) -> None:
    step = global_step_tensor
    if not isinstance(step, TensorLike) or not step.dtype.is_integer or step.shape.rank:
        raise TypeError(f"the global step must be an integer scalar, not {step!r}")


@export(v1=["train.get_global_step", "contrib.framework.get_global_step"])
def get_global_step(graph: Graph | None = None) -> Any:
    """The graph's step counter, or None."""
    graph = graph or get_default_graph()
    graph = eager_graph if graph.building_function else graph
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if len(found) > 1:
        raise ValueError(f"the collection 'global_step' holds several tensors: {found}")
    if not found:
        try:
            named = graph.get_tensor_by_name("global_step:0")
        except KeyError:
            return None
        found = [as_variable(named) if named.op.type in ("VariableV2", "VarHandleOp") else named]
    assert_global_step(found[0])
    return found[0]


@export(v1=["train.create_global_step", "contrib.framework.create_global_step"])
def create_global_step(graph: Graph | None = None) -> Variable:
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    with graph.as_default():
        return get_variable(
            GraphKeys.GLOBAL_STEP,
            shape=[],
            dtype=dtypes.int64,
            initializer=Zeros(),
            trainable=False,
            aggregation=VariableAggregation.ONLY_FIRST_REPLICA,
            collections=[GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP],
        )


@export(v1=["train.get_or_create_global_step", "contrib.framework.get_or_create_global_step"])
def get_or_create_global_step(graph: Graph | None = None) -> Any:
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


@export(v1=["train.global_step"])
def global_step(sess: Any, global_step_tensor: Any) -> int:
    return int(sess.run(global_step_tensor))
