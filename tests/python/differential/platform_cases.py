"""`tf.function` in a graph, the assertions of `tf.test.TestCase`, and `tf.compat`."""

import collections
import pathlib

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised

cases = Cases()
Point = collections.namedtuple("Point", "x y")


@cases
def function_results_and_gradients():
    @tf.function
    def f(x, scale=2, *, shift=None):
        return {"y": x * scale if shift is None else x * scale + shift, "n": 3, "none": None}

    x = tf.constant([1.0, 2.0])
    return [f(x), f(x, 3, shift=x)["y"], f(np.ones(1))["y"], tf.gradients(f(x, x)["y"], x)]


@cases
def effects_happen_in_order():
    v = tf.Variable(1.0, use_resource=True)

    @tf.function(autograph=False)
    def f(flag):
        before = v + 0
        v.assign_add(1.0)
        tf.cond(flag, lambda: [v.assign(v * 10), 0][1], lambda: 0)
        after = v + 0
        v.assign_sub(0.5)
        return before, after

    results = f(tf.constant(True))
    with tf.Session() as session:
        session.run(v.initializer)
        return [session.run(results), session.run(v)]


@cases
def concrete_functions():
    @tf.function
    def f(a, b, power=1):
        return (a - b) ** power

    x, y = tf.constant([5.0]), tf.constant([2.0])
    concrete = f.get_concrete_function(x, y, power=2)
    general = f.get_concrete_function(tf.TensorSpec([None]), tf.TensorSpec(None))
    return [
        [concrete(x, y), concrete(b=x, a=y * 3), concrete.__call__(x, y, 2)],
        general(tf.constant([1.0, 2.0]), y).dtype,
        [raised(concrete, x), raised(concrete, x, y, 3)],
    ]


@cases
def methods_and_signatures():
    class Model:
        def __init__(self, scale):
            self.scale = scale

        @tf.function(input_signature=[tf.TensorSpec([2], tf.float64)])
        def __call__(self, x):
            return x * self.scale

    first, second = Model(2), Model(3)
    return [first([1, 2]), second([1, 2]), raised(first, [1, 2, 3])]


@cases
def variables_are_created_on_the_first_call_alone():
    make = tf.function(lambda: tf.Variable(1.0) + 0)
    fault = raised(lambda: [make(), make()])
    tf.get_default_graph().clear_collection(tf.GraphKeys.GLOBAL_VARIABLES)
    return fault


@cases
def assertions():
    test = tf.test.TestCase()
    calls = [
        ("assertAllEqual", [1, 2], np.array([1, 2])),
        ("assertAllEqual", [1, 2], [1, 3]),
        ("assertAllEqual", [1, 1], 1),
        ("assertAllEqual", [], []),
        ("assertAllEqual", ["a", "é"], ["a", "é"]),
        ("assertAllEqual", ["a"], ["b"]),
        ("assertAllEqual", [np.nan], [np.nan]),
        ("assertAllClose", 1.0, 1.000001),
        ("assertAllClose", 1.0, 1.00001),
        ("assertAllClose", 1.0, 1.1, 0.2),
        ("assertAllClose", [1.0], [[1.0]]),
        ("assertAllClose", np.ones(2).flat, [1, 1]),
        ("assertAllClose", {"a": [1, [2, 3]]}, {"a": [1, [2, 3]]}),
        ("assertAllClose", {"a": [1, [2, 3]]}, {"a": [1, [2, 4]]}),
        ("assertAllClose", {"a": 1}, {"b": 1}),
        ("assertAllClose", Point(1, 2), {"x": 1, "y": 2}),
        ("assertAllClose", {"a": 1}, 1),
        ("assertNotAllClose", 1, 2),
        ("assertNotAllClose", 1, 1),
        ("assertNear", 1, 1.2, 0.1),
        ("assertArrayNear", [1], [1.05], 0.1),
        ("assertAllGreater", [1, 2], 1),
        ("assertAllLessEqual", [1, 2], 2),
        ("assertAllInRange", [1, 2], 1, 2),
        ("assertAllInRange", [1, 2], 1, 2, True),
        ("assertAllInSet", [1, 2], [1, 3]),
        ("assertDTypeEqual", np.ones(1), np.float32),
        ("assertShapeEqual", np.ones(1), tf.constant([1])),
    ]
    return [raised(getattr(test, name), *arguments) for name, *arguments in calls]


cases.table(
    text=lambda: [
        [tf.compat.as_bytes("é"), tf.compat.as_str(b"\xc3\xa9"), tf.compat.as_str_any(3)],
        [tf.compat.path_to_str(pathlib.Path("a")), tf.compat.dimension_value(tf.Dimension(2))],
        [raised(tf.compat.as_bytes, 3), raised(tf.compat.as_text, None)],
    ]
)
