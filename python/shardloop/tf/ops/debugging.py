"""Assertions. One that is known to fail raises at once; the others give an op to depend on."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import (
    DType,
    Operation,
    Tensor,
    TensorLike,
    TensorShape,
    add_op,
    as_dtype,
    convert_to_tensor,
    dtypes,
    errors,
    get_static_value,
    name_scope,
    op,
)
from shardloop.tf.framework.control_flow import group, no_op
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import renamed
from shardloop.tf.ops.reductions import reduce_all, reduce_any


@export("Assert", "debugging.Assert")
def assert_true(
    condition: Any, data: Iterable[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    """The error shows the start of each tensor in `data`, whatever `summarize` is."""
    data = list(data)
    with name_scope(name, "Assert", [condition, *data]):
        return add_op("Assert", condition, *data)


def _text(message: Any, claim: str) -> list[Any]:
    return [
        *([] if message is None else [message]),
        f"Condition {claim} did not hold element-wise:",
    ]


def _compare(op_type: str, holds: Any, x: Tensor, y: Tensor, data: Iterable[Any]) -> Operation:
    condition = reduce_all(op(op_type, x, y))
    known = [get_static_value(x), get_static_value(y)]
    if known[0] is not None and known[1] is not None and not np.all(holds(*known)):
        values = [(item, get_static_value(item)) for item in data]
        shown = " ".join(str(item if value is None else value) for item, value in values)
        raise errors.InvalidArgumentError(None, None, f"assertion failed: {shown}")
    return assert_true(condition, data)


def _publish(spelling: str, old: Any, new: Any, at_top: bool = False) -> None:
    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = spelling
    export(v1=[spelling, f"debugging.{spelling}"])(old)
    export(v2=[f"debugging.{spelling}", *[spelling] * at_top])(new)


def _relation(spelling: str, op_type: str, symbol: str, holds: Any, at_top: bool = False) -> None:
    def old(
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, spelling, [x, y]):
            x, y = convert_pair(x, y)
            if data is None:
                data = [
                    *_text(message, f"x {symbol} y"),
                    f"x ({x.name}) =",
                    x,
                    f"y ({y.name}) =",
                    y,
                ]
            elif message is not None:
                data = [message, *data]
            return _compare(op_type, holds, x, y, data)

    def new(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Operation:
        return old(x, y, None, summarize, message, name)

    _publish(spelling, old, new, at_top)


_relation("assert_equal", "Equal", "==", np.equal, at_top=True)
_relation("assert_none_equal", "NotEqual", "!=", np.not_equal)
_relation("assert_less", "Less", "<", np.less, at_top=True)
_relation("assert_less_equal", "LessEqual", "<=", np.less_equal)
_relation("assert_greater", "Greater", ">", np.greater, at_top=True)
_relation("assert_greater_equal", "GreaterEqual", ">=", np.greater_equal)


def _sign(spelling: str, op_type: str, symbol: str, holds: Any) -> None:
    def old(
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, spelling, [x]):
            x, zero = convert_pair(x, 0)
            if data is None:
                data = [*_text(message, f"x {symbol} 0"), f"x ({x.name}) =", x]
            return _compare(op_type, holds, x, zero, data)

    def new(
        x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Operation:
        return old(x, None, summarize, message, name)

    _publish(spelling, old, new)


_sign("assert_positive", "Greater", ">", np.greater)
_sign("assert_negative", "Less", "<", np.less)
_sign("assert_non_positive", "LessEqual", "<=", np.less_equal)
_sign("assert_non_negative", "GreaterEqual", ">=", np.greater_equal)


@export(v1=["assert_near", "debugging.assert_near"])
def assert_near_v1(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """Each tolerance is by default ten times the type's epsilon."""
    with name_scope(name, "assert_near", [x, y, rtol, atol]):
        x, y = convert_pair(x, y)
        usual = 10 * np.finfo(x.dtype.as_numpy_dtype).eps
        rtol, atol = (usual if given is None else given for given in (rtol, atol))
        if data is None:
            data = [*_text(message, "x is near y"), f"x ({x.name}) =", x, f"y ({y.name}) =", y]
        return assert_true(reduce_all(abs(x - y) < abs(y) * rtol + atol), data)


@export(v2=["debugging.assert_near"])
def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Operation:
    return assert_near_v1(x, y, rtol, atol, None, summarize, message, name)


def _fault(message: Any, text: str) -> str:
    return f"{message}. {text}" if message else text


def _check_rank(x: Any, ranks: list[Any], at_least: bool, data: Any, message: Any) -> Operation:
    x = convert_to_tensor(x, name="x")
    wanted = [convert_to_tensor(rank, name="rank") for rank in ranks]
    for rank in wanted:
        assert_type(rank, dtypes.int32)
        if rank.shape.rank:
            raise ValueError(f"a rank must be a scalar, but has shape {rank.shape}")
    known = [get_static_value(rank) for rank in wanted]
    words = " or ".join(r.name if k is None else str(k) for r, k in zip(wanted, known, strict=True))
    text = _fault(message, f"Tensor {x.name} must have rank {'at least ' * at_least}{words}")
    if x.shape.rank is not None and None not in known:
        if not (x.shape.rank >= known[0] if at_least else x.shape.rank in known):
            raise ValueError(f"{text}, but has shape {x.shape}")
        return no_op("static_checks_determined_all_ok")
    condition = reduce_any(op("GreaterEqual" if at_least else "Equal", shapes.rank(x), wanted))
    return assert_true(condition, data or [f"{text}, but has shape", shapes.shape(x)])


def _rank(spelling: str, at_least: bool) -> None:
    def old(
        x: Any,
        rank: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, spelling, [x, rank]):
            return _check_rank(x, [rank], at_least, data, message)

    def new(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Operation:
        return old(x, rank, message=message, name=name)

    _publish(spelling, old, new, at_top=not at_least)


_rank("assert_rank", at_least=False)
_rank("assert_rank_at_least", at_least=True)


@export(v1=["assert_rank_in", "debugging.assert_rank_in"])
def assert_rank_in_v1(
    x: Any,
    ranks: Iterable[Any],
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    with name_scope(name, "assert_rank_in", [x]):
        return _check_rank(x, list(ranks), False, data, message)


@export(v2=["debugging.assert_rank_in"])
def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: str | None = None) -> Operation:
    return assert_rank_in_v1(x, ranks, message=message, name=name)


@export("debugging.assert_shapes")
def assert_shapes(
    shapes: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """Takes pairs of a tensor and its sizes: numbers, or symbols that are the same throughout.

    A size of None or "." is free, and a first one of ... or "*" stands for any outer axes.
    """
    pairs = list(shapes.items() if isinstance(shapes, dict) else shapes)
    checks = []
    symbols: dict[Any, Any] = {}
    with name_scope(name, "assert_shapes", [x for x, _ in pairs]):
        for given, pattern in (pair for pair in pairs if pair[1] is not None):
            x = convert_to_tensor(given)
            sizes = pattern.as_list() if isinstance(pattern, TensorShape) else list(pattern)
            outer = bool(sizes) and sizes[0] in (Ellipsis, "*")
            sizes = sizes[outer:]
            if any(size in (Ellipsis, "*") for size in sizes):
                raise ValueError(f"only the first size may be ... or '*', not as in {pattern}")
            if len(sizes) <= 1 and not outer:
                # A scalar and a vector of one element pass for each other.
                checks.append(_check_rank(x, [0, 1], False, data, message))
                x, sizes = op("Reshape", x, [-1]), sizes or [1]
            else:
                checks.append(_check_rank(x, [len(sizes)], outer, data, message))
            for axis, size in enumerate(sizes, -len(sizes)):
                if size is None or size == ".":
                    continue
                found = x.shape.as_list()[axis] if x.shape.rank is not None else None
                found = op("Shape", x)[axis] if found is None else found
                number = isinstance(size, int) or str(size).isdigit()
                wanted = int(size) if number else symbols.setdefault(size, found)
                text = _fault(message, f"Axis {axis} of {x.name} must have size {size}, which is")
                if isinstance(found, Tensor) or isinstance(wanted, Tensor):
                    shown = data or [text, wanted, "but has", found]
                    checks.append(assert_true(op("Equal", found, wanted), shown))
                elif found != wanted:
                    raise ValueError(f"{text} {wanted}, but has {found}")
        return group(checks)


@export(v1=["assert_scalar", "debugging.assert_scalar"])
def assert_scalar_v1(tensor: Any, name: str | None = None, message: Any = None) -> Tensor:
    tensor = convert_to_tensor(tensor, name=name)
    if tensor.shape.rank != 0:
        raise ValueError(_fault(message, f"{tensor.name} must be a scalar, but is {tensor.shape}"))
    return tensor


@export(v2=["debugging.assert_scalar"])
def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    assert_scalar_v1(tensor, name, message)


@export("debugging.assert_type", v1=["assert_type"])
def assert_type(
    tensor: Any, tf_type: Any, message: Any = None, name: str | None = None
) -> Operation:
    with name_scope(name, "assert_type", [tensor]):
        x, dtype = convert_to_tensor(tensor, name="tensor"), as_dtype(tf_type)
        if x.dtype is not dtype:
            raise TypeError(_fault(message, f"{x.name} must be {dtype.name}, not {x.dtype.name}"))
        return no_op("statically_determined_correct_type")


@export("debugging.assert_integer", v1=["assert_integer"])
def assert_integer(x: Any, message: Any = None, name: str | None = None) -> Operation:
    with name_scope(name, "assert_integer", [x]):
        x = convert_to_tensor(x, name="x")
        if not x.dtype.is_integer:
            raise TypeError(_fault(message, f"{x.name} must hold integers, not {x.dtype.name}"))
        return no_op("statically_determined_was_integer")


@export("debugging.assert_same_float_dtype", v1=["assert_same_float_dtype"])
def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> DType:
    found = {tensor.dtype.base_dtype for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1 or not all(each.is_floating for each in found):
        raise ValueError(f"Expected one floating type, but found {sorted(map(repr, found))}")
    return found.pop() if found else dtypes.float32


@export("debugging.assert_proper_iterable", v1=["assert_proper_iterable"])
def assert_proper_iterable(values: Any) -> None:
    if isinstance(values, (TensorLike, np.ndarray, str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"Expected a collection of values, but found a {type(values).__name__}")


@export("debugging.is_numeric_tensor", v1=["is_numeric_tensor"])
def is_numeric_tensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


@export("debugging.check_numerics", v1=["check_numerics"])
def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    return op("CheckNumerics", tensor, message=message, name=name)


@export(v2=["debugging.assert_all_finite"])
def assert_all_finite(x: Any, message: str, name: str | None = None) -> Tensor:
    with name_scope(name, "VerifyFinite", [x]):
        return check_numerics(x, message)


@export(v1=["debugging.assert_all_finite", "verify_tensor_all_finite"])
def assert_all_finite_v1(
    t: Any = None, msg: Any = None, name: str | None = None, x: Any = None, message: Any = None
) -> Tensor:
    message = renamed("message", message, "msg", msg)
    return assert_all_finite(renamed("x", x, "t", t), message, name)
