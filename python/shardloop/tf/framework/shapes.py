"""Static shapes. Indexing one gives a Dimension in TensorFlow 1, and an int or None in 2."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf import protos


def _size(value: Any) -> int | None:
    if value is None or isinstance(value, Dimension):
        return dimension_value(value)
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"Dimension value must be an integer or None, not {value!r}") from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0")
    return size


def _on_sizes(function: Callable[[int, int], Any], wrap: bool) -> Callable[[Dimension, Any], Any]:
    """An operator of Dimension, whose result is unknown if either side is."""

    def method(self: Dimension, other: Any) -> Any:
        try:
            size = _size(other)
        except (TypeError, ValueError):
            return NotImplemented
        result = None if self.value is None or size is None else function(self.value, size)
        return Dimension(result) if wrap else result

    return method


@export(v1=["Dimension"])
class Dimension:
    """One size of a shape, which may be unknown."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = _size(value)

    __add__ = __radd__ = _on_sizes(operator.add, wrap=True)
    __mul__ = __rmul__ = _on_sizes(operator.mul, wrap=True)
    __sub__ = _on_sizes(operator.sub, wrap=True)
    __rsub__ = _on_sizes(lambda a, b: b - a, wrap=True)
    __floordiv__ = _on_sizes(operator.floordiv, wrap=True)
    __rfloordiv__ = _on_sizes(lambda a, b: b // a, wrap=True)
    __mod__ = _on_sizes(operator.mod, wrap=True)
    __rmod__ = _on_sizes(lambda a, b: b % a, wrap=True)
    __eq__ = _on_sizes(operator.eq, wrap=False)
    __ne__ = _on_sizes(operator.ne, wrap=False)
    __lt__ = _on_sizes(operator.lt, wrap=False)
    __le__ = _on_sizes(operator.le, wrap=False)
    __gt__ = _on_sizes(operator.gt, wrap=False)
    __ge__ = _on_sizes(operator.ge, wrap=False)

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("this Dimension is unknown, so it is no integer; use tf.shape")
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self.value,)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    def is_compatible_with(self, other: Any) -> bool:
        size = _size(other)
        return self.value is None or size is None or self.value == size

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> Dimension:
        self.assert_is_compatible_with(other)
        return Dimension(other if self.value is None else self.value)


@export("TensorShape")
class TensorShape:
    """What is known of a tensor's shape before a run. `sizes` is None if the rank is unknown."""

    __slots__ = ("sizes",)
    sizes: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None or isinstance(dims, TensorShape):
            self.sizes = None if dims is None else dims.sizes
            return
        try:
            items = iter(dims)
        except TypeError:
            if not protos.is_message(dims, "TensorShapeProto"):
                items = iter([dims])
            elif dims.unknown_rank:
                self.sizes = None
                return
            else:
                items = (None if dim.size == -1 else dim.size for dim in dims.dim)
        self.sizes = tuple(map(_size, items))

    def as_proto(self) -> Any:
        dims = [{"size": -1 if size is None else size} for size in self.sizes or ()]
        return protos.message("TensorShapeProto")(dim=dims, unknown_rank=self.sizes is None)

    def _known(self, purpose: str) -> tuple[int | None, ...]:
        if self.sizes is None:
            raise ValueError(f"{purpose} is not defined on an unknown TensorShape")
        return self.sizes

    @staticmethod
    def _item(size: int | None) -> Any:
        return size if settings.integer_dimensions else Dimension(size)

    @property
    def rank(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self.sizes is None else [Dimension(size) for size in self.sizes]

    def as_list(self) -> list[Any]:
        return list(self._known("as_list()"))

    def __len__(self) -> int:
        return len(self._known("len()"))

    def __bool__(self) -> bool:
        return self.sizes is not None

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, self._known("iteration"))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self._item(None if self.sizes is None else self.sizes[key])
        if self.sizes is not None:
            return TensorShape(self.sizes[key])
        if key.step is not None:
            raise ValueError("a shape of unknown rank cannot be sliced with a step")
        start = key.start or 0
        open_ended = key.stop is None or start < 0 or key.stop < 0
        return unknown_shape(None if open_ended else key.stop - start)

    def __eq__(self, other: object) -> bool:
        try:
            return self.sizes == TensorShape(other).sizes
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self.sizes,)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.sizes is None else list(self)})"

    def __str__(self) -> str:
        if self.sizes is None:
            return "<unknown>"
        return f"({', '.join(map(str, self))}{',' if len(self) == 1 else ''})"

    def concatenate(self, other: Any) -> TensorShape:
        back = TensorShape(other).sizes
        return TensorShape(None if self.sizes is None or back is None else self.sizes + back)

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def is_fully_defined(self) -> bool:
        return self.sizes is not None and None not in self.sizes

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    def num_elements(self) -> int | None:
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        theirs = TensorShape(other).sizes
        if self.sizes is None or theirs is None:
            return True
        return len(self.sizes) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(self.sizes, theirs, strict=True)
        )

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible")

    def merge_with(self, other: Any) -> TensorShape:
        """All that is known of a tensor that has both shapes."""
        self.assert_is_compatible_with(other)
        theirs = TensorShape(other).sizes
        if self.sizes is None or theirs is None:
            return TensorShape(theirs if self.sizes is None else self)
        return TensorShape(b if a is None else a for a, b in zip(self.sizes, theirs, strict=True))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """All that is known of a tensor that has either shape."""
        theirs = TensorShape(other).sizes
        if self.sizes is None or theirs is None or len(self.sizes) != len(theirs):
            return unknown_shape()
        return TensorShape(a if a == b else None for a, b in zip(self.sizes, theirs, strict=True))

    def assert_same_rank(self, other: Any) -> None:
        rank = TensorShape(other).rank
        if rank is not None and self.rank not in (None, rank):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} must have the same rank")

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with(unknown_shape(rank))

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self


export("python.framework.tensor_shape.as_shape")(TensorShape)
export("python.framework.tensor_shape.as_dimension")(Dimension)


@export("python.framework.tensor_shape.unknown_shape")
def unknown_shape(rank: int | None = None) -> TensorShape:
    return TensorShape(None if rank is None else [None] * rank)


@export("compat.dimension_value", v1=["dimension_value"])
def dimension_value(dimension: Any) -> int | None:
    return dimension.value if isinstance(dimension, Dimension) else dimension


@export("compat.dimension_at_index", v1=["dimension_at_index"])
def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    return Dimension(shape[index])
