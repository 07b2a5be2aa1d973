"""Graphs, their collections and the default graph."""

from __future__ import annotations

import operator
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf import protos
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.devices import Placement
from shardloop.tf.framework.nest import Composite
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike

# By the address of the C++ graph.
live_graphs: weakref.WeakValueDictionary[int, Graph] = weakref.WeakValueDictionary()


@export(v1=["GraphKeys"])
class GraphKeys:
    """The names of the usual collections."""

    ACTIVATIONS = "activations"
    ASSET_FILEPATHS = "asset_filepaths"
    BIASES = "biases"
    CONCATENATED_VARIABLES = "concatenated_variables"
    COND_CONTEXT = "cond_context"
    EVAL_STEP = "eval_step"
    GLOBAL_STEP = "global_step"
    GLOBAL_VARIABLES = VARIABLES = "variables"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    LOCAL_RESOURCES = "local_resources"
    LOCAL_VARIABLES = "local_variables"
    LOSSES = "losses"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    QUEUE_RUNNERS = "queue_runners"
    READY_FOR_LOCAL_INIT_OP = "ready_for_local_init_op"
    READY_OP = "ready_op"
    REGULARIZATION_LOSSES = "regularization_losses"
    RESOURCES = "resources"
    SAVEABLE_OBJECTS = "saveable_objects"
    SAVERS = "savers"
    SUMMARIES = "summaries"
    SUMMARY_OP = "summary_op"
    TABLE_INITIALIZERS = "table_initializer"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"
    WHILE_CONTEXT = "while_context"


class _Collection:
    """A list that Python may edit, and how much it has taken from the C++ graph's own lists."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._variables = 0
        self._values = 0

    def catch_up(self, graph: Graph, key: str) -> None:
        variables = _core.collected_variables(graph, key, self._variables)
        values = _core.collected_values(graph, key)[self._values :]
        self._variables += len(variables)
        self._values += len(values)
        self.items += [*variables, *values]


@export("Graph")
class Graph:
    """A growing set of operations. One thread at a time may build it."""

    building_function = False
    is_eager = False
    # For a traced function: whether its trace has ended, and until then its arguments' values.
    _is_closed = False
    _examples: dict[Tensor, Tensor]

    def __init__(self, _handle: _core.GraphHandle | None = None) -> None:
        self._handle = _handle or _core.GraphHandle()
        self._operations: dict[int, Operation] = {}
        self._variables: dict[Operation, Any] = {}
        self._collections: dict[Any, _Collection] = {}
        self._examples = {}
        self._placement = Placement()
        self._variable_scope: Any = None
        self._partitioned_variables: dict[str, Any] = {}
        # By op type, what gives a new op the gradient that a block asks for.
        self._overrides: dict[str, Any] = {}
        self._overridden: set[Operation] = set()
        self._unfeedable: set[Tensor] = set()
        self._unfetchable: set[Operation] = set()
        live_graphs[self._handle.key] = self

    def as_default(self) -> AbstractContextManager[Graph]:
        return pushed(stacks.graphs, self)

    @property
    def seed(self) -> int | None:
        return _core.seed(self)

    @seed.setter
    def seed(self, seed: int | None) -> None:
        _core.set_seed(self, None if seed is None else operator.index(seed) % 2**63)

    @property
    def version(self) -> int:
        return _core.operation_count(self)

    @property
    def finalized(self) -> bool:
        return _core.finalized(self)

    def finalize(self) -> None:
        _core.set_finalized(self, True)

    def _unsafe_unfinalize(self) -> None:
        _core.set_finalized(self, False)

    def _check_not_finalized(self) -> None:
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    def as_graph_def(self, from_version: Any = None, add_shapes: bool = False) -> Any:
        """An op that no file can hold becomes placeholders."""
        if from_version:
            raise NotImplementedError("as_graph_def gives the whole graph; leave out from_version")
        return protos.message("GraphDef").FromString(_core.graph_def(self, bool(add_shapes), False))

    # Look-ups.

    def get_operations(self) -> list[Operation]:
        """In order of creation, with those inside branches, loops and replicas."""
        return _core.operations_from(self, 0)

    def get_operation_by_name(self, name: str) -> Operation:
        return self.as_graph_element(_text(name), allow_tensor=False)

    def get_tensor_by_name(self, name: str) -> Tensor:
        return self.as_graph_element(_text(name), allow_operation=False)

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Any:
        """The Tensor or Operation of this graph that `obj` is, names or stands for."""
        if isinstance(obj, (str, bytes)):
            name = obj.decode() if isinstance(obj, bytes) else obj
            if not (allow_tensor if ":" in name else allow_operation):
                raise ValueError(
                    f"'{name}' is the wrong kind of name: an Operation's looks like 'loss', "
                    "and a Tensor's like 'loss:0'"
                )
            return self._named(name)
        element = obj._as_graph_element() if hasattr(obj, "_as_graph_element") else obj
        kinds = [Tensor] * allow_tensor + [Operation] * allow_operation
        if type(element) not in kinds:
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"Can not convert a {type(obj).__name__} into a {wanted}: {obj!r}")
        if element.graph is not self:
            raise ValueError(f"{element!r} is not an element of this graph")
        return element

    def _named(self, name: str) -> Tensor | Operation:
        op_name, colon, index = name.partition(":")
        if colon and not index.isdecimal():
            raise ValueError(f"'{name}' is not a Tensor's name, which looks like '{op_name}:0'")
        op = _core.find_operation(self, op_name)
        if op is None:
            raise KeyError(f"The name '{name}' refers to an op that does not exist in the graph")
        if not colon:
            return op
        if int(index) >= len(op.outputs):
            raise KeyError(f"there is no '{name}': the op has {len(op.outputs)} outputs")
        return op.outputs[int(index)]

    def prevent_feeding(self, tensor: Tensor) -> None:
        self._unfeedable.add(tensor)

    def is_feedable(self, tensor: Tensor) -> bool:
        return tensor not in self._unfeedable and not _core.is_inside(tensor.op)

    def prevent_fetching(self, op: Operation) -> None:
        self._unfetchable.add(op)

    def is_fetchable(self, tensor_or_op: Tensor | Operation) -> bool:
        op = as_operation(tensor_or_op)
        if op in self._unfetchable:
            return False
        return not _core.is_inside(op) or (
            tensor_or_op is not op and _core.has_stand_in(tensor_or_op)
        )

    # Collections.

    def get_collection_ref(self, name: Any) -> list[Any]:
        if name not in self._collections:
            self._collections[name] = _Collection()
        if isinstance(name, str):
            self._collections[name].catch_up(self, name)
        return self._collections[name].items

    def _catch_up(self) -> None:
        """Adds what C++ has collected to the lists that the program may be holding."""
        for key in _core.collection_keys(self):
            self.get_collection_ref(key)

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy. With `scope`, just the items whose names start with that regular expression."""
        items = self.get_collection_ref(name)
        if scope is None:
            return list(items)
        pattern = re.compile(scope)
        return [item for item in items if hasattr(item, "name") and pattern.match(item.name)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        self._check_not_finalized()
        self.get_collection_ref(name).clear()

    def get_all_collection_keys(self) -> list[Any]:
        self._catch_up()
        return [key for key, collection in self._collections.items() if collection.items]

    collections = property(get_all_collection_keys)

    # Scopes.

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        with _core.name_scope(self, name):
            yield _core.name_prefix(self)

    def get_name_scope(self) -> str:
        return _core.name_prefix(self).removesuffix("/")

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        return _core.unique_name(self, name, bool(mark_as_used))

    @contextmanager
    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Iterator[None]:
        """Makes new ops follow `control_inputs`; None frees them of those in force."""
        if control_inputs is None:
            scope = _core.without_control_dependencies(self)
        else:
            before = [
                as_operation(self.as_graph_element(part))
                for item in control_inputs
                for part in (item._components() if isinstance(item, Composite) else [item])
                if (part is not None or (item is None and not self.building_function))
                and not getattr(part, "is_eager", False)
            ]
            scope = _core.control_dependencies(self, before)
        with scope:
            yield

    def gradient_override_map(self, op_type_map: dict[str, str]) -> AbstractContextManager[None]:
        from shardloop.tf.framework.gradient_overrides import overriding

        return overriding(self, op_type_map)

    def device(self, device_name_or_function: Any) -> AbstractContextManager[None]:
        return self._placement.scope(self, device_name_or_function)

    @contextmanager
    def colocate_with(self, op: Any, ignore_existing: bool = False) -> Iterator[None]:
        if op is None and not ignore_existing:
            raise ValueError("colocate_with(None) needs ignore_existing=True")
        with self.device(None), self.device("" if op is None else op.device):
            yield


class _EagerGraph(Graph):
    """The default while executing eagerly. It holds scopes, but never an op: a builder that is
    given it gets a graph for that call alone."""

    is_eager = True

    @property
    def seed(self) -> int | None:
        return _core.eager_seed()

    @seed.setter
    def seed(self, seed: int | None) -> None:
        _core.set_eager_seed(None if seed is None else operator.index(seed) % 2**63)
        settings.seed_epoch += 1

    def add_to_collection(self, name: Any, value: Any) -> None:
        # A loop would collect its results without end.
        if not isinstance(value, (Tensor, Operation)):
            super().add_to_collection(name, value)

    def enter_name_scope(self, name: str | None) -> str:
        """Gives the prefix to go back to. Names need not be unique here."""
        if name is not None:
            _text(name)
        outer = stacks.eager_prefix
        stacks.eager_prefix = (name or "") if not name or name[-1] == "/" else f"{outer}{name}/"
        return outer

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        outer = self.enter_name_scope(name)
        try:
            yield stacks.eager_prefix
        finally:
            stacks.eager_prefix = outer

    def get_name_scope(self) -> str:
        return stacks.eager_prefix.removesuffix("/")

    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Any:
        return nullcontext()


def _text(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {name!r}")
    return name


def as_operation(element: Tensor | Operation) -> Operation:
    return element.op if isinstance(element, Tensor) else element


_global_graph = Graph()
eager_graph = _EagerGraph()


def get_default_graph() -> Graph:
    """Where ops go now."""
    graphs = stacks.graphs
    return graphs[-1] if graphs else eager_graph if settings.eager else _global_graph


@export(v1=["get_default_graph"])
def session_graph() -> Graph:
    """The default graph, which even while executing eagerly is one that a session can run."""
    graph = get_default_graph()
    return _global_graph if graph.is_eager else graph


@export(v1=["reset_default_graph"])
def reset_default_graph() -> None:
    global _global_graph
    if stacks.graphs:
        raise AssertionError(
            "reset_default_graph cannot be used inside a `with` block of a graph or session"
        )
    _global_graph = Graph()


def _first_graph(values: Iterable[Any]) -> Graph | None:
    for value in values:
        if isinstance(value, (TensorLike, Operation)):
            return value.graph
        if isinstance(value, Composite):
            return _first_graph(value._components())
        # A long list is data, and not worth searching.
        if isinstance(value, (list, tuple)) and (graph := _first_graph(value[:8])):
            return graph
    return None


def graph_of(values: Iterable[Any]) -> Graph:
    """The graph of the first of `values` that has one, or else the default graph."""
    graph = _first_graph(values) or get_default_graph()
    if graph._is_closed and graph not in stacks.graphs:
        raise TypeError(
            "a tensor that was made inside a tf.function is out of scope here; return it from "
            "the function, or keep it in a variable"
        )
    return graph


@export(v1=["get_collection"])
def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


@export(v1=["get_collection_ref"])
def get_collection_ref(key: Any) -> list[Any]:
    return get_default_graph().get_collection_ref(key)


@export(v1=["add_to_collection"])
def add_to_collection(name: Any, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


@export(v1=["add_to_collections"])
def add_to_collections(names: Any, value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


@export(v1=["set_random_seed", "random.set_random_seed"], v2=["random.set_seed"])
def set_random_seed(seed: int | None) -> None:
    get_default_graph().seed = seed
