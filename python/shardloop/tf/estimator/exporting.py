"""An estimator's model as a SavedModel."""

import os
import posixpath
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.tf.client.session import Session
from shardloop.tf.estimator.specs import EstimatorSpec, ModeKeys
from shardloop.tf.files import gfile
from shardloop.tf.framework import Graph, GraphKeys, state
from shardloop.tf.framework.errors import NotFoundError
from shardloop.tf.framework.variable_scopes import get_variable_scope, variable_scope
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.saved_model import signatures
from shardloop.tf.saved_model.builder import SavedModelBuilder
from shardloop.tf.train.checkpoints import latest_checkpoint
from shardloop.tf.train.saver import Saver
from shardloop.tf.train.scaffold import Scaffold

# In the order in which they are written. The first has the most variables.
EXPORT_TAG_MAP = export("estimator.export.EXPORT_TAG_MAP")(
    {
        ModeKeys.TRAIN: [signatures.TRAINING],
        ModeKeys.EVAL: [signatures.EVAL],
        ModeKeys.PREDICT: [signatures.SERVING],
    }
)


class ExportedGraph(NamedTuple):
    tags: list[str]
    mode: str
    receive: Callable[[], Any]
    build: Callable[[Any, Any], EstimatorSpec]


def _prefixed(prefix: str, tensors: Any) -> dict[str, Any]:
    if not isinstance(tensors, dict):
        return {prefix: tensors}
    names = ("/".join(key) if isinstance(key, tuple) else key for key in tensors)
    return {
        name if name.startswith(prefix) else f"{prefix}/{name}": tensor
        for name, tensor in zip(names, tensors.values(), strict=True)
    }


def _supervised_signatures(spec: EstimatorSpec, received: dict[str, Any]) -> dict[str, Any]:
    outputs = {"loss": spec.loss, **_prefixed("predictions", spec.predictions)}
    for name, (value, update) in _prefixed("metrics", spec.eval_metric_ops).items():
        outputs |= {f"{name}/value": value, f"{name}/update_op": update}
    method = (
        signatures.SUPERVISED_EVAL if spec.mode == ModeKeys.EVAL else signatures.SUPERVISED_TRAIN
    )
    return {spec.mode: signatures.signature_of(received, outputs, method)}


@export("estimator.export.build_all_signature_defs")
def serving_signatures(
    receiver_tensors: Any, export_outputs: Any, receiver_tensors_alternatives: Any = None
) -> dict[str, Any]:
    """Each output with each way of receiving. A pair that does not fit is left out, and logged."""
    ways = {"": receiver_tensors}
    ways |= {f"{name}:": way for name, way in (receiver_tensors_alternatives or {}).items()}
    found = {}
    for prefix, received in ways.items():
        for key, output in export_outputs.items():
            try:
                found[f"{prefix}{key}"] = output.as_signature_def(received)
            except ValueError as error:
                get_logger().warning("The signature '%s%s' is left out: %s", prefix, key, error)
    if signatures.DEFAULT_KEY not in found:
        get_logger().warning("The export has no default signature.")
    return found


def _restore(saver: Saver, session: Session, checkpoint: str, mode: str) -> None:
    try:
        saver.restore(session, checkpoint)
    except NotFoundError as error:
        raise ValueError(
            "Could not load all requested variables from checkpoint: for mode "
            f"'{mode}', model_fn makes variables that training did not. {error.message}"
        ) from None


def _add_graph(
    builder: SavedModelBuilder, wanted: ExportedGraph, checkpoint: str | None, graph: Graph
) -> None:
    """With a checkpoint, it also writes the variables."""
    # A replica can use no other kind of variable.
    with variable_scope(get_variable_scope(), use_resource=True, auxiliary_name_scope=False):
        state.create_global_step(graph)
    receiver = wanted.receive()
    spec = wanted.build(receiver.features, getattr(receiver, "labels", None))
    if wanted.mode == ModeKeys.PREDICT:
        alternatives = getattr(receiver, "receiver_tensors_alternatives", None)
        found = serving_signatures(receiver.receiver_tensors, spec.export_outputs, alternatives)
    else:
        found = _supervised_signatures(spec, receiver.receiver_tensors)
    if wanted.mode == ModeKeys.TRAIN:
        graph.add_to_collection(signatures.TRAIN_OP_KEY, spec.train_op)
    saver = spec.scaffold.saver or Saver()
    saver.build()
    init_op = spec.scaffold.local_init_op
    arguments: dict[str, Any] = {
        "tags": wanted.tags,
        "signature_def_map": found,
        "assets_collection": graph.get_collection(GraphKeys.ASSET_FILEPATHS),
        "main_op": Scaffold.default_local_init_op() if init_op is None else init_op,
        "saver": saver,
    }
    if checkpoint is None:
        builder.add_meta_graph(**arguments)
        return
    with Session(graph=graph) as session:
        _restore(saver, session, checkpoint, wanted.mode)
        builder.add_meta_graph_and_variables(session, **arguments)


def versions_in(folder: str) -> list[int]:
    """Of the exports that are in a folder, oldest first."""
    names = gfile.listdir(folder) if gfile.isdir(folder) else []
    return sorted(int(name) for name in (n.rstrip("/") for n in names) if name.isdecimal())


@export("estimator.export.get_timestamped_export_dir")
def get_timestamped_export_dir(export_dir_base: Any) -> bytes:
    """Named for the time in seconds, or if need be later, so that it is the newest version."""
    base = os.fsdecode(export_dir_base)
    version = max([int(time.time()), *(known + 1 for known in versions_in(base))])
    return os.fsencode(posixpath.join(base, str(version)))


def _copy_extra_assets(assets: Any, folder: str) -> None:
    for name, source in assets.items():
        path = posixpath.normpath(os.fsdecode(name))
        if posixpath.isabs(path) or path.split("/")[0] in (".", ".."):
            raise ValueError(f"the key {name!r} of assets_extra is not a path inside the export")
        target = posixpath.join(folder, "assets.extra", path)
        gfile.makedirs(posixpath.dirname(target))
        gfile.copy(source, target)


def _checkpoint_to_export(estimator: Any, given: Any) -> str:
    if found := given or estimator.latest_checkpoint():
        return os.fsdecode(found)
    if not estimator._warm_start_settings:
        raise ValueError(f"Couldn't find trained model at {estimator.model_dir}.")
    start = os.fsdecode(estimator._warm_start_settings.ckpt_to_initialize_from)
    return (gfile.isdir(start) and latest_checkpoint(start)) or start


@on_first_host
def export_graphs(
    estimator: Any,
    export_dir_base: Any,
    graphs: Sequence[ExportedGraph],
    assets_extra: Any,
    as_text: bool,
    checkpoint_path: Any,
) -> bytes:
    """Gives the new folder. The graphs share the variables of the first."""
    checkpoint: str | None = _checkpoint_to_export(estimator, checkpoint_path)
    folder = get_timestamped_export_dir(export_dir_base)
    builder = SavedModelBuilder(folder)
    try:
        for wanted in graphs:
            with Graph().as_default() as graph:
                graph.seed = estimator._config.tf_random_seed
                _add_graph(builder, wanted, checkpoint, graph)
            checkpoint = None
        _copy_extra_assets(assets_extra or {}, builder._writer.folder())
        get_logger().info("SavedModel written to: %s", os.fsdecode(builder.save(as_text)))
    finally:
        # A traceback would otherwise keep the unfinished folder.
        del builder._writer
    return folder
