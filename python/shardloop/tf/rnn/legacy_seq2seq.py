"""Decoders and losses over lists that have a tensor for each step."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.framework.variable_scopes import variable_scope
from shardloop.tf.ops import shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.cross_entropies import sparse_softmax_cross_entropy
from shardloop.tf.rnn.loops import static_rnn

mirror("contrib.legacy_seq2seq.python.ops.seq2seq", "contrib.legacy_seq2seq")


@export("contrib.legacy_seq2seq.rnn_decoder")
def rnn_decoder(
    decoder_inputs: Iterable[Any],
    initial_state: Any,
    cell: Any,
    loop_function: Callable[[Any, int], Any] | None = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """With `loop_function`, each input after the first is made from the output before it."""
    outputs: list[Any] = []
    state = initial_state
    with variable_scope(scope or "rnn_decoder") as entered:
        for time, given in enumerate(decoder_inputs):
            x = given
            if time:
                entered.reuse_variables()
            if time and loop_function is not None:
                with variable_scope("loop_function"):
                    x = loop_function(outputs[-1], time)
            output, state = cell(x, state)
            outputs.append(output)
    return outputs, state


@export("contrib.legacy_seq2seq.basic_rnn_seq2seq")
def basic_rnn_seq2seq(
    encoder_inputs: Sequence[Any],
    decoder_inputs: Sequence[Any],
    cell: Any,
    dtype: Any = "float32",
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """The encoder is a copy of `cell`, with weights of its own."""
    with variable_scope(scope or "basic_rnn_seq2seq"):
        _, state = static_rnn(copy.deepcopy(cell), encoder_inputs, dtype=dtype)
        return rnn_decoder(decoder_inputs, state, cell)


def step_losses(logits: Any, targets: Any, loss_function: Any) -> Tensor:
    """A loss for each row of `logits`."""
    if loss_function is None:
        loss_function, targets = sparse_softmax_cross_entropy, shapes.reshape(targets, [-1])
    return convert_to_tensor(loss_function(labels=targets, logits=logits))


@export("contrib.legacy_seq2seq.sequence_loss_by_example")
def sequence_loss_by_example(
    logits: Sequence[Any],
    targets: Sequence[Any],
    weights: Sequence[Any],
    average_across_timesteps: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Tensor:
    if not len(logits) == len(targets) == len(weights) > 0:
        raise ValueError(
            "logits, targets and weights need the same number of steps, at least 1, "
            f"not {len(logits)}, {len(targets)} and {len(weights)}"
        )
    with name_scope(name, "sequence_loss_by_example", [*logits, *targets, *weights]):
        pairs = zip(logits, targets, strict=True)
        losses = [step_losses(*pair, softmax_loss_function) for pair in pairs]
        factors = [convert_to_tensor(weight, losses[0].dtype) for weight in weights]
        mean = bool(average_across_timesteps)
        return _core.add_step_losses(losses[0].graph, losses, factors, mean)


@export("contrib.legacy_seq2seq.sequence_loss")
def sequence_loss(
    logits: Sequence[Any],
    targets: Sequence[Any],
    weights: Sequence[Any],
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "sequence_loss", [*logits, *targets, *weights]):
        losses = sequence_loss_by_example(
            logits, targets, weights, average_across_timesteps, softmax_loss_function
        )
        total = op("Sum", shapes.reshape(losses, [-1]), 0)
        if average_across_batch:
            total /= cast(shapes.shape(targets[0])[0], total.dtype)
        return total
