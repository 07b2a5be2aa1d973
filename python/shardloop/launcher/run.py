"""Runs a program as `python` would."""

import builtins
import linecache
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

import shardloop
from shardloop.launcher.dialect import detect_dialect
from shardloop.launcher.numpy_aliases import restore_numpy_aliases, suggest_older_numpy
from shardloop.launcher.source import Piece, read_program
from shardloop.settings import VERSIONS

# The launcher's own `__main__`, which must outlive its place in `sys.modules`.
_replaced: list[ModuleType] = []


def _say(text: str) -> None:
    print(f"shardloop: {text}", file=sys.stderr, flush=True)


def _main_module(path: str) -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(
        __file__=path,
        __cached__=None,
        __loader__=SourceFileLoader("__main__", path),
        __builtins__=builtins,
        __annotations__={},
    )
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    return module


def _hide_launcher(own: TracebackType | None, on_disk: bool) -> None:
    """Makes the traceback that Python is about to print start at `own`.

    The exception itself goes on up, so Python chooses the exit status as it always does.
    """
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: object) -> None:
        plain = hook is sys.__excepthook__ and not on_disk
        (traceback.print_exception if plain else hook)(kind, error.with_traceback(own), own)

    sys.excepthook = report


def _execute(pieces: Sequence[Piece], module: ModuleType) -> None:
    try:
        # A syntax error in the last cell should not wait for the training in the first.
        # (A comprehension would add a frame to its traceback.)
        codes = []
        for piece in pieces:
            codes.append(compile(piece.text, piece.name, "exec", dont_inherit=True))
        for code in codes:
            exec(code, vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        suggest_older_numpy(error)
        frames = error.__traceback__
        _hide_launcher(frames and frames.tb_next, all(piece.on_disk for piece in pieces))
        raise


def locate(script: str) -> tuple[str, Path]:
    """The file to run, and the folder that it imports from."""
    path = os.path.join(os.getcwd(), script)
    if os.path.isfile(os.path.join(path, "__main__.py")):
        return os.path.join(path, "__main__.py"), Path(path)
    return path, Path(path).resolve().parent


def run(
    script: str, arguments: Sequence[str], dialect: int | None, cores: int, trace: str | None
) -> None:
    """Raises SourceError if the script cannot be read, and whatever the script raises."""
    path, folder = locate(script)
    pieces = read_program(path)
    dialect = dialect or detect_dialect(pieces, folder)
    shardloop.install(tf=dialect, cores=cores)
    restore_numpy_aliases()
    if trace:
        from shardloop.launcher.profile import profile_until_exit

        profile_until_exit(trace)

    plural = "s" * (cores != 1)
    backend = os.environ.get("SHARDLOOP_BACKEND") or "cpu"
    where = f"{'CPU' if backend == 'cpu' else backend} back end, {cores} core{plural}"
    if shardloop.host_count() > 1:
        where += f" on each of {shardloop.host_count()} hosts"
    _say(f"TensorFlow {dialect} dialect ({VERSIONS[dialect]}), {where}")
    for piece in pieces:
        for notice in piece.notices:
            _say(notice.replace(path, script, 1))
        if not piece.on_disk:
            lines = [line + "\n" for line in piece.text.split("\n")]
            linecache.cache[piece.name] = (len(piece.text), None, lines, piece.name)

    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
    _execute(pieces, _main_module(path))
