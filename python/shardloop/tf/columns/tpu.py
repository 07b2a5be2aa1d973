"""Embedding columns whose tables a TPUEstimator divides among its cores.

On replicas, the estimator has replaced a column's feature by its activations, and the column only
hands them on. Anywhere else it is an ordinary embedding column.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.columns.base import Cache, StateManager, TensorSequenceLengthPair, private
from shardloop.tf.columns.categorical import (
    CrossedColumn,
    HashedCategoricalColumn,
    IdentityCategoricalColumn,
    WeightedCategoricalColumn,
    checked_categorical,
    unwrapped,
)
from shardloop.tf.columns.dense import (
    CollectedEmbeddingColumn,
    Embedded,
    EmbeddingColumn,
    SharedEmbeddingColumn,
    SharedTable,
    checked_ids,
    shared_name,
    table_settings,
)
from shardloop.tf.columns.numeric import BucketizedColumn
from shardloop.tf.framework import Graph, Tensor, get_default_graph
from shardloop.tf.ops import embeddings
from shardloop.tf.platform.logging import get_logger

_V1, _V2 = "python.tpu.feature_column", "python.tpu.feature_column_v2"
mirror("contrib.tpu.python.tpu.feature_column", _V1)

MASK_SUFFIX = export(f"{_V2}._TENSOR_CORE_MASK_KEY_SUFFIX")("__TENSOR_CORE_MASK")
_TENSOR_CORE = "tpu_tensor_core"
_DEVICES = ("cpu", _TENSOR_CORE, "tpu_embedding_core")


@export(f"{_V1}.get_sequence_length_feature_key_name_from_feature_key_name")
def sequence_length_key(feature_name: str) -> str:
    return f"{feature_name}_seq_length_"


def variable_names(graph: Graph) -> dict[str, str]:
    """For each table that a column has used on replicas, the name that it has on a CPU."""
    return vars(graph).setdefault("_sharded_table_names", {})


def _on_replicas() -> bool:
    graph = get_default_graph()
    return not graph.is_eager and bool(_core.region_replicas(graph))


@export(f"{_V1}._TPUBaseEmbeddingColumn")
@dataclass(frozen=True, kw_only=True)
class TPUColumn(Embedded):
    max_sequence_length: int = 0
    learning_rate_fn: Any = None
    # The batch's size and how many ids a row is padded to, for a table that each core has whole.
    tensor_core_shape: tuple[int | None, int] | None = None

    def __post_init__(self) -> None:
        length, name = self.max_sequence_length, self.categorical_column.name
        if self.is_sequence_column() and length < 1:
            raise ValueError(
                "max_sequence_length must be greater than 0 for sequence columns. Got "
                f"max_sequence_length={length} for sequence column {name}."
            )
        if length and not self.is_sequence_column():
            raise ValueError(
                f"Non zero max_seq_length={length} specified for non sequence column {name}."
            )
        if self.is_sequence_column() and not self.is_sharded:
            raise ValueError(f"'{name}' holds sequences, which {_TENSOR_CORE} cannot look up")

    @property
    def is_sharded(self) -> bool:
        return self.tensor_core_shape is None

    def is_categorical_column_weighted(self) -> bool:
        return self.get_weight_key_name() is not None

    def get_feature_key_name(self) -> str:
        column = self.categorical_column
        weighted = isinstance(column, WeightedCategoricalColumn)
        return (column.parents[0] if weighted else column).name

    def get_weight_key_name(self) -> str | None:
        return getattr(self.categorical_column, "weight_feature_key", None)

    def get_sequence_length_feature_key_name(self) -> str:
        return sequence_length_key(self.get_feature_key_name())

    def get_embedding_var_name(self) -> str:
        """The same for all the columns that share a table."""
        raise NotImplementedError

    def get_initializer(self) -> Any:
        raise NotImplementedError

    def get_embedding_table_size(self) -> tuple[int, int]:
        return self.table_shape

    def get_combiner(self) -> str:
        return self.combiner

    def get_max_sequence_length(self) -> int:
        return self.max_sequence_length

    def get_learning_rate_fn(self) -> Any:
        return self.learning_rate_fn

    def _activations(self, features: Mapping[Any, Any]) -> Tensor | None:
        given = features.get(self.get_feature_key_name())
        served = self.is_sharded and isinstance(given, Tensor) and given.dtype.is_floating
        return given if served and _on_replicas() else None

    def _note_name(self, state_manager: StateManager) -> None:
        names = variable_names(get_default_graph())
        names.setdefault(self.get_embedding_var_name(), self._table_name(state_manager))

    def _prepare(self, features: Mapping[Any, Any], state_manager: StateManager) -> None:
        if self._activations(features) is None:
            self.create_state(state_manager)
            return
        source = unwrapped(self.categorical_column)
        if not isinstance(source, IdentityCategoricalColumn):
            get_logger().warning(
                "On replicas the integers of '%s' are rows of its table as they stand, but on a "
                "CPU its %s changes them. Make the ids in input_fn, and use an identity column",
                source.name,
                type(source).__name__,
            )

    def _padded_rows(self, features: Mapping[Any, Any], state_manager: StateManager) -> Tensor:
        key = self.get_feature_key_name()
        if self.is_categorical_column_weighted():
            raise ValueError(f"'{key}' has weights, which {_TENSOR_CORE} cannot look up")
        ids = checked_ids(self.categorical_column, features[key])
        table = self._table(state_manager)
        return embeddings.padded_lookup(table, ids, features[key + MASK_SUFFIX], self.combiner)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        features = transformation_cache.features
        if self.get_feature_key_name() + MASK_SUFFIX in features:
            return self._padded_rows(features, state_manager)
        if (activations := self._activations(features)) is None:
            return super().get_dense_tensor(transformation_cache, state_manager)
        self._expect_sequences(False)
        self._note_name(state_manager)
        return activations

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Any:
        features = transformation_cache.features
        if (activations := self._activations(features)) is None:
            return super().get_sequence_dense_tensor(transformation_cache, state_manager)
        self._expect_sequences(True)
        self._note_name(state_manager)
        lengths = features[self.get_sequence_length_feature_key_name()]
        return TensorSequenceLengthPair(activations, lengths)


@export(f"{_V1}._TPUEmbeddingColumn", f"{_V2}._TPUEmbeddingColumnV2")
@private()
@dataclass(frozen=True)
class TPUEmbeddingColumn(TPUColumn, EmbeddingColumn):
    def get_embedding_var_name(self) -> str:
        return self.categorical_column.name

    def get_initializer(self) -> Any:
        return self.initializer

    def _prepare(self, features: Mapping[Any, Any], state_manager: StateManager) -> None:
        super()._prepare(features, state_manager)
        if self._activations(features) is None:
            return
        # A layer is in the table's scope only now.
        self._note_name(state_manager)
        first = variable_names(get_default_graph())[self.get_embedding_var_name()]
        if first != (name := self._table_name(state_manager)):
            raise ValueError(
                f"column '{self.name}' has one sharded table, but on a CPU it would have both "
                f"{first} and {name}; make one layer, and call it twice"
            )


@export(f"{_V2}._TPUSharedEmbeddingColumnV2")
@dataclass(frozen=True)
class TPUSharedEmbeddingColumn(TPUColumn, SharedEmbeddingColumn):
    def get_embedding_var_name(self) -> str:
        return self.shared_embedding_column_creator.name

    def get_initializer(self) -> Any:
        return self.shared_embedding_column_creator.initializer


@export(f"{_V1}._TPUSharedEmbeddingColumn")
@dataclass(frozen=True)
class TPUCollectedEmbeddingColumn(TPUColumn, CollectedEmbeddingColumn):
    def get_embedding_var_name(self) -> str:
        return self.shared_embedding_collection_name

    def get_initializer(self) -> Any:
        return self.initializer


def _padded_shape(device: str | None, shape: Any) -> Any:
    if device and device not in _DEVICES:
        raise ValueError(f"embedding_lookup_device must be one of {_DEVICES}, not {device!r}")
    if (shape and len(shape) != 2) or (device == _TENSOR_CORE and not shape):
        raise ValueError(f"{_TENSOR_CORE} needs a tensor_core_shape of two sizes, not {shape}")
    return tuple(shape) if device == _TENSOR_CORE else None


def _with_lengths(columns: Any, lengths: Any) -> list[tuple[Any, int]]:
    listed = [checked_categorical(column, TypeError) for column in columns]
    lengths = lengths or [0] * len(listed)
    if len(lengths) != len(listed):
        raise ValueError(
            "max_sequence_lengths and categorical_columns must be of one length, but have "
            f"{len(lengths)} and {len(listed)} items"
        )
    return list(zip(listed, lengths, strict=True))


@export(f"{_V2}.embedding_column_v2", v1=["tpu.experimental.embedding_column"])
def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    max_sequence_length: int = 0,
    learning_rate_fn: Any = None,
    embedding_lookup_device: str | None = None,
    tensor_core_shape: Any = None,
    use_safe_embedding_lookup: bool = True,
) -> TPUEmbeddingColumn:
    name = checked_categorical(categorical_column, TypeError).name
    dimension, initializer = table_settings(name, dimension, initializer)
    return TPUEmbeddingColumn(
        categorical_column,
        dimension,
        combiner,
        initializer,
        use_safe_embedding_lookup=use_safe_embedding_lookup,
        max_sequence_length=max_sequence_length,
        learning_rate_fn=learning_rate_fn,
        tensor_core_shape=_padded_shape(embedding_lookup_device, tensor_core_shape),
    )


@export(f"{_V2}.shared_embedding_columns_v2", v1=["tpu.experimental.shared_embedding_columns"])
def shared_embedding_columns(
    categorical_columns: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    shared_embedding_collection_name: str | None = None,
    max_sequence_lengths: Any = None,
    learning_rate_fn: Any = None,
    embedding_lookup_device: str | None = None,
    tensor_core_shape: Any = None,
    use_safe_embedding_lookup: bool = True,
) -> list[TPUSharedEmbeddingColumn]:
    pairs = _with_lengths(categorical_columns, max_sequence_lengths)
    name = shared_name([column for column, _ in pairs], shared_embedding_collection_name)
    settings = table_settings(name, dimension, initializer)
    table = SharedTable(*settings, None, None, pairs[0][0].num_buckets, None, name)
    return [
        TPUSharedEmbeddingColumn(
            column,
            table,
            combiner,
            use_safe_embedding_lookup=use_safe_embedding_lookup,
            max_sequence_length=length,
            learning_rate_fn=learning_rate_fn,
            tensor_core_shape=_padded_shape(embedding_lookup_device, tensor_core_shape),
        )
        for column, length in pairs
    ]


def _unhashed(column: Any) -> Any:
    if isinstance(column, (HashedCategoricalColumn, BucketizedColumn, CrossedColumn)):
        raise TypeError(f"'{column.name}' is a {type(column).__name__}, which a TPU cannot look up")
    return column


@export(f"{_V1}.embedding_column")
def embedding_column_v1(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    max_sequence_length: int = 0,
    learning_rate_fn: Any = None,
    use_safe_embedding_lookup: bool = True,
) -> TPUEmbeddingColumn:
    return embedding_column(
        _unhashed(categorical_column),
        dimension,
        combiner,
        initializer,
        max_sequence_length,
        learning_rate_fn,
        use_safe_embedding_lookup=use_safe_embedding_lookup,
    )


@export(f"{_V1}.shared_embedding_columns")
def shared_embedding_columns_v1(
    categorical_columns: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    shared_embedding_collection_name: str | None = None,
    max_sequence_lengths: Any = None,
    learning_rate_fn: Any = None,
    use_safe_embedding_lookup: bool = True,
) -> list[TPUCollectedEmbeddingColumn]:
    """For `input_layer`."""
    pairs = _with_lengths(map(_unhashed, categorical_columns), max_sequence_lengths)
    name = shared_name([column for column, _ in pairs], shared_embedding_collection_name)
    dimension, initializer = table_settings(name, dimension, initializer)
    return [
        TPUCollectedEmbeddingColumn(
            column,
            dimension,
            combiner,
            initializer,
            name,
            use_safe_embedding_lookup=use_safe_embedding_lookup,
            max_sequence_length=length,
            learning_rate_fn=learning_rate_fn,
        )
        for column, length in pairs
    ]


@export(f"{_V1}.split_sequence_columns", f"{_V2}.split_sequence_columns_v2")
def split_sequence_columns(feature_columns: Any) -> tuple[list[TPUColumn], list[TPUColumn]]:
    """Those that hold sequences, and the others."""
    columns = list(feature_columns)
    if others := [column for column in columns if not isinstance(column, TPUColumn)]:
        raise TypeError(f"{others[0]} is not one of tf.tpu.experimental's embedding columns")
    sequences = [column for column in columns if column.is_sequence_column()]
    return sequences, [column for column in columns if not column.is_sequence_column()]
