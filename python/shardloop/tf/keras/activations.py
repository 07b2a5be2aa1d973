"""`tf.keras.activations`."""

from typing import Any

from shardloop.tf.framework import Tensor, convert_to_tensor, op
from shardloop.tf.keras.serialization import deserialize, keras_export, publish_conversions
from shardloop.tf.ops import nn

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
    y = nn.relu(x) if threshold == 0 else x * op("Cast", x > threshold, DstT=x.dtype)
    if max_value is not None:
        y = op("ClipByValue", y, 0, max_value)
    return y if alpha == 0 else y - alpha * nn.relu(threshold - x)


@activation
def softmax(x: Any, axis: Any = -1) -> Tensor:
    x = convert_to_tensor(x)
    if isinstance(axis, int):
        return _behind(nn.softmax(x, axis), x)
    powers = op("Exp", x - op("Max", x, axis, keep_dims=True))
    return powers / op("Sum", powers, axis, keep_dims=True)


@activation
def sigmoid(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return _behind(op("Sigmoid", x), x)


@activation
def hard_sigmoid(x: Any) -> Tensor:
    return op("ClipByValue", convert_to_tensor(x) * 0.2 + 0.5, 0, 1)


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
