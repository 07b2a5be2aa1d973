"""Eager tensors, variables, tapes and modules."""

import copy
import pickle

import numpy as np
import tensorflow.compat.v1 as tf1
import tensorflow.compat.v2 as tf

from harness import Cases, raised, sample

cases = Cases(eager=True)
c = tf.constant


def gradient_of(function, *values, **options):
    xs = [tf.convert_to_tensor(value) for value in values]
    with tf.GradientTape() as tape:
        tape.watch(xs)
        y = function(*xs)
    return y, tape.gradient(y, xs, **options)


@cases
def literals():
    values = [1, 1.5, True, "a", 2**40, [[1, 2]], np.float64(2), np.arange(3), [c(1), 2]]
    return [tf.convert_to_tensor(value) for value in values], c(2, tf.float64), c(0, shape=[2, 1])


@cases
def python_protocols():
    x = c([[1.0, 2.0], [3.0, 4.0]])
    return [
        (int(c(3)), float(x[1, 0]), bool(c(0)), bool(c([2.0])), len(x), x.ndim),
        ([10, 20, 30][c(1)], list(range(c(3))), f"{x[0, 1]:.2f} {c(7)}", list(x)),
        (np.asarray(x), np.sum(x), np.ones(2, "float32") * x, np.array([x[0], x[1]])),
        (c("a").numpy(), c(["a", "b"]).numpy(), c(2.5).numpy()),
        (copy.deepcopy(x), pickle.loads(pickle.dumps(x))),
    ]


@cases
def printing():
    items = [c(1.5), c([1, 2]), c([[1.0, 2], [3, 4]]), c("a"), c(True)]
    variables = [tf.Variable(1.0), tf.Variable([[1, 2], [3, 4]], name="w")]
    return [(repr(x), str(x)) for x in items + variables]


@cases
def equality():
    x, v = c([1, 2]), tf.Variable([1, 3])
    return x == 1, x != v, v == [1, 2], x == None, x != None, x == c([1, 2, 3])  # noqa: E711


@cases
def an_array_is_copied_both_ways():
    array = np.ones(2)
    x = c(array)
    array[0] = 5
    x.numpy()[1] = 7
    return x


@cases
def a_read_keeps_its_value():
    v = tf.Variable([1.0, 2.0])
    before, same = v.read_value(), tf.identity(v)
    v.assign_add([1, 1])
    return before, same, v


@cases
def variable_writes():
    v = tf.Variable(sample(3, 2))
    v.assign(v * 2).assign_sub(tf.ones([3, 2]))
    v[0].assign([5.0, 6.0])
    v.scatter_add(tf.IndexedSlices(tf.ones([2, 2]), c([2, 2])))
    v.scatter_nd_update([[1, 0]], [9.0])
    other = copy.deepcopy(v)
    other.assign(tf.zeros_like(v))
    return v, other, v.sparse_read([1]), v.name, v.shape, v.dtype, v.trainable


@cases
def variable_names():
    with tf.name_scope("outer"), tf.name_scope("inner") as scope:
        return (
            scope,
            tf.Variable(1).name,
            tf.Variable(1).name,
            tf.Variable(lambda: 1, name="n").name,
        )


cases.table(
    mixed_types_fails=lambda: c(1) + c(1.0),
    unequal_shapes_fails=lambda: c([1, 2]) + c([1, 2, 3]),
    product_fails=lambda: tf.matmul(tf.ones([2, 3]), tf.ones([2, 3])),
    index_fails=lambda: c([1, 2])[2],
    gather_fails=lambda: tf.gather(c([1, 2]), 5),
    truth_of_many_fails=lambda: bool(c([1, 2])),
    length_of_scalar_fails=lambda: len(c(1)),
    iterating_a_scalar_fails=lambda: list(c(1)),
    fraction_fails=lambda: c(1) * 1.5,
    assigning_another_shape_fails=lambda: tf.Variable([1.0]).assign([1.0, 2.0]),
    placeholder_fails=lambda: tf1.placeholder(tf.float32),
    gradients_fails=lambda: tf.gradients(c(1.0), c(1.0)),
    assertion_fails=lambda: tf.debugging.assert_equal(c(1), c(2)),
    cond=lambda: tf.cond(c(2) > 1, lambda: c(1), lambda: 1 / 0),
    while_loop=lambda: tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, c(1.0))),
    limited_loop=lambda: tf.while_loop(
        lambda i: True, lambda i: [i + 1], [0], maximum_iterations=4
    ),
    lists_of_numpy_values=lambda: [
        tf.convert_to_tensor(items)
        for items in (
            [np.full(2, 0.1), np.ones(2)],
            [np.float64(0.1), 2.0],
            [2.0, np.float64(0.1)],
            [1, np.float64(0.1)],
            [np.float16(1)],
            [np.uint8([200]), np.uint8([100])],
            [np.zeros(0)],
        )
    ],
    sparse_bytes_divide_in_float32=lambda: (
        tf.SparseTensor([[0]], c([1], tf.uint8), [1]) / c([3], tf.uint8)
    ),
    switch_case=lambda: tf.switch_case(c(1), [lambda: c(1), lambda: c(2)]),
    unique=lambda: tuple(tf.unique([3, 1, 3])),
    static_value=lambda: tf.get_static_value(c([1, 2]) + 1),
    numpy_function=lambda: tf.numpy_function(np.square, [c([1.0, 2.0])], tf.float32),
    py_function=lambda: gradient_of(lambda x: tf.py_function(tf.square, [x], tf.float32), 3.0),
    map_fn=lambda: gradient_of(lambda x: tf.map_fn(tf.square, x), sample(3, 2)),
    scan=lambda: gradient_of(lambda x: tf.scan(tf.multiply, x), sample(3, 2)),
    unconnected=lambda: gradient_of(lambda x, y: x * 2, 1.0, [1.0, 2.0]),
    zeros=lambda: gradient_of(lambda x, y: x * 2, 1.0, [1.0, 2.0], unconnected_gradients="zero"),
    seeded=lambda: gradient_of(tf.square, [1.0, 2.0], output_gradients=c([3.0, 4.0])),
    stopped=lambda: gradient_of(lambda x: x * tf.stop_gradient(x), 3.0),
    of_itself=lambda: gradient_of(lambda x: x, [1.0, 2.0]),
    through_integers=lambda: gradient_of(lambda x: tf.cast(tf.cast(x, tf.int32), tf.float32), 1.5),
)
cases.op("moments", lambda x: tf.nn.moments(x, [0]), sample(4, 3))
cases.op("einsum", lambda a, b: tf.einsum("ij,jk->ki", a, b), sample(2, 3), sample(3, 4))


@cases
def modes():
    with tf.Graph().as_default():
        inside = tf.executing_eagerly(), raised(lambda: c(1).numpy()) is None
        with tf1.Session() as session:
            value = session.run(c(2) * 3)
    return tf.executing_eagerly(), inside, value


@cases
def seeds_repeat():
    def draws(**options):
        return [tf.random.uniform([4], **options).numpy().tobytes() for _ in range(2)]

    unseeded = draws()
    tf.random.set_seed(1)
    first = draws() + draws(seed=2)
    tf.random.set_seed(1)
    again = draws() + draws(seed=2)
    tf.random.set_seed(2)
    other = draws()
    tf.random.set_seed(None)
    return first == again, len({*unseeded, *first, *other})


@cases
def what_a_tape_watches():
    x, w, frozen = c(2.0), tf.Variable(3.0, name="w"), tf.Variable(4.0, trainable=False)
    with tf.GradientTape() as tape:
        y = x * w * frozen
    with tf.GradientTape(watch_accessed_variables=False) as chosen:
        chosen.watch(frozen)
        z = x * w * frozen
    sources = {"x": x, "variables": [w, frozen]}
    names = [v.name for v in tape.watched_variables()]
    return names, tape.gradient(y, sources), chosen.gradient(z, sources)


@cases
def a_persistent_tape():
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        y = x * x
        z = y * y
    x.assign([7.0, 7.0])
    return tape.gradient(z, x), tape.gradient(z, y), tape.gradient([y, z], x)


@cases
def a_second_gradient_fails():
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = x * x
    return tape.gradient(y, x), tape.gradient(y, x)


@cases
def higher_derivatives():
    x = tf.Variable(sample(3))
    with tf.GradientTape() as third:
        with tf.GradientTape() as second:
            with tf.GradientTape() as first:
                y = tf.sin(x) * x**3
            dy = first.gradient(y, x)
        ddy = second.gradient(dy, x)
    return dy, ddy, third.gradient(ddy, x)


@cases
def pausing_and_resetting():
    x = tf.Variable(3.0)
    with tf.GradientTape(persistent=True) as tape:
        forgotten = x * x
        tape.reset()
        with tape.stop_recording():
            hidden = x * x
        y = hidden * x + forgotten
    with tape:
        z = y * x
    return tape.gradient(y, x), tape.gradient(z, x)


@cases
def sparse_gradients():
    table = tf.Variable(sample(5, 2))
    with tf.GradientTape() as tape:
        y = tf.nn.embedding_lookup(table, [1, 3, 1]) ** 2
    gradient = tape.gradient(y, table)
    return gradient, tf.convert_to_tensor(gradient)


@cases
def jacobians():
    x, w = c(sample(2, 3)), tf.Variable(sample(3, 2))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.tanh(x @ w)
    return tape.jacobian(y, [x, w]), tape.batch_jacobian(y, x)


@tf.custom_gradient
def softplus(x):
    e = tf.exp(x)
    return tf.math.log(1 + e), lambda upstream: upstream * (1 - 1 / (1 + e)) * 2


@cases
def custom_gradients():
    def in_a_graph():
        with tf.Graph().as_default(), tf1.Session() as session:
            x = c([0.5, 100.0])
            return session.run(tf.gradients(softplus(x), x))

    values = [0.5, -1.0]
    return (
        gradient_of(softplus, values),
        gradient_of(tf.function(softplus), values),
        tf.function(lambda: gradient_of(softplus, values))(),
        gradient_of(lambda x: gradient_of(softplus, x)[1][0], values),
        gradient_of(tf.grad_pass_through(tf.round), values),
        in_a_graph(),
    )


@cases
def a_custom_gradient_with_variables():
    w, x = tf.Variable(2.0), c(3.0)

    @tf.custom_gradient
    def scale(x):
        return x * w, lambda upstream, variables: (upstream * 10, [upstream * x * 100])

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = scale(x)
    forgetful = tf.custom_gradient(lambda x: (x * w, lambda upstream: upstream))
    return tape.gradient(y, [x, w]), raised(forgetful, x)


@cases
def optimisers_of_tensorflow_1():
    results = []
    for optimizer in (tf1.train.AdamOptimizer(0.1), tf1.train.MomentumOptimizer(0.1, 0.9)):
        w, table = tf.Variable(sample(2)), tf.Variable(sample(3, 2))
        for _ in range(3):
            optimizer.minimize(lambda w=w, t=table: tf.reduce_sum(tf.gather(t, [0, 0]) * w * w))
        results += [w, table, optimizer.get_slot(w, optimizer.get_slot_names()[0])]
    return results


@cases
def decays_of_tensorflow_1_follow_the_step():
    train, step, w = tf1.train, tf.Variable(0, dtype=tf.int64), tf.Variable(1.0)
    rates = [
        train.exponential_decay(0.1, step, 2, 0.5),
        train.natural_exp_decay(0.1, step, 2, 0.5),
        train.inverse_time_decay(0.1, step, 2, 0.5),
        train.polynomial_decay(0.1, step, 10),
        train.cosine_decay(0.1, step, 10),
        train.cosine_decay_restarts(0.1, step, 2),
        train.piecewise_constant(step, [1], [0.1, 0.2]),
    ]
    optimizer = train.GradientDescentOptimizer(rates[0])
    for _ in range(3):
        optimizer.minimize(lambda: w * 2, step, [w])
    return w, [rate() for rate in rates]


@cases
def moving_averages():
    w, averages = tf.Variable(sample(2)), tf.train.ExponentialMovingAverage(0.75)
    for _ in range(2):
        averages.apply([w])
        w.assign(w * 3)
    return averages.average(w), raised(averages.apply, [c(1.0)])


@cases
def average_losses():
    average = tf.nn.compute_average_loss
    return [
        average(sample(3), sample(3, 1, seed=1), 4),
        average(sample(3, 2), sample(3, seed=1)),
        average(sample(3, dtype="float64"), 2.0, 0),
        raised(average, sample(3), None, -2),
        raised(average, sample(3), None, 2.0),
    ]


@cases
def modules():
    class DenseLayer(tf.Module):
        def __init__(self, name=None):
            super().__init__(name)
            with self.name_scope:
                self.w = tf.Variable(1.0, name="w")
            self.count = tf.Variable(0, trainable=False, name="count")

        @tf.Module.with_name_scope
        def grow(self):
            self.extra = {"b": tf.Variable(2.0, name="b"), "again": self.w}

    outer = tf.Module()
    outer.layers = [DenseLayer(), DenseLayer("second")]
    outer.z = tf.Variable(3.0, name="z")
    outer.layers[0].grow()
    groups = outer.variables, outer.trainable_variables, outer.submodules
    return [[item.name for item in group] for group in groups], outer.name
