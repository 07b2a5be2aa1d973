"""Reads a script or notebook as Python source, without the lines that only IPython understands."""

import ast
import codecs
import io
import json
import re
import textwrap
import tokenize
import warnings
from dataclasses import dataclass, field
from typing import Any

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_HELP = r"(?:\?\??[\w.]+|[\w.]+\?\??)\s*$"
_MAGIC = re.compile(rf"(\s*)(?:{_HELP}|(?:[\w, ]+=\s*)?(?:!(?!=)|%%?[a-zA-Z]|pip3? +install\b))")
# These wrap ordinary Python, which is the program's work and so must still run.
_TIMED_LINE = re.compile(r"(\s*)%time\s+(?=\S)")
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")


class SourceError(Exception):
    """A file cannot be read as a program."""


@dataclass
class Piece:
    """A script, or one cell of a notebook. Its lines keep their numbers."""

    name: str
    text: str
    notices: list[str] = field(default_factory=list)
    # Whether Python's own tracebacks can show its lines, by reading the file that it names.
    on_disk: bool = False


def parse(piece: Piece) -> ast.Module:
    # Python gives its warnings when the piece is compiled.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(piece.text, piece.name)


def _decode(path: str, data: bytes) -> tuple[str, str]:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    try:
        if encoding is None:
            # A fault in the first lines is left for the whole decoding, which can say where.
            first = io.BytesIO(
                data.removeprefix(codecs.BOM_UTF8).decode("ascii", "ignore").encode()
            )
            marked = data.startswith(codecs.BOM_UTF8)
            encoding = "utf-8-sig" if marked else tokenize.detect_encoding(first.readline)[0]
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SourceError(
            f"{path}:{line}: byte 0x{error.object[error.start]:02x} is not valid in {encoding}; "
            "save the file as UTF-8, or name its encoding in a first line like `# coding: cp1252`"
        ) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise SourceError(f"{path}: its coding line cannot be used: {error}") from None
    if "\0" in text:
        raise SourceError(
            f"{path} holds zero bytes, so it is not text, or is UTF-16 without a byte-order mark; "
            "save it as UTF-8"
        )
    return text, encoding


def _without_magic(name: str, text: str, on_disk: bool = False) -> Piece:
    """Only a line that Python rejects is touched, so strings and formulas keep `%` and `!`."""
    lines = re.split(r"\r\n?|\n", text)
    piece = Piece(name, "\n".join(lines), on_disk=on_disk)
    while True:
        try:
            parse(piece)
            return piece
        except SyntaxError as error:
            number = error.lineno or 0
        except (RecursionError, MemoryError):
            raise SourceError(f"{name} is nested too deeply for Python to read") from None
        except UnicodeError as error:
            raise SourceError(f"{name} is not Unicode text: {error}") from None
        line = lines[number - 1] if 0 < number <= len(lines) else ""
        if timed := _TIMED_LINE.match(line):
            lines[number - 1] = timed[1] + line[timed.end() :]
            piece.notices.append(f"{name}:{number}: runs without `%time`")
        elif magic := _MAGIC.match(line):
            piece.notices.append(f"{name}:{number}: skipped `{line.strip()}`")
            lines[number - 1] = magic[1] + "pass" if magic[1] else ""
            while line.endswith("\\") and number < len(lines):
                line, lines[number] = lines[number], ""
                number += 1
        else:
            return piece
        piece.text = "\n".join(lines)


def _cell(name: str, text: str) -> Piece:
    first = text.strip().partition("\n")[0].strip()
    if first.startswith("%%") and first.split()[0] not in _PYTHON_CELLS:
        return Piece(name, "", [f"{name}: skipped the cell `{first}`"])
    return _without_magic(name, textwrap.dedent(text.replace("\r\n", "\n")))


def _notebook(path: str, text: str) -> list[Piece]:
    try:
        book: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SourceError(
            f"{path} is not a notebook, since it is not valid JSON: {error}"
        ) from None
    try:
        # Version 3 of the format has worksheets, and calls a cell's source its input.
        sheets = book.get("worksheets", [book])
        cells = [cell for sheet in sheets for cell in sheet["cells"] if cell["cell_type"] == "code"]
        texts = ["".join(cell["input" if "input" in cell else "source"]) for cell in cells]
        language = book.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower()
    except (AttributeError, KeyError, TypeError):
        raise SourceError(
            f"{path} is not a notebook: it needs `cells`, each with a `cell_type` and a `source`"
        ) from None
    if not language.startswith("python"):
        raise SourceError(f"{path} is a notebook in {language}, not Python")
    return [_cell(f"{path} (cell {number})", text) for number, text in enumerate(texts, 1)]


def read_program(path: str) -> list[Piece]:
    """A piece for the script, or for each code cell. Raises SourceError."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise SourceError(f"cannot open {path}: {error.strerror}") from None
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise SourceError(f"{path} is compressed; unpack it first")
    text, encoding = _decode(path, data)
    # Old Windows programs end a file with Ctrl-Z.
    text = text.removesuffix("\x1a")
    if path.lower().endswith(".ipynb"):
        return _notebook(path, text)
    return [_without_magic(path, text, on_disk=not encoding.startswith(("utf-16", "utf-32")))]
