"""When and where summaries are written. What is in them is compared with TensorFlow elsewhere."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2

contrib = tf.contrib.summary


def values_in(folder):
    return [
        (event.step, value)
        for path in sorted(folder.glob("*tfevents*"))
        for event in tf.train.summary_iterator(path)
        for value in event.summary.value
    ]


def scalars_in(folder):
    return [
        (step, v.tag, float(tf.make_ndarray(v.tensor)) if v.HasField("tensor") else v.simple_value)
        for step, v in values_in(folder)
    ]


def test_a_file_writer_takes_messages_and_bytes(tmp_path):
    summary = tf.summary.scalar("a", 1.5)
    writer = tf.summary.FileWriter(tmp_path, tf.get_default_graph(), filename_suffix=".mine")
    with tf.Session() as session:
        writer.add_summary(session.run(summary), np.int64(1))
    writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="b", simple_value=2)]))
    with pytest.raises(TypeError, match="run the op first"):
        writer.add_summary(summary)
    assert scalars_in(tmp_path) == [(1, "a", 1.5), (0, "b", 2)]
    assert [path.suffix for path in tmp_path.iterdir()] == [".mine"]


def test_the_cache_gives_one_file_for_a_folder(tmp_path):
    cache = tf.summary.FileWriterCache
    assert cache.get(tmp_path) is cache.get(str(tmp_path))
    cache.get(f"{tmp_path}/").add_session_log(tf.SessionLog(status=tf.SessionLog.START), 3)
    cache.clear()
    [path] = tmp_path.iterdir()
    assert [event.step for event in tf.train.summary_iterator(path)] == [0, 3]


def test_contrib_summaries_wait_to_be_switched_on(tmp_path):
    step = tf.train.get_or_create_global_step()
    contrib.scalar("no_writer", 0.0)
    with contrib.create_file_writer(tmp_path / "run").as_default():
        contrib.scalar("off", 0.0)
        with contrib.always_record_summaries():
            contrib.scalar("always", tf.cast(step, tf.float32) / 2, step=step + 10)
        with contrib.record_summaries_every_n_global_steps(2):
            contrib.scalar("even", [7], family="f")
    assert not (tmp_path / "run").exists()
    advance = step.assign_add(1)
    with tf.Session() as session:
        session.run(step.initializer)
        for _ in range(3):
            session.run(contrib.all_summary_ops())
            session.run(advance)
    assert sorted(scalars_in(tmp_path / "run")) == [
        (0, "f/f/even", 7),
        (2, "f/f/even", 7),
        *((10 + i, "always", i / 2) for i in range(3)),
    ]


def test_every_kind_of_contrib_summary(tmp_path):
    writer = contrib.create_file_writer(tmp_path)
    with writer.as_default(), contrib.always_record_summaries(), tf.Session() as session:
        contrib.histogram("h", [1.0, 2.0], step=1)
        contrib.image("i", np.zeros((2, 1, 1, 3), "float32"), max_images=1, step=1)
        contrib.generic("g", [1, 2], step=1)
        contrib.text("t", "x", step=1)
        contrib.initialize(graph=tf.get_default_graph())
        assert len(list(tmp_path.iterdir())) == 1
        session.run([contrib.all_summary_ops(), contrib.flush()])
        session.run(writer.close())
    kinds = {value.tag: value.WhichOneof("value") for _, value in values_in(tmp_path)}
    assert kinds == {"h": "histo", "i/image": "image", "g": "tensor", "t": "tensor"}


def test_a_summary_in_a_loop_is_written_each_time(tmp_path):
    def body(i):
        with tf.control_dependencies([contrib.scalar("i", i, step=i)]):
            return i + 1

    with contrib.create_file_writer(tmp_path).as_default(), contrib.always_record_summaries():
        loop = tf.while_loop(lambda i: i < 2, body, [0])
    with tf.Session() as session:
        session.run(loop)
    assert scalars_in(tmp_path) == [(0, "while/i", 0), (1, "while/i", 1)]


def test_eager_summaries_follow_the_defaults(eager, tmp_path):
    assert not tf2.summary.scalar("no_writer", 1)
    writer = tf2.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        with pytest.raises(ValueError, match="needs a step"):
            tf2.summary.scalar("a", 1)
        with tf2.summary.record_if(False):
            assert not tf2.summary.scalar("off", 1)
        with writer.as_default(step=4):
            assert tf2.summary.scalar("a", 1)
        with tf2.summary.create_file_writer(str(tmp_path / "other")).as_default():
            tf2.summary.scalar("a", 3, step=4)
        assert tf2.summary.experimental.get_step() is None
        tf2.summary.scalar("a", 2, step=tf2.constant(5))
    writer.close()
    with pytest.raises(RuntimeError, match="closed"), writer.as_default():
        pass
    assert scalars_in(tmp_path) == [(4, "a", 1), (5, "a", 2)]
    assert scalars_in(tmp_path / "other") == [(4, "a", 3)]


def test_a_function_writes_at_each_call(eager, tmp_path):
    writer = tf2.summary.create_file_writer(str(tmp_path))
    step = tf2.Variable(0, dtype=tf2.int64)

    @tf2.function
    def train(x):
        with writer.as_default(), tf2.summary.record_if(lambda: step % 2 == 0):
            tf2.summary.scalar("x", x, step)
        step.assign_add(1)

    for x in (0.5, 1.5, 2.5):
        train(tf2.constant(x))
    assert scalars_in(tmp_path) == [(0, "x", 0.5), (2, "x", 2.5)]


def test_only_the_first_replica_writes(eager, tmp_path):
    def step():
        replica = tf2.distribute.get_replica_context().replica_id_in_sync_group
        tf2.summary.scalar("replica", replica + 5, step=1)

    strategy = tf2.distribute.TPUStrategy(tf2.distribute.cluster_resolver.TPUClusterResolver(""))
    with tf2.summary.create_file_writer(str(tmp_path)).as_default():
        strategy.run(step)
    assert scalars_in(tmp_path) == [(1, "replica", 5)]
