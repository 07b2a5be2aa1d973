"""Between nested elements and the flat lists of tensors that the library's datasets have.

In an element, tuples and dicts nest, but a list is a tensor. A structure of specs has no lists, so
`nest` can walk it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import DType, Tensor, TensorShape, convert_to_tensor, dtypes, nest
from shardloop.tf.framework.convert import first_tensor
from shardloop.tf.framework.eager import EagerTensor
from shardloop.tf.framework.literals import as_array
from shardloop.tf.framework.sparse_tensor import SparseTensor, SparseTensorValue
from shardloop.tf.framework.specs import TensorSpec

# The type and shape of one tensor, and whether it is the first of a sparse one.
Part = tuple[DType, TensorShape, bool]


class Spec:
    """Describes a leaf that is not one dense tensor."""

    def _parts(self) -> list[Part]:
        raise NotImplementedError

    def _value(self, parts: list[Any], as_numpy: bool) -> Any:
        raise NotImplementedError


@export("python.data.util.structure.NoneTensorSpec")
class NoneTensorSpec(Spec):
    def _parts(self) -> list[Part]:
        return []

    def _value(self, parts: list[Any], as_numpy: bool) -> None:
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoneTensorSpec)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "NoneTensorSpec()"


@export("SparseTensorSpec")
class SparseTensorSpec(Spec):
    value_type = SparseTensor

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)

    def _parts(self) -> list[Part]:
        rank = self.shape.rank
        return [
            (dtypes.int64, TensorShape([None, rank]), True),
            (self.dtype, TensorShape([None]), False),
            (dtypes.int64, TensorShape([rank]), False),
        ]

    def _value(self, parts: list[Any], as_numpy: bool) -> Any:
        if as_numpy:
            return SparseTensorValue(*parts)
        indices, values, shape = parts
        sizes = self.shape.sizes or ()
        if not isinstance(shape, EagerTensor) and any(size is not None for size in sizes):
            # So that a sparse tensor made from this one's parts has the same static shape.
            shape = [shape[axis] if size is None else size for axis, size in enumerate(sizes)]
        value = SparseTensor(indices, values, shape)
        value.set_shape(self.shape)
        return value

    def is_compatible_with(self, other: Any) -> bool:
        return (
            isinstance(other, (SparseTensorSpec, SparseTensor))
            and self.dtype == other.dtype
            and self.shape.is_compatible_with(other.shape)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseTensorSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"SparseTensorSpec({self.shape!r}, {self.dtype!r})"


def operand(value: Any, dtype: Any = None) -> Any:
    """`value` as a tensor or array. Data adds no constant to the graph."""
    if isinstance(value, EagerTensor) and dtype in (None, value.dtype):
        return value
    if first_tensor(value) is None:
        return as_array(value, dtype)
    return convert_to_tensor(value, dtype)


def count(value: Any, default: int | None = None) -> Any:
    """An operand that is an integer, or a vector of them."""
    value = default if value is None else value
    return operand(value, dtypes.int64 if first_tensor(value) is None else None)


def flag(value: Any) -> Any:
    return operand(bool(value) if first_tensor(value) is None else value)


def map_leaves(function: Callable[[Any], Any], element: Any) -> Any:
    items = None if isinstance(element, (list, SparseTensorValue)) else nest.children(element)
    if items is None:
        return function(element)
    return nest.rebuild(element, {key: map_leaves(function, item) for key, item in items})


def take_apart(
    element: Any, convert: Callable[[Any], Any] = convert_to_tensor
) -> tuple[Any, list[Any]]:
    """The specs of an element, and its tensors."""
    flat: list[Any] = []

    def describe(leaf: Any) -> Any:
        if leaf is None:
            return NoneTensorSpec()
        if hasattr(leaf, "_as_element"):
            spec, parts = leaf._as_element()
        elif isinstance(leaf, (SparseTensor, SparseTensorValue)):
            sparse = leaf if isinstance(leaf, SparseTensor) else SparseTensor.from_value(leaf)
            spec, parts = SparseTensorSpec(sparse.shape, sparse.dtype), sparse._components()
        else:
            parts = [convert(leaf)]
            spec = TensorSpec(parts[0].shape, dtypes.as_dtype(parts[0].dtype).base_dtype)
        flat.extend(parts)
        return spec

    return map_leaves(describe, element), flat


def parts_of(specs: Any) -> list[Part]:
    return [
        part
        for spec in nest.flatten(specs)
        for part in (spec._parts() if isinstance(spec, Spec) else [(spec.dtype, spec.shape, False)])
    ]


def packer(specs: Any, as_numpy: bool = False) -> Callable[[Sequence[Any]], Any]:
    """A function that makes an element of its tensors. It runs for every element, so the structure
    is looked at once, here."""

    def plan(like: Any) -> Callable[[Iterator[Any]], Any]:
        items = nest.children(like)
        if items is None and not isinstance(like, Spec):
            return next
        if items is None:
            size = len(like._parts())
            return lambda flat: like._value([next(flat) for _ in range(size)], as_numpy)
        plans = [(key, plan(item)) for key, item in items]
        if type(like) is tuple:
            return lambda flat: tuple([build(flat) for _, build in plans])
        if type(like) is dict:
            return lambda flat: like | {key: build(flat) for key, build in plans}
        return lambda flat: nest.rebuild(like, {key: build(flat) for key, build in plans})

    whole = plan(specs)
    return lambda flat: whole(iter(flat))


def reshaped(
    specs: Any, shapes: Sequence[TensorShape], sparse: Callable[[TensorShape], TensorShape]
) -> Any:
    """`specs` with the `shapes` of their parts, and what `sparse` makes of a sparse one's shape."""
    rest = iter(shapes)

    def change(spec: Any) -> Any:
        if not isinstance(spec, Spec):
            return TensorSpec(next(rest), spec.dtype)
        for _ in spec._parts():
            next(rest)
        if isinstance(spec, SparseTensorSpec):
            return SparseTensorSpec(sparse(spec.shape), spec.dtype)
        if not isinstance(spec, NoneTensorSpec):
            raise TypeError("elements that hold datasets cannot be batched; use flat_map first")
        return spec

    return nest.map_structure(change, specs)


def common(first: Any, second: Any) -> Any:
    """The specs of what has either. Raises TypeError unless only their shapes differ."""
    fault = f"Incompatible dataset elements: {first} and {second}"

    def either(a: Any, b: Any) -> Any:
        if a == b and not hasattr(a, "element_spec"):
            return a
        if type(a) is not type(b) or not hasattr(a, "dtype") or a.dtype != b.dtype:
            raise TypeError(fault)
        return type(a)(a.shape.most_specific_compatible_shape(b.shape), a.dtype)

    try:
        return nest.map_structure(either, first, second)
    except (TypeError, ValueError):
        raise TypeError(fault) from None


def from_types(types: Any, shapes: Any = None, classes: Any = None) -> Any:
    """Specs, from the three structures that TensorFlow 1 has in their place."""

    def refuse_list(leaf: Any) -> DType:
        if isinstance(leaf, list):
            raise TypeError(f"a list is no structure here, so give the types as a tuple: {leaf}")
        return dtypes.as_dtype(leaf)

    types = map_leaves(refuse_list, types)
    kinds = nest.flatten(types)

    def spread(given: Any) -> list[Any]:
        return [None] * len(kinds) if given is None else nest.flatten_up_to(types, given, False)

    specs = [
        (SparseTensorSpec if kind is SparseTensor else TensorSpec)(shape, dtype)
        for dtype, shape, kind in zip(kinds, spread(shapes), spread(classes), strict=True)
    ]
    return nest.pack_sequence_as(types, specs)


class Structured:
    """What datasets and iterators both tell of their elements."""

    element_spec: Any

    @property
    def output_types(self) -> Any:
        return nest.map_structure(lambda spec: getattr(spec, "dtype", spec), self.element_spec)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda spec: getattr(spec, "shape", spec), self.element_spec)

    @property
    def output_classes(self) -> Any:
        classes = {TensorSpec: Tensor, SparseTensorSpec: SparseTensor}
        return nest.map_structure(lambda spec: classes.get(type(spec), spec), self.element_spec)

    def _pack(self, flat: Sequence[Any]) -> Any:
        return packer(self.element_spec)(flat)


@export("data.experimental.get_structure")
def get_structure(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.element_spec


@export(v1=["data.get_output_types"])
def get_output_types(dataset_or_iterator: Structured) -> Any:
    return dataset_or_iterator.output_types


@export(v1=["data.get_output_shapes"])
def get_output_shapes(dataset_or_iterator: Structured) -> Any:
    return dataset_or_iterator.output_shapes


@export(v1=["data.get_output_classes"])
def get_output_classes(dataset_or_iterator: Structured) -> Any:
    return dataset_or_iterator.output_classes
