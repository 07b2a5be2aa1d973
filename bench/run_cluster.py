"""Softmax regression on MNIST-sized batches, as the task that TF_CONFIG names. It never ends."""

import itertools
import json
import os

import numpy as np
import tensorflow.compat.v1 as tf
import workloads as w

EXAMPLES = 10_000

tf.disable_v2_behavior()
config = json.loads(os.environ["TF_CONFIG"])
cluster = tf.train.ClusterSpec(config["cluster"])
job, index = config["task"]["type"], config["task"]["index"]
server = tf.train.Server(cluster, job_name=job, task_index=index)
if job == "ps":
    server.join()

pixels, digits = w.images(EXAMPLES)
one_hot = np.eye(10, dtype=np.float32)[digits]
with tf.device(
    tf.train.replica_device_setter(cluster=cluster, worker_device=f"/job:worker/task:{index}")
):
    images, labels = (tf.placeholder(tf.float32, [None, width]) for width in (784, 10))
    logits = tf.matmul(images, tf.Variable(tf.zeros([784, 10]))) + tf.Variable(tf.zeros([10]))
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    step = tf.train.get_or_create_global_step()
    train = tf.train.GradientDescentOptimizer(0.01).minimize(loss, step)

# The hook never stops it, but reads the step after each run, as in a real job.
hooks = [tf.train.StopAtStepHook(last_step=1 << 60)]
random = np.random.default_rng(index)
with tf.train.MonitoredTrainingSession(server.target, index == 0, hooks=hooks) as session:
    for count in itertools.count(1):
        rows = random.integers(EXAMPLES, size=w.SOFTMAX_BATCH)
        session.run(train, {images: pixels[rows], labels: one_hot[rows]})
        if count % 200 == 0:
            print("global step", session.run(step))
