"""TensorFlow reads our checkpoints, and we read its: in every type, in parts, and of objects."""

from pathlib import Path

import tensorflow.compat.v1 as tf

from interop import checkpoint_program as program


def test_checkpoints_in_both_directions(real_tensorflow, tmp_path, eager):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    (theirs / "names").mkdir(parents=True)
    for write in program.WRITERS:
        write(ours)
    assert real_tensorflow(Path(program.__file__), ours, theirs) == "read\n"
    for check in program.CHECKS:
        check(theirs)
    assert tf.train.list_variables(ours / "objects") == tf.train.list_variables(theirs / "objects")
    data = "names/model-3.data-00000-of-00001"
    assert (ours / data).read_bytes() == (theirs / data).read_bytes()
