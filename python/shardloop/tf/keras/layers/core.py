"""Dense, Embedding, and the small layers that belong to no family."""

from typing import Any

from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, op
from shardloop.tf.keras import serialization, state
from shardloop.tf.keras.calls import signature_of
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.layers import core
from shardloop.tf.ops.casts import cast

layer = keras_export("layers")


class MaskKeeping(Layer):
    """A layer whose output has the mask of its input."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask


@layer
class Dense(core.Dense, MaskKeeping):
    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(units, activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint),
            **kwargs,
        )


@layer
class Embedding(Layer):
    """An id that is out of range fails the step. With `mask_zero`, id 0 is padding."""

    _autocast = False

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        activity_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        input_length: int | None = None,
        sparse: bool = False,
        **kwargs: Any,
    ) -> None:
        if input_dim <= 0 or output_dim <= 0:
            raise ValueError(f"an embedding's sizes must be positive: {input_dim}, {output_dim}")
        if sparse:
            raise NotImplementedError("an Embedding cannot give a SparseTensor")
        kwargs.setdefault("input_shape", (input_length,))
        kwargs["dtype"] = kwargs.get("dtype") or state.floatx()
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.input_dim, self.output_dim = int(input_dim), int(output_dim)
        self.mask_zero, self.input_length = mask_zero, input_length
        self.embeddings_initializer = embeddings_initializer
        self.embeddings_regularizer = embeddings_regularizer
        self.embeddings_constraint = embeddings_constraint

    def build(self, input_shape: Any = None) -> None:
        self.embeddings = self._add_configured("embeddings", [self.input_dim, self.output_dim])
        self.built = True

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        return op("NotEqual", inputs, 0) if self.mask_zero else None

    def call(self, inputs: Any) -> Tensor:
        ids = convert_to_tensor(inputs)
        if ids.dtype not in (dtypes.int32, dtypes.int64):
            ids = cast(ids, dtypes.int32)
        return op("ResourceGather", self.embeddings, ids, name="embedding_lookup")


@layer
class Masking(Layer):
    """Masks, and zeroes, each step whose features all equal `mask_value`."""

    def __init__(self, mask_value: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor:
        return op("Any", op("NotEqual", inputs, self.mask_value), -1)

    def call(self, inputs: Any) -> Tensor:
        return inputs * cast(self.compute_mask(inputs), inputs.dtype)[..., None]


@layer
class Lambda(MaskKeeping):
    """Calls `function`. Its result has no mask unless `mask` is one, or computes one."""

    def __init__(
        self,
        function: Any,
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function = serialization.deserialize("backend", function)
        self.mask, self.arguments = mask, arguments or {}

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        names = signature_of(self.function).names
        extra = {key: x for key, x in (("mask", mask), ("training", training)) if key in names}
        return self.function(inputs, **self.arguments, **extra)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "function": self.function, "output_shape": None}


@layer
class ActivityRegularization(MaskKeeping):
    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        kwargs["activity_regularizer"] = {"class_name": "L1L2", "config": {"l1": l1, "l2": l2}}
        super().__init__(**kwargs)
        self.l1, self.l2 = l1, l2


@keras_export("layers", "experimental.preprocessing.Rescaling")
class Rescaling(Layer):
    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = scale, offset

    def call(self, inputs: Any) -> Tensor:
        return cast(inputs, self.dtype or state.floatx()) * self.scale + self.offset
