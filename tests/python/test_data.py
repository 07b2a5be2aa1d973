"""What the differential cases cannot show of tf.data: threads, memory, and TensorFlow 1's forms."""

import gc
import signal
import subprocess
import sys
import textwrap
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2

Dataset = tf.data.Dataset


def elements(dataset):
    element, found = dataset.make_one_shot_iterator().get_next(), []
    with tf.Session() as session:
        try:
            while True:
                found.append(
                    tf.nest.map_structure(lambda x: np.array(x).tolist(), session.run(element))
                )
        except tf.errors.OutOfRangeError:
            return found


def started(program):
    source = "import shardloop; shardloop.install(tf=2)\nimport tensorflow as tf, threading, time\n"
    return subprocess.Popen(
        [sys.executable, "-c", source + textwrap.dedent(program)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_contrib_forms():
    data, numbers = tf.contrib.data, Dataset.range(5)
    batches = numbers.apply(data.batch_and_drop_remainder(2))
    assert batches.output_shapes == [2]
    assert elements(batches) == [[0, 1], [2, 3]]
    rows = numbers.map(tf.range).apply(data.padded_batch_and_drop_remainder(3, [None]))
    assert elements(rows) == [[[0, 0], [0, 0], [0, 1]]]
    windows = numbers.map(lambda x: {"x": x}).apply(data.sliding_window_batch(3, window_shift=2))
    assert elements(windows) == [{"x": [0, 1, 2]}, {"x": [2, 3, 4]}]
    assert elements(numbers.take(2).apply(data.enumerate_dataset(7))) == [(7, 0), (8, 1)]


@pytest.fixture
def example_files(tmp_path):
    paths = [tmp_path / f"part {number} é" for number in range(3)]
    for number, path in enumerate(paths):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row in range(10 * number, 10 * number + 10):
                example = tf.train.Example()
                example.features.feature["ids"].int64_list.value.extend([row] * (2 + (row == 25)))
                writer.write(example.SerializeToString())
    return paths


def decode(record):
    parsed = tf.parse_single_example(record, {"ids": tf.FixedLenFeature([2], tf.int64)})
    parsed["ids"] = tf.to_int32(parsed["ids"])
    return parsed


def test_a_pipeline_as_bert_writes_it(example_files):
    names = Dataset.from_tensor_slices(tf.constant(list(map(str, example_files[:2])))).shuffle(2)
    records = names.apply(
        tf.contrib.data.parallel_interleave(tf.data.TFRecordDataset, sloppy=True, cycle_length=2)
    )
    batches = records.shuffle(100).apply(
        tf.contrib.data.map_and_batch(
            decode, batch_size=5, num_parallel_batches=4, drop_remainder=True
        )
    )
    assert batches.element_spec == {"ids": tf.TensorSpec([5, 2], tf.int32)}
    rows = [row for batch in elements(batches) for row in batch["ids"]]
    assert sorted(rows) == [[row, row] for row in range(20)] != rows


def test_a_bad_example_is_blamed_on_the_users_line(example_files):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"test_data\.py.*ids"):
        elements(tf.data.TFRecordDataset(example_files).map(decode).batch(4))


@pytest.mark.parametrize("contents", [b"a\n\nb\n", b"a\r\n\r\nb\r\n", b"\xef\xbb\xbfa\n\nb"])
def test_text_reads_like_clean_text(tmp_path, contents):
    (tmp_path / "lines").write_bytes(contents)
    assert elements(tf.data.TextLineDataset(tmp_path / "lines")) == [b"a", b"", b"b"]


def test_changing_a_result_does_not_change_the_dataset():
    rows = tf.placeholder(tf.int32, [None, None])
    iterator = Dataset.from_tensor_slices(rows).repeat().make_initializable_iterator()
    element, fed = iterator.get_next(), np.ones((1, 2), np.int32)
    with tf.Session() as session:
        session.run(iterator.initializer, {rows: fed})
        fed[:] = 5
        session.run(element)[:] = 7
        assert session.run(element).tolist() == [1, 1]


def test_unseeded_random_ops_differ_from_start_to_start():
    iterator = Dataset.range(1).map(lambda _: tf.random_uniform([4])).make_initializable_iterator()
    element, drawn = iterator.get_next(), set()
    with tf.Session() as session:
        for _ in range(3):
            session.run(iterator.initializer)
            drawn.add(tuple(session.run(element)))
    assert len(drawn) == 3


def test_a_time_out_reaches_a_blocked_generator():
    gate = threading.Event()

    def generate():
        yield 1
        gate.wait()
        yield 2

    element = (
        Dataset.from_generator(generate, tf.int32).batch(2).make_one_shot_iterator().get_next()
    )
    with tf.Session() as session:
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(element, options=tf.RunOptions(timeout_in_ms=30))
        gate.set()
        assert session.run(element).tolist() == [1, 2]


@pytest.mark.parametrize("drops", [False, True])
def test_a_map_that_waits_or_runs_out_within_a_batch_loses_no_row(drops):
    queue = tf.FIFOQueue(9, tf.int32, [[]])
    rows = Dataset.range(9).map(lambda _: queue.dequeue())
    batch = rows.batch(2, drops).make_one_shot_iterator().get_next()
    with tf.Session() as session:
        session.run(queue.enqueue(1))
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(batch, options=tf.RunOptions(timeout_in_ms=30))
        session.run(queue.enqueue_many([[2, 3]]))
        session.run(queue.close())
        assert session.run(batch).tolist() == [1, 2]
        assert drops or session.run(batch).tolist() == [3]
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(batch)


def test_python_functions_overlap():
    together = threading.Barrier(3, timeout=10)

    def meet(x):
        together.wait()
        return x

    dataset = Dataset.range(6).map(lambda x: tf.py_func(meet, [x], tf.int64), num_parallel_calls=3)
    assert elements(dataset) == list(range(6))


def test_a_generator_keeps_its_thread_and_is_closed(eager):
    local, closed = threading.local(), threading.Event()

    def generate():
        local.value = 4
        try:
            while True:
                yield local.value
        finally:
            closed.set()

    iterator = Dataset.from_generator(generate, tf.int32).prefetch(2).as_numpy_iterator()
    assert [next(iterator) for _ in range(3)] == [4, 4, 4]
    del iterator
    assert closed.is_set()


def test_an_error_in_a_generator_names_its_line(eager):
    def generate():
        yield {}["absent"]

    with pytest.raises(tf.errors.UnknownError, match=r"(?s)KeyError.*test_data\.py.*in generate"):
        list(Dataset.from_generator(generate, tf.int32))


def test_an_object_that_holds_its_own_dataset_is_collected(eager):
    class Loader:
        def __init__(self):
            self.dataset = Dataset.from_generator(self.rows, tf.int32).map(self.scaled)

        def rows(self):
            return [1]

        def scaled(self, x):
            return tf2.numpy_function(lambda y: y * len(self.rows()), [x], tf.int32)

    loader = Loader()
    assert list(loader.dataset.as_numpy_iterator()) == [1]
    loader = weakref.ref(loader)
    gc.collect()
    assert loader() is None


def test_exit_with_threads_at_work():
    process = started("""
        def slow():
            while True:
                time.sleep(0.001)
                yield 1
        def blocked():
            yield 1
            threading.Event().wait()
        D = tf.data.Dataset
        busy = D.counter().map(lambda x: tf.numpy_function(abs, [x], tf.int64), 4).prefetch(10**9)
        kept = [iter(D.from_generator(g, tf.int32).prefetch(10**9)) for g in (slow, blocked)]
        kept.append(iter(busy))
        print([int(next(iterator)) for iterator in kept])
    """)
    assert process.communicate(timeout=60) == ("[1, 1, 0]\n", "")
    assert process.returncode == 0


def test_ctrl_c_reaches_a_blocked_loop():
    process = started("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def blocked():
            print("waiting", flush=True)
            threading.Event().wait()
            yield 1
        list(tf.data.Dataset.from_generator(blocked, tf.int32).batch(2).prefetch(1))
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")


def test_an_estimator_starts_queue_runners_and_ends_with_their_input(tmp_path):
    def input_fn():
        return tf.train.batch(tf.train.slice_input_producer([np.arange(6.0)], num_epochs=2), 4)

    def model_fn(features, mode):
        total = tf.get_variable("total", initializer=np.float64(0))
        steps = total.assign_add(tf.reduce_sum(features)), tf.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=tf.group(steps))

    trained = tf.estimator.Estimator(model_fn, tmp_path).train(input_fn)
    assert [trained.get_variable_value(name) for name in ("global_step", "total")] == [3, 30]


def test_a_meta_graph_keeps_its_queues_and_readers():
    with tf.Graph().as_default():
        queue = tf.RandomShuffleQueue(2, 0, tf.string, ())
        queue.enqueue("word", name="put")
        tf.IdentityReader().read(queue, name="read")
        meta = tf.train.export_meta_graph()
    tf.train.import_meta_graph(meta)
    with tf.Session() as session:
        session.run("put")
        assert session.run("read:1") == b"word"


def test_closing_a_session_ends_its_runners_quietly():
    number = tf.train.range_input_producer(3, shuffle=False, capacity=1).dequeue()
    with tf.Session() as session:
        (thread,) = tf.train.start_queue_runners()
        assert session.run(number) == 0
    thread.join()
    assert tf.get_collection(tf.GraphKeys.QUEUE_RUNNERS)[0].exceptions_raised == []


def test_pandas_input_fn_takes_columns():
    class Frame(dict):
        index, columns = (0, 1), property(list)

    input_fn = tf.estimator.inputs.pandas_input_fn(Frame(a=[1, 2]), Frame(b=[3, 4]), shuffle=False)
    features, labels = tf.Session().run(input_fn())
    assert (features["a"].tolist(), labels["b"].tolist()) == ([1, 2], [3, 4])
