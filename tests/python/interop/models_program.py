"""Exports models and runs the other side's, unchanged on TensorFlow 2.15 and on Shardloop.

models_program.py OURS THEIRS RESULTS
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

RANDOM = np.random.RandomState(0)
IMAGES = RANDOM.rand(3, 8, 8, 2).astype(np.float32)
IDS = RANDOM.randint(0, 20, (3, 6)).astype(np.int32)
ROWS = RANDOM.rand(3, 4).astype(np.float32)


def perceptron(x, folder):
    return tf.nn.softmax(tf.layers.dense(tf.layers.dense(x, 8, tf.nn.relu), 3))


def convolutional(x, folder):
    x = tf.layers.batch_normalization(tf.layers.conv2d(x, 4, 3, padding="same"))
    x = tf.layers.max_pooling2d(tf.nn.relu(x), 2, 2)
    x = tf.layers.average_pooling2d(tf.layers.separable_conv2d(x, 4, 2), 2, 1)
    return tf.layers.dense(tf.layers.flatten(x), 3)


def transformer(ids, folder):
    def normalized(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-6)

    def heads(x):
        return tf.reshape(tf.layers.dense(x, 8), [tf.shape(x)[0], 6, 2, 4])

    words = tf.get_variable("words", [20, 8], partitioner=tf.fixed_size_partitioner(2))
    x = normalized(tf.nn.embedding_lookup(words, ids) + tf.get_variable("positions", [6, 8]))
    hidden = -1e4 * tf.cast(tf.equal(ids, 0), tf.float32)[:, None, None, :]
    for _ in range(2):
        weights = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", heads(x), heads(x)) / 2 + hidden)
        mixed = tf.transpose(weights @ tf.transpose(heads(x), [0, 2, 1, 3]), [0, 2, 1, 3])
        x = normalized(x + tf.layers.dense(tf.reshape(mixed, [-1, 6, 8]), 8))
        wide = tf.layers.dense(x, 16)
        x = normalized(x + tf.layers.dense(wide * (1 + tf.erf(wide / 2**0.5)) / 2, 8))
    return tf.layers.dense(x[:, 0], 3, tf.tanh)


def control_flow(x, folder):
    scale = tf.get_variable("scale", [4], use_resource=True)

    def step(i, y):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: y * scale, lambda: y + x)

    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [0, x])[1]


def vocabulary(words, folder):
    path = folder.with_suffix(".txt")
    path.write_text("one\ntwo\n")
    lines = tf.lookup.TextFileIndex
    entries = tf.lookup.TextFileInitializer(
        str(path), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    )
    return tf.lookup.StaticVocabularyTable(entries, 3).lookup(tf.strings.lower(words))


def parsing(examples, folder):
    kinds = {"x": tf.io.FixedLenFeature([], tf.float32, 7.0), "ids": tf.io.VarLenFeature(tf.int64)}
    parsed = tf.io.parse_example(examples, kinds)
    return parsed["x"] + tf.cast(tf.reduce_sum(tf.sparse.to_dense(parsed["ids"]), 1), tf.float32)


def columns(examples, folder):
    path, fc = folder.with_suffix(".txt"), tf.feature_column
    path.write_text("4\n1\n")
    ids = fc.categorical_column_with_vocabulary_file("ids", str(path), 2, 3, dtype=tf.int64)
    buckets = fc.bucketized_column(fc.numeric_column("x", default_value=7), [0, 9])
    crossed = fc.crossed_column([ids, buckets], 5)
    dense = [buckets, fc.embedding_column(ids, 2), fc.indicator_column(crossed)]
    parsed = tf.io.parse_example(examples, fc.make_parse_example_spec(dense))
    joined = tf.sparse.cross([parsed["ids"], parsed["x"]])
    lengths = tf.reduce_sum(tf.strings.length(tf.sparse.to_dense(joined)), 1, keepdims=True)
    return fc.input_layer(parsed, dense) + tf.cast(lengths, tf.float32)


def pictures(x, folder):
    image, box = tf.image, [[0.0, 0.1, 0.9, 1.0]]
    pixels = image.convert_image_dtype(tf.concat([x[0], x[1, ..., :1]], -1), tf.uint8)
    jpeg = image.encode_jpeg(image.decode_png(image.encode_png(pixels), 3))
    # No crop can cover the box, so this one is the whole image.
    begin, size, _ = image.sample_distorted_bounding_box(
        image.extract_jpeg_shape(jpeg), [box], area_range=[0.1, 0.2], min_object_covered=0.9
    )
    crop = image.decode_and_crop_jpeg(jpeg, tf.concat([begin[:2], size[:2] - 1], 0), 3)
    whole = image.decode_image(jpeg, 3, tf.float32, expand_animations=False)
    whole = image.adjust_hue(image.adjust_contrast(image.central_crop(whole, 0.7), 0.5), 0.1)
    parts = [image.resize_images(tf.cast(crop, tf.float32) / 255, [2, 3], m) for m in range(4)]
    parts.append(tf.compat.v2.image.resize(whole, [2, 3], "lanczos3"))
    kept = image.non_max_suppression(box * 2, [0.5, 0.6], 2)
    parts.append(image.crop_and_resize(whole[None], box, kept - 1, [2, 3])[0])
    return tf.stack(parts)


def queued_system(x, folder):
    queue = tf.FIFOQueue(3, tf.float32, [[4]])
    with tf.control_dependencies([queue.enqueue_many(x)]):
        rows = queue.dequeue_many(3)
    return tf.cholesky_solve(tf.cholesky(tf.matmul(rows, rows, False, True) + tf.eye(3)), rows)


def example(*ids):
    made = tf.train.Example()
    made.features.feature["ids"].int64_list.value.extend(ids)
    return made.SerializeToString()


def mapped(x, folder):
    return tf.scan(lambda total, row: total + row, tf.map_fn(lambda row: row[:2] * 2, x))


def recurrent(x, folder):
    return tf.keras.layers.Bidirectional(tf.keras.layers.GRU(3))(x[:, :, None])


def cells(x, folder):
    """One direction as a kernel, and one as a loop."""
    ahead, back = tf.nn.rnn_cell.LSTMCell(2), tf.nn.rnn_cell.GRUCell(2, tf.nn.relu)
    lengths = tf.range(tf.shape(x)[0]) % 2 + 1
    outputs, _ = tf.nn.bidirectional_dynamic_rnn(ahead, back, x[:, :, None], lengths, dtype=x.dtype)
    return tf.concat(outputs, 2)


def beyond_its_kernels(x, folder):
    """Uses of ops that TensorFlow has only in a narrower form."""
    x = tf.layers.separable_conv2d(x, 2, 2, dilation_rate=(2, 3), padding="same")
    x = tf.nn.atrous_conv2d_transpose(
        x, tf.get_variable("up", [2, 2, 2, 2]), tf.shape(x), 2, "SAME"
    )
    x = tf.layers.separable_conv1d(x[:, 0], 3, 2, strides=2)
    x = tf.clip_by_value(tf.einsum("abc,abd,de", x, x, tf.ones([3, 3])), -9.0, [0.0, 1.0, 2.0])[
        None
    ]
    sparse = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=[[0, 1, 2]], logits=x)
    dense = tf.nn.softmax_cross_entropy_with_logits_v2([0.5, 0.5, 0], x)
    return tf.dynamic_partition(sparse + dense, tf.constant([[0, 1, 0]], tf.int64), 2)[0]


def batched(x, folder):
    from tensorflow_estimator.python.estimator.tpu.tpu_estimator import inference_on_tpu

    return inference_on_tpu(lambda rows: tf.layers.dense(rows, 2), [x], 1, 4, 10, [2, 4])[0]


BOTH_WAYS = {
    queued_system: ROWS,
    perceptron: ROWS,
    convolutional: IMAGES,
    pictures: IMAGES,
    transformer: IDS,
    control_flow: ROWS,
    vocabulary: np.array([b"Two", b"three"], object),
    parsing: np.array([example(1, 2), example(4)], object),
    columns: np.array([example(1, 2), example(), example(4)], object),
}
# TensorFlow's own exports of these need its tensor lists or a TPU, or cannot be built.
ONE_WAY = {mapped: ROWS, recurrent: ROWS, cells: ROWS, beyond_its_kernels: IMAGES, batched: ROWS}
INPUTS = {model.__name__: value for model, value in (BOTH_WAYS | ONE_WAY).items()}


def export(model, folder):
    value = INPUTS[model.__name__]
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        x = tf.placeholder(tf.as_dtype(value.dtype), [None, *value.shape[1:]])
        y = model(x, folder)
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        tf.saved_model.simple_save(
            session, str(folder), {"x": x}, {"y": y}, tf.tables_initializer()
        )
        folder.with_suffix(".txt").unlink(missing_ok=True)
        return session.run(y, {x: value}).tolist()


def run(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        call = tf.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        feeds = {call.inputs["x"].name: INPUTS[folder.name]}
        return session.run(call.outputs["y"].name, feeds).tolist()


def train_one_step(prefix):
    """Goes on from a `.meta` file, and gives the trainable variables."""
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
        session.run(tf.get_collection("train_op"), {"x:0": ROWS})
        return [value.tolist() for value in session.run(tf.trainable_variables())]


def save_for_training(prefix):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 4], "x")
        loss = tf.reduce_sum(tf.square(tf.matmul(x, tf.get_variable("w", [4, 2]))))
        tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(prefix))
    return train_one_step(prefix)


def registry(types):
    from tensorflow.python.framework import op_def_registry

    def form(argument, fixed):
        if argument.type_list_attr:
            return f"[{argument.type_list_attr}]"
        return (argument.number_attr and f"{argument.number_attr}*") + (
            argument.type_attr or fixed.get(argument.type, "-")
        )

    found = {}
    for name in types:
        op = op_def_registry.get(name)
        found[name] = {
            "inputs": " ".join(form(a, {3: "int32", 9: "int64"}) for a in op.input_arg),
            "outputs": " ".join(
                f"{a.name}:{form(a, {})}".removesuffix(":-") for a in op.output_arg
            ),
        }
    return found


def keras_model(folder):
    """TensorFlow 2's own kind of SavedModel."""
    layers = tf.keras.layers
    stack = [layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(2)]
    model = tf.keras.Sequential([tf.keras.Input(IMAGES.shape[1:]), *stack])
    call = tf.function(lambda x: {"y": model(x)}, [tf.TensorSpec([None, *IMAGES.shape[1:]])])
    tf.compat.v2.saved_model.save(model, str(folder), call)
    return call(IMAGES)["y"].numpy().tolist()


INPUTS["keras"] = IMAGES

if __name__ == "__main__":
    ours, theirs, results = map(Path, sys.argv[1:])
    exported = {"keras": keras_model(theirs / "keras")}
    newer = tf.compat.v2.saved_model.load(str(ours / "perceptron")).signatures["serving_default"]
    loaded = {"newer": newer(x=tf.constant(ROWS))["y"].numpy().tolist()}
    tf.disable_eager_execution()
    tf.disable_resource_variables()
    exported |= {model.__name__: export(model, theirs / model.__name__) for model in BOTH_WAYS}
    exported["meta"] = save_for_training(theirs / "meta")
    loaded |= {model.__name__: run(ours / model.__name__) for model in BOTH_WAYS | ONE_WAY}
    loaded["meta"] = train_one_step(ours / "meta")
    types = json.loads((ours / "types.json").read_text())
    results.write_text(
        json.dumps({"exported": exported, "loaded": loaded, "registry": registry(types)})
    )
