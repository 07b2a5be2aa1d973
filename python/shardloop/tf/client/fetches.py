"""What a run is asked for and given, as flat lists of a graph's elements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Graph, Operation, Tensor, TensorLike, nest
from shardloop.tf.framework.errors import InaccessibleTensorError
from shardloop.tf.framework.nest import Composite

_Builder = Callable[[Sequence[Any]], Any]


@export("python.client.session._FetchMapper")
class FetchMapper:
    """Takes nested fetches apart, and puts their results together in the same structure."""

    def __init__(self, fetches: Any) -> None:
        self._positions: dict[Any, int] = {}
        self._build = self._builder(fetches)

    @staticmethod
    def for_fetch(fetch: Any) -> "FetchMapper":
        return FetchMapper(fetch)

    def unique_fetches(self) -> list[Any]:
        return list(self._positions)

    def build_results(self, values: Sequence[Any]) -> Any:
        """`values` has an entry for each of the unique fetches."""
        return self._build(values)

    def _builder(self, fetch: Any) -> _Builder:
        if isinstance(fetch, (TensorLike, Operation, str, bytes)):
            position = self._positions.setdefault(fetch, len(self._positions))
            return lambda values: values[position]
        if type(fetch) in (list, tuple):
            items = [self._builder(item) for item in fetch]
            return lambda values: type(fetch)([item(values) for item in items])
        if isinstance(fetch, Composite):
            parts = [None if part is None else self._builder(part) for part in fetch._components()]
            return lambda values: fetch._fetched([part and part(values) for part in parts])
        # A mapping's keys need not be sortable here.
        children = fetch.items() if isinstance(fetch, Mapping) else nest.children(fetch)
        if children is not None:
            fields = {key: self._builder(child) for key, child in children}
            return lambda values: nest.rebuild(fetch, {k: f(values) for k, f in fields.items()})
        if hasattr(fetch, "_as_graph_element"):
            return self._builder(fetch._as_graph_element())
        raise TypeError(
            f"Fetch argument {fetch!r} has invalid type {type(fetch)}: it must be a Tensor, "
            "Variable, Operation or name, or a structure of them"
        )


def flat_feeds(feed_dict: Mapping[Any, Any]) -> dict[Any, Any]:
    """The same feeds, with keys that are tuples or composites taken apart."""

    def expand(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(key, Composite):
            for part, item in zip(key._components(), value, strict=True):
                if part is not None:
                    yield part, item
        elif nest.is_nested(key):
            for part, item in zip(key, value, strict=True):
                yield from expand(part, item)
        else:
            yield key, value

    return dict(pair for entry in feed_dict.items() for pair in expand(*entry))


def fetch_element(graph: Graph, fetch: Any) -> Tensor | Operation:
    try:
        element = graph.as_graph_element(fetch)
    except (KeyError, ValueError) as error:
        raise ValueError(f"Fetch argument {fetch!r} cannot be used: {error.args[0]}") from None
    if not graph.is_fetchable(element):
        raise InaccessibleTensorError(
            f"{element.name} has been marked as not fetchable; if it is inside a branch, loop or "
            "replicated computation, return it from there"
        )
    return element._as_graph_element() if isinstance(element, Tensor) else element


def feed_element(graph: Graph, key: Any) -> Tensor:
    try:
        tensor = graph.as_graph_element(key, allow_operation=False)
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error.args[0]}") from None
    if not graph.is_feedable(tensor):
        raise ValueError(f"Tensor {tensor.name} may not be fed")
    return tensor._as_graph_element()
