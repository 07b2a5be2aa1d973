"""`tf.function`, called eagerly."""

import collections

import numpy as np
import tensorflow.compat.v2 as tf

from harness import Cases, raised, sample

cases = Cases(eager=True)
c = tf.constant
Pair = collections.namedtuple("Pair", "first second")


@cases
def one_trace_for_each_signature():
    traces = []

    @tf.function
    def scaled(x, factor=2):
        traces.append(f"{x.dtype.name}{x.shape} {factor}")
        return x * factor

    calls = [
        (c(1),),
        (c(2),),
        (c(1.0),),
        (c([1]),),
        (np.array([5], "int32"),),
        (c(1), 3),
        (c(2), 3),
    ]
    return [scaled(*call) for call in calls], traces


@cases
def nan_is_one_argument():
    function = tf.function(lambda x: tf.constant(x))
    return [function(float("nan")) for _ in range(2)], function.experimental_get_tracing_count()


@cases
def structures():
    @tf.function
    def mixed(pair, table):
        return {"sum": pair.first + table["b"][0], "rest": Pair(None, 3), "none": ()}

    return mixed(Pair(c(1), "text"), {"b": [c(2)], "a": None}), tf.function(lambda: None)()


@cases
def an_input_signature():
    traces = []

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def total(x):
        traces.append(x.shape)
        return tf.reduce_sum(x)

    wrong = raised(total, c([[1.0]])), raised(total, c([1]))
    return total([1, 2]), total(c([1.0, 2.0, 3.0])), total(x=np.ones(4, "float32")), traces, wrong


@cases
def concrete_functions():
    function = tf.function(lambda x, power: x**power)
    concrete = function.get_concrete_function(tf.TensorSpec([None]), 2)
    shapes = [x.shape for x in concrete.inputs], concrete.structured_outputs.shape
    return concrete(c([2.0, 3.0])), concrete(c([4.0]), 2), raised(concrete, c([1.0]), 3), shapes


@cases
def state_changes_in_program_order():
    a, b = tf.Variable(1.0), tf.Variable(0.0)

    @tf.function
    def step(x):
        before = a.read_value()
        a.assign(x)
        b.assign_add(a * 2)
        tf.cond(x > 2, lambda: a.assign_add(10.0), lambda: a.assign_sub(1.0))
        return before, a + b

    first = step(c(2.0))
    a.assign(7.0)
    return first, step(c(3.0)), a, b


@cases
def variables_as_arguments():
    bump = tf.function(lambda v: v.assign_add(1))
    u, v = tf.Variable(1), tf.Variable(10)
    return bump(u), bump(v), bump(u), u, v


@cases
def methods_create_variables_on_their_first_call():
    class Counter(tf.Module):
        total = None

        @tf.function
        def __call__(self, x):
            if self.total is None:
                self.total = tf.Variable(tf.ones_like(x), name="total")
            return self.total.assign_add(x)

    one, other = Counter(), Counter()
    return one(c([1, 2])), one(c([1, 2])), other(c(5)), one.total, one.total.name


@cases
def init_scope_is_eager():
    seen = []

    @tf.function
    def look():
        with tf.init_scope():
            seen.append((tf.executing_eagerly(), (c(1) + 1).numpy()))
        seen.append((tf.executing_eagerly(), tf.inside_function()))

    look()
    look()
    return seen


@cases
def a_tape_inside():
    w, x = tf.Variable(sample(3, 2)), c(sample(4, 3))

    @tf.function
    def step():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = tf.reduce_sum(tf.tanh(x @ w) ** 2)
                with tape.stop_recording():
                    hidden = tf.reduce_sum(w)
                loss *= hidden
            dw, dx = tape.gradient(loss, [w, x])
            penalty = tf.reduce_sum(dx**2)
        w.assign_sub(0.01 * dw)
        return loss, outer.gradient(penalty, [w, x])

    return step(), step(), w


@cases
def a_tape_around_a_call():
    w, captured, calls = tf.Variable(1.5), c(2.0), tf.Variable(0)

    @tf.function
    def power(x, count):
        calls.assign_add(1)
        y = tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * x * w), (0, captured))[1]
        return tf.cond(y > 0, lambda: y * x, lambda: -y)

    x = c(1.25)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as tape:
            tape.watch([x, captured])
            y = power(x, c(3))
        first = tape.gradient(y, [x, w, captured])
    return y, first, outer.gradient(first[0], [x, w]), calls


@cases
def a_tape_around_a_call_that_differentiates_a_loop():
    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1]
        return tape.gradient(y, x)

    x = c(1.5)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = slope(x)
    return y, tape.gradient(y, x)


@cases
def nested_functions():
    total = tf.Variable(0.0)

    @tf.function
    def add(x):
        total.assign_add(x)

    @tf.function
    def twice(x):
        return add(x), add(x * 10), total * 1

    return twice(c(1.0)), twice(c(2.0))


@cases
def loops_over_tensors():
    total = tf.Variable(0)

    @tf.function
    def count(steps):
        last = c(0)
        for i in tf.range(steps):
            total.assign_add(i)
            last = i * 2
        return last

    return count(c(4)), count(3), count(40), total


@cases
def py_functions():
    def cube(x):
        return x**3 if x.numpy() > 0 else -x

    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.py_function(cube, [x], tf.float32)
        return y, tape.gradient(y, x)

    return slope(c(2.0)), slope(c(-2.0))


@cases
def random_ops_advance_and_repeat():
    draw = tf.function(lambda: tf.random.normal([3]))
    runs = []
    for _ in range(2):
        tf.random.set_seed(3)
        runs.append([draw().numpy().tobytes() for _ in range(2)])
    tf.random.set_seed(None)
    return runs[0] == runs[1], runs[0][0] == runs[0][1]


@cases
def running_functions_eagerly():
    function = tf.function(lambda x: c(tf.executing_eagerly()))
    tf.config.run_functions_eagerly(True)
    try:
        eagerly = function(c(1)), tf.config.functions_run_eagerly()
    finally:
        tf.config.run_functions_eagerly(False)
    return eagerly, function(c(1))


@cases
def a_leaked_tensor_fails():
    leaked = []
    tf.function(lambda x: leaked.append(x + 1))(c(1))
    return leaked[0] + 1


@tf.function
def checked(x):
    tf.debugging.assert_positive(x)


cases.table(
    values=lambda: tf.function(lambda x: c(hasattr(x, "numpy")))(c(1)),
    equality=lambda: tf.function(lambda x: (x == 1, x != x, len(x)))(c([1, 2])),
    new_variables_on_every_call_fails=lambda: tf.function(lambda: tf.Variable(1.0) + 1)(),
    a_python_branch_fails=lambda: tf.function(lambda x: 1 if x else 0, autograph=False)(c(True)),
    unequal_shapes_fails=lambda: tf.function(lambda x: x + c([1, 2, 3]))(c([1, 2])),
    a_failed_assertion_fails=lambda: checked(c(-1)),
)
