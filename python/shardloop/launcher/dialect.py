"""Finds which of TensorFlow's names a program uses, without running it."""

import ast
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardloop.launcher.source import Piece, SourceError, parse, read_program

# What a module's variables stand for: dotted paths, such as "tensorflow.nn".
_Aliases = dict[str, str]
_ROOTS = ("tensorflow", "tensorflow_estimator", "tensorlayer")
_ESTIMATOR_NAMES = ("Estimator", "RunConfig", "model_to_estimator", "train_and_evaluate")


@functools.cache
def tf1_only_names() -> frozenset[str]:
    """The names that TensorFlow 2 lacks. A package stands for all that it holds."""
    return frozenset(Path(__file__).with_name("tf1_only.txt").read_text().split())


def is_tf1_only(name: str) -> bool:
    """`name` is a path below `tensorflow`."""
    parts = name.split(".")
    return any(".".join(parts[: end + 1]) in tf1_only_names() for end in range(len(parts)))


def _nodes(tree: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each node in the order written, and whether it is in an `except` block."""
    pending = [(tree, False)]
    while pending:
        node, fallback = pending.pop()
        yield node, fallback
        inside = fallback or isinstance(node, ast.ExceptHandler)
        pending += [(child, inside) for child in reversed(list(ast.iter_child_nodes(node)))]


def _dotted(node: ast.AST, aliases: _Aliases) -> str | None:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id in aliases:
        return ".".join([aliases[node.id], *attributes])
    return None


class _Scanner:
    """Collects the paths that a program uses, following its imports within its own folder."""

    def __init__(self, folder: Path) -> None:
        self.used: set[str] = set()
        self._folder = folder
        self._modules: dict[Path, _Aliases] = {}

    def scan(self, pieces: Sequence[Piece], folder: Path, aliases: _Aliases) -> None:
        for piece in pieces:
            try:
                tree = parse(piece)
            except (SyntaxError, RecursionError):
                continue  # Running it will report that.
            for node, fallback in _nodes(tree):
                # What an `except` block imports is for when the first choice is missing.
                for name, path in self._bindings(node, folder, aliases):
                    if not (fallback and name in aliases):
                        aliases[name] = path
                        self.used.add(path)
                if isinstance(getattr(node, "ctx", None), ast.Load):
                    self.used.add(_dotted(node, aliases) or "")

    def _bindings(
        self, node: ast.AST, folder: Path, aliases: _Aliases
    ) -> Iterator[tuple[str, str]]:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            if path := _dotted(node.value, aliases):
                yield node.targets[0].id, path
        elif isinstance(node, ast.Import):
            for item in node.names:
                root = item.name.partition(".")[0]
                if root not in _ROOTS:
                    self._local(self._folder, item.name)
                    continue
                self.used.add(item.name)
                yield (item.asname, item.name) if item.asname else (root, root)
        elif isinstance(node, ast.ImportFrom):
            yield from self._imported_from(node, folder)

    def _imported_from(self, node: ast.ImportFrom, folder: Path) -> Iterator[tuple[str, str]]:
        module = node.module or ""
        if node.level == 0 and module.partition(".")[0] in _ROOTS:
            yield from ((item.asname or item.name, f"{module}.{item.name}") for item in node.names)
            return
        base = folder.joinpath(*[".."] * (node.level - 1)) if node.level else self._folder
        theirs = self._local(base, module)
        for item in node.names:
            if item.name == "*":
                yield from list(theirs.items())
            elif item.name in theirs:
                yield item.asname or item.name, theirs[item.name]
            else:
                self._local(base, f"{module}.{item.name}")

    def _local(self, base: Path, module: str) -> _Aliases:
        """Scans a module and the packages above it, if they are in `base`. Gives its aliases."""
        aliases: _Aliases = {}
        for part in module.split("."):
            base /= part
            for file in (base / "__init__.py", base.parent / f"{base.name}.py"):
                if file.is_file():
                    aliases = self._file(file.resolve())
                    break
        return aliases

    def _file(self, file: Path) -> _Aliases:
        if file not in self._modules:
            self._modules[file] = {}
            try:
                pieces = read_program(str(file))
            except SourceError:
                pieces = []  # Importing it will report that.
            self.scan(pieces, file.parent, self._modules[file])
        return self._modules[file]


def _used_paths(pieces: Sequence[Piece], folder: Path) -> set[str]:
    scanner = _Scanner(folder)
    scanner.scan(pieces, folder, {})
    return scanner.used


def uses_estimator(pieces: Sequence[Piece], folder: Path) -> bool:
    """Other programs borrow names such as `ModeKeys`, which do not count."""
    return any(path.endswith(_ESTIMATOR_NAMES) for path in _used_paths(pieces, folder))


def detect_dialect(pieces: Sequence[Piece], folder: Path) -> int:
    """1 if the program uses, outside `compat.v1`, a name that TensorFlow 2 lacks; otherwise 2."""
    for path in _used_paths(pieces, folder):
        root, _, name = path.partition(".")
        # The TensorLayer that we provide is 1.x, which is built on TensorFlow 1.
        if root == "tensorlayer" or (root == "tensorflow" and is_tf1_only(name)):
            return 1
    return 2
