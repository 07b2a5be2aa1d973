"""Loops on the device, whose bodies can take items from an infeed."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Operation, Tensor, constant, convert_to_tensor
from shardloop.tf.framework.control_flow import with_dependencies
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.nest import as_list
from shardloop.tf.tpu.calling import expect_arity, tensors_then_ops


def _items(value: Any) -> list[Any]:
    return [] if value is None else as_list(value)


def _loop(
    count: Any, condition: Any, body: Any, inputs: list[Any], infeed_queue: Any, name: str | None
) -> tuple[list[Tensor], list[Operation]]:
    expect_arity(body, "loop body function", len(inputs), infeed_queue)
    graph = graph_of([*inputs, count])

    def test(values: list[Tensor]) -> Tensor:
        return convert_to_tensor(condition(*values))

    def step(values: list[Tensor]) -> tuple[list[Tensor], list[Operation]]:
        tensors, ops = tensors_then_ops(_items(body(*values)), "TPU training loop body")
        given, returned = ([x.dtype.name for x in side] for side in (carried, tensors))
        if given != returned:
            raise TypeError(
                "Mismatch between input types and output types for training loop body: "
                f"{given} vs {returned}"
            )
        return tensors, ops

    with graph.as_default():
        carried = [convert_to_tensor(x) for x in inputs]
        count = None if count is None else convert_to_tensor(count)
        infeed = None
        if infeed_queue is not None:
            replicas = _core.region_replicas(graph)
            if not replicas:
                raise ValueError("a loop with an infeed must be inside rewrite, shard or replicate")
            infeed_queue.set_number_of_shards(replicas)
            infeed = infeed_queue._queue(graph)
        return _core.device_loop(graph, count, test, step, carried, infeed, name)


@export("contrib.tpu.while_loop")
def while_loop(
    condition: Callable[..., Any],
    body: Callable[..., Any],
    inputs: Any = None,
    infeed_queue: Any = None,
    name: str | None = None,
) -> Any:
    """Gives the last values: a single one by itself, and for none a zero that follows the loop."""
    inputs = _items(inputs)
    expect_arity(condition, "loop condition function", len(inputs))
    values, ops = _loop(None, condition, body, inputs, infeed_queue, name)
    if not values:
        return with_dependencies(ops, constant(0))
    return values[0] if len(values) == 1 else values


@export("contrib.tpu.repeat")
def repeat(
    n: Any,
    body: Callable[..., Any],
    inputs: Any = None,
    infeed_queue: Any = None,
    name: str | None = None,
) -> Any:
    """Runs `body` `n` times. Gives a list of the last values, or an op if none are carried."""
    if n is None:
        raise ValueError("repeat needs a number of iterations")
    values, ops = _loop(n, None, body, _items(inputs), infeed_queue, name)
    return values or ops[0]
