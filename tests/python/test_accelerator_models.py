"""Models train through PJRT as they do natively, on one device and on several."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v2 as tf2
from tensorflow.contrib import tpu

from accelerators import ONE, TWO, needs_plugin, on
from shardloop.settings import settings

pytestmark = needs_plugin
STEPS, BATCH, LENGTH, VOCABULARY = 6, 8, 6, 20
RANDOM = np.random.RandomState(0)
IMAGES = RANDOM.uniform(-1, 1, (STEPS * BATCH, 8, 8, 1)).astype(np.float32)
TOKENS = RANDOM.randint(0, VOCABULARY, (STEPS * BATCH, LENGTH)).astype(np.int32)
LABELS = RANDOM.randint(0, 3, STEPS * BATCH).astype(np.int32)


def mlp(images):
    hidden = tf.layers.dense(tf.layers.flatten(images), 512, tf.nn.relu)
    return tf.layers.dense(tf.nn.dropout(hidden, rate=0.25), 3)


def convnet(images):
    x = tf.layers.max_pooling2d(tf.layers.conv2d(images, 8, 3, 1, "same", activation="relu"), 2, 2)
    x = tf.layers.conv2d(x, 64, 3, 2, "same", activation="relu")
    return tf.layers.dense(tf.layers.dense(tf.layers.flatten(x), 128, tf.tanh), 3)


def bert(tokens, width=64, heads=2):
    def normed(x, name):
        mean, variance = tf.nn.moments(x, [-1], keep_dims=True)
        scale = tf.get_variable(name, [width], initializer=tf.ones_initializer())
        return (x - mean) * tf.rsqrt(variance + 1e-12) * scale

    def split(x):
        x = tf.layers.dense(x, width, use_bias=False)
        return tf.transpose(tf.reshape(x, [-1, LENGTH, heads, width // heads]), [0, 2, 1, 3])

    x = tf.gather(tf.get_variable("words", [VOCABULARY, width]), tokens)
    x = normed(tf.reshape(x + tf.get_variable("places", [LENGTH, width]), [-1, width]), "a")
    scores = tf.matmul(split(x), split(x), transpose_b=True) / (width // heads) ** 0.5
    context = tf.matmul(tf.nn.dropout(tf.nn.softmax(scores), rate=0.1), split(x))
    x = normed(x + tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [-1, width]), "b")
    h = tf.layers.dense(x, 2 * width)
    x = normed(x + tf.layers.dense(0.5 * h * (1 + tf.erf(h / 2**0.5)), width), "c")
    return tf.layers.dense(tf.reshape(x, [-1, LENGTH, width])[:, 0], 3)


def update_of(loss):
    # Adam would divide rounding errors by themselves where a gradient is near zero.
    optimizer = tpu.CrossShardOptimizer(tf.train.MomentumOptimizer(0.05, 0.9))
    return optimizer.minimize(loss, tf.train.get_global_step())


def in_estimator(model, inputs, folder, watch):
    def model_fn(features, labels, mode, params):
        loss = tf.losses.sparse_softmax_cross_entropy(labels, model(features))
        return tpu.TPUEstimatorSpec(mode, loss=loss, train_op=update_of(loss))

    def input_fn(params):
        rows = tf.data.Dataset.from_tensor_slices((inputs, LABELS)).repeat()
        return rows.batch(params["batch_size"], drop_remainder=True)

    class Watcher(tf.train.SessionRunHook):
        def after_run(self, run_context, run_values):
            watch()

    config = tpu.RunConfig(tpu.TPUConfig(2), model_dir=folder, tf_random_seed=1)
    estimator = tpu.TPUEstimator(model_fn, config=config, train_batch_size=BATCH)
    estimator.train(input_fn, steps=STEPS, hooks=[Watcher()])
    return [estimator.get_variable_value(name) for name in estimator.get_variable_names()]


def in_session(folder, watch):
    def step(images, labels):
        return update_of(tf.losses.sparse_softmax_cross_entropy(labels, convnet(images)))

    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        feeds = [tf.placeholder(a.dtype, a[:BATCH].shape) for a in (IMAGES, LABELS)]
        train = tpu.shard(step, feeds, num_shards=4)
        session.run(tf.global_variables_initializer())
        for batch in zip(np.split(IMAGES, STEPS), np.split(LABELS, STEPS), strict=True):
            session.run(train, dict(zip(feeds, batch, strict=True)))
            watch()
        return session.run(tf.global_variables())


def in_keras(folder, watch):
    keras = tf2.keras
    keras.utils.set_random_seed(1)
    with tf2.distribute.TPUStrategy().scope():
        model = keras.Sequential(
            [
                keras.layers.Embedding(VOCABULARY, 16, mask_zero=True),
                keras.layers.Bidirectional(keras.layers.GRU(64)),
                keras.layers.Dense(3, "softmax"),
            ]
        )
        model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", ["acc"])
    watcher = keras.callbacks.LambdaCallback(on_batch_end=lambda *_: watch())
    history = model.fit(TOKENS, LABELS, BATCH, shuffle=False, verbose=0, callbacks=[watcher])
    return [*model.get_weights(), np.float32(history.history["loss"])]


def check(train, products, tmp_path):
    with on("cpu"):
        wanted = train(str(tmp_path / "native"), lambda: None)
    weight_bytes = max(weights.nbytes for weights in wanted)
    for number, backend in enumerate([ONE, TWO]):
        seen = []
        with on(backend, dump=tmp_path / f"text{number}") as work:
            found = train(str(tmp_path / str(number)), lambda s=seen, w=work: s.append(w()))
        for a, b in zip(found, wanted, strict=True):
            # Six steps of sums that are taken in another order, on numbers of about 1.
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)

        # Between two late looks, less crossed than the largest variable, and nothing was copied.
        steady = {key: seen[-1][key] - seen[-2][key] for key in seen[-1]}
        assert steady["executions"] >= 1
        assert steady["compilations"] == steady["copied_variables"] == 0
        assert 0 < steady["uploaded_bytes"] + steady["downloaded_bytes"] < weight_bytes / 2
        text = "".join(file.read_text() for file in (tmp_path / f"text{number}").iterdir())
        assert all(f"stablehlo.{product}" in text for product in products)
        assert backend == ONE or "all_reduce" in text


@pytest.fixture(autouse=True)
def nothing_heavy_on_the_host(caplog):
    yield
    assert not [r for r in caplog.get_records("call") if "runs on the CPU" in r.getMessage()]


def test_an_mlp_on_two_replicas(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "cores", 2)
    check(functools.partial(in_estimator, mlp, IMAGES), ["dot_general"], tmp_path)


def test_a_small_bert_on_eight(tmp_path):
    check(functools.partial(in_estimator, bert, TOKENS), ["dot_general", "gather"], tmp_path)


def test_a_convolutional_network(tmp_path):
    check(in_session, ["convolution"], tmp_path)


def test_a_gru_in_keras(tmp_path, eager):
    check(in_keras, ["dot_general", "while"], tmp_path)
