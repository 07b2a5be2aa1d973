"""Calling the functions that users give an estimator, with the arguments that they name."""

import inspect
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.estimator.paths import ROOT

_MODEL_FN_ARGS = {"features", "labels", "mode", "params", "config", "self"}


@export("python.util.function_utils.fn_args")
def fn_args(fn: Any) -> tuple[str, ...]:
    """Its named arguments, less those that `functools.partial` has bound."""
    bound = getattr(fn, "keywords", None) or {}
    return tuple(
        name
        for name, parameter in inspect.signature(fn).parameters.items()
        if name not in bound
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and not (parameter.kind is parameter.KEYWORD_ONLY and _is_optional(parameter))
    )


def _is_optional(parameter: inspect.Parameter) -> bool:
    """Binding one argument by name turns those after it into keywords, which still count."""
    return parameter.default is not parameter.empty and parameter.name not in _MODEL_FN_ARGS


def call_by_name(fn: Any, **offered: Any) -> Any:
    wanted = fn_args(fn)
    return fn(**{name: value for name, value in offered.items() if name in wanted})


def check_model_fn(model_fn: Any, params: Any) -> None:
    if model_fn is None:
        raise ValueError("model_fn must be provided to Estimator.")
    names = set(fn_args(model_fn))
    if "features" not in names:
        raise ValueError(f"model_fn ({model_fn}) must include features argument.")
    if params is not None and "params" not in names:
        raise ValueError(f"model_fn ({model_fn}) does not include params argument, but has params")
    if unknown := sorted(names - _MODEL_FN_ARGS):
        raise ValueError(f"model_fn ({model_fn}) has following not expected args: {unknown}")


def with_items(params: Any, items: dict[str, Any]) -> Any:
    """Adds to a dict, or to an object like HParams."""
    for key, value in items.items():
        if not hasattr(params, "set_hparam"):
            params[key] = value
        elif key in params:
            params.set_hparam(key, value)
        else:
            params.add_hparam(key, value)
    return params


def whole_number(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be int, got {type(value)}")
    return int(value)


@export(f"{ROOT}.tpu.util.check_positive_integer")
def check_positive_integer(value: Any, name: str) -> None:
    if (whole_number(value, name) or 0) <= 0:
        raise ValueError(f"{name} must be positive, got {value}")
