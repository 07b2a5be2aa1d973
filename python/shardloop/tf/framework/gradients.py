"""`tf.gradients`."""

import enum
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework.build import op
from shardloop.tf.framework.control_flow import tuple_v1
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.framework.nest import as_list
from shardloop.tf.framework.tensor import Tensor
from shardloop.tf.framework.variables import Variable


@export("UnconnectedGradients")
class UnconnectedGradients(enum.Enum):
    NONE = "none"
    ZERO = "zero"


@export("AggregationMethod")
class AggregationMethod:
    """Ways to add up a gradient's parts, which give the same sum."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def as_source(x: Any) -> Tensor:
    """Every read of a variable leads back to its handle."""
    if isinstance(x, Variable):
        return x.handle
    return x if isinstance(x, Tensor) else convert_to_tensor(x)


def as_seed(given: Any, y: Tensor) -> Tensor | None:
    if given is None:
        return None
    seed = convert_to_tensor(given, name="grad_ys", preferred_dtype=y.dtype)
    if seed.dtype is not y.dtype:
        raise TypeError(f"the gradient given for {y!r} is {seed.dtype.name}")
    return seed


@export(v1=["gradients"])
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str | None = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """The derivative of the sum of `ys` against each of `xs`: a Tensor, IndexedSlices or None."""
    zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    ys, xs = as_list(ys), as_list(xs)
    graph = graph_of(ys + xs)
    if graph.is_eager:
        raise RuntimeError(
            "tf.gradients needs a graph; while executing eagerly, use tf.GradientTape"
        )
    with graph.as_default():
        targets = [convert_to_tensor(y) for y in ys]
        given = [None] * len(ys) if grad_ys is None else as_list(grad_ys)
        if len(given) != len(ys):
            raise ValueError(f"{len(given)} grad_ys were given for {len(ys)} ys")
        seeds = list(map(as_seed, given, targets))
        stops = [] if stop_gradients is None else list(map(as_source, as_list(stop_gradients)))
        try:
            found = _core.gradients(graph, targets, list(map(as_source, xs)), seeds, stops, name)
        except NotImplementedError as error:
            raise LookupError(f"No gradient defined for operation {error}") from None
        if zeros:
            found = [op("ZerosLike", x) if g is None else g for g, x in zip(found, xs, strict=True)]
        gated = gate_gradients and sum(g is not None for g in found) > 1
        return tuple_v1(found) if gated else found


@export(v2=["gradients"])
def gradients_v2(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str | None = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    options = gate_gradients, aggregation_method, stop_gradients, unconnected_gradients
    return gradients(ys, xs, grad_ys, name, True, *options)


@export("hessians")
def hessians(ys: Any, xs: Any, name: str = "hessians", **options: Any) -> list[Tensor]:
    """For each of `xs`, second derivatives of twice its shape. That must be known."""
    found = []
    for x, first in zip(as_list(xs), gradients(ys, xs, name=name, **options), strict=True):
        if first is None:
            raise ValueError(f"nothing to differentiate depends on {x.name}")
        x.shape.assert_is_fully_defined()
        flat, count = op("Reshape", first, [-1]), x.shape.num_elements()
        rows = [gradients(flat[i], x, unconnected_gradients="zero")[0] for i in range(count)]
        found.append(op("Reshape", op("Pack", *rows), x.shape.as_list() * 2))
    return found
