"""Python's operators on tensors and variables."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import exports
from shardloop.settings import settings
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import convert_to_tensor, first_tensor
from shardloop.tf.framework.eager import Held
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.tensor import Tensor, TensorLike
from shardloop.tf.framework.variables import Variable

_Binary = Callable[[Any, Any], Tensor]


def convert_pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors. One that is not a tensor yet takes the other's type."""
    found = first_tensor([x, y])
    dtype = None if found is None else found.dtype
    x = convert_to_tensor(x, None if isinstance(x, TensorLike) else dtype, "x")
    return x, convert_to_tensor(y, None if isinstance(y, TensorLike) else x.dtype, "y")


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Strings are joined."""
    found = first_tensor([x, y])
    text = isinstance(x, (str, bytes)) if found is None else found.dtype.base_dtype is dtypes.string
    return op("StringJoin" if text else "AddV2", x, y, name=name or "Add")


def as_floats(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """What Python 3's division takes two integers as."""
    if x.dtype is not y.dtype or not x.dtype.is_integer:
        return x, y
    wide = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    return op("Cast", x, DstT=wide), op("Cast", y, DstT=wide)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "truediv", [x, y]) as scope:
        return op("RealDiv", *as_floats(*convert_pair(x, y)), name=scope)


def _matmul(x: Any, y: Any) -> Tensor:
    with name_scope("matmul", values=[x, y]) as scope:
        x, y = convert_pair(x, y)
        plain = x.shape.rank in (0, 1, 2) and y.shape.rank in (0, 1, 2)
        return op("MatMul" if plain else "BatchMatMulV2", x, y, name=scope)


def _xor(x: Any, y: Any) -> Tensor:
    return op("LogicalAnd", op("LogicalOr", x, y), ~op("LogicalAnd", x, y), name="xor")


def _broadcasts(x: Tensor, y: Tensor) -> bool:
    pairs = zip(reversed(x.shape.sizes or ()), reversed(y.shape.sizes or ()), strict=False)
    return all(a == b or {a, b} & {1, None} for a, b in pairs)


def _equality(op_type: str) -> Callable[[Any, Any], Any]:
    """Element-wise in TensorFlow 2, outside the graphs that sessions run; otherwise identity."""

    def compare(x: Any, y: Any) -> Any:
        graph = x.graph
        if not settings.tensor_equality or y is None:
            return NotImplemented
        if not (isinstance(x, Held) or graph.building_function) or graph._is_closed:
            return NotImplemented
        if not isinstance(
            y, (TensorLike, np.ndarray, np.generic, int, float, str, bytes, list, tuple)
        ):
            return NotImplemented
        with name_scope(op_type, values=[x, y]) as scope:
            x, y = convert_pair(x, y)
            if not _broadcasts(x, y):
                return convert_to_tensor(op_type == "NotEqual")
            return op(op_type, x, y, name=scope)

    return compare


def _binary(op_type: str, name: str | None = None) -> _Binary:
    return lambda x, y: op(op_type, x, y, name=name)


def _unary(op_type: str) -> Callable[[Any], Tensor]:
    return lambda x: op(op_type, x)


def _index(value: Any) -> Any:
    """An integer, or a scalar tensor of them."""
    if isinstance(value, TensorLike):
        if value.dtype.base_dtype in (dtypes.int32, dtypes.int64) and not value.shape.rank:
            return convert_to_tensor(value)
    elif hasattr(value, "__index__") and np.ndim(value) == 0:
        return operator.index(value)
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar int32 or "
        f"int64 tensors are valid indices, not {value!r}; for lists of them, use tf.gather"
    )


def _pack_indices(columns: list[list[Any]]) -> list[Tensor]:
    items = [item for column in columns for item in column]
    wide = any(
        item.dtype is dtypes.int64 if isinstance(item, Tensor) else abs(item) >= 2**31
        for item in items
    )
    dtype = dtypes.int64 if wide else dtypes.int32

    def widened(item: Any) -> Any:
        narrow = isinstance(item, Tensor) and item.dtype is not dtype
        return op("Cast", item, DstT=dtype) if narrow else item

    return [convert_to_tensor(list(map(widened, column)), dtype, "stack") for column in columns]


def _getitem(tensor: Any, key: Any) -> Tensor:
    if isinstance(key, bool) or getattr(key, "dtype", None) in (dtypes.bool, dtypes.bool._as_ref):
        return exports.find(1, "boolean_mask")(tensor, key)
    with name_scope("strided_slice", values=[tensor]) as scope:
        rows = []
        masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
        for position, item in enumerate(key if isinstance(key, (list, tuple)) else [key]):
            if isinstance(item, slice):
                parts = zip((item.start, item.stop, item.step), (0, 0, 1), strict=True)
                rows.append([default if part is None else _index(part) for part, default in parts])
                flags = ["begin"] * (item.start is None) + ["end"] * (item.stop is None)
            elif item is Ellipsis or item is None:
                rows.append([0, 0, 1])
                flags = ["new_axis" if item is None else "ellipsis"]
            else:
                index = _index(item)
                rows.append([index, index + 1, 1])
                flags = ["shrink_axis"]
            for flag in flags:
                masks[flag] |= 1 << position
        bounds = _pack_indices([[row[column] for row in rows] for column in range(3)])
        attrs: dict[str, Any] = {f"{flag}_mask": mask for flag, mask in masks.items()}
        result = op("StridedSlice", tensor, *bounds, name=scope, **attrs)

    def assign(val: Any, name: str | None = None) -> Tensor:
        return tensor._update("ResourceStridedSliceAssign", *bounds, val, name=name, **attrs)

    if isinstance(tensor, Variable):
        vars(result)["assign"] = assign
    return result


_REFLECTED: dict[str, _Binary] = {
    "add": lambda x, y: add(x, y, "add"),
    "sub": _binary("Sub", "sub"),
    "mul": _binary("Mul", "mul"),
    "truediv": truediv,
    "floordiv": _binary("FloorDiv", "floordiv"),
    "mod": _binary("FloorMod", "mod"),
    "pow": _binary("Pow", "pow"),
    "matmul": _matmul,
    "and": _binary("LogicalAnd", "and"),
    "or": _binary("LogicalOr", "or"),
    "xor": _xor,
}
_PLAIN: dict[str, Callable[..., Tensor]] = {
    "neg": _unary("Neg"),
    "abs": _unary("Abs"),
    "invert": _unary("LogicalNot"),
    "lt": _binary("Less"),
    "le": _binary("LessEqual"),
    "gt": _binary("Greater"),
    "ge": _binary("GreaterEqual"),
    "eq": _equality("Equal"),
    "ne": _equality("NotEqual"),
    "getitem": _getitem,
}


def attach() -> None:
    def reflect(function: _Binary) -> _Binary:
        return lambda y, x: function(x, y)

    for name, function in {**_PLAIN, **_REFLECTED}.items():
        setattr(TensorLike, f"__{name}__", function)
    for name, function in _REFLECTED.items():
        setattr(TensorLike, f"__r{name}__", reflect(function))


exports.export("newaxis")(None)
