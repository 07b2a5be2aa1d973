"""Functions that create their variables on the first call, and share them afterwards."""

import functools
from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework.graph import GraphKeys, get_default_graph
from shardloop.tf.framework.variable_scopes import VariableScope, variable_scope
from shardloop.tf.framework.variables import Variable


class Template:
    def __init__(
        self, name: str, func: Callable[..., Any], now: bool, unique_name: Any, getter: Any
    ) -> None:
        self.name, self.func = name, func
        self.variable_scope: VariableScope | None = None
        self._open = functools.partial(variable_scope, unique_name, name, custom_getter=getter)
        self._built = False
        if now:
            with self._open(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        known = self.variable_scope
        with variable_scope(known, reuse=self._built) if known else self._open() as scope:
            self.variable_scope = known or scope
            trainable = get_default_graph().get_collection_ref(GraphKeys.TRAINABLE_VARIABLES)
            count = len(trainable)
            result = self.func(*args, **kwargs)
        if self._built and len(trainable) > count:
            raise ValueError(
                f"the template {self.name} created {trainable[count].name} after its first call; "
                "use tf.get_variable rather than tf.Variable"
            )
        self._built = True
        return result

    def _collection(self, key: str) -> list[Variable]:
        scope = self.variable_scope
        return scope.get_collection(key) if scope and self._built else []

    @property
    def trainable_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.TRAINABLE_VARIABLES)

    @property
    def global_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.GLOBAL_VARIABLES)

    @property
    def local_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.LOCAL_VARIABLES)

    @property
    def variables(self) -> list[Variable]:
        return self.global_variables + self.local_variables


@export("python.ops.template.make_template", v1=["make_template"])
def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    if name_ is None:
        raise ValueError("a template needs a name")
    func = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, func, create_scope_now_, unique_name_, custom_getter_)
