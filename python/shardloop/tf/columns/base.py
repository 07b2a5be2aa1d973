"""The kinds of column, and what holds their results and variables while a model is built."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from shardloop.exports import export, mirror
from shardloop.tf.framework import DType, SparseTensor, Tensor, TensorShape, as_dtype, dtypes, op
from shardloop.tf.framework.sparse_tensor import convert_to_tensor_or_sparse_tensor
from shardloop.tf.framework.variable_scopes import get_variable, get_variable_scope
from shardloop.tf.ops import shapes, sparse
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.layout import concat

T = TypeVar("T")

PRIVATE = "python.feature_column"
for _module in (
    "feature_column",
    "feature_column_lib",
    "feature_column_v2",
    "sequence_feature_column",
):
    mirror(f"{PRIVATE}.{_module}", "feature_column")


def private(*names: str) -> Callable[[T], T]:
    """Exports an object in the modules that TensorFlow defines it in: by default under its name."""

    def declare(item: Any) -> Any:
        modules = ("feature_column_v2", "feature_column_lib")
        return export(*(f"{PRIVATE}.{m}.{n}" for m in modules for n in names or [item.__name__]))(
            item
        )

    return declare


def _internal(item: T) -> T:
    return export(v2=[f"__internal__.feature_column.{item.__name__}"])(private()(item))  # type: ignore[attr-defined]


@_internal
class StateManager:
    """Keeps the variables and tables of columns. It makes variables with `get_variable`."""

    def __init__(self, trainable: bool = True, collections: list[str] | None = None) -> None:
        self.trainable, self.collections = trainable, collections
        self._held: dict[tuple[FeatureColumn, str], Any] = {}

    def whole_name(self, name: str) -> str:
        """What a variable would be called if it were made now."""
        return f"{get_variable_scope().name}/{name}".removeprefix("/")

    def _make(self, column: FeatureColumn, name: str, **settings: Any) -> Any:
        return get_variable(name, collections=self.collections, **settings)

    def create_variable(
        self,
        feature_column: FeatureColumn,
        name: str,
        shape: Any,
        dtype: Any = None,
        trainable: bool = True,
        use_resource: bool | None = None,
        initializer: Any = None,
    ) -> Any:
        if self.has_resource(feature_column, name):
            raise ValueError(f"column '{feature_column.name}' has made its '{name}' already")
        self._held[feature_column, name] = variable = self._make(
            feature_column,
            name,
            shape=shape,
            dtype=dtype,
            trainable=bool(self.trainable and trainable),
            use_resource=use_resource,
            initializer=initializer,
        )
        return variable

    def add_resource(self, feature_column: FeatureColumn, name: str, resource: Any) -> None:
        self._held[feature_column, name] = resource

    def has_resource(self, feature_column: FeatureColumn, name: str) -> bool:
        return (feature_column, name) in self._held

    def get_resource(self, feature_column: FeatureColumn, name: str) -> Any:
        if not self.has_resource(feature_column, name):
            raise ValueError(f"column '{feature_column.name}' has not made its '{name}' here")
        return self._held[feature_column, name]

    get_variable = get_resource


@export(f"{PRIVATE}.feature_column._LazyBuilder")
@_internal
class FeatureTransformationCache:
    """Gives a feature by its key, or what a column makes of its features. Each is made once."""

    def __init__(self, features: Any) -> None:
        if not isinstance(features, Mapping):
            raise ValueError(f"the features must be a dict, not {features!r}")
        self.features = features
        self._made: dict[Any, Any] = {}

    def get(self, key: Any, state_manager: StateManager | None = None, training: Any = None) -> Any:
        if key not in self._made:
            self._made[key] = self._make(key, state_manager or StateManager())
        return self._made[key]

    def _make(self, key: Any, state_manager: StateManager) -> Any:
        if key in self.features:
            return _with_two_axes(key, convert_to_tensor_or_sparse_tensor(self.features[key]))
        if isinstance(key, FeatureColumn):
            return key.transform_feature(self, state_manager)
        if not isinstance(key, str):
            raise TypeError(f"a feature's key must be a string or a column, not {key!r}")
        raise ValueError(f"Feature {key} is not in features dictionary: {list(self.features)}")


Cache = FeatureTransformationCache


def _with_two_axes(key: Any, x: Any) -> Any:
    """A vector has one value for each row."""
    rank = x.shape.rank
    if rank == 0:
        raise ValueError(f"feature '{key}' is a scalar, but needs a row for each example")
    if rank is not None and rank > 1:
        return x
    if rank == 1:
        return (sparse if isinstance(x, SparseTensor) else shapes).expand_dims(x, -1)
    added = op("Fill", [cast(op("Equal", shapes.rank(x), 1), dtypes.int32)], 1)
    sizes = concat([shapes.shape(x), added], 0)
    return (sparse if isinstance(x, SparseTensor) else shapes).reshape(x, sizes)


@export(f"{PRIVATE}.feature_column._FeatureColumn")
@_internal
class FeatureColumn:
    """A column never changes. Ours are dataclasses, whose fields have TensorFlow's names."""

    _is_v2_column = True

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def parents(self) -> list[Any]:
        """The columns, and keys of features, that it is made from."""
        raise NotImplementedError

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {key: x for parent in self.parents for key, x in parent.parse_example_spec.items()}

    def transform_feature(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        raise NotImplementedError

    def create_state(self, state_manager: StateManager) -> None:
        """Makes its variables."""

    def _prepare(self, features: Mapping[Any, Any], state_manager: StateManager) -> None:
        """The same, for a column whose variables depend on the form of its features."""
        self.create_state(state_manager)

    @property
    def _var_scope_name(self) -> str:
        return self.name

    def get_config(self) -> dict[str, Any]:
        from shardloop.tf.columns.serialization import config_of

        return config_of(self)

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Any = None, columns_by_name: Any = None
    ) -> Self:
        from shardloop.tf.columns.serialization import fields_from

        return cls(**fields_from(config, custom_objects))

    def _replace(self, **changes: Any) -> Any:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __deepcopy__(self, memo: Any) -> Self:
        # An Estimator copies its params, and columns that share a table must go on sharing it.
        return self

    def __lt__(self, other: object) -> bool:
        return str(self) < str(other)

    def __gt__(self, other: object) -> bool:
        return str(self) > str(other)


def _in_scope(column: FeatureColumn, inputs: Cache, collections: Any, trainable: Any) -> Any:
    manager = StateManager(trainable is None or trainable, collections)
    column._prepare(inputs.features, manager)
    return manager


@export(f"{PRIVATE}.feature_column._DenseColumn")
@_internal
class DenseColumn(FeatureColumn):
    @property
    def variable_shape(self) -> TensorShape:
        """That of one row."""
        raise NotImplementedError

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: StateManager) -> Tensor:
        return transformation_cache.get(self, state_manager)

    def _get_dense_tensor(
        self, inputs: Cache, weight_collections: Any = None, trainable: Any = None
    ) -> Tensor:
        """The same, with its variables in the current variable scope."""
        return self.get_dense_tensor(inputs, _in_scope(self, inputs, weight_collections, trainable))


class IdWeightPair(NamedTuple):
    id_tensor: SparseTensor
    weight_tensor: SparseTensor | None


@export(f"{PRIVATE}.feature_column._CategoricalColumn")
@private()
class CategoricalColumn(FeatureColumn):
    IdWeightPair = IdWeightPair

    @property
    def num_buckets(self) -> int:
        raise NotImplementedError

    _num_buckets = property(lambda self: self.num_buckets)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: StateManager) -> Any:
        return IdWeightPair(transformation_cache.get(self, state_manager), None)

    def _get_sparse_tensors(
        self, inputs: Cache, weight_collections: Any = None, trainable: Any = None
    ) -> Any:
        return self.get_sparse_tensors(inputs, StateManager())


class TensorSequenceLengthPair(NamedTuple):
    dense_tensor: Tensor
    sequence_length: Tensor


@_internal
class SequenceDenseColumn(FeatureColumn):
    TensorSequenceLengthPair = TensorSequenceLengthPair

    @property
    def variable_shape(self) -> TensorShape:
        """That of one step."""
        raise NotImplementedError

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: StateManager
    ) -> Any:
        raise NotImplementedError

    def _get_sequence_dense_tensor(
        self, inputs: Cache, weight_collections: Any = None, trainable: Any = None
    ) -> Any:
        manager = _in_scope(self, inputs, weight_collections, trainable)
        return self.get_sequence_dense_tensor(inputs, manager)


def scope_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.\-]", "_", name)


def checked_key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError(f"a feature's key must be a string, not {key!r}")
    return key


def number_type(key: str, dtype: Any) -> DType:
    if dtype is None or not (as_dtype(dtype).is_integer or as_dtype(dtype).is_floating):
        raise ValueError(f"feature '{key}' must hold numbers, not {dtype}")
    return as_dtype(dtype)


def sorted_columns(columns: Any, *kinds: type) -> list[Any]:
    """One column or any number of them, in the order of their names. Each is one of `kinds`."""
    if isinstance(columns, Mapping):
        raise ValueError("the feature columns must be a list or a set, not a dict")
    listed = [columns] if isinstance(columns, FeatureColumn) else list(columns)
    if not listed:
        raise ValueError("feature_columns must not be empty")
    by_name: dict[str, FeatureColumn] = {}
    for column in listed:
        if not isinstance(column, FeatureColumn):
            raise ValueError(f"{column!r} is not a feature column")
        if not isinstance(column, kinds):
            advice = "; put it in an embedding_column or an indicator_column"
            raise ValueError(
                f"column '{column.name}' is not a {' or '.join(kind.__name__ for kind in kinds)}"
                + advice * isinstance(column, CategoricalColumn)
            )
        if column.name in by_name:
            raise ValueError(
                f"two columns are named '{column.name}': {by_name[column.name]} and {column}; "
                "drop one, or give it a copy of the feature under another key"
            )
        by_name[column.name] = column
    return [by_name[name] for name in sorted(by_name)]


def flat_rows(column: Any, x: Tensor, kept: int = 1) -> Tensor:
    """The column's result with `kept` axes, and then one for all that a row or step holds."""
    sizes = shapes.shape(x)
    width = column.variable_shape.num_elements()
    return shapes.reshape(x, [*(sizes[axis] for axis in range(kept)), width])


def expect_same_size(columns: Iterable[Any], results: Iterable[Tensor], axis: int = 0) -> None:
    """As far as the results' sizes are known."""
    sizes = {
        c.name: x.shape[axis:][:1].num_elements() for c, x in zip(columns, results, strict=True)
    }
    if len(set(sizes.values()) - {None}) > 1:
        what = ("rows", "steps")[axis]
        raise ValueError(f"the columns must have equally many {what}, but have {sizes}")
