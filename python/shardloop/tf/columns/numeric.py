"""Columns of numbers."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.columns.base import (
    PRIVATE,
    Cache,
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    IdWeightPair,
    SequenceDenseColumn,
    StateManager,
    TensorSequenceLengthPair,
    checked_key,
    number_type,
    private,
)
from shardloop.tf.framework import (
    DType,
    SparseTensor,
    Tensor,
    TensorShape,
    convert_to_tensor,
    dtypes,
    nest,
    op,
)
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.parsing import FixedLenFeature, VarLenFeature


@dataclass(frozen=True)
class _Numbers(FeatureColumn):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: DType
    normalizer_fn: Any

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[Any]:
        return [self.key]

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape(self.shape)

    def _normalized(self, x: Any) -> Any:
        x = x if self.normalizer_fn is None else self.normalizer_fn(x)
        if getattr(x, "dtype", None) is dtypes.string:
            raise ValueError(f"feature '{self.key}' holds strings, but its column is numeric")
        return x


@private()
class NumericColumn(_Numbers, DenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: FixedLenFeature(self.shape, self.dtype, self.default_value)}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        x = transformation_cache.get(self.key, state_manager)
        if isinstance(x, SparseTensor):
            raise ValueError(f"feature '{self.key}' is sparse, but a numeric column needs it dense")
        return cast(self._normalized(x), dtypes.float32)


@export(f"{PRIVATE}.sequence_feature_column.SequenceNumericColumn")
@private()
class SequenceNumericColumn(_Numbers, SequenceDenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return self._normalized(transformation_cache.get(self.key, state_manager))

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Any:
        x = transformation_cache.get(self, state_manager)
        if not isinstance(x, SparseTensor):
            raise TypeError(f"feature '{self.key}' must be a SparseTensor to hold sequences")
        held, step = x.shape.sizes or (), self.variable_shape.num_elements()
        if len(held) == 2 and held[1] and step and held[1] % step:
            raise ValueError(
                f"feature '{self.key}' has {held[1]} numbers a row, in steps of {step}"
            )
        fallback = convert_to_tensor(self.default_value, x.dtype, "default_value")
        return TensorSequenceLengthPair(
            *_core.dense_sequences(x.graph, x._components(), list(self.shape), fallback)
        )


@private()
@dataclass(frozen=True)
class BucketizedColumn(DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parents(self) -> list[Any]:
        return [self.source_column]

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def num_buckets(self) -> int:
        return (len(self.boundaries) + 1) * self._width

    @property
    def _width(self) -> int:
        return self.source_column.shape[0] if self.source_column.shape else 1

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        x = transformation_cache.get(self.source_column, state_manager)
        return bucketize(x, self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        buckets = transformation_cache.get(self, state_manager)
        return op("OneHot", buckets, len(self.boundaries) + 1, 1.0, 0.0)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        buckets = transformation_cache.get(self, state_manager)
        parts = _core.bucket_ids(buckets.graph, buckets, self._width, len(self.boundaries) + 1)
        return IdWeightPair(SparseTensor(*parts), None)


@export(
    "python.ops.math_ops._bucketize",
    "python.ops.gen_math_ops.bucketize",
    "contrib.layers.bucketize",
)
def bucketize(input: Any, boundaries: Any, name: str | None = None) -> Tensor:
    x = convert_to_tensor(input)
    return _core.bucketize(x.graph, x, [float(b) for b in boundaries], name)


def _checked_shape(key: str, shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if nest.is_nested(shape) else (shape,)
    if not all(isinstance(size, (int, np.integer)) for size in sizes):
        raise TypeError(f"the shape of feature '{key}' must hold integers, but is {shape}")
    if any(size < 1 for size in sizes):
        raise ValueError(f"the sizes of feature '{key}' must be positive, but are {shape}")
    return tuple(map(int, sizes))


def _checked_normalizer(key: str, function: Any) -> Any:
    if function is not None and not callable(function):
        raise TypeError(f"the normalizer_fn of feature '{key}' is no function: {function!r}")
    return function


def _checked_default(key: str, given: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """As nested tuples of that shape, so that the column can be hashed."""

    def spread(value: Any, sizes: tuple[int, ...], whole: bool) -> Any:
        if whole and ((len(value),) if nest.is_nested(value) else ()) != sizes[:1]:
            raise ValueError(f"the default_value of feature '{key}' lacks the shape {shape}")
        if sizes:
            items = value if whole else [value] * sizes[0]
            return tuple(spread(item, sizes[1:], whole) for item in items)
        if not isinstance(value, (int, float) if dtype.is_floating else int):
            raise TypeError(f"feature '{key}' is {dtype.name}, and cannot default to {value!r}")
        return value

    given = given.tolist() if hasattr(given, "tolist") else given
    return None if given is None else spread(given, shape, nest.is_nested(given))


@export("feature_column.numeric_column")
def numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = None,
    dtype: Any = dtypes.float32,
    normalizer_fn: Any = None,
) -> NumericColumn:
    """`default_value` and `dtype` are for parsing. The column's values are float32."""
    sizes, dtype = _checked_shape(checked_key(key), shape), number_type(key, dtype)
    default = _checked_default(key, default_value, sizes, dtype)
    return NumericColumn(key, sizes, default, dtype, _checked_normalizer(key, normalizer_fn))


@export("feature_column.sequence_numeric_column", "contrib.feature_column.sequence_numeric_column")
def sequence_numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = 0.0,
    dtype: Any = dtypes.float32,
    normalizer_fn: Any = None,
) -> SequenceNumericColumn:
    """`shape` is that of one step, and `default_value` pads the shorter sequences."""
    sizes, dtype = _checked_shape(checked_key(key), shape), number_type(key, dtype)
    normalizer = _checked_normalizer(key, normalizer_fn)
    return SequenceNumericColumn(key, sizes, default_value, dtype, normalizer)


@export("feature_column.bucketized_column")
def bucketized_column(source_column: Any, boundaries: Any) -> BucketizedColumn:
    """A bucket includes its lower boundary."""
    if not isinstance(source_column, NumericColumn) or len(source_column.shape) > 1:
        raise ValueError(f"only a numeric_column of one axis has buckets, not {source_column}")
    if (
        not isinstance(boundaries, (list, tuple))
        or not boundaries
        or not all(low < high for low, high in itertools.pairwise(boundaries))
    ):
        raise ValueError(
            f"the boundaries of feature '{source_column.key}' must be a list that rises, "
            f"not {boundaries!r}"
        )
    return BucketizedColumn(source_column, tuple(boundaries))
