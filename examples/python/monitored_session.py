"""Trains under a MonitoredTrainingSession, with stock hooks and one of its own.

shardloop run examples/python/monitored_session.py --steps 300
"""

import tensorflow as tf

tf.flags.DEFINE_integer("steps", 300, "Updates to make.")


class ReportHook(tf.train.SessionRunHook):
    def __init__(self, loss: tf.Tensor) -> None:
        self.loss = loss

    def before_run(self, run_context: tf.train.SessionRunContext) -> tf.train.SessionRunArgs:
        return tf.train.SessionRunArgs([tf.train.get_global_step(), self.loss])

    def after_run(self, run_context: object, run_values: tf.train.SessionRunValues) -> None:
        step, loss = run_values.results
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}")


def main(_: list[str]) -> None:
    tf.set_random_seed(0)
    points = tf.random_normal([256, 2])
    labels = tf.cast(points[:, 0] * points[:, 1] > 0, tf.int64)
    logits = tf.layers.dense(tf.layers.dense(points, 32, tf.nn.relu), 2)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
    optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
    train = optimizer.minimize(loss, tf.train.get_or_create_global_step())

    final = tf.train.FinalOpsHook(accuracy)
    hooks = [tf.train.StopAtStepHook(last_step=tf.flags.FLAGS.steps), ReportHook(loss), final]
    server = tf.train.Server.create_local_server()
    with tf.train.MonitoredTrainingSession(server.target, hooks=hooks) as session:
        while not session.should_stop():
            session.run(train)
    print(f"accuracy: {final.final_ops_values:.2f}")


if __name__ == "__main__":
    tf.app.run()
