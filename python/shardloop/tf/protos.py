"""The protobuf messages of `proto/`, whose classes are made when one is first used.

`message("Example")` gives a class, and so does the attribute `Example`, by which pickle finds it.
"""

import functools
from typing import Any

from shardloop import _core
from shardloop.exports import Deferred, export

_PACKAGE = "shardloop.proto"


@functools.cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool: Any = descriptor_pool.Default()
    for file in descriptor_pb2.FileDescriptorSet.FromString(_core.schema_descriptors()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def _message_class(descriptor: Any, name: str) -> Any:
    from google.protobuf import message_factory, symbol_database

    made: Any = message_factory.GetMessageClass(descriptor)
    made.__module__, made.__qualname__ = __name__, name
    symbol_database.Default().RegisterMessage(made)  # Where pickle looks for a nested message.
    for inner in descriptor.nested_types:
        setattr(made, inner.name, _message_class(inner, f"{name}.{inner.name}"))
    return made


@functools.cache
def message(name: str) -> Any:
    """The class of a message, such as "Summary". Raises KeyError if there is none."""
    return _message_class(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"), name)


def is_message(value: Any, name: str) -> bool:
    """Whether `value` is such a message, ours or another library's. Imports nothing."""
    return getattr(getattr(value, "DESCRIPTOR", None), "name", None) == name


def serialized(value: Any) -> Any:
    """The bytes of a message. Anything else is returned as it is."""
    return value.SerializeToString() if hasattr(value, "SerializeToString") else value


@functools.cache
def __getattr__(name: str) -> Any:
    """A message, an enumeration, or one of its values."""
    if name[:1].isupper():
        from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

        for file in {_pool().FindFileContainingSymbol(f"{_PACKAGE}.{s}") for s in _ENUMERATIONS}:
            for kind in file.enum_types_by_name.values():
                if name == kind.name:
                    return EnumTypeWrapper(kind)
                if name in kind.values_by_name:
                    return kind.values_by_name[name].number
        try:
            return message(name)
        except KeyError:
            pass
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def export_messages(module: str, names: str) -> None:
    """Declares messages in a module of TensorFlow, such as "core.util.event_pb2"."""
    for name in names.split():
        export(f"{module}.{name}")(Deferred(__name__, name))


_ENUMERATIONS = ("DataType", "DataClass")
_TYPES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64
"""
_FEATURES = "BytesList Feature FeatureList FeatureLists Features FloatList Int64List"
_EXAMPLES = "Example SequenceExample"

export_messages("core.example.example_pb2", _EXAMPLES)
export_messages("core.example.feature_pb2", _FEATURES)
export_messages("train", f"{_EXAMPLES} {_FEATURES}")
export_messages(
    "core.framework.types_pb2", "DataType" + "".join(f" DT_{t}" for t in _TYPES.split())
)
export_messages("core.framework.tensor_pb2", "TensorProto")
export_messages("core.framework.tensor_shape_pb2", "TensorShapeProto")
export_messages(
    "core.framework.summary_pb2",
    """DataClass HistogramProto Summary SummaryDescription SummaryMetadata DATA_CLASS_UNKNOWN
    DATA_CLASS_SCALAR DATA_CLASS_TENSOR DATA_CLASS_BLOB_SEQUENCE""",
)
export_messages(
    "core.util.event_pb2", "Event LogMessage SessionLog SourceMetadata TaggedRunMetadata"
)

for _name, _packages in {
    "Event": ("", "summary."),
    "HistogramProto": ("",),
    "LogMessage": ("",),
    "SessionLog": ("", "summary."),
    "Summary": ("", "summary."),
    "SummaryDescription": ("summary.",),
    "SummaryMetadata": ("",),
    "TaggedRunMetadata": ("summary.",),
}.items():
    export(v1=[package + _name for package in _packages])(Deferred(__name__, _name))
