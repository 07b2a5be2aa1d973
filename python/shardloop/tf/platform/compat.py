"""`tf.compat`'s helpers for text, from the days of Python 2."""

import numbers
import os
from typing import Any

import numpy as np

from shardloop.exports import export

export("compat.bytes_or_text_types")((bytes, str))
export("compat.integral_types")((numbers.Integral, np.integer))
export("compat.real_types")((numbers.Real, np.integer, np.floating))
export("compat.complex_types")((numbers.Complex, np.number))


@export("compat.as_bytes")
def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    if not isinstance(bytes_or_text, (bytes, bytearray)):
        raise TypeError(f"Expected binary or unicode string, got {bytes_or_text!r}")
    return bytes(bytes_or_text)


@export("compat.as_text", "compat.as_str")
def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    if isinstance(bytes_or_text, str):
        return bytes_or_text
    return as_bytes(bytes_or_text).decode(encoding)


@export("compat.as_str_any")
def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


@export("compat.path_to_str")
def path_to_str(path: Any) -> Any:
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path
