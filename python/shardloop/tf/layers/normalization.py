"""Batch normalisation, and the calls into C++ that Keras's and contrib's normalisations share."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Operation, Tensor, TensorShape, convert_to_tensor, op
from shardloop.tf.framework.initializers import Ones
from shardloop.tf.framework.variables import VariableAggregation, VariableSynchronization
from shardloop.tf.layers.arguments import as_training, as_weight
from shardloop.tf.layers.base import InputSpec, Layer
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.moments import moments
from shardloop.tf.train.moving_averages import move_average

ONES = Ones()


def normalize_batch(
    x: Tensor,
    weights: Sequence[Any],
    training: bool | Tensor,
    axes: Any,
    momentum: Any,
    epsilon: float,
    fused: bool,
    average_replicas: bool = False,
) -> tuple[Tensor, list[Operation]]:
    """The result and the updates. `weights` are the mean, the variance, gamma and beta."""
    mean, variance, gamma, beta = map(as_weight, weights)
    flag = training if isinstance(training, Tensor) else None
    momentum = convert_to_tensor(momentum, name="momentum", dtype_hint="float64")
    options = axes, momentum, float(epsilon), bool(fused), average_replicas
    scope = _core.name_prefix(x.graph)
    (y,), updates = _core.batch_norm(
        x.graph, x, mean, variance, flag, training is True, gamma, beta, *options, scope
    )
    return y, updates


def normalize_layer(x: Tensor, affine: Iterable[Any], axes: list[int], epsilon: float) -> Tensor:
    """`affine` holds gamma and beta, in shapes that broadcast."""
    gamma, beta = map(as_weight, affine)
    scope = _core.name_prefix(x.graph)
    return _core.layer_norm(x.graph, x, gamma, beta, axes, float(epsilon), scope)


@export(v1=["layers.BatchNormalization"])
class BatchNormalization(Layer):
    """In training, its updates of the moving averages join the UPDATE_OPS.

    Where it is fused, the moving variance follows the unbiased estimate, and elsewhere the biased.
    """

    _averages_replicas = False

    def __init__(
        self,
        axis: Any = -1,
        momentum: Any = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = ZEROS,
        gamma_initializer: Any = ONES,
        moving_mean_initializer: Any = ZEROS,
        moving_variance_initializer: Any = ONES,
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        renorm: bool = False,
        renorm_clipping: Any = None,
        renorm_momentum: float = 0.99,
        fused: bool | None = None,
        trainable: bool = True,
        virtual_batch_size: int | None = None,
        adjustment: Any = None,
        name: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(trainable, name, **kwargs)
        if renorm or virtual_batch_size is not None or adjustment is not None:
            raise NotImplementedError(
                "batch normalisation does not support renorm, virtual_batch_size or adjustment"
            )
        self.axis = list(axis) if isinstance(axis, (list, tuple)) else operator.index(axis)
        self.momentum, self.epsilon, self.center, self.scale = momentum, epsilon, center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer, self.gamma_regularizer = beta_regularizer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint
        self.moving_mean_initializer = moving_mean_initializer
        self.moving_variance_initializer = moving_variance_initializer
        self.fused = fused is None or fused

    def build(self, input_shape: Any) -> None:
        shape = TensorShape(input_shape)
        rank, axes = shape.rank or 0, self._axes_in(shape, self.axis)
        sizes = {axis: self._known_size(shape, axis) for axis in axes}
        self.axis, self.input_spec = axes, InputSpec(ndim=rank, axes=sizes)
        fusable = rank in (4, 5) and axes in ([1], [rank - 1]) and self.dtype != "float64"
        self.fused = self.fused and fusable

        kept = [sizes.get(axis, 1) for axis in range(rank) if len(axes) > 1 or axis in sizes]
        dtype = "float32" if self.dtype == "bfloat16" else self.dtype
        self.gamma = self._add_configured("gamma", kept, dtype) if self.scale else None
        self.beta = self._add_configured("beta", kept, dtype) if self.center else None
        self.moving_mean = self._add_average("moving_mean", kept, dtype)
        self.moving_variance = self._add_average("moving_variance", kept, dtype)
        self.built = True

    def _add_average(self, name: str, shape: Any, dtype: Any) -> Any:
        return self.add_weight(
            name,
            shape,
            dtype,
            getattr(self, f"{name}_initializer"),
            synchronization=VariableSynchronization.ON_READ,
            aggregation=VariableAggregation.MEAN,
        )

    def call(self, inputs: Any, training: Any = False) -> Any:
        x, training = convert_to_tensor(inputs), as_training(training)
        overridden = type(self)._moments is not BatchNormalization._moments
        if overridden and not self.fused and training is not False:
            return self._with_own_moments(x, training)
        return self._normalized(x, self.moving_mean, self.moving_variance, training)

    def _moments(self, inputs: Any, reduction_axes: Any, keep_dims: bool, mask: Any = None) -> Any:
        """Subclasses override this, to share the statistics among replicas."""
        if mask is not None:
            raise NotImplementedError("batch normalisation does not support a mask")
        return moments(inputs, reduction_axes, keepdims=keep_dims)

    def _with_own_moments(self, x: Tensor, training: bool | Tensor) -> Any:
        axes = self._axes_in(x.shape, self.axis)
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        wide = cast(x, self.moving_mean.dtype.base_dtype)
        found, used = self._moments(wide, others, keep_dims=len(axes) > 1), []
        for average, value in zip((self.moving_mean, self.moving_variance), found, strict=True):
            used.append(value if training is True else op("SelectV2", training, value, average))
            self.add_update([move_average(average, used[-1], self.momentum).op])
        return self._normalized(x, used[0], used[1], False)

    def _normalized(self, x: Tensor, mean: Any, variance: Any, training: bool | Tensor) -> Any:
        weights = mean, variance, self.gamma, self.beta
        options = self.axis, self.momentum, self.epsilon, self.fused, self._averages_replicas
        y, updates = normalize_batch(x, weights, training, *options)
        self.add_update(updates)
        return y

    def compute_output_shape(self, input_shape: Any) -> TensorShape:
        return TensorShape(input_shape)


@export(v1=["layers.batch_normalization"])
def batch_normalization(
    inputs: Any,
    axis: Any = -1,
    momentum: Any = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    beta_initializer: Any = ZEROS,
    gamma_initializer: Any = ONES,
    moving_mean_initializer: Any = ZEROS,
    moving_variance_initializer: Any = ONES,
    beta_regularizer: Any = None,
    gamma_regularizer: Any = None,
    beta_constraint: Any = None,
    gamma_constraint: Any = None,
    training: Any = False,
    trainable: bool = True,
    name: Any = None,
    reuse: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_momentum: float = 0.99,
    fused: bool | None = None,
    virtual_batch_size: int | None = None,
    adjustment: Any = None,
) -> Any:
    settings = {k: v for k, v in locals().items() if k not in ("inputs", "training", "reuse")}
    layer = BatchNormalization(**settings, _scope=name, _reuse=reuse)
    return layer(inputs, training=training)
