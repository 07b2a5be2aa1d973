"""The base of TensorFlow 1's optimisers. C++ drives an update, and calls the methods here."""

import re
from collections.abc import Iterable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.distribute.context import all_reduce, in_replica
from shardloop.tf.framework import (
    Graph,
    GraphKeys,
    IndexedSlices,
    Operation,
    Variable,
    add_op,
    control_dependencies,
    convert_to_tensor,
    get_default_graph,
    init_scope,
    nest,
    op,
)
from shardloop.tf.framework.control_flow import group, tuple_v1
from shardloop.tf.framework.eager import executing_eagerly_outside_functions
from shardloop.tf.framework.gradients import gradients
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.initializers import Zeros
from shardloop.tf.framework.partitions import share_partition
from shardloop.tf.framework.tape import GradientTape
from shardloop.tf.framework.trackable import resume_restores, waiting_restores
from shardloop.tf.framework.variables import as_variable, is_resource_variable

Pairs = list[tuple[Any, Any]]


def _as_op(result: Any) -> Operation:
    return result if isinstance(result, Operation) else group(result)


def _taped_gradients(loss: Any, var_list: Any, grad_loss: Any) -> Pairs:
    with GradientTape() as tape:
        tape.watch([] if var_list is None else var_list)
        value = loss()
    variables = nest.flatten(tape.watched_variables() if var_list is None else var_list)
    return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))


def _sum_repeats(values: Any, indices: Any) -> tuple[Any, Any]:
    unique, positions = add_op("Unique", indices).outputs
    return op("UnsortedSegmentSum", values, positions, op("Size", unique)), unique


@export(v1=["train.Optimizer"])
class Optimizer:
    """A subclass replaces `apply_gradients`, or else gives its steps: `_apply_dense` and the rest.

    Gating, locking, colocation and the way in which gradients are added up change no result.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("Must specify the optimizer name")
        self._use_locking = use_locking
        self._name = name
        self._slot_store = _core.Slots()

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        _expect_gradients(pairs)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> Pairs:
        """A gradient, or None, with each variable. `loss` may be a function that builds it."""
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(f"gate_gradients must be one of the GATE values, not {gate_gradients}")
        if callable(loss) and executing_eagerly_outside_functions():
            return _taped_gradients(loss, var_list, grad_loss)
        if get_default_graph().is_eager:
            raise RuntimeError(
                "while executing eagerly, `loss` must be a function that computes it"
            )
        loss = convert_to_tensor(self._call_if_callable(loss))
        if not loss.dtype.is_floating:
            raise ValueError(
                f"Invalid type {loss.dtype!r} for {loss.name}: a loss must be floating"
            )
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
            var_list += loss.graph.get_collection(GraphKeys.TRAINABLE_RESOURCE_VARIABLES)
        variables = nest.flatten(var_list)
        if not variables:
            raise ValueError("No variables to optimize.")
        found = gradients(loss, variables, grad_ys=grad_loss)
        if gate_gradients == self.GATE_GRAPH:
            found = tuple_v1(found)
        return list(zip(found, variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Operation:
        pairs = list(grads_and_vars)
        if not pairs:
            raise ValueError("No variables provided.")
        _expect_gradients(pairs)
        variables = [as_variable(variable) for _, variable in pairs]
        step = None if global_step is None else as_variable(global_step)
        graph = graph_of(variables)
        with graph.as_default():
            found = [
                g if g is None or isinstance(g, IndexedSlices) else convert_to_tensor(g)
                for g, _ in pairs
            ]
            if in_replica():
                found = [all_reduce("SUM", gradient) for gradient in found]
            if waiting_restores and (graph.is_eager or graph.building_function):
                # Slots that a checkpoint holds get their values before their first use.
                self._create_slots(
                    [v for g, v in zip(found, variables, strict=True) if g is not None]
                )
                resume_restores(self)
            train_op = _core.apply_gradients(graph, self, found, variables, step, name)
        for part in (variable for variable in variables if variable._save_slice_info is not None):
            for slot in (self.get_slot(part, slot_name) for slot_name in self.get_slot_names()):
                if slot is not None:
                    share_partition(part, slot)
        graph.add_to_collection(GraphKeys.TRAIN_OP, train_op)
        return train_op

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        return self._slot_store.find(as_variable(var), name)

    def get_slot_names(self) -> list[str]:
        return self._slot_store.names()

    def variables(self) -> list[Variable]:
        """The optimiser's own, in the default graph."""
        return sorted(self._slot_store.variables(get_default_graph()), key=lambda v: v.name)

    def _trackable_children(self) -> dict[str, Any]:
        """Its variables that are no slots, under the names that they were asked for by."""
        names = (re.sub(r".*/|_\d+$", "", variable.op.name) for variable in self.variables())
        found = {name: self._get_non_slot_variable(name) for name in names}
        return {name: variable for name, variable in found.items() if variable is not None}

    # What C++ calls.

    def _update_op(self, grad: Any, var: Variable) -> Operation:
        resource = is_resource_variable(var)
        if isinstance(grad, IndexedSlices):
            if var.constraint is not None:
                raise RuntimeError("Cannot use a constraint function on a sparse variable.")
            if not resource:
                return _as_op(self._apply_sparse_duplicate_indices(grad, var))
            return _as_op(
                self._resource_apply_sparse_duplicate_indices(grad.values, var, grad.indices)
            )
        update = _as_op((self._resource_apply_dense if resource else self._apply_dense)(grad, var))
        if var.constraint is None:
            return update
        with control_dependencies([update]):
            return var.assign(var.constraint(var), read_value=False)

    def _finish_op(self, update_ops: list[Operation], name: str) -> Operation:
        return _as_op(self._finish(update_ops, name))

    # The steps, which subclasses replace.

    def _create_slots(self, var_list: list[Variable]) -> None:
        pass

    def _prepare(self) -> None:
        pass

    def _apply_dense(self, grad: Any, var: Variable) -> Any:
        raise self._lacks("_apply_dense")

    def _resource_apply_dense(self, grad: Any, handle: Variable) -> Any:
        raise self._lacks("_resource_apply_dense")

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        raise self._lacks("_apply_sparse")

    def _resource_apply_sparse(self, grad: Any, handle: Variable, indices: Any) -> Any:
        raise self._lacks("_resource_apply_sparse")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        values, indices = _sum_repeats(grad.values, grad.indices)
        return self._apply_sparse(IndexedSlices(values, indices, grad.dense_shape), var)

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Any, handle: Variable, indices: Any
    ) -> Any:
        values, unique = _sum_repeats(grad, indices)
        return self._resource_apply_sparse(values, handle, unique)

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Any:
        return group(update_ops, name=name_scope)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {method}")

    # What subclasses use.

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        def initial() -> Any:
            return convert_to_tensor(self._call_if_callable(val))

        with var.graph.as_default():
            slot = _core.make_slot(var.graph, self._slot_store, var, slot_name, op_name, initial)
        var.graph._catch_up()
        return slot

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Variable:
        def initial() -> Any:
            return initializer(shape, dtype=dtype) if callable(initializer) else initializer

        return self._get_or_make_slot(var, initial, slot_name, op_name)

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._get_or_make_slot_with_initializer(
            var, Zeros(), var.shape, var.dtype.base_dtype, slot_name, op_name
        )

    def _create_non_slot_variable(
        self, initial_value: Any, name: str, colocate_with: Variable
    ) -> Variable:
        graph = colocate_with.graph
        found = self._get_non_slot_variable(name, graph)
        if found is not None:
            return found
        with graph.as_default(), init_scope():
            initial = convert_to_tensor(self._call_if_callable(initial_value))
            return _core.make_shared_slot(graph, self._slot_store, colocate_with, name, initial)

    def _get_non_slot_variable(self, name: str, graph: Graph | None = None) -> Variable | None:
        return self._slot_store.find_shared(graph or get_default_graph(), name)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param


def _expect_gradients(pairs: Pairs) -> None:
    if all(gradient is None for gradient, _ in pairs):
        names = [getattr(variable, "name", variable) for _, variable in pairs]
        raise ValueError(
            f"No gradients provided for any variable; check that the loss depends on one of {names}"
        )
