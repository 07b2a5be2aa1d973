"""How an exported model receives its inputs."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any, Self

from shardloop.exports import export
from shardloop.tf.framework import SparseTensor, Tensor, TensorShape, dtypes
from shardloop.tf.ops.parsing import parse_example
from shardloop.tf.ops.sources import placeholder

_ServingFields = namedtuple(
    "_ServingFields", "features receiver_tensors receiver_tensors_alternatives"
)
_SupervisedFields = namedtuple("_SupervisedFields", "features labels receiver_tensors")


def _checked(tensors: Any, field: str, lone_key: str) -> dict[Any, Any]:
    """A dict of tensors; a bare one gets `lone_key`."""
    if tensors is None:
        raise ValueError(f"{field}s must be defined.")
    named = tensors if isinstance(tensors, dict) else {lone_key: tensors}
    for key, tensor in named.items():
        if not isinstance(key, str if field == "receiver_tensor" else (str, int)):
            raise ValueError(f"{field} keys must be strings: {key!r}.")
        if not isinstance(tensor, (Tensor, SparseTensor)):
            raise ValueError(f"{field} {key} must be a Tensor or SparseTensor, not {tensor!r}.")
    return named


def _received(tensors: Any) -> dict[str, Any]:
    return _checked(tensors, "receiver_tensor", "input")


def _alternatives(given: Any) -> dict[str, Any] | None:
    if not isinstance(given, (dict, type(None))):
        raise ValueError(f"receiver_tensors_alternatives must be a dict: {given!r}.")
    return given and {name: _received(tensors) for name, tensors in given.items()}


@export("estimator.export.ServingInputReceiver")
class ServingInputReceiver(_ServingFields):
    """A bare feature reaches the model as {"feature": tensor}."""

    def __new__(
        cls, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None
    ) -> Self:
        return super().__new__(
            cls,
            _checked(features, "feature", "feature"),
            _received(receiver_tensors),
            _alternatives(receiver_tensors_alternatives),
        )


@export("estimator.export.TensorServingInputReceiver")
class TensorServingInputReceiver(_ServingFields):
    """For a model that takes one bare tensor."""

    def __new__(
        cls, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None
    ) -> Self:
        if not isinstance(features, (Tensor, SparseTensor)):
            raise ValueError(f"feature must be a Tensor or SparseTensor, not {features!r}.")
        alternatives = _alternatives(receiver_tensors_alternatives)
        return super().__new__(cls, features, _received(receiver_tensors), alternatives)


@export("estimator.export.SupervisedInputReceiver")
class SupervisedInputReceiver(_SupervisedFields):
    def __new__(cls, features: Any, labels: Any, receiver_tensors: Any) -> Self:
        _checked(features, "feature", "feature")
        _checked(labels, "label", "label")
        return super().__new__(cls, features, labels, _received(receiver_tensors))


@export("estimator.export.build_parsing_serving_input_receiver_fn")
def build_parsing_serving_input_receiver_fn(
    feature_spec: Any, default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    def receive() -> ServingInputReceiver:
        examples = placeholder(dtypes.string, [default_batch_size], "input_example_tensor")
        return ServingInputReceiver(parse_example(examples, feature_spec), {"examples": examples})

    return receive


def _placeholders_like(tensors: Any, batch_size: int | None) -> Any:
    if isinstance(tensors, dict):
        return {key: _placeholders_like(x, batch_size) for key, x in tensors.items()}
    sizes = tensors.shape.sizes
    shape = TensorShape(None if sizes is None else [batch_size, *sizes[1:]])
    is_eager = getattr(tensors, "is_eager", False)
    return placeholder(tensors.dtype, shape, None if is_eager else tensors.op.name)


@export("estimator.export.build_raw_serving_input_receiver_fn")
def build_raw_serving_input_receiver_fn(
    features: Any, default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """The model is fed tensors like `features`, but for their first size."""

    def receive() -> ServingInputReceiver:
        fed = _placeholders_like(features, default_batch_size)
        return ServingInputReceiver(fed, dict(fed) if isinstance(fed, dict) else fed)

    return receive


@export(
    "estimator.experimental.build_raw_supervised_input_receiver_fn",
    "estimator.export.build_raw_supervised_input_receiver_fn",
    "contrib.estimator.build_raw_supervised_input_receiver_fn",
)
def build_raw_supervised_input_receiver_fn(
    features: Any, labels: Any, default_batch_size: int | None = None
) -> Callable[[], SupervisedInputReceiver]:
    def named(given_features: Any, given_labels: Any) -> list[dict[Any, Any]]:
        return [
            _checked(given_features, "feature", "input"),
            _checked(given_labels, "label", "label"),
        ]

    if shared := set.intersection(*map(set, named(features, labels))):
        raise ValueError(f"Features and labels must have distinct keys, but both have {shared}")

    def receive() -> SupervisedInputReceiver:
        fed = [_placeholders_like(tensors, default_batch_size) for tensors in (features, labels)]
        first, second = named(*fed)
        return SupervisedInputReceiver(fed[0], fed[1], first | second)

    return receive
