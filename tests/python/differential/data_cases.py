"""Datasets in a graph, and their iterators."""

import collections
import gzip
import tempfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised

cases = Cases()
Dataset, experimental = tf.data.Dataset, tf.data.experimental
numbers = Dataset.range
Pair = collections.namedtuple("Pair", "a b")


def pulled(session, element, feeds=None, most=40):
    """The elements to the end, with the name of each error in its place."""
    seen = []
    while len(seen) < most:
        try:
            seen.append(session.run(element, feeds))
        except tf.errors.OutOfRangeError:
            break
        except tf.errors.OpError as error:
            seen.append(type(error).__name__)
    return seen


def drained(dataset, feeds=None):
    iterator = tf.data.make_initializable_iterator(dataset)
    element = iterator.get_next()
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        session.run(iterator.initializer, feeds)
        return tf.data.get_output_shapes(dataset), pulled(session, element)


def datasets(**programs):
    for name, program in programs.items():
        cases.add(name, lambda program=program: drained(program()))


def ragged(count=5):
    return numbers(1, count + 1).map(lambda n: tf.fill([n], n))


def failing(count, *bad):
    """Numbers, of which those in `bad` fail."""
    values = [np.nan if n in bad else n for n in range(count)]
    return Dataset.from_tensor_slices(np.float32(values)).map(lambda x: tf.check_numerics(x, "bad"))


def uneven(n):
    return numbers(10 * n, 10 * n + (n * 2) % 5)


def sparse():
    return tf.SparseTensor([[0, 1], [2, 0], [2, 3]], [1.0, 2.0, 3.0], [4, 5])


def counting(stop):
    yield from ((n, [n] * n) for n in range(stop))


def breaking():
    yield 1
    yield "two"
    yield 3
    raise KeyError("four")


def odd_fails(x):
    if x % 2:
        raise ValueError("odd")
    return x


def stops_at_two(x):
    if x == 2:
        raise StopIteration
    return x


datasets(
    ranges=lambda: numbers(3).concatenate(numbers(9, 2, -3)).concatenate(numbers(4, 4)),
    float_range=lambda: numbers(1, 6, 2, output_type=tf.float32),
    tensors=lambda: Dataset.from_tensors(([1, 2], {"b": "x", "a": 2.5})),
    slices=lambda: Dataset.from_tensor_slices(
        {"z": np.eye(2), "pair": Pair(["a", "b"], [[1, 2], [3, 4]]), "flag": [True, False]}
    ),
    no_slices=lambda: Dataset.from_tensor_slices(np.zeros((0, 3), np.float32)),
    sparse_slices=lambda: Dataset.from_tensor_slices(sparse()),
    sparse_batches=lambda: Dataset.from_tensor_slices(([1, 2, 3, 4], sparse())).batch(3),
    sparse_round_trip=lambda: Dataset.from_tensor_slices(sparse()).batch(2, True).unbatch(),
    sparse_map=lambda: (
        Dataset.from_tensor_slices(sparse())
        .map(lambda s: tf.SparseTensor(s.indices, s.values * 2, s.dense_shape))
        .batch(4)
    ),
    generator=lambda: Dataset.from_generator(counting, (tf.int32, tf.float32), ((), [None]), [3]),
    generator_repeats=lambda: Dataset.from_generator(lambda: "ab", tf.string).repeat(2),
    generator_errors=lambda: Dataset.from_generator(breaking, tf.int32),
    generator_shapes=lambda: Dataset.from_generator(lambda: [[1], [2, 3], [4]], tf.int32, [1]),
    generators_interleaved=lambda: numbers(2, 5).interleave(
        lambda n: Dataset.from_generator(range, tf.int64, args=[n]), 2, num_parallel_calls=2
    ),
    map_structures=lambda: (
        numbers(2).map(lambda x: [x, {"k": [x, x]}, 1.5]).map(lambda *e: e[::-1])
    ),
    map_named=lambda: numbers(2).map(lambda x: Pair(x, x + 1)).map(lambda pair: pair.b),
    map_parallel=lambda: numbers(9).map(lambda x: x * x, num_parallel_calls=3),
    map_loop=lambda: numbers(4).map(
        lambda n: tf.while_loop(lambda i, _: i < n, lambda i, s: (i + 1, s + i), [n * 0, n * 0])[1]
    ),
    map_errors=lambda: failing(5, 1, 3),
    map_errors_in_batches=lambda: failing(9, 1).batch(3),
    map_errors_before_batches=lambda: failing(9, 1).prefetch(1).batch(3),
    map_errors_zipped=lambda: Dataset.zip((failing(4, 1), numbers(4))),
    errors_ignored=lambda: failing(6, 0, 4).apply(experimental.ignore_errors()).batch(3),
    python_errors_ignored=lambda: (
        numbers(5).map(lambda x: tf.py_func(odd_fails, [x], tf.int64), 2).ignore_errors()
    ),
    python_ends=lambda: numbers(5).map(lambda x: tf.py_func(stops_at_two, [x], tf.int64)),
    filter=lambda: numbers(9).filter(lambda x: tf.equal(x % 3, 1)),
    take_while=lambda: numbers(9).apply(experimental.take_while(lambda x: x % 5 < 3)),
    scan=lambda: numbers(4).scan(
        tf.zeros([0], tf.int64), lambda seen, x: (tf.concat([seen, [x]], 0), seen)
    ),
    flat_map=lambda: ragged(3).flat_map(Dataset.from_tensor_slices),
    flat_map_captures=lambda: numbers(1, 4).flat_map(
        lambda n: numbers(n).flat_map(lambda m: numbers(2).map(lambda k: n * 100 + m * 10 + k))
    ),
    interleave=lambda: numbers(1, 8).interleave(uneven, 3),
    interleave_blocks=lambda: numbers(1, 8).interleave(uneven, 2, 2),
    interleave_wide=lambda: numbers(1, 4).interleave(uneven, 9, 3),
    interleave_parallel=lambda: numbers(1, 8).interleave(uneven, 3, 2, num_parallel_calls=2),
    parallel_interleave=lambda: numbers(1, 8).apply(experimental.parallel_interleave(uneven, 3)),
    repeat=lambda: (
        numbers(2).repeat(2).concatenate(numbers(0).repeat()).concatenate(numbers(5).repeat(0))
    ),
    take_and_skip=lambda: (
        numbers(4).repeat().skip(3).take(6).take(-1).concatenate(numbers(3).skip(-1))
    ),
    shard=lambda: numbers(11).shard(3, 1),
    zip=lambda: Dataset.zip({"n": numbers(5), "r": (ragged(3), numbers(9).repeat())}),
    concatenate=lambda: Dataset.from_tensors([[1, 2]]).concatenate(Dataset.from_tensors([[3]])),
    enumerate=lambda: ragged(2).enumerate(5),
    unique=lambda: Dataset.from_tensor_slices(list("abacb")).apply(experimental.unique()),
    batch=lambda: numbers(7).batch(2).take(3).batch(2, drop_remainder=True),
    batch_of_unequal=lambda: ragged(3).batch(2),
    map_and_batch=lambda: numbers(7).apply(
        experimental.map_and_batch(lambda x: (tf.cast(x, tf.float32) / [2, 4], x > 3, 1), 3)
    ),
    unbatch=lambda: Dataset.zip((ragged(3), ragged(3))).unbatch(),
    padded_batch=lambda: ragged().padded_batch(2),
    padded_batch_nested=lambda: (
        ragged(4)
        .map(lambda x: {"m": x[:, None] * x[None, :2], "s": tf.as_string(x), "n": x[0]})
        .padded_batch(
            3, {"m": [None, 3], "s": [5], "n": []}, {"m": np.int64(-1), "s": "_", "n": None}, True
        )
    ),
    padded_too_little=lambda: ragged(3).padded_batch(1, [2]),
    dense_to_sparse=lambda: ragged(3).apply(experimental.dense_to_sparse_batch(2, [4])),
    window=lambda: numbers(7).window(3, 2).flat_map(lambda window: window.batch(3)),
    window_gaps=lambda: numbers(14).window(2, 5, 2, True).flat_map(lambda window: window.batch(9)),
    window_strided=lambda: numbers(7).window(3, 1, 2).flat_map(lambda window: window.batch(9)),
    window_nested=lambda: (
        Dataset.zip((numbers(4), ragged(4)))
        .window(2)
        .flat_map(lambda a, b: Dataset.zip((a.batch(2), b.padded_batch(2))))
    ),
    window_mapped=lambda: numbers(5).window(2).map(lambda w: w.batch(2)).flat_map(lambda d: d),
    window_reduced=lambda: numbers(5).window(2).map(lambda w: w.reduce(np.int64(0), tf.add)),
    group_by_window=lambda: numbers(11).apply(
        experimental.group_by_window(
            lambda x: 2 - x % 3,
            lambda key, w: w.batch(9).map(lambda b: (key, b)),
            None,
            lambda key: key + 1,
        )
    ),
    buckets=lambda: ragged(7).apply(
        experimental.bucket_by_sequence_length(tf.size, [3, 6], [3, 2, 1])
    ),
    buckets_to_boundary=lambda: ragged(4).bucket_by_sequence_length(
        tf.size, [3, 7], [2, 2, 2], pad_to_bucket_boundary=True
    ),
    choose=lambda: experimental.choose_from_datasets(
        [numbers(2), numbers(5, 9)], numbers(2).repeat(5)
    ),
    choose_stops=lambda: Dataset.choose_from_datasets(
        [numbers(2), numbers(5, 9)], numbers(2).repeat()
    ),
    sample_certain=lambda: Dataset.sample_from_datasets([numbers(2), numbers(5, 8)], [0.0, 1.0]),
    cache=lambda: ragged(2).cache().repeat(2).prefetch(experimental.AUTOTUNE),
    shuffle_of_one=lambda: numbers(4).apply(experimental.shuffle_and_repeat(1, 2)),
    assert_cardinality=lambda: numbers(2).apply(experimental.assert_cardinality(2)),
)


@cases
def operands_from_placeholders():
    rows, size = tf.placeholder(tf.float32, [None, 2]), tf.placeholder(tf.int64, [])
    scale = tf.placeholder(tf.float32)
    dataset = (
        Dataset.from_tensor_slices(rows).map(lambda x: x * scale).repeat(size).batch(size, True)
    )
    return drained(dataset, {rows: np.eye(3, 2), size: 2, scale: [1, -1]})


@cases
def functions_use_variables():
    total = tf.get_variable("total", initializer=np.int64(10), use_resource=True)
    return drained(numbers(4).map(lambda x: total.assign_add(x) + 0))


@cases
def functions_use_tables():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    return drained(Dataset.from_tensor_slices(list("bza")).map(table.lookup).batch(2))


@cases
def files():
    with tempfile.TemporaryDirectory() as folder:

        def written(name, contents):
            Path(folder, name).write_bytes(contents)
            return f"{folder}/{name}"

        text = [
            written("a.txt", b"one\r\n\ntwo"),
            written("b.txt", b""),
            written("c.txt", b"3\n4\n"),
        ]
        fixed = written("fixed", b"HHaaabbbcccF")
        records = [f"{folder}/{name}.records" for name in "xy"]
        for path, count in zip(records, [3, 1], strict=True):
            with tf.io.TFRecordWriter(path) as writer:
                for number in range(count):
                    writer.write(f"{path[-9]}{number}".encode())
        cut = written("cut", Path(records[0]).read_bytes()[:-3])
        names = Dataset.list_files([f"{folder}/*.txt"], shuffle=False)
        return [
            drained(dataset)
            for dataset in [
                tf.data.TextLineDataset(text),
                tf.data.TextLineDataset(names, num_parallel_reads=2),
                tf.data.TextLineDataset(written("z", gzip.compress(b"a\nb")), "GZIP"),
                tf.data.TextLineDataset(written("zz", zlib.compress(b"a\nb")), "ZLIB"),
                tf.data.FixedLengthRecordDataset([fixed, fixed], 3, 2, 1),
                tf.data.TFRecordDataset(records, num_parallel_reads=2),
                tf.data.TFRecordDataset([cut, records[1]]),
                Dataset.from_tensor_slices(records).interleave(tf.data.TFRecordDataset, 2, 2),
                ragged(2).cache(f"{folder}/cache").repeat(2),
            ]
        ]


@cases
def one_shot():
    element = tf.data.make_one_shot_iterator(numbers(tf.square(np.int64(2)))).get_next()
    seen = []
    for _ in range(2):
        with tf.Session() as session:
            seen += [pulled(session, element), pulled(session, element)]
    return element.name, seen


@cases
def reinitialized():
    iterator = tf.data.Iterator.from_structure((tf.int64,), ([None],))
    element = iterator.get_next()
    starts = [
        iterator.make_initializer(Dataset.zip((d,))) for d in (ragged(2), numbers(4).batch(2, True))
    ]
    with tf.Session() as session:
        seen = [raised(session.run, element)]
        for start in starts * 2:
            session.run(start)
            seen.append(pulled(session, element))
    return iterator.output_shapes, iterator.output_types, seen


@cases
def string_handles():
    handle = tf.placeholder(tf.string, [])
    element = tf.data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
    first, second = numbers(3).make_one_shot_iterator(), numbers(7, 9).make_initializable_iterator()
    with tf.Session() as session:
        handles = session.run([first.string_handle(), second.string_handle()])
        session.run(second.initializer)
        return [pulled(session, element, {handle: handles[i]}, 2) for i in (0, 1, 0, 1)]


@cases
def seeded_orders():
    """Which of the passes, over two starts, have the order of the first."""

    def alike(**options):
        iterator = (
            numbers(30).shuffle(30, **options).batch(30).repeat(2).make_initializable_iterator()
        )
        element, orders = iterator.get_next(), []
        with tf.Session() as session:
            for _ in range(2):
                session.run(iterator.initializer)
                orders += [order.tolist() for order in pulled(session, element)]
        return [order == orders[0] for order in orders]

    return alike(seed=3), alike(seed=3, reshuffle_each_iteration=False), alike()


@cases
def taken_in_a_loop():
    iterator = numbers(5).make_one_shot_iterator()
    return tf.while_loop(
        lambda i, _: i < 4, lambda i, s: (i + 1, s + iterator.get_next()), [0, np.int64(0)]
    )


@cases
def optional_elements():
    optional = experimental.get_next_as_optional(numbers(2).make_one_shot_iterator())
    present, value = optional.has_value(), optional.get_value()
    with tf.Session() as session:
        return (
            [session.run([present, value]) for _ in range(2)],
            session.run(present),
            raised(session.run, value),
        )


cases.table(
    single_element=lambda: experimental.get_single_element(
        ragged(2).padded_batch(2, [2], None, True)
    ),
    single_element_of_two_fails=lambda: numbers(2).get_single_element(),
    single_element_of_none_fails=lambda: numbers(0).get_single_element(),
    reduce=lambda: numbers(5).reduce((np.int64(1), 0.5), lambda s, x: (s[0] + x, s[1] * 2)),
    one_shot_of_placeholder_fails=lambda: numbers(
        tf.placeholder(tf.int64, [])
    ).make_one_shot_iterator(),
    iteration_fails=lambda: list(numbers(2)),
    slices_of_scalar_fails=lambda: Dataset.from_tensor_slices(1),
    slices_of_unequal_fails=lambda: Dataset.from_tensor_slices(([1], [2, 3])),
    filter_of_numbers_fails=lambda: numbers(2).filter(lambda x: x),
    concatenate_types_fails=lambda: numbers(2).concatenate(Dataset.from_tensors(1.0)),
    zip_of_list_fails=lambda: Dataset.zip([numbers(2), numbers(2)]),
    padded_rank_fails=lambda: ragged().padded_batch(2, [2, 2]),
    padded_type_fails=lambda: ragged().padded_batch(2, [9], "x"),
    initializer_types_fails=lambda: tf.data.Iterator.from_structure(tf.int32).make_initializer(
        numbers(2)
    ),
)
