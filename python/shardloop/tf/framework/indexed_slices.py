"""Some rows of a tensor, which is what the gradient of a gather is."""

from __future__ import annotations

from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework.convert import (
    convert_to_tensor,
    get_static_value,
    register_tensor_conversion_function,
)
from shardloop.tf.framework.dtypes import DType
from shardloop.tf.framework.graph import Graph
from shardloop.tf.framework.nest import Composite
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor


@export(
    "python.framework.indexed_slices.IndexedSlicesValue", "python.framework.ops.IndexedSlicesValue"
)
class IndexedSlicesValue(NamedTuple):
    values: Any
    indices: Any
    dense_shape: Any


@export("IndexedSlices")
class IndexedSlices(Composite):
    """Row `indices[i]` of a tensor shaped `dense_shape` gets `values[i]`. Indices may repeat."""

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values = convert_to_tensor(values, name="values")
        self.indices = convert_to_tensor(indices, name="indices")
        self.dense_shape = None if dense_shape is None else convert_to_tensor(dense_shape)

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def op(self) -> Operation:
        return self.values.op

    @property
    def graph(self) -> Graph:
        return self.values.graph

    @property
    def device(self) -> str:
        return self.values.device

    @property
    def shape(self) -> TensorShape:
        return TensorShape(get_static_value(self.dense_shape, partial=True))

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __repr__(self) -> str:
        shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape}"
        return f"IndexedSlices(indices={self.indices}, values={self.values}{shape})"

    def _components(self) -> list[Any]:
        return [self.values, self.indices, self.dense_shape]

    def _with_components(self, components: list[Any]) -> IndexedSlices:
        return IndexedSlices(*components)

    def _fetched(self, values: list[Any]) -> IndexedSlicesValue:
        return IndexedSlicesValue(*values)

    def _loop_shapes(self, invariant: Any) -> list[Any]:
        shapes = super()._loop_shapes(invariant)
        if invariant is not None:
            shapes[:2] = [TensorShape(invariant), TensorShape(invariant)[:1]]
        return shapes


def _densify(value: IndexedSlices, **_: Any) -> Tensor:
    if value.dense_shape is None:
        raise ValueError(f"IndexedSlices without a dense_shape cannot become a Tensor: {value}")
    return _core.densify(value.graph, value)


register_tensor_conversion_function(IndexedSlices, _densify)


@export(v1=["convert_to_tensor_or_indexed_slices"])
def convert_to_tensor_or_indexed_slices(
    value: Any, dtype: Any = None, name: str | None = None
) -> Tensor | IndexedSlices:
    if not isinstance(value, IndexedSlices):
        return convert_to_tensor(value, dtype, name)
    convert_to_tensor(value.values, dtype)
    return value
