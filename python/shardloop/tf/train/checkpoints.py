"""Checkpoints as files: reading them, their state file, and initial values from them."""

import functools
import math
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.tf import protos
from shardloop.tf.framework import DType, Graph, GraphKeys, dtypes, get_default_graph
from shardloop.tf.framework.errors import InvalidArgumentError, NotFoundError
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.variables import EagerVariable, as_variable

STATE_FILE = "checkpoint"
_Function = TypeVar("_Function")

protos.export_messages("python.training.checkpoint_state_pb2", "CheckpointState")
protos.export_messages("core.protobuf.trackable_object_graph_pb2", "TrackableObjectGraph")


@functools.cache
def eager_engine() -> _core.Session:
    """Eager variables can be reached from any session."""
    return _core.Session(Graph(), 1, 0, "")


def plain_saver(parts: list[tuple[Any, ...]]) -> _core.Saver:
    """One that deletes nothing, and gives paths from the state file's folder."""
    return _core.Saver(parts, 0, 0.0, False, True, False)


def keyed_parts(item: Any, key: str | None = None) -> list[tuple[Any, ...]]:
    """What C++ takes for a variable, or for the parts of one: by default under its own name."""
    several = isinstance(item, (list, tuple, PartitionedVariable))
    variables = [as_variable(part) for part in (item if several else [item])]
    infos = [variable._save_slice_info for variable in variables]
    if several and (None in infos or len({info.full_name for info in infos if info}) > 1):
        raise ValueError(f"Slices must all be from the same tensor: {[v.name for v in variables]}")
    # As in TensorFlow, one part that is given a key by itself is a tensor by itself.
    if not several and (key is not None or infos[0] is None):
        return [(variables[0].op.name if key is None else key, variables[0])]
    return [
        (info.full_name if key is None else key, variable, info.full_shape, info.var_offset)
        for variable, info in zip(variables, infos, strict=True)
    ]


@export(
    "python.pywrap_tensorflow.NewCheckpointReader",
    "python.training.py_checkpoint_reader.NewCheckpointReader",
    v1=["train.NewCheckpointReader"],
)
class CheckpointReader:
    def __init__(self, filepattern: Any) -> None:
        self._reader = _core.CheckpointReader(os.fsdecode(filepattern))
        self._stored = {key: (number, shape) for key, number, shape in self._reader.list()}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {key: list(shape) for key, (_, shape) in self._stored.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {key: dtypes.as_dtype(number) for key, (number, _) in self._stored.items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return os.fsdecode(tensor_str) in self._stored

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        return self._reader.read(os.fsdecode(tensor_str))

    def debug_string(self) -> bytes:
        types = protos.message("BundleEntryProto").DESCRIPTOR.fields_by_name["dtype"].enum_type
        return "".join(
            f"{key} ({types.values_by_number[number].name}) [{','.join(map(str, shape))}]\n"
            for key, (number, shape) in self._stored.items()
        ).encode()


def _spellings(name: str) -> Callable[[_Function], _Function]:
    return export(f"train.{name}", f"contrib.framework.{name}")


@_spellings("load_checkpoint")
def load_checkpoint(ckpt_dir_or_file: Any) -> CheckpointReader:
    try:
        return CheckpointReader(ckpt_dir_or_file)
    except NotFoundError as error:
        if "this is a folder" not in error.message:
            raise
        raise ValueError(f"Couldn't find 'checkpoint' file or checkpoints: {error}") from None


@_spellings("load_variable")
def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


@_spellings("list_variables")
def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


@export("contrib.framework.init_from_checkpoint", v1=["train.init_from_checkpoint"])
def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Replaces initialisers. A key of the checkpoint maps to a variable, its parts or its name, and
    a scope, with a slash at its end, to a scope."""
    reader = load_checkpoint(ckpt_dir_or_file)._reader
    pairs = list(assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map)
    names = [(key, own) for key, own in pairs if isinstance(own, str)]
    named = [
        part for key, own in pairs if not isinstance(own, str) for part in keyed_parts(own, key)
    ]
    graph = get_default_graph()
    known = [part for variable in _core.shared_variables(graph) for part in keyed_parts(variable)]
    # A name may also be that of one part, or of a variable that `get_variable` did not make.
    wanted = {own for _, own in names} - {part[0] for part in known}
    everything = graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
    known += [(v.op.name, v) for v in everything if v.op.name in wanted]
    try:
        # An eager variable has no initialiser, and takes its value now.
        if eager := [part for part in named if isinstance(part[1], EagerVariable)]:
            plain_saver(eager).restore(eager_engine(), reader)
        named = [part for part in named if not isinstance(part[1], EagerVariable)]
        _core.init_from_checkpoint(graph, reader.prefix(), named, known, names)
    except (InvalidArgumentError, NotFoundError) as error:
        raise ValueError(error.message) from None


@export("train.latest_checkpoint")
def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    return _core.latest_checkpoint(os.fsdecode(checkpoint_dir), latest_filename or STATE_FILE)


@export(v1=["train.checkpoint_exists"])
def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    return _core.checkpoint_time(os.fsdecode(checkpoint_prefix)) is not None


@export(v1=["train.get_checkpoint_mtimes"])
def get_checkpoint_mtimes(checkpoint_prefixes: Iterable[Any]) -> list[float]:
    times = (_core.checkpoint_time(os.fsdecode(prefix)) for prefix in checkpoint_prefixes)
    return [seconds for seconds in times if seconds is not None]


@export(v1=["train.remove_checkpoint"])
@on_first_host
def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    expect_current_format(checkpoint_format_version)
    _core.remove_checkpoint(os.fsdecode(checkpoint_prefix), meta_graph_suffix)


def expect_current_format(version: int) -> None:
    if version != 2:
        raise NotImplementedError(
            "checkpoints of the old format are not supported; use SaverDef.V2"
        )


def _state_message(
    latest: str, paths: list[str], times: Iterable[float] | None, preserved: float | None
) -> Any:
    return protos.message("CheckpointState")(
        model_checkpoint_path=latest,
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=times,
        last_preserved_timestamp=preserved,
    )


@export("train.get_checkpoint_state")
def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """A CheckpointState message, or None if the folder has no state file."""
    state = _core.read_checkpoint_state(os.fsdecode(checkpoint_dir), latest_filename or STATE_FILE)
    return state and _state_message(*state)


@export(v1=["train.generate_checkpoint_state_proto"])
def generate_checkpoint_state_proto(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Iterable[str] | None = None,
    all_model_checkpoint_timestamps: list[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    paths = list(all_model_checkpoint_paths or ())
    if paths[-1:] != [model_checkpoint_path]:
        paths.append(model_checkpoint_path)
    times = all_model_checkpoint_timestamps
    if times and len(times) != len(paths):
        raise ValueError(f"there are {len(times)} times for {len(paths)} checkpoints")
    if not posixpath.isabs(save_dir):
        paths = [p if posixpath.isabs(p) else posixpath.relpath(p, save_dir) for p in paths]
    return _state_message(paths[-1], paths, times, last_preserved_timestamp)


@export(v1=["train.update_checkpoint_state"])
@on_first_host
def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: Any,
    all_model_checkpoint_paths: Iterable[Any] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Iterable[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    try:
        _core.write_checkpoint_state(
            os.fsdecode(save_dir),
            latest_filename or STATE_FILE,
            os.fsdecode(model_checkpoint_path),
            [os.fsdecode(path) for path in all_model_checkpoint_paths or ()],
            list(all_model_checkpoint_timestamps or ()),
            last_preserved_timestamp or 0.0,
        )
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None


def _evaluation_spellings(name: str) -> list[str]:
    return [f"contrib.training.{name}", f"contrib.training.python.training.evaluation.{name}"]


@export(
    "python.training.checkpoint_utils.wait_for_new_checkpoint",
    *_evaluation_spellings("wait_for_new_checkpoint"),
)
def wait_for_new_checkpoint(
    checkpoint_dir: Any,
    last_checkpoint: str | None = None,
    seconds_to_sleep: float = 1,
    timeout: float | None = None,
) -> str | None:
    limit = math.inf if timeout is None else timeout
    folder = os.fsdecode(checkpoint_dir)
    return _core.wait_for_new_checkpoint(folder, last_checkpoint or "", seconds_to_sleep, limit)


@export("train.checkpoints_iterator", *_evaluation_spellings("checkpoints_iterator"))
def checkpoints_iterator(
    checkpoint_dir: Any,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], Any] | None = None,
) -> Iterator[str]:
    """Each latest checkpoint, as it appears. After `timeout`, `timeout_fn` says whether to end."""
    last = None
    while True:
        found = wait_for_new_checkpoint(checkpoint_dir, last, timeout=timeout)
        if found is not None:
            last, due = found, time.monotonic() + min_interval_secs
            yield found
            time.sleep(max(0, due - time.monotonic()))
        elif timeout_fn is None or timeout_fn():
            return
