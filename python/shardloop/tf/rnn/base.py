"""What a cell is: a layer from an input and a state to an output and the next state."""

from __future__ import annotations

from typing import Any, NamedTuple

from shardloop.exports import export, mirror
from shardloop.tf.framework import (
    Dimension,
    DType,
    Tensor,
    TensorShape,
    convert_to_tensor,
    name_scope,
    nest,
)
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.variable_scopes import get_variable_scope, variable_scope
from shardloop.tf.layers.base import Layer
from shardloop.tf.ops import layout, shapes
from shardloop.tf.ops.constants import zeros

for _path in ("contrib.rnn", "python.ops.rnn_cell", "python.ops.rnn_cell_impl"):
    mirror(_path, "nn.rnn_cell")
mirror("contrib.rnn.python.ops.rnn_cell", "contrib.rnn", "nn.rnn_cell")
mirror("contrib.rnn.python.ops.core_rnn_cell", "contrib.rnn", "nn.rnn_cell")
mirror("python.ops.rnn", "nn")


@export(v1=["nn.rnn_cell.LSTMStateTuple"])
class LSTMStateTuple(NamedTuple):
    """The memory and the output."""

    c: Any
    h: Any

    @property
    def dtype(self) -> DType:
        if self.c.dtype != self.h.dtype:
            raise TypeError(f"this state has two types: {self.c.dtype} and {self.h.dtype}")
        dtype: DType = self.c.dtype
        return dtype


def batch_size_of(x: Tensor, axis: int = 0) -> Any:
    """A number, if it is known."""
    known = x.shape.sizes and x.shape.sizes[axis]
    return shapes.shape(x)[axis] if known is None else known


def zeros_of_size(leading: list[Any], size: Any, dtype: Any) -> Tensor:
    """`size` is one of a cell's: a number, a TensorShape, or a tensor for either."""
    parts = [*leading, *([size] if isinstance(size, Tensor) else TensorShape(size).as_list())]
    parts = [part.value if isinstance(part, Dimension) else part for part in parts]
    if any(part is None for part in parts):
        raise ValueError(f"a cell's zeros need sizes that are known, or tensors, not {parts}")
    if any(isinstance(part, Tensor) and part.shape.rank for part in parts):
        return zeros(layout.concat([shapes.reshape(part, [-1]) for part in parts], 0), dtype)
    return zeros(parts, dtype)


@export("python.ops.rnn_cell_impl.assert_like_rnncell")
def expect_cell(cell_name: str, cell: Any) -> None:
    lacks = [name for name in ("output_size", "state_size", "__call__") if not hasattr(cell, name)]
    if not hasattr(cell, "zero_state") and not hasattr(cell, "get_initial_state"):
        lacks.append("zero_state")
    if lacks:
        raise TypeError(f"{cell_name} is not an RNNCell: {cell!r} lacks {', '.join(lacks)}")


@export(v1=["nn.rnn_cell.RNNCell"])
class RNNCell(Layer):
    """A subclass defines `state_size`, `output_size` and `call`, which may use `get_variable`."""

    _is_tf_rnn_cell = True  # Keras gives such a cell a single state by itself, not in a list.
    _owns_all_in_scope = True

    @property
    def state_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define state_size")

    @property
    def output_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define output_size")

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        with name_scope(f"{type(self).__name__}ZeroState"):
            return nest.map_structure(
                lambda size: zeros_of_size([batch_size], size, dtype), self.state_size
            )

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        if inputs is not None:
            x = convert_to_tensor(inputs)
            batch_size, dtype = batch_size_of(x), x.dtype
        if batch_size is None or dtype is None:
            raise ValueError("an initial state needs `inputs`, or else `batch_size` and `dtype`")
        return self.zero_state(batch_size, dtype)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:
        def getter(getter: Any, *args: Any, **kwargs: Any) -> Any:
            weight = getter(*args, **kwargs)
            if self._owns_all_in_scope:
                self._adopt(weight if isinstance(weight, PartitionedVariable) else [weight])
            return weight

        outer = get_variable_scope() if scope is None else scope
        with variable_scope(outer, custom_getter=getter) as entered:
            return super().__call__(inputs, state, scope=None if scope is None else entered)

    def _adopt(self, weights: Any) -> None:
        """Lists among its own the weights that `add_weight` did not make."""
        for weight in weights:
            if not any(weight is other for other in self.weights):
                trains = getattr(weight, "trainable", False)
                (self._trainable_weights if trains else self._non_trainable_weights).append(weight)

    def _is_plain(self) -> bool:
        """Whether `_run` gives what calling it at each step would."""
        return False

    def _run(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        """The outputs for [batch, steps, features], zero where masked, and the last state."""
        raise NotImplementedError


def runs_whole(cell: Any) -> bool:
    """Whether a cell can take a sequence at once. A program's subclass may compute anything."""
    ours = isinstance(cell, RNNCell) and type(cell).__module__.startswith("shardloop.")
    return ours and cell._is_plain()


@export("contrib.rnn.LayerRNNCell", "python.ops.rnn_cell_impl.LayerRNNCell")
class LayerRNNCell(RNNCell):
    """A cell that makes its weights in `build`."""

    def __call__(
        self, inputs: Any, state: Any, scope: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return Layer.__call__(self, inputs, state, *args, scope=scope, **kwargs)
