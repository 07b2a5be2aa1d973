"""Keras's normalisations."""

from typing import Any

from shardloop.tf.framework import Tensor, TensorShape, convert_to_tensor, op
from shardloop.tf.keras import state
from shardloop.tf.keras.layers.core import MaskKeeping
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.layers import normalization
from shardloop.tf.ops.moments import l2_normalize


@keras_export("layers")
class BatchNormalization(normalization.BatchNormalization, MaskKeeping):
    """Each replica normalises by its own rows, and the moving averages follow the replicas' mean.

    One that is not trainable uses the moving averages even in training, except in TensorFlow 1.
    """

    _averages_replicas = True

    def __init__(
        self,
        axis: Any = -1,
        momentum: Any = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        if synchronized:
            raise NotImplementedError("batch statistics cannot be synchronized among replicas")
        super().__init__(
            *(axis, momentum, epsilon, center, scale, beta_initializer, gamma_initializer),
            *(moving_mean_initializer, moving_variance_initializer),
            *(beta_regularizer, gamma_regularizer, beta_constraint, gamma_constraint),
            **kwargs,
        )

    def _add_average(self, name: str, shape: Any, dtype: Any) -> Any:
        initializer = getattr(self, f"{name}_initializer")
        return self.add_weight(name, shape, dtype, initializer, trainable=False)

    def call(self, inputs: Any, training: Any = None) -> Any:
        return super().call(
            inputs, training if self.trainable or not state.v2_behavior() else False
        )


@keras_export("layers")
class LayerNormalization(MaskKeeping):
    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon, self.center, self.scale = axis, epsilon, center, scale
        self.beta_initializer, self.gamma_initializer = beta_initializer, gamma_initializer
        self.beta_regularizer, self.gamma_regularizer = beta_regularizer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint

    def build(self, input_shape: Any) -> None:
        shape = TensorShape(input_shape)
        self.axis = self._axes_in(shape, self.axis)
        sizes = [self._known_size(shape, axis) for axis in self.axis]
        self._spread = [size if i in self.axis else 1 for i, size in enumerate(shape.as_list())]
        self.gamma = self._add_configured("gamma", sizes) if self.scale else None
        self.beta = self._add_configured("beta", sizes) if self.center else None

    def call(self, inputs: Any) -> Tensor:
        x = convert_to_tensor(inputs)
        last = self.axis == [len(self._spread) - 1]
        weights = self.gamma, self.beta
        affine = [w if w is None or last else op("Reshape", w, self._spread) for w in weights]
        return normalization.normalize_layer(x, affine, self.axis, self.epsilon)


@keras_export("layers")
class UnitNormalization(MaskKeeping):
    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Any) -> Tensor:
        return l2_normalize(inputs, self.axis)
