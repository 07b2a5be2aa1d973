"""Loading a SavedModel into a session."""

import os
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf import protos
from shardloop.tf.framework.errors import DataLossError, NotFoundError
from shardloop.tf.saved_model.graphs import import_prefix, mapped_inputs, text_of
from shardloop.tf.saved_model.meta_graphs import import_collections
from shardloop.tf.saved_model.signatures import spelled


@export("python.saved_model.loader_impl.parse_saved_model")
def parse_saved_model(export_dir: Any) -> Any:
    try:
        contents = _core.model_file(os.fsdecode(export_dir))
    except (NotFoundError, DataLossError) as error:
        raise OSError(error.message) from None
    return protos.message("SavedModel").FromString(contents)


@export("saved_model.contains_saved_model")
@spelled("loader", "maybe_saved_model_directory")
def contains_saved_model(export_dir: Any) -> bool:
    return _core.is_saved_model(os.fsdecode(export_dir))


def _graph_with_tags(model: Any, tags: Any) -> Any:
    wanted = [text_of(tag) for tag in tags]
    for meta in model.meta_graphs:
        if set(meta.meta_info_def.tags) == set(wanted):
            return meta
    others = [sorted(meta.meta_info_def.tags) for meta in model.meta_graphs]
    raise RuntimeError(
        f"MetaGraphDef associated with tags {str(wanted)[1:-1]} could not be found in SavedModel. "
        f"Its sets of tags are {others}"
    )


@spelled("loader", "load")
def load(
    sess: Any,
    tags: Any,
    export_dir: Any,
    import_scope: str | None = None,
    clear_devices: bool = False,
    input_map: Any = None,
) -> Any:
    """Adds the graph that has exactly `tags`, restores it, and gives its MetaGraphDef."""
    meta, graph = _graph_with_tags(parse_saved_model(export_dir), tags), sess.graph
    with graph.as_default():
        inputs, prefix = mapped_inputs(input_map), import_prefix(graph, import_scope)
        folder = os.fsdecode(export_dir)
        read = _core.read_model(graph, meta.SerializeToString(), folder, prefix, inputs)
        import_collections(graph, meta, read, prefix)
    for op in read.setup():
        sess.run(op)
    return meta
