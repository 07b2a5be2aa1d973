"""`tf.keras.initializers`: TensorFlow's own, with Keras's arguments and defaults."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import initializers as base
from shardloop.tf.keras.serialization import getter, keras_export


def _spelled(*aliases: str) -> Any:
    return keras_export("initializers", *aliases)


_spelled()(base.Initializer)
get = getter("initializers")


@_spelled("zeros")
class Zeros(base.Zeros):
    def __init__(self) -> None:
        super().__init__()


@_spelled("ones")
class Ones(base.Ones):
    def __init__(self) -> None:
        super().__init__()


@_spelled("constant")
class Constant(base.Constant):
    def __init__(self, value: Any = 0) -> None:
        super().__init__(value)


@export(v1=["keras.initializers.uniform"])
@_spelled("random_uniform")
class RandomUniform(base.RandomUniformV2):
    pass


@export(v1=["keras.initializers.normal"])
@_spelled("random_normal")
class RandomNormal(base.RandomNormalV2):
    pass


@_spelled("truncated_normal")
class TruncatedNormal(base.RandomNormalV2):
    _truncated = True


@_spelled("variance_scaling")
class VarianceScaling(base.VarianceScaling):
    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(scale, mode, distribution, seed)


@_spelled("orthogonal")
class Orthogonal(base.Orthogonal):
    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(gain, seed)


@_spelled("identity")
class Identity(base.Identity):
    def __init__(self, gain: float = 1.0) -> None:
        super().__init__(gain)


def _preset(family: str, kind: str, scale: float, mode: str) -> None:
    def init(self: Any, seed: int | None = None) -> None:
        distribution = "uniform" if kind == "uniform" else "truncated_normal"
        VarianceScaling.__init__(self, scale, mode, distribution, seed)

    name = family.title() + kind.title()
    preset = type(name, (VarianceScaling,), {"__init__": init, "__module__": __name__})
    _spelled(f"{family}_{kind}")(preset)


for _kind in ("uniform", "normal"):
    _preset("glorot", _kind, 1.0, "fan_avg")
    _preset("he", _kind, 2.0, "fan_in")
    _preset("lecun", _kind, 1.0, "fan_in")
