"""MetaGraphDefs: the collections, which only Python holds, and the Saver."""

import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.settings import VERSIONS
from shardloop.tf import protos
from shardloop.tf.files import gfile
from shardloop.tf.framework import (
    Graph,
    GraphKeys,
    Operation,
    Tensor,
    TensorLike,
    Variable,
    add_op,
    get_default_graph,
)
from shardloop.tf.framework.graph import as_operation
from shardloop.tf.framework.variables import SaveSliceInfo, as_variable
from shardloop.tf.saved_model.graphs import import_prefix, mapped_inputs, write_message
from shardloop.tf.train.checkpoints import keyed_parts
from shardloop.tf.train.saver import Saver

# Their items are VariableDefs, and C++ fills them on import.
_OF_VARIABLES = {
    GraphKeys.GLOBAL_STEP,
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
}
# Their items are objects of TensorFlow's own, and mean nothing as bytes.
_OF_OBJECTS = {
    GraphKeys.COND_CONTEXT,
    GraphKeys.QUEUE_RUNNERS,
    GraphKeys.SAVERS,
    GraphKeys.WHILE_CONTEXT,
}

mirror("python.framework.meta_graph", "train")


def _describe_collection(meta: Any, graph: Graph, key: str) -> None:
    """Leaves out a collection of things that have no form in a file."""
    items = graph.get_collection(key)
    kind, values = None, items
    if key in _OF_VARIABLES:
        own = [item for item in items if isinstance(item, Variable) and item.graph is graph]
        kind, values = "bytes_list", [_core.variable_def(keyed_parts(item)) for item in own]
    elif all(isinstance(item, (TensorLike, Operation)) for item in items):
        elements = [item if isinstance(item, Operation) else item.op for item in items]
        kind = "node_list"
        values = [
            item.name
            for item, op in zip(items, elements, strict=True)
            if op.graph is graph and not _core.is_inside(op)
        ]
    elif all(isinstance(item, (str, bytes)) for item in items):
        kind, values = "bytes_list", [os.fsencode(item) for item in items]
    elif all(isinstance(item, int) for item in items):
        kind, values = "int64_list", [int(item) for item in items]
    elif all(isinstance(item, (int, float)) for item in items):
        kind = "float_list"
    if kind and values:
        getattr(meta.collection_def[key], kind).value.extend(values)


def describe(graph: Graph, saver: Saver | None, keys: Iterable[Any] | None = None) -> Any:
    """A MetaGraphDef that lacks only its graph."""
    meta = protos.message("MetaGraphDef")()
    meta.meta_info_def.tensorflow_version = VERSIONS[2]
    for key in graph.get_all_collection_keys() if keys is None else keys:
        if isinstance(key, str):
            _describe_collection(meta, graph, key)
    if saver is not None:
        meta.saver_def.max_to_keep = saver._max_to_keep
        meta.saver_def.keep_checkpoint_every_n_hours = saver._keep_checkpoint_every_n_hours
    return meta


def saved_by(saver: Saver | None) -> tuple[list[Any], dict[str, Tensor]]:
    """The variables and the tables."""
    if saver is None:
        return [], {}
    saver.build()
    tables = {item.name: getattr(item, "_handle", None) for item in saver._objects}
    if lacking := [name for name, handle in tables.items() if not isinstance(handle, Tensor)]:
        raise NotImplementedError(f"only variables and tables can be exported, not {lacking}")
    return saver._parts, {name: handle for name, handle in tables.items() if handle is not None}


def checkpoint_meta_graph(graph: Graph, saver: Saver) -> bytes:
    """What goes beside a checkpoint."""
    rest = describe(graph, saver).SerializeToString()
    return _core.meta_graph_def(graph, rest, *saved_by(saver), True)


@export(v1=["train.export_meta_graph"])
def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Any = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    saver: Saver | None = None,
) -> Any:
    """Devices and debugging data are never written, and default attributes always are."""
    if export_scope or graph_def is not None or saver_def is not None:
        raise NotImplementedError(
            "export_scope, graph_def and saver_def are not supported; use Saver.export_meta_graph"
        )
    graph = graph or get_default_graph()
    if graph.is_eager:
        raise RuntimeError("Exporting meta graphs is not supported when eager execution is enabled")
    meta = describe(graph, saver, collection_list)
    if meta_info_def is not None:
        meta.meta_info_def.MergeFromString(meta_info_def.SerializeToString())
    meta.ParseFromString(
        _core.meta_graph_def(graph, meta.SerializeToString(), *saved_by(saver), False)
    )
    if filename:
        write_message(meta, os.fsdecode(filename), as_text)
    return meta


@export("python.framework.meta_graph.read_meta_graph_file")
def read_meta_graph_file(filename: Any) -> Any:
    from google.protobuf import message, text_format

    if not gfile.exists(filename):
        raise OSError(f"File does not exist. Received: {os.fsdecode(filename)}.")
    contents = gfile.read_file_to_string(filename, True)
    meta = protos.message("MetaGraphDef")()
    try:
        meta.ParseFromString(contents)
    except message.DecodeError:
        try:
            text_format.Parse(contents, meta, allow_unknown_field=True)
        except (text_format.ParseError, UnicodeError) as error:
            raise OSError(f"Cannot parse file {os.fsdecode(filename)}: {error}") from None
    return meta


def _element(read: _core.ReadModel, name: str) -> Any:
    element = read.element(name)
    is_variable = as_operation(element).type in ("VariableV2", "VarHandleOp")
    return as_variable(element) if is_variable and isinstance(element, Tensor) else element


def _note_slices(read: _core.ReadModel, serialized: Iterable[bytes], prefix: str) -> None:
    for described in map(protos.message("VariableDef").FromString, serialized):
        info = described.save_slice_info_def
        if info.full_name and read.contains(described.variable_name):
            _element(read, described.variable_name)._save_slice_info = SaveSliceInfo(
                prefix + info.full_name,
                list(info.full_shape),
                list(info.var_offset),
                list(info.var_shape),
            )


def import_collections(graph: Graph, meta: Any, read: _core.ReadModel, prefix: str) -> None:
    for key, collection in sorted(meta.collection_def.items()):
        kind = collection.WhichOneof("kind")
        if kind in (None, "any_list") or key in _OF_OBJECTS:
            continue
        items = list(getattr(collection, kind).value)
        if kind == "bytes_list" and key in _OF_VARIABLES:
            _note_slices(read, items, prefix)
            continue
        if kind == "node_list":
            items = [_element(read, name) for name in items if read.contains(name)]
        graph.get_collection_ref(key).extend(items)
    graph._catch_up()


class _ImportedTable:
    """What a Saver needs of a changeable table."""

    def __init__(self, name: str, handle: Tensor) -> None:
        self.name, self._handle = name, handle
        types = {"Tkeys": "key_dtype", "Tvalues": "value_dtype"}
        attrs = {attr: handle.op.get_attr(source) for attr, source in types.items()}
        both = add_op("LookupTableExportV2", handle, **attrs).outputs
        self.specs = [
            SimpleNamespace(name=f"{name}-{ending}", tensor=tensor)
            for ending, tensor in zip(["keys", "values"], both, strict=True)
        ]

    def restore(self, restored_tensors: Any, restored_shapes: Any) -> Operation:
        return add_op("LookupTableImportV2", self._handle, *restored_tensors)


def imported_saver(meta: Any, read: _core.ReadModel, prefix: str) -> Saver | None:
    """One that uses the keys that the file's own would."""
    if not meta.saver_def.restore_op_name:
        found = get_default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES, prefix or None)
        return Saver({v.op.name.removeprefix(prefix): v for v in found}) if found else None
    parts, tables = read.restored(meta.saver_def.restore_op_name)
    keyed: dict[str, Any] = {name: _ImportedTable(name, table) for name, table in tables.items()}
    for key, variable, *part in parts:
        if part:
            info = SaveSliceInfo(key, part[0], part[1], variable.shape.as_list())
            variable._save_slice_info = variable._save_slice_info or info
            keyed.setdefault(key, []).append(variable)
        else:
            keyed[key] = variable
    return Saver(
        keyed,
        max_to_keep=meta.saver_def.max_to_keep,
        keep_checkpoint_every_n_hours=meta.saver_def.keep_checkpoint_every_n_hours or 10000.0,
        allow_empty=True,
    )


@export(v1=["train.import_meta_graph"])
def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Any = None,
) -> Saver | None:
    """Devices are always cleared."""
    meta, graph = meta_graph_or_file, get_default_graph()
    if not protos.is_message(meta, "MetaGraphDef"):
        meta = read_meta_graph_file(meta)
    inputs, prefix = mapped_inputs(input_map), import_prefix(graph, import_scope)
    read = _core.read_meta_graph(graph, meta.SerializeToString(), prefix, inputs, False)
    import_collections(graph, meta, read, prefix)
    return imported_saver(meta, read, prefix)
