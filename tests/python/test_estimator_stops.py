"""How an estimator's calls end: with the input, an error, a hook's request or a signal."""

import itertools
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from estimators import Modes, Steps, close, descended, endless, linear, make, once, recorded
from shardloop.settings import settings

# So long that a test would never end if it waited for the loop.
FOREVER = 2**31 - 1
BOTH = pytest.mark.parametrize("use_tpu", [True, False])


class Fault(Exception):
    pass


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(settings, "cores", 2)


def failing(error, after=3):
    """A function that gives back its argument so many times, and then raises."""
    calls = itertools.count()

    def function(x):
        if next(calls) >= after:
            raise error
        return x

    return function


def through(function, x):
    return tf.reshape(tf.py_func(function, [x], x.dtype), x.shape)


def input_through(function):
    return lambda params: endless(params).map(lambda x, y: (x, through(function, y))).prefetch(2)


def saved(estimator):
    return estimator.get_variable_value("global_step")


@pytest.mark.parametrize(
    ("config", "seen"),
    [
        ({"iterations_per_loop": 3}, [3, 5]),
        ({"iterations_per_loop": 5}, [5]),
        ({"iterations_per_loop": 3, "per_host_input_for_training": Modes.PER_HOST_V2}, [3, 5]),
        ({"options": {"use_tpu": False}}, [1, 2, 3, 4, 5]),
    ],
)
def test_input_that_ends_keeps_every_whole_step(tmp_path, caplog, config, seen):
    estimator, hook = make(tmp_path, **config), Steps()
    estimator.train(once(44), [hook], steps=100)
    assert (hook.seen, hook.ended, saved(estimator)) == (seen, True, 5)
    close(estimator.get_variable_value("w"), descended(5))
    assert "The input ended at step 5, before step 100" in caplog.text


@BOTH
def test_empty_input_gives_nothing(tmp_path, caplog, use_tpu):
    estimator = make(tmp_path, options={"use_tpu": use_tpu})
    assert saved(estimator.train(once(0), steps=5)) == 0
    assert "made no steps" in caplog.text
    assert estimator.evaluate(once(0), steps=2) == {"error": 0, "loss": 0, "global_step": 0}
    assert "ended after 0 of 2 steps" in caplog.text
    assert list(estimator.predict(once(0, drop=False))) == []


def test_an_evaluation_that_is_cut_short_says_so(tmp_path, caplog):
    estimator = make(tmp_path, per_host_input_for_training=Modes.PER_HOST_V2)
    assert estimator.evaluate(once(20), steps=5) == estimator.evaluate(once(20), steps=2)
    assert "ended after 2 of 5 steps" in caplog.text
    assert "drop_remainder left 4 rows out" in caplog.text


def test_no_more_input_is_drawn_than_the_steps_need(tmp_path):
    draws = []

    def input_fn(params):
        features, labels = tf.data.make_one_shot_iterator(endless(params)).get_next()
        return features, through(lambda y: draws.append(y) or y, labels)

    make(tmp_path, iterations_per_loop=4).train(input_fn, steps=6)
    assert len(draws) == 6


def thread_count():
    return len(os.listdir("/proc/self/task"))


@BOTH
@pytest.mark.parametrize("place", ["input_fn", "input", "hook", "host_call", "replica"])
@pytest.mark.parametrize("method", ["train", "evaluate", "predict"])
def test_an_error_reaches_the_caller_as_itself(tmp_path, use_tpu, place, method):
    error = Fault("as it was")
    fail = failing(error, after=0 if place in ("input_fn", "hook") else 3)
    input_fn = {"input_fn": lambda params: fail(0), "input": input_through(fail)}.get(place)
    hook = Steps(lambda step, context: place == "hook" and fail(0))

    def extra(labels, outputs, loss):
        if place == "host_call":
            return {"host_call": (lambda y: [through(fail, y)], [outputs])}
        return recorded([], through(fail, outputs)) if place == "replica" else {}

    steps = 2 if place == "hook" else FOREVER
    options = {"use_tpu": use_tpu}
    estimator = make(tmp_path, linear(extra), options=options, iterations_per_loop=steps)
    call = getattr(estimator, method)
    # The process's own threads start with the first run.
    make(tmp_path / "other").train(input_through(lambda y: y), steps=2)
    before = thread_count()
    # In an op, the function's error is the op's, as in any session.
    kind = Fault if place in ("input_fn", "hook") else tf.errors.UnknownError
    with pytest.raises(kind, match="as it was") as caught:
        arguments = {} if method == "predict" else {"steps": steps}
        list(call(input_fn or input_through(lambda y: y), hooks=[hook], **arguments))
    assert place == "input" or error in (caught.value, caught.value.__cause__)
    assert not hook.ended
    # A thread that has been joined may stay listed for a moment.
    assert any(thread_count() <= before or time.sleep(0.01) for _ in range(500))


def test_a_failed_assertion_in_one_replica_ends_the_loop(tmp_path):
    def extra(labels, outputs, loss):
        with tf.control_dependencies([tf.assert_less(tf.train.get_global_step(), np.int64(3))]):
            return {"loss": tf.identity(loss)}

    estimator = make(tmp_path, linear(extra), iterations_per_loop=FOREVER)
    with pytest.raises(tf.errors.InvalidArgumentError, match="assert_less"):
        estimator.train(endless, steps=FOREVER)
    assert saved(estimator) == 0


def test_an_input_that_ends_inside_a_replica_is_an_error(tmp_path):
    def extra(labels, outputs, loss):
        return recorded([], through(failing(StopIteration()), outputs))

    estimator = make(tmp_path, linear(extra), iterations_per_loop=10)
    with pytest.raises((tf.errors.OutOfRangeError, StopIteration)):
        estimator.train(endless, steps=10)
    assert saved(estimator) == 0


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({}, tf.errors.InvalidArgumentError),
        ({"per_host_input_for_training": Modes.BROADCAST}, tf.train.NanLossDuringTrainingError),
        ({"options": {"use_tpu": False}}, tf.train.NanLossDuringTrainingError),
    ],
)
def test_nan_is_never_saved(tmp_path, config, kind):
    estimator = make(tmp_path, run={"save_checkpoints_steps": 1}, **config)
    with pytest.raises(kind, match="NaN"):
        estimator.train(input_through(lambda y: y * np.nan), steps=4)
    assert saved(estimator) == 0


@BOTH
@pytest.mark.parametrize("way", ["request", "StopIteration", "OutOfRangeError"])
def test_a_hook_can_end_training(tmp_path, use_tpu, way):
    def stop(step, context):
        if step < 4:
            return None
        if way == "request":
            return context.request_stop()
        raise StopIteration if way == "StopIteration" else tf.errors.OutOfRangeError(None, None, "")

    estimator, hook = make(tmp_path, options={"use_tpu": use_tpu}), Steps(stop)
    estimator.train(endless, [hook], steps=100)
    assert (saved(estimator), hook.ended) == (4, True)


def test_an_aborted_run_goes_on_from_the_checkpoint(tmp_path):
    def abort(step, context):
        if len(hook.seen) == 3:
            raise tf.errors.AbortedError(None, None, "lost")

    hook = Steps(abort)
    make(tmp_path, run={"save_checkpoints_steps": 4}).train(endless, [hook], steps=8)
    assert hook.seen == [2, 4, 6, 6, 8]


def test_a_prediction_that_is_left_closes_its_session(tmp_path):
    sessions = []
    hook = Steps(lambda step, context: sessions.append(context.session))
    rows = make(tmp_path).predict(endless, hooks=[hook])
    next(rows)
    rows.close()
    with pytest.raises(RuntimeError, match="closed Session"):
        sessions[0].run("w:0")


def interrupting(number, calls):
    """A host call that sends the process a signal in each of those calls."""
    count = itertools.count(1)

    def send(y):
        if next(count) in calls:
            signal.raise_signal(number)
        return y

    return linear(lambda labels, y, loss: {"host_call": (lambda y: [through(send, y)], [y])})


@BOTH
def test_ctrl_c_saves_the_step_that_it_comes_in(tmp_path, use_tpu):
    options = {"use_tpu": use_tpu}
    model_fn = interrupting(signal.SIGINT, [5])
    estimator = make(tmp_path, model_fn, options=options, iterations_per_loop=FOREVER)
    with pytest.raises(KeyboardInterrupt):
        tf.estimator.train_and_evaluate(
            estimator, tf.estimator.TrainSpec(endless, FOREVER), tf.estimator.EvalSpec(endless)
        )
    assert saved(estimator) == 5
    close(estimator.get_variable_value("w"), descended(5))
    assert not (tmp_path / "eval").exists()
    assert saved(estimator.train(endless, steps=2)) == 7


def test_ctrl_c_does_not_wait_for_an_evaluation_between_loops(tmp_path):
    estimator = make(tmp_path, interrupting(signal.SIGINT, [4]), run={"save_checkpoints_steps": 2})
    with pytest.raises(KeyboardInterrupt):
        tf.estimator.train_and_evaluate(
            estimator,
            tf.estimator.TrainSpec(endless, FOREVER),
            tf.estimator.EvalSpec(endless, FOREVER),
        )
    assert saved(estimator) == 2


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    def twice(step, context):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    estimator = make(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        estimator.train(endless, [Steps(twice)], steps=FOREVER)
    assert saved(estimator) == 0


@BOTH
def test_ctrl_c_ends_a_wait_for_input(tmp_path, use_tpu):
    def input_fn(params):
        return once(24)(params).concatenate(endless(params).filter(lambda x, y: y[0, 0] > 100))

    def send_later(step, context):
        if step == 3:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    estimator = make(tmp_path, options={"use_tpu": use_tpu}, iterations_per_loop=3)
    with pytest.raises(KeyboardInterrupt):
        estimator.train(input_fn, [Steps(send_later)], steps=FOREVER)
    assert saved(estimator) == 3


def test_ctrl_c_ends_an_evaluation(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        make(tmp_path, interrupting(signal.SIGINT, [2])).evaluate(endless, steps=FOREVER)


def test_a_handler_of_the_programs_own_is_left_alone(tmp_path):
    calls = []
    before = signal.signal(signal.SIGTERM, lambda *_: calls.append(1))
    try:
        estimator = make(tmp_path, interrupting(signal.SIGTERM, [2])).train(endless, steps=6)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (calls, saved(estimator)) == ([1], 6)


def test_sigterm_saves_and_then_ends_the_process(tmp_path):
    """It runs on a terminal, and so draws a bar."""
    example = Path(__file__).resolve().parents[2] / "examples/python/tpu_estimator.py"
    command = [sys.executable, "-m", "shardloop", "run", example, f"--model_dir={tmp_path}"]
    terminal, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*command, "--steps=999999999"], stderr=theirs, env=environment) as child:
        os.close(theirs)
        try:
            shown = b""
            while b" left" not in shown:
                shown += os.read(terminal, 4096)
            child.terminate()
            assert child.wait(60) == -signal.SIGTERM
        finally:
            child.kill()
            os.close(terminal)
    assert b"train [                ] step 1 of 999999999, loss = " in shown
    assert tf.train.load_variable(str(tmp_path), "global_step") > 0
