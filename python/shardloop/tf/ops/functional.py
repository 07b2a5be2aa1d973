"""Loops over the rows of tensors."""

from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, TensorShape, convert_to_tensor, name_scope, nest, op
from shardloop.tf.framework.control_flow import while_loop
from shardloop.tf.ops.tensor_array import TensorArray, with_dense_gradient

Function = Callable[..., Any]


class _Rows:
    """Nested tensors that are walked together along their first axis."""

    def __init__(self, function: Any, elems: Any, reverse: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"fn must be callable, but is {function!r}")
        self.elems = nest.map_structure(lambda x: with_dense_gradient(convert_to_tensor(x)), elems)
        self.reverse = reverse
        tensors = nest.flatten(self.elems)
        if not tensors or any(tensor.shape.rank == 0 for tensor in tensors):
            raise ValueError("elems must be tensors of at least one axis")
        self.known = TensorShape([None])
        for tensor in tensors:
            self.known = self.known.merge_with(tensor.shape[:1])
        fixed = self.known.as_list()[0]
        self.count = op("Shape", tensors[0])[0] if fixed is None else convert_to_tensor(fixed)

    def position(self, step: Any) -> Any:
        return self.count - 1 - step if self.reverse else step

    def at(self, step: Any) -> Any:
        index = self.position(step)
        return nest.map_structure(lambda x: op("GatherV2", x, index, 0), self.elems)

    def fold(self, body: Function, first: int, state: Any, back_prop: bool) -> Any:
        """Replaces `state` with `body(step, state)`, for each step from `first`."""
        return while_loop(
            lambda step, _: step < self.count,
            lambda step, state: (step + 1, body(step, state)),
            (first, state),
            back_prop=back_prop,
            return_same_structure=True,
        )[1]

    def arrays(self, types: list[Any], infer_shape: bool) -> list[TensorArray]:
        return [TensorArray(dtype, self.count, infer_shape=infer_shape) for dtype in types]

    def written(self, arrays: list[TensorArray], step: Any, values: Any) -> list[TensorArray]:
        pairs = zip(arrays, nest.flatten(values), strict=True)
        return [array.write(self.position(step), value) for array, value in pairs]

    def stacked(self, arrays: list[TensorArray], like: Any) -> Any:
        tensors: list[Tensor] = [array.stack() for array in arrays]
        for tensor in tensors:
            tensor.set_shape(self.known.concatenate(tensor.shape[1:]))
        return nest.pack_sequence_as(like, tensors)

    def start(self, initializer: Any) -> tuple[int, Any]:
        """The first step of an accumulation, and its state."""
        if initializer is None:
            return 1, self.at(0)
        return 0, nest.map_structure(convert_to_tensor, initializer)


def _like(state: Any, returned: Any) -> Any:
    nest.assert_same_structure(state, returned, check_types=False)
    return nest.pack_sequence_as(state, nest.flatten(returned))


@export("map_fn")
def map_fn(
    fn: Function,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    with name_scope(name, "map", nest.flatten(elems)):
        rows = _Rows(fn, elems)
        given = (x for x in (fn_output_signature, dtype, rows.elems) if x is not None)
        like = next(given)
        types = [
            getattr(x, "dtype", x) if not isinstance(x, type) else x for x in nest.flatten(like)
        ]

        def body(step: Tensor, arrays: list[TensorArray]) -> list[TensorArray]:
            return rows.written(arrays, step, _like(like, fn(rows.at(step))))

        return rows.stacked(rows.fold(body, 0, rows.arrays(types, infer_shape), back_prop), like)


@export("scan")
def scan(
    fn: Function,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    with name_scope(name, "scan", nest.flatten(elems)):
        rows = _Rows(fn, elems, reverse)
        first, state = rows.start(initializer)
        arrays = rows.arrays([x.dtype for x in nest.flatten(state)], infer_shape)
        if first > 0:
            arrays = rows.written(arrays, 0, state)

        def body(step: Tensor, carried: Any) -> Any:
            state = _like(carried[0], fn(carried[0], rows.at(step)))
            return state, rows.written(carried[1], step, state)

        return rows.stacked(rows.fold(body, first, (state, arrays), back_prop)[1], state)


def _fold(default_name: str, reverse: bool) -> Function:
    def fold(
        fn: Function,
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        with name_scope(name, default_name, nest.flatten(elems)):
            rows = _Rows(fn, elems, reverse)
            first, state = rows.start(initializer)
            return rows.fold(
                lambda step, state: _like(state, fn(state, rows.at(step))), first, state, back_prop
            )

    return fold


foldl = export("foldl")(_fold("foldl", reverse=False))
foldr = export("foldr")(_fold("foldr", reverse=True))
