"""Learning rates that change with the step."""

import functools
from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, nest
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.graph import graph_of


def schedule(kind: str, operands: list[Any], flag: bool, name: str | None) -> Tensor:
    if operands[1] is None:
        raise ValueError("global_step is required for a learning rate's decay")
    graph = graph_of(operands)
    with graph.as_default():
        rate = convert_to_tensor(operands[0])
        real = rate.dtype if rate.dtype.is_floating else dtypes.float32
        rest = [convert_to_tensor(x, real if type(x) is float else None) for x in operands[1:]]
        return _core.schedule(graph, kind, [rate, *rest], bool(flag), name)


def _decay(kind: str) -> Callable[..., Tensor]:
    def decay(
        learning_rate: Any,
        global_step: Any,
        decay_steps: Any,
        decay_rate: Any,
        staircase: bool = False,
        name: str | None = None,
    ) -> Tensor:
        return schedule(
            kind, [learning_rate, global_step, decay_steps, decay_rate], staircase, name
        )

    decay.__name__ = decay.__qualname__ = f"{kind}_decay"
    return decay


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    operands = [learning_rate, global_step, decay_steps, end_learning_rate, power]
    return schedule("polynomial", operands, cycle, name)


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    return schedule("cosine", [learning_rate, global_step, decay_steps, alpha], False, name)


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    operands = [learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha]
    return schedule("restarts", operands, False, name)


def piecewise_constant(x: Any, boundaries: Any, values: Any, name: str | None = None) -> Tensor:
    graph = graph_of([x, boundaries, values])
    with graph.as_default():
        limits, rates = (
            [convert_to_tensor(v) for v in nest.flatten(s)] for s in (boundaries, values)
        )
        try:
            return _core.piecewise_constant(graph, convert_to_tensor(x), limits, rates, name)
        except TypeError as error:
            raise ValueError(
                f"Boundaries must have the same dtype as x, and values one dtype: {error}"
            ) from None


def _following(rate: Callable[..., Tensor]) -> Callable[..., Any]:
    """An eager tensor would not follow the step, so there the caller gets a function for it."""

    @functools.wraps(rate)
    def build(*args: Any, **kwargs: Any) -> Any:
        now = functools.partial(rate, *args, **kwargs)
        return now if executing_eagerly() else now()

    return build


export(v1=["train.exponential_decay"])(_following(_decay("exponential")))
export(v1=["train.natural_exp_decay"])(_following(_decay("natural_exp")))
export(v1=["train.inverse_time_decay"])(_following(_decay("inverse_time")))
export(v1=["train.polynomial_decay"])(_following(polynomial_decay))
export(v1=["train.cosine_decay"])(_following(cosine_decay))
export(v1=["train.cosine_decay_restarts"])(_following(cosine_decay_restarts))
export(v1=["train.piecewise_constant", "train.piecewise_constant_decay"])(
    _following(piecewise_constant)
)
