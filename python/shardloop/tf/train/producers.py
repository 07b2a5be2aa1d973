"""Queues that a runner fills from a tensor, epoch after epoch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.files.gfile import glob
from shardloop.tf.framework import (
    GraphKeys,
    Tensor,
    Variable,
    constant,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.state import count_up_to
from shardloop.tf.framework.variables import VariableV1
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import range_
from shardloop.tf.ops.debugging import assert_true
from shardloop.tf.ops.indexing import gather
from shardloop.tf.ops.random import random_shuffle
from shardloop.tf.queues.queues import FIFOQueue, QueueBase
from shardloop.tf.summary.graph_summaries import scalar
from shardloop.tf.train.queue_runners import QueueRunner, add_queue_runner


def expect_graph() -> None:
    if executing_eagerly():
        raise RuntimeError("an input queue needs a graph; while executing eagerly, use tf.data")


def report_fullness(tag: str, queue: QueueBase, capacity: int, reserve: int = 0) -> None:
    spare = op("Maximum", queue.size() - reserve, 0)
    scalar(tag, cast(spare, dtypes.float32) * (1 / (capacity - reserve)))


def _local_variable(value: Any, name: str) -> Variable:
    return VariableV1(value, False, [GraphKeys.LOCAL_VARIABLES], name=name)


@export("io.match_filenames_once", v1=["train.match_filenames_once"])
def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """The files are listed now, since a variable's shape is settled when it is made."""
    patterns = get_static_value(convert_to_tensor(pattern))
    if patterns is None:
        raise ValueError("the pattern must be known while the graph is built")
    paths = sorted(glob(list(np.ravel(patterns))))
    with name_scope(name, "matching_filenames") as scope:
        return _local_variable(constant(paths, dtypes.string), scope)


@export(v1=["train.limit_epochs"])
def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """Gives `tensor` so many times, and then OutOfRangeError. It counts in a local variable."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be > 0 not {num_epochs}.")
    with name_scope(name, "limit_epochs", [tensor]) as scope:
        epochs = _local_variable(constant(0, dtypes.int64), "epochs")
        with control_dependencies([count_up_to(epochs, num_epochs)]):
            return op("Identity", tensor, name=scope)


@export(v1=["train.input_producer"])
def input_producer(
    input_tensor: Any,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    expect_graph()
    with name_scope(name, "input_producer", [input_tensor]) as scope:
        rows = convert_to_tensor(input_tensor, name="input_tensor")
        shape = rows.shape[1:].merge_with(element_shape)
        if not shape.is_fully_defined():
            raise ValueError(f"the shape of a row is {shape}; give it fully, as `element_shape`")
        rows = limit_epochs(random_shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = FIFOQueue(capacity, rows.dtype.base_dtype, [shape], None, shared_name, scope)
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            report_fullness(summary_name, queue, capacity)
        return queue


@export(v1=["train.string_input_producer"])
def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    fault = "string_input_producer was given no strings"
    if isinstance(string_tensor, (list, tuple)) and not string_tensor:
        raise ValueError(fault)
    with name_scope(name, "input_producer", [string_tensor]) as scope:
        strings = convert_to_tensor(string_tensor, dtypes.string)
        with control_dependencies([assert_true(op("Size", strings) > 0, [fault])]):
            strings = op("Identity", strings)
        options = num_epochs, shuffle, seed, capacity, shared_name
        tag = f"fraction_of_{capacity}_full"
        return input_producer(strings, [], *options, tag, scope, cancel_op)


@export(v1=["train.range_input_producer"])
def range_input_producer(
    limit: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    with name_scope(name, "input_producer", [limit]) as scope:
        options = num_epochs, shuffle, seed, capacity, shared_name
        return input_producer(range_(limit), [], *options, f"fraction_of_{capacity}_full", scope)


@export(v1=["train.slice_input_producer"])
def slice_input_producer(
    tensor_list: Sequence[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """The same row of each tensor."""
    with name_scope(name, "input_producer", tensor_list):
        tensors = [convert_to_tensor(x) for x in tensor_list]
        if not tensors:
            raise ValueError("Expected at least one tensor in slice_input_producer().")
        count = op("Shape", tensors[0])[0]
        row = range_input_producer(
            count, num_epochs, shuffle, seed, capacity, shared_name
        ).dequeue()
        return [gather(x, row) for x in tensors]
