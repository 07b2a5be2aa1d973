"""gfile, record files, tensors as messages, and TensorFlow 1's summaries."""

import os
import pathlib
import tempfile
import zlib

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, sample

cases = Cases()
gfile = tf.io.gfile


def in_folder(program):
    """Runs `program` in a new working folder with a few files."""

    def run():
        before = os.getcwd()
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                os.makedirs("d/e")
                for name in ["d/a.txt", "d/b é.txt", "d/.hidden", "d/e/c.txt"]:
                    pathlib.Path(name).write_bytes("one\r\n\ntwö\rx\nlast".encode())
                return program()
            finally:
                os.chdir(before)

    return run


def add(program):
    cases.add(program.__name__, in_folder(program))


def table(**programs):
    for name, program in programs.items():
        cases.add(name, in_folder(program))


def run(fetches):
    with tf.Session() as session:
        return session.run(fetches)


table(
    lines=lambda: [list(gfile.GFile("d/a.txt", mode)) for mode in ("r", "rb")],
    all_bytes=lambda: gfile.GFile(pathlib.Path("d/b é.txt"), "rb").read(),
    opens_late=lambda: gfile.GFile("none").name,
    missing_file_fails=lambda: gfile.GFile("none").read(),
    reading_a_folder_fails=lambda: gfile.GFile("d").read(),
    missing_folder_fails=lambda: gfile.GFile("none/x", "w").write("x"),
    reading_a_writer_fails=lambda: gfile.GFile("x", "w").read(),
    writing_a_reader_fails=lambda: gfile.GFile("d/a.txt").write("x"),
    unknown_mode_fails=lambda: gfile.GFile("x", "x"),
    exists=lambda: [gfile.exists(p) for p in ["d", b"d/a.txt", "none", "d/a.txt/x", ""]],
    isdir=lambda: [gfile.isdir(p) for p in ["d", "d/", "d/a.txt", "none"]],
    listdir=lambda: sorted(tf.gfile.ListDirectory(dirname="d")),
    listing_a_file_fails=lambda: gfile.listdir("d/a.txt"),
    globs=lambda: [
        sorted(gfile.glob(pattern))
        for pattern in ["d/*", "d/*/?.txt", "d/[ab]*", "d/[^a]*.txt", "none/*", "d/a.txt", "d/x"]
    ],
    glob_without_a_folder=lambda: [gfile.glob("?"), gfile.glob("d"), gfile.glob("?/a*")],
    glob_of_a_list=lambda: gfile.glob(["d/e/*", "d/a*"]),
    walk=lambda: [(top, a, sorted(b)) for top, a, b in tf.gfile.Walk("d", in_order=False)],
    stat=lambda: [gfile.stat("d/a.txt").length, gfile.stat("d").is_directory],
    stat_of_nothing_fails=lambda: gfile.stat("none"),
    join=lambda: [gfile.join("a", "b"), gfile.join("ram://a/", "b", "c")],
    mkdir_twice=lambda: [gfile.mkdir("d"), gfile.makedirs("d/e"), gfile.makedirs("x/y/z")],
    mkdir_without_parent_fails=lambda: gfile.mkdir("x/y"),
    copy_over_fails=lambda: gfile.copy("d/a.txt", "d/.hidden"),
    rename_over_fails=lambda: gfile.rename("d/a.txt", "d/.hidden"),
    rename_of_nothing_fails=lambda: gfile.rename("none", "x"),
    remove_of_nothing_fails=lambda: gfile.remove("none"),
    rmtree_of_nothing_fails=lambda: gfile.rmtree("none"),
    unknown_scheme_fails=lambda: gfile.GFile("nowhere://a/b").read(),
    read_file=lambda: run(tf.read_file("d/a.txt")),
    matching_files=lambda: run(tf.matching_files(["d/e/*", "d/*.txt"])),
    unknown_compression_fails=lambda: tf.io.TFRecordWriter("x", "LZ4"),
    text_as_records_fails=lambda: list(tf.io.tf_record_iterator("d/a.txt")),
)


@add
def seek_and_tell():
    with gfile.GFile("d/a.txt", "rb") as file:
        seen = [file.read(2), file.tell(), file.readline(), file.tell(), file.size()]
        for offset, whence in [(1, 0), (2, 1), (-3, 2)]:
            file.seek(offset, whence)
            seen.append(file.read(2))
        return [*seen, file.read(100), file.read()]


@add
def write_and_append():
    with gfile.GFile("x", "w") as file:
        file.write("é")
        file.write(b"\xff")
        positions = [file.tell()]
    with tf.gfile.Open("x", "ab") as file:
        file.write("z")
        positions.append(file.tell())
    gfile.GFile("never", "w").close()
    return positions, pathlib.Path("x").read_bytes(), gfile.exists("never")


@add
def move_things():
    tf.gfile.Copy("d/a.txt", "x")
    tf.gfile.Rename("x", "d/.hidden", overwrite=True)
    tf.gfile.Remove("d/a.txt")
    tf.gfile.DeleteRecursively("d/e")
    run(tf.write_file("new/y", b"\0y"))
    return sorted(map(str, pathlib.Path().rglob("*"))), pathlib.Path("new/y").read_bytes()


@add
def record_bytes():
    stored = []
    for kind, wrapper in [(None, None), ("ZLIB", 15), (tf.io.TFRecordCompressionType.GZIP, 31)]:
        with tf.python_io.TFRecordWriter("r", kind) as writer:
            for record in [b"", "é", b"\0" * 20]:
                writer.write(record)
        data = pathlib.Path("r").read_bytes()
        options = tf.io.TFRecordOptions(kind)
        stored += [zlib.decompress(data, wrapper) if wrapper else data]
        stored += tf.python_io.tf_record_iterator("r", options)
    return stored


@cases
def example_bytes():
    feature = tf.train.Feature
    example = tf.train.SequenceExample(
        context=tf.train.Features(feature={"a": feature(int64_list={"value": [1, -1]})})
    )
    steps = example.feature_lists.feature_list["b"].feature
    steps.add().float_list.value.append(0.5)
    steps.add().bytes_list.CopyFrom(tf.train.BytesList(value=[b"x"]))
    return example.SerializeToString(), str(example)


@cases
def tensor_messages():
    values = [1.5, [1, 2], [[b"a"], [b""]], np.zeros((0, 2)), np.uint8([7]), np.int64(-1), True]
    messages = [tf.make_tensor_proto(value) for value in values]
    return [(message.SerializeToString(), tf.make_ndarray(message)) for message in messages]


@cases
def short_lists_repeat():
    message = tf.make_tensor_proto([1], tf.int32)
    message.tensor_shape.CopyFrom(tf.TensorShape([2, 3]).as_proto())
    message.int_val.append(2)
    return tf.make_ndarray(message), tf.make_ndarray(tf.make_tensor_proto([1, 2], shape=[4]))


@cases
def shape_messages():
    shapes = [tf.TensorShape(dims) for dims in (None, [], [None, 3])]
    return [
        (s.as_proto().SerializeToString(), str(tf.TensorShape(s.as_proto()).rank)) for s in shapes
    ]


def tags(summary):
    return [value.tag for value in tf.Summary.FromString(run(summary)).value]


def pixels(png):
    """Of a PNG with one row, where the filters that look upwards change nothing."""
    start = png.index(b"IDAT")
    kind, *row = zlib.decompress(png[start + 4 :][: int.from_bytes(png[start - 4 : start], "big")])
    assert kind == 0 or len(row) <= 4, "a filter would have to be undone"
    return row


@cases
def summary_names():
    with tf.name_scope("outer"):
        made = [
            tf.summary.scalar("a b", 1),
            tf.summary.scalar("a b", 2.5),
            tf.summary.histogram("h", [1.0], family="f"),
            tf.summary.text("t", tf.constant("x")),
            tf.summary.image("i", np.zeros((2, 1, 1, 1), "uint8")),
            tf.summary.image("j", np.zeros((2, 1, 1, 1), "uint8"), max_outputs=1),
            tf.summary.scalar("apart", 1, collections=["other"]),
        ]
    merged = tf.summary.merge_all()
    return [s.name for s in [*made, merged]], tags(merged), tf.summary.merge_all("none")


cases.table(
    scalar_summary=lambda: tf.summary.scalar("s", tf.constant(3, tf.int64)),
    histogram_summary=lambda: tf.summary.histogram("h", np.append(sample(9), [0, 0, 1e30])),
    empty_histogram=lambda: tf.summary.histogram("h", np.zeros(0)),
    text_summary=lambda: tf.summary.text("t", tf.constant(["a", "é"])),
    tensor_summary=lambda: tf.summary.tensor_summary("t", [[1, 2]], "about", display_name="T"),
    histogram_of_nan_fails=lambda: tf.summary.histogram("h", [np.nan]),
    text_of_numbers_fails=lambda: tf.summary.text("t", tf.constant(1)),
    repeated_tag_fails=lambda: tf.summary.merge([tf.summary.scalar("s", 1)] * 2),
    merging_junk_fails=lambda: tf.summary.merge([tf.constant(b"\xff")]),
    image_of_two_channels_fails=lambda: tf.summary.image("i", np.zeros((1, 1, 1, 2), "float32")),
    scaled_images=lambda: [
        pixels(value.image.encoded_image_string)
        for value in tf.Summary.FromString(
            run(
                tf.summary.image(
                    "i",
                    np.float32([[0.1, 0.7, 0.3], [-1, 0.3, 2], [np.nan, 0, 0], [0, 0, 0]]).reshape(
                        4, 1, 1, 3
                    ),
                    max_outputs=4,
                )
            )
        ).value
    ],
)
