"""Sessions."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf.client import system
from shardloop.tf.client.config import ConfigProto
from shardloop.tf.client.fetches import FetchMapper, feed_element, fetch_element, flat_feeds
from shardloop.tf.framework import Graph, Operation, Tensor
from shardloop.tf.framework.defaults import pop, pushed, stacks
from shardloop.tf.framework.graph import session_graph

_MAX_CALLS = 256
_NO_FEEDS: dict[Any, Any] = {}


@export("python.client.session.SessionInterface")
class SessionInterface:
    """What programs test for, and derive their own wrappers of a session from."""


@export("python.client.session.BaseSession")
class BaseSession(SessionInterface):
    """Runs parts of a graph, and holds its variables' values. Any thread may call `run`."""

    def __init__(self, target: Any = "", graph: Graph | None = None, config: Any = None) -> None:
        self._closed = True
        target = target.decode() if isinstance(target, bytes) else target or ""
        if not isinstance(target, str):
            hint = "; pass it as graph=" if isinstance(target, Graph) else ""
            raise TypeError(f"target must be a string, not {target!r}{hint}")
        if not isinstance(graph, (Graph, type(None))):
            raise TypeError(f"graph must be a tf.Graph, not {graph!r}")
        if not isinstance(config, (ConfigProto, type(None))):
            raise TypeError(f"config must be a tf.ConfigProto, not {config!r}")
        system.expect_local(target)
        self._target = target
        self._graph = graph or session_graph()
        self._config = config or ConfigProto()
        self._timeout_ms = max(0, int(self._config.operation_timeout_in_ms))
        threads = int(self._config.intra_op_parallelism_threads)
        self._graph._placement.settle(self._graph)
        shared = system.servers.get(target, {})
        self._engine = shared.get(self._graph) or _core.Session(
            self._graph, settings.cores, threads, target if target in system.clusters else ""
        )
        shared[self._graph] = self._engine
        self._calls: dict[tuple[Any, ...], _core.Call] = {}
        self._closed = False

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def sess_str(self) -> str:
        return self._target

    def as_default(self) -> AbstractContextManager[Self]:
        return pushed(stacks.sessions, self)

    def list_devices(self) -> list[system.DeviceAttributes]:
        return system.list_devices(self._target)

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def(add_shapes=False)

    def close(self) -> None:
        """Ends the runs in progress with CancelledError, and frees the variables.

        On a local server's target it does neither, since other sessions may be sharing them.
        """
        if not self._closed:
            self._closed = True
            if self._target not in system.servers:
                self._engine.close()
            del self._engine

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """The values of `fetches`, in the same structure, with None for each op."""
        if type(fetches) is Tensor or type(fetches) is Operation:
            return self._run((fetches,), feed_dict, options)[0]
        mapper = FetchMapper(fetches)
        return mapper.build_results(self._run(tuple(mapper.unique_fetches()), feed_dict, options))

    def _run(self, fetches: tuple[Any, ...], feed_dict: Any, options: Any) -> list[Any]:
        try:
            engine = self._engine
        except AttributeError:
            raise RuntimeError("Attempted to use a closed Session.") from None
        call, values = self._call(fetches, feed_dict)
        return call.run(engine, values, self._timeout(options))

    def _call(self, fetches: tuple[Any, ...], feed_dict: Any) -> tuple[_core.Call, tuple[Any, ...]]:
        """The call that runs these, and the values to feed it."""
        feeds = _NO_FEEDS if feed_dict is None else feed_dict
        call = self._calls.get((fetches, *feeds)) if isinstance(feeds, dict) else None
        if call is None:
            feeds = flat_feeds(dict(feeds))
            call = self._calls.get((fetches, *feeds)) or self._prepare(fetches, list(feeds))
        return call, tuple(feeds.values())

    def _timeout(self, options: Any) -> int:
        return (options is not None and options.timeout_in_ms) or self._timeout_ms

    def _prepare(self, fetches: tuple[Any, ...], keys: list[Any]) -> _core.Call:
        if self._graph.version == 0:
            raise RuntimeError(
                "The Session graph is empty. Add operations to the graph before calling run()."
            )
        self._graph._placement.settle(self._graph)
        call = _core.Call(
            [fetch_element(self._graph, fetch) for fetch in fetches],
            [feed_element(self._graph, key) for key in keys],
        )
        if len(self._calls) >= _MAX_CALLS:
            self._calls.clear()
        self._calls[(fetches, *keys)] = call
        return call

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """A function that takes a value for each of `feed_list`, and runs `fetches`."""
        if not isinstance(feed_list, (list, tuple, type(None))):
            raise TypeError(f"feed_list must be a list or tuple, not {feed_list!r}")
        keys = list(feed_list or [])
        mapper = FetchMapper(fetches)
        unique = tuple(mapper.unique_fetches())
        self._prepare(unique, [])

        def call(*values: Any, options: Any = None, run_metadata: Any = None) -> Any:
            if len(values) != len(keys):
                raise TypeError(f"{len(values)} values were given for {len(keys)} feeds")
            feeds = dict(zip(keys, values, strict=True))
            return mapper.build_results(self._run(unique, feeds, options))

        return call


@export(v1=["Session"])
class Session(BaseSession):
    """In a `with` block it is the default session, and its graph the default graph."""

    _in_block = False

    def __enter__(self) -> Self:
        if self._in_block:
            raise RuntimeError("a Session's `with` blocks do not nest; use `as_default()`")
        self._in_block = True
        stacks.graphs.append(self._graph)
        stacks.sessions.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._in_block = False
        pop(stacks.sessions, self)
        pop(stacks.graphs, self._graph)
        self.close()


@export(v1=["InteractiveSession"])
class InteractiveSession(BaseSession):
    """The default session until it is closed. So is its graph, if one is given."""

    def __init__(self, target: Any = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._pushed = [(stacks.sessions, self)] + [(stacks.graphs, graph)] * (graph is not None)
        for stack, item in self._pushed:
            stack.append(item)

    def close(self) -> None:
        super().close()
        while self._pushed:
            pop(*self._pushed.pop())
