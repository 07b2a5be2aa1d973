"""Descriptions of tensors."""

from __future__ import annotations

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Tensor


@export("TensorSpec")
class TensorSpec:
    """The type and static shape of a tensor."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        name = name or (tensor.op.name if hasattr(tensor, "op") else None)
        return cls(tensor.shape, tensor.dtype.base_dtype, name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        other = spec_or_tensor
        return self.dtype.is_compatible_with(other.dtype) and self.shape.is_compatible_with(
            other.shape
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
