"""`rewrite`, `replicate`, `shard` and `batch_parallel`.

`xla_options` steers only how XLA would divide a replica among cores, and changes no result.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Operation, Tensor, convert_to_tensor, nest
from shardloop.tf.framework.graph import get_default_graph, graph_of
from shardloop.tf.tpu.assignment import DeviceAssignment
from shardloop.tf.tpu.calling import expect_arity, refuse, spellings, tensors_then_ops

Results = tuple[list[Tensor], list[Operation]]


def _cores_of(device_assignment: Any) -> list[list[int]]:
    if device_assignment is not None and not isinstance(device_assignment, DeviceAssignment):
        raise TypeError(f"device_assignment must be a DeviceAssignment, not {device_assignment!r}")
    return [] if device_assignment is None else device_assignment._cores()


class _Trace:
    """Calls a computation with arguments like `inputs`, and remembers the form of its result."""

    def __init__(
        self, computation: Any, inputs: list[Any], infeed_queue: Any, replicas: int
    ) -> None:
        expect_arity(computation, "computation", len(inputs), infeed_queue)
        if infeed_queue is not None:
            infeed_queue.set_number_of_shards(replicas)
        self._computation, self._inputs, self._infeed = computation, inputs, infeed_queue
        self._form: Any = []

    def __call__(self, parameters: list[Tensor]) -> Results:
        fed = [] if self._infeed is None else self._infeed.generate_dequeue_op()
        returned = self._computation(*nest.with_leaves(self._inputs, iter(parameters)), *fed)
        if returned is None:
            returned = []
        elif not nest.is_nested(returned):
            returned = [returned]
        if isinstance(returned, (list, tuple)) and not any(map(nest.is_nested, returned)):
            self._form = [item for item in returned if not isinstance(item, Operation)]
        elif any(isinstance(leaf, Operation) for leaf in nest.present_leaves(returned)):
            raise ValueError(
                "a replicated computation does not support Operations in a nested result; "
                "make a returned Tensor depend on them"
            )
        else:
            self._form = returned
        tensors, ops = tensors_then_ops(nest.present_leaves(returned), "TPU functions")
        return tensors, ops + [item.op for item in fed[:1]]

    def result(self, results: Results) -> Any:
        tensors, ops = results
        return nest.with_leaves(self._form, iter(tensors)) if tensors else ops[0]


@spellings("replicate")
def replicate(
    computation: Callable[..., Any],
    inputs: Any = None,
    infeed_queue: Any = None,
    device_assignment: Any = None,
    name: str | None = None,
    maximum_shapes: Any = None,
    padding_spec: Any = None,
    xla_options: Any = None,
) -> list[Any]:
    """Runs `computation` once for each list of inputs, and gives each replica's result."""
    refuse(maximum_shapes=maximum_shapes)
    inputs = [[]] if inputs is None else inputs
    if not isinstance(inputs, list) or not all(isinstance(x, (list, tuple)) for x in inputs):
        raise TypeError(f"replicate needs a list of each replica's list of inputs, not {inputs!r}")
    if not inputs:
        return []
    for own in inputs[1:]:
        nest.assert_same_structure(inputs[0], own)
    graph = graph_of(nest.present_leaves(inputs))
    with graph.as_default():
        flat = [[convert_to_tensor(x) for x in nest.present_leaves(own)] for own in inputs]
        trace = _Trace(computation, list(inputs[0]), infeed_queue, len(inputs))
        each = _core.replicate_on(graph, _cores_of(device_assignment), trace, flat, name)
        return [trace.result(results) for results in each]


@spellings("rewrite")
def rewrite(
    computation: Callable[..., Any],
    inputs: Any = None,
    infeed_queue: Any = None,
    device_assignment: Any = None,
    name: str | None = None,
    xla_options: Any = None,
) -> Any:
    """Runs `computation` on one core."""
    each = None if inputs is None else [inputs]
    return replicate(computation, each, infeed_queue, device_assignment, name)[0]


@spellings("shard")
def shard(
    computation: Callable[..., Any],
    inputs: Any = None,
    num_shards: int = 1,
    input_shard_axes: Sequence[int] | None = None,
    outputs_from_all_shards: bool | Sequence[bool] = True,
    output_shard_axes: Sequence[int] | None = None,
    infeed_queue: Any = None,
    device_assignment: Any = None,
    name: str | None = None,
    xla_options: Any = None,
) -> list[Any]:
    """Splits `inputs` evenly among replicas, and joins their outputs."""
    inputs = [] if inputs is None else inputs
    if not isinstance(inputs, list):
        raise TypeError(f"shard needs a list of inputs, or None, not {inputs!r}")
    shards = operator.index(num_shards)
    if shards < 1:
        raise ValueError(f"num_shards must be a positive integer, not {shards}")
    from_all = outputs_from_all_shards
    # C++ takes a list of one as the choice for every output.
    joined = [from_all] if isinstance(from_all, bool) else [bool(flag) for flag in from_all]
    split_on, joined_on = [
        [operator.index(x) for x in given or ()] for given in (input_shard_axes, output_shard_axes)
    ]
    graph = graph_of(inputs)
    with graph.as_default():
        tensors = [convert_to_tensor(x) for x in inputs]
        trace = _Trace(computation, tensors, infeed_queue, shards)
        cores = _cores_of(device_assignment)
        values, ops = _core.shard(
            graph, trace, tensors, shards, split_on, joined_on, joined, cores, name
        )
    return values or ops


@spellings("batch_parallel")
def batch_parallel(
    computation: Callable[..., Any],
    inputs: Any = None,
    num_shards: int = 1,
    infeed_queue: Any = None,
    device_assignment: Any = None,
    name: str | None = None,
    xla_options: Any = None,
) -> list[Any]:
    """`shard`, along the first axis."""
    return shard(
        computation, inputs, num_shards, None, True, None, infeed_queue, device_assignment, name
    )


@spellings("cross_replica_sum")
def cross_replica_sum(x: Any, group_assignment: Any = None, name: str | None = None) -> Tensor:
    """The sum over all replicas, or over this one's group. Outside replication it is `x`."""
    graph = graph_of([x])
    with graph.as_default():
        return _core.cross_replica_sum(
            graph, convert_to_tensor(x), as_groups(group_assignment), name
        )


def as_groups(group_assignment: Any) -> list[list[int]]:
    try:
        given = () if group_assignment is None else group_assignment
        return [[operator.index(replica) for replica in group] for group in given]
    except TypeError:
        raise ValueError(
            f"group_assignment must be a list of lists: {group_assignment!r}"
        ) from None


@spellings("outside_compilation")
def outside_compilation(computation: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Just calls `computation`: a replica here can run any op of the host's."""
    return computation(*args, **kwargs)


class TpuContext:
    @property
    def number_of_shards(self) -> int | None:
        """Of the replicated computation that is being built, if any."""
        return _core.region_replicas(get_default_graph()) or None


@export(
    "python.tpu.tpu_function.get_tpu_context", "contrib.tpu.python.tpu.tpu_function.get_tpu_context"
)
def get_tpu_context() -> TpuContext:
    return TpuContext()
