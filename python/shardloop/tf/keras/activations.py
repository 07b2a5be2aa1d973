"""`tf.keras.activations`."""

from typing import Any

from shardloop import _core
from shardloop.tf.framework import Tensor, convert_to_tensor, op
from shardloop.tf.keras.serialization import deserialize, keras_export, publish_conversions
from shardloop.tf.ops import math, nn
from shardloop.tf.ops.arguments import as_indices

activation = keras_export("activations")


def _behind(probabilities: Tensor, logits: Any) -> Tensor:
    """A cross-entropy works from the logits if it can find them."""
    probabilities._keras_logits = logits  # type: ignore[attr-defined]
    return probabilities


@activation
def linear(x: Any) -> Any:
    return x


@activation
def relu(x: Any, alpha: float = 0.0, max_value: Any = None, threshold: float = 0.0) -> Tensor:
    x = convert_to_tensor(x)
    most = None if max_value is None else float(max_value)
    return _core.rectify(x.graph, x, float(alpha), float(threshold), most)


@activation
def softmax(x: Any, axis: Any = -1) -> Tensor:
    x = convert_to_tensor(x)
    if isinstance(axis, int):
        return _behind(nn.softmax(x, axis), x)
    return _core.softmax_over(x.graph, x, as_indices(axis))


@activation
def sigmoid(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return _behind(op("Sigmoid", x), x)


@activation
def hard_sigmoid(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return _core.hard_sigmoid(x.graph, x)


@activation
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    y = nn.elu(x)
    return y if alpha == 1 else op("SelectV2", y > 0, y, alpha * y)


@activation
def gelu(x: Any, approximate: bool = False) -> Tensor:
    return nn.gelu(x, approximate)


@keras_export("activations", "silu")
def swish(x: Any) -> Tensor:
    return nn.swish(x)


@activation
def mish(x: Any) -> Tensor:
    return x * op("Tanh", nn.softplus(x))


def _single_op(name: str, op_type: str) -> Any:
    def function(x: Any) -> Tensor:
        return op(op_type, x)

    function.__name__ = function.__qualname__ = name
    return activation(function)


tanh = _single_op("tanh", "Tanh")
selu = _single_op("selu", "Selu")
softplus = _single_op("softplus", "Softplus")
softsign = _single_op("softsign", "Softsign")
exponential = _single_op("exponential", "Exp")

publish_conversions("activations")
_FROM_NN = {"leaky_relu": nn.leaky_relu, "log_softmax": nn.log_softmax, "relu6": nn.relu6}


@activation
def get(identifier: Any) -> Any:
    if isinstance(identifier, str) and identifier in _FROM_NN:
        return _FROM_NN[identifier]
    found = linear if identifier is None else deserialize("activations", identifier)
    if not callable(found):
        raise TypeError(f"Could not interpret {identifier!r} as an activation")
    return found


def is_activation(function: Any, name: str) -> bool:
    """Whether it is Keras's function of that name, or TensorFlow's."""
    return function is get(name) or function is getattr(math, name, is_activation)
