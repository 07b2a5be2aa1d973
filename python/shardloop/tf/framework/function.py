"""`tf.function` inside a graph. Each call adds the function's ops to the graph, in place.

As in TensorFlow, its effects happen in the order written, whether or not a result depends on them.
Unlike there, its Python body runs on every call, and `if` and `while` cannot test a tensor.
"""

from __future__ import annotations

import functools
import inspect
import re
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import dtypes, nest
from shardloop.tf.framework.build import op
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike


@export("TensorSpec")
class TensorSpec:
    """The type and static shape of a tensor."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        return cls(tensor.shape, tensor.dtype.base_dtype, name or tensor.op.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        other = spec_or_tensor
        return self.dtype.is_compatible_with(other.dtype) and self.shape.is_compatible_with(
            other.shape
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"


def _describe(value: Any) -> Any:
    """A spec for a tensor or array. Anything else is fixed in a concrete function."""
    if isinstance(value, (Tensor, np.ndarray)):
        return TensorSpec(value.shape, dtypes.as_dtype(value.dtype).base_dtype)
    return value


def _fit(spec: Any, value: Any) -> Any:
    """`value` as an argument that `spec` describes."""
    if not isinstance(spec, TensorSpec):
        if value is not spec and (isinstance(value, TensorLike) or value != spec):
            raise TypeError(f"this function was made for the argument {spec!r}, not {value!r}")
        return value
    tensor = convert_to_tensor(value, preferred_dtype=spec.dtype)
    if not spec.is_compatible_with(tensor):
        raise TypeError(f"the argument {tensor!r} does not fit {spec!r}")
    return tensor


def _fit_all(specs: Any, values: Any) -> Any:
    return nest.map_structure_up_to(specs, _fit, specs, values, check_types=False)


class ConcreteFunction:
    """A function for one signature. Its arguments may be given by position or by name, and those
    that are not tensors may be left out."""

    def __init__(self, function: Function, arguments: inspect.BoundArguments) -> None:
        self._function = function
        self._arguments = arguments
        self.name = function.__name__
        self.structured_input_signature = arguments.args, arguments.kwargs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self._arguments.signature
        given = signature.bind_partial(*args, **kwargs).arguments
        bound = signature.bind_partial()
        for name, specs in self._arguments.arguments.items():
            if name in given:
                bound.arguments[name] = _fit_all(specs, given[name])
            elif any(isinstance(leaf, TensorSpec) for leaf in nest.flatten(specs)):
                raise TypeError(f"{self.name}() is missing the argument '{name}'")
            else:
                bound.arguments[name] = specs
        return self._function._build(bound.args, bound.kwargs)


class Function:
    """What `tf.function` gives."""

    def __init__(self, python_function: Callable[..., Any], input_signature: Any = None) -> None:
        self.__name__ = "function"
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self.input_signature = input_signature
        # The graphs that it has been called in.
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def __get__(self, instance: Any, owner: Any = None) -> Function:
        if instance is None:
            return self
        # Each object has its own first call.
        bound = vars(instance).setdefault("_bound_functions", {})
        if self not in bound:
            bound[self] = Function(self.python_function.__get__(instance), self.input_signature)
        return bound[self]

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        if self.input_signature is not None:
            args, kwargs = tuple(self.input_signature), {}
        args, kwargs = nest.map_structure(_describe, (args, kwargs))
        arguments = inspect.signature(self.python_function).bind(*args, **kwargs)
        arguments.apply_defaults()
        return ConcreteFunction(self, arguments)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.input_signature is not None:
            return self.get_concrete_function()(*args, **kwargs)

        def from_numpy(value: Any) -> Any:
            return convert_to_tensor(value) if isinstance(value, np.ndarray) else value

        return self._build(*nest.map_structure(from_numpy, (args, kwargs)))

    def _build(self, args: Any, kwargs: Any) -> Any:
        graph = graph_of(nest.flatten((args, kwargs)))
        variables = len(graph._variables)
        label = re.sub(r"[^A-Za-z0-9_]", "", self.__name__).lstrip("_") or "function"
        with graph.as_default(), _core.in_program_order(graph):
            results = self.python_function(*args, **kwargs)
            if graph in self._graphs and len(graph._variables) > variables:
                raise ValueError(
                    f"the tf.function {self.__name__} may create variables only on its first call"
                )
            self._graphs.add(graph)
            with name_scope(label):
                return _after_effects(results, _core.last_effect(graph))


def _after_effects(results: Any, effect: Operation | None) -> Any:
    """`results` as tensors that follow `effect`; if there are none, an op that does."""
    leaves = nest.flatten(results, expand_composites=True)
    before = [item for item in [effect, *leaves] if isinstance(item, Operation)]
    if all(leaf is None or isinstance(leaf, Operation) for leaf in leaves):
        return group(before)
    with graph_of(leaves).control_dependencies(before):
        outputs = [
            None if leaf is None or isinstance(leaf, Operation) else op("Identity", leaf)
            for leaf in leaves
        ]
    return nest.pack_sequence_as(results, outputs, expand_composites=True)


@export("function")
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
) -> Any:
    """The options other than `input_signature` steer TensorFlow's tracing and compiling alone."""
    if func is None:
        return lambda later: Function(later, input_signature)
    return Function(func, input_signature)
