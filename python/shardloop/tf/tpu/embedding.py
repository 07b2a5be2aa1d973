"""What describes embedding tables, their features and how they learn: see `embedding.h`."""

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.framework import initializers

T = TypeVar("T")

MODULE = "python.tpu.tpu_embedding"
mirror("contrib.tpu.python.tpu.tpu_embedding", MODULE)

COMBINERS = ("sum", "mean", "sqrtn")  # In the order of the C++ enum.


class _Update(NamedTuple):
    """C++'s `embeddings::Update`."""

    kind: str
    settings: list[float]
    learning_rate: float
    learning_rate_at: Any
    accumulates: bool
    gradient_limits: list[float | None]
    weight_limits: list[float | None]
    weight_decay: float
    decay_follows_rate: bool


def _limits(*limits: Any) -> list[float | None]:
    return [None if limit is None else float(limit) for limit in limits]


@export(f"{MODULE}._OptimizationParameters")
class OptimizationParameters:
    """Each argument of a subclass becomes an attribute of the same name."""

    _KIND: ClassVar[str]
    # In the order of the C++ rule's members.
    _SETTINGS: ClassVar[tuple[str, ...]] = ()

    learning_rate: float
    use_gradient_accumulation: bool
    clip_weight_min: float | None
    clip_weight_max: float | None
    weight_decay_factor: float | None
    multiply_weight_decay_factor_by_learning_rate: bool | None
    clip_gradient_min: float | None
    clip_gradient_max: float | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})
        _core.check_table_update(self._update())

    def _update(self, learning_rate: float | None = None, learning_rate_at: Any = None) -> _Update:
        return _Update(
            self._KIND,
            [float(getattr(self, name)) for name in self._SETTINGS],
            float(self.learning_rate if learning_rate is None else learning_rate),
            learning_rate_at,
            bool(self.use_gradient_accumulation),
            _limits(self.clip_gradient_min, self.clip_gradient_max),
            _limits(self.clip_weight_min, self.clip_weight_max),
            float(self.weight_decay_factor or 0),
            bool(self.multiply_weight_decay_factor_by_learning_rate),
        )


def _published(name: str) -> Callable[[T], T]:
    return export(f"{MODULE}.{name}", f"contrib.tpu.{name}", v1=[f"tpu.experimental.{name}"])


@_published("StochasticGradientDescentParameters")
class StochasticGradientDescentParameters(OptimizationParameters):
    _KIND = "Sgd"

    def __init__(
        self,
        learning_rate: float,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@_published("AdagradParameters")
class AdagradParameters(OptimizationParameters):
    _KIND = "Adagrad"
    _SETTINGS = ("initial_accumulator",)

    def __init__(
        self,
        learning_rate: float,
        initial_accumulator: float = 0.1,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@export(f"{MODULE}.ProximalAdagradParameters")
class ProximalAdagradParameters(OptimizationParameters):
    _KIND = "ProximalAdagrad"
    _SETTINGS = ("initial_accumulator", "l1_regularization_strength", "l2_regularization_strength")

    def __init__(
        self,
        learning_rate: float,
        initial_accumulator: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@export(f"{MODULE}.MomentumParameters")
class MomentumParameters(OptimizationParameters):
    _KIND = "Momentum"
    _SETTINGS = ("momentum", "use_nesterov")

    def __init__(
        self,
        learning_rate: float,
        momentum: float,
        use_nesterov: bool = False,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@export(f"{MODULE}.RMSPropParameters")
class RMSPropParameters(OptimizationParameters):
    _KIND = "RMSProp"
    _SETTINGS = ("rho", "momentum", "epsilon")

    def __init__(
        self,
        learning_rate: float,
        rho: float,
        momentum: float,
        epsilon: float,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@_published("AdamParameters")
class AdamParameters(OptimizationParameters):
    _KIND = "Adam"
    _SETTINGS = ("beta1", "beta2", "epsilon", "lazy_adam", "sum_inside_sqrt")

    def __init__(
        self,
        learning_rate: float,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_adam: bool = True,
        sum_inside_sqrt: bool = True,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


@_published("FtrlParameters")
class FtrlParameters(OptimizationParameters):
    """An accumulator may always be zero, whatever `allow_zero_accumulator` says."""

    _KIND = "Ftrl"
    _SETTINGS = (
        "learning_rate_power",
        "initial_accumulator_value",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "beta",
        "multiply_linear_by_learning_rate",
    )

    def __init__(
        self,
        learning_rate: float,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_gradient_accumulation: bool = True,
        clip_weight_min: float | None = None,
        clip_weight_max: float | None = None,
        weight_decay_factor: float | None = None,
        multiply_weight_decay_factor_by_learning_rate: bool | None = None,
        multiply_linear_by_learning_rate: bool = False,
        beta: float = 0,
        allow_zero_accumulator: bool = False,
        clip_gradient_min: float | None = None,
        clip_gradient_max: float | None = None,
    ) -> None:
        self._keep(locals())


def _expect_count(value: Any, name: str, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be an int of at least {least}, not {value!r}")


_TableFields = namedtuple(
    "_TableFields",
    "vocabulary_size dimension initializer combiner hot_id_replication learning_rate "
    "learning_rate_fn optimization_parameters",
)


@export(f"{MODULE}.TableConfig")
class TableConfig(_TableFields):
    """`hot_id_replication` changes no result."""

    def __new__(
        cls,
        vocabulary_size: int,
        dimension: int,
        initializer: Any = None,
        combiner: str | None = "mean",
        hot_id_replication: bool = False,
        learning_rate: float | None = None,
        learning_rate_fn: Any = None,
        optimization_parameters: OptimizationParameters | None = None,
    ) -> Self:
        _expect_count(vocabulary_size, "vocabulary_size", 1)
        _expect_count(dimension, "dimension", 1)
        if initializer is None:
            initializer = initializers.TruncatedNormal(0.0, 1 / math.sqrt(dimension))
        if not callable(initializer):
            raise ValueError(f"initializer must be callable, not {initializer!r}")
        if combiner is not None and combiner not in COMBINERS:
            raise ValueError(f"combiner must be None or one of {COMBINERS}, not {combiner!r}")
        if learning_rate is not None and learning_rate_fn is not None:
            raise ValueError("a table takes learning_rate or learning_rate_fn, but not both")
        if optimization_parameters is not None:
            check_parameters(optimization_parameters)
        return super().__new__(
            cls,
            vocabulary_size,
            dimension,
            initializer,
            combiner,
            hot_id_replication,
            learning_rate,
            learning_rate_fn,
            optimization_parameters,
        )


def check_parameters(given: Any) -> None:
    if not isinstance(given, OptimizationParameters):
        raise ValueError(
            f"optimization_parameters must be such as AdagradParameters, not {given!r}"
        )


_FeatureFields = namedtuple("_FeatureFields", "table_id max_sequence_length weight_key")


@export(f"{MODULE}.FeatureConfig")
class FeatureConfig(_FeatureFields):
    def __new__(cls, table_id: str, max_sequence_length: int = 0, weight_key: Any = None) -> Self:
        _expect_count(max_sequence_length, "max_sequence_length", 0)
        return super().__new__(cls, table_id, max_sequence_length, weight_key)


@export(f"{MODULE}.EnqueueData")
class EnqueueData(NamedTuple):
    """A feature's ids, where they are in the batch, and their weights."""

    embedding_indices: Any
    sample_indices: Any = None
    aggregation_weights: Any = None

    @staticmethod
    def from_sparse_tensor(sp_tensor: Any, weights: Any = None) -> "EnqueueData":
        values = None if weights is None else weights.values
        return EnqueueData(sp_tensor.values, sp_tensor.indices, values)
