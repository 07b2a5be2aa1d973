"""`tf.Module`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.trackable import Trackable
from shardloop.tf.framework.variables import Variable


def _leaves(value: Any) -> Iterator[Any]:
    """As `nest.flatten`, but a dict's keys need not be sortable."""
    if isinstance(value, Mapping):
        plain = all(isinstance(key, str) for key in value)
        value = [value[key] for key in (sorted(value) if plain else value)]
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


@export("Module")
class Module(Trackable):
    """Finds the variables and modules in its attributes, however they are nested."""

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__)
            name = name.lower()
        elif not name.isidentifier():
            raise ValueError(f"{name!r} is not a valid module name: it must be an identifier")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> name_scope:
        return name_scope(self._scope_name)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped

    def _contents(self, seen: set[int]) -> Iterator[Any]:
        """Its own variables and modules, by the names of its attributes, and then theirs."""
        own = []
        for _, value in sorted(vars(self).items()):
            for leaf in _leaves(value):
                if isinstance(leaf, (Variable, Module)) and id(leaf) not in seen:
                    seen.add(id(leaf))
                    own.append(leaf)
        yield from own
        for leaf in own:
            if isinstance(leaf, Module):
                yield from leaf._contents(seen)

    @property
    def variables(self) -> Any:
        return tuple(item for item in self._contents({id(self)}) if isinstance(item, Variable))

    @property
    def trainable_variables(self) -> Any:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def non_trainable_variables(self) -> Any:
        return tuple(variable for variable in self.variables if not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        return tuple(item for item in self._contents({id(self)}) if isinstance(item, Module))
