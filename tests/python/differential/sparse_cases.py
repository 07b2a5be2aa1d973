"""Sparse tensors, and the embeddings that they look up."""

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, Fed, raised, sample, unequal_seeds

cases = Cases()

INDICES = [[0, 1], [0, 3], [2, 0], [2, 1], [2, 3]]
VALUES = sample(5)


def matrix(values=VALUES):
    return tf.SparseTensor(INDICES, values, [4, 4])


def shuffled(values=VALUES):
    return tf.SparseTensor(INDICES[::-1], values, [4, 4])


def other(values):
    return tf.SparseTensor([[0, 1], [1, 1], [3, 2]], values, [4, 4])


def shapeless(results):
    return [tf.placeholder_with_default(x, None) for x in tf.nest.flatten(results, True)]


def on(name, function, *arrays, gradient=True, values=VALUES):
    """`function` takes the values of a matrix, then `arrays`, with shapes known and then unknown.

    In the second case each side infers some sizes that the other does not, so none are compared.
    """

    def apply(feeds, known):
        given = [np.asarray(array) for array in (values, *arrays)]
        xs = [tf.placeholder(x.dtype, x.shape if known else [None] * x.ndim) for x in given]
        feeds.update(zip(xs, given, strict=True))
        results = tf.nest.flatten(function(*xs), expand_composites=True)
        ys = [y for y in results if y.dtype.is_floating]
        grads = tf.gradients(ys, xs, [unequal_seeds(y) for y in ys]) if gradient else []
        dense = [tf.convert_to_tensor(grad) for grad in grads if grad is not None]
        return results if known else shapeless(results), shapeless(dense)

    def program():
        feeds = {}
        return Fed([apply(feeds, known) for known in (True, False)], feeds)

    cases.add(name, program)


on("to_dense", lambda v, d: tf.sparse.to_dense(matrix(v), d), np.float32(3))
on("reorder", lambda v: tf.sparse.reorder(shuffled(v)))
on("reshape", lambda v: tf.sparse.reshape(matrix(v), [2, -1, 2]))
on("retain", lambda v: tf.sparse.retain(matrix(v), [True, False, True, True, False]))
on("fill_empty_rows", lambda v, d: tf.sparse.fill_empty_rows(shuffled(v), d), np.float32(3))
on("slice", lambda v: tf.sparse.slice(matrix(v), [0, 1], [3, 9]))
on("transpose", lambda v: tf.sparse.transpose(matrix(v)))
on("add", lambda v, w: tf.sparse.add(matrix(v), other(w)), sample(3, seed=1))
on("add_dense", lambda v, d: tf.sparse.add(d, matrix(v)), sample(4, 4))
on("times", lambda v, d: matrix(v) * d, sample(4, 1))
on("divided", lambda v, d: matrix(v) / d, sample(4, low=1))
on("dense_by_sparse", lambda v, a: tf.sparse.sparse_dense_matmul(a, matrix(v)), sample(3, 4))
for _axis in (0, -1):
    on(
        f"concat_{_axis}",
        lambda v, w, a=_axis: tf.sparse.concat(a, [matrix(v), other(w)]),
        sample(3),
        gradient=False,  # TensorFlow has none.
    )
for _axis in (None, 0, [-1]):
    for _keep in (False, True):
        on(
            f"sum_{_axis}_{_keep}",
            lambda v, a=_axis, k=_keep: tf.sparse.reduce_sum(matrix(v), a, k),
        )
for _a in (False, True):
    for _b in (False, True):
        on(
            f"matmul_{_a}_{_b}",
            lambda v, x, a=_a, b=_b: tf.sparse.matmul(matrix(v), x, a, b),
            sample(3, 4) if _b else sample(4, 3),
        )

IDS = np.array([3, 0, 3, 5, 1])
for _combiner in ("sum", "mean", "sqrtn"):
    for _weighted in (False, True):

        def _lookup(weights, table, combiner=_combiner, weighted=_weighted):
            weights = matrix(weights) if weighted else None
            return [
                tf.nn.embedding_lookup_sparse(table, matrix(IDS), weights, combiner=combiner),
                tf.nn.safe_embedding_lookup_sparse(table, matrix(IDS - 1), weights, combiner),
                tf.nn.safe_embedding_lookup_sparse(table, matrix(IDS - 1), weights, combiner, 2),
            ]

        on(f"embeddings_{_combiner}_{_weighted}", _lookup, sample(6, 2), values=VALUES - 0.3)


@cases
def sharded_embeddings():
    shards = [tf.constant(sample(3, 2, seed=seed)) for seed in (0, 1)]
    cube = tf.sparse.reshape(matrix(IDS), [2, 2, 4])
    return [
        tf.nn.embedding_lookup_sparse(shards, matrix(IDS), None, max_norm=1.0),
        tf2.nn.safe_embedding_lookup_sparse(shards, cube),
    ]


@cases
def fed():
    unknown = tf.sparse_placeholder(tf.float32)
    partial = tf.sparse_placeholder(tf.float32, [None, 4], "x")
    value = tf.SparseTensorValue(INDICES, VALUES, [4, 4])
    results = [tf.sparse.to_dense(unknown), tf.shape(partial), partial.shape, partial.values.name]
    return Fed(results, {unknown: value, partial: value})


@cases
def through_control_flow():
    chosen = tf.cond(tf.constant(False), matrix, lambda: other([1.0, 2, 3]))
    _, summed = tf.while_loop(
        lambda i, _: i < 2, lambda i, x: (i + 1, tf.sparse.add(x, chosen)), (0, matrix())
    )
    return tf.ensure_shape(tf.sparse.to_dense(summed), [4, 4])


cases.table(
    from_dense=lambda: [tf.sparse.from_dense(x) for x in ([[0, 2], [3, 0]], ["", "a"], [True])],
    strings=lambda: tf.sparse.to_dense(matrix(list("abcde"))),
    queries=lambda: [tf.size(matrix()), tf.cast(matrix(), tf.int32), tf.identity(matrix()).values],
    indicator=lambda: tf.sparse.to_indicator(matrix(IDS), 6),
    merged=lambda: tf.sparse.merge(matrix(IDS), matrix(), 6),
    expanded=lambda: [
        tf.sparse.to_dense(tf.sparse.expand_dims(matrix(), a)) for a in (None, 0, -2)
    ],
    reset=lambda: [tf.sparse.reset_shape(matrix(), shape).dense_shape for shape in (None, [5, 6])],
    mapped=lambda: tf2.sparse.map_values(tf.multiply, matrix(), matrix()),
    widened=lambda: tf2.sparse.concat(
        0, [matrix(), tf.SparseTensor([[0, 5]], [1.0], [1, 6])], True
    ),
    thresholded=lambda: tf.sparse.add(matrix([1, 2, 3, 4, 5]), other([-2, 1, 1]), 2),
    sparse_sum=lambda: shapeless(tf.sparse.reduce_sum_sparse(matrix(), 0)),
    old_to_dense=lambda: [tf.sparse_to_dense(i, [4], 1, -1) for i in (2, [0, 3], [[1]])],
    unchecked=lambda: tf.sparse.to_dense(shuffled(), validate_indices=False),
    out_of_order_fails=lambda: tf.sparse.to_dense(shuffled()),
    out_of_bounds_fails=lambda: tf.sparse.to_dense(tf.SparseTensor([[4]], [1], [4])),
    matmul_out_of_bounds_fails=lambda: tf.sparse.matmul(
        tf.SparseTensor([[0, 2]], [1.0], [1, 2]), tf.ones([2, 2])
    ),
    misuse=lambda: [
        raised(tf.SparseTensor, [[0]], [1, 2], [3]),
        raised(tf.SparseTensor, [[0]], [1], [3, 3]),
        raised(tf.sparse.to_dense, tf.ones([2])),
        raised(tf.sparse.reshape, matrix(), [3, -1]),
        raised(tf.nn.embedding_lookup_sparse, tf.ones([6, 2]), matrix(IDS), None, combiner="max"),
    ],
)
