"""Queues of tuples between a session's runs. `src/ops/tensor_queue.h` holds the elements."""

import itertools
import zlib
from collections.abc import Sequence
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf.framework import (
    DType,
    Operation,
    Tensor,
    TensorShape,
    add_op,
    as_dtype,
    convert_to_tensor,
    get_default_graph,
    get_static_value,
    init_scope,
    name_scope,
    nest,
    op,
)

mirror("python.ops.data_flow_ops", "")

_numbers = itertools.count(1)


def resource_handle(op_type: str, name: str | None, shared_name: str | None, **attrs: Any) -> Any:
    """The op that makes a queue or a reader, outside any branch or loop."""
    with init_scope(), name_scope(name, op_type) as scope:
        unique = shared_name or f"{scope.rstrip('/')}_{next(_numbers)}"
        return op(op_type, shared_name=unique, name=scope, **attrs)


def _shape_list(shapes: Any, count: int, partial: bool) -> list[TensorShape] | None:
    if shapes is None:
        return None
    if isinstance(shapes, TensorShape) or all(s is None or isinstance(s, int) for s in shapes):
        shapes = [shapes]
    found = list(map(TensorShape, shapes))
    if len(found) != count:
        raise ValueError(f"{len(found)} shapes were given for {count} types")
    if not all(s.rank is not None if partial else s.is_fully_defined() for s in found):
        raise ValueError(f"each shape must have a known {'rank' if partial else 'size'}: {found}")
    return found


@export("queue.QueueBase", v1=["QueueBase", "io.QueueBase"])
class QueueBase:
    """With `names`, an element is a dictionary. Otherwise it is a list, or a single tensor."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Tensor) -> None:
        self.dtypes: list[DType] = list(map(as_dtype, nest.as_list(dtypes)))
        self.shapes = list(map(TensorShape, shapes or [None] * len(self.dtypes)))
        self.names = None if names is None else nest.as_list(names)
        if self.names is not None and len(self.names) != len(self.dtypes):
            raise ValueError(f"{len(self.names)} names were given for {len(self.dtypes)} types")
        self.queue_ref = queue_ref
        is_eager = get_default_graph().is_eager
        self.name = "queue" if is_eager else queue_ref.op.name

    def _create(
        self, op_type: str, dtypes: Any, shapes: Any, names: Any, *naming: Any, **attrs: Any
    ) -> None:
        types = list(map(as_dtype, nest.as_list(dtypes)))
        known = _shape_list(shapes, len(types), partial=self._pads)
        handle = resource_handle(op_type, *naming, component_types=types, shapes=known, **attrs)
        QueueBase.__init__(self, types, known, names, handle)

    _pads = False

    def _scope(self, name: str | None, action: str, values: Any = ()) -> Any:
        default = f"{self.name.rpartition('/')[2]}_{action}"
        return name_scope(name, default, [self.queue_ref, *values])

    def _enqueue(self, kind: str, vals: Any, name: str | None, rows: list[None]) -> Operation:
        if isinstance(vals, dict) != (self.names is not None):
            raise ValueError("a queue takes dictionaries if it has names, and only then")
        if self.names is not None:
            if sorted(vals) != sorted(self.names):
                raise ValueError(f"the queue's names are {self.names}, not {sorted(vals)}")
            vals = [vals[key] for key in self.names]
        vals = list(vals) if isinstance(vals, (list, tuple)) else [vals]
        with self._scope(name, kind if rows else "enqueue", vals) as scope:
            # As in TensorFlow, a list's items beyond the queue's components are dropped.
            tensors = list(map(convert_to_tensor, vals, self.dtypes))
            for tensor, shape in zip(tensors, self.shapes, strict=True):
                tensor.shape.assert_is_compatible_with(TensorShape(rows).concatenate(shape))
            return add_op(f"Queue{kind}V2", self.queue_ref, *tensors, name=scope)

    def enqueue(self, vals: Any, name: str | None = None) -> Operation:
        return self._enqueue("Enqueue", vals, name, [])

    def enqueue_many(self, vals: Any, name: str | None = None) -> Operation:
        return self._enqueue("EnqueueMany", vals, name, [None])

    def _dequeue(self, kind: str, name: str | None, rows: list[Any], *count: Any) -> Any:
        with self._scope(name, kind) as scope:
            taken = add_op(
                f"Queue{kind}V2", self.queue_ref, *count, component_types=self.dtypes, name=scope
            )
        for tensor, shape in zip(taken.outputs, self.shapes, strict=True):
            tensor.set_shape(TensorShape(rows).concatenate(shape))
        if self.names is not None:
            return dict(zip(self.names, taken.outputs, strict=True))
        return taken.outputs[0] if len(self.dtypes) == 1 else list(taken.outputs)

    def dequeue(self, name: str | None = None) -> Any:
        return self._dequeue("Dequeue", name, [])

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        known = get_static_value(n)
        return self._dequeue("DequeueMany", name, [None if known is None else int(known)], n)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        return self._dequeue("DequeueUpTo", name, [None], n)

    def _add(self, action: str, name: str | None, **attrs: Any) -> Operation:
        with self._scope(name, action) as scope:
            return add_op(f"Queue{action}V2", self.queue_ref, name=scope, **attrs)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Operation:
        return self._add("Close", name, cancel_pending_enqueues=bool(cancel_pending_enqueues))

    def is_closed(self, name: str | None = None) -> Tensor:
        return self._add("IsClosed", name).outputs[0]

    def size(self, name: str | None = None) -> Tensor:
        return self._add("Size", name).outputs[0]


@export("queue.FIFOQueue", v1=["FIFOQueue"])
class FIFOQueue(QueueBase):
    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Sequence[str] | None = None,
        shared_name: str | None = None,
        name: str | None = "fifo_queue",
    ) -> None:
        self._create("FIFOQueueV2", dtypes, shapes, names, name, shared_name, capacity=capacity)


@export("queue.PaddingFIFOQueue", v1=["PaddingFIFOQueue", "io.PaddingFIFOQueue"])
class PaddingFIFOQueue(QueueBase):
    """A batch is padded with zeros along the axes whose size is None."""

    _pads = True

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Sequence[str] | None = None,
        shared_name: str | None = None,
        name: str | None = "padding_fifo_queue",
    ) -> None:
        naming = name, shared_name
        self._create("PaddingFIFOQueueV2", dtypes, shapes, names, *naming, capacity=capacity)


@export("queue.RandomShuffleQueue", v1=["RandomShuffleQueue", "io.RandomShuffleQueue"])
class RandomShuffleQueue(QueueBase):
    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Sequence[str] | None = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str | None = "random_shuffle_queue",
    ) -> None:
        graph = get_default_graph()
        attrs = {"capacity": capacity, "min_after_dequeue": min_after_dequeue}
        if seed is not None or graph.seed is not None:
            if seed is None:
                seed = zlib.crc32(graph.unique_name(name or "queue", False).encode())
            # Two zeros would mean no seed at all.
            attrs |= {"seed": graph.seed or -1, "seed2": seed}
        self._create("RandomShuffleQueueV2", dtypes, shapes, names, name, shared_name, **attrs)
