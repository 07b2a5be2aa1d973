"""contrib's penalties on weights. Unlike Keras's, they halve the sum of squares."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, Tensor, constant, name_scope, op
from shardloop.tf.framework.graph import add_to_collection, get_collection
from shardloop.tf.losses import is_zero, penalty

Penalty = Callable[[Any], Tensor | None]


def _contrib(l1: Any, l2: Any, scope: str) -> Penalty:
    def regularizer(weights: Any, name: str | None = None) -> Tensor | None:
        return None if is_zero(l1) and is_zero(l2) else penalty(weights, l1, l2, name or scope)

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
