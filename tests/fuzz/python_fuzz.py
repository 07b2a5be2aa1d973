"""Fuzz targets for the parsers that are written in Python, on the terms of target.h.

As a program it is driver.cpp's twin, on Atheris. tests/python/test_fuzz.py replays its inputs.
"""

import functools
import gc
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from shardloop.cluster import frames, machines
from shardloop.launcher import check, dialect, source

Attempt = Callable[[bytes, Path], bool]
TARGETS: dict[str, tuple[Attempt, tuple[bytes, ...]]] = {}


def target(*seeds: bytes, refusals: tuple[type[Exception], ...] = ()) -> Callable:
    def register(parse: Callable[[bytes, Path], None]) -> None:
        def attempt(data: bytes, folder: Path) -> bool:
            try:
                parse(data, folder)
            except refusals:
                return False
            return True

        TARGETS[parse.__name__] = attempt, seeds

    return register


def written(path: Path, data: bytes) -> str:
    path.write_bytes(data)
    return str(path)


@target(
    b"\xef\xbb\xbf# a comment\r\nnode1 slots = 2\nnode2.example:2222\n",
    b"[::1]:7 slots=2\n127.0.0.1\n",
    refusals=(machines.LaunchError,),
)
def host_file(data: bytes, folder: Path) -> None:
    slots = machines.read_slots(written(folder / "hosts", data), 3)
    assert len(slots) == 3 and not any(slot.host.startswith("-") for slot in slots)


@target(b"noise\0" + frames.encode(frames.Frame(frames.Kind.STDOUT, b"line\n" * 60, 1)))
def keeper_frames(data: bytes, folder: Path) -> None:
    """However the stream is cut, it holds the same frames."""

    def framed(*pieces: bytes) -> list[frames.Frame]:
        decoder = frames.Decoder()
        return [frame for piece in pieces for frame in decoder.feed(piece) if frame.kind]

    cut = data[-1] if data else 0
    assert framed(data) == framed(data[:cut], data[cut:])


SCRIPT = "import tensorflow as tf\n!ls \\\n  -l\n%time x = tf.Session\nfrom . import a\nx?\n"
BOOK = {
    "metadata": {"kernelspec": {"language": "python"}},
    "cells": [{"cell_type": "code", "source": lines} for lines in ([SCRIPT], "%%bash\nls")],
}


@target(
    SCRIPT.encode("utf-16"),
    b"# coding: cp1252\n" + SCRIPT.encode(),
    json.dumps(BOOK).encode(),
    refusals=(source.SourceError,),
)
def program(data: bytes, folder: Path) -> None:
    path = written(folder / ("program.ipynb" if data.startswith(b"{") else "program.py"), data)
    check.check([path])
    dialect.detect_dialect(source.read_program(path), folder)


@target(
    b'{"cluster": {"chief": ["a:1"], "ps": {"0": "b:1"}}, "task": {"type": "ps", "index": 0}}',
    b'{"task": {"index": "0"}, "service": {}, "model_dir": "run", "session_master": ""}',
    refusals=(ValueError, TypeError),
)
def tf_config(data: bytes, folder: Path) -> None:
    from shardloop.tf.estimator.run_config import RunConfig

    with mock.patch("os.environ", {"TF_CONFIG": data.decode()}):
        RunConfig()


@target(b"/job:ps/replica:0/task:1/device:TPU:*", b"cpu:0", refusals=(ValueError,))
def device_name(data: bytes, folder: Path) -> None:
    from shardloop.tf.framework.devices import DeviceSpec

    DeviceSpec.from_string(data.decode()).to_string()


@target(b"a=1, b=[0.5,2e3],c=true,d=x/y", b"b[1]=4", refusals=(ValueError,))
def hyperparameters(data: bytes, folder: Path) -> None:
    from shardloop.tf.contrib.hparam import parse_values

    parse_values(data.decode(), {"a": int, "b": float, "c": bool, "d": str})


def instrument(atheris: Any) -> None:
    """Its hook for imports does not see those of an editable install, so this comes after them."""
    package = os.path.dirname(os.path.dirname(source.__file__))
    for function in filter(inspect.isfunction, gc.get_objects()):
        if function.__code__.co_filename.startswith(package):
            atheris.instrument_func(function)


def main() -> None:
    import atheris

    if "FUZZ_TARGET" not in os.environ:
        print(*TARGETS, sep="\n")
        return
    attempt, seeds = TARGETS[os.environ["FUZZ_TARGET"]]
    if "FUZZ_SEEDS" in os.environ:
        for number, seed in enumerate(seeds):
            Path(os.environ["FUZZ_SEEDS"], f"seed-{number}").write_bytes(seed)
    with tempfile.TemporaryDirectory() as folder:
        attempt(seeds[0], Path(folder))
        instrument(atheris)
        atheris.Setup(sys.argv, functools.partial(attempt, folder=Path(folder)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
