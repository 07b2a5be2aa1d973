"""The streaming metrics of TensorFlow 1. Each gives its value, and the tensor that updates it."""

import operator
from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.ops.arguments import optional_tensor

Metric = tuple[Tensor, Tensor]

# In the order of C++'s enumerations.
OUTCOMES = ("true_positives", "false_negatives", "true_negatives", "false_positives")
_CURVES = ("ROC", "PR")
_SUMMATIONS = ("trapezoidal", "careful_interpolation", "minoring", "majoring")


def build_metric(
    kind: str,
    labels: Any,
    predictions: Any,
    weights: Any,
    extras: tuple[Any, ...],
    collections: tuple[Any, Any],
    name: str | None,
) -> Metric:
    graph = graph_of([predictions, labels, weights])
    with graph.as_default():
        y, p = convert_to_tensor(labels), convert_to_tensor(predictions)
        value, update = _core.metric(graph, kind, y, p, optional_tensor(weights), extras, name)
    graph._catch_up()
    for keys, tensor in zip(collections, (value, update), strict=True):
        graph.add_to_collections(keys or (), tensor)
    return value, update


def _like(value: Any, other: Any) -> Tensor:
    with graph_of([other]).as_default():
        return convert_to_tensor(value, preferred_dtype=convert_to_tensor(other).dtype)


def _choice(value: str, options: tuple[str, ...], argument: str) -> int:
    if value not in options:
        raise ValueError(f"{argument} must be one of {options}, not {value!r}")
    return options.index(value)


def _publish(name: str, metric: Callable[..., Metric]) -> Callable[..., Metric]:
    metric.__name__ = metric.__qualname__ = name
    return export(v1=[f"metrics.{name}"])(metric)


def _define_mean(kind: str) -> Callable[..., Metric]:
    def metric(
        values: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        collections = metrics_collections, updates_collections
        return build_metric(kind, values, values, weights, (), collections, name)

    return _publish(kind, metric)


def _define_comparison(title: str, kind: str, *extras: Any) -> None:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        collections = metrics_collections, updates_collections
        return build_metric(kind, labels, predictions, weights, extras, collections, name)

    _publish(title, metric)


def _define_thresholded(title: str, kind: str, *extras: Any) -> None:
    def metric(
        labels: Any,
        predictions: Any,
        thresholds: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        collections = metrics_collections, updates_collections
        levels = [float(level) for level in thresholds]
        return build_metric(
            kind, labels, predictions, weights, (levels, *extras), collections, name
        )

    _publish(f"{title}_at_thresholds", metric)


def _define_per_class(kind: str) -> None:
    def metric(
        labels: Any,
        predictions: Any,
        num_classes: int,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        collections = metrics_collections, updates_collections
        extras = (operator.index(num_classes),)
        return build_metric(kind, labels, predictions, weights, extras, collections, name)

    _publish(kind, metric)


def _define_top_k(kind: str) -> None:
    def metric(
        labels: Any,
        predictions: Any,
        k: int,
        class_id: int | None = None,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        collections = metrics_collections, updates_collections
        if class_id is not None:
            raise NotImplementedError(f"{kind} does not support class_id")
        return build_metric(
            kind, labels, predictions, weights, (operator.index(k),), collections, name
        )

    _publish(kind, metric)


mean = _define_mean("mean")
_define_mean("mean_tensor")
for _kind in ("accuracy", "mean_absolute_error", "mean_squared_error", "root_mean_squared_error"):
    _define_comparison(_kind, _kind)
for _kind in ("precision", "recall"):
    _define_comparison(_kind, _kind, None)
    _define_thresholded(_kind, _kind)
    _define_top_k(f"{_kind}_at_k")
for _number, _outcome in enumerate(OUTCOMES):
    _define_comparison(_outcome, "count", None, _number)
    _define_thresholded(_outcome, "count", _number)
for _kind in ("mean_iou", "mean_per_class_accuracy"):
    _define_per_class(_kind)


@export(v1=["metrics.percentage_below"])
def percentage_below(
    values: Any,
    threshold: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    extras = (_like(threshold, values),)
    collections = metrics_collections, updates_collections
    return build_metric("percentage_below", values, values, weights, extras, collections, name)


@export(v1=["metrics.mean_relative_error"])
def mean_relative_error(
    labels: Any,
    predictions: Any,
    normalizer: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    extras = (_like(normalizer, predictions),)
    collections = metrics_collections, updates_collections
    return build_metric(
        "mean_relative_error", labels, predictions, weights, extras, collections, name
    )


@export(v1=["metrics.mean_cosine_distance"])
def mean_cosine_distance(
    labels: Any,
    predictions: Any,
    dim: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    extras = (operator.index(dim),)
    collections = metrics_collections, updates_collections
    return build_metric(
        "mean_cosine_distance", labels, predictions, weights, extras, collections, name
    )


@export(v1=["metrics.sensitivity_at_specificity"])
def sensitivity_at_specificity(
    labels: Any,
    predictions: Any,
    specificity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    extras = float(specificity), operator.index(num_thresholds)
    collections = metrics_collections, updates_collections
    return build_metric(
        "sensitivity_at_specificity", labels, predictions, weights, extras, collections, name
    )


@export(v1=["metrics.specificity_at_sensitivity"])
def specificity_at_sensitivity(
    labels: Any,
    predictions: Any,
    sensitivity: float,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    extras = float(sensitivity), operator.index(num_thresholds)
    collections = metrics_collections, updates_collections
    return build_metric(
        "specificity_at_sensitivity", labels, predictions, weights, extras, collections, name
    )


@export(v1=["metrics.auc"])
def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> Metric:
    extras = (
        None if thresholds is None else [float(level) for level in thresholds],
        _choice(curve, _CURVES, "curve"),
        _choice(summation_method, _SUMMATIONS, "summation_method"),
        operator.index(num_thresholds),
    )
    collections = metrics_collections, updates_collections
    return build_metric("auc", labels, predictions, weights, extras, collections, name)
