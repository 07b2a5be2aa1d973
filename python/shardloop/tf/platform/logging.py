"""`tf.logging`, which is Python's logger named "tensorflow"."""

import collections
import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from shardloop.caller import user_line
from shardloop.exports import export

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.FATAL,
}
_calls: collections.Counter[tuple[str, int]] = collections.Counter()


@export("get_logger", "python.platform.tf_logging.get_logger")
@functools.cache
def get_logger() -> logging.Logger:
    """It writes to stderr, unless the program has already set up logging."""
    logger = logging.getLogger("tensorflow")
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger


def _emit(level: int, msg: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    # The record names the line that called one of the functions below.
    get_logger().log(level, msg, *args, **{"stacklevel": 3, **kwargs})


@export(v1=["logging.log", "logging.vlog"])
def log(level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    _emit(level, msg, args, kwargs)


def log_from_core(level: int, message: bytes) -> None:
    """The sink of the C++ library's messages."""
    _emit(level, message.decode(errors="backslashreplace"), (), {})


def _at_level(level: int) -> Callable[..., None]:
    return lambda msg, *args, **kwargs: _emit(level, msg, args, kwargs)


for _name, _level in _LEVELS.items():
    export(v1=[f"logging.{_name}"])(_at_level(_level))
    if _name != "warning":
        export(v1=[f"logging.{_name.upper()}"])(_level)


@export(v1=["logging.log_if"])
def log_if(level: int, msg: Any, condition: Any, *args: Any) -> None:
    if condition:
        _emit(level, msg, args, {})


def _earlier_calls() -> int:
    line = user_line()
    _calls[line] += 1
    return _calls[line] - 1


@export(v1=["logging.log_every_n"])
def log_every_n(level: int, msg: Any, n: int, *args: Any) -> None:
    if _earlier_calls() % n == 0:
        _emit(level, msg, args, {})


@export(v1=["logging.log_first_n"])
def log_first_n(level: int, msg: Any, n: int, *args: Any) -> None:
    if _earlier_calls() < n:
        _emit(level, msg, args, {})


@export(v1=["logging.set_verbosity"])
def set_verbosity(v: int | str) -> None:
    get_logger().setLevel(v)


@export(v1=["logging.get_verbosity"])
def get_verbosity() -> int:
    return get_logger().getEffectiveLevel()


@export(v1=["logging.flush"])
def flush() -> None:
    for handler in get_logger().handlers:
        handler.flush()
