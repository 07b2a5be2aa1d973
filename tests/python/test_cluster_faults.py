"""What clusters of real processes do when tasks die, come late or are cut off.

The models only count, so that an update that was lost or applied twice shows in the weights.
"""

import contextlib
import os
import re
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import pytest
import tensorflow as tf

import outside
from processes import need_plugin

ROOT = Path(__file__).resolve().parents[2]
# The silence after which a task gives up, in the tests that wait for that.
PATIENCE = 4

# A worker takes an order a line: a number of steps, or "run" until the next order.
COUNTER = """
import json, os, select, sys, time
import tensorflow as tf

config = json.loads(os.environ["TF_CONFIG"])
cluster, job, index = tf.train.ClusterSpec(config["cluster"]), *config["task"].values()
server = tf.train.Server(cluster, job_name=job, task_index=index)
print("listening")
if job == "ps":
    server.join()
with tf.device(tf.train.replica_device_setter(cluster=cluster)):
    counts, step = tf.Variable(tf.zeros([3])), tf.train.get_or_create_global_step()
    loss = -tf.reduce_sum(counts * tf.one_hot(index, 3))
    train = tf.train.GradientDescentOptimizer(1.0).minimize(loss, step)
saving = {"checkpoint_dir": "model", "save_checkpoint_steps": 10} if "save" in sys.argv else {}
hooks = [tf.train.StopAtStepHook(last_step=int(os.environ.get("LAST_STEP", 1 << 40)))]
orders, own = open(0, "rb", buffering=0), 0
print("joining")
with tf.train.MonitoredTrainingSession(server.target, index == 0, hooks=hooks, **saving) as session:
    print("joined")
    for number, order in enumerate(map(bytes.strip, orders)):
        end = float("inf") if order == b"run" else own + int(order)
        while own < end and not session.should_stop():
            session.run(train)
            own += 1
            print("own", own)
            if order == b"run" and select.select([orders], [], [], 0.005)[0]:
                break
        if session.should_stop():
            break
        if order != b"run":
            each, total = session.run([counts, step])
            print(f"answer {number}:", own, *each.astype(int), total)
"""


class Counters:
    """A parameter server and up to three workers of COUNTER."""

    def __init__(self, network, *arguments, **environment):
        need_plugin("grpc")
        self.cluster = network.cluster(ps=1, worker=3)
        self._command = [network.script(COUNTER), *arguments]
        self._environment = environment
        self._orders = {}

    def start(self, job, index=0, **environment):
        return self.cluster.start(job, index, *self._command, **self._environment | environment)

    def start_all(self, workers):
        ps = self.start("ps")
        ps.wait_for("^listening")
        started = [self.start("worker", index) for index in range(workers)]
        for worker in started:
            worker.wait_for("^joined")
        return ps, *started

    def order(self, worker, order):
        self._orders[worker] = self._orders.get(worker, -1) + 1
        worker.send(order)

    def answer(self, worker):
        """The steps that it has taken, the server's count for each, and the global step."""
        match = worker.wait_for(rf"^answer {self._orders[worker]}: (.*)")
        own, *counts, step = map(int, match[1].split())
        return own, counts, step

    def steps(self, worker, count):
        self.order(worker, count)
        return self.answer(worker)


def steps_taken(worker):
    return len(re.findall(r"^own \d+$", worker.output, re.MULTILINE))


def test_the_others_go_on_when_a_worker_is_killed_and_it_can_come_back(network):
    job = Counters(network)
    _, chief, other = job.start_all(2)
    for worker in (chief, other):
        job.order(worker, "run")
    other.wait_for("^own 20$")
    other.kill()
    other.wait()
    job.steps(chief, 50)

    again = job.start("worker", 1)
    job.steps(again, 7)
    own, counts, step = job.steps(chief, 0)
    assert counts[0] == own >= 50
    # It may have died between an update and saying so.
    assert counts[1] - 7 - steps_taken(other) in (0, 1)
    assert step == sum(counts)


def test_a_restarted_server_resumes_from_the_checkpoint(network):
    job = Counters(network, "save")
    ps, chief, other = job.start_all(2)
    assert job.steps(other, 4) == (4, [0, 4, 0], 4)
    assert job.steps(chief, 11) == (11, [11, 4, 0], 15)
    saved = tf.train.load_variable(str(network.folder / "model"), "global_step")
    assert 10 <= saved < 15

    ps.kill()
    job.order(other, 3)
    job.order(chief, 2)
    job.start("ps")
    job.answer(other)
    job.answer(chief)
    assert job.steps(chief, 0) == (13, [saved - 4 + 2, 4 + 3, 0], saved + 5)


def test_an_early_worker_waits_and_a_late_one_joins_or_ends(network):
    job = Counters(network, LAST_STEP=30)
    early = job.start("worker", 1)
    early.wait_for("^joining")
    job.start("ps")
    chief = job.start("worker", 0)
    assert job.steps(early, 10) == (10, [0, 10, 0], 10)
    assert job.steps(job.start("worker", 2), 5) == (5, [0, 10, 5], 15)
    job.order(chief, 1000)
    chief.finish()
    assert steps_taken(chief) == 15

    early.kill()
    too_late = job.start("worker", 1)
    job.order(too_late, 1000)
    too_late.finish()
    assert steps_taken(too_late) == 1  # The hook looks only after a run.


def test_a_partition_is_an_error_that_names_the_server(network):
    job = Counters(network, SHARDLOOP_CLUSTER_TIMEOUT=PATIENCE)
    _, chief, other = job.start_all(2)
    job.order(chief, "run")
    chief.wait_for("^own 5$")
    job.cluster.cut("ps", 0)
    job.order(other, 1)
    for worker in (chief, other):
        assert worker.wait() == 1
        error = worker.wait_for("DeadlineExceededError: (.*)")[1]
        for part in ("/job:ps/task:0", job.cluster.spec["ps"][0], f" {PATIENCE} s"):
            assert part in error

    job.cluster.heal("ps", 0)
    _, counts, step = job.steps(job.start("worker", 2, SHARDLOOP_CLUSTER_TIMEOUT=60), 1)
    assert counts[0] - steps_taken(chief) in (0, 1)
    assert counts[1:] == [0, 1]
    assert step == sum(counts)


def test_a_short_partition_loses_nothing(network):
    job = Counters(network)
    _, chief = job.start_all(1)
    job.order(chief, "run")
    chief.wait_for("^own 5$")
    job.cluster.cut("ps", 0)
    job.order(chief, 5)
    time.sleep(0.5)  # Not a wait for anything: the length of the fault.
    job.cluster.heal("ps", 0)
    own, counts, step = job.answer(chief)
    assert (counts, step) == ([own, 0, 0], own)


class LossyRelay:
    """Passes connections on to a server, but can hang up in place of one of its answers."""

    def __init__(self, address):
        host, port = address.split(":")
        self._server = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.answers_to_pass = None
        self.lost = 0
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(self._server) as server, contextlib.suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is server and self.answers_to_pass is not None:
                    self.answers_to_pass -= 1
                    if self.answers_to_pass < 0:
                        self.answers_to_pass, self.lost = None, self.lost + 1
                        return
                (client if source is server else server).sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()


def test_an_update_whose_answer_is_lost_is_applied_once(loopback):
    job = Counters(loopback)
    job.start("ps").wait_for("^listening")
    with contextlib.closing(LossyRelay(job.cluster.spec["ps"][0])) as relay:
        job.cluster.spec["ps"] = [relay.address]
        chief = job.start("worker")
        job.steps(chief, 1)
        # Each of a step's exchanges gets its turn.
        for passed in range(6):
            relay.answers_to_pass = passed
            own, counts, step = job.steps(chief, 6)
            assert (counts, step, relay.lost) == ([own, 0, 0], own, passed + 1)


def test_only_clients_with_the_authoritys_certificate_get_in(network):
    ours, theirs = network.certificates(), network.certificates("other")
    job = Counters(network)
    job.start("ps", **ours).wait_for("^listening")
    chief = job.start("worker", 0, **ours)
    assert job.steps(chief, 3) == (3, [3, 0, 0], 3)

    impatient = {"SHARDLOOP_CLUSTER_TIMEOUT": 1}
    forged = theirs | {"SHARDLOOP_TLS_CA": ours["SHARDLOOP_TLS_CA"]}
    strangers = [job.start("worker", 1, **impatient), job.start("worker", 2, **forged, **impatient)]
    for stranger in strangers:
        job.order(stranger, 1)
    for stranger in strangers:
        assert stranger.wait() == 1
        assert "/job:ps/task:0" in stranger.output
        assert "joined" not in stranger.output

    # A Shardloop task cannot speak TLS without a certificate, so this client does.
    client = network.script(TLS_CLIENT, "client.py")
    command = [*network.enter(1), sys.executable, client, job.cluster.spec["ps"][0]]
    assert network.start(*command, **ours).finish() == "with: answered\nwithout: refused\n"
    assert job.steps(chief, 1) == (4, [4, 0, 0], 4)


TLS_CLIENT = """
import os, socket, ssl, sys
host, port = sys.argv[1].split(":")
for certificate in ("with", "without"):
    context = ssl.create_default_context(cafile=os.environ["SHARDLOOP_TLS_CA"])
    context.set_alpn_protocols(["h2"])
    if certificate == "with":
        context.load_cert_chain(os.environ["SHARDLOOP_TLS_CERT"], os.environ["SHARDLOOP_TLS_KEY"])
    plain = socket.create_connection((host, int(port)))
    try:
        # An HTTP/2 server speaks first, with its settings.
        answer = context.wrap_socket(plain, server_hostname=host).recv(9)
    except (ssl.SSLError, ConnectionError):
        answer = b""
    print(f"{certificate}:", "answered" if answer else "refused")
"""

# The first time, it pauses at step 25 until there is a file "go". Step 20 is in a checkpoint.
ESTIMATOR = """
import os, time
import tensorflow as tf

tpu, on_hosts = tf.contrib.tpu, "TF_CONFIG" not in os.environ

class Pause(tf.train.SessionRunHook):
    def after_create_session(self, session, coordinator):
        print("from step", session.run(tf.train.get_global_step()))

    def after_run(self, context, values):
        step = context.session.run(tf.train.get_global_step())
        if (step, os.environ["SHARDLOOP_RESTARTS"]) == (25, "0"):
            print("paused")
            while not os.path.exists("go"):
                time.sleep(0.01)

def model_fn(features, mode, params):
    loss = -tf.get_variable("count", initializer=lambda: tf.zeros([])) * tf.reduce_sum(features)
    optimizer, spec = tf.train.GradientDescentOptimizer(1.0), tf.estimator.EstimatorSpec
    if on_hosts:
        optimizer = tpu.CrossShardOptimizer(optimizer, tf.losses.Reduction.SUM)
        spec = tpu.TPUEstimatorSpec
    return spec(mode, loss=loss, train_op=optimizer.minimize(loss, tf.train.get_global_step()))

def ones(params):
    return tf.data.Dataset.from_tensors(tf.ones([params.get("batch_size", 4)])).repeat()

if on_hosts:
    config = tpu.RunConfig(tpu.TPUConfig(5), model_dir="model", save_checkpoints_steps=10)
    estimator = tpu.TPUEstimator(model_fn, config=config, train_batch_size=4)
    estimator.train(ones, [Pause()], max_steps=40)
else:
    config = tf.estimator.RunConfig("model", save_checkpoints_steps=10)
    tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(model_fn, config=config),
        tf.estimator.TrainSpec(ones, 40, [Pause()]),
        tf.estimator.EvalSpec(ones),
    )
"""


def launch_until_paused(network, *options, **environment):
    need_plugin("mpi" if "--hosts" in options else "grpc")
    job = network.launch(*options, "--restarts=1", network.script(ESTIMATOR), **environment)
    job.wait_for(r"(?s)(\] paused.*){2}" if "--hosts" in options else r"\] paused")
    return job


def assert_resumed_and_finished(job, folder):
    output = job.finish()
    assert output.count("shardloop: restarting the job") == 1
    assert re.findall(r"(?:host|chief) 0\] from step (\d+)", output) == ["0", "20"]
    saved = tf.train.load_checkpoint(str(folder / "model"))
    assert (saved.get_tensor("global_step"), saved.get_tensor("count")) == (40, 40 * 4)
    assert not job.family()


@pytest.mark.parametrize(
    ("options", "victim"),
    [(("--hosts", 2, "--cores", 2), "host 1"), (("--workers", 1, "--ps", 1), "ps 0")],
    ids=["host", "server"],
)
def test_a_job_restarts_and_finishes_when_a_task_is_killed(network, options, victim):
    job = launch_until_paused(network, *options)
    os.kill(job.pid_of(victim), signal.SIGKILL)
    assert_resumed_and_finished(job, network.folder)
    assert f"shardloop: {victim} was ended by SIGKILL" in job.output


def test_a_partition_is_an_error_that_names_the_host(network):
    job = launch_until_paused(network, "--hosts", 2, "--cores", 2, SHARDLOOP_HOST_TIMEOUT=PATIENCE)
    network.cut(1, pid := job.pid_of("host 1"))
    (network.folder / "go").touch()
    job.wait_for(rf"^\[host 0\] .*DeadlineExceededError: .*host 1 .*silent for {PATIENCE} s")
    with contextlib.suppress(ProcessLookupError):
        network.heal(1, pid)
    assert_resumed_and_finished(job, network.folder)


def test_the_example_trains_and_evaluates_on_a_cluster(loopback):
    need_plugin("grpc")
    example = ROOT / "examples/python/estimator_cluster.py"
    job = loopback.launch("--workers", 2, "--ps", 1, "--evaluator", example, "--model_dir=model")
    step, loss = re.findall(r"\[evaluator 0\] step (\d+), loss: (\S+)", job.finish())[-1]
    assert int(step) >= 2000
    assert float(loss) < 1e-3


def test_a_public_mnist_program_learns_on_two_workers(loopback):
    need_plugin("grpc")
    program = outside.program("mnist_main.py")
    if not program.exists():
        pytest.skip("the shared programs and data are not beside the project")
    variables = {"SHARDLOOP_DATA": outside.DATA, "PYTHONDONTWRITEBYTECODE": 1}
    output = loopback.launch("--workers", 2, "--ps", 1, program, **variables).finish()
    # Each worker reports after every 1,000 of its own steps, up to step 30,000.
    assert max(map(int, re.findall(r"GLOBAL STEP (\d+)", output))) >= 28_000
    assert max(map(float, re.findall(r"ACCURACY: (\S+)", output))) >= 0.91
    assert output.count("FINAL VALUES") == 2
