"""Python functions that a graph calls."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import DType, add_op, as_dtype, convert_to_tensor, dtypes, errors

_ERRORS: dict[type[Exception], type[errors.OpError]] = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    Exception: errors.UnknownError,
}


class _Callback:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.op_name = ""


# Each graph keeps its own alive, so that a function which refers to the graph does not pin it.
_callbacks: weakref.WeakValueDictionary[str, _Callback] = weakref.WeakValueDictionary()
_tokens = (f"pyfunc_{number}" for number in itertools.count())


def _as_array(value: Any, dtype: DType) -> np.ndarray[Any, Any]:
    if dtype is dtypes.string and not isinstance(value, np.ndarray):
        # NumPy's own string types would drop trailing zero bytes.
        value = np.array(value, dtype=object)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        if all(isinstance(item, bytes) for item in items):
            return np.array(items, dtype=object).reshape(array.shape)
    elif array.dtype == dtype.as_numpy_dtype:
        return array
    elif array.size == 0:
        return array.astype(dtype.as_numpy_dtype)
    raise TypeError(f"it returned {array.dtype} where {dtype.name} was declared")


def run(token: str, result_types: list[DType], inputs: list[Any]) -> list[Any]:
    """Called by the engine. As in TensorFlow, an exception becomes one of `tf.errors`."""
    callback = _callbacks[token]
    try:
        returned = callback.function(*(np.asarray(value)[()] for value in inputs))
        if not isinstance(returned, (list, tuple)):
            returned = [] if returned is None else [returned]
        if len(returned) != len(result_types):
            raise ValueError(f"it returned {len(returned)} values, not {len(result_types)}")
        return list(map(_as_array, returned, result_types))
    except errors.OpError:
        raise
    except Exception as error:
        kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
        raise kind(None, None, f"{callback.op_name}: {type(error).__name__}: {error}") from error


@export("numpy_function", v1=["py_func"])
def py_func(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """An op that calls `func` on NumPy arrays, on the thread that runs the session."""
    if not callable(func):
        raise ValueError(f"func must be callable, but is {func!r}")
    is_list = isinstance(Tout, (list, tuple))
    types = [as_dtype(dtype) for dtype in (Tout if is_list else [Tout])]
    token = next(_tokens)
    callback = _callbacks[token] = _Callback(func)
    added = add_op(
        "PyFunc" if stateful else "PyFuncStateless",
        *map(convert_to_tensor, inp),
        token=token,
        Tout=types,
        name=name,
    )
    callback.op_name = added.name
    vars(added.graph).setdefault("_callbacks", []).append(callback)
    if not types:
        return added
    return list(added.outputs) if is_list else added.outputs[0]
