"""`shardloop run`."""

import codecs
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shardloop import cli, exports
from shardloop.launcher.dialect import detect_dialect, is_tf1_only
from shardloop.launcher.source import SourceError, read_program

COMMAND = [str(Path(sys.executable).with_name("shardloop")), "run"]
TEXT = "word = 'café'\nif word:\n    size = len(word)\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def launch(*arguments, command=COMMAND, **environment):
    return subprocess.run(
        [*command, *arguments], capture_output=True, text=True, env={**os.environ, **environment}
    )


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code]})


def variables_after(file):
    names = {}
    for piece in read_program(file):
        exec(compile(piece.text, piece.name, "exec"), names)
    return {name: value for name, value in names.items() if name != "__builtins__"}


@pytest.mark.parametrize(
    "text",
    [
        "import sys, near\nprint(sys.argv, sys.path[0], __file__, __name__, sorted(globals()))",
        "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
        "import sys\nsys.exit(7)",
        "import sys\nsys.exit('why')",
        "def f():\n    return {}['key']\ntry:\n    f()\nfinally:\n    print('after')",
        "raise KeyboardInterrupt",
        "print('never')\nx = (1,\n",
        "import sys\nsys.excepthook = lambda *a: print(a[2].tb_lineno)\n1 / 0",
        "import atexit\natexit.register(lambda: print(__name__))\nprint(1 is 1)",
    ],
)
def test_a_script_behaves_as_under_python(text):
    write("some folder/near.py", "")
    arguments = [write("some folder/é.py", text), "--", "--cores", "-h", "a b"]
    ours, pythons = launch(*arguments), launch(*arguments, command=[sys.executable])
    first, _, rest = ours.stderr.partition("\n")
    assert first == "shardloop: TensorFlow 2 dialect (2.15.0), CPU back end, 8 cores"
    assert (ours.returncode, ours.stdout, rest) == (
        pythons.returncode,
        pythons.stdout,
        pythons.stderr,
    )


def test_options_choose_the_dialect_and_cores_over_a_real_tensorflow():
    write("site/tensorflow/__init__.py", "raise SystemExit('the real one')")
    script = write(
        "a.py",
        "import os, tensorflow as tf\n"
        "devices = tf.compat.v1.Session(os.environ['TPU_NAME']).list_devices()\n"
        "print(tf.__version__, hasattr(tf, 'Session'), repr(tf.TensorShape([3])[0]), len(devices))",
    )
    assert launch(script, PYTHONPATH="site").stdout == "2.15.0 False 3 10\n"
    done = launch("--cores", "2", "--tf=1", script, PYTHONPATH="site")
    assert done.stdout == "1.15.5 True Dimension(3) 4\n"
    assert done.stderr == "shardloop: TensorFlow 1 dialect (1.15.5), CPU back end, 2 cores\n"

    late = "import sys, types, shardloop; sys.modules['tensorflow'] = types; shardloop.install()"
    assert "already imported" in launch("-c", late, command=[sys.executable]).stderr


def test_importing_loads_only_what_is_used():
    code = (
        "import sys, tensorflow as tf\n"
        "print('numpy' in sys.modules)\n"
        "tf.Session().run(tf.constant(1))\n"
        "print([name for name in ('absl', 'ml_dtypes') if name in sys.modules])\n"
        "hasattr(tf, 'nothing')\n"
        "print([name for name in ('absl.logging', 'unittest', 'ssl') if name in sys.modules])"
    )
    assert launch(write("a.py", code)).stdout == "False\n[]\n[]\n"


def test_a_name_imports_the_module_that_has_it():
    code = (
        "import sys, tensorflow as tf\n"
        "tf.Session, tf.train.AdamOptimizer, tf.matmul, tf.nn.relu, tf.nn.conv2d\n"
        "print(*(name for name in sys.modules if name.startswith('shardloop.tf.')))"
    )
    loaded = {
        name.removeprefix("shardloop.tf.") for name in launch(write("a.py", code)).stdout.split()
    }
    assert {"train.optimizers", "ops.products"} <= loaded
    assert not loaded & {"keras", "contrib", "train.monitored_session", "ops.parsing", "ops.linalg"}


def test_numpy_has_its_old_aliases():
    text = """
import sys
assert "numpy" not in sys.modules
import numpy as np
from numpy import float as real
types = np.bool, np.int, real, np.object, np.str, np.float_
print(*(np.zeros(1).astype(kind).dtype.kind for kind in types))
print(np.int("3"), np.NaN, -np.Inf, np.product([2, 3]), np.asscalar(np.ones(1)))
print(np.reshape([1], newshape=(1, 1)), np.reshape([[1]], -1), np.in1d([[1, 2]], [2]))
print(np.fromstring(b"ab", np.uint8), np.fromstring("1 2", int, sep=" "))
"""
    done = launch(write("a.py", text))
    wanted = ["b i f O U f", "3 nan -inf 6 1.0", "[[1]] [1] [False  True]", "[97 98] [1 2]"]
    assert done.stdout.splitlines() == wanted, done.stderr


@pytest.mark.parametrize("code", ["int(np.ones(1))", "operator.index(np.True_)"])
def test_a_conversion_that_numpy_has_dropped_names_the_cure(code):
    done = launch(write("a.py", f"import operator, numpy as np\n{code}"))
    assert ("pip install 'numpy<2.3'" in done.stderr) == (done.returncode != 0), done.stderr


def test_ctrl_c_ends_a_program_that_is_in_a_run():
    code = (
        "import signal, threading, tensorflow as tf\n"
        # A shell's background jobs start with the signal ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "loop = tf.while_loop(lambda x: x > 0, lambda x: x * 1, [tf.constant(1.0)])\n"
        "threading.Timer(0.2, lambda: print(flush=True)).start()\n"
        "tf.Session().run(loop)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, write("a.py", code)], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1].endswith("\nKeyboardInterrupt\n")
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT


def test_a_program_can_end_while_its_daemon_threads_are_in_runs():
    code = (
        "import threading, time, tensorflow as tf\n"
        "session, one = tf.Session(), tf.constant(1.0)\n"
        "loop = tf.while_loop(lambda x: x > 0, lambda x: x * 1, [one])\n"
        "def repeat(fetch):\n"
        "    while True: session.run(fetch)\n"
        "for fetch in (one, one, loop):\n"
        "    threading.Thread(target=repeat, args=[fetch], daemon=True).start()\n"
        "time.sleep(0.1)"
    )
    done = launch(write("a.py", code))
    assert (done.returncode, done.stderr.splitlines()[1:]) == (0, [])


def test_a_notebook_runs_and_its_traceback_shows_the_cell():
    cells = [
        "!pip install x\nimport tensorflow as tf",
        "x = tf.placeholder('int32')\nprint(x.name)",
    ]
    done = launch(write("a.ipynb", notebook(*cells, "\nx.missing")))
    assert (done.returncode, done.stdout) == (1, "Placeholder:0\n")
    assert "shardloop: a.ipynb (cell 1):1: skipped `!pip install x`\n" in done.stderr
    assert 'a.ipynb (cell 3)", line 2, in <module>\n    x.missing\n' in done.stderr
    assert "launcher" not in done.stderr.replace(os.getcwd(), "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run"], "give the script"),
        (["run", "--cores", "0", "a.py"], "'0' is not a whole number from 1 to 4096"),
        (["run", "--tf", "3", "a.py"], "invalid choice"),
        (["run", "a.py"], "a.py: No such file or directory"),
        (["run", "."], "Is a directory"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, message, capsys):
    with pytest.raises(SystemExit) as caught:
        cli.main(arguments)
    assert caught.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-32"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode() + b"\x1a",
        TEXT.replace("\n", "\r").rstrip().encode(),
        b"#!/usr/bin/python\r\n# \xe9 -*- coding: cp1252 -*-\r\n" + TEXT.encode("cp1252"),
        ("# coding: utf-8\n%load_ext x\n" + TEXT).encode("utf-16"),
    ],
)
def test_a_script_reads_the_same_however_it_was_saved(data):
    assert variables_after(write("a.py", data)) == {"word": "café", "size": 4}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_so_does_a_notebook(encoding):
    old = json.dumps({"worksheets": [{"cells": [{"cell_type": "code", "input": TEXT}]}]})
    for text in (notebook(TEXT.replace("\n", "\r\n")), old):
        file = write("a.IPYNB", text.encode(encoding))
        assert variables_after(file) == {"word": "café", "size": 4}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.py", b"\n\n" + TEXT.encode("cp1252"), r"a\.py:3: byte 0xe9 is not valid in utf-8"),
        ("a.py", b"# coding: klingon\n", "coding line cannot be used"),
        ("a.py", b"x = 1\n".decode().encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("a.py", b"\x1f\x8b\x08", "compressed"),
        ("a.ipynb", notebook("x = 1")[:-5], "not valid JSON: .* line 1"),
        ("a.ipynb", "[]", "needs `cells`"),
        ("a.ipynb", '{"cells": [{"cell_type": "code", "source": 3}]}', "needs `cells`"),
        ("a.ipynb", '{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "not Python"),
    ],
)
def test_an_unreadable_file_names_the_cause(name, data, message):
    with pytest.raises(SourceError, match=message):
        read_program(write(name, data))


def test_only_lines_that_are_not_python_are_skipped():
    script = (
        "! pip install it's \\\n    more\n"
        "from __future__ import division\n"
        "del division\n"
        "text = '''\n! kept\n%kept'''\n"
        "a = (7\n%len('abcd'))\n"
        "b = (1\n!= 2)\n"
        "if a:\n    %matplotlib inline\n"
        "files = !ls (\n"
        "%time c = a + 1\n"
        "text.strip?\n??text\n"
    )
    file = write("a.py", script)
    assert variables_after(file) == {"text": "\n! kept\n%kept", "a": 3, "b": True, "c": 4}
    lines = sorted(int(notice.split(":")[1]) for notice in read_program(file)[0].notices)
    assert lines == [1, 13, 14, 15, 16, 17]


def test_cells_of_other_languages_are_skipped():
    cells = ["%%bash\nb=1", "%%time\na = 1", "  c = a\n  d = c", "%%writefile f.py\ne = 1", ""]
    assert variables_after(write("a.ipynb", notebook(*cells))) == {"a": 1, "c": 1, "d": 1}


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        (2, "import tensorflow as tf\ntf.keras.Model, tf.math.log, tf.nonsense"),
        (2, "import tensorflow as tf\ntf.compat.v1.Session()  # tf.Session\n'tf.Session'"),
        (2, "import tensorflow.compat.v1 as tf\ntf.Session"),
        (2, "from tensorflow.compat import v1\nv1.Session"),
        (2, "import tensorflow as tf\ntf = tf.compat.v1\ntf.Session"),
        (2, "import tensorflow as tf\ntf.contrib = tf.log = None"),
        (2, "import other as tf\ntf.Session"),
        (2, "import new\nimport tensorflow as tf\nnew.tf"),
        (
            2,
            "try:\n import tensorflow.compat.v1 as tf\n"
            "except ImportError:\n import tensorflow as tf\ntf.Session",
        ),
        (1, "import tensorflow\ndef f():\n  return tensorflow.train.Saver().save"),
        (1, "import tensorflow as t\nnn = t.nn\nnn.dynamic_rnn"),
        (1, "from tensorflow import placeholder"),
        (1, "import tensorflow.contrib.slim"),
        (1, "from tensorflow.examples.tutorials.mnist import input_data"),
        (1, "import tensorlayer as tl"),
        (1, "!pip install x\nimport old"),
        (1, "from package import inner"),
        (1, "import package.inner"),
        (1, "from new import *\ntf.Session"),
    ],
)
def test_the_dialect_follows_the_names_used(dialect, text):
    write("old.py", "import new, tensorflow as tf\ntf.Session")
    write("new.py", "import new, broken\nimport tensorflow as tf")
    write("broken.py", "def")
    write("package/__init__.py", "")
    write("package/inner.py", "from . import deep")
    write("package/deep.py", "import old")
    assert detect_dialect(read_program(write("a.py", text)), Path.cwd()) == dialect


def test_dialect_2_has_no_name_that_tensorflow_2_lacks():
    assert [name for name in exports.all_names(2) if is_tf1_only(name)] == []
