"""The table of TensorFlow's spellings.

A name is a dotted path below `tensorflow`, such as "nn.relu", or one that starts with another of
the `ROOTS`. Modules under `shardloop.tf` declare their names as they are imported, and a look-up
imports them, likeliest first, until the name turns up.
"""

import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

ROOTS = ("tensorlayer", "tensorflow_estimator")
# By dialect. Their value follows the process's dialect, so the importer answers for them.
VERSION_NAMES = {
    1: ("__version__", "version.VERSION", "VERSION"),
    2: ("__version__", "version.VERSION"),
}
# Paths that mean the same in both dialects, and those that only TensorFlow 1 has.
_UNVERSIONED = ("python", "core", *ROOTS)
_V1_ONLY = ("contrib", "examples")
_FOLDER = os.path.join(os.path.dirname(__file__), "tf")
# Where the search goes when no module is named like the name. `platform` imports the most.
_FOLDER_RANKS = {"framework": -3, "ops": -2, "client": -1, "platform": 1, "contrib": 2}


class Package(NamedTuple):
    """A name that holds other names."""

    dialect: int
    path: str


class Deferred(NamedTuple):
    """Stands for an object of a private module, which is imported only when its name is used."""

    module: str
    attribute: str


_tables: dict[int, dict[str, Any]] = {1: {}, 2: {}}
_mirrors: dict[str, Sequence[str]] = {}
_loaded: set[tuple[str, ...]] = set()


def export(*names: str, v1: Sequence[str] = (), v2: Sequence[str] = ()) -> Callable[[T], T]:
    """Gives an object `names` in both dialects, and those of `v1` and `v2` in one alone."""

    def declare(item: T) -> T:
        for dialect, own in ((1, v1), (2, v2)):
            for name in (*names, *own):
                _declare(dialect, name, item)
        return item

    return declare


def mirror(path: str, *targets: str) -> None:
    """Makes `path` a package that answers with the TensorFlow 1 names in the `targets` packages.

    It is for the modules that TensorFlow defines its public names in. "" stands for the top.
    """
    _mirrors[path] = targets
    for dialect in _tables:
        _declare(dialect, path, Package(_home(dialect, path), path))


def _home(dialect: int, name: str) -> int:
    return 1 if name.partition(".")[0] in _UNVERSIONED + _V1_ONLY else dialect


def _declare(dialect: int, name: str, item: Any) -> None:
    head = name.partition(".")[0]
    if head in _V1_ONLY and dialect == 2:
        return
    dialect = _home(dialect, name)
    for table in _tables.values() if head in _UNVERSIONED else [_tables[dialect]]:
        if not _same(table.setdefault(name, item), item):
            raise RuntimeError(f"two objects are exported as {name} in dialect {dialect}")
        path = name.rpartition(".")[0]
        while path and path not in table:
            table[path] = Package(dialect, path)
            path = path.rpartition(".")[0]
        if path and not isinstance(table[path], Package):
            del table[name]
            raise RuntimeError(f"two objects are exported as {path} in dialect {dialect}")


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, Package) and isinstance(b, Package))


@functools.cache
def _modules() -> list[tuple[str, ...]]:
    found = []
    for folder, folders, files in os.walk(_FOLDER):
        folders[:] = [name for name in folders if name != "__pycache__"]
        parts = folder.removeprefix(_FOLDER).split(os.sep)[1:]
        found += [(*parts, file[:-3]) for file in files if file.endswith(".py") and file[0] != "_"]
    return sorted(found, key=lambda parts: (_FOLDER_RANKS.get(parts[0], 0), parts))


@functools.cache
def _source(parts: tuple[str, ...]) -> bytes:
    with open(os.sep.join((_FOLDER, *parts)) + ".py", "rb", buffering=0) as file:
        return file.read()


def _import(parts: tuple[str, ...]) -> None:
    if parts not in _loaded:
        importlib.import_module(".".join(("shardloop.tf", *parts)))
        _loaded.add(parts)


def _seems_to_export(source: bytes, text: bytes) -> bool:
    """Whether `text` is among the arguments of an `export`."""
    at = source.find(text)
    while at >= 0 and source.rfind(b"export(", 0, at) <= source.rfind(b")", 0, at):
        at = source.find(text, at + 1)
    return at >= 0


def _candidates(name: str) -> Iterator[tuple[str, ...]]:
    """The modules not yet loaded, likeliest first. Reading one is far cheaper than importing it."""
    words = name.split(".")
    modules = [parts for parts in _modules() if parts not in _loaded]
    modules.sort(key=lambda parts: -sum(map(words.__contains__, parts)))
    whole, leaf = (text.encode(errors="replace") for text in (name, words[-1]))
    for parts in modules:
        if any(_seems_to_export(_source(parts), b'"' + whole + end) for end in (b'"', b".")):
            yield parts
    yield from (parts for parts in modules if leaf in _source(parts))
    yield from modules


def find(dialect: int, name: str) -> Any:
    """The object or Package of this name. Raises KeyError if there is none."""
    importlib.import_module("shardloop.tf")
    table = _tables[dialect]
    if name not in table:
        for parts in _candidates(name):
            _import(parts)
            if name in table:
                break
    if name in table:
        entry = table[name]
        if isinstance(entry, Deferred):
            return getattr(importlib.import_module(entry.module), entry.attribute)
        return entry
    path, _, leaf = name.rpartition(".")
    for target in _mirrors.get(path, ()):
        try:
            found = find(1, f"{target}.{leaf}".lstrip("."))
        except KeyError:
            continue
        if target or not isinstance(found, Package):
            return found
    raise KeyError(name)


def all_names(dialect: int) -> dict[str, Any]:
    """Every declared name, with its object, Package or Deferred. Mirrored names are left out."""
    for parts in _modules():
        _import(parts)
    return dict(_tables[dialect])


def members(dialect: int, path: str) -> list[str]:
    """The names directly in a package."""
    found = {
        name.rpartition(".")[2]
        for name in all_names(dialect)
        if name.rpartition(".")[0] == path and name not in ROOTS
    }
    return sorted(found.union(*(members(1, target) for target in _mirrors.get(path, ()))))
