"""Writes and reads event files from Python."""

import threading
import time
from typing import Any, ClassVar, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf import protos
from shardloop.tf.files.file_object import encode_path
from shardloop.tf.files.records import RecordIterator
from shardloop.tf.framework import Graph, errors
from shardloop.tf.saved_model.graphs import beside_training


@export("python.summary.writer.writer.FileWriter", v1=["summary.FileWriter"])
class FileWriter:
    """Each event reaches the file at once, which meets any `max_queue` and `flush_secs`."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir = logdir
        self._events = self._open(encode_path(logdir), encode_path(filename_suffix or ""))
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def _open(self, folder: bytes, suffix: bytes) -> _core.EventWriter:
        return _core.new_event_writer(folder, suffix)

    def get_logdir(self) -> str:
        return encode_path(self._logdir).decode(errors="surrogateescape")

    def _add(self, step: Any, **what: Any) -> None:
        step = None if step is None else int(step)
        self.add_event(protos.message("Event")(wall_time=time.time(), step=step, **what))

    def add_event(self, event: Any) -> None:
        self._events.add_event(event.SerializeToString())

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """`summary` is a Summary, or the bytes that a summary op gave."""
        data = protos.serialized(summary)
        if not isinstance(data, bytes):
            raise TypeError(f"expected a Summary or its bytes, not {summary!r}; run the op first")
        self._events.add_summary(data, 0 if global_step is None else int(global_step))

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        self._add(global_step, session_log=session_log)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        if graph is not None and graph_def is not None:
            raise ValueError("give a graph or a graph_def, but not both")
        given = graph_def if graph is None else graph
        if isinstance(given, Graph):
            with beside_training("the graph's event"):
                self._add(global_step, graph_def=_core.graph_def(given, True, True))
        elif protos.is_message(given, "GraphDef"):
            self._add(global_step, graph_def=given.SerializeToString())
        else:
            raise TypeError(f"expected a Graph or a GraphDef, not {given!r}")

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Runs are not traced, so the metadata of one of ours is empty."""
        data = run_metadata.SerializeToString() if hasattr(run_metadata, "DESCRIPTOR") else b""
        self._add(global_step, tagged_run_metadata={"tag": tag, "run_metadata": data})

    def flush(self) -> None:
        """Nothing is ever waiting."""

    def close(self) -> None:
        self._events.close()

    def reopen(self) -> None:
        """The next event after `close` starts a new file in any case."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _SharedWriter(FileWriter):
    """Writes to the file that hooks and estimators use for the folder."""

    def _open(self, folder: bytes, suffix: bytes) -> _core.EventWriter:
        return _core.shared_event_writer(folder)


@export("python.summary.writer.writer_cache.FileWriterCache", v1=["summary.FileWriterCache"])
class FileWriterCache:
    _writers: ClassVar[dict[bytes, FileWriter]] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls, logdir: Any) -> FileWriter:
        key = encode_path(logdir)
        with cls._lock:
            if key not in cls._writers:
                cls._writers[key] = _SharedWriter(logdir)
            return cls._writers[key]

    @classmethod
    def clear(cls) -> None:
        with cls._lock:
            cls._writers.clear()
            _core.close_shared_event_writers()


@export("python.summary.summary_iterator.summary_iterator", v1=["train.summary_iterator"])
class EventIterator(RecordIterator):
    """The Event messages of a file."""

    def __init__(self, path: Any) -> None:
        super().__init__(path)
        self._path = path
        self._count = 0

    def __next__(self) -> Any:
        from google.protobuf.message import DecodeError

        record = super().__next__()
        self._count += 1
        try:
            return protos.message("Event").FromString(record)
        except DecodeError:
            cause = f"{self._path}: record {self._count - 1} is not an event"
            raise errors.DataLossError(None, None, cause) from None
