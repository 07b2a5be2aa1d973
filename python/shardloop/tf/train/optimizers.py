"""The optimisers of `tf.train`. Their rules and slots are the C++ library's."""

from typing import Any, ClassVar

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    IndexedSlices,
    Operation,
    Tensor,
    Variable,
    add_op,
    convert_to_tensor,
    scopes,
)
from shardloop.tf.ops.casts import cast
from shardloop.tf.train.optimizer import Optimizer


class _BuiltIn(Optimizer):
    """Settings keep TensorFlow's attribute names, which subclasses use."""

    _KIND: ClassVar[str]
    # The learning rate comes first. `_prepare` keeps each as a tensor, under its name and a suffix.
    _SETTINGS: tuple[str, ...] = ("_learning_rate",)
    _SUFFIX: ClassVar[str] = "_tensor"
    # The attribute that holds the one option that is no tensor.
    _OPTION: ClassVar[str | None] = None
    # Those that hold the labels of slots.
    _LABELS: ClassVar[tuple[str, ...]] = ()

    def _setting(self, name: str) -> Tensor:
        return convert_to_tensor(self._call_if_callable(getattr(self, name)), name=name[1:])

    def _library_rule(self, settings: list[Tensor] | None = None) -> _core.Rule:
        settings = settings or [getattr(self, name + self._SUFFIX) for name in self._SETTINGS]
        option = 0.0 if self._OPTION is None else float(getattr(self, self._OPTION))
        labels = [getattr(self, name) or "" for name in self._LABELS]
        return _core.Rule(self._KIND, settings, option, self._name, labels)

    def _create_slots(self, var_list: list[Variable]) -> None:
        # No slot depends on the learning rate, which may be built from what is inside a loop.
        with scopes.name_scope(f"{self._name}_settings"):
            settings = [convert_to_tensor(0.0), *map(self._setting, self._SETTINGS[1:])]
        rule = self._library_rule(settings)
        _core.rule_create_slots(var_list[0].graph, rule, self._slot_store, var_list)

    def _prepare(self) -> None:
        for name in self._SETTINGS:
            setattr(self, name + self._SUFFIX, self._setting(name))

    def _library_update(self, grad: Any, var: Variable) -> Operation:
        return _core.rule_update(var.graph, self._library_rule(), self._slot_store, grad, var)

    def _apply_dense(self, grad: Any, var: Variable) -> Any:
        return self._library_update(grad, var)

    def _resource_apply_dense(self, grad: Any, handle: Variable) -> Any:
        return self._library_update(grad, handle)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        return self._library_sparse_update(grad.values, var, grad.indices)

    def _resource_apply_sparse(self, grad: Any, handle: Variable, indices: Any) -> Any:
        return self._library_sparse_update(grad, handle, indices)

    def _library_sparse_update(self, rows: Any, var: Variable, indices: Any) -> Operation:
        return self._library_update(IndexedSlices(rows, indices, convert_to_tensor(var.shape)), var)

    # The library's rules sum repeated rows themselves, and faster; a subclass's may not.

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        if type(self)._apply_sparse is not _BuiltIn._apply_sparse:
            return super()._apply_sparse_duplicate_indices(grad, var)
        return self._apply_sparse(grad, var)

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Any, handle: Variable, indices: Any
    ) -> Any:
        if type(self)._resource_apply_sparse is not _BuiltIn._resource_apply_sparse:
            return super()._resource_apply_sparse_duplicate_indices(grad, handle, indices)
        return self._resource_apply_sparse(grad, handle, indices)

    def _finish(self, update_ops: list[Operation], name_scope: str) -> Any:
        graph = update_ops[0].graph
        return _core.rule_finish(
            graph, self._library_rule(), self._slot_store, update_ops, name_scope
        )


@export(v1=["train.GradientDescentOptimizer"])
class GradientDescentOptimizer(_BuiltIn):
    _KIND = "GradientDescent"

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate


@export(v1=["train.MomentumOptimizer"])
class MomentumOptimizer(_BuiltIn):
    _KIND = "Momentum"
    _SETTINGS = ("_learning_rate", "_momentum")
    _OPTION = "_use_nesterov"

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._momentum = learning_rate, momentum
        self._use_nesterov = use_nesterov


@export(v1=["train.AdagradOptimizer"])
class AdagradOptimizer(_BuiltIn):
    _KIND = "Adagrad"
    _OPTION = "_initial_accumulator_value"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if not initial_accumulator_value > 0:
            raise ValueError(
                f"initial_accumulator_value must be positive: {initial_accumulator_value}"
            )
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._initial_accumulator_value = initial_accumulator_value


@export(v1=["train.AdadeltaOptimizer"])
class AdadeltaOptimizer(Optimizer):
    _SLOTS = ("accum", "accum_update")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._rho, self._epsilon = learning_rate, rho, epsilon

    def _create_slots(self, var_list: list[Variable]) -> None:
        for variable in var_list:
            for slot in self._SLOTS:
                self._zeros_slot(variable, slot, self._name)

    def _prepare(self) -> None:
        given = map(self._call_if_callable, (self._lr, self._rho, self._epsilon))
        self._settings = list(map(convert_to_tensor, given))

    def _update(self, op_type: str, var: Variable, *gradient: Any) -> Operation:
        slots = [self.get_slot(var, slot) for slot in self._SLOTS]
        settings = [cast(x, var.dtype.base_dtype) for x in self._settings]
        return add_op(op_type, var, *slots, *settings, *gradient)

    def _apply_dense(self, grad: Any, var: Variable) -> Any:
        return self._update("ResourceApplyAdadelta", var, grad)

    def _resource_apply_dense(self, grad: Any, handle: Variable) -> Any:
        return self._update("ResourceApplyAdadelta", handle, grad)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        return self._resource_apply_sparse(grad.values, var, grad.indices)

    def _resource_apply_sparse(self, grad: Any, handle: Variable, indices: Any) -> Any:
        return self._update("ResourceSparseApplyAdadelta", handle, grad, indices)


@export(v1=["train.RMSPropOptimizer"])
class RMSPropOptimizer(_BuiltIn):
    _KIND = "RMSProp"
    _SETTINGS = ("_learning_rate", "_decay", "_momentum", "_epsilon")
    _OPTION = "_centered"

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._decay, self._momentum = learning_rate, decay, momentum
        self._epsilon, self._centered = epsilon, centered


@export(v1=["train.AdamOptimizer"])
class AdamOptimizer(_BuiltIn):
    _KIND = "Adam"
    _SETTINGS = ("_lr", "_beta1", "_beta2", "_epsilon")
    _SUFFIX = "_t"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._beta1, self._beta2, self._epsilon = learning_rate, beta1, beta2, epsilon

    def _get_beta_accumulators(self) -> tuple[Variable | None, Variable | None]:
        return self._get_non_slot_variable("beta1_power"), self._get_non_slot_variable(
            "beta2_power"
        )


@export(v1=["train.FtrlOptimizer"])
class FtrlOptimizer(_BuiltIn):
    _KIND = "Ftrl"
    _SETTINGS: tuple[str, ...] = (
        "_learning_rate",
        "_learning_rate_power",
        "_l1_regularization_strength",
        "_l2_regularization_strength",
        "_beta",
    )
    _OPTION = "_initial_accumulator_value"
    _LABELS = ("_accum_name", "_linear_name")

    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: Any = None,
    ) -> None:
        super().__init__(use_locking, name)
        if learning_rate_power > 0:
            raise ValueError(f"learning_rate_power must be at most 0, not {learning_rate_power}")
        amounts = {
            "initial_accumulator_value": initial_accumulator_value,
            "l1_regularization_strength": l1_regularization_strength,
            "l2_regularization_strength": l2_regularization_strength,
            "l2_shrinkage_regularization_strength": l2_shrinkage_regularization_strength,
        }
        for key, amount in amounts.items():
            if amount < 0:
                raise ValueError(f"{key} must be at least 0, not {amount}")
            setattr(self, f"_{key}", amount)
        self._learning_rate, self._learning_rate_power = learning_rate, learning_rate_power
        self._beta = 0.0 if beta is None else beta
        self._accum_name, self._linear_name = accum_name, linear_name
        if l2_shrinkage_regularization_strength > 0:
            self._SETTINGS += ("_l2_shrinkage_regularization_strength",)
