"""contrib's metrics, which take the predictions before the labels."""

from typing import Any

from shardloop import exports
from shardloop.exports import export
from shardloop.tf.metrics import Metric, auc, build_metric, mean

# Those that differ from `tf.metrics` in nothing else.
_SWAPPED = """
    accuracy precision recall mean_absolute_error mean_squared_error root_mean_squared_error
    true_positives true_negatives false_positives false_negatives
"""


def _define(kind: str) -> None:
    def metric(
        predictions: Any,
        labels: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Any:
        collections = metrics_collections, updates_collections
        if kind in _SWAPPED.split():
            function = exports.find(1, f"metrics.{kind}")
            return function(labels, predictions, weights, *collections, name)
        return build_metric(kind, labels, predictions, weights, (), collections, name)

    metric.__name__ = metric.__qualname__ = f"streaming_{kind}"
    export(f"contrib.metrics.streaming_{kind}")(metric)


for _kind in (*_SWAPPED.split(), "covariance", "pearson_correlation"):
    _define(_kind)


export("contrib.metrics.streaming_mean")(mean)


@export("contrib.metrics.streaming_auc")
def streaming_auc(
    predictions: Any,
    labels: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
) -> Metric:
    collections = metrics_collections, updates_collections
    return auc(labels, predictions, weights, num_thresholds, *collections, curve, name)


@export("contrib.metrics.aggregate_metric_map")
def aggregate_metric_map(names_to_tuples: dict[str, Metric]) -> tuple[Any, Any]:
    """The values by name, and the updates by name."""
    values = {name: value for name, (value, _) in names_to_tuples.items()}
    return values, {name: update for name, (_, update) in names_to_tuples.items()}
