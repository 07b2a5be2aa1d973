"""The spellings that NumPy had in TensorFlow's day, and has since removed."""

import functools
import math
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# What NumPy says when it refuses a conversion that it used to make. No alias can bring these back.
_REFUSALS = (
    "only 0-dimensional arrays can be converted to Python scalars",
    "'numpy.bool' object cannot be interpreted as an integer",
)


def suggest_older_numpy(error: BaseException) -> None:
    if isinstance(error, TypeError) and str(error) in _REFUSALS:
        error.add_note("shardloop: this may need an older NumPy: pip install 'numpy<2.3'")


def _add_aliases(np: ModuleType) -> None:
    """Adds only what is absent: NumPy 2 has its own `bool` and `long`, which serve as types."""
    aliases: dict[str, Any] = {
        "int": int,
        "float": float,
        "complex": complex,
        "object": object,
        "str": str,
        "unicode": str,
        "bool8": np.bool_,
        "float_": np.float64,
        "complex_": np.complex128,
        "string_": np.bytes_,
        "unicode_": np.str_,
        **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
        **dict.fromkeys(["NaN", "NAN"], np.nan),
        "NINF": -np.inf,
        "product": np.prod,
        "cumproduct": np.cumprod,
        "alltrue": np.all,
        "sometrue": np.any,
        "round_": np.round,
        "trapz": np.trapezoid,
        "mat": np.asmatrix,
        "math": math,
        "in1d": lambda *args, **kwargs: np.isin(*args, **kwargs).ravel(),
        "asscalar": lambda array: array.item(),
    }
    for name, value in aliases.items():
        vars(np).setdefault(name, value)
    _accept_old_arguments(np)


def _accept_old_arguments(np: ModuleType) -> None:
    own_reshape, own_fromstring = np.reshape, np.fromstring

    @functools.wraps(own_reshape)
    def reshape(a: Any, *args: Any, **kwargs: Any) -> Any:
        sizes = [kwargs.pop("newshape")] if "newshape" in kwargs else []
        return own_reshape(a, *sizes, *args, **kwargs)

    @functools.wraps(own_fromstring)
    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return own_fromstring(string, dtype, count, sep=sep)
        data = string.encode() if isinstance(string, str) else string
        return np.frombuffer(data, dtype, count).copy()

    vars(np).update(reshape=reshape, fromstring=fromstring)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_aliases(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "numpy" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def restore_numpy_aliases() -> None:
    """Waits for the program's own import, before which it may set OMP_NUM_THREADS."""
    if "numpy" in sys.modules:
        _add_aliases(sys.modules["numpy"])
    else:
        sys.meta_path.insert(0, _Finder())
