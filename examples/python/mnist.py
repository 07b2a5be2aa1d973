"""Trains a classifier of MNIST, or of a data set laid out like it, on eight replicas.

shardloop run examples/python/mnist.py --data DIR [--epochs N]
"""

import tensorflow as tf
from tensorflow.examples.tutorials.mnist import input_data

tf.flags.DEFINE_string("data", None, "the folder of the four IDX files", required=True)
tf.flags.DEFINE_integer("epochs", 3, "passes over the training images", lower_bound=1)
FLAGS = tf.flags.FLAGS
tpu = tf.contrib.tpu
BATCH = 128


def classify(images: tf.Tensor) -> tf.Tensor:
    with tf.variable_scope("model", reuse=tf.AUTO_REUSE):
        hidden = tf.layers.dense(images, 128, tf.nn.relu, name="hidden")
        return tf.layers.dense(hidden, 10, name="logits")


def replica(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Operation]:
    loss = tf.losses.sparse_softmax_cross_entropy(labels, classify(images))
    return loss, tpu.CrossShardOptimizer(tf.train.AdamOptimizer()).minimize(loss)


def main(_: list[str]) -> None:
    tf.set_random_seed(1)
    data = input_data.read_data_sets(FLAGS.data, validation_size=0, seed=1)
    images = tf.placeholder(tf.float32, [BATCH, 784])
    labels = tf.placeholder(tf.int32, [BATCH])
    (losses,) = tpu.shard(replica, [images, labels], num_shards=8)
    guesses = tf.argmax(classify(tf.constant(data.test.images)), 1)

    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for epoch in range(1, FLAGS.epochs + 1):
            for _step in range(data.train.num_examples // BATCH):
                x, y = data.train.next_batch(BATCH)
                last = session.run(losses, {images: x, labels: y})
            print(f"epoch {epoch}: loss {last.mean():.4f}")
        print(f"accuracy: {(session.run(guesses) == data.test.labels).mean():.4f}")


if __name__ == "__main__":
    tf.app.run()
