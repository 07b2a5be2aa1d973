"""Fits a line on eight replicas, in one on-device loop that a host thread feeds.

shardloop run examples/python/replicated_loop.py
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

CORES, BATCH, STEPS = 8, 64, 200
tpu = tf.contrib.tpu

x = tf.placeholder(tf.float32, [BATCH, 2])
y = tf.placeholder(tf.float32, [BATCH, 1])
infeed = tpu.InfeedQueue(tuple_types=[x.dtype, y.dtype], tuple_shapes=[x.shape, y.shape])
infeed.set_number_of_shards(CORES)
enqueue = infeed.split_inputs_and_generate_enqueue_ops([x, y])


def step(_: tf.Tensor, inputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Operation]:
    loss = tf.losses.mean_squared_error(targets, tf.layers.dense(inputs, 1))
    optimizer = tpu.CrossShardOptimizer(tf.train.GradientDescentOptimizer(0.1))
    return loss, optimizer.minimize(loss)


def loop() -> list[tf.Tensor]:
    return tpu.repeat(STEPS, step, [0.0], infeed_queue=infeed)


(losses,) = tpu.shard(loop, num_shards=CORES)


def feed(session: tf.Session) -> None:
    random = np.random.default_rng(0)
    for _ in range(STEPS):
        inputs = random.normal(size=(BATCH, 2))
        session.run(enqueue, {x: inputs, y: inputs @ [[2.0], [-3.0]] + 1})


with tf.Session() as session, ThreadPoolExecutor() as host:
    session.run(tpu.initialize_system())
    session.run(tf.global_variables_initializer())
    feeding = host.submit(feed, session)
    print("last loss of each replica:", session.run(losses))
    feeding.result()
    kernel, bias = session.run(tf.trainable_variables())
    print(f"y = {kernel[0, 0]:.2f} a {kernel[1, 0]:+.2f} b {bias[0]:+.2f}")
