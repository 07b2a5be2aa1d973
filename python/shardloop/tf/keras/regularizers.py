"""Regularisers by name. The classes are in `tf/regularizers.py`."""

from typing import Any

from shardloop.tf.keras.serialization import deserialize, keras_export, publish_conversions

publish_conversions("regularizers")


@keras_export("regularizers")
def get(identifier: Any) -> Any:
    found = deserialize("regularizers", identifier)
    if found is not None and not callable(found):
        raise ValueError(f"Could not interpret {identifier!r} as a regulariser")
    # This name is that of a function which makes the regulariser.
    return found() if identifier == "l1_l2" else found
