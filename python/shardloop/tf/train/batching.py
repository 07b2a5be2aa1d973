"""`tf.train.batch` and its relatives: a queue, a runner that fills it, and a batch from it."""

from collections.abc import Callable, Sequence
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    TensorShape,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.indexing import boolean_mask, sequence_mask
from shardloop.tf.queues.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from shardloop.tf.train.producers import expect_graph, report_fullness
from shardloop.tf.train.queue_runners import QueueRunner, add_queue_runner

mirror("python.training.input", "train")


class _PaddingShuffleQueue(RandomShuffleQueue):
    """For the parts of sparse tensors."""

    _pads = True


def _values(example: Any) -> list[Any]:
    items = [example[key] for key in sorted(example)] if isinstance(example, dict) else example
    if not items:
        raise ValueError("a batch needs at least one tensor")
    return [x if isinstance(x, SparseTensor) else convert_to_tensor(x) for x in items]


def _parts(x: Any) -> list[Tensor]:
    if isinstance(x, SparseTensor):
        return [x.indices, x.values, x.dense_shape, op("Size", x.values)]
    return [x]


def _part_shapes(x: Any, given: Any, enqueue_many: bool, pads: bool) -> list[TensorShape]:
    if isinstance(x, SparseTensor):
        if enqueue_many:
            raise NotImplementedError("enqueue_many takes no SparseTensor; batch it with tf.data")
        rank = x.shape.rank
        return list(map(TensorShape, [[None, rank], [None], [rank], []]))
    shape = (x.shape[1:] if enqueue_many else x.shape).merge_with(given)
    if not (shape.rank is not None if pads else shape.is_fully_defined()):
        raise ValueError(
            f"All shapes must be fully defined, but that of {x.name} is {shape}; use set_shape, "
            "`shapes` or dynamic_pad"
        )
    return [shape]


def _sparse_batch(indices: Tensor, values: Tensor, shapes: Tensor, counts: Tensor) -> SparseTensor:
    kept = sequence_mask(counts, op("Shape", values)[1])
    rows = op("Where", kept)[:, :1]
    size = cast(op("Shape", counts), dtypes.int64)
    return SparseTensor(
        op("ConcatV2", rows, boolean_mask(indices, kept), 1),
        boolean_mask(values, kept),
        op("ConcatV2", size, op("Max", shapes, 0), 0),
    )


def _batched(
    examples: Sequence[Any],
    threads: int,
    make_queue: Callable[[list[Any], list[TensorShape]], QueueBase],
    batch_size: Any,
    enqueue_many: bool,
    shapes: Any,
    pads: bool,
    allow_smaller: bool,
    scope: str,
) -> Any:
    expect_graph()
    sources = list(map(_values, examples))
    if not sources or len({len(source) for source in sources}) != 1:
        raise ValueError("each source must give the same number of tensors")
    if len({tuple(sorted(x)) if isinstance(x, dict) else None for x in examples}) != 1:
        raise ValueError("if one source is a dict, all must be dicts with the same keys")
    first = sources[0]
    given = shapes or [None] * len(first)
    if len(given) != len(first):
        raise ValueError(f"there are {len(given)} shapes for {len(first)} tensors")
    each = [_part_shapes(x, s, enqueue_many, pads) for x, s in zip(first, given, strict=True)]
    flat = [[part for x in source for part in _parts(x)] for source in sources]
    queue = make_queue([x.dtype.base_dtype for x in flat[0]], [s for group in each for s in group])
    enqueue = queue.enqueue_many if enqueue_many else queue.enqueue
    add_queue_runner(QueueRunner(queue, [enqueue(parts) for parts in flat] * threads))

    taken = (queue.dequeue_up_to if allow_smaller else queue.dequeue_many)(batch_size, scope)
    parts = iter(taken if isinstance(taken, list) else [taken])
    groups = ([next(parts) for _ in group] for group in each)
    results = [group[0] if len(group) == 1 else _sparse_batch(*group) for group in groups]
    if isinstance(examples[0], dict):
        return dict(zip(sorted(examples[0]), results, strict=True))
    return results[0] if len(results) == 1 else results


def _in_order(capacity: int, shared_name: str | None) -> Callable[..., QueueBase]:
    def make(types: list[Any], shapes: list[TensorShape]) -> QueueBase:
        kind = FIFOQueue if all(s.is_fully_defined() for s in shapes) else PaddingFIFOQueue
        queue = kind(capacity, types, shapes, shared_name=shared_name)
        report_fullness(f"fraction_of_{capacity}_full", queue, capacity)
        return queue

    return make


def _shuffled(capacity: int, reserve: int, seed: Any, shared: Any) -> Callable[..., QueueBase]:
    def make(types: list[Any], shapes: list[TensorShape]) -> QueueBase:
        queue = _PaddingShuffleQueue(capacity, reserve, types, shapes, None, seed, shared)
        tag = f"fraction_over_{reserve}_of_{capacity - reserve}_full"
        report_fullness(tag, queue, capacity, reserve)
        return queue

    return make


@export(v1=["train.batch"])
def batch(
    tensors: Any,
    batch_size: Any,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    options = batch_size, enqueue_many, shapes, dynamic_pad, allow_smaller_final_batch
    with name_scope(name, "batch") as scope:
        return _batched([tensors], num_threads, _in_order(capacity, shared_name), *options, scope)


@export(v1=["train.batch_join"])
def batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    options = batch_size, enqueue_many, shapes, dynamic_pad, allow_smaller_final_batch
    with name_scope(name, "batch_join") as scope:
        return _batched(tensors_list, 1, _in_order(capacity, shared_name), *options, scope)


@export(v1=["train.shuffle_batch"])
def shuffle_batch(
    tensors: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    make = _shuffled(capacity, min_after_dequeue, seed, shared_name)
    options = batch_size, enqueue_many, shapes, False, allow_smaller_final_batch
    with name_scope(name, "shuffle_batch") as scope:
        return _batched([tensors], num_threads, make, *options, scope)


@export(v1=["train.shuffle_batch_join"])
def shuffle_batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    make = _shuffled(capacity, min_after_dequeue, seed, shared_name)
    options = batch_size, enqueue_many, shapes, False, allow_smaller_final_batch
    with name_scope(name, "shuffle_batch_join") as scope:
        return _batched(tensors_list, 1, make, *options, scope)
