"""Keras's recurrent layers, where records cannot show it: dropout, and which ops run."""

import numpy as np
import pytest
import tensorflow as tf

from harness import sample

layers = tf.compat.v2.keras.layers


def run(fetches, feeds=None):
    return tf.keras.backend.get_session().run(fetches, feeds)


def op_types(layer, **arguments):
    with tf.Graph().as_default() as graph:
        layer(tf.placeholder(tf.float32, [None, None, 2]), **arguments)
        added = [op for op in graph.get_operations() if "/recurrent/" in op.name]
        return [op.type for op in added if op.type in ("Recurrence", "While")]


def test_usual_layers_are_one_kernel_and_others_a_loop():
    usual = [
        layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        tf.keras.layers.GRU(2),
        layers.LSTM(2, tf.tanh, tf.sigmoid, dropout=0.5, unroll=True),
        layers.RNN(layers.SimpleRNNCell(2)),
    ]
    assert [op_types(layer, training=True) for layer in usual] == [["Recurrence"]] * 4
    assert op_types(layers.GRU(2, recurrent_dropout=0.5), training=False) == ["Recurrence"]
    assert op_types(layers.GRU(2, recurrent_dropout=0.5), training=True) == ["While"]
    assert op_types(layers.GRU(2, "relu")) == ["While"]


@pytest.mark.parametrize(
    ("make", "share", "same_at_each_step"),
    [
        (lambda: layers.GRU(3, dropout=0.5), 0.5, False),
        # Each of the three gates has its own choice.
        (lambda: tf.keras.layers.GRU(3, dropout=0.8), 0.8**3, True),
        (lambda: layers.RNN([layers.GRUCell(3, dropout=0.5)]), 0.5, True),
    ],
)
def test_dropout_hides_inputs_as_in_keras(make, share, same_at_each_step):
    x, training = tf.constant(sample(50, 3, 8) / 10), tf.placeholder(tf.bool, [])
    (gradient,) = tf.gradients(make()(x, training=training), x)
    # At the first step a reset gate has no gradient anyway.
    hidden = run(gradient, {training: True})[:, 1:] == 0
    # At least 400 choices, so 0.15 is six deviations.
    assert abs(hidden.mean() - share) < 0.15
    assert np.array_equal(hidden[:, 0], hidden[:, 1]) == same_at_each_step
    assert np.all(run(gradient, {training: False}) != 0)


@pytest.mark.parametrize("stacked", [False, True])
def test_recurrent_dropout_scales_the_same_units_at_each_step(stacked):
    cell = layers.SimpleRNNCell(20, None, recurrent_initializer="identity", recurrent_dropout=0.5)
    layer = layers.RNN([cell] if stacked else cell)
    y = run(layer(tf.zeros([20, 3, 1]), initial_state=tf.ones([20, 20]), training=True))
    assert set(y.ravel()) == {0, 8}
    assert abs((y == 0).mean() - 0.5) < 0.15


def test_a_copy_keeps_a_programs_own_functions():
    def halved(x):
        return x / 2

    layer = layers.Bidirectional(layers.SimpleRNN(1, halved, kernel_initializer="ones"))
    np.testing.assert_array_equal(run(layer(tf.ones([1, 1, 3]))), [[1.5, 1.5]])


def test_a_config_rebuilds_the_layer():
    backward = layers.RNN([layers.LSTMCell(2)], go_backwards=True)
    layer = layers.Bidirectional(layers.GRU(2, name="g"), "sum", backward_layer=backward)
    assert layers.Bidirectional.from_config(layer.get_config()).get_config() == layer.get_config()
