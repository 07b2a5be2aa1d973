"""Makes `import tensorflow` and its relatives resolve to the table of spellings."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from shardloop import exports
from shardloop.absences import advice, spelling
from shardloop.caller import user_line
from shardloop.exports import Package
from shardloop.hosts import host_count
from shardloop.settings import DEFAULT_CORES, MAX_CORES, TPU_ADDRESS, VERSIONS, settings

_ROOTS = ("tensorflow", *exports.ROOTS)


class _Absence:
    """The message for a name that we lack. It is made late, since `hasattr` never reads it."""

    def __init__(self, dialect: int, name: str) -> None:
        self._dialect = dialect
        self._name = name
        self._file, self._line = user_line()

    def __str__(self) -> str:
        where = f" ({os.path.basename(self._file)}:{self._line})" if self._line else ""
        absent = (self._dialect, self._name, settings.dialect)
        return f"Shardloop has no {spelling(*absent)}{where}: {advice(*absent)}"

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Namespace(ModuleType):
    """One of TensorFlow's modules. Its attributes are looked up when they are first used."""

    def __init__(self, package: Package) -> None:
        super().__init__(spelling(*package, settings.dialect, top="tensorflow"))
        self.__path__ = []
        self.__package = package

    def __getattr__(self, attribute: str) -> Any:
        dialect, path = self.__package
        if attribute == "__all__":
            return [name for name in exports.members(dialect, path) if not name.startswith("_")]
        name = f"{path}.{attribute}".lstrip(".")
        if name in exports.VERSION_NAMES[dialect]:
            return VERSIONS[settings.dialect]
        if attribute.startswith("__") and attribute not in ("__version__", "__internal__"):
            raise AttributeError(f"module '{self.__name__}' has no attribute '{attribute}'")
        try:
            found = exports.find(dialect, name)
        except KeyError:
            # With `name` set, Python adds no suggestion of its own.
            raise AttributeError(_Absence(dialect, name), name=attribute) from None
        found = _namespace(found) if isinstance(found, Package) else found
        setattr(self, attribute, found)
        return found

    def __dir__(self) -> list[str]:
        return sorted({*exports.members(*self.__package), *vars(self)} - {"_Namespace__package"})

    def __repr__(self) -> str:
        return f"<module '{self.__name__}' from Shardloop>"


_namespaces: dict[Package, Namespace] = {}


def _namespace(package: Package) -> Namespace:
    if package not in _namespaces:
        _namespaces[package] = Namespace(package)
    return _namespaces[package]


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _ROOTS:
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.loader_state = self._resolve(name)
        return spec

    def _resolve(self, name: str) -> ModuleType:
        if name == "tensorflow":
            return _namespace(Package(settings.dialect, ""))
        if name in _ROOTS:
            return _namespace(Package(1, name))
        parent, _, leaf = name.rpartition(".")
        try:
            found = getattr(sys.modules[parent], leaf)
        except AttributeError as error:
            # Without a `name`, the message also survives `from package import leaf`.
            raise ModuleNotFoundError(str(error)) from None
        if not isinstance(found, ModuleType):
            raise ModuleNotFoundError(f"{name} is not a module; write: from {parent} import {leaf}")
        return found

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return spec.loader_state

    def exec_module(self, module: ModuleType) -> None:
        pass


_finder = _Finder()


def install(tf: int = 1, cores: int = DEFAULT_CORES) -> None:
    """Makes `tensorflow` and `tensorlayer` resolve to Shardloop, in this process alone.

    `tf` is the dialect, 1 or 2, and `cores` each host's virtual TPU cores. Call it before
    importing TensorFlow; a later call changes the choices for imports and sessions after it.
    """
    if tf not in VERSIONS:
        raise ValueError(f"tf must be 1 or 2, not {tf!r}")
    if not isinstance(cores, int) or not 1 <= cores <= MAX_CORES:
        raise ValueError(f"cores must be a whole number from 1 to {MAX_CORES}, not {cores!r}")
    for root in _ROOTS:
        if root in sys.modules and not isinstance(sys.modules[root], Namespace):
            raise RuntimeError(
                f"the real {root} is already imported; call shardloop.install() before that "
                "(in a notebook, restart the kernel first)"
            )
    if tf != settings.dialect:
        for name in [name for name in sys.modules if name.partition(".")[0] in _ROOTS]:
            del sys.modules[name]
        settings.use_v2_behavior(tf == 2)
    settings.dialect, settings.cores = tf, cores * host_count()
    os.environ.setdefault("COLAB_TPU_ADDR", TPU_ADDRESS)
    os.environ.setdefault("TPU_NAME", f"grpc://{TPU_ADDRESS}")
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
