"""Python functions that a graph calls."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import DType, add_op, as_dtype, convert_to_tensor, dtypes, errors, nest
from shardloop.tf.framework.custom_gradients import attach_gradient
from shardloop.tf.framework.eager import eager_mode, executing_eagerly
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.framework.tape import GradientTape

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
        self.op_name = "PyFunc"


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


def as_op_error(error: Exception, origin: str) -> errors.OpError:
    kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
    return kind(None, None, f"{origin}: {type(error).__name__}: {error}")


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
        raise as_op_error(error, callback.op_name) from error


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
    if not added.is_eager:
        callback.op_name = added.name
        vars(added.graph).setdefault("_callbacks", []).append(callback)
    if not types:
        return None if added.is_eager else added
    return list(added.outputs) if is_list else added.outputs[0]


@export("py_function", "contrib.eager.py_func")
def py_function(
    func: Callable[..., Any] | None = None, inp: Any = None, Tout: Any = None, name: Any = None
) -> Any:
    """An op that calls `func` on eager tensors. In a graph, its gradient calls `func` again."""
    if func is None:
        return lambda later: py_function(later, inp, Tout, name)
    if inp is None:
        return lambda *args: py_function(func, args, Tout, name)
    is_list = isinstance(Tout, (list, tuple))
    types = [t.dtype if isinstance(t, TensorSpec) else as_dtype(t) for t in nest.as_list(Tout)]
    inputs = [convert_to_tensor(x) for x in inp]
    floats = [index for index, x in enumerate(inputs) if x.dtype.is_floating]
    float_types = [inputs[index].dtype for index in floats]

    def call(tensors: list[Any]) -> list[Any]:
        returned = func(*tensors)
        if not types:
            return []
        returned = list(returned) if is_list and isinstance(returned, (list, tuple)) else [returned]
        if len(returned) != len(types):
            raise ValueError(f"it returned {len(returned)} values, not {len(types)}")
        return list(map(convert_to_tensor, returned, types))

    def forward(*arrays: Any) -> list[Any]:
        with eager_mode():
            return [np.asarray(y) for y in call([convert_to_tensor(x) for x in arrays])]

    def backward(*arrays: Any) -> list[Any]:
        with eager_mode():
            tensors = [convert_to_tensor(x) for x in arrays]
            given, seeds = tensors[: -len(types)], tensors[-len(types) :]
            sources = [given[index] for index in floats]
            with GradientTape() as tape:
                tape.watch(sources)
                ys = call(given)
            found = tape.gradient(ys, sources, seeds, unconnected_gradients="zero")
            return [np.asarray(convert_to_tensor(gradient)) for gradient in found]

    def gradients(*incoming: Any) -> list[Any]:
        found: list[Any] = py_func(backward, [*inputs, *incoming], float_types)
        for gradient, index in zip(found, floats, strict=True):
            gradient.set_shape(inputs[index].shape)
        return found

    if executing_eagerly():
        results = call(inputs)
    else:
        results = py_func(forward, inputs, types, name=name or "EagerPyFunc")
        if not types:
            return results
        if floats and any(dtype.is_floating for dtype in types):
            results = attach_gradient(results, [inputs[index] for index in floats], gradients)
    return results if is_list else results[0]
