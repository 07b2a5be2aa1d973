"""contrib's losses, which take the predictions first, and weights for the leading axes."""

from typing import Any

from shardloop import exports
from shardloop.exports import export
from shardloop.tf import losses
from shardloop.tf.contrib.arg_scopes import add_arg_scope
from shardloop.tf.framework import Tensor, convert_to_tensor
from shardloop.tf.ops import shapes

export("contrib.losses.add_loss")(add_arg_scope(losses.add_loss))
export("contrib.losses.get_losses")(losses.get_losses)
export("contrib.losses.get_regularization_losses")(losses.get_regularization_losses)
export("contrib.losses.get_total_loss")(losses.get_total_loss)


def _leading(weights: Any, like: Any) -> Tensor:
    factors = convert_to_tensor(weights)
    while 0 < len(factors.shape) < len(convert_to_tensor(like).shape):
        factors = shapes.expand_dims(factors, -1)
    return factors


def _define_plain(kind: str) -> None:
    def loss(predictions: Any, labels: Any = None, weights: Any = 1.0, scope: Any = None) -> Any:
        function = exports.find(1, f"losses.{kind}")
        return function(labels, predictions, _leading(weights, predictions), scope)

    loss.__name__ = loss.__qualname__ = kind
    export(f"contrib.losses.{kind}")(loss)


_define_plain("absolute_difference")
_define_plain("mean_squared_error")


@export("contrib.losses.log_loss")
def log_loss(
    predictions: Any,
    labels: Any = None,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: Any = None,
) -> Tensor:
    return losses.log_loss(labels, predictions, _leading(weights, predictions), epsilon, scope)


@export("contrib.losses.sigmoid_cross_entropy")
def sigmoid_cross_entropy(
    logits: Any,
    multi_class_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: Any = None,
) -> Tensor:
    factors = _leading(weights, logits)
    return losses.sigmoid_cross_entropy(multi_class_labels, logits, factors, label_smoothing, scope)


@export("contrib.losses.softmax_cross_entropy")
def softmax_cross_entropy(
    logits: Any,
    onehot_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: Any = None,
) -> Tensor:
    return losses.softmax_cross_entropy(onehot_labels, logits, weights, label_smoothing, scope)


@export("contrib.losses.sparse_softmax_cross_entropy")
def sparse_softmax_cross_entropy(
    logits: Any, labels: Any, weights: Any = 1.0, scope: Any = None
) -> Tensor:
    return losses.sparse_softmax_cross_entropy(labels, logits, weights, scope)
