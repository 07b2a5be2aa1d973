"""Synchronous training across hosts, with real processes under mpirun."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import on_hosts
from processes import SHARDLOOP, Loopback

PROGRAMS = Path(on_hosts.__file__)
TWO_OF_FOUR = ["--hosts", 2, "--cores", 4]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """What one host of 8 cores found, what each of two hosts of 4 did, and the folder of those."""
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    with Loopback(one) as alone, Loopback(two) as together:
        jobs = [
            together.launch(*TWO_OF_FOUR, "--tf", 2, PROGRAMS, TMPDIR=two),
            alone.start(*SHARDLOOP, "run", "--tf", 2, PROGRAMS, TMPDIR=one),
        ]
        for job in jobs:
            job.finish()
    paths = one / "host0.json", two / "host0.json", two / "host1.json"
    return *(json.loads(path.read_text()) for path in paths), two


@pytest.mark.parametrize(
    "name",
    [
        *["per shard", "per host", "per host v2", "two cores each", "broadcast", "predictions"],
        *["shuffled", "shard", "infeed", "keras", "loops", "each row once"],
    ],
)
def test_two_hosts_of_four_give_what_one_of_eight_does(runs, name):
    alone, first, second, _ = runs
    assert first["same"][name] == second["same"][name]
    # Only the order of the sums differs.
    np.testing.assert_allclose(first["same"][name], alone["same"][name], rtol=0, atol=1e-5)


def test_each_host_makes_its_own_calls_of_the_input_function(runs):
    for host in (0, 1):
        calls = runs[1 + host]["own"]
        # The call, the number of calls, the replicas fed, the batch size and the host.
        assert calls["per shard"] == [[4 * host + i, 8, 1, 2, host] for i in range(4)]
        assert calls["per host"] == [[host, 2, 4, 8, host]]
        assert calls["per host v2"] == calls["per host v2 evaluation"] == [[host, 2, 4, 2, host]]
        assert calls["two cores each"] == [[host, 2, 2, 4, host]]
        assert calls["broadcast"] == calls["per host evaluation"] == [[0, 1, 8, 16, 0]]


def test_hosts_agree_without_seeds_and_on_when_to_stop(runs):
    _, first, second, _ = runs
    for name in ("unseeded shard", "unseeded weights", "export", "managed"):
        assert first["own"][name] == second["own"][name]
    for found in (first["own"], second["own"]):
        assert [found[f"step after {name}"] for name in ("input", "hook", "timers")] == [4, 3, 10]
        assert found["steps of short input"] == 9
        assert found["epochs after callback"] == 1
        assert found["topology"] == [2, 4]
        assert found["child"] == 1


def test_one_host_writes(runs):
    folder = runs[3]
    for events in ("per host", "per host/eval", "board/train"):
        assert len(list((folder / events).glob("events.*"))) == 1
    assert len(list((folder / "export").iterdir())) == 1
    assert len((folder / "log.csv").read_text().splitlines()) == 3


def test_a_checkpoint_of_two_hosts_restores_on_one(runs):
    estimator = on_hosts.estimator_for(str(runs[3] / "per host v2"))
    scores = estimator.evaluate(on_hosts.input_for("alone"), steps=2, name="alone")
    np.testing.assert_allclose(scores["mean"], runs[1]["same"]["per host v2"][-2], atol=1e-5)


ENDLESS = """
    import shardloop, sys, on_hosts, tensorflow.compat.v1 as tf

    class Reporter(tf.train.SessionRunHook):
        def after_run(self, context, values):
            print("training")
            if sys.argv[1] == "fails" and shardloop.host_index() == 1:
                raise ValueError("a fault of one host")

    def input_fn(params):
        return on_hosts.input_for("")(params).repeat()

    on_hosts.estimator_for("model").train(input_fn, steps=10**9, hooks=[Reporter()])
"""


def endless(loopback, argument):
    path = os.pathsep.join([str(PROGRAMS.parent), os.environ.get("PYTHONPATH", "")])
    return loopback.launch(*TWO_OF_FOUR, loopback.script(ENDLESS), argument, PYTHONPATH=path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_one_host_saves_and_stops_all(loopback, number):
    job = endless(loopback, "runs")
    job.wait_for(r"host 1\] training")
    os.kill(job.pid_of("host 1"), number)
    step = job.wait_for(r"host 0\] .*stopped at step (\d+) for a signal")[1]
    assert job.wait() == 128 + number
    assert tf.train.latest_checkpoint(str(loopback.folder / "model")).endswith(f"-{step}")


def test_an_error_on_one_host_ends_the_job(loopback):
    job = endless(loopback, "fails")
    assert job.wait() == 1
    assert "ValueError: a fault of one host" in job.output


def test_ctrl_c_ends_the_wait_for_a_slow_host(loopback):
    script = """
        import shardloop, signal, threading, tensorflow.compat.v1 as tf

        ones = tf.tpu.shard(lambda: tf.tpu.cross_replica_sum(1.0), num_shards=8)
        session = tf.Session()
        session.run(ones)
        if shardloop.host_index() == 1:
            signal.pause()
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        session.run(ones)
    """
    job = loopback.launch(*TWO_OF_FOUR, "--tf", 1, loopback.script(script))
    job.wait_for(r"host 0\] KeyboardInterrupt")
    assert job.wait() == 128 + signal.SIGINT
