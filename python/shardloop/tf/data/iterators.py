"""Taking the elements of a dataset, eagerly or in a graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.data import structure
from shardloop.tf.data.functions import graph_for
from shardloop.tf.framework import (
    Graph,
    Operation,
    Tensor,
    add_op,
    constant,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    errors,
    get_default_graph,
    get_static_value,
    nest,
    op,
)
from shardloop.tf.framework.eager import executing_eagerly

if TYPE_CHECKING:
    from shardloop.tf.data.dataset import Dataset


def _keep(graph: Graph, user: Any) -> None:
    """A graph's ops need the Python functions of the datasets that they read."""
    vars(graph).setdefault("_datasets", []).append(user)


def _end() -> errors.OpError:
    return errors.OutOfRangeError(None, None, "End of sequence")


def expect_eager(what: str) -> None:
    if get_default_graph().building_function:
        raise errors.PythonLoopError(f"Python cannot loop over {what} while tracing a function")
    if not executing_eagerly():
        raise RuntimeError(
            f"Python can loop over {what} only when executing eagerly; in a graph, use "
            "make_one_shot_iterator(dataset).get_next()"
        )


@export("experimental.Optional", "data.experimental.Optional")
class Optional:
    """An element, or the lack of one."""

    def __init__(self, specs: Any, flat: list[Tensor], present: Tensor) -> None:
        self.element_spec, self._flat, self._present = specs, flat, present

    def has_value(self, name: str | None = None) -> Tensor:
        return self._present

    def get_value(self, name: str | None = None) -> Any:
        check = add_op("Assert", self._present, "The given optional does not have a value.")
        with control_dependencies([check]):
            return structure.packer(self.element_spec)([op("Identity", x) for x in self._flat])


def _add_next(handle: Tensor, specs: Any, optional: bool, name: str | None) -> Any:
    graph = handle.graph
    flat = _core.iterator_next(graph, handle, structure.parts_of(specs), optional, name)
    with graph.as_default():
        return Optional(specs, flat[:-1], flat[-1]) if optional else structure.packer(specs)(flat)


@export(v2=["data.Iterator"], v1=["contrib.eager.Iterator"])
class OwnedIterator(structure.Structured):
    """What `iter(dataset)` gives. A traced function may take from it too."""

    def __init__(self, dataset: Dataset, _as_numpy: bool = False) -> None:
        self._dataset, self._as_numpy = dataset, _as_numpy
        self.element_spec = dataset.element_spec
        self._element = structure.packer(self.element_spec, _as_numpy)
        self._reader = _core.DatasetReader(dataset._handle)

    def __iter__(self) -> Self:
        if not self._as_numpy:
            expect_eager("an iterator")
        return self

    def __next__(self) -> Any:
        if not self._as_numpy and not executing_eagerly():
            return _add_next(self._in_graph(), self.element_spec, False, None)
        flat = self._reader.read(self._as_numpy, False)
        if flat is None:
            raise StopIteration
        return self._element(flat)

    next = __next__

    def _in_graph(self) -> Tensor:
        if not get_default_graph().building_function:
            raise RuntimeError(
                "an eager iterator can be used in a tf.function, but in no other graph"
            )
        return constant(self._reader.handle())

    def get_next(self, name: str | None = None) -> Any:
        try:
            return next(self)
        except StopIteration:
            raise _end() from None

    def get_next_as_optional(self) -> Optional:
        if not executing_eagerly():
            return _add_next(self._in_graph(), self.element_spec, True, None)
        flat = self._reader.read(False, False)
        return Optional(self.element_spec, flat or [], constant(flat is not None))


@export(v1=["data.Iterator", "contrib.data.Iterator"])
class Iterator(structure.Structured):
    """An iterator in a graph. Each session has its own position in it."""

    def __init__(self, handle: Tensor, specs: Any) -> None:
        self._handle, self.element_spec = handle, specs
        self._initializer: Operation | None = None

    @staticmethod
    def _new(graph: Graph, specs: Any) -> Iterator:
        if graph.is_eager:
            raise RuntimeError(
                "this kind of iterator is not supported when eager execution is enabled; use "
                "`for element in dataset`"
            )
        handle = _core.new_iterator(graph)
        if graph.building_function:
            weakref.finalize(graph, _core.release_resource, get_static_value(handle).decode())
        return Iterator(handle, specs)

    @staticmethod
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> Iterator:
        if shared_name:
            raise NotImplementedError("iterators cannot be shared among sessions by name")
        specs = structure.from_types(output_types, output_shapes, output_classes)
        return Iterator._new(get_default_graph(), specs)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> Iterator:
        specs = structure.from_types(output_types, output_shapes, output_classes)
        return Iterator(convert_to_tensor(string_handle, dtypes.string), specs)

    @property
    def initializer(self) -> Operation:
        if self._initializer is None:
            raise ValueError("this iterator has no initializer of its own; see make_initializer")
        return self._initializer

    def make_initializer(self, dataset: Dataset, name: str | None = None) -> Operation:
        nest.assert_same_structure(self.element_spec, dataset.element_spec)
        pairs = zip(
            nest.flatten(self.element_spec), nest.flatten(dataset.element_spec), strict=True
        )
        for ours, theirs in pairs:
            if type(ours) is not type(theirs) or (
                hasattr(ours, "dtype") and not ours.is_compatible_with(theirs)
            ):
                raise TypeError(f"the iterator gives {ours}, but the dataset has {theirs}")
        graph = self._handle.graph
        _keep(graph, dataset)
        return _core.iterator_initializer(graph, self._handle, dataset._handle, name)

    def get_next(self, name: str | None = None) -> Any:
        return _add_next(self._handle, self.element_spec, False, name)

    def get_next_as_optional(self) -> Optional:
        return _add_next(self._handle, self.element_spec, True, None)

    def string_handle(self, name: str | None = None) -> Tensor:
        return self._handle if name is None else op("Identity", self._handle, name=name)


@export(v1=["data.make_initializable_iterator"])
def make_initializable_iterator(dataset: Dataset, shared_name: str | None = None) -> Iterator:
    if shared_name:
        raise NotImplementedError("iterators cannot be shared among sessions by name")
    iterator = Iterator._new(graph_for(dataset._graph), dataset.element_spec)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


@export(v1=["data.make_one_shot_iterator"])
def make_one_shot_iterator(dataset: Dataset) -> Any:
    graph = graph_for(dataset._graph)
    if graph.is_eager:
        return OwnedIterator(dataset)
    if graph.building_function:
        # Each call of the function starts it afresh.
        return make_initializable_iterator(dataset)
    _keep(graph, dataset)
    return Iterator(_core.one_shot_iterator(graph, dataset._handle), dataset.element_spec)


def final_element(dataset: Dataset, single: bool) -> Any:
    """The last element of `dataset`, which if `single` must be the only one."""
    graph = graph_for(dataset._graph)
    if not graph.is_eager:
        _keep(graph, dataset)
        return dataset._pack(_core.dataset_element(graph, dataset._handle, single))
    reader = _core.DatasetReader(dataset._handle)
    flat = reader.read(False, not single)
    if flat is None:
        raise errors.InvalidArgumentError(None, None, "the dataset is empty")
    if single and reader.read(False, False) is not None:
        raise errors.InvalidArgumentError(None, None, "the dataset has more than one element")
    return dataset._pack(flat)


@export("data.experimental.get_next_as_optional", "contrib.data.get_next_as_optional")
def get_next_as_optional(iterator: Any) -> Optional:
    return iterator.get_next_as_optional()
