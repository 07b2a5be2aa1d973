"""A recurrent layer and its mirror image."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import TensorShape, convert_to_tensor, nest
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.layers import steps
from shardloop.tf.keras.layers.recurrent import RNN, split_arguments
from shardloop.tf.keras.serialization import deserialize, serialize
from shardloop.tf.ops import layout

_MERGES: dict[str | None, Callable[..., Any]] = {
    "concat": lambda a, b: layout.concat([a, b], -1),
    "sum": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "ave": lambda a, b: (a + b) / 2,
    None: lambda a, b: [a, b],
}


def _copy_of(layer: Any, **changes: Any) -> Any:
    """A new layer with the same settings. A program's own cells and functions have no names."""
    config = layer.get_config()
    for key in config:
        value = getattr(layer, key, None)
        if key == "cell" and isinstance(value, Layer):
            config[key] = _copy_of(value)
        elif key == "cells":
            config[key] = [_copy_of(cell) for cell in layer.cells]
        elif callable(value):
            config[key] = value
    return type(layer).from_config(config | changes)


@export("keras.layers.Bidirectional")
class Bidirectional(Layer):
    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Any = None,
        **kwargs: Any,
    ) -> None:
        layer, backward_layer = (
            deserialize("layers", x) if isinstance(x, dict) else x for x in (layer, backward_layer)
        )
        for given in (layer, backward_layer or layer):
            if not isinstance(given, Layer) or not hasattr(given, "go_backwards"):
                raise ValueError(f"Bidirectional takes a recurrent layer, not {given!r}")
        if merge_mode not in _MERGES:
            raise ValueError(f"`merge_mode` must be one of {list(_MERGES)}, not {merge_mode!r}")
        constant_count = kwargs.pop("num_constants", 0)
        super().__init__(weights=weights, **kwargs)
        self.forward_layer = _copy_of(layer)
        self.backward_layer = backward_layer or _copy_of(layer, go_backwards=not layer.go_backwards)
        if self.forward_layer.go_backwards == self.backward_layer.go_backwards:
            raise ValueError("the two layers must differ in `go_backwards`")
        for setting in ("stateful", "return_sequences", "return_state"):
            if getattr(self.backward_layer, setting) != getattr(layer, setting):
                raise ValueError(f"the two layers must agree in `{setting}`")
        backward_config = serialize(backward_layer)
        for prefix, part in zip(("forward_", "backward_"), self._parts(), strict=True):
            part._name = prefix + part.name
            part.zero_output_for_mask = layer.return_sequences
        self._originals = SimpleNamespace(layer=layer, backward=backward_config)
        self.merge_mode = merge_mode
        self.stateful = layer.stateful
        self.return_sequences = layer.return_sequences
        self.return_state = layer.return_state
        self.supports_masking = True
        self._num_constants = constant_count

    @property
    def layer(self) -> Any:
        """The layer that was copied. Its own weights are never made."""
        return self._originals.layer

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"backward_layer": self._originals.backward}
        return {key: value for key, value in config.items() if key != "weights"}

    def _parts(self) -> tuple[Any, Any]:
        return self.forward_layer, self.backward_layer

    def build(self, input_shape: Any) -> None:
        for part in self._parts():
            steps.build_part(part, input_shape)
        self.built = True

    def reset_states(self, states: Any = None) -> None:
        for part, own in zip(self._parts(), self._halves(states), strict=True):
            part.reset_states(own)

    @staticmethod
    def _halves(states: Any) -> tuple[Any, Any]:
        if states is None:
            return None, None
        if not isinstance(states, (list, tuple)) or len(states) % 2:
            raise ValueError("give a list of the forward layer's states, then the backward one's")
        return states[: len(states) // 2], states[len(states) // 2 :]

    def compute_output_shape(self, input_shape: Any) -> Any:
        first, second = (nest.flatten(p.compute_output_shape(input_shape)) for p in self._parts())
        outputs = [first[0]] if self.merge_mode else [first[0], second[0]]
        if self.merge_mode == "concat":
            *front, units = first[0].as_list()
            outputs = [TensorShape([*front, units + second[0].as_list()[-1]])]
        outputs += first[1:] + second[1:]
        return outputs if len(outputs) > 1 else outputs[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        kept = nest.flatten(mask)[0] if self.return_sequences else None
        masks = [kept] if self.merge_mode else [kept, kept]
        if self.return_state:
            masks += [None] * (2 * len(self.forward_layer.states))
        return masks if len(masks) > 1 else kept

    def _fits_one_kernel(self, training: Any) -> bool:
        """Whether calling the two layers would do no more than run their cells on the inputs."""
        may_drop = training is not None and training is not False
        return not self.forward_layer.go_backwards and all(
            type(part).call is RNN.call
            and part._has_known_cell()
            and part.dtype in (None, self.dtype)
            and part.cell.units == self.forward_layer.cell.units
            and not (part.time_major or part.stateful or part.activity_regularizer)
            and not ((part.cell.dropout or part.cell.recurrent_dropout) and may_drop)
            for part in self._parts()
        )

    def _run_together(self, inputs: Any, mask: Any, states: tuple[Any, Any]) -> Any:
        x = convert_to_tensor(inputs)
        start = [
            convert_to_tensor(state)
            for part, own in zip(self._parts(), states, strict=True)
            for state in part._starting_states(x, own)
        ]
        cells = [part.cell._described(x, [], []) for part in self._parts()]
        sequence, output, last = steps.run_cells(
            x, cells, start, steps.step_mask(mask, False), self.return_sequences, False
        )
        joined = sequence if self.return_sequences else output
        if self.merge_mode == "concat":
            return joined, last
        return _MERGES[self.merge_mode](*layout.split(joined, 2, -1)), last

    def _run_apart(self, inputs: Any, states: tuple[Any, Any], **arguments: Any) -> Any:
        outputs: list[Any] = []
        last: list[Any] = []
        for part, own in zip(self._parts(), states, strict=True):
            given = arguments | {"initial_state": own}
            taken = {k: v for k, v in given.items() if v is not None and steps.accepts(part, k)}
            result = part(inputs, **taken)
            outputs.append(result[0] if self.return_state else result)
            last += result[1:] if self.return_state else []
        if self.return_sequences:
            axis = 0 if getattr(self.forward_layer, "time_major", False) else 1
            outputs[1] = layout.reverse(outputs[1], [axis])
        return _MERGES[self.merge_mode](*outputs), last

    def call(
        self,
        inputs: Any,
        training: Any = None,
        mask: Any = None,
        initial_state: Any = None,
        constants: Any = None,
    ) -> Any:
        inputs, initial_state, constants = split_arguments(
            inputs, initial_state, constants, self._num_constants
        )
        states = self._halves(initial_state)
        if not constants and self._fits_one_kernel(training):
            output, last = self._run_together(inputs, mask, states)
        else:
            output, last = self._run_apart(
                inputs, states, training=training, mask=mask, constants=constants
            )
        if not self.return_state:
            return output
        return [output, *last] if self.merge_mode else [*output, *last]
