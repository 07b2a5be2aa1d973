"""One host of `shardloop launch --hosts N --cores 1`. Prints the times of `mlp` or `sums` as JSON.

Every host must take the same steps, so rounds have a fixed number of them.
"""

import json
import statistics
import sys
import time

import tensorflow as tf
import workloads as w

import shardloop

tpu = tf.contrib.tpu
HOSTS = shardloop.host_count()
SUM_BYTES = [4, 1 << 12, 1 << 16, 1 << 18, 1 << 20, w.MLP_GRADIENT_BYTES, 1 << 23]


def milliseconds(target, steps, rounds):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(target)
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            for _ in range(steps):
                session.run(target)
            times.append((time.perf_counter() - start) / steps * 1e3)
    return times


def mlp():
    def step(images, labels):
        logits = tf.layers.dense(tf.layers.dense(images, 800, tf.nn.relu), 10)
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
        return loss, tpu.CrossShardOptimizer(tf.train.AdamOptimizer(1e-4)).minimize(loss)

    # Each host has its rows at hand, as it does from an input pipeline.
    batch = [tf.Variable(part, trainable=False) for part in w.images(w.MLP_BATCH * HOSTS)]
    times = milliseconds(tpu.shard(step, batch, num_shards=HOSTS), steps=5, rounds=7)
    return {"best_ms": min(times), "median_ms": statistics.median(times)}


def sum_seconds(size):
    """The time that a sum adds to a loop."""
    count = max(10, min(300, (1 << 25) // size))

    def loop(combine):
        def step(x, own):
            return combine(x * 0.25 + own), own

        def repeated(own):
            return tf.reduce_sum(tpu.repeat(count, step, [tf.zeros([size // 4]), own])[0])

        with tf.Graph().as_default():
            target = tpu.shard(repeated, [tf.range(float(HOSTS))], num_shards=HOSTS)
            return min(milliseconds(target, steps=1, rounds=3)) / count / 1e3

    return loop(tpu.cross_replica_sum) - loop(tf.identity)


def sums():
    return {size: sum_seconds(size) for size in SUM_BYTES}


print(json.dumps({"mlp": mlp, "sums": sums}[sys.argv[1]]()))
