"""The recurrent cells of TensorFlow 1, and the loops that run them."""
