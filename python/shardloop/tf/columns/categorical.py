"""Columns of ids."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.columns.base import (
    PRIVATE,
    Cache,
    CategoricalColumn,
    IdWeightPair,
    StateManager,
    checked_key,
    number_type,
    private,
    scope_name,
)
from shardloop.tf.files import gfile
from shardloop.tf.files.file_object import GFile
from shardloop.tf.files.records import RecordIterator
from shardloop.tf.framework import DType, SparseTensor, as_dtype, dtypes, init_scope
from shardloop.tf.ops import lookup, sparse
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.parsing import VarLenFeature

_RECORDS = "tfrecord_gzip"


def _listed(x: Any) -> SparseTensor:
    return x if isinstance(x, SparseTensor) else SparseTensor(*_core.without_padding(x.graph, x))


@dataclass(frozen=True)
class _Keyed(CategoricalColumn):
    """Turns each value of one feature into an id."""

    key: str

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[Any]:
        return [self.key]

    @property
    def _parsed_type(self) -> DType:
        return getattr(self, "dtype", dtypes.int64)

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: VarLenFeature(self._parsed_type)}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        x, integers = (
            transformation_cache.get(self.key, state_manager),
            self._parsed_type.is_integer,
        )
        if not (x.dtype.is_integer if integers else x.dtype is dtypes.string):
            raise ValueError(
                f"feature '{self.key}' is {x.dtype.name}, but its column takes "
                + ("integers" if integers else "strings")
            )
        x = _listed(x)
        return self._ids(cast(x, dtypes.int64) if integers else x, state_manager)

    def _ids(self, x: SparseTensor, state_manager: StateManager) -> SparseTensor:
        raise NotImplementedError


@private()
@dataclass(frozen=True)
class IdentityCategoricalColumn(_Keyed):
    number_buckets: int
    default_value: int | None

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def _ids(self, x: SparseTensor, state_manager: StateManager) -> SparseTensor:
        if self.default_value is None:
            return x
        parts = _core.ids_or_default(x.graph, x._components(), self.num_buckets, self.default_value)
        return x.with_values(parts[1])


@private()
@dataclass(frozen=True)
class HashedCategoricalColumn(_Keyed):
    hash_bucket_size: int
    dtype: DType

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def _ids(self, x: SparseTensor, state_manager: StateManager) -> SparseTensor:
        return x.with_values(_core.hashed_ids(x.graph, x._components(), self.num_buckets)[1])


class _Vocabulary(_Keyed):
    def _table(self, key_dtype: DType, name: str) -> lookup.LookupInterface:
        raise NotImplementedError

    def _ids(self, x: SparseTensor, state_manager: StateManager) -> SparseTensor:
        name = f"{scope_name(self.key)}_lookup"
        if not state_manager.has_resource(self, name):
            with init_scope():
                state_manager.add_resource(self, name, self._table(x.dtype, name))
        return state_manager.get_resource(self, name).lookup(x)


@private()
@dataclass(frozen=True)
class VocabularyListCategoricalColumn(_Vocabulary):
    vocabulary_list: tuple[Any, ...] = field(hash=False)
    dtype: DType
    default_value: int
    num_oov_buckets: int

    @property
    def num_buckets(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets

    def _table(self, key_dtype: DType, name: str) -> lookup.LookupInterface:
        words = np.array(self.vocabulary_list, np.int64 if key_dtype.is_integer else object)
        return lookup.index_table_from_tensor(
            words, self.num_oov_buckets, self.default_value, dtype=key_dtype, name=name
        )


@private()
@dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_Vocabulary):
    vocabulary_file: Any
    vocabulary_size: int
    num_oov_buckets: int
    dtype: DType
    default_value: int
    file_format: str | None = None

    @property
    def num_buckets(self) -> int:
        return self.vocabulary_size + self.num_oov_buckets

    def _table(self, key_dtype: DType, name: str) -> lookup.LookupInterface:
        buckets, size, default = self.num_oov_buckets, self.vocabulary_size, self.default_value
        if self.file_format != _RECORDS:
            return lookup.index_table_from_file(
                self.vocabulary_file, buckets, size, default, key_dtype=key_dtype, name=name
            )
        words = list(RecordIterator(self.vocabulary_file, "GZIP"))[:size]
        if len(words) < size:
            raise ValueError(
                f"feature '{self.key}' has {size} words, but {self.vocabulary_file} holds "
                f"{len(words)}"
            )
        listed = tuple(map(int, words) if key_dtype.is_integer else words)
        column = VocabularyListCategoricalColumn(self.key, listed, self.dtype, default, buckets)
        return column._table(key_dtype, name)


@dataclass(frozen=True)
class Wrapper(CategoricalColumn):
    """Has the ids of another column."""

    categorical_column: CategoricalColumn

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets


def unwrapped(column: CategoricalColumn) -> CategoricalColumn:
    return unwrapped(column.categorical_column) if isinstance(column, Wrapper) else column


@private()
@dataclass(frozen=True)
class WeightedCategoricalColumn(Wrapper):
    weight_feature_key: str
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        spec = self.categorical_column.parse_example_spec
        if self.weight_feature_key in spec:
            raise ValueError(f"feature '{self.weight_feature_key}' cannot be both ids and weights")
        return {**spec, self.weight_feature_key: VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        key, source = self.weight_feature_key, self.categorical_column
        weights = transformation_cache.get(key, state_manager)
        if weights.dtype.base_dtype is not self.dtype:
            raise ValueError(
                f"feature '{key}' is {weights.dtype.name}, but its column takes {self.dtype.name}"
            )
        # As floats, since the padding of weights is 0 whatever their type.
        weights = _listed(weights if self.dtype.is_floating else cast(weights, dtypes.float32))
        ids = _listed(transformation_cache.get(source, state_manager))
        values = _core.weights_for_ids(ids.graph, weights.values, ids.values, key, source.name)
        return IdWeightPair(ids, weights.with_values(values))

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return transformation_cache.get(self, state_manager)


def merged_axes(pair: IdWeightPair, kept: int) -> IdWeightPair:
    """The ids and weights with their first `kept` axes, and then one for all the others."""
    ids, weights = pair
    ids = SparseTensor(*_core.with_axes_merged(ids.graph, ids._components(), kept))
    return IdWeightPair(ids, None if weights is None else ids.with_values(weights.values))


@private()
class SequenceCategoricalColumn(Wrapper):
    """Axis 1 counts the steps, each of which may have several ids."""

    @property
    def name(self) -> str:
        return self.categorical_column.name

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        return merged_axes(pair, 2)


@private()
@dataclass(frozen=True)
class CrossedColumn(CategoricalColumn):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    def _leaves(self) -> list[Any]:
        parts = (key._leaves() if isinstance(key, CrossedColumn) else [key] for key in self.keys)
        return [leaf for part in parts for leaf in part]

    @property
    def name(self) -> str:
        return "_X_".join(sorted(x if isinstance(x, str) else x.name for x in self._leaves()))

    @property
    def parents(self) -> list[Any]:
        return list(self.keys)

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {}
        for x in self.keys:
            spec |= (
                {x: VarLenFeature(dtypes.string)} if isinstance(x, str) else x.parse_example_spec
            )
        return spec

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        def values_of(leaf: Any) -> Any:
            if isinstance(leaf, str):
                return transformation_cache.get(leaf, state_manager)
            ids, weights = leaf.get_sparse_tensors(transformation_cache, state_manager)
            if weights is not None:
                raise ValueError(f"column '{leaf.name}' has weights, and so cannot be crossed")
            return ids

        inputs = [values_of(leaf) for leaf in self._leaves()]
        return sparse.cross_hashed(inputs, self.hash_bucket_size, self.hash_key)


def checked_count(key: str, argument: str, count: Any, least: int = 1) -> int:
    """Programs write sizes such as 1e4, too."""
    if not isinstance(count, (int, float, np.integer)) or not count >= least or count % 1:
        raise ValueError(
            f"the {argument} of '{key}' must be an integer of at least {least}, not {count!r}"
        )
    return int(count)


def checked_categorical(column: Any, error: type[Exception] = ValueError) -> Any:
    if not isinstance(column, CategoricalColumn):
        raise error(f"a categorical column is needed, not {column!r}")
    return column


def _word_type(key: str, dtype: Any) -> DType:
    if not as_dtype(dtype).is_integer and as_dtype(dtype) is not dtypes.string:
        raise ValueError(f"feature '{key}' must hold strings or integers, not {dtype}")
    return as_dtype(dtype)


def _unknown_buckets(key: str, buckets: Any, has_default: bool) -> int:
    if buckets and has_default:
        raise ValueError(f"feature '{key}' cannot have both num_oov_buckets and a default_value")
    return checked_count(key, "num_oov_buckets", buckets or 0, 0)


@export("feature_column.categorical_column_with_identity")
def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> IdentityCategoricalColumn:
    """The values are the ids. `default_value` stands in for any that is out of range."""
    count = checked_count(checked_key(key), "num_buckets", num_buckets)
    if default_value is not None and not 0 <= default_value < count:
        raise ValueError(f"the default_value of '{key}' is {default_value}, not in [0, {count})")
    return IdentityCategoricalColumn(
        key, count, None if default_value is None else int(default_value)
    )


@export("feature_column.categorical_column_with_hash_bucket")
def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: Any, dtype: Any = dtypes.string
) -> HashedCategoricalColumn:
    count = checked_count(checked_key(key), "hash_bucket_size", hash_bucket_size)
    return HashedCategoricalColumn(key, count, _word_type(key, dtype))


@export("feature_column.categorical_column_with_vocabulary_list")
def categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Any,
    dtype: Any = None,
    default_value: int = -1,
    num_oov_buckets: int = 0,
) -> VocabularyListCategoricalColumn:
    """An unknown word gets `default_value`, or is hashed to one of the ids after the words'."""
    words = () if vocabulary_list is None else tuple(vocabulary_list)
    if not words or len(set(words)) < len(words):
        raise ValueError(f"the vocabulary of '{key}' must hold some words, and each only once")
    integers = all(isinstance(word, (int, np.integer)) for word in words)
    if not integers and not all(isinstance(word, (str, bytes)) for word in words):
        raise ValueError(f"the vocabulary of '{key}' must be all strings or all integers")
    own = np.array(words).dtype if integers else dtypes.string
    dtype = _word_type(key, own if dtype is None else dtype)
    if dtype.is_integer != integers:
        raise ValueError(f"feature '{key}' is {dtype.name}, but its vocabulary has {words[0]!r}")
    buckets = _unknown_buckets(key, num_oov_buckets, default_value != -1)
    return VocabularyListCategoricalColumn(checked_key(key), words, dtype, default_value, buckets)


def _count_words(key: str, path: Any, file_format: str | None) -> int:
    if not gfile.exists(path):
        raise ValueError(f"the vocabulary_file of '{key}' does not exist: {path}")
    if file_format == _RECORDS:
        return sum(1 for _ in RecordIterator(path, "GZIP"))
    with GFile(path, "rb") as file:
        return sum(1 for _ in file)


@private("categorical_column_with_vocabulary_file_v2")
@export(v2=["feature_column.categorical_column_with_vocabulary_file"])
def categorical_column_with_vocabulary_file_v2(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    dtype: Any = dtypes.string,
    default_value: int | None = None,
    num_oov_buckets: int | None = 0,
    file_format: str | None = None,
) -> VocabularyFileCategoricalColumn:
    """The file has a word on each line. Without `vocabulary_size`, they are counted now."""
    if not vocabulary_file:
        raise ValueError(f"feature '{key}' needs a vocabulary_file")
    path = os.fsdecode(vocabulary_file)
    if file_format is None and path.endswith("tfrecord.gz"):
        file_format = _RECORDS
    if file_format not in (None, "text", _RECORDS):
        raise ValueError(f"the file_format of '{key}' is 'text' or '{_RECORDS}': {file_format!r}")
    if vocabulary_size is None:
        vocabulary_size = _count_words(key, path, file_format)
        if not vocabulary_size:
            raise ValueError(f"the vocabulary_file of '{key}' is empty: {path}")
    return VocabularyFileCategoricalColumn(
        checked_key(key),
        path,
        checked_count(key, "vocabulary_size", vocabulary_size),
        _unknown_buckets(key, num_oov_buckets, default_value is not None),
        _word_type(key, dtype),
        -1 if default_value is None else default_value,
        file_format,
    )


@export(v1=["feature_column.categorical_column_with_vocabulary_file"])
def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    num_oov_buckets: int | None = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> VocabularyFileCategoricalColumn:
    return categorical_column_with_vocabulary_file_v2(
        key, vocabulary_file, vocabulary_size, dtype, default_value, num_oov_buckets
    )


def _export_sequence_form(plain: Any) -> None:
    def function(*args: Any, **kwargs: Any) -> SequenceCategoricalColumn:
        return SequenceCategoricalColumn(plain(*args, **kwargs))

    function.__name__ = function.__qualname__ = name = f"sequence_{plain.__name__}"
    function.__dict__["__wrapped__"] = plain
    export(f"feature_column.{name}", f"contrib.feature_column.{name}")(function)


_export_sequence_form(categorical_column_with_identity)
_export_sequence_form(categorical_column_with_hash_bucket)
_export_sequence_form(categorical_column_with_vocabulary_list)
_export_sequence_form(categorical_column_with_vocabulary_file)
export(f"{PRIVATE}.feature_column._SequenceCategoricalColumn")(SequenceCategoricalColumn)


@export("feature_column.weighted_categorical_column")
def weighted_categorical_column(
    categorical_column: Any, weight_feature_key: str, dtype: Any = dtypes.float32
) -> WeightedCategoricalColumn:
    dtype = number_type(checked_key(weight_feature_key), dtype)
    return WeightedCategoricalColumn(
        checked_categorical(categorical_column), weight_feature_key, dtype
    )


@export("feature_column.crossed_column")
def crossed_column(keys: Any, hash_bucket_size: Any, hash_key: int | None = None) -> CrossedColumn:
    """Each of `keys` is a categorical column, or the key of a feature."""
    if not keys or len(keys) < 2:
        raise ValueError(f"a crossed column needs at least two keys, not {keys!r}")
    for key in keys:
        if not isinstance(key, str) and isinstance(
            checked_categorical(key), HashedCategoricalColumn
        ):
            raise ValueError(f"cross the key '{key.name}' itself: hashing twice adds collisions")
    name = CrossedColumn(tuple(keys), 1, None).name
    count = checked_count(name, "hash_bucket_size", hash_bucket_size)
    return CrossedColumn(tuple(keys), count, hash_key)
