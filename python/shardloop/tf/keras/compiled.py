"""What `compile` was given, matched with a model's outputs."""

from collections.abc import Mapping
from typing import Any

from shardloop.tf.framework import Tensor, convert_to_tensor, nest, op
from shardloop.tf.keras import losses, metrics, state
from shardloop.tf.keras.layer import mask_of
from shardloop.tf.layers.base import snake_case
from shardloop.tf.ops.casts import cast


def _output_names(outputs: Any) -> list[str]:
    def text(path: tuple[Any, ...]) -> str:
        words = [str(key + 1 if isinstance(key, int) else key) for key in path or (0,)]
        return "_".join(words if path and isinstance(path[0], str) else ["output", *words])

    return [text(path) for path, _ in nest.flatten_with_tuple_paths(outputs)]


def _for_each_output(given: Any, outputs: Any, names: list[str], what: str) -> list[Any]:
    """One item for each output, from a dict of them by name, a list, or one for all."""
    count = len(names)
    if isinstance(given, Mapping):
        keys = sorted(outputs) if isinstance(outputs, Mapping) and len(outputs) == count else names
        if given.keys() - keys and given.keys() - names:
            raise ValueError(f"the {what} are for {list(given)}, but the outputs are {keys}")
        return [given.get(key, given.get(name)) for key, name in zip(keys, names, strict=True)]
    if not isinstance(given, (list, tuple)):
        return [given] * count
    items = list(given) if len(given) == count else nest.flatten(given)
    if len(items) not in (1, count):
        raise ValueError(f"there are {len(items)} {what} for {count} outputs")
    return items * (count // len(items))


def _aligned(y_true: Any, y_pred: Tensor, weights: Any) -> tuple[Tensor, Tensor | None]:
    def column(x: Tensor) -> Tensor:
        return x[:, None] if (x.shape.rank, y_pred.shape.rank) == (1, 2) else x

    y_true = column(convert_to_tensor(y_true))
    if y_true.dtype.is_floating and y_pred.dtype.is_floating:
        y_true = cast(y_true, y_pred.dtype)
    return y_true, None if weights is None else column(cast(weights, y_pred.dtype))


def _name_of(function: Any) -> str:
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return name or snake_case(type(function).__name__)


class _Container:
    def __init__(self, output_names: list[str] | None) -> None:
        self._names = output_names
        self.built = False

    def _matched(self, y_true: Any, y_pred: Any, weights: Any) -> list[tuple[Any, Any, Any]]:
        self._names = names = self._names or _output_names(y_pred)
        labels = _for_each_output(y_true, y_pred, names, "labels")
        weights = _for_each_output(weights, y_pred, names, "sample weights")
        return list(zip(labels, nest.flatten(y_pred), weights, strict=True))


class CompiledLoss(_Container):
    """Gives the loss that one replica should differentiate, and tracks the mean."""

    def __init__(self, given: Any, weights: Any, output_names: list[str] | None) -> None:
        super().__init__(output_names)
        self._given = nest.map_structure(self._as_loss, given)
        self._given_weights = weights
        self._total = metrics.Mean("loss")
        self._parts: dict[int, metrics.Mean] = {}

    @staticmethod
    def _as_loss(given: Any) -> Any:
        loss = losses.get(given)
        if loss is not None and not isinstance(loss, losses.Loss):
            loss = losses.LossFunctionWrapper(loss, name=_name_of(loss))
        if loss is not None:
            loss._compiled = True
        return loss

    @property
    def metrics(self) -> list[metrics.Metric]:
        return [self._total, *self._parts.values()] if self.built else []

    def _build(self, y_pred: Any, names: list[str]) -> None:
        self._losses = _for_each_output(self._given or None, y_pred, names, "losses")
        self._weights = _for_each_output(self._given_weights, y_pred, names, "loss weights")
        for i, loss in enumerate(self._losses if len(names) > 1 else ()):
            if loss is not None:
                self._parts[i] = metrics.Mean(f"{names[i]}_loss")
        self.built = True

    def __call__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
    ) -> Tensor | None:
        matched = self._matched(y_true, y_pred, sample_weight)
        if not self.built:
            self._build(y_pred, self._names or [])
        # Each term is this replica's estimate of the whole batch's.
        terms, rows, replicas = [], None, state.replicas()
        for i, (labels, output, weights) in enumerate(matched):
            loss, scale = self._losses[i], self._weights[i]
            if labels is None or loss is None:
                continue
            labels, weights = _aligned(labels, output, weights)
            term = loss(labels, output, sample_weight=weights)
            if not loss._is_mean and replicas > 1:
                term *= replicas
            rows = op("Shape", labels)[0] if rows is None else rows
            if i in self._parts:
                self._parts[i].update_state(term, rows)
            terms.append(term if scale is None else term * scale)
        terms += regularization_losses or ()
        if not terms:
            return None
        wide = "float64" if any(term.dtype == "float64" for term in terms) else "float32"
        total = sum((cast(term, wide) for term in terms[1:]), cast(terms[0], wide))
        self._total.update_state(total, 1 / replicas if rows is None else rows)
        return total if replicas == 1 else total / replicas


def _as_metric(given: Any, labels: Tensor | None, output: Tensor, shared: bool) -> metrics.Metric:
    if isinstance(given, str) and given.lower() in ("accuracy", "acc", "crossentropy", "ce"):
        kind = "binary"
        if output.shape.as_list()[-1] != 1 and labels is not None:
            sparse = len(labels.shape) < len(output.shape) or labels.shape.as_list()[-1] == 1
            kind = "sparse_categorical" if sparse else "categorical"
        found = metrics.get(f"{kind}_{'accuracy' if given[0] in 'aA' else 'crossentropy'}")
    else:
        found = metrics.get(given)
    if isinstance(found, metrics.Metric):
        return type(found).from_config(found.get_config()) if shared and found is given else found
    if isinstance(found, losses.Loss):
        found._compiled = True
    return metrics.MeanMetricWrapper(found, given if isinstance(given, str) else _name_of(found))


class CompiledMetrics(_Container):
    """Sample weights count only in the weighted metrics. Masks count in all."""

    def __init__(self, plain: Any, weighted: Any, output_names: list[str] | None) -> None:
        super().__init__(output_names)
        self._given = plain, weighted
        # Each with the index of its output, and whether it is weighted.
        self._entries: list[tuple[int, bool, metrics.Metric]] = []

    @property
    def metrics(self) -> list[metrics.Metric]:
        return [metric for _, _, metric in self._entries]

    def _build(self, y_pred: Any, matched: list[Any], names: list[str]) -> None:
        entries: list[tuple[int, bool, metrics.Metric]] = []
        for i, (labels, output, _) in enumerate(matched):
            labels = None if labels is None else convert_to_tensor(labels)
            for weighted, given in enumerate(self._given):
                for_all = not isinstance(given, Mapping) and not any(
                    map(nest.is_nested, nest.as_list(given))
                )
                own = given if for_all else _for_each_output(given, y_pred, names, "metrics")[i]
                for item in nest.flatten(own):
                    if item is None:
                        continue
                    metric = _as_metric(item, labels, output, for_all and len(names) > 1)
                    taken = [other.name for _, _, other in entries]
                    prefix = f"{names[i]}_" if len(names) > 1 else ""
                    if weighted and prefix + metric.name in taken:
                        prefix += "weighted_"
                    metric._name = prefix + metric.name
                    if metric.name in taken:
                        raise ValueError(f"two metrics have the same name, {metric.name!r}")
                    entries.append((i, bool(weighted), metric))
        self._entries, self.built = entries, True

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        matched = self._matched(y_true, y_pred, sample_weight)
        if not self.built:
            self._build(y_pred, matched, self._names or [])
        for i, weighted, metric in self._entries:
            labels, output, weights = matched[i]
            if labels is not None:
                labels, weights = _aligned(labels, output, weights if weighted else None)
                weights = metrics.masked_weights(weights, mask_of(output))
                metric.update_state(labels, output, sample_weight=weights)

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()
