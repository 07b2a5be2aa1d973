"""Initialisers. A call may give a dtype, as in TensorFlow 2, or leave it to the object."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import constant
from shardloop.tf.framework.dtypes import DType
from shardloop.tf.framework.graph import get_default_graph
from shardloop.tf.framework.partitions import PartitionInfo
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Tensor

# In the order of C++'s Fan and Distribution.
_MODES = ("fan_in", "fan_out", "fan_avg")
_DISTRIBUTIONS = {"uniform": 0, "untruncated_normal": 1, "truncated_normal": 2, "normal": 2}


def _spellings(name: str, *, v2: bool = False) -> Callable[[Any], Any]:
    """`tf.NAME_initializer`, which only some keep in TensorFlow 2, and `tf.initializers.NAME`."""
    old = f"{name}_initializer"
    return export(v1=[old, f"initializers.{name}"], v2=[old] * v2)


@export("python.ops.init_ops.Initializer")
class Initializer:
    """Adds the ops that compute a variable's first value."""

    dtype: Any = dtypes.float32

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        sizes = TensorShape(shape)
        sizes.assert_is_fully_defined()
        dtype = dtypes.held_dtype(dtype or self.dtype)
        drawn = dtypes.float32 if dtype is dtypes.float16 else dtype
        part = partition_info or PartitionInfo(sizes.as_list(), [0] * len(sizes))
        value = self._build_part(sizes.as_list(), drawn, part)
        return value if drawn is dtype else op("Cast", value, DstT=dtype)

    def _build_part(self, shape: list[int], dtype: DType, part: PartitionInfo) -> Tensor:
        """A subclass defines this if its values depend on the whole variable, or else `_build`."""
        return self._build(shape, dtype)

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(type(self)).parameters
        config = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return {**config, "dtype": dtypes.as_dtype(self.dtype).name} if "dtype" in names else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


def _floating(dtype: Any) -> DType:
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"Expected a floating point type, not {dtype}")
    return dtypes.as_dtype(dtype)


def _filled(shape: list[int], value: Any, dtype: DType, name: str) -> Tensor:
    return op("Fill", shape, np.full((), value, dtypes.array_dtype(dtype)), name=name)


@_spellings("zeros", v2=True)
@export("python.ops.init_ops.Zeros")
class Zeros(Initializer):
    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtypes.as_dtype(dtype)

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        return _filled(shape, b"" if dtype is dtypes.string else 0, dtype, "zeros")


@_spellings("ones", v2=True)
@export("python.ops.init_ops.Ones")
class Ones(Zeros):
    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        return _filled(shape, 1, dtype, "ones")


@_spellings("constant", v2=True)
@export("python.ops.init_ops.Constant")
class Constant(Initializer):
    def __init__(
        self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False
    ) -> None:
        if not (np.isscalar(value) or isinstance(value, (list, tuple, np.ndarray))):
            raise TypeError(f"the value must be a number, a list or a NumPy array, not {value!r}")
        self.value, self.dtype, self.verify_shape = value, dtypes.as_dtype(dtype), verify_shape

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        if np.isscalar(self.value) and not self.verify_shape:
            return op("Fill", shape, constant(self.value, dtype), name="Const")
        return constant(self.value, dtype, shape, verify_shape=self.verify_shape)


@_spellings("random_uniform")
@export("python.ops.init_ops.RandomUniform")
class RandomUniform(Initializer):
    def __init__(
        self, minval: Any = 0.0, maxval: Any = None, seed: Any = None, dtype: Any = dtypes.float32
    ) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed
        self.dtype = dtypes.as_dtype(dtype)

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        # TensorFlow takes the bounds in either order.
        low, high = sorted([float(self.minval), 1.0 if self.maxval is None else float(self.maxval)])
        return _core.initial_uniform(get_default_graph(), shape, dtype, low, high, self.seed)


@export(v2=["random_uniform_initializer"])
class RandomUniformV2(RandomUniform):
    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: Any = None) -> None:
        super().__init__(minval, maxval, seed)


@_spellings("random_normal")
@export("python.ops.init_ops.RandomNormal")
class RandomNormal(Initializer):
    _truncated: ClassVar[bool] = False

    def __init__(
        self, mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = dtypes.float32
    ) -> None:
        self.mean, self.stddev, self.seed, self.dtype = mean, stddev, seed, _floating(dtype)

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        draw = _core.initial_truncated_normal if self._truncated else _core.initial_normal
        mean, stddev = float(self.mean), float(self.stddev)
        return draw(get_default_graph(), shape, dtype, mean, stddev, self.seed)


@export(v2=["random_normal_initializer"])
class RandomNormalV2(RandomNormal):
    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: Any = None) -> None:
        super().__init__(mean, stddev, seed)


@_spellings("truncated_normal")
@export("python.ops.init_ops.TruncatedNormal")
class TruncatedNormal(RandomNormal):
    _truncated = True


@_spellings("variance_scaling")
@export("python.ops.init_ops.VarianceScaling")
class VarianceScaling(Initializer):
    """With mean 0, and a variance of `scale` over the number of inputs, outputs or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        self.scale, self.mode, self.distribution = scale, mode, distribution.lower()
        self.seed, self.dtype = seed, _floating(dtype)
        if scale <= 0:
            raise ValueError(f"scale must be positive, not {scale}")
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {_MODES}, not {mode!r}")
        if self.distribution not in _DISTRIBUTIONS:
            raise ValueError(f"distribution must be in {list(_DISTRIBUTIONS)}: {distribution!r}")

    def _build_part(self, shape: list[int], dtype: DType, part: PartitionInfo) -> Tensor:
        form = float(self.scale), _MODES.index(self.mode), _DISTRIBUTIONS[self.distribution]
        return _core.initial_scaled(
            get_default_graph(), shape, dtype, part.full_shape, *form, self.seed
        )


@export(v1=["uniform_unit_scaling_initializer", "initializers.uniform_unit_scaling"])
@export("python.ops.init_ops.UniformUnitScaling")
class UniformUnitScaling(Initializer):
    """With a variance of `factor` squared, over the product of all sizes but the last."""

    def __init__(self, factor: float = 1.0, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        self.factor, self.seed, self.dtype = factor, seed, _floating(dtype)

    def _build_part(self, shape: list[int], dtype: DType, part: PartitionInfo) -> Tensor:
        limit = self.factor * math.sqrt(3 / max(1, math.prod(part.full_shape[:-1])))
        return RandomUniform(-limit, limit, self.seed)(shape, dtype)


@_spellings("glorot_uniform")
@export("python.ops.init_ops.GlorotUniform")
class GlorotUniform(VarianceScaling):
    def __init__(self, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


@_spellings("glorot_normal")
@export("python.ops.init_ops.GlorotNormal")
class GlorotNormal(VarianceScaling):
    def __init__(self, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def _preset(name: str, scale: float, distribution: str) -> None:
    def make(seed: Any = None) -> VarianceScaling:
        return VarianceScaling(scale, "fan_in", distribution, seed)

    make.__name__ = make.__qualname__ = name
    export(f"python.ops.init_ops.{name}", v1=[f"initializers.{name}"])(make)


_preset("he_normal", 2.0, "truncated_normal")
_preset("he_uniform", 2.0, "uniform")
_preset("lecun_normal", 1.0, "truncated_normal")
_preset("lecun_uniform", 1.0, "uniform")


@export("contrib.layers.xavier_initializer", "contrib.layers.xavier_initializer_conv2d")
def xavier_initializer(
    uniform: bool = True, seed: Any = None, dtype: Any = dtypes.float32
) -> VarianceScaling:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


@export("contrib.layers.variance_scaling_initializer")
def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: Any = None,
    dtype: Any = dtypes.float32,
) -> VarianceScaling:
    if uniform:
        return VarianceScaling(factor, mode.lower(), "uniform", seed, dtype)
    # contrib makes up for the truncation with 1.3, where the exact factor is 1 / 0.7737.
    scale = factor * 1.3 * 0.8796256610342398**2
    return VarianceScaling(scale, mode.lower(), "truncated_normal", seed, dtype)


@export(v1=["initializers.identity"])
@export("python.ops.init_ops.Identity")
class Identity(Initializer):
    def __init__(self, gain: float = 1.0, dtype: Any = dtypes.float32) -> None:
        self.gain, self.dtype = gain, _floating(dtype)

    def _build_part(self, shape: list[int], dtype: DType, part: PartitionInfo) -> Tensor:
        graph = get_default_graph()
        whole = _core.initial_identity(graph, part.full_shape, dtype, float(self.gain))
        return whole if shape == part.full_shape else op("Slice", whole, part.var_offset, shape)


@_spellings("orthogonal")
@export("python.ops.init_ops.Orthogonal")
class Orthogonal(Initializer):
    def __init__(self, gain: float = 1.0, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        self.gain, self.seed, self.dtype = gain, seed, _floating(dtype)

    def _build(self, shape: list[int], dtype: DType) -> Tensor:
        graph = get_default_graph()
        return _core.initial_orthogonal(graph, shape, dtype, float(self.gain), self.seed)
