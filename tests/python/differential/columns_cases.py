"""Feature columns, and the functions and layers that apply them."""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2

from harness import Cases, raised, sample, unequal_seeds

cases = Cases()
fc = tf.feature_column
identity = fc.categorical_column_with_identity
listed = fc.categorical_column_with_vocabulary_list
hashed = fc.categorical_column_with_hash_bucket
sequence = fc.sequence_categorical_column_with_identity

FOLDER = tempfile.TemporaryDirectory()


def file_of(name, text):
    path = Path(FOLDER.name, name)
    path.write_text(text)
    return str(path)


def filed(key, text="red\ngreen\nblue\n", **options):
    return fc.categorical_column_with_vocabulary_file(key, file_of(key, text), **options)


def ragged(rows, dtype=None, width=None):
    """None leaves a gap."""
    places = [(i, j) for i, row in enumerate(rows) for j, x in enumerate(row) if x is not None]
    values = tf.constant([rows[i][j] for i, j in places], dtype)
    sizes = [len(rows), width or max(map(len, rows))]
    return tf.SparseTensor(np.reshape(places, [-1, 2]).astype(np.int64), values, sizes)


def features():
    return {
        "age": tf.constant([[17.0], [30.0], [65.5], [np.nan]]),
        "size": tf.constant([1, 5, 2, 9]),
        "point": tf.constant(sample(4, 2, dtype="float64")),
        "grid": tf.constant(sample(4, 2, 3)),
        "ids": ragged([[2, 0, 2], [], [None, 4], [1, -1]], tf.int64),
        "others": ragged([[1], [3, 3], [], [0]], tf.int32),
        "weights": ragged([[0.5, 2.0, 1.5], [], [None, -1.0], [3.0, 1.0]]),
        "counts": ragged([[1, 2, 0], [], [None, 5], [3, 1]], tf.int64),
        "padded": tf.constant([[3, -1], [-1, -1], [0, 1], [7, 2]]),
        "amounts": tf.constant([[2.0, 0.0], [0.0, 0.0], [1.0, 3.0], [0.5, 4.0]]),
        "colour": tf.constant([["red", ""], ["blue", "pink"], ["", ""], ["green", "grey"]]),
        "words": ragged([["a", "é"], ["blue"], [], ["", "red", "a"]]),
        "town": tf.constant(["Oslo", "Lima", "Oslo", ""]),
    }


def steps():
    cube = tf.SparseTensor([[0, 0, 0], [0, 0, 1], [0, 2, 0], [2, 1, 1]], [1, 2, 0, 3], [3, 3, 2])
    return {
        "ids": ragged([[2, None, 1], [], [0, 3]], tf.int64),
        "cube": cube,
        "words": ragged([["red", "x", "blue"], [], ["green", "red"]]),
        "level": ragged([[0.5, 1.5, 2.5], [], [3.0, 4.0]]),
        "pairs": ragged([[1.0, 2.0, 3.0, 4.0, 5.0], [], [6.0, 7.0, 8.0]], width=6),
        "boxes": cube.with_values([1.0, 2.0, 3.0, 4.0]),
        "short": ragged([[1], [2], [0, 1, 1]], tf.int64),
    }


def ramp(shape, dtype=None, partition_info=None):
    start = partition_info.var_offset[0] * shape[1] if partition_info else 0
    return tf.constant(np.sin(start + np.arange(np.prod(shape))).reshape(shape), tf.float32)


def counting(shape):
    return tf.reshape(tf.cast(tf.range(shape[0] * shape[1]), tf.float32), shape)


def embedded(column, dimension=2, **options):
    return fc.embedding_column(column, dimension, initializer=ramp, **options)


def ran(results, feeds=None, weigh=False):
    """The values, and the gradients of the first. `weigh` gives zero weights other values."""
    first, variables = tf.nest.flatten(results)[0], tf.trainable_variables()
    grads = tf.gradients(first, variables, unequal_seeds(first)) if variables else []
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        for variable in variables if weigh else []:
            variable.load(sample(*variable.shape.as_list()), session)
        return session.run([results, [tf.convert_to_tensor(grad) for grad in grads]], feeds)


def names(variables):
    return [variable.name for variable in variables]


def dense(name, make):
    """Each of the three ways to apply the columns gives the same values, under its own names."""

    def program():
        given, layers = features(), (tf.keras.layers.DenseFeatures, tf2.keras.layers.DenseFeatures)
        results = [fc.input_layer(given, make()), *(layer(make())(given) for layer in layers)]
        return ran(tf.stack(results)), [x.shape[1:] for x in results]

    cases.add(name, program)


def weighted(key="ids", weights="weights", count=5, **options):
    return fc.weighted_categorical_column(identity(key, count), weights, **options)


def ages():
    return fc.bucketized_column(fc.numeric_column("age"), [18, 30.0, 60])


def points():
    return fc.bucketized_column(fc.numeric_column("point", 2), (-0.5, 0.3, 0.5))


dense(
    "numeric",
    lambda: [
        fc.numeric_column("size", normalizer_fn=lambda x: x * 2 - 1),
        fc.numeric_column("grid", [2, 3]),
        fc.numeric_column("point", 2, dtype=tf.float64),
    ],
)
dense("bucketized", lambda: [points(), ages()])
CATEGORICAL = {
    "identity": lambda: identity("ids", 5),
    "identity_int32": lambda: identity("others", 4),
    "identity_default": lambda: identity("ids", 3, default_value=1),
    "identity_padded": lambda: identity("padded", 4, default_value=2),
    "identity_vector": lambda: identity("size", 10),
    "hashed": lambda: hashed("words", 7),
    "hashed_padded": lambda: hashed("colour", 11),
    "hashed_integers": lambda: hashed("ids", 5, tf.int32),
    "list": lambda: listed("colour", ["red", "green", "blue"]),
    "list_default": lambda: listed("words", ("é", "a"), default_value=0),
    "list_buckets": lambda: listed("colour", ["red", "green"], num_oov_buckets=5),
    "list_integers": lambda: listed("padded", [7, 3], tf.int32, num_oov_buckets=3),
    "file": lambda: filed("colour"),
    "file_cut": lambda: filed("colour", vocabulary_size=2, num_oov_buckets=3),
    "file_default": lambda: filed("colour", "red\r\nblue", default_value=1),
    "file_integers": lambda: filed("others", "3\n0\n", dtype=tf.int64, num_oov_buckets=2),
    "buckets": points,
    "weighted": weighted,
    "weighted_padded": lambda: weighted("padded", "amounts", 8),
    "weighted_integers": lambda: weighted(weights="counts", dtype=tf.int64),
    "crossed": lambda: fc.crossed_column(["town", "words"], 13),
    "crossed_columns": lambda: fc.crossed_column([points(), "size", identity("ids", 5)], 9, 77),
    "crossed_twice": lambda: fc.crossed_column(
        [fc.crossed_column(["colour", ages()], 2), listed("words", ["a", "red"])], 17
    ),
}
for _name, _make in CATEGORICAL.items():
    dense(_name, lambda make=_make: {fc.indicator_column(make()), embedded(make())})
for _combiner in ("sum", "sqrtn"):
    dense(f"weighted_{_combiner}", lambda c=_combiner: embedded(weighted(), combiner=c))
dense("max_norm", lambda: embedded(identity("ids", 5), 3, max_norm=0.9))
dense("indicator_skips_large_ids", lambda: map(fc.indicator_column, [identity("ids", 3)]))
dense("weighted_indicator_skips_large_ids", lambda: fc.indicator_column(weighted(count=3)))
dense("large_id_without_weight", lambda: embedded(weighted(count=3)))
dense("unsafe_lookup", lambda: embedded(identity("others", 4), use_safe_embedding_lookup=False))
dense(
    "frozen",
    lambda: [embedded(identity("ids", 5), trainable=False), embedded(identity("others", 4))],
)
dense(
    "tpu_column",
    lambda: tf.tpu.experimental.embedding_column(weighted(), 3, "sqrtn", initializer=ramp),
)


@cases
def fed_shapes_and_ranks():
    x, ids = tf.placeholder(tf.float32), tf.sparse_placeholder(tf.int64)
    columns = [fc.numeric_column("x"), embedded(identity("ids", 3))]
    result = fc.input_layer({"x": x, "ids": ids}, columns)
    vector = {x: [1, 2], ids: ([[1]], [2], [2])}
    matrix = {x: [[1], [2]], ids: ([[0, 0], [0, 1]], [2, 1], [2, 2])}
    empty = {x: [1, 2], ids: (np.zeros([0, 2]), [], [2, 0])}
    return result.shape, [ran(result, feeds) for feeds in (vector, matrix, empty)]


@cases
def no_rows():
    given = {"x": tf.zeros([0]), "town": tf.zeros([0, 1], tf.string)}
    buckets = fc.bucketized_column(fc.numeric_column("x"), [0])
    return ran(fc.input_layer(given, [buckets, fc.indicator_column(hashed("town", 3))]))


@cases
def lists_and_arrays_are_features():
    given = {"x": [[1], [2]], "town": np.array(["Oslo", "Lima"]), "ids": np.array([[1], [0]])}
    columns = [fc.numeric_column("x"), embedded(hashed("town", 5)), embedded(identity("ids", 2))]
    return ran(fc.input_layer(given, columns))


@cases
def input_layer_reports_and_collects():
    shared = fc.shared_embedding_columns(
        [identity("others", 5), weighted()], 2, "sum", initializer=ramp
    )
    columns, variables, outputs = [*shared, embedded(hashed("words", 3)), ages()], {}, {}
    with tf.variable_scope("model"):
        first = fc.input_layer(features(), columns, ["mine"], True, variables, outputs)
        second = fc.input_layer(features(), columns, trainable=False)
    return (
        ran([first, second, [outputs[column] for column in columns]]),
        {column.name: names(found) for column, found in variables.items()},
        [names(tf.get_collection(key)) for key in ("mine", tf.GraphKeys.MODEL_VARIABLES)],
    )


@cases
def input_layer_reuses():
    results = []
    for _ in range(2):
        with tf.variable_scope("model", reuse=tf.AUTO_REUSE):
            results.append(fc.input_layer(features(), [embedded(identity("ids", 5))]))
    return ran(results)


@cases
def partitioned_tables():
    column, cut = embedded(identity("ids", 5)), tf.fixed_size_partitioner(2)
    layer = tf.keras.layers.DenseFeatures([column], partitioner=cut)
    with tf.variable_scope("model", partitioner=cut):
        results = [fc.input_layer(features(), [column]), fc.linear_model(features(), [weighted()])]
    return ran(tf.concat([*results, layer(features())], 1), weigh=True), names(layer.weights)


@cases
def layers_keep_their_weights():
    column, outputs = embedded(listed("colour", ["red", "blue"])), {}
    layer = tf.keras.layers.DenseFeatures([column, ages()], name="inputs")
    frozen = tf2.keras.layers.DenseFeatures([column], trainable=False)
    with tf.variable_scope("outer"), tf.name_scope("inner"):
        results = [layer(features(), outputs), layer(features()), frozen(features())]
    return (
        ran([tf.concat(results, 1), outputs[column]]),
        [names(x) for x in (layer.trainable_weights, frozen.non_trainable_weights)],
        len(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS)),
        tf.TensorShape(layer.compute_output_shape((None,))).as_list(),
    )


@cases
def layers_share_a_table():
    pair = [identity("others", 5), weighted()]
    ordinary = tf2.feature_column.shared_embeddings(pair, 2, initializer=ramp, max_norm=1.0)
    tpu = tf.tpu.experimental.shared_embedding_columns(pair, 3, "sum", ramp, "table")
    results = []
    for columns in (ordinary, copy.deepcopy(tpu)):
        layers = [tf.keras.layers.DenseFeatures(column) for column in columns]
        results += [layer(features()) for layer in layers]
    return ran(tf.concat(results, 1)), [names(layer.weights) for layer in layers]


def linear(name, make, **options):
    def program():
        found = {}
        result = fc.linear_model(features(), make(), cols_to_vars=found, **options)
        variables = {getattr(key, "name", key): names(some) for key, some in found.items()}
        return ran(result, weigh=True), result.shape[1:], variables

    cases.add(f"linear_{name}", program)


linear("dense", lambda: [fc.numeric_column("grid", [2, 3]), embedded(identity("ids", 5))], units=2)
linear("ids", lambda: [points(), CATEGORICAL["crossed"](), weighted(), filed("colour")], units=3)
linear("mean", lambda: [weighted(), hashed("words", 4)], sparse_combiner="mean")
linear("frozen", lambda: [fc.indicator_column(identity("ids", 5))], trainable=False)
linear(
    "shared",
    lambda: fc.shared_embedding_columns([identity("others", 5), weighted()], 2, initializer=ramp),
)


@cases
def linear_models_have_their_own_names():
    columns = [fc.numeric_column("size"), identity("cube", 4)]
    given = {"size": [1, 2, 3], "cube": steps()["cube"]}
    results = [fc.linear_model(given, columns, weight_collections=["mine"]) for _ in range(2)]
    with tf.variable_scope("outer"):
        results.append(fc.linear_model(given, columns))
    return ran(tf.stack(results), weigh=True), names(tf.get_collection("mine"))


def sequences(name, make):
    def program():
        result, lengths = tf.keras.experimental.SequenceFeatures(make())(steps())
        return ran([result, lengths]), result.shape[2:], lengths.shape.rank

    cases.add(f"sequence_{name}", program)


sequences("gaps", lambda: [embedded(sequence("ids", 4)), fc.indicator_column(sequence("ids", 4))])
sequences("cube", lambda: [f(sequence("cube", 3, 0)) for f in (embedded, fc.indicator_column)])
sequences(
    "words",
    lambda: [
        embedded(fc.sequence_categorical_column_with_vocabulary_list("words", ["red", "blue"])),
        fc.indicator_column(fc.sequence_categorical_column_with_hash_bucket("words", 3)),
        fc.sequence_numeric_column("level", default_value=-1.0),
    ],
)
sequences(
    "file",
    lambda: embedded(
        fc.sequence_categorical_column_with_vocabulary_file("words", file_of("w", "x\nred"), 2, 2)
    ),
)
sequences("pairs", lambda: fc.sequence_numeric_column("pairs", 2, normalizer_fn=lambda x: x * 2.0))
sequences("boxes", lambda: fc.sequence_numeric_column("boxes", [2, 1], 9.0))
sequences(
    "shared",
    lambda: tf2.feature_column.shared_embeddings(
        [sequence("ids", 4), sequence("cube", 4)], 2, initializer=ramp
    ),
)
sequences(
    "tpu",
    lambda: tf.tpu.experimental.embedding_column(
        sequence("ids", 4), 2, initializer=ramp, max_sequence_length=2
    ),
)
sequences("unequal_fails", lambda: [embedded(sequence(key, 4)) for key in ("ids", "short")])
sequences("large_id_fails", lambda: embedded(sequence("ids", 3)))
sequences("of_bags_fails", lambda: embedded(identity("ids", 4)))
sequences("of_numbers_fails", lambda: fc.numeric_column("level"))
sequences("of_cut_steps_fails", lambda: fc.sequence_numeric_column("level", 2))


def crosses(cross):
    given = features()
    mixed = [given["colour"], given["ids"], given["padded"], given["words"]]
    lists = [mixed, [given["words"]], [given["colour"], given["padded"]]]
    return [ran(cross(inputs)) for inputs in lists]


cases.table(
    cross=lambda: crosses(tf.sparse.cross),
    cross_separator=lambda: crosses(lambda x: tf.sparse.cross(x, separator="|")),
    cross_hashed=lambda: crosses(tf.sparse.cross_hashed),
    cross_hashed_keyed=lambda: crosses(lambda x: tf.sparse.cross_hashed(x, 1000, -5)),
    cross_of_lists_fails=lambda: tf.sparse.cross([[["a"]], [["b"]]]),
)
for _dtype in ("float32", "float64", "int32", "int64"):
    cases.op(
        f"bucketize_{_dtype}",
        lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0.1, 0.1, 2, 16777216]),
        np.array([[-3, -1, 0.1], [2, 16777215, 16777217]]).astype(_dtype),
        gradient=False,
    )


def described(spec):
    return {
        key: [type(x).__name__, {k: repr(v) for k, v in x._asdict().items()}]
        for key, x in spec.items()
    }


@cases
def parse_specs():
    columns = [
        fc.numeric_column("a", [2, 1], 3),
        fc.numeric_column("b", 2, np.array([1, 2]), tf.int64),
        fc.numeric_column("c", (), 0.5),
        fc.sequence_numeric_column("d"),
        embedded(weighted()),
        fc.indicator_column(CATEGORICAL["crossed_twice"]()),
        listed("e", [1, 2]),
        listed("f", np.array([1, 2], np.int32)),
        hashed("g", 3, tf.int64),
        sequence("h", 3),
    ]
    spec = tf2.feature_column.make_parse_example_spec(columns)
    return described(spec), [column.name for column in columns]


@cases
def parsed_examples():
    def example(age, *words):
        made = tf.train.Example()
        if age:
            made.features.feature["age"].float_list.value.append(age)
        made.features.feature["words"].bytes_list.value.extend(words)
        return made.SerializeToString()

    age = fc.numeric_column("age", default_value=40)
    crossed = fc.crossed_column(["words", fc.bucketized_column(age, [30])], 7)
    columns = [age, embedded(crossed), fc.indicator_column(listed("words", ["a", "b"]))]
    records = [example(20, b"a", b"c"), example(None), example(None, b"b")]
    parsed = tf.io.parse_example(records, fc.make_parse_example_spec(columns))
    return ran(fc.input_layer(parsed, columns))


@cases
def columns_are_values():
    a, b = CATEGORICAL["crossed_twice"](), CATEGORICAL["crossed_twice"]()
    return a == b, len({a, b}), a == points(), [x.num_buckets for x in (a, points(), filed("w"))]


@cases
def configs():
    layer = tf.keras.layers.DenseFeatures(
        [
            fc.embedding_column(weighted(), 2, initializer=tf.constant_initializer(2.0)),
            fc.indicator_column(CATEGORICAL["crossed_twice"]()),
            fc.numeric_column("point", 2, 1.0),
        ]
    )
    config = json.loads(json.dumps(layer.get_config()))
    again = tf.keras.layers.DenseFeatures.from_config(config)
    kinds = [[entry["class_name"], sorted(entry["config"])] for entry in config["feature_columns"]]
    return ran(again(features())), kinds


def saved(values):
    with tf.Graph().as_default(), tf.Session() as session:
        for name, value in values.items():
            tf.get_variable(name, initializer=value)
        session.run(tf.global_variables_initializer())
        return tf.train.Saver().save(session, str(Path(FOLDER.name, "model")))


@cases
def tables_from_a_checkpoint():
    source = {"ckpt_to_load_from": saved({"old": sample(5, 2)}), "tensor_name_in_ckpt": "old"}
    shared = fc.shared_embedding_columns([identity("ids", 5), identity("others", 5)], 2, **source)
    return ran(fc.input_layer(features(), [fc.embedding_column(weighted(), 2, **source), *shared]))


def warm_started(shape, parts=1, chosen=".*", old="a\nb\nc\nd\n", size=4, **options):
    stored = sample(*((4, 3) if options.get("axis", 0) == 0 else (3, 4)))
    checkpoint = saved({"before": stored, "bias": sample(2)})
    cut = tf.fixed_size_partitioner(parts) if parts > 1 else None
    tf.get_variable("table", shape, partitioner=cut)
    tf.get_variable("bias", initializer=[5.0, 6.0])
    new = file_of("new", "d\nx\na\nc\ny\n")
    info = tf.train.VocabInfo(new, size, 2, file_of("old", old), **options)
    tf.train.warm_start(checkpoint, chosen, {"table": info}, {"table": "before"})
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(tf.global_variables())


cases.table(
    warm_rows=lambda: warm_started([6, 3]),
    warm_rows_alone=lambda: warm_started([6, 3], chosen=None, old_vocab_size=3),
    warm_backup=lambda: warm_started([7, 3], size=5, backup_initializer=counting),
    warm_parts=lambda: warm_started([6, 3], 4, backup_initializer=tf.ones_initializer()),
    warm_columns=lambda: warm_started([3, 7], 2, size=5, axis=1, backup_initializer=counting),
    warm_other_size_fails=lambda: warm_started([7, 3]),
    warm_unchosen_fails=lambda: warm_started([6, 3], chosen="bias"),
)


def applied(*columns, **changes):
    return ran(fc.input_layer({**features(), **changes}, columns))


def tpu_column(column, **options):
    return tf.tpu.experimental.embedding_column(column, 2, **options)


@cases
def bad_columns():
    x, ids, on_cores = fc.numeric_column("x"), identity("ids", 3), "tpu_tensor_core"
    faults = [
        lambda: fc.numeric_column(1),
        lambda: fc.numeric_column("x", [0]),
        lambda: fc.numeric_column("x", [1.0]),
        lambda: fc.numeric_column("x", dtype=tf.string),
        lambda: fc.numeric_column("x", 2, [1]),
        lambda: fc.numeric_column("x", [2, 1], [1, 2]),
        lambda: fc.numeric_column("x", 1, 0.5, tf.int32),
        lambda: fc.numeric_column("x", 1, ["a"]),
        lambda: fc.numeric_column("x", normalizer_fn=1),
        lambda: fc.sequence_numeric_column("x", dtype=tf.bool),
        lambda: fc.bucketized_column(ids, [1]),
        lambda: fc.bucketized_column(fc.numeric_column("x", [1, 2]), [1]),
        *(lambda b=b: fc.bucketized_column(x, b) for b in ([], [1, 1], [2, 1], 1.0)),
        lambda: identity("x", 0),
        *(lambda default=default: identity("x", 3, default) for default in (-1, 3)),
        *(lambda size=size: hashed("x", size) for size in (0, None)),
        lambda: hashed("x", 3, tf.float32),
        *(lambda words=words: listed("x", words) for words in (None, [], ["a", "a"], [0.5])),
        lambda: listed("x", ["a"], tf.int64),
        lambda: listed("x", [1], tf.string),
        lambda: listed("x", ["a"], default_value=0, num_oov_buckets=1),
        lambda: listed("x", ["a"], num_oov_buckets=-1),
        *(lambda p=p: fc.categorical_column_with_vocabulary_file("x", p) for p in ("", "absent")),
        lambda: filed("x", ""),
        lambda: filed("x", vocabulary_size=0),
        lambda: filed("x", default_value=0, num_oov_buckets=1),
        lambda: filed("x", dtype=tf.float32),
        lambda: fc.weighted_categorical_column(ids, "w", tf.string),
        lambda: fc.make_parse_example_spec([fc.weighted_categorical_column(ids, "ids")]),
        lambda: fc.make_parse_example_spec([x, fc.numeric_column("x", 2)]),
        lambda: fc.make_parse_example_spec(["x"]),
        *(lambda k=k: fc.crossed_column(k, 5) for k in (["a"], ["a", x], ["a", hashed("b", 2)])),
        lambda: fc.crossed_column(["a", "b"], 0),
        lambda: fc.indicator_column(x),
        lambda: fc.embedding_column(ids, 0),
        lambda: fc.embedding_column(ids, 2, initializer=1),
        lambda: fc.embedding_column(ids, 2, ckpt_to_load_from="path"),
        lambda: fc.shared_embedding_columns([ids, identity("b", 4)], 2),
        lambda: fc.shared_embedding_columns([ids, hashed("b", 3)], 2),
        lambda: tpu_column(x),
        lambda: tpu_column(ids, max_sequence_length=2),
        lambda: tpu_column(sequence("s", 3)),
        lambda: tpu_column(ids, embedding_lookup_device="gpu"),
        lambda: tpu_column(ids, embedding_lookup_device=on_cores),
        lambda: tpu_column(ids, embedding_lookup_device=on_cores, tensor_core_shape=[1]),
        lambda: tf.tpu.experimental.shared_embedding_columns([ids], 2, max_sequence_lengths=[0, 0]),
    ]
    return [raised(fault) for fault in faults]


@cases
def bad_lists_of_columns():
    x, ids = fc.numeric_column("age"), [identity("ids", 5), identity("others", 5)]
    lists = [[], {"x": x}, ["age"], [x, fc.numeric_column("age", 2)], ids]
    lists += [fc.shared_embedding_columns(ids, 2), tf2.feature_column.shared_embeddings(ids, 2)]
    ways = [
        lambda columns: fc.input_layer(features(), columns),
        lambda columns: fc.linear_model(features(), columns),
        lambda columns: tf.keras.layers.DenseFeatures(columns)(features()),
    ]
    errors = []
    for way in ways:
        for columns in lists:
            with tf.Graph().as_default():
                errors.append(raised(way, columns))
    return errors


cases.table(
    missing_feature_fails=lambda: applied(fc.numeric_column("absent")),
    scalar_feature_fails=lambda: applied(fc.numeric_column("x"), x=1.0),
    sparse_numbers_fails=lambda: applied(fc.numeric_column("weights")),
    other_width_fails=lambda: applied(fc.numeric_column("point", 3)),
    other_batch_fails=lambda: applied(fc.numeric_column("age"), fc.numeric_column("x"), x=[1.0]),
    features_in_a_list_fails=lambda: tf.keras.layers.DenseFeatures(ages())([tf.ones([1, 1])]),
    float_ids_fails=lambda: applied(embedded(identity("age", 3))),
    integer_words_fails=lambda: applied(embedded(listed("ids", ["a"]))),
    hashed_type_fails=lambda: applied(embedded(hashed("words", 3, tf.int64))),
    large_id_fails=lambda: applied(embedded(identity("ids", 4))),
    large_default_fails=lambda: applied(embedded(listed("colour", ["red"], default_value=1))),
    large_id_in_linear_model_fails=lambda: ran(fc.linear_model(features(), [identity("ids", 4)])),
    negative_id_unsafely_fails=lambda: applied(
        embedded(identity("ids", 5), use_safe_embedding_lookup=False)
    ),
    weight_type_fails=lambda: applied(embedded(weighted(weights="counts"))),
    too_few_weights_fails=lambda: applied(
        embedded(weighted("padded", "few", 8)), few=tf.constant([[1.0, 0], [0, 0], [0, 0], [0, 0]])
    ),
    crossed_weights_fails=lambda: applied(embedded(fc.crossed_column([weighted(), "town"], 3))),
    sequence_in_input_layer_fails=lambda: applied(embedded(sequence("ids", 5))),
    combiner_fails=lambda: applied(embedded(identity("ids", 5), combiner="max")),
    short_file_fails=lambda: applied(embedded(filed("colour", vocabulary_size=4))),
    blank_line_fails=lambda: applied(embedded(filed("colour", "red\n\nblue\n"))),
    repeated_word_fails=lambda: applied(embedded(filed("colour", "red\nred\n"))),
)
