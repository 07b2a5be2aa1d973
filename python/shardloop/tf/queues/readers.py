"""Readers, which take the names of files from a queue and give keys and records."""

from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf.files.records import TFRecordOptions
from shardloop.tf.framework import Operation, Tensor, add_op, op
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.queues.queues import resource_handle

mirror("python.ops.io_ops", "")


@export(v1=["ReaderBase"])
class ReaderBase:
    def __init__(self, reader_ref: Tensor, supports_serialize: bool = False) -> None:
        if executing_eagerly():
            raise RuntimeError("a reader needs a graph; while executing eagerly, use tf.data")
        self.reader_ref, self.supports_serialize = reader_ref, supports_serialize

    def _read(self, op_type: str, queue: Any, *count: Any, name: str | None) -> tuple[Any, ...]:
        handle = getattr(queue, "queue_ref", queue)
        return tuple(add_op(op_type, self.reader_ref, handle, *count, name=name).outputs)

    def read(self, queue: Any, name: str | None = None) -> tuple[Any, ...]:
        return self._read("ReaderReadV2", queue, name=name)

    def read_up_to(self, queue: Any, num_records: Any, name: str | None = None) -> tuple[Any, ...]:
        """Gives fewer at the end of a file."""
        return self._read("ReaderReadUpToV2", queue, num_records, name=name)

    def num_records_produced(self, name: str | None = None) -> Tensor:
        return op("ReaderNumRecordsProducedV2", self.reader_ref, name=name)

    def num_work_units_completed(self, name: str | None = None) -> Tensor:
        return op("ReaderNumWorkUnitsCompletedV2", self.reader_ref, name=name)

    def reset(self, name: str | None = None) -> Operation:
        return add_op("ReaderResetV2", self.reader_ref, name=name)


@export(v1=["WholeFileReader"])
class WholeFileReader(ReaderBase):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(resource_handle("WholeFileReaderV2", name, None))


@export(v1=["IdentityReader"])
class IdentityReader(ReaderBase):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(resource_handle("IdentityReaderV2", name, None))


@export(v1=["TextLineReader"])
class TextLineReader(ReaderBase):
    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        skipped = int(skip_header_lines or 0)
        super().__init__(resource_handle("TextLineReaderV2", name, None, skip_header_lines=skipped))


@export(v1=["TFRecordReader"])
class TFRecordReader(ReaderBase):
    def __init__(self, name: str | None = None, options: Any = None) -> None:
        kind = TFRecordOptions.get_compression_type_string(options)
        super().__init__(resource_handle("TFRecordReaderV2", name, None, compression_type=kind))


@export(v1=["FixedLengthRecordReader"])
class FixedLengthRecordReader(ReaderBase):
    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        handle = resource_handle(
            "FixedLengthRecordReaderV2",
            name,
            None,
            record_bytes=record_bytes,
            header_bytes=header_bytes,
            footer_bytes=footer_bytes,
            hop_bytes=hop_bytes,
            encoding=encoding,
        )
        super().__init__(handle)
