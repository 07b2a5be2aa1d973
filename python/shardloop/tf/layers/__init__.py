"""`tf.layers`. Python makes the variables, so that custom getters see them; C++ computes."""
