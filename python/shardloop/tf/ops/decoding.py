"""Functions that read tensors out of strings, and their inverses."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, op
from shardloop.tf.ops.arguments import renamed


@export(v2=["io.decode_raw"])
def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: str | None = None,
) -> Tensor:
    """With `fixed_length`, each string is first cut, or filled with zeros, to that many bytes."""
    op_type, *length = ["DecodeRaw"] if fixed_length is None else ["DecodePaddedRaw", fixed_length]
    return op(
        op_type, input_bytes, *length, out_type=out_type, little_endian=little_endian, name=name
    )


@export(v1=["io.decode_raw", "decode_raw"])
def decode_raw_v1(
    input_bytes: Any = None,
    out_type: Any = None,
    little_endian: bool = True,
    name: str | None = None,
    bytes: Any = None,
) -> Tensor:
    if out_type is None:
        raise ValueError("decode_raw needs an 'out_type'")
    given = renamed("input_bytes", input_bytes, "bytes", bytes)
    return decode_raw(given, out_type, little_endian, name=name)


@export(v2=["io.decode_csv"])
def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> list[Tensor]:
    if select_cols is not None and len(select_cols) == 0:
        raise ValueError("'select_cols' cannot be empty")
    added = add_op(
        "DecodeCSV",
        records,
        *record_defaults,
        field_delim=field_delim,
        use_quote_delim=use_quote_delim,
        na_value=na_value,
        select_cols=select_cols,
        name=name,
    )
    return list(added.outputs)


@export(v1=["io.decode_csv", "decode_csv"])
def decode_csv_v1(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    name: str | None = None,
    na_value: str = "",
    select_cols: Any = None,
) -> list[Tensor]:
    return decode_csv(
        records, record_defaults, field_delim, use_quote_delim, na_value, select_cols, name
    )


@export("io.serialize_tensor", v1=["serialize_tensor"])
def serialize_tensor(tensor: Any, name: str | None = None) -> Tensor:
    return op("SerializeTensor", tensor, name=name)


@export("io.parse_tensor", v1=["parse_tensor"])
def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Tensor:
    return op("ParseTensor", serialized, out_type=out_type, name=name)


@export("io.encode_base64", v1=["encode_base64"])
def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Tensor:
    return op("EncodeBase64", input, pad=pad, name=name)


@export("io.decode_base64", v1=["decode_base64"])
def decode_base64(input: Any, name: str | None = None) -> Tensor:
    return op("DecodeBase64", input, name=name)
