"""Dropout and noise, which act only in training."""

from typing import Any

from shardloop.tf.framework import Tensor, op
from shardloop.tf.framework.control_flow import cond
from shardloop.tf.keras.layers.core import MaskKeeping
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.layers import core
from shardloop.tf.layers.arguments import as_training
from shardloop.tf.ops.random import random_normal

layer = keras_export("layers")


@layer
class Dropout(core.Dropout, MaskKeeping):
    def __init__(
        self, rate: Any, noise_shape: Any = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(rate, noise_shape, seed, **kwargs)


@layer
class SpatialDropout1D(Dropout):
    """Drops whole channels."""

    def __init__(self, rate: Any, seed: int | None = None, **kwargs: Any) -> None:
        kwargs.pop("noise_shape", None)
        super().__init__(rate, (None, 1, None), seed, **kwargs)


@layer
class SpatialDropout2D(Dropout):
    def __init__(
        self, rate: Any, data_format: Any = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        kwargs.pop("noise_shape", None)
        super().__init__(rate, None, seed, **kwargs)
        self.noise_shape = self._set_format(data_format, 2).arrange(None, [1, 1], None)


@layer
class GaussianNoise(MaskKeeping):
    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev, self.seed = stddev, seed

    def call(self, inputs: Any, training: Any = None) -> Any:
        def noisy() -> Tensor:
            shape = op("Shape", inputs)
            return inputs + random_normal(shape, 0.0, self.stddev, inputs.dtype, self.seed)

        training = as_training(training)
        if isinstance(training, Tensor):
            return cond(training, noisy, lambda: inputs)
        return noisy() if training else inputs
