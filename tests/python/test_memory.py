"""Tensors that are too large for memory."""

import os

import pytest
import tensorflow as tf

N = 2**20
SQUARE = rf"float32\[{N},{N}\]"
# Each makes 4 TiB.
MAKERS = {
    "Fill": lambda n: tf.fill([n, n], 1.0),
    "MatMul": lambda n: tf.matmul(tf.ones([n, 1]), tf.ones([1, n])),
    "Tile": lambda n: tf.tile([[1.0]], [n, n]),
    "RandomUniform": lambda n: tf.random.uniform([n, n]),
    "OneHot": lambda n: tf.one_hot(tf.range(n), n),
    "Pad": lambda n: tf.pad([[1.0]], [[0, n - 1], [0, n - 1]]),
    "ScatterNd": lambda n: tf.scatter_nd([[0, 0]], [1.0], [n, n]),
    "SparseToDense": lambda n: tf.sparse_to_dense([[0, 0]], [n, n], 1.0),
}


def exhausted(pattern):
    return pytest.raises(tf.errors.ResourceExhaustedError, match=pattern)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_session_names_the_op_and_size_and_goes_on(kind, is_fed):
    n = tf.placeholder(tf.int32, []) if is_fed else tf.constant(N)
    with tf.name_scope("large"):
        large = MAKERS[kind](n)
    with tf.Session() as session:
        with exhausted(r"large/.*\(test_memory.py:\d+\).* 4.0 TiB"):
            session.run(large, {n: N} if is_fed else {})
        assert session.run(large if is_fed else n + 1, {n: 2}).size == (4 if is_fed else 1)


@pytest.mark.parametrize("kind", MAKERS)
def test_so_does_an_eager_op(kind, eager):
    with exhausted(f"{kind}: .* 4.0 TiB"):
        MAKERS[kind](N)
    assert MAKERS[kind](2).shape == (2, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.zeros([N, N]),
        lambda: tf.constant(1.0, shape=[N, N]),
        lambda: tf.get_variable("table", [N, N]).initializer,
    ],
)
@pytest.mark.parametrize("eagerly", [False, True])
def test_so_do_constants_and_variables(make, eagerly, request):
    if eagerly:
        request.getfixturevalue("eager")
    with exhausted(f"{SQUARE}.* 4.00? TiB"):
        large = make()
        tf.Session().run(large)


def test_tensors_that_fit_only_singly_are_refused_before_any_is_written():
    count = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 64
    parts = [tf.fill(tf.constant([count], tf.int64), float(i)) for i in range(512)]
    with exhausted(rf"Fill.*float32\[{count}\].*cannot allocate"):
        tf.Session().run(parts)
