"""Regularisers by name. The classes are in `tf/regularizers.py`."""

from shardloop.tf.keras.serialization import getter

_get = getter("regularizers")


def get(identifier: object) -> object:
    # This name is a function that makes the regulariser.
    return _get(identifier)() if identifier == "l1_l2" else _get(identifier)
