"""Keras 2.15 reads Shardloop's weights and models, and the reverse."""

import runpy
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("keras_program.py")


def test_each_reads_the_others_files(eager, real_tensorflow, tmp_path_factory):
    pytest.importorskip("h5py")
    program = runpy.run_path(str(PROGRAM))
    ours, theirs = map(tmp_path_factory.mktemp, ("ours", "theirs"))
    program["write"](ours)
    real_tensorflow(PROGRAM, ours, theirs)
    for case in program["CASES"]:
        program["check"](theirs, *case)
