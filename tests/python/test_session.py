"""What a session does that cannot be compared with TensorFlow."""

import gc
import os
import signal
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from hypothesis.strategies import sampled_from
from tensorflow.python.client import session as session_lib

TYPES = ["float32", "float64", "int32", "int64", "uint8", "bool", ">f4", "longlong"]


def endless():
    return tf.while_loop(lambda x: x >= 0, lambda x: x * 1, [tf.Variable(1.0).initialized_value()])


def soon(action):
    timer = threading.Timer(0.1, action)
    timer.start()
    return timer


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(arrays.arrays(sampled_from(TYPES), arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_comes_back_as_it_went_in(array):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(array.dtype)
        for layout in (array, array.T):
            for result in session.run([tf.identity(x), tf.constant(layout)], {x: layout}):
                np.testing.assert_array_equal(result, layout)
                assert result.dtype.name == array.dtype.name


def test_bfloat16_is_ml_dtypes():
    x = tf.placeholder(tf.bfloat16)
    vector, scalar = tf.Session().run([x * 2, tf.constant(3, tf.bfloat16)], {x: [1.00390625, 3]})
    assert vector.dtype == scalar.dtype == ml_dtypes.bfloat16
    assert vector.tolist() == [2, 6]


def test_results_belong_to_the_caller():
    v = tf.Variable([1.0, 2.0])
    x = tf.placeholder(tf.float32, [2])
    fetches = [v, v.initial_value, x, tf.identity(x), tf.raw_ops.Where(input=[True])]
    fed = np.float32([1, 2])
    with tf.Session() as session:
        session.run(v.initializer)
        for _ in range(4):
            results = session.run(fetches, {x: fed})
            assert [result.tolist() for result in results] == [[1, 2]] * 4 + [[[0]]]
            for result in results:
                result += 5
    assert fed.tolist() == [1, 2]


def test_a_constant_does_not_follow_its_array():
    array = np.zeros(2)
    constant = tf.constant(array)
    array += 1
    assert tf.Session().run(constant).tolist() == [0, 0]


def test_a_step_is_compiled_once():
    x = tf.placeholder(tf.float32, [None])
    y = x * 2
    session = tf.Session()
    for value in range(5):
        assert session.run([y], {x: [value]})[0] == 2 * value
    assert session._engine.compilations() == 1


def test_errors_name_the_users_line():
    line = test_errors_name_the_users_line.__code__.co_firstlineno + 2
    x = tf.placeholder(tf.float32, [2], "x")
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"x \(test_session.py:{line}\)"):
        tf.Session().run(x + 1)
    with pytest.raises(ValueError, match=rf"add_1 \(test_session.py:{line + 4}\)"):
        x + np.ones(3)


def test_an_exception_passes_through_the_engine_as_itself():
    fault = KeyError("mine")

    def body(_):
        raise fault

    with pytest.raises(KeyError) as caught, tf.name_scope("outer"):
        tf.while_loop(lambda i: i < 1, body, [0])
    assert caught.value is fault
    assert tf.Session().run(tf.constant(1, name="after")) == 1
    assert tf.get_default_graph().get_operation_by_name("after")


def test_ctrl_c_ends_a_run_and_the_session_goes_on():
    loop, session = endless(), tf.Session()
    for _ in range(2):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            soon(lambda: os.kill(os.getpid(), signal.SIGINT))
            session.run(loop)
        assert session.run(tf.constant(2)) == 2


def test_a_programs_own_handler_lets_the_step_finish():
    seen = []
    previous = signal.signal(signal.SIGINT, lambda *_: seen.append(True))
    try:
        loop, session = endless(), tf.Session()
        timer = soon(lambda: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(loop, options=tf.RunOptions(timeout_in_ms=400))
        timer.join()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert seen == [True]


def test_another_thread_can_close_a_running_session():
    loop, session = endless(), tf.Session()
    soon(session.close)
    with pytest.raises(tf.errors.CancelledError):
        session.run(loop)


def test_the_configs_time_limit_holds():
    with pytest.raises(tf.errors.DeadlineExceededError):
        tf.Session(config=tf.ConfigProto(operation_timeout_in_ms=20)).run(endless())


def test_a_config_cannot_ask_for_more_threads_than_the_process_may_use(monkeypatch):
    tf.Session()  # Starts the shared pool.
    monkeypatch.setenv("SHARDLOOP_THREADS", "1")
    before = set(os.listdir("/proc/self/task"))
    with tf.Session(config=tf.ConfigProto(intra_op_parallelism_threads=2)):
        assert set(os.listdir("/proc/self/task")) <= before


def test_a_subclass_can_rewrite_its_fetches():
    class Doubling(tf.Session):
        def run(self, fetches, feed_dict=None, options=None, run_metadata=None):
            mapper = session_lib._FetchMapper.for_fetch(fetches)
            doubled = mapper.build_results([2 * fetch for fetch in mapper.unique_fetches()])
            return super().run(doubled, feed_dict, options, run_metadata)

    x = tf.constant(3)
    with Doubling() as session:
        assert session.run({"a": [x, x], "b": x + 1}) == {"a": [6, 6], "b": 8}
        assert x.eval() == 6


def test_tpu_addresses_mean_the_local_system():
    resolver = tf.contrib.cluster_resolver.TPUClusterResolver("some-tpu", zone="z", project="p")
    for target in (
        f"grpc://{os.environ['COLAB_TPU_ADDR']}",
        os.environ["TPU_NAME"],
        resolver.master(),
    ):
        kinds = [device.device_type for device in tf.Session(target).list_devices()]
        assert kinds == ["CPU", *["TPU"] * 8, "TPU_SYSTEM"]
    with pytest.raises(tf.errors.UnimplementedError, match="own task's server"):
        tf.Session("grpc://elsewhere.invalid:2222")


def test_a_graph_is_freed():
    with tf.Graph().as_default() as graph, tf.Session() as session:
        session.run(tf.get_variable("v", [2]).initializer)
    watched = weakref.ref(graph)
    del graph, session
    gc.collect()
    assert watched() is None


def test_a_count_is_taken_before_its_run_lets_go_of_the_variable():
    count = tf.Variable(0)
    with tf.control_dependencies([tf.count_up_to(count, 1)]):
        inside = tf.py_func(lambda: session.run(count), [], tf.int32)
    with tf.Session() as session:
        session.run(count.initializer)
        assert session.run(inside) == 1
