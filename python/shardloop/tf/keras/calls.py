"""What a layer that is being called passes on, and which of that a `call` has parameters for."""

import functools
import inspect
import threading
from typing import Any, NamedTuple

from shardloop.tf.framework.overrides import overridden
from shardloop.tf.keras import state


class _Call(threading.local):
    """What the layer that is being called passes on to those that it calls."""

    depth = 0
    training: Any = None
    frozen = False


current_call = _Call()
calling = functools.partial(overridden, current_call)


def current_training() -> Any:
    return state.state.learning_phase if current_call.training is None else current_call.training


def inside_call() -> bool:
    return current_call.depth > 0


class _Signature(NamedTuple):
    names: list[str]
    open_ended: bool
    default_training: Any

    def takes(self, name: str) -> bool:
        return self.open_ended or name in self.names

    def find(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        positional = name in self.names[: len(args)]
        return args[self.names.index(name)] if positional else kwargs.get(name)

    def put(self, name: str, value: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        if name in self.names[: len(args)]:
            args[self.names.index(name)] = value
        else:
            kwargs[name] = value


@functools.lru_cache(maxsize=1024)
def _signature(function: Any, bound: bool) -> _Signature:
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    training = named.get("training")
    default = None if training is None or training.default is training.empty else training.default
    return _Signature(list(named), any(p.kind is p.VAR_KEYWORD for p in parameters), default)


def signature_of(function: Any) -> _Signature:
    function = getattr(function, "python_function", function)
    return _signature(getattr(function, "__func__", function), hasattr(function, "__func__"))
