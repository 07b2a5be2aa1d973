"""The hosts of a larger system. `include/shardloop/hosts.h` has the rules."""

import ast
import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@functools.cache
def _join() -> bool:
    """Says whether there may be other hosts. If not, the extension need not be loaded yet."""
    if not {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK"} & os.environ.keys():
        return False
    from shardloop import _core

    # Python keeps a copy of the environment, which programs hand on to their children.
    os.environ.update(_core.join_hosts())
    return True


def host_count() -> int:
    """How many processes mpirun or srun started; 1 for a process by itself."""
    if not _join():
        return 1
    from shardloop import _core

    return _core.host_count()


def host_index() -> int:
    """This process's place among them, from 0."""
    if not _join():
        return 0
    from shardloop import _core

    return _core.host_index()


def on_first_host(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a function that all hosts call run on the first alone, while the others wait.

    All get its result, which must be a Python literal such as a string, or an error if it raises.
    """
    activity = f"calling {getattr(function, '__qualname__', 'a function')}"

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if host_count() == 1:
            return function(*args, **kwargs)
        from shardloop import _core

        def work() -> str:
            text = ascii(function(*args, **kwargs))
            try:
                ast.literal_eval(text)
            except (ValueError, SyntaxError):
                raise TypeError(f"only a literal can be sent to other hosts, not {text}") from None
            return text

        return cast("_Result", ast.literal_eval(_core.done_by_first_host(activity, work)))

    return call
