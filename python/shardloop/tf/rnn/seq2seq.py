"""The loss of a batch of sequences."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope
from shardloop.tf.ops import shapes
from shardloop.tf.rnn.legacy_seq2seq import step_losses


@export("contrib.seq2seq.sequence_loss")
def sequence_loss(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Tensor:
    """For logits of [batch, steps, classes]. An average divides by the weights' sum, and a "sum"
    by the number that are not zero. If both are asked for, only the average is taken."""
    averaged = average_across_batch, average_across_timesteps
    summed = sum_over_batch, sum_over_timesteps
    if any(a and b for a, b in zip(averaged, summed, strict=True)):
        raise ValueError("an axis can be averaged across or summed over, but not both")
    with name_scope(name, "sequence_loss", [logits, targets, weights]):
        logits, targets = convert_to_tensor(logits), convert_to_tensor(targets)
        weights = convert_to_tensor(weights, logits.dtype)
        if [x.shape.rank for x in (logits, targets, weights)] != [3, 2, 2]:
            raise ValueError(
                "logits, targets and weights need ranks 3, 2 and 2, "
                f"not shapes {logits.shape}, {targets.shape} and {weights.shape}"
            )
        sizes = shapes.shape(logits)
        rows = shapes.reshape(logits, [-1, sizes[2]])
        losses = step_losses(rows, shapes.reshape(targets, [-1]), softmax_loss_function)
        losses = shapes.reshape(losses, sizes[:2])
        axes = [axis for axis, chosen in enumerate(averaged if any(averaged) else summed) if chosen]
        return _core.reduce_step_losses(losses.graph, losses, weights, axes, not any(averaged))
