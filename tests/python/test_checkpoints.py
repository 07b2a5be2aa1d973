"""What checkpoints do beyond TensorFlow's behaviour, which the differential cases cover."""

import gc
import logging
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from outside import FORMATS


@pytest.mark.skipif(not FORMATS.exists(), reason=f"there are no public checkpoints in {FORMATS}")
def test_public_checkpoints_open():
    sharded = tf.train.load_checkpoint(FORMATS / "transformer_test_ckpt")
    sizes = [sharded.get_tensor(key).nbytes for key in sharded.get_variable_to_shape_map()]
    assert (len(sizes), sum(sizes)) == (250, 24 + 1670408)
    for model, key, value in [
        ("counter", "counter", 0),
        ("half_plus_two_cpu", "a", 0.5),
        ("half_plus_two_tf2_cpu", "b/.ATTRIBUTES/VARIABLE_VALUE", 2),
    ]:
        prefix = FORMATS / f"saved_model_{model}/00000123/variables/variables"
        assert tf.train.load_variable(prefix, key) == value


def train(folder, last_step, replicas):
    with tf.Graph().as_default(), tf.variable_scope("", use_resource=True):
        tf.set_random_seed(5)
        step = tf.train.get_or_create_global_step()

        def update(x):
            hidden = tf.nn.dropout(tf.layers.dense(x, 16), rate=0.5)
            loss = tf.reduce_mean(tf.square(tf.layers.dense(hidden, 1) - 1))
            return tf.tpu.CrossShardOptimizer(tf.train.AdamOptimizer(0.01)).minimize(loss, step)

        x = tf.placeholder(tf.float32, [8, 4])
        run = tf.tpu.batch_parallel(update, [x], replicas) if replicas else update(x)
        last = tf.train.FinalOpsHook(tf.global_variables())
        hooks = [tf.train.StopAtStepHook(last_step=last_step), last]
        with tf.train.MonitoredTrainingSession(checkpoint_dir=folder, hooks=hooks) as session:
            number = session.run_step_fn(lambda context: context.session.run(step))
            while not session.should_stop():
                session.run(run, {x: np.random.default_rng(number).normal(size=(8, 4))})
                number += 1
        return [value.tobytes() for value in last.final_ops_values]


@pytest.mark.parametrize("replicas", [0, 4])
def test_resumed_training_ends_on_the_same_bits(tmp_path, replicas):
    halfway = train(tmp_path / "a b", 4, replicas)
    (tmp_path / "a b").rename(tmp_path / "é")
    assert train(tmp_path / "é", 9, replicas) == train(None, 9, replicas) != halfway


def test_restoring_never_repeats_random_numbers(tmp_path):
    tf.Variable(0)
    draw, saver = tf.random_uniform([], seed=1), tf.train.Saver()
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), draw])
        path = saver.save(session, tmp_path / "m")
        assert len({saver.restore(session, path) or session.run(draw) for _ in range(3)}) == 3
    assert tf.train.NewCheckpointReader(path).debug_string() == b"Variable (DT_INT32) []\n"


def test_errors_say_what_was_meant(tmp_path):
    stored = tf.Variable([1.0, 2.0], name="bert/dense/kernel")
    with tf.Session() as session:
        session.run(stored.initializer)
        path = tf.train.Saver().save(session, tmp_path / "m")
        with pytest.raises(ValueError, match=f"give its prefix, {path}$"):
            tf.train.Saver().restore(session, f"{path}.index")
        column = tf.get_variable("dense/kernel", [2, 1])
        wrong = tf.train.Saver([column, tf.Variable(0, name="step")])
        with pytest.raises(tf.errors.NotFoundError, match=r"(?s)nearest: bert/dense/kernel.*step"):
            wrong.restore(session, path)
        tf.train.Saver({"bert/dense/kernel": column}, reshape=True).restore(session, path)
        assert session.run(column).tolist() == [[1], [2]]


def test_a_pretrained_checkpoint_that_the_state_names_is_never_deleted(tmp_path):
    advance = tf.train.get_or_create_global_step().assign_add(1)
    saver = tf.train.Saver(max_to_keep=1)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        pretrained = tf.train.Saver().save(session, tmp_path / "pretrained/m")
    (tmp_path / "run").mkdir()
    tf.train.update_checkpoint_state(tmp_path / "run", pretrained)
    scaffold = tf.train.Scaffold(saver=saver)
    with tf.train.MonitoredTrainingSession("", True, tmp_path / "run", scaffold) as session:
        session.run(advance)
    assert tf.train.checkpoint_exists(pretrained)
    assert [path.name for path in (tmp_path / "run").glob("*.index")] == ["model.ckpt-1.index"]


class Lazy(tf2.Module):
    def __call__(self, value):
        self.weight = tf2.Variable([value])
        return self.weight.numpy().item()


def test_variables_made_after_a_restore_get_their_values(tmp_path, eager):
    def objects():
        model = Lazy()
        model.inner = [Lazy()]
        return model, tf.train.MomentumOptimizer(1.0, 0.5)

    def step(model, optimizer):
        optimizer.apply_gradients([(tf2.ones([1]), model.weight)])
        return model.weight.numpy().item()

    model, optimizer = objects()
    model(1.0), model.inner[0](2.0), step(model, optimizer)
    path = tf2.train.Checkpoint(model, optimizer=optimizer).save(tmp_path / "c")

    later, its_optimizer = objects()
    status = tf2.train.Checkpoint(later, optimizer=its_optimizer).restore(path)
    with pytest.raises(AssertionError, match="Unresolved"):
        status.assert_consumed()
    assert (later(9.0), later.inner[0](9.0)) == (0, 2)
    assert step(later, its_optimizer) == step(model, optimizer) == -1.5
    status.assert_consumed()


def test_a_waiting_restore_keeps_nothing_alive_and_warns_of_what_was_unused(
    tmp_path, eager, caplog
):
    model = Lazy()
    model(1.0)
    path = tf2.train.Checkpoint(model=model).write(tmp_path / "c")
    model = Lazy()
    tf2.train.Checkpoint(model=model).read(path)
    alive, model = weakref.ref(model), None
    gc.collect()
    with caplog.at_level(logging.WARNING, "tensorflow"):
        Lazy()(0.0)
        gc.collect()
    assert alive() is None
    assert "never restored, such as model/weight/" in caplog.text


def test_objects_and_names_restore_each_other(tmp_path, eager):
    variable = tf2.Variable(3.0, name="w")
    by_object = tf2.train.Checkpoint(v=variable).write(tmp_path / "objects")
    by_name = tf.train.Saver([variable]).save(None, tmp_path / "names")
    variable.assign(0)
    tf2.train.Checkpoint(other=variable).restore(by_name).assert_consumed()
    assert variable.numpy() == 3
    with pytest.raises(ValueError, match=r"float32\[\], but is wanted as float32\[1\]"):
        tf2.train.Checkpoint(v=tf2.Variable([0.0])).restore(by_object)
    with tf.Graph().as_default(), tf.Session() as session:
        named, followed, new = tf.Variable(0.0, name="w"), tf.Variable(0.0), tf.Variable(7.0)
        tf.train.Saver([named]).restore(session, by_object)
        checkpoint = tf.train.Checkpoint(v=followed, new=new)
        checkpoint.restore(by_object).initialize_or_restore()
        assert session.run([named, followed, new]) == [3, 3, 7]
        assert checkpoint.save(tmp_path / "graph").endswith("graph-1")


def test_a_manager_keeps_its_interval_and_carries_on(tmp_path, eager):
    step = tf2.Variable(0)

    def manager():
        checkpoint = tf2.train.Checkpoint(step=step)
        return tf2.train.CheckpointManager(checkpoint, tmp_path, 2, None, "c", step, 2)

    first = manager()
    assert first.restore_or_initialize() is None
    assert [bool(first.save(step.assign_add(1))) for _ in range(4)] == [True, False, True, False]
    second = manager()
    assert second.restore_or_initialize() == f"{tmp_path}/c-3"
    second.save(step.assign_add(2))
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["c-3", "c-5"]


def test_a_checkpoint_takes_a_session_that_is_not_the_default(tmp_path):
    w = tf.Variable(3.0)
    checkpoint, session = tf.train.Checkpoint(w=w), tf.Session()
    session.run(w.initializer)
    prefixes = [
        checkpoint.save(tmp_path / "a", session),
        checkpoint.save(tmp_path / "a", session=session),
        checkpoint.write(tmp_path / "b", session),
    ]
    assert [Path(prefix).name for prefix in prefixes] == ["a-1", "a-2", "b"]
    for prefix in prefixes:
        assert tf.train.load_variable(prefix, "w/.ATTRIBUTES/VARIABLE_VALUE") == 3
