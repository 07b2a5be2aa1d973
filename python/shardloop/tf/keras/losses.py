"""`tf.keras.losses`. The mathematics is in `nn/keras_objectives.cpp`."""

import inspect
from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.tf.framework import Tensor, convert_to_tensor, name_scope, op
from shardloop.tf.framework.graph import graph_of
from shardloop.tf.keras import state
from shardloop.tf.keras.layer import mask_of
from shardloop.tf.keras.serialization import Configurable, getter, keras_export
from shardloop.tf.layers.base import snake_case
from shardloop.tf.ops.arguments import optional_tensor
from shardloop.tf.ops.casts import cast

Function = Callable[..., Tensor]
get = getter("losses")


def logits_or(y_pred: Any, from_logits: bool) -> tuple[Tensor, bool]:
    """The logits behind probabilities, if an activation noted them."""
    logits = getattr(y_pred, "_keras_logits", None)
    return (convert_to_tensor(y_pred), bool(from_logits)) if logits is None else (logits, True)


def without_spare_axis(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """Takes a last axis of size 1 from whichever has one axis more."""

    def fitted(x: Tensor, other: Tensor, sizes: tuple[int | None, ...]) -> Tensor:
        spare = x.shape.rank and x.shape.rank - 1 == other.shape.rank
        return (
            op("Squeeze", x, squeeze_dims=[-1]) if spare and x.shape.as_list()[-1] in sizes else x
        )

    y_true, y_pred = convert_to_tensor(y_true), convert_to_tensor(y_pred)
    return fitted(y_true, y_pred, (1, None)), fitted(y_pred, y_true, (1,))


def measure(
    kind: str,
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
    delta: float = 1.0,
    threshold: float = 0.5,
    k: int = 5,
    ignore_class: int | None = None,
) -> Tensor:
    graph = graph_of([y_pred, y_true])
    with graph.as_default():
        if kind.endswith("crossentropy"):
            y_pred, from_logits = logits_or(y_pred, from_logits)
        y_true, y_pred = convert_to_tensor(y_true), convert_to_tensor(y_pred)
        if ignore_class is not None:
            found, kept = _core.keras_sparse_losses_ignoring(
                graph, y_true, y_pred, from_logits, axis, ignore_class
            )
            vars(found)["_keras_mask"] = kept
            return found
        options = from_logits, float(label_smoothing), axis, float(delta), float(threshold), k
        found = _core.keras_measure(graph, kind, y_true, y_pred, *options)
        return cast(found, state.floatx()) if kind.endswith("accuracy") else found


def _signature(first: list[str], defaults: dict[str, Any]) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    later = [inspect.Parameter(name, kind, default=x) for name, x in defaults.items()]
    return inspect.Signature([inspect.Parameter(name, kind) for name in first] + later)


def measure_function(kind: str, **defaults: Any) -> Function:
    """The function of this name, which takes the options listed."""
    signature = _signature(["y_true", "y_pred"], defaults)

    def function(*args: Any, **kwargs: Any) -> Tensor:
        return measure(kind, **signature.bind(*args, **kwargs).arguments)

    function.__name__ = function.__qualname__ = kind
    function.__dict__["__signature__"] = signature
    return function


def wrapper_class(base: type, name: str, function: Function, /, **defaults: Any) -> type:
    """A subclass of `base` for `function`, whose constructor takes the arguments listed."""
    signature = _signature(["self"], defaults)

    def init(*args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self = bound.arguments.pop("self")
        base.__init__(self, function, **bound.arguments)  # type: ignore[misc]

    init.__dict__["__signature__"] = signature
    return type(name, (base,), {"__init__": init, "__module__": base.__module__})


@keras_export("losses")
class Reduction:
    AUTO = "auto"
    NONE = "none"
    SUM = "sum"
    SUM_OVER_BATCH_SIZE = "sum_over_batch_size"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return (cls.AUTO, cls.NONE, cls.SUM, cls.SUM_OVER_BATCH_SIZE)

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"a reduction must be one of {cls.all()}, not {key!r}")


@keras_export("losses")
class Loss(Configurable):
    """A subclass gives the loss of each example in `call`."""

    # Set by `compile`, which scales the loss for the replicas.
    _compiled = False

    def __init__(self, reduction: str = Reduction.AUTO, name: str | None = None) -> None:
        Reduction.validate(reduction)
        self.reduction, self.name = reduction, name

    def call(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `call`")

    @property
    def _is_mean(self) -> bool:
        return self.reduction in (Reduction.AUTO, Reduction.SUM_OVER_BATCH_SIZE)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        if self._is_mean and not self._compiled and state.replicas() > 1:
            raise ValueError(
                "outside `fit`, a replica's loss needs Reduction.SUM or Reduction.NONE, and then "
                "to be divided by the global batch size: see tf.nn.compute_average_loss"
            )
        with name_scope(snake_case(type(self).__name__), values=[y_pred, y_true]):
            losses = convert_to_tensor(self.call(y_true, y_pred))
            masks = [mask for mask in map(mask_of, (y_pred, losses)) if mask is not None]
            mask = masks[0] & masks[1] if len(masks) == 2 else next(iter(masks), None)
            reduce = "mean" if self._is_mean else self.reduction
            weights = optional_tensor(sample_weight)
            return _core.keras_weighted_loss(losses.graph, losses, weights, mask, reduce)


class LossFunctionWrapper(Loss):
    def __init__(
        self, fn: Function, reduction: str = Reduction.AUTO, name: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(reduction, name)
        self.fn, self._fn_kwargs = fn, kwargs

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return self.fn(*without_spare_axis(y_true, y_pred), **self._fn_kwargs)


def _define(class_name: str, kind: str, aliases: str = "", name: str = "", **options: Any) -> None:
    function = measure_function(kind, **options)
    for area in ("losses", "metrics"):
        if area == "losses" or kind not in ("huber", "cosine_similarity"):
            keras_export(area, *aliases.split())(function)
    if "axis" in options and "ignore_class" in options:
        del options["axis"]
    rest = {"reduction": Reduction.AUTO, "name": name or kind}
    keras_export("losses")(
        wrapper_class(LossFunctionWrapper, class_name, function, **options, **rest)
    )


_define("MeanSquaredError", "mean_squared_error", "mse MSE")
_define("MeanAbsoluteError", "mean_absolute_error", "mae MAE")
_define("MeanAbsolutePercentageError", "mean_absolute_percentage_error", "mape MAPE")
_define("MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", "msle MSLE")
_define("Huber", "huber", name="huber_loss", delta=1.0)
_define("LogCosh", "log_cosh", "logcosh")
_define("Hinge", "hinge")
_define("SquaredHinge", "squared_hinge")
_define("CategoricalHinge", "categorical_hinge")
_define("KLDivergence", "kl_divergence", "kld KLD kullback_leibler_divergence")
_define("Poisson", "poisson")
_define("CosineSimilarity", "cosine_similarity", axis=-1)
_SMOOTHED: dict[str, Any] = {"from_logits": False, "label_smoothing": 0.0, "axis": -1}
_define("BinaryCrossentropy", "binary_crossentropy", "bce BCE", **_SMOOTHED)
_define("CategoricalCrossentropy", "categorical_crossentropy", **_SMOOTHED)
_define(
    "SparseCategoricalCrossentropy",
    "sparse_categorical_crossentropy",
    from_logits=False,
    axis=-1,
    ignore_class=None,
)
