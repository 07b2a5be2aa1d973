"""What the graph API does that TensorFlow 2.15 in v1 mode does not."""

import numpy as np
import pytest
import tensorflow as tf

from shardloop.settings import settings


@pytest.mark.parametrize(
    "build",
    [
        lambda: tf.constant(1, tf.variant),
        lambda: tf.placeholder(tf.resource),
        lambda: tf.get_variable("v", [], tf.variant),
    ],
)
def test_a_type_that_tensors_cannot_hold_is_refused_by_name(build):
    with pytest.raises(TypeError, match=r"Shardloop has no \w+ tensors"):
        build()


def test_an_integer_is_never_wrapped():
    with pytest.raises(TypeError, match="4294967296 does not fit in int32"):
        tf.constant([1, 2**32], tf.int32)
    for value in (2**63, 2**70, [-1, 2**63]):
        with pytest.raises(ValueError, match="too large for int64"):
            tf.constant(value)


def test_a_static_value_is_found_at_any_depth():
    x = tf.raw_ops.Cast(x=2.5, DstT=tf.int32)
    for _ in range(1100):
        x = tf.identity(x)
    assert tf.get_static_value(tf.raw_ops.Cast(x=x, DstT=tf.float64)) == 2


@pytest.mark.parametrize("resource", [False, True])
def test_one_run_initialises_variables_that_start_from_others(resource):
    a = tf.Variable(2.0, use_resource=resource)
    b = tf.Variable(a * 3, use_resource=resource)
    c = tf.Variable(b + a, use_resource=resource)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        assert session.run([a, b, c]) == [2, 6, 8]
        a.load(10)
        session.run(b.initializer)
        assert b.eval() == 30


def test_a_regulariser_follows_its_variable_in_a_loop():
    v = tf.get_variable("v", initializer=1.0, regularizer=lambda v: v * v)
    (loss,) = tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)

    def step(i):
        with tf.control_dependencies([v.assign_sub(0.25 * tf.gradients(loss, v)[0])]):
            return i + 1

    with tf.Session() as session:
        session.run(v.initializer)
        session.run(tf.while_loop(lambda i: i < 2, step, [0]))
        assert session.run([v, loss]) == [0.25, 0.0625]


def test_a_seed_makes_initial_values_repeat():
    def first_value(seed):
        with tf.Graph().as_default(), tf.Session() as session:
            tf.set_random_seed(seed)
            return session.run(tf.get_variable("v", [4]).initial_value).tolist()

    assert first_value(1) == first_value(1) != first_value(2)
    assert first_value(None) != first_value(None)


def test_the_parts_of_a_variable_have_the_variance_of_the_whole():
    tf.set_random_seed(1)
    variable = tf.get_variable("v", [500, 100], partitioner=tf.fixed_size_partitioner(10))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        # Glorot's limit is sqrt(6 / 600), and the largest of 50,000 draws is all but at it.
        assert 0.099 < np.abs(session.run(tf.identity(variable))).max() <= 0.1


def test_v2_behavior_switches_shapes_and_variables():
    shape = tf.TensorShape([None, 2])
    tf.enable_v2_behavior()
    try:
        assert (list(shape), str(shape)) == ([None, 2], "(None, 2)")
        assert type(shape[1]) is int
        assert tf.Variable(1).op.type == "VarHandleOp"
    finally:
        tf.disable_v2_behavior()
    assert shape[1].value == 2
    assert tf.Variable(1).op.type == "VariableV2"
    assert settings.dialect == 1


def test_an_override_that_cannot_take_effect_is_refused(new_graph):
    x = tf.constant([1.0])
    with tf.Graph().as_default() as other:
        tf.nn.relu(tf.placeholder(tf.float32, name="x"))
    with (
        pytest.raises(NotImplementedError, match="import/Relu cannot be overridden"),
        new_graph.gradient_override_map({"Relu": "Identity"}),
    ):
        tf.import_graph_def(other.as_graph_def(), {"x": x})
