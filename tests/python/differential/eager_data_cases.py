"""Datasets while executing eagerly."""

import numpy as np
import tensorflow.compat.v2 as tf

from harness import Cases, raised

cases = Cases(eager=True)
Dataset = tf.data.Dataset
numbers = Dataset.range


def listed(dataset):
    return np.array(list(dataset.as_numpy_iterator())).tolist()


def unknown():
    return numbers(5).filter(lambda _: True)


def stops(_):
    raise StopIteration


cases.table(
    elements=lambda: list(Dataset.from_tensor_slices({"b": ["x", "y"], "a": ([1, 2], np.eye(2))})),
    arrays=lambda: list(
        numbers(3).map(lambda x: (x, tf.as_string(x))).batch(2).as_numpy_iterator()
    ),
    none=lambda: list(numbers(2).map(lambda x: (x, None)).batch(2)),
    specs=lambda: repr(numbers(3).map(lambda x: {"x": (x, [1.0])}).batch(2).window(2).element_spec),
    sparse_specs=lambda: repr(
        Dataset.from_tensors(tf.SparseTensor([[0]], [1], [3])).batch(2).element_spec
    ),
    windows=lambda: [listed(window) for window in numbers(5).window(2)],
    datasets_as_slices=lambda: listed(
        Dataset.from_tensor_slices([numbers(2), numbers(7, 9)]).interleave(lambda d: d, 2)
    ),
    reduce=lambda: [numbers(n).reduce(np.int64(7), lambda total, x: total + x) for n in (0, 4)],
    single_element=lambda: numbers(3).batch(3).get_single_element(),
    counter=lambda: list(Dataset.counter(5, -2, tf.int32).take(3)),
    rebatch=lambda: list(numbers(7).batch(4).rebatch(3)),
    signature=lambda: list(
        Dataset.from_generator(
            lambda: [{"v": [1, 2], "s": "a"}, {"v": tf.constant([3.0]), "s": b"b"}],
            output_signature={"v": tf.TensorSpec([None]), "s": tf.TensorSpec([], tf.string)},
        )
    ),
    python_function=lambda: listed(
        numbers(3).map(lambda x: tf.py_function(lambda y: y.numpy() * 2, [x], tf.int64), 2)
    ),
    cardinalities=lambda: [
        int(dataset.cardinality())
        for base in (numbers(7), numbers(0), numbers(2).repeat(), unknown())
        for dataset in (
            base.batch(2),
            base.batch(2, True).map(tf.square).shuffle(2).cache().prefetch(1),
            base.take(3),
            base.skip(3),
            base.repeat(2),
            base.repeat(),
            base.shard(3, 1),
            base.window(3, 2),
            base.window(2, 1, 2, True),
            base.take(9).enumerate(),
            base.concatenate(numbers(2)),
            Dataset.zip((base, numbers(4))),
        )
    ],
    lengths=lambda: [len(numbers(3)), raised(len, unknown()), raised(len, numbers(1).repeat())],
    bad_arguments=lambda: [
        raised(lambda make=make: list(make()))
        for make in (
            lambda: numbers(3).batch(0),
            lambda: numbers(3).shuffle(0),
            lambda: numbers(3).shard(2, 2),
            lambda: numbers(0, 3, 0),
            lambda: numbers(3).window(0),
            lambda: numbers(3).interleave(numbers, 0),
            lambda: numbers(3).unbatch(),
            lambda: Dataset.list_files("/no/such/folder/*"),
            lambda: tf.data.TextLineDataset("/no/such/file"),
            lambda: numbers(3).apply(tf.data.experimental.assert_cardinality(2)),
            lambda: numbers(3).apply(tf.data.experimental.assert_cardinality(4)),
            lambda: numbers(3).map(lambda x: tf.numpy_function(stops, [x], tf.int64)),
        )
    ],
)


@cases
def iterators():
    iterator = iter(numbers(3))
    taken = [next(iterator), iterator.get_next(), iterator.get_next_as_optional().get_value()]
    return (
        taken,
        raised(next, iterator),
        raised(iterator.get_next),
        iterator.get_next_as_optional().has_value(),
    )


@cases
def captures():
    scale, offset = tf.Variable(np.int64(2)), tf.constant(np.int64(100))
    dataset = numbers(3).map(lambda x: x * scale + offset)
    before = listed(dataset)
    scale.assign(3)
    return before, listed(dataset)


@cases
def in_functions():
    @tf.function
    def two(iterator):
        return next(iterator) * 10 + next(iterator)

    @tf.function
    def total(dataset):
        result = tf.constant(0, tf.int64)
        for x in dataset:
            result += x
        return result

    iterator = iter(numbers(1, 6))
    reduced = tf.function(lambda n: numbers(n).reduce(np.int64(0), tf.add))
    taken = [two(iterator), next(iterator), two(iterator), raised(two, iterator)]
    return taken, total(numbers(5)), reduced(tf.constant(4, tf.int64))


@cases
def which_orders_repeat():
    def twice(dataset):
        return listed(dataset) == listed(dataset.map(tf.identity))

    def shuffled(**options):
        return numbers(30).shuffle(30, **options)

    seen = [twice(shuffled(seed=1)), twice(shuffled(reshuffle_each_iteration=False))]
    seen += [twice(shuffled().cache()), twice(Dataset.random(1).take(3))]
    seen.append(listed(shuffled(seed=1)) == listed(shuffled(seed=1)))
    orders = []
    for _ in range(2):
        tf.random.set_seed(5)
        orders.append(listed(shuffled()))
    tf.random.set_seed(None)
    return seen, orders[0] == orders[1], listed(shuffled()) == listed(shuffled())


@cases
def cached_once():
    calls = []

    def generate():
        calls.append(1)
        yield from range(3)

    dataset = Dataset.from_generator(generate, tf.int32).cache()
    return listed(dataset.take(1)), listed(dataset), listed(dataset.repeat(2)), len(calls)


@cases
def options():
    first, second = tf.data.Options(), tf.data.Options()
    first.experimental_deterministic = False
    second.threading.private_threadpool_size = 3
    merged = numbers(2).with_options(first).batch(1).with_options(second).options()
    return (
        merged.deterministic,
        merged.threading.private_threadpool_size,
        raised(setattr, first, "speed", 1),
    )
