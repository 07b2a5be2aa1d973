"""Keras's recurrent layers: outputs, gradients, names and training, from given weights."""

import numpy as np
import tensorflow.compat.v1 as tf1
import tensorflow.compat.v2 as tf

from harness import Cases, raised, sample

cases = Cases(eager=True)
layers, old = tf.keras.layers, tf1.keras.layers

# Roundings build up along the steps: this allows 2e-5 of an array's largest element.
STEPS_TOLERANCE = 5

X = sample(4, 5, 2, low=-1, high=1)
# Padded in front, at the end with a gap, wholly, and not at all.
MASK = np.array([[0, 0, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)


def fill(layer):
    shapes = [weight.shape.as_list() for weight in layer.weights]
    layer.set_weights([sample(*s, low=-0.8, high=0.8, seed=i) for i, s in enumerate(shapes)])


def trial(name, make, masked=True, states=(), x=X, mask=MASK, **arguments):
    def program():
        tf.keras.backend.clear_session()
        layer, inputs = make(), tf.constant(x)
        start = [tf.constant(sample(4, size, seed=i)) for i, size in enumerate(states)]
        given = {key: tf.nest.map_structure(tf.constant, value) for key, value in arguments.items()}
        given.update({"mask": tf.constant(mask)} if masked else {})
        given.update({"initial_state": start} if start else {})
        layer(inputs, **given)
        fill(layer)
        with tf.GradientTape() as tape:
            tape.watch([inputs, start])
            outputs = tf.nest.flatten(layer(inputs, **given))
            loss = tf.add_n([tf.reduce_sum(tf.sin(y + 1)) for y in outputs])
        return {
            "outputs": outputs,
            "gradients": tape.gradient(loss, [inputs, *start, *layer.trainable_weights]),
            "names": [weight.name for weight in layer.weights],
            "shapes": [s.as_list() for s in tf.nest.flatten(layer.compute_output_shape(x.shape))],
        }

    cases.add(name, program, STEPS_TOLERANCE)


WHOLE = {"return_sequences": True, "return_state": True}
KINDS = {
    "simple": (layers.SimpleRNN, 1),
    "gru": (layers.GRU, 1),
    "lstm": (layers.LSTM, 2),
    "old_gru": (old.GRU, 1),
    "old_lstm": (old.LSTM, 2),
}
for kind, (cls, count) in KINDS.items():
    trial(kind, lambda c=cls: c(3), masked=False)
    trial(f"{kind}_masked", lambda c=cls: c(3, **WHOLE), states=[3] * count)
    trial(
        f"{kind}_both_ways",
        lambda c=cls: layers.Bidirectional(c(3, **WHOLE)),
        states=[3] * 2 * count,
    )
    trial(f"{kind}_relu", lambda c=cls: c(3, activation="relu", go_backwards=True, **WHOLE))

trial("last_output_of_a_padded_row", lambda: layers.GRU(3, return_state=True), states=[3])
trial("zeros_for_mask", lambda: layers.LSTM(3, zero_output_for_mask=True, **WHOLE), states=[3, 3])
trial("last_zero_for_mask", lambda: layers.GRU(3, zero_output_for_mask=True, go_backwards=True))
trial("reset_before", lambda: layers.GRU(3, reset_after=False, use_bias=False))
trial("other_gates", lambda: layers.LSTM(3, recurrent_activation=tf.nn.softsign, unroll=True))
trial("float64", lambda: layers.GRU(3, dtype="float64", **WHOLE), x=X.astype("float64"))
trial("dropout_is_off", lambda: layers.LSTM(3, dropout=0.5, recurrent_dropout=0.5))
trial(
    "time_major",
    lambda: layers.Bidirectional(layers.GRU(3, time_major=True, return_sequences=True)),
    x=X.transpose(1, 0, 2),
    mask=MASK.T,
)
trial("both_ways_last", lambda: layers.Bidirectional(layers.LSTM(3)), states=[3] * 4)
trial("both_ways_reversed", lambda: layers.Bidirectional(layers.GRU(3, go_backwards=True, **WHOLE)))
for mode in ("sum", "mul", "ave", None):
    trial(f"merge_{mode}", lambda m=mode: layers.Bidirectional(layers.GRU(2, **WHOLE), m))
trial(
    "own_backward_layer",
    lambda: layers.Bidirectional(
        layers.GRU(3, return_sequences=True),
        backward_layer=layers.LSTM(3, return_sequences=True, go_backwards=True),
    ),
)
trial("rnn_of_a_cell", lambda: layers.RNN(layers.LSTMCell(3), **WHOLE))
trial("stacked_cells", lambda: layers.RNN([layers.LSTMCell(2), old.GRUCell(3)], **WHOLE))


class Leaky(layers.Layer):
    """A cell whose output is not a state, and that takes a constant."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units, self.state_size, self.output_size = units, units, 1

    def get_config(self):
        return {**super().get_config(), "units": self.units}

    def build(self, input_shape):
        self.kernel = self.add_weight("kernel", (input_shape[-1], self.units))

    def call(self, inputs, states, constants=None):
        state = 0.5 * states[0] + tf.tanh(tf.matmul(inputs, self.kernel))
        state = state * constants[0] if constants else state
        return tf.reduce_sum(state, 1, keepdims=True), [state]


trial("own_cell", lambda: layers.RNN(Leaky(3), **WHOLE), states=[3])
trial("own_cell_both_ways", lambda: layers.Bidirectional(layers.RNN(Leaky(3), **WHOLE)))
trial("constants", lambda: layers.RNN(Leaky(3), go_backwards=True), constants=[sample(4, 3)])


@cases
def a_cell_takes_one_step():
    cell, x = layers.GRUCell(3), tf.constant(X[:, 0])
    state = cell.get_initial_state(x) + 0.5
    cell(x, state)
    fill(cell)
    return cell(x, state), cell(x, [state])


@cases
def a_forget_gate_starts_open():
    layer = layers.LSTM(2, bias_initializer=tf.keras.initializers.Constant(3))
    layer.build((None, None, 4))
    return layer.get_weights()[2], layer.count_params()


@cases
def settings():
    keys = ("units", "activation", "recurrent_activation", "reset_after", "implementation")
    found = []
    for layer in (layers.GRU(2), old.GRU(3, dropout=0.1), old.LSTM(4, "relu", go_backwards=True)):
        config = type(layer).from_config(layer.get_config()).get_config()
        found.append([type(layer).__name__, layer.dropout, sorted(config), *map(config.get, keys)])
    return found


@cases
def states_are_kept():
    model = tf.keras.Sequential([layers.LSTM(3, stateful=True, batch_input_shape=X.shape)])
    fill(model)
    found = [model(X), model.predict(X, verbose=0), [s.numpy() for s in model.layers[0].states]]
    model.reset_states()
    return found, model(X), len(model.weights)


@cases
def an_encoder_feeds_a_decoder():
    source, target = tf.keras.Input([None, 2]), tf.keras.Input([None, 2])
    _, *states = layers.LSTM(3, return_state=True)(source)
    decoded = layers.LSTM(3, return_sequences=True)(target, initial_state=states)
    model = tf.keras.Model([source, target], [decoded, layers.GRU(3)([target, states[1]])])
    fill(model)
    return decoded.shape.as_list(), model.predict([X, X[:, :2]], verbose=0)


@cases
def a_step_function_is_looped():
    def step(x, states):
        return x * states[0], [x + states[0] * states[1]]

    start, half = [tf.ones([4, 2])], [tf.constant(0.5)]
    return tf.keras.backend.rnn(step, tf.constant(X), start, True, tf.constant(MASK), half)


def sentiment(mask_zero):
    words = np.random.RandomState(0).randint(1, 9, (12, 5)) * np.tile(MASK, (3, 1))
    model = tf.keras.Sequential(
        [
            layers.Embedding(9, 3, mask_zero=mask_zero),
            layers.Bidirectional(layers.GRU(3, return_sequences=True)),
            layers.LSTM(2) if mask_zero else layers.GlobalAveragePooling1D(),
            layers.Dense(2),
        ]
    )
    fill(model)
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(words, words[:, 2] % 2, batch_size=5, epochs=4, shuffle=False, verbose=0)
    return np.float32(history.history["loss"]), model.get_weights()


cases.add("fit", lambda: sentiment(False), STEPS_TOLERANCE)
cases.add("fit_masked", lambda: sentiment(True), STEPS_TOLERANCE)


@cases
def faults():
    x = tf.constant(X)
    return [
        raised(layers.GRU, 0),
        raised(layers.GRU(2), x[0]),
        raised(layers.LSTM(2), x, initial_state=[tf.zeros([4, 2])]),
        raised(layers.GRU(2), x, initial_state=[tf.zeros([4, 3])]) is not None,
        raised(layers.GRU(2).reset_states),
        raised(layers.GRU(2, stateful=True), tf.keras.Input([3, 2])),
        raised(layers.RNN, layers.Dense(2)),
        raised(layers.Bidirectional, layers.GRU(2), "max"),
        raised(layers.Bidirectional, layers.GRU(2), backward_layer=layers.GRU(2)),
    ]
