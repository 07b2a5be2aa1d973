"""What a release stored opens in every later one.

`released/VERSION` has one of each file that holds something of Shardloop's own. It is never written
again. A release that changes such a file adds a folder:

    shardloop run --tf 1 tests/python/test_released.py tests/python/released/VERSION
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

RELEASES = sorted(Path(__file__).with_name("released").glob("*"))
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4

each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def model(x):
    """The ops that a file names as ours, and a reference variable."""
    steps = tf.map_fn(lambda row: row * 2, x)[:, :, None]
    weights = tf.keras.initializers.Constant(0.25)
    cell = tf.keras.layers.GRU(2, kernel_initializer=weights, recurrent_initializer=weights)
    return cell(steps) * tf.Variable(3.0, name="scale", use_resource=False)


def draw():
    tf.Variable(1.0, name="weight")
    return tf.random.uniform([], seed=1, name="draw")


def pairs(count, folder):
    numbers = tf.data.Dataset.range(count)
    return numbers.map(lambda n: (n, tf.as_string(n))).cache(str(folder / "cache"))


def store(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 3], "x")
        y = tf.identity(model(x), "y")
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, folder / "model", {"x": x}, {"y": y})
    with tf.Graph().as_default(), tf.Session() as session:
        session.run([draw(), tf.global_variables_initializer()])
        tf.train.Saver().save(session, folder / "drawn", write_meta_graph=False, write_state=False)
        session.run(pairs(2, folder).batch(9).get_single_element())


@each_release
def test_a_saved_model(folder):
    y = model(tf.constant(X))
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    with tf.Graph().as_default() as graph, tf.Session() as loaded:
        tf.saved_model.load(loaded, ["serve"], folder / "model")
        assert graph.get_operation_by_name("scale").type == "VariableV2"
        # A later release may add these numbers of about 1 in another order.
        np.testing.assert_allclose(loaded.run("y:0", {"x:0": X}), session.run(y), rtol=0, atol=1e-5)


@each_release
def test_a_checkpoint_that_counts_a_draw(folder):
    number, fresh, resumed = draw(), tf.Session(), tf.Session()
    tf.train.Saver().restore(resumed, folder / "drawn")
    assert fresh.run(number) != fresh.run(number) == resumed.run(number)


@each_release
def test_a_datasets_cache(folder):
    numbers, texts = tf.Session().run(pairs(5, folder).batch(9).get_single_element())
    assert (numbers.tolist(), texts.tolist()) == ([0, 1], [b"0", b"1"])


if __name__ == "__main__":
    store(Path(sys.argv[1]))
