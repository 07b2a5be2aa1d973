"""`tf.train.Saver`: the forms of its list of variables. Writing and retention are in C++."""

import math
import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import Deferred, export
from shardloop.hosts import on_first_host
from shardloop.tf import protos
from shardloop.tf.client.session import BaseSession
from shardloop.tf.files import gfile
from shardloop.tf.framework import GraphKeys, get_default_graph, nest
from shardloop.tf.framework.errors import NotFoundError
from shardloop.tf.framework.tensor import TensorLike
from shardloop.tf.ops.sources import placeholder
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.train.checkpoints import (
    STATE_FILE,
    CheckpointReader,
    checkpoint_exists,
    eager_engine,
    expect_current_format,
    keyed_parts,
)

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

protos.export_messages("core.protobuf.saver_pb2", "SaverDef")
export(v1=["train.SaverDef"])(Deferred(protos.__name__, "SaverDef"))


def engine_of(sess: Any) -> _core.Session:
    """Without a session, only eager variables can be reached."""
    if sess is None:
        return eager_engine()
    if not isinstance(sess, BaseSession):
        raise TypeError(f"'sess' must be a Session; {sess!r}")
    if sess._closed:
        raise RuntimeError("Attempted to use a closed Session.")
    return sess._engine


def _is_saveable_object(item: Any) -> bool:
    """Whether it is state other than a variable, such as a table, with its own ops."""
    return hasattr(item, "specs") and hasattr(item, "restore")


@export(v1=["train.Saver"])
class Saver:
    """`sharded`, `name`, `restore_sequentially` and `filename` change nothing: on one machine
    there is one data file, and no ops are added for variables."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float | None = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if saver_def is not None or builder is not None:
            raise NotImplementedError("a Saver cannot be made from a saver_def or by a builder")
        if defer_build and var_list:
            raise ValueError("If `var_list` is provided then build cannot be deferred.")
        expect_current_format(write_version)
        self._var_list, self._allow_empty = var_list, allow_empty
        self._max_to_keep = int(min(max_to_keep or 0, 2**31 - 1))
        self._keep_checkpoint_every_n_hours = float(keep_checkpoint_every_n_hours or 0)
        self._flags = bool(reshape), bool(save_relative_paths), bool(pad_step_number)
        self._is_built = False
        # The graph and its MetaGraphDef, once that can no longer change.
        self._frozen: tuple[Any, bytes] | None = None
        if not defer_build:
            self.build()

    def build(self) -> None:
        if self._is_built:
            return
        if self._var_list is None:
            graph = get_default_graph()
            keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.SAVEABLE_OBJECTS
            self._var_list = [item for key in keys for item in graph.get_collection(key)]
        given = self._var_list
        if isinstance(given, Mapping):
            pairs = list(given.items())
        elif isinstance(given, (list, tuple, set)):
            pairs = [(None, item) for item in nest.flatten(list(given))]
        else:
            raise TypeError(f"Variables to save should be passed in a dict or a list: {given!r}")
        self._is_empty = not pairs
        if self._is_empty and not self._allow_empty:
            raise ValueError("No variables to save")
        self._parts: list[tuple[Any, ...]] = []
        # For each key, the tensor to save and the placeholder that restores it.
        self._others: dict[str, tuple[Any, Any]] = {}
        self._restore_ops: list[Any] = []
        self._objects: list[Any] = []
        for key, item in pairs:
            if _is_saveable_object(item):
                self._add_object(item)
            elif not isinstance(key, (str, type(None))):
                raise TypeError(f"the names of variables must be strings, not {key!r}")
            else:
                self._parts += keyed_parts(item, key)
        self._parts.sort(key=lambda part: part[0])
        self._handle = self._saver_of(self._parts)
        self._is_built = True

    def _saver_of(self, parts: list[tuple[Any, ...]]) -> _core.Saver:
        hours = self._keep_checkpoint_every_n_hours
        return _core.Saver(parts, self._max_to_keep, hours, *self._flags)

    def _add_object(self, item: Any) -> None:
        self._objects.append(item)
        feeds = []
        for spec in item.specs:
            tensor = spec.tensor
            feeds.append(placeholder(tensor.dtype))
            self._others[spec.name] = tensor, feeds[-1]
        self._restore_ops.append(item.restore(feeds, None))

    def _expect_built(self) -> None:
        if not self._is_built:
            raise RuntimeError("`build()` should be called first if defer_build==True")

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Gives the checkpoint's prefix."""
        self._expect_built()
        path, state_file = os.fsdecode(save_path), latest_filename or STATE_FILE
        if posixpath.dirname(state_file):
            raise ValueError("'latest_filename' must not contain path components")
        if global_step is None and posixpath.basename(path) == state_file:
            raise ValueError(f"'latest_filename' collides with 'save_path': '{path}'")
        engine = engine_of(sess)
        if self._is_empty:
            return None
        if sess is not None and isinstance(global_step, (TensorLike, str)):
            global_step = sess.run(global_step)
        step = None if global_step is None else int(global_step)
        values = sess.run({k: v[0] for k, v in self._others.items()}) if self._others else {}
        extra = {
            key: np.asarray(value, self._others[key][0].dtype.as_numpy_dtype)
            for key, value in values.items()
        }
        recorded = state_file if write_state else ""
        prefix = self._handle.save(engine, path, step, recorded, meta_graph_suffix, extra)
        if write_meta_graph and sess is not None:
            self._write_meta_graph(sess.graph, f"{prefix}.{meta_graph_suffix}")
        return prefix

    @on_first_host
    def _write_meta_graph(self, graph: Any, path: str) -> None:
        from shardloop.tf.saved_model import graphs, meta_graphs

        with graphs.beside_training(path):
            written = self._frozen
            if written is None or written[0] is not graph:
                written = graph, meta_graphs.checkpoint_meta_graph(graph, self)
            self._frozen = written if graph.finalized else None
            gfile.atomic_write_string_to_file(path, written[1])

    def export_meta_graph(
        self,
        filename: Any = None,
        collection_list: Any = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> Any:
        from shardloop.tf.saved_model.meta_graphs import export_meta_graph

        return export_meta_graph(
            filename,
            collection_list=collection_list,
            as_text=as_text,
            export_scope=export_scope,
            saver=self,
        )

    def restore(self, sess: Any, save_path: Any) -> None:
        self._expect_built()
        if self._is_empty:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        prefix, engine = os.fsdecode(save_path), engine_of(sess)
        try:
            if not checkpoint_exists(prefix):
                _core.fail_without_checkpoint(prefix)
        except NotFoundError as error:
            raise ValueError(f"The passed save_path is not a valid checkpoint: {error}") from None
        get_logger().info("Restoring parameters from %s", prefix)
        reader = CheckpointReader(prefix)
        feeds = {feed: reader.get_tensor(key) for key, (_, feed) in self._others.items()}
        self._restorer(reader).restore(engine, reader._reader)
        if feeds:
            sess.run(self._restore_ops, feeds)

    def _restorer(self, reader: CheckpointReader) -> _core.Saver:
        """An object-based checkpoint has other keys, but notes its variables' names."""
        if not reader.has_tensor(OBJECT_GRAPH_KEY):
            return self._handle
        objects = protos.message("TrackableObjectGraph").FromString(
            reader.get_tensor(OBJECT_GRAPH_KEY)
        )
        keys = {a.full_name: a.checkpoint_key for node in objects.nodes for a in node.attributes}
        return self._saver_of(
            [
                (key if reader.has_tensor(key) else keys.get(key, key), *rest)
                for key, *rest in self._parts
            ]
        )

    @property
    def last_checkpoints(self) -> list[str]:
        """Those that it will delete in time, oldest first."""
        return [prefix for prefix, _ in self._handle.last_checkpoints()] if self._is_built else []

    def set_last_checkpoints(self, last_checkpoints: list[str]) -> None:
        self.set_last_checkpoints_with_time([(prefix, math.inf) for prefix in last_checkpoints])

    def set_last_checkpoints_with_time(
        self, last_checkpoints_with_time: list[tuple[str, float]]
    ) -> None:
        self._expect_built()
        self._handle.set_last_checkpoints(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[Any]) -> None:
        self._expect_built()
        self._handle.recover_last_checkpoints([os.fsdecode(path) for path in checkpoint_paths])
