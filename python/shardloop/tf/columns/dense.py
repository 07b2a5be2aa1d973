"""Columns that make ids dense: indicators and embeddings."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.columns.base import (
    PRIVATE,
    Cache,
    CategoricalColumn,
    DenseColumn,
    IdWeightPair,
    SequenceDenseColumn,
    StateManager,
    TensorSequenceLengthPair,
    private,
    scope_name,
)
from shardloop.tf.columns.categorical import (
    SequenceCategoricalColumn,
    checked_categorical,
    checked_count,
    unwrapped,
)
from shardloop.tf.framework import Tensor, TensorShape, dtypes, get_default_graph
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.initializers import TruncatedNormal
from shardloop.tf.framework.variable_scopes import get_variable
from shardloop.tf.ops import embeddings
from shardloop.tf.train.checkpoints import init_from_checkpoint

WEIGHTS = "embedding_weights"


@dataclass(frozen=True)
class _OverIds(DenseColumn, SequenceDenseColumn):
    """Gives a row for each example or, over a sequence column, for each step."""

    categorical_column: CategoricalColumn

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    def is_sequence_column(self) -> bool:
        return isinstance(self.categorical_column, SequenceCategoricalColumn)

    def _expect_sequences(self, wanted: bool) -> None:
        if wanted and not self.is_sequence_column():
            raise ValueError(
                f"column '{self.name}' holds no sequences; make it from one of the "
                "sequence_categorical_column_with_* functions, or use DenseFeatures"
            )
        if self.is_sequence_column() and not wanted:
            raise ValueError(f"column '{self.name}' holds sequences, and needs SequenceFeatures")

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def _rows(self, pair: IdWeightPair, state_manager: StateManager) -> Tensor:
        raise NotImplementedError

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        self._expect_sequences(False)
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        return self._rows(pair, state_manager)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Any:
        self._expect_sequences(True)
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        lengths = _core.sequence_lengths(pair.id_tensor.graph, pair.id_tensor._components())
        return TensorSequenceLengthPair(self._rows(pair, state_manager), lengths)


@private()
class IndicatorColumn(_OverIds):
    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([1, self.categorical_column.num_buckets])

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        return self._rows(pair, state_manager)

    def _rows(self, pair: IdWeightPair, state_manager: StateManager) -> Tensor:
        (ids, weights), count = pair, self.categorical_column.num_buckets
        amounts = None if weights is None else weights.values
        rows = _core.indicator(ids.graph, ids._components(), count, amounts)
        rows.set_shape(ids.shape[:-1].concatenate([count]))
        return rows


class Embedded(_OverIds):
    """Combines rows of a table."""

    combiner: str
    max_norm: Any
    use_safe_embedding_lookup: bool

    @property
    def table_shape(self) -> tuple[int, int]:
        return self.categorical_column.num_buckets, self.variable_shape.as_list()[0]

    def _table(self, state_manager: StateManager) -> Any:
        raise NotImplementedError

    def _table_name(self, state_manager: StateManager) -> str:
        """What its variable would be called if it were made now."""
        return state_manager.whole_name(WEIGHTS)

    def _rows(self, pair: IdWeightPair, state_manager: StateManager) -> Tensor:
        safe = self.use_safe_embedding_lookup or pair.id_tensor.shape.rank != 2
        return bag_lookup(
            self.categorical_column,
            self._table(state_manager),
            pair,
            self.combiner,
            f"{self.name}_weights",
            self.max_norm,
            safe,
        )


def checked_ids(column: CategoricalColumn, ids: Tensor) -> Tensor:
    return _core.checked_ids(ids.graph, ids, column.num_buckets, unwrapped(column).name)


def bag_lookup(
    column: CategoricalColumn,
    table: Any,
    pair: IdWeightPair,
    combiner: str,
    name: str,
    max_norm: Any = None,
    safe: bool = True,
) -> Tensor:
    """An id beyond the table fails the run, with the feature's name."""
    function = (
        embeddings.safe_embedding_lookup_sparse if safe else embeddings.embedding_lookup_sparse
    )
    return function(
        table,
        *pair,
        combiner=combiner,
        name=scope_name(name),
        partition_strategy="div",
        max_norm=max_norm,
        check=lambda ids: checked_ids(column, ids),
    )


def _loaded(table: Any, checkpoint: Any, key: str | None) -> Any:
    if checkpoint is not None:
        init_from_checkpoint(checkpoint, {key: table})
    return table


def _new_table(column: Any, state_manager: StateManager) -> Any:
    settings = column.table_shape, dtypes.float32, column.trainable
    table = state_manager.create_variable(
        column, WEIGHTS, *settings, initializer=column.initializer
    )
    return _loaded(table, column.ckpt_to_load_from, column.tensor_name_in_ckpt)


@private()
@dataclass(frozen=True)
class EmbeddingColumn(Embedded):
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: Any = None
    tensor_name_in_ckpt: str | None = None
    max_norm: Any = None
    trainable: bool = True
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([self.dimension])

    def create_state(self, state_manager: StateManager) -> None:
        _new_table(self, state_manager)

    def _table(self, state_manager: StateManager) -> Any:
        return state_manager.get_variable(self, WEIGHTS)


@export(f"{PRIVATE}.feature_column._SharedEmbeddingColumn")
@dataclass(frozen=True)
class CollectedEmbeddingColumn(Embedded):
    """TensorFlow 1's shared column. The first to be used puts the table in a collection."""

    _is_v2_column = False

    dimension: int
    combiner: str
    initializer: Any
    shared_embedding_collection_name: str
    ckpt_to_load_from: Any = None
    tensor_name_in_ckpt: str | None = None
    max_norm: Any = None
    trainable: bool = True
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"

    @property
    def _var_scope_name(self) -> str:
        return self.shared_embedding_collection_name

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([self.dimension])

    def _table(self, state_manager: StateManager) -> Any:
        key = self.shared_embedding_collection_name
        found = get_default_graph().get_collection_ref(key)
        if not found:
            found.append(_new_table(self, state_manager))
        if len(found) > 1 or found[0].shape != self.table_shape:
            raise ValueError(
                f"column '{self.name}' needs the collection '{key}' for one variable of shape "
                f"{self.table_shape}, but it holds {found}; give the columns another name"
            )
        return found[0]


@private("SharedEmbeddingColumnCreator")
@dataclass(eq=False)
class SharedTable:
    """Has one variable in each graph, which is made where it is first used."""

    dimension: int
    initializer: Any
    ckpt_to_load_from: Any
    tensor_name_in_ckpt: str | None
    num_buckets: int
    trainable: bool | None
    name: str

    @property
    def embedding_weights(self) -> Any:
        graph = get_default_graph()
        # The graph holds the variable, which in turn holds the graph.
        tables = vars(graph).setdefault("_shared_tables", weakref.WeakKeyDictionary())
        if self not in tables:
            table = get_variable(
                self.name,
                (self.num_buckets, self.dimension),
                dtypes.float32,
                self.initializer,
                trainable=self.trainable,
            )
            tables[self] = _loaded(table, self.ckpt_to_load_from, self.tensor_name_in_ckpt)
        return tables[self]


@private()
@dataclass(frozen=True)
class SharedEmbeddingColumn(Embedded):
    shared_embedding_column_creator: SharedTable
    combiner: str
    max_norm: Any = None
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([self.shared_embedding_column_creator.dimension])

    def _table(self, state_manager: StateManager) -> Any:
        return self.shared_embedding_column_creator.embedding_weights

    def _table_name(self, state_manager: StateManager) -> str:
        return StateManager().whole_name(self.shared_embedding_column_creator.name)

    def _get_dense_tensor(
        self, inputs: Cache, weight_collections: Any = None, trainable: Any = None
    ) -> Tensor:
        raise ValueError(f"column '{self.name}' shares its table, and needs DenseFeatures")


def table_settings(
    name: str, dimension: Any, initializer: Any, checkpoint: Any = None, key: Any = None
) -> tuple[int, Any]:
    """The checked dimension, and the initialiser or the default one."""
    dimension = checked_count(name, "dimension", dimension)
    if (checkpoint is None) != (key is None):
        raise ValueError(
            f"'{name}' needs both ckpt_to_load_from and tensor_name_in_ckpt, or neither"
        )
    if initializer is None:
        return dimension, TruncatedNormal(0.0, 1 / math.sqrt(dimension))
    if not callable(initializer):
        raise ValueError(f"the initializer of '{name}' must be callable, but is {initializer!r}")
    return dimension, initializer


def shared_name(columns: list[CategoricalColumn], given: str | None) -> str:
    """The name of a table for all these columns, which must have equally many ids."""
    counts = {column.name: column.num_buckets for column in columns}
    if len(set(counts.values())) != 1:
        raise ValueError(f"columns that share a table need equally many ids, but have {counts}")
    return given or "_".join([*sorted(column.name for column in columns), "shared_embedding"])


def _sharing(columns: Any, name: str | None) -> tuple[list[CategoricalColumn], str]:
    if executing_eagerly():
        raise RuntimeError("shared embedding columns cannot be made while executing eagerly")
    listed = [checked_categorical(column) for column in columns]
    kinds = {column.name: type(unwrapped(column)).__name__ for column in listed}
    if len(set(kinds.values())) > 1:
        raise ValueError(f"columns that share a table must be of one kind, but are {kinds}")
    return listed, shared_name(listed, name)


@export("feature_column.indicator_column")
def indicator_column(categorical_column: Any) -> IndicatorColumn:
    """Counts each id of a row, or sums its weights."""
    return IndicatorColumn(checked_categorical(categorical_column))


@export("feature_column.embedding_column")
def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: Any = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """A row without ids gives zeros."""
    source = ckpt_to_load_from, tensor_name_in_ckpt
    name = checked_categorical(categorical_column).name
    dimension, initializer = table_settings(name, dimension, initializer, *source)
    rest = max_norm, trainable, use_safe_embedding_lookup
    return EmbeddingColumn(categorical_column, dimension, combiner, initializer, *source, *rest)


@export(v1=["feature_column.shared_embedding_columns"])
def shared_embedding_columns(
    categorical_columns: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    shared_embedding_collection_name: str | None = None,
    ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: Any = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> list[CollectedEmbeddingColumn]:
    """For `input_layer` and `linear_model`."""
    columns, name = _sharing(categorical_columns, shared_embedding_collection_name)
    source = ckpt_to_load_from, tensor_name_in_ckpt
    dimension, initializer = table_settings(name, dimension, initializer, *source)
    rest = max_norm, trainable, use_safe_embedding_lookup
    return [
        CollectedEmbeddingColumn(column, dimension, combiner, initializer, name, *source, *rest)
        for column in columns
    ]


@private("shared_embedding_columns_v2")
@export(v2=["feature_column.shared_embeddings"])
def shared_embeddings(
    categorical_columns: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    shared_embedding_collection_name: str | None = None,
    ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: Any = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> list[SharedEmbeddingColumn]:
    """For DenseFeatures and SequenceFeatures."""
    columns, name = _sharing(categorical_columns, shared_embedding_collection_name)
    source = ckpt_to_load_from, tensor_name_in_ckpt
    settings = table_settings(name, dimension, initializer, *source)
    table = SharedTable(*settings, *source, columns[0].num_buckets, trainable, name)
    return [
        SharedEmbeddingColumn(column, table, combiner, max_norm, use_safe_embedding_lookup)
        for column in columns
    ]
