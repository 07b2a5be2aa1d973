"""Trains a small convolutional network through `tpu.rewrite`, as a Colab notebook would.

shardloop run examples/python/rewrite.py
"""

import os

import numpy as np
import tensorflow as tf


def bars(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images with one bar: across for label 0, and down for label 1."""
    images = random.normal(scale=0.3, size=(count, 8, 8, 1))
    labels = random.integers(2, size=count)
    for image, label in zip(images, labels, strict=True):
        image.swapaxes(0, label)[random.integers(8)] += 1
    return images, labels


def train_step(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Operation]:
    features = tf.layers.conv2d(images, 8, 3, padding="same", activation=tf.nn.relu)
    logits = tf.layers.dense(tf.reduce_max(features, [1, 2]), 2)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
    optimizer = tf.contrib.tpu.CrossShardOptimizer(tf.train.AdamOptimizer(0.02))
    return accuracy, optimizer.minimize(loss)


tf.set_random_seed(0)
images = tf.placeholder(tf.float32, [None, 8, 8, 1])
labels = tf.placeholder(tf.int64, [None])
step = tf.contrib.tpu.rewrite(train_step, [images, labels])

random = np.random.default_rng(0)
with tf.Session("grpc://" + os.environ["COLAB_TPU_ADDR"]) as session:
    session.run(tf.contrib.tpu.initialize_system())
    session.run(tf.global_variables_initializer())
    for _ in range(100):
        (accuracy,) = session.run(step, {(images, labels): bars(128, random)})
print(f"accuracy: {accuracy:.2f}")
