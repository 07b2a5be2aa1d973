"""The losses of `tf.nn`, which give one number for each example or element."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import like, renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.layout import move_to_last


def _expect_both(labels: Any, logits: Any) -> None:
    if labels is None or logits is None:
        raise ValueError("a cross-entropy needs both 'labels' and 'logits'")


@export(v2=["nn.softmax_cross_entropy_with_logits"])
def softmax_cross_entropy(
    labels: Any, logits: Any, axis: Any = -1, name: str | None = None
) -> Tensor:
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as scope:
        logits = convert_to_tensor(logits, name="logits")
        labels = cast(convert_to_tensor(labels, name="labels"), logits.dtype)
        if not labels.shape.is_compatible_with(logits.shape):
            labels = shapes.broadcast_to(labels, shapes.shape(logits))
        if axis is not None:
            logits, labels = move_to_last(logits, axis)[0], move_to_last(labels, axis)[0]
        return op("SoftmaxCrossEntropyWithLogits", logits, labels, name=scope)


@export(v1=["nn.softmax_cross_entropy_with_logits_v2"])
def softmax_cross_entropy_v1(
    labels: Any, logits: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    return softmax_cross_entropy(labels, logits, renamed("axis", axis, "dim", dim), name)


@export(v1=["nn.softmax_cross_entropy_with_logits"])
def softmax_cross_entropy_with_fixed_labels(
    labels: Any = None,
    logits: Any = None,
    dim: Any = -1,
    name: str | None = None,
    axis: Any = None,
) -> Tensor:
    """No gradient flows into the labels."""
    _expect_both(labels, logits)
    with name_scope(name, "softmax_cross_entropy_with_logits_sg", [logits, labels]) as scope:
        labels = op("StopGradient", labels, name="labels_stop_gradient")
        return softmax_cross_entropy(labels, logits, dim if axis is None else axis, scope)


@export("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    _expect_both(labels, logits)
    op_type = "SparseSoftmaxCrossEntropyWithLogits"
    with name_scope(name, op_type, [labels, logits]):
        return op(op_type, logits, labels, name=name)


@export("nn.sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    _expect_both(labels, logits)
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        logits, labels = convert_pair(logits, labels)
        return _core.sigmoid_cross_entropy(logits.graph, labels, logits, scope)


@export(v2=["nn.weighted_cross_entropy_with_logits"])
def weighted_cross_entropy(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        logits, labels = convert_pair(logits, labels)
        labels.shape.assert_is_compatible_with(logits.shape)
        weight = like(pos_weight, logits)
        return _core.weighted_cross_entropy(logits.graph, labels, logits, weight, scope)


@export(v1=["nn.weighted_cross_entropy_with_logits"])
def weighted_cross_entropy_v1(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    labels = renamed("labels", labels, "targets", targets)
    return weighted_cross_entropy(labels, logits, pos_weight, name)


@export("nn.log_poisson_loss")
def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "log_poisson_loss", [log_input, targets]):
        log_input, targets = convert_pair(log_input, targets)
        targets.shape.assert_is_compatible_with(log_input.shape)
        return _core.log_poisson_loss(targets.graph, targets, log_input, bool(compute_full_loss))


@export("nn.l2_loss")
def l2_loss(t: Any, name: str | None = None) -> Tensor:
    return op("L2Loss", t, name=name)
