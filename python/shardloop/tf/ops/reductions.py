"""Functions that combine elements along axes."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.ops.arguments import axes_of, renamed
from shardloop.tf.ops.casts import cast

_Function = Callable[..., Tensor]


def _reduction(spelling: str, default_name: str, build: _Function | None = None) -> _Function:
    """Declares both dialects' forms, and gives the newer. By default it adds the op so named."""

    def new(
        input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
    ) -> Tensor:
        with name_scope(name, default_name, [input_tensor, axis]) as scope:
            x = convert_to_tensor(input_tensor, name="input")
            if build is None:
                result = op(default_name, x, axes_of(x, axis), keep_dims=bool(keepdims), name=scope)
            else:
                result = build(x.graph, x, axes_of(x, axis), bool(keepdims), scope)
            if axis is None and not keepdims:
                result.set_shape([])
            return result

    def old(
        input_tensor: Any,
        axis: Any = None,
        keepdims: Any = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: Any = None,
    ) -> Tensor:
        axis = renamed("axis", axis, "reduction_indices", reduction_indices)
        return new(input_tensor, axis, renamed("keepdims", keepdims, "keep_dims", keep_dims), name)

    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = spelling
    export(v1=[spelling, f"math.{spelling}"])(old)
    return export(v2=[spelling, f"math.{spelling}"])(new)


reduce_sum = _reduction("reduce_sum", "Sum")
reduce_mean = _reduction("reduce_mean", "Mean")
reduce_prod = _reduction("reduce_prod", "Prod")
reduce_max = _reduction("reduce_max", "Max")
reduce_min = _reduction("reduce_min", "Min")
reduce_all = _reduction("reduce_all", "All")
reduce_any = _reduction("reduce_any", "Any")
reduce_logsumexp = _reduction("reduce_logsumexp", "ReduceLogSumExp", _core.reduce_logsumexp)


@export("math.reduce_variance")
def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "reduce_variance", [input_tensor]):
        x = convert_to_tensor(input_tensor)
        if not x.dtype.is_floating:
            raise TypeError(f"a variance needs a floating type, not {x.dtype.name}")
        return reduce_mean(op("Square", x - reduce_mean(x, axis, True)), axis, keepdims)


@export("math.reduce_std")
def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "reduce_std", [input_tensor]):
        return op("Sqrt", reduce_variance(input_tensor, axis, keepdims))


@export("math.reduce_euclidean_norm")
def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "EuclideanNorm", [input_tensor]) as scope:
        squares = reduce_sum(op("Square", input_tensor), axis, keepdims)
        if squares.dtype.is_floating:
            return op("Sqrt", squares, name=scope)
        return cast(op("Sqrt", cast(squares, dtypes.float64)), squares.dtype, scope)


@export(v2=["math.count_nonzero"])
def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: Any = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "count_nonzero", [input]):
        x = convert_to_tensor(input, name="input")
        zero = b"" if x.dtype is dtypes.string else 0
        flags = x if x.dtype.is_bool else op("NotEqual", x, zero)
        return cast(reduce_sum(cast(flags, dtypes.int64), axis, keepdims), dtype)


@export(v1=["math.count_nonzero", "count_nonzero"])
def count_nonzero_v1(
    input_tensor: Any = None,
    axis: Any = None,
    keepdims: Any = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: Any = None,
    input: Any = None,
) -> Tensor:
    return count_nonzero(
        renamed("input", input, "input_tensor", input_tensor),
        renamed("axis", axis, "reduction_indices", reduction_indices),
        renamed("keepdims", keepdims, "keep_dims", keep_dims),
        dtype,
        name,
    )


@export("math.zero_fraction", "nn.zero_fraction")
def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "zero_fraction", [value]):
        value = convert_to_tensor(value, name="value")
        size = op("Size", value, out_type=dtypes.int64)
        zeros = cast(size - count_nonzero(value), dtypes.float32)
        return op("RealDiv", zeros, cast(size, dtypes.float32), name="fraction")


def _position(spelling: str, op_type: str, oldest_spelling: str) -> _Function:
    def new(
        input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Tensor:
        if getattr(input, "dtype", None) == dtypes.bool:
            input = cast(input, dtypes.uint8)
        return op(op_type, input, 0 if axis is None else axis, output_type=output_type, name=name)

    def old(
        input: Any,
        axis: Any = None,
        name: str | None = None,
        dimension: Any = None,
        output_type: Any = dtypes.int64,
    ) -> Tensor:
        return new(input, renamed("axis", axis, "dimension", dimension), output_type, name)

    def oldest(
        input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Tensor:
        return new(input, dimension, output_type, name)

    for function in (new, old, oldest):
        function.__name__ = function.__qualname__ = spelling
    export(v1=[oldest_spelling])(oldest)
    export(v1=[spelling, f"math.{spelling}"])(old)
    return export(v2=[spelling, f"math.{spelling}"])(new)


argmax = _position("argmax", "ArgMax", "arg_max")
argmin = _position("argmin", "ArgMin", "arg_min")


@export("math.cumsum", "cumsum")
def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    return op("Cumsum", x, axis, exclusive=exclusive, reverse=reverse, name=name)


@export("math.cumprod", v1=["cumprod"])
def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    return op("Cumprod", x, axis, exclusive=exclusive, reverse=reverse, name=name)


def _is_ordered(x: Any, comparison: str, name: str | None, default_name: str) -> Tensor:
    with name_scope(name, default_name, [x]):
        flat = op("Reshape", x, [-1])
        return reduce_all(op(comparison, flat[:-1], flat[1:]))


@export("math.is_non_decreasing", v1=["is_non_decreasing", "debugging.is_non_decreasing"])
def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    return _is_ordered(x, "LessEqual", name, "is_non_decreasing")


@export(
    "math.is_strictly_increasing", v1=["is_strictly_increasing", "debugging.is_strictly_increasing"]
)
def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    return _is_ordered(x, "Less", name, "is_strictly_increasing")
