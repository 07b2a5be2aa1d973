"""Replicas of several cores."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.contrib import tpu
from tensorflow.python.tpu import tpu_feed


@pytest.fixture
def pairs():
    """Four replicas, each on the two cores of a chip."""
    with tf.Session() as session:
        return tpu.device_assignment(session.run(tpu.initialize_system()), [1, 1, 1, 2], None, 4)


def test_an_assignment_names_each_replicas_cores(pairs):
    assert (pairs.num_replicas, pairs.num_cores_per_replica) == (4, 2)
    assert [pairs.tpu_ordinal(replica, 1) for replica in range(4)] == [1, 3, 5, 7]
    assert pairs.coordinates(3, 1) == (1, 1, 0, 1)
    assert pairs.lookup_replicas(0, 1) == [0, 1, 2, 3]
    assert pairs.tpu_device(1, 0, "worker") == "/job:worker/task:0/device:TPU:2"
    assert pairs.host_device() == "/task:0/device:CPU:0"
    with pytest.raises(ValueError, match="requested 5 replicas"):
        tf.tpu.experimental.DeviceAssignment.build(pairs.topology, [1, 1, 1, 2], num_replicas=5)
    with pytest.raises(ValueError, match="4 entries"):
        tpu.shard(lambda: tf.constant(1), num_shards=2, device_assignment=pairs)


def test_a_replica_uses_the_queues_of_its_first_core(pairs):
    batches = np.arange(4 * 2 * 5, dtype=np.float32).reshape(4, 2, 5)
    infeed = tpu_feed._PartitionedInfeedQueue(1, pairs, 0, [[1, 2]])
    sends = infeed.generate_enqueue_ops([[batch] for batch in batches])

    def step(x):
        return tpu.outfeed_enqueue(tf.reduce_sum(x * x, axis=1))

    work = tpu.shard(step, num_shards=4, infeed_queue=infeed, device_assignment=pairs)
    sums = [tpu.outfeed_dequeue(tf.float32, [2], core) for core in (0, 2, 4, 6)]
    with tf.Session() as session:
        session.run(sends)
        session.run(work)
        np.testing.assert_array_equal(session.run(sums), (batches**2).sum(axis=2))


def test_an_assignment_must_fit_the_session(pairs):
    beyond = tpu.Topology(
        mesh_shape=[9, 1, 1, 1], device_coordinates=[[[x, 0, 0, 0] for x in range(9)]]
    )
    last = tpu.DeviceAssignment(beyond, [[[8, 0, 0, 0]]])
    work = tpu.rewrite(lambda: tf.constant(1), device_assignment=last)
    with tf.Session() as session, pytest.raises(tf.errors.InvalidArgumentError, match="core 8"):
        session.run(work)
    twice = tpu.DeviceAssignment(pairs.topology, [[[0, 0, 0, 0]]] * 2)
    with pytest.raises(ValueError, match="assigned twice"):
        tpu.replicate(lambda: tf.constant(1), [[], []], device_assignment=twice)
