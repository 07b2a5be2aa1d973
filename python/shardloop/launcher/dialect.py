"""Chooses TensorFlow's dialect by the names that a program uses."""

import functools
from collections.abc import Sequence
from pathlib import Path

from shardloop.launcher.source import Piece
from shardloop.launcher.uses import Module, Scanner

_ESTIMATOR_NAMES = ("Estimator", "RunConfig", "model_to_estimator", "train_and_evaluate")


@functools.cache
def tf1_only_names() -> frozenset[str]:
    """The names that TensorFlow 2 lacks. A package stands for all that it holds."""
    return frozenset(Path(__file__).with_name("tf1_only.txt").read_text().split())


def is_tf1_only(name: str) -> bool:
    """`name` is a path below `tensorflow`."""
    parts = name.split(".")
    return any(".".join(parts[: end + 1]) in tf1_only_names() for end in range(len(parts)))


def _used_paths(program: Module) -> set[str]:
    return {use.path for module in program.with_imports() for use in module.uses}


def uses_estimator(pieces: Sequence[Piece], folder: Path) -> bool:
    """Other programs borrow names such as `ModeKeys`, which do not count."""
    paths = _used_paths(Scanner(folder).program(pieces))
    return any(part.endswith(_ESTIMATOR_NAMES) for path in paths for part in path.split("."))


def dialect_of(program: Module) -> int:
    """1 if the program uses, outside `compat.v1`, a name that TensorFlow 2 lacks; otherwise 2."""
    for path in _used_paths(program):
        root, _, name = path.partition(".")
        # The TensorLayer that we provide is 1.x, which is built on TensorFlow 1.
        if root == "tensorlayer" or (root == "tensorflow" and is_tf1_only(name)):
            return 1
    return 2


def detect_dialect(pieces: Sequence[Piece], folder: Path) -> int:
    return dialect_of(Scanner(folder).program(pieces))
