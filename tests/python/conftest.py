"""Every test gets TensorFlow 1's dialect and a new default graph."""

import signal

import pytest

import shardloop
from processes import Loopback, Namespaces

shardloop.install(tf=1)
# A shell starts a background job with Ctrl-C ignored, and tests that send one would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def new_graph():
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def eager(new_graph, monkeypatch):
    """TensorFlow 2's behaviour, with no graph open. Use it with `tensorflow.compat.v2`."""
    from shardloop.settings import settings
    from shardloop.tf.framework.defaults import stacks

    before = vars(settings).copy()
    monkeypatch.setattr(stacks, "graphs", [])
    settings.use_v2_behavior(True)
    yield
    import tensorflow.compat.v2 as tf

    tf.random.set_seed(None)
    vars(settings).update(before)


@pytest.fixture
def loopback(tmp_path):
    """Starts real processes on this machine, and kills all that are left."""
    with Loopback(tmp_path) as network:
        yield network


@pytest.fixture
def namespaces(tmp_path):
    """The same, with a network namespace for each task."""
    with Namespaces(tmp_path) as network:
        yield network


@pytest.fixture(params=["loopback", "namespaces"])
def network(request):
    return request.getfixturevalue(request.param)
