"""The types that tensors hold, move and cast, but that have no kernels for arithmetic."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

INTEGERS = ["int8", "int16", "uint16", "uint32", "uint64"]
QUANTISED = ["qint8", "quint8", "qint16", "quint16", "qint32"]
STORED = [*INTEGERS, *QUANTISED, "float16", "complex64", "complex128"]
COMPUTED = ["float32", "float64", "bfloat16", "int32", "int64", "uint8", "bool"]


def any_bits(dtype, *shape):
    data = np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.size)
    return np.frombuffer(data, dtype.as_numpy_dtype).reshape(shape)


def same_bits(got, wanted):
    wanted = np.asarray(wanted)
    return (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


@pytest.mark.parametrize("name", STORED)
def test_moving_elements_keeps_every_bit(name):
    dtype = tf.as_dtype(name)
    a = any_bits(dtype, 38, 40)
    mask = np.arange(a.size).reshape(a.shape) % 3 == 0
    x = tf.placeholder(dtype, [None, 40])
    variable = tf.get_variable("v", a.shape, dtype)
    pairs = [
        (tf.constant(a, dtype), a),
        (tf.constant(a.reshape(-1), dtype, a.shape), a),
        (tf.identity(x), a),
        (tf.reshape(x, [-1]), a.reshape(-1)),
        (tf.transpose(x), a.T),
        (x[1::2, ::-1], a[1::2, ::-1]),
        (tf.concat([x, x], 1), np.concatenate([a, a], 1)),
        (tf.stack(tf.split(x, 2)), a.reshape(2, 19, 40)),
        (tf.gather(x, [3, 0], axis=1), a[:, [3, 0]]),
        (tf.gather_nd(x, [[1, 2]]), a[1, 2:3]),
        (tf.tile(x, [1, 2]), np.tile(a, [1, 2])),
        (tf.pad(x, [[1, 0], [0, 2]]), np.pad(a, [[1, 0], [0, 2]])),
        (tf.where_v2(mask, x, x[0, 0]), np.where(mask, a, a[0, 0])),
        (tf.zeros_like(x), np.zeros_like(a)),
        (tf.ones_like(x), np.ones_like(a)),
        (tf.cond(tf.size(x) > 0, lambda: x, lambda: x[::-1]), a),
        (tf.map_fn(lambda row: row[::-1], x), a[:, ::-1]),
        (variable.assign(x), a),
    ]
    with tf.Session() as session:
        session.run(variable.initializer)
        results = session.run([tensor for tensor, _ in pairs], {x: a})
        assert same_bits(session.run(variable), a)
    for (tensor, wanted), got in zip(pairs, results, strict=True):
        assert tensor.dtype.base_dtype == dtype
        assert same_bits(got, wanted), tensor.name


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("name", STORED)
def test_casts_agree_with_numpy(name):
    numbers = np.array([0, 1, 2.75, 100, 127] * 7)
    pairs = []
    for other in STORED + COMPUTED:
        for source, target in [(name, other), (other, name)]:
            source, target = tf.as_dtype(source), tf.as_dtype(target)
            given = numbers.astype(source.as_numpy_dtype)
            fed = tf.placeholder_with_default(tf.constant(given, source), None)
            wanted = given.astype(np.complex128).real.astype(target.as_numpy_dtype)
            pairs.append((tf.cast(fed, target), wanted))
    with tf.Session() as session:
        for (_, wanted), got in zip(pairs, session.run([p[0] for p in pairs]), strict=True):
            assert same_bits(got, wanted)


def test_casts_at_the_edges():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    singles = np.array([65519, 65520, 1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25], np.float32)
    large = np.array([2**64 - 1, 2**63 + 2**40], np.uint64)
    cases = [
        (halves, np.float32),
        (singles, np.float16),
        (large, np.float64),
        (large, np.float32),
        (large, np.int8),
        (np.array([2.0**63 + 2048]), np.uint64),
        (np.array([-1, 2**40 + 200]), np.int8),
        (np.array([-1, -128], np.int8), np.uint64),
        (np.array([2**32 - 1], np.uint32), np.float64),
        (np.array([1 + 2j]), np.complex64),
    ]
    with tf.Session() as session, np.errstate(over="ignore"):
        for given, target in cases:
            assert same_bits(session.run(tf.cast(given, target)), given.astype(target))


def test_literals_are_exact():
    with tf.Session() as session:
        assert session.run(tf.constant([1, 2**64 - 1], tf.uint64)).tolist() == [1, 2**64 - 1]
        assert session.run(tf.constant([1, 2j])).tolist() == [1, 2j]
    with pytest.raises(TypeError, match="128 does not fit in qint8"):
        tf.constant(128, tf.qint8)


@pytest.mark.parametrize("name", STORED[STORED.index("uint64") :])
def test_arithmetic_is_refused(name):
    x = tf.zeros([2, 2], name)
    for build in (lambda: x + 1, lambda: tf.reduce_sum(x), lambda: x @ x):
        with pytest.raises(TypeError, match=f"not {name}, in which it does not compute; cast"):
            build()


def test_a_complex_tensor_is_not_taken_for_a_real_one():
    z = tf.constant([[1 + 2j]])
    for build in (tf.imag, tf.conj, tf.linalg.adjoint, lambda z: tf.transpose(z, conjugate=True)):
        with pytest.raises(TypeError, match="complex128, which is only stored"):
            build(z)


def test_gradients_pass_through_half_precision():
    x = tf.constant([1.0, 2.0])
    [slope] = tf.gradients(3 * tf.cast(tf.cast(x, tf.float16)[::-1], tf.float32), x)
    with tf.Session() as session:
        assert session.run(slope).tolist() == [3, 3]
