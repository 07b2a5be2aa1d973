"""Random numbers. They follow TensorFlow's distributions, but not its sequences."""

import numbers
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    Tensor,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.ops.arguments import as_indices, as_seed

_STATELESS = "python.ops.stateless_random_ops"


def _is(value: Any, number: int) -> bool:
    return isinstance(value, numbers.Real) and value == number


def _rescaled(draws: Tensor, offset: Any, scale: Any, scope: str) -> Tensor:
    if not _is(scale, 1):
        draws = draws * convert_to_tensor(scale, draws.dtype, "scale")
    return op("AddV2", draws, convert_to_tensor(offset, draws.dtype, "offset"), name=scope)


def _between(draws: Tensor, minval: Any, maxval: Any, scope: str) -> Tensor:
    if _is(minval, 0) and (maxval is None or _is(maxval, 1)):
        return draws
    low = convert_to_tensor(minval, draws.dtype, "min")
    high = convert_to_tensor(1 if maxval is None else maxval, draws.dtype, "max")
    return _rescaled(draws, low, high - low, scope)


def _uniform_dtype(dtype: Any) -> DType:
    held = dtypes.held_dtype(dtype)
    if not held.is_floating and held not in (dtypes.int32, dtypes.int64):
        raise ValueError(f"'dtype' must be a floating type, int32 or int64, not {held.name}")
    return held


def _integer_bounds(minval: Any, maxval: Any, dtype: DType) -> tuple[Tensor, Tensor]:
    if minval is None or maxval is None:
        raise ValueError(f"random values of type {dtype.name} need 'minval' and 'maxval'")
    return convert_to_tensor(minval, dtype, "min"), convert_to_tensor(maxval, dtype, "max")


@export("random.uniform", v1=["random_uniform"])
def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    dtype, seed = _uniform_dtype(dtype), as_seed(seed)
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as scope:
        sizes = as_indices(shape, "shape")
        if dtype.is_integer:
            low, high = _integer_bounds(minval, maxval, dtype)
            return _core.random_integers(sizes.graph, sizes, low, high, seed, scope)
        draws = _core.random_uniform(sizes.graph, sizes, dtype, seed, "RandomUniform")
        return _between(draws, minval, maxval, scope)


@export("random.normal", v1=["random_normal"])
def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "random_normal", [shape, mean, stddev]) as scope:
        sizes = as_indices(shape, "shape")
        draws = _core.random_normal(
            sizes.graph, sizes, dtype, as_seed(seed), "RandomStandardNormal"
        )
        return _rescaled(draws, mean, stddev, scope)


@export("random.truncated_normal", v1=["truncated_normal"])
def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "truncated_normal", [shape, mean, stddev]) as scope:
        sizes = as_indices(shape, "shape")
        draws = _core.truncated_normal(sizes.graph, sizes, dtype, as_seed(seed), "TruncatedNormal")
        return _rescaled(draws, mean, stddev, scope)


@export("random.shuffle", v1=["random_shuffle"])
def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    with name_scope(name, "RandomShuffle", [value]) as scope:
        value = convert_to_tensor(value, name="value")
        return _core.random_shuffle(value.graph, value, as_seed(seed), scope)


def _multinomial(logits: Any, num_samples: Any, dtype: Any, seed: int | None) -> Tensor:
    logits = convert_to_tensor(logits, name="logits")
    count, dtype = convert_to_tensor(num_samples, name="num_samples"), dtype or dtypes.int64
    return _core.multinomial(logits.graph, logits, count, dtype, as_seed(seed), "Multinomial")


@export("random.categorical")
def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "categorical", [logits]):
        return _multinomial(logits, num_samples, dtype, seed)


@export(v1=["random.multinomial", "multinomial"])
def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    with name_scope(name, "multinomial", [logits]):
        return _multinomial(logits, num_samples, output_dtype, seed)


@export("random.stateless_uniform", f"{_STATELESS}.stateless_random_uniform")
def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    dtype = _uniform_dtype(dtype)
    with name_scope(name, "stateless_random_uniform", [shape, seed, minval, maxval]) as scope:
        if dtype.is_integer:
            bounds = _integer_bounds(minval, maxval, dtype)
            return op("StatelessRandomUniformInt", shape, seed, *bounds, name=scope)
        draws = op("StatelessRandomUniform", shape, seed, dtype=dtype)
        return _between(draws, minval, maxval, scope)


@export("random.stateless_normal", f"{_STATELESS}.stateless_random_normal")
def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "stateless_random_normal", [shape, seed, mean, stddev]) as scope:
        return _rescaled(op("StatelessRandomNormal", shape, seed, dtype=dtype), mean, stddev, scope)


@export("random.stateless_truncated_normal")
def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "stateless_truncated_normal", [shape, seed, mean, stddev]) as scope:
        draws = op("StatelessTruncatedNormal", shape, seed, dtype=dtype)
        return _rescaled(draws, mean, stddev, scope)


@export("random.stateless_categorical")
def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    with name_scope(name, "stateless_categorical", [logits, seed]):
        return op("StatelessMultinomial", logits, num_samples, seed, output_dtype=dtype)


@export(v1=["random.stateless_multinomial"])
def stateless_multinomial(
    logits: Any,
    num_samples: Any,
    seed: Any,
    output_dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    name = name or "stateless_multinomial"
    return stateless_categorical(logits, num_samples, seed, output_dtype, name)
