"""TensorArray: a list of tensors that a loop can fill."""

from __future__ import annotations

import copy
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    Operation,
    Tensor,
    TensorShape,
    add_op,
    as_dtype,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.nest import Composite


def _shape_after(x: Tensor, axes: int) -> Tensor:
    return op("Slice", op("Shape", x), [axes], [-1])


def _length(x: Tensor) -> Tensor:
    return op("GatherV2", op("Shape", x), 0, 0)


def _with_length(length: Any, shape: Any) -> Tensor:
    return op("ConcatV2", op("Reshape", length, [1]), shape, 0)


def _take(x: Tensor, indices: Any) -> Tensor:
    return op("GatherV2", x, indices, 0)


def with_dense_gradient(x: Tensor) -> Tensor:
    """The same value. Rows gathered from it give `x` a dense gradient, not a sparse one."""
    return op("Reshape", x, op("Shape", x))


def _positions(value: Any) -> Tensor:
    return op("Cast", convert_to_tensor(value, preferred_dtype=dtypes.int32), DstT=dtypes.int32)


def _known(x: Tensor, shape: TensorShape) -> Tensor:
    x.set_shape(shape)
    return x


@export("TensorArray")
class TensorArray(Composite):
    """Two tensors with a row for each element: its values, padded to the largest, and its shape.

    As in TensorFlow 2, an element may be read and written any number of times, and one that has not
    been written reads as zeros.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None or flow is not None:
            raise NotImplementedError("a TensorArray has no handle or flow; pass on the object")
        if size is None:
            raise ValueError("a TensorArray needs a size, which may be 0 if it is dynamic")
        self._dtype = as_dtype(dtype).base_dtype
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = infer_shape
        # Shared with the arrays made from this one, as what they learn holds for all.
        self._element_shape = [TensorShape(element_shape)]
        self._is_even = False  # Whether the elements are known to have one shape.
        with name_scope(name, "TensorArray", [size]):
            size = _positions(size)
            fixed = None if dynamic_size else get_static_value(size)
            self._size = None if fixed is None else int(fixed)
            self._values = op("ArrayBlank", size, dtype=self._dtype)
            self._shapes = op("ArrayBlank", size, dtype=dtypes.int32)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def element_shape(self) -> TensorShape:
        return self._element_shape[0]

    @property
    def dynamic_size(self) -> bool:
        return self._dynamic_size

    @property
    def flow(self) -> Tensor:
        """A tensor that depends on every write so far."""
        return self._values

    def _components(self) -> list[Any]:
        return [self._values, self._shapes]

    def _with_components(self, components: list[Any]) -> TensorArray:
        other = copy.copy(self)
        other._values, other._shapes = components
        other._is_even = False
        return other

    def _loop_shapes(self, invariant: Any) -> list[Any]:
        return [TensorShape(None), TensorShape(None)]

    def _learn(self, shape: TensorShape) -> None:
        if not shape.is_compatible_with(self.element_shape):
            raise ValueError(f"Inconsistent shapes: saw {shape} but expected {self.element_shape}")
        if self._infer_shape:
            self._element_shape[0] = self.element_shape.merge_with(shape)

    def _convert(self, value: Any) -> Tensor:
        tensor = convert_to_tensor(value, preferred_dtype=self._dtype, name="value")
        if tensor.dtype.base_dtype is not self._dtype:
            raise TypeError(f"this TensorArray holds {self._dtype.name}, not {tensor.dtype.name}")
        return tensor

    def _stored(self, indices: Tensor, rows: Tensor, shapes: Tensor | None = None) -> TensorArray:
        if shapes is None:
            one = op("ExpandDims", _shape_after(rows, 1), 0)
            shapes = op("Tile", one, op("Pack", _length(rows), 1))
        parts = self._components()
        if self._dynamic_size:
            size = op("Maximum", _length(self._values), op("Max", indices + 1, 0))
            parts = [op("ArrayFit", x, _with_length(size, _shape_after(x, 1))) for x in parts]
        written = zip(parts, (rows, shapes), strict=True)
        return self._with_components([op("ArrayWrite", x, indices, new) for x, new in written])

    def _joined(self, rows: Tensor, shapes: Tensor, count: int | None) -> Tensor:
        """Rows of the two components as one tensor, which they must fill without padding."""
        if self.element_shape.is_fully_defined():
            sizes = convert_to_tensor(self.element_shape.as_list(), dtypes.int32)
            rows = op("ArrayFit", rows, _with_length(_length(rows), sizes))
        elif not self._is_even:
            rows = self._checked(rows, shapes, _shape_after(rows, 1))
        return _known(rows, TensorShape([count]).concatenate(self.element_shape))

    @staticmethod
    def _checked(rows: Tensor, shapes: Tensor, wanted: Tensor) -> Tensor:
        shapes = op("ArrayFit", shapes, op("Pack", _length(rows), op("Size", wanted)))
        fits = op("All", op("Equal", shapes, wanted), 1) | op("All", op("Equal", shapes, 0), 1)
        check = add_op(
            "Assert", op("All", fits, 0), "Inconsistent shapes in a TensorArray:", shapes
        )
        with control_dependencies([check]):
            return op("Identity", rows)

    def size(self, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArraySize", [self._values]):
            return _length(self._values) if self._size is None else convert_to_tensor(self._size)

    def identity(self) -> TensorArray:
        return self._with_components([op("Identity", x) for x in self._components()])

    def close(self, name: str | None = None) -> Operation:
        return add_op("NoOp", name=name)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArrayRead", [self._values, index]):
            index = _positions(index)
            value = _take(self._values, index)
            if self.element_shape.is_fully_defined():
                value = op("ArrayFit", value, self.element_shape.as_list())
            elif not self._is_even:
                value = op("ArrayFit", value, _take(self._shapes, index))
            return _known(value, self.element_shape)

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayWrite", [self._values, index, value]):
            value = self._convert(value)
            self._learn(value.shape)
            return self._stored(op("Reshape", _positions(index), [1]), op("ExpandDims", value, 0))

    def stack(self, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArrayStack", [self._values]):
            return self._joined(op("Identity", self._values), self._shapes, self._size)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArrayGather", [self._values, indices]):
            indices = _positions(indices)
            rows, shapes = (_take(x, indices) for x in self._components())
            if not self._is_even and not self.element_shape.is_fully_defined():
                largest = op("Maximum", op("Max", shapes, 0), 0)
                rows = op("ArrayFit", rows, _with_length(_length(rows), largest))
            return self._joined(rows, shapes, None)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayScatter", [self._values, indices, value]):
            value = self._convert(value)
            self._learn(value.shape[1:])
            return self._stored(_positions(indices), value)

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayUnstack", [self._values, value]):
            value = self._convert(value)
            result = self.scatter(op("Range", 0, _length(value), 1), value)
            result._is_even = hasattr(self._values, "op") and self._values.op.type == "ArrayBlank"
            return result

    def concat(self, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArrayConcat", [self._values]):
            rows = self._values
            rest = _shape_after(rows, 2)
            rows = self._checked(rows, op("Slice", self._shapes, [0, 1], [-1, -1]), rest)
            longest = op("GatherV2", op("Shape", rows), 1, 0)
            used = op("Range", 0, longest, 1) < op("Slice", self._shapes, [0, 0], [-1, 1])
            flat = op("Reshape", rows, _with_length(_length(rows) * longest, rest))
            kept = op("Reshape", op("Where", op("Reshape", used, [-1])), [-1])
            known = TensorShape([None]).concatenate(self.element_shape[1:])
            return op("PlaceholderWithDefault", _take(flat, kept), shape=known)

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArraySplit", [self._values, value, lengths]):
            value, lengths = self._convert(value), _positions(lengths)
            fixed = get_static_value(lengths)
            even = fixed is not None and len(set(fixed.tolist())) == 1
            if even:
                self._learn(TensorShape([fixed[0]]).concatenate(value.shape[1:]))
            total = op("Equal", op("Sum", lengths, 0), _length(value))
            check = add_op("Assert", total, "these lengths do not add up to the value's:", lengths)
            with control_dependencies([check]):
                starts = op("ExpandDims", op("Cumsum", lengths, 0, exclusive=True), 1)
            places = starts + op("Range", 0, op("Max", lengths, 0), 1)
            rows = _take(with_dense_gradient(value), op("Minimum", places, _length(value) - 1))
            rest = op(
                "Tile", op("ExpandDims", _shape_after(value, 1), 0), op("Pack", _length(rows), 1)
            )
            shapes = op("ConcatV2", op("ExpandDims", lengths, 1), rest, 1)
            return self._stored(op("Range", 0, _length(rows), 1), rows, shapes)
