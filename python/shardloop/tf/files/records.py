"""TFRecord files, one record at a time."""

import weakref
from typing import Any, ClassVar, Self

from shardloop import _core
from shardloop.exports import export, mirror
from shardloop.tf.files.file_object import encode_path
from shardloop.tf.framework import errors
from shardloop.tf.platform.compat import as_bytes

mirror("python.lib.io.python_io", "python_io")
mirror("python.lib.io.tf_record", "python_io")

_DEFLATE = 8


@export(v1=["io.TFRecordCompressionType", "python_io.TFRecordCompressionType"])
class TFRecordCompressionType:
    NONE = 0
    ZLIB = 1
    GZIP = 2


@export("io.TFRecordOptions", v1=["python_io.TFRecordOptions"])
class TFRecordOptions:
    """`flush_mode` and the buffer sizes cannot change what is read back, and have no effect."""

    compression_type_map: ClassVar[dict[int, str]] = {0: "", 1: "ZLIB", 2: "GZIP"}

    def __init__(
        self,
        compression_type: Any = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type = compression_type
        self.flush_mode = flush_mode
        self.input_buffer_size = input_buffer_size
        self.output_buffer_size = output_buffer_size
        self.window_bits = window_bits
        self.compression_level = compression_level
        self.compression_method = compression_method
        self.mem_level = mem_level
        self.compression_strategy = compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        name = cls.compression_type_map.get(kind or 0, kind)
        if name not in cls.compression_type_map.values():
            raise ValueError(f'the compression type must be "", "ZLIB" or "GZIP", not {kind!r}')
        return name


@export("io.TFRecordWriter", v1=["python_io.TFRecordWriter"])
class TFRecordWriter:
    def __init__(self, path: Any, options: Any = None) -> None:
        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        if options.compression_method not in (None, _DEFLATE):
            raise errors.InvalidArgumentError(None, None, "zlib's only compression_method is 8")
        kind = options.get_compression_type_string(options)
        bits = options.window_bits or 15
        self._writer = _core.RecordWriter(
            encode_path(path),
            kind,
            -1 if options.compression_level is None else options.compression_level,
            bits - 16 if kind == "GZIP" and bits > 15 else bits,  # zlib's way to ask for gzip.
            options.mem_level or 9,
            options.compression_strategy or 0,
        )
        # Programs leave writers open, and Python need not destroy them when it exits.
        self._finish = weakref.finalize(self, self._writer.close)

    def write(self, record: Any) -> None:
        self._writer.write(as_bytes(record))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@export(v1=["io.tf_record_iterator", "python_io.tf_record_iterator"])
class RecordIterator:
    """The records of a file, as bytes. After the last, it gives any that have been added since."""

    def __init__(self, path: Any, options: Any = None) -> None:
        kind = TFRecordOptions.get_compression_type_string(options)
        self._reader: _core.RecordReader | None = _core.RecordReader(encode_path(path), kind)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        record = None if self._reader is None else self._reader.next()
        if record is None:
            raise StopIteration
        return record

    def close(self) -> None:
        self._reader = None
