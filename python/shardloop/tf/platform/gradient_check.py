"""Compares a gradient with central differences."""

from typing import Any

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import convert_to_tensor
from shardloop.tf.framework.gradients import gradients
from shardloop.tf.ops.sources import placeholder


def _jacobians(
    x: Any, x_shape: Any, y: Any, y_shape: Any, start: Any, delta: float, feeds: Any
) -> tuple[Any, Any]:
    if start is None:
        start = np.random.random_sample(tuple(x_shape))
    start = np.array(start, x.dtype.as_numpy_dtype)
    if list(start.shape) != list(x_shape):
        raise ValueError(f"x_init_value has shape {start.shape}, not {x_shape}")
    seed = placeholder(y.dtype.base_dtype, y_shape)
    slope = convert_to_tensor(gradients(y, x, seed, unconnected_gradients="zero")[0])
    size = int(np.prod(tuple(y_shape)))
    exact, estimate = np.zeros((2, start.size, size), start.dtype)
    for column in range(size):
        unit = np.eye(1, size, column).reshape(tuple(y_shape))
        exact[:, column] = np.ravel(slope.eval({**feeds, x: start, seed: unit}))
    for row in range(start.size):
        step = delta * np.eye(1, start.size, row).reshape(start.shape)
        above, below = (y.eval({**feeds, x: start + sign * step}) for sign in (1, -1))
        estimate[row] = np.ravel(above - below) / (2 * delta)
    return exact, estimate


@export(v1=["test.compute_gradient"])
def compute_gradient(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Any = None,
    extra_feed_dict: Any = None,
) -> Any:
    """The Jacobian and its estimate, with a row for each element of `x`. A list gives a list."""
    for target in init_targets or ():
        target.run()
    feeds = extra_feed_dict or {}
    if not isinstance(x, list):
        return _jacobians(x, x_shape, y, y_shape, x_init_value, delta, feeds)
    starts = [None] * len(x) if x_init_value is None else x_init_value
    return [
        _jacobians(one, shape, y, y_shape, start, delta, feeds)
        for one, shape, start in zip(x, x_shape, starts, strict=True)
    ]


@export(v1=["test.compute_gradient_error"])
def compute_gradient_error(*args: Any, **kwargs: Any) -> Any:
    """Takes the arguments of `compute_gradient`, and gives the largest difference."""
    found = compute_gradient(*args, **kwargs)
    pairs = found if isinstance(found, list) else [found]
    return np.max([np.abs(exact - estimate).max(initial=0) for exact, estimate in pairs])
