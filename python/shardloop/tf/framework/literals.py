"""Turns Python's and NumPy's values into arrays, by TensorFlow's rules for types."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardloop.tf.framework import dtypes
from shardloop.tf.framework.dtypes import DType, array_dtype, held_dtype
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.shapes import Dimension, TensorShape

_SEQUENCES = (list, tuple, range, TensorShape)


def _plain(value: Any) -> Any:
    """`value`, with each shape and Dimension replaced by its numbers."""
    if isinstance(value, _SEQUENCES):
        if any(item is None for item in value):
            raise TypeError(
                f"Failed to convert {value!r} to a Tensor; for a size, use -1 or tf.shape"
            )
        return [item if type(item) in (float, int) else _plain(item) for item in value]
    if isinstance(value, Dimension):
        if value.value is None:
            raise ValueError("Cannot convert an unknown Dimension to a Tensor; use tf.shape")
        return value.value
    if value is None:
        raise ValueError("None values not supported.")
    return value


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return [leaf for item in value for leaf in _leaves(item)]


def as_strings(value: Any) -> NDArray[Any]:
    """An array of bytes objects. NumPy's own strings would lose trailing zero bytes."""
    array = np.array(value, dtype=object, order="C")
    flat = array.reshape(-1)
    for index, item in enumerate(flat):
        if isinstance(item, list):
            raise ValueError("Argument must be a dense tensor, but its rows differ in length")
        if not isinstance(item, (str, bytes)):
            raise TypeError(f"Expected string, but got {item!r} of type '{type(item).__name__}'")
        flat[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def _natural_dtype(array: NDArray[Any], value: Any) -> DType:
    # NumPy resorts to other types for integers that int64 cannot hold.
    wide = array.dtype.kind in "Ou" or (array.dtype == np.float64 and (array >= 2**63).any())
    if wide and all(type(leaf) is int for leaf in _leaves(value)):
        raise ValueError("an integer is too large for int64")
    # Eagerly, a list of floats has the type of its first, and one of integers is as Python's.
    is_eager = array.size > 0 and get_default_graph().is_eager
    if is_eager and array.dtype.kind == "f":
        first = value
        while isinstance(first, list):
            first = first[0]
        own = getattr(first, "dtype", np.dtype(np.float32))
        return held_dtype(own) if own.kind == "f" else dtypes.float32
    if array.dtype == np.float64:
        return dtypes.float32
    if array.dtype == np.int64 or (is_eager and array.dtype.kind in "iu"):
        fits = array.size == 0 or (array.min() >= -(2**31) and array.max() < 2**31)
        return dtypes.int32 if fits else dtypes.int64
    if array.dtype.kind == "O" and all(isinstance(x, numbers.Real) for x in _leaves(value)):
        return dtypes.float32
    return held_dtype(array.dtype)


def _from_python(value: Any, dtype: DType | None) -> NDArray[Any]:
    value = _plain(value)
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError("Argument must be a dense tensor, but its rows differ in length") from None
    if array.dtype.kind == "O":
        for leaf in _leaves(value):
            if not isinstance(leaf, (numbers.Real, str, bytes, np.ndarray)):
                raise TypeError(f"Failed to convert {leaf!r} of type {type(leaf)} to a Tensor")
    if dtype is dtypes.string or (dtype is None and array.dtype.kind in "SU"):
        return as_strings(value)
    dtype = dtype or _natural_dtype(array, value)
    whole = dtype.is_integer or dtype.is_quantized
    if dtype is dtypes.uint64 and all(type(leaf) is int and leaf >= 0 for leaf in _leaves(value)):
        # NumPy would choose float64 for small integers among large ones.
        array = np.array(value, np.uint64 if array.dtype.kind != "O" else object)
    allowed = "b" if dtype.is_bool else "biu" if whole else "biufOV" + "c" * dtype.is_complex
    if array.size > 0 and array.dtype.kind not in allowed:
        shown = array.reshape(-1)[:1].tolist()[0]
        raise TypeError(f"Expected {dtype.name}, but got {shown!r} of type '{array.dtype.name}'")
    with np.errstate(over="ignore"):
        result = array.astype(array_dtype(dtype))
    # TensorFlow wraps every width around, and programs on bytes count on it: `image < 256`.
    wraps = dtype.is_integer and dtype.size <= 2
    if whole and not wraps and not np.array_equal(result, array):
        raise TypeError(f"{array[result != array].flat[0]} does not fit in {dtype.name}")
    return result


def as_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    """An array of a type that tensors hold.

    NumPy's values keep their type, or are cast to `dtype`. Python's become float32 or int32 by
    default, and never lose a fraction to an integer type.
    """
    dtype = None if dtype is None else held_dtype(dtype)
    if isinstance(value, _SEQUENCES) or not hasattr(value, "__array__"):
        return _from_python(value, dtype)
    array = np.asarray(value)
    if array.dtype.kind == "O":
        return _from_python(array.tolist(), dtype).reshape(array.shape)
    dtype = dtype or held_dtype(array.dtype)
    if dtype is dtypes.string:
        return as_strings(array)
    if array.dtype.kind in ("SU" if dtype.is_complex else "SUc"):
        raise TypeError(f"Expected {dtype.name}, but got an array of {array.dtype.name}")
    array = array.astype(dtype.as_numpy_dtype, copy=False)
    return array.view(array_dtype(dtype)) if dtype.is_quantized or array.dtype.metadata else array
