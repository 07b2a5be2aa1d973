"""Penalties on weights. `contrib` halves the sum of squares, and Keras does not."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, Tensor, constant, convert_to_tensor, name_scope, op
from shardloop.tf.framework.graph import add_to_collection, get_collection, graph_of

Penalty = Callable[[Any], Tensor | None]


def _is_zero(scale: Any) -> bool:
    return isinstance(scale, numbers.Real) and scale == 0


def _penalty(weights: Any, l1: Any, l2: Any, name: str | None) -> Tensor:
    graph = graph_of([weights])
    with graph.as_default():
        weights = convert_to_tensor(weights)
        l1, l2 = [None if _is_zero(x) else convert_to_tensor(x, weights.dtype) for x in (l1, l2)]
        return _core.penalty(graph, weights, l1, l2, name)


def _contrib(l1: Any, l2: Any, scope: str) -> Penalty:
    def regularizer(weights: Any, name: str | None = None) -> Tensor | None:
        return None if _is_zero(l1) and _is_zero(l2) else _penalty(weights, l1, l2, name or scope)

    return regularizer


def _checked(scale: Any) -> Any:
    if isinstance(scale, numbers.Integral):
        raise ValueError(f"scale cannot be an integer: {scale}")
    if isinstance(scale, numbers.Real) and scale < 0:
        raise ValueError(f"a regulariser's scale cannot be less than 0: {scale}")
    return scale


@export("contrib.layers.l1_regularizer")
def l1_regularizer(scale: Any, scope: str | None = None) -> Penalty:
    return _contrib(_checked(scale), 0, scope or "l1_regularizer")


@export("contrib.layers.l2_regularizer")
def l2_regularizer(scale: Any, scope: str | None = None) -> Penalty:
    return _contrib(0, _checked(scale), scope or "l2_regularizer")


@export("contrib.layers.l1_l2_regularizer")
def l1_l2_regularizer(
    scale_l1: Any = 1.0, scale_l2: Any = 1.0, scope: str | None = None
) -> Penalty:
    return _contrib(_checked(scale_l1), _checked(scale_l2), scope or "l1_l2_regularizer")


def _total(terms: Iterable[Tensor | None], name: str) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return op("AddN", *present, name=name) if present else None


@export("contrib.layers.sum_regularizer")
def sum_regularizer(regularizer_list: Iterable[Any], scope: str | None = None) -> Penalty | None:
    present = [regularizer for regularizer in regularizer_list if regularizer is not None]

    def regularizer(weights: Any) -> Tensor | None:
        with name_scope(scope, "sum_regularizer", [weights]) as name:
            return _total((part(weights) for part in present), name)

    return regularizer if present else None


@export("contrib.layers.apply_regularization")
def apply_regularization(regularizer: Penalty, weights_list: Any = None) -> Tensor:
    """The sum of the penalties, which also joins the regularisation losses."""
    weights = weights_list or get_collection(GraphKeys.WEIGHTS)
    if not weights:
        raise ValueError("No weights to regularize.")
    with name_scope("get_regularization_penalty", values=weights) as name:
        total = _total(map(regularizer, weights), name)
        total = constant(0.0) if total is None else total
        if total.shape.rank != 0:
            raise ValueError(f"a regulariser must give a scalar, not shape {total.shape}")
        add_to_collection(GraphKeys.REGULARIZATION_LOSSES, total)
    return total


@export("keras.regularizers.Regularizer")
class Regularizer:
    def __call__(self, x: Any) -> Any:
        return 0.0

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


@export("keras.regularizers.L1L2")
class L1L2(Regularizer):
    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1, self.l2 = float(l1 or 0), float(l2 or 0)
        if not math.isfinite(self.l1 + self.l2):
            raise ValueError(f"a regulariser's scales must be finite, not {l1} and {l2}")

    def __call__(self, x: Any) -> Tensor:
        return _penalty(x, self.l1, 2 * self.l2, None)

    def get_config(self) -> dict[str, float]:
        return {"l1": self.l1, "l2": self.l2}


def _keras_scale(given: float | None, old: dict[str, Any]) -> float:
    """TensorFlow 1 called the one argument `l`."""
    if set(old) - {"l"}:
        raise TypeError(f"Argument(s) not recognized: {old}")
    scale = old.get("l", given)
    return 0.01 if scale is None else scale


@export("keras.regularizers.L1", "keras.regularizers.l1")
class L1(L1L2):
    def __init__(self, l1: float | None = 0.01, **kwargs: Any) -> None:
        super().__init__(l1=_keras_scale(l1, kwargs))

    def get_config(self) -> dict[str, float]:
        return {"l1": self.l1}


@export("keras.regularizers.L2", "keras.regularizers.l2")
class L2(L1L2):
    def __init__(self, l2: float | None = 0.01, **kwargs: Any) -> None:
        super().__init__(l2=_keras_scale(l2, kwargs))

    def get_config(self) -> dict[str, float]:
        return {"l2": self.l2}


@export("keras.regularizers.l1_l2")
def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    return L1L2(l1, l2)
