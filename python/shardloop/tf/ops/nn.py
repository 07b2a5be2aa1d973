"""Activations, the softmax family, biases and dropout."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Dimension,
    Tensor,
    TensorLike,
    TensorShape,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, as_seed, renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.layout import concat, move_to_last, transpose

_Function = Callable[..., Tensor]


def _activation(op_type: str, *spellings: str) -> _Function:
    def function(features: Any, name: str | None = None) -> Tensor:
        return op(op_type, features, name=name)

    function.__name__ = function.__qualname__ = op_type.lower()
    return export(f"nn.{function.__name__}", *spellings)(function)


relu = _activation("Relu")
relu6 = _activation("Relu6")
elu = _activation("Elu")
selu = _activation("Selu")
softplus = _activation("Softplus", "math.softplus")
softsign = _activation("Softsign", "math.softsign")


@export("nn.leaky_relu")
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    with name_scope(name, "LeakyRelu", [features, alpha]) as scope:
        x = convert_to_tensor(features, name="features")
        if x.dtype.is_integer:
            x = cast(x, dtypes.float32)
        if isinstance(alpha, TensorLike):
            return op("SelectV2", x > 0, x, x * alpha, name=scope)
        return op("LeakyRelu", x, alpha=float(alpha), name=scope)


@export(v1=["nn.crelu"])
def crelu(features: Any, name: str | None = None, axis: int = -1) -> Tensor:
    with name_scope(name, "CRelu", [features]) as scope:
        x = convert_to_tensor(features, name="features")
        return relu(concat([x, -x], axis, scope))


@export(v2=["nn.crelu"])
def crelu_v2(features: Any, axis: int = -1, name: str | None = None) -> Tensor:
    return crelu(features, name, axis)


@export("nn.swish", "nn.silu")
def swish(features: Any, beta: Any = 1.0) -> Tensor:
    with name_scope("swish", values=[features]):
        x = convert_to_tensor(features, name="features")
        plain = isinstance(beta, float) and beta == 1
        return x * op("Sigmoid", x if plain else x * cast(beta, x.dtype))


@export(v2=["nn.gelu"])
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    with name_scope(name, "Gelu", [features]) as scope:
        x = convert_to_tensor(features, name="features")
        if not x.dtype.is_floating:
            raise ValueError(f"'features' must have a floating type, not {x.dtype.name}")
        return _core.gelu(x.graph, x, bool(approximate), scope)


def _softmax(spelling: str, op_type: str) -> _Function:
    def new(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
        with name_scope(name, op_type, [logits]) as scope:
            x = convert_to_tensor(logits, name="logits")
            x, back = (x, None) if axis is None else move_to_last(x, axis)
            if back is None:
                return op(op_type, x, name=scope)
            return transpose(op(op_type, x), back, scope)

    def old(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
        return new(logits, renamed("axis", axis, "dim", dim), name)

    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = spelling
    export(v1=[f"nn.{spelling}", f"math.{spelling}"])(old)
    return export(v2=[f"nn.{spelling}", f"math.{spelling}"])(new)


softmax = _softmax("softmax", "Softmax")
log_softmax = _softmax("log_softmax", "LogSoftmax")


@export("nn.bias_add")
def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Any `data_format` that starts with "NC" has its channels first."""
    if data_format is not None:
        if not data_format.startswith("N") or "C" not in (data_format[1:2], data_format[-1]):
            raise ValueError(f"'data_format' must be like 'N...C' or 'NC...', not {data_format!r}")
        data_format = "NCHW" if data_format.startswith("NC") else "NHWC"
    return op("BiasAdd", value, bias, data_format=data_format, name=name)


@export(v1=["nn.xw_plus_b"])
def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return bias_add(op("MatMul", x, weights), biases, name=scope)


@export(v1=["nn.relu_layer"])
def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "relu_layer", [x, weights, biases]) as scope:
        return relu(bias_add(op("MatMul", x, weights), biases), scope)


def _noise_shape(x: Tensor, noise_shape: Any) -> Tensor | None:
    """A size that is None is that of `x`."""
    if noise_shape is None:
        return None
    if isinstance(noise_shape, (list, tuple, TensorShape)):
        sizes = [size.value if isinstance(size, Dimension) else size for size in noise_shape]
        noise_shape = [
            shapes.shape(x)[axis] if size is None else size
            for axis, size in enumerate(sizes, -len(sizes))
        ]
    return as_indices(noise_shape, "noise_shape")


@export(v2=["nn.dropout"])
def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    with name_scope(name, "dropout", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        if isinstance(rate, (list, tuple)):
            raise ValueError(f"'rate' must be a scalar, not {rate!r}")
        rate = convert_to_tensor(rate) if isinstance(rate, TensorLike) else float(rate)
        return _core.dropout(x.graph, x, rate, _noise_shape(x, noise_shape), as_seed(seed), scope)


@export(v1=["nn.dropout"])
def dropout_v1(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    if isinstance(keep_prob, (list, tuple)):
        raise ValueError(f"'keep_prob' must be a scalar, not {keep_prob!r}")
    rate = renamed("rate", rate, "keep_prob", None if keep_prob is None else 1.0 - keep_prob)
    if rate is None:
        raise ValueError("dropout needs a 'rate' or a 'keep_prob'")
    return dropout(x, rate, noise_shape, seed, name)
