"""Sessions on a PJRT plugin: where variables are, host ops, failures, stopping and the commands."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2
from tensorflow.contrib import tpu

from accelerators import ONE, TWO, needs_plugin, on
from shardloop import _core

pytestmark = needs_plugin
SIZE = 1024
BYTES = 4 * SIZE


@pytest.fixture
def work():
    with on(ONE) as counts:
        yield counts


def variable(value=0.0, size=SIZE):
    return tf.Variable(np.full(size, value, np.float32), use_resource=True)


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def test_a_variable_travels_only_when_the_other_side_needs_it(work, tmp_path):
    v = variable()
    step, total, saver = v.assign_add(tf.ones(SIZE)).op, tf.reduce_sum(v), tf.train.Saver()
    session = started()
    assert work()["executions"] == 0
    for _ in range(5):
        session.run(step)
    assert session.run(total) == 5 * SIZE
    assert (work()["executions"], work()["copied_variables"]) == (6, 0)
    assert (work()["uploaded_bytes"], work()["downloaded_bytes"]) == (BYTES, 4)

    path = saver.save(session, str(tmp_path / "model"))
    fetched = session.run(v)
    session.run(step)
    assert (work()["uploaded_bytes"], work()["downloaded_bytes"]) == (BYTES, 4 + BYTES)
    assert set(fetched) == {5}
    saver.restore(session, path)
    assert session.run(total) == 5 * SIZE


def test_a_large_product_sees_weights_that_were_updated_in_place(work):
    weights, x = variable(1, (784, 800)), tf.placeholder(tf.float32, [1024, 784])
    largest = tf.reduce_max(tf.matmul(x, weights))
    step, session = weights.assign_add(tf.fill([784, 800], largest / largest)).op, started()
    feeds = {x: np.ones((1024, 784), np.float32)}
    assert [session.run([largest, step], feeds)[0] / 784 for _ in range(3)] == [1, 2, 3]


def test_old_values_and_shared_ones_outlast_an_update(work):
    a, b, fed = variable(1), variable(2), tf.placeholder(tf.float32, [SIZE])
    old_a, old_b = a.read_value(), b.read_value()
    with tf.control_dependencies([old_a, old_b]):
        double = a.assign(2 * old_a).op
        swap = [a.assign(old_b).op, b.assign(old_a).op, tf.reduce_sum(old_a)]
    copy, session = [b.assign(old_a).op, tf.reduce_sum(old_a)], started()
    assert [session.run([old_a, double])[0][0] for _ in range(3)] == [1, 2, 4]
    session.run(swap)
    assert [x[0] for x in session.run([a, b])] == [2, 8]
    session.run(copy)
    session.run(double)
    assert [x[0] for x in session.run([a, b])] == [4, 2]
    given = np.full(SIZE, 7, np.float32)
    session.run([a.assign(fed).op, tf.reduce_sum(b)], {fed: given})
    given[:] = 0
    assert session.run(a)[0] == 7


def test_eager_code_and_functions_on_any_back_end_share_a_variable(eager):
    v, functions = tf2.Variable(np.zeros(SIZE, np.float32)), []
    for backend in (ONE, TWO, "cpu"):
        with on(backend) as counts:
            functions.append(tf2.function(lambda: tf2.reduce_max(v.assign_add(tf2.ones(SIZE)))))
            functions[-1]()
            assert counts()["executions"] == (backend != "cpu")
    assert [float(function()) for function in functions * 2] == [4, 5, 6, 7, 8, 9]
    functions[0]()
    v.assign_sub(np.ones(SIZE, np.float32))
    assert (float(functions[0]()), v.numpy()[0]) == (10, 10)


def test_a_failed_check_names_its_op_and_leaves_the_variables(work):
    v, index = variable(1), tf.placeholder(tf.int32, [])
    step = v.assign_add(tf.fill([SIZE], tf.gather(v, index, name="look"))).op
    session = started()
    for wanted in (1, 2, 4):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"look.*{SIZE}"):
            session.run(step, {index: SIZE})
        assert set(session.run(v)) == {wanted}
        session.run(step, {index: 0})


def test_running_out_of_memory_leaves_the_variables(work):
    v, side = variable(1), 1 << 23
    # 256 TiB, which no process can address. A product needs its operand in memory.
    wide = tf.sin(
        tf.range(side, dtype=tf.float32)[:, None] + tf.range(side, dtype=tf.float32) + v[0]
    )
    greedy = v.assign_add(tf.fill([SIZE], tf.reduce_sum(tf.matmul(wide, wide))))
    step, session = v.assign_add(tf.ones(SIZE)), started()
    session.run(step.op)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="out of memory"):
        session.run(greedy)
    assert set(session.run(step)) == {3}


def host_ops_everywhere():
    weights, calls = variable(0.5, (3, 3)), []

    def noted(x):
        calls.append(float(x.sum()))
        return x + 1

    def body(i, x):
        x = tf.tanh(tf.matmul(x, weights))
        called = tf.cond(i % 2 > 0, lambda: tf.py_func(noted, [x], tf.float32), lambda: -x)
        return i + 1, tf.matmul(tf.reshape(called, [2, 3]), weights)

    def replica(x):
        x = tf.while_loop(lambda i, _: i < 4, body, [0, x])[1]
        kept = tf.reduce_sum(tf.boolean_mask(x, x > 0))
        spelled = tf.strings.to_number(tf.as_string(tf.cast(10 * x, tf.int32)))
        return tpu.cross_replica_sum(tf.matmul(spelled + kept, weights))

    inputs = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3)
    results = started().run(tpu.shard(replica, [tf.constant(inputs)], num_shards=4))
    return np.append(results, calls)


def gradient_of_a_loop_of_unknown_length():
    weights, count = variable(0.3, (3, 3)), tf.placeholder(tf.int32, [])
    loop = [0, tf.ones([2, 3])]
    x = tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, tf.tanh(x @ weights)), loop)[1]
    gradient, session = tf.gradients(x, weights), started()
    return [session.run(gradient, {count: n}) for n in (0, 1, 5)]


def a_long_loop_of_updates():
    v, count = variable(0, 4), tf.placeholder(tf.int32, [])

    def body(i):
        with tf.control_dependencies([v.assign_add(tf.ones(4))]):
            return i + 1

    loop, session = tf.while_loop(lambda i: i < count, body, [0]), started()
    return [(session.run(loop, {count: n}), session.run(v)[0]) for n in (0, 1, 777, 3)]


def replicas_of_two_cores():
    session, weights = tf.Session(), variable(0.1, (4, 4))
    pair = tpu.device_assignment(session.run(tpu.initialize_system()), [1, 1, 1, 2], None, 1)
    infeed = tpu.python.tpu.tpu_feed._PartitionedInfeedQueue(1, pair, 0, [[2, 1]])
    sends = infeed.generate_enqueue_ops([[np.arange(24, dtype=np.float32).reshape(6, 4)]])
    y = tpu.shard(lambda x: tf.tanh(x @ weights), infeed_queue=infeed, device_assignment=pair)
    session.run([sends, weights.initializer])
    return session.run(y)


@pytest.mark.parametrize(
    "program",
    [
        host_ops_everywhere,
        gradient_of_a_loop_of_unknown_length,
        a_long_loop_of_updates,
        replicas_of_two_cores,
    ],
)
def test_a_program_gives_what_it_does_natively(program):
    results = []
    for backend in ("cpu", ONE, TWO):
        with on(backend) as counts, tf.Graph().as_default():
            results.append(program())
            assert backend == "cpu" or counts()["executions"] > 0
        # A few roundings, and tanh is another approximation.
        np.testing.assert_allclose(results[-1], results[0], rtol=1e-5, atol=1e-6)


def infeed_loop(steps, on_step=None):
    v, rate = variable(), variable(1, ())
    fed = tf.placeholder(tf.float32, [SIZE])

    def step():
        update = v.assign_add(rate * tpu.infeed_dequeue(tf.float32, [SIZE]))
        return tf.py_func(on_step, [update[0]], []) if on_step else update.op

    loop = tpu.rewrite(lambda: tpu.repeat(steps, step, []))
    return v, rate, fed, tpu.infeed_enqueue(fed, shape=[SIZE], device_ordinal=0), loop


def test_a_loop_on_the_infeed_asks_nothing_back(work):
    v, _, fed, send, loop = infeed_loop(5)
    session = started()
    for i in range(5):
        session.run(send, {fed: np.full(SIZE, i)})
    session.run(loop)
    assert (work()["executions"], work()["downloaded_bytes"]) == (5, 0)
    assert set(session.run(v)) == {10}


def test_input_is_copied_ahead_but_not_taken_and_other_runs_see_each_step(work):
    uploaded, seen = [], []

    def on_step(_):
        uploaded.append(work()["uploaded_bytes"] // BYTES)
        seen.append(session.run(v)[0])
        rate.load(10 * session.run(rate), session)

    v, rate, fed, send, loop = infeed_loop(2, on_step)
    session = started()
    for i in range(1, 5):
        session.run(send, {fed: np.full(SIZE, i)})
    session.run(loop)
    assert uploaded == [3, 4]  # The variable, and one batch more than has been used.
    session.run(loop)
    assert seen == [1, 21, 321, 4321]


def test_concurrent_updates_are_all_applied(work):
    v = variable()
    step, session = v.assign_add(tf.ones(SIZE)).op, started()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: session.run(v if i % 3 == 0 else step), range(150)))
    assert set(session.run(v)) == {100}


def test_a_time_out_and_ctrl_c_end_an_endless_loop_and_keep_its_updates(work):
    v, one = variable(), tf.placeholder_with_default(1.0, [])
    limit = tf.placeholder(tf.float32, [])

    def body(x):
        return tf.reduce_max(v.assign_add(tf.fill([SIZE], one))) + 0 * x

    loop, session = tf.while_loop(lambda x: x < limit, body, [0.0]), started()
    assert session.run(loop, {limit: 3}) == 3
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(loop, {limit: np.inf}, tf.RunOptions(timeout_in_ms=100))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        session.run(loop, {limit: np.inf})
    (reached,) = set(session.run(v))
    assert reached >= 3


def test_heavy_work_that_falls_to_the_host_is_reported(work, caplog):
    x = tf.placeholder(tf.float32, [4, 2])
    y = tf.matmul(tf.boolean_mask(x, x[:, 0] > 0), variable(1, (2, 1)), name="product")
    assert started().run(y, {x: [[1, 2], [-1, 0], [3, 4], [0, 0]]}).tolist() == [[3], [7]]
    assert "product" in caplog.text and "runs on the CPU" in caplog.text


def command(*words):
    words = [sys.executable, "-m", "shardloop", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True)


def test_the_commands(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import tensorflow as tf\n"
        "x = tf.placeholder(tf.float32)\n"
        "print(tf.Session().run(tf.exp(x), {x: 0}))\n"
    )
    done = command("run", "--backend", ONE, "--dump-stablehlo", tmp_path / "text", script)
    assert done.stdout == "1.0\n"
    assert done.stderr == "shardloop: TensorFlow 1 dialect (1.15.5), xla-cpu back end, 8 cores\n"
    (module,) = (tmp_path / "text").iterdir()
    assert "stablehlo.exponential" in module.read_text()

    lines = command("devices", "--backend", TWO).stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [["cpu:0", "cpu"], ["cpu:1", "cpu"]]
    for options, message in [
        (["--backend", "gpu"], "there is no back end 'gpu'"),
        (["--backend", "gpu:cache=/a/b"], "there is no back end 'gpu'"),
        (["--backend", tmp_path / "absent.so"], "there is no plugin"),
        (["--dump-stablehlo", tmp_path], "needs a --backend"),
    ]:
        done = command("run", *options, script)
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr


@pytest.mark.skipif(
    os.path.exists("/dev/accel0") or os.path.exists("/dev/vfio"), reason="there may be a TPU"
)
def test_the_tpu_plugin_is_not_loaded_without_a_tpu(tmp_path):
    (tmp_path / "libtpu.so").touch()
    with pytest.raises(tf.errors.FailedPreconditionError, match="has no TPU"):
        _core.backend_devices(str(tmp_path / "libtpu.so"))
