"""Recurrent cells: their weights and settings. `recurrent.h` has their mathematics."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    convert_to_tensor,
    get_default_graph,
    nest,
)
from shardloop.tf.keras import activations
from shardloop.tf.keras.activations import is_activation
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.layers.steps import (
    CellParts,
    accepts,
    as_cell,
    build_part,
    call_cell,
    initial_states,
    map_sizes,
    output_size,
    zero_states,
)
from shardloop.tf.keras.serialization import export_v1_layer
from shardloop.tf.ops import constants, layout, nn, shapes
from shardloop.tf.ops.casts import cast


def dropout_factor(like: Tensor, rate: float, training: Any) -> Tensor | None:
    """What dropout multiplies a tensor by; None if that is known to be 1."""
    if not 0 < rate < 1 or training is None or (isinstance(training, int) and not training):
        return None
    chance = rate if isinstance(training, int) else rate * cast(training, like.dtype)
    return nn.dropout(constants.ones_like(like), chance)


@export("keras.layers.AbstractRNNCell")
class AbstractRNNCell(Layer):
    """A base for a program's own cells, which define `state_size` and `call`."""

    state_size: Any

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        return zero_states(self.state_size, inputs, batch_size, dtype)


class _Factors:
    """A cell's dropout, which is the same at every step until it is reset."""

    def __init__(self) -> None:
        self.graph: Any = None
        self.found: dict[bool, list[Tensor]] = {}


class KnownCell(AbstractRNNCell):
    """What the built-in cells share. `settings` holds their constructors' arguments."""

    _gates = 1
    _kind = "simple"
    # Set from the constructor's arguments.
    units: int
    use_bias: bool
    activation: Any
    bias_initializer: Any

    def __init__(self, settings: dict[str, Any]) -> None:
        options = dict(settings["kwargs"])
        options.pop("enable_caching_device", None)
        implementation = options.pop("implementation", 2)
        super().__init__(**options)
        if settings["units"] < 1:
            raise ValueError(f"a cell cannot have {settings['units']} units")
        for key, value in settings.items():
            if key not in ("self", "kwargs", "__class__"):
                setattr(self, key, activations.get(value) if key.endswith("activation") else value)
        self.dropout = min(max(settings["dropout"], 0.0), 1.0)
        self.recurrent_dropout = min(max(settings["recurrent_dropout"], 0.0), 1.0)
        self.implementation = 1 if self.recurrent_dropout else implementation
        self.state_size = self.output_size = self.units
        self._factors = _Factors()

    def get_config(self) -> dict[str, Any]:
        gated = {"implementation": self.implementation} if self._gates > 1 else {}
        return super().get_config() | gated

    def _add_bias(self, width: int) -> Any:
        return self._add_configured("bias", (width,))

    def build(self, input_shape: Any) -> None:
        features = self._known_size(input_shape, -1)
        width = self._gates * self.units
        self.kernel = self._add_configured("kernel", (features, width))
        self.recurrent_kernel = self._add_configured("recurrent_kernel", (self.units, width))
        self.bias = self._add_bias(width) if self.use_bias else None
        self.built = True

    def reset_dropout_mask(self) -> None:
        self._factors.found.pop(False, None)

    def reset_recurrent_dropout_mask(self) -> None:
        self._factors.found.pop(True, None)

    def _dropout(self, recurrent: bool, like: Tensor, training: Any) -> list[Tensor]:
        """A factor for each gate, or none. In implementation 2 the gates share the first."""
        if self._factors.graph is not get_default_graph():
            self._factors.graph, self._factors.found = get_default_graph(), {}
        rate = self.recurrent_dropout if recurrent else self.dropout
        if (first := dropout_factor(like, rate, training)) is None:
            return []
        if recurrent not in self._factors.found:
            count = self._gates if self.implementation == 1 else 1
            rest = [dropout_factor(like, rate, training) for _ in range(count - 1)]
            self._factors.found[recurrent] = [first, *(f for f in rest if f is not None)]
        return self._factors.found[recurrent]

    def _prepared(self, x: Tensor, state: Tensor, training: Any) -> tuple[Tensor, CellParts]:
        """`x`, of one step or all, after any dropout that the gates share; and the cell for C++."""
        by_gate: list[Tensor] = []
        if self.dropout:
            sizes = shapes.shape(x)
            step = constants.zeros([sizes[0], sizes[-1]], x.dtype)
            by_gate = self._dropout(False, step, training)
        if len(by_gate) == 1:
            factor = by_gate[0]
            x, by_gate = x * (factor if x.shape.rank == 2 else shapes.expand_dims(factor, 1)), []
        return x, self._described(x, by_gate, self._dropout(True, state, training))

    def _described(
        self, x: Tensor, input_factors: list[Tensor], state_factors: list[Tensor]
    ) -> CellParts:
        def own(function: Any, *known: str) -> Any:
            return None if any(is_activation(function, name) for name in known) else function

        gate = getattr(self, "recurrent_activation", None)
        return CellParts(
            self._kind,
            cast(convert_to_tensor(self.kernel), x.dtype),
            cast(convert_to_tensor(self.recurrent_kernel), x.dtype),
            None if self.bias is None else cast(convert_to_tensor(self.bias), x.dtype),
            is_activation(gate, "hard_sigmoid"),
            own(self.activation, "tanh"),
            own(gate, "sigmoid", "hard_sigmoid"),
            input_factors,
            state_factors,
        )

    def call(self, inputs: Any, states: Any, training: Any = None) -> Any:
        before = [convert_to_tensor(state) for state in nest.flatten(states)]
        x, cell = self._prepared(convert_to_tensor(inputs), before[0], training)
        after = _core.step_cell(x.graph, x, cell, before)
        return after[0], after if nest.is_nested(states) else after[0]


@export("keras.layers.SimpleRNNCell")
class SimpleRNNCell(KnownCell):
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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())


@export(v2=["keras.layers.GRUCell"])
class GRUCell(KnownCell):
    _gates = 3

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        reset_after: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())
        self._kind = "gru" if reset_after else "gru_reset_before"

    def _add_bias(self, width: int) -> Any:
        return self._add_configured("bias", (2, width) if self._kind == "gru" else (width,))


@export(v2=["keras.layers.LSTMCell"])
class LSTMCell(KnownCell):
    _gates = 4
    _kind = "lstm"
    unit_forget_bias: bool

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())
        self.state_size = [units, units]

    def _add_bias(self, width: int) -> Any:
        def remembering(shape: Any, dtype: Any = None) -> Tensor:
            first, rest = (self.bias_initializer((n * self.units,), dtype=dtype) for n in (1, 2))
            return layout.concat([first, constants.ones_like(first), rest], 0)

        changes = {"initializer": remembering} if self.unit_forget_bias else {}
        return self._add_configured("bias", (width,), **changes)


export_v1_layer(GRUCell, recurrent_activation="hard_sigmoid", implementation=1, reset_after=False)
export_v1_layer(LSTMCell, recurrent_activation="hard_sigmoid", implementation=1)


@export("keras.layers.StackedRNNCells")
class StackedRNNCells(Layer):
    """Cells that act as one, each on the output of the one before."""

    def __init__(self, cells: Any, **kwargs: Any) -> None:
        if kwargs.pop("reverse_state_order", False):
            raise NotImplementedError("StackedRNNCells keeps its states in the order of its cells")
        super().__init__(**kwargs)
        self.cells = [as_cell(cell) for cell in cells]

    @property
    def state_size(self) -> tuple[Any, ...]:
        return tuple(cell.state_size for cell in self.cells)

    @property
    def output_size(self) -> Any:
        return output_size(self.cells[-1])

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        return tuple(initial_states(cell, inputs, batch_size, dtype) for cell in self.cells)

    def build(self, input_shape: Any) -> None:
        for cell in self.cells:
            build_part(cell, input_shape)
            input_shape = map_sizes(lambda size: TensorShape([None, *size]), output_size(cell))
        self.built = True

    def call(self, inputs: Any, states: Any, constants: Any = None, training: Any = None) -> Any:
        after = []
        by_cell = nest.pack_sequence_as(self.state_size, nest.flatten(states))
        for cell, own in zip(self.cells, by_cell, strict=True):
            given = constants if accepts(cell, "constants") else None
            inputs, new = call_cell(cell, inputs, nest.as_list(own), given, training)
            after += nest.flatten(new)
        return inputs, nest.pack_sequence_as(self.state_size, after)
