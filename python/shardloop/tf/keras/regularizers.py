"""`tf.keras.regularizers`."""

import math
from typing import Any

from shardloop.tf.framework import Tensor
from shardloop.tf.keras.serialization import deserialize, keras_export, publish_conversions
from shardloop.tf.losses import penalty

publish_conversions("regularizers")


@keras_export("regularizers")
class Regularizer:
    def __call__(self, x: Any) -> Any:
        return 0.0

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


@keras_export("regularizers")
class L1L2(Regularizer):
    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1, self.l2 = float(l1 or 0), float(l2 or 0)
        if not math.isfinite(self.l1 + self.l2):
            raise ValueError(f"a regulariser's scales must be finite, not {l1} and {l2}")

    def __call__(self, x: Any) -> Tensor:
        return penalty(x, self.l1, 2 * self.l2)

    def get_config(self) -> dict[str, float]:
        return {"l1": self.l1, "l2": self.l2}


def _keras_scale(given: float | None, old: dict[str, Any]) -> float:
    """TensorFlow 1 called the one argument `l`."""
    if set(old) - {"l"}:
        raise TypeError(f"Argument(s) not recognized: {old}")
    scale = old.get("l", given)
    return 0.01 if scale is None else scale


@keras_export("regularizers", "l1")
class L1(L1L2):
    def __init__(self, l1: float | None = 0.01, **kwargs: Any) -> None:
        super().__init__(l1=_keras_scale(l1, kwargs))

    def get_config(self) -> dict[str, float]:
        return {"l1": self.l1}


@keras_export("regularizers", "l2")
class L2(L1L2):
    def __init__(self, l2: float | None = 0.01, **kwargs: Any) -> None:
        super().__init__(l2=_keras_scale(l2, kwargs))

    def get_config(self) -> dict[str, float]:
        return {"l2": self.l2}


@keras_export("regularizers")
def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    return L1L2(l1, l2)


@keras_export("regularizers")
def get(identifier: Any) -> Any:
    found = deserialize("regularizers", identifier)
    if found is not None and not callable(found):
        raise ValueError(f"Could not interpret {identifier!r} as a regulariser")
    # This name is that of a function which makes the regulariser.
    return found() if identifier == "l1_l2" else found
