"""Writes records and events to a folder, and describes such a folder. Runs on either TensorFlow.

As a program, under the real one: reads OURS, writes THEIRS, and prints what it read in both.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf1
import tensorflow.compat.v2 as tf

COMPRESSIONS = ["", "ZLIB", "GZIP"]
_NAMES = """float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8
    uint16 uint32 uint64 bool string qint8 quint8 qint16 quint16 qint32"""
TYPES = _NAMES.split()
RANDOM = np.random.RandomState(0)
RECORDS = [b"", RANDOM.bytes(10), RANDOM.bytes(300_000), b"\0" * 70_000]
IMAGES = RANDOM.uniform(-0.2, 1.2, (3, 4, 5, 3)).astype("float32")


def array_of(name, shape):
    random = np.random.RandomState(len(name))
    count = int(np.prod(shape))
    if name == "string":
        return np.array([random.bytes(3 * i) for i in range(count)], object).reshape(shape)
    dtype = np.dtype(tf.as_dtype(name).as_numpy_dtype)
    if name == "bool":
        return random.uniform(size=shape) < 0.5
    return np.frombuffer(random.bytes(count * dtype.itemsize), dtype).reshape(shape)


def write(folder):
    folder.mkdir()
    for kind in COMPRESSIONS:
        with tf.io.TFRecordWriter(str(folder / f"récords {kind}"), kind) as writer:
            for record in RECORDS:
                writer.write(record)
    with tf.io.TFRecordWriter(str(folder / "tensors")) as writer:
        for name in TYPES:
            for shape in [(2, 3), (1,)]:
                array = array_of(name, shape)
                writer.write(tf.make_tensor_proto(array, name).SerializeToString())

    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [])
        tf1.summary.scalar("loss", x / 4)
        tf1.summary.histogram("weights", IMAGES * x)
        tf1.summary.image("floats", IMAGES)
        tf1.summary.image("grey", (IMAGES[..., :1] * 100 + 30).astype("uint8"), 1)
        tf1.summary.text("note", tf.constant("é"))
        with tf1.summary.FileWriter(str(folder / "v1")) as writer:
            for step in (1, 2):
                writer.add_summary(session.run(tf1.summary.merge_all(), {x: step}), step)
            writer.add_session_log(tf1.SessionLog(status="CHECKPOINT", checkpoint_path="a"), 2)

    writer = tf.summary.create_file_writer(str(folder / "v2"))
    with writer.as_default(step=7):
        with tf.name_scope("train"):
            for step in (1, 2):
                tf.summary.scalar("the loss", step / 4, step, description="about")
        tf.summary.histogram("weights", IMAGES, buckets=4)
        tf.summary.histogram("same", [3, 3], buckets=2)
        tf.summary.histogram("none", np.zeros(0), buckets=2)
        tf.summary.image("floats", IMAGES, max_outputs=2)
        tf.summary.text("note", ["a", "é"])
        for name in TYPES:
            if name not in ("qint16", "quint16"):  # TensorFlow makes no such constants eagerly.
                tf.summary.write(f"types/{name}", tf.constant(array_of(name, (2, 3)), name))
    writer.close()


def described(array, png):
    if array.dtype == object:
        items = [png(item) if item.startswith(b"\x89PNG") else item.hex() for item in array.flat]
        return [list(array.shape), items]
    return [list(array.shape), array.dtype.itemsize, array.tobytes().hex()]


def read(folder, png=len):
    seen = {}
    for kind in COMPRESSIONS:
        records = tf1.io.tf_record_iterator(str(folder / f"récords {kind}"), kind)
        seen[f"records {kind}"] = list(records) == RECORDS
    empty = type(tf.make_tensor_proto(0))
    for i, record in enumerate(tf1.io.tf_record_iterator(str(folder / "tensors"))):
        message = empty.FromString(record)
        seen[f"tensor {TYPES[i // 2]} {i % 2}"] = [
            message.dtype,
            described(tf.make_ndarray(message), png),
        ]
    for form in ("v1", "v2"):
        [path] = (folder / form).iterdir()
        for event in tf1.train.summary_iterator(str(path)):
            if not event.HasField("summary"):
                kind = event.WhichOneof("what")
                seen[f"{form} {kind}"] = str(getattr(event, kind))
            for value in event.summary.value:
                kind = value.WhichOneof("value")
                body = getattr(value, kind)
                if kind == "tensor":
                    body = [body.dtype, described(tf.make_ndarray(body), png)]
                    seen.setdefault(
                        f"{form} {value.tag} plugin", value.metadata.plugin_data.plugin_name
                    )
                elif kind == "image":
                    body = [
                        body.height,
                        body.width,
                        body.colorspace,
                        png(body.encoded_image_string),
                    ]
                elif kind == "histo":
                    body = body.SerializeToString().hex()
                seen[f"{form} {value.tag} {event.step}"] = body
    return seen


def tensorboard_scalars(folder):
    from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

    old = event_accumulator.EventAccumulator(str(folder / "v1")).Reload()
    shown = {"accumulator": [[event.step, event.value] for event in old.Scalars("loss")]}
    for form in ("v1", "v2"):
        new = plugin_event_accumulator.EventAccumulator(str(folder / form)).Reload()
        for tag in new.PluginTagToContent("scalars"):
            shown[tag] = [
                [e.step, float(tf.make_ndarray(e.tensor_proto))] for e in new.Tensors(tag)
            ]
    return shown


def main(ours, theirs):
    def pixels(png):
        return tf.io.decode_png(png).numpy().tolist()

    write(theirs)
    results = {
        "ours": read(ours, pixels),
        "theirs": read(theirs, pixels),
        "theirs undecoded": read(theirs),
        "tensorboard": tensorboard_scalars(ours),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
