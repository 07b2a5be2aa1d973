"""`tf.contrib.eager`: the spellings of eager execution's first releases."""

from collections.abc import Callable
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf.framework import nest
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.tape import GradientTape
from shardloop.tf.framework.variables import ResourceVariable

Function = Callable[..., Any]

mirror("contrib.eager", "", "train")
export("contrib.eager.Variable")(ResourceVariable)


@export("contrib.eager.num_gpus")
def num_gpus() -> int:
    return 0


@export("contrib.eager.implicit_value_and_gradients")
def implicit_value_and_gradients(f: Function) -> Function:
    """Makes `f` also give the gradient of each trainable variable that it reads, with it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with GradientTape() as tape:
            value = f(*args, **kwargs)
        variables = list(tape.watched_variables())
        if value is None or not variables:
            raise ValueError("the function must read a trainable variable, and return a value")
        return value, list(zip(tape.gradient(value, variables), variables, strict=True))

    return call


@export("contrib.eager.implicit_gradients")
def implicit_gradients(f: Function) -> Function:
    return lambda *args, **kwargs: implicit_value_and_gradients(f)(*args, **kwargs)[1]


@export("contrib.eager.value_and_gradients_function")
def value_and_gradients_function(f: Function, params: Any = None) -> Function:
    """Makes `f` also give the gradients of the arguments that `params` names or numbers."""

    def call(*args: Any, dy: Any = None) -> Any:
        names = f.__code__.co_varnames if params else ()
        chosen = [names.index(p) if isinstance(p, str) else p for p in params or range(len(args))]
        given = [convert_to_tensor(x) if i in chosen else x for i, x in enumerate(args)]
        sources = [given[i] for i in chosen]
        with GradientTape() as tape:
            tape.watch([x for x in sources if x.dtype.is_floating])
            value = f(*given)
        return value, tape.gradient(nest.flatten(value), sources, dy)

    return call


@export("contrib.eager.gradients_function")
def gradients_function(f: Function, params: Any = None) -> Function:
    return lambda *args, **kwargs: value_and_gradients_function(f, params)(*args, **kwargs)[1]
