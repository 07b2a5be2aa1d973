"""Element-wise mathematics, reductions, segments, matrices, clipping and assertions."""

# Lists of names read better as words.
# ruff: noqa: SIM905

import functools
import operator

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, Fed, raised, sample

cases = Cases()
X, Y, CUBE = sample(2, 3), sample(2, 3, seed=1), sample(2, 3, 2)
INTEGERS, DIVISORS = np.int32([-7, 7, 0, 6, -5]), np.int32([2, -2, 3, 3, -4])
FLAGS, OTHER_FLAGS = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -1.5])


def each(names, *args, **kwargs):
    """The results of several functions, named below `tf`."""
    return [operator.attrgetter(name)(tf)(*args, **kwargs) for name in names.split()]


def apply(name, *arrays):
    cases.op(name, operator.attrgetter(name)(tf), *arrays)


for name in """abs negative sign square reciprocal exp expm1 sin cos tan atan sinh cosh tanh asinh
        sigmoid erf erfc floor ceil rint round log_sigmoid math.reciprocal_no_nan""".split():
    apply(name, np.float32([-1.25, 0.5, 2.5]))
for name in "sqrt rsqrt log log1p asin acos atanh lgamma digamma lbeta".split():
    apply(name, np.float32([0.125, 0.5, 0.875]))
apply("acosh", np.float32([1.5, 9]))
for name in """add subtract multiply divide div truediv realdiv floordiv floor_div mod maximum
        minimum squared_difference atan2 div_no_nan math.multiply_no_nan math.xdivy""".split():
    apply(name, X[:, :1], Y[0, :2])
for name in "pow math.xlogy math.xlog1py".split():
    apply(name, np.float32([0, 0.5, 3]), np.float32([2, 1.5, 0.25]))
cases.op("polygamma", lambda x: tf.polygamma(2.0, x), np.float32([0.5, 3]))
cases.op("polyval", lambda x: tf.math.polyval([2.0, -1.0, 0.5], x), X[0])
cases.op("scalar_mul", lambda x: tf.scalar_mul(3, x), X[0])
cases.op("add_n", lambda x, y: tf.add_n([x, y, x]), X[0], Y[0])
cases.op("cast", lambda x: [tf.cast(x, t) for t in (tf.float64, tf.bfloat16, tf.int32)], X[0])

cases.table(
    integer_functions=lambda: each("abs negative sign square round bitwise.invert", INTEGERS),
    integer_arithmetic=lambda: each(
        """add subtract multiply divide div truediv floordiv truncatediv floormod truncatemod
        maximum minimum squared_difference""",
        INTEGERS,
        DIVISORS,
    ),
    comparisons=lambda: each("equal not_equal less less_equal greater greater_equal", SPECIAL, 0),
    equal_strings=lambda: each("equal not_equal", ["a", "b"], "b"),
    added_strings=lambda: [tf.add("a", "b"), "<" + tf.constant(["a", "b"]) + tf.constant(">")],
    logic=lambda: [
        tf.logical_not(FLAGS),
        each("logical_and logical_or logical_xor", FLAGS, OTHER_FLAGS),
    ],
    bits=lambda: [
        getattr(tf.bitwise, name)(INTEGERS, abs(DIVISORS))
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")
    ],
    special_values=lambda: each("is_nan is_inf is_finite log sqrt sigmoid tanh exp", SPECIAL),
    zeros_win=lambda: [
        each("div_no_nan math.multiply_no_nan", SPECIAL, 0.0),
        each("math.xdivy math.xlogy math.xlog1py", 0.0, SPECIAL),
    ],
    numbers_take_the_tensors_type=lambda: [
        tf.maximum(tf.constant(X[0]), 1),
        tf.pow(tf.constant(X[0], tf.float64), 3),
        tf.multiply(tf.constant(X[0]), np.float64(0.5)),
        tf.add(1, 2),
        tf.divide(tf.constant(7, tf.int64), 2),
    ],
    real_parts=lambda: each("real imag conj", X[0]),
    sums_of_lists=lambda: [
        tf.add_n([tf.constant(X[0])]),
        tf.accumulate_n([tf.constant(X[0])] * 2, [3], tf.float32),
    ],
    old_casts=lambda: each("to_float to_double to_bfloat16 to_int32 to_int64", [-1.7, 2.5]),
    casts_of_flags=lambda: [tf.cast(FLAGS, "float"), tf.cast(SPECIAL, tf.bool)],
    cast_to_the_same_type=lambda: tf.cast(x := tf.constant(1), tf.int32) is x,
    saturate_cast=lambda: [
        tf.saturate_cast([-3.5, 17.9, 300.0], tf.uint8),
        tf.saturate_cast(np.int64([-(2**40), 5, 2**40]), tf.int32),
        tf.saturate_cast(np.float64([1e300, -1e300]), tf.float32),
        tf.saturate_cast([-1, 256], tf.uint8),
    ],
    elementwise_faults=lambda: [
        raised(tf.add, tf.constant(1), tf.constant(1.0)),
        raised(tf.add, tf.zeros([2]), tf.zeros([3])),
        raised(tf.multiply, tf.constant(1), 0.5),
        raised(tf.log, [1]),
        raised(tf.logical_and, [1], [1]),
        raised(tf.bitwise.invert, [1.0]),
        raised(tf.add_n, []),
        raised(tf.add_n, [tf.zeros([2]), tf.zeros([3])]),
        raised(tf.accumulate_n, [tf.zeros([2])], tensor_dtype=tf.int32),
        raised(tf.scalar_mul, [1.0], tf.zeros([2])),
        raised(tf.cast, 1, "float33"),
    ],
    integer_division_by_zero_fails=lambda: tf.floordiv([1, 2], [1, 0]),
)


@cases
def in_bfloat16():
    x = tf.cast(abs(X[0]), tf.bfloat16)
    unary = "sqrt log tanh reduce_sum reduce_mean reduce_max argmax zeros_like nn.softmax nn.relu"
    return each(unary, x), each("multiply divide maximum", x, 0.3), tf.clip_by_value(x, 0.3, 0.5)


def slices():
    return tf.IndexedSlices(tf.constant(X), tf.constant([2, 2]), tf.constant([3, 3]))


@cases
def slices_stay_sparse_where_they_can():
    sparse = [tf.cast(slices(), tf.float64), tf.scalar_mul(2.0, slices())]
    return sparse, tf.multiply(slices(), 2.0), tf.add_n([slices(), tf.ones([3, 3])])


# Reductions.

for name in "sum mean prod max min logsumexp".split():
    function = getattr(tf, f"reduce_{name}")
    cases.op(f"reduce_{name}", lambda x, f=function: [f(x), f(x, -1), f(x, [0], True)], X)
for name in "variance std euclidean_norm".split():
    function = getattr(tf.math, f"reduce_{name}")
    cases.op(f"reduce_{name}", lambda x, f=function: [f(x), f(x, 1, keepdims=True)], X)
cases.op("reduce_along_fed_axes", tf.reduce_sum, CUBE, np.int32([0, 2]))
cases.op("ties_share_the_gradient", tf.reduce_max, np.float32([1, 3, 3]))
cases.op("product_with_a_zero", tf.reduce_prod, np.float32([2, 0, 3]))
for name in ("cumsum", "cumprod"):
    function = getattr(tf, name)
    cases.op(name, lambda x, f=function: [f(x), f(x, -1, exclusive=True, reverse=True)], X)


@cases
def reductions_of_unknown_rank():
    x = tf.placeholder(tf.float32)
    results = each("reduce_sum reduce_mean reduce_max reduce_logsumexp count_nonzero", x)
    return Fed([results, tf.reduce_sum(x, 1), tf.reduce_min(x, keepdims=True)], {x: X})


cases.table(
    reductions_of_flags=lambda: each("reduce_all reduce_any", np.stack([FLAGS, OTHER_FLAGS]), 0),
    reductions_of_integers=lambda: each("reduce_sum reduce_mean reduce_prod reduce_min", DIVISORS),
    reductions_of_nothing=lambda: each(
        "reduce_sum reduce_mean reduce_prod reduce_max reduce_logsumexp", tf.zeros([0])
    ),
    reduction_along_no_axes=lambda: tf.reduce_sum(X, []),
    reduction_of_a_list_of_tensors=lambda: tf.reduce_mean([tf.constant(1.0), tf.constant(2.0), 6]),
    old_reduction_arguments=lambda: each(
        "reduce_sum reduce_logsumexp count_nonzero", X, reduction_indices=[1], keep_dims=True
    ),
    large_logsumexp=lambda: tf.reduce_logsumexp([[1e3, 1e3], [-np.inf, -np.inf]], 1),
    count_nonzero=lambda: [
        tf.count_nonzero(INTEGERS),
        tf.count_nonzero(FLAGS, dtype=tf.float32),
        tf2.math.count_nonzero(["", "a"]),
        tf.nn.zero_fraction(INTEGERS),
    ],
    positions=lambda: [
        each("argmax argmin", X),
        each("argmax argmin", X, dimension=1, output_type=tf.int32),
        each("arg_max arg_min", X, -1),
        tf2.argmax(X, 1, tf.int32),
        tf.argmax([1, 3, 3]),
        tf.argmax(FLAGS),
    ],
    order=lambda: [each("is_non_decreasing is_strictly_increasing", x) for x in ([1, 1, 2], [5])],
    reduction_faults=lambda: [
        raised(tf.reduce_sum, X, 2),
        raised(tf.reduce_sum, X, 0, reduction_indices=0),
        raised(tf.reduce_sum, X, keepdims=True, keep_dims=True),
        raised(tf2.reduce_sum, X, keep_dims=True),
        raised(tf.reduce_all, tf.constant(X)),
        raised(tf.reduce_sum, FLAGS),
        raised(tf.math.reduce_variance, INTEGERS),
        raised(tf.argmax, X, 2),
        raised(tf.argmax, X, output_type=tf.float32),
    ],
)

# Segments.

ROWS = sample(4, 2)
for name in "sum mean prod min max".split():
    apply(f"segment_{name}", ROWS, np.int32([0, 0, 2, 2]))
for name in "sum mean sqrt_n prod min max".split():
    function = functools.partial(getattr(tf, f"unsorted_segment_{name}"), num_segments=2)
    cases.op(f"unsorted_segment_{name}", function, ROWS, np.int32([1, 0, -1, 1]))

cases.table(
    sparse_segments=lambda: [
        each("sparse_segment_sum sparse_segment_mean sparse_segment_sqrt_n", ROWS, *ids, **options)
        for ids in [([3, 0, 1], [0, 0, 1])]
        for options in ({}, {"num_segments": 3})
    ],
    empty_segments=lambda: each(
        "unsorted_segment_max unsorted_segment_prod unsorted_segment_mean", [1.0], [1], 2
    ),
    unsorted_ids_fails=lambda: tf.segment_sum([1.0, 2.0], [1, 0]),
    segment_out_of_range_fails=lambda: tf.unsorted_segment_sum([1.0], [2], 2),
)
cases.op(
    "bincount",
    lambda x, weights: [
        tf.bincount(x),
        tf.bincount(x, weights, minlength=6),
        tf.bincount(x, maxlength=2, dtype=tf.float32),
        tf2.math.bincount(x, binary_output=True),
    ],
    np.int32([3, 1, 3]),
    X[0],
    gradient=False,
)
cases.op(
    "histogram",
    lambda x: each("histogram_fixed_width histogram_fixed_width_bins", x, [-1.0, 1.0], 4),
    np.float32([-3, -0.5, 0.1, 0.2, 1]),
    gradient=False,
)
cases.op(
    "confusion_matrix",
    lambda x, y: [
        tf.confusion_matrix(x, y),
        tf2.math.confusion_matrix(x, y, 3, [0.5, 1, 2], tf.float32),
    ],
    np.int32([0, 1, 1]),
    np.int64([1, 1, 1]),
)
cases.table(
    negative_bin_fails=lambda: tf.bincount([1, -1]),
    class_out_of_range_fails=lambda: tf.confusion_matrix(tf.range(2) * 2 % 3, [0, 1], 2),
)

# Matrices.

SQUARE = sample(2, 2)
apply("diag", X[0, :2])
apply("diag_part", SQUARE)
for name in "matrix_diag_part trace matrix_transpose linalg.adjoint".split():
    apply(name, X)
apply("matrix_diag", X[0, :2])
apply("matrix_set_diag", X, Y[0, :2])
cases.op("cross", lambda *pair: tf.cross(*(tf.ensure_shape(x, [2, 3]) for x in pair)), X, Y)
cases.op("band_part", lambda x: [tf.matrix_band_part(x, -1, 0), tf.linalg.band_part(x, 0, 1)], X)
cases.op(
    "tensordot",
    lambda x, y: [tf.tensordot(x, y, axes) for axes in (2, [1, 1], [[0], [-2]])],
    X,
    Y,
)
cases.op("vector_norms", lambda x: [tf.norm(x, order) for order in (2, 1, np.inf, 3)], X)
cases.op(
    "matrix_norms",
    lambda x: [tf.norm(x, order, (-2, -1)) for order in ("fro", 1, np.inf)],
    X,
)
cases.op("norm_along_an_axis", lambda x: tf.norm(x, axis=1, keep_dims=True), X)
cases.op("normalize", lambda x: tf.linalg.normalize(x, 1, 0), X)
cases.op("eye_of_fed_size", tf.eye, np.int32(2))
cases.table(
    eye=lambda: [tf.eye(2), tf.eye(2, 3, [1], tf.int32), tf.eye(1, 2, dtype=tf.bool)],
    other_diagonals=lambda: [
        tf.linalg.diag([1, 2], k=1, padding_value=9),
        tf.linalg.diag([1, 2], k=-1, num_rows=3, num_cols=2),
        tf.linalg.diag_part(X, k=(0, 2)),
        tf.linalg.set_diag(X, [7, 8], k=1),
        tf.linalg.diag(tf.constant([True, True])),
    ],
    outer_product=lambda: tf.tensordot([1, 2], [3, 4], 0),
    matrix_faults=lambda: [
        raised(tf.matrix_transpose, [1, 2]),
        raised(tf.diag_part, X),
        raised(tf.tensordot, X, Y, 1),
        raised(tf.tensordot, X, Y, 3),
        raised(tf.tensordot, X, Y, [[0, 1], [0]]),
        raised(tf.norm, X, "fro"),
        raised(tf.norm, X, -1),
        raised(tf.norm, X, 3, (0, 1)),
        raised(tf.norm, X, axis=(0, 0)),
        raised(tf.eye, 2.5),
        raised(tf.cross, SQUARE, SQUARE),
    ],
)

# Clipping.

cases.op("clip_by_value", tf.clip_by_value, X, np.float32(0.2), np.float32([0.5, 0.6, 0.7]))
cases.op("clip_by_norm", lambda x: [tf.clip_by_norm(x, 1), tf.clip_by_norm(x, 0.6, [0])], X)
cases.op("clip_zeros_by_norm", lambda x: tf.clip_by_norm(x, 1.0), np.zeros(2, np.float32))
cases.op("clip_by_average_norm", lambda x: tf.clip_by_average_norm(x, 0.1), X[0])
cases.op("global_norm", lambda x, y: tf.global_norm([x, None, y]), X[0], Y[0])
cases.op("clip_by_global_norm", lambda x, y: tf.clip_by_global_norm([x, None, y], 1), X[0], Y[0])
cases.table(
    clip_within_the_limit=lambda: tf.clip_by_global_norm((X[0],), 100.0),
    clip_by_a_given_norm=lambda: tf.clip_by_global_norm([X[0]], 1.0, tf.constant(4.0)),
    clip_infinity=lambda: tf.clip_by_global_norm([[1.0, np.inf]], 1.0),
    clip_slices=lambda: [
        tf.clip_by_value(slices(), 0, 0.5),
        tf.clip_by_norm(slices(), 0.5),
        tf.clip_by_global_norm([slices()], 0.5),
    ],
    clipping_faults=lambda: [
        raised(tf.clip_by_global_norm, tf.constant(X), 1.0),
        raised(tf.global_norm, iter([X])),
        raised(tf.clip_by_value, X[0], X, 1.0),
        raised(tf.clip_by_norm, X[0], X),
    ],
)

# Assertions.

RELATIONS = "equal none_equal less less_equal greater greater_equal near"
SIGNS = "positive negative non_positive non_negative"


def outcome(check, *values, shape=None):
    """The errors of a check on constants, and on values that are fed."""

    def run(inputs, feeds):
        with tf.control_dependencies([check(*inputs)]):
            done = tf.constant(0)
        return raised(session.run, done, feeds)

    with tf.Graph().as_default(), tf.Session() as session:
        fed = [tf.placeholder(tf.float32, shape) for _ in values]
        early = raised(check, *values)
        return [
            early or run(values, {}),
            bool(early),
            run(fed, dict(zip(fed, values, strict=True))),
        ]


def assertion(name, arguments):
    check = getattr(tf, f"assert_{name}")
    cases.add(f"assert_{name}", lambda: [outcome(check, *values) for values in arguments])


for name in RELATIONS.split():
    assertion(name, [([1.0, 1.0], y) for y in (0.0, 1.0, [1.0, 2.0], 2.0)])
for name in SIGNS.split():
    assertion(name, [[-1.0], [0.0], [1.0]])

PATTERNS = [("N", "M"), ("N", "N"), (2, None), (3, None), (..., 3), ("N",)]
cases.table(
    assert_true=lambda: [outcome(lambda x: tf.Assert(x > 0, ["x:", x]), x) for x in (1.0, -1.0)],
    assert_rank=lambda: [
        outcome(functools.partial(check, rank=rank), X)
        for check in (tf.assert_rank, tf.assert_rank_at_least)
        for rank in (1, 2, 3)
    ],
    assert_rank_in=lambda: [
        outcome(functools.partial(tf.assert_rank_in, ranks=ranks), X) for ranks in ([0, 2], [1, 3])
    ],
    assert_shapes=lambda: [
        outcome(lambda x, sizes=sizes: tf.debugging.assert_shapes([(x, sizes)]), X)
        for sizes in PATTERNS
    ],
    newer_assertions=lambda: [
        raised(getattr(tf2.debugging, f"assert_{name}"), *args, message="oh")
        for name, *args in [
            ("equal", 1, 2),
            ("near", 1.0, 1.0),
            ("positive", -1),
            ("rank", 1, 1),
            ("rank_in", 1, [0]),
            ("scalar", [1]),
        ]
    ],
    static_assertions=lambda: [
        raised(tf.assert_type, X, tf.float32),
        raised(tf.assert_type, X, tf.int32),
        raised(tf.assert_integer, INTEGERS),
        raised(tf.assert_integer, X),
        raised(tf.assert_scalar, 1),
        raised(tf.assert_scalar, X),
        raised(tf.assert_rank, X, [2]),
        raised(tf.assert_rank, X, 2.0),
        raised(tf.assert_equal, tf.constant(1), tf.constant(1.0)),
        raised(tf.assert_proper_iterable, [1]),
        raised(tf.assert_proper_iterable, X),
        raised(tf.assert_same_float_dtype, [tf.constant(1)]),
        raised(tf.assert_same_float_dtype, [tf.constant(1.0)], tf.float64),
        tf.assert_same_float_dtype([tf.constant(1.0), None]),
        [tf.is_numeric_tensor(x) for x in (tf.constant(1), tf.constant("a"), 1)],
    ],
    finite_values_pass=lambda: [
        tf.check_numerics(X[0], "x"),
        tf.verify_tensor_all_finite(X[0], msg="x"),
    ],
    check_numerics_fails=lambda: tf.check_numerics([1.0, np.nan], "x"),
    assert_all_finite_fails=lambda: tf2.debugging.assert_all_finite([np.inf], "x"),
)


@cases
def names_and_types():
    x, flags = tf.constant(X), tf.constant(FLAGS)
    results = [
        *each(
            """abs negative round sigmoid log_sigmoid to_int32 reduce_sum reduce_mean argmax cumsum
            trace matrix_diag matrix_diag_part matrix_transpose math.reduce_std""",
            x,
        ),
        *each(
            """add subtract multiply divide div realdiv floordiv mod pow maximum equal div_no_nan
            squared_difference math.multiply_no_nan math.xlogy""",
            x,
            x,
        ),
        tf.logical_xor(flags, flags),
        tf.cast(x, tf.int32),
        tf.add_n([x, x]),
        tf.tensordot(x, x, 2),
        tf.global_norm([x]),
        tf.reduce_sum(x, name="total"),
        tf.reduce_sum(x, name="total"),
    ]
    checks = [tf.assert_less_equal(x, x).name.split("/")[0], tf.clip_by_value(x, 0, 1).name]
    return [f"{result.name} {result.op.type}" for result in results], checks


cases.table(
    histogram_edges=lambda: [
        tf.histogram_fixed_width([0.1, 0.2, 0.3, 0.6, 0.7], [0.0, 1.0], 10),
        tf.where(tf.histogram_fixed_width([29, 57, 58], [0, 100], 100) > 0),
        tf.histogram_fixed_width([5], [1 - 2**31, 2**31 - 1], 4),
    ],
    saturating_stored_types=lambda: [
        tf.saturate_cast(np.float16([-700, 700]), tf.int8),
        tf.saturate_cast(np.int16([-700, 700]), tf.uint8),
        tf.saturate_cast([-1e6, 1e6], tf.float16),
    ],
    real_part=lambda: tf.math.real(np.complex64([1 + 2j])),
)
