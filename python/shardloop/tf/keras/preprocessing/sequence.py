"""Padding sequences to one length."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardloop import _core
from shardloop.exports import export


def _at_end(argument: str, side: str) -> bool:
    if side not in ("pre", "post"):
        raise ValueError(f"`{argument}` must be 'pre' or 'post', not {side!r}")
    return side == "post"


@export("keras.utils.pad_sequences", "keras.preprocessing.sequence.pad_sequences")
def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> NDArray[Any]:
    try:
        lengths = [len(sequence) for sequence in sequences]
        count = len(sequences)
    except TypeError as error:
        raise ValueError(f"`sequences` must be a list of sequences: {error}") from None
    if maxlen is None and not count:
        raise ValueError("there are no sequences to take a length from; give `maxlen`")
    if maxlen is not None and (maxlen := operator.index(maxlen)) < 0:
        raise ValueError(f"`maxlen` cannot be {maxlen}")
    if isinstance(value, str) and np.dtype(dtype).kind not in "OU":
        raise ValueError(f"an array of {dtype} cannot be padded with a string; use dtype=object")
    length, places = _core.place_sequences(
        lengths, maxlen, _at_end("padding", padding), _at_end("truncating", truncating)
    )
    item = next((np.shape(sequence)[1:] for sequence in sequences if len(sequence)), ())
    padded = np.full((count, length, *item), value, dtype)
    for row, (sequence, (start, to, size)) in enumerate(zip(sequences, places, strict=True)):
        if not size:
            continue
        kept = np.asarray(sequence[start : start + size], dtype)
        if kept.shape[1:] != item:
            raise ValueError(f"sequence {row} has items of shape {kept.shape[1:]}, not {item}")
        padded[row, to : to + size] = kept
    return padded
