"""What eager execution costs, and where it differs from TensorFlow's."""

import gc
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf1
import tensorflow.compat.v2 as tf

from shardloop import _core

pytestmark = pytest.mark.usefixtures("eager")

MEGABYTE = 2**20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def training_step():
    w, optimizer = tf.Variable(tf.zeros([64, 64])), tf1.train.AdamOptimizer()

    def step(scale):
        x = tf.nn.dropout(tf.random.normal([512, 64]) * scale, 0.5)
        optimizer.minimize(lambda: tf1.losses.mean_squared_error(x, tf.tanh(x @ w)), var_list=[w])

    return step


def test_a_loop_compiles_nothing_after_its_first_step_and_keeps_nothing():
    step = training_step()
    for _ in range(5):
        step(1.0)
    compilations, before = _core.eager_compilations(), resident_bytes()
    for number in range(200):
        step(float(number))
    assert _core.eager_compilations() == compilations
    # Each step makes more than a megabyte.
    assert resident_bytes() - before < 8 * MEGABYTE


def test_taking_rows_compiles_nothing():
    array = np.arange(12).reshape(6, 2)
    x, compilations = tf.constant(array), _core.eager_compilations()
    bounds = [None, -9, -6, -2, 0, 3, 6, 9]
    for key in [*range(-6, 6), *(slice(begin, end) for begin in bounds for end in bounds)]:
        np.testing.assert_array_equal(x[key], array[key], strict=True)
    np.testing.assert_array_equal(list(x), array)
    assert _core.eager_compilations() == compilations


@pytest.mark.parametrize("traced", [False, True])
def test_a_dropped_variable_frees_its_memory(traced):
    class Model(tf.Module):
        def __init__(self):
            # Large enough that the allocator gives it straight back.
            self.w = tf.Variable(tf.ones([10 * MEGABYTE]))

        def total(self):
            return tf.reduce_sum(self.w)

        if traced:
            total = tf.function(total)

    model = Model()
    with tf.GradientTape(watch_accessed_variables=False):
        assert model.total().numpy() == 10 * MEGABYTE
    held = resident_bytes()
    del model
    gc.collect()
    assert held - resident_bytes() > 35 * MEGABYTE


def test_a_function_is_one_program():
    function = tf.function(lambda x: tf.reduce_sum(tf.exp(x) * x))
    function(tf.constant([1.0, 2.0]))
    program = function.get_concrete_function(tf.TensorSpec([2]))._traced
    function(tf.constant([3.0, 4.0]))
    assert (program.compilations(), function.experimental_get_tracing_count()) == (1, 1)


def test_threads_and_sessions_take_turns_at_a_variable():
    count = tf.Variable(np.zeros(5000))
    with tf.Graph().as_default():
        session, add = tf1.Session(), count.assign_add(np.ones(5000))

    def eagerly():
        count.assign_add(np.ones(5000))

    def repeat(step):
        for _ in range(200):
            step()

    steps = [eagerly, tf.function(eagerly), lambda: session.run(add)]
    threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(count.numpy()) == {600}


def test_a_python_branch_on_a_tensor_says_what_to_do():
    @tf.function
    def magnitude(x):
        return x if x > 0 else -x

    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError, match=r"Use tf\.cond"):
        magnitude(tf.constant(1.0))


def test_a_first_value_that_is_not_known_yet_is_refused():
    make = tf.function(lambda x: tf.Variable(x))
    with pytest.raises(ValueError, match="must be known"):
        make.get_concrete_function(tf.TensorSpec([2]))


def test_print_runs_in_order(capsys):
    v = tf.Variable(1)

    def count():
        tf.print("before", v, output_stream=sys.stdout)
        v.assign_add(1)
        return tf.print({"after": v}, output_stream=sys.stdout)

    assert (count(), tf.function(count)()) == (None, None)
    assert capsys.readouterr().out == "before 1\n{'after': 2}\nbefore 2\n{'after': 3}\n"


def test_the_switches():
    program = """
import shardloop
shardloop.install(tf=2)
import tensorflow as tf
assert tf.executing_eagerly()
tf.compat.v1.disable_eager_execution()
assert not tf.executing_eagerly()
tf.compat.v1.enable_eager_execution()
assert (tf.constant(2) + 1).numpy() == 3
tf.compat.v1.disable_v2_behavior()
assert tf.compat.v1.Session().run(tf.constant(2) + 1) == 3
tf.compat.v1.enable_eager_execution()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stderr.endswith("must be called at program startup.\n")


def test_contrib_eager_differentiates_functions_and_networks(eager):
    from tensorflow.compat import v1

    tfe = v1.contrib.eager

    class Net(tfe.Network):
        def __init__(self):
            super().__init__()
            self.dense = self.track_layer(v1.layers.Dense(1, kernel_initializer="ones"))

        def call(self, x):
            return self.dense(x)

    net, scale = Net(), tfe.Variable(3.0)
    value, pairs = tfe.implicit_value_and_gradients(lambda x: net(x) * scale)(tf.ones([1, 2]))
    found = {variable.name.rpartition("/")[2]: g.numpy().sum() for g, variable in pairs}
    assert (value.numpy(), found) == (6, {"kernel:0": 6, "bias:0": 3, "Variable:0": 2})
    assert len(tfe.implicit_gradients(net)(tf.ones([1, 2]))) == 2
    assert len(net.variables) == len(net.trainable_variables) == 2

    def f(a, b):
        return a * a * b

    assert [g.numpy() for g in tfe.gradients_function(f)(3.0, 2.0)] == [12, 9]
    assert tfe.gradients_function(f, ["b"])(3.0, 2.0, dy=2.0)[0].numpy() == 18
    assert tfe.gradients_function(lambda a: tfe.gradients_function(f)(a, 2.0)[0])(3.0)[0] == 4
