"""What the extension calls to turn C++ handles into Python objects, and back."""

import functools
import os
from typing import Any, NoReturn

import numpy as np

from shardloop import _core
from shardloop.caller import user_line
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.eager import EagerTensor, Executed
from shardloop.tf.framework.errors import OpError, exception_type_from_error_code
from shardloop.tf.framework.graph import Graph, get_default_graph, live_graphs
from shardloop.tf.framework.indexed_slices import IndexedSlices
from shardloop.tf.framework.literals import as_strings
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike
from shardloop.tf.framework.variables import EagerVariable, Variable

dtype = dtypes.as_dtype
slices = IndexedSlices
default_graph = get_default_graph
eager_tensor = EagerTensor
eager_variable = EagerVariable._of
executed = Executed


def graph(handle: _core.GraphHandle) -> Graph:
    return live_graphs.get(handle.key) or Graph(handle)


def operation(owner: Graph, handle: _core.OperationHandle) -> Operation:
    known = owner._operations.get(handle.id)
    return known or owner._operations.setdefault(handle.id, Operation(owner, handle))


def tensor(op: Operation, index: int) -> Tensor:
    return op._outputs[index] if index < len(op._outputs) else op.outputs[index]


def variable(handle: _core.VariableHandle, own: Tensor, snapshot: Tensor, trainable: bool) -> Any:
    known = own.graph._variables
    if own.op not in known:
        known[own.op] = Variable._wrap(handle, own, snapshot, trainable)
    return known[own.op]


def shape(sizes: list[int] | None) -> TensorShape:
    return TensorShape(None if sizes is None else [None if size < 0 else size for size in sizes])


def shape_sizes(value: Any) -> list[int] | None:
    sizes = TensorShape(value).sizes
    return None if sizes is None else [-1 if size is None else size for size in sizes]


def dtype_number(value: Any) -> int:
    return dtypes.held_dtype(value).as_datatype_enum


@functools.cache
def bfloat16_number() -> int:
    return np.dtype(dtypes.bfloat16.as_numpy_dtype).num


def source_line() -> tuple[bytes, int]:
    file, line = user_line()
    return os.fsencode(file), line


def error(code: int, message: str) -> OpError:
    return exception_type_from_error_code(code)(None, None, message)


def feed(value: Any, target: Tensor) -> Any:
    """`value` as a dense array of the type of `target`."""
    if isinstance(value, (TensorLike, Operation)):
        raise TypeError(
            f"The value of a feed cannot be a tf.Tensor object, but {target.name} was fed "
            f"{value!r}; feed numbers, strings, lists or NumPy arrays"
        )
    if target.dtype is dtypes.string:
        return as_strings(value)
    try:
        array = np.require(value, target.dtype.as_numpy_dtype, ["C", "A", "E"])
    except OverflowError as fault:
        raise TypeError(
            f"Cannot feed {target.name}, which is {target.dtype.name}: {fault}"
        ) from None
    except (TypeError, ValueError) as fault:
        raise type(fault)(f"Cannot feed {target.name}: {fault}") from None
    # NumPy has two names for some types, such as long and long long.
    return array.view(target.dtype.as_numpy_dtype)


def refuse_feed(given: TensorShape, target: Tensor) -> NoReturn:
    raise ValueError(
        f"Cannot feed value of shape {given.sizes} for Tensor {target.name}, "
        f"which has shape {target.shape}"
    )
