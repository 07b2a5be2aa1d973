"""A TPUEstimator's embedding tables: see `train/estimator/tables.h`."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.columns import tpu as tpu_columns
from shardloop.tf.columns.dense import Embedded
from shardloop.tf.columns.numeric import NumericColumn
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    Variable,
    convert_to_tensor,
    dtypes,
    get_default_graph,
    initializers,
    op,
)
from shardloop.tf.framework.partitions import fixed_size_partitioner
from shardloop.tf.framework.variable_scopes import get_variable
from shardloop.tf.ops import shapes, sparse
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.layout import stack
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.tpu import embedding
from shardloop.tf.tpu.embedding import FeatureConfig, TableConfig

_MODULE = f"{ROOT}.tpu._tpu_estimator_embedding"
mirror(_MODULE, embedding.MODULE)

_TABLE_PREFIX = "tbl_"
_Configs = tuple[dict[str, TableConfig], dict[str, FeatureConfig]]


@export(f"{_MODULE}.get_configs_from_feature_columns")
def configs_of_columns(feature_columns: Any) -> _Configs:
    tables: dict[str, TableConfig] = {}
    features: dict[str, FeatureConfig] = {}
    for column in feature_columns:
        if not isinstance(column, tpu_columns.TPUColumn):
            raise TypeError(
                f"Unsupported feature column {type(column).__name__}: on replicas, an "
                "EmbeddingConfigSpec takes only the columns of tf.tpu.experimental"
            )
        key, table = column.get_feature_key_name(), _TABLE_PREFIX + column.get_embedding_var_name()
        if key in features:
            raise ValueError(
                f"feature '{key}' is used with multiple embeddings and this is not supported. "
                "Give each its own copy of the feature, under another key"
            )
        features[key] = FeatureConfig(
            table, column.get_max_sequence_length(), column.get_weight_key_name()
        )
        rows, width = column.get_embedding_table_size()
        tables[table] = TableConfig(
            int(rows),
            int(width),
            column.get_initializer(),
            column.get_combiner(),
            learning_rate_fn=column.get_learning_rate_fn(),
        )
    return tables, features


def _check_configs(tables: dict[str, Any], features: dict[str, Any]) -> None:
    for configs, kind in ((tables, TableConfig), (features, FeatureConfig)):
        for name, config in configs.items():
            if not isinstance(config, kind):
                raise TypeError(f"the config of '{name}' must be a {kind.__name__}, not {config!r}")
    for name, config in features.items():
        if config.table_id not in tables:
            raise ValueError(f"feature '{name}' has table '{config.table_id}', which has no config")


def _is_padded(column: Any) -> bool:
    return isinstance(column, tpu_columns.TPUColumn) and not column.is_sharded


_SpecFields = namedtuple(
    "_SpecFields",
    "feature_columns tensor_core_feature_columns optimization_parameters clipping_limit "
    "pipeline_execution_with_tensor_core experimental_gradient_multiplier_fn "
    "feature_to_config_dict table_to_config_dict partition_strategy profile_data_directory",
)


@export(
    f"{_MODULE}.EmbeddingConfigSpec",
    "contrib.tpu.EmbeddingConfigSpec",
    v1=["estimator.tpu.experimental.EmbeddingConfigSpec"],
)
class EmbeddingConfigSpec(_SpecFields):
    """A step always sees the updates of the one before, also where pipelining lets it miss them."""

    def __new__(
        cls,
        feature_columns: Any = None,
        optimization_parameters: Any = None,
        clipping_limit: Any = None,
        pipeline_execution_with_tensor_core: bool = False,
        experimental_gradient_multiplier_fn: Any = None,
        feature_to_config_dict: Any = None,
        table_to_config_dict: Any = None,
        partition_strategy: str = "div",
        profile_data_directory: Any = None,
    ) -> Self:
        if bool(feature_columns) == bool(feature_to_config_dict and table_to_config_dict):
            raise ValueError(
                "Exactly one of `feature_columns` and the pair `feature_to_config_dict` and "
                "`table_to_config_dict` is needed"
            )
        if partition_strategy not in ("div", "mod"):
            raise ValueError(
                f'Invalid partition_strategy {partition_strategy}. Must be one of "mod" or "div".'
            )
        if clipping_limit is not None:
            get_logger().warning(
                "clipping_limit has no effect, here as in TensorFlow; give the optimisation "
                "parameters clip_weight_min and clip_weight_max"
            )
        sharded = padded = None
        if feature_columns:
            for column in feature_columns:
                if not isinstance(column, (Embedded, NumericColumn)):
                    raise TypeError(f"feature_columns must be embedding columns, not {column!r}")
            sharded = [column for column in feature_columns if not _is_padded(column)]
            padded = [column for column in feature_columns if _is_padded(column)]
        else:
            _check_configs(table_to_config_dict, feature_to_config_dict)
        if feature_columns or optimization_parameters is not None:
            embedding.check_parameters(optimization_parameters)
        return super().__new__(
            cls,
            sharded,
            padded,
            optimization_parameters,
            clipping_limit,
            pipeline_execution_with_tensor_core,
            experimental_gradient_multiplier_fn,
            feature_to_config_dict,
            table_to_config_dict,
            partition_strategy,
            profile_data_directory,
        )


def _schedule(function: Any) -> Callable[[Tensor], Tensor] | None:
    return None if function is None else lambda step: convert_to_tensor(function(step))


def _take_ids(features: dict[str, Any], key: str, zero_is_an_id: bool) -> SparseTensor:
    """As in TensorFlow, a dense matrix of ids that are to be combined is padded with zeros."""
    if key not in features:
        raise ValueError(f"the embedded feature '{key}' is not among {list(features)}")
    ids = features.pop(key)
    ids = ids if isinstance(ids, SparseTensor) else convert_to_tensor(ids)
    if not ids.dtype.is_integer:
        raise ValueError(
            f"feature '{key}' is {ids.dtype.name}, and ids must be integers. SparseTensor with "
            "string as values are not supported. Turn them into ids in input_fn"
        )
    if not isinstance(ids, SparseTensor):
        every = zero_is_an_id or ids.shape.rank == 1
        places = op("Where", op("OnesLike", ids) if every else ids)
        ids = SparseTensor(places, op("GatherNd", ids, places), shapes.shape(ids, dtypes.int64))
    if ids.dtype in (dtypes.int32, dtypes.int64):
        return ids
    return ids.with_values(cast(ids.values, dtypes.int64))


def _take_weights(features: dict[str, Any], key: str) -> Tensor:
    if key not in features:
        raise ValueError(
            f"there are no weights '{key}'. Please check if the weights are present in feature "
            "dict. Also note weight-sharing among weighted_categorical_column is not supported on "
            "TPU."
        )
    weights = features.pop(key)
    if not isinstance(weights, SparseTensor):
        raise ValueError(f"Dense weights are not supported on TPU; make '{key}' a SparseTensor")
    return weights.values


def _pad(features: dict[str, Any], column: Any, batch: int | None) -> None:
    """Gives the feature a static shape, for a table that is an ordinary variable."""
    key, width = column.get_feature_key_name(), column.tensor_core_shape[1]
    mask_key = key + tpu_columns.MASK_SUFFIX
    if mask_key in features:
        raise ValueError(f"the mask of '{key}' needs the key '{mask_key}', which is taken")
    ids = _take_ids(features, key, zero_is_an_id=False)
    sizes = stack([ids.dense_shape[0], width])
    ids = sparse.slice_(ids, [0, 0], sizes)
    for name, values in ((key, ids.values), (mask_key, convert_to_tensor(1.0))):
        zero = convert_to_tensor(0, values.dtype)
        dense = op("SparseToDense", ids.indices, sizes, values, zero, validate_indices=False)
        dense.set_shape([batch, width])
        features[name] = dense


class ShardedTables:
    """Python's part in one call on replicas: the features' dict, and the variables' names."""

    def __init__(self, spec: EmbeddingConfigSpec) -> None:
        self._spec = spec
        tables, features = spec.table_to_config_dict, spec.feature_to_config_dict
        if spec.feature_columns is not None:
            tables, features = configs_of_columns(spec.feature_columns)
        self._tables: dict[str, TableConfig] = dict(sorted(tables.items()))
        self._features: dict[str, FeatureConfig] = dict(sorted(features.items()))

    def add_to(self, options: _core.EstimatorOptions, training: bool) -> None:
        tables = []
        for name, table in self._tables.items():
            parameters = table.optimization_parameters or self._spec.optimization_parameters
            if not training:
                parameters = embedding.StochasticGradientDescentParameters(0.0)
            if parameters is None:
                raise ValueError(f"table '{name}' needs optimization_parameters to be trained")
            update = parameters._update(table.learning_rate, _schedule(table.learning_rate_fn))
            combiner = embedding.COMBINERS.index(table.combiner or "sum")
            tables.append((name, table.vocabulary_size, table.dimension, combiner, update))
        features = [
            (key, feature.table_id, feature.max_sequence_length, feature.weight_key is not None)
            for key, feature in self._features.items()
        ]
        multiplier = _schedule(self._spec.experimental_gradient_multiplier_fn)
        _core.set_embeddings(options, tables, features, multiplier)

    def take_ids(self, features: Any, batch: int | None) -> tuple[dict[str, Any], list[Tensor]]:
        """The other features, and the values that end a batch. Its size may be unknown."""
        if not isinstance(features, dict):
            raise ValueError(f"with embeddings, the features must be a dict, not {features!r}")
        features, flat = features.copy(), []
        for key, feature in self._features.items():
            if feature.weight_key is not None and not isinstance(features.get(key), SparseTensor):
                raise ValueError(f"feature '{key}' has weights, so it must be a SparseTensor")
            ids = _take_ids(features, key, self._tables[feature.table_id].combiner is None)
            flat += [ids.indices, ids.values, ids.dense_shape]
            if feature.weight_key is not None:
                flat.append(_take_weights(features, feature.weight_key))
        for column in self._spec.tensor_core_feature_columns or ():
            _pad(features, column, batch)
        return features, flat

    def give_activations(self, features: dict[str, Any], flat: list[Tensor]) -> None:
        for key, activations, lengths in zip(self._features, flat[::2], flat[1::2], strict=True):
            features[key] = activations
            if self._features[key].max_sequence_length:
                features[tpu_columns.sequence_length_key(key)] = lengths

    def variable(self, table: str, suffix: str, initial: float) -> Variable:
        """In a single part, as TensorFlow makes it for one host."""
        name: str | None = table
        if self._spec.feature_columns is not None:
            known = tpu_columns.variable_names(get_default_graph())
            name = known.get(table.removeprefix(_TABLE_PREFIX))
        if name is None:
            raise RuntimeError(
                f"model_fn did not use the column of table '{table}', which gives the table its "
                "name; pass the column to DenseFeatures, SequenceFeatures or input_layer"
            )
        config = self._tables[table]
        whole = get_variable(
            name + suffix,
            [config.vocabulary_size, config.dimension],
            dtypes.float32,
            initializers.Constant(initial) if suffix else config.initializer,
            trainable=False,
            partitioner=fixed_size_partitioner(1),
            use_resource=True,
        )
        part: Variable = next(iter(whole))
        return part
