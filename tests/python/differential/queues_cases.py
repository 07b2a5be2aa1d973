"""Queues, readers, queue runners, batches and the Supervisor."""

import os
import pathlib
import threading

import numpy as np
import tensorflow.compat.v1 as tf

from files_cases import in_folder
from harness import Cases, raised

cases = Cases()
train = tf.train


def with_files(program):
    cases.add(program.__name__, in_folder(program))


def drained(fetches):
    """All that the runners give."""
    found = []
    with train.MonitoredSession() as session:
        while True:
            found.append(session.run(fetches))
    return found


@cases
def a_queue_keeps_its_order_until_it_is_closed_and_empty():
    queue = tf.FIFOQueue(4, [tf.int32, tf.string], [[2], []], names=["pair", "word"])
    one = queue.enqueue({"pair": [1, 2], "word": "a"})
    many = queue.enqueue_many({"word": ["b", "c", "d"], "pair": [[3, 4], [5, 6], [7, 8]]})
    takes = [queue.dequeue(), queue.dequeue_many(2), queue.dequeue_up_to(5)]
    with tf.Session() as s:
        seen = [s.run(x) for x in (one, many, queue.size(), *takes[:2], queue.close())]
        seen += [raised(s.run, one), raised(s.run, takes[1]), s.run(queue.is_closed())]
        seen += [s.run(takes[2]), raised(s.run, takes[0]), raised(s.run, takes[2])]
    return seen, [take["pair"].shape for take in takes], queue.name, queue.dtypes, queue.shapes


@cases
def a_batch_may_exceed_the_capacity():
    queue = tf.FIFOQueue(2, tf.int64, ())
    fill, take = queue.enqueue_many(np.arange(7)), queue.dequeue_many(7)
    with tf.Session() as session:
        thread = threading.Thread(target=session.run, args=[fill])
        thread.start()
        found = session.run(take)
        thread.join()
        return found, session.run(queue.dequeue_many(0))


@cases
def a_wait_times_out():
    queue = tf.FIFOQueue(1, tf.float32)
    put, take, brief = queue.enqueue(1.0), queue.dequeue(), tf.RunOptions(timeout_in_ms=30)
    with tf.Session() as s:
        empty = raised(s.run, take, options=brief)
        s.run(put)
        return empty, raised(s.run, put, options=brief), s.run(take), take.shape


@cases
def padding_and_shuffling():
    padding = tf.PaddingFIFOQueue(5, [tf.int32, tf.string], [[None, 1], [None]])
    shuffling = tf.RandomShuffleQueue(50, 10, tf.int32, [[]], seed=1)
    with tf.Session() as s:
        s.run(padding.enqueue([[[1]], ["a", "b"]]))
        s.run(padding.enqueue([[[2], [3]], ["c"]]))
        s.run(shuffling.enqueue_many([tf.range(30)]))
        order = s.run(shuffling.dequeue_many(20)).tolist()
        held = raised(s.run, shuffling.dequeue(), options=tf.RunOptions(timeout_in_ms=30))
        s.run(shuffling.close())
        order += s.run(shuffling.dequeue_many(10)).tolist()
        return s.run(padding.dequeue_many(2)), held, sorted(order), order == sorted(order)


@cases
def queues_of_one_shared_name_are_one():
    first, second = (tf.FIFOQueue(2, tf.int32, shared_name="q") for _ in range(2))
    with tf.Session() as session:
        session.run(first.enqueue(3))
        return session.run(second.dequeue())


@cases
def faults():
    queue, shaped = tf.FIFOQueue(2, tf.int32), tf.FIFOQueue(2, tf.int32, [[2]])
    x = tf.placeholder(tf.int32)
    with tf.Session() as s:
        return [
            raised(shaped.enqueue, [[1, 2, 3]]),
            raised(s.run, shaped.enqueue(x), {x: [1]}),
            raised(s.run, queue.dequeue_many(1)),
            raised(queue.enqueue, {"a": 1}),
            raised(tf.FIFOQueue, 2, tf.int32, [[None]]),
            raised(train.batch, [x], 2),
            raised(train.string_input_producer, []),
            raised(train.limit_epochs, x, 0),
        ]


@cases
def counting_up():
    count = tf.Variable(1, use_resource=True)
    step = tf.count_up_to(count, 3)
    with tf.Session() as s:
        s.run(count.initializer)
        return s.run(step), s.run(step), raised(s.run, step), s.run(count)


@with_files
def readers():
    for name, count in (("a", 3), ("b", 0), ("c", 1)):
        with tf.io.TFRecordWriter(f"{name}.records", "GZIP") as writer:
            for number in range(count):
                writer.write(f"{name}{number}".encode())
        pathlib.Path(name).write_text("head\n" + f"{name}1\n" * count)
    kinds = [
        (tf.TextLineReader(skip_header_lines=1), "abc"),
        (tf.WholeFileReader(), "ab"),
        (tf.IdentityReader(), "xy"),
        (tf.FixedLengthRecordReader(3, header_bytes=5), "abc"),
        (tf.TFRecordReader(options="GZIP"), [f"{name}.records" for name in "abc"]),
    ]
    found = []
    for reader, names in kinds:
        queue = tf.FIFOQueue(9, tf.string, ())
        counts = reader.num_records_produced(), reader.num_work_units_completed()
        one, some = reader.read(queue), reader.read_up_to(queue, 5)
        with tf.Session() as s:
            s.run(queue.enqueue_many([list(names)]))
            s.run(queue.close())
            found += [list(s.run(one)), list(s.run(some)), s.run(counts)]
            found += [raised(s.run, one), raised(s.run, one), s.run(counts)]
            found += [s.run(reader.reset()), s.run(counts)]
    return found


@with_files
def files_to_batches():
    for name in "12":
        pathlib.Path(f"{name}.csv").write_text(f"{name},0.5\n{name},1.5\n")
    # Apart, since TensorFlow does not know the shape of the variable that holds the names.
    with tf.Graph().as_default():
        names = train.match_filenames_once("*.csv")
        _, line = tf.TextLineReader().read(train.string_input_producer(names, 2, shuffle=False))
        label, x = tf.decode_csv(line, [[0], [0.0]])
        batch = train.batch({"x": x, "label": label}, 3, allow_smaller_final_batch=True)
        summaries = [op.op.name for op in tf.get_collection(tf.GraphKeys.SUMMARIES)]
        return drained([batch["label"], batch["x"]]), batch["x"].shape, summaries


@cases
def slices_to_padded_batches():
    size, word = train.slice_input_producer([[1, 3, 2, 1, 9], list("abcde")], 1, shuffle=False)
    batch = train.batch([tf.range(size), word], 2, dynamic_pad=True)
    return drained(batch), [x.shape for x in batch], [v.name for v in tf.local_variables()]


@cases
def sparse_batches():
    size = train.range_input_producer(4, 1, shuffle=False).dequeue()
    row = tf.sparse.from_dense(tf.range(size) * 2)
    batch = train.batch([tf.SparseTensor(row.indices, row.values, row.dense_shape)], 2)
    return [list(found) for found in drained(batch)]


@cases
def shuffled_and_joined_batches():
    def numbers(start):
        return [train.limit_epochs(tf.range(start, start + 20), 2)]

    options = {"enqueue_many": True, "capacity": 50}
    batches = [
        train.shuffle_batch(numbers(0), 8, min_after_dequeue=9, num_threads=2, **options),
        train.batch_join([numbers(0), numbers(50)], 16, **options),
        train.shuffle_batch_join([numbers(0), numbers(50)], 16, min_after_dequeue=9, **options),
    ]
    found = [np.concatenate(x).tolist() for x in zip(*drained(batches), strict=True)]
    return [[sorted(x) for x in found], found[0][:20] == list(range(20)), batches[0].shape]


@cases
def a_coordinator_stops_runners_and_raises_their_error():
    rows = train.input_producer([[1, 2], [3, 4]], shuffle=False, capacity=1).dequeue()
    broken = tf.FIFOQueue(1, tf.int32)
    runner = train.QueueRunner(broken, [broken.enqueue(tf.placeholder(tf.int32))])
    train.add_queue_runner(runner, "broken")
    with tf.Session() as session:
        coord, other = train.Coordinator(), train.Coordinator()
        threads = train.start_queue_runners(coord=coord)
        found = [session.run(rows) for _ in range(3)]
        coord.request_stop()
        coord.join(threads)
        train.start_queue_runners(session, other, collection="broken")
        return found, len(threads), raised(other.join)


@with_files
def a_supervisor_saves_restores_and_ends_with_its_input():
    def attempt():
        with tf.Graph().as_default():
            step = train.get_or_create_global_step()
            number = train.range_input_producer(3, 1, shuffle=False).dequeue()
            advance = tf.assign_add(step, tf.cast(number, tf.int64) + 1)
            supervisor = train.Supervisor(logdir="logs", save_model_secs=0, save_summaries_secs=0)
            seen = []
            with supervisor.managed_session() as session:
                while not supervisor.should_stop():
                    seen.append(session.run(advance))
                    supervisor.saver.save(session, supervisor.save_path, supervisor.global_step)
            return seen, tf.get_default_graph().finalized, supervisor.should_stop()

    return attempt(), attempt(), train.latest_checkpoint("logs"), os.path.exists("logs/graph.pbtxt")


@cases
def a_supervisor_raises_what_its_block_or_a_loop_raised():
    tf.Variable(1.0)
    supervisor = train.Supervisor()

    def managed(work):
        with supervisor.managed_session():
            work()

    def fail_in_a_loop():
        supervisor.loop(60, int, ["x"])
        supervisor.wait_for_stop()

    return raised(managed, lambda: {}["key"]), raised(managed, fail_in_a_loop)
