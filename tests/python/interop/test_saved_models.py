"""TensorFlow computes with our exports what we do, and we with its."""

import json

import numpy as np
import pytest

from interop import models_program as program
from shardloop import _core

BOTH_WAYS = [model.__name__ for model in program.BOTH_WAYS]
ONE_WAY = [model.__name__ for model in program.ONE_WAY]
SIGNATURES = {
    name: {"inputs": inputs, "outputs": outputs}
    for names, inputs, outputs in _core.op_signatures()
    for name in names.split()
}


def close(found, wanted):
    # The two add float32 numbers of about 1 in different orders.
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def exchanged(real_tensorflow, tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    models = program.BOTH_WAYS | program.ONE_WAY
    wanted = {model.__name__: program.export(model, ours / model.__name__) for model in models}
    wanted["meta"] = program.save_for_training(ours / "meta")
    wanted["newer"] = wanted["perceptron"]
    (ours / "types.json").write_text(json.dumps(list(SIGNATURES)))
    real_tensorflow(program.__file__, ours, theirs, theirs / "results.json")
    return json.loads((theirs / "results.json").read_text()) | {"wanted": wanted, "folder": theirs}


@pytest.mark.parametrize("name", [*BOTH_WAYS, *ONE_WAY, "newer", "meta"])
def test_tensorflow_runs_our_export(exchanged, name):
    close(exchanged["loaded"][name], exchanged["wanted"][name])


@pytest.mark.parametrize("name", [*BOTH_WAYS, "keras"])
def test_we_run_its_export(exchanged, name):
    close(program.run(exchanged["folder"] / name), exchanged["exported"][name])


def test_we_train_on_from_its_meta_file(exchanged):
    close(program.train_one_step(exchanged["folder"] / "meta"), exchanged["exported"]["meta"])


def test_the_table_of_signatures_is_tensorflows(exchanged):
    assert exchanged["registry"] == SIGNATURES
