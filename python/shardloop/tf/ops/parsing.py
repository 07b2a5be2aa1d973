"""Functions that parse Examples and SequenceExamples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    TensorShape,
    as_dtype,
    convert_to_tensor,
    dtypes,
    name_scope,
    nest,
    op,
)
from shardloop.tf.ops.arguments import optional_tensor
from shardloop.tf.ops.sparse import merge

_Parsed = dict[str, Any]


@export("io.FixedLenFeature", v1=["FixedLenFeature"])
class FixedLenFeature(NamedTuple):
    shape: Any
    dtype: Any
    default_value: Any = None


@export("io.FixedLenSequenceFeature", v1=["FixedLenSequenceFeature"])
class FixedLenSequenceFeature(NamedTuple):
    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


@export("io.VarLenFeature", v1=["VarLenFeature"])
class VarLenFeature(NamedTuple):
    dtype: Any


@export("io.SparseFeature", v1=["SparseFeature"])
class SparseFeature(NamedTuple):
    """A sparse tensor whose values are one feature, and whose coordinates are others."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


def _stored(features: Mapping[str, Any]) -> dict[str, Any]:
    """The features as the examples hold them: each SparseFeature gives way to its parts."""
    stored = {key: spec for key, spec in features.items() if not isinstance(spec, SparseFeature)}
    for spec in features.values():
        if not isinstance(spec, SparseFeature):
            continue
        parts = dict.fromkeys(nest.as_list(spec.index_key), VarLenFeature(dtypes.int64))
        for key, part in {**parts, spec.value_key: VarLenFeature(spec.dtype)}.items():
            if stored.setdefault(key, part) != part:
                raise ValueError(f"feature '{key}' is described both as {stored[key]} and {part}")
    return stored


def _rows(features: Mapping[str, Any] | None) -> list[Any]:
    """The features as the extension takes them."""
    rows: list[Any] = []
    for key, spec in (features or {}).items():
        if not isinstance(spec, (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature)):
            raise ValueError(f"feature '{key}' cannot be described by {spec!r} here")
        if spec.dtype is None or getattr(spec, "shape", ()) is None:
            raise ValueError(f"feature '{key}' lacks its type or shape: {spec}")
        dtype = as_dtype(spec.dtype)
        if isinstance(spec, VarLenFeature):
            rows.append((key, dtype, None, None, None))
            continue
        default = optional_tensor(spec.default_value, dtype, "default")
        sequence = bool(spec.allow_missing) if isinstance(spec, FixedLenSequenceFeature) else None
        rows.append((key, dtype, TensorShape(spec.shape), default, sequence))
    return rows


def _wrapped(parsed: _Parsed) -> _Parsed:
    return {k: SparseTensor(*v) if isinstance(v, list) else v for k, v in parsed.items()}


def _assembled(spec: SparseFeature, parsed: _Parsed) -> SparseTensor:
    ids = [parsed[key] for key in nest.as_list(spec.index_key)]
    return merge(ids, parsed[spec.value_key], spec.size, already_sorted=spec.already_sorted)


def _scalar(serialized: Any) -> Tensor:
    tensor = convert_to_tensor(serialized, name="serialized")
    if tensor.shape.rank is None:
        return op("EnsureShape", tensor, shape=TensorShape([]))
    if tensor.shape.rank != 0:
        raise ValueError(f"Input serialized must be a scalar, but has shape {tensor.shape}")
    return tensor


def _names(names: Any) -> Tensor | None:
    return optional_tensor(names, dtypes.string, "names")


@export(v2=["io.parse_example"])
def parse_example(
    serialized: Any, features: Any, example_names: Any = None, name: str | None = None
) -> _Parsed:
    if not features:
        raise ValueError(f"Argument `features` cannot be None or empty. Got {features}")
    serialized = convert_to_tensor(serialized, name="serialized")
    with serialized.graph.as_default():
        rows, names = _rows(_stored(features)), _names(example_names)
        parsed = _wrapped(_core.parse_example(serialized.graph, serialized, rows, names, name))
        assembled = {
            key: _assembled(spec, parsed)
            for key, spec in sorted(features.items())
            if isinstance(spec, SparseFeature)
        }
    return {key: value for key, value in parsed.items() if key in features} | assembled


@export(v1=["io.parse_example", "parse_example"])
def parse_example_v1(
    serialized: Any, features: Any, name: str | None = None, example_names: Any = None
) -> _Parsed:
    return parse_example(serialized, features, example_names, name)


@export(v2=["io.parse_single_example"])
def parse_single_example(
    serialized: Any, features: Any, example_names: Any = None, name: str | None = None
) -> _Parsed:
    with name_scope(name, "ParseSingleExample", [serialized, example_names]):
        return parse_example(_scalar(serialized), features, example_names, name)


@export(v1=["io.parse_single_example", "parse_single_example"])
def parse_single_example_v1(
    serialized: Any, features: Any, name: str | None = None, example_names: Any = None
) -> _Parsed:
    return parse_single_example(serialized, features, example_names, name)


@export("io.parse_sequence_example")
def parse_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[_Parsed, _Parsed, _Parsed]:
    """Gives the context, the lists, and the lengths of the dense lists."""
    serialized = convert_to_tensor(serialized, name="serialized")
    with serialized.graph.as_default():
        rows = _rows(context_features), _rows(sequence_features)
        context, lists, lengths = _core.parse_sequence_example(
            serialized.graph, serialized, *rows, _names(example_names), name
        )
        return _wrapped(context), _wrapped(lists), lengths


@export("io.parse_single_sequence_example", v1=["parse_single_sequence_example"])
def parse_single_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[_Parsed, _Parsed]:
    with name_scope(name, "ParseSingleSequenceExample", [serialized, example_name]):
        return parse_sequence_example(
            _scalar(serialized), context_features, sequence_features, example_name, name
        )[:2]
