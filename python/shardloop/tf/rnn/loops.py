"""Running a cell along a sequence: in a loop, unrolled, or in both directions."""

from collections.abc import Callable, Sequence
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    add_op,
    control_dependencies,
    convert_to_tensor,
    nest,
    op,
)
from shardloop.tf.framework.control_flow import while_loop
from shardloop.tf.framework.variable_scopes import variable_scope
from shardloop.tf.ops import layout, shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import zeros_like
from shardloop.tf.ops.indexing import sequence_mask
from shardloop.tf.rnn.base import batch_size_of, expect_cell, runs_whole, zeros_of_size


@export("python.ops.rnn._transpose_batch_time")
def swap_time(x: Any) -> Tensor:
    """Exchanges the first two axes, if there are two."""
    x = convert_to_tensor(x)
    return x if len(x.shape) < 2 else layout.transpose(x, [1, 0, *range(2, len(x.shape))])


def where_live(live: Tensor, new: Any, old: Any) -> Any:
    """The rows of `new` where `live` holds, and otherwise of `old`. What has no rows is new."""

    def choose(a: Any, b: Any) -> Any:
        return op("Select", live, a, b) if isinstance(a, Tensor) and a.shape.rank != 0 else a

    nest.assert_same_structure(old, new)
    return nest.map_structure(choose, new, old)


def _first_state(cell: Any, given: Any, batch_size: Any, dtype: Any) -> Any:
    if given is not None:
        return nest.map_structure(
            lambda x: x if isinstance(x, nest.Composite) else convert_to_tensor(x), given
        )
    if not dtype:
        raise ValueError("without an initial_state, a dtype must be given")
    if hasattr(cell, "get_initial_state"):
        return cell.get_initial_state(inputs=None, batch_size=batch_size, dtype=dtype)
    return cell.zero_state(batch_size, dtype)


def _as_lengths(given: Any, batch_size: Any) -> Tensor | None:
    if given is None:
        return None
    lengths: Tensor = cast(convert_to_tensor(given), "int32")
    if lengths.shape.rank not in (None, 1):
        raise ValueError(f"sequence_length must be a vector, not of shape {lengths.shape}")
    count = shapes.size(lengths)
    message = "sequence_length needs a length for each row:", batch_size, "but has", count
    with control_dependencies([add_op("Assert", op("Equal", count, batch_size), *message)]):
        return shapes.reshape(lengths, [batch_size])


def _loop(cell: Any, inputs: Any, state: Any, lengths: Tensor | None, dtype: Any) -> Any:
    """Steps along the first axis. The cell is called once, so it may make its variables then."""
    first = nest.flatten(inputs)[0]
    steps, rows = batch_size_of(first), batch_size_of(first, 1)
    dtype = dtype or nest.flatten(state)[0].dtype
    blanks = [zeros_of_size([steps, rows], size, dtype) for size in nest.flatten(cell.output_size)]
    end = steps if lengths is None else op("Maximum", 1, op("Max", lengths, 0))

    def step(time: Tensor, written: list[Tensor], before: Any) -> Any:
        output, after = cell(
            nest.map_structure(lambda x: op("GatherV2", x, time, 0), inputs), before
        )
        outputs = nest.flatten(output)
        if len(outputs) != len(blanks):
            raise ValueError(f"a cell of output_size {cell.output_size} gave {output!r}")
        for y, blank in zip(outputs, blanks, strict=True):
            y.shape.assert_is_compatible_with(blank.shape[1:])
        if lengths is not None:
            outputs = where_live(time < lengths, outputs, [zeros_like(y) for y in outputs])
            after = where_live(time < lengths, after, before)
        place = shapes.reshape(time, [1])
        pairs = zip(written, outputs, strict=True)
        written = [op("ArrayWrite", all_, place, shapes.expand_dims(y, 0)) for all_, y in pairs]
        return time + 1, written, after

    def any_batch(x: Any) -> TensorShape | None:
        """The batch's size may be known in the state and not in the input, or the reverse."""
        rank = x.shape.rank if isinstance(x, Tensor) else None
        return TensorShape([None]).concatenate(x.shape[1:]) if rank else None

    invariants = [TensorShape([None] * len(blank.shape)) for blank in blanks]
    _, outputs, last = while_loop(
        lambda time, *_: time < end,
        step,
        (0, blanks, state),
        (TensorShape([]), invariants, nest.map_structure(any_batch, state)),
        maximum_iterations=steps,
    )
    for result, start in zip(
        nest.flatten([outputs, last]), nest.flatten([blanks, state]), strict=True
    ):
        if isinstance(result, Tensor):
            result.set_shape(start.shape)
    return nest.pack_sequence_as(cell.output_size, outputs), last


def _run_whole(cell: Any, x: Tensor, state: Any, lengths: Tensor | None) -> Any:
    rows, steps = batch_size_of(x), batch_size_of(x, 1)
    # Nothing uses this step, but it makes the variables under their usual names.
    cell(zeros_of_size([rows], x.shape[2:], x.dtype), state)
    outputs, last = cell._run(x, state, None if lengths is None else sequence_mask(lengths, steps))
    return outputs, nest.pack_sequence_as(state, nest.flatten(last))


@export(v1=["nn.dynamic_rnn"])
def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The outputs, which are zero past a row's length, and each row's last state."""
    expect_cell("cell", cell)
    with variable_scope(scope or "rnn"):
        inputs = nest.map_structure(convert_to_tensor, inputs)
        flat = nest.flatten(inputs)
        for x in flat:
            if (x.shape.rank or 0) < 3 or not x.shape[2:].is_fully_defined():
                raise ValueError(
                    f"an input needs a batch, steps and features of known size, not {x.shape}"
                )
            x.shape[:2].assert_is_compatible_with(flat[0].shape[:2])
        rows = batch_size_of(flat[0], int(time_major))
        state = _first_state(cell, initial_state, rows, dtype)
        lengths = _as_lengths(sequence_length, rows)

        whole = runs_whole(cell) and isinstance(inputs, Tensor)

        def turned(values: Any) -> Any:
            """The kernel takes the batch first, and the loop the steps."""
            return nest.map_structure(swap_time, values) if whole == bool(time_major) else values

        if whole:
            outputs, state = _run_whole(cell, turned(inputs), state, lengths)
        else:
            outputs, state = _loop(cell, turned(inputs), state, lengths, dtype)
        return turned(outputs), state


def _reversed(values: Any, lengths: Any, time_major: bool) -> Any:
    def flip(x: Any) -> Tensor:
        if lengths is None:
            return layout.reverse(x, [int(not time_major)])
        return layout.reverse_sequence(x, lengths, int(not time_major), int(time_major))

    return nest.map_structure(flip, values)


@export(v1=["nn.bidirectional_dynamic_rnn"])
def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The pair of outputs, and the pair of last states."""
    shared = {"sequence_length": sequence_length, "dtype": dtype, "time_major": time_major}
    with variable_scope(scope or "bidirectional_rnn"):
        ahead = dynamic_rnn(cell_fw, inputs, initial_state=initial_state_fw, scope="fw", **shared)
        inputs = _reversed(inputs, sequence_length, time_major)
        back = dynamic_rnn(cell_bw, inputs, initial_state=initial_state_bw, scope="bw", **shared)
    return (ahead[0], _reversed(back[0], sequence_length, time_major)), (ahead[1], back[1])


def _expect_steps(inputs: Any) -> None:
    if not nest.is_nested(inputs):
        raise TypeError(f"inputs must be a list with an item for each step, not {inputs!r}")
    if not inputs:
        raise ValueError("inputs must have at least one step")


@export("contrib.rnn.static_rnn", v1=["nn.static_rnn"])
def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """Adds the cell's ops once for each step, so each output depends only on the inputs so far."""
    expect_cell("cell", cell)
    _expect_steps(inputs)
    outputs = []
    with variable_scope(scope or "rnn") as entered:
        rows = batch_size_of(convert_to_tensor(nest.flatten(inputs)[0]))
        state = _first_state(cell, initial_state, rows, dtype)
        lengths = _as_lengths(sequence_length, rows)
        for time, x in enumerate(inputs):
            if time:
                entered.reuse_variables()
            output, after = cell(x, state)
            if lengths is not None:
                output = where_live(time < lengths, output, nest.map_structure(zeros_like, output))
                after = where_live(time < lengths, after, state)
            outputs.append(output)
            state = after
    return outputs, state


def _reversed_steps(steps: Sequence[Any], lengths: Any) -> list[Any]:
    if lengths is None:
        return list(reversed(steps))
    stacked = nest.map_structure(lambda *xs: layout.stack(list(xs)), *steps)
    columns = map(layout.unstack, nest.flatten(_reversed(stacked, lengths, True)))
    return [nest.pack_sequence_as(stacked, row) for row in zip(*columns, strict=True)]


@export("contrib.rnn.static_bidirectional_rnn", v1=["nn.static_bidirectional_rnn"])
def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """Each step's two outputs side by side, and the two last states."""
    with variable_scope(scope or "bidirectional_rnn"):
        ahead, last_fw = static_rnn(cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw")
        inputs = _reversed_steps(inputs, sequence_length)
        back, last_bw = static_rnn(cell_bw, inputs, initial_state_bw, dtype, sequence_length, "bw")
    back = _reversed_steps(back, sequence_length)
    return (
        nest.map_structure(lambda *pair: layout.concat(list(pair), 1), ahead, back),
        last_fw,
        last_bw,
    )


def _stacked(
    layer: Callable[..., Any], x: Any, cells: Sequence[Any], states: Sequence[Any], scope: Any
) -> tuple[Any, Any, Any]:
    """`cells` and `states` each hold a list for either direction."""
    count = len(cells[0])
    lists = [*cells, *([None] * count if given is None else given for given in states)]
    if not count or any(len(given) != count for given in lists):
        raise ValueError("both directions need the same number of cells and states, at least 1")
    last = []
    with variable_scope(scope or "stack_bidirectional_rnn"):
        for index, parts in enumerate(zip(*lists, strict=True)):
            with variable_scope(f"cell_{index}") as entered:
                x, *pair = layer(x, entered, *parts)
            last.append(pair)
    last_fw, last_bw = zip(*last, strict=True)
    return x, last_fw, last_bw


@export("contrib.rnn.stack_bidirectional_rnn")
def stack_bidirectional_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: Sequence[Any],
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    def layer(x: Any, entered: Any, fw: Any, bw: Any, start_fw: Any, start_bw: Any) -> Any:
        return static_bidirectional_rnn(
            fw, bw, x, start_fw, start_bw, dtype, sequence_length, entered
        )

    states = initial_states_fw, initial_states_bw
    return _stacked(layer, inputs, (cells_fw, cells_bw), states, scope)


@export("contrib.rnn.stack_bidirectional_dynamic_rnn")
def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> tuple[Any, Any, Any]:
    def layer(x: Any, _: Any, fw: Any, bw: Any, start_fw: Any, start_bw: Any) -> Any:
        outputs, last = bidirectional_dynamic_rnn(
            fw, bw, x, sequence_length, start_fw, start_bw, dtype, time_major=time_major
        )
        return layout.concat(list(outputs), 2), *last

    states = initial_states_fw, initial_states_bw
    return _stacked(layer, inputs, (cells_fw, cells_bw), states, scope)
