"""The layers that make one tensor of several."""

import functools
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, op
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.moments import l2_normalize
from shardloop.tf.ops.products import einsum

layer = keras_export("layers")


class _Merge(Layer):
    """Combines its inputs element by element. An input of lower rank gains axes after the first."""

    _op_type: str
    _count: int | None = None

    def _merged(self, inputs: list[Tensor]) -> Tensor:
        rank = max(x.shape.rank or 0 for x in inputs)
        spread = []
        for x in inputs:
            while 0 < (x.shape.rank or 0) < rank:
                x = op("ExpandDims", x, 1)
            spread.append(x)
        return functools.reduce(lambda a, b: op(self._op_type, a, b), spread)

    def call(self, inputs: Any) -> Tensor:
        listed = isinstance(inputs, (list, tuple)) and len(inputs) > 0
        if not listed or self._count not in (None, len(inputs)):
            raise ValueError(f"layer {self.name} takes a list of {self._count or 'some'} tensors")
        return self._merged([convert_to_tensor(x) for x in inputs])

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        masks = [m for m in mask or () if m is not None]
        return functools.reduce(lambda a, b: a & b, masks) if masks else None


@layer
class Add(_Merge):
    _op_type = "AddV2"


@layer
class Subtract(_Merge):
    _op_type, _count = "Sub", 2


@layer
class Multiply(_Merge):
    _op_type = "Mul"


@layer
class Maximum(_Merge):
    _op_type = "Maximum"


@layer
class Minimum(_Merge):
    _op_type = "Minimum"


@layer
class Average(_Merge):
    _op_type = "AddV2"

    def _merged(self, inputs: list[Tensor]) -> Tensor:
        return super()._merged(inputs) / len(inputs)


@layer
class Concatenate(_Merge):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def _merged(self, inputs: list[Tensor]) -> Tensor:
        return op("ConcatV2", *inputs, self.axis, name="concat") if inputs[1:] else inputs[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        if all(m is None for m in mask or ()):
            return None
        spread = []
        for x, own in zip(inputs, mask, strict=True):
            whole = cast(op("OnesLike", x), dtypes.bool)
            fewer = own is not None and len(own.shape) < len(x.shape)
            spread.append(whole if own is None else whole & (own[..., None] if fewer else own))
        return op("All", self._merged(spread), -1)


@layer
class Dot(_Merge):
    """Sums products along one axis of each input, for each example."""

    _count = 2

    def __init__(self, axes: Any, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axes, self.normalize = axes, normalize

    def _merged(self, inputs: list[Tensor]) -> Tensor:
        axes = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        terms, factors = [], []
        for x, given, letters in zip(inputs, axes, ("abcdefghijkl", "amnopqrstuvw"), strict=True):
            (axis,) = self._axes_in(x.shape, given)
            if axis == 0:
                raise ValueError(f"layer {self.name} cannot sum along the batch axis")
            terms.append(f"{letters[:axis]}z{letters[axis + 1 : len(x.shape)]}")
            factors.append(l2_normalize(x, axis) if self.normalize else x)
        kept = (terms[0] + terms[1][1:]).replace("z", "")
        product = einsum(f"{terms[0]},{terms[1]}->{kept}", *factors)
        return product if len(kept) > 1 else product[:, None]

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


def _function_form(kind: type[Layer]) -> None:
    def function(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return kind(*args, **kwargs)(inputs)

    function.__name__ = function.__qualname__ = kind.__name__.lower()
    export(f"keras.layers.{function.__name__}")(function)


for _kind in (Add, Subtract, Multiply, Maximum, Minimum, Average, Concatenate, Dot):
    _function_form(_kind)
