"""Writes checkpoints, and checks those of the other side. It runs unchanged on both."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

NAMES = """
    float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32
    uint64 qint8 quint8 qint32 bool string
"""
TYPES = NAMES.split()
# TensorFlow stores these, but has no variables of them.
RAW_TYPES = ["qint16", "quint16"]
# The keys of parts spell offsets in one, two and three bytes.
TABLE = np.arange(9000 * 4, dtype=np.float32).reshape(9000, 4)


def any_bits(name, shape):
    count, random = int(np.prod(shape)), np.random.RandomState(len(shape))
    if name == "string":
        texts = [random.bytes(length * 40) + b"\0" * length for length in range(count)]
        return np.array(texts, object).reshape(shape)
    if name == "bool":
        return random.randint(0, 2, count).astype(bool).reshape(shape)
    plain = tf.as_dtype(name.removeprefix("q"))
    return np.frombuffer(random.bytes(count * plain.size), plain.as_numpy_dtype).reshape(shape)


def tensors():
    shapes = [(), (0, 3), (2, 3)]
    found = {f"{t}/é{i}": (t, any_bits(t, s)) for t in TYPES for i, s in enumerate(shapes)}
    # Enough to fill several blocks of the index.
    return found | {f"{i}/{'long' * 10000}": ("int32", np.int32(i)) for i in range(15)}


def variables(parts, axis):
    plain = {
        key: tf.Variable(tf.placeholder(kind, array.shape), use_resource=True)
        for key, (kind, array) in tensors().items()
    }
    cut = tf.fixed_size_partitioner(parts, axis)
    return plain, tf.get_variable("table", initializer=tf.constant(TABLE), partitioner=cut)


def same(found, wanted):
    found = np.asarray(found, object if wanted.dtype == object else None)
    bits = (lambda a: a.tolist()) if wanted.dtype == object else (lambda a: a.tobytes())
    return found.shape == wanted.shape and bits(found) == bits(wanted)


def write_by_name(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        session.run(tf.random_uniform([]))  # Its count goes into our header.
        plain, table = variables(12, 0)
        feeds = {plain[key].initial_value: array for key, (_, array) in tensors().items()}
        session.run(tf.global_variables_initializer(), feeds)
        tf.train.Saver({**plain, "table": table}).save(session, f"{folder}/names/model", 3)


def check_by_name(folder):
    wanted = tensors()
    reader = tf.train.load_checkpoint(f"{folder}/names")
    types = {key: dtype.name for key, dtype in reader.get_variable_to_dtype_map().items()}
    assert types == {"table": "float32"} | {key: kind for key, (kind, _) in wanted.items()}
    assert same(reader.get_tensor("table"), TABLE)
    with tf.Graph().as_default(), tf.Session() as session:
        plain, table = variables(3, 1)
        saver = tf.train.Saver({**plain, "table": table})
        saver.restore(session, tf.train.latest_checkpoint(f"{folder}/names"))
        assert same(session.run(tf.identity(table)), TABLE)
        for key, found in session.run(plain).items():
            assert same(found, wanted[key][1]), key


def write_raw(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        values = [tf.placeholder(kind, [2, 3]) for kind in RAW_TYPES]
        feeds = {value: any_bits(value.dtype.name, (2, 3)) for value in values}
        if __name__ == "__main__":
            names = {"tensor_names": RAW_TYPES, "shape_and_slices": ["", ""]}
            session.run(tf.raw_ops.SaveV2(prefix=f"{folder}/raw", tensors=values, **names), feeds)
        else:
            saver = tf.train.Saver({value.dtype.name: tf.Variable(value) for value in values})
            session.run(tf.global_variables_initializer(), feeds)
            saver.save(session, f"{folder}/raw")


def check_raw(folder):
    reader = tf.train.load_checkpoint(f"{folder}/raw")
    for kind in RAW_TYPES:
        assert reader.get_variable_to_dtype_map()[kind].name == kind
        assert same(reader.get_tensor(kind), any_bits(kind, (2, 3)))


class Part(tf2.Module):
    def __init__(self, value):
        self.weight = tf2.Variable([value, 2 * value])


def trained_objects(value):
    model = Part(value)
    model.parts = [Part(value + 1), None, {"a/b.c": Part(value + 2), "same": model.weight}]
    optimizer = tf.train.AdamOptimizer(value)
    optimizer.apply_gradients([(model.weight * value, model.weight)])
    values = [*model.variables, optimizer.get_slot(model.weight, "v")]
    return tf2.train.Checkpoint(model=model, optimizer=optimizer), values


def write_objects(folder):
    manager = tf2.train.CheckpointManager(trained_objects(1.0)[0], f"{folder}/objects", 2)
    for _ in range(3):
        manager.save()


def check_objects(folder):
    checkpoint, values = trained_objects(5.0)
    manager = tf2.train.CheckpointManager(checkpoint, f"{folder}/objects", 2)
    assert manager.checkpoints == [f"{folder}/objects/ckpt-{n}" for n in (2, 3)]
    checkpoint.restore(manager.latest_checkpoint).assert_consumed()
    for found, wanted in zip(values, trained_objects(1.0)[1], strict=True):
        # The two sides round Adam's step differently.
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-5)
    assert int(checkpoint.save_counter) == 3


WRITERS = write_by_name, write_raw, write_objects
CHECKS = check_by_name, check_raw, check_objects

if __name__ == "__main__":
    ours, theirs = sys.argv[1:]
    for work in WRITERS:
        work(theirs)
    for work in CHECKS:
        work(ours)
    print("read")
