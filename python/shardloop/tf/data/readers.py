"""Datasets of files. Each reader has a buffer of its own size, so `buffer_size` changes nothing."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.data import arguments
from shardloop.tf.data.dataset import AUTOTUNE, Dataset
from shardloop.tf.data.structure import count, operand
from shardloop.tf.framework import dtypes, op
from shardloop.tf.framework.specs import TensorSpec

_TEXT = TensorSpec((), dtypes.string)


class _FileDataset(Dataset):
    def __init__(
        self,
        read: Callable[[Any, Any], _core.Dataset],
        filenames: Any,
        compression: Any,
        parallel_reads: Any,
    ) -> None:
        def opened(paths: Any) -> Dataset:
            kind = operand("" if compression is None else compression, dtypes.string)
            return Dataset(read(arguments.paths(paths), kind), _TEXT)

        if isinstance(filenames, Dataset):
            spec = filenames.element_spec
            if not isinstance(spec, TensorSpec) or not _TEXT.is_compatible_with(spec):
                raise TypeError(f"a dataset of file names must hold string scalars, not {spec}")
        elif parallel_reads is not None:
            paths = arguments.paths(filenames)
            flat = paths.reshape(-1) if hasattr(paths, "reshape") else op("Reshape", paths, [-1])
            filenames = Dataset.from_tensor_slices(flat)
        if not isinstance(filenames, Dataset):
            whole = opened(filenames)
        elif parallel_reads is None:
            whole = filenames.flat_map(opened)
        else:
            whole = filenames.interleave(opened, parallel_reads, num_parallel_calls=AUTOTUNE)
        super().__init__(whole._handle, _TEXT, whole)


@export("data.TFRecordDataset", "contrib.data.TFRecordDataset")
class TFRecordDataset(_FileDataset):
    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_core.Dataset.records, filenames, compression_type, num_parallel_reads)


@export("data.TextLineDataset", "contrib.data.TextLineDataset")
class TextLineDataset(_FileDataset):
    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_core.Dataset.lines, filenames, compression_type, num_parallel_reads)


@export("data.FixedLengthRecordDataset", "contrib.data.FixedLengthRecordDataset")
class FixedLengthRecordDataset(_FileDataset):
    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        layout = count(record_bytes), count(header_bytes, 0), count(footer_bytes, 0)

        def read(paths: Any, kind: Any) -> _core.Dataset:
            return _core.Dataset.fixed_length_records(paths, kind, *layout)

        super().__init__(read, filenames, compression_type, num_parallel_reads)
