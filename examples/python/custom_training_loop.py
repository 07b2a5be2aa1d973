"""A TensorFlow 2 training loop under TPUStrategy: softmax regression on three clusters of points.

shardloop run examples/python/custom_training_loop.py
"""

import numpy as np
import tensorflow as tf

BATCH = 64

resolver = tf.distribute.cluster_resolver.TPUClusterResolver()
tf.config.experimental_connect_to_cluster(resolver)
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)

# The last batch of each epoch has 44 rows, which do not divide among eight replicas.
generator = np.random.default_rng(0)
labels = generator.integers(3, size=300)
points = (4 * np.eye(3)[labels] + generator.normal(size=(300, 3))).astype(np.float32)
dataset = tf.data.Dataset.from_tensor_slices((points, labels)).shuffle(300, seed=0).batch(BATCH)
batches = strategy.experimental_distribute_dataset(dataset)

with strategy.scope():
    weights = tf.Variable(tf.zeros([3, 3]))
    # Each replica counts for itself, and a read outside gives the sum.
    correct = tf.Variable(
        0,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.SUM,
    )


def replica_step(x, y):
    with tf.GradientTape() as tape:
        logits = x @ weights
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
        loss = tf.nn.compute_average_loss(losses, global_batch_size=BATCH)
    gradient = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights))
    weights.assign_sub(0.5 * gradient)
    correct.assign_add(tf.reduce_sum(tf.cast(tf.argmax(logits, 1) == y, tf.int32)))
    return losses


@tf.function
def train_step(batch):
    return strategy.reduce("SUM", strategy.run(replica_step, args=batch), axis=0)


for epoch in range(3):
    correct.assign(0)
    total = sum(train_step(batch) for batch in batches)
    print(f"epoch {epoch}: loss {total / len(points):.3f}, accuracy {correct / len(points):.3f}")
