"""Each thread's stacks of default graphs, sessions and the like."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from shardloop.exports import export

T = TypeVar("T")


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Any] = []
        self.sessions: list[Any] = []
        self.strategies: list[Any] = []
        # For each function being traced, the variables that it has created.
        self.created: list[list[Any]] = []
        # For each function that runs op by op because of a loop, the traces made meanwhile.
        self.loop_traces: list[dict[Any, Any]] = []
        self.eager_prefix = ""


stacks = _Stacks()


def pop(stack: list[T], item: T) -> None:
    """Removes the last `item`. It need not be on top, since an InteractiveSession ends any time."""
    for index in reversed(range(len(stack))):
        if stack[index] is item:
            del stack[index]
            return


@contextmanager
def pushed(stack: list[T], item: T) -> Iterator[T]:
    stack.append(item)
    try:
        yield item
    finally:
        pop(stack, item)


@export(v1=["get_default_session"])
def get_default_session() -> Any:
    return stacks.sessions[-1] if stacks.sessions else None


def session_for(graph: Any, session: Any) -> Any:
    """`session`, or else the default one, which must run `graph`."""
    session = get_default_session() if session is None else session
    if session is None:
        raise ValueError(
            "No default session is registered. Use `with session.as_default()`, or pass a session"
        )
    if session.graph is not graph:
        raise ValueError("this belongs to another graph than the session's")
    return session
