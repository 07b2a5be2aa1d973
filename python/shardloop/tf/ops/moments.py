"""Means and variances, and the functions of `tf.nn` that normalise."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, convert_to_tensor, name_scope, op
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices, axes_of, like, renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.reductions import reduce_prod, reduce_sum
from shardloop.tf.ops.windows import Layout


@export(v2=["nn.moments"])
def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: Any = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean is subtracted first, so a `shift` would gain nothing."""
    with name_scope(name, "moments", [x, axes]) as scope:
        x = convert_to_tensor(x, name="x")
        return _core.moments(x.graph, x, axes_of(x, axes), bool(keepdims), scope)


@export(v1=["nn.moments"])
def moments_v1(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: Any = None,
    keepdims: Any = None,
) -> tuple[Tensor, Tensor]:
    return moments(x, axes, shift, renamed("keepdims", keepdims, "keep_dims", keep_dims), name)


@export(v2=["nn.weighted_moments"])
def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: Any = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    with name_scope(name, "weighted_moments", [x, frequency_weights, axes]):
        x, weights = convert_to_tensor(x, name="x"), convert_to_tensor(frequency_weights)
        return _core.weighted_moments(x.graph, x, axes_of(x, axes), weights, bool(keepdims))


@export(v1=["nn.weighted_moments"])
def weighted_moments_v1(
    x: Any,
    axes: Any,
    frequency_weights: Any,
    name: str | None = None,
    keep_dims: Any = None,
    keepdims: Any = None,
) -> tuple[Tensor, Tensor]:
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    return weighted_moments(x, axes, frequency_weights, keepdims, name)


@export(v2=["nn.sufficient_statistics"])
def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: Any = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count, the sum and the sum of squares of `x - shift`, and the shift."""
    with name_scope(name, "sufficient_statistics", [x, shift]):
        x, axes = convert_to_tensor(x, name="x"), as_indices(sorted(set(axes)))
        sizes = op("GatherV2", shapes.shape(x), axes % shapes.rank(x), 0)
        if shift is not None:
            shift = like(shift, x, "shift")
            x = x - shift
        sums = reduce_sum(x, axes, keepdims, "mean_ss")
        squares = reduce_sum(op("Square", x), axes, keepdims, "var_ss")
        return cast(reduce_prod(sizes), x.dtype), sums, squares, shift


@export(v1=["nn.sufficient_statistics"])
def sufficient_statistics_v1(
    x: Any,
    axes: Any,
    shift: Any = None,
    keep_dims: Any = None,
    name: str | None = None,
    keepdims: Any = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    return sufficient_statistics(x, axes, shift, keepdims, name)


@export("nn.normalize_moments")
def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    with name_scope(name, "normalize", [counts, mean_ss, variance_ss, shift]):
        mean = op("RealDiv", mean_ss, counts, name="mean" if shift is None else "shifted_mean")
        variance = op("Sub", op("RealDiv", variance_ss, counts), mean * mean, name="variance")
        return mean if shift is None else op("AddV2", mean, shift, name="mean"), variance


@export("nn.batch_normalization")
def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "batchnorm", [x, mean, variance, scale, offset]) as scope:
        x = convert_to_tensor(x, name="x")
        mean = like(mean, x)
        offset, scale = (None if part is None else like(part, mean) for part in (offset, scale))
        variance, epsilon = like(variance, mean), like(variance_epsilon, mean)
        return _core.batch_normalization(x.graph, x, mean, variance, offset, scale, epsilon, scope)


@export(v2=["nn.batch_norm_with_global_normalization"])
def global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Tensor:
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


@export(v1=["nn.batch_norm_with_global_normalization"])
def global_normalization_v1(
    t: Any = None,
    m: Any = None,
    v: Any = None,
    beta: Any = None,
    gamma: Any = None,
    variance_epsilon: Any = None,
    scale_after_normalization: Any = None,
    name: str | None = None,
    input: Any = None,
    mean: Any = None,
    variance: Any = None,
) -> Tensor:
    return global_normalization(
        renamed("input", input, "t", t),
        renamed("mean", mean, "m", m),
        renamed("variance", variance, "v", v),
        *(beta, gamma, variance_epsilon, scale_after_normalization, name),
    )


@export(v1=["nn.fused_batch_norm"])
def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: Any = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, then the new running mean and variance."""
    if (mean is None or variance is None) and not (is_training and exponential_avg_factor == 1):
        raise ValueError("mean and variance are needed to infer, and for an exponential_avg_factor")
    y, mean, variance, *_ = add_op(
        "FusedBatchNormV3",
        x,
        scale,
        offset,
        [] if mean is None else mean,
        [] if variance is None else variance,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=Layout.of(data_format, 2).data_format,
        is_training=is_training,
        name=name,
    ).outputs
    return y, mean, variance


@export("math.l2_normalize", "linalg.l2_normalize", "nn.l2_normalize")
def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    with name_scope(name, "l2_normalize", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        axes = axes_of(x, renamed("axis", axis, "dim", dim))
        return _core.l2_normalize(x.graph, x, axes, like(epsilon, x), scope)


@export("nn.local_response_normalization", "nn.lrn")
def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    return op("LRN", input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, name=name)
