"""Limits on values and on norms. IndexedSlices stay sparse."""

from collections.abc import Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import IndexedSlices, Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.framework.indexed_slices import convert_to_tensor_or_indexed_slices
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, like
from shardloop.tf.ops.casts import cast


def _values(t: Any) -> Tensor:
    return t.values if isinstance(t, IndexedSlices) else convert_to_tensor(t, name="t")


def _with_values(t: Any, values: Tensor) -> Any:
    return (
        IndexedSlices(values, t.indices, t.dense_shape) if isinstance(t, IndexedSlices) else values
    )


@export("clip_by_value")
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        clipped = op("ClipByValue", _values(t), clip_value_min, clip_value_max, name=scope)
        return _with_values(t, clipped)


@export("clip_by_norm")
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    with name_scope(name, "clip_by_norm", [t, clip_norm]) as scope:
        x = _values(t)
        axes = None if axes is None else as_indices(axes)
        clipped = _core.clip_by_norm(x.graph, x, like(clip_norm, x), axes, scope)
        x.shape.assert_is_compatible_with(clipped.shape)
        return _with_values(t, clipped)


@export(v1=["clip_by_average_norm"])
def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "clip_by_average_norm", [t, clip_norm]) as scope:
        x = convert_to_tensor(t, name="t")
        return clip_by_norm(x, cast(shapes.size(x), x.dtype) * clip_norm, name=scope)


def _gradients(t_list: Any) -> tuple[list[Any], Tensor]:
    """The converted items, and the values of the first that exists."""
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"'t_list' must be a sequence of tensors, not {type(t_list).__name__}")
    items = [None if t is None else convert_to_tensor_or_indexed_slices(t) for t in t_list]
    for item in items:
        if item is not None:
            return items, _values(item)
    raise ValueError("a global norm needs at least one tensor that is not None")


@export("linalg.global_norm", v1=["global_norm"])
def global_norm(t_list: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "global_norm", [t_list]) as scope:
        items, first = _gradients(t_list)
        return _core.global_norm(first.graph, items, scope)


@export("clip_by_global_norm")
def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    items, first = _gradients(t_list)
    norm = global_norm(items, name) if use_norm is None else like(use_norm, first)
    with name_scope(name, "clip_by_global_norm", [first]) as scope:
        return _core.clip_by_global_norm(first.graph, items, like(clip_norm, first), norm, scope)
