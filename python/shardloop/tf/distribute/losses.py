"""A replica's share of a loss."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.distribute.context import get_strategy, in_cross_replica_context
from shardloop.tf.framework import Tensor, convert_to_tensor, errors, get_static_value, op


def _total(losses: Tensor, weights: Any = None) -> Tensor:
    weights = None if weights is None else convert_to_tensor(weights)
    return _core.keras_weighted_loss(losses.graph, losses, weights, None, "sum")


@export("nn.scale_regularization_loss")
def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """Its sum, as this replica's share."""
    if in_cross_replica_context():
        raise RuntimeError("a replica's share of a loss can be taken only inside strategy.run")
    return _total(convert_to_tensor(regularization_loss)) / get_strategy().num_replicas_in_sync


@export("nn.compute_average_loss")
def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """This replica's share of the mean over the global batch, which is by default taken to be
    this replica's batch for each replica."""
    losses = convert_to_tensor(per_example_loss)
    if global_batch_size is None:
        if in_cross_replica_context():
            raise RuntimeError("outside strategy.run, compute_average_loss needs global_batch_size")
        global_batch_size = op("Shape", losses)[0] * get_strategy().num_replicas_in_sync
    size = convert_to_tensor(global_batch_size)
    if not size.dtype.is_integer or size.shape.rank:
        raise TypeError(f"global_batch_size must be an integer scalar, not {size!r}")
    if (get_static_value(size) or 0) < 0:
        raise errors.InvalidArgumentError(None, None, "global_batch_size cannot be negative")
    total = _total(losses, sample_weight)
    return op("DivNoNan", total, op("Cast", size, DstT=total.dtype))
