"""Traces a Python function into a graph of its own, to be called eagerly."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.settings import settings
from shardloop.tf.framework import nest
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.eager import EagerTensor, FuncGraph
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike

_PLAIN = (type(None), bool, int, float, str, bytes, range, types.MethodType)


class _Same:
    """Stands for an object that cannot be hashed."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._target is self._target

    def __hash__(self) -> int:
        return id(self._target)


class Signature:
    """Splits arguments into their tensors, and a key for all else that a trace depends on."""

    def __init__(self, arguments: Any) -> None:
        self.tensors: list[Any] = []
        self._objects: list[weakref.ref[Any]] = []
        self.key = self._key(arguments)

    def _key(self, value: Any) -> Any:
        if isinstance(value, _PLAIN) and not isinstance(value, np.generic):
            return type(value), value if value == value else "NaN"
        if isinstance(value, (np.ndarray, np.generic)):
            value = convert_to_tensor(value)
        if isinstance(value, EagerTensor):
            self.tensors.append(value)
            return value._datum.dtype, value._datum.sizes
        if isinstance(value, TensorSpec):
            self.tensors.append(value)
            return value.dtype.as_datatype_enum, value.shape.sizes
        if isinstance(value, Tensor):
            raise TypeError(f"{value!r} belongs to a graph, and has no value to call this with")
        items = nest.children(value, expand=True)
        if items is not None:
            return type(value), *[(key, self._key(item)) for key, item in items]
        if isinstance(value, TensorLike):
            return _Same(value)
        try:
            hash(value)
        except TypeError:
            return _Same(value)
        # One that is known by its identity need not be kept, since no call can follow its death.
        if hash(value) != object.__hash__(value) or not hasattr(value, "__weakref__"):
            return type(value), value
        self._objects.append(weakref.ref(value))
        return self._objects[-1]

    def lifetime(self) -> Callable[[], bool]:
        """Says whether this signature can still occur."""
        objects = self._objects
        return lambda: all(reference() is not None for reference in objects)


def _is_fed(leaf: Any) -> bool:
    return isinstance(leaf, (EagerTensor, TensorSpec, np.ndarray, np.generic))


def replace_tensors(arguments: Any, replace: Callable[[Any], Any]) -> Any:
    """`arguments`, with new items for their eager tensors, arrays and specs."""
    return nest.replace_leaves(arguments, lambda x: replace(x) if _is_fed(x) else x, expand=True)


def as_results(returned: Any) -> Any:
    """What a function gives its caller: tensors, and None for each op."""

    def convert(leaf: Any) -> Any:
        return None if leaf is None or isinstance(leaf, Operation) else convert_to_tensor(leaf)

    return nest.map_structure(convert, returned, expand_composites=True)


class Trace:
    """One run of `function` on placeholders for the tensors in `signature`."""

    def __init__(
        self, name: str, function: Callable[..., Any], arguments: Any, signature: Signature
    ) -> None:
        self.graph = graph = FuncGraph(name)
        self.is_alive = signature.lifetime()
        self.created: list[Any] = []
        with (
            graph.as_default(),
            pushed(stacks.created, self.created),
            _core.in_program_order(graph),
        ):
            self.inputs = [
                _core.placeholder(graph, x.dtype, x.shape, "argument") for x in signature.tensors
            ]
            pairs = zip(self.inputs, signature.tensors, strict=True)
            graph._examples = {own: x for own, x in pairs if isinstance(x, EagerTensor)}
            given = iter(self.inputs)
            args, kwargs = replace_tensors(arguments, lambda _: next(given))
            try:
                returned = function(*args, **kwargs)
                self.results = as_results(returned)
            finally:
                graph._examples = {}
                graph._is_closed = True
            leaves = [_core.last_effect(graph), *nest.flatten(returned)]
            effects = [leaf for leaf in leaves if isinstance(leaf, Operation) and not leaf.is_eager]
        self._leaves = nest.flatten(self.results, expand_composites=True)
        self.outputs = [leaf for leaf in self._leaves if leaf is not None]
        for output in self.outputs:
            if output.graph is not graph:
                raise TypeError(f"{name} returned {output!r}, which belongs to another graph")
        self.program = _core.Function(graph, self.inputs, (self.outputs, effects), settings.cores)
        self._seed_epoch = settings.seed_epoch if _core.has_random_ops(graph) else None

    def is_current(self) -> bool:
        """False if it draws random numbers, and the global seed has been set since it was made."""
        return self._seed_epoch in (None, settings.seed_epoch)

    def __call__(self, tensors: list[Any]) -> Any:
        values = self.program.call(tensors)
        if isinstance(self.results, Tensor):
            return values[0]
        given = iter(values)
        flat = [None if leaf is None else next(given) for leaf in self._leaves]
        return nest.pack_sequence_as(self.results, flat, expand_composites=True)
