"""The steps as TensorFlow programs. Shardloop runs this same file. XLA=1 compiles each step."""

import os

import tensorflow as tf
import timing
import workloads as w

v1 = tf.compat.v1
XLA = os.environ.get("XLA") == "1"


def session_step(model, optimizer, inputs, labels):
    with tf.Graph().as_default():
        v1.set_random_seed(1)
        x = v1.placeholder(inputs.dtype, inputs.shape)
        y = v1.placeholder(labels.dtype, labels.shape)

        def train(x, y):
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=model(x))
            loss = tf.reduce_mean(losses)
            with tf.control_dependencies([optimizer.minimize(loss)]):
                return tf.identity(loss)

        loss = tf.xla.experimental.compile(train, [x, y])[0] if XLA else train(x, y)
        session = v1.Session()
        session.run(v1.global_variables_initializer())
    return lambda: float(session.run(loss, {x: inputs, y: labels}))


def weights(name, *shape, stddev=0.02):
    initializer = v1.truncated_normal_initializer(stddev=stddev)
    return v1.get_variable(name, shape, initializer=initializer, use_resource=True)


def dense(x, units, name):
    return tf.matmul(x, weights(name + "/kernel", int(x.shape[-1]), units)) + weights(
        name + "/bias", units
    )


def mlp(x, hidden=(800,), classes=10):
    for i, units in enumerate(hidden):
        x = tf.nn.relu(dense(x, units, f"hidden{i}"))
    return dense(x, classes, "out")


def convnet(x, side=28, channels=1, window=5, filters=(32, 64), hidden=1024):
    x = tf.reshape(x, [-1, side, side, channels])
    for i, count in enumerate(filters):
        kernel = weights(f"conv{i}", window, window, int(x.shape[-1]), count)
        x = tf.nn.conv2d(x, kernel, [1, 1, 1, 1], "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, weights(f"conv{i}_bias", count)))
        x = tf.nn.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
    return mlp(tf.reshape(x, [-1, x.shape[1:].num_elements()]), [hidden])


def layer_norm(x, name):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    width = int(x.shape[-1])
    scale = 1.0 + weights(name + "/gamma", width)
    return (x - mean) * tf.math.rsqrt(variance + 1e-12) * scale + weights(name + "/beta", width)


def bert(tokens, width=w.BERT_WIDTH, heads=w.BERT_HEADS, layers=w.BERT_LAYERS, vocab=w.BERT_VOCAB):
    batch, steps = tokens.shape.as_list()

    def drop(x):
        return tf.nn.dropout(x, rate=w.BERT_DROPOUT)

    def split(x):
        return tf.transpose(tf.reshape(x, [batch, steps, heads, -1]), [0, 2, 1, 3])

    x = tf.gather(weights("words", vocab, width), tokens) + weights("positions", steps, width)
    x = drop(layer_norm(tf.reshape(x, [-1, width]), "embed"))
    for i in range(layers):
        q, k, v = (split(dense(x, width, f"{name}{i}")) for name in "qkv")
        attention = drop(tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * (width / heads) ** -0.5))
        context = tf.reshape(tf.transpose(tf.matmul(attention, v), [0, 2, 1, 3]), [-1, width])
        x = layer_norm(x + drop(dense(context, width, f"o{i}")), f"a{i}")
        h = dense(x, 4 * width, f"up{i}")
        h = 0.5 * h * (1.0 + tf.tanh(0.7978845608 * (h + 0.044715 * tf.pow(h, 3))))
        x = layer_norm(x + drop(dense(h, width, f"down{i}")), f"b{i}")
    return dense(tf.reshape(x, [batch, steps, width])[:, 0], 2, "out")


def bigru(
    batch=w.GRU_BATCH, steps=w.GRU_STEPS, embed=w.GRU_EMBED, units=w.GRU_UNITS, vocab=w.GRU_VOCAB
):
    tf.keras.utils.set_random_seed(1)
    layers = tf.keras.layers
    model = tf.keras.models.Sequential(
        [
            layers.Embedding(vocab, embed),
            layers.Bidirectional(layers.GRU(units, return_sequences=True)),
            layers.GlobalAveragePooling1D(),
            layers.Dense(2),
        ]
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer="adam", loss=loss, jit_compile=XLA)
    tokens, labels = w.texts(batch, steps, vocab)
    return lambda: float(model.train_on_batch(tokens, labels))


def adam():
    return v1.train.AdamOptimizer(1e-4)


STEPS = {
    "softmax": lambda: session_step(
        lambda x: dense(x, 10, "out"),
        v1.train.GradientDescentOptimizer(0.01),
        *w.images(w.SOFTMAX_BATCH),
    ),
    "mlp_small": lambda: session_step(mlp, adam(), *w.images(w.MLP_SMALL_BATCH)),
    "mlp": lambda: session_step(mlp, adam(), *w.images(w.MLP_BATCH)),
    "conv": lambda: session_step(convnet, adam(), *w.images(w.CONV_BATCH)),
    "bigru": bigru,
    "bert": lambda: session_step(bert, adam(), *w.texts(w.BERT_BATCH, w.BERT_STEPS, w.BERT_VOCAB)),
}

if __name__ == "__main__":
    timing.main(STEPS)
