"""`tf.nn.rnn_cell`, and the functions that run its cells."""

import warnings

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, fixed, raised, sample

cases = Cases()
rnn = tf.nn.rnn_cell
warnings.filterwarnings("ignore", "`tf.(nn.rnn_cell|layers).* is deprecated")

ROWS, STEPS, LENGTHS = sample(3, 2), sample(3, 4, 2), np.int32([4, 0, 2])


class Counter(rnn.RNNCell):
    """Makes its variables in `call`, has two outputs, and counts the steps in a scalar."""

    state_size = (2, tf.TensorShape([]))
    output_size = (2, tf.TensorShape([1, 2]))

    def zero_state(self, batch_size, dtype):
        return tf.zeros([batch_size, 2], dtype), tf.constant(0)

    def call(self, inputs, state):
        y = tf.layers.dense(inputs, 2, tf.sin) + state[0] * tf.get_variable("decay", [2])
        return (y, tf.expand_dims(y * y, 1)), (y, state[1] + 1)


class Old(rnn.RNNCell):
    """In the style of before cells were layers."""

    state_size = output_size = 2

    def __init__(self):
        pass

    def __call__(self, inputs, state, scope=None):
        with tf.variable_scope(scope or "old"):
            y = tf.tanh(tf.matmul(inputs + state, tf.get_variable("w", [2, 2])))
        return y, y


class Doubled(rnn.GRUCell):
    def call(self, inputs, state):
        output, state = super().call(inputs, state)
        return 2 * output, state


def stack():
    inner = rnn.ResidualWrapper(rnn.DropoutWrapper(rnn.GRUCell(2)))
    return rnn.MultiRNNCell([inner, rnn.DeviceWrapper(rnn.LSTMCell(3), "/cpu:0")])


CELLS = {
    "basic": lambda: rnn.BasicRNNCell(3),
    "basic_relu": lambda: rnn.BasicRNNCell(3, "relu", name="own"),
    "gru": lambda: rnn.GRUCell(3),
    "gru_softsign": lambda: rnn.GRUCell(2, tf.nn.softsign),
    "basic_lstm": lambda: rnn.BasicLSTMCell(2, 0.5),
    "joined_state": lambda: rnn.BasicLSTMCell(2, state_is_tuple=False),
    "lstm": lambda: rnn.LSTMCell(2),
    "peepholes": lambda: rnn.LSTMCell(3, True, 0.4, num_proj=2, proj_clip=0.1),
    "projected_joined": lambda: rnn.LSTMCell(3, num_proj=1, state_is_tuple=False),
    "stack": stack,
    "joined_stack": lambda: rnn.MultiRNNCell([rnn.GRUCell(1), rnn.BasicRNNCell(2)], False),
    "residual": lambda: rnn.ResidualWrapper(rnn.BasicLSTMCell(2)),
    "residual_fn": lambda: rnn.ResidualWrapper(rnn.GRUCell(2), tf.multiply),
    "shared": lambda: rnn.MultiRNNCell([rnn.GRUCell(2)] * 2),
    "counter": Counter,
    "old": Old,
    "subclass": lambda: rnn.MultiRNNCell([Doubled(2), Old()]),
}


def unstacked(x):
    return tf.unstack(x, 4, 1)


def add_cell(name, make):
    def dynamic(x, lengths):
        return tf.nn.dynamic_rnn(make(), x, lengths, dtype=x.dtype)

    def static(x):
        return tf.nn.static_rnn(make(), unstacked(x)[:2], dtype=x.dtype)

    cases.model(f"dynamic_{name}", dynamic, STEPS, LENGTHS)
    cases.model(f"static_{name}", static, STEPS)


for name, make in CELLS.items():
    add_cell(name, make)


def add_direction(name, make):
    def time_major(x, start):
        return tf.nn.dynamic_rnn(make(), x, initial_state=start, time_major=True, scope="own")

    def both(x, lengths=None, **options):
        return tf.nn.bidirectional_dynamic_rnn(make(), make(), x, lengths, dtype=x.dtype, **options)

    def both_static(x, lengths=None):
        steps = unstacked(x)
        return tf.nn.static_bidirectional_rnn(make(), make(), steps, None, None, x.dtype, lengths)

    cases.model(f"time_major_{name}", time_major, sample(4, 3, 2), ROWS)
    cases.model(f"both_{name}", both, STEPS)
    cases.model(f"both_with_lengths_{name}", both, STEPS, np.int64(LENGTHS))
    cases.model(f"both_time_major_{name}", lambda x: both(x, [1, 3, 2, 3], time_major=True), STEPS)
    cases.model(f"both_static_{name}", both_static, STEPS)
    cases.model(f"both_static_with_lengths_{name}", both_static, STEPS, LENGTHS)


add_direction("gru", lambda: rnn.GRUCell(2))
add_direction("old", Old)
cases.model("doubles", lambda x: tf.nn.dynamic_rnn(stack(), x, dtype=x.dtype), np.float64(STEPS))
cases.model(
    "stops_at_the_longest_row",
    lambda x: tf.nn.dynamic_rnn(Counter(), x, [1, 2, 0], dtype=x.dtype),
    STEPS,
)
cases.model(
    "lengths_beyond_the_end",
    lambda x: [tf.nn.dynamic_rnn(c, x, [9, 2, 4], dtype=x.dtype) for c in (stack(), Old())],
    STEPS,
)


@cases
def known_shapes():
    x = tf.constant(STEPS)
    with tf.variable_scope("net", custom_getter=fixed):
        return [tf.nn.dynamic_rnn(cell, x, LENGTHS, dtype=x.dtype) for cell in (stack(), Old())]


@cases
def batch_known_only_in_the_state():
    x = tf.placeholder_with_default(STEPS, [None, None, 2])
    with tf.variable_scope("net", custom_getter=fixed):
        results = [
            tf.nn.dynamic_rnn(c, x, initial_state=tf.ones([3, 2]))
            for c in (Doubled(2), rnn.GRUCell(2))
        ]
    return [tf.placeholder_with_default(y, None) for y in tf.nest.flatten(results)]


@cases
def under_keras():
    with tf.variable_scope("net", custom_getter=fixed):
        cells = rnn.GRUCell(2), rnn.LSTMCell(2)
        for cell in cells:
            cell(tf.constant(ROWS), cell.zero_state(3, tf.float32))
    return [tf.keras.layers.RNN(cell)(tf.constant(STEPS)) for cell in cells]


@cases
def nested_inputs():
    class Sum(Old):
        def __call__(self, inputs, state, scope=None):
            y = state + inputs["a"] * tf.cast(inputs["b"], tf.float32)
            return y, y

    inputs = {"a": tf.constant(STEPS), "b": tf.ones([3, 4, 1], tf.int32)}
    return tf.nn.dynamic_rnn(Sum(), inputs, LENGTHS, dtype=tf.float32)


@cases
def sizes_and_zero_states():
    cells = [make() for name, make in CELLS.items() if name != "counter"]
    unknown = tf.placeholder_with_default(1, [])
    zeros = stack().zero_state(2, tf.float64), stack().zero_state(unknown, tf.float32)
    return [(cell.state_size, cell.output_size) for cell in cells], zeros, zeros[0][1].dtype


@cases
def first_biases():
    for cell in rnn.GRUCell(1), rnn.LSTMCell(1), rnn.BasicRNNCell(1):
        cell(tf.ones([1, 1]), cell.zero_state(1, tf.float32))
    return [v.read_value() for v in tf.global_variables() if "bias" in v.name]


@cases
def names_and_weights():
    x, found = tf.constant(ROWS), []
    pair = rnn.MultiRNNCell([rnn.GRUCell(2), Counter()])
    for cell, scope in (pair, None), (Counter(), "a"), (rnn.GRUCell(1), "b"), (Counter(), None):
        for _ in range(2):
            cell(x, cell.zero_state(3, x.dtype), scope)
        found.append([v.name for v in cell.trainable_variables])
    for cell in rnn.GRUCell(1), rnn.GRUCell(1), rnn.LSTMCell(2, num_unit_shards=2, trainable=False):
        cell(x, cell.zero_state(3, x.dtype))
    return found


@cases
def reuse():
    def run(cell):
        return tf.nn.dynamic_rnn(cell, tf.constant(STEPS), dtype=tf.float32)[0]

    with tf.variable_scope("net", custom_getter=fixed) as scope:
        cell = stack()
        first, again = run(cell), run(cell)
        clash = raised(run, stack())
        scope.reuse_variables()
        return first, again, clash, run(stack()), raised(run, rnn.GRUCell(2))


@cases
def faults():
    x, gru = tf.constant(STEPS), rnn.GRUCell
    unknown = tf.placeholder(tf.float32, [3, 4, None])
    return [
        raised(tf.nn.dynamic_rnn, gru(2), x),
        raised(tf.nn.dynamic_rnn, tf.tanh, x, dtype=x.dtype),
        raised(tf.nn.dynamic_rnn, gru(2), x[0], dtype=x.dtype),
        raised(tf.nn.dynamic_rnn, gru(2), unknown, dtype=x.dtype),
        raised(tf.nn.dynamic_rnn, gru(2), x, [[1, 2, 3]], dtype=x.dtype),
        raised(tf.nn.static_rnn, gru(2), x, dtype=x.dtype),
        raised(tf.nn.static_rnn, gru(2), [], dtype=x.dtype),
        raised(gru(2), x, x),
        raised(gru(2), tf.ones([1, 2], tf.int32), tf.ones([1, 2], tf.int32)),
        raised(rnn.MultiRNNCell, []),
        raised(rnn.MultiRNNCell, gru(2)),
        raised(rnn.MultiRNNCell, [rnn.LSTMCell(2)], False),
        raised(rnn.DropoutWrapper, gru(2), 1.5),
        raised(rnn.DropoutWrapper, gru(2), 0.5, variational_recurrent=True, dtype=x.dtype),
        raised(rnn.RNNCell().zero_state, 1, x.dtype),
    ]


@cases
def too_few_lengths_fails():
    lengths = tf.placeholder_with_default([1], [None])
    return tf.nn.dynamic_rnn(Old(), tf.constant(STEPS), lengths, dtype=tf.float32)
