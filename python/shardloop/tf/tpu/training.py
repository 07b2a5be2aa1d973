"""Training on replicas: summed gradients, and bfloat16 variables."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from shardloop import _core
from shardloop.tf.framework import Operation, Variable, convert_to_tensor, dtypes, op
from shardloop.tf.framework.variable_scopes import variable_scope
from shardloop.tf.losses import Reduction
from shardloop.tf.tpu.calling import spellings
from shardloop.tf.tpu.replication import as_groups, cross_replica_sum
from shardloop.tf.train.optimizer import Optimizer, Pairs


@spellings("CrossShardOptimizer")
class CrossShardOptimizer(Optimizer):
    """Makes `opt` apply the sum of the replicas' gradients.

    For a mean, `compute_gradients` gives this replica's share. `apply_gradients` always sums.
    """

    def __init__(
        self,
        opt: Optimizer,
        reduction: str = Reduction.MEAN,
        name: str = "CrossShardOptimizer",
        group_assignment: Any = None,
    ) -> None:
        if reduction not in (Reduction.SUM, Reduction.MEAN):
            raise ValueError(
                f"reduction must be Reduction.SUM or Reduction.MEAN, not {reduction!r}"
            )
        if not isinstance(opt, Optimizer):
            raise TypeError(
                f"CrossShardOptimizer only works with a tf.train.Optimizer, not {opt!r}"
            )
        super().__init__(False, name)
        self._opt, self._reduction, self._group_assignment = opt, reduction, group_assignment

    def compute_gradients(
        self, loss: Any, var_list: Any = None, *args: Any, **kwargs: Any
    ) -> Pairs:
        loss = convert_to_tensor(self._call_if_callable(loss))
        mean, groups = self._reduction == Reduction.MEAN, as_groups(self._group_assignment)
        share = _core.share_of_loss(loss.graph, loss, mean, groups)
        return self._opt.compute_gradients(share, var_list, *args, **kwargs)

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Operation:
        summed = [
            (None if grad is None else cross_replica_sum(grad, self._group_assignment), var)
            for grad, var in grads_and_vars
        ]
        return self._opt.apply_gradients(summed, global_step, name)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        return self._opt.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self._opt.get_slot_names()

    def variables(self) -> list[Variable]:
        return self._opt.variables()


def _store_wide(getter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if kwargs["dtype"] != dtypes.bfloat16:
        return getter(*args, **kwargs)
    return op("Cast", getter(*args, **{**kwargs, "dtype": dtypes.float32}), DstT=dtypes.bfloat16)


@spellings("bfloat16_scope")
def bfloat16_scope(name: str | None = None) -> AbstractContextManager[Any]:
    """In it, a variable asked for as bfloat16 is kept as float32, and cast where it is used."""
    return variable_scope(name or "", custom_getter=_store_wide)
