"""Between-graph training. The tests that kill tasks are in test_cluster_faults.py."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from accelerators import ONE, needs_plugin, on
from processes import need_plugin
from shardloop.tf.train import server as servers

FREE = "127.0.0.1:0"


@pytest.fixture(autouse=True)
def stop_servers():
    need_plugin("grpc")
    yield
    servers._running.clear()
    servers.system.clusters.clear()


def start(ps=1, workers=1):
    """Gives the workers' targets."""
    kept = [tf.train.Server({"ps": {i: FREE}}).target.removeprefix("grpc://") for i in range(ps)]
    cluster = {"ps": kept, "worker": [FREE] * workers}
    return [tf.train.Server(cluster, "worker", i).target for i in range(workers)]


def test_variables_are_dealt_out_and_slots_stay_beside_them():
    assert tf.train.replica_device_setter(cluster={"worker": ["a:1"]}) is None
    with tf.device(tf.train.replica_device_setter(2, worker_device="/job:worker/task:1")):
        a, b = tf.Variable(1.0), tf.Variable(2.0)
        optimizer = tf.train.AdamOptimizer()
        train = optimizer.minimize(a * b)
        with tf.device("/cpu:0"):
            c = tf.Variable(3.0)
        with tf.device("/job:worker"):
            own = tf.Variable(4.0)
    assert [x.device for x in (a, b, optimizer.get_slot(b, "v"), c, own, train)] == [
        "/job:ps/task:0",
        "/job:ps/task:1",
        "/job:ps/task:1",
        "/job:ps/task:0/device:CPU:0",
        "/job:worker",
        "/job:worker/task:1",
    ]


@needs_plugin
def test_a_worker_may_compute_on_a_plugin():
    with tf.device(tf.train.replica_device_setter(1)):
        x = tf.Variable([[8.0, 16.0]])
        square = tf.matmul(x, x, transpose_b=True)
        train = tf.train.GradientDescentOptimizer(0.25).minimize(square)
    with on(ONE) as work, tf.Session(start()[0]) as session:
        session.run(x.initializer)
        for _ in range(3):
            session.run(train)
        assert session.run(x).tolist() == [[1, 2]]
        assert work()["executions"] >= 3


def by_hand(loss, step):
    """As BERT's optimiser is written."""
    variables = tf.trainable_variables()
    gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 1.0)
    rate = tf.train.polynomial_decay(0.1, step, 10)
    writes = []
    for variable, gradient in zip(variables, gradients, strict=True):
        m = tf.Variable(np.zeros(variable.shape.as_list(), np.float32), trainable=False)
        next_m = 0.9 * m + 0.1 * tf.convert_to_tensor(gradient)
        writes += [variable.assign(variable - rate * (next_m + 0.01 * variable)), m.assign(next_m)]
    return tf.group(*writes, step.assign(step + 1))


def if_finite(loss, step):
    optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
    return tf.cond(tf.is_finite(loss), lambda: optimizer.minimize(loss, step), tf.no_op)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(
    "minimize", [lambda *given: tf.train.AdamOptimizer(0.1).minimize(*given), by_hand, if_finite]
)
def test_a_model_trains_and_saves_as_in_one_process(minimize, resource, tmp_path):
    tf.set_random_seed(1)
    ids = tf.placeholder(tf.int32, [None, 3])
    scope = tf.variable_scope("", use_resource=resource)
    with tf.device(tf.train.replica_device_setter(2)), scope:
        table = tf.get_variable("table", [3000, 4], partitioner=tf.fixed_size_partitioner(2))
        cell = tf.get_variable("cell", [4, 4])
        copy = tf.Variable(cell.initialized_value() * 2)
        words = tf.transpose(tf.nn.embedding_lookup(table, ids), [1, 0, 2])
        last = tf.scan(lambda state, word: tf.tanh(state @ cell + word), words)[-1]
        normal = tf.layers.batch_normalization(last @ copy, training=True)
        loss = tf.reduce_mean(tf.square(normal - last))
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            train = minimize(loss, tf.train.get_or_create_global_step())
    saver, first, results = tf.train.Saver(), None, []
    for target in [*start(ps=2), ""]:
        with tf.Session(target) as session:
            if first is None:
                session.run(tf.global_variables_initializer())
                first = saver.save(session, str(tmp_path / "first"))
                session.run(train, {ids: [[1, 2, 3], [4, 5, 6]]})
            saver.restore(session, first)
            batches = [[1, 8, 1], [0, 2, 3]], [[4, 4, 4], [5, 6, 7], [1, 0, 1]]
            losses = [session.run([loss, train], {ids: batch})[0] for batch in batches]
            results.append([losses, *session.run(tf.global_variables())])
    for found, wanted in zip(*results, strict=True):
        # The two fuse different ops, which may round differently.
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_workers_wait_for_the_chief_and_lose_no_update():
    def work(index, target):
        with tf.Graph().as_default(), tf.device(tf.train.replica_device_setter(1)):
            total = tf.Variable(np.zeros(2, np.int64))
            x = tf.placeholder(tf.int64, [])
            add = total.assign(total + tf.reduce_max(total * 0) + x)
            # The usual 30 s between looks would be beyond this.
            with tf.train.MonitoredTrainingSession(target, index == 2, max_wait_secs=29) as session:
                for _ in range(200):
                    last = session.run(add, {x: 1000**index})
                return last[0]

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(work, range(3), start(workers=3))) == 200_200_200


def test_a_workers_own_variables_outlast_its_sessions_and_reach_others():
    first = tf.train.Server({"worker": [FREE]})
    cluster = {"worker": [first.target.removeprefix("grpc://"), FREE]}
    second = tf.train.Server(cluster, task_index=1)
    with tf.device("/job:worker/task:0"):
        shared = tf.Variable(["a", "bc"])
    own = tf.Variable(1)
    with tf.Session(first.target) as session:
        session.run(tf.global_variables_initializer())
    with tf.Session(second.target) as session:
        assert session.run(shared).tolist() == [b"a", b"bc"]
        assert not session.run(tf.is_variable_initialized(own))
        assert len(session.list_devices()) == 2
    with tf.Session(first.target) as session:
        assert session.run(own) == 1


def test_replicas_read_a_servers_variables_but_do_not_update_them():
    with tf.device("/job:ps"):
        w = tf.Variable(3.0, use_resource=True)
    [product] = tf.tpu.batch_parallel(lambda x: x * w, [tf.range(2.0)], 2)
    update = tf.tpu.shard(lambda: w.assign_add(1.0), num_shards=2, outputs_from_all_shards=False)
    with tf.Session(*start()) as session:
        session.run(w.initializer)
        assert session.run(product).tolist() == [0, 3]
        with pytest.raises(tf.errors.UnimplementedError, match="replicas cannot update"):
            session.run(update)


def test_a_server_takes_only_its_own_address_and_never_shares_it():
    address = tf.train.Server({"ps": [FREE]}).target.removeprefix("grpc://")
    port = int(address.split(":")[1])
    for again in (address, f"localhost:{port}"):
        with pytest.raises(tf.errors.UnavailableError, match="already in use"):
            tf.train.Server({"ps": [again]})
    with socket.socket() as other:
        other.bind(("127.0.0.2", port))


def test_no_proxy_is_taken_from_the_environment(monkeypatch, loopback):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{loopback.address(0)}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with tf.device("/job:ps"):
        w = tf.Variable(3.0)
    with tf.Session(*start()) as session:
        assert session.run(w.assign(4.0)) == 4


def test_bad_settings_are_refused(monkeypatch, loopback):
    with pytest.raises(ValueError, match="job_name"):
        tf.train.Server({"ps": [FREE], "worker": [FREE]})
    tls, other = loopback.certificates(), loopback.certificates("other")
    for settings, words in [
        ({"SHARDLOOP_CLUSTER_TIMEOUT": "soon"}, "SHARDLOOP_CLUSTER_TIMEOUT"),
        ({"SHARDLOOP_TLS_CA": tls["SHARDLOOP_TLS_CA"]}, "all three"),
        (tls | {"SHARDLOOP_TLS_KEY": str(loopback.script("text"))}, "not a PEM file"),
        (tls | {"SHARDLOOP_TLS_KEY": other["SHARDLOOP_TLS_KEY"]}, "does not fit"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(tf.errors.OpError, match=words):
            for name, value in settings.items():
                patch.setenv(name, value)
            tf.train.Server({"ps": [FREE]})


WAITER = """
import json, os
import tensorflow as tf

config = json.loads(os.environ["TF_CONFIG"])
server = tf.train.Server(config["cluster"], *config["task"].values())
with tf.device("/job:ps/task:1"):
    w = tf.Variable(0)
session = tf.Session(server.target)
print("waiting")
server.join() if config["task"]["type"] == "ps" else session.run(w)
"""


def test_ctrl_c_ends_a_server_and_a_wait_for_one(loopback):
    cluster, script = loopback.cluster(ps=2, worker=1), loopback.script(WAITER)
    for process in [cluster.start(job, 0, script) for job in ("ps", "worker")]:
        process.wait_for("^waiting")
        process.signal(signal.SIGINT)
        assert process.wait() in (130, -signal.SIGINT), process.output


ESTIMATOR = """
import tensorflow as tf


class Announce(tf.train.SessionRunHook):
    def __init__(self, word):
        self.word = word

    def after_create_session(self, session, coord):
        print(self.word)


def model_fn(features, mode):
    w = tf.get_variable("w", initializer=0.0)
    print(mode, "on", w.device or "this task")
    loss = -w * tf.reduce_mean(features)
    train = tf.train.GradientDescentOptimizer(1.0).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(
        mode, loss=loss, train_op=train, training_chief_hooks=[Announce("leading")]
    )


def ones():
    return tf.data.Dataset.from_tensors([1.0]).repeat()


class Export(tf.estimator.Exporter):
    name = "export"

    def export(self, estimator, export_path, checkpoint_path, eval_result, is_the_final_export):
        print("evaluated", eval_result["global_step"], -eval_result["loss"], is_the_final_export)


tf.estimator.train_and_evaluate(
    tf.estimator.Estimator(model_fn, "model"),
    tf.estimator.TrainSpec(ones, 200, [Announce("training")]),
    tf.estimator.EvalSpec(ones, 1, exporters=Export()),
)
"""


def test_train_and_evaluate_plays_each_part(loopback):
    cluster = loopback.cluster(chief=1, worker=1, ps=1, evaluator=1)
    script = loopback.script(ESTIMATOR)
    _, worker, evaluator = (cluster.start(job, 0, script) for job in ("ps", "worker", "evaluator"))
    worker.wait_for("^train on /job:ps/task:0")
    assert "leading" in cluster.start("chief", 0, script).finish()
    assert "training" in worker.finish()
    assert "leading" not in worker.output
    assert "eval on this task" in evaluator.finish()
    step, weight = evaluator.wait_for(r"^evaluated (\d+) (\S+) True").groups()
    assert int(step) >= 200
    assert float(weight) in (200, 201)
    assert len(list((loopback.folder / "model").glob("events.*"))) == 1


def test_several_workers_need_a_parameter_server(monkeypatch, tmp_path):
    cluster = {"chief": [FREE], "worker": [FREE]}
    config = {"cluster": cluster, "task": {"type": "chief", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    with pytest.raises(ValueError, match='"ps" job'):
        tf.estimator.Estimator(lambda features: None, tmp_path).train(lambda: 0)
