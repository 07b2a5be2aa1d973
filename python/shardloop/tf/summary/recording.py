"""Where, when and at which step the summaries of TensorFlow 2 and `contrib` are written."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.files.file_object import encode_path
from shardloop.tf.framework import (
    Operation,
    TensorLike,
    add_op,
    constant,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    get_default_graph,
    get_static_value,
    op,
)
from shardloop.tf.framework.control_flow import cond, no_op
from shardloop.tf.framework.defaults import get_default_session
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.overrides import overridden
from shardloop.tf.framework.state import get_or_create_global_step

_OPS = "python.ops.summary_ops_v2"
_WRITES = "_SUMMARY_V2"
_INITIALIZERS = "_SUMMARY_WRITER_V2"


def export_contrib(name: str, *others: str, **dialects: Any) -> Callable[[Any], Any]:
    return export(f"contrib.summary.{name}", f"{_OPS}.{name}", *others, **dialects)


class _Defaults(threading.local):
    writer: "SummaryWriter | None" = None
    step: Any = None
    # A bool, a tensor, or a function that gives one. None leaves it to the kind of summary.
    condition: Any = None


_defaults = _Defaults()


@export_contrib("SummaryWriter", v2=["summary.SummaryWriter"])
class SummaryWriter:
    """Each event reaches the file at once, so a writer needs no initialising and no flushing."""

    def __init__(self, destination: Any = None) -> None:
        self.destination = destination
        self._closed = False

    def _choices(self, step: Any) -> dict[str, Any]:
        if self._closed:
            raise RuntimeError("this SummaryWriter has been closed")
        return {"writer": self} if step is None else {"writer": self, "step": step}

    def set_as_default(self, step: Any = None) -> None:
        vars(_defaults).update(self._choices(step))

    @contextmanager
    def as_default(self, step: Any = None) -> Iterator["SummaryWriter"]:
        with overridden(_defaults, **self._choices(step)):
            yield self

    def _act(self, op_type: str) -> Operation | None:
        idle = self.destination is None
        action = no_op() if idle else add_op(op_type, writer=self.destination)
        return None if executing_eagerly() else action

    def init(self) -> Operation | None:
        return self._act("CreateSummaryFileWriter")

    def flush(self) -> Operation | None:
        return flush()

    def close(self) -> Operation | None:
        self._closed = executing_eagerly()
        return self._act("CloseSummaryWriter")


@export(f"{_OPS}.create_noop_writer", v2=["summary.create_noop_writer"])
def create_noop_writer() -> SummaryWriter:
    return SummaryWriter()


@export(f"{_OPS}.create_file_writer_v2", v2=["summary.create_file_writer"])
def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
) -> SummaryWriter:
    folder = get_static_value(logdir) if isinstance(logdir, TensorLike) else logdir
    if folder is None:
        raise ValueError("a summary writer needs a logdir that is known when it is made")
    suffix = ".v2" if filename_suffix is None else filename_suffix
    folder = folder.item() if hasattr(folder, "item") else folder
    writer = SummaryWriter(_core.summary_destination(encode_path(folder), encode_path(suffix)))
    if executing_eagerly():
        writer.init()
    else:
        get_default_graph().add_to_collection(_INITIALIZERS, writer.init())
    return writer


@export_contrib("create_file_writer", "contrib.summary.create_summary_file_writer")
def create_file_writer_v1(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
) -> SummaryWriter:
    """With no `logdir`, nothing is written."""
    if logdir is None:
        return create_noop_writer()
    return create_file_writer(logdir, filename_suffix=filename_suffix)


@export_contrib("flush", v2=["summary.flush"])
def flush(writer: Any = None, name: str | None = None) -> Operation | None:
    """Nothing is ever waiting."""
    return None if executing_eagerly() else no_op(name)


@export_contrib("summary_writer_initializer_op")
def summary_writer_initializer_op() -> list[Operation]:
    return get_default_graph().get_collection(_INITIALIZERS)


@export_contrib("initialize", v1=["summary.initialize"])
def initialize(graph: Any = None, session: Any = None) -> None:
    """Makes the files of the graph's writers. `graph` is not written to them."""
    if executing_eagerly():
        return
    if _defaults.writer is None:
        raise RuntimeError("there is no default summary writer to initialise")
    session = session or get_default_session()
    if session is None:
        raise ValueError("summary.initialize needs a session, or a default one")
    session.run(summary_writer_initializer_op())


@export("contrib.summary.all_summary_ops", f"{_OPS}.all_v2_summary_ops")
@export(v1=["summary.all_v2_summary_ops"])
def all_summary_ops() -> list[Any] | None:
    return None if executing_eagerly() else get_default_graph().get_collection(_WRITES)


@export_contrib("record_if", v2=["summary.record_if"])
def record_if(condition: Any) -> AbstractContextManager[None]:
    return overridden(_defaults, condition=condition)


@export_contrib("always_record_summaries")
def always_record_summaries() -> AbstractContextManager[None]:
    return record_if(True)


@export_contrib("never_record_summaries")
def never_record_summaries() -> AbstractContextManager[None]:
    return record_if(False)


@export_contrib("record_summaries_every_n_global_steps")
def record_summaries_every_n_global_steps(n: Any, global_step: Any = None) -> Any:
    step = get_or_create_global_step() if global_step is None else global_step
    return record_if(lambda: op("Equal", convert_to_tensor(step) % n, 0))


@export(f"{_OPS}.get_step", v2=["summary.experimental.get_step"])
def get_step() -> Any:
    return _defaults.step


@export(f"{_OPS}.set_step", v2=["summary.experimental.set_step"])
def set_step(step: Any) -> None:
    _defaults.step = step


def _condition(by_default: bool) -> Any:
    if _defaults.writer is None or _defaults.writer.destination is None:
        return False
    condition = _defaults.condition() if callable(_defaults.condition) else _defaults.condition
    condition = by_default if condition is None else condition
    if not isinstance(condition, TensorLike) or executing_eagerly():
        condition = bool(condition)
    if condition is False or not _core.region_replicas(get_default_graph()):
        return condition
    # The replicas would otherwise each write the same tag and step.
    return op("LogicalAnd", condition, op("Equal", op("XlaReplicaId"), 0))


@export(v2=["summary.should_record_summaries"])
def should_record_summaries() -> Any:
    return convert_to_tensor(_condition(by_default=True))


@export_contrib("should_record_summaries")
def should_record_summaries_v1() -> Any:
    return convert_to_tensor(_condition(by_default=False))


def record(
    op_type: str, inputs: Callable[[], Any], step: Any, *, contrib: bool = False, **attrs: Any
) -> Any:
    """Writes a summary if there is a writer and the condition holds, and gives whether it did.

    A `contrib` summary waits to be switched on, and takes the global step if it is given none.
    """
    condition = _condition(by_default=not contrib)
    if condition is False:
        return constant(False)
    writer = _defaults.writer
    assert writer is not None
    if step is None:
        step = get_or_create_global_step() if contrib else _defaults.step
    if step is None:
        raise ValueError(
            "a summary needs a step: pass step=, or call summary.experimental.set_step"
        )

    def write() -> Any:
        number = op("Cast", convert_to_tensor(step, None, None, dtypes.int64), DstT=dtypes.int64)
        with control_dependencies(
            [add_op(op_type, *inputs(), number, writer=writer.destination, **attrs)]
        ):
            return op("Identity", True)

    written = write() if condition is True else cond(condition, write, lambda: constant(False))
    if not executing_eagerly():
        get_default_graph().add_to_collection(_WRITES, written)
    return written
