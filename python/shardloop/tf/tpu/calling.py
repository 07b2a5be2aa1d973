"""What the functions that trace a user's computation share."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from shardloop.exports import export
from shardloop.tf.framework import Operation, Tensor, convert_to_tensor

T = TypeVar("T")


def spellings(name: str) -> Callable[[T], T]:
    """For what moved from `tf.contrib.tpu` to `tf.tpu`."""
    return export(f"contrib.tpu.{name}", v1=[f"tpu.{name}"])


def expect_arity(function: Any, what: str, inputs: int, infeed_queue: Any = None) -> None:
    fed = 0 if infeed_queue is None else infeed_queue.number_of_tuple_elements
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    try:
        signature.bind(*range(inputs + fed))
    except TypeError as error:
        more = f" and {fed} from the infeed" if fed else ""
        raise TypeError(
            f"Supplied {what} cannot be called with the specified inputs: it takes {signature}, "
            f"and there are {inputs} inputs{more} ({error})"
        ) from None


def tensors_then_ops(items: Iterable[Any], what: str) -> tuple[list[Tensor], list[Operation]]:
    tensors: list[Tensor] = []
    ops: list[Operation] = []
    for item in items:
        if isinstance(item, Operation):
            ops.append(item)
        elif ops:
            raise ValueError(
                f"{what} must return zero or more Tensor values followed by zero or more Operations"
            )
        else:
            try:
                tensors.append(convert_to_tensor(item))
            except TypeError as error:
                raise ValueError(f"{what} must return Operations or Tensors: {error}") from None
    return tensors, ops


def refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"{name} is not supported in a replicated computation")
