"""Diagonals, norms and other functions of matrices that need no decomposition."""

import math
import numbers
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    convert_to_tensor,
    dtypes,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.layout import concat, stack, transpose, unstack
from shardloop.tf.ops.math import conj
from shardloop.tf.ops.reductions import reduce_max, reduce_sum


@export("eye", "linalg.eye")
def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "eye", [num_rows, num_columns, batch_shape]):
        sizes = [num_rows, num_rows if num_columns is None else num_columns]
        rows, columns = map(convert_to_tensor, sizes)
        if not (rows.dtype.is_integer and columns.dtype.is_integer):
            raise TypeError(f"'num_rows' and 'num_columns' must be integers, not {sizes}")
        rows, columns = cast(rows, dtypes.int32), cast(columns, dtypes.int32)
        ones = op(
            "Equal", shapes.expand_dims(op("Range", 0, rows, 1), 1), op("Range", 0, columns, 1)
        )
        if batch_shape is not None:
            batch = cast(as_indices(batch_shape), dtypes.int32)
            ones = shapes.broadcast_to(ones, concat([batch, [rows, columns]], 0))
        return cast(ones, dtype)


@export("linalg.tensor_diag", v1=["diag"])
def tensor_diag(diagonal: Any, name: str | None = None) -> Tensor:
    return op("Diag", diagonal, name=name)


@export("linalg.tensor_diag_part", v1=["diag_part"])
def tensor_diag_part(input: Any, name: str | None = None) -> Tensor:
    return op("DiagPart", input, name=name)


def _padding(value: Any, x: Tensor) -> Any:
    """The default, which is 0, also stands for False."""
    return bool(value) if x.dtype.is_bool and isinstance(value, int) else value


@export("linalg.diag", v1=["matrix_diag"])
def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    with name_scope(name, "MatrixDiagV3", [diagonal]) as scope:
        x = convert_to_tensor(diagonal, name="diagonal")
        padding = _padding(padding_value, x)
        return op("MatrixDiagV3", x, k, num_rows, num_cols, padding, align=align, name=scope)


@export("linalg.diag_part", v1=["matrix_diag_part"])
def diag_part(
    input: Any,
    name: str | None = "diag_part",
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    with name_scope(name, "MatrixDiagPartV3", [input]) as scope:
        x = convert_to_tensor(input, name="input")
        return op("MatrixDiagPartV3", x, k, _padding(padding_value, x), align=align, name=scope)


@export("linalg.set_diag", v1=["matrix_set_diag"])
def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    return op("MatrixSetDiagV3", input, diagonal, k, align=align, name=name)


@export("linalg.band_part", v1=["matrix_band_part"])
def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    return op("MatrixBandPart", input, num_lower, num_upper, name=name)


@export("linalg.trace", v1=["trace"])
def trace(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Trace", [x]) as scope:
        return reduce_sum(diag_part(x), [-1], name=scope)


@export("linalg.matrix_transpose", v1=["linalg.transpose", "matrix_transpose"])
def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    with name_scope(name, "matrix_transpose", [a]):
        a = conj(a) if conjugate else convert_to_tensor(a, name="a")
        if (rank := a.shape.with_rank_at_least(2).rank) is not None:
            return transpose(a, [*range(rank - 2), rank - 1, rank - 2])
        count = shapes.rank(a)
        return transpose(a, concat([op("Range", 0, count - 2, 1), [count - 1, count - 2]], 0))


@export("linalg.adjoint")
def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "adjoint", [matrix]):
        return matrix_transpose(matrix, conjugate=True)


def _contracted_axes(a: Tensor, axes: Any) -> list[list[int]]:
    known = get_static_value(axes)
    if isinstance(known, numbers.Integral):
        count = int(known)
        if count < 0 or count > len(a.shape):
            raise ValueError(f"shape {a.shape} has no {count} axes to sum over")
        return [list(range(-count, 0)), list(range(count))]
    if known is None or len(known) != 2:
        raise ValueError(f"'axes' must be a constant number, or a pair of lists, not {axes!r}")
    return [
        [int(side)] if isinstance(side, numbers.Integral) else list(map(int, side))
        for side in known
    ]


@export("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Both ranks must be known."""
    with name_scope(name, "Tensordot", [a, b]) as scope:
        a, b = convert_pair(a, b)
        a_axes, b_axes = _contracted_axes(a, axes)
        return _core.tensordot(a.graph, a, b, a_axes, b_axes, scope)


@export("linalg.cross", v1=["cross"])
def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Cross", [a, b]) as scope:
        a, b = convert_pair(a, b)
        a.shape.assert_is_compatible_with(b.shape)
        u, v = unstack(a, 3, -1), unstack(b, 3, -1)
        return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1, scope)


def _norm_axes(ord: Any, axis: Any) -> list[int] | None:
    """One axis for vectors, two for matrices, or None for everything as one vector."""
    axes = list(axis) if isinstance(axis, (list, tuple)) else [axis]
    if len(axes) == 2 and all(isinstance(each, int) for each in axes) and axes[0] != axes[1]:
        if ord == 2:
            raise NotImplementedError("Shardloop has no SVD, which the 2-norm of a matrix needs")
        if ord not in ("euclidean", "fro", 1, math.inf):
            raise ValueError(f"a matrix's 'ord' must be 'euclidean', 'fro', 1 or inf, not {ord!r}")
        return axes
    if axis is not None and not isinstance(axis, int):
        raise ValueError(f"'axis' must be None, an integer or two different ones, not {axis!r}")
    if ord != "euclidean" and (isinstance(ord, str) or ord <= 0):
        raise ValueError(f"a vector's 'ord' must be 'euclidean' or positive, not {ord!r}")
    return None if axis is None else axes


@export(v2=["norm", "linalg.norm"])
def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    name: str | None = None,
) -> Tensor:
    axes = _norm_axes(ord, axis)
    with name_scope(name, "norm", [tensor]):
        x = convert_to_tensor(tensor)
        if ord in ("euclidean", "fro", 2):
            return op("Sqrt", reduce_sum(x * x, axes, keepdims))
        if axes is not None and len(axes) == 2:
            return reduce_max(reduce_sum(abs(x), axes[ord != 1], True), axes, keepdims)
        if ord in (1, math.inf):
            return (reduce_sum if ord == 1 else reduce_max)(abs(x), axes, keepdims)
        return reduce_sum(abs(x) ** ord, axes, keepdims) ** (1 / ord)


@export(v1=["norm", "linalg.norm"])
def norm_v1(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    name: str | None = None,
    keep_dims: Any = None,
) -> Tensor:
    return norm(tensor, ord, axis, renamed("keepdims", keepdims, "keep_dims", keep_dims), name)


@export("linalg.normalize")
def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    with name_scope(name, "normalize", [tensor]):
        x = convert_to_tensor(tensor)
        size = norm(x, ord, axis, keepdims=True)
        return x / size, size
