"""Examples, CSV records and raw bytes."""

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, raised, sample

cases = Cases()
Fixed, Sequence, Var = tf.FixedLenFeature, tf.FixedLenSequenceFeature, tf.VarLenFeature


def feature(values):
    if values is None:
        return tf.train.Feature()
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def features(columns):
    return tf.train.Features(feature={key: feature(values) for key, values in columns.items()})


def example(**columns):
    return tf.train.Example(features=features(columns)).SerializeToString()


def sequence(context, **lists):
    steps = {k: tf.train.FeatureList(feature=[feature(x) for x in v]) for k, v in lists.items()}
    return tf.train.SequenceExample(
        context=features(context), feature_lists=tf.train.FeatureLists(feature_list=steps)
    ).SerializeToString()


def batch():
    return [
        example(ids=[1, -2, 300, 1 << 40], text=[b"a", b"\xff"], x=[0.5], at=[7, 2], w=[1.0, 2.0]),
        example(ids=[5, 6], x=None, other=[b"?"]),
        example(ids=[], text=[b""], x=[-1.5], at=[3], w=[4.0]),
    ]


SPECS = {
    "fixed": {"x": Fixed([], tf.float32, 9.0), "absent": Fixed([1, 2], tf.int64, [3, 4])},
    "variable": {"ids": Var(tf.int64), "text": Var(tf.string), "absent": Var(tf.float32)},
    "padded": {
        "ids": Sequence([2], tf.int64, True, -1),
        "text": Sequence([], tf.string, True),
        "absent": Sequence([], tf.float32, True),
    },
    "sparse": {"s": tf.SparseFeature("at", "w", tf.float32, 10), "at": Var(tf.int64)},
    "sparse_matrix": {"s": tf.SparseFeature(["at", "at"], "w", tf.float32, [10, 8], True)},
}


def in_order(parsed):
    return dict(sorted(parsed.items()))


for _name, _spec in SPECS.items():
    cases.add(f"batch_{_name}", lambda s=_spec: in_order(tf.parse_example(batch(), s)))
    cases.add(f"single_{_name}", lambda s=_spec: in_order(tf.parse_single_example(batch()[0], s)))


def sequences():
    return [
        sequence({"n": [3]}, pair=[[1, 2], [3, 4], [5, 6]], words=[[b"a"], None, [b"b", b"c"]]),
        sequence({"tag": [b"t"]}, pair=[[7, 8]], x=[[0.5]]),
    ]


CONTEXT = {"n": Fixed([], tf.int64, 0), "tag": Var(tf.string)}
LISTS = {"pair": Sequence([2], tf.int64), "words": Var(tf.string), "x": Sequence([], "float", True)}
RAW_TYPES = [
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


def one(spec):
    return tf.parse_example(batch(), {"ids": spec})


def csv(records, *defaults, **options):
    return tf.decode_csv(records, defaults, **options)


cases.table(
    no_examples=lambda: in_order(tf.parse_example(tf.constant([], tf.string), SPECS["variable"])),
    concatenated=lambda: in_order(tf.parse_single_example(b"".join(batch()), SPECS["padded"])),
    node_names=lambda: [
        parse(x, {"x": Fixed([], tf.float32, 0)})["x"].op.name
        for parse, x in [(tf2.io.parse_example, batch()), (tf2.io.parse_single_example, b"")]
    ],
    old_batch_op=lambda: tf.nest.flatten(
        tf.raw_ops.ParseExample(
            serialized=batch(),
            names=["a", "b", "c"],
            sparse_keys=["ids"],
            dense_keys=["x"],
            dense_defaults=[2.0],
            sparse_types=[tf.int64],
            dense_shapes=[[]],
        )
    ),
    old_single_op=lambda: tf.nest.flatten(
        tf.raw_ops.ParseSingleExample(
            serialized=batch()[0],
            dense_defaults=[2.0],
            num_sparse=1,
            sparse_keys=["ids"],
            dense_keys=["x"],
            sparse_types=[tf.int64],
            dense_shapes=[[]],
        )
    ),
    sequence_batch=lambda: [
        in_order(x) for x in tf.io.parse_sequence_example(sequences(), CONTEXT, LISTS)
    ],
    sequence_single=lambda: [
        in_order(x) for x in tf.parse_single_sequence_example(sequences()[0], CONTEXT, LISTS)
    ],
    missing_list_fails=lambda: tf.io.parse_sequence_example(
        sequences(), None, {"x": Sequence([], tf.float32)}
    ),
    short_step_fails=lambda: tf.io.parse_sequence_example(
        sequences(), None, {"pair": Sequence([3], tf.int64)}
    ),
    required_feature_fails=lambda: tf.parse_example(batch(), {"x": Fixed([], tf.float32)}),
    wrong_count_fails=lambda: one(Fixed([4], tf.int64, [0] * 4)),
    wrong_type_fails=lambda: one(Var(tf.float32)),
    partial_item_fails=lambda: one(Sequence([4], tf.int64, True)),
    not_an_example_fails=lambda: tf.parse_example([b"\x0a\x05a"], SPECS["variable"]),
    bad_descriptions=lambda: [
        raised(one, Fixed([None], tf.int64)),
        raised(one, Fixed([2], tf.int64, [1, 2, 3])),
        raised(one, Sequence([], tf.int64)),
        raised(one, Var(tf.int32)),
        raised(one, "int64"),
        raised(tf.parse_example, batch(), {}),
        raised(tf.parse_single_example, batch(), SPECS["fixed"]),
    ],
    csv_types=lambda: csv(
        [["1, 2 ,0.5,1e-3,a b"], [",,,,"]],
        [7],
        np.array([8]),
        [9.0],
        np.array(0.25),
        ["d"],
    ),
    csv_quotes=lambda: csv(['"a,""b""\n",""', '"",x'], ["d"], ["e"]),
    csv_options=lambda: csv(
        ['a;"b;?;4;"', "a;?;c;;"],
        ["d"],
        [0],
        field_delim=";",
        use_quote_delim=False,
        na_value="?",
        select_cols=[1, 3],
    ),
    csv_required_fails=lambda: csv(",1", [], [0]),
    csv_few_fields_fails=lambda: csv("1", [0], [0]),
    csv_many_fields_fails=lambda: csv("1,2,3", [0], [0]),
    csv_bad_number_fails=lambda: csv("1.5", [0]),
    csv_stray_quote_fails=lambda: csv('a"b', [""]),
    csv_open_quote_fails=lambda: csv('"ab', [""]),
    csv_unsorted_columns_fails=lambda: csv("1,2", [0], [0], select_cols=[1, 0]),
    raw_numbers=lambda: [
        tf.decode_raw([bytes(range(8)), bytes(range(60, 68))], dtype, little)
        for dtype in RAW_TYPES
        for little in (True, False)
    ],
    raw_bools=lambda: tf.decode_raw(b"\x00\x01", tf.bool),
    raw_empty=lambda: tf.decode_raw(["", ""], tf.int32),
    raw_padded=lambda: tf2.io.decode_raw(["a", "abcdef"], tf.int16, fixed_length=4),
    raw_unequal_fails=lambda: tf.decode_raw(["a", "ab"], tf.uint8),
    raw_partial_fails=lambda: tf.decode_raw("abc", tf.int16),
    serialized=lambda: [
        tf.serialize_tensor(x) for x in (1, sample(2, 1), ["a", "bc"], [True], np.zeros([0, 2]))
    ],
    parsed_tensor=lambda: tf.parse_tensor(tf.serialize_tensor(sample(2, 3)), tf.float32),
    parsed_tensor_type_fails=lambda: tf.parse_tensor(tf.serialize_tensor(1), tf.float32),
    base64=lambda: [
        (text, tf.decode_base64(text))
        for pad in (False, True)
        for text in [tf.encode_base64([b"", b"a", b"\xfb\xff", b"abc", b"abcd"], pad)]
    ],
    base64_digit_fails=lambda: tf.decode_base64("a+b/"),
)
