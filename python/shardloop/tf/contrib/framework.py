"""Making a model's variables, finding them by name, and giving them values."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.contrib.arg_scopes import add_arg_scope
from shardloop.tf.framework import GraphKeys, Operation, get_default_graph, nest, op
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.graph import get_collection
from shardloop.tf.framework.variable_scopes import VariableScope, get_variable, get_variable_scope
from shardloop.tf.framework.variables import (
    VariableAggregation,
    VariableSynchronization,
    create_variable,
)
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.train.checkpoints import load_checkpoint
from shardloop.tf.train.saver import Saver


@export("contrib.framework.variable")
@add_arg_scope
def variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
    caching_device: Any = None,
    device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: bool | None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """`get_variable`, unless `custom_getter` takes its place."""
    settings = {k: v for k, v in locals().items() if k not in ("name", "device", "custom_getter")}
    keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else collections
    settings["collections"] = list(dict.fromkeys(keys))
    getter: Any = get_variable
    if custom_getter is not None:
        getter = functools.partial(custom_getter, reuse=get_variable_scope().reuse)
    with get_default_graph().device(device or ""):
        return getter(name, **settings)


@export("contrib.framework.model_variable")
@add_arg_scope
def model_variable(
    name: str,
    shape: Any = None,
    dtype: Any = "float32",
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
    caching_device: Any = None,
    device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: bool | None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """A variable that also joins the MODEL_VARIABLES."""
    collections = [*(collections or []), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]
    return variable(**locals())


def _define_untrained(title: str, key: str) -> None:
    def make(
        initial_value: Any,
        validate_shape: bool = True,
        name: str | None = None,
        use_resource: bool | None = None,
    ) -> Any:
        return create_variable(
            initial_value, name=name, trainable=False, collections=[key], use_resource=use_resource
        )

    make.__name__ = make.__qualname__ = title
    export(f"contrib.framework.{title}")(make)


_define_untrained("local_variable", GraphKeys.LOCAL_VARIABLES)
_define_untrained("global_variable", GraphKeys.GLOBAL_VARIABLES)


def join_collections(var: Any, keys: Iterable[str]) -> None:
    for key in keys:
        members = var.graph.get_collection_ref(key)
        if not any(var is other for other in members):
            members.append(var)


@export("contrib.framework.add_model_variable")
def add_model_variable(var: Any) -> None:
    join_collections(var, [GraphKeys.MODEL_VARIABLES])


@export("contrib.framework.get_variables")
def get_variables(
    scope: Any = None, suffix: str | None = None, collection: str = GraphKeys.GLOBAL_VARIABLES
) -> list[Any]:
    """`scope` and `suffix` are regular expressions for the two ends of a name."""
    pattern = scope.name if isinstance(scope, VariableScope) else scope
    if suffix is not None:
        pattern = f"{pattern or ''}.*{suffix}{'' if ':' in suffix else ':'}"
    return get_collection(collection, pattern)


@export("contrib.framework.get_model_variables")
def get_model_variables(scope: Any = None, suffix: str | None = None) -> list[Any]:
    return get_variables(scope, suffix, GraphKeys.MODEL_VARIABLES)


@export("contrib.framework.get_local_variables")
def get_local_variables(scope: Any = None, suffix: str | None = None) -> list[Any]:
    return get_variables(scope, suffix, GraphKeys.LOCAL_VARIABLES)


@export("contrib.framework.get_trainable_variables")
def get_trainable_variables(scope: Any = None, suffix: str | None = None) -> list[Any]:
    return get_variables(scope, suffix, GraphKeys.TRAINABLE_VARIABLES)


@export("contrib.framework.get_variables_by_suffix")
def get_variables_by_suffix(suffix: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, suffix)


@export("contrib.framework.get_variables_by_name")
def get_variables_by_name(given_name: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, f"/{given_name}:|^{given_name}:")


@export("contrib.framework.get_unique_variable")
def get_unique_variable(var_op_name: str) -> Any:
    for candidate in get_variables():
        if candidate.op.name == var_op_name:
            return candidate
    raise ValueError(f"there is no variable named {var_op_name!r}")


@export("contrib.framework.get_variables_to_restore")
def get_variables_to_restore(include: Any = None, exclude: Any = None) -> list[Any]:
    def within(scopes: Any) -> list[Any]:
        if not isinstance(scopes, (list, tuple)):
            raise TypeError(f"include and exclude take lists of scopes, not {scopes!r}")
        return [var for scope in scopes for var in get_variables(scope)]

    unwanted = set(map(id, within([] if exclude is None else exclude)))
    return [v for v in within([None] if include is None else include) if id(v) not in unwanted]


@export("contrib.framework.filter_variables")
def filter_variables(
    var_list: Iterable[Any],
    include_patterns: Any = None,
    exclude_patterns: Any = None,
    reg_search: bool = True,
) -> list[Any]:
    def matches(var: Any, patterns: Any) -> bool:
        return any((re.search if reg_search else re.match)(text, var.name) for text in patterns)

    wanted = [""] if include_patterns is None else include_patterns
    return [v for v in var_list if matches(v, wanted) and not matches(v, exclude_patterns or ())]


@export("contrib.framework.get_variable_full_name")
def get_variable_full_name(var: Any) -> str:
    """For a part of a partitioned variable, the name of the whole."""
    name: str = var._save_slice_info.full_name if var._save_slice_info else var.op.name
    return name


def _assignment(pairs: Iterable[tuple[Any, Any]]) -> tuple[Operation, dict[Any, Any]]:
    feeds, writes = {}, []
    for var, value in pairs:
        name = f"placeholder/{var.op.name}"
        source = op("Placeholder", dtype=var.dtype.base_dtype, shape=var.shape, name=name)
        feeds[source] = value
        writes.append(var.assign(source))
    return group(writes), feeds


@export("contrib.framework.assign_from_values")
def assign_from_values(var_names_to_values: dict[str, Any]) -> tuple[Operation, dict[Any, Any]]:
    """An op, and the feeds to run it with."""
    found = [get_unique_variable(name.removesuffix(":0")) for name in var_names_to_values]
    pairs = zip(found, var_names_to_values.values(), strict=True)
    return _assignment((var, np.reshape(value, var.shape.as_list())) for var, value in pairs)


@export("contrib.framework.assign_from_values_fn")
def assign_from_values_fn(var_names_to_values: dict[str, Any]) -> Callable[[Any], Any]:
    assign, feeds = assign_from_values(var_names_to_values)
    return lambda session: session.run(assign, feeds)


def _by_stored_name(model_path: Any, var_list: Any, ignore_missing: bool) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    if isinstance(var_list, dict):
        named = {name: nest.as_list(parts) for name, parts in var_list.items()}
    else:
        for var in var_list:
            named.setdefault(get_variable_full_name(var), []).append(var)
    if ignore_missing:
        reader = load_checkpoint(model_path)
        for name in [name for name in named if not reader.has_tensor(name)]:
            get_logger().warning("%s has no variable %s", model_path, name)
            del named[name]
    return named


@export("contrib.framework.assign_from_checkpoint")
def assign_from_checkpoint(
    model_path: Any, var_list: Any, ignore_missing_vars: bool = False
) -> tuple[Operation, dict[Any, Any]]:
    """An op, and the feeds to run it with, which hold the checkpoint's values."""
    reader, pairs = load_checkpoint(model_path), []
    for name, variables in _by_stored_name(model_path, var_list, ignore_missing_vars).items():
        if not reader.has_tensor(name):
            raise ValueError(f"{model_path} has no variable {name}")
        whole = np.asarray(reader.get_tensor(name))
        for var in variables:
            value = whole
            if part := var._save_slice_info:
                spans = zip(part.var_offset, part.var_shape, strict=True)
                value = whole[tuple(slice(start, start + size) for start, size in spans)]
            if var.shape != value.shape:
                raise ValueError(f"{name} has shape {value.shape} in {model_path}, not {var.shape}")
            pairs.append((var, value))
    return _assignment(pairs)


@export("contrib.framework.assign_from_checkpoint_fn")
def assign_from_checkpoint_fn(
    model_path: Any,
    var_list: Any,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], None] | None:
    """A function that restores the variables in a session, or None if all are missing."""
    if not var_list:
        raise ValueError("var_list cannot be empty")
    named = _by_stored_name(model_path, var_list, ignore_missing_vars)
    if not named:
        return None
    single = {name: parts[0] if len(parts) == 1 else parts for name, parts in named.items()}
    saver = Saver(single, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path)
