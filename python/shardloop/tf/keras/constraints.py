"""`tf.keras.constraints`: what an optimiser applies to a weight after each update."""

from typing import Any

from shardloop import _core
from shardloop.tf.framework import Tensor, convert_to_tensor, op
from shardloop.tf.keras.serialization import Configurable, getter, keras_export
from shardloop.tf.ops.arguments import axes_of

get = getter("constraints")


@keras_export("constraints")
class Constraint(Configurable):
    def __call__(self, w: Any) -> Any:
        return w


@keras_export("constraints", "non_neg")
class NonNeg(Constraint):
    def __call__(self, w: Any) -> Tensor:
        return op("Relu", w)


@keras_export("constraints", "min_max_norm")
class MinMaxNorm(Constraint):
    """Moves each norm the share `rate` of the way into the range."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Any = 0
    ) -> None:
        self.min_value, self.max_value, self.rate, self.axis = min_value, max_value, rate, axis

    def __call__(self, w: Any) -> Tensor:
        w = convert_to_tensor(w)
        limits = float(self.min_value), float(self.max_value), float(self.rate)
        return _core.limit_norms(w.graph, w, axes_of(w, self.axis), *limits)


@keras_export("constraints", "max_norm")
class MaxNorm(MinMaxNorm):
    def __init__(self, max_value: float = 2, axis: Any = 0) -> None:
        super().__init__(0.0, max_value, 1.0, axis)


@keras_export("constraints", "unit_norm")
class UnitNorm(MinMaxNorm):
    def __init__(self, axis: Any = 0) -> None:
        super().__init__(1.0, 1.0, 1.0, axis)
