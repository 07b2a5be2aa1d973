"""What the differential cases cannot show: servers, threads, refusals, and `contrib`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from shardloop.tf.train import scaffold


def test_a_model_trains_on_a_local_server():
    server = tf.train.Server.create_local_server()
    x = tf.placeholder(tf.float32, [])
    w = tf.Variable(0.0)
    step = tf.contrib.framework.get_or_create_global_step()
    train = tf.train.GradientDescentOptimizer(0.25).minimize(tf.square(w - x), step)
    last = tf.train.FinalOpsHook([w, step])
    hooks = [tf.train.StopAtStepHook(last_step=3), last]
    chief = server.server_def.task_index == 0
    with tf.train.MonitoredTrainingSession(server.target, chief, hooks=hooks) as session:
        while not session.should_stop():
            session.run(train, {x: 8})
    assert last.final_ops_values == [7, 3]
    with tf.Session(server.target) as later:
        assert later.run(w) == 7
    with tf.Session(tf.train.Server.create_local_server().target) as other:
        assert not other.run(tf.is_variable_initialized(w))


def test_a_worker_waits_for_the_chief(monkeypatch, new_graph):
    monkeypatch.setattr(scaffold, "WAIT_INTERVAL_SECS", 0.001)
    target = tf.train.Server.create_local_server().target
    w = tf.Variable(1.0)
    seven = w.assign(7)
    begun = threading.Event()

    class Begun(tf.train.SessionRunHook):
        def begin(self):
            begun.set()

    def work():
        with new_graph.as_default():
            options = {"hooks": [Begun()], "max_wait_secs": 60}
            with tf.train.MonitoredTrainingSession(target, False, **options) as worker:
                return worker.run(w)

    with ThreadPoolExecutor(1) as pool, tf.Session(target) as chief:
        seen = pool.submit(work)
        begun.wait()
        chief.run(seven)
        assert seen.result() == 7


def test_threads_share_a_monitored_session():
    count = tf.Variable(0)
    bump = count.assign_add(1)
    x = tf.placeholder(tf.int32, [])

    class Echo(tf.train.SessionRunHook):
        def before_run(self, run_context):
            return tf.train.SessionRunArgs(x)

        def after_run(self, run_context, run_values):
            assert run_values.results == run_context.original_args.feed_dict[x]

    with tf.train.MonitoredSession(hooks=[Echo()]) as session, ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda i: session.run(bump, {x: i}), range(200))
        assert sorted(counts) == list(range(1, 201))


def test_a_hook_can_stop_a_session_or_limit_a_run():
    endless = tf.while_loop(lambda x: x > 0, tf.sqrt, [1.0])
    one = tf.constant(1)

    class Impatient(tf.train.SessionRunHook):
        def before_run(self, run_context):
            run_context.request_stop()
            return tf.train.SessionRunArgs(None, options=tf.RunOptions(timeout_in_ms=self.limit))

    hook = Impatient()
    with tf.train.MonitoredSession(hooks=[hook]) as session:
        hook.limit = 5
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(endless)
        hook.limit = 0
        assert session.run(one) == 1
        assert session.should_stop()


def test_what_is_not_supported_is_refused():
    class Wrapped(tf.Session):
        def run(self, *args, **kwargs):
            return super().run(*args, **kwargs)

    class Creator(tf.train.SessionCreator):
        create_session = Wrapped

    for call, word in [
        (lambda: tf.train.Saver(write_version=tf.train.SaverDef.V1), "old format"),
        (lambda: tf.train.MonitoredSession(Creator()), "Wrapped.run"),
        (lambda: tf.train.Server({"worker": []}, protocol="grpc+verbs"), "only protocol"),
        (lambda: tf.metrics.recall_at_k([0], [[1.0]], 1, class_id=0), "class_id"),
    ]:
        with pytest.raises(NotImplementedError, match=word):
            call()


def test_a_coordinator_joins_threads_and_raises_the_first_error():
    coord = tf.train.Coordinator()

    def fail():
        with coord.stop_on_exception():
            raise KeyError("first")

    threads = [threading.Thread(target=work) for work in (coord.wait_for_stop, fail)]
    for thread in threads:
        thread.start()
    with pytest.raises(KeyError, match="first"):
        coord.join(threads)
    coord.clear_stop()
    coord.request_stop(tf.errors.OutOfRangeError(None, None, "the end"))
    coord.join()
    assert coord.should_stop()
    assert not any(thread.is_alive() for thread in threads)


def test_contrib_regularisers_halve_the_squares():
    layers = tf.contrib.layers
    w = tf.constant([3.0, -4.0])
    l1, l2 = layers.l1_regularizer(2.0), layers.l2_regularizer(tf.constant(0.5))
    total = layers.apply_regularization(layers.sum_regularizer([l1, None, l2]), [w, w])
    with tf.Session() as session:
        found = session.run([l1(w), l2(w), layers.l1_l2_regularizer(1.0, 2.0)(w), total])
    assert found == [14, 6.25, 32, 40.5]
    assert tf.losses.get_regularization_losses() == [total]
    assert layers.l2_regularizer(0.0)(w) is None
    for scale in (1, -0.5):
        with pytest.raises(ValueError, match="scale"):
            layers.l2_regularizer(scale)


def test_the_orthogonal_initialiser():
    w = tf.get_variable("w", [6, 4], initializer=tf.orthogonal_initializer(2.0, seed=1))
    with tf.Session() as session:
        session.run(w.initializer)
        matrix = session.run(w)
    # Each element was rounded to float32.
    assert matrix.T @ matrix == pytest.approx(4 * np.eye(4), abs=2e-6)


def test_a_supervisors_threads_save_and_summarise_at_once(tmp_path):
    step = tf.train.get_or_create_global_step()
    tf.summary.scalar("next", step + 1)
    supervisor = tf.train.Supervisor(logdir=tmp_path)
    (log,) = tmp_path.glob("events.*")

    def tags():
        return {v.tag for event in tf.train.summary_iterator(log) for v in event.summary.value}

    with supervisor.managed_session():
        while not (tf.train.latest_checkpoint(tmp_path) and len(tags()) == 2):
            assert not supervisor.coord.wait_for_stop(0.01)
    assert tags() == {"next", "global_step/sec"}
    assert tf.train.latest_checkpoint(tmp_path).endswith("model.ckpt-0")
