"""Feature columns while executing eagerly, and in Keras's models."""

import json
from pathlib import Path

import numpy as np
import tensorflow.compat.v2 as tf

import columns_cases as graph
from harness import Cases, raised, sample

cases = Cases(eager=True)
fc, layers = tf.feature_column, tf.keras.layers


def with_gradients(layer, features):
    with tf.GradientTape() as tape:
        results = layer(features)
        loss = tf.reduce_sum(tf.nest.flatten(results)[0] ** 2)
    grads = [tf.convert_to_tensor(grad) for grad in tape.gradient(loss, layer.trainable_weights)]
    return results, grads, graph.names(layer.weights)


def every_kind(name):
    makers = [graph.CATEGORICAL[key] for key in ("list_buckets", "weighted", "crossed_columns")]
    columns = [kind(make()) for make in makers for kind in (graph.embedded, fc.indicator_column)]
    return layers.DenseFeatures([*columns, graph.points(), fc.numeric_column("size")], name=name)


@cases
def dense_features():
    return with_gradients(every_kind("inputs"), graph.features())


@cases
def in_a_function():
    layer = every_kind("traced")
    return tf.function(lambda features: layer(features))(graph.features()), layer(graph.features())


@cases
def sequence_features():
    columns = [graph.embedded(graph.sequence("ids", 4)), fc.sequence_numeric_column("level")]
    layer = tf.keras.experimental.SequenceFeatures(columns, name="steps")
    return with_gradients(layer, graph.steps())


@cases
def vocabulary_in_records():
    path = str(Path(graph.FOLDER.name, "words.tfrecord.gz"))
    with tf.io.TFRecordWriter(path, "GZIP") as writer:
        for word in ("blue", "two\nlines", "red"):
            writer.write(word)
    column = fc.categorical_column_with_vocabulary_file("colour", path, num_oov_buckets=2)
    return layers.DenseFeatures(fc.indicator_column(column))(graph.features())


@cases
def in_a_dataset():
    layer = layers.DenseFeatures([fc.indicator_column(graph.filed("colour")), graph.ages()])
    given = {key: graph.features()[key] for key in ("colour", "age")}
    return list(tf.data.Dataset.from_tensor_slices(given).batch(3).map(layer))


TABLE = {
    "town": np.array(["Oslo", "Lima", "Pune", "Oslo", "", "Lima"]),
    "size": np.array([1, 5, 2, 9, 4, 4]),
}
LABELS = sample(6, 1)


def table_columns():
    town = fc.categorical_column_with_vocabulary_list("town", ["Oslo", "Lima"], num_oov_buckets=1)
    sizes = fc.bucketized_column(fc.numeric_column("size"), [2, 5])
    start = tf.keras.initializers.Constant(0.5)
    crossed = fc.indicator_column(fc.crossed_column([town, sizes], 5))
    return [fc.embedding_column(town, 2, initializer=start), sizes, crossed]


def head():
    return layers.Dense(1, kernel_initializer="ones")


def fitted(model, *data, **options):
    model.compile(tf.keras.optimizers.SGD(0.1), "mse")
    history = model.fit(*data, epochs=2, shuffle=False, verbose=0, **options)
    return np.float32(history.history["loss"]), model.predict(TABLE, verbose=0), model.get_weights()


@cases
def sequential_on_a_dataset():
    model = tf.keras.Sequential([layers.DenseFeatures(table_columns()), head()])
    return fitted(model, tf.data.Dataset.from_tensor_slices((TABLE, LABELS)).batch(4))


@cases
def functional_on_arrays():
    inputs = {
        key: tf.keras.Input([], name=key, dtype=tf.as_dtype(x.dtype)) for key, x in TABLE.items()
    }
    model = tf.keras.Model(inputs, head()(layers.DenseFeatures(table_columns())(inputs)))
    again = tf.keras.models.model_from_json(json.dumps(json.loads(model.to_json())))
    return fitted(again, TABLE, LABELS, batch_size=4)


@cases
def checkpoints():
    first, second = every_kind("first"), every_kind("second")
    first(graph.features())
    first.set_weights([2 * x for x in first.get_weights()])
    path = tf.train.Checkpoint(layer=first).write(str(Path(graph.FOLDER.name, "layer")))
    tf.train.Checkpoint(layer=second).read(path)
    return [key for key, _ in tf.train.list_variables(path)], second(graph.features())


@cases
def faults():
    ids = [graph.identity("ids", 4), graph.identity("others", 4)]
    return [
        raised(fc.shared_embeddings, ids, 2),
        raised(layers.DenseFeatures(graph.embedded(ids[0])), graph.features()),
        raised(layers.DenseFeatures(fc.numeric_column("absent")), graph.features()),
    ]
