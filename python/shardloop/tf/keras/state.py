"""What Keras keeps for the process: default names, the float type, and graph mode's session."""

import collections
import contextlib
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf.client.session import Session
from shardloop.tf.framework import Graph, Variable, get_default_graph, init_scope
from shardloop.tf.framework.defaults import get_default_session
from shardloop.tf.framework.eager import executing_eagerly_outside_functions
from shardloop.tf.framework.graph import reset_default_graph


class _State:
    def __init__(self) -> None:
        self.name_counts: weakref.WeakKeyDictionary[Any, collections.Counter[str]]
        self.name_counts = weakref.WeakKeyDictionary()
        self.session: Any = None
        self.learning_phase: Any = None
        # Where functional models are drawn up in eager mode.
        self.symbolic_graph: Graph | None = None


state = _State()
_settings = {"floatx": "float32", "image_data_format": "channels_last"}


eager_outside_functions = executing_eagerly_outside_functions


def replicas() -> int:
    """Of the computation that is being built."""
    graph = get_default_graph()
    return 1 if graph.is_eager else _core.region_replicas(graph) or 1


def in_order(build: Callable[[], Any]) -> Any:
    """Has the effects of `build` happen as written. In graph mode, gives the op that runs them."""
    if eager_outside_functions():
        build()
        return None
    graph = get_default_graph()
    with _core.in_program_order(graph):
        build()
        return _core.last_effect(graph)


def v2_behavior() -> bool:
    return settings.resource_variables or eager_outside_functions()


@export("keras.backend.floatx")
def floatx() -> str:
    return _settings["floatx"]


@export("keras.backend.set_floatx")
def set_floatx(value: str) -> None:
    if value not in ("float32", "float64"):
        raise ValueError(f"floatx must be 'float32' or 'float64', not {value!r}")
    _settings["floatx"] = value


@export("keras.backend.image_data_format")
def image_data_format() -> str:
    return _settings["image_data_format"]


@export("keras.backend.set_image_data_format")
def set_image_data_format(data_format: str) -> None:
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(f"there is no data_format {data_format!r}")
    _settings["image_data_format"] = data_format


@export("keras.backend.get_uid")
def get_uid(prefix: str = "") -> int:
    """Counts from 1: in each graph, or in eager mode in the whole process."""
    owner = state if eager_outside_functions() else get_default_graph()
    counts = state.name_counts.setdefault(owner, collections.Counter())
    counts[prefix] += 1
    return counts[prefix]


def unique_name(kind: str, first: int = 0) -> str:
    number = get_uid(kind) - 1 + first
    return f"{kind}_{number}" if number else kind


@export("keras.backend.reset_uids")
def reset_uids() -> None:
    state.name_counts.clear()


@export("keras.backend.clear_session")
def clear_session() -> None:
    if not eager_outside_functions():
        reset_default_graph()
    vars(state).update(vars(_State()))


@export("keras.backend.learning_phase")
def learning_phase() -> Any:
    return 0 if state.learning_phase is None else state.learning_phase


@export("keras.backend.set_learning_phase")
def set_learning_phase(value: Any) -> None:
    if value not in (0, 1):
        raise ValueError(f"the learning phase must be 0 or 1, not {value!r}")
    state.learning_phase = int(value)


@export(v1=["keras.backend.set_session"])
def set_session(session: Any) -> None:
    state.session = session


# The variables that Keras made in graphs, and has yet to see initialised in a session.
_graph_variables: weakref.WeakKeyDictionary[Graph, list[weakref.ref[Variable]]]
_graph_variables = weakref.WeakKeyDictionary()
_seen: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def tracked(variable: Variable) -> Variable:
    """In graph mode, has `get_session` initialise the variable if nothing else has."""
    if not eager_outside_functions():
        _graph_variables.setdefault(variable.graph, []).append(weakref.ref(variable))
    return variable


def uncollect(variable: Variable, key: str) -> None:
    collected = variable.graph.get_collection_ref(key)
    collected[:] = [other for other in collected if other is not variable]


@export(v1=["keras.backend.get_session"])
def get_session(op_input_list: Iterable[Any] = ()) -> Any:
    graph = next((x.graph for x in op_input_list), get_default_graph())
    session = get_default_session()
    if session is None:
        if state.session is None or state.session.graph is not graph:
            state.session = Session(graph=graph)
        session = state.session
    made = _graph_variables.get(session.graph, [])
    fresh: list[Any] = [known() for known in made[_seen.get(session, 0) :]]
    if fresh:
        with session.graph.as_default(), init_scope():
            ready = session.run([variable.is_initialized() for variable in fresh])
        session.run([v.initializer for v, done in zip(fresh, ready, strict=True) if not done])
        _seen[session] = len(made)
    return session


def default_session() -> contextlib.AbstractContextManager[Any]:
    """In graph mode, makes Keras's session the default one."""
    return contextlib.nullcontext() if eager_outside_functions() else get_session().as_default()


def write_out(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


@export("keras.backend.batch_get_value")
def batch_get_value(tensors: Iterable[Any]) -> list[Any]:
    tensors = list(tensors)
    if eager_outside_functions():
        return [x.numpy() for x in tensors]
    return get_session(tensors).run(tensors) if tensors else []


@export("keras.backend.get_value", "keras.backend.eval")
def get_value(x: Any) -> Any:
    return batch_get_value([x])[0] if hasattr(x, "graph") else x


@export("keras.backend.batch_set_value")
def batch_set_value(tuples: Iterable[tuple[Any, Any]]) -> None:
    for variable, value in tuples:
        array = np.asarray(value, variable.dtype.as_numpy_dtype)
        if eager_outside_functions():
            variable.assign(array)
        else:
            variable.load(array, get_session([variable]))


@export("keras.backend.set_value")
def set_value(x: Any, value: Any) -> None:
    batch_set_value([(x, value)])


def set_all(owner: str, variables: list[Any], values: Iterable[Any]) -> None:
    """Changes none of the variables unless all the values fit."""
    values = list(values)
    if len(values) != len(variables):
        raise ValueError(f"{owner} has {len(variables)} weights, but {len(values)} were given")
    for variable, value in zip(variables, values, strict=True):
        if not variable.shape.is_compatible_with(np.shape(value)):
            raise ValueError(
                f"{owner}: weight {variable.name} has shape {variable.shape}, which is not "
                f"compatible with the shape given, {np.shape(value)}"
            )
    batch_set_value(zip(variables, values, strict=True))


@contextlib.contextmanager
def exact_name_scope(prefix: str) -> Iterator[None]:
    """Makes `prefix`, which is empty or ends in a slash, the whole name scope."""
    with get_default_graph().name_scope(prefix):
        yield
