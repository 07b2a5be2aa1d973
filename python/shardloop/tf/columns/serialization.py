"""Columns as the dicts of Keras's configs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from shardloop import exports
from shardloop.exports import export
from shardloop.tf.columns.base import PRIVATE, FeatureColumn, private
from shardloop.tf.framework import as_dtype
from shardloop.tf.keras import serialization as keras

_COLUMN_FIELDS = ("source_column", "categorical_column")


def config_of(column: Any) -> dict[str, Any]:
    shared = hasattr(column, "shared_embedding_column_creator")
    if shared or not hasattr(column, "__dataclass_fields__"):
        raise NotImplementedError(f"column '{column.name}' has no config")
    return {f.name: keras.serialize(getattr(column, f.name)) for f in dataclasses.fields(column)}


def _frozen(value: Any) -> Any:
    """JSON turns tuples into lists."""
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _function(config: Any) -> Any:
    # Only TensorFlow 1's initialisers have a type, and Keras's of the same names take none.
    if isinstance(config, Mapping) and "dtype" in config.get("config", ()):
        try:
            kind = exports.find(1, f"python.ops.init_ops.{config['class_name']}")
        except KeyError:
            pass
        else:
            return kind.from_config(config["config"])
    return keras.deserialize("initializers", config)


def fields_from(config: Mapping[str, Any], custom_objects: Any) -> dict[str, Any]:
    readers: dict[str, Any] = {
        **dict.fromkeys(_COLUMN_FIELDS, deserialize_feature_column),
        **dict.fromkeys(("initializer", "normalizer_fn", "learning_rate_fn"), _function),
        "keys": lambda keys: tuple(map(deserialize_feature_column, keys)),
        "dtype": as_dtype,
    }
    with keras.custom_object_scope(custom_objects):
        return {key: readers.get(key, _frozen)(value) for key, value in config.items()}


def _spelled(function: Any) -> Any:
    name = function.__name__
    public = export(f"{PRIVATE}.serialization.{name}", v2=[f"__internal__.feature_column.{name}"])
    return public(private()(function))


@_spelled
def serialize_feature_column(fc: Any) -> Any:
    if not isinstance(fc, (str, FeatureColumn)):
        raise ValueError(f"{fc!r} is not a feature column")
    return keras.serialize(fc)


@_spelled
def deserialize_feature_column(
    config: Any, custom_objects: Any = None, columns_by_name: Any = None
) -> Any:
    """Columns are compared by value, so two that are made from one config are the same."""
    if isinstance(config, str):
        return config
    name = config["class_name"]
    kind = {**keras.get_custom_objects(), **(custom_objects or {})}.get(name)
    try:
        kind = kind or exports.find(1, f"{PRIVATE}.feature_column_lib.{name}")
    except KeyError:
        kind = None
    if not (isinstance(kind, type) and issubclass(kind, FeatureColumn)):
        raise ValueError(f"Unknown feature column {name!r}; list your own in custom_objects")
    return kind.from_config(config["config"], custom_objects, columns_by_name)


@_spelled
def serialize_feature_columns(feature_columns: Any) -> list[Any]:
    return [serialize_feature_column(column) for column in feature_columns]


@_spelled
def deserialize_feature_columns(configs: Any, custom_objects: Any = None) -> list[Any]:
    return [deserialize_feature_column(config, custom_objects) for config in configs]
