"""Element types. Ops compute in eight of them, and only hold, move and cast the other numbers."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from shardloop.exports import export

_REFERENCE = 100  # What TensorFlow adds to a type's number for a reference variable's type.
_by_number: dict[int, DType] = {}
_by_name: dict[str, DType] = {}


@export("DType", "dtypes.DType")
class DType:
    """An element type. There is one object for each."""

    name: str
    as_datatype_enum: int

    def __new__(cls, number: int) -> DType:
        return as_dtype(number)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @property
    def base_dtype(self) -> DType:
        return _by_number[self.as_datatype_enum % _REFERENCE]

    @property
    def _as_ref(self) -> DType:
        return _by_number[self.as_datatype_enum % _REFERENCE + _REFERENCE]

    @property
    def _is_ref_dtype(self) -> builtins.bool:
        return self.as_datatype_enum > _REFERENCE

    @property
    def real_dtype(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self.base_dtype, self)

    @property
    def is_floating(self) -> builtins.bool:
        return "float" in self.name

    @property
    def is_integer(self) -> builtins.bool:
        return self.name.startswith(("int", "uint"))

    @property
    def is_unsigned(self) -> builtins.bool:
        return self.name.startswith("uint")

    @property
    def is_complex(self) -> builtins.bool:
        return self.name.startswith("complex")

    @property
    def is_quantized(self) -> builtins.bool:
        return self.name.startswith("q")

    @property
    def is_bool(self) -> builtins.bool:
        return self.base_dtype is bool

    @property
    def is_numeric(self) -> builtins.bool:
        return self.is_floating or self.is_integer or self.is_complex or self.is_quantized

    @property
    def is_numpy_compatible(self) -> builtins.bool:
        return self.base_dtype not in (resource, variant)

    @property
    def as_numpy_dtype(self) -> Any:
        base = self.base_dtype
        if base is bfloat16:
            import ml_dtypes

            return ml_dtypes.bfloat16
        if base in (string, resource, variant):
            return np.object_
        return np.dtype(base.name.removeprefix("q")).type

    @property
    def size(self) -> int:
        return 0 if self.as_numpy_dtype is np.object_ else np.dtype(self.as_numpy_dtype).itemsize

    def _range(self) -> Any:
        if self.is_integer or self.is_quantized:
            return np.iinfo(self.as_numpy_dtype)
        if not self.is_floating:
            raise TypeError(f"{self.name} has no least or greatest value")
        import ml_dtypes

        return ml_dtypes.finfo(self.as_numpy_dtype)  # type: ignore[no-untyped-call]

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of an image's intensities."""
        return (0, self.max) if self.is_integer else (0, 1)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        """Whether a value of type `other` can be used as one of this type."""
        other = as_dtype(other)
        return self is other or self is other.base_dtype

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __int__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"


def _define(number: int, name: str, *aliases: str) -> DType:
    for offset, suffix in ((_REFERENCE, "_ref"), (0, "")):
        dtype = object.__new__(DType)
        dtype.name, dtype.as_datatype_enum = name + suffix, number + offset
        _by_number[number + offset] = _by_name[dtype.name] = dtype
        export(f"python.framework.dtypes.{dtype.name}")(dtype)
    for spelling in (name, *aliases):
        _by_name[spelling] = export(spelling, f"dtypes.{spelling}")(dtype)
    return dtype


float32 = _by_name["float"] = _define(1, "float32")
float64 = _define(2, "float64", "double")
int32 = _define(3, "int32")
uint8 = _define(4, "uint8")
int16 = _define(5, "int16")
int8 = _define(6, "int8")
string = _define(7, "string")
complex64 = _define(8, "complex64")
int64 = _define(9, "int64")
bool = _define(10, "bool")
qint8 = _define(11, "qint8")
quint8 = _define(12, "quint8")
qint32 = _define(13, "qint32")
bfloat16 = _define(14, "bfloat16")
qint16 = _define(15, "qint16")
quint16 = _define(16, "quint16")
uint16 = _define(17, "uint16")
complex128 = _define(18, "complex128")
float16 = _define(19, "float16", "half")
resource = _define(20, "resource")
variant = _define(21, "variant")
uint32 = _define(22, "uint32")
uint64 = _define(23, "uint64")

_PYTHON_TYPES: dict[type, DType] = {float: float32, int: int32, builtins.bool: bool}


@export("as_dtype", "dtypes.as_dtype")
def as_dtype(type_value: Any) -> DType:
    """The DType for a name, TensorFlow's number, or a type of NumPy or Python."""
    found: DType | None = None
    if isinstance(type_value, DType):
        return type_value
    if isinstance(type_value, str):
        found = _by_name.get(type_value)
    elif isinstance(type_value, int):
        found = _by_number.get(type_value)
    elif isinstance(type_value, type) and type_value in _PYTHON_TYPES:
        found = _PYTHON_TYPES[type_value]
    elif isinstance(type_value, np.dtype) or any(type_value is t for t in (str, bytes, object)):
        numpy_type = np.dtype(type_value)
        name = (numpy_type.metadata or {}).get("quantized", numpy_type.name)
        found = string if numpy_type.kind in "OSUT" else _by_name.get(name)
    elif isinstance(type_value, type) and issubclass(type_value, np.generic):
        return as_dtype(np.dtype(type_value))
    if found is None:
        raise TypeError(f"Cannot convert {type_value!r} to a TensorFlow DType")
    return found


def held_dtype(type_value: Any) -> DType:
    """The same, as a type that tensors can hold. Raises TypeError for any other."""
    dtype = as_dtype(type_value).base_dtype
    if not dtype.is_numpy_compatible:
        raise TypeError(f"Shardloop has no {dtype.name} tensors")
    return dtype


def array_dtype(dtype: DType) -> np.dtype[Any]:
    """NumPy's type for it. That of a quantised one is an integer, marked for `as_dtype`."""
    plain: np.dtype[Any] = np.dtype(dtype.as_numpy_dtype)
    return np.dtype(plain, metadata={"quantized": dtype.name}) if dtype.is_quantized else plain
