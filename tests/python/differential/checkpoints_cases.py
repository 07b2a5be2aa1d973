"""Savers, state files, partitioned variables and hooks."""

import functools
import logging
import os
import re
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, sample

cases = Cases()


def in_folder(program):
    """Adds a case that is given a new folder, whose name is hidden in what it returns."""

    @functools.wraps(program)
    def case():
        with tempfile.TemporaryDirectory() as folder:
            result = program(folder)
            tf.summary.FileWriterCache.clear()
        hide = lambda x: x.replace(folder, "DIR") if isinstance(x, str) else x  # noqa: E731
        return tf.nest.map_structure(hide, result)

    return cases(case)


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def stored(folder):
    return sorted(name[:-6] for name in os.listdir(folder) if name.endswith(".index"))


def state_text(folder, name="checkpoint"):
    with open(os.path.join(folder, name)) as file:
        return file.read()


def contents(path):
    return {name: tf.train.load_variable(path, name) for name, _ in tf.train.list_variables(path)}


def pretrained(folder):
    with tf.Graph().as_default():
        for seed, name in enumerate(["w", "old/w", "old/inner/w"]):
            tf.get_variable(name, initializer=sample(5, 2, seed=seed))
        return tf.train.Saver().save(started(), folder + "/m")


@in_folder
def retention(folder):
    step = tf.Variable(7, name="step")
    session, saver = started(), tf.train.Saver(max_to_keep=2)
    paths = [saver.save(session, folder + "/m", n) for n in (1, np.int64(2), step, 2, None)]
    first = saver.last_checkpoints, stored(folder), state_text(folder)
    later = tf.train.Saver(max_to_keep=2, pad_step_number=True, save_relative_paths=True)
    later.recover_last_checkpoints(tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths)
    later.save(session, folder + "/m", 9)
    later.save(session, folder + "/m", 10, write_state=False)
    return paths, first, stored(folder), state_text(folder), tf.train.latest_checkpoint(folder)


@in_folder
def keeping_everything(folder):
    tf.Variable(0)
    session, results = started(), []
    for name, options in [
        ("a", {"max_to_keep": None}),
        ("b", {"max_to_keep": 1, "keep_checkpoint_every_n_hours": 1e-12}),
    ]:
        saver = tf.train.Saver(**options)
        for step in range(3):
            saver.save(session, f"{folder}/{name}", step, latest_filename=f"{name}.list")
        results.append((saver.last_checkpoints, state_text(folder, f"{name}.list")))
    return results, stored(folder), tf.train.latest_checkpoint(folder)


@in_folder
def state_functions(folder):
    prefix = pretrained(folder)
    tf.train.update_checkpoint_state(folder, "m", ["/elsewhere/x"], None, [1.5, 2.5], 0.5)
    relative = tf.train.generate_checkpoint_state_proto("a", "a/m-2", ["a/m-1", "/b/m"])
    before = [
        tf.train.checkpoint_exists(prefix),
        len(tf.train.get_checkpoint_mtimes([prefix, "x"])),
    ]
    seen = list(tf.train.checkpoints_iterator(folder, timeout=0))
    tf.train.remove_checkpoint(prefix)
    after = os.listdir(folder), tf.train.latest_checkpoint(folder)
    states = state_text(folder), str(tf.train.get_checkpoint_state(folder)), str(relative)
    return states, before, seen, after, tf.train.get_checkpoint_state(folder + "/none")


@in_folder
def forms_of_the_list(folder):
    a, b = tf.Variable([1.0, 2.0], name="a"), tf.Variable(b"x", name="b", use_resource=True)
    session = started()
    paths = [
        tf.train.Saver(variables, sharded=True).save(session, f"{folder}/{i}")
        for i, variables in enumerate([None, (b,), {a}, [[a], b], {"x/y": a}])
    ]
    deferred = tf.train.Saver(defer_build=True)
    deferred.build()
    reader = tf.train.NewCheckpointReader(paths[0])
    types = sorted((key, dtype.name) for key, dtype in reader.get_variable_to_dtype_map().items())
    empty = tf.train.Saver([], allow_empty=True).save(session, folder + "/empty")
    return [contents(path) for path in paths], types, reader.has_tensor("c"), empty


@in_folder
def partitioned_variables(folder):
    rows = tf.get_variable(
        "w", initializer=tf.constant(sample(5, 4)), partitioner=tf.fixed_size_partitioner(3)
    )
    with tf.variable_scope("s", partitioner=tf.fixed_size_partitioner(2, axis=1)):
        ones = tf.get_variable("ones", [4, 3], initializer=tf.ones_initializer())
        tf.get_variable("scalar", [], initializer=tf.ones_initializer())
    with tf.variable_scope("s", reuse=True):
        assert tf.get_variable("ones") is ones
    loss = tf.reduce_sum(tf.matmul(tf.nn.embedding_lookup(rows, [4, 0, 1]), ones))
    train = tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    session = started()
    session.run(train)
    path = tf.train.Saver().save(session, folder + "/m")
    with tf.Graph().as_default():
        columns = tf.get_variable("w", [5, 4], partitioner=tf.fixed_size_partitioner(2, axis=1))
        other = tf.Session()
        tf.train.Saver({"w": columns}).restore(other, path)
        restored = other.run(list(columns))
    return contents(path), restored, rows.name, len(rows), tf.identity(rows)


@cases
def partitioners():
    chosen = [
        partitioner(shape=tf.TensorShape([10, 6]), dtype=dtype)
        for dtype in (tf.float32, tf.string)
        for partitioner in (
            tf.fixed_size_partitioner(20),
            tf.min_max_variable_partitioner(4, 1, 100),
            tf.variable_axis_size_partitioner(100),
            tf.variable_axis_size_partitioner(1, 1, max_shards=4),
        )
    ]
    return chosen, tf.create_partitioned_variables([3, 2], [2, 1], tf.constant(sample(3, 2)))


@in_folder
def initial_values(folder):
    path = pretrained(folder)
    thirds = tf.fixed_size_partitioner(3)

    def get(name, partitioner=None):
        return tf.get_variable(name, [5, 2], None, tf.ones_initializer(), partitioner=partitioner)

    get("named"), get("new/w"), get("new/inner/w", thirds), get("top/w"), get("cut", thirds)
    get("untouched")
    for assignments in [
        {"w": "named", "old/w": get("itself"), "old/": "new/", "/": "top/"},
        {"w": "cut", "old/w": list(get("parts", thirds))},
    ]:
        tf.train.init_from_checkpoint(path if "/" in assignments else folder, assignments)
    return started().run(tf.global_variables())


def restore(folder, name, shape, dtype=tf.float32, ending=""):
    tf.get_variable(name, shape, dtype)
    tf.train.Saver().restore(tf.Session(), pretrained(folder) + ending)


def initialize(folder, assignments):
    tf.get_variable("v", [3])
    tf.train.init_from_checkpoint(pretrained(folder), assignments)


for _name, _program in {
    "missing_key": lambda folder: restore(folder, "v", [5, 2]),
    "other_shape": lambda folder: restore(folder, "w", [2, 5]),
    "other_type": lambda folder: restore(folder, "w", [5, 2], tf.float64),
    "no_checkpoint": lambda folder: restore(folder, "w", [5, 2], ending="-1"),
    "no_variables": lambda folder: tf.train.Saver(),
    "saving_a_tensor": lambda folder: tf.train.Saver([tf.constant(1)]),
    "two_keys": lambda folder: tf.train.Saver(dict.fromkeys("ab", tf.Variable(1))),
    "uninitialized": lambda folder: tf.train.Saver([tf.Variable(1)]).save(
        tf.Session(), folder + "/m"
    ),
    "initial_shape": lambda folder: initialize(folder, {"w": "v"}),
    "initial_key": lambda folder: initialize(folder, {"x": "v"}),
    "initial_name": lambda folder: initialize(folder, {"w": "x"}),
    "empty_folder": lambda folder: tf.train.list_variables(folder),
    "absent_prefix": lambda folder: tf.train.list_variables(folder + "/m"),
    "absent_tensor": lambda folder: tf.train.load_variable(pretrained(folder), "x"),
}.items():
    _program.__name__ = f"{_name}_fails"
    in_folder(_program)


class Listener(tf.train.CheckpointSaverListener):
    def __init__(self):
        self.calls = []

    def before_save(self, session, global_step_value):
        self.calls.append(f"before {global_step_value}")

    def after_save(self, session, global_step_value):
        return global_step_value >= 6

    def end(self, session, global_step_value):
        self.calls.append(f"end {global_step_value}")


def events(folder):
    tf.summary.FileWriterCache.clear()
    found = []
    for name in sorted(name for name in os.listdir(folder) if "tfevents" in name):
        for event in tf.train.summary_iterator(os.path.join(folder, name)):
            found += [f"{value.tag} {event.step}" for value in event.summary.value]
            if event.HasField("session_log"):
                found.append(f"status {event.session_log.status} {event.step}")
    return found


class Advancing(tf.train.SessionRunHook):
    """Adds to the step after earlier hooks have read it; TensorFlow would let the two race."""

    def begin(self):
        with tf.control_dependencies(tf.get_collection("global_step_read_op_cache")):
            self.op = tf.train.get_global_step().assign_add(1)


@in_folder
def monitored_training(folder):
    def train(last_step, events_folder):
        with tf.Graph().as_default():
            tf.train.get_or_create_global_step()
            tf.summary.scalar("one", 1.0)
            advance = Advancing()
            with tf.train.MonitoredTrainingSession(
                checkpoint_dir=folder,
                summary_dir=events_folder,
                hooks=[tf.train.StopAtStepHook(last_step=last_step), advance],
                save_checkpoint_steps=2,
                save_summaries_steps=3,
                log_step_count_steps=4,
            ) as session:
                while not session.should_stop():
                    session.run(advance.op)
        return stored(folder), state_text(folder), events(events_folder or folder)

    return train(7, None), train(12, folder + "/events")


@in_folder
def listeners_and_subclasses(folder):
    class Noting(tf.train.CheckpointSaverHook):
        def _save(self, session, step):
            listener.calls.append(f"save {step} after {self._timer.last_triggered_step()}")
            return super()._save(session, step)

    listener = Listener()
    advance = tf.Variable(0, name="global_step").assign_add(2)
    hook = Noting(folder, save_steps=3, checkpoint_basename="b", listeners=[listener])
    with tf.train.MonitoredSession(hooks=[hook, tf.train.GlobalStepWaiterHook(0)]) as session:
        while not session.should_stop():
            session.run(advance)
    return listener.calls, stored(folder)


@in_folder
def session_manager(folder):
    weight = tf.get_variable("w", [5, 2], initializer=tf.ones_initializer())
    manager = tf.train.SessionManager(ready_op=tf.report_uninitialized_variables())
    saver, results = tf.train.Saver(), []
    for _ in range(2):
        results.append(manager.recover_session("", saver, folder)[1])
        results.append(manager.prepare_session("", weight.initializer, saver, folder).run(weight))
        pretrained(folder)
    return results, saver.last_checkpoints


@cases
def logged_tensors():
    lines, logger = [], tf.get_logger()
    handler, level = logging.Handler(), logger.level
    handler.emit = lambda record: lines.append(re.sub(r"\d+\.\d+ sec", "T", record.getMessage()))
    count = tf.Variable(0).assign_add(1)
    small = tf.constant([1e-5, 2.0], name="small")
    hooks = [
        tf.train.LoggingTensorHook({"n": count, "a": "small"}, every_n_iter=2),
        tf.train.LoggingTensorHook([small.name], at_end=True, formatter=lambda v: f"= {list(v)}"),
        tf.train.NanTensorHook(tf.sqrt(3 - tf.to_float(count)), fail_on_nan_loss=False),
    ]
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with tf.train.MonitoredSession(hooks=hooks) as session:
            while not session.should_stop():
                session.run(count)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return [line for line in lines if "= " in line]


@cases
def nan_loss_fails():
    loss = tf.constant(np.nan)
    tf.train.MonitoredSession(hooks=[tf.train.NanTensorHook(loss)]).run(loss)


@cases
def timer():
    every = tf.train.SecondOrStepTimer(every_steps=3)
    return [
        every.should_trigger_for_step(step) and (every.update_last_triggered_step(step)[1], step)
        for step in (5, 5, 7, 8, 12)
    ]
