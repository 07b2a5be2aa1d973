"""Functions on strings."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    add_op,
    convert_to_tensor,
    dtypes,
    name_scope,
    nest,
    op,
)
from shardloop.tf.ops.arguments import as_indices, renamed

_NO_RAGGED = "Shardloop has no ragged tensors; tf.compat.v1.strings.split gives a SparseTensor"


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


@export(v2=["strings.reduce_join"])
def reduce_join(
    inputs: Any,
    axis: Any = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "ReduceJoin", [inputs, axis]) as scope:
        inputs = convert_to_tensor(inputs, name="inputs")
        if axis is None:
            # The last axis is joined first, which gives row-major order.
            rank = inputs.shape.rank
            axis = (
                op("Range", op("Rank", inputs) - 1, -1, -1)
                if rank is None
                else [*range(rank)][::-1]
            )
        axes = as_indices(axis)
        return op("ReduceJoin", inputs, axes, keep_dims=keepdims, separator=separator, name=scope)


@export(v1=["strings.reduce_join", "reduce_join"])
def reduce_join_v1(
    inputs: Any,
    axis: Any = None,
    keep_dims: bool | None = None,
    separator: str = "",
    name: str | None = None,
    reduction_indices: Any = None,
    keepdims: bool | None = None,
) -> Tensor:
    axis = renamed("axis", axis, "reduction_indices", reduction_indices)
    keep = bool(renamed("keepdims", keepdims, "keep_dims", keep_dims))
    return reduce_join(inputs, axis, keep, separator, name)


def _expect_sparse_result(result_type: str) -> None:
    if result_type == "RaggedTensor":
        raise NotImplementedError(_NO_RAGGED)
    if result_type != "SparseTensor":
        raise ValueError(f"'result_type' is 'SparseTensor' or 'RaggedTensor', not {result_type!r}")


@export(v1=["string_split"])
def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> SparseTensor:
    """Each byte of `sep` separates. An empty one gives single bytes."""
    _expect_sparse_result(result_type)
    sep = renamed("sep", sep, "delimiter", delimiter)
    added = add_op(
        "StringSplit", source, " " if sep is None else sep, skip_empty=skip_empty, name=name
    )
    return SparseTensor(*added.outputs)


@export(v1=["strings.split"])
def split_v1(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: str | None = None,
) -> SparseTensor:
    """The whole of `sep` separates. By default, any run of white space does."""
    _expect_sparse_result(result_type)
    strings = convert_to_tensor(renamed("input", input, "source", source), dtypes.string)
    if strings.shape.rank == 0:
        strings = op("ExpandDims", strings, 0)
    added = add_op(
        "StringSplitV2", strings, "" if sep is None else sep, maxsplit=maxsplit, name=name
    )
    return SparseTensor(*added.outputs)


@export(v2=["strings.split"])
def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Tensor:
    """Splits one string into a vector. More would need a ragged result."""
    strings = convert_to_tensor(input, dtypes.string)
    if strings.shape.rank != 0:
        raise NotImplementedError(_NO_RAGGED)
    return split_v1(strings, sep, maxsplit, name=name).values


@export(v2=["strings.to_number"])
def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Tensor:
    return op("StringToNumber", input, out_type=out_type, name=name)


@export(v1=["strings.to_number", "string_to_number"])
def to_number_v1(
    string_tensor: Any = None,
    out_type: Any = dtypes.float32,
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    return to_number(renamed("input", input, "string_tensor", string_tensor), out_type, name)


@export(v2=["strings.length"])
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    return op("StringLength", input, unit=unit, name=name)


@export(v1=["strings.length"])
def length_v1(input: Any, name: str | None = None, unit: str = "BYTE") -> Tensor:
    return length(input, unit, name)


@export(v2=["strings.substr"])
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    return op("Substr", input, pos, len, unit=unit, name=name)


@export(v1=["strings.substr", "substr"])
def substr_v1(
    input: Any, pos: Any, len: Any, name: str | None = None, unit: str = "BYTE"
) -> Tensor:
    return substr(input, pos, len, unit, name)


@export("strings.strip", v1=["string_strip"])
def strip(input: Any, name: str | None = None) -> Tensor:
    return op("StringStrip", input, name=name)


@export("strings.lower")
def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    return op("StringLower", input, encoding=encoding, name=name)


@export("strings.upper")
def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    return op("StringUpper", input, encoding=encoding, name=name)


@export("strings.regex_replace", v1=["regex_replace"])
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    attrs: dict[str, Any] = {"replace_global": replace_global, "name": name}
    if isinstance(pattern, (str, bytes)) and isinstance(rewrite, (str, bytes)):
        return op("StaticRegexReplace", input, pattern=pattern, rewrite=rewrite, **attrs)
    return op("RegexReplace", input, pattern, rewrite, **attrs)


@export("strings.regex_full_match")
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    if isinstance(pattern, (str, bytes)):
        return op("StaticRegexFullMatch", input, pattern=pattern, name=name)
    return op("RegexFullMatch", input, pattern, name=name)


@export("strings.format")
def format_(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    attrs: dict[str, Any] = {"template": template, "placeholder": placeholder}
    return op("StringFormat", *nest.as_list(inputs), summarize=summarize, name=name, **attrs)


@export("strings.to_hash_bucket_fast", v1=["string_to_hash_bucket_fast"])
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    return op("StringToHashBucketFast", input, num_buckets=num_buckets, name=name)


@export("strings.to_hash_bucket_strong", v1=["string_to_hash_bucket_strong"])
def to_hash_bucket_strong(
    input: Any, num_buckets: int, key: Any, name: str | None = None
) -> Tensor:
    return op("StringToHashBucketStrong", input, num_buckets=num_buckets, key=key, name=name)


@export(v2=["strings.to_hash_bucket"])
def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    return op("StringToHashBucket", input, num_buckets=num_buckets, name=name)


@export(v1=["strings.to_hash_bucket", "string_to_hash_bucket"])
def to_hash_bucket_v1(
    string_tensor: Any = None, num_buckets: Any = None, name: str | None = None, input: Any = None
) -> Tensor:
    return to_hash_bucket(
        renamed("input", input, "string_tensor", string_tensor), num_buckets, name
    )
