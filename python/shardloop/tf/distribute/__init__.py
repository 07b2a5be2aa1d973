"""`tf.distribute`: strategies, on top of `replicate`."""
