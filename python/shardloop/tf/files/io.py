"""The ops that read and write whole files."""

from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf.framework import Operation, Tensor, add_op, op

mirror("python.ops.io_ops", "io")


@export("io.read_file", v1=["read_file"])
def read_file(filename: Any, name: str | None = None) -> Tensor:
    return op("ReadFile", filename, name=name)


@export("io.write_file", v1=["write_file"])
def write_file(filename: Any, contents: Any, name: str | None = None) -> Operation:
    """Makes the file's folder if need be."""
    return add_op("WriteFile", filename, contents, name=name)


@export("io.matching_files", v1=["matching_files"])
def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    return op("MatchingFiles", pattern, name=name)
