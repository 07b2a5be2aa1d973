"""Variables that are kept in parts, and the functions that choose how many."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Tensor, TensorLike
from shardloop.tf.framework.variables import SaveSliceInfo, Variable

Partitioner = Callable[..., list[int]]


class PartitionInfo(NamedTuple):
    """What an initialiser is told of the variable whose part it fills."""

    full_shape: list[int]
    var_offset: list[int]


@export("python.ops.variables.PartitionedVariable")
class PartitionedVariable(TensorLike):
    """Its parts, in order. As a tensor it is their concatenation, and a checkpoint has it whole."""

    def __init__(
        self, name: str, shape: Any, dtype: Any, variable_list: list[Variable], partitions: Any
    ) -> None:
        self.name, self.dtype, self.graph = name, dtype, variable_list[0].graph
        self._shape, self._partitions = TensorShape(shape), list(partitions)
        self._variable_list = list(variable_list)
        self._axis = _cut_axis(self._partitions)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    def __iter__(self) -> Iterator[Any]:
        return iter(self._variable_list)

    def __len__(self) -> int:
        return len(self._variable_list)

    def __bool__(self) -> bool:
        return True

    def _get_variable_list(self) -> list[Variable]:
        return self._variable_list

    def _get_partitions(self) -> list[int]:
        return self._partitions

    def _as_tensor(self) -> Tensor:
        with name_scope(f"{self.name}/ConcatPartitions/"):
            return op("ConcatV2", *self._variable_list, self._axis, name="concat")

    as_tensor = _as_graph_element = _as_tensor

    def _write(self, sign: int, value: Any, name: str | None, read_value: bool) -> list[Any]:
        if not isinstance(value, (list, PartitionedVariable)):
            whole = convert_to_tensor(value, self.dtype)
            infos = (part._save_slice_info for part in self)
            value = [op("Slice", whole, info.var_offset, info.var_shape) for info in infos]
        return [v._write(sign, own, name, read_value) for v, own in zip(self, value, strict=True)]

    assign, assign_add, assign_sub = Variable.assign, Variable.assign_add, Variable.assign_sub


def _cut_axis(partitions: Sequence[int]) -> int:
    return next((axis for axis, count in enumerate(partitions) if count > 1), 0)


def choose_partitions(partitioner: Partitioner, shape: TensorShape, dtype: Any) -> list[int]:
    if not shape.is_fully_defined():
        raise ValueError(f"Shape of a new partitioned variable must be fully defined, not {shape}")
    counts = partitioner(shape=shape, dtype=dtype)
    if not isinstance(counts, Sequence) or len(counts) != shape.rank or min(counts) < 1:
        raise ValueError(f"a partitioner must give a count for each axis of {shape}, not {counts}")
    if sum(count > 1 for count in counts) > 1:
        raise ValueError(f"Can only slice a variable along one dimension, not as {counts}")
    return [int(count) for count in counts]


def slices_of(name: str, shape: list[int], partitions: list[int]) -> Iterator[SaveSliceInfo]:
    """The first parts take the rows that are left over."""
    axis = _cut_axis(partitions)
    least, longer = divmod(shape[axis], partitions[axis])
    for index in range(partitions[axis]):
        offset, sizes = [0] * len(shape), list(shape)
        offset[axis], sizes[axis] = index * least + min(index, longer), least + (index < longer)
        yield SaveSliceInfo(name, shape, offset, sizes)


def share_partition(primary: Any, slot: Variable) -> None:
    """Makes the slot of a part, such as `w/part_0/Adam`, a part of `w/Adam`."""
    info = getattr(primary, "_save_slice_info", None)
    if info is not None and slot.shape == primary.shape:
        ending = slot.op.name.rpartition(primary.op.name)[2]
        slot._save_slice_info = info._replace(full_name=info.full_name + ending)


def _along(axis: int, count: Callable[[int, int], int], string_bytes: int = 0) -> Partitioner:
    """`count` is given the size of the axis, and the bytes of the whole."""

    def partitioner(shape: Any, dtype: Any = dtypes.float32) -> list[int]:
        sizes = TensorShape(shape).as_list()
        if not -len(sizes) <= axis < len(sizes):
            raise ValueError(f"Cannot partition a variable of shape {sizes} along axis {axis}")
        counts = [1] * len(sizes)
        total = math.prod(sizes) * (dtype.size or string_bytes)
        counts[axis] = max(1, min(sizes[axis], count(sizes[axis], total)))
        return counts

    return partitioner


@export(v1=["fixed_size_partitioner"])
def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    return _along(axis, lambda size, total: num_shards)


@export(v1=["min_max_variable_partitioner"])
def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> Partitioner:
    def count(size: int, total: int) -> int:
        return min(max_partitions, math.ceil(total / min_slice_size))

    return _along(axis, count, bytes_per_string_element)


@export(v1=["variable_axis_size_partitioner"])
def variable_axis_size_partitioner(
    max_shard_bytes: int,
    axis: int = 0,
    bytes_per_string_element: int = 16,
    max_shards: int | None = None,
) -> Partitioner:
    if min(max_shard_bytes, bytes_per_string_element, max_shards or 1) < 1:
        raise ValueError(
            "max_shard_bytes, bytes_per_string_element and max_shards must be positive"
        )

    def count(size: int, total: int) -> int:
        rows = max(1, int(max_shard_bytes * size // max(total, 1)))
        return min(math.ceil(size / rows), max_shards or size)

    return _along(axis, count, bytes_per_string_element)
