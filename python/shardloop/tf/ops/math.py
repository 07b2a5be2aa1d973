"""Element-wise mathematics, comparisons, logic and bits."""

from collections.abc import Callable, Sequence
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import (
    IndexedSlices,
    Tensor,
    TensorShape,
    convert_to_tensor,
    name_scope,
    op,
    operators,
)
from shardloop.tf.framework.operators import convert_pair
from shardloop.tf.ops.arguments import like

_Function = Callable[..., Tensor]


def _publish(function: _Function, spellings: str, old: str) -> _Function:
    """`spellings` are those of both dialects, and `old` those of TensorFlow 1 alone."""
    function.__name__ = function.__qualname__ = (spellings or old).split()[0].rpartition(".")[2]
    return export(*spellings.split(), v1=old.split())(function)


def _unary(op_type: str, spellings: str, old: str = "") -> _Function:
    def function(x: Any, name: str | None = None) -> Tensor:
        return op(op_type, x, name=name)

    return _publish(function, spellings, old)


def _binary(op_type: str, spellings: str, old: str = "", default_name: str = "") -> _Function:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return op(op_type, x, y, name=name or default_name)

    return _publish(function, spellings, old)


_PRIVATE = "python.ops.math_ops.{0} python.ops.gen_math_ops.{0}".format

absolute = _unary("Abs", "math.abs abs")
negative = _unary("Neg", f"math.negative negative {_PRIVATE('neg')}")
sign = _unary("Sign", "math.sign sign")
square = _unary("Square", "math.square square")
sqrt = _unary("Sqrt", "math.sqrt sqrt")
rsqrt = _unary("Rsqrt", "math.rsqrt", "rsqrt")
reciprocal = _unary("Reciprocal", "math.reciprocal", "reciprocal")
exp = _unary("Exp", "math.exp exp")
expm1 = _unary("Expm1", "math.expm1", "expm1")
log = _unary("Log", "math.log", "log")
log1p = _unary("Log1p", "math.log1p", "log1p")
sin = _unary("Sin", "math.sin sin")
cos = _unary("Cos", "math.cos cos")
tan = _unary("Tan", "math.tan tan")
asin = _unary("Asin", "math.asin asin")
acos = _unary("Acos", "math.acos acos")
atan = _unary("Atan", "math.atan atan")
sinh = _unary("Sinh", "math.sinh sinh")
cosh = _unary("Cosh", "math.cosh cosh")
tanh = _unary("Tanh", "math.tanh tanh nn.tanh")
asinh = _unary("Asinh", "math.asinh asinh")
acosh = _unary("Acosh", "math.acosh acosh")
atanh = _unary("Atanh", "math.atanh atanh")
sigmoid = _unary("Sigmoid", "math.sigmoid sigmoid nn.sigmoid")
erf = _unary("Erf", "math.erf", "erf")
erfc = _unary("Erfc", "math.erfc", "erfc")
lgamma = _unary("Lgamma", "math.lgamma", "lgamma")
digamma = _unary("Digamma", "math.digamma", "digamma")
floor = _unary("Floor", "math.floor floor")
ceil = _unary("Ceil", "math.ceil", "ceil")
rint = _unary("Rint", "math.rint", "rint")
is_nan = _unary("IsNan", "math.is_nan", "is_nan debugging.is_nan")
is_inf = _unary("IsInf", "math.is_inf", "is_inf debugging.is_inf")
is_finite = _unary("IsFinite", "math.is_finite", "is_finite debugging.is_finite")
logical_not = _unary("LogicalNot", "math.logical_not logical_not")
invert = _unary("Invert", "bitwise.invert")

subtract = _binary("Sub", f"math.subtract subtract {_PRIVATE('sub')}")
multiply = _binary("Mul", f"math.multiply multiply {_PRIVATE('mul')}")
realdiv = _binary("RealDiv", f"realdiv {_PRIVATE('real_div')}")
truncatediv = _binary("TruncateDiv", "truncatediv")
floordiv = _binary("FloorDiv", "math.floordiv", "floordiv", "floordiv")
floor_div = _binary("FloorDiv", "", "floor_div")
floormod = _binary("FloorMod", f"math.floormod math.mod {_PRIVATE('floor_mod')}", "floormod mod")
truncatemod = _binary("TruncateMod", "truncatemod")
divide_no_nan = _binary("DivNoNan", "math.divide_no_nan", "div_no_nan", "div_no_nan")
multiply_no_nan = _binary("MulNoNan", "math.multiply_no_nan", default_name="multiply_no_nan")
xdivy = _binary("Xdivy", "math.xdivy", default_name="xdivy")
xlogy = _binary("Xlogy", "math.xlogy")
power = _binary("Pow", "math.pow pow")
maximum = _binary("Maximum", "math.maximum maximum")
minimum = _binary("Minimum", "math.minimum minimum")
squared_difference = _binary("SquaredDifference", "math.squared_difference", "squared_difference")
equal = _binary("Equal", "math.equal equal")
not_equal = _binary("NotEqual", "math.not_equal not_equal")
less = _binary("Less", "math.less less")
less_equal = _binary("LessEqual", "math.less_equal less_equal")
greater = _binary("Greater", "math.greater greater")
greater_equal = _binary("GreaterEqual", "math.greater_equal greater_equal")
logical_and = _binary("LogicalAnd", "math.logical_and logical_and")
logical_or = _binary("LogicalOr", "math.logical_or logical_or")
bitwise_and = _binary("BitwiseAnd", "bitwise.bitwise_and")
bitwise_or = _binary("BitwiseOr", "bitwise.bitwise_or")
bitwise_xor = _binary("BitwiseXor", "bitwise.bitwise_xor")
left_shift = _binary("LeftShift", "bitwise.left_shift")
right_shift = _binary("RightShift", "bitwise.right_shift")

add = export("math.add", "add")(operators.add)
truediv = export("math.truediv", "truediv")(operators.truediv)


@export("math.divide", "divide")
def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    return truediv(x, y, name)


@export(v1=["div"])
def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Python 2's division, which rounds the quotient of integers down."""
    with name_scope(name, "div", [x, y]) as scope:
        x, y = convert_pair(x, y)
        return op("RealDiv" if x.dtype.is_floating else "FloorDiv", x, y, name=scope)


@export("math.round", "round")
def round_(x: Any, name: str | None = None) -> Tensor:
    x = convert_to_tensor(x, name="x")
    return x if x.dtype.is_integer else op("Round", x, name=name)


@export("math.atan2", "atan2")
def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    return op("Atan2", y, x, name=name)


@export("math.polygamma", v1=["polygamma"])
def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    return op("Polygamma", a, x, name=name)


@export("math.logical_xor", v1=["logical_xor"])
def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    return logical_and(logical_or(x, y), ~logical_and(x, y), name)


@export("math.log_sigmoid", v1=["log_sigmoid"])
def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "LogSigmoid", [x]) as scope:
        return op("Neg", op("Softplus", negative(x)), name=scope)


@export("math.reciprocal_no_nan")
def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "reciprocal_no_nan", [x]) as scope:
        return op("DivNoNan", 1, convert_to_tensor(x, name="x"), name=scope)


@export("math.xlog1py")
def xlog1py(x: Any, y: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "xlog1py", [x, y]) as scope:
        x, y = convert_pair(x, y)
        return multiply(x, log1p(op("SelectV2", equal(x, 0), 0, y)), scope)


@export("math.lbeta", v1=["lbeta"])
def lbeta(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "lbeta", [x]):
        x = convert_to_tensor(x, name="x")
        return op("Sum", lgamma(x), -1) - lgamma(op("Sum", x, -1))


@export("math.polyval")
def polyval(coeffs: Sequence[Any], x: Any, name: str | None = None) -> Tensor:
    """The coefficients start with that of the highest power."""
    if not isinstance(coeffs, list):
        raise ValueError(f"'coeffs' must be a list, not {type(coeffs).__name__}")
    with name_scope(name, "polyval", [*coeffs, x]):
        x = convert_to_tensor(x, name="x")
        if not coeffs:
            return op("ZerosLike", x)
        total = like(coeffs[0], x)
        for coefficient in coeffs[1:]:
            total = total * x + coefficient
        return total


@export("math.scalar_mul", "scalar_mul")
def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """IndexedSlices stay sparse."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(scalar_mul(scalar, x.values, name), x.indices, x.dense_shape)
    with name_scope(name, "Mul", [scalar, x]) as scope:
        x = convert_to_tensor(x, name="x")
        scalar = convert_to_tensor(scalar, x.dtype, "scalar")
        if scalar.shape.rank != 0:
            raise ValueError(f"'scalar' must be a scalar, but has shape {scalar.shape}")
        return multiply(scalar, x, scope)


@export("math.add_n", "add_n")
def add_n(inputs: Any, name: str | None = None) -> Tensor:
    iterable = hasattr(inputs, "__iter__") and not hasattr(inputs, "dtype")
    terms = list(inputs) if iterable else []
    if not terms:
        raise ValueError(f"add_n needs a list of at least one tensor, not {inputs!r}")
    if len(terms) > 1:
        return op("AddN", *terms, name=name)
    return op("Identity", terms[0], name=name) if name else convert_to_tensor(terms[0])


@export("math.accumulate_n", v1=["accumulate_n"])
def accumulate_n(
    inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    total = add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"'tensor_dtype' is {tensor_dtype!r}, but the inputs are {total.dtype!r}")
    total.set_shape(TensorShape(shape))
    return total


@export("math.real", v1=["real"])
def real(input: Any, name: str | None = None) -> Tensor:
    x = convert_to_tensor(input, name=name)
    return op("Cast", x, DstT=x.dtype.real_dtype, name=name or "Real") if x.dtype.is_complex else x


def _not_complex(value: Any, name: str | None, what: str) -> Tensor:
    x = convert_to_tensor(value, name=name)
    if x.dtype.is_complex:
        raise TypeError(f"cannot take the {what} of {x.dtype.name}, which is only stored and moved")
    return x


@export("math.imag", v1=["imag"])
def imag(input: Any, name: str | None = None) -> Tensor:
    return op("ZerosLike", _not_complex(input, None, "imaginary part"), name=name or "Imag")


@export("math.conj", v1=["conj"])
def conj(x: Any, name: str | None = None) -> Tensor:
    return _not_complex(x, name, "conjugate")
