"""A tensor that lists just some of its elements."""

from __future__ import annotations

from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import convert_to_tensor, get_static_value
from shardloop.tf.framework.defaults import session_for
from shardloop.tf.framework.dtypes import DType
from shardloop.tf.framework.graph import Graph
from shardloop.tf.framework.nest import Composite
from shardloop.tf.framework.operators import as_floats
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation


@export("python.framework.sparse_tensor.SparseTensorValue", v1=["SparseTensorValue"])
class SparseTensorValue(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


@export("SparseTensor", "sparse.SparseTensor", "python.framework.sparse_tensor.SparseTensor")
class SparseTensor(Composite):
    """The element at `indices[i]` of a tensor shaped `dense_shape` is `values[i]`."""

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        with name_scope(None, "SparseTensor", [indices, values, dense_shape]):
            self.indices = convert_to_tensor(indices, dtypes.int64, "indices")
            self.values = convert_to_tensor(values, name="values")
            self.dense_shape = convert_to_tensor(dense_shape, dtypes.int64, "dense_shape")
        table = self.indices.shape.with_rank(2)
        table[:1].assert_is_compatible_with(self.values.shape.with_rank(1))
        rank = table[1:].merge_with(self.dense_shape.shape.with_rank(1)).as_list()[0]
        known = get_static_value(self.dense_shape, partial=True)
        if known is not None:
            self._shape = TensorShape([None if n is None or n < 0 else n for n in known])
        else:
            self._shape = TensorShape(None if rank is None else [None] * rank)

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        value = sparse_tensor_value
        if not isinstance(value, (SparseTensor, SparseTensorValue)):
            raise TypeError(f"{value!r} is neither a SparseTensor nor a SparseTensorValue")
        return SparseTensor(value.indices, value.values, value.dense_shape)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def op(self) -> Operation:
        return self.values.op

    @property
    def graph(self) -> Graph:
        return self.indices.graph

    @property
    def shape(self) -> TensorShape:
        return self._shape

    def get_shape(self) -> TensorShape:
        return self._shape

    def set_shape(self, shape: Any) -> None:
        self._shape = self._shape.merge_with(shape)
        if self._shape.rank is not None:
            self.indices.set_shape([None, self._shape.rank])
            self.dense_shape.set_shape([self._shape.rank])

    def with_values(self, new_values: Any) -> SparseTensor:
        result = SparseTensor(self.indices, new_values, self.dense_shape)
        result._shape = self._shape
        return result

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return session_for(self.graph, session).run(self, feed_dict)

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(op("SparseDenseCwiseMul", *self._components(), dense, name="mul"))

    def __truediv__(self, dense: Any) -> SparseTensor:
        values, dense = as_floats(self.values, convert_to_tensor(dense, self.dtype))
        parts = self.indices, values, self.dense_shape
        return self.with_values(op("SparseDenseCwiseDiv", *parts, dense, name="truediv"))

    def __repr__(self) -> str:
        return (
            f"SparseTensor(indices={self.indices}, values={self.values}, "
            f"dense_shape={self.dense_shape})"
        )

    def _components(self) -> list[Any]:
        return [self.indices, self.values, self.dense_shape]

    def _with_components(self, components: list[Any]) -> SparseTensor:
        return SparseTensor(*components)

    def _fetched(self, values: list[Any]) -> SparseTensorValue:
        return SparseTensorValue(*values)

    def _loop_shapes(self, invariant: Any) -> list[Any]:
        """An invariant is the shape of `dense_shape`. The number of elements may always change."""
        rank = self._shape.rank if invariant is None else TensorShape(invariant)[0]
        return [TensorShape([None, rank]), TensorShape([None]), TensorShape([rank])]


def as_sparse(value: Any) -> SparseTensor:
    if isinstance(value, SparseTensor):
        return value
    if isinstance(value, SparseTensorValue):
        return SparseTensor.from_value(value)
    raise TypeError(f"Input must be a SparseTensor, not {value!r}")


@export("python.framework.sparse_tensor.is_sparse")
def is_sparse(x: Any) -> bool:
    return isinstance(x, (SparseTensor, SparseTensorValue))


@export(v1=["convert_to_tensor_or_sparse_tensor"])
def convert_to_tensor_or_sparse_tensor(
    value: Any, dtype: Any = None, name: str | None = None
) -> Any:
    if not is_sparse(value):
        return convert_to_tensor(value, dtype, name)
    sparse = as_sparse(value)
    if dtype is not None and dtypes.as_dtype(dtype) is not sparse.dtype:
        raise RuntimeError(f"{dtype} was asked for, but the SparseTensor is {sparse.dtype.name}")
    return sparse
