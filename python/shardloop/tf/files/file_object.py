"""`GFile`: Python's file protocol over the library's file system."""

import codecs
import io
import os
import weakref
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import errors

_BUFFER = 256 << 10
_MOST_AT_ONCE = 16 << 20


def encode_path(path: Any) -> bytes:
    """A path as C++ takes it. UTF-8 whatever the locale, as in TensorFlow."""
    path = os.fspath(path)
    return path if isinstance(path, bytes) else path.encode(errors="surrogateescape")


def _size_of(path: bytes) -> int:
    found = _core.stat_path(path)
    if found is None:
        raise errors.NotFoundError(None, None, f"{os.fsdecode(path)}: no such file")
    return found[0]


class _Source(io.RawIOBase):
    """An open file, in the form that Python's buffering wants."""

    def __init__(self, path: bytes) -> None:
        self._path = path
        self._file = _core.ReadableFile(path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._file.is_pipe()

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, min(len(buffer), _MOST_AT_ONCE))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BUFFER), b""))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position


@export(
    "io.gfile.GFile",
    "python.lib.io.file_io.FileIO",
    v1=["gfile.GFile", "gfile.Open", "gfile.FastGFile"],
)
class GFile:
    """A file that is opened by its first read or write. Positions and sizes count bytes.

    Text is read without a byte-order mark and with CRLF as LF. As in TensorFlow, `readline` drops
    every CR in either mode, and `write` takes both bytes and text.
    """

    def __init__(self, name: Any, mode: str = "r", encoding: str = "utf-8") -> None:
        self._access = mode.replace("b", "")
        if self._access not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError(
                None, None, f"the mode must be r, w, a, r+, w+ or a+, perhaps with b, not {mode!r}"
            )
        self.name = name
        self.mode = mode
        self._binary = "b" in mode
        self._encoding = codecs.lookup(encoding).name
        self._reader: io.BufferedReader | None = None
        self._writer: _core.WritableFile | None = None
        self._at_start = True
        self._written = 0

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        return True

    def _refuse(self, purpose: str) -> errors.OpError:
        return errors.PermissionDeniedError(
            None, None, f"{self.name}: the mode {self.mode!r} does not allow {purpose}"
        )

    def _open_reader(self) -> io.BufferedReader:
        if self._writer is not None:
            self._writer.flush()
        if self._reader is None:
            if not self.readable():
                raise self._refuse("reading")
            self._reader = io.BufferedReader(_Source(encode_path(self.name)), _BUFFER)
            self._at_start = True
        return self._reader

    def _past_mark(self) -> io.BufferedReader:
        reader = self._open_reader()
        if self._at_start:
            self._at_start = False
            is_utf8 = not self._binary and self._encoding == "utf-8"
            if is_utf8 and reader.peek(1).startswith(codecs.BOM_UTF8):
                reader.read(len(codecs.BOM_UTF8))
        return reader

    def _open_writer(self) -> _core.WritableFile:
        if self._writer is None:
            if not self.writable():
                raise self._refuse("writing")
            append = self._access.startswith("a")
            self._writer = _core.WritableFile(encode_path(self.name), append)
            self._written = _size_of(encode_path(self.name)) if append else 0
            # Programs leave files open, and Python need not destroy them when it exits.
            self._finish = weakref.finalize(self, self._writer.close)
        return self._writer

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(self._encoding)
        except UnicodeDecodeError as error:
            error.reason += f", in {self.name}; save it as {self._encoding}, or read it with 'rb'"
            raise

    def read(self, n: int | None = -1) -> Any:
        """In text mode, it takes a few bytes beyond `n` rather than split a letter or a CRLF."""
        reader = self._past_mark()
        data = reader.read(-1 if n is None or n < 0 else n)
        if self._binary:
            return data
        if self._encoding == "utf-8":
            while data[-1:] >= b"\x80" and b"\x80" <= reader.peek(1)[:1] < b"\xc0":
                data += reader.read(1)
        if data.endswith(b"\r") and reader.peek(1).startswith(b"\n"):
            data += reader.read(1)
        return self._decode(data).replace("\r\n", "\n")

    def readline(self) -> Any:
        is_first = self._reader is None or self._at_start
        line = self._past_mark().readline()
        if is_first and not self._binary and not line.endswith(b"\n") and b"\r" in line[:-1]:
            raise errors.InvalidArgumentError(
                None, None, f"{self.name}: its lines end in CR alone; save it with LF or CRLF"
            )
        line = line.replace(b"\r", b"")
        return line if self._binary else self._decode(line)

    def readlines(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def write(self, file_content: Any) -> int:
        is_text = isinstance(file_content, str)
        data = file_content.encode(self._encoding) if is_text else bytes(memoryview(file_content))
        self._open_writer().write(data)
        self._written += len(data)
        return len(file_content if is_text else data)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> int:
        """Moves the place of reading. `position` is an older name for `offset`."""
        reader = self._open_reader()
        target = position if offset is None else offset
        if target is None or (offset is not None and position is not None):
            raise TypeError("seek() needs an offset, and only one")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise errors.InvalidArgumentError(None, None, f"whence must be 0, 1 or 2, not {whence}")
        if whence != os.SEEK_SET:
            target += reader.tell() if whence == os.SEEK_CUR else self.size()
        if target < 0:
            raise errors.InvalidArgumentError(None, None, f"{self.name}: cannot seek to {target}")
        self._at_start = target == 0
        return reader.seek(target)

    def tell(self) -> int:
        if self.readable():
            return self._open_reader().tell()
        self._open_writer()
        return self._written

    def size(self) -> int:
        self.flush()
        return _size_of(encode_path(self.name))

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        self._reader = None
        if self._writer is not None:
            self._writer = None
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
