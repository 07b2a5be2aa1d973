"""What a model_fn returns."""

import inspect
from collections import namedtuple
from collections.abc import Callable, Iterable
from typing import Any, Self

from shardloop.exports import export
from shardloop.tf.estimator.export_outputs import with_default_output
from shardloop.tf.estimator.functions import fn_args
from shardloop.tf.estimator.paths import ROOT
from shardloop.tf.framework import (
    GraphKeys,
    Operation,
    TensorLike,
    convert_to_tensor,
    get_default_graph,
    op,
)
from shardloop.tf.train.hooks import SessionRunArgs, SessionRunHook
from shardloop.tf.train.scaffold import Scaffold


@export("estimator.ModeKeys", "contrib.learn.ModeKeys")
class ModeKeys:
    TRAIN = "train"
    EVAL = "eval"
    PREDICT = INFER = "infer"


export(f"{ROOT}.model_fn.LOSS_METRIC_KEY")("loss")


def tpu_spellings(name: str) -> Any:
    return export(f"contrib.tpu.{name}", v1=[f"estimator.tpu.{name}"])


def checked_hooks(hooks: Iterable[Any] | None) -> tuple[SessionRunHook, ...]:
    found = tuple(hooks or ())
    for hook in found:
        if not isinstance(hook, SessionRunHook):
            raise TypeError(f"All hooks must be SessionRunHook instances, given: {hook!r}")
    return found


def _element(value: Any, name: str, kinds: Any = TensorLike) -> Any:
    if not isinstance(value, kinds):
        wanted = "Tensor" if kinds is TensorLike else "Operation or Tensor"
        raise TypeError(f"{name} must be {wanted}, given: {value!r}")
    element = value if isinstance(value, Operation) else convert_to_tensor(value)
    if element.graph is not get_default_graph():
        raise ValueError(f"{name} must be from the default graph: build it inside model_fn")
    return element


def _model_fields(
    mode: Any, predictions: Any, loss: Any, train_op: Any, export_outputs: Any
) -> dict[str, Any]:
    """Checks the fields that both specs have."""
    for name, value, modes in [
        ("train_op", train_op, [ModeKeys.TRAIN]),
        ("loss", loss, [ModeKeys.TRAIN, ModeKeys.EVAL]),
        ("predictions", predictions, [ModeKeys.PREDICT]),
    ]:
        if value is None and mode in modes:
            raise ValueError(f"Missing {name}.")
    if train_op is not None:
        train_op = _element(train_op, "train_op", (TensorLike, Operation))
    if loss is not None:
        loss = _element(loss, "loss")
        if loss.shape.num_elements() not in (None, 1):
            raise ValueError(f"Loss must be scalar, given: {loss!r}")
        if not loss.shape.is_compatible_with([]):
            loss = op("Reshape", loss, convert_to_tensor([], "int32"))
    if predictions is None or isinstance(predictions, dict):
        predictions = {k: _element(v, f"predictions[{k}]") for k, v in (predictions or {}).items()}
    else:
        predictions = _element(predictions, "predictions")
    if mode == ModeKeys.PREDICT:
        export_outputs = with_default_output(export_outputs, predictions)
    return {
        "mode": mode,
        "predictions": predictions,
        "loss": loss,
        "train_op": train_op,
        "export_outputs": export_outputs,
    }


def checked_metrics(metrics: Any) -> dict[str, tuple[Any, Any]]:
    """Each metric's value and update. A Keras metric's variables become local ones."""
    if not isinstance(metrics, (dict, type(None))):
        raise TypeError(f"eval_metric_ops must be a dict, given: {metrics!r}")
    pairs = {}
    for key, metric in (metrics or {}).items():
        pair = metric
        if hasattr(metric, "update_state"):
            if not metric.updates:
                raise ValueError(f'Please call update_state(...) on the "{metric.name}" metric')
            for collection in (GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES):
                known = get_default_graph().get_collection_ref(collection)
                known += [v for v in metric.variables if not any(v is other for other in known)]
            pair = metric.result(), metric.updates[0]
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError(
                "Values of eval_metric_ops must be (metric_value, update_op) tuples, "
                f"given: {metric!r} for key: {key}"
            )
        pairs[key] = pair
    return pairs


def checked_scaffold(scaffold: Any) -> Scaffold:
    if not isinstance(scaffold, (Scaffold, type(None))):
        raise TypeError(f"scaffold must be tf.train.Scaffold. Given: {scaffold!r}")
    return scaffold or Scaffold()


_Fields = namedtuple(
    "_Fields",
    "mode predictions loss train_op eval_metric_ops export_outputs training_chief_hooks "
    "training_hooks scaffold evaluation_hooks prediction_hooks",
)


@export("estimator.EstimatorSpec")
class EstimatorSpec(_Fields):
    def __new__(
        cls,
        mode: Any,
        predictions: Any = None,
        loss: Any = None,
        train_op: Any = None,
        eval_metric_ops: Any = None,
        export_outputs: Any = None,
        training_chief_hooks: Any = None,
        training_hooks: Any = None,
        scaffold: Any = None,
        evaluation_hooks: Any = None,
        prediction_hooks: Any = None,
    ) -> Self:
        return super().__new__(
            cls,
            **_model_fields(mode, predictions, loss, train_op, export_outputs),
            eval_metric_ops=checked_metrics(eval_metric_ops),
            training_chief_hooks=checked_hooks(training_chief_hooks),
            training_hooks=checked_hooks(training_hooks),
            scaffold=checked_scaffold(scaffold),
            evaluation_hooks=checked_hooks(evaluation_hooks),
            prediction_hooks=checked_hooks(prediction_hooks),
        )

    def _replace(self, **fields: Any) -> Self:
        if fields.get("mode", self.mode) != self.mode:
            raise ValueError("mode of EstimatorSpec cannot be changed.")
        return type(self)(**{**self._asdict(), **fields})


def _check_host_call(call: Any, name: str) -> None:
    if call is None:
        return
    if not isinstance(call, (tuple, list)) or len(call) != 2:
        raise ValueError(f"{name} should be a function and its tensors, not {call!r}")
    function, tensors = call
    if not callable(function):
        raise TypeError(f"{name}[0] should be callable.")
    if not isinstance(tensors, (tuple, list, dict)):
        raise ValueError(f"{name}[1] should be tuple or list, or dict.")
    if isinstance(tensors, dict):
        return
    try:
        inspect.signature(function).bind(*tensors)
    except TypeError:
        raise RuntimeError(
            f"In TPUEstimatorSpec.{name}, length of tensors {len(tensors)} does not match method "
            f"args of the function, which takes {len(fn_args(function))}."
        ) from None


def call_on_host(function: Callable[..., Any], tensors: Any) -> Any:
    return function(**tensors) if isinstance(tensors, dict) else function(*tensors)


def scaffold_of(scaffold_fn: Any) -> Scaffold:
    scaffold = scaffold_fn() if scaffold_fn else Scaffold()
    if scaffold is None:
        raise ValueError("TPUEstimatorSpec.scaffold_fn returns None, which is not allowed")
    return checked_scaffold(scaffold)


class _HostCallHook(SessionRunHook):
    def __init__(self, fetches: Any) -> None:
        self._fetches = fetches

    def before_run(self, run_context: Any) -> SessionRunArgs:
        return SessionRunArgs(self._fetches)


_TPUFields = namedtuple(
    "_TPUFields",
    "mode predictions loss train_op eval_metrics export_outputs scaffold_fn host_call "
    "training_hooks evaluation_hooks prediction_hooks",
)


@export(f"{ROOT}.model_fn._TPUEstimatorSpec")
@tpu_spellings("TPUEstimatorSpec")
class TPUEstimatorSpec(_TPUFields):
    """What must be built outside the replicas is given as functions."""

    def __new__(
        cls,
        mode: Any,
        predictions: Any = None,
        loss: Any = None,
        train_op: Any = None,
        eval_metrics: Any = None,
        export_outputs: Any = None,
        scaffold_fn: Any = None,
        host_call: Any = None,
        training_hooks: Any = None,
        evaluation_hooks: Any = None,
        prediction_hooks: Any = None,
    ) -> Self:
        _check_host_call(eval_metrics, "eval_metrics")
        _check_host_call(host_call, "host_call")
        return super().__new__(
            cls,
            **_model_fields(mode, predictions, loss, train_op, export_outputs),
            eval_metrics=eval_metrics,
            scaffold_fn=scaffold_fn,
            host_call=host_call,
            training_hooks=checked_hooks(training_hooks),
            evaluation_hooks=checked_hooks(evaluation_hooks),
            prediction_hooks=checked_hooks(prediction_hooks),
        )

    def as_estimator_spec(self) -> EstimatorSpec:
        """The same model without replicas."""
        metrics = self.eval_metrics and call_on_host(*self.eval_metrics)
        more = (_HostCallHook(call_on_host(*self.host_call)),) if self.host_call else ()
        return EstimatorSpec(
            self.mode,
            self.predictions,
            self.loss,
            self.train_op,
            metrics,
            self.export_outputs,
            scaffold=scaffold_of(self.scaffold_fn),
            training_hooks=self.training_hooks + more,
            evaluation_hooks=self.evaluation_hooks + more,
            prediction_hooks=self.prediction_hooks + more,
        )


def either_spec(spec: Any) -> EstimatorSpec | TPUEstimatorSpec:
    if not isinstance(spec, (EstimatorSpec, TPUEstimatorSpec)):
        raise ValueError(f"model_fn should return a TPUEstimatorSpec, not {type(spec).__name__}")
    return spec
