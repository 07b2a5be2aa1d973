"""`tf.io.gfile`, and its older spellings `tf.gfile` and `file_io`."""

import os
import posixpath
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.files.file_object import GFile, encode_path
from shardloop.tf.framework import errors
from shardloop.tf.platform.compat import as_bytes

_FILE_IO = "python.lib.io.file_io"
_CHUNK = 1 << 20

mirror("python.platform.gfile", "gfile")


def _spelled(new: str, own: str) -> Callable[[Any], Any]:
    return export(f"io.gfile.{new}", f"{_FILE_IO}.{own}_v2")


def _spelled_v1(old: str, own: str) -> Callable[[Any], Any]:
    return export(f"{_FILE_IO}.{own}", v1=[f"gfile.{old}"])


def _error(kind: type[errors.OpError], path: Any, cause: str) -> errors.OpError:
    return kind(None, None, f"{os.fsdecode(encode_path(path))}: {cause}")


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


def _find(path: Any) -> FileStatistics | None:
    encoded = encode_path(path)
    found = _core.stat_path(encoded) if encoded else None
    return found and FileStatistics(*found)


@_spelled("stat", "stat")
def stat(path: Any) -> FileStatistics:
    found = _find(path)
    if found is None:
        raise _error(errors.NotFoundError, path, "no such file or folder")
    return found


@_spelled("exists", "file_exists")
def exists(path: Any) -> bool:
    try:
        return _find(path) is not None
    except errors.PermissionDeniedError:
        return False


@_spelled("isdir", "is_directory")
def isdir(path: Any) -> bool:
    return exists(path) and stat(path).is_directory


@_spelled("listdir", "list_directory")
def listdir(path: Any) -> list[str]:
    if not isdir(path):
        raise _error(errors.NotFoundError, path, "no such folder")
    return [os.fsdecode(name) for name in _core.list_folder(encode_path(path))]


@_spelled("glob", "get_matching_files")
def glob(pattern: Any) -> list[str]:
    """`pattern` may also be a list of patterns."""
    patterns = [pattern] if isinstance(pattern, (str, bytes, os.PathLike)) else pattern
    return [os.fsdecode(path) for each in patterns for path in _core.glob(encode_path(each))]


@_spelled("makedirs", "recursive_create_dir")
def makedirs(path: Any) -> None:
    _core.make_folders(encode_path(path))


@_spelled("mkdir", "create_dir")
def mkdir(path: Any) -> None:
    """Accepts a folder that exists. Outside a bucket, its parent must."""
    encoded = encode_path(path)
    parent = posixpath.dirname(encoded.rstrip(b"/"))
    if parent and b"://" not in encoded and not exists(parent):
        raise _error(errors.NotFoundError, path, "its parent folder does not exist")
    makedirs(path)


@_spelled("remove", "delete_file")
def remove(path: Any) -> None:
    if isdir(path) and not os.path.islink(encode_path(path)):
        raise _error(errors.FailedPreconditionError, path, "this is a folder; use rmtree")
    _core.remove_path(encode_path(path))


@_spelled("rmtree", "delete_recursively")
def rmtree(path: Any) -> None:
    _core.remove_tree(encode_path(path))


def _target(path: Any, overwrite: bool) -> bytes:
    if not overwrite and exists(path):
        raise _error(errors.AlreadyExistsError, path, "it already exists; pass overwrite=True")
    return encode_path(path)


@_spelled("copy", "copy")
def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    _core.copy_file(encode_path(src), _target(dst, overwrite))


@_spelled("rename", "rename")
def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    _core.rename_path(encode_path(src), _target(dst, overwrite))


@export("io.gfile.join", f"{_FILE_IO}.join")
def join(path: Any, *paths: Any) -> str:
    return posixpath.join(*(os.fsdecode(encode_path(part)) for part in (path, *paths)))


@_spelled("walk", "walk")
def walk(top: Any, topdown: bool = True, onerror: Any = None) -> Iterator[Any]:
    """As `os.walk`, but links to folders are followed."""
    try:
        names = listdir(top)
    except errors.NotFoundError as error:
        if onerror:
            onerror(error)
        return
    is_folder = {name: isdir(join(top, name)) for name in names}
    folders = [name for name in names if is_folder[name]]
    here = join(top), folders, [name for name in names if not is_folder[name]]
    if topdown:
        yield here
    for folder in folders:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield here


def _of_one_path(function: Callable[[Any], Any], argument: str) -> Callable[..., Any]:
    """`function`, with the name that TensorFlow 1 gives its argument."""

    def renamed(*args: Any, **kwargs: Any) -> Any:
        named = [kwargs.pop(argument)] if argument in kwargs else []
        return function(*args, *named, **kwargs)

    return renamed


for _old, _own, _function, _argument in [
    ("Stat", "stat", stat, "filename"),
    ("Exists", "file_exists", exists, "filename"),
    ("Glob", "get_matching_files", glob, "filename"),
    ("Remove", "delete_file", remove, "filename"),
    ("IsDirectory", "is_directory", isdir, "dirname"),
    ("ListDirectory", "list_directory", listdir, "dirname"),
    ("MakeDirs", "recursive_create_dir", makedirs, "dirname"),
    ("MkDir", "create_dir", mkdir, "dirname"),
    ("DeleteRecursively", "delete_recursively", rmtree, "dirname"),
]:
    _spelled_v1(_old, _own)(_of_one_path(_function, _argument))


@_spelled_v1("Copy", "copy")
def copy_v1(oldpath: Any, newpath: Any, overwrite: bool = False) -> None:
    copy(oldpath, newpath, overwrite)


@_spelled_v1("Rename", "rename")
def rename_v1(oldname: Any, newname: Any, overwrite: bool = False) -> None:
    rename(oldname, newname, overwrite)


@_spelled_v1("Walk", "walk")
def walk_v1(top: Any, in_order: bool = True) -> Iterator[Any]:
    return walk(top, in_order)


@export(f"{_FILE_IO}.read_file_to_string")
def read_file_to_string(filename: Any, binary_mode: bool = False) -> Any:
    with GFile(filename, "rb" if binary_mode else "r") as file:
        return file.read()


@export(f"{_FILE_IO}.write_string_to_file")
def write_string_to_file(filename: Any, file_content: Any) -> None:
    with GFile(filename, "w") as file:
        file.write(file_content)


@export(f"{_FILE_IO}.atomic_write_string_to_file")
def atomic_write_string_to_file(filename: Any, contents: Any, overwrite: bool = True) -> None:
    _core.replace_file(_target(filename, overwrite), as_bytes(contents))


@export(f"{_FILE_IO}.file_crc32")
def file_crc32(filename: Any, block_size: int = _CHUNK) -> str:
    crc = 0
    with GFile(filename, "rb") as file:
        while block := file.read(block_size):
            crc = zlib.crc32(block, crc)
    return hex(crc)


@export(f"{_FILE_IO}.filecmp")
def filecmp(filename_a: Any, filename_b: Any) -> bool:
    with GFile(filename_a, "rb") as a, GFile(filename_b, "rb") as b:
        while (block := a.read(_CHUNK)) == b.read(_CHUNK):
            if not block:
                return True
    return False
