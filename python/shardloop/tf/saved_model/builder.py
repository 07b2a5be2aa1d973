"""Writing a SavedModel."""

import os
import posixpath
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.tf.framework import Graph, GraphKeys, Operation, Tensor, get_default_graph, state
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.errors import AlreadyExistsError
from shardloop.tf.saved_model import meta_graphs, signatures
from shardloop.tf.saved_model.graphs import text_of
from shardloop.tf.train.saver import Saver


@export(v1=["saved_model.Builder", "saved_model.builder.SavedModelBuilder"])
class SavedModelBuilder:
    """The folder appears when `save` is called, and not before. Devices are never written."""

    @on_first_host
    def __init__(self, export_dir: Any) -> None:
        self._export_dir = export_dir
        try:
            self._writer = _core.ModelWriter(os.fsdecode(export_dir))
        except AlreadyExistsError as error:
            raise AssertionError(f"Export directory already exists: {error.message}") from None
        self._stored: set[str] | None = None

    @on_first_host
    def add_meta_graph_and_variables(
        self,
        sess: Any,
        tags: Any,
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        if self._stored is not None:
            raise AssertionError("The variables have been saved already; call `add_meta_graph`")
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
            prefix = posixpath.join(self._writer.folder(), "variables", "variables")
            saver.save(sess, prefix, write_meta_graph=False, write_state=False)
            init_op = legacy_init_op if main_op is None else main_op
            self._add(sess.graph, tags, signature_def_map, assets_collection, init_op, saver)
        self._stored = {key for key, *_ in saver._parts}

    @on_first_host
    def add_meta_graph(
        self,
        tags: Any,
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """Adds the default graph, which shares the variables that were saved."""
        if self._stored is None:
            raise AssertionError(
                "The variables have not been saved; call `add_meta_graph_and_variables` first"
            )
        saver = saver or Saver(allow_empty=True)
        if lacking := {key for key, *_ in meta_graphs.saved_by(saver)[0]} - self._stored:
            raise ValueError(f"the first graph of the model has no variables {sorted(lacking)}")
        init_op = legacy_init_op if main_op is None else main_op
        self._add(get_default_graph(), tags, signature_def_map, assets_collection, init_op, saver)

    def _add(
        self, graph: Graph, tags: Any, signature_defs: Any, assets: Any, init_op: Any, saver: Saver
    ) -> None:
        meta = meta_graphs.describe(graph, saver)
        meta.meta_info_def.tags.extend(text_of(tag) for tag in tags)
        for key, signature in (signature_defs or {}).items():
            if key.startswith("__saved_model_"):
                raise KeyError(f"SignatureDef map key '{key}' is reserved; use another")
            for name, info in [*signature.inputs.items(), *signature.outputs.items()]:
                if info.WhichOneof("encoding") is None:
                    raise AssertionError(f"'{name}' of signature '{key}' names no tensor")
            meta.signature_def[key].ParseFromString(signature.SerializeToString())
        if init_op is not None:
            if not isinstance(init_op, Operation):
                raise TypeError(f"Expected {init_op!r} to be an Operation")
            meta.collection_def[signatures.MAIN_OP_KEY].node_list.value[:] = [init_op.name]
        if not all(isinstance(asset, Tensor) for asset in assets or ()):
            raise TypeError(f"the paths of assets must be constant tensors, not {assets!r}")
        rest = meta.SerializeToString()
        self._writer.add(graph, rest, *meta_graphs.saved_by(saver), list(assets or ()))

    @on_first_host
    def save(self, as_text: bool = False) -> bytes:
        return os.fsencode(self._writer.publish(bool(as_text)))


@export(v1=["saved_model.simple_save"])
def simple_save(
    session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None
) -> None:
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(
        session,
        [signatures.SERVING],
        {signatures.DEFAULT_KEY: signatures.predict_signature_def(inputs, outputs)},
        session.graph.get_collection(GraphKeys.ASSET_FILEPATHS),
        main_op=legacy_init_op,
    )
    builder.save()


@export(v1=["saved_model.main_op.main_op"])
def main_op() -> Operation:
    """As in TensorFlow, it also sets the global variables to their initial values."""
    return group(
        state.global_variables_initializer(),
        state.local_variables_initializer(),
        state.tables_initializer(),
    )
