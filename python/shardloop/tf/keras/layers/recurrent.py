"""Layers that run a cell along a sequence."""

from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    Variable,
    convert_to_tensor,
    init_scope,
    nest,
    op,
)
from shardloop.tf.keras.activations import is_activation
from shardloop.tf.keras.layer import Layer, is_shape
from shardloop.tf.keras.layers import steps
from shardloop.tf.keras.layers.cells import (
    GRUCell,
    KnownCell,
    LSTMCell,
    SimpleRNNCell,
    StackedRNNCells,
    dropout_factor,
)
from shardloop.tf.keras.serialization import export_v1_layer
from shardloop.tf.keras.state import set_all, tracked
from shardloop.tf.ops import reductions, shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.rnn.loops import swap_time


def split_arguments(
    inputs: Any, initial_state: Any, constants: Any, constant_count: int
) -> tuple[Any, Any, Any]:
    """A list of inputs also holds the initial states and then the constants."""
    if isinstance(inputs, list):
        end = len(inputs) - constant_count if len(inputs) > 1 else 1
        initial_state, constants = inputs[1:end] or initial_state, inputs[end:] or constants
        inputs = inputs[0]
    states, given = (x if x is None else nest.as_list(x) for x in (initial_state, constants))
    return inputs, states, given


def sequence_shapes(input_shape: Any) -> Any:
    """The shape of the sequence, or a structure of several, without those of any states."""

    if isinstance(input_shape, list) and not is_shape(input_shape):
        input_shape = input_shape[0]
    if is_shape(input_shape):
        return TensorShape(input_shape)
    if isinstance(input_shape, tuple) and not hasattr(input_shape, "_fields"):
        return tuple(map(sequence_shapes, input_shape))
    return input_shape


@export("keras.layers.RNN")
class RNN(Layer):
    """Runs any cell as a loop, and the built-in ones as a kernel. `unroll` changes nothing."""

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        time_major: bool = False,
        **kwargs: Any,
    ) -> None:
        zero_output_for_mask = kwargs.pop("zero_output_for_mask", False)
        constant_count = kwargs.pop("num_constants", 0)
        if "input_dim" in kwargs or "input_length" in kwargs:
            shape = (kwargs.pop("input_length", None), kwargs.pop("input_dim", None))
            kwargs.setdefault("input_shape", shape)
        super().__init__(**kwargs)
        is_list = isinstance(cell, (list, tuple))
        self.cell: Any = StackedRNNCells(cell) if is_list else steps.as_cell(cell)
        self.return_sequences = return_sequences
        self.return_state = return_state
        self.go_backwards = go_backwards
        self.stateful = stateful
        self.unroll = unroll
        self.time_major = time_major
        self.zero_output_for_mask = zero_output_for_mask
        self.supports_masking = True
        self._num_constants = constant_count
        # Out of the sight of tracking, since states are not among a layer's weights.
        self._kept = SimpleNamespace(states=None)

    @property
    def states(self) -> Any:
        sizes = nest.as_list(self.cell.state_size)
        return self._kept.states or nest.map_structure(lambda _: None, sizes)

    @states.setter
    def states(self, states: Any) -> None:
        self._kept.states = states

    def get_config(self) -> dict[str, Any]:
        unusual = {
            "zero_output_for_mask": self.zero_output_for_mask,
            "num_constants": self._num_constants,
            "time_major": self.time_major,
        }
        return super().get_config() | {key: value for key, value in unusual.items() if value}

    def _batch_and_steps(self, input_shape: Any) -> tuple[Any, Any]:
        first = nest.flatten(sequence_shapes(input_shape))[0].as_list()
        return (first[1], first[0]) if self.time_major else (first[0], first[1])

    def build(self, input_shape: Any) -> None:
        given = sequence_shapes(input_shape)
        for shape in nest.flatten(given):
            if (shape.rank or 0) < 3 or (isinstance(self.cell, KnownCell) and shape.rank > 3):
                raise ValueError(
                    f"{self.name} takes [batch, steps, features], but its input has shape {shape}"
                )
        batch, _ = self._batch_and_steps(given)
        steps.build_part(
            self.cell, nest.map_structure(lambda s: TensorShape([batch, *s.as_list()[2:]]), given)
        )
        if self.stateful and self._kept.states is None:
            if batch is None:
                raise ValueError(
                    f"{self.name} is stateful, so it must know its batch size: give the model's "
                    "first layer a `batch_input_shape`, or its Input a `batch_size`"
                )
            with init_scope():
                start = nest.as_list(steps.initial_states(self.cell, None, batch, self.dtype))
                self.states = nest.map_structure(
                    lambda x: tracked(Variable(x, trainable=False)), start
                )
        self.built = True

    def reset_states(self, states: Any = None) -> None:
        if not self.stateful:
            raise AttributeError(f"{self.name} is not stateful")
        if self._kept.states is None:
            raise ValueError(f"{self.name} has no states until it is built")
        kept = nest.flatten(self.states)
        zeros = [np.zeros(state.shape.as_list()) for state in kept]
        set_all(f"layer {self.name}", kept, zeros if states is None else nest.flatten(states))

    def get_initial_state(self, inputs: Any) -> list[Any]:
        first = convert_to_tensor(nest.flatten(inputs)[0])
        batch = shapes.shape(first)[1 if self.time_major else 0]
        return nest.as_list(steps.initial_states(self.cell, None, batch, first.dtype))

    def compute_output_shape(self, input_shape: Any) -> Any:
        batch, length = self._batch_and_steps(input_shape)
        front = [length, batch] if self.time_major else [batch, length]
        front = front if self.return_sequences else [batch]
        outputs = nest.flatten(
            steps.map_sizes(lambda size: TensorShape(front + size), steps.output_size(self.cell))
        )
        if self.return_state:
            outputs += nest.flatten(
                steps.map_sizes(lambda size: TensorShape([batch, *size]), self.cell.state_size)
            )
        return outputs if len(outputs) > 1 else outputs[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        kept = nest.flatten(mask)[0] if self.return_sequences else None
        return [kept, *(None for _ in self.states)] if self.return_state else kept

    def _starting_states(self, inputs: Any, given: Any) -> list[Any]:
        if given is not None and len(given) != len(self.states):
            raise ValueError(f"{self.name} has {len(self.states)} states, not {len(given)}")
        if not self.stateful:
            return self.get_initial_state(inputs) if given is None else list(given)
        dtype = nest.flatten(inputs)[0].dtype
        kept: list[Any] = nest.map_structure(
            lambda v: cast(convert_to_tensor(v), dtype), self.states
        )
        if given is None:
            return kept
        # The given states count only while the kept ones are as they were reset.
        used = [reductions.reduce_any(op("NotEqual", x, 0)) for x in nest.flatten(kept)]
        begun = reductions.reduce_any(used)
        return list(nest.map_structure(lambda a, b: op("SelectV2", begun, a, b), kept, given))

    def _has_known_cell(self) -> bool:
        return isinstance(self.cell, KnownCell) and type(self.cell).call is KnownCell.call

    def _drops_each_step_anew(self) -> bool:
        return False

    def _forget_dropout(self) -> None:
        for cell in getattr(self.cell, "cells", [self.cell]):
            if isinstance(cell, KnownCell):
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()

    def _run(self, x: Any, mask: Any, states: Any, constants: Any, training: Any) -> Any:
        """As `steps.run_steps`."""
        masking = (mask, bool(self.zero_output_for_mask), bool(self.go_backwards))
        if constants or not self._has_known_cell():

            def step(current: Any, before: Any) -> Any:
                return steps.call_cell(self.cell, current, before, constants, training)

            return steps.run_steps(step, x, tuple(states), *masking)
        start = [convert_to_tensor(state) for state in states]
        if self._drops_each_step_anew():
            factor = dropout_factor(x, self.cell.dropout, training)
            x, cell = x if factor is None else x * factor, self.cell._described(x, [], [])
        else:
            x, cell = self.cell._prepared(x, start[0], training)
        return steps.run_cells(x, [cell], start, *masking)

    def _keep(self, states: Any) -> None:
        if self.stateful:
            pairs = zip(nest.flatten(self.states), nest.flatten(states), strict=True)
            self.add_update([v.assign(cast(x, v.dtype.base_dtype)) for v, x in pairs])

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: Any = None,
        initial_state: Any = None,
        constants: Any = None,
    ) -> Any:
        inputs, initial_state, constants = split_arguments(
            inputs, initial_state, constants, self._num_constants
        )
        x: Tensor = nest.map_structure(convert_to_tensor, inputs)
        start = self._starting_states(x, initial_state)
        x = nest.map_structure(swap_time, x) if self.time_major else x
        self._forget_dropout()
        try:
            sequence, output, states = self._run(
                x, steps.step_mask(mask, self.time_major), start, constants, training
            )
        finally:
            self._forget_dropout()
        self._keep(states)
        if self.return_sequences:
            output = steps.as_keras_orders(sequence, self.go_backwards, self.time_major)
        if not self.return_state:
            return output
        return [*(output if isinstance(output, list) else [output]), *states]


class _CellLayer(RNN):
    """A layer that makes its own cell, and answers for that cell's settings."""

    _cell_class: ClassVar[type[Any]]
    _cell_name: ClassVar[str]

    def __init__(self, settings: dict[str, Any]) -> None:
        options = dict(settings["kwargs"])
        for key in _LAYER_SETTINGS & settings.keys():
            options[key] = settings[key]
        others = {"self", "kwargs", "__class__", *_LAYER_SETTINGS}
        for_cell = {key: value for key, value in settings.items() if key not in others}
        for_cell |= {key: options[key] for key in ("dtype", "trainable") if key in options}
        for key in {"implementation", "enable_caching_device"} & options.keys():
            for_cell[key] = options.pop(key)
        super().__init__(self._cell_class(**for_cell, name=self._cell_name), **options)

    def get_config(self) -> dict[str, Any]:
        gated = {"implementation": self.cell.implementation} if self.cell._gates > 1 else {}
        return super().get_config() | gated

    def _drops_each_step_anew(self) -> bool:
        """Keras does so where it could use cuDNN, and elsewhere repeats one choice."""
        cell = self.cell
        return bool(
            is_activation(cell.activation, "tanh")
            and is_activation(getattr(cell, "recurrent_activation", None), "sigmoid")
            and cell._kind in ("gru", "lstm")
            and cell.use_bias
            and not (cell.recurrent_dropout or self.unroll)
        )


_LAYER_SETTINGS = {
    "activity_regularizer",
    "return_sequences",
    "return_state",
    "go_backwards",
    "stateful",
    "unroll",
    "time_major",
}
_CELL_SETTINGS = (
    *("units", "activation", "recurrent_activation", "use_bias", "unit_forget_bias"),
    *("dropout", "recurrent_dropout", "implementation", "reset_after"),
    *(
        f"{weight}_{kind}"
        for weight in ("kernel", "recurrent", "bias")
        for kind in ("initializer", "regularizer", "constraint")
    ),
)


def _of_cell(setting: str) -> property:
    return property(lambda layer: getattr(layer.cell, setting))


for _setting in _CELL_SETTINGS:
    setattr(_CellLayer, _setting, _of_cell(_setting))


@export("keras.layers.SimpleRNN")
class SimpleRNN(_CellLayer):
    _cell_class = SimpleRNNCell
    _cell_name = "simple_rnn_cell"

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())


@export(v2=["keras.layers.GRU"])
class GRU(_CellLayer):
    _cell_class = GRUCell
    _cell_name = "gru_cell"

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        time_major: bool = False,
        reset_after: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())


@export(v2=["keras.layers.LSTM"])
class LSTM(_CellLayer):
    _cell_class = LSTMCell
    _cell_name = "lstm_cell"

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        time_major: bool = False,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())


export_v1_layer(GRU, recurrent_activation="hard_sigmoid", implementation=1, reset_after=False)
export_v1_layer(LSTM, recurrent_activation="hard_sigmoid", implementation=1)
