"""Adds ops by TensorFlow's type names. The C++ table says what each takes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.tf.framework.convert import convert_to_tensor, first_tensor, needs_index_type
from shardloop.tf.framework.dtypes import DType
from shardloop.tf.framework.eager import EagerTensor, Executed
from shardloop.tf.framework.graph import get_default_graph, graph_of
from shardloop.tf.framework.indexed_slices import IndexedSlices
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike


class _Input(NamedTuple):
    name: str
    shared: bool  # Whether it has the type of the op's other shared inputs.
    is_list: bool
    is_state: bool
    index_dtype: DType | None  # For an input that holds integers alone.


@functools.cache
def _inputs(op_type: str, count: int) -> list[_Input]:
    """The definition of each of `count` inputs."""
    defined = [_Input(*row) for row in _core.signature(op_type)]
    extra = count - len(defined) + 1
    inputs = []
    for entry in defined:
        if entry.is_list:
            inputs += [entry._replace(name=f"{entry.name}_{i}") for i in range(extra)]
        else:
            inputs.append(entry)
    if len(inputs) != count:
        raise TypeError(f"{op_type} cannot take {count} inputs")
    return inputs


def _own_dtype(value: Any) -> DType | None:
    found = value if isinstance(value, IndexedSlices) else first_tensor(value)
    if type(found) is Tensor and found.op.type == "VarHandleOp":
        return found.op.get_attr("dtype")
    return None if found is None else found.dtype.base_dtype


def _convert(values: Sequence[Any], inputs: list[_Input]) -> list[Tensor]:
    pairs = list(zip(values, inputs, strict=True))
    shared = next(filter(None, (_own_dtype(value) for value, i in pairs if i.shared)), None)
    tensors = []
    for value, entry in pairs:
        if entry.is_state:
            tensor = getattr(value, "handle", value)
        elif isinstance(value, (TensorLike, IndexedSlices)):
            tensor = convert_to_tensor(value)
        elif entry.shared:
            own = _own_dtype(value) if entry.is_list else None
            tensor = convert_to_tensor(value, own or shared, entry.name)
            shared = shared or tensor.dtype
        else:
            dtype = entry.index_dtype if needs_index_type(value) else None
            tensor = convert_to_tensor(value, dtype, entry.name)
        tensors.append(tensor)
    return tensors


def _execute(op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    tensors = list(inputs)
    for value in inputs:
        if type(value) is not EagerTensor:
            tensors = _convert(inputs, _inputs(op_type, len(inputs)))
            break
    if attrs:
        attrs = {key: value for key, value in attrs.items() if value is not None}
    return _core.execute(op_type, tensors, attrs)


def add_op(op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Operation:
    """Adds an op to the graph of its inputs, or else to the default graph; eagerly, runs it.

    Inputs are anything that converts to a tensor; a list input is spread out. A Python value takes
    the type of the tensors that it must agree with. An attribute that is None keeps its default.
    """
    if graph_of(inputs).is_eager:
        return Executed(op_type, _execute(op_type, inputs, attrs))
    with name_scope(name or op_type, values=inputs) as scope:
        tensors = _convert(inputs, _inputs(op_type, len(inputs)))
        given = {key: value for key, value in attrs.items() if value is not None}
        graph = get_default_graph()
        added = _core.add_op(graph, op_type, tensors, given, scope)
        return graph._overrides[op_type](added) if op_type in graph._overrides else added


def op(op_type: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Tensor:
    """The same, giving the op's first output."""
    return add_op(op_type, *inputs, name=name, **attrs).outputs[0]
