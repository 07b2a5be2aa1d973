"""`shardloop check`."""

import json
from pathlib import Path

import pytest

from shardloop import cli, compatibility, exports
from shardloop.launcher.check import check
from shardloop.omissions import RENAMED, reason_for

TF = "import tensorflow as tf\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture
def command(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            cli.main(["check", *arguments])
        return caught.value.code, capfd.readouterr().out.splitlines()

    return run


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        (TF + "tf.nn.relu(tf.nn.odd(1)).shape, 'tf.quoted'  # tf.remark", "tf.nn.odd"),
        ("import tensorflow.compat.v1 as t\nt.Session, t.odd.deep", "tf.compat.v1.odd.deep"),
        (TF + "tf.Session, tf.compat.v2.Session", "tf.compat.v2.Session"),
        ("from tensorflow.nn import (relu,\n odd as other)", "tf.nn.odd"),
        ("import tensorflow.contrib.odd", "tf.contrib.odd"),
        ("from tensorflow.python.ops import math_ops\nmath_ops.cast", ""),
        ("import tensorlayer as tl\ntl.layers.DenseLayer, tl.odd", "tensorlayer.odd"),
        (TF + "nn = net = tf.nn\nmath: object = tf.math\nnet.a, math.b", "tf.math.b tf.nn.a"),
        (TF + "getattr(tf.nn, 'odd'), getattr(tf, 'maybe', None), hasattr(tf, 'x')", "tf.nn.odd"),
        (TF + "tf.data.Dataset.range, tf.data.Dataset.odd", "tf.data.Dataset.odd"),
        (TF + "FLAGS = tf.flags.FLAGS\nFLAGS.mine, tf.__version__.split, tf.__name__", ""),
        (TF + "tf.mine = len\ntf.mine([])", ""),
        ("def f():\n  return tf.late\n" + TF, "tf.late"),
        ("def f():\n  global tf\n  import tensorflow as tf\ndef g():\n  tf.odd", "tf.odd"),
        (TF + "@tf.a\ndef f(tf=tf.b, *, c: tf.c):\n  tf.mine", "tf.a tf.b tf.c"),
        ("from tensorflow import nn\ndef f():\n  nn = []\n  nn.append\nnn.odd", "tf.nn.odd"),
        ("from tensorflow import nn\n[nn.mine for nn in []], lambda nn: nn.mine", ""),
        (TF + "class A(tf.a):\n  tf = 1\n  def f(self): tf.b", "tf.a tf.b"),
        ("from tensorflow.math import *\nfrom tensorflow.nn import *\nlen(log(odd))", "tf.nn.odd"),
        ("from numpy import *\nfrom tensorflow.nn import *\narange", ""),
        ("from helper import tf, nets\ntf.a, nets.b", "tf.a tf.inner tf.nn.b"),
        (TF + "x = tf.odd" + " + 1" * 900, "tf.odd"),
        # The program has another way.
        (TF + "try:\n  f = tf.old\nexcept:\n  f = tf.add\nf()", ""),
        (TF + "try:\n  f = tf.old\nexcept:\n  f = tf.add\ntf.old()", "tf.old"),
        (TF + "try:\n  tf.add(1, 2)\nexcept AttributeError:\n  tf.old(1, 2)", ""),
        (TF + "if 'old' in dir(tf):\n  def f(): tf.old()\ntf.a if hasattr(tf, 'a') else 1", ""),
        # It has none.
        (TF + "try:\n  tf.new\nexcept AttributeError:\n  tf.old", "tf.new tf.old"),
        (TF + "try:\n  tf.train_all()\nexcept Exception:\n  pass", "tf.train_all"),
        ("try:\n  import tensorflow.odd\nexcept ImportError:\n  raise SystemExit", "tf.odd"),
    ],
)
def test_finds_the_names_that_are_missing(text, missing):
    write("helper.py", TF + "nets = tf.nn\ntf.inner")
    report = check([write("a.py", text)])
    assert (sorted(report.missing()), report.faults) == (missing.split(), set())


def test_says_where_and_why_and_runs_nothing(command):
    text = "open('ran', 'w')\ntf.Session\ntf.nn.reluu\ntf.lite.Optimize\n"
    guarded = "if hasattr(tf, 'old'): tf.old"
    status, lines = command(write("a.py", TF + text + guarded))
    assert status == 1 and not Path("ran").exists()
    assert lines[0].startswith("a.py:4: no tf.nn.reluu: the nearest that it has: tf.nn.relu")
    assert lines[1].startswith("a.py:5: no tf.lite.Optimize: it is left out. Converting")
    assert lines[2:] == [
        "a.py:6: no tf.old: optional, since the program has a fallback",
        "1 file, as TensorFlow 1: 2 names missing",
    ]


def test_the_dialect_is_that_of_run_unless_it_is_given(command):
    write("a.py", TF + "tf.placeholder")
    assert command("a.py") == (0, ["1 file, as TensorFlow 1: no name missing"])
    status, lines = command("--tf", "2", "a.py")
    assert status == 1 and "Write tf.compat.v1.placeholder, or run with --tf 1" in lines[0]


def test_a_module_has_the_dialect_of_the_program_that_imports_it(command):
    write("p/old.py", TF + "import a\ntf.Session")
    write("p/a.py", TF + "tf.optimizers")
    write("p/sub/new.py", TF + "tf.optimizers")
    for skipped in ("p/.ipynb_checkpoints/a.py", "p/env/pyvenv.cfg", "p/env/a.py", "p/a.txt"):
        write(skipped, TF + "tf.odd")
    status, lines = command("p")
    assert status == 1 and lines[0].startswith("p/a.py:2: no tf.optimizers: that name belongs")
    assert lines[1:] == ["3 files, as TensorFlow 1 and 2: 1 name missing"]


def test_reads_a_notebook_as_run_does(command):
    cells = ["!pip install x\n" + TF, "%%bash\ntf.shell", *["\n%time tf.odd()"] * 8]
    book = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    status, lines = command(write("a.ipynb", json.dumps(book).encode("utf-16")))
    places = [line.partition(": no tf.odd")[0] for line in lines[:-1]]
    assert (status, places) == (1, [f"a.ipynb (cell {n}):2" for n in range(3, 11)])


def test_what_cannot_be_read_is_no_success(command):
    write("p/a.py", TF + "print 'two'")
    write("p/b.py", b"# \xe9")
    write("p/c.py", TF + "tf.odd")
    Path("empty").mkdir()
    status, lines = command("p", "none.py", "empty")
    assert status == 2 and lines[0].startswith("p/c.py:2: no tf.odd")
    assert lines[1].startswith("not checked: p/a.py:2: it is not valid Python 3: Missing paren")
    assert lines[-1].endswith("1 name missing in what could be read")
    assert [line.split(": ")[1] for line in lines[1:-1]] == [
        "p/a.py:2",
        "p/b.py:1",
        "cannot open none.py",
        "empty holds no .py or .ipynb file",
    ]


def test_the_compatibility_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "compatibility.md"
    is_current = page.read_text() == compatibility.page()
    assert is_current, "run: python -m shardloop.compatibility > docs/compatibility.md"


def test_no_name_is_both_present_and_left_out():
    assert [name for d in (1, 2) for name in exports.all_names(d) if reason_for(name)] == []


def test_a_name_from_before_tensorflow_1_gets_its_successor(command):
    _, lines = command(write("a.py", TF + "tf.Session, tf.mul, tf.xyzzy"))
    assert lines[0] == "a.py:2: no tf.mul: TensorFlow 1.0 renamed it to tf.multiply"
    assert lines[1].startswith("a.py:2: no tf.xyzzy: it has nothing of a similar name")
    assert set(RENAMED.values()) <= exports.all_names(1).keys() - RENAMED.keys()
