"""Changes of type."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    IndexedSlices,
    SparseTensor,
    Tensor,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)


@export("cast", "dtypes.cast")
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """A tensor that has the type already is passed through, and a sparse one stays sparse."""
    dtype = dtypes.held_dtype(dtype)
    if isinstance(x, IndexedSlices):
        return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
    if isinstance(x, SparseTensor):
        return x.with_values(cast(x.values, dtype, name))
    if isinstance(x, Tensor) and x.dtype is dtype:
        return x
    with name_scope(name, "Cast", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        return x if x.dtype is dtype else op("Cast", x, DstT=dtype, name=scope)


@export("saturate_cast", "dtypes.saturate_cast")
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Values beyond the range of `dtype` become its nearest."""
    dtype = dtypes.held_dtype(dtype)
    with name_scope(name, "saturate_cast", [value]) as scope:
        value = convert_to_tensor(value, name="value")
        return _core.saturate_cast(value.graph, value, dtype, scope)


def _cast_to(spelling: str, dtype: DType, default_name: str) -> Callable[..., Any]:
    def function(x: Any, name: str | None = default_name) -> Any:
        return cast(x, dtype, name)

    function.__name__ = function.__qualname__ = spelling
    return export(v1=[spelling])(function)


to_float = _cast_to("to_float", dtypes.float32, "ToFloat")
to_double = _cast_to("to_double", dtypes.float64, "ToDouble")
to_bfloat16 = _cast_to("to_bfloat16", dtypes.bfloat16, "ToBFloat16")
to_int32 = _cast_to("to_int32", dtypes.int32, "ToInt32")
to_int64 = _cast_to("to_int64", dtypes.int64, "ToInt64")
