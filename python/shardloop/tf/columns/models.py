"""TensorFlow 1's functions on lists of columns. Their variables are in variable scopes."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.columns.base import (
    PRIVATE,
    Cache,
    CategoricalColumn,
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
from shardloop.tf.columns.categorical import merged_axes
from shardloop.tf.columns.dense import bag_lookup
from shardloop.tf.framework import (
    GraphKeys,
    SparseTensor,
    Tensor,
    get_default_graph,
    name_scope,
    op,
)
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.initializers import Zeros
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.variable_scopes import get_variable, get_variable_scope, variable_scope
from shardloop.tf.ops.layout import concat


def _collections(given: Any) -> list[str]:
    keys = [*(given or ()), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]
    return list(dict.fromkeys(keys))


def _tensors(features: Any) -> list[Any]:
    return [x for x in features.values() if isinstance(x, (Tensor, SparseTensor))]


def _reserved(name: str) -> str:
    """A name for a scope that no other in the current one has."""
    with variable_scope(None, scope_name(name), auxiliary_name_scope=False) as scope:
        return scope.name.rpartition("/")[2]


def _own_scope(column: FeatureColumn) -> variable_scope:
    return variable_scope(None, scope_name(column._var_scope_name))


def _outer_scope(name: str, cache: Cache) -> variable_scope:
    return variable_scope(None, name, _tensors(cache.features))


def _variables_here() -> list[Any]:
    return get_variable_scope().global_variables()


@export(v1=["feature_column.input_layer"])
def input_layer(
    features: Any,
    feature_columns: Any,
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: dict[Any, Any] | None = None,
    cols_to_output_tensors: dict[Any, Tensor] | None = None,
) -> Tensor:
    """The columns' values side by side, in the order of their names."""
    columns, cache = sorted_columns(feature_columns, DenseColumn), Cache(features)
    collections, results = _collections(weight_collections), []
    with _outer_scope("input_layer", cache):
        for column in columns:
            with _own_scope(column):
                x = column._get_dense_tensor(cache, collections, trainable)
                results.append(flat_rows(column, x))
                if cols_to_vars is not None:
                    cols_to_vars[column] = _variables_here()
        if cols_to_output_tensors is not None:
            cols_to_output_tensors.update(zip(columns, results, strict=True))
        expect_same_size(columns, results)
        return concat(results, 1)


def joined_sequences(columns: list[Any], pairs: list[Any]) -> tuple[Tensor, Tensor]:
    """The columns' steps side by side, and the lengths that they must all have."""
    lengths = [pair.sequence_length for pair in pairs]
    expect_same_size(columns, lengths)
    common = _core.common_lengths(lengths[0].graph, lengths, [column.name for column in columns])
    # Unequal lengths are a better thing to be told than that the steps cannot be joined.
    with get_default_graph().control_dependencies([common] * (len(columns) > 1)):
        steps = [flat_rows(c, p.dense_tensor, 2) for c, p in zip(columns, pairs, strict=True)]
        expect_same_size(columns, steps, 1)
        return concat(steps, -1), common


@export("contrib.feature_column.sequence_input_layer")
def sequence_input_layer(
    features: Any, feature_columns: Any, weight_collections: Any = None, trainable: bool = True
) -> tuple[Tensor, Tensor]:
    columns, cache = sorted_columns(feature_columns, SequenceDenseColumn), Cache(features)
    collections, pairs = _collections(weight_collections), []
    with _outer_scope("sequence_input_layer", cache):
        for column in columns:
            with _own_scope(column):
                pairs.append(column._get_sequence_dense_tensor(cache, collections, trainable))
        return joined_sequences(columns, pairs)


@export(v1=["feature_column.linear_model"])
def linear_model(
    features: Any,
    feature_columns: Any,
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: dict[Any, Any] | None = None,
) -> Tensor:
    """A weighted sum of the columns' values and ids, plus a bias. The weights start at zero."""
    columns = sorted_columns(feature_columns, DenseColumn, CategoricalColumn)
    cache, collections = Cache(features), _collections(weight_collections)
    found = {} if cols_to_vars is None else cols_to_vars

    def zeros(name: str, *shape: Any) -> Any:
        return get_variable(
            name, shape, "float32", Zeros(), trainable=trainable, collections=collections
        )

    def term(column: Any) -> Tensor:
        if isinstance(column, CategoricalColumn):
            weights = zeros("weights", column.num_buckets, units)
            pair = merged_axes(column._get_sparse_tensors(cache, collections, trainable), 1)
            return bag_lookup(column, weights, pair, sparse_combiner, "weighted_sum")
        weights = zeros("weights", column.variable_shape.num_elements(), units)
        rows = flat_rows(column, column._get_dense_tensor(cache, collections, trainable))
        return op("MatMul", rows, weights, name="weighted_sum")

    # TensorFlow makes the columns' names unique beside the model's, not inside it. So a second
    # model has `linear_model_1/x_1/weights`.
    with graph_of(_tensors(features)).as_default():
        model = _reserved("linear_model")
        scoped = dict(sorted((_reserved(column._var_scope_name), column) for column in columns))
    with variable_scope(model, values=_tensors(features)):
        terms = []
        for name, column in scoped.items():
            with variable_scope(name):
                terms.append(term(column))
                found[column] = _variables_here()
        expect_same_size(scoped.values(), terms)
        bias = zeros("bias_weights", units)
        found["bias"] = list(bias) if isinstance(bias, PartitionedVariable) else [bias]
        total = op("AddN", *terms, name="weighted_sum_no_bias")
        return op("BiasAdd", total, bias, name="weighted_sum")


@private("make_parse_example_spec_v2")
@export("feature_column.make_parse_example_spec")
def make_parse_example_spec(feature_columns: Any) -> dict[str, Any]:
    """What `parse_example` needs to give the columns their features."""
    spec: dict[str, Any] = {}
    for column in feature_columns:
        if not isinstance(column, FeatureColumn):
            raise ValueError(f"{column!r} is not a feature column")
        for key, wanted in column.parse_example_spec.items():
            if spec.setdefault(key, wanted) != wanted:
                raise ValueError(f"feature '{key}' is described both as {spec[key]} and {wanted}")
    return spec


@export(f"{PRIVATE}.feature_column._transform_features")
@private("_transform_features_v2")
def transform_features(
    features: Any, feature_columns: Any, state_manager: StateManager | None = None
) -> dict[Any, Any]:
    cache = Cache(features)
    with name_scope(None, "transform_features", _tensors(features)):
        return {c: cache.get(c, state_manager) for c in sorted_columns(feature_columns, object)}
