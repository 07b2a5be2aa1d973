"""What the differential cases cannot compare: random values, printing and our own refusals."""

# Lists of names read better as words.
# ruff: noqa: SIM905

import importlib
import sys

import numpy as np
import pytest
import tensorflow as tf

COUNT = 20_000
# Five standard errors of the mean of COUNT draws of deviation 1. The graph has a seed.
NOISE = 5 / COUNT**0.5


@pytest.fixture
def run():
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(7)
        yield session.run


@pytest.mark.parametrize(
    ("draw", "mean", "deviation", "reach"),
    [
        (lambda: tf.random_uniform([COUNT]), 0.5, 12**-0.5, 0.5),
        (lambda: tf.random_uniform([COUNT], -1, 5), 2, 3**0.5, 3),
        (lambda: tf.random_uniform([COUNT], 1, 4, tf.int64), 2, (2 / 3) ** 0.5, 1),
        (lambda: tf.random_normal([COUNT], 3, 2), 3, 2, np.inf),
        (lambda: tf.truncated_normal([COUNT], 3, 2), 3, 2 * 0.8796, 4),
        (lambda: tf.multinomial(tf.log([[1.0, 3.0]]), COUNT), 0.75, 3**0.5 / 4, 0.75),
        (lambda: tf.random.stateless_uniform([COUNT], [1, 2], -1, 5), 2, 3**0.5, 3),
        (lambda: tf.random.stateless_normal([COUNT], [1, 2], 3, 2), 3, 2, np.inf),
        (lambda: tf.random.stateless_truncated_normal([COUNT], [1, 2], 3, 2), 3, 2 * 0.8796, 4),
        (lambda: tf.nn.dropout(tf.ones([COUNT]), 0.8), 1, 0.5, 1),
        (lambda: tf.compat.v2.nn.dropout(tf.ones([COUNT]), 0.8), 1, 2, 4.001),
    ],
)
def test_draws_follow_their_distribution(run, draw, mean, deviation, reach):
    values = run(draw()).astype(np.float64)
    assert values.mean() == pytest.approx(mean, abs=NOISE * deviation)
    assert values.std() == pytest.approx(deviation, rel=NOISE)
    assert np.abs(values - mean).max() <= reach


def test_a_seed_repeats_in_each_session_but_not_in_each_run():
    with tf.Graph().as_default():
        seeded = [tf.random_normal([4], seed=1), tf.nn.dropout(tf.ones([64]), 0.5, seed=1)]
        for draws in (*seeded, tf.random_shuffle(tf.range(32), seed=np.int64(1))):
            with tf.Session() as one, tf.Session() as other:
                first = one.run(draws)
                assert np.array_equal(other.run(draws), first)
                assert not np.array_equal(one.run(draws), first)


def test_ops_under_one_graph_seed_differ(run):
    draws = run([tf.random_uniform([4]) for _ in range(3)])
    assert len({tuple(values) for values in draws}) == 3


def test_a_noise_shape_drops_whole_rows(run):
    x = tf.placeholder(tf.float32, [None, 5])
    rows = run(tf.nn.dropout(x, 0.5, [None, 1]), {x: np.ones((64, 5))})
    assert {tuple(row) for row in rows} == {(0,) * 5, (2,) * 5}


def test_a_crop_reaches_every_position(run):
    crop = tf.random_crop(tf.range(4), [2])
    assert {tuple(run(crop)) for _ in range(60)} == {(0, 1), (1, 2), (2, 3)}


def test_log_uniform_classes_come_as_often_as_expected(run):
    classes, expected, _ = run(tf.nn.log_uniform_candidate_sampler([range(5)], 5, COUNT, False, 5))
    np.testing.assert_allclose(np.bincount(classes) / COUNT, expected[0] / COUNT, atol=NOISE / 2)


def test_distinct_classes_are_distinct_and_counted(run):
    sampler = tf.nn.uniform_candidate_sampler([[0]], 1, 4, True, 8)
    runs = [run(sampler) for _ in range(400)]
    assert all(len(set(classes)) == 4 for classes, _, _ in runs)
    # The expected count gives away how many draws it took to find four classes out of eight.
    counts = np.array([count.item() for _, count, _ in runs])
    draws = np.where(counts == 4 / 8, 4, np.log1p(-counts) / np.log1p(-1 / 8))
    # Their deviation is 1.25, so this allows five standard errors.
    assert draws.mean() == pytest.approx(8 / 8 + 8 / 7 + 8 / 6 + 8 / 5, abs=5 * 1.25 / 20)


@pytest.mark.parametrize("loss", ["nce_loss", "sampled_softmax_loss"])
def test_a_sampled_loss_learns_its_classes(run, loss):
    weights, biases = tf.Variable(tf.zeros([20, 4])), tf.Variable(tf.zeros([20]))
    labels = [[3], [19], [0], [7]]
    losses = getattr(tf.nn, loss)(weights, biases, labels, tf.eye(4), 5, 20)
    step = tf.train.GradientDescentOptimizer(0.5).minimize(tf.reduce_sum(losses))
    run(tf.global_variables_initializer())
    for _ in range(200):
        run(step)
    assert run(tf.argmax(weights + biases[:, None], 0)).tolist() == [3, 19, 0, 7]


def test_distinct_classes_and_distributions_work_eagerly(eager):
    classes, _, _ = tf.random.uniform_candidate_sampler([[0]], 1, 4, True, 4)
    assert sorted(classes.numpy()) == [0, 1, 2, 3]
    certain = tf.compat.v1.distributions.Categorical(probs=[0.0, 1.0])
    assert certain.sample(3).numpy().tolist() == [1, 1, 1]
    with pytest.raises(NotImplementedError, match="Categorical has no mean"):
        certain.mean()


def test_a_sparse_tensor_gains_no_axis_beyond_its_rank(run):
    with pytest.raises(ValueError, match="axis 3 is out of range"):
        tf.sparse.expand_dims(tf.SparseTensor([[0, 1]], [1.0], [2, 3]), 3)


def test_repeat_needs_no_table_of_entries_by_places(run):
    counts = np.bincount([5] * 10**6 + [7], minlength=10**6)
    found = run(tf.repeat(np.arange(10**6), counts))
    assert np.array_equal(found, np.repeat(np.arange(10**6), counts))


def test_softmax_takes_an_axis_that_is_fed(run):
    x, axis = tf.placeholder(tf.float32), tf.placeholder(tf.int32, [])
    values = np.random.RandomState(0).normal(size=(2, 3, 4))
    for fed in (0, -2, 2):
        expected = np.exp(values) / np.exp(values).sum(fed, keepdims=True)
        found = run(tf.nn.softmax(x, axis), {x: values, axis: fed})
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_ops_join_the_graph_of_their_inputs(run):
    x, ids = tf.ones([2, 3]), tf.constant([1, 0])
    with tf.Graph().as_default():
        results = [
            *(tf.reduce_sum(x), tf.round(x), tf.scalar_mul(2, x), tf.unstack(x), tf.split(x, 2)),
            *(
                tf.zeros(ids),
                tf.range(ids[0]),
                tf.one_hot(ids, 2),
                tf.gather([1, 2], ids),
                tf.sort(x),
            ),
            *(tf.strided_slice(x, [0], [1]), tf.split(x, [1, 1]), tf.clip_by_global_norm([x], 1)),
            *(tf.nn.dropout(x, 0.5), tf.random_normal(ids), tf.assert_positive(x), tf.eye(ids[0])),
            *(tf.dynamic_stitch([[1, 0]], [x]), tf.norm(x), tf.nn.embedding_lookup(x, [0])),
        ]
    assert {result.graph for result in tf.nest.flatten(results)} == {x.graph}


def test_print_shows_the_start_of_each_tensor(run, capsys):
    data = [tf.range(5), [[0.1, 2.0], [3.0, 4.0]], "a", 7]
    shown = tf.Print(1.5, data, "seen: ", first_n=2)
    assert [run(shown) for _ in range(3)] == [1.5] * 3
    assert capsys.readouterr().err == "seen: [0 1 2...][[0.1 2][3...]...][a][7]\n" * 2


def test_newer_print_shows_the_edges_of_each_tensor(run, capsys, tmp_path):
    x = tf.reshape(tf.range(14), [2, 7])
    run(
        tf.print("x:", x, {"k": tf.constant(["a"])}, 1 / tf.constant(3.0), output_stream=sys.stdout)
    )
    expected = """x: [[0 1 2 ... 4 5 6]\n [7 8 9 ... 11 12 13]] {'k': ["a"]} 0.333333343\n"""
    assert capsys.readouterr().out == expected
    run(tf.print(x[0], output_stream=f"file://{tmp_path}/log", summarize=-1, end="."))
    assert (tmp_path / "log").read_text() == "[0 1 2 3 4 5 6]."


def test_a_failed_assertion_shows_its_message_and_values(run):
    x = tf.placeholder(tf.int32, name="x")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"too long.*x <= y.*x:0.*9.*4"):
        run(tf.assert_less_equal(x, 4, message="too long"), {x: 9})


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.dropout(x, 1.0),
        lambda x: tf.nn.dropout(x, 0.9),
        lambda x: tf.nn.softmax(tf.one_hot(tf.argmax(x, 1), 3) * tf.ones([1, 3])),
        lambda x: tf.reduce_mean(tf.concat([tf.cast(x, tf.float32), tf.zeros_like(x)], 0)),
        lambda x: tf.nn.embedding_lookup(x, tf.reshape(tf.range(2), [-1])),
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keep_dims=True), 0, 1, 1e-3),
        lambda x: tf.truncated_normal(tf.shape(x), stddev=0.02),
    ],
)
def test_no_op_is_left_unused(run, build):
    """Programs check their own graphs for ops that nothing depends on."""
    waiting, reached = [build(tf.placeholder(tf.float32, [None, 3])).op], set()
    while waiting:
        reached.add(op := waiting.pop())
        waiting += [x.op for x in op.inputs if x.op not in reached]
    assert reached == set(tf.get_default_graph().get_operations())


def test_a_gather_goes_through_a_reference_variables_read():
    table = tf.get_variable("table", [3, 2])
    waiting, reached = [tf.gather(table, [1]).op], set()
    while waiting:
        reached.add((op := waiting.pop()).name)
        waiting += [x.op for x in op.inputs]
    assert {"table", "table/read"} <= reached


@pytest.mark.parametrize(
    "call",
    [
        lambda: tf.norm(tf.eye(2), 2, (0, 1)),
        lambda: tf.compat.v2.math.bincount([[1]], axis=-1),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(run, call):
    with pytest.raises(NotImplementedError, match="Shardloop"):
        call()


@pytest.mark.parametrize(
    "path",
    """array_ops.where_v2 array_ops.matrix_band_part bitwise_ops.invert check_ops.assert_shapes
    candidate_sampling_ops.uniform_candidate_sampler clip_ops.global_norm control_flow_ops.Assert
    confusion_matrix.confusion_matrix embedding_ops.embedding_lookup gen_math_ops.mul linalg_ops.eye
    logging_ops.Print manip_ops.roll math_ops.reduce_variance math_ops.div_no_nan nn_impl.moments
    nn_ops.top_k numerics.verify_tensor_all_finite random_ops.random_uniform sort_ops.argsort
    special_math_ops.lbeta standard_ops.matmul stateless_random_ops.stateless_random_uniform
    string_ops.string_join""".split(),
)
def test_private_modules_answer(path):
    module, name = path.split(".")
    assert callable(getattr(importlib.import_module(f"tensorflow.python.ops.{module}"), name))
