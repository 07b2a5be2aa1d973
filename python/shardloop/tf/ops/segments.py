"""Functions that group elements: by an id, or by their own value."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    add_op,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, like
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import ones_like, zeros
from shardloop.tf.ops.layout import stack
from shardloop.tf.ops.reductions import reduce_max

_Function = Callable[..., Tensor]


def _publish(function: _Function, spelling: str) -> None:
    function.__name__ = function.__qualname__ = spelling
    export(f"math.{spelling}", v1=[spelling])(function)


def _sorted(kind: str) -> None:
    def function(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        return op(f"Segment{kind.title()}", data, segment_ids, name=name)

    _publish(function, f"segment_{kind}")


def _unsorted(kind: str) -> None:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
        return op(f"UnsortedSegment{kind.title()}", data, segment_ids, num_segments, name=name)

    _publish(function, f"unsorted_segment_{kind}")


def _sparse(kind: str, op_type: str) -> None:
    def new(
        data: Any, indices: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None
    ) -> Tensor:
        if num_segments is None:
            return op(op_type, data, indices, segment_ids, name=name)
        with name_scope(name, f"{op_type}WithNumSegments", [data, indices, segment_ids]) as scope:
            rows = op(op_type, data, indices, segment_ids)
            count = cast(num_segments, dtypes.int32)
            places = op("Range", 0, shapes.shape(rows)[0], 1)
            return op("UnsortedSegmentSum", rows, places, count, name=scope)

    def old(
        data: Any, indices: Any, segment_ids: Any, name: str | None = None, num_segments: Any = None
    ) -> Tensor:
        return new(data, indices, segment_ids, num_segments, name)

    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = f"sparse_segment_{kind}"
    export(v1=[f"sparse_segment_{kind}", f"sparse.segment_{kind}"])(old)
    export(v2=[f"sparse.segment_{kind}"])(new)


for _kind in ("sum", "prod", "min", "max"):
    _sorted(_kind)
    _unsorted(_kind)
_sorted("mean")
_sparse("sum", "SparseSegmentSum")
_sparse("mean", "SparseSegmentMean")
_sparse("sqrt_n", "SparseSegmentSqrtN")


def _sums_and_counts(data: Any, ids: Any, count: Any) -> tuple[Tensor, Tensor]:
    """An empty segment counts as one."""
    data, ids = convert_to_tensor(data), as_indices(ids)
    sums, sizes = (op("UnsortedSegmentSum", x, ids, count) for x in (data, ones_like(data)))
    return sums, op("Maximum", sizes, 1)


@export("math.unsorted_segment_mean", v1=["unsorted_segment_mean"])
def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids]):
        sums, sizes = _sums_and_counts(data, segment_ids, num_segments)
        return sums / sizes


@export("math.unsorted_segment_sqrt_n", v1=["unsorted_segment_sqrt_n"])
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "UnsortedSegmentSqrtN", [data, segment_ids]):
        sums, sizes = _sums_and_counts(data, segment_ids, num_segments)
        return sums / op("Sqrt", sizes)


@export(v2=["math.bincount"])
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: Any = None,
    binary_output: bool = False,
) -> Tensor:
    if axis not in (None, 0):
        raise NotImplementedError("Shardloop counts over the whole tensor, so 'axis' must be None")
    if binary_output and weights is not None:
        raise ValueError("'binary_output' and 'weights' cannot both be given")
    with name_scope(name, "bincount", [arr, weights]):
        values = cast(as_indices(arr, "arr"), dtypes.int32)
        size = op("Maximum", reduce_max(values), -1) + 1
        if minlength is not None:
            size = op("Maximum", size, cast(minlength, dtypes.int32))
        if maxlength is not None:
            size = op("Minimum", size, cast(maxlength, dtypes.int32))
        counts = op("Bincount", values, size, zeros([0], dtype) if weights is None else weights)
        return op("Minimum", counts, 1) if binary_output else counts


@export(v1=["math.bincount", "bincount"])
def bincount_v1(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
) -> Tensor:
    return bincount(arr, weights, minlength, maxlength, dtype)


def _bins(values: Any, value_range: Any, nbins: Any, by_width: bool) -> Tensor:
    x = convert_to_tensor(values, name="values")
    ends, count = like(value_range, x), cast(nbins, dtypes.int32)
    return _core.histogram_bins(x.graph, x, ends, count, by_width)


@export("histogram_fixed_width_bins")
def histogram_fixed_width_bins(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Values outside the range fall in the first or last bin. The result is always int32."""
    with name_scope(name, "histogram_fixed_width_bins", [values, value_range, nbins]):
        return _bins(values, value_range, nbins, by_width=False)


@export("histogram_fixed_width")
def histogram_fixed_width(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "histogram_fixed_width", [values, value_range, nbins]) as scope:
        bins = _bins(values, value_range, nbins, by_width=True)
        return op("Bincount", bins, nbins, zeros([0], dtype), name=scope)


@export(v2=["math.confusion_matrix"])
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Rows are labels. A class that is out of range fails the run."""
    with name_scope(name, "confusion_matrix", [labels, predictions, num_classes, weights]):
        rows, columns = (shapes.reshape(cast(x, dtypes.int64), [-1]) for x in (labels, predictions))
        cells = stack([rows, columns], 1)
        size = reduce_max(cells) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
        counts = ones_like(rows) if weights is None else shapes.reshape(weights, [-1])
        return op("ScatterNd", cells, cast(counts, dtype), [size, size])


@export(v1=["math.confusion_matrix", "confusion_matrix"])
def confusion_matrix_v1(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: Any = None,
) -> Tensor:
    return confusion_matrix(labels, predictions, num_classes, weights, dtype, name)


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


class ListDiff(NamedTuple):
    out: Tensor
    idx: Tensor


@export("unique")
def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    return Unique(*add_op("Unique", x, out_idx=out_idx, name=name).outputs)


@export("unique_with_counts")
def unique_with_counts(
    x: Any, out_idx: Any = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    return UniqueWithCounts(*add_op("UniqueWithCounts", x, out_idx=out_idx, name=name).outputs)


@export(v1=["setdiff1d"])
def setdiff1d(x: Any, y: Any, index_dtype: Any = dtypes.int32, name: str | None = None) -> ListDiff:
    return ListDiff(*add_op("ListDiff", x, y, out_idx=index_dtype, name=name).outputs)


@export("dynamic_partition")
def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    added = add_op("DynamicPartition", data, partitions, num_partitions=num_partitions, name=name)
    return list(added.outputs)


@export("dynamic_stitch")
def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Tensor:
    if len(indices) != len(data):
        raise ValueError(f"there are {len(indices)} 'indices', but {len(data)} 'data'")
    with name_scope(name, "DynamicStitch", [*indices, *data]) as scope:
        return op("DynamicStitch", *map(as_indices, indices), *data, name=scope)
