"""Every test gets TensorFlow 1's dialect and a new default graph."""

import pytest

import shardloop

shardloop.install(tf=1)


@pytest.fixture(autouse=True)
def new_graph():
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        yield graph
