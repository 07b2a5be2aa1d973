"""What TensorFlow's records cannot show of `tf.nn.rnn_cell`: dropout, kernels and eager runs."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2

rnn = tf.nn.rnn_cell


class Stepwise(rnn.BasicRNNCell):
    """A subclass, which is never run as one kernel."""


class Passing(rnn.RNNCell):
    """Gives its input, and a state of ones."""

    output_size, state_size = 50, rnn.LSTMStateTuple(50, 50)

    def call(self, inputs, state):
        return inputs, rnn.LSTMStateTuple(tf.ones_like(inputs), tf.ones_like(inputs))


def run(fetches):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(fetches)


def op_types():
    return [op.type for op in tf.get_default_graph().get_operations()]


def test_each_layer_of_a_plain_stack_is_one_kernel():
    cells = [rnn.DropoutWrapper(rnn.LSTMCell(2), 0.5, 0.5), rnn.ResidualWrapper(rnn.GRUCell(2))]
    tf.nn.dynamic_rnn(rnn.MultiRNNCell(cells), tf.ones([2, 3, 2]), [3, 1], dtype=tf.float32)
    assert op_types().count("Recurrence") == 2
    assert "While" not in op_types()


@pytest.mark.parametrize("kind", [rnn.BasicRNNCell, Stepwise])
@pytest.mark.parametrize("variational", [False, True])
def test_outputs_are_dropped_anew_at_each_step_unless_variational(kind, variational):
    tf.set_random_seed(1)
    x, cell = tf.ones([4, 5, 2]), kind(200)
    keep = tf.placeholder_with_default(0.8, [])
    wrapped = rnn.DropoutWrapper(cell, 1.0, keep, 1.0, variational, dtype=tf.float32)
    results = [tf.nn.dynamic_rnn(c, x, dtype=tf.float32) for c in (cell, wrapped)]
    (whole, state), (dropped, same_state) = run(results)
    kept = dropped != 0
    assert kept.mean() == pytest.approx(0.8, abs=0.1)
    assert (kept == kept[:, :1]).all() == (kept == kept[:1]).all() == variational
    np.testing.assert_allclose(dropped[kept], whole[kept] / 0.8, rtol=1e-5)
    np.testing.assert_array_equal(state, same_state)


def test_dropout_spares_the_memory_unless_a_filter_chooses_it():
    tf.set_random_seed(1)
    x = tf.ones([4, 3, 50])
    usual = rnn.DropoutWrapper(Passing(), 0.25, 1.0, 0.5)
    every = rnn.DropoutWrapper(
        Passing(), state_keep_prob=0.5, dropout_state_filter_visitor=lambda _: True
    )
    results = run([tf.nn.dynamic_rnn(cell, x, dtype=tf.float32) for cell in (usual, every)])
    values = [set(array.flat) for array in tf.nest.flatten(results)]
    assert values == [{0, 4}, {1}, {0, 2}, {1}, {0, 2}, {0, 2}]


def test_a_normalised_cell_drops_only_its_candidate():
    tf.set_random_seed(1)
    cell = tf.contrib.rnn.LayerNormBasicLSTMCell(500, layer_norm=False, dropout_keep_prob=0.5)
    x, ones = tf.ones([1, 2]), tf.ones([1, 500])
    fresh, remembering = run([cell(x, (memory, ones))[1].c for memory in (0 * ones, ones)])
    assert (fresh == 0).mean() == pytest.approx(0.5, abs=0.1)
    assert (remembering != 0).all()


@pytest.mark.parametrize("kind", [rnn.BasicRNNCell, Stepwise])
def test_cells_run_eagerly(kind, eager):
    x, cell = tf2.constant(np.random.RandomState(0).randn(2, 3, 2), tf2.float32), kind(2)
    with tf2.GradientTape(persistent=True) as tape:
        looped = tf.nn.dynamic_rnn(cell, x, [3, 1], dtype=x.dtype)[0]
        steps = tf.nn.static_rnn(cell, tf2.unstack(x, axis=1), None, x.dtype, [3, 1])[0]
        unrolled = tf2.stack(steps, 1)
    np.testing.assert_allclose(looped, unrolled, atol=1e-6)
    kernel = cell.weights[0]
    got, want = (tape.gradient(y, kernel) for y in (looped, unrolled))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("kind", [rnn.BasicRNNCell, Stepwise])
def test_replicas_sum_the_gradients_of_their_own_rows(kind):
    x = np.random.RandomState(0).randn(2, 3, 4, 2).astype("float32")
    lengths, cell = np.int32([[4, 1, 2], [2, 2, 0]]), kind(3)

    def gradient(rows, counts):
        outputs, _ = tf.nn.dynamic_rnn(cell, rows, counts, dtype=tf.float32)
        return tf.gradients(tf.reduce_sum(outputs**2), cell.weights)[0]

    tf.get_variable_scope().set_use_resource(True)
    want = gradient(tf.constant(x.reshape(6, 4, 2)), lengths.ravel())
    inputs = [[x[i], lengths[i]] for i in range(2)]
    got = tf.tpu.replicate(lambda *own: tf.tpu.cross_replica_sum(gradient(*own)), inputs)
    want, got = run([want, got])
    np.testing.assert_allclose(got[1][0], want, atol=1e-5)
