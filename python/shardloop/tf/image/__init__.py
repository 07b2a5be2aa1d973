"""`tf.image`, and the image names of `tf.io` and `tf.contrib.image`."""
