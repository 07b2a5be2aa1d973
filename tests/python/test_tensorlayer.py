"""TensorLayer's layers, and a program that was written with them for a TPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorlayer as tl

import outside
from harness import sample

PROGRAM = outside.program("tl_tpu.py")
needs_program = pytest.mark.skipif(
    not (PROGRAM.exists() and (outside.DATA / "mnist").exists()),
    reason="the program and MNIST are not beside the checkout",
)


def test_a_network_computes_and_lists_its_parts(capsys):
    data, labels = sample(3, 4, 5), np.array([0, 1, 1])
    flat = tl.layers.FlattenLayer(tl.layers.InputLayer(tf.constant(data), name="in"))
    with tf.variable_scope("net"):
        hidden = tl.layers.DenseLayer(flat, act=tf.nn.relu, b_init=sample(100))
    net = tl.layers.DenseLayer(layer=hidden, n_units=2, act=tf.identity, b_init=None, name="out")
    cost = tl.cost.cross_entropy(net.outputs, labels, "cost")

    assert [p.name for p in net.all_params] == ["net/dense/W:0", "net/dense/b:0", "out/W:0"]
    assert [t.name for t in net] == ["Const:0", "flatten:0", "net/dense/Relu:0", "out/MatMul:0"]
    assert (flat.n_units, flat.all_params, hidden.name, cost.name) == (
        20,
        [],
        "net/dense",
        "cost:0",
    )
    with tf.Session() as session:
        tl.layers.initialize_global_variables(session)
        net.print_params()
        net.print_layers()
        (w, b, v), found = net.get_all_params(), cost.eval()
    logits = np.maximum(data.reshape(3, 20) @ w + b, 0) @ v
    wanted = np.mean(np.log(np.exp(logits).sum(1)) - logits[range(3), labels])
    assert found == pytest.approx(wanted, rel=1e-5)  # Sums of 100 float32 numbers.
    assert 0.15 < abs(w).max() <= 0.2
    lines = capsys.readouterr().out.splitlines()
    assert re.match(rf".* net/dense/W:0 +\(20, 100\) +float32 +mean {w.mean():g},", lines[0])
    assert lines[3] == "[TL] 2300 parameters in all"
    assert lines[-1].split()[3:] == ["out/MatMul:0", "(3,", "2)", "float32"]


def test_dropout_is_fed_fixed_or_skipped():
    start = tl.layers.InputLayer(tf.ones([1000]))
    fed = tl.layers.DropoutLayer(start, keep=0.8, seed=1)
    fixed = tl.layers.DropoutLayer(start, keep=0.5, is_fix=True, seed=1)
    skipped = tl.layers.DropoutLayer(fed, is_train=False)
    assert (skipped.outputs, skipped.all_drop, fixed.all_drop) == (fed.outputs, fed.all_drop, {})
    with tf.Session():
        assert set(fed.outputs.eval(fed.all_drop)) == {0, 1.25}
        assert set(fed.outputs.eval(tl.utils.dict_to_one(fed.all_drop))) == {1}
        assert set(fixed.outputs.eval()) == {0, 2}


def test_faults():
    rows = tl.layers.InputLayer(tf.ones([2, 3]))
    tl.layers.DenseLayer(rows)
    with pytest.raises(ValueError, match=r"dense/W.* already exists"):
        tl.layers.DenseLayer(rows)
    with pytest.raises(AssertionError, match="rank 2"):
        tl.layers.DenseLayer(tl.layers.InputLayer(tf.ones([2, 3, 4])), name="other")
    with pytest.raises(RuntimeError, match="InputLayer"):
        tl.layers.DenseLayer(rows.outputs, name="other")
    with pytest.raises(ValueError, match="must be known"):
        tl.layers.FlattenLayer(tl.layers.InputLayer(tf.placeholder(tf.float32, [2, None])))
    with pytest.raises(ValueError, match="needs a name"):
        tl.cost.cross_entropy(rows.outputs, [0, 1])


def launch(program):
    command = [Path(sys.executable).with_name("shardloop"), "run", program]
    environment = {**os.environ, "SHARDLOOP_DATA": str(outside.DATA)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@needs_program
def test_a_tpu_notebook_learns_mnist_unchanged():
    done = launch(PROGRAM)
    assert done.returncode == 0, done.stderr
    accuracies = [float(x) for x in re.findall(r"^\[np\.float32\((.*)\)\]$", done.stdout, re.M)]
    assert len(accuracies) == 30 * 59
    assert np.mean(accuracies[-59:]) > 0.9


@needs_program
def test_the_notebook_without_its_repair_stops_where_python_would(tmp_path):
    lines = [line for line in PROGRAM.read_text().splitlines(True) if "# repair" not in line]
    (tmp_path / "original.py").write_text("".join(lines))
    done = launch(tmp_path / "original.py")
    assert done.returncode == 1
    first_use = lines.index("    network.print_params()\n") + 1
    assert f'original.py", line {first_use}, in <module>' in done.stderr
    assert done.stderr.endswith("NameError: name 'network' is not defined\n")
