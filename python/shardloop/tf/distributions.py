"""`tf.distributions`: the four that policies and variational models use.

These classes hold and check the parameters. `src/ops/distributions.h` has the formulas.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import T, export
from shardloop.tf.framework import (
    DType,
    Tensor,
    TensorShape,
    as_dtype,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops.arguments import as_indices, as_seed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.debugging import assert_true
from shardloop.tf.ops.reductions import reduce_all


def _spellings(name: str) -> Callable[[T], T]:
    return export(v1=[f"distributions.{name}", f"contrib.distributions.{name}"])


@_spellings("Distribution")
class Distribution:
    """A batch of distributions of scalars. A subclass's `_mean` replaces `mean`, and so on."""

    event_shape = TensorShape([])
    _kind = ""
    _parameters: tuple[Tensor, Tensor]

    def __init__(self, dtype: DType, validate_args: bool, name: str) -> None:
        self.dtype, self.validate_args, self.name = as_dtype(dtype), validate_args, name

    def _checked(self, x: Tensor, holds: Callable[[Tensor], Tensor], demand: str) -> Tensor:
        if not self.validate_args:
            return x
        with control_dependencies([assert_true(reduce_all(holds(x)), [f"{self.name}: {demand}"])]):
            return op("Identity", x)

    def _event(self, value: Any) -> Tensor:
        return convert_to_tensor(value, self.dtype)

    def _formula(self, method: str, *args: Tensor, seed: int | None = None) -> Tensor:
        found = None
        if self._kind:
            values = [*self._parameters, *args]
            found = _core.ask_distribution(values[0].graph, self._kind, method, values, seed)
        if found is None:
            raise NotImplementedError(f"{type(self).__name__} has no {method}")
        return found

    def _call(self, method: str, name: str | None, *args: Any) -> Tensor:
        with name_scope(self.name), name_scope(name, method):
            if own := getattr(self, f"_{method}", None):
                return own(*args)
            return self._formula(method, *map(self._event, args))

    def _sample(self, sizes: Tensor, seed: int | None) -> Tensor:
        return cast(self._formula("sample", sizes, seed=as_seed(seed)), self.dtype)

    def _mode(self) -> Tensor:
        return cast(self._formula("mode"), self.dtype)

    def _kl_divergence(self, other: "Distribution") -> Tensor:
        return self._formula("kl_divergence", *other._parameters)

    @property
    def batch_shape(self) -> TensorShape:
        return self._formula("like_batch").shape

    def batch_shape_tensor(self, name: str | None = None) -> Tensor:
        return op("Shape", self._formula("like_batch"), name=name)

    def sample(self, sample_shape: Any = (), seed: int | None = None, name: Any = None) -> Tensor:
        sizes = op("Reshape", cast(as_indices(sample_shape), dtypes.int32), [-1])
        return self._call("sample", name, op("ConcatV2", sizes, self.batch_shape_tensor(), 0), seed)

    def log_prob(self, value: Any, name: str | None = None) -> Tensor:
        return self._call("log_prob", name, value)

    def prob(self, value: Any, name: str | None = None) -> Tensor:
        if hasattr(self, "_log_prob") and not hasattr(self, "_prob"):
            return op("Exp", self.log_prob(value), name=name)
        return self._call("prob", name, value)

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
        return self._call("stddev", name)

    def kl_divergence(self, other: "Distribution", name: str | None = None) -> Tensor:
        if not isinstance(other, Distribution) or other._kind != self._kind:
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
    _kind = "Normal"

    def __init__(
        self,
        loc: Any,
        scale: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Normal",
    ) -> None:
        self.loc, given = convert_pair(loc, scale)
        super().__init__(self.loc.dtype, validate_args, name)
        self.scale = self._checked(given, lambda x: x > 0, "scale must be positive")
        self._parameters = self.loc, self.scale


@_spellings("Uniform")
class Uniform(Distribution):
    _kind = "Uniform"

    def __init__(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Uniform",
    ) -> None:
        self.low, given = convert_pair(low, high)
        super().__init__(self.low.dtype, validate_args, name)
        self.high = self._checked(given, lambda x: self.low < x, "low must be below high")
        self._parameters = self.low, self.high

    def range(self, name: str | None = None) -> Tensor:
        return op("Sub", self.high, self.low, name=name)


class _Discrete(Distribution):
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
            self._parameters = self._from_logits(convert_to_tensor(logits))
        else:
            given, demand = convert_to_tensor(probs), "probs must be from 0 to 1"
            given = self._checked(given, lambda p: (p >= 0) & (p <= 1), demand)
            self._parameters = self._from_probs(given)
        self.logits, self.probs = self._parameters

    def _from_logits(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _from_probs(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


@_spellings("Bernoulli")
class Bernoulli(_Discrete):
    _kind = "Bernoulli"

    def _from_logits(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return logits, op("Sigmoid", logits)

    def _from_probs(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        return op("Log", probs) - op("Log1p", -probs), probs

    def _event(self, value: Any) -> Tensor:
        given = cast(value, self.logits.dtype)
        return self._checked(given, lambda x: op("Equal", x, x * x), "an event must be 0 or 1")


@_spellings("Categorical")
class Categorical(_Discrete):
    """The classes lie along the last axis."""

    _kind = "Categorical"

    def _from_logits(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return logits, op("Softmax", logits)

    def _from_probs(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        def add_up(p: Tensor) -> Tensor:
            return abs(op("Sum", p, -1) - 1) < 20 * np.finfo(p.dtype.as_numpy_dtype).eps

        probs = self._checked(probs, add_up, "probs must add up to 1")
        return op("Log", probs), probs

    def _event(self, value: Any) -> Tensor:
        def is_whole(x: Tensor) -> Tensor:
            return op("Equal", x, cast(cast(x, dtypes.int32), x.dtype))

        return self._checked(convert_to_tensor(value), is_whole, "a class must be a whole number")

    @property
    def event_size(self) -> Tensor:
        return op("Shape", self.logits)[-1]
