"""`shardloop serve`, on loopback."""

import base64
import contextlib
import gzip
import http.client
import json
import math
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from shardloop import _core, cli

COMMAND = [sys.executable, "-m", "shardloop", "serve"]
BINARY = Path(_core.__file__).resolve().parent / "shardloop-serve"
pytestmark = pytest.mark.skipif(not BINARY.exists(), reason="the model server was not built")


def export(folder, factor):
    """The default signature multiplies rows of two by `factor`."""
    predict = tf.saved_model.predict_signature_def
    with tf.Graph().as_default(), tf.Session() as session:
        scale = tf.Variable(float(factor))
        x = tf.placeholder(tf.float32, [None, 2], name="x")
        ids = tf.placeholder(tf.int32, [None])
        text = tf.placeholder(tf.string, [None])
        wide = tf.placeholder(tf.int64, [None])
        flag = tf.placeholder(tf.bool, [])
        examples = tf.placeholder(tf.string, [None])
        features = tf.parse_example(
            examples,
            {
                "v": tf.FixedLenFeature([1], tf.float32),
                "n": tf.FixedLenFeature([1], tf.int64, [0]),
                "s": tf.FixedLenFeature([2], tf.string, ["a", "b"]),
            },
        )
        value = features["v"] * scale + tf.cast(features["n"], tf.float32)
        signatures = {
            "serving_default": predict({"x": x}, {"y": x * scale}),
            "pick": predict({"ids": ids}, {"y": tf.gather([10, 20, 30], ids)}),
            "echo": predict({"s": text, "n": wide}, {"s": text, "s_bytes": text, "n": wide}),
            "total": predict({"x": x}, {"y": tf.reduce_sum(x)}),
            "flag": predict({"x": x, "f": flag}, {"y": x + 1, "f": tf.logical_not(flag)}),
            "marked_predict": predict({"inputs": examples}, {"outputs": value}),
            "regress": tf.saved_model.regression_signature_def(examples, value),
            "classify": tf.saved_model.classification_signature_def(
                examples, features["s"], tf.concat([value, -value], 1)
            ),
        }
        session.run(tf.global_variables_initializer())
        builder = tf.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


class Server:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().split()[1]
        self.port = int(self.url.split(":")[2].split("/")[0])

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def ask(self, path, body=None, headers=None, method=None, on=None):
        if not path.startswith("/"):
            path = "/v1/models/" + path
        with contextlib.nullcontext(on) if on else self.connect() as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def predict(self, on=None, **body):
        status, answer = self.ask("m:predict", body, on=on)
        assert status == 200, answer
        return answer

    def factor(self, on=None):
        return self.predict(on, instances=[[1, 0]])["predictions"][0][0]

    def states(self):
        statuses = self.ask("m")[1]["model_version_status"]
        return {int(s["version"]): (s["state"], s["status"]["error_code"]) for s in statuses}

    def metric(self, prefix):
        lines = self.ask("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def exchange(self, data):
        with self.socket() as client, client.makefile("rb") as answers:
            client.sendall(data)
            return answers.read().decode()


@contextlib.contextmanager
def serving(folder, *options, command=(BINARY,)):
    words = [*command, "--model-dir", folder, "--port=0", "--poll-ms=10", *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Folders 2 and 3 multiply by their names, and m has the first as version 1."""
    root = tmp_path_factory.mktemp("exports")
    for factor in (2, 3):
        export(root / str(factor), factor)
    shutil.copytree(root / "2", root / "m/1")
    return root


@pytest.fixture(scope="module")
def server(exports):
    with serving(f"{exports}/m/", "--max-body-bytes=100000", command=COMMAND) as running:
        yield running


@pytest.fixture
def folder(exports, tmp_path):
    return shutil.copytree(exports / "m", tmp_path / "m")


def test_status_and_metadata(server):
    assert server.url == f"http://127.0.0.1:{server.port}/v1/models/m"
    fine = {"error_code": "OK", "error_message": ""}
    status = {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": fine}]}
    assert server.ask("m") == server.ask("m/versions/1") == (200, status)
    code, metadata = server.ask("m/versions/1/metadata")
    assert code == 200
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    default = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert default["method_name"] == "tensorflow/serving/predict"
    dims = [{"size": "-1", "name": ""}, {"size": "2", "name": ""}]
    shape = {"dim": dims, "unknown_rank": False}
    assert default["inputs"] == {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}}


def test_rows_and_columns(server):
    x, y = [[1, 2.5], [-3, 0.1], [0, 5]], [[2, 5], [-6, 0.2], [0, 10]]
    assert server.predict(instances=x) == {"predictions": y}
    assert server.predict(instances=[{"x": row} for row in x]) == {"predictions": y}
    assert server.predict(inputs=x) == server.predict(inputs={"x": x}) == {"outputs": y}
    assert server.predict(inputs=[]) == {"outputs": []}
    assert server.ask("m/versions/001:predict", {"inputs": x}) == (200, {"outputs": y})
    assert server.predict(signature_name="total", inputs=[[1, 2]] * 3) == {"outputs": 9}
    answer = server.predict(signature_name="flag", inputs={"x": [[1, 2]], "f": True})
    assert answer == {"outputs": {"y": [[2, 3]], "f": False}}


def test_floats_come_back_exactly(server):
    x = np.random.default_rng(0).integers(0x1000000, 0x7E000000, (500, 2), "i4").view("f4")
    np.testing.assert_array_equal(np.float32(server.predict(inputs=x.tolist())["outputs"]), 2 * x)
    body = '{"inputs": [[NaN, Infinity], [-Infinity, 1E000000], [0E0, 2E1]]}'
    y = server.ask("m:predict", body)[1]["outputs"]
    np.testing.assert_array_equal(y, [[math.nan, math.inf], [-math.inf, 2], [0, 40]])


def test_strings_bytes_and_wide_integers(server):
    def b64(data):
        return {"b64": base64.b64encode(data).decode()}

    text, binary = 'é "NaN" \\ E\n\0', b"\xff\xfe\xfb\xef\xbe"
    rows = [{"s": text, "n": 2**63 - 1}, {"s": b64(binary), "n": -(2**63)}]
    assert server.predict(signature_name="echo", instances=rows)["predictions"] == [
        rows[0] | {"s_bytes": b64(text.encode())},
        rows[1] | {"s_bytes": b64(binary)},
    ]


def test_classify_and_regress(server):
    examples = [{"v": 1.0}, {"v": [2.5], "s": ["x", {"b64": "eQ=="}]}]
    body = {"signature_name": "regress", "context": {"n": 10}, "examples": examples}
    assert server.ask("m:regress", body) == (200, {"results": [12, 15]})
    body["signature_name"] = "marked_predict"
    assert server.ask("m:regress", body) == (200, {"results": [12, 15]})
    results = [[["a", 2], ["b", -2]], [["x", 5], ["y", -5]]]
    body = {"signature_name": "classify", "examples": examples}
    assert server.ask("m:classify", body) == (200, {"results": results})


def named(signature, **body):
    return {"signature_name": signature, **body}


MISTAKES = [
    ("m:predict", "", 400, "not JSON"),
    ("m:predict", '{"inputs": [[NaN, 2]', 400, "column 21"),
    ("m:predict", '{"inputs": [[1NaN, 2]]}', 400, "NaN or Infinity"),
    ("m:predict", '{"inputs": [[1, 2]]}\0x', 400, "byte 21 is zero"),
    ("m:predict", b'{"inputs": "\xff"}', 400, "UTF-8"),
    ("m:predict", "[" * 50000, 400, "more than 64 deep"),
    ("m:predict", "[]", 400, "must be a JSON object"),
    ("m:predict", '{"inputs": 1, "inputs": 2}', 400, "'inputs' is repeated"),
    ("m:predict", {"inputs": [], "instances": []}, 400, "either 'instances' or 'inputs'"),
    ("m:predict", {"instances": []}, 400, "'instances' is empty"),
    ("m:predict", {"instances": [[1, 2, 3]]}, 400, "'x': expected the shape [?,2], not [1,3]"),
    ("m:predict", {"instances": [[1, 2], [3]]}, 400, "both 2 and 1 items"),
    ("m:predict", {"instances": [[1, 2], 3]}, 400, "expected a list of 2"),
    ("m:predict", {"instances": [[1, None]]}, 400, "expected a number, not null"),
    ("m:predict", {"instances": [{"z": 1}]}, 400, "instance 0: there is no input 'z'"),
    ("m:predict", named("other", inputs=1), 400, "no signature 'other'; the model has 'classify'"),
    ("m:predict", named("pick", inputs=[2**31]), 400, "2147483648 does not fit in int32"),
    ("m:predict", named("pick", inputs=[1.5]), 400, "expected a whole number, not 1.5"),
    ("m:predict", named("echo", inputs={"n": [1]}), 400, "'s' is missing"),
    ("m:predict", named("echo", inputs={"n": [1], "s": [{"b64": "*"}]}), 400, "not base64"),
    ("m:predict", named("total", instances=[[1, 2]]), 400, "not a row for each"),
    ("m:classify", {"examples": [{}]}, 400, "cannot classify"),
    ("m:regress", named("regress", examples=[{"v": [1, "a"]}]), 400, "example 0: feature 'v'"),
    ("m:regress", named("regress", examples=[{"v": 1.0}], context={"v": 1.0}), 400, "context too"),
    (
        "m:regress",
        named("regress", examples=[{}] * 9999, context={"s": "a" * 9999}),
        400,
        "copies of the context",
    ),
    ("mm:predict", {}, 404, "no model 'mm'"),
    ("m/versions/2:predict", {}, 404, "version 2 is not in service"),
    ("m/versions/2", None, 404, "version 2"),
    ("m/versions/-1", None, 400, "not a version"),
    ("m:guess", {}, 404, "':guess'"),
    ("/", None, 404, "/v1/models/m"),
    ("m:predict", None, 405, "needs POST"),
]


def test_a_mistake_is_named_and_leaves_the_connection_usable(server):
    with server.connect() as connection:
        for path, body, code, cause in MISTAKES:
            status, answer = server.ask(path, body, on=connection)
            assert status == code and cause in answer["error"], (cause, answer)
            assert connection.sock is not None
        assert server.factor(connection) == 2


def test_bodies_are_limited_however_they_come(server):
    zipped = {"Content-Encoding": "gzip"}
    form = {"Content-Type": "application/x-www-form-urlencoded", "Range": "bytes=0-1"}
    for size, code in [(100_000, 200), (100_001, 413), (5_000_000, 413)]:
        body = b'{"inputs": [[1, 2]]}'.ljust(size)
        assert server.ask("m:predict", body, form)[0] == code
        assert server.ask("m:predict", iter([body[:9], body[9:]]))[0] == code
        assert server.ask("m:predict", gzip.compress(body), zipped)[0] == code
    assert server.ask("m:predict", b"not gzip", zipped)[0] == 400
    assert server.ask("m:predict", b"{}", {"Content-Encoding": "br"})[0] == 415
    assert server.ask("m", b"{}", method="PUT")[0] == 405


POST = b"POST /v1/models/m:predict HTTP/1.1\r\n"


def test_a_request_that_is_not_read_whole_ends_its_connection(server):
    following = b"GET /v1/models/m HTTP/1.1\r\n\r\n"
    for data, code in [
        (POST + b"Content-Length: 99999999999999999999999\r\n\r\n", 413),
        (POST + b"Content-Length: 100001\r\nExpect: 100-continue\r\n\r\n", 413),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"\r\n", 411),
        (POST + b"A: b\r\n" * 20000 + b"\r\n", 431),
        (b"GET /" + b"a" * 2000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"hello\r\n\r\n", 400),
    ]:
        answer = server.exchange(data + following)
        assert answer.startswith(f"HTTP/1.1 {code} "), answer
        assert "error" in json.loads(answer.partition("\r\n\r\n")[2])


def test_limits_on_time_and_connections(folder):
    with serving(folder, "--timeout-ms=50", "--batch-timeout-micros=60000000") as server:
        assert server.exchange(POST + b"Content-Length: 9\r\n\r\n{").startswith("HTTP/1.1 408 ")
        assert server.ask("m:predict", {"inputs": [[1, 2]]})[0] == 504
    with serving(folder, "--max-connections=1") as server, server.connect() as first:
        assert server.factor(first) == 2
        assert "1 connections are open already" in server.exchange(b"")


def test_a_failing_request_does_not_harm_its_batch(folder):
    def pick(index):
        return server.ask("m:predict", named("pick", instances=[index]))

    options = ["--max-batch-size=4", "--batch-timeout-micros=60000000"]
    with serving(folder, *options) as server, ThreadPoolExecutor(4) as pool:
        assert [a["predictions"] for _, a in pool.map(pick, [2, 0, 1, 0])] == [
            [30],
            [10],
            [20],
            [10],
        ]
        assert server.metric("shardloop_batch_rows_count") == 1
        *good, bad = pool.map(pick, [0, 1, 2, 77])
        assert good == [(200, {"predictions": [y]}) for y in (10, 20, 30)]
        assert bad[0] == 400 and "77" in bad[1]["error"]


def test_a_full_queue_refuses_and_the_rest_is_drained(folder):
    options = ["--max-batch-size=2", "--batch-timeout-micros=60000000", "--max-enqueued-batches=1"]
    body = b'{"inputs": [[3, 4]]}'
    with serving(folder, *options) as server, ThreadPoolExecutor(1) as pool:
        with server.socket() as late, late.makefile("rb") as answers, server.socket() as idle:
            late.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 20\r\n\r\n")
            assert answers.readline() + answers.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"

            def wait_in_the_queue():
                while (answer := server.ask("m:predict", {"inputs": [[1, 2]]}))[0] == 503:
                    pass
                return answer

            waiting = pool.submit(wait_in_the_queue)
            full = (503, {"error": "the queue is full: 1 batches are waiting"})
            eventually(lambda: server.ask("m:predict", {"inputs": [[0, 0]] * 2}) == full)

            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            late.sendall(body)
            answer = answers.read()
        assert b"Connection: close" in answer and answer.endswith(b'{"outputs":[[6.0,8.0]]}\n')
        assert waiting.result() == (200, {"outputs": [[2, 4]]})
        assert server.process.wait(30) == 0


def test_64_clients_across_a_change_of_version(folder, exports):
    together = threading.Barrier(65, timeout=30)

    def client(number):
        with server.connect() as connection:
            assert server.factor(connection) == 2
            together.wait()  # So all are served while all are connected.
            for count in range(1, 100_000):
                row = server.predict(connection, instances=[[number, count]])["predictions"][0]
                if row != [2 * number, 2 * count]:
                    assert row == [3 * number, 3 * count]
                    return server.factor(connection)
        return None

    with serving(folder) as server, ThreadPoolExecutor(64) as pool:
        factors = pool.map(client, range(64))
        together.wait()
        shutil.copytree(exports / "3", folder / "10")
        assert list(factors) == [3] * 64
        assert server.states() == {10: ("AVAILABLE", "OK"), 1: ("END", "OK")}
        assert server.metric("shardloop_compiled_programs") <= 7


def test_a_broken_version_leaves_the_old_one_until_it_is_whole(folder, exports, tmp_path):
    data = "variables/variables.data-00000-of-00001"
    (shutil.copytree(exports / "3", tmp_path / "half") / data).write_bytes(b"")
    shutil.copytree(exports / "3", folder / "9.tmp1")
    with serving(folder) as server:
        (tmp_path / "half").rename(folder / "2")
        eventually(lambda: server.states().get(2) == ("END", "DATA_LOSS"))
        assert server.factor() == 2
        with serving(folder) as second:
            assert second.factor() == 2
        shutil.copy(exports / "3" / data, folder / "2" / data)
        eventually(lambda: server.factor() == 3)
        shutil.rmtree(folder / "2")
        eventually(lambda: server.factor() == 2)
        shutil.rmtree(folder)
        assert server.factor() == 2


def test_metrics_escape_their_labels(exports):
    with serving(exports / "3", '--model-name=a"b\\c') as server:
        assert server.ask("a%22b%5Cc:predict", {"inputs": [[1, 2]] * 3})[0] == 200
        lines = server.ask("/monitoring/prometheus/metrics")[1].splitlines()
    model = r'model="a\"b\\c"'
    assert {
        f'shardloop_requests_total{{{model},method="predict",code="200"}} 1',
        f'shardloop_request_seconds_bucket{{{model},method="predict",le="+Inf"}} 1',
        f'shardloop_batch_rows_bucket{{{model},signature="serving_default",le="2"}} 0',
        f'shardloop_batch_rows_bucket{{{model},signature="serving_default",le="4"}} 1',
        f"shardloop_model_version{{{model}}} 1",
    } <= set(lines)


def test_a_server_that_cannot_start_says_why(server, folder, tmp_path):
    (tmp_path / "broken/1").mkdir(parents=True)
    for options, code, cause in [
        (["--model-dir="], 2, "give the model's folder"),
        (["--port=70000"], 2, "from 0 to 65535"),
        (["--host="], 2, "needs an address"),
        (["--allowed-batch-sizes=2,4"], 2, "ascend to max_batch_size (64)"),
        (["--colour"], 2, "no option --colour"),
        ([f"--model-dir={tmp_path}"], 1, "neither a SavedModel"),
        ([f"--model-dir={tmp_path}/broken"], 1, "version 1 does not load"),
        ([f"--port={server.port}"], 1, "Address already in use"),
    ]:
        words = [BINARY, "--model-dir", folder, "--port=0", *options]
        done = subprocess.run(words, capture_output=True, text=True, timeout=30)
        assert done.returncode == code and cause in done.stderr, done.stderr


def test_the_command_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(_core, "__file__", str(tmp_path / "_core.so"))
    with pytest.raises(SystemExit, match="apt-get install libcpp-httplib-dev"):
        cli.main(["serve"])
