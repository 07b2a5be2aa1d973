"""Values and variables that differ among replicas."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Graph, Tensor, add_op, convert_to_tensor, init_scope, nest, op
from shardloop.tf.framework.variables import EagerVariable, VariableAggregation


@export("distribute.DistributedValues")
class DistributedValues(nest.Composite):
    values: tuple[Any, ...]


@export("python.distribute.values.PerReplica", "types.experimental.distributed.PerReplica")
class PerReplica(DistributedValues):
    """One value for each replica, in order."""

    # If they are batches whose sizes a graph does not know: how many rows each nearly always has.
    usual_rows: int | None = None

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)

    def _components(self) -> list[Any]:
        return list(self.values)

    def _with_components(self, components: list[Any]) -> PerReplica:
        return PerReplica(components)

    def _fetched(self, values: list[Any]) -> PerReplica:
        return PerReplica(values)

    def __repr__(self) -> str:
        rows = ",\n".join(f"  {index}: {value!r}" for index, value in enumerate(self.values))
        return f"PerReplica:{{\n{rows}\n}}"


def regroup(structures: list[Any]) -> Any:
    """One structure for each replica, as one structure of PerReplica values."""
    if len(structures) == 1:
        return structures[0]
    return nest.map_structure(
        lambda *leaves: None if leaves[0] is None else PerReplica(leaves), *structures
    )


def map_distributed(structure: Any, function: Callable[[PerReplica], Any]) -> Any:
    """Replaces each PerReplica in a structure. A part without any stays the same object."""
    return nest.replace_leaves(
        structure, lambda leaf: function(leaf) if isinstance(leaf, PerReplica) else leaf
    )


def select(structure: Any, replica: int) -> Any:
    return map_distributed(structure, lambda value: value.values[replica])


class Copies:
    """Each replica's own value of a variable that is synchronised on read.

    Between runs the variable holds their aggregate, so anything can read, save or assign it. During
    a run each replica works on its own value in the variable's place.
    """

    def __init__(self, variable: EagerVariable, replicas: int) -> None:
        self._aggregation = variable.aggregation
        self._replicas = replicas
        self.apart_in: Graph | None = None
        with init_scope():
            zeros = np.zeros([replicas, *variable.shape.as_list()], variable.dtype.as_numpy_dtype)
            # As in TensorFlow, each starts from the initial value, whatever their sum then is.
            initial = convert_to_tensor(zeros + variable.numpy())
            self._stacked = _core.eager_variable("replicas", initial, False)
            if self._aggregation is VariableAggregation.SUM:
                variable.assign(self._aggregate(initial))

    def are_apart(self, graph: Graph) -> bool:
        return self.apart_in is graph

    def _aggregate(self, stacked: Tensor) -> Tensor:
        if self._aggregation is VariableAggregation.SUM:
            return op("Sum", stacked, 0)
        if self._aggregation is VariableAggregation.MEAN:
            return op("Mean", stacked, 0)
        return stacked[0]

    def _shared_out(self, whole: Tensor) -> Tensor:
        parts = [whole] * self._replicas
        if self._aggregation is VariableAggregation.SUM:
            parts = [op("Div", whole, self._replicas)] * self._replicas
            if whole.dtype.is_integer:
                parts[0] = whole - parts[0] * (self._replicas - 1)
        return op("Pack", *parts)

    def stacked(self, variable: EagerVariable) -> Tensor:
        """The values now. If the variable has been assigned since the last run, they follow it."""
        whole, stacked = variable.value(), self._stacked.value()
        unchanged = _all_equal(whole, self._aggregate(stacked))
        return op("SelectV2", unchanged, stacked, self._shared_out(whole))

    def each(self, stacked: Tensor) -> list[Tensor]:
        return add_op("Unpack", stacked, num=self._replicas).outputs

    def store(
        self, variable: EagerVariable, whole: Tensor, before: Tensor, after: list[Tensor]
    ) -> None:
        """Ends a run that found the variable holding `whole`, and the values as `before`."""
        stacked = op("Pack", *after)
        self._stacked.assign(stacked)
        # An aggregate may round, which a run that wrote nothing must not do.
        variable.assign(
            op("SelectV2", _all_equal(before, stacked), whole, self._aggregate(stacked))
        )


def _all_equal(x: Tensor, y: Tensor) -> Tensor:
    return op("All", op("Reshape", op("Equal", x, y), [-1]), 0)
