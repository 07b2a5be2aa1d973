"""`arg_scope`: default arguments for some functions, within a block."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from shardloop.exports import export

F = TypeVar("F", bound=Callable[..., Any])
Defaults = dict[Any, dict[str, Any]]

_current: contextvars.ContextVar[Defaults] = contextvars.ContextVar("arg_scope")


@export("contrib.framework.current_arg_scope")
def current_arg_scope() -> Defaults:
    return _current.get({})


@export("contrib.framework.arg_scope_func_key")
def arg_scope_func_key(op: Any) -> str:
    """A function that wraps another with `functools.wraps` has the same key."""
    return getattr(op, "_key_op", str(op))


@export("contrib.framework.has_arg_scope")
def has_arg_scope(func: Any) -> bool:
    return hasattr(func, "_key_op")


@export("contrib.framework.arg_scoped_arguments")
def arg_scoped_arguments(func: Any) -> tuple[str, ...]:
    parameters = inspect.signature(func).parameters.values()
    return tuple(p.name for p in parameters if p.default is not p.empty)


@export("contrib.framework.add_arg_scope")
def add_arg_scope(func: F) -> F:
    key = arg_scope_func_key(func)

    @functools.wraps(func)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **{**current_arg_scope().get(key, {}), **kwargs})

    vars(with_defaults)["_key_op"] = key
    return cast(F, with_defaults)


@export("contrib.framework.arg_scope")
@contextlib.contextmanager
def arg_scope(list_ops_or_scope: Any, **kwargs: Any) -> Iterator[Defaults]:
    """Adds defaults for a list of functions, or puts in force just those that a scope gave."""
    if isinstance(list_ops_or_scope, dict):
        if kwargs:
            raise ValueError("an arg_scope that is entered again takes no further arguments")
        defaults = dict(list_ops_or_scope)
    elif isinstance(list_ops_or_scope, (list, tuple)):
        defaults = dict(current_arg_scope())
        for function in list_ops_or_scope:
            if not has_arg_scope(function):
                raise ValueError(f"{function!r} is not decorated with @add_arg_scope")
            key = arg_scope_func_key(function)
            defaults[key] = {**defaults.get(key, {}), **kwargs}
    else:
        raise TypeError(
            f"arg_scope takes a list of functions or a scope, not {list_ops_or_scope!r}"
        )
    token = _current.set(defaults)
    try:
        yield defaults
    finally:
        _current.reset(token)
