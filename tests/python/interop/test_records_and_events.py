"""TensorFlow and TensorBoard read our records and events, and we read TensorFlow's."""

import json

import numpy as np

from interop import files_program


def test_each_reads_what_the_other_wrote(real_tensorflow, eager, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    files_program.write(ours)
    seen = json.loads(real_tensorflow(files_program.__file__, ours, theirs))

    assert files_program.read(theirs) == seen["theirs undecoded"]
    assert all(seen["ours"][f"records {kind}"] for kind in files_program.COMPRESSIONS)
    assert (ours / "récords ").read_bytes() == (theirs / "récords ").read_bytes()

    # The edges of equal buckets may be rounded differently, by a unit or two in the last place.
    edges = [seen[side].pop("v2 weights 7")[1][2] for side in ("ours", "theirs")]
    np.testing.assert_allclose(
        *(np.frombuffer(bytes.fromhex(text)) for text in edges), atol=1e-15, rtol=0
    )
    assert seen["ours"] == seen["theirs"]

    curve = [[1, 0.25], [2, 0.5]]
    assert seen["tensorboard"] == {"accumulator": curve, "loss": curve, "train/the loss": curve}
