"""The forms that layers take their arguments in."""

import operator
from collections.abc import Callable
from typing import Any

from shardloop import exports
from shardloop.tf.framework import (
    Tensor,
    Variable,
    convert_to_tensor,
    dtypes,
    get_static_value,
    initializers,
)
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.windows import Layout

_ACTIVATIONS = (
    "elu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
)
_INITIALIZERS = (
    *("zeros", "ones", "identity", "orthogonal"),
    *(
        "glorot_normal",
        "glorot_uniform",
        "he_normal",
        "he_uniform",
        "lecun_normal",
        "lecun_uniform",
    ),
)
# By name, these have Keras's narrower spread.
_NARROW: dict[str, Callable[[], Any]] = {
    "random_uniform": initializers.RandomUniformV2,
    "uniform": initializers.RandomUniformV2,
    "random_normal": initializers.RandomNormalV2,
    "normal": initializers.RandomNormalV2,
    "truncated_normal": lambda: initializers.TruncatedNormal(stddev=0.05),
}


def as_activation(given: Any) -> Any:
    """A function or None, given that or a name."""
    if given is None or given == "linear":
        return None
    if given in _ACTIVATIONS:
        return exports.find(1, f"nn.{given}")
    if not callable(given):
        kind = ValueError if isinstance(given, str) else TypeError
        raise kind(f"an activation must be a function or one of {_ACTIVATIONS}, not {given!r}")
    return given


def as_initializer(given: Any) -> Any:
    """What `get_variable` takes, given that or a name."""
    if not isinstance(given, str):
        return given
    if given in _NARROW:
        return _NARROW[given]()
    if given not in _INITIALIZERS:
        raise ValueError(
            f"there is no initialiser {given!r}; choose from {[*_INITIALIZERS, *_NARROW]}"
        )
    return exports.find(1, f"initializers.{given}")()


def as_layout(data_format: Any, rank: int) -> Layout:
    word = "channels_last" if data_format is None else str(data_format).lower()
    if word not in ("channels_last", "channels_first"):
        raise ValueError(
            f"data_format must be 'channels_last' or 'channels_first', not {data_format!r}"
        )
    return Layout(rank, word == "channels_first")


def as_sizes(given: Any, count: int, name: str) -> tuple[int, ...]:
    """`count` positive integers, given those or one for all."""
    try:
        sizes = tuple(map(operator.index, given if hasattr(given, "__len__") else [given] * count))
    except TypeError:
        sizes = ()
    if len(sizes) != count or min(sizes) < 1:
        raise ValueError(f"{name} must be a positive integer, or {count} of them, not {given!r}")
    return sizes


def as_training(given: Any) -> bool | Tensor:
    """Whether a layer trains: a bool if that is known now, and otherwise a scalar."""
    if given is None or isinstance(given, (bool, int)):
        return bool(given)
    flag = convert_to_tensor(given)
    known = get_static_value(flag)
    if known is not None:
        return bool(known)
    return cast(flag, dtypes.bool)


def as_weight(weight: Any) -> Any:
    """What C++ takes for a variable, or for the tensor that a custom getter gave in its place."""
    if weight is None:
        return None
    return weight.handle if isinstance(weight, Variable) else convert_to_tensor(weight)
