"""The parsers against real protobuf and Python's csv, and tables that read files."""

import csv
import io
import random
import struct

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError

KINDS = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
KEYS = ["", "a", "b", "long key"]


def varint(n):
    n %= 1 << 64
    return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


class Wire:
    """Writes Examples in every way that the format allows, as no serialiser does."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def unknown(self):
        group = varint(9 << 3 | 3) + field(1, b"x") + varint(9 << 3 | 4)
        fixed = varint(8 << 3 | 1) + bytes(8)
        return self.random.choice([b""] * 9 + [field(7, b"?"), b"\x30\x81\x01", group, fixed])

    def several(self, make, most, least=0):
        return b"".join(make() + self.unknown() for _ in range(self.random.randint(least, most)))

    def values(self, kind):
        draw = self.random
        if kind == 1:
            return field(1, draw.randbytes(draw.randrange(20)))
        bits = draw.choice([1, 7, 15, 30, 64])
        items = [
            struct.pack("<f", draw.random()) if kind == 2 else varint(draw.getrandbits(bits))
            for _ in range(draw.randrange(24))
        ]
        if draw.random() < 0.7:
            return field(1, b"".join(items))
        return b"".join((b"\x0d" if kind == 2 else b"\x08") + item for item in items)

    def feature(self, kind):
        # A list of another kind is replaced by what follows it.
        start = field(kind % 3 + 1, self.values(kind % 3 + 1)) * (self.random.random() < 0.2)
        return start + self.several(
            lambda: field(kind, self.several(lambda: self.values(kind), 2)), 2, bool(start)
        )

    def entry(self, kind):
        keys = [
            field(1, self.random.choice(KEYS).encode()) for _ in range(self.random.randrange(3))
        ]
        parts = keys + [field(2, self.feature(kind)) for _ in range(self.random.randrange(3))]
        self.random.shuffle(parts)
        return field(1, b"".join(parts))

    def example(self, kind):
        return self.several(lambda: field(1, self.several(lambda: self.entry(kind), 4)), 3)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_examples_mean_what_they_do_to_protobuf(kind):
    name, dtype = list(KINDS.items())[kind - 1]
    records = [Wire(seed).example(kind) for seed in range(300)]
    messages = [tf.train.Example.FromString(record).features.feature for record in records]
    sparse = tf.parse_example(records, dict.fromkeys(KEYS, tf.VarLenFeature(dtype)))
    spec = tf.FixedLenSequenceFeature([], dtype, allow_missing=True)
    padded = tf.parse_example(records, dict.fromkeys(KEYS, spec))
    sparse, padded = tf.Session().run([sparse, padded])
    for key in KEYS:
        rows = [list(getattr(message[key], name).value) for message in messages]
        assert sum(map(len, rows)) > 50
        assert sparse[key].values.tolist() == [x for row in rows for x in row]
        assert sparse[key].indices[:, 0].tolist() == [i for i, row in enumerate(rows) for _ in row]
        assert [list(p[: len(r)]) for p, r in zip(padded[key], rows, strict=True)] == rows


def test_a_cut_example_is_refused_just_where_protobuf_refuses_it():
    serialized = tf.placeholder(tf.string, [])
    parsed = tf.parse_single_example(serialized, dict.fromkeys(KEYS, tf.VarLenFeature(tf.int64)))
    record = b"".join(Wire(seed).example(3) for seed in range(3))
    session, refused = tf.Session(), 0
    for cut in (record[:end] for end in range(min(len(record), 400))):
        try:
            tf.train.Example.FromString(cut)
        except DecodeError:
            refused += 1
            with pytest.raises(tf.errors.InvalidArgumentError, match="Could not parse"):
                session.run(parsed, {serialized: cut})
        else:
            session.run(parsed, {serialized: cut})
    assert refused > 10


def test_errors_name_the_feature_and_the_example():
    good = field(1, field(1, field(1, b"n") + field(2, field(3, b"\x08\x01"))))
    parsed = tf.parse_example(
        [good, b""], {"n": tf.FixedLenFeature([], tf.int64)}, example_names=["first", "second"]
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'n' of example 1 \('second'\)"):
        tf.Session().run(parsed)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_csv_reads_what_python_writes(quoting, start):
    draw = random.Random(0)
    rows = [
        ["".join(draw.choices('a é,"\r\n', k=i % 5)) for i in range(n, n + 3)] for n in range(200)
    ]
    lines = []
    for row in rows:
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerow(row)
        lines.append(start + text.getvalue())
    columns = tf.Session().run(tf.decode_csv(lines, [[""]] * 3))
    assert [[x.decode() for x in row] for row in zip(*columns, strict=True)] == rows


def test_raw_complex_numbers_swap_each_part():
    numbers = np.array([1 + 2j, 3 - 4j], ">c8")
    decoded = tf.decode_raw(numbers.tobytes(), tf.complex64, little_endian=False)
    assert tf.Session().run(decoded).tolist() == numbers.tolist()


def test_concat_sends_each_gradient_to_its_own_value():
    a, b = tf.constant([1.0, 2.0]), tf.constant([3.0])
    parts = [tf.SparseTensor([[0, 0], [1, 0]], a, [2, 1]), tf.SparseTensor([[0, 0]], b, [2, 1])]
    loss = tf.reduce_sum(tf.sparse.concat(1, parts).values ** 2)
    assert [g.tolist() for g in tf.Session().run(tf.gradients(loss, [a, b]))] == [[2, 4], [6]]


@pytest.mark.parametrize("text", ["a\nb c\né\n", "a\r\nb c\r\né\r\n", "\ufeffa\nb c\né"])
def test_vocabulary_files_read_like_clean_ones(tmp_path, text):
    path = tmp_path / "wörter list.txt"
    path.write_bytes(text.encode())
    ids = tf.contrib.lookup.index_table_from_file(str(path), num_oov_buckets=1)
    words = tf.contrib.lookup.index_to_string_table_from_file(path, vocab_size=2)
    found = ids.lookup(tf.constant(["a", "b c", "é", "?"]))
    back = words.lookup(found)
    assert len(tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS)) == 2
    with tf.train.MonitoredSession() as session:
        assert session.run(found).tolist() == [0, 1, 2, 3]
        assert session.run(back).tolist() == [b"a", b"b c", b"UNK", b"UNK"]


@pytest.mark.parametrize(
    ("text", "size", "fault"),
    [
        ("a\t1\n\nb\t2\n", None, "line 2: it is empty"),
        ("a\t1\nb\n", None, "line 2: there is no column 1"),
        ("a\t1\nb\tx\n", None, 'line 2: "x" is not a valid float32'),
        ("a\t1\n", 2, "there are 1 lines"),
    ],
)
def test_a_bad_table_file_names_its_line_and_fills_nothing(tmp_path, text, size, fault):
    path = tmp_path / "table.tsv"
    path.write_text(text)
    source = tf.lookup.TextFileInitializer(str(path), tf.string, 0, tf.float32, 1, size)
    table, session = tf.lookup.StaticHashTable(source, 0), tf.Session()
    with pytest.raises(tf.errors.InvalidArgumentError, match=fault):
        session.run(table.initializer)
    assert session.run(table.size()) == 0
    path.write_text("a\t1\nb\t2.5\n")
    session.run(table.initializer)
    assert session.run(table.lookup("b")) == 2.5


def test_ragged_results_are_refused():
    with pytest.raises(NotImplementedError, match="ragged"):
        tf.compat.v2.strings.split(["a b"])


def test_eager_tables_work_at_once_and_outlive_their_objects_in_a_function(eager):
    tf2 = tf.compat.v2

    def table():
        pairs = tf2.lookup.KeyValueTensorInitializer(["a"], [5], value_dtype=tf.int64)
        return tf2.lookup.StaticVocabularyTable(pairs, 1)

    words = tf.constant(["a", "b"])
    assert table().lookup(words).numpy().tolist() == [5, 1]
    held = [table()]
    traced = tf2.function(lambda x: held[0][x]).get_concrete_function(words)
    held.clear()
    assert traced(words).numpy().tolist() == [5, 1]
    handle = table().resource_handle
    assert tf.raw_ops.LookupTableSizeV2(table_handle=handle).numpy() == 0


def test_eager_parsing_and_sparse_gradients(eager):
    tf2 = tf.compat.v2
    record = field(1, field(1, field(1, b"n") + field(2, field(3, b"\x08\x01\x08\x02"))))
    ids = tf2.io.parse_example([record, b""], {"n": tf2.io.VarLenFeature(tf.int64)})["n"]
    assert tf2.sparse.to_dense(ids).numpy().tolist() == [[1, 2], [0, 0]]
    table = tf2.Variable([[1.0], [2.0], [4.0]])
    with tf2.GradientTape() as tape:
        means = tf2.nn.safe_embedding_lookup_sparse(table, ids)
    assert means.numpy().tolist() == [[3], [0]]
    assert tf.convert_to_tensor(tape.gradient(means, table)).numpy().tolist() == [[0], [0.5], [0.5]]


@pytest.mark.parametrize("eagerly", [False, True])
def test_a_dataset_parses_and_looks_up(request, eagerly):
    if eagerly:
        request.getfixturevalue("eager")
    table = tf.contrib.lookup.index_table_from_tensor(["a", "b"])

    def ids(record):
        parsed = tf.parse_single_example(record, {"w": tf.VarLenFeature(tf.string)})
        return table.lookup(parsed["w"])

    lists = [field(1, b"b") + field(1, b"?"), field(1, b"a")]
    records = [field(1, field(1, field(1, b"w") + field(2, field(1, x)))) for x in lists]
    dataset = tf.data.Dataset.from_tensor_slices(records).map(ids).batch(2)
    dataset = dataset.map(lambda x: tf.sparse.to_dense(x, 9))
    if eagerly:
        found = next(iter(dataset)).numpy()
    else:
        iterator, session = tf.data.make_initializable_iterator(dataset), tf.Session()
        session.run([tf.tables_initializer(), iterator.initializer])
        found = session.run(iterator.get_next())
    assert found.tolist() == [[1, -1], [0, 9]]
