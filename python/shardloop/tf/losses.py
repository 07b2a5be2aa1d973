"""`tf.losses` of TensorFlow 1, and the penalty that regularisers add to them."""

import numbers
import operator
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, Tensor, constant, convert_to_tensor, op
from shardloop.tf.framework.graph import add_to_collection, get_collection, graph_of


@export(v1=["losses.Reduction"])
class Reduction:
    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        """In the order of C++'s Reduction."""
        return cls.NONE, cls.SUM, cls.MEAN, cls.SUM_OVER_BATCH_SIZE, cls.SUM_BY_NONZERO_WEIGHTS

    @classmethod
    def validate(cls, key: Any) -> None:
        if key not in cls.all():
            raise ValueError(f"Invalid Reduction Key {key}; choose one of {cls.all()}")


_LOSSES = GraphKeys.LOSSES
_DEFAULT = Reduction.SUM_BY_NONZERO_WEIGHTS


def _loss(
    kind: str,
    labels: Any,
    predictions: Any,
    weights: Any,
    scope: str | None,
    collection: Any,
    reduction: str,
    *extras: Any,
) -> Tensor:
    if labels is None or predictions is None:
        raise ValueError("a loss's labels and predictions must not be None")
    Reduction.validate(reduction)
    graph = graph_of([predictions, labels, weights])
    with graph.as_default():
        y, p, w = map(convert_to_tensor, (labels, predictions, weights))
        loss = _core.loss(graph, kind, y, p, w, Reduction.all().index(reduction), extras, scope)
        add_loss(loss, collection)
    return loss


def _define_plain(kind: str) -> None:
    def loss(
        labels: Any,
        predictions: Any,
        weights: Any = 1.0,
        scope: str | None = None,
        loss_collection: Any = _LOSSES,
        reduction: str = _DEFAULT,
    ) -> Tensor:
        return _loss(kind, labels, predictions, weights, scope, loss_collection, reduction)

    loss.__name__ = loss.__qualname__ = kind
    export(v1=[f"losses.{kind}"])(loss)


_define_plain("absolute_difference")
_define_plain("mean_squared_error")


@export(v1=["losses.compute_weighted_loss"])
def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss("weighted", losses, losses, weights, scope, loss_collection, reduction)


@export(v1=["losses.hinge_loss"])
def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss("hinge", labels, logits, weights, scope, loss_collection, reduction)


@export(v1=["losses.huber_loss"])
def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    with graph_of([predictions, labels]).as_default():
        delta = convert_to_tensor(delta)
    return _loss("huber", labels, predictions, weights, scope, loss_collection, reduction, delta)


@export(v1=["losses.log_loss"])
def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss(
        "log_loss", labels, predictions, weights, scope, loss_collection, reduction, float(epsilon)
    )


@export(v1=["losses.cosine_distance"])
def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: int | None = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
    dim: int | None = None,
) -> Tensor:
    given = [operator.index(x) for x in (axis, dim) if x is not None]
    if len(given) != 1:
        raise ValueError("cosine_distance needs `axis`, or else its old name `dim`")
    along = given[0]
    return _loss(
        "cosine_distance", labels, predictions, weights, scope, loss_collection, reduction, along
    )


@export(v1=["losses.mean_pairwise_squared_error"])
def mean_pairwise_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
) -> Tensor:
    return _loss(
        "mean_pairwise_squared_error",
        labels,
        predictions,
        weights,
        scope,
        loss_collection,
        _DEFAULT,
    )


@export(v1=["losses.sigmoid_cross_entropy"])
def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss(
        "sigmoid_cross_entropy",
        multi_class_labels,
        logits,
        weights,
        scope,
        loss_collection,
        reduction,
        float(label_smoothing),
    )


@export(v1=["losses.softmax_cross_entropy"])
def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss(
        "softmax_cross_entropy",
        onehot_labels,
        logits,
        weights,
        scope,
        loss_collection,
        reduction,
        float(label_smoothing),
    )


@export(v1=["losses.sparse_softmax_cross_entropy"])
def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _DEFAULT,
) -> Tensor:
    return _loss(
        "sparse_softmax_cross_entropy", labels, logits, weights, scope, loss_collection, reduction
    )


def is_zero(scale: Any) -> bool:
    return isinstance(scale, numbers.Real) and scale == 0


def penalty(weights: Any, l1: Any, l2: Any, name: str | None = None) -> Tensor:
    """`l1` times the sum of magnitudes, plus `l2` times half the sum of squares."""
    graph = graph_of([weights])
    with graph.as_default():
        weights = convert_to_tensor(weights)
        l1, l2 = [None if is_zero(x) else convert_to_tensor(x, weights.dtype) for x in (l1, l2)]
        return _core.penalty(graph, weights, l1, l2, name)


@export(v1=["losses.add_loss"])
def add_loss(loss: Any, loss_collection: Any = _LOSSES) -> None:
    if loss_collection:
        add_to_collection(loss_collection, loss)


@export(v1=["losses.get_losses"])
def get_losses(scope: str | None = None, loss_collection: Any = _LOSSES) -> list[Any]:
    return get_collection(loss_collection, scope)


@export(v1=["losses.get_regularization_losses"])
def get_regularization_losses(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


@export(v1=["losses.get_regularization_loss"])
def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    losses = get_regularization_losses(scope)
    return op("AddN", *losses, name=name) if losses else constant(0.0)


@export(v1=["losses.get_total_loss"])
def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    losses = get_losses(scope) + (
        get_regularization_losses(scope) if add_regularization_losses else []
    )
    if not losses:
        raise ValueError("there are no losses to add up")
    return op("AddN", *losses, name=name)
