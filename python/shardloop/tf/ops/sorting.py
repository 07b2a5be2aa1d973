"""Sorting, and finding by order."""

from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import static_int
from shardloop.tf.ops.casts import cast


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


@export("math.top_k", "nn.top_k")
def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    if isinstance(index_type, str) and name is None and not hasattr(dtypes, index_type):
        # Until TensorFlow 2.13, the name came fourth.
        index_type, name = dtypes.int32, index_type
    values, indices = add_op("TopKV2", input, k, sorted=sorted, name=name).outputs
    return TopKV2(values, cast(indices, index_type))


@export(v1=["math.in_top_k", "nn.in_top_k"])
def in_top_k_v1(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "in_top_k", [predictions, targets]):
        return op("InTopKV2", predictions, targets, k, name=name)


@export(v2=["math.in_top_k", "nn.in_top_k"])
def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    return in_top_k_v1(predictions, targets, k, name)


def _sorted(values: Any, axis: Any, direction: str, positions: bool, name: str | None) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"'direction' must be ASCENDING or DESCENDING, not {direction!r}")
    with name_scope(name, "argsort" if positions else "sort", [values]) as scope:
        x, axis = convert_to_tensor(values, name="values"), static_int(axis, "axis")
        return _core.sort(x.graph, x, axis, direction == "DESCENDING", positions, scope)


@export("sort", "contrib.framework.sort")
def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    return _sorted(values, axis, direction, False, name)


@export("argsort", "contrib.framework.argsort")
def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """It is always stable."""
    return _sorted(values, axis, direction, True, name)


@export("searchsorted")
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Counts the entries before each value, so its cost is the product of the two lengths."""
    if side not in ("left", "right"):
        raise ValueError(f"'side' must be 'left' or 'right', not {side!r}")
    with name_scope(name, "searchsorted", [sorted_sequence, values]) as scope:
        entries, values = convert_pair(sorted_sequence, values)
        entries, values = shapes.expand_dims(entries, -2), shapes.expand_dims(values, -1)
        # On the right, NaN belongs after every entry.
        before = (
            entries < values
            if side == "left"
            else (entries <= values) | op("NotEqual", values, values)
        )
        return op("Sum", cast(before, out_type), -1, name=scope)
