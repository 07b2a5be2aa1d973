"""Functions that make strings."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, op


@export("as_string", "strings.as_string", v1=["dtypes.as_string"])
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    return op(
        "AsString",
        input,
        precision=precision,
        scientific=scientific,
        shortest=shortest,
        width=width,
        fill=fill,
        name=name,
    )


@export("strings.join", v1=["string_join"])
def join(inputs: Any, separator: str = "", name: str | None = None) -> Tensor:
    return op("StringJoin", *inputs, separator=separator, name=name)
