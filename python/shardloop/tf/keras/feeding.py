"""The forms that `fit` takes its data in."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.distribute.inputs import DistributedDataset, DistributedIterator
from shardloop.tf.distribute.values import PerReplica
from shardloop.tf.framework import TensorLike, get_default_graph, nest
from shardloop.tf.framework.literals import as_strings
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.keras import state
from shardloop.tf.ops.random import random_uniform

_NARROW = {
    "int8": "int32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
}


@export("keras.utils.Sequence")
class Sequence:
    """Batches by number. A subclass defines `__len__` and `__getitem__`."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def on_epoch_end(self) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))


@export("keras.utils.unpack_x_y_sample_weight")
def unpack(data: Any) -> tuple[Any, Any, Any]:
    parts = tuple(data) if isinstance(data, (list, tuple)) else (data,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"data must be x, (x, y) or (x, y, sample_weight), not {len(parts)} items")
    x, y, weights, *_ = (*parts, None, None)
    return x, y, weights


@export("keras.utils.pack_x_y_sample_weight")
def pack(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    if y is None:
        return (x,) if nest.is_nested(x) else x
    return (x, y) if sample_weight is None else (x, y, sample_weight)


def _is_numbers(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return len(x) > 0 and _is_numbers(x[0])
    return isinstance(x, (int, float, str, bytes, np.generic))


def _array(x: Any) -> Any:
    if isinstance(x, TensorLike):
        x = state.get_value(x)
    elif hasattr(x, "to_numpy") and x.ndim == 1:
        x = x.to_numpy()[:, None]
    array = np.asarray(x)
    if array.dtype.kind in "OSU":
        if array.size == 0 or not isinstance(array.flat[0], (str, bytes)):
            raise ValueError(f"a model cannot take a {type(x).__name__} of objects as its data")
        return as_strings(array)
    dtype = state.floatx() if array.dtype.kind == "f" else array.dtype.name
    return np.require(array, _NARROW.get(dtype, dtype), ["C", "A", "E"])


def arrays_in(data: Any) -> Any:
    """`data` with arrays for leaves, and tuples for lists. A list of numbers is one array."""
    if data is None:
        return None
    if isinstance(data, dict):
        return {key: arrays_in(x) for key, x in data.items()}
    if isinstance(data, (list, tuple)) and not _is_numbers(data):
        items = map(arrays_in, data)
        return type(data)(*items) if hasattr(data, "_fields") else tuple(items)
    return _array(data)


def leaves(data: Any) -> list[Any]:
    return [x for x in nest.flatten(data) if x is not None]


def outline(data: Any) -> Any:
    """The structure alone."""
    return nest.map_structure(lambda x: None if x is None else 0, data)


def filled(structure: Any, values: list[Any]) -> Any:
    given = iter(values)
    return nest.map_structure(lambda x: None if x is None else next(given), structure)


def _seed() -> int:
    """Follows `tf.random.set_seed`, and differs from call to call."""
    if state.eager_outside_functions():
        return int(state.get_value(random_uniform([], 0, 2**62, "int64")))
    seed = get_default_graph().seed
    entropy = None if seed is None else [seed, state.get_uid("shuffle")]
    return int(np.random.default_rng(entropy).integers(2**62))


class Source(NamedTuple):
    batches: _core.Batches
    structure: Any
    keep: Any  # Whatever the batches refer to.


class _Iterated:
    """Batches that Python gives. The first is taken at once, to learn their structure."""

    def __init__(self, source: Any, shuffle: bool = False, whole: Any = lambda x: x) -> None:
        self._source, self._whole = source, whole
        self._random = np.random.default_rng(_seed()) if shuffle else None
        self._items = self._pass()
        first = next(self._items, None)
        if first is None:
            raise ValueError("the data is empty: it gave no batch")
        self.structure = outline(first)
        self._items, self._fresh = itertools.chain([first], self._items), True

    def _pass(self) -> Iterator[Any]:
        items = self._source
        if self._random is not None:
            items = (self._source[int(i)] for i in self._random.permutation(len(items)))
        return (arrays_in(self._whole(item)) for item in items)

    def rewind(self) -> None:
        if not self._fresh:
            self._items = self._pass()

    def next(self) -> list[Any] | None:
        batch, self._fresh = next(self._items, None), False
        if batch is not None and outline(batch) != self.structure:
            raise ValueError(f"a batch is laid out as {outline(batch)}, unlike {self.structure}")
        return None if batch is None else leaves(batch)

    def end_epoch(self) -> None:
        if isinstance(self._source, Sequence):
            self._source.on_epoch_end()


def is_arrays(x: Any) -> bool:
    return not isinstance(x, (Sequence, Iterator)) and not hasattr(x, "element_spec")


def split_rows(data: Any, share: float) -> tuple[Any, Any]:
    if not is_arrays(data[0]):
        raise ValueError("validation_split needs data in arrays; pass validation_data instead")
    data = arrays_in(data)
    kept = _core.training_rows(leaves(data), float(share))
    return filled(data, [x[:kept] for x in leaves(data)]), filled(
        data, [x[kept:] for x in leaves(data)]
    )


def source_of(
    data: tuple[Any, Any, Any], batch_size: int | None, steps: int | None, shuffle: Any = False
) -> Source:
    x, y, weights = data
    if x is None:
        raise ValueError("a model needs data, but x is None")
    if is_arrays(x):
        packed = pack(*map(arrays_in, data))
        arrays = leaves(packed)
        if batch_size is None:
            batch_size = -(-len(arrays[0]) // steps) if steps and steps > 0 else 32
        batches = _core.array_batches(arrays, int(batch_size), _seed() if shuffle else None)
        return Source(batches, outline(packed), arrays)
    if y is not None or weights is not None:
        raise ValueError(f"labels and weights cannot be passed beside a {type(x).__name__}")
    if hasattr(x, "element_spec") and (
        isinstance(x, DistributedIterator) or not isinstance(x, Iterator)
    ):
        return _from_dataset(x, steps)
    sequence = isinstance(x, Sequence)
    items = _Iterated(x, sequence and bool(shuffle))
    return Source(_core.python_batches(items, len(x) if sequence else None), items.structure, items)


def _from_dataset(dataset: Any, steps: int | None) -> Source:
    if isinstance(dataset, DistributedDataset) and dataset.splits:
        dataset = dataset.dataset
    if isinstance(dataset, (DistributedDataset, DistributedIterator)):
        # The replicas' shares are put together again, and the step divides them the same way.
        def whole(item: Any) -> Any:
            return nest.map_structure(
                lambda x: np.concatenate(x.values) if isinstance(x, PerReplica) else x, item
            )

        items = _Iterated(dataset, whole=whole)
        return Source(_core.python_batches(items, None), items.structure, items)
    if not all(isinstance(spec, TensorSpec) for spec in leaves(dataset.element_spec)):
        raise NotImplementedError("a model takes only dense tensors from a dataset")
    session = None if state.eager_outside_functions() else state.get_session()._engine
    batches = _core.dataset_batches(dataset._handle, session, steps is not None)
    return Source(batches, outline(dataset.element_spec), dataset)
