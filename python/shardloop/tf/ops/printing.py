"""Ops that show values while a graph runs."""

import itertools
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Operation,
    Tensor,
    TensorLike,
    control_dependencies,
    dtypes,
    name_scope,
    nest,
    op,
)
from shardloop.tf.ops.callbacks import py_func


def _start(value: Any, count: int = -1) -> str:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return _core.leading_elements(array, count).decode(errors="backslashreplace")


def _shown(value: Any, summarize: int) -> Any:
    if value.dtype is dtypes.string and value.shape.rank == 0:
        return value
    return op("StringFormat", value, summarize=summarize)


@export(v1=["Print"])
def print_v1(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, once the start of each tensor in `data` has gone to the standard error."""
    runs = itertools.count()

    def show(*values: Any) -> None:
        if first_n is None or first_n < 0 or next(runs) < first_n:
            parts = (
                f"[{_start(value, 3 if summarize is None else summarize)}]" for value in values
            )
            print(message or "", *parts, sep="", file=sys.stderr)

    with (
        name_scope(name, "Print", [input_, *data]) as scope,
        control_dependencies([py_func(show, data, [])]),
    ):
        return op("Identity", input_, name=scope)


@export("print")
def print_v2(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Operation:
    """`output_stream` is sys.stderr, sys.stdout, a function of tf.logging, or "file://PATH"."""
    is_file = isinstance(output_stream, str) and output_stream.startswith("file://")
    if not (output_stream in (None, sys.stdout, sys.stderr) or is_file or callable(output_stream)):
        raise ValueError(f"tf.print cannot write to {output_stream!r}")
    to_stdout = output_stream is sys.stdout
    tensors = [item for item in nest.flatten(inputs) if isinstance(item, TensorLike)]
    # Each tensor's place is marked by its number, so that Python formats whatever is around it.
    marks = {id(tensor): f"<tensor {index}>" for index, tensor in enumerate(tensors)}
    marked = nest.map_structure(lambda item: marks.get(id(item), item), inputs)
    template = sep.join(map(str, marked))

    def show(*values: Any) -> None:
        text = re.sub(r"('?)<tensor (\d+)>\1", lambda mark: _start(values[int(mark[2])]), template)
        if is_file:
            with Path(output_stream.removeprefix("file://")).open("a", encoding="utf-8") as file:
                file.write(text + end)
        elif callable(output_stream):
            output_stream(text)
        else:
            print(text, end=end, file=sys.stdout if to_stdout else sys.stderr, flush=True)

    return py_func(show, [_shown(x, summarize) for x in tensors], [], name=name or "PrintV2")
