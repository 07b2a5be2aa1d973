"""Cells made of other cells."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    convert_to_tensor,
    get_default_graph,
    get_static_value,
    name_scope,
    nest,
    op,
)
from shardloop.tf.framework.initializers import RandomUniform
from shardloop.tf.framework.variable_scopes import get_variable, get_variable_scope, variable_scope
from shardloop.tf.layers.arguments import as_weight, known_size
from shardloop.tf.layers.core import ZEROS
from shardloop.tf.ops import layout, nn, shapes
from shardloop.tf.ops.constants import ones, zeros_like
from shardloop.tf.ops.embeddings import embedding_lookup
from shardloop.tf.ops.tensor_array import TensorArray
from shardloop.tf.rnn.base import LSTMStateTuple, RNNCell, expect_cell, runs_whole


@export(v1=["nn.rnn_cell.MultiRNNCell"])
class MultiRNNCell(RNNCell):
    """Cells that act as one, each on the output of the one before."""

    _owns_all_in_scope = False

    def __init__(self, cells: Any, state_is_tuple: bool = True) -> None:
        super().__init__()
        if not nest.is_nested(cells):
            raise TypeError(f"cells must be a list or tuple, not {cells!r}")
        if not cells:
            raise ValueError("a MultiRNNCell needs at least one cell")
        if not state_is_tuple and any(nest.is_nested(cell.state_size) for cell in cells):
            raise ValueError("cells whose states are tuples need state_is_tuple=True")
        self._cells, self._state_is_tuple = cells, state_is_tuple

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        if not self._state_is_tuple:
            return super().zero_state(batch_size, dtype)
        with name_scope(f"{type(self).__name__}ZeroState"):
            return tuple(cell.zero_state(batch_size, dtype) for cell in self._cells)

    def _through(self, advance: Callable[..., Any], x: Any, state: Any) -> tuple[Any, Any]:
        if not self._state_is_tuple:
            state = layout.split(state, [cell.state_size for cell in self._cells], 1)
        if not nest.is_nested(state) or len(state) < len(self._cells):
            raise ValueError(f"the state must be a tuple of {len(self._cells)}, not {state!r}")
        after = []
        for index, cell in enumerate(self._cells):
            x, own = advance(index, cell, x, state[index])
            after.append(own)
        return x, tuple(after) if self._state_is_tuple else layout.concat(after, 1)

    def call(self, inputs: Any, state: Any) -> Any:
        def advance(index: int, cell: Any, x: Any, own: Any) -> Any:
            with variable_scope(f"cell_{index}"):
                result = cell(x, own)
            self._adopt(getattr(cell, "weights", ()))
            return result

        return self._through(advance, inputs, state)

    def _is_plain(self) -> bool:
        return all(map(runs_whole, self._cells))

    def _run(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        return self._through(lambda _, cell, y, own: cell._run(y, own, mask), x, state)


class _Wrapper(RNNCell):
    """Has the state of the cell inside it."""

    def __init__(self, cell: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        expect_cell("cell", cell)
        self.cell = self._cell = self.wrapped_cell = cell

    @property
    def state_size(self) -> Any:
        return self.cell.state_size

    @property
    def output_size(self) -> Any:
        return self.cell.output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        with name_scope(f"{type(self).__name__}ZeroState"):
            return self.cell.zero_state(batch_size, dtype)


class _UnscopedWrapper(_Wrapper):
    """Adds nothing to the names of its cell's variables and, as in TensorFlow, lists none."""

    def _around(self, advance: Callable[[Any, Any], Any], x: Any, state: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:
        advance = self.cell if scope is None else functools.partial(self.cell, scope=scope)
        return self._around(advance, inputs, state)

    def _is_plain(self) -> bool:
        return runs_whole(self.cell)

    def _run(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        return self._around(functools.partial(self.cell._run, mask=mask), x, state)


def _spare_memory(state: Any) -> Any:
    if isinstance(state, LSTMStateTuple):
        return LSTMStateTuple(c=False, h=True)
    return not isinstance(state, TensorArray)


def _chosen(visit: Callable[[Any], Any], state: Any) -> Iterator[bool]:
    """For each tensor of `state`, whether `visit` accepts it and all that contains it."""
    verdict, parts = visit(state), nest.children(state)
    if parts is None:
        yield bool(verdict)
        return
    verdicts = nest.flatten(verdict) if nest.is_nested(verdict) else [verdict] * len(parts)
    for accepted, (_, part) in zip(verdicts, parts, strict=True):
        yield from _chosen(visit, part) if accepted else [False] * len(nest.flatten(part))


@export(v1=["nn.rnn_cell.DropoutWrapper"])
class DropoutWrapper(_UnscopedWrapper):
    """If `variational_recurrent`, every step and row of a run drops the same units."""

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(cell, dtype=dtype, **kwargs)
        self._visit, self._seed = dropout_state_filter_visitor or _spare_memory, seed
        if not callable(self._visit):
            raise TypeError("dropout_state_filter_visitor must be callable")
        self._rates: dict[str, Any] = {}
        given = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        for role, keep in given.items():
            known = keep if isinstance(keep, float) else get_static_value(convert_to_tensor(keep))
            if known is not None and not 0 <= known <= 1:
                raise ValueError(f"{role}_keep_prob must be from 0 to 1, not {known}")
            if known is None or known < 1:
                self._rates[role] = 1.0 - (keep if known is None else float(known))

        self._factors: dict[str, list[Tensor]] = {}
        if variational_recurrent:
            if dtype is None or (input_size is None and "input" in self._rates):
                raise ValueError("variational dropout needs dtype and, to drop inputs, input_size")
            sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}
            for role in self._rates:
                self._factors[role] = [
                    self._draw(role, index, ones([1, *TensorShape(size).as_list()], dtype))
                    for index, size in enumerate(nest.flatten(sizes[role]))
                ]

    def _draw(self, role: str, index: int, x: Any) -> Tensor:
        seed = None if self._seed is None else zlib.crc32(f"{self._seed} {role} {index}".encode())
        return nn.dropout(x, self._rates[role], seed=seed)

    def _dropped(self, role: str, values: Any) -> Any:
        if role not in self._rates:
            return values
        chosen = _chosen(self._visit, values) if role == "state" else itertools.repeat(True)
        flat, factors = nest.flatten(values), self._factors.get(role)
        for index, (x, wanted) in enumerate(zip(flat, chosen, strict=False)):
            if wanted:
                flat[index] = x * factors[index] if factors else self._draw(role, index, x)
        return nest.pack_sequence_as(values, flat)

    def _around(self, advance: Callable[[Any, Any], Any], x: Any, state: Any) -> tuple[Any, Any]:
        output, state = advance(self._dropped("input", x), state)
        return self._dropped("output", output), self._dropped("state", state)

    def _is_plain(self) -> bool:
        return super()._is_plain() and "state" not in self._rates


def _add_input(x: Any, output: Any) -> Any:
    x.shape.assert_is_compatible_with(output.shape)
    return x + output


@export(v1=["nn.rnn_cell.ResidualWrapper"])
class ResidualWrapper(_UnscopedWrapper):
    """Adds the input to the output, or gives `residual_fn(inputs, outputs)`."""

    def __init__(self, cell: Any, residual_fn: Any = None, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._residual_fn = residual_fn

    def _around(self, advance: Callable[[Any, Any], Any], x: Any, state: Any) -> tuple[Any, Any]:
        output, state = advance(x, state)
        join = self._residual_fn or functools.partial(nest.map_structure, _add_input)
        return join(x, output), state

    def _is_plain(self) -> bool:
        return super()._is_plain() and self._residual_fn is None

    def _run(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        if mask is not None:
            x = op("SelectV2", shapes.expand_dims(mask, 2), x, zeros_like(x))
        return super()._run(x, state, mask)


@export(v1=["nn.rnn_cell.DeviceWrapper"])
class DeviceWrapper(_UnscopedWrapper):
    def __init__(self, cell: Any, device: Any, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._device = device

    def _around(self, advance: Callable[[Any, Any], Any], x: Any, state: Any) -> tuple[Any, Any]:
        with get_default_graph().device(self._device):
            output, state = advance(x, state)
        return output, state


@export(
    "contrib.rnn.python.ops.core_rnn_cell._linear",
    "python.ops.rnn_cell_impl._linear",
)
def linear(
    args: Any,
    output_size: int,
    bias: bool,
    bias_initializer: Any = None,
    kernel_initializer: Any = None,
) -> Tensor:
    """Multiplies matrices, side by side, by the current scope's `kernel`, and adds its `bias`."""
    x = layout.concat(nest.as_list(args), 1)
    features = known_size(x.shape.with_rank(2), 1, "a projection")
    kernel = get_variable("kernel", [features, output_size], x.dtype, kernel_initializer)
    offset = None
    if bias:
        with variable_scope(get_variable_scope(), auxiliary_name_scope=False) as scope:
            scope.set_partitioner(None)
            offset = get_variable("bias", [output_size], x.dtype, bias_initializer or ZEROS)
    return _core.linear(x.graph, x, as_weight(kernel), as_weight(offset), None)


@export("contrib.rnn.InputProjectionWrapper")
class InputProjectionWrapper(_Wrapper):
    def __init__(
        self,
        cell: Any,
        num_proj: int,
        activation: Any = None,
        input_size: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        self._num_proj, self._activation = num_proj, activation

    def call(self, inputs: Any, state: Any) -> Any:
        x = linear(inputs, self._num_proj, True)
        return self.cell(self._activation(x) if self._activation else x, state)


@export("contrib.rnn.OutputProjectionWrapper")
class OutputProjectionWrapper(_Wrapper):
    def __init__(
        self, cell: Any, output_size: int, activation: Any = None, reuse: Any = None
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        if output_size < 1:
            raise ValueError(f"output_size must be positive, not {output_size}")
        self._output_size, self._activation = output_size, activation

    @property
    def output_size(self) -> Any:
        return self._output_size

    def call(self, inputs: Any, state: Any) -> Any:
        output, state = self.cell(inputs, state)
        y = linear(output, self._output_size, True)
        return self._activation(y) if self._activation else y, state


@export("contrib.rnn.EmbeddingWrapper")
class EmbeddingWrapper(_Wrapper):
    """Takes ids. Unless an initialiser is given or in scope, its table starts with variance 1."""

    def __init__(
        self,
        cell: Any,
        embedding_classes: int,
        embedding_size: int,
        initializer: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        self._shape, self._initializer = [embedding_classes, embedding_size], initializer
        if min(self._shape) < 1:
            raise ValueError(f"an embedding cannot have shape {self._shape}")

    def call(self, inputs: Any, state: Any) -> Any:
        start = self._initializer or get_variable_scope().initializer
        start = start or RandomUniform(-math.sqrt(3), math.sqrt(3))
        table = get_variable("embedding", self._shape, nest.flatten(state)[0].dtype, start)
        return self.cell(embedding_lookup(table, shapes.reshape(inputs, [-1])), state)
