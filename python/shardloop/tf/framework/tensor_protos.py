"""Between NumPy's arrays and TensorProto messages."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf import protos
from shardloop.tf.framework import errors
from shardloop.tf.framework.convert import constant, get_static_value
from shardloop.tf.framework.graph import Graph
from shardloop.tf.framework.literals import as_array
from shardloop.tf.framework.tensor import TensorLike


@export("make_tensor_proto", "contrib.util.make_tensor_proto")
def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """Reads its arguments as TensorFlow 1's `tf.constant` does."""
    if protos.is_message(values, "TensorProto"):
        return values
    if allow_broadcast and verify_shape:
        raise ValueError("allow_broadcast and verify_shape cannot both be set")
    if isinstance(values, TensorLike) and hasattr(values, "numpy"):
        values, dtype = values.numpy(), dtype or values.dtype
    with Graph().as_default():
        array = as_array(values, dtype)
        if shape is not None:
            laid_out = constant(array, shape=shape, verify_shape=verify_shape)
            if allow_broadcast and array.size not in (1, laid_out.shape.num_elements()):
                raise TypeError(f"the values must be one, or fill the shape {laid_out.shape}")
            array = as_array(get_static_value(laid_out), laid_out.dtype)
    return protos.message("TensorProto").FromString(_core.serialize_tensor(array))


@export("make_ndarray", "contrib.util.make_ndarray", "python.framework.tensor_util.MakeNdarray")
def make_ndarray(tensor: Any) -> Any:
    try:
        return _core.parse_tensor(tensor.SerializeToString())
    except errors.InvalidArgumentError as error:
        raise ValueError(error.message) from None
