"""`tf.keras.optimizers.schedules`."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor
from shardloop.tf.keras.serialization import Configurable, keras_export, publish_conversions
from shardloop.tf.train import schedules

schedule = keras_export("optimizers.schedules")
publish_conversions("optimizers.schedules")


@schedule
class LearningRateSchedule(Configurable):
    """Gives the rate for a count of steps taken."""

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


@schedule
class ExponentialDecay(LearningRateSchedule):
    _kind = "exponential"

    def __init__(
        self,
        initial_learning_rate: Any,
        decay_steps: Any,
        decay_rate: Any,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.decay_rate, self.staircase, self.name = decay_rate, staircase, name

    def __call__(self, step: Any) -> Tensor:
        operands = [self.initial_learning_rate, step, self.decay_steps, self.decay_rate]
        return schedules.schedule(self._kind, operands, self.staircase, self.name)


@schedule
class InverseTimeDecay(ExponentialDecay):
    _kind = "inverse_time"


@schedule
class PolynomialDecay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: Any,
        decay_steps: Any,
        end_learning_rate: Any = 0.0001,
        power: Any = 1.0,
        cycle: bool = False,
        name: str | None = None,
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.end_learning_rate, self.power = end_learning_rate, power
        self.cycle, self.name = cycle, name

    def __call__(self, step: Any) -> Tensor:
        rest = self.decay_steps, self.end_learning_rate, self.power, self.cycle, self.name
        return schedules.polynomial_decay(self.initial_learning_rate, step, *rest)


@schedule
class PiecewiseConstantDecay(LearningRateSchedule):
    def __init__(self, boundaries: Any, values: Any, name: str | None = None) -> None:
        if len(values) != len(boundaries) + 1:
            raise ValueError(f"{len(boundaries)} boundaries need one value more, not {len(values)}")
        self.boundaries, self.values, self.name = boundaries, values, name

    def __call__(self, step: Any) -> Tensor:
        return schedules.piecewise_constant(step, self.boundaries, self.values, self.name)


@export("keras.experimental.CosineDecay")
@schedule
class CosineDecay(LearningRateSchedule):
    """With a `warmup_target`, it first rises to that in a straight line."""

    def __init__(
        self,
        initial_learning_rate: Any,
        decay_steps: Any,
        alpha: Any = 0.0,
        name: str | None = None,
        warmup_target: Any = None,
        warmup_steps: Any = 0,
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.alpha, self.name = alpha, name
        self.warmup_target, self.warmup_steps = warmup_target, warmup_steps

    def __call__(self, step: Any) -> Tensor:
        operands = [self.initial_learning_rate, step, self.decay_steps, self.alpha]
        if self.warmup_target is None:
            return schedules.schedule("cosine", operands, False, self.name)
        operands += [self.warmup_target, self.warmup_steps]
        return schedules.schedule("warm_cosine", operands, False, self.name)


@export("keras.experimental.CosineDecayRestarts")
@schedule
class CosineDecayRestarts(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: Any,
        first_decay_steps: Any,
        t_mul: Any = 2.0,
        m_mul: Any = 1.0,
        alpha: Any = 0.0,
        name: str | None = None,
    ) -> None:
        self.initial_learning_rate, self.first_decay_steps = (
            initial_learning_rate,
            first_decay_steps,
        )
        self.t_mul, self.m_mul, self.alpha, self.name = t_mul, m_mul, alpha, name

    def __call__(self, step: Any) -> Tensor:
        rest = self.first_decay_steps, self.t_mul, self.m_mul, self.alpha, self.name
        return schedules.cosine_decay_restarts(self.initial_learning_rate, step, *rest)
