"""`tf.keras.metrics`. What a replica adds to a metric's weight is summed with the others'."""

import functools
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf.framework import (
    GraphKeys,
    Tensor,
    Variable,
    convert_to_tensor,
    name_scope,
    op,
)
from shardloop.tf.framework.variables import VariableAggregation
from shardloop.tf.keras import losses, state
from shardloop.tf.keras.layer import Layer, mask_of
from shardloop.tf.keras.losses import measure_function, without_spare_axis
from shardloop.tf.keras.serialization import getter, keras_export
from shardloop.tf.metrics import OUTCOMES
from shardloop.tf.ops.arguments import optional_tensor
from shardloop.tf.ops.casts import cast

metric = keras_export("metrics")
get = getter("metrics")


@metric
class Metric(Layer):
    """A subclass keeps sums in weights, adds to them in `update_state`, and defines `result`."""

    _is_metric = True

    def __init__(self, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name=name, dtype=dtype or state.floatx(), **kwargs)
        self.built = True
        if not state.eager_outside_functions():
            update = self.update_state

            def update_op(*args: Any, **kwargs: Any) -> Any:
                self._updates.append(state.in_order(lambda: update(*args, **kwargs)))
                return self._updates[-1]

            vars(self)["update_state"] = update_op

    def add_weight(  # type: ignore[override]
        self,
        name: str,
        shape: Any = (),
        aggregation: Any = VariableAggregation.SUM,
        synchronization: Any = None,
        initializer: Any = None,
        dtype: Any = None,
    ) -> Any:
        with state.exact_name_scope(""):
            weight = super().add_weight(
                name, shape, dtype, initializer, trainable=False, aggregation=aggregation
            )
        if not state.eager_outside_functions():
            state.uncollect(weight, GraphKeys.GLOBAL_VARIABLES)
            weight.graph.add_to_collection(GraphKeys.LOCAL_VARIABLES, weight)
        if aggregation is VariableAggregation.SUM:
            weight.assign = functools.partial(_assign_sum, weight)
        return weight

    def update_state(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define update_state")

    def result(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define result")

    def reset_state(self) -> None:
        if type(self).reset_states is not Metric.reset_states:
            self.reset_states()
        else:
            state.batch_set_value((w, np.zeros(w.shape.as_list())) for w in self.weights)

    def reset_states(self) -> None:
        self.reset_state()

    def merge_state(self, metrics: list["Metric"]) -> None:
        for other in metrics:
            for own, theirs in zip(self.weights, other.weights, strict=True):
                own.assign_add(theirs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        update = self.update_state(*args, **kwargs)
        if state.eager_outside_functions():
            result = self.result()
        else:
            with update.graph.control_dependencies([update]):
                result = self.result()
        if isinstance(result, Tensor):
            vars(result)["_metric_obj"] = self
        return result

    def get_config(self) -> dict[str, Any]:
        return {key: x for key, x in super().get_config().items() if key != "trainable"}


def _assign_sum(weight: Variable, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Replicas that each set a sum have changed it by their differences."""
    if state.replicas() > 1:
        return weight.assign_add(value - weight, *args, **kwargs)
    return type(weight).assign(weight, value, *args, **kwargs)


@metric
class Sum(Metric):
    _reduce = "sum"

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.total = self.add_weight("total", initializer="zeros")

    def _sums(self, values: Any, sample_weight: Any) -> list[Tensor]:
        with name_scope("metric", values=[values]):
            values, weights = cast(values, self.dtype), optional_tensor(sample_weight)
            return _core.keras_weighted_sum(values.graph, values, weights, self._reduce)

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        self.total.assign_add(self._sums(values, sample_weight)[0])

    def result(self) -> Tensor:
        return op("Identity", self.total)


@metric
class Mean(Sum):
    _reduce = "mean"

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.count = self.add_weight("count", initializer="zeros")

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        total, weight = self._sums(values, sample_weight)
        self.total.assign_add(total)
        self.count.assign_add(weight)

    def result(self) -> Tensor:
        return op("DivNoNan", self.total, self.count)


@metric
class MeanMetricWrapper(Mean):
    """The mean of what `fn(y_true, y_pred, **kwargs)` gives."""

    def __init__(self, fn: Any, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name, dtype)
        self._fn, self._fn_kwargs = get(fn), kwargs

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:  # type: ignore[override]
        pair = without_spare_axis(cast(y_true, self.dtype), cast(y_pred, self.dtype))
        values = self._fn(*pair, **self._fn_kwargs)
        if mask_of(values) is not None:
            sample_weight = masked_weights(sample_weight, mask_of(values))
        Mean.update_state(self, values, sample_weight)


def masked_weights(weights: Any, mask: Tensor | None) -> Any:
    if mask is None or weights is None:
        return mask if weights is None else weights
    kept = cast(mask, state.floatx())
    return _core.keras_weighted_loss(kept.graph, kept, convert_to_tensor(weights), None, "none")


@metric
class RootMeanSquaredError(MeanMetricWrapper):
    def __init__(self, name: str = "root_mean_squared_error", dtype: Any = None) -> None:
        super().__init__(
            lambda y_true, y_pred: op("SquaredDifference", y_pred, y_true), name, dtype
        )

    def result(self) -> Tensor:
        return op("Sqrt", super().result())


def _equality(y_true: Any, y_pred: Any) -> Tensor:
    y_true.shape.assert_is_compatible_with(y_pred.shape)
    return op("Equal", y_true, y_pred)


def _similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    return -losses.measure("cosine_similarity", y_true, y_pred, axis=axis)


def _define(class_name: str, name: str, function: Any = None, /, **options: Any) -> None:
    """Its arguments are the name and the type, then `options`."""
    settings = {"name": name, "dtype": None, **options}
    if class_name.startswith(("TopK", "SparseTopK")):
        settings = {**options, **settings}
    function = function or losses.get(name)
    metric(losses.wrapper_class(MeanMetricWrapper, class_name, function, **settings))


def _define_accuracy(class_name: str, name: str, **options: Any) -> None:
    _define(class_name, name, metric(measure_function(name, **options)), **options)


_define("Accuracy", "accuracy", _equality)
_define_accuracy("BinaryAccuracy", "binary_accuracy", threshold=0.5)
_define_accuracy("CategoricalAccuracy", "categorical_accuracy")
_define_accuracy("SparseCategoricalAccuracy", "sparse_categorical_accuracy")
_define_accuracy("TopKCategoricalAccuracy", "top_k_categorical_accuracy", k=5)
_define_accuracy("SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy", k=5)
_define("MeanSquaredError", "mean_squared_error")
_define("MeanAbsoluteError", "mean_absolute_error")
_define("MeanAbsolutePercentageError", "mean_absolute_percentage_error")
_define("MeanSquaredLogarithmicError", "mean_squared_logarithmic_error")
_define("LogCoshError", "logcosh")
_define("Hinge", "hinge")
_define("SquaredHinge", "squared_hinge")
_define("CategoricalHinge", "categorical_hinge")
_define("KLDivergence", "kullback_leibler_divergence")
_define("Poisson", "poisson")
_define("CosineSimilarity", "cosine_similarity", _similarity, axis=-1)
_define("BinaryCrossentropy", "binary_crossentropy", from_logits=False, label_smoothing=0)
_define(
    "CategoricalCrossentropy",
    "categorical_crossentropy",
    from_logits=False,
    label_smoothing=0,
    axis=-1,
)
_define(
    "SparseCategoricalCrossentropy",
    "sparse_categorical_crossentropy",
    from_logits=False,
    ignore_class=None,
    axis=-1,
)


class _Confusion(Metric):
    """Keeps the weight of some outcomes, at each threshold."""

    _kept: tuple[str, ...]
    top_k: int | None = None
    class_id: int | None = None

    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self._given_thresholds = thresholds
        if thresholds is None:
            thresholds = 0.5 if self.top_k is None else -1e10
        elif not all(-1e-6 <= level <= 1 + 1e-6 for level in np.ravel(thresholds)):
            raise ValueError(f"thresholds must be in [0, 1], not {thresholds}")
        self.thresholds = [float(level) for level in np.ravel(thresholds)]
        for kind in self._kept:
            label = kind if len(self._kept) > 1 else "accumulator"
            setattr(
                self, label, self.add_weight(label, [len(self.thresholds)], initializer="zeros")
            )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        y_true, y_pred = convert_to_tensor(y_true), convert_to_tensor(y_pred)
        options = optional_tensor(sample_weight), self.thresholds, self.top_k, self.class_id
        counts = _core.keras_confusion(y_pred.graph, y_true, y_pred, *options)
        for kind, weight in zip(self._kept, self.weights, strict=True):
            weight.assign_add(cast(counts[OUTCOMES.index(kind)], self.dtype))

    def result(self) -> Tensor:
        first, *other = map(convert_to_tensor, self.weights)
        found = op("DivNoNan", first, first + other[0]) if other else first
        return found[0] if len(self.thresholds) == 1 else found

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name, "thresholds": self._given_thresholds}


for _kind in OUTCOMES:
    metric(
        type(
            _kind.title().replace("_", ""),
            (_Confusion,),
            {"_kept": (_kind,), "__module__": __name__},
        )
    )


class _Share(_Confusion):
    def __init__(
        self,
        thresholds: Any = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.top_k, self.class_id = top_k, class_id
        super().__init__(thresholds, name, dtype)


@metric
class Precision(_Share):
    _kept = ("true_positives", "false_positives")


@metric
class Recall(_Share):
    _kept = ("true_positives", "false_negatives")


@metric
class AUC(_Confusion):
    _kept = ("true_positives", "true_negatives", "false_positives", "false_negatives")

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Any = None,
        from_logits: bool = False,
    ) -> None:
        if multi_label or label_weights is not None:
            raise NotImplementedError("AUC does not support multi_label or label_weights")
        self.curve, self.summation_method = curve.upper(), summation_method.lower()
        if self.curve not in ("ROC", "PR") or self.summation_method not in _SUMMATIONS:
            raise ValueError(f"there is no curve {curve!r} with summation {summation_method!r}")
        if thresholds is None and num_thresholds < 2:
            raise ValueError(f"num_thresholds must be at least 2, not {num_thresholds}")
        inner = np.linspace(0, 1, num_thresholds)[1:-1] if thresholds is None else thresholds
        super().__init__([-1e-7, *sorted(inner), 1 + 1e-7], name, dtype)
        self._given_thresholds, self.from_logits = thresholds, from_logits
        self.num_thresholds = len(self.thresholds)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        y_pred = op("Sigmoid", y_pred) if self.from_logits else y_pred
        _Confusion.update_state(self, y_true, y_pred, sample_weight)

    def result(self) -> Tensor:
        counts = [convert_to_tensor(getattr(self, kind)) for kind in OUTCOMES]
        summation = _SUMMATIONS[self.summation_method]
        return _core.keras_curve_area(counts[0].graph, counts, self.curve == "ROC", summation)


# C++'s Summation.
_SUMMATIONS = {"interpolation": 1, "minoring": 2, "majoring": 3}
