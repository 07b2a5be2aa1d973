"""`shardloop run --profile`. tests/runtime/profile_test.cpp checks what is counted."""

import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from processes import SHARDLOOP

GRAPH = """\
import numpy as np
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
x = tf.placeholder(tf.float32, [None, 300])
y = tf.matmul(x, tf.get_variable("w", [300, 200]), name="mine")
z = tf.py_func(lambda a: a, [y], tf.float32, name="callback")
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(3):
        session.run(z, {x: np.ones((400, 300))})
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, trace="trace.json", script="train.py", **environment):
    Path(script).write_text(text)
    command = [*SHARDLOOP, "run", "--profile", trace, script]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def read(path="trace.json"):
    return json.loads(Path(path).read_text())


def rows_of(kernel, path="trace.json"):
    return [row for row in read(path)["otherData"]["rows"] if row["kernel"].startswith(kernel)]


def test_tables_and_trace_name_the_users_ops():
    done = run(GRAPH, script='a "quoted" é.py')
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    op = r"mine (a \"quoted\" é.py:5)"
    assert f"matmul{{nn}}  {op}  [400,300] [300,200] -> [400,200]" in done.stderr
    assert "GFLOP/s" in done.stderr
    [product] = rows_of("matmul")
    assert (product["op"], product["calls"]) == (op, 3)
    assert product["flops"] == 3 * 2 * 400 * 300 * 200
    assert product["bytes"] == 3 * 4 * (400 * 300 + 300 * 200 + 400 * 200)
    assert [(row["kind"], row["calls"]) for row in rows_of("PyFunc")] == [("host op", 3)]

    events = read()["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert [threads[e["tid"]] for e in events if e["name"] == op].count("main") == 3
    # Perfetto drops an event that overlaps another of its thread without lying inside it.
    open_until = defaultdict(list)
    for event in (e for e in events if e["ph"] == "X"):
        begin, length = round(event["ts"] * 1000), round(event["dur"] * 1000)
        ends = open_until[event["tid"]]
        ends[:] = [end for end in ends if end > begin]
        assert all(0 <= begin <= begin + length <= end for end in ends)
        ends.append(begin + length)


def test_it_covers_eager_ops_functions_and_datasets():
    done = run(
        "import tensorflow as tf\n"
        "square = tf.function(lambda x: tf.matmul(x, x, name='traced'))\n"
        "for x in tf.data.Dataset.range(4).map(lambda i: tf.fill([5, 5], tf.cast(i, 'float32'))):\n"
        "    square(tf.matmul(x, x, transpose_a=True))\n"
    )
    assert done.returncode == 0, done.stderr
    calls = {row["op"]: row["calls"] for row in rows_of("matmul")}
    assert calls == {"MatMul": 4, "traced (train.py:2)": 4}
    assert [(row["kind"], row["calls"]) for row in rows_of("next_element")] == [("host op", 5)]


def test_a_program_that_fails_moves_or_forks_is_profiled_once():
    ending = "import os, sys\nos.chdir('/')\nif os.fork() == 0: sys.exit()\nos.wait()\n1 / 0"
    done = run(GRAPH + ending)
    assert done.returncode == 1
    assert done.stderr.count("shardloop: profile") == 1
    assert done.stderr.index("ZeroDivisionError") < done.stderr.index("shardloop: profile")
    assert rows_of("matmul")[0]["calls"] == 3


def test_each_task_of_a_job_has_its_own_trace():
    config = json.dumps({"task": {"type": "worker", "index": 1}})
    assert run("", TF_CONFIG=config).returncode == 0
    assert [path.name for path in Path().glob("*.json")] == ["trace.worker-1.json"]
    assert rows_of("", "trace.worker-1.json") == []


@pytest.mark.parametrize(
    ("trace", "complaint"),
    [("no/trace.json", "no/trace.json"), ("train.py", "no name for a trace")],
)
def test_a_bad_file_is_refused_before_the_program_runs(trace, complaint):
    done = run("print('ran')", trace)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert Path("train.py").read_text() == "print('ran')"
