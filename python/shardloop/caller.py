"""Finds the line of the user's program that is running."""

import os
import sys
from types import FrameType

_LIBRARY = (os.path.dirname(__file__) + os.sep, "<frozen ")


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY) or file.endswith(os.sep + "contextlib.py")


def user_line() -> tuple[str, int]:
    """The innermost file and line outside this package, or ("", 0)."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)
