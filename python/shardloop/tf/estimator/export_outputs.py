"""What a model offers to a server."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, dtypes
from shardloop.tf.saved_model import signatures
from shardloop.tf.saved_model.signatures import DEFAULT_KEY


@export("estimator.export.ExportOutput")
class ExportOutput:
    """The outputs of one signature."""

    def as_signature_def(self, receiver_tensors: dict[str, Any]) -> Any:
        """Raises ValueError if the signature cannot take these inputs."""
        raise NotImplementedError(f"{type(self).__name__} does not define as_signature_def")


def _examples_of(receiver_tensors: dict[str, Any], kind: str) -> Any:
    if len(receiver_tensors) != 1:
        raise ValueError(f"{kind} input must be a single string Tensor; got {receiver_tensors}")
    return next(iter(receiver_tensors.values()))


def _expect_tensor(value: Any, what: str, kind: str, fits: Any) -> None:
    if not isinstance(value, Tensor) or not fits(value.dtype):
        raise ValueError(f"{what} must be a {kind} Tensor; got {value!r}")


@export("estimator.export.ClassificationOutput")
class ClassificationOutput(ExportOutput):
    def __init__(self, scores: Any = None, classes: Any = None) -> None:
        if scores is None and classes is None:
            raise ValueError("At least one of scores and classes must be set.")
        if scores is not None:
            _expect_tensor(scores, "Classification scores", "float32", lambda t: t.is_floating)
        if classes is not None:
            _expect_tensor(classes, "Classification classes", "string", dtypes.string.__eq__)
        self.scores, self.classes = scores, classes

    def as_signature_def(self, receiver_tensors: dict[str, Any]) -> Any:
        examples = _examples_of(receiver_tensors, "Classification")
        return signatures.classification_signature_def(examples, self.classes, self.scores)


@export("estimator.export.RegressionOutput")
class RegressionOutput(ExportOutput):
    def __init__(self, value: Any) -> None:
        _expect_tensor(value, "Regression output value", "float32", lambda t: t.is_floating)
        self.value = value

    def as_signature_def(self, receiver_tensors: dict[str, Any]) -> Any:
        examples = _examples_of(receiver_tensors, "Regression")
        return signatures.regression_signature_def(examples, self.value)


@export("estimator.export.PredictOutput")
class PredictOutput(ExportOutput):
    """A bare tensor is named "output". The parts of a tuple key are joined with slashes."""

    def __init__(self, outputs: Any) -> None:
        self.outputs: dict[str, Tensor] = {}
        for key, value in (outputs if isinstance(outputs, dict) else {"output": outputs}).items():
            name = "/".join(key) if isinstance(key, tuple) else key
            if not isinstance(name, str):
                raise ValueError(f"Prediction output key must be a string; got {key!r}.")
            if not isinstance(value, Tensor):
                raise ValueError(f"Prediction output value must be a Tensor; got {value!r}.")
            self.outputs[name] = value

    def as_signature_def(self, receiver_tensors: dict[str, Any]) -> Any:
        return signatures.predict_signature_def(receiver_tensors, self.outputs)


def with_default_output(outputs: Any, predictions: Any) -> dict[str, ExportOutput]:
    """`outputs`, checked, with the one that a request gets if it names none."""
    if outputs is None:
        return {DEFAULT_KEY: PredictOutput(predictions)}
    if not isinstance(outputs, dict):
        raise TypeError(f"export_outputs must be dict, given: {outputs!r}")
    for output in outputs.values():
        if not isinstance(output, ExportOutput):
            raise TypeError(f"Values in export_outputs must be ExportOutput objects: {output!r}")
    if len(outputs) == 1:
        outputs.setdefault(DEFAULT_KEY, *outputs.values())
    if outputs and DEFAULT_KEY not in outputs:
        raise ValueError(f"Multiple export_outputs were provided, but none is '{DEFAULT_KEY}'")
    return outputs
