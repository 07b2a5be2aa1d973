"""Making a training step from a loss. Each step is a tensor that gives the loss."""

import functools
from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, IndexedSlices, Tensor, convert_to_tensor, name_scope
from shardloop.tf.framework.control_flow import with_dependencies
from shardloop.tf.framework.graph import add_to_collection, get_collection
from shardloop.tf.framework.initializers import Constant
from shardloop.tf.framework.state import get_global_step, get_or_create_global_step
from shardloop.tf.framework.variable_scopes import get_variable, variable_scope
from shardloop.tf.ops import debugging, math, shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.clipping import clip_by_global_norm, clip_by_norm, global_norm
from shardloop.tf.ops.random import truncated_normal
from shardloop.tf.summary.graph_summaries import histogram, scalar
from shardloop.tf.train import optimizers
from shardloop.tf.train.optimizer import Optimizer

Pairs = list[tuple[Any, Any]]

_GLOBAL_STEP = object()
_OPTIMIZERS = {
    "Adagrad": optimizers.AdagradOptimizer,
    "Adam": optimizers.AdamOptimizer,
    "Ftrl": optimizers.FtrlOptimizer,
    "Momentum": functools.partial(optimizers.MomentumOptimizer, momentum=0.9),
    "RMSProp": optimizers.RMSPropOptimizer,
    "SGD": optimizers.GradientDescentOptimizer,
}
_SUMMARIES = ["learning_rate", "loss", "gradients", "gradient_norm", "global_gradient_norm"]
export("contrib.layers.OPTIMIZER_CLS_NAMES")(_OPTIMIZERS)
export("contrib.layers.OPTIMIZER_SUMMARIES")(_SUMMARIES)


def _spellings(name: str) -> tuple[str, str]:
    return f"contrib.training.{name}", f"contrib.slim.learning.{name}"


def _changed(pairs: Pairs, change: Callable[[Any, Any], Any]) -> Pairs:
    """Applies `change(gradient, variable)` to each gradient that there is."""
    return [(None if g is None else change(g, variable), variable) for g, variable in pairs]


def _rows(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, IndexedSlices) else gradient


@export(*_spellings("clip_gradient_norms"))
def clip_gradient_norms(gradients_to_variables: Pairs, max_norm: Any) -> Pairs:
    """Clips each gradient by itself."""
    return _changed(gradients_to_variables, lambda gradient, _: clip_by_norm(gradient, max_norm))


@export(*_spellings("multiply_gradients"))
def multiply_gradients(grads_and_vars: Pairs, gradient_multipliers: dict[Any, Any]) -> Pairs:
    """The multipliers' keys are variables or their names."""
    names = (key if isinstance(key, str) else key.name for key in gradient_multipliers)
    factors = {
        name.removesuffix(":0"): factor
        for name, factor in zip(names, gradient_multipliers.values(), strict=True)
    }

    def scaled(gradient: Any, variable: Any) -> Any:
        factor = factors.get(variable.op.name)
        return (
            gradient if factor is None else math.scalar_mul(cast(factor, gradient.dtype), gradient)
        )

    return _changed(grads_and_vars, scaled)


@export(*_spellings("add_gradients_summaries"))
def add_gradients_summaries(grads_and_vars: Pairs) -> list[Tensor]:
    made = []
    for gradient, variable in grads_and_vars:
        if gradient is not None:
            made.append(histogram(f"{variable.op.name}_gradient", _rows(gradient)))
            made.append(scalar(f"{variable.op.name}_gradient_norm", global_norm([gradient])))
    return made


def _after_updates(loss: Any, update_ops: Any) -> Any:
    updates = get_collection(GraphKeys.UPDATE_OPS) if update_ops is None else list(update_ops)
    return with_dependencies(updates, convert_to_tensor(loss))


@export("contrib.training.create_train_op")
def create_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = _GLOBAL_STEP,
    update_ops: Any = None,
    variables_to_train: Any = None,
    transform_grads_fn: Any = None,
    summarize_gradients: bool = False,
    gate_gradients: int = Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    check_numerics: bool = True,
) -> Any:
    step = get_or_create_global_step() if global_step is _GLOBAL_STEP else global_step
    loss = _after_updates(total_loss, update_ops)
    pairs = optimizer.compute_gradients(loss, variables_to_train)
    if transform_grads_fn:
        pairs = transform_grads_fn(pairs)
    if summarize_gradients:
        with name_scope("summarize_grads"):
            add_gradients_summaries(pairs)
    applied = optimizer.apply_gradients(pairs, global_step=step)
    with name_scope("train_op"):
        if check_numerics:
            loss = debugging.check_numerics(loss, "LossTensor is inf or nan")
        train_op = with_dependencies([applied], loss)
    add_to_collection(GraphKeys.TRAIN_OP, train_op)
    return train_op


@export("contrib.slim.learning.create_train_op")
def create_slim_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = _GLOBAL_STEP,
    update_ops: Any = None,
    variables_to_train: Any = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Any = None,
    check_numerics: bool = True,
) -> Any:
    def transform(pairs: Pairs) -> Pairs:
        pairs = multiply_gradients(pairs, gradient_multipliers or {})
        return clip_gradient_norms(pairs, clip_gradient_norm) if clip_gradient_norm > 0 else pairs

    return create_train_op(
        *(total_loss, optimizer, global_step, update_ops, variables_to_train, transform),
        summarize_gradients=summarize_gradients,
        check_numerics=check_numerics,
    )


def _rate(given: Any) -> Any:
    """A number becomes a variable, which a checkpoint keeps."""
    if isinstance(given, float) and given >= 0:
        return get_variable("learning_rate", [], initializer=Constant(given), trainable=False)
    if given is not None and not (isinstance(given, Tensor) and given.shape.rank == 0):
        raise ValueError(f"learning_rate must be a float from 0 up or a scalar, not {given!r}")
    return given


def _optimizer(given: Any, rate: Any) -> Optimizer:
    if isinstance(given, (str, type)) and rate is None:
        raise ValueError(f"optimizer {given!r} needs a learning_rate")
    made = _OPTIMIZERS.get(given) if isinstance(given, str) else given
    if callable(made):
        made = made() if rate is None else made(rate)
    if not isinstance(made, Optimizer):
        raise ValueError(
            f"optimizer must be one of {list(_OPTIMIZERS)}, an Optimizer, or what makes one, "
            f"not {given!r}"
        )
    return made


def _clipped(pairs: Pairs, clip: Any) -> Any:
    if callable(clip):
        return clip(pairs)
    if not isinstance(clip, float):
        raise ValueError(f"clip_gradients must be a float or a function, not {clip!r}")
    gradients, variables = zip(*pairs, strict=True)
    return list(zip(clip_by_global_norm(gradients, clip)[0], variables, strict=True))


def _summarize_each(pairs: Pairs, summaries: Any) -> None:
    for gradient, variable in pairs:
        tag = variable.name.replace(":", "_")
        if gradient is not None and "gradients" in summaries:
            histogram(f"gradients/{tag}", _rows(gradient))
        if gradient is not None and "gradient_norm" in summaries:
            scalar(f"gradient_norm/{tag}", global_norm([gradient]))


@export("contrib.layers.optimize_loss")
def optimize_loss(
    loss: Any,
    global_step: Any,
    learning_rate: Any,
    optimizer: Any,
    gradient_noise_scale: float | None = None,
    gradient_multipliers: Any = None,
    clip_gradients: Any = None,
    learning_rate_decay_fn: Any = None,
    update_ops: Any = None,
    variables: Any = None,
    name: Any = None,
    summaries: Any = None,
    colocate_gradients_with_ops: bool = False,
    increment_global_step: bool = True,
) -> Any:
    """Gradients get noise, are multiplied, and are then clipped by their global norm."""
    step = get_global_step() if global_step is None else global_step
    summaries = (
        ["loss", "learning_rate", "global_gradient_norm"] if summaries is None else summaries
    )
    if not set(summaries) <= set(_SUMMARIES):
        raise ValueError(f"summaries must be among {_SUMMARIES}, not {summaries}")

    def summarize_norm(tag: str, pairs: Pairs) -> None:
        if {"global_gradient_norm", "gradient_norm"} & set(summaries):
            scalar(f"global_norm/{tag}", global_norm([gradient for gradient, _ in pairs]))

    def noisy(gradient: Any, variable: Any) -> Any:
        noise = truncated_normal(shapes.shape(variable), 0, gradient_noise_scale, gradient.dtype)
        return convert_to_tensor(gradient) + noise

    with variable_scope(name, "OptimizeLoss", [loss]):
        loss, rate = _after_updates(loss, update_ops), _rate(learning_rate)
        loss.shape.assert_has_rank(0)
        if rate is not None and learning_rate_decay_fn is not None:
            if step is None:
                raise ValueError("learning_rate_decay_fn needs a global step")
            rate = learning_rate_decay_fn(rate, step)
            if "learning_rate" in summaries:
                scalar("learning_rate", rate)
        optimizer = _optimizer(optimizer, rate)
        pairs = optimizer.compute_gradients(loss, variables)
        if gradient_noise_scale is not None:
            pairs = _changed(pairs, noisy)
        pairs = multiply_gradients(pairs, gradient_multipliers or {})
        summarize_norm("gradient_norm", pairs)
        if clip_gradients is not None:
            pairs = _clipped(pairs, clip_gradients)
        if "loss" in summaries:
            scalar("loss", loss)
        _summarize_each(pairs, summaries)
        if clip_gradients is not None:
            summarize_norm("clipped_gradient_norm", pairs)
        counted = step if increment_global_step else None
        return with_dependencies([optimizer.apply_gradients(pairs, counted, "train")], loss)
