"""The built-in cells: their weights and states. `nn/joined_cells.h` has their mathematics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, as_dtype, convert_to_tensor
from shardloop.tf.framework.initializers import Constant
from shardloop.tf.framework.partitions import fixed_size_partitioner
from shardloop.tf.keras import activations
from shardloop.tf.layers.base import InputSpec
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.ops import layout, math
from shardloop.tf.ops.arguments import optional_tensor
from shardloop.tf.rnn.base import LayerRNNCell, LSTMStateTuple


class _Parts(NamedTuple):
    """C++'s JoinedCell."""

    kind: str
    kernels: Sequence[Tensor]
    biases: Sequence[Tensor]
    activation: Any
    forget_bias: float = 0.0
    peepholes: Sequence[Tensor] = ()
    memory_clip: float | None = None
    projection: Tensor | None = None
    projection_clip: float | None = None
    norms: Sequence[Tensor] = ()
    candidate_dropout: Tensor | None = None
    seed: int | None = None


def _read(*weights: Any) -> list[Tensor]:
    return [convert_to_tensor(weight) for weight in weights if weight is not None]


class _KnownCell(LayerRNNCell):
    """Programs' subclasses use the private attributes, so these have TensorFlow's names."""

    def __init__(self, num_units: Any, activation: Any, reuse: Any, **kwargs: Any) -> None:
        super().__init__(_reuse=reuse, **kwargs)
        self._num_units = int(num_units)
        if self._num_units < 1:
            raise ValueError(f"a cell cannot have {num_units} units")
        self._activation = activations.get(activation) if activation else math.tanh
        self.input_spec = InputSpec(ndim=2)

    @property
    def state_size(self) -> Any:
        return self._num_units

    @property
    def output_size(self) -> Any:
        return self._num_units

    def _features(self, input_shape: Any) -> int:
        if not as_dtype(self.dtype or "float32").is_floating:
            raise ValueError(f"cell {self.name} needs a floating type, not {self.dtype}")
        return self._known_size(input_shape, -1)

    def _add_kernel(self, name: str, input_shape: Any, gates: int, **settings: Any) -> Any:
        rows = self._features(input_shape) + self.output_size
        return self.add_weight(name, [rows, gates * self._num_units], **settings)

    def _add_bias(self, name: str, gates: int, initializer: Any = ZEROS) -> Any:
        return self.add_weight(name, [gates * self._num_units], initializer=initializer)

    def _parts(self, activation: Any) -> _Parts:
        raise NotImplementedError

    def _unpacked(self, state: Any) -> list[Tensor]:
        """The states in C++'s order."""
        return _read(state)

    def _packed(self, states: list[Tensor]) -> Any:
        return states[0]

    def call(self, inputs: Any, state: Any) -> Any:
        x = convert_to_tensor(inputs)
        cell = self._parts(None if self._has_tanh() else self._activation)
        after = _core.step_joined_cell(x.graph, x, cell, self._unpacked(state))
        return after[0], self._packed(after)

    def _has_tanh(self) -> bool:
        return activations.is_activation(self._activation, "tanh")

    def _is_plain(self) -> bool:
        return self._has_tanh()

    def _run(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        (outputs,), _, last = _core.run_joined_cell(
            x.graph, x, self._parts(None), self._unpacked(state), mask
        )
        return outputs, self._packed(last)


@export(v1=["nn.rnn_cell.BasicRNNCell"])
class BasicRNNCell(_KnownCell):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name=name, dtype=dtype, **kwargs)

    def build(self, input_shape: Any) -> None:
        self._kernel = self._add_kernel("kernel", input_shape, 1)
        self._bias = self._add_bias("bias", 1)
        self.built = True

    def _parts(self, activation: Any) -> _Parts:
        return _Parts("simple", _read(self._kernel), _read(self._bias), activation)


@export(v1=["nn.rnn_cell.GRUCell"])
class GRUCell(_KnownCell):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name=name, dtype=dtype, **kwargs)
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer

    def build(self, input_shape: Any) -> None:
        def add(scope: str, gates: int, bias: float) -> tuple[Any, Any]:
            start = self._kernel_initializer
            return (
                self._add_kernel(f"{scope}/kernel", input_shape, gates, initializer=start),
                self._add_bias(f"{scope}/bias", gates, self._bias_initializer or Constant(bias)),
            )

        self._gate_kernel, self._gate_bias = add("gates", 2, 1.0)
        self._candidate_kernel, self._candidate_bias = add("candidate", 1, 0.0)
        self.built = True

    def _parts(self, activation: Any) -> _Parts:
        kernels = _read(self._gate_kernel, self._candidate_kernel)
        biases = _read(self._gate_bias, self._candidate_bias)
        return _Parts("gru_reset_before", kernels, biases, activation)


class _CellWithMemory(_KnownCell):
    _state_is_tuple = True
    _num_proj: int | None = None

    @property
    def output_size(self) -> Any:
        return self._num_proj or self._num_units

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self._state_is_tuple else sum(sizes)

    def _unpacked(self, state: Any) -> list[Tensor]:
        if not self._state_is_tuple:
            state = layout.split(state, [self._num_units, self.output_size], 1)
        elif isinstance(state, Tensor):
            raise TypeError(f"the state of {self.name} is a pair (c, h), not {state!r}")
        memory, output = state
        return _read(output, memory)

    def _packed(self, states: list[Tensor]) -> Any:
        state = LSTMStateTuple(states[1], states[0])
        return state if self._state_is_tuple else layout.concat(list(state), 1)


@export(v1=["nn.rnn_cell.BasicLSTMCell"])
class BasicLSTMCell(_CellWithMemory):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name=name, dtype=dtype, **kwargs)
        self._forget_bias, self._state_is_tuple = float(forget_bias), state_is_tuple

    def build(self, input_shape: Any) -> None:
        self._kernel = self._add_kernel("kernel", input_shape, 4)
        self._bias = self._add_bias("bias", 4)
        self.built = True

    def _parts(self, activation: Any) -> _Parts:
        return _Parts("lstm", _read(self._kernel), _read(self._bias), activation, self._forget_bias)


def _in_shards(count: int | None) -> Any:
    return None if count is None else fixed_size_partitioner(count)


@export(v1=["nn.rnn_cell.LSTMCell"])
class LSTMCell(_CellWithMemory):
    """An LSTM that may have peepholes, clip its memory and project its output."""

    _peephole_order = "fio"

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, activation, reuse, name=name, dtype=dtype, **kwargs)
        self._forget_bias, self._state_is_tuple = float(forget_bias), state_is_tuple
        self._use_peepholes, self._initializer = use_peepholes, initializer
        self._cell_clip = None if cell_clip is None else float(cell_clip)
        self._proj_clip = None if proj_clip is None else float(proj_clip)
        self._num_proj = num_proj
        self._num_unit_shards, self._num_proj_shards = num_unit_shards, num_proj_shards

    def build(self, input_shape: Any) -> None:
        units, start = self._num_units, self._initializer
        shards = _in_shards(self._num_unit_shards)
        self._kernel = self._add_kernel(
            "kernel", input_shape, 4, initializer=start, partitioner=shards
        )
        self._bias = self._add_bias("bias", 4)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=start)
            for gate in (self._peephole_order if self._use_peepholes else "")
        }
        self._proj_kernel = None
        if self._num_proj:
            shards = _in_shards(self._num_proj_shards)
            self._proj_kernel = self.add_weight(
                "projection/kernel", [units, self._num_proj], initializer=start, partitioner=shards
            )
        self.built = True

    def _parts(self, activation: Any) -> _Parts:
        return _Parts(
            *("lstm", _read(self._kernel), _read(self._bias), activation, self._forget_bias),
            peepholes=_read(*map(self._peepholes.get, "ifo")),
            memory_clip=self._cell_clip,
            projection=optional_tensor(self._proj_kernel),
            projection_clip=self._proj_clip,
        )

    def _is_plain(self) -> bool:
        extras = self._use_peepholes or self._num_proj or self._cell_clip is not None
        return super()._is_plain() and not extras


@export("contrib.rnn.LSTMBlockCell")
class LSTMBlockCell(LSTMCell):
    _peephole_order = "ifo"

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: Any = "lstm_cell",
    ) -> None:
        clip = cell_clip if cell_clip is not None and cell_clip > 0 else None
        settings = {"forget_bias": forget_bias, "reuse": reuse, "name": name, "dtype": dtype}
        super().__init__(num_units, use_peephole, clip, **settings)


@export("contrib.rnn.LayerNormBasicLSTMCell")
class LayerNormBasicLSTMCell(_CellWithMemory):
    """Normalises each gate and the memory, and may drop parts of the candidate."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: Any = None,
        activation: Any = None,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: Any = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse)
        self._forget_bias, self._layer_norm = float(forget_bias), layer_norm
        self._norm_gain, self._norm_shift = norm_gain, norm_shift
        self._keep_prob, self._seed = dropout_keep_prob, dropout_prob_seed

    def build(self, input_shape: Any) -> None:
        self._kernel = self._add_kernel("kernel", input_shape, 4)
        self._bias = None if self._layer_norm else self._add_bias("bias", 4, None)
        normalized = ("input", "transform", "forget", "output", "state") if self._layer_norm else ()
        self._norms = [
            self._add_bias(f"{scope}/{name}", 1, Constant(start))
            for scope in normalized
            for name, start in (("gamma", self._norm_gain), ("beta", self._norm_shift))
        ]
        self.built = True

    def _parts(self, activation: Any) -> _Parts:
        keeps_all = isinstance(self._keep_prob, (int, float)) and self._keep_prob >= 1
        return _Parts(
            *("lstm", _read(self._kernel), _read(self._bias), activation, self._forget_bias),
            norms=_read(*self._norms),
            candidate_dropout=None if keeps_all else convert_to_tensor(1.0 - self._keep_prob),
            seed=self._seed,
        )

    def _is_plain(self) -> bool:
        return False


@export("contrib.rnn.NASCell")
class NASCell(_CellWithMemory):
    def __init__(
        self,
        num_units: int,
        num_proj: int | None = None,
        use_bias: bool = False,
        reuse: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_units, None, reuse, **kwargs)
        self._num_proj, self._use_bias = num_proj, use_bias

    def build(self, input_shape: Any) -> None:
        features, width = self._features(input_shape), 8 * self._num_units
        self.recurrent_kernel = self.add_weight("recurrent_kernel", [self.output_size, width])
        self.kernel = self.add_weight("kernel", [features, width])
        self.bias = self._add_bias("bias", 8) if self._use_bias else None
        self.projection_weights = None
        if self._num_proj:
            shape = [self._num_units, self._num_proj]
            self.projection_weights = self.add_weight("projection_weights", shape)
        self.built = True

    def call(self, inputs: Any, state: Any) -> Any:
        x, kernel, recurrent = _read(inputs, self.kernel, self.recurrent_kernel)
        bias, projection = optional_tensor(self.bias), optional_tensor(self.projection_weights)
        after = _core.step_searched_cell(
            x.graph, x, kernel, recurrent, bias, projection, self._unpacked(state)
        )
        return after[0], self._packed(after)

    def _is_plain(self) -> bool:
        return False
