"""`tf.distributions`: the four that policies and variational models use."""

import math
from collections.abc import Callable
from typing import Any

from shardloop.exports import T, export
from shardloop.tf.framework import (
    DType,
    Tensor,
    TensorLike,
    TensorShape,
    as_dtype,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.ops.arguments import as_indices
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.cross_entropies import sigmoid_cross_entropy, sparse_softmax_cross_entropy
from shardloop.tf.ops.debugging import assert_true
from shardloop.tf.ops.random import categorical, random_normal, random_uniform
from shardloop.tf.ops.shapes import broadcast_dynamic_shape, broadcast_static_shape


def _spellings(name: str) -> Callable[[T], T]:
    return export(v1=[f"distributions.{name}", f"contrib.distributions.{name}"])


def _pair(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """As tensors of one type."""
    dtype = next((x.dtype.base_dtype for x in (a, b) if isinstance(x, TensorLike)), None)
    first = convert_to_tensor(a, dtype)
    return first, convert_to_tensor(b, first.dtype)


@_spellings("Distribution")
class Distribution:
    """A batch of distributions of scalars."""

    event_shape = TensorShape([])

    def __init__(self, dtype: DType, validate_args: bool, name: str) -> None:
        self.dtype, self.validate_args, self.name = as_dtype(dtype), validate_args, name

    def _checked(self, x: Tensor, holds: Any, demand: str) -> Tensor:
        """`holds` builds the test."""
        if not self.validate_args:
            return x
        condition = op("All", op("Reshape", holds(), [-1]), 0)
        with control_dependencies([assert_true(condition, [f"{self.name}: {demand}"])]):
            return op("Identity", x)

    def _call(self, method: str, name: str | None, *args: Any) -> Tensor:
        if not hasattr(self, f"_{method}"):
            raise NotImplementedError(f"{type(self).__name__} has no {method}")
        with name_scope(self.name), name_scope(name, method):
            return getattr(self, f"_{method}")(*args)

    def _like_batch(self) -> Tensor:
        """Any tensor that has the batch's shape."""
        raise NotImplementedError

    def _spread(self, x: Tensor) -> Tensor:
        return x + op("ZerosLike", self._like_batch())

    @property
    def batch_shape(self) -> TensorShape:
        return self._like_batch().shape

    def batch_shape_tensor(self, name: str | None = None) -> Tensor:
        return op("Shape", self._like_batch(), name=name)

    def sample(self, sample_shape: Any = (), seed: int | None = None, name: Any = None) -> Tensor:
        sizes = op("Reshape", cast(as_indices(sample_shape), dtypes.int32), [-1])
        shape = op("ConcatV2", sizes, self.batch_shape_tensor(), 0)
        return self._call("sample", name, shape, seed)

    def log_prob(self, value: Any, name: str | None = None) -> Tensor:
        return self._call("log_prob", name, value)

    def prob(self, value: Any, name: str | None = None) -> Tensor:
        return op("Exp", self.log_prob(value), name=name)

    def cdf(self, value: Any, name: str | None = None) -> Tensor:
        return self._call("cdf", name, value)

    def entropy(self, name: str | None = None) -> Tensor:
        return self._call("entropy", name)

    def mean(self, name: str | None = None) -> Tensor:
        return self._call("mean", name)

    def mode(self, name: str | None = None) -> Tensor:
        return self._call("mode", name)

    def variance(self, name: str | None = None) -> Tensor:
        return self._call("variance", name)

    def stddev(self, name: str | None = None) -> Tensor:
        return op("Sqrt", self.variance(), name=name)

    def kl_divergence(self, other: "Distribution", name: str | None = None) -> Tensor:
        if not isinstance(other, type(self)):
            kinds = f"{type(self).__name__} and {type(other).__name__}"
            raise NotImplementedError(f"No KL divergence is known between {kinds}")
        return self._call("kl_divergence", name, other)

    def cross_entropy(self, other: "Distribution", name: str | None = None) -> Tensor:
        return op("AddV2", self.entropy(), self.kl_divergence(other), name=name)


@_spellings("kl_divergence")
def kl_divergence(
    distribution_a: Distribution,
    distribution_b: Distribution,
    allow_nan_stats: bool = True,
    name: str | None = None,
) -> Tensor:
    found = distribution_a.kl_divergence(distribution_b, name)
    return found if allow_nan_stats else op("CheckNumerics", found, message="KL divergence")


@_spellings("Normal")
class Normal(Distribution):
    _HALF_LOG_TAU = 0.5 * math.log(math.tau)

    def __init__(
        self,
        loc: Any,
        scale: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Normal",
    ) -> None:
        self.loc, given = _pair(loc, scale)
        super().__init__(self.loc.dtype, validate_args, name)
        self.scale = self._checked(given, lambda: given > 0, "scale must be positive")

    def _like_batch(self) -> Tensor:
        return self.loc + self.scale

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        return random_normal(shape, dtype=self.dtype, seed=seed) * self.scale + self.loc

    def _standardized(self, value: Any) -> Tensor:
        return (convert_to_tensor(value, self.dtype) - self.loc) / self.scale

    def _log_prob(self, value: Any) -> Tensor:
        squares = op("Square", self._standardized(value))
        return -0.5 * squares - (self._HALF_LOG_TAU + op("Log", self.scale))

    def _cdf(self, value: Any) -> Tensor:
        return 0.5 * op("Erfc", self._standardized(value) * -math.sqrt(0.5))

    def _entropy(self) -> Tensor:
        return self._spread(0.5 + self._HALF_LOG_TAU + op("Log", self.scale))

    def _mean(self) -> Tensor:
        return self._spread(self.loc)

    _mode = _mean

    def _variance(self) -> Tensor:
        return self._spread(op("Square", self.scale))

    def _kl_divergence(self, other: "Normal") -> Tensor:
        ratio = op("Square", self.scale / other.scale)
        return 0.5 * (op("Square", other._standardized(self.loc)) + ratio - 1 - op("Log", ratio))


@_spellings("Uniform")
class Uniform(Distribution):
    def __init__(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Uniform",
    ) -> None:
        self.low, given = _pair(low, high)
        super().__init__(self.low.dtype, validate_args, name)
        self.high = self._checked(given, lambda: self.low < given, "low must be below high")

    def range(self, name: str | None = None) -> Tensor:
        return op("Sub", self.high, self.low, name=name)

    def _like_batch(self) -> Tensor:
        return self.range()

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        return self.low + self.range() * random_uniform(shape, dtype=self.dtype, seed=seed)

    def prob(self, value: Any, name: str | None = None) -> Tensor:
        x = convert_to_tensor(value, self.dtype)
        inside = cast((self.low <= x) & (x < self.high), self.dtype)
        return op("SelectV2", op("IsNan", x), x, inside / self.range(), name=name)

    def _log_prob(self, value: Any) -> Tensor:
        return op("Log", self.prob(value))

    def _cdf(self, value: Any) -> Tensor:
        share = (convert_to_tensor(value, self.dtype) - self.low) / self.range()
        return op("ClipByValue", share, 0, 1)

    def _entropy(self) -> Tensor:
        return op("Log", self.range())

    def _mean(self) -> Tensor:
        return (self.low + self.high) / 2

    def _variance(self) -> Tensor:
        return op("Square", self.range()) / 12


class _Discrete(Distribution):
    logits: Tensor
    probs: Tensor

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str | None = None,
    ) -> None:
        if (logits is None) == (probs is None):
            raise ValueError("Must pass probs or logits, but not both.")
        super().__init__(dtype, validate_args, name or type(self).__name__)
        if probs is None:
            self.logits = convert_to_tensor(logits)
            self.probs = self._to_probs(self.logits)
        else:
            given = convert_to_tensor(probs)
            self.probs = self._checked(
                given, lambda: (given >= 0) & (given <= 1), "probs must be from 0 to 1"
            )
            self.logits = self._to_logits(self.probs)

    def _to_probs(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def _to_logits(self, probs: Tensor) -> Tensor:
        raise NotImplementedError


@_spellings("Bernoulli")
class Bernoulli(_Discrete):
    def _to_probs(self, logits: Tensor) -> Tensor:
        return op("Sigmoid", logits)

    def _to_logits(self, probs: Tensor) -> Tensor:
        return op("Log", probs) - op("Log1p", -probs)

    def _like_batch(self) -> Tensor:
        return self.logits

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        draws = random_uniform(shape, dtype=self.probs.dtype, seed=seed)
        return cast(draws < self.probs, self.dtype)

    def _log_prob(self, value: Any) -> Tensor:
        labels = self._spread(cast(value, self.logits.dtype))
        return -sigmoid_cross_entropy(labels=labels, logits=self.logits + op("ZerosLike", labels))

    def _entropy(self) -> Tensor:
        return -self._log_prob(self.probs)

    def _mean(self) -> Tensor:
        return self.probs

    def _mode(self) -> Tensor:
        return cast(self.probs > 0.5, self.dtype)

    def _variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _kl_divergence(self, other: "Bernoulli") -> Tensor:
        return self._log_prob(self.probs) - other._log_prob(self.probs)


@_spellings("Categorical")
class Categorical(_Discrete):
    """The classes lie along the last axis."""

    def _to_probs(self, logits: Tensor) -> Tensor:
        return op("Softmax", logits)

    def _to_logits(self, probs: Tensor) -> Tensor:
        return op("Log", probs)

    def _like_batch(self) -> Tensor:
        return self.logits[..., 0]

    @property
    def event_size(self) -> Tensor:
        return op("Shape", self.logits)[-1]

    def _logits_for(self, shape: Tensor) -> Tensor:
        return op("BroadcastTo", self.logits, op("ConcatV2", shape, [self.event_size], 0))

    def _sample(self, shape: Tensor, seed: int | None) -> Tensor:
        rows = op("Reshape", self._logits_for(shape), [-1, self.event_size])
        return cast(op("Reshape", categorical(rows, 1, seed=seed), shape), self.dtype)

    def _log_prob(self, value: Any) -> Tensor:
        labels = cast(value, dtypes.int32)
        known = broadcast_static_shape(labels.shape, self.batch_shape)
        shape = broadcast_dynamic_shape(op("Shape", labels), self.batch_shape_tensor())
        labels, logits = op("BroadcastTo", labels, shape), self._logits_for(shape)
        found = -sparse_softmax_cross_entropy(labels=labels, logits=logits)
        found.set_shape(known)
        return found

    def _expectation(self, values: Tensor) -> Tensor:
        return op("Sum", op("Softmax", self.logits) * values, -1)

    def _entropy(self) -> Tensor:
        return -self._expectation(op("LogSoftmax", self.logits))

    def _mode(self) -> Tensor:
        return cast(op("ArgMax", self.logits, -1), self.dtype)

    def _kl_divergence(self, other: "Categorical") -> Tensor:
        return self._expectation(op("LogSoftmax", self.logits) - op("LogSoftmax", other.logits))
