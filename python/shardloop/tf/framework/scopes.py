"""The `with` blocks that shape how ops are added to the default graph."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework.defaults import stacks
from shardloop.tf.framework.graph import eager_graph, get_default_graph, graph_of


@export(v1=["name_scope", "keras.backend.name_scope"])
class name_scope:
    """Prefixes the names of new ops, and makes the graph of `values` the default one.

    Entering it gives the prefix. As the name of an op, that means the scope's own name.
    """

    def __init__(
        self, name: str | None, default_name: str | None = None, values: Any = None
    ) -> None:
        if default_name is not None and not isinstance(default_name, str):
            raise TypeError(f"default_name must be a string, not {default_name!r}")
        self.name = default_name if name is None else name
        self._values = values
        self._entered: list[ExitStack | str] = []

    def __enter__(self) -> str:
        if self.name is None and self._values is not None:
            raise ValueError("name_scope needs a name or a default_name")
        graph = graph_of([] if self._values is None else self._values)
        if graph is eager_graph:
            self._entered.append(eager_graph.enter_name_scope(self.name))
            return stacks.eager_prefix
        with ExitStack() as stack:
            if graph is not get_default_graph():
                stack.enter_context(graph.as_default())
            stack.enter_context(_core.name_scope(graph, self.name))
            self._entered.append(stack.pop_all())
        return _core.name_prefix(graph)

    def __exit__(self, *error: object) -> None:
        entered = self._entered.pop()
        if isinstance(entered, str):
            stacks.eager_prefix = entered
        else:
            entered.close()


@export(v1=["op_scope"])
def op_scope(values: Any, name: str | None, default_name: str | None = None) -> name_scope:
    return name_scope(name, default_name, values)


@export(v2=["name_scope"])
class name_scope_v2(name_scope):
    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"the name of a name_scope must be a string, not {name!r}")
        super().__init__(name)


@export(v2=["get_current_name_scope"], v1=["contrib.framework.get_name_scope"])
def get_name_scope() -> str:
    return get_default_graph().get_name_scope()


@export("control_dependencies")
def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    return get_default_graph().control_dependencies(control_inputs)


@export("init_scope")
@contextmanager
def init_scope() -> Iterator[None]:
    """Lifts new ops out of any branch, loop or replica, and free of control dependencies.

    Inside a traced function, they run eagerly.
    """
    graph = get_default_graph()
    if graph.is_eager or graph.building_function:
        prefix = graph.get_name_scope()
        with eager_graph.as_default(), eager_graph.name_scope(prefix and prefix + "/"):
            yield
    else:
        with _core.at_top(graph):
            yield


@export("device")
def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    return get_default_graph().device(device_name_or_function)


@export(v1=["colocate_with"])
def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    return get_default_graph().colocate_with(op, ignore_existing)
