"""The step of embedding_workload.py on TensorFlow's sparse Adagrad. Takes the table's rows.

The table is a reference variable, since a resource that is updated sparsely is copied whenever an
op reads it whole. Each form finds the distinct ids once, where an optimiser would do so again.
"""

import sys
from typing import Any

import embedding_workload as work
import numpy as np
import tensorflow.compat.v1 as tf


def gathered(table: Any, ids: Any, examples: Any) -> Any:
    """As `embedding_lookup_sparse`. Gives the means, and how to find the rows' gradients."""
    distinct, places = tf.unique(ids)
    rows = tf.gather(table, distinct)
    pooled = tf.sparse.segment_mean(rows, places, examples)
    return pooled, lambda gradient: (tf.gradients(pooled, rows, gradient)[0], distinct)


def fused(table: Any, ids: Any, examples: Any) -> Any:
    """As its `allow_fast_lookup`."""

    def row_gradients(gradient: Any) -> Any:
        return tf.raw_ops.SparseSegmentMeanGradV2(
            grad=gradient, indices=ids, segment_ids=examples, dense_output_dim0=table.shape[0]
        )

    return tf.sparse.segment_mean(table, ids, examples), row_gradients


def main() -> None:
    tf.disable_v2_behavior()
    shape = [int(sys.argv[1]), work.WIDTH]
    table = tf.Variable(tf.random.uniform(shape, -work.DEVIATION, work.DEVIATION))
    accumulator = tf.Variable(tf.fill(shape, work.ACCUMULATOR))
    head = tf.Variable(tf.fill([work.WIDTH, 1], work.HEAD))
    fed = [tf.placeholder(tf.int32, [None]) for _ in range(2)] + [tf.placeholder(tf.float32)]
    inputs = [
        (batch.ids.astype(np.int32), batch.examples.astype(np.int32), batch.labels)
        for batch in work.batches(shape[0])
    ]

    def step_of(form: Any) -> Any:
        pooled, row_gradients = form(table, *fed[:2])
        loss = tf.reduce_mean(tf.square(tf.matmul(pooled, head) - fed[2]))
        of_pooled, of_head = tf.gradients(loss, [pooled, head])
        rows, ids = row_gradients(of_pooled)
        update = tf.raw_ops.SparseApplyAdagrad(
            var=table, accum=accumulator, lr=work.RATE, grad=rows, indices=ids
        )
        with tf.control_dependencies([update.op]):
            descent = tf.assign_sub(head, work.RATE * of_head)
        with tf.control_dependencies([descent]):
            return tf.identity(loss)

    steps = {form.__name__: step_of(form) for form in (gathered, fused)}
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        calls = {name: session.make_callable(step, fed) for name, step in steps.items()}
        work.report({name: work.timed(call, inputs) for name, call in calls.items()})


if __name__ == "__main__":
    main()
