"""`tf.flags`, which is absl's registry with TensorFlow 1's leniencies."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from absl import flags

from shardloop.exports import export

# So that absl lists each flag under the program's module, not this one.
flags.disclaim_key_flags()

_OPERATORS = "setattr delattr getitem setitem contains iter len call dir str"
_OLD_KEYWORDS = {"flag_name": "name", "default_value": "default", "docstring": "help"}


class _ParsingFlags:
    """absl's FLAGS, except that reading a flag parses the command line if nothing has yet."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return type(flags.FLAGS)
        if name in flags.FLAGS and not flags.FLAGS.is_parsed():
            flags.FLAGS(sys.argv, known_only=True)
        return getattr(flags.FLAGS, name)


def _forward(method: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(flags.FLAGS, method)(*args, **kwargs)


for _name in _OPERATORS.split():
    setattr(_ParsingFlags, f"__{_name}__", _forward(f"__{_name}__"))


def _with_old_keywords(define: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(define)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        renamed = {_OLD_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        return define(*args, **renamed)

    return wrapper


_OURS: dict[str, Any] = {"FLAGS": _ParsingFlags()}
for _kind in ("string", "boolean", "bool", "float", "integer"):
    _OURS[f"DEFINE_{_kind}"] = _with_old_keywords(getattr(flags, f"DEFINE_{_kind}"))

for _name in flags.__all__:
    _item = _OURS[_name] if _name in _OURS else getattr(flags, _name)
    export(v1=[f"flags.{_name}", f"app.flags.{_name}"])(_item)
