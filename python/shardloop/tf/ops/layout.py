"""Functions that cut, join and rearrange tensors."""

import numbers
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Dimension,
    Tensor,
    add_op,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.convert import first_tensor
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, renamed, static_int
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import ones_like
from shardloop.tf.ops.math import conj


@export(v1=["transpose"])
def transpose(
    a: Any, perm: Any = None, name: str | None = "transpose", conjugate: bool = False
) -> Tensor:
    with name_scope(name, "transpose", [a]) as scope:
        a = conj(a) if conjugate else convert_to_tensor(a, name="a")
        if perm is None and a.shape.rank is None:
            perm = op("Range", shapes.rank(a) - 1, -1, -1)
        elif perm is None:
            perm = list(reversed(range(len(a.shape))))
        return op("Transpose", a, perm, name=scope)


@export(v2=["transpose"])
def transpose_v2(
    a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose"
) -> Tensor:
    return transpose(a, perm, name, conjugate)


def move_to_last(x: Tensor, axis: Any) -> tuple[Tensor, Any]:
    """`x` with `axis` moved to the end, and the permutation that takes it back (or None)."""
    known, rank = get_static_value(axis), x.shape.rank
    if known is None or rank is None:
        if known == -1:
            return x, None
        count = shapes.rank(x)
        axis = cast(axis, dtypes.int32)
        axis = op("SelectV2", axis < 0, axis + count, axis)
        order = concat([op("Range", 0, axis, 1), op("Range", axis + 1, count, 1), [axis]], 0)
        return transpose(x, order), op("InvertPermutation", order)
    if not -rank <= known < rank:
        raise ValueError(f"axis {known} is out of range for shape {x.shape}")
    axis, last = int(known) % rank, rank - 1
    if axis == last:
        return x, None
    moved = transpose(x, [*range(axis), *range(axis + 1, rank), axis])
    return moved, [*range(axis), last, *range(axis, last)]


@export("concat")
def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    if not isinstance(values, (list, tuple)):
        values = [values]
    if len(values) != 1:
        return op("ConcatV2", *values, axis, name=name or "concat")
    if isinstance(axis, (list, tuple)):
        raise TypeError("concat takes the list of values first, and then the axis")
    return op("Identity", values[0], name=name or "concat")


@export("stack")
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    listed = isinstance(values, (list, tuple))
    # A list that holds no tensor becomes one constant.
    if axis == 0 and not (listed and any(hasattr(value, "graph") for value in values)):
        return convert_to_tensor(values, name=name)
    return op("Pack", *values, axis=axis, name=name)


@export("parallel_stack")
def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Tensor:
    return op("Pack", *values, name=name)


@export("unstack")
def unstack(
    value: Any, num: Any = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    if num is None:
        value = convert_to_tensor(value)
        if (rank := value.shape.rank) is not None:
            if not -rank <= axis < rank:
                raise ValueError(f"axis {axis} is out of range for shape {value.shape}")
            num = value.shape.as_list()[axis]
        if num is None:
            raise ValueError(f"Cannot infer 'num' from shape {value.shape}; give it")
    return list(add_op("Unpack", value, num=int(num), axis=axis, name=name).outputs)


@export("split")
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: str | None = "split"
) -> list[Tensor]:
    if isinstance(num_or_size_splits, (numbers.Integral, Dimension)):
        count = int(num_or_size_splits)
        return list(add_op("Split", axis, value, num_split=count, name=name).outputs)
    with name_scope(name, "SplitV", [value, num_or_size_splits]) as scope:
        sizes = as_indices(num_or_size_splits)
        if sizes.shape.rank == 0:
            raise ValueError("'num_or_size_splits' must be a Python integer or a vector of sizes")
        num = sizes.shape.num_elements() if num is None else num
        if num is None:
            raise ValueError(f"Cannot infer 'num' from sizes of shape {sizes.shape}; give it")
        return list(add_op("SplitV", value, sizes, axis, num_split=num, name=scope).outputs)


@export("slice")
def slice_(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    return op("Slice", input_, begin, size, name=name)


@export("strided_slice")
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    if strides is None and isinstance(begin, (list, tuple)) and first_tensor(begin) is None:
        strides = [1] * len(begin)
    elif strides is None:
        strides = ones_like(begin)
    return op(
        "StridedSlice",
        *(input_, begin, end, strides),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
        name=name,
    )


@export(v1=["pad"])
def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return op("MirrorPad", tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"'mode' must be CONSTANT, REFLECT or SYMMETRIC, not {mode!r}")
    if isinstance(constant_values, (int, float)) and constant_values == 0:
        return op("Pad", tensor, paddings, name=name)
    return op("PadV2", tensor, paddings, constant_values, name=name)


@export(v2=["pad"])
def pad_v2(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Tensor:
    return pad(tensor, paddings, mode, name, constant_values)


@export("tile", v1=["manip.tile"])
def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    return op("Tile", input, multiples, name=name)


@export("repeat")
def repeat(input: Any, repeats: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """NumPy's repeat. Without an `axis`, the input is flattened first."""
    with name_scope(name, "Repeat", [input, repeats]) as scope:
        x, repeats = convert_to_tensor(input, name="input"), cast(repeats, dtypes.int32)
        repeats.shape.with_rank_at_most(1)
        if axis is None or x.shape.rank == 0:
            x = shapes.reshape(x, [-1])
        axis = 0 if axis is None else static_int(axis, "axis")
        if x.shape.rank is not None and not -x.shape.rank <= axis < x.shape.rank:
            raise ValueError(f"axis {axis} is out of range for shape {x.shape}")
        result = _core.repeat_entries(x.graph, x, repeats, axis, scope)
        if (known := get_static_value(repeats)) is not None and x.shape.is_fully_defined():
            sizes = x.shape.as_list()
            sizes[axis] = np.broadcast_to(known, sizes[axis]).clip(0).sum()
            result.set_shape(sizes)
        return result


@export("reverse", v1=["reverse_v2", "manip.reverse"])
def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    return op("ReverseV2", tensor, axis, name=name)


@export(v2=["reverse_sequence"])
def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    return op(
        "ReverseSequence", input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name
    )


@export(v1=["reverse_sequence"])
def reverse_sequence_v1(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    seq_axis = renamed("seq_axis", seq_axis, "seq_dim", seq_dim)
    batch_axis = renamed("batch_axis", batch_axis, "batch_dim", batch_dim)
    return reverse_sequence(input, seq_lengths, seq_axis, batch_axis, name)


@export("roll", v1=["manip.roll"])
def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    return op("Roll", input, shift, axis, name=name)


@export("math.invert_permutation", v1=["invert_permutation"])
def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    return op("InvertPermutation", x, name=name)
