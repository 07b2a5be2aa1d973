"""Patterns that real programs use around `tpu.rewrite`, through TensorFlow's private modules."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.contrib.tpu.python.tpu.bfloat16 import bfloat16_scope
from tensorflow.python.client import session as session_lib
from tensorflow.python.eager import def_function
from tensorflow.python.framework import dtypes, ops
from tensorflow.python.layers import convolutional
from tensorflow.python.ops import array_ops, math_ops, special_math_ops
from tensorflow.python.tpu import tpu, tpu_feed, training_loop

from harness import sample


@contextlib.contextmanager
def started():
    with tf.Session() as session:
        session.run([tpu.initialize_system(), tf.global_variables_initializer()])
        yield session


def test_a_layers_regulariser_uses_a_value_from_the_loops_infeed():
    batches, strengths = sample(5, 2, 3, 4, 5), np.float32([1, 2, 3, 4, 5])
    queue = tpu_feed.InfeedQueue(
        tuple_types=[dtypes.float32] * 2, tuple_shapes=[batches.shape[1:], []]
    )

    def step(images, strength):
        y = convolutional.conv2d(
            images,
            filters=2,
            kernel_size=(3, 3),
            data_format="channels_first",
            kernel_regularizer=lambda w: strength * math_ops.reduce_sum(math_ops.square(w)),
        )
        loss = math_ops.reduce_mean(math_ops.square(y))
        return loss.op, tf.contrib.tpu.outfeed_enqueue([loss, tf.losses.get_regularization_loss()])

    loop = tpu.rewrite(lambda: training_loop.repeat(5, step, infeed_queue=queue))
    fed = [array_ops.placeholder(tf.float32, shape) for shape in queue.tuple_shapes]
    enqueue = queue.generate_enqueue_ops([fed])
    report = tf.contrib.tpu.outfeed_dequeue(tf.float32, [2], device_ordinal=0)
    with started() as session:
        for pair in zip(batches, strengths, strict=True):
            session.run(enqueue, dict(zip(fed, pair, strict=True)))
        session.run(loop)
        found = [session.run(report) for _ in batches]
        kernel = session.run(tf.trainable_variables("conv2d/kernel")[0])
    windows = np.lib.stride_tricks.sliding_window_view(batches, (3, 3), axis=(3, 4))
    y = np.einsum("snchwij,ijcf->snfhw", windows, kernel)
    wanted = np.stack([(y**2).mean((1, 2, 3, 4)), strengths * (kernel**2).sum()], 1)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)  # Sums of some tens of float32 terms.


@pytest.mark.parametrize(("narrow", "third"), [(False, np.float32(1 / 3)), (True, 171 / 512)])
def test_a_rewrite_under_an_optional_bfloat16_scope(narrow, third):
    def predict(images, sizes):
        x = tf.cast(images, tf.bfloat16 if narrow else tf.float32)
        y = tf.layers.conv2d(x, 1, 1, kernel_initializer=tf.constant_initializer(1 / 3))
        return tf.cast(y, tf.float32), sizes * 2

    images, sizes = tf.placeholder(tf.float32, [1, None, None, 1]), tf.constant([[1, 2, 1]])
    with bfloat16_scope() if narrow else contextlib.nullcontext():
        results = tpu.rewrite(predict, [images, sizes])
    with started() as session:
        scores, doubled = session.run(results, {images: [[[[1], [-4]]]]})
        kernel, _ = session.run(tf.global_variables())
    assert scores.ravel().tolist() == [third, -4 * third]
    assert doubled.tolist() == [[2, 4, 2]]
    assert kernel.dtype == np.float32 and kernel == np.float32(1 / 3)


def test_a_concrete_function_with_keyword_arguments_is_rewritten():
    gain = tf.get_variable("gain", initializer=10.0, use_resource=True)

    @def_function.function
    def model(x, shift, divisor):
        return (x * gain - shift) / divisor

    def on_tpu(*args, **kwargs):
        flat = [*args, *kwargs.values()]
        return tpu.rewrite(model.get_concrete_function(*flat).__call__, flat)

    x = tf.placeholder(tf.float32, [2])
    (y,) = on_tpu(x, shift=tf.constant(2.0), divisor=tf.constant(4.0))
    with started() as session:
        assert session.run(y, {x: [1, 3]}).tolist() == [2, 7]
        gain.load(6)
        assert session.run(y, {x: [1, 3]}).tolist() == [1, 4]


def test_a_session_that_starts_the_system_and_rewrites_the_ops_that_it_runs():
    class OnTpu(session_lib.Session):
        topology = None

        def run(self, fetches, feed_dict=None, options=None, run_metadata=None):
            self.topology = self.topology or super().run(tpu.initialize_system())
            mapper = session_lib._FetchMapper.for_fetch(fetches)
            moved = [
                tpu.rewrite(lambda op=item: op) if isinstance(item, ops.Operation) else item
                for item in mapper.unique_fetches()
            ]
            return super().run(mapper.build_results(moved), feed_dict, options, run_metadata)

    total = tf.get_variable("total", initializer=1, use_resource=True)
    amount = tf.placeholder(tf.int32, [])
    add = tf.group(total.assign_add(amount))
    with OnTpu() as session:
        session.run(tf.global_variables_initializer())
        found = session.run({"ops": (add, add), "echo": [amount * 2]}, {amount: 5})
        assert found == {"ops": (None, None), "echo": [10]}
        assert session.run(total) == 6
        assert tf.tpu.experimental.Topology(session.topology).num_tpus_per_task == 8


def test_an_einsum_inside_a_rewrite_is_among_the_graphs_operations():
    a, b = np.arange(12.0).reshape(2, 2, 3), np.arange(6.0).reshape(3, 2)
    with ops.Graph().as_default() as graph:
        (y,) = tpu.rewrite(lambda: special_math_ops.einsum("abc,cd->abd", a, b))
        assert [op.type for op in graph.get_operations()].count("Einsum") == 1
        with started() as session:
            np.testing.assert_array_equal(session.run(y), a @ b)


def test_a_function_that_rewrites_a_prediction_over_outer_tensors():
    pixels = tf.placeholder(tf.uint8, [None, 2, 2, 1])
    images, sizes = tf.cast(pixels, tf.float32) / 2, tf.shape(pixels)[1:]

    def detect(images, sizes):
        peaks = tf.layers.flatten(tf.layers.max_pooling2d(images, 2, 2))
        return [peaks, tf.reduce_prod(sizes)]

    # Exporters wrap it in a function, so that the whole prediction is one call.
    predict = tf.function(lambda: tpu.rewrite(detect, [images, sizes]))
    results = predict()
    with started() as session:
        for count in (1, 3):
            peaks, area = session.run(results, {pixels: np.arange(4 * count).reshape(-1, 2, 2, 1)})
            assert (peaks.tolist(), area) == ([[1.5], [3.5], [5.5]][:count], 4)
