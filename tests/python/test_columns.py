"""What the differential cases cannot show of feature columns: messages, estimators and replicas."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.feature_column import feature_column_v2 as fc_lib
from tensorflow.python.feature_column.feature_column import _LazyBuilder
from tensorflow.python.tpu import feature_column as tpu_v1
from tensorflow.python.tpu import feature_column_v2 as tpu_v2

from shardloop.tf.columns.tpu import variable_names

fc = tf.feature_column
TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)
START = tf.constant_initializer(TABLE)


def ids(key="x"):
    return fc.categorical_column_with_identity(key, 4)


def steps(key):
    return fc.sequence_categorical_column_with_identity(key, 4)


def value_of(results, feeds=None):
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        return session.run(results, feeds)


def test_a_bad_id_names_its_feature_and_changes_no_row():
    given = tf.placeholder(tf.int64, [None])
    weighted = fc.weighted_categorical_column(ids("town"), "w")
    features = {"town": given, "w": tf.ones_like(given, tf.float32)}
    rows = fc.input_layer(features, [fc.embedding_column(weighted, 2, initializer=START)])
    train = tf.train.GradientDescentOptimizer(1).minimize(tf.reduce_sum(rows))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"'town' .*\b17\b.* 4 rows"):
            session.run(train, {given: [1, 17]})
        np.testing.assert_array_equal(session.run(tf.trainable_variables()[0]), TABLE)


def test_too_few_weights_name_both_features():
    column = fc.indicator_column(fc.weighted_categorical_column(ids(), "w"))
    weights = tf.placeholder(tf.float32, [1, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="'x' needs one weight in 'w'"):
        value_of(fc.input_layer({"x": [[1, 2]], "w": weights}, [column]), {weights: [[0, 3]]})


def test_unequal_sequences_name_both_columns():
    columns = [fc.indicator_column(steps(key)) for key in "ab"]
    apply, b = tf.contrib.feature_column.sequence_input_layer, tf.placeholder(tf.int32, [1, None])
    with pytest.raises(ValueError, match=r"steps, .*'a_indicator': 2, 'b_indicator': 1"):
        apply({"a": [[1, 2]], "b": [[1]]}, columns)
    rows, _ = apply({"a": [[1, 2]], "b": b}, columns)
    with pytest.raises(tf.errors.InvalidArgumentError, match="'a_indicator' and 'b_indicator'"):
        value_of(rows, {b: [[1, -1]]})


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (fc.numeric_column("x"), ["1"], "'x' holds strings"),
        (fc.numeric_column("y"), [1], r"Feature y is not in .*\['x'\]"),
        (fc.indicator_column(ids()), [0.5], "'x' is float32, but its column takes integers"),
        (ids(), [1], "'x' is not a DenseColumn; put it in an embedding_column"),
    ],
)
def test_a_feature_that_does_not_fit_is_named(column, value, cause):
    with pytest.raises(ValueError, match=cause):
        fc.input_layer({"x": value}, [column])


def test_a_key_need_not_be_a_valid_scope():
    words = fc.categorical_column_with_vocabulary_list("home town", ["a", "b", "c", "d"])
    rows = fc.input_layer({"home town": ["b"]}, [fc.embedding_column(words, 2, "sum", START)])
    assert value_of(rows).tolist() == [[2, 3]]
    assert tf.global_variables()[0].op.name == "input_layer/home_town_embedding/embedding_weights"


def test_a_programs_own_column_works_beside_ours():
    class Doubled(fc_lib.DenseColumn):
        name, variable_shape = "doubled", tf.TensorShape([1])

        def create_state(self, state_manager):
            state_manager.create_variable(self, "k", [], initializer=tf.constant_initializer(2))

        def transform_feature(self, transformation_cache, state_manager):
            x = transformation_cache.get("x", state_manager)
            return x * state_manager.get_variable(self, "k")

    layer = tf.keras.layers.DenseFeatures([fc.numeric_column("x"), Doubled()])
    assert value_of(layer({"x": [3.0]})).tolist() == [[6, 3]]
    assert [weight.op.name for weight in layer.weights] == ["dense_features/doubled/k"]


def test_ids_can_be_looked_at_through_the_private_builder():
    pair = ids()._get_sparse_tensors(_LazyBuilder({"x": [[3, -1], [-1, 0]]}))
    assert value_of(pair.id_tensor).values.tolist() == [3, 0] and pair.weight_tensor is None


def on_replicas(function, *inputs):
    return value_of(tf.tpu.batch_parallel(function, [tf.constant(x) for x in inputs], 2))


def test_ordinary_columns_run_on_replicas():
    x = fc.numeric_column("x")
    columns = [fc.bucketized_column(x, [0.5]), fc.embedding_column(ids("i"), 2, "sum", START)]
    (rows,) = on_replicas(
        lambda x, i: fc.input_layer({"x": x, "i": i}, columns), [0.0, 1.0], [[1, 2], [3, -1]]
    )
    assert rows.tolist() == [[6, 8, 1, 0], [6, 7, 0, 1]]


def test_tpu_columns_hand_on_activations_and_note_their_names(new_graph):
    own = tf.tpu.experimental.embedding_column(steps("a"), 2, max_sequence_length=1)
    shared = tf.tpu.experimental.shared_embedding_columns([ids("b"), ids("c")], 2)
    older = [*tpu_v1.shared_embedding_columns([ids("d")], 2), tpu_v1.embedding_column(ids("e"), 2)]
    sequences, others = tpu_v2.split_sequence_columns_v2([own, *shared])

    def model(x, lengths):
        features = {**dict.fromkeys("bcde", x), "a": x[:, None], "a_seq_length_": lengths}
        with tf.variable_scope("model"):
            return (
                *tf.keras.experimental.SequenceFeatures(sequences)(features),
                tf.keras.layers.DenseFeatures(others)(features),
                fc.input_layer(features, older),
            )

    found = on_replicas(model, TABLE, [1, 0, 1, 1])
    for got, wanted in zip(
        found, [TABLE[:, None], [1, 0, 1, 1], *[np.tile(TABLE, 2)] * 2], strict=True
    ):
        np.testing.assert_array_equal(got, wanted)
    assert not tf.global_variables()
    assert variable_names(new_graph) == {
        "a": "model/sequence_features/a_embedding/embedding_weights",
        "b_c_shared_embedding": "model/b_c_shared_embedding",
        "d_shared_embedding": "model/input_layer/d_shared_embedding/embedding_weights",
        "e": "model/input_layer/e_embedding/embedding_weights",
    }


def test_a_hash_that_replicas_skip_is_warned_of(monkeypatch):
    warned = []
    monkeypatch.setattr(
        tf.get_logger(), "warning", lambda text, *given: warned.append(text % given)
    )
    hashed = fc.categorical_column_with_hash_bucket("x", 4, tf.int64)
    columns = [tf.tpu.experimental.embedding_column(source, 2) for source in (hashed, ids("y"))]
    on_replicas(lambda x: fc.input_layer({"x": x, "y": x}, columns), TABLE)
    assert len(warned) == 1 and "'x' are rows of its table" in warned[0]


def test_a_sharded_table_cannot_have_two_names():
    column = tf.tpu.experimental.embedding_column(ids(), 2)
    with pytest.raises(ValueError, match=r"both dense_features/.* and dense_features_1/"):
        on_replicas(
            lambda x: [tf.keras.layers.DenseFeatures(column)({"x": x}) for _ in range(2)], TABLE
        )


def test_a_tensor_core_column_combines_padded_ids():
    column = tf.tpu.experimental.embedding_column(
        ids(), 2, "mean", START, embedding_lookup_device="tpu_tensor_core", tensor_core_shape=[2, 2]
    )
    (rows,) = on_replicas(
        lambda x, mask: fc.input_layer({"x": x, "x__TENSOR_CORE_MASK": mask}, [column]),
        [[1, 2], [3, 0], [0, 0], [0, 0]],
        [[1.0, 1], [1, 0], [0, 0], [1, 0]],
    )
    assert rows.tolist() == [[3, 4], [6, 7], [0, 0], [0, 1]]


def town_estimator(folder, towns, **options):
    path = folder.with_suffix(".txt")
    path.write_text("\n".join(towns))
    town = fc.categorical_column_with_vocabulary_file("town", path, num_oov_buckets=1)
    size = fc.bucketized_column(fc.numeric_column("size", default_value=0), [1])
    columns = [fc.embedding_column(town, 1), fc.crossed_column([town, size], 1)]

    def model_fn(features, labels, mode, params):
        guess = fc.linear_model(features, params["columns"][1:])
        guess += fc.input_layer(features, params["columns"][:1])
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, guess)
        loss = tf.losses.mean_squared_error(labels, guess)
        step = tf.train.GradientDescentOptimizer(0.3).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    return tf.estimator.Estimator(model_fn, folder, params={"columns": columns}, **options), path


def town_batch():
    return {"town": tf.constant(["Oslo", "Lima"]), "size": tf.ones([2])}, tf.constant([[1.0], [-2]])


def test_an_export_carries_its_vocabulary(tmp_path):
    estimator, vocabulary = town_estimator(tmp_path / "model", ["Oslo", "Lima"])
    estimator.train(town_batch, steps=60)
    spec = fc.make_parse_example_spec(estimator.params["columns"])
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    folder = estimator.export_saved_model(str(tmp_path / "exports"), receiver)
    vocabulary.unlink()
    example = tf.train.Example()
    example.features.feature["town"].bytes_list.value.append(b"Lima")
    with tf.Session() as session:
        call = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        feeds = {call.inputs["examples"].name: [example.SerializeToString()]}
        # Each step leaves at most 0.7 of the error, so only rounding is left.
        assert session.run(call.outputs["output"].name, feeds) == pytest.approx(-2, abs=1e-5)


def test_a_warm_start_follows_the_words(tmp_path):
    name = "input_layer/town_embedding/embedding_weights"
    old, old_file = town_estimator(tmp_path / "old", ["Oslo", "Lima"])
    old.train(town_batch, steps=3)
    info = tf.estimator.VocabInfo(tmp_path / "new.txt", 3, 1, old_file)
    settings = tf.estimator.WarmStartSettings(old.model_dir, ".*", {name: info})
    new, _ = town_estimator(tmp_path / "new", ["Lima", "Pune", "Oslo"], warm_start_from=settings)
    new.train(town_batch, steps=1)
    first = tf.train.load_variable(f"{new.model_dir}/model.ckpt-0", name)
    oslo, lima, _ = old.get_variable_value(name).tolist()
    assert first.tolist() == [lima, [0], oslo, [0]]
