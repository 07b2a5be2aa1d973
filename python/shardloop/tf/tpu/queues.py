"""Infeed and outfeed."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.hosts import host_count
from shardloop.settings import settings
from shardloop.tf.framework import (
    DType,
    Graph,
    Operation,
    Tensor,
    TensorShape,
    add_op,
    as_dtype,
    convert_to_tensor,
    get_default_graph,
)
from shardloop.tf.framework.control_flow import no_op
from shardloop.tf.framework.devices import DeviceSpec
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.tpu.calling import refuse


@export("contrib.tpu.InfeedQueue")
class InfeedQueue:
    """Builds the two ends of an infeed, each once. Its shapes are those of a global batch.

    Its settings can change until the first end is built. A core's number counts from the start
    of the host that its op is placed on.
    """

    def __init__(
        self,
        number_of_tuple_elements: int | None = None,
        tuple_types: Any = None,
        tuple_shapes: Any = None,
        shard_dimensions: Any = None,
        number_of_partitions: int | None = None,
        name: str | None = None,
    ) -> None:
        refuse(number_of_partitions=None if number_of_partitions == 1 else number_of_partitions)
        lengths = [len(x) for x in (tuple_types, tuple_shapes, shard_dimensions) if x is not None]
        count = (
            next(iter(lengths), 0) if number_of_tuple_elements is None else number_of_tuple_elements
        )
        if count < 1:
            raise ValueError("an InfeedQueue needs a number of tuple elements, of at least 1")
        self.number_of_tuple_elements = count
        self.tuple_types: list[DType] | None = None
        self.tuple_shapes: list[TensorShape] | None = None
        self.shard_dimensions = [0] * count
        self.number_of_shards = 1
        self._name = name or "InfeedQueue"
        self._frozen = False
        self._built: _core.InfeedQueue | None = None
        if tuple_types is not None:
            self.set_tuple_types(tuple_types)
        if tuple_shapes is not None:
            self.set_tuple_shapes(tuple_shapes)
        if shard_dimensions is not None:
            self.set_shard_dimensions(shard_dimensions)

    def _set(self, field: str, value: Any) -> None:
        if isinstance(value, list) and len(value) != self.number_of_tuple_elements:
            raise ValueError(
                f"{field} is {value}, but must be a list of length {self.number_of_tuple_elements}"
            )
        if self._frozen and value != getattr(self, field):
            raise ValueError(
                f"the InfeedQueue is frozen, so {field} cannot change from {getattr(self, field)} "
                f"to {value}"
            )
        setattr(self, field, value)

    def set_tuple_types(self, tuple_types: Sequence[Any]) -> None:
        self._set("tuple_types", [as_dtype(dtype) for dtype in tuple_types])

    def set_tuple_shapes(self, tuple_shapes: Sequence[Any]) -> None:
        self._set("tuple_shapes", [TensorShape(shape) for shape in tuple_shapes])

    def set_shard_dimensions(self, shard_dimensions: Sequence[int]) -> None:
        self._set("shard_dimensions", [operator.index(axis) for axis in shard_dimensions])

    def set_number_of_shards(self, number_of_shards: int) -> None:
        if number_of_shards < 1:
            raise ValueError(f"an InfeedQueue cannot have {number_of_shards} shards")
        self._set("number_of_shards", operator.index(number_of_shards))

    def set_configuration_from_input_tensors(self, input_tensors: Sequence[Tensor]) -> None:
        self.set_tuple_shapes([tensor.shape for tensor in input_tensors])
        self.set_tuple_types([tensor.dtype for tensor in input_tensors])

    def set_configuration_from_sharded_input_tensors(
        self, input_tensors: Sequence[Sequence[Tensor]]
    ) -> None:
        shards = len(input_tensors)
        self.set_number_of_shards(shards)
        self.set_tuple_types([tensor.dtype for tensor in input_tensors[0]])
        shapes = [tensor.shape.as_list() for tensor in input_tensors[0]]
        for shape, axis in zip(shapes, self.shard_dimensions, strict=True):
            if shards > 1 and (not -len(shape) <= axis < len(shape) or shape[axis] is None):
                raise ValueError(f"shards of shape {shape} cannot be joined along axis {axis}")
            if shards > 1:
                shape[axis] *= shards
        self.set_tuple_shapes(shapes)

    def freeze(self) -> None:
        if self.tuple_types is None or self.tuple_shapes is None:
            raise ValueError(
                "Can't freeze an InfeedQueue without setting all tuple types and shapes."
            )
        self._frozen = True

    def _queue(self, graph: Graph) -> _core.InfeedQueue:
        if self._built is None:
            shards, axes = self.number_of_shards, self.shard_dimensions
            self.freeze()
            self._built = _core.infeed_queue(
                graph, self.tuple_types, self.tuple_shapes, shards, axes
            )
        return self._built

    def generate_dequeue_op(self, tpu_device: int | None = 0) -> list[Tensor]:
        graph = get_default_graph()
        return _core.infeed_dequeue(graph, self._queue(graph), f"{self._name}/dequeue")

    def _cores(self, tpu_ordinal_function: Callable[[int], int] | None, place: Any) -> list[int]:
        shards = range(self.number_of_shards)
        given = map(tpu_ordinal_function or int, shards)
        cores = [shard if core == -1 else core for shard, core in enumerate(given)]
        if host_count() == 1:
            return cores
        for shard in shards:
            with get_default_graph().device(place(shard) if place else ""):
                cores[shard] = _core_number(cores[shard])
        return cores

    def generate_enqueue_ops(
        self,
        sharded_inputs: Sequence[Sequence[Any]],
        tpu_ordinal_function: Callable[[int], int] | None = None,
        placement_function: Any = None,
    ) -> list[Operation]:
        """An op for each shard, to send its list to a core: by default, that of its number."""
        graph = graph_of(sharded_inputs)
        with graph.as_default():
            shards = [[convert_to_tensor(x) for x in shard] for shard in sharded_inputs]
        self.set_configuration_from_sharded_input_tensors(shards)
        cores = self._cores(tpu_ordinal_function, placement_function)
        return _enqueues(_core.infeed_enqueue(graph, self._queue(graph), shards, cores, self._name))

    def split_inputs_and_generate_enqueue_ops(
        self,
        inputs: Sequence[Any],
        device_assignment: Any = None,
        placement_function: Any = None,
        tpu_ordinal_function: Callable[[int], int] | None = None,
    ) -> list[Operation]:
        """An op for each shard, which sends its part of a global batch."""
        if tpu_ordinal_function is None and device_assignment is not None:
            tpu_ordinal_function = device_assignment.tpu_ordinal
        if placement_function is None and device_assignment is not None:
            placement_function = device_assignment.host_device
        cores = self._cores(tpu_ordinal_function, placement_function)
        graph = graph_of(inputs)
        with graph.as_default():
            batch = [convert_to_tensor(x) for x in inputs]
        self.set_configuration_from_input_tensors(batch)
        return _enqueues(_core.infeed_split(graph, self._queue(graph), batch, cores, self._name))


def _enqueues(group: Operation) -> list[Operation]:
    """The op of each shard. They come after whatever control dependencies were in force."""
    ops = [op for op in group.control_inputs if op.name.startswith(f"{group.name}/")]
    return sorted(ops, key=lambda op: op._id)


def _core_number(device_ordinal: int) -> int:
    """In the whole system. Without a number, a host op uses the core that it is placed on."""
    hosts = host_count()
    if device_ordinal >= 0 and hosts == 1:
        return device_ordinal
    device = DeviceSpec.from_string(no_op("placement").device)
    if device_ordinal < 0:
        device_ordinal = (device.device_index or 0) if device.device_type == "TPU" else 0
    each = settings.cores // hosts
    # A program that was written for one host numbers all cores from its start.
    is_within_host = hosts > 1 and device_ordinal < each
    return device_ordinal + (device.task or 0) * each * is_within_host


def _item(dtypes: Sequence[Any], shapes: Sequence[Any]) -> dict[str, Any]:
    return {"dtypes": list(map(as_dtype, dtypes)), "shapes": list(map(TensorShape, shapes))}


@export("contrib.tpu.infeed_enqueue_tuple")
def infeed_enqueue_tuple(
    inputs: Sequence[Any],
    shapes: Sequence[Any],
    layouts: Any = (),
    device_ordinal: int = -1,
    name: str | None = None,
) -> Operation:
    with graph_of(inputs).as_default():
        tensors = [convert_to_tensor(x) for x in inputs]
        item = _item([tensor.dtype for tensor in tensors], shapes)
        core = _core_number(device_ordinal)
        return add_op("InfeedEnqueueTuple", *tensors, name=name, device_ordinal=core, **item)


@export("contrib.tpu.infeed_enqueue")
def infeed_enqueue(
    input: Any,
    shape: Any = None,
    layout: Any = (),
    device_ordinal: int = -1,
    name: str | None = None,
) -> Operation:
    tensor = convert_to_tensor(input)
    return infeed_enqueue_tuple([tensor], [shape or tensor.shape], (), device_ordinal, name)


@export("contrib.tpu.infeed_dequeue_tuple")
def infeed_dequeue_tuple(
    dtypes: Sequence[Any], shapes: Sequence[Any], name: str | None = None
) -> list[Tensor]:
    return list(add_op("InfeedDequeueTuple", name=name, **_item(dtypes, shapes)).outputs)


@export("contrib.tpu.infeed_dequeue")
def infeed_dequeue(dtype: Any, shape: Any, name: str | None = None) -> Tensor:
    return infeed_dequeue_tuple([dtype], [shape], name)[0]


@export("contrib.tpu.outfeed_enqueue_tuple")
def outfeed_enqueue_tuple(inputs: Sequence[Any], name: str | None = None) -> Operation:
    return add_op("OutfeedEnqueueTuple", *inputs, name=name)


@export("contrib.tpu.outfeed_enqueue")
def outfeed_enqueue(input: Any, name: str | None = None) -> Operation:
    return outfeed_enqueue_tuple([input], name)


@export("contrib.tpu.outfeed_dequeue_tuple")
def outfeed_dequeue_tuple(
    dtypes: Sequence[Any], shapes: Sequence[Any], device_ordinal: int = -1, name: str | None = None
) -> list[Tensor]:
    attrs = {**_item(dtypes, shapes), "device_ordinal": _core_number(device_ordinal)}
    return list(add_op("OutfeedDequeueTuple", name=name, **attrs).outputs)


@export("contrib.tpu.outfeed_dequeue")
def outfeed_dequeue(
    dtype: Any, shape: Any, device_ordinal: int = -1, name: str | None = None
) -> Tensor:
    return outfeed_dequeue_tuple([dtype], [shape], device_ordinal, name)[0]
