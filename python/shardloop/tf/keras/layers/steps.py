"""Keras's protocol for cells, whoever wrote them, and loops over nested structures."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, convert_to_tensor, nest
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.function import function
from shardloop.tf.keras.calls import signature_of
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.serialization import deserialize
from shardloop.tf.ops import layout, shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import zeros
from shardloop.tf.rnn.loops import swap_time

T = TypeVar("T")


class CellParts(NamedTuple):
    """C++'s Cell. An activation is None where it is the usual one."""

    kind: str
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None
    hard_gates: bool
    activation: Any
    gate_activation: Any
    input_dropout: list[Tensor]
    state_dropout: list[Tensor]


def as_cell(cell: Any) -> Any:
    cell = deserialize("layers", cell) if isinstance(cell, dict) else cell
    for member in ("call", "state_size"):
        if member not in dir(cell):
            raise ValueError(f"a cell needs `{member}`, which {cell!r} lacks")
    return cell


def accepts(layer: Any, argument: str) -> bool:
    return argument in signature_of(layer.call).names


def map_sizes(make: Callable[[list[Any]], Any], sizes: Any) -> Any:
    """Applies `make` to each size, which is a number or a TensorShape, as a list."""
    return nest.map_structure(lambda size: make(TensorShape(size).as_list()), sizes)


def output_size(cell: Any) -> Any:
    size = getattr(cell, "output_size", None)
    return nest.as_list(cell.state_size)[0] if size is None else size


def zero_states(sizes: Any, inputs: Any, batch_size: Any, dtype: Any) -> Any:
    if inputs is not None:
        batch_size, dtype = shapes.shape(inputs)[0], inputs.dtype
    if batch_size is None or dtype is None:
        raise ValueError("initial states need `inputs`, or else `batch_size` and `dtype`")
    return map_sizes(lambda size: zeros([batch_size, *size], dtype), sizes)


def initial_states(cell: Any, inputs: Any, batch_size: Any, dtype: Any) -> Any:
    if getattr(cell, "get_initial_state", None):
        return cell.get_initial_state(inputs=inputs, batch_size=batch_size, dtype=dtype)
    return zero_states(cell.state_size, inputs, batch_size, dtype)


def build_part(part: Any, input_shape: Any) -> None:
    """Builds a layer that another holds, with its weights named under it."""
    if isinstance(part, Layer) and not part.built:
        with part._name_scope():
            part.build(input_shape)
        part.built = True


def call_cell(cell: Any, inputs: Any, states: Any, constants: Any, training: Any) -> Any:
    arguments = {"training": training} if accepts(cell, "training") else {}
    if constants:
        if not accepts(cell, "constants"):
            raise ValueError(f"{cell!r} was given constants, but its `call` does not take them")
        arguments["constants"] = constants
    if getattr(cell, "_is_tf_rnn_cell", False) and len(states) == 1:
        states = states[0]
    return (cell if callable(cell) else cell.call)(inputs, states, **arguments)


def step_mask(mask: Any, time_major: bool) -> Tensor | None:
    """The first of Keras's masks, as bools of [batch, steps]."""
    mask = nest.flatten(mask)[0]
    if mask is None:
        return None
    live: Tensor = cast(convert_to_tensor(mask), "bool")
    live = shapes.squeeze(live, [2]) if live.shape.rank == 3 else live
    return swap_time(live) if time_major else live


def _traced(build: Callable[[], T]) -> T:
    """A loop whose body calls back into Python needs a graph, even in eager mode."""
    result: T = function(build)() if executing_eagerly() else build()
    return result


def run_cells(
    x: Tensor,
    cells: list[CellParts],
    states: list[Tensor],
    mask: Tensor | None,
    zero_output_for_mask: bool,
    backwards: bool,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """As `run_steps`, for a built-in cell, or two whose outputs are joined."""

    def build() -> list[list[Tensor]]:
        return _core.run_cells(
            x.graph, x, list(cells), states, mask, bool(zero_output_for_mask), bool(backwards)
        )

    calls_back = any(cell.activation or cell.gate_activation for cell in cells)
    (sequence,), (output,), last = _traced(build) if calls_back else build()
    return sequence, output, last


def run_steps(
    step: Callable[[Any, Any], Any],
    inputs: Any,
    states: Any,
    mask: Tensor | None,
    zero_output_for_mask: bool,
    backwards: bool,
) -> tuple[Any, Any, Any]:
    """The outputs at all steps, in the order of `inputs`; the last output; and the last states."""
    flat = [convert_to_tensor(x) for x in nest.flatten(inputs)]
    start = [convert_to_tensor(state) for state in nest.flatten(states)]
    structure: Any = None

    def flat_step(current: list[Tensor], before: list[Tensor]) -> list[Tensor]:
        nonlocal structure
        output, after = step(
            nest.pack_sequence_as(inputs, current), nest.pack_sequence_as(states, before)
        )
        if len(nest.flatten(after)) != len(start):
            raise ValueError(f"a cell with {len(start)} states gave {len(nest.flatten(after))}")
        structure = nest.map_structure(lambda _: 0, output)
        return [convert_to_tensor(value) for value in nest.flatten([output, after])]

    masking = (mask, bool(zero_output_for_mask), bool(backwards))
    sequences, outputs, last = _traced(
        lambda: _core.run_steps(flat[0].graph, flat, flat_step, start, *masking)
    )
    return (
        nest.pack_sequence_as(structure, sequences),
        nest.pack_sequence_as(structure, outputs),
        nest.pack_sequence_as(states, last),
    )


def as_keras_orders(sequences: Any, backwards: bool, time_major: bool) -> Any:
    """Keras gives outputs in the order that they were computed."""
    if backwards:
        sequences = nest.map_structure(lambda y: layout.reverse(y, [1]), sequences)
    return nest.map_structure(swap_time, sequences) if time_major else sequences


@export("keras.backend.rnn")
def rnn(
    step_function: Callable[[Any, Any], Any],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    if mask is None and isinstance(input_length, Tensor):
        raise NotImplementedError("give rows' lengths as a `mask`, made by tf.sequence_mask")
    sequences, output, states = run_steps(
        lambda x, before: step_function(x, (*before, *(constants or ()))),
        nest.map_structure(swap_time, inputs) if time_major else inputs,
        tuple(initial_states),
        step_mask(mask, time_major),
        zero_output_for_mask,
        go_backwards,
    )
    if not return_all_outputs:
        sequences = nest.map_structure(lambda y: shapes.expand_dims(y, 1), output)
    return output, as_keras_orders(sequences, go_backwards, time_major), states
