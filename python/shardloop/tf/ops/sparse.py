"""Functions on sparse tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    TensorShape,
    add_op,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    nest,
    op,
)
from shardloop.tf.framework.sparse_tensor import as_sparse, is_sparse
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import ones, zeros
from shardloop.tf.ops.debugging import assert_true


def _parts(value: Any) -> list[Any]:
    return as_sparse(value)._components()


def _longs(value: Any) -> Tensor:
    return cast(as_indices(value), dtypes.int64)


def _shaped(parts: Sequence[Tensor], shape: Any) -> SparseTensor:
    result = SparseTensor(*parts)
    result.set_shape(shape)
    return result


@export("sparse.to_dense", v1=["sparse_tensor_to_dense"])
def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    x = as_sparse(sp_input)
    with name_scope(name, "SparseToDense", [x.values]) as scope:
        default = zeros([], x.dtype) if default_value is None else default_value
        parts = x.indices, x.dense_shape, x.values, default
        dense = op("SparseToDense", *parts, validate_indices=validate_indices, name=scope)
    dense.set_shape(x.shape)
    return dense


@export("sparse.from_dense")
def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    tensor = convert_to_tensor(tensor)
    return SparseTensor(*_core.dense_to_sparse(tensor.graph, tensor, name))


@export("sparse.reorder", v1=["sparse_reorder"])
def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    x = as_sparse(sp_input)
    moved = add_op("SparseReorder", *_parts(x), name=name).outputs
    return _shaped([*moved, x.dense_shape], x.shape)


@export("sparse.reshape", v1=["sparse_reshape"])
def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    x = as_sparse(sp_input)
    old = _longs(x.shape.as_list()) if x.shape.is_fully_defined() else x.dense_shape
    indices, sizes = add_op("SparseReshape", x.indices, old, _longs(shape), name=name).outputs
    return SparseTensor(indices, x.values, sizes)


@export(v2=["sparse.concat"])
def concat(
    axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None
) -> SparseTensor:
    """`expand_nonconcat_dims` lets the other sizes differ, and takes the largest."""
    inputs = [as_sparse(x) for x in sp_inputs]
    if len(inputs) == 1:
        return inputs[0]
    indices, values, sizes = zip(*map(_parts, inputs), strict=True)
    if expand_nonconcat_dims:
        largest, rank = op("Max", op("Pack", *sizes), 0), shapes.size(sizes[0])
        joined = op("Equal", op("Range", 0, rank, 1), axis % rank)
        sizes = tuple(op("SelectV2", joined, own, largest) for own in sizes)
    added = add_op("SparseConcat", *indices, *values, *sizes, concat_dim=axis, name=name)
    known = None
    if all(x.shape.is_fully_defined() for x in inputs):
        table = np.array([x.shape.as_list() for x in inputs])
        known = table.max(0).tolist()
        known[axis] = int(table[:, axis].sum())
    return _shaped(added.outputs, known)


@export(v1=["sparse.concat", "sparse_concat"])
def concat_v1(
    axis: Any = None,
    sp_inputs: Any = None,
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: int | None = None,
    expand_nonconcat_dims: bool | None = None,
) -> SparseTensor:
    expand = expand_nonconcat_dim or bool(expand_nonconcat_dims)
    return concat(renamed("axis", axis, "concat_dim", concat_dim), sp_inputs, expand, name)


@export("sparse.retain", v1=["sparse_retain"])
def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    x = as_sparse(sp_input)
    with name_scope(None, "SparseRetain", [x.values]):
        keep = convert_to_tensor(to_retain, dtypes.bool)
    keep.shape.assert_is_compatible_with(x.values.shape)
    return _shaped(_core.sparse_retain(x.graph, _parts(x), keep), x.shape)


@export("sparse.fill_empty_rows", v1=["sparse_fill_empty_rows"])
def fill_empty_rows(
    sp_input: Any, default_value: Any, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """Also gives, for each row, whether it was empty."""
    x = as_sparse(sp_input)
    added = add_op("SparseFillEmptyRows", *_parts(x), default_value, name=name)
    indices, values, empty, _ = added.outputs
    return _shaped([indices, values, x.dense_shape], x.shape), empty


@export("sparse.slice", v1=["sparse_slice"])
def slice_(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    added = add_op("SparseSlice", *_parts(sp_input), _longs(start), _longs(size), name=name)
    return SparseTensor(*added.outputs)


@export("sparse.transpose", v1=["sparse_transpose"])
def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    x = as_sparse(sp_input)
    if perm is None and x.shape.rank is not None:
        perm = list(reversed(range(x.shape.rank)))
    order = op("Range", shapes.rank(x) - 1, -1, -1) if perm is None else as_indices(perm)
    axes, known = get_static_value(order), None
    if axes is not None:
        if sorted(axes) != list(range(len(axes) if x.shape.rank is None else x.shape.rank)):
            raise ValueError(f"'perm' must hold each axis of {x.shape} once, but is {axes}")
        known = [x.shape[int(axis)] for axis in axes]
    return _shaped(_core.sparse_transpose(x.graph, _parts(x), order, name), known)


@export("sparse.expand_dims")
def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    x = as_sparse(sp_input)
    with name_scope(name, "expand_dims", [x.values]):
        rank: Any = shapes.size(x.dense_shape) if x.shape.rank is None else x.shape.rank
        axis = -1 if axis is None else axis
        if isinstance(axis, int) and isinstance(rank, int) and not -rank - 1 <= axis <= rank:
            raise ValueError(f"axis {axis} is out of range for rank {rank}")
        at = axis % (rank + 1)
        zero = zeros([shapes.size(x.values), 1], dtypes.int64)
        indices = op("ConcatV2", x.indices[:, :at], zero, x.indices[:, at:], 1)
        sizes = op("ConcatV2", x.dense_shape[:at], [1], x.dense_shape[at:], 0)
        return SparseTensor(indices, x.values, sizes)


@export("sparse.reset_shape", v1=["sparse_reset_shape"])
def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """By default, the shape is the least that holds the elements. A given one cannot shrink."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, op("Maximum", op("Max", x.indices, 0) + 1, 0))
    sizes = _longs(new_shape)
    grows = op("All", sizes >= x.dense_shape, 0)
    with control_dependencies([assert_true(grows, ["cannot shrink", x.dense_shape, "to", sizes])]):
        return SparseTensor(x.indices, x.values, op("Identity", sizes))


@export(v1=["sparse.merge", "sparse_merge"])
def merge(
    sp_ids: Any,
    sp_values: Any,
    vocab_size: Any,
    name: str | None = None,
    already_sorted: bool = False,
) -> SparseTensor:
    """The last coordinate of the values gives way to one from each of `sp_ids`."""
    ids = [as_sparse(x) for x in ([sp_ids] if is_sparse(sp_ids) else sp_ids)]
    values, sizes = as_sparse(sp_values), nest.as_list(vocab_size)
    if len(ids) != len(sizes):
        raise ValueError(f"there are {len(ids)} tensors of ids, but {len(sizes)} sizes")
    with name_scope(name, "SparseMerge", [values.values]):
        columns = [_longs(x.values)[:, None] for x in ids]
        indices = op("ConcatV2", ids[0].indices[:, :-1], *columns, 1)
        shape = op("ConcatV2", ids[0].dense_shape[:-1], op("Pack", *map(_longs, sizes)), 0)
        merged = SparseTensor(indices, values.values, shape)
        return merged if already_sorted else reorder(merged)


@export("sparse.to_indicator", v1=["sparse_to_indicator"])
def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """Along the last axis, whether each id is among the values."""
    x = as_sparse(sp_input)
    with name_scope(name, "SparseToIndicator", [x.values]) as scope:
        marks = x.with_values(ones(shapes.shape(x.values), dtypes.bool))
        return to_dense(merge(x, marks, vocab_size, already_sorted=True), False, False, scope)


@export(v2=["sparse.map_values"])
def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with the values of each sparse argument. They must all have the same indices."""
    found = [x for x in nest.flatten((args, kwargs)) if isinstance(x, SparseTensor)]
    if not found:
        raise ValueError("map_values needs a SparseTensor among its arguments")
    args, kwargs = nest.map_structure(
        lambda x: x.values if isinstance(x, SparseTensor) else x, (args, kwargs)
    )
    with control_dependencies([_assert_same_indices(found[0], x) for x in found[1:]]):
        return found[0].with_values(op(*args, **kwargs))


def _assert_same_indices(a: SparseTensor, b: SparseTensor) -> Any:
    same = op("All", op("Equal", a.indices, b.indices), [0, 1])
    return assert_true(same, ["the sparse tensors have different indices"])


@export(v2=["sparse.reduce_sum"])
def reduce_sum(
    sp_input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    output_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    x = as_sparse(sp_input)
    if axis is None and x.shape.rank is not None:
        axis = list(range(x.shape.rank))
    axes = op("Range", 0, shapes.rank(x), 1) if axis is None else as_indices(axis)
    op_type = "SparseReduceSumSparse" if output_is_sparse else "SparseReduceSum"
    results = add_op(op_type, *_parts(x), axes, keep_dims=bool(keepdims), name=name).outputs
    return SparseTensor(*results) if output_is_sparse else results[0]


def _reduce_sum_v1(spelling: str, sparse: bool) -> None:
    def function(
        sp_input: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        reduction_axes: Any = None,
        keep_dims: bool | None = None,
    ) -> Any:
        axis = renamed("axis", axis, "reduction_axes", reduction_axes)
        keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
        return reduce_sum(sp_input, axis, keepdims, sparse)

    function.__name__ = function.__qualname__ = f"sparse_{spelling}"
    export(v1=[f"sparse.{spelling}", f"sparse_{spelling}"])(function)


_reduce_sum_v1("reduce_sum", False)
_reduce_sum_v1("reduce_sum_sparse", True)


@export(v2=["sparse.add"])
def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum is sparse if both terms are, and then leaves out sums below `threshold`."""
    if is_sparse(a) and is_sparse(b):
        a, b = as_sparse(a), as_sparse(b)
        sums = add_op("SparseAdd", *_parts(a), *_parts(b), threshold).outputs
        return _shaped(sums, a.shape.merge_with(b.shape))
    sparse, dense = (a, b) if is_sparse(a) else (b, a)
    return op("SparseTensorDenseAdd", *_parts(sparse), dense)


@export(v1=["sparse.add", "sparse_add"])
def add_v1(a: Any, b: Any, threshold: Any = None, thresh: Any = None) -> Any:
    threshold = renamed("threshold", threshold, "thresh", thresh)
    return add(a, b, 0 if threshold is None else threshold)


@export("sparse.sparse_dense_matmul", v1=["sparse.matmul", "sparse_tensor_dense_matmul"])
def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """Either factor may be the sparse one."""
    if is_sparse(b) and not is_sparse(sp_a):
        product = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a, name)
        return op("Transpose", product, [1, 0])
    a = as_sparse(sp_a)
    product = op(
        "SparseTensorDenseMatMul",
        *_parts(a),
        b,
        adjoint_a=adjoint_a,
        adjoint_b=adjoint_b,
        name=name,
    )
    product.set_shape(TensorShape([a.shape[int(adjoint_a)], None]))
    return product


def _cross_inputs(inputs: Any) -> list[list[Tensor]]:
    if not isinstance(inputs, (list, tuple)) or not all(
        isinstance(x, (SparseTensor, Tensor)) for x in inputs
    ):
        raise TypeError(f"a cross takes a list of tensors and sparse tensors, not {inputs!r}")
    if not inputs:
        raise ValueError("a cross needs at least one feature")
    return [_parts(x) if isinstance(x, SparseTensor) else [x] for x in inputs]


@export("sparse.cross")
def cross(inputs: Any, name: str | None = None, separator: str | None = None) -> SparseTensor:
    """For each row, every way to take one value from each input, as joined strings."""
    parts, between = _cross_inputs(inputs), "_X_" if separator is None else separator
    return SparseTensor(*_core.cross(inputs[0].graph, parts, between, name))


@export("sparse.cross_hashed")
def cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    parts, key = _cross_inputs(inputs), hash_key or None
    return SparseTensor(*_core.cross_hashed(inputs[0].graph, parts, num_buckets, key, name))
