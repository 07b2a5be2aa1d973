"""TensorArray, the loops over rows, callbacks and matrix products."""

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, sample

cases = Cases()
rows, other = sample(4, 3), sample(4, 3, seed=1)

cases.op("map", lambda x: tf.map_fn(lambda row: row * row[0], x), rows)
cases.op(
    "map_nested",
    lambda x, y: tf.map_fn(
        lambda pair: {"a": pair[0] * pair[1], "b": pair[0][0] > 0},
        (x, y),
        {"a": tf.float32, "b": tf.bool},
    ),
    rows,
    other,
)
cases.op("map_twice", lambda x: tf.map_fn(lambda r: tf.map_fn(lambda v: v * v * r[1], r), x), rows)
cases.op("map_captures", lambda x, w: tf.map_fn(lambda r: r * w, x), rows, sample(3))
cases.op("scan", lambda x: tf.scan(lambda a, row: a * row, x), rows)
cases.op(
    "scan_reversed",
    lambda x, start: tf.scan(lambda a, row: a * 0.5 + row, x, start, reverse=True),
    rows,
    sample(3),
)
cases.op(
    "scan_nested",
    lambda x: tf.scan(lambda a, row: (a[1], a[0] + row[0]), x, (1.0, 2.0)),
    rows,
)
cases.op("foldl", lambda x: tf.foldl(lambda a, row: a * 0.5 + row * a, x), rows)
cases.op("foldr", lambda x, y: tf.foldr(lambda a, row: a * 0.5 - row, x, y), rows, sample(3))


def filled(x, **options):
    source = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    return tf.while_loop(
        lambda i, _: i < 4,
        lambda i, array: (i + 1, array.write(i, source.read(i) * source.read(3 - i))),
        [0, tf.TensorArray(tf.float32, **options)],
    )[1]


def ragged(x):
    array = tf.TensorArray(tf.float32, 2, infer_shape=False)
    return array.write(1, x[:1]).write(0, x[1:] * 2)


def scattered(x):
    return tf.TensorArray(tf.float32, 4).scatter([3, 1, 0, 2], x)


def grown(x):
    array = filled(x, size=0, dynamic_size=True)
    return array.stack(), array.size()


def parts(x):
    array = tf.TensorArray(tf.float32, 3, infer_shape=False).split(x, [1, 0, 3])
    return array.read(0), array.read(2)


cases.op("array_in_loop", lambda x: filled(x, size=4).stack(), rows)
cases.op("array_grows", grown, rows)
cases.op(
    "array_gather", lambda x: scattered(x).gather(tf.placeholder_with_default([2, 3], [None])), rows
)
cases.op("array_ragged_read", lambda x: ragged(x).read(1), rows)
cases.op("array_ragged_concat", lambda x: ragged(x).concat(), rows)
cases.op("array_split", parts, rows)
cases.table(
    array_of_strings=lambda: tf.TensorArray(tf.string, 2).write(0, "a").write(1, "bc").stack(),
    array_empty=lambda: tf.TensorArray(tf.int32, 0, element_shape=[2]).stack(),
    array_unwritten=lambda: tf.TensorArray(tf.int32, 2, element_shape=[2]).write(1, [1, 2]).stack(),
    array_ragged_stack_fails=lambda: ragged(tf.constant(rows)).stack(),
    array_other_shape_fails=lambda: tf.TensorArray(tf.int32, 2).write(0, [1]).write(1, [1, 2]),
    array_write_past_end_fails=lambda: tf.TensorArray(tf.int32, 1).write(1, 5).stack(),
    array_read_past_end_fails=lambda: tf.TensorArray(tf.int32, 1).write(0, 5).read(1),
    map_of_scalar_fails=lambda: tf.map_fn(lambda x: x, tf.constant(1)),
    map_of_nothing=lambda: tf.map_fn(lambda x: x + 1, tf.constant(np.zeros((0, 2), "int32"))),
)


def raising(error):
    def function():
        raise error

    return lambda: tf.py_func(function, [], tf.float32)


cases.table(
    py_func=lambda: tf.py_func(
        lambda x, n: (x * n, x.size), [rows, np.float32(2)], ["float32", "int64"]
    ),
    py_func_strings=lambda: tf.py_func(lambda s: s + b"\0!", ["a"], tf.string),
    py_func_text=lambda: tf.py_func(
        lambda s: np.array([x.decode() * 2 for x in s]), [["e", ""]], tf.string
    ),
    py_func_without_results=lambda: tf.py_func(lambda: None, [], []),
    py_func_in_loop=lambda: tf.map_fn(lambda r: tf.py_func(np.sort, [r], tf.float32) + 1, rows),
    py_func_wrong_type_fails=lambda: tf.py_func(lambda: 1.0, [], tf.float32),
    py_func_wrong_count_fails=lambda: tf.py_func(lambda: (1, 2), [], tf.int64),
    py_func_value_error_fails=raising(ValueError("no")),
    py_func_stop_iteration_fails=raising(StopIteration()),
    py_func_key_error_fails=raising(KeyError("no")),
)

cases.op("matmul", lambda a, b: tf.matmul(a, b, transpose_b=True), rows, other)
cases.op(
    "matmul_batched",
    lambda a, b: tf.matmul(a, b, adjoint_a=True),
    sample(2, 1, 4, 2),
    sample(3, 4, 3),
)
cases.op("matmul_by_matrix", tf.matmul, sample(2, 2, 4), rows)
cases.op("matmul_integers", tf.matmul, np.arange(12).reshape(2, 2, 3), np.arange(6).reshape(3, 2))
cases.op("matvec", tf.linalg.matvec, sample(2, 4, 3), sample(3))
for equation, *shapes in [
    ("ij,jk", (2, 3), (3, 2)),
    ("bfnh,btnh->bnft", (2, 2, 2, 3), (2, 1, 2, 3)),
    ("...ij,...jk->...ik", (2, 1, 2, 3), (2, 3, 1)),
    ("ii->i", (3, 3)),
    ("ij->", (2, 3)),
    ("ab,bc,cd->ad", (2, 3), (3, 2), (2, 2)),
]:
    arrays = [sample(*shape, seed=i) for i, shape in enumerate(shapes)]
    cases.op(f"einsum {equation}", lambda *xs, e=equation: tf.einsum(e, *xs), *arrays)
cases.table(
    matmul_sizes_fails=lambda: tf.matmul(rows, other),
    matmul_vector_fails=lambda: tf.matmul(rows, sample(3)),
    matmul_types_fails=lambda: tf.matmul(tf.constant([[1]]), tf.constant([[1.0]])),
    einsum_sizes_fails=lambda: tf.einsum("ij,jk->ik", rows, other),
    einsum_equation_fails=lambda: tf.einsum("ij->k", rows),
)
