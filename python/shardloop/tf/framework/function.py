"""`tf.function`.

Called eagerly, it is traced once for each signature, and runs as a compiled program. Called while a
graph is built, it adds its ops to that graph. Either way its effects happen in the order written,
whether or not a result depends on them. `if` and `while` cannot test a tensor.
"""

from __future__ import annotations

import functools
import inspect
import re
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf.framework import dtypes, nest
from shardloop.tf.framework.build import op
from shardloop.tf.framework.control_flow import group
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.eager import executing_eagerly_outside_functions
from shardloop.tf.framework.errors import OutOfRangeError, PythonLoopError
from shardloop.tf.framework.graph import eager_graph, get_default_graph, graph_of
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike
from shardloop.tf.framework.tracing import Signature, Trace, as_results, replace_tensors

# The traces that one function keeps. The oldest goes first.
_KEPT_TRACES = 128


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
    return nest.map_structure_up_to(
        specs, _fit, specs, values, check_types=False, expand_composites=True
    )


class ConcreteFunction:
    """A function for one signature. Its arguments may be given by position or by name, and those
    that are not tensors may be left out."""

    def __init__(self, function: Function, arguments: inspect.BoundArguments) -> None:
        self._function = function
        self._arguments = arguments
        self.name = function.__name__
        self.structured_input_signature = arguments.args, arguments.kwargs

    @functools.cached_property
    def _trace(self) -> Trace:
        with eager_graph.as_default():
            specs = self.structured_input_signature
            return self._function._trace_for(specs, Signature(specs))

    _traced = property(lambda self: self._trace.program)
    graph = property(lambda self: self._trace.graph)
    inputs = property(lambda self: self._trace.inputs)
    outputs = property(lambda self: self._trace.outputs)
    structured_outputs = property(lambda self: self._trace.results)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self._arguments.signature
        given = signature.bind_partial(*args, **kwargs).arguments
        bound = signature.bind_partial()
        for name, specs in self._arguments.arguments.items():
            if name in given:
                bound.arguments[name] = _fit_all(specs, given[name])
            elif any(isinstance(leaf, TensorSpec) for leaf in nest.flatten(specs, True)):
                raise TypeError(f"{self.name}() is missing the argument '{name}'")
            else:
                bound.arguments[name] = specs
        return self._function._call((bound.args, bound.kwargs), self.structured_input_signature)


class _BoundFunctions(dict[int, "Function"]):
    """An object's own functions, which a copy of the object does not get."""

    def __reduce__(self) -> Any:
        return _BoundFunctions, ()


class Function:
    """What `tf.function` gives."""

    def __init__(self, python_function: Callable[..., Any], input_signature: Any = None) -> None:
        self.__name__ = "function"
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self.input_signature = input_signature
        # The graphs that it has been called in.
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        # By signature. None stands for a body whose loops Python must run.
        self._traces: dict[Any, Trace | None] = {}
        self._trace_count = 0
        self._lock = threading.RLock()

    def __get__(self, instance: Any, owner: Any = None) -> Function:
        if instance is None:
            return self
        # Each object has its own first call.
        bound = vars(instance).setdefault("_bound_functions", _BoundFunctions())
        if id(self) not in bound:
            bound[id(self)] = Function(self.python_function.__get__(instance), self.input_signature)
        return bound[id(self)]

    def __deepcopy__(self, memo: Any) -> Function:
        return self

    def experimental_get_tracing_count(self) -> int:
        return self._trace_count

    def _concrete(self, args: Any, kwargs: Any) -> ConcreteFunction:
        args, kwargs = replace_tensors((args, kwargs), _describe)
        args, kwargs = nest.map_structure(_describe, (args, kwargs))
        arguments = inspect.signature(self.python_function).bind(*args, **kwargs)
        arguments.apply_defaults()
        return ConcreteFunction(self, arguments)

    @functools.cached_property
    def _declared(self) -> ConcreteFunction:
        return self._concrete(tuple(self.input_signature), {})

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        concrete = self._concrete(args, kwargs) if self.input_signature is None else self._declared
        if executing_eagerly_outside_functions():
            _ = concrete._trace  # Tracing creates its variables, and shows its faults.
        return concrete

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.input_signature is not None:
            return self._declared(*args, **kwargs)
        return self._call((args, kwargs))

    def _call(self, arguments: Any, specs: Any = None) -> Any:
        """`specs`, if given, are what the arguments are traced as."""
        if not get_default_graph().is_eager:
            return self._build(*replace_tensors(arguments, convert_to_tensor))
        if settings.run_functions_eagerly:
            return self.python_function(*arguments[0], **arguments[1])
        signature = Signature(arguments)
        try:
            trace = (
                self._trace_for(arguments, signature)
                if specs is None
                else self._trace_for(specs, Signature(specs))
            )
        except PythonLoopError:
            trace = None
        if trace is not None:
            return trace(signature.tensors)
        args, kwargs = replace_tensors(arguments, convert_to_tensor)
        with pushed(stacks.loop_traces, {}):
            try:
                return as_results(self.python_function(*args, **kwargs))
            except StopIteration:
                raise OutOfRangeError(None, None, "End of sequence") from None

    def _trace_for(self, arguments: Any, signature: Signature) -> Trace:
        strategy = stacks.strategies[-1] if stacks.strategies else None
        key = signature.key, strategy
        with self._lock:
            trace = self._traces.get(key)
            if trace is not None and trace.is_current():
                return trace
            if trace is None and key in self._traces:
                raise PythonLoopError(f"{self.__name__} has a loop that only Python can run")
            self._traces = {k: t for k, t in self._traces.items() if t is None or t.is_alive()}
            if len(self._traces) >= _KEPT_TRACES:
                del self._traces[next(iter(self._traces))]
            try:
                self._traces[key] = trace = self._new_trace(arguments, signature)
            except PythonLoopError:
                self._traces[key] = None
                raise
            return trace

    def _new_trace(self, arguments: Any, signature: Signature) -> Trace:
        # What creates variables is traced again, as it will be once they exist.
        for _ in range(2):
            self._trace_count += 1
            trace = Trace(self.__name__, self.python_function, arguments, signature)
            if not trace.created:
                return trace
        raise ValueError(
            f"the tf.function {self.__name__} may create variables only on its first call, but it "
            f"creates {trace.created[0]} every time; create each one once"
        )

    def _build(self, args: Any, kwargs: Any) -> Any:
        graph = graph_of(nest.flatten((args, kwargs)))
        variables = len(graph._variables)
        label = re.sub(r"[^A-Za-z0-9_]", "", self.__name__).lstrip("_") or "function"
        with graph.as_default(), _core.in_program_order(graph):
            results = self.python_function(*args, **kwargs)
            if graph.building_function and not _has_tensors(results):
                return as_results(results)
            if graph in self._graphs and len(graph._variables) > variables:
                raise ValueError(
                    f"the tf.function {self.__name__} may create variables only on its first call"
                )
            self._graphs.add(graph)
            with name_scope(label):
                return _after_effects(results, _core.last_effect(graph))


def _has_tensors(results: Any) -> bool:
    leaves = nest.flatten(results, expand_composites=True)
    return not all(leaf is None or isinstance(leaf, Operation) for leaf in leaves)


def _after_effects(results: Any, effect: Operation | None) -> Any:
    """`results` as tensors that follow `effect`; if there are none, an op that does."""
    leaves = nest.flatten(results, expand_composites=True)
    before = [item for item in [effect, *leaves] if isinstance(item, Operation)]
    if not _has_tensors(results):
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
    experimental_autograph_options: Any = None,
    experimental_follow_type_hints: Any = None,
) -> Any:
    """The options other than `input_signature` steer TensorFlow's tracing and compiling alone."""
    if func is None:
        return lambda later: Function(later, input_signature)
    return Function(func, input_signature)


@export("autograph.experimental.do_not_convert")
def do_not_convert(func: Any = None) -> Any:
    """No function's source is ever converted."""
    return do_not_convert if func is None else func


@export("autograph.set_verbosity")
def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """There is no conversion to report on."""
