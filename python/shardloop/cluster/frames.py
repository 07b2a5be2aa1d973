"""What a keeper tells the launcher, in a stream that ssh or mpirun may add its own words to.

mpirun merges the streams of all ranks, in pieces of 4,096 bytes. Frames have one size, which
divides that, so none is ever cut.
"""

import enum
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MARK = b"\0SL\1"
_ROOM = 246
_FRAME = struct.Struct(f"<{len(_MARK)}sIBB{_ROOM}s")  # The mark, rank, kind, length and data.
_PIECE = 4096


class Kind(enum.IntEnum):
    NOISE = 0  # Bytes between frames.
    STDOUT = 1
    STDERR = 2
    ADDRESS = 3  # "IP PORT", which the keeper holds for its task.
    ENDED = 4  # The task's exit status, or minus the signal that ended it.


class Frame(NamedTuple):
    kind: int
    data: bytes
    rank: int = 0


def write_all(descriptor: int, data: bytes) -> None:
    """Writes in pieces that a pipe keeps whole."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest[:_PIECE]) :]


def encode(frame: Frame) -> bytes:
    parts = (frame.data[start : start + _ROOM] for start in range(0, len(frame.data), _ROOM))
    return b"".join(_FRAME.pack(_MARK, frame.rank, frame.kind, len(part), part) for part in parts)


class Decoder:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[Frame]:
        data, at = self._rest + data, 0
        while at < len(data):
            if not _MARK.startswith(data[at : at + len(_MARK)]):
                end = data.find(_MARK[:1], at + 1)
                end = len(data) if end < 0 else end
                yield Frame(Kind.NOISE, data[at:end])
                at = end
            elif len(data) - at >= _FRAME.size:
                _, rank, kind, length, room = _FRAME.unpack_from(data, at)
                yield Frame(kind, room[:length], rank)
                at += _FRAME.size
            else:
                break
        self._rest = data[at:]
