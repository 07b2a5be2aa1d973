"""The layers, variables and training helpers of `tf.contrib`, which `slim` gathers."""
