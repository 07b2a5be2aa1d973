"""GraphDefs."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardloop import _core
from shardloop.exports import Deferred, export, mirror
from shardloop.hosts import on_first_host
from shardloop.tf import protos
from shardloop.tf.files import gfile
from shardloop.tf.framework import Graph, Operation, Tensor, convert_to_tensor, get_default_graph
from shardloop.tf.platform.logging import get_logger

for _module, _names in {
    "framework.attr_value": "AttrValue NameAttrList",
    "framework.function": "FunctionDef FunctionDefLibrary",
    "framework.graph": "GraphDef",
    "framework.node_def": "NodeDef",
    "framework.op_def": "OpDef OpList",
    "framework.variable": "SaveSliceInfoDef VariableDef",
    "framework.versions": "VersionDef",
    "protobuf.meta_graph": "AssetFileDef CollectionDef MetaGraphDef SignatureDef TensorInfo",
    "protobuf.saved_model": "SavedModel",
}.items():
    protos.export_messages(f"core.{_module}_pb2", _names)
for _name in ["AttrValue", "GraphDef", "MetaGraphDef", "NameAttrList", "NodeDef", "TensorInfo"]:
    export(v1=[_name])(Deferred(protos.__name__, _name))

mirror("python.framework.importer", "graph_util")
mirror("python.framework.graph_io", "io")


def text_of(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


@on_first_host
def write_message(message: Any, path: str, as_text: bool) -> None:
    from google.protobuf import text_format

    if folder := posixpath.dirname(path):
        gfile.makedirs(folder)
    contents = text_format.MessageToString(message) if as_text else message.SerializeToString()
    gfile.atomic_write_string_to_file(path, contents)


@export("io.write_graph", v1=["train.write_graph"])
def write_graph(graph_or_graph_def: Any, logdir: Any, name: Any, as_text: bool = True) -> str:
    given = graph_or_graph_def
    path = posixpath.join(os.fsdecode(logdir), os.fsdecode(name))
    write_message(given.as_graph_def() if isinstance(given, Graph) else given, path, as_text)
    return path


@contextmanager
def beside_training(path: str) -> Iterator[None]:
    """Surrounds the writing of a file that training does not need, and so must not fail for."""
    try:
        yield
    except Exception as error:
        get_logger().warning("%s was not written: %s", path, error)


@on_first_host
def write_training_graph(graph: Graph, folder: str) -> None:
    path = posixpath.join(folder, "graph.pbtxt")
    with beside_training(path):
        gfile.makedirs(folder)
        gfile.atomic_write_string_to_file(path, _core.graph_def_text(graph))


def import_prefix(graph: Graph, scope: str | None) -> str:
    """Reserves the scope of an import."""
    if graph.is_eager:
        raise RuntimeError("a graph cannot be imported while executing eagerly; use a tf.Graph")
    if not scope:
        return _core.name_prefix(graph)
    with graph.name_scope(scope) as prefix:
        return prefix


def mapped_inputs(input_map: Any) -> dict[str, Tensor]:
    if not isinstance(input_map, (Mapping, type(None))):
        raise TypeError(f"input_map must be a dictionary, not {input_map!r}")
    inputs = {}
    for key, value in (input_map or {}).items():
        name = text_of(key)
        inputs[name if ":" in name or name[:1] == "^" else f"{name}:0"] = convert_to_tensor(value)
    return inputs


@export("graph_util.import_graph_def", "import_graph_def")
def import_graph_def(
    graph_def: Any,
    input_map: Any = None,
    return_elements: Any = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Tensor | Operation] | None:
    if not protos.is_message(graph_def, "GraphDef"):
        raise TypeError(f"graph_def must be a GraphDef proto, not {type(graph_def).__name__}")
    meta = protos.message("MetaGraphDef")()
    meta.graph_def.ParseFromString(graph_def.SerializeToString())
    graph, inputs = get_default_graph(), mapped_inputs(input_map)
    prefix = import_prefix(graph, "import" if name is None else name)
    read = _core.read_meta_graph(graph, meta.SerializeToString(), prefix, inputs, True)
    if return_elements is None:
        return None
    names = map(text_of, return_elements)
    return [inputs[element] if element in inputs else read.element(element) for element in names]
