"""Making, shaping, cutting, joining, indexing and sorting tensors."""

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, Fed, raised

cases = Cases()


def counting(*shape):
    """Short in the records, and each element shows where it came from."""
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


V, X, CUBE, IMAGE = counting(3), counting(2, 3), counting(2, 2, 2), counting(1, 2, 2, 2)
MIXED = np.float32([[3, 1, 2], [-1, 5, -1]])
MASK = np.array([[1, 0, 1], [0, 0, 1]], bool)
Shape = tf.TensorShape

# Constants.

cases.op("filled_like", lambda x: [tf.zeros_like(x), tf.ones_like(x, tf.int32)], V, gradient=False)
cases.op("filled_to_a_fed_shape", lambda s: [tf.zeros(s), tf.ones(s, tf.bool)], np.int32([1, 2]))
cases.op("fill", lambda value: tf.fill([1, 2], value), np.float32(3))
cases.op("range_to_a_fed_limit", tf.range, np.int32(3))
cases.op("linspace_of_vectors", lambda a: tf.linspace(a, 2 * a, 3, axis=-1), V[:2])
cases.op("meshgrid", lambda a, b: tf.meshgrid(a, b), V, V[:2])
cases.table(
    zeros_and_ones=lambda: [
        [
            make(shape)
            for shape in ([], 2, (1, 2), [0], Shape([2]), np.int64([2]), [tf.Dimension(1)])
        ]
        for make in (tf.zeros, tf.ones)
    ],
    zeros_of_other_types=lambda: [
        tf.zeros([1], t) for t in (tf.string, tf.bool, tf.uint8, "double")
    ],
    large_zeros=lambda: [(x := tf.zeros([50, 50])).op.type, x.shape, tf.reduce_sum(x + 1)],
    known_values=lambda: [
        tf.get_static_value(x) for x in (tf.ones([2]), tf.zeros_like(V), tf.shape(X), tf.size(X))
    ],
    newer_filled_like=lambda: [tf2.zeros_like(input=V, dtype=tf.bool), tf2.ones_like(input=[1])],
    unoptimised_filled_like=lambda: tf.zeros_like(V, optimize=False),
    fill_with_text=lambda: tf.fill([2], "a"),
    ranges=lambda: [
        tf.range(3),
        tf.range(5, 0, -2),
        tf.range(0),
        tf.range(0, 1, 0.3),
        tf.range(2, dtype=tf.float32),
        tf.range(tf.constant(2, tf.int64)),
        tf.range(tf.constant(2), dtype=tf.float64),
        tf.range(start=1, limit=3.0),
    ],
    empty_linspace=lambda: tf.linspace(0.0, 1.0, 0),
    linspace=lambda: [tf.linspace(0.1, 0.7, 4), tf.lin_space(2.0, 3.0, 1), tf.linspace(0, 1, 3)],
    meshgrid_of_three=lambda: tf.meshgrid([1], [2, 3], [4, 5], indexing="ij") + tf.meshgrid([1, 2]),
    constant_faults=lambda: [
        raised(tf.zeros, [None]),
        raised(tf.zeros, Shape([None])),
        raised(tf.zeros, [-1]),
        raised(tf.fill, [2], [1, 2]),
        raised(tf.range, 0, 3, 0),
        raised(tf.range, 3, 0),
        raised(tf.range, [3]),
        raised(tf.meshgrid, [1], indexing="yx"),
    ],
)


@cases
def known_sizes_survive_in_a_shape_list():
    x = tf.placeholder(tf.float32, [None, 3])
    sizes = [tf.shape(x)[0], x.shape[1], 1]
    return Fed([tf.ones(sizes), tf.reshape(x, sizes), tf.fill(sizes, 2), tf.zeros_like(x)], {x: X})


@cases
def arithmetic_on_known_sizes_is_known():
    x = tf.placeholder(tf.float32, [2, 3])
    rows, columns = tf.unstack(tf.shape(x))
    sizes = [rows * columns, columns - rows, columns // 2 + 1, columns % 2, tf.maximum(rows, 1)]
    filled = [tf.zeros([size]) for size in (*sizes, tf.reduce_prod(tf.shape(x)))]
    return Fed([filled, tf.ones(tf.shape(x) - 1)], {x: X})


@cases
def known_integers_can_still_be_fed():
    x = tf.constant(3)
    return Fed([x * 2, tf.reduce_prod([x, x]), tf.constant(2**31 - 1) + 1, -7 // x], {x: 5})


# Shapes.

cases.op("queries", lambda x: [tf.shape(x), tf.size(x, out_type=tf.int64), tf.rank(x)], X)
cases.op("newer_queries", lambda x: [tf2.shape(x, tf.int64), tf2.size(x), tf.shape_n([x, x[0]])], X)
cases.op("reshape", lambda x: [tf.reshape(x, [-1]), tf.reshape(x, (3, -1))], X)
cases.op("expand_dims", lambda x: [tf.expand_dims(x, [-1]), tf.expand_dims(x, dim=0)], V)
cases.op(
    "squeeze", lambda x: [tf.squeeze(x, 0), tf.squeeze(x, squeeze_dims=[-1])], V[None, :, None]
)
cases.op("broadcast_to", lambda x: tf.broadcast_to(x, [2, 3]), V)
cases.op("ensure_shape", lambda x: tf.ensure_shape(x, [3]), V)
cases.op("identity", lambda x: tf.identity(x) * tf.stop_gradient(x), V)
cases.op("identity_n", lambda x: tf.identity_n([x, tf.size(x)]), V)
cases.op("broadcast_dynamic_shape", tf.broadcast_dynamic_shape, np.int32([2, 1]), np.int32([3]))
cases.table(
    known_shapes_need_no_feed=lambda: [
        query(tf.placeholder(tf.float32, [2, 3])) for query in (tf.shape, tf.size, tf.rank)
    ],
    squeeze_everything=lambda: [tf.squeeze([[[1], [2]]]), tf2.squeeze([[1]], [])],
    reshape_to_a_scalar=lambda: tf.reshape([7], []),
    guarantee_const=lambda: tf.guarantee_const(V),
    broadcast_static_shape=lambda: [
        tf.broadcast_static_shape(Shape(a), Shape(b))
        for a, b in [([2, 1], [3]), ([None, 1], [4, None]), ([0], [1]), (None, [1])]
    ],
    shape_faults=lambda: [
        raised(tf.reshape, X, [4]),
        raised(tf.reshape, X, [2.0, 3.0]),
        raised(tf.expand_dims, X),
        raised(tf.expand_dims, X, 3),
        raised(tf.squeeze, X, 0),
        raised(tf.broadcast_to, X, [3, 3]),
        raised(tf.ensure_shape, X, [3, 2]),
        raised(tf.broadcast_static_shape, Shape([2]), Shape([3])),
    ],
)


def fed(function):
    """`function` of X, about which nothing is known while the graph is built."""
    x = tf.placeholder(tf.float32)
    return Fed(function(x), {x: X})


cases.table(
    unknown_rank=lambda: fed(
        lambda x: [
            *(tf.shape(x), tf.rank(x), tf.transpose(x), tf.matrix_transpose(x), tf.ones_like(x)),
            *(tf.concat([x, x], 1), tf.stack([x], 1), tf.unstack(x, 2), tf.gather(x, 1, axis=1)),
        ]
    ),
    reshape_in_the_run_fails=lambda: fed(lambda x: tf.reshape(x, [4])),
    ensure_shape_in_the_run_fails=lambda: fed(lambda x: tf.ensure_shape(x, [3, 2])),
    concat_in_the_run_fails=lambda: fed(lambda x: tf.concat([x, tf.zeros([1, 2])], 0)),
    split_in_the_run_fails=lambda: fed(lambda x: tf.split(x, 2, 1)),
    slice_in_the_run_fails=lambda: fed(lambda x: tf.slice(x, [0, 2], [1, 2])),
    gather_in_the_run_fails=lambda: fed(lambda x: tf.gather(x, [2])),
    gather_nd_in_the_run_fails=lambda: fed(lambda x: tf.gather_nd(x, [[0, 3]])),
    top_k_in_the_run_fails=lambda: fed(lambda x: tf.nn.top_k(x, 4)),
)

# Layout.

cases.op("transpose", lambda x: [tf.transpose(x), tf2.transpose(x, [1, 2, 0])], CUBE)
cases.op("concat", lambda x, y: [tf.concat([x, y], -1), tf.concat([x], 0)], V, V[:2])
cases.op("stack", lambda x: [tf.stack([x, -x]), tf.stack([x, [7, 8, 9]], axis=-1)], V)
cases.op("unstack", lambda x: tf.unstack(x, 3, axis=1), X)
cases.op("split", lambda x: [tf.split(x, 2), tf.split(x, [1, -1], axis=1)], X)
cases.op("slice", lambda x: tf.slice(x, [1, 1], [1, -1]), X)
cases.op("strided_slice", lambda x: tf.strided_slice(x, [0, 2], [1, 0], [1, -1], end_mask=2), X)
cases.op("strided_slice_by_ones", lambda x: tf.strided_slice(x, [1], [3]), V)
for mode in ("CONSTANT", "reflect", "SYMMETRIC"):
    cases.op(f"pad_{mode.lower()}", lambda x, mode=mode: tf.pad(x, [[2, 1]], mode), V)
cases.op("pad_with_a_value", lambda x: tf2.pad(x, [[1, 0], [0, 1]], "CONSTANT", -1), X)
cases.op("tile", lambda x: tf.tile(x, [2, 1]), X)
cases.op("repeat", lambda x: [tf.repeat(x, 2), tf.repeat(x, [2, 0, 1], axis=1)], X)
cases.op("reverse", lambda x: [tf.reverse(x, [-1]), tf.reverse_v2(x, [0, 1])], X)
cases.op("reverse_sequence", lambda x, n: tf.reverse_sequence(x, n, seq_dim=1), X, np.int64([2, 3]))
cases.op("roll", lambda x: [tf.roll(x, 1, 1), tf.roll(x, [1, -1], [0, 1])], X)
cases.op("space_to_depth", lambda x: tf.space_to_depth(x, 2), IMAGE)
cases.op("depth_to_space", lambda x: tf2.nn.depth_to_space(x, 2), IMAGE.reshape(1, 1, 1, 8))
cases.op("space_to_batch", lambda x: tf.space_to_batch(x, [[0, 0], [0, 0]], 2), IMAGE)
cases.op("space_to_batch_nd", lambda x: tf.space_to_batch_nd(x, [2], [[1, 0]]), X)
cases.op(
    "batch_to_space", lambda x: tf.batch_to_space(x, [[0, 1], [0, 0]], 2), counting(4, 1, 1, 1)
)
cases.op("batch_to_space_nd", lambda x: tf2.batch_to_space(x, [2], [[1, 0]]), X)
cases.table(
    lists_of_numbers=lambda: [
        tf.stack([1, 2]),
        tf.stack([[1], [2]], 1),
        tf.stack([]),
        tf.stack(tf.constant([1, 2])),
        tf.concat([[1], [], tf.constant([2])], 0),
        tf.concat(values=(["a"], ["b"]), axis=0),
        tf.parallel_stack([tf.constant(1), tf.constant(2)]),
        tf.unstack([1, 2]),
        tf.split([1, 2, 3], tf.constant([2, 1])),
        tf.invert_permutation([2, 0, 1]),
        tf.repeat(5, 2),
        tf.pad(["a"], [[1, 0]], constant_values="-"),
        tf2.reverse_sequence([[1, 2], [3, 4]], [2, 1], 0, 1),
    ],
    required_paddings=lambda: [
        tf.required_space_to_batch_paddings([5, 4], [2, 3], base)
        for base in (None, [[1, 1], [0, 2]])
    ],
    layout_faults=lambda: [
        raised(tf.transpose, X, [0]),
        raised(tf.concat, [X, V], 0),
        raised(tf.concat, [X, X], 2),
        raised(tf.concat, [tf.constant([1]), tf.constant([1.0])], 0),
        raised(tf.stack, [tf.constant(X), tf.constant(V)]),
        raised(tf.stack, [X, X], 3),
        raised(tf.unstack, tf.placeholder(tf.float32, [None])),
        raised(tf.unstack, X, axis=2),
        raised(tf.unstack, X, 3),
        raised(tf.split, X, 2, 1),
        raised(tf.split, X, [1, 1], 1),
        raised(tf.split, X, tf.constant(2)),
        raised(tf.pad, X, [[1, 1]]),
        raised(tf.pad, V, [[1, 1]], "WRAP"),
        raised(tf.tile, X, [2]),
        raised(tf.reverse, X, 0),
        raised(tf.repeat, X, 2, axis=2),
        raised(tf.space_to_depth, counting(1, 3, 3, 1), 2),
    ],
)

# Indexing.

IDS = np.int32([[2, 0], [1, 1]])
cases.op("gather", tf.gather, X, np.int32([1, 1, 0]))
cases.op("gather_along_an_axis", lambda x, i: tf2.gather(x, i, axis=1), X, IDS)
cases.op("gather_in_batches", lambda x, i: tf.gather(x, i, batch_dims=1), X, IDS)
cases.op("batch_gather", tf.batch_gather, X, IDS)
cases.op("gather_nd", lambda x: tf.gather_nd(x, [[1, 2], [0, 0], [1, 2]]), X)
cases.op("gather_nd_in_batches", lambda x, i: tf2.gather_nd(x, i, 1), X, IDS[..., None])
cases.op("scatter_nd", lambda x: tf.scatter_nd([[3], [0], [3]], x, [4]), V)
for name in ("update", "add", "sub", "min", "max"):
    function = getattr(tf, f"tensor_scatter_nd_{name}")
    cases.op(f"tensor_scatter_{name}", lambda x, y, f=function: f(x, [[2], [0]], y), V, V[:2] + 0.5)
cases.op("one_hot", lambda i: [tf.one_hot(i, 3), tf.one_hot(i, 2, 5, -1, 0)], np.int64([2, -1, 0]))
cases.op("where", tf.where, MASK, X, -X)
cases.op("where_by_rows", tf.where, MASK[:, 0], X, -X)
cases.op("where_with_broadcasting", tf2.where, MASK, V, np.float32(0))
cases.op("where_for_coordinates", lambda mask: [tf.where(mask), tf.where_v2(mask[0])], MASK)
cases.op("boolean_mask", tf.boolean_mask, X, MASK)
cases.op("boolean_mask_along_an_axis", lambda x, mask: tf2.boolean_mask(x, mask, 1), X, MASK[0])
cases.op("mask_in_brackets", lambda x: x[x > 1], V)
cases.op(
    "sequence_mask",
    lambda n: [tf.sequence_mask(n), tf.sequence_mask(n, 3, tf.float32)],
    np.int64([2, 0]),
)
cases.op("unique", lambda x: [tf.unique(x), tf.unique_with_counts(x, tf.int64)], IDS.ravel())
cases.op("setdiff1d", tf.setdiff1d, IDS.ravel(), np.int32([0]))
cases.op("dynamic_partition", lambda x, p: tf.dynamic_partition(x, p, 2), V, np.int32([1, 0, 1]))
cases.op("dynamic_stitch", lambda x, y: tf.dynamic_stitch([[3, 0, 1], 2], [x, y]), V, V[0])
cases.op(
    "unravel_index", lambda i: [tf.unravel_index(j, [2, 3]) for j in (i, i[0])], np.int32([5, 1])
)
cases.table(
    one_hot_types=lambda: [
        tf.one_hot([1], 2, dtype=tf.int32),
        tf.one_hot([1], 2, True, False),
        tf.one_hot(1, 2, "yes", "no"),
        tf.one_hot([1], 2, off_value=0.5),
        tf.one_hot([1], 2, 3, dtype=tf.float64),
    ],
    where_of_numbers=lambda: [tf.where([0, 3, 0]), tf2.where(MASK[0], 1, 0)],
    indexing_faults=lambda: [
        raised(tf.gather, X, [0.5]),
        raised(tf.gather, X, [0], axis=2),
        raised(tf.gather_nd, X, [[0, 0, 0]]),
        raised(tf.gather_nd, X, [0], batch_dims=1),
        raised(tf.scatter_nd, [[0]], V, [4]),
        raised(tf.one_hot, [0.5], 2),
        raised(tf.one_hot, [0], 2, 1, 0.5),
        raised(tf.one_hot, [0], 2, tf.constant(1), dtype=tf.float32),
        raised(tf.where, MASK, X),
        raised(tf.where, MASK, X, V),
        raised(tf.where, tf.constant(X), X, X),
        raised(tf.boolean_mask, X, MASK[0]),
        raised(tf.boolean_mask, X, True),
        raised(tf.sequence_mask, [1], [2]),
        raised(tf.unique, X),
    ],
    unravel_out_of_range_fails=lambda: tf.unravel_index([6], [2, 3]),
)


@cases
def gather_from_variables():
    tables = [tf.Variable(X, use_resource=resource) for resource in (False, True)]
    rows = [tf.gather(table, [1, 1]) for table in tables]
    return rows, [type(gradient).__name__ for gradient in tf.gradients(rows, tables)]


@cases
def variables_stand_for_tensors():
    results = []
    for resource in (False, True):
        v = tf.Variable(V, use_resource=resource)
        results += [tf.shape(v), tf.zeros_like(v), tf.cast(v, tf.float32), tf.stack([v, v], 1)]
        results += [tf.add_n([v]), tf.global_norm([v]), tf.unstack(v), tf.nn.moments(v, [0])]
    return results


@cases
def dimensions_stand_for_integers():
    x = tf.constant(X)
    two, three = x.shape
    return [
        *(tf.range(two), tf.one_hot(1, two), tf.sequence_mask([1], two)),
        *(tf.split(x, two), tf.unstack(x, two), tf.tile(V, x.shape[:1]), tf.nn.top_k(V, two)),
        *(tf.reshape(x, x.shape[::-1]), tf.fill(x.shape[:1], 1), tf.to_float(three)),
        tf.concat([x.shape, [1]], 0),
    ]


# Sorting.

cases.op("top_k", lambda x: tf.nn.top_k(x, 2), MIXED)
cases.op("top_k_with_a_fed_count", tf.math.top_k, MIXED[0], np.int32(2))
cases.op("sort", lambda x: [tf.sort(x), tf.sort(x, 0, "DESCENDING")], MIXED[:, :2])
cases.op("argsort", lambda x: [tf.argsort(x, stable=True), tf.argsort(x, 0, "DESCENDING")], MIXED)
cases.op(
    "in_top_k",
    lambda x, i: [tf.nn.in_top_k(x, i, 2), tf2.nn.in_top_k(i, x, 1)],
    MIXED,
    np.int64([1, 2]),
)
cases.op(
    "searchsorted",
    lambda x, y: [tf.searchsorted(x, y), tf.searchsorted(x, y, "right", tf.int64)],
    X,
    MIXED,
)
cases.table(
    sort_integers=lambda: [tf.sort([3, -1, 2]), tf.nn.top_k([1, 4, 4], index_type=tf.int64)],
    sorting_faults=lambda: [
        raised(tf.nn.top_k, X, 4),
        raised(tf.nn.top_k, 1.0),
        raised(tf.sort, X, direction="UP"),
        raised(tf.sort, X, tf.placeholder(tf.int32, [])),
        raised(tf.nn.in_top_k, X, [0], 1),
        raised(tf.searchsorted, V, V, "middle"),
    ],
    strings=lambda: [
        tf.as_string([1.5, 20], precision=1),
        tf.as_string(7, width=3, fill="0"),
        tf.strings.join([["a", "b"], "c"], "-"),
    ],
)


@cases
def names_and_types():
    x, fed = tf.constant(X), tf.placeholder(tf.float32, [None, 3])
    results = [
        *(tf.zeros([2]), tf.ones([2]), tf.zeros_like(x), tf.zeros_like(fed), tf.fill([1], 0)),
        *(tf.range(2), tf.shape(x), tf.shape(fed), tf.size(fed), tf.rank(x), tf.reshape(x, [6])),
        *(tf.expand_dims(x, 0), tf.squeeze(x), tf.transpose(x), tf.concat([x, x], 0)),
        *(tf.stack([x, x]), *tf.unstack(x), *tf.split(x, 2), *tf.split(x, [2]), tf.tile(x, [1, 1])),
        *(tf.slice(x, [0, 0], [1, 1]), tf.pad(V, [[1, 1]]), tf.pad(V, [[1, 1]], "REFLECT")),
        *(tf.gather(x, [0]), tf.gather_nd(x, [0]), tf.one_hot([0], 2), tf.where(MASK, x, x)),
        *(tf2.where(MASK, x, x), tf.where(MASK), *tf.nn.top_k(x), tf.nn.in_top_k(x, [0, 0], 1)),
        *(tf.nn.top_k(x, name="best").indices, tf.zeros([2], name="none")),
    ]
    return [f"{result.name} {result.op.type}" for result in results]


cases.op(
    "sparse_to_dense",
    lambda values, default: tf.sparse_to_dense([[0, 2], [1, 0]], [2, 3], values, default),
    np.float32([1.5, -2]),
    np.array(0.5, np.float32),
)
cases.table(
    sparse_to_dense_of_a_vector=lambda: tf.sparse_to_dense([1, 3], [5], 1.0),
    sparse_to_dense_of_a_scalar=lambda: tf.sparse_to_dense(2, [4], 7, -1),
    sparse_to_dense_unordered=lambda: tf.sparse_to_dense([3, 1], [4], [5, 6], 0, False),
    sparse_to_dense_unordered_fails=lambda: tf.sparse_to_dense([3, 1], [4], [5, 6]),
    sparse_to_dense_out_of_range_fails=lambda: tf.sparse_to_dense([[0, 3]], [2, 3], 1),
)


cases.op("search_for_nan", lambda x: tf.searchsorted(V, x, "right"), np.float32([np.nan, 2]))
cases.table(
    unequal_batches_fails=lambda: tf.gather_nd(tf.ones([3, 2]), [[0], [1]], batch_dims=1),
)
