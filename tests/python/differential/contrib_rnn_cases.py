"""`tf.contrib.rnn`, `seq2seq` and `legacy_seq2seq`."""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.contrib import legacy_seq2seq, rnn, seq2seq

from harness import Cases, raised, sample

cases = Cases()
STEPS, LENGTHS = sample(3, 3, 2), np.int32([3, 0, 2])
IDS = np.int32([[1, 0, 1], [0, 0, 1], [1, 1, 0]])
WEIGHTS = np.float32([[1, 0.5, 2], [0, 0, 0], [1, 1, 0]])

CELLS = {
    "block": lambda: rnn.LSTMBlockCell(2),
    "block_with_peepholes": lambda: rnn.LSTMBlockCell(2, 0.5, use_peephole=True),
    "layer_norm": lambda: rnn.LayerNormBasicLSTMCell(4),
    "layer_norm_off": lambda: rnn.LayerNormBasicLSTMCell(2, layer_norm=False),
    "nas": lambda: rnn.NASCell(2),
    "nas_projected": lambda: rnn.NASCell(2, 1, True),
    "projections": lambda: rnn.OutputProjectionWrapper(
        rnn.InputProjectionWrapper(rnn.GRUCell(2), 3, tf.sin), 1
    ),
}


def add_cell(name, make):
    cases.model(name, lambda x, n: tf.nn.dynamic_rnn(make(), x, n, dtype=x.dtype), STEPS, LENGTHS)


for name, make in CELLS.items():
    add_cell(name, make)


def unstacked(x):
    return tf.unstack(x, 3, 1)


def pair():
    return [rnn.GRUCell(1), rnn.BasicLSTMCell(2)]


def model(*arrays):
    return lambda function: cases.model(function.__name__, function, *arrays)


@model(IDS)
def embedding_wrapper(ids):
    cell = rnn.EmbeddingWrapper(rnn.BasicRNNCell(2), 2, 3)
    return rnn.static_rnn(cell, unstacked(ids), dtype=tf.float32)


@model(STEPS, LENGTHS)
def stack_bidirectional(x, lengths):
    return rnn.stack_bidirectional_rnn(pair(), pair(), unstacked(x), None, None, x.dtype, lengths)


@model(STEPS, LENGTHS)
def stack_bidirectional_dynamic(x, lengths):
    return rnn.stack_bidirectional_dynamic_rnn(pair(), pair(), x, None, None, x.dtype, lengths)


@model(STEPS)
def rnn_decoder(x):
    cell, steps = rnn.MultiRNNCell(pair()), unstacked(x)
    start = cell.zero_state(tf.shape(x)[0], x.dtype)
    fed_back = legacy_seq2seq.rnn_decoder(steps, start, cell, lambda y, time: y * time, "own")
    return fed_back, legacy_seq2seq.rnn_decoder(steps, start, cell)


@model(STEPS)
def basic_rnn_seq2seq(x):
    return legacy_seq2seq.basic_rnn_seq2seq(unstacked(x), unstacked(-x), rnn.GRUCell(2))


def squared(labels, logits):
    return tf.square(logits[:, 0] - tf.cast(labels, logits.dtype))


@model(STEPS)
def legacy_losses(x):
    lists = [unstacked(part) for part in (x, IDS, WEIGHTS)]
    return [
        legacy_seq2seq.sequence_loss_by_example(*lists),
        legacy_seq2seq.sequence_loss_by_example(*lists, False, squared),
        legacy_seq2seq.sequence_loss(*lists),
        legacy_seq2seq.sequence_loss(*lists, False, False),
    ]


@model(STEPS)
def sequence_loss(x):
    parts = x, tf.constant(IDS), tf.constant(WEIGHTS)
    choices = itertools.product([False, True], repeat=4)
    allowed = [c for c in choices if not (c[0] and c[2]) and not (c[1] and c[3])]
    found = [seq2seq.sequence_loss(*parts, *choice) for choice in allowed]
    found.append(seq2seq.sequence_loss(*parts, softmax_loss_function=squared))
    return [tf.placeholder_with_default(loss, None) for loss in found]


@cases
def wrappers_hide_their_cells_weights():
    cell = rnn.MultiRNNCell([rnn.DropoutWrapper(rnn.GRUCell(1)), rnn.GRUCell(1)])
    tf.nn.dynamic_rnn(cell, tf.constant(STEPS), dtype=tf.float32)
    return [weight.name for weight in cell.trainable_weights]


@cases
def faults():
    x, ids, weights = map(tf.constant, (STEPS, IDS, WEIGHTS))
    return [
        raised(seq2seq.sequence_loss, x[0], ids, weights),
        raised(seq2seq.sequence_loss, x, ids, weights, sum_over_batch=True),
        raised(legacy_seq2seq.sequence_loss_by_example, [x[0]], [], [weights[0]]),
        raised(rnn.stack_bidirectional_dynamic_rnn, pair(), pair()[:1], x, dtype=x.dtype),
        raised(rnn.OutputProjectionWrapper, rnn.GRUCell(1), 0),
    ]
