"""Makes tensors of other things."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.dtypes import DType, as_dtype
from shardloop.tf.framework.eager import EagerTensor, Held
from shardloop.tf.framework.errors import ResourceExhaustedError
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.literals import as_array
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike

# Priority, class and function, in the order in which they are tried.
_conversions: list[tuple[int, Any, Callable[..., Any]]] = []


def _is_int32(value: Any) -> bool:
    return type(value) is int and -(2**31) <= value < 2**31


def _eager_literal(value: Any, dtype: Any) -> Tensor | None:
    """A short cut for the commonest literals."""
    if type(value) in (list, tuple):
        wanted = dtype is dtypes.int32 or (dtype is None and value)
        return _core.eager_indices(value) if wanted and all(map(_is_int32, value)) else None
    if _is_int32(value):
        dtype = dtypes.int32 if dtype is None else dtype
        exact = dtype is dtypes.int32 or dtype is dtypes.int64
    elif type(value) is float:
        dtype, exact = dtypes.float32 if dtype is None else dtype, False
    else:
        return None
    if exact or dtype is dtypes.float32 or dtype is dtypes.float64:
        return _core.eager_scalar(dtype.as_datatype_enum, value)
    return None


@export(v1=["constant"])
def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str | None = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """With a `shape`, the values are laid out in it, and the last repeats if they are too few."""
    graph = get_default_graph()
    if graph.is_eager and shape is None and (quick := _eager_literal(value, dtype)) is not None:
        return quick
    if (found := first_tensor(value)) is not None:
        if not isinstance(found, Held):
            raise TypeError("tf.constant takes no tensors; use tf.convert_to_tensor or tf.identity")
        if dtype is not None and as_dtype(dtype) is not found.dtype:
            raise TypeError(
                f"Expected {as_dtype(dtype).name}, but got a tensor of {found.dtype.name}"
            )
        if shape is None:
            return convert_to_tensor(value)
        value = np.asarray(value, found.dtype.as_numpy_dtype)
    array = as_array(value, dtype)
    if shape is not None:
        sizes = tuple(TensorShape(shape).as_list())
        TensorShape(sizes).assert_is_fully_defined()
        if 0 in sizes and array.ndim == 0 and not verify_shape:
            array = array.reshape(-1)[:0]
        missing = math.prod(sizes) - array.size
        if verify_shape and array.shape != sizes:
            raise TypeError(f"Expected Tensor's shape: {sizes}, but got {array.shape}")
        if missing < 0:
            raise ValueError(f"Too many elements provided: {array.size}, for shape {sizes}")
        flat = array.reshape(-1)
        last = (
            flat[-1:] if flat.size else np.full(1, b"" if flat.dtype == object else 0, flat.dtype)
        )
        try:
            array = np.concatenate([flat, last.repeat(missing)], dtype=flat.dtype).reshape(sizes)
        except MemoryError as error:
            what = f"{name or 'Const'}: {as_dtype(flat.dtype).name}[{','.join(map(str, sizes))}]"
            raise ResourceExhaustedError(None, None, f"{what}: {error}") from None
    if graph.is_eager:
        return _core.eager_tensor(array)
    return _core.add_op(graph, "Const", [], {"value": array}, name).outputs[0]


@export(v2=["constant"])
def constant_v2(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const"
) -> Tensor:
    if shape is not None and first_tensor(value) is None:
        count = as_array(value, dtype).size
        if count not in (1, TensorShape(shape).num_elements()):
            raise TypeError(f"Expected Tensor's shape: {shape}, but got {count} elements")
    return constant(value, dtype, shape, name)


export("python.framework.constant_op.constant")(constant_v2)


@export("register_tensor_conversion_function")
def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """`conversion_func(value, dtype, name, as_ref)` gives a Tensor, or NotImplemented to pass."""
    kinds = base_type if isinstance(base_type, tuple) else (base_type,)
    if not all(isinstance(kind, type) for kind in kinds) or not callable(conversion_func):
        raise TypeError("a conversion needs a type, or a tuple of them, and a function")
    _conversions.append((priority, kinds, conversion_func))
    _conversions.sort(key=lambda entry: entry[0])


def first_tensor(value: Any) -> TensorLike | None:
    """`value` if it is a tensor or variable, or else the first one in its nested lists."""
    if isinstance(value, TensorLike):
        return value
    if isinstance(value, (list, tuple)):
        for item in value:
            if type(item) not in (float, int) and (found := first_tensor(item)) is not None:
                return found
    return None


def needs_index_type(value: Any) -> bool:
    """Whether sizes or axes are a list that is empty, or that starts from a floating tensor."""
    if not isinstance(value, (list, tuple, range)):
        return False
    found = first_tensor(value)
    return not value if found is None else found.dtype.is_floating


def _add(op_type: str, inputs: list[Tensor], attrs: dict[str, Any], name: str) -> Tensor:
    if get_default_graph().is_eager:
        return _core.execute(op_type, inputs, attrs)[0]
    return _core.add_op(get_default_graph(), op_type, inputs, attrs, name).outputs[0]


def _with_casts(value: Any, dtype: DType) -> Any:
    if isinstance(value, (list, tuple)):
        return [_with_casts(item, dtype) for item in value]
    if isinstance(value, TensorLike) and value.dtype.base_dtype is not dtype:
        return _add("Cast", [value._as_tensor()], {"DstT": dtype}, "Cast")
    return value


def _pack(items: Any, dtype: DType, name: str | None) -> Tensor:
    with name_scope(name, "packed", items) as scope:
        parts = []
        for index, item in enumerate(items):
            found = first_tensor(item)
            if found is not None and found.dtype.base_dtype is not dtype:
                raise TypeError(
                    f"Cannot convert a list containing a tensor of dtype {found.dtype.name} "
                    f"to {dtype.name}"
                )
            parts.append(convert_to_tensor(item, dtype, str(index)))
        return _add("Pack", parts, {}, scope)


def _convert(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    if isinstance(value, TensorLike):
        return value._as_tensor()
    for _, kinds, function in _conversions:
        if isinstance(value, kinds):
            result = function(value, dtype=dtype, name=name, as_ref=False)
            if isinstance(result, Tensor):
                return result
            if result is not NotImplemented:
                raise RuntimeError(f"the conversion of {type(value)} gave {result!r}, not a Tensor")
    if isinstance(value, Operation):
        raise TypeError(f"Can't convert Operation '{value.name}' to Tensor: it has no one value")
    if (found := first_tensor(value)) is not None:
        if dtype is None or dtype is found.dtype.base_dtype:
            return _pack(value, found.dtype.base_dtype, name)
        # TensorFlow casts the tensors in a list, though never one by itself.
        with name_scope(name, "packed", value) as scope:
            return _pack(_with_casts(value, dtype), dtype, scope)
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Cannot convert a partially known TensorShape {value} to a Tensor")
        return constant(value, dtype or dtypes.int32, name=name or "shape_as_tensor")
    return constant(value, dtype, name=name)


@export(v1=["convert_to_tensor"])
def convert_to_tensor(
    value: Any,
    dtype: Any = None,
    name: str | None = None,
    preferred_dtype: Any = None,
    dtype_hint: Any = None,
) -> Tensor:
    """`value` as a tensor of type `dtype`; failing that, of the preferred type if it can be."""
    preferred = dtype_hint if preferred_dtype is None else preferred_dtype
    if dtype is None and preferred is not None:
        try:
            return _convert(value, as_dtype(preferred).base_dtype, name)
        except (TypeError, ValueError):
            pass
    dtype = None if dtype is None else as_dtype(dtype).base_dtype
    tensor = _convert(value, dtype, name)
    if dtype is not None and tensor.dtype is not dtype:
        raise ValueError(
            f"Tensor conversion requested dtype {dtype.name} for Tensor with dtype "
            f"{tensor.dtype.name}: {tensor!r}"
        )
    return tensor


@export(v2=["convert_to_tensor"])
def convert_to_tensor_v2(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    return convert_to_tensor(value, dtype, name, dtype_hint)


@export(
    "get_static_value", "python.framework.tensor_util.constant_value", "contrib.util.constant_value"
)
def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a constant, or of sizes that are known already; otherwise None.

    With `partial`, a vector of sizes has None for each that is unknown.
    """
    if isinstance(tensor, EagerTensor):
        return tensor.numpy()
    if not isinstance(tensor, Tensor):
        return None if isinstance(tensor, TensorLike) else tensor
    source, casts = tensor, []
    while source.op.type in ("Identity", "StopGradient", "Cast"):
        casts.append(source.dtype.as_numpy_dtype)
        source = source.op.inputs[0]
    if source.op.type == "Const":
        return functools.reduce(np.ndarray.astype, reversed(casts), source.op.get_attr("value"))[()]
    known = _core.known_ints(tensor)
    if known is None or (None in known and not partial):
        return None
    array = np.array(known, object if None in known else tensor.dtype.as_numpy_dtype)
    return array.reshape(tensor.shape.as_list())[()]
