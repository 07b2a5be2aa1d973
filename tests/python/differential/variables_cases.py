"""Variables, their scopes and their initialisers."""

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised

cases = Cases()


def get(name="v", shape=(), **options):
    return tf.get_variable(name, shape, **{"initializer": tf.ones_initializer(), **options})


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def for_both_kinds(program):
    cases.add(f"{program.__name__}_reference", lambda: program(False))
    cases.add(f"{program.__name__}_resource", lambda: program(True))


@for_both_kinds
def attributes(resource):
    with tf.name_scope("n"):
        v = tf.Variable([1, 2], use_resource=resource)
        tf.Variable(1.0, trainable=False, use_resource=resource)
    w = get("w", [2], use_resource=resource)
    described = [[repr(x), x.op.name, x.op.type, x.initializer.name, x.dtype] for x in (v, w)]
    return [described, v, v.initial_value, v + 1, 2 * w, v.read_value()]


@for_both_kinds
def assignments(resource):
    v = tf.Variable([1.0, 2.0], use_resource=resource)
    steps = [v.assign([3, 4]), tf.assign_add(v, [1, 1]), v.assign_sub(v * 0.5), tf.assign(v, v * v)]
    steps += [tf.scatter_add(v, [1, 1], [1.0, 2.0]), tf.scatter_sub(v, [0], [0.5])]
    with tf.control_dependencies([v.assign_add([1, 1])]):
        steps.append(v.read_value())
    with started() as session:
        values = [session.run(step) for step in steps]
        v.load([7, 8])
        return [values, v.eval(), raised(v.assign, [1.0]), raised(v.assign, tf.constant([1, 2]))]


@for_both_kinds
def scatters_and_slices(resource):
    v = tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], use_resource=resource)
    rows = [[2.0, -1.0], [4.0, 8.0]]
    steps = [v[1].assign([7, 8]), tf.assign(v[::2, -1], [9.0, 10.0])]
    for kind in ("add", "sub", "mul", "div", "max", "min", "update"):
        steps.append(getattr(v, f"scatter_{kind}")(tf.IndexedSlices(rows, [2, 0])))
    steps += [tf.scatter_update(v, 1, [0.0, 1.0]), v.scatter_nd_add([[0, 1]], [3.0])]
    steps += [tf.scatter_nd_update(v, [[2, 0]], [5.0]), tf.scatter_nd_sub(v, [[1]], [[1.0, 1.0]])]
    with started() as session:
        values = [session.run(step) for step in steps]
        return [values, raised(session.run, tf.scatter_update(v, [3], [[0.0, 0.0]]))]


@for_both_kinds
def one_variable_starts_from_another(resource):
    a = tf.Variable(2.0)
    b = tf.Variable(a.initialized_value() * 3, use_resource=resource)
    return [a, b, tf.Variable(lambda: [1, 2], dtype=tf.float64, use_resource=resource)]


@for_both_kinds
def gradient_of_several_reads(resource):
    v = tf.Variable([1.0, 2.0], use_resource=resource)
    return tf.gradients(v * v + v.read_value(), [v])


@for_both_kinds
def which_are_initialised(resource):
    a, b = (tf.Variable(1, name=name, use_resource=resource) for name in "ab")
    report = tf.report_uninitialized_variables()
    with tf.Session() as session:
        session.run(a.initializer)
        return session.run([report, tf.is_variable_initialized(a), tf.is_variable_initialized(b)])


@for_both_kinds
def created_in_a_loop(resource):
    def body(i, total):
        return i + 1, total + get("w", use_resource=resource)

    return tf.while_loop(lambda i, _: i < 3, body, [0, 0.0])


@cases
def a_reference_variable_by_name_and_fed():
    v = tf.Variable(2.0, name="v")
    named = tf.get_default_graph().get_tensor_by_name("v:0")
    with started() as session:
        return [
            [repr(named), session.run("v:0"), session.run(named * 2), session.run(v + 1, {v: 5})],
            session.run(tf.assign(named, 3.0)),
        ]


@cases
def every_op_of_a_reference_variable_is_connected():
    with tf.control_dependencies([tf.no_op()]):
        v = get()
        y = v * 2
    seen, pending = set(), [y.op, v.initializer]
    while pending:
        seen.add(op := pending.pop())
        pending += [x.op for x in op.inputs]
    return [op.name for op in tf.get_default_graph().get_operations() if op not in seen]


@cases
def scope_names():
    names = []
    for _ in range(2):
        with tf.variable_scope("s", reuse=tf.AUTO_REUSE) as scope, tf.name_scope("ignored"):
            names += [get().name, tf.constant(1).name, scope.name, scope.original_name_scope]
            for _ in range(2):
                with tf.variable_scope(None, "d") as inner:
                    names.append(inner.name)
    for _ in range(2):
        with tf.variable_scope(None, "d"), tf.variable_scope(""):
            names.append(get("a/b").name)
    with tf.variable_scope("quiet", auxiliary_name_scope=False):
        names += [get().name, tf.constant(1).name]
    return names


@cases
def an_empty_scope_keeps_the_numbering():
    names = []
    for _ in range(2):
        with tf.variable_scope(""), tf.variable_scope(None, "d") as scope:
            names.append(scope.name)
    return names


@cases
def entering_a_scope_object_again():
    with tf.variable_scope("a"), tf.variable_scope("b", dtype=tf.float64) as saved:
        v = get()
    seen = []
    with tf.variable_scope("other", reuse=True):
        with tf.variable_scope(saved) as again:
            seen += [again.name, again.reuse, get("new").name, tf.constant(1).name, raised(get)]
        with tf.variable_scope(saved, reuse=True):
            seen.append(get() is v)
    for _ in range(2):
        with tf.variable_scope(saved), tf.variable_scope(None, "d") as inner:
            seen.append(inner.name)
    return [seen, saved.reuse, [x.name for x in saved.trainable_variables()]]


@cases
def reuse():
    with tf.variable_scope("s") as scope:
        v = get(shape=[2])
        seen = [raised(get, shape=[2])]
        with tf.variable_scope("inner"):
            scope.reuse_variables()
            get()
        seen += [get(shape=[2]) is v, tf.get_variable("v") is v, raised(get, "new")]
        seen += [raised(get, shape=[3]), raised(get, shape=[2], dtype=tf.int32)]
        with tf.variable_scope("inner", reuse=False) as inner:
            seen.append(inner.reuse)
    return [seen, tf.get_variable_scope().reuse]


@cases
def custom_getters():
    calls = []

    def getter(label):
        def call(getter, name, *args, **kwargs):
            calls.append([label, name, sorted(kwargs), kwargs["trainable"], kwargs["dtype"]])
            return getter(name, *args, **kwargs) * (2 if label == "outer" else 3)

        return call

    with (
        tf.variable_scope("a", custom_getter=getter("outer")),
        tf.variable_scope("b", custom_getter=getter("inner")),
    ):
        return [get(), calls]


@cases
def regularizers():
    with tf.variable_scope("s", regularizer=lambda v: v * v * 3, reuse=tf.AUTO_REUSE):
        v = get()
        get()
        get("plain", regularizer=tf.no_regularizer)
    losses = tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)
    return [[loss + 0 for loss in losses], tf.gradients(losses[0] * 2, v)]


@cases
def forms_of_initializer():
    with tf.variable_scope("s", initializer=tf.constant_initializer(0.5)):
        inherited = tf.get_variable("inherited", [2])
    return [
        inherited,
        tf.get_variable("class", [2], initializer=tf.zeros_initializer),
        tf.get_variable("value", initializer=[1, 2]),
        tf.get_variable("array", initializer=np.eye(2)),
        tf.get_variable("tensor", initializer=tf.constant(1.5)),
        tf.get_variable("function", initializer=lambda: tf.constant(2.5)),
        tf.get_variable("shaped", 2, initializer=lambda shape, dtype: np.ones(shape, "float32")),
        tf.get_variable("integers", [2], tf.int64),
        tf.get_variable("short", [2, 2], initializer=tf.constant_initializer([1, 2, 3])),
        tf.get_variable("identity", [2, 3], initializer=tf.initializers.identity(2.0)),
        tf.get_local_variable("local", [], initializer=tf.ones_initializer()),
    ]


cases.table(
    faults=lambda: [
        raised(tf.get_variable, "a"),
        raised(tf.get_variable, "b", [None]),
        raised(tf.get_variable, "c", [1], initializer=[1.0]),
        raised(tf.get_variable, "d", dtype=tf.float32, initializer=[1]),
        raised(tf.get_variable, "e", [1], initializer=tf.constant_initializer([1, 2])),
        raised(tf.Variable),
        raised(tf.Variable, tf.placeholder(tf.float32, [None])),
        raised(tf.Variable, 1, collections="variables"),
        raised(tf.variable_scope, None),
        raised(tf.variable_scope, "s", reuse="yes"),
        raised(tf.while_loop, lambda i: i < 1, lambda i: i + tf.Variable(i + 1), [0]),
        raised(tf.variance_scaling_initializer, mode="sideways"),
        raised(tf.random_normal_initializer, dtype=tf.int32),
    ],
    initializer_configs=lambda: [
        sorted(make().get_config().items())
        for make in (tf.zeros_initializer, tf.truncated_normal_initializer)
    ],
)


@cases
def spread_of_random_initializers():
    """Over 120,000 values, the sample's deviation is within 1% of the true one."""
    makers = {
        1 / 12**0.5: tf.random_uniform_initializer(),
        3.0: tf.random_normal_initializer(1, 3),
        0.0176: tf.truncated_normal_initializer(stddev=0.02),
        (2 / 2800) ** 0.5: None,
        (2 / 2800) ** 0.5 + 1e-9: tf.glorot_normal_initializer(),
        (2 / 400) ** 0.5: tf.initializers.he_uniform(),
        (3 / 2400) ** 0.5: tf.variance_scaling_initializer(3, "fan_out", "untruncated_normal"),
    }
    tf.set_random_seed(1)
    variables = [
        tf.get_variable(f"v{i}", [2, 4, 50, 300], initializer=maker)
        for i, maker in enumerate(makers.values())
    ]
    with started() as session:
        found = zip(session.run(variables), makers, strict=True)
        return [bool(abs(values.std() / wanted - 1) < 0.01) for values, wanted in found]


@cases
def global_step():
    before = tf.train.get_global_step()
    with tf.name_scope("ignored"):
        step = tf.train.get_or_create_global_step()
    same = tf.train.get_or_create_global_step() is step
    with started() as session:
        session.run(step.assign_add(3))
        value = tf.train.global_step(session, step)
    return [before, same, value, raised(tf.train.create_global_step)]
