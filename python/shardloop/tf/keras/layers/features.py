"""The layers that take a dict of features, and apply feature columns to it."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from shardloop.exports import export
from shardloop.tf.columns.base import (
    PRIVATE,
    Cache,
    DenseColumn,
    FeatureColumn,
    SequenceDenseColumn,
    StateManager,
    expect_same_size,
    flat_rows,
    private,
    scope_name,
    sorted_columns,
)
from shardloop.tf.columns.models import joined_sequences
from shardloop.tf.columns.serialization import deserialize_feature_columns
from shardloop.tf.framework import Tensor, TensorShape, get_default_graph, name_scope
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.trackable import resume_restores
from shardloop.tf.framework.variable_scopes import variable_scope
from shardloop.tf.keras import state
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.serialization import serialize
from shardloop.tf.ops.layout import concat


class _ScopedWeights(StateManager):
    """Gives a layer the variables, which are named by variable scopes."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer.trainable)
        self._layer = weakref.proxy(layer)

    def _new(self, column: FeatureColumn, name: str, settings: dict[str, Any]) -> Any:
        return super()._make(column, name, **{**settings, "use_resource": True})

    def _make(self, column: FeatureColumn, name: str, **settings: Any) -> Any:
        weight, key = self._new(column, name, settings), f"{column.name}/{name}"
        parts = {key: weight}
        if isinstance(weight, PartitionedVariable):
            parts = {f"{key}/{part._save_slice_info.var_offset[0]}": part for part in weight}
        for part in parts.values():
            self._layer._own(state.tracked(part))
        self._layer._named_weights.update(parts)
        resume_restores()
        return weight


class _NamedWeights(_ScopedWeights):
    """The same, by name scopes, as for any other layer's weights."""

    def whole_name(self, name: str) -> str:
        return f"{get_default_graph().get_name_scope()}/{name}".removeprefix("/")

    def _new(self, column: FeatureColumn, name: str, settings: dict[str, Any]) -> Any:
        weight = self._layer.add_weight(name, **settings)
        # A checkpoint knows it by its column's name too.
        del self._layer._named_weights[name]
        return weight


class _Features(Layer):
    _kind: ClassVar[type]
    _manager: ClassVar[type[_ScopedWeights]] = _ScopedWeights
    _UNTRACKED = Layer._UNTRACKED | {"_feature_columns", "_first_features"}

    def __init__(
        self, feature_columns: Any, trainable: bool = True, name: str | None = None, **kwargs: Any
    ) -> None:
        self._partitioner = kwargs.pop("partitioner", None)
        super().__init__(trainable, name, **kwargs)
        self._feature_columns = sorted_columns(feature_columns, self._kind)
        if old := [column.name for column in self._feature_columns if not column._is_v2_column]:
            raise ValueError(
                f"column '{old[0]}' is for input_layer; layer {self.name} takes the shared columns "
                "of tf.compat.v2.feature_column.shared_embeddings"
            )
        self._state_manager = self._manager(self)
        self._first_features: Mapping[Any, Any] = {}

    @contextlib.contextmanager
    def _weight_scope(self, column: FeatureColumn) -> Iterator[None]:
        with (
            variable_scope(self.name, partitioner=self._partitioner),
            variable_scope(scope_name(column.name)),
        ):
            yield

    def _build_for(self, inputs: Any) -> None:
        self._first_features = Cache(inputs).features
        try:
            super()._build_for(inputs)
        finally:
            self._first_features = {}

    def build(self, input_shape: Any = None) -> None:
        for column in self._feature_columns:
            with self._weight_scope(column):
                column._prepare(self._first_features, self._state_manager)
        self.built = True

    def _output_shape(self, input_shape: Any, kept: int) -> TensorShape:
        if isinstance(input_shape, Mapping):
            input_shape = next(iter(input_shape.values()))
        width = sum(column.variable_shape.num_elements() for column in self._feature_columns)
        return TensorShape([*TensorShape(input_shape).as_list()[:kept], width])

    def get_config(self) -> dict[str, Any]:
        own = {"feature_columns": self._feature_columns, "partitioner": self._partitioner}
        return {**super().get_config(), **serialize(own)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        columns = deserialize_feature_columns(config["feature_columns"], custom_objects)
        return cls(**{**config, "feature_columns": columns})


@export(f"{PRIVATE}.dense_features.DenseFeatures", v1=["keras.layers.DenseFeatures"])
@private()
class DenseFeatures(_Features):
    """The columns' values side by side, in the order of their names."""

    _kind = DenseColumn

    def __init__(
        self,
        feature_columns: Any,
        trainable: bool = True,
        name: str | None = None,
        partitioner: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(feature_columns, trainable, name, partitioner=partitioner, **kwargs)

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return self._output_shape(input_shape, 1)

    def call(
        self,
        features: Any,
        cols_to_output_tensors: dict[Any, Tensor] | None = None,
        training: Any = None,
    ) -> Tensor:
        cache, results = Cache(features), []
        for column in self._feature_columns:
            with name_scope(scope_name(column.name)):
                results.append(
                    flat_rows(column, column.get_dense_tensor(cache, self._state_manager))
                )
        if cols_to_output_tensors is not None:
            cols_to_output_tensors.update(zip(self._feature_columns, results, strict=True))
        expect_same_size(self._feature_columns, results)
        return concat(results, -1)


@export(f"{PRIVATE}.dense_features_v2.DenseFeatures", v2=["keras.layers.DenseFeatures"])
class DenseFeaturesV2(DenseFeatures):
    _manager = _NamedWeights

    @contextlib.contextmanager
    def _weight_scope(self, column: FeatureColumn) -> Iterator[None]:
        with name_scope(scope_name(column.name)):
            yield


# Layers and configs are named after the class.
DenseFeaturesV2.__name__ = DenseFeatures.__name__


@export(
    "keras.experimental.SequenceFeatures", f"{PRIVATE}.sequence_feature_column.SequenceFeatures"
)
@private()
class SequenceFeatures(_Features):
    """Gives the columns' steps side by side, and the length of each sequence."""

    _kind = SequenceDenseColumn

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return self._output_shape(input_shape, 2)

    def call(self, features: Any, training: Any = None) -> tuple[Tensor, Tensor]:
        cache, pairs = Cache(features), []
        for column in self._feature_columns:
            with name_scope(scope_name(column.name)):
                pairs.append(column.get_sequence_dense_tensor(cache, self._state_manager))
        return joined_sequences(self._feature_columns, pairs)
