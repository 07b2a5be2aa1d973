"""The `tpu.rewrite` family. TensorFlow cannot run it without a TPU, so there are no records."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.contrib import tpu


def run(fetches, feeds=None):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return tf.nest.map_structure(lambda x: np.asarray(x).tolist(), session.run(fetches, feeds))


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("rewrite", "tpu compat.v1.tpu contrib.tpu.python.tpu.tpu python.tpu.tpu"),
        ("repeat", "contrib.tpu.python.tpu.training_loop python.tpu.training_loop"),
        ("InfeedQueue", "contrib.tpu.python.tpu.tpu_feed python.tpu.tpu_feed"),
        (
            "CrossShardOptimizer",
            "tpu contrib.tpu.python.tpu.tpu_optimizer python.tpu.tpu_optimizer",
        ),
        ("bfloat16_scope", "tpu contrib.tpu.python.tpu.bfloat16 python.tpu.bfloat16"),
        ("cross_replica_sum", "tpu contrib.tpu.python.ops.tpu_ops python.tpu.ops.tpu_ops"),
        ("Topology", "tpu.experimental python.tpu.topology"),
    ],
)
def test_one_object_answers_to_every_spelling(name, modules):
    for module in modules.split():
        assert getattr(importlib.import_module(f"tensorflow.{module}"), name) is getattr(tpu, name)


def test_the_form_of_a_result():
    x = tf.constant(2)
    assert run(tpu.rewrite(lambda a: a + 1, [x])) == [3]
    assert run(tpu.rewrite(lambda a, b: (a, b, tf.no_op()), [x, 1.5])) == [2, 1.5]
    assert run(tpu.rewrite(lambda d: {"k": [d["a"], x]}, [{"a": 7}])) == {"k": [7, 2]}
    assert run(tpu.replicate(lambda a: a * x, [[1], [2]])) == [[2], [4]]
    assert tpu.rewrite(lambda a: (None, x), [None])[0] is None
    for computation in (tf.no_op, lambda: None, lambda: [tf.no_op(), tf.no_op()]):
        assert isinstance(tpu.rewrite(computation), tf.Operation)
        assert [type(op) for op in tpu.shard(computation, num_shards=2)] == [tf.Operation]


def test_mistakes_in_a_computation():
    x = tf.constant(1.0)
    with pytest.raises(ValueError, match="followed by"):
        tpu.rewrite(lambda: (tf.no_op(), x))
    with pytest.raises(ValueError, match="nested"):
        tpu.rewrite(lambda: {"op": tf.no_op()})
    with pytest.raises(TypeError, match="cannot be called"):
        tpu.rewrite(lambda a, b: a, [x])
    with pytest.raises(TypeError, match="list"):
        tpu.rewrite(lambda a: a, x)
    with pytest.raises(ValueError, match="nest"):
        tpu.rewrite(lambda: tpu.rewrite(lambda: x))
    with pytest.raises(ValueError, match="replica 1"):
        tpu.replicate(lambda a: a, [[1], [1.0]])
    with pytest.raises(TypeError, match="device_assignment"):
        tpu.rewrite(lambda: x, device_assignment=object())
    reference = tf.Variable(1.0)
    with pytest.raises(NotImplementedError, match="reference variable"):
        tpu.rewrite(lambda: reference + 1)
    with pytest.raises(ValueError, match="initial value"):
        tpu.rewrite(lambda: tf.get_variable("v", initializer=x + 1))


def test_inner_tensors_are_listed_but_out_of_reach():
    tpu.rewrite(lambda: tf.add(1, 2, name="inner"))
    inner = tf.get_default_graph().get_tensor_by_name("inner:0")
    with pytest.raises(ValueError, match="not fetchable"):
        run(inner)


def test_an_outer_op_can_be_rewritten():
    count = tf.Variable(0)
    bump = count.assign_add(1).op
    with tf.Session() as session:
        session.run(count.initializer)
        session.run(tpu.rewrite(lambda: bump))
        assert session.run(count) == 1


def test_shard_splits_and_joins():
    x = np.arange(8, dtype="int32").reshape(2, 4)

    def both(part):
        return part, tf.reduce_sum(part)

    assert run(tpu.batch_parallel(both, [x], 2)) == [x.tolist(), [6, 22]]
    assert run(tpu.shard(both, [x], 2, [1], [True, False], [1, 0])) == [x.tolist(), 10]
    assert run(tpu.shard(both, [x], 2, outputs_from_all_shards=False)) == [[[0, 1, 2, 3]], 6]
    sums = tpu.shard(lambda a: tpu.cross_replica_sum(a, [[0, 3], [1, 2]]), [[1, 2, 4, 8]], 4)
    assert run(sums) == [[9, 6, 6, 9]]
    with pytest.raises(ValueError, match="positive"):
        tpu.shard(both, [x], 0)


def test_the_context_knows_the_number_of_shards():
    from tensorflow.python.tpu.tpu_function import get_tpu_context

    assert run(tpu.shard(lambda: get_tpu_context().number_of_shards, num_shards=2)) == [[2, 2]]
    assert get_tpu_context().number_of_shards is None


def test_loops():
    def loops(n):
        powers = tpu.repeat(n, lambda a, b: (a * 2, b + a), [1, 0])
        return [*powers, tpu.while_loop(lambda a: a < 100, lambda a: a * 3, [1])]

    assert run(tpu.rewrite(loops, [4])) == [16, 15, 243]
    assert isinstance(tpu.repeat(2, tf.no_op), tf.Operation)
    with pytest.raises(TypeError, match="Mismatch"):
        tpu.repeat(2, lambda a: 1.0, [1])
    with pytest.raises(TypeError, match="condition"):
        tpu.while_loop(lambda: True, lambda a: a, [1])
    with pytest.raises(ValueError, match="inside rewrite"):
        tpu.repeat(2, lambda a: [], infeed_queue=tpu.InfeedQueue(1))


def test_training_from_an_infeed_matches_one_large_batch():
    batches = np.random.RandomState(0).normal(size=(5, 16, 3)).astype("float32")
    x = tf.placeholder(tf.float32, [16, 3])
    infeed = tpu.InfeedQueue(tuple_types=[tf.float32], tuple_shapes=[x.shape])

    def step(batch):
        w = tf.get_variable("w", initializer=lambda *_, **__: np.ones(3, "float32"), shape=[3])
        loss = tf.reduce_mean(tf.square(tf.reduce_sum(batch * w, 1)))
        optimizer = tpu.CrossShardOptimizer(tf.train.MomentumOptimizer(0.1, 0.5))
        update = optimizer.minimize(loss, tf.train.get_or_create_global_step())
        assert optimizer.get_slot(w, "momentum") is optimizer.variables()[0]
        return update, tpu.outfeed_enqueue(loss)

    train = tpu.shard(lambda: tpu.repeat(5, step, infeed_queue=infeed), num_shards=8)
    enqueue = infeed.split_inputs_and_generate_enqueue_ops([x])
    reported = [tpu.outfeed_dequeue(tf.float32, [], device_ordinal=core) for core in range(8)]
    assert len(enqueue) == 8
    with ThreadPoolExecutor(1) as pool, tf.Session() as session:
        session.run([tpu.initialize_system(), tf.global_variables_initializer()])
        running = pool.submit(session.run, train)
        w, velocity = np.ones(3), 0
        for batch in batches:
            session.run(enqueue, {x: batch})
            # float32 against float64, over a few steps.
            assert np.mean(session.run(reported)) == pytest.approx(np.mean((batch @ w) ** 2), 1e-5)
            velocity = 0.5 * velocity + batch.T @ (batch @ w) / 8
            w = w - 0.1 * velocity
        running.result()
        found = session.run({v.op.name: v for v in tf.global_variables()})
    assert sorted(found) == ["global_step", "w", "w/Momentum"]
    assert found["global_step"] == 5
    assert found["w"] == pytest.approx(w, abs=1e-6)


def test_a_regulariser_can_use_what_the_infeed_gave():
    infeed = tpu.InfeedQueue(tuple_types=[tf.float32], tuple_shapes=[[]])

    def step(total, scale):
        ones = tf.ones_initializer()
        tf.get_variable("w", [2], initializer=ones, regularizer=lambda w: scale * tf.reduce_sum(w))
        return total + tf.losses.get_regularization_loss()

    total = tpu.rewrite(lambda: tpu.repeat(1, step, [0.0], infeed))
    assert run([infeed.generate_enqueue_ops([[3.0]]), total])[1] == [6]


def test_an_infeed_learns_its_shapes_from_shards_and_freezes():
    infeed = tpu.InfeedQueue(shard_dimensions=[1])
    enqueue = infeed.generate_enqueue_ops([[[[1]]], [[[2]]]], tpu_ordinal_function=lambda i: 1 - i)
    assert (infeed.tuple_shapes, infeed.number_of_shards) == ([[1, 2]], 2)
    items = tpu.replicate(lambda a, item: a + item, [[10], [20]], infeed)
    assert run([enqueue, items])[1] == [[[[12]]], [[[21]]]]
    for misuse in (
        lambda: infeed.set_number_of_shards(4),
        lambda: infeed.set_tuple_types([tf.float32]),
        lambda: infeed.generate_enqueue_ops([[[[1]]], [[[2]]]]),
        lambda: tpu.replicate(lambda item: item, [[], []], infeed),
        lambda: tpu.InfeedQueue(2, [tf.int32]),
        tpu.InfeedQueue,
        tpu.InfeedQueue(1).freeze,
    ):
        with pytest.raises(ValueError, match=r"frozen|already|length|number|freeze"):
            misuse()


def test_a_host_op_uses_the_core_that_it_is_placed_on():
    sent = []
    for core in (1, 0):
        with tf.device(f"/device:TPU:{core}"):
            sent.append(tpu.infeed_enqueue(10 + core))
    taken = tpu.shard(lambda: tpu.infeed_dequeue(tf.int32, []), num_shards=2)
    assert run([sent, taken])[1] == [[10, 11]]


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({}, 2.5),
        ({"reduction": tf.losses.Reduction.SUM}, 10),
        ({"group_assignment": [[0, 2], [1, 3]]}, 2),
    ],
)
def test_cross_shard_reductions(options, moved):
    table = tf.get_variable("table", [2], initializer=tf.zeros_initializer(), use_resource=True)
    tf.get_variable("unused", [], use_resource=True)
    optimizer = tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(1.0), **options)
    step = tpu.shard(lambda g: optimizer.minimize(tf.gather(table, [1]) * g), [[1.0, 2, 3, 4]], 4)
    with tf.control_dependencies(step):
        after = table.read_value()
    assert run(after) == [0, -moved]


def test_cross_shard_mistakes():
    sgd = tf.train.GradientDescentOptimizer(1.0)
    with pytest.raises(TypeError, match="Optimizer"):
        tpu.CrossShardOptimizer("sgd")
    with pytest.raises(ValueError, match="reduction"):
        tpu.CrossShardOptimizer(sgd, tf.losses.Reduction.NONE)
    grouped = tpu.CrossShardOptimizer(sgd, group_assignment=[[0, 0]])
    with pytest.raises(ValueError, match="groups"):
        tpu.shard(lambda: grouped.minimize(tf.get_variable("w", []) * 2), num_shards=2)


def test_bfloat16_scope_keeps_variables_wide():
    third = tf.constant_initializer(1 / 3)
    with tpu.bfloat16_scope():
        narrow = tf.get_variable("w", [], tf.bfloat16, third)
        assert isinstance(tf.get_variable("b", []), tf.Variable)
    with tf.variable_scope("a"), tpu.bfloat16_scope():
        tf.get_variable("w", [], tf.bfloat16)
    variables = tf.global_variables()
    assert [v.op.name for v in variables] == ["w", "b", "a//w"]
    assert {v.dtype.base_dtype for v in variables} == {tf.float32}
    assert run([tf.cast(narrow, tf.float32), variables[0]]) == [171 / 512, np.float32(1 / 3)]


def test_the_topology_describes_the_cores():
    with tf.Session() as session:
        serialized = session.run(tpu.initialize_system())
        session.run(tpu.shutdown_system())
    topology = tpu.Topology(serialized)
    assert topology.mesh_shape.tolist() == [2, 2, 1, 2]
    assert topology.device_coordinates.shape == (1, 8, 4)
    assert topology.tpu_device_ordinal_at_coordinates([0, 1, 0, 1]) == 5
    again = tpu.Topology(None, topology.mesh_shape, topology.device_coordinates)
    assert again.serialized() == serialized
    with pytest.raises(ValueError, match="not a serialised topology"):
        tpu.Topology(serialized[:-1])
