"""Builds one call of a function on every replica."""

import functools
from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.tf.distribute.host_inputs import on_every_host
from shardloop.tf.distribute.values import PerReplica, map_distributed, regroup
from shardloop.tf.framework import Operation, Tensor, TensorShape, convert_to_tensor, nest, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.tracing import as_results
from shardloop.tf.framework.variables import EagerVariable


def _alike(values: list[Any]) -> list[Tensor]:
    """One input of each replica, with no more known of a shape than holds for all."""
    tensors = [convert_to_tensor(value) for value in values]
    common = functools.reduce(
        TensorShape.most_specific_compatible_shape, [tensor.shape for tensor in tensors]
    )
    return [
        x if x.shape.sizes == common.sizes else op("PlaceholderWithDefault", x, shape=common)
        for x in tensors
    ]


def _of_usual_size(value: PerReplica) -> PerReplica:
    if value.usual_rows is None:
        return value
    parts = value._components()
    shape = TensorShape([value.usual_rows]).concatenate(parts[0].shape[1:])
    return PerReplica(op("PlaceholderWithDefault", x, shape=shape) for x in parts)


def replicate(
    function: Callable[..., Any], arguments: Any, replicas: int, on_read: list[EagerVariable]
) -> Any:
    """`arguments` are a tuple and a dict. The variables `on_read` have a value for each replica."""
    tests = [
        op("Equal", op("Shape", batch)[0], leaf.usual_rows)
        for leaf in nest.flatten(arguments)
        if isinstance(leaf, PerReplica) and leaf.usual_rows is not None
        for batch in leaf._components()
    ]
    if not tests:
        return _replicate(function, arguments, replicas, on_read)
    # Shapes that depend on the data are run op by op, so whole batches get a branch of their own.
    return cond(
        on_every_host(op("All", tests, 0)),
        lambda: _replicate(function, map_distributed(arguments, _of_usual_size), replicas, on_read),
        lambda: _replicate(function, arguments, replicas, on_read),
        strict=True,
    )


def _replicate(
    function: Callable[..., Any], arguments: Any, replicas: int, on_read: list[EagerVariable]
) -> Any:
    graph = get_default_graph()
    columns = []
    for leaf in nest.flatten(arguments):
        if isinstance(leaf, PerReplica):
            each = map(nest.present_leaves, leaf._components())
            columns += [_alike([*parts]) for parts in zip(*each, strict=True)]
    form = []

    def computation(parameters: list[Tensor]) -> tuple[list[Tensor], list[Operation]]:
        given = iter(parameters)
        args, kwargs = map_distributed(
            arguments, lambda x: nest.with_leaves(x._components()[0], given)
        )
        try:
            for variable, value in zip(on_read, given, strict=True):
                variable._copies.apart_in = graph
                variable.assign(value)
            returned = function(*args, **kwargs)
        finally:
            for variable in on_read:
                variable._copies.apart_in = None
        form.append(as_results(returned))
        ops = [x for x in nest.flatten(returned) if isinstance(x, Operation) and not x.is_eager]
        return nest.present_leaves(form[0]) + [variable.value() for variable in on_read], ops

    with _core.in_program_order(graph):
        before = [(variable.value(), variable._copies.stacked(variable)) for variable in on_read]
        columns += [
            v._copies.each(stacked) for v, (_, stacked) in zip(on_read, before, strict=True)
        ]
        inputs = [[column[replica] for column in columns] for replica in range(replicas)]
        outputs = _core.replicate(graph, computation, inputs, None)
        each_left = [iter(tensors) for tensors, _ in outputs]
        results = regroup([nest.with_leaves(form[0], left) for left in each_left])
        for variable, found in zip(on_read, before, strict=True):
            variable._copies.store(variable, *found, [next(left) for left in each_left])
    # In a session's graph, something must be there to fetch.
    return results if graph.building_function or nest.present_leaves(results) else outputs[0][1][0]
