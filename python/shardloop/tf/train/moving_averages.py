"""Exponential moving averages of variables and tensors."""

import itertools
from typing import Any

from shardloop.exports import export
from shardloop.tf.distribute.context import all_reduce, in_replica
from shardloop.tf.framework import (
    GraphKeys,
    Operation,
    Variable,
    convert_to_tensor,
    get_default_graph,
    init_scope,
    name_scope,
    op,
)
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.initializers import Zeros
from shardloop.tf.framework.partitions import share_partition
from shardloop.tf.framework.variable_scopes import get_variable, variable_scope
from shardloop.tf.framework.variables import as_variable, create_variable, is_resource_variable
from shardloop.tf.ops.casts import cast


def _debiased(variable: Variable, value: Any, rate: Any) -> Any:
    """An average that starts at zero, divided by the weight that its values have had so far."""
    taken = {v.op.name for v in variable.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)}
    with variable_scope(variable.op.name) as scope, init_scope():

        def zeros(base: str, shape: Any) -> Any:
            names = (f"{base}_{n}" if n else base for n in itertools.count())
            name = next(name for name in names if f"{scope.name}/{name}" not in taken)
            return get_variable(name, shape, variable.dtype.base_dtype, Zeros(), trainable=False)

        biased, steps = zeros("biased", variable.shape), zeros("local_step", [])
    return biased.assign_sub((biased - value) * rate) / (1 - (1 - rate) ** steps.assign_add(1))


def move_average(
    variable: Variable, value: Any, decay: Any, zero_debias: bool = False, name: str | None = None
) -> Any:
    with name_scope(name, "AssignMovingAvg", [variable, value, decay]):
        rate = cast(convert_to_tensor(1.0 - decay), variable.dtype.base_dtype)
        if zero_debias:
            return variable.assign(_debiased(variable, value, rate))
        return variable.assign_sub((variable - value) * rate)


@export("python.training.moving_averages.assign_moving_average")
def assign_moving_average(
    variable: Any, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Any:
    """Under a strategy, it moves towards the mean of the replicas' values."""
    if in_replica() and not isinstance(value, Variable):
        value = all_reduce("MEAN", value)
    return move_average(as_variable(variable), value, decay, zero_debias, name)


@export(
    "train.ExponentialMovingAverage", "python.training.moving_averages.ExponentialMovingAverage"
)
class ExponentialMovingAverage:
    """A variable's average starts at its first value, and a tensor's at zero."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self._zero_debias = decay, num_updates, zero_debias
        self.name = name
        self._averages: dict[Any, Variable] = {}

    def _create(self, source: Any) -> Variable:
        kept = isinstance(source, Variable)
        if not kept and executing_eagerly():
            raise TypeError(f"while executing eagerly, only variables have averages: {source!r}")
        dtype = source.dtype.base_dtype
        if not dtype.is_floating:
            raise TypeError(f"only floats can be averaged, and {source.name} is {dtype.name}")
        opened = variable_scope(None, f"{source.op.name}/{self.name}", auxiliary_name_scope=False)
        with init_scope(), name_scope(None), opened as scope:
            average = create_variable(
                source.initialized_value if kept else Zeros()(source.shape.as_list(), dtype),
                name=scope.name,
                shared=True,
                trainable=False,
                use_resource=is_resource_variable(source) if kept else scope.use_resource,
            )
        if kept:
            share_partition(source, average)
            source.graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, source)
        return average

    def apply(self, var_list: Any = None) -> Operation:
        """An op that updates the averages: by default, those of the trainable variables."""
        if var_list is None:
            var_list = get_default_graph().get_collection(GraphKeys.TRAINABLE_VARIABLES)
        sources = list(var_list)
        fresh = [source for source in dict.fromkeys(sources) if source not in self._averages]
        self._averages.update({source: self._create(source) for source in fresh})
        debiased = {s for s in fresh if self._zero_debias and not isinstance(s, Variable)}
        with name_scope(self.name) as scope:
            decay = convert_to_tensor(self._decay, "float32", name="decay")
            if self._num_updates is not None:
                count = cast(self._num_updates, "float32")
                decay = op("Minimum", decay, (1.0 + count) / (10.0 + count))
            updates = [
                assign_moving_average(self._averages[s], s, decay, s in debiased) for s in sources
            ]
            return group(updates, name=scope)

    def average(self, var: Any) -> Variable | None:
        return self._averages.get(var)

    def average_name(self, var: Any) -> str:
        if var in self._averages:
            return self._averages[var].op.name
        return get_default_graph().unique_name(f"{var.op.name}/{self.name}", mark_as_used=False)

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Variable]:
        """For a Saver that restores averages into their variables, and all others as they are."""
        graph = get_default_graph()
        if moving_avg_variables is None:
            keys = GraphKeys.TRAINABLE_VARIABLES, GraphKeys.MOVING_AVERAGE_VARIABLES
            moving_avg_variables = [v for key in keys for v in graph.get_collection(key)]
        names = {self.average_name(variable): variable for variable in moving_avg_variables}
        averaged = set(map(id, names.values()))
        for variable in graph.get_collection(GraphKeys.GLOBAL_VARIABLES):
            if id(variable) not in averaged:
                names.setdefault(variable.op.name, variable)
        return names
