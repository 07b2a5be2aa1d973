"""Strategies, against NumPy's account of what each replica does."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf1
import tensorflow.compat.v2 as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.python.training.moving_averages import assign_moving_average

pytestmark = pytest.mark.usefixtures("eager")

REPLICAS = 8
# Sums of a few dozen float32 numbers, taken in another order.
CLOSE = {"rtol": 1e-5, "atol": 1e-6}
ON_READ = tf.VariableSynchronization.ON_READ
Aggregation = tf.VariableAggregation


@pytest.fixture
def strategy():
    return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver("any"))


def spread(strategy, parts):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(parts[context.replica_id_in_sync_group])
    )


def local(strategy, value):
    return [part.numpy() for part in strategy.experimental_local_results(value)]


def replica_id():
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def test_the_usual_preamble_finds_the_local_cores():
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="grpc://10.0.0.2:8470")
    assert resolver.cluster_spec().as_dict() == {"worker": ["10.0.0.2:8470"]}
    tf.config.experimental_connect_to_cluster(resolver)
    assert tf.tpu.experimental.initialize_tpu_system(resolver).num_tpus_per_task == REPLICAS
    assert len(tf.config.list_logical_devices("TPU")) == REPLICAS
    assert tf.config.list_physical_devices("GPU") == []
    for package in (tf.distribute, tf.distribute.experimental, tf1.distribute.experimental):
        assert package.TPUStrategy(resolver).num_replicas_in_sync == REPLICAS
    with pytest.raises(NotImplementedError, match="other machines"):
        tf.config.experimental_connect_to_cluster({"worker": ["elsewhere.invalid:1"]})


def test_contexts(strategy):
    def where():
        context = tf.distribute.get_replica_context()
        replicas = None if context is None else context.num_replicas_in_sync
        return tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context(), replicas

    seen = [where()]
    with strategy.scope():
        assert tf.distribute.get_strategy() is strategy
        seen.append(where())
        with pytest.raises(RuntimeError, match="Mixing"), tf.distribute.MirroredStrategy().scope():
            pass
    strategy.run(lambda: seen.append(where()))
    assert seen == [(False, False, 1), (True, True, None), (True, False, REPLICAS)]
    with pytest.raises(RuntimeError, match="inside a replica"):
        strategy.run(lambda: strategy.run(where))


@pytest.mark.parametrize("compiled", [False, True])
def test_each_replica_has_its_own_arguments_and_results(strategy, compiled):
    parts = np.arange(16, dtype=np.float32).reshape(REPLICAS, 2)

    def step(batch, scale, label):
        context = tf.distribute.get_replica_context()
        return {
            label: (batch["x"] * scale, None),
            "id": replica_id(),
            "mean": context.all_reduce("mean", batch["x"]),
            "all": context.all_gather(batch["x"], 0),
        }

    def run(x):
        return strategy.run(step, ({"x": x}, tf.constant(2.0)), {"label": "twice"})

    results = (tf.function(run) if compiled else run)(spread(strategy, parts))
    assert results["twice"][1] is None
    assert_array_equal(local(strategy, results["twice"][0]), parts * 2)
    assert local(strategy, results["id"]) == list(range(REPLICAS))
    assert_array_equal(local(strategy, results["mean"]), [parts.mean(0)] * REPLICAS)
    assert_array_equal(local(strategy, results["all"]), [parts.ravel()] * REPLICAS)


def test_reductions_weigh_rows_alike_however_they_are_spread(strategy):
    rows = np.random.RandomState(0).rand(11, 3).astype(np.float32)
    uneven = strategy.run(tf.square, [spread(strategy, np.split(rows, [2, 4, 6, 8, 10, 11, 11]))])
    assert [len(part) for part in local(strategy, uneven)] == [2, 2, 2, 2, 2, 1, 0, 0]
    assert_allclose(strategy.gather(uneven, 0), rows**2, **CLOSE)
    assert_allclose(strategy.reduce("MEAN", uneven, axis=0), (rows**2).mean(0), **CLOSE)
    assert_allclose(strategy.reduce("SUM", uneven, axis=[0, 1]), (rows**2).sum(), **CLOSE)
    even = spread(strategy, rows[:REPLICAS])
    assert_allclose(strategy.reduce("MEAN", even, axis=None), rows[:REPLICAS].mean(0), **CLOSE)


def test_the_gradient_of_a_gather_across_replicas(strategy):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            joined = tf.distribute.get_replica_context().all_gather(x, 0)
            y = tf.reduce_sum(joined**2) * tf.cast(replica_id(), tf.float32)
        return tape.gradient(y, x)

    parts = np.arange(REPLICAS, dtype=np.float32)[:, None]
    gradients = strategy.run(step, [spread(strategy, parts)])
    assert_array_equal(local(strategy, gradients), 2 * parts * sum(range(REPLICAS)))


@pytest.mark.parametrize(
    ("aggregation", "added"),
    [(Aggregation.SUM, 36), (Aggregation.MEAN, 4.5), (Aggregation.ONLY_FIRST_REPLICA, 1)],
)
@pytest.mark.parametrize("synchronization", [tf.VariableSynchronization.ON_WRITE, ON_READ])
def test_writes_are_aggregated(strategy, aggregation, added, synchronization):
    with strategy.scope():
        v = tf.Variable(0.0, aggregation=aggregation, synchronization=synchronization)
    step = tf.function(lambda: v.assign_add(tf.cast(replica_id() + 1, tf.float32)))
    strategy.run(step)
    seen = local(strategy, strategy.run(step))
    assert v.numpy() == 2 * added
    apart = [2 * (index + 1) for index in range(REPLICAS)]
    assert seen == local(strategy, v) == (apart if synchronization is ON_READ else [2 * added] * 8)

    v.assign(16.0)
    strategy.run(lambda: None)
    assert v.numpy() == 16
    strategy.run(step)
    assert v.numpy() == 16 + added


def test_replicas_that_go_different_ways_keep_their_own_counts(strategy):
    with strategy.scope():
        count = tf.Variable(0, aggregation=Aggregation.SUM, synchronization=ON_READ)
    strategy.run(lambda: tf.cond(replica_id() < 3, lambda: count.assign_add(1), count.value))
    assert (count.numpy(), local(strategy, count)) == (3, [1, 1, 1, 0, 0, 0, 0, 0])


def test_a_moving_average_follows_the_mean_of_the_replicas(strategy):
    with strategy.scope():
        average = tf.Variable(1.0, trainable=False)
    strategy.run(
        lambda: assign_moving_average(average, tf.cast(replica_id(), tf.float32), 0.5, False)
    )
    assert average.numpy() == (1 + 3.5) / 2


def test_replicas_draw_different_numbers(strategy):
    draws = local(strategy, strategy.run(lambda: tf.random.uniform([2], seed=1)))
    assert len({draw.tobytes() for draw in draws}) == REPLICAS


def test_a_python_function_is_traced_on_every_eager_run(strategy):
    settings = {"scale": 1}
    step = lambda: tf.constant(settings["scale"])  # noqa: E731
    first = strategy.run(step)
    settings["scale"] = 2
    assert (local(strategy, first)[0], local(strategy, strategy.run(step))[0]) == (1, 2)


def test_a_tape_around_replicas_is_refused(strategy):
    w = tf.Variable(1.0)
    with tf.GradientTape(), pytest.raises(tf.errors.UnimplementedError, match="open the tape"):
        strategy.run(lambda: w * 2)


@pytest.mark.parametrize(
    ("make", "replicas"),
    [
        (tf.distribute.get_strategy, 1),
        (lambda: tf.distribute.OneDeviceStrategy("/cpu:0"), 1),
        (tf.distribute.MirroredStrategy, 1),
        (lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), 2),
    ],
)
def test_the_other_strategies(make, replicas):
    strategy = make()
    with strategy.scope():
        w = tf.Variable(3.0)
    losses = strategy.run(lambda x: tf.nn.compute_average_loss(x * w), [tf.constant([1.0, 3.0])])
    assert strategy.num_replicas_in_sync == len(local(strategy, losses)) == replicas
    assert strategy.reduce("SUM", losses, axis=None).numpy() == 6


def test_a_strategy_in_a_session(strategy):
    with tf.Graph().as_default(), tf1.Session() as session:
        assert session.run(strategy.reduce("SUM", strategy.run(replica_id), axis=None)) == 28


# Datasets.

X = np.random.RandomState(0).randn(70, 3).astype(np.float32)
IDS = np.arange(70) % 5
Y = X @ np.float32([1, -2, 3]) + IDS


def numpy_training(batch):
    w, table = np.zeros(3), np.zeros(5)
    for first in range(0, len(X), batch):
        x, ids, y = (array[first : first + batch] for array in (X, IDS, Y))
        slopes = 2 * (x @ w + table[ids] - y) / batch
        w, table = w - 0.1 * x.T @ slopes, table - 0.1 * np.bincount(ids, slopes, 5)
    return w, table


@pytest.mark.parametrize("style", ["outside", "loop", "iterator", "signature", "optional"])
@pytest.mark.parametrize("whole_elements", [False, True])
def test_a_last_batch_that_does_not_divide_trains_as_on_one_core(strategy, style, whole_elements):
    with strategy.scope():
        w, table = tf.Variable(tf.zeros(3)), tf.Variable(tf.zeros(5))
        rows = tf.Variable(0, aggregation=Aggregation.SUM, synchronization=ON_READ)
    optimizer = tf1.train.GradientDescentOptimizer(0.1)
    data = tf.data.Dataset.from_tensor_slices((X, IDS, Y.astype(np.float32)))
    if whole_elements:
        batches = strategy.distribute_datasets_from_function(
            lambda context: data.batch(context.get_per_replica_batch_size(32))
        )
    else:
        batches = strategy.experimental_distribute_dataset(data.batch(32))

    def step(x, ids, y):
        with tf.GradientTape() as tape:
            errors = tf.linalg.matvec(x, w) + tf.gather(table, ids) - y
            loss = tf.nn.compute_average_loss(errors**2, global_batch_size=32)
        optimizer.apply_gradients(zip(tape.gradient(loss, [w, table]), [w, table], strict=True))
        rows.assign_add(tf.shape(x)[0])

    def epoch(run):
        for batch in batches:
            run(batch)

    def run(batch):
        strategy.run(step, batch)

    if style == "loop":
        tf.function(lambda: epoch(run))()
    elif style == "iterator":
        iterator, run_next = iter(batches), tf.function(lambda it: run(next(it)))
        for _ in range(3):
            run_next(iterator)
        with pytest.raises(tf.errors.OutOfRangeError):
            run_next(iterator)
    elif style == "optional":

        @tf.function
        def run_any(iterator):
            found = iterator.get_next_as_optional()
            tf.cond(found.has_value(), lambda: run(found.get_value()), lambda: None)

        iterator = iter(batches)
        for _ in range(4):
            run_any(iterator)
    else:
        signature = [batches.element_spec] if style == "signature" else None
        epoch(tf.function(run, input_signature=signature))
    assert rows.numpy() == len(X)
    for variable, want in zip([w, table], numpy_training(32), strict=True):
        assert_allclose(variable.numpy(), want, **CLOSE)


def test_a_keras_model_in_a_custom_loop_trains_as_on_one_core(strategy):
    ids = np.random.RandomState(0).randint(0, 9, (22, 4))
    data = tf.data.Dataset.from_tensor_slices((ids, ids[:, 0] % 2)).batch(16)

    def trained(strategy, weights):
        layers = tf.keras.layers
        with strategy.scope():
            model = tf.keras.Sequential(
                [tf.keras.Input([4]), layers.Embedding(9, 3), layers.GRU(3), layers.Dense(2)]
            )
            optimizer = tf.keras.optimizers.SGD(0.5, momentum=0.9)
            mean = tf.keras.metrics.Mean()
        weights[:] = weights or model.get_weights()
        model.set_weights(weights)

        def step(x, y):
            with tf.GradientTape() as tape:
                losses = tf.keras.losses.sparse_categorical_crossentropy(y, model(x), True)
                loss = tf.nn.compute_average_loss(losses, global_batch_size=16)
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            mean.update_state(losses)

        for batch in strategy.experimental_distribute_dataset(data):
            strategy.run(step, batch)
        return [*model.get_weights(), mean.result().numpy()]

    start = []
    alone = trained(tf.distribute.get_strategy(), start)
    for got, want in zip(trained(strategy, start), alone, strict=True):
        assert_allclose(got, want, **CLOSE)


@pytest.mark.parametrize(
    ("rows", "batch", "replicas", "want"),
    [
        (6, 4, 2, [[[0, 1], [2, 3]], [[4], [5]]]),
        (4, 4, 5, [[[0], [1], [2], [3], []]]),
        (8, 4, 3, [[[0, 1], [2, 3], []], [[4, 5], [6, 7], []]]),
    ],
)
def test_batches_are_split_in_order(rows, batch, replicas, want):
    strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(replicas)])
    batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(rows).batch(batch))
    assert [[part.tolist() for part in local(strategy, each)] for each in batches] == want


def test_a_dataset_must_be_batched(strategy):
    with pytest.raises(ValueError, match="batched"):
        strategy.experimental_distribute_dataset(tf.data.Dataset.range(8))
