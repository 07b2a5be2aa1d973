"""The forms of `tf.contrib.data` and `tf.data.experimental`, most of them for `Dataset.apply`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from shardloop.exports import export, mirror
from shardloop.tf.data.dataset import AUTOTUNE, Dataset, Function
from shardloop.tf.data.structure import count
from shardloop.tf.framework import Tensor, nest

T = TypeVar("T")
Transformation = Callable[[Dataset], Dataset]


def _both(name: str) -> Callable[[T], T]:
    return export(f"data.experimental.{name}", f"contrib.data.{name}")


def _applying(method: Function) -> Callable[..., Transformation]:
    return lambda *args, **kwargs: lambda dataset: method(dataset, *args, **kwargs)


_METHODS: dict[str, Function] = {
    "bucket_by_sequence_length": Dataset.bucket_by_sequence_length,
    "dense_to_sparse_batch": Dataset.sparse_batch,
    "enumerate_dataset": Dataset.enumerate,
    "group_by_window": Dataset.group_by_window,
    "ignore_errors": Dataset.ignore_errors,
    "scan": Dataset.scan,
    "take_while": Dataset.take_while,
    "unbatch": Dataset.unbatch,
    "unique": Dataset.unique,
}
for _name, _method in _METHODS.items():
    _both(_name)(_applying(_method))

_both("Counter")(Dataset.counter)
_both("RandomDataset")(Dataset.random)
_both("sample_from_datasets")(Dataset.sample_from_datasets)

for _module in ["dataset_ops", "iterator_ops", "options", "readers"]:
    mirror(f"python.data.ops.{_module}", "data", "data.experimental")
for _module in [
    "batching",
    "cardinality",
    "error_ops",
    "grouping",
    "interleave_ops",
    "shuffle_ops",
]:
    mirror(f"python.data.experimental.ops.{_module}", "data.experimental")
    mirror(f"contrib.data.python.ops.{_module}", "contrib.data")


@_both("choose_from_datasets")
def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


@_both("map_and_batch")
def map_and_batch(
    map_func: Function,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("give at most one of `num_parallel_batches` and `num_parallel_calls`")
    calls = AUTOTUNE if num_parallel_calls is None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls, True).batch(batch_size, drop_remainder)


@_both("parallel_interleave")
def parallel_interleave(
    map_func: Function,
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool | None = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    ordered = None if sloppy is None else not sloppy
    return lambda dataset: dataset.interleave(
        map_func, cycle_length, block_length, AUTOTUNE, ordered
    )


@_both("shuffle_and_repeat")
def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


@export("contrib.data.batch_and_drop_remainder")
def batch_and_drop_remainder(batch_size: Any) -> Transformation:
    return lambda dataset: dataset.batch(batch_size, True)


@export("contrib.data.padded_batch_and_drop_remainder")
def padded_batch_and_drop_remainder(
    batch_size: Any, padded_shapes: Any, padding_values: Any = None
) -> Transformation:
    return lambda dataset: dataset.padded_batch(batch_size, padded_shapes, padding_values, True)


@export("contrib.data.sliding_window_batch")
def sliding_window_batch(
    window_size: Any, stride: Any = None, window_shift: Any = None, window_stride: Any = 1
) -> Transformation:
    if stride is not None and window_shift is not None:
        raise ValueError("give at most one of `stride` and `window_shift`")
    shift = next(value for value in (stride, window_shift, 1) if value is not None)

    def transform(dataset: Dataset) -> Dataset:
        def batched(*windows: Any) -> Dataset:
            element = nest.pack_sequence_as(dataset.element_spec, nest.flatten(windows))
            return Dataset.zip(element).batch(window_size)

        return dataset.window(window_size, shift, window_stride, True).flat_map(batched)

    return transform


@_both("prefetch_to_device")
def prefetch_to_device(device: Any, buffer_size: Any = None) -> Transformation:
    """Every device is the host."""
    return lambda dataset: dataset.prefetch(buffer_size)


@_both("copy_to_device")
def copy_to_device(target_device: Any, source_device: Any = "/cpu:0") -> Transformation:
    return lambda dataset: dataset


@_both("get_single_element")
def get_single_element(dataset: Dataset) -> Any:
    return dataset.get_single_element()


@export("data.experimental.cardinality")
def cardinality(dataset: Dataset) -> Tensor:
    return dataset.cardinality()


@export("data.experimental.assert_cardinality")
def assert_cardinality(expected_cardinality: Any) -> Transformation:
    return lambda dataset: dataset._then(
        dataset._handle.with_cardinality(count(expected_cardinality))
    )
