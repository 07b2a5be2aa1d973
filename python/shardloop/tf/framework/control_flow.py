"""Branches, loops and groups, over nested structures."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import nest
from shardloop.tf.framework.build import add_op, op
from shardloop.tf.framework.convert import constant, convert_to_tensor
from shardloop.tf.framework.graph import get_default_graph, graph_of
from shardloop.tf.framework.nest import Composite
from shardloop.tf.framework.scopes import control_dependencies, name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike


@export("no_op")
def no_op(name: str | None = None) -> Operation:
    return add_op("NoOp", name=name)


@export("group")
def group(*inputs: Any, name: str | None = None) -> Operation:
    """An op that does nothing but run `inputs`, which may be nested."""
    parts = nest.flatten(inputs, expand_composites=True)
    for part in parts:
        if not isinstance(part, (TensorLike, Operation)):
            raise TypeError(f"group takes tensors and operations, not {part!r}")
    with graph_of(parts).as_default(), control_dependencies(parts):
        return no_op(name or "group_deps")


@export("python.ops.control_flow_ops.with_dependencies")
def with_dependencies(dependencies: Sequence[Any], output_tensor: Any, name: Any = None) -> Any:
    """`output_tensor`, which may be nested, once `dependencies` have run."""
    with graph_of([output_tensor]).as_default(), control_dependencies(dependencies):
        return nest.map_structure(
            lambda tensor: op("Identity", tensor, name=name or "control_dependency"),
            output_tensor,
            expand_composites=True,
        )


@export(v1=["tuple"])
def tuple_v1(tensors: Sequence[Any], name: str | None = None, control_inputs: Any = None) -> Any:
    """The same values, each available only once all of them are."""
    with name_scope(name, "tuple", tensors):
        kept = (Operation, Composite, type(None))
        items = [item if isinstance(item, kept) else convert_to_tensor(item) for item in tensors]
        before = [item for item in items if item is not None] + list(control_inputs or [])
        if not before:
            raise ValueError("tf.tuple needs at least one tensor")
        gate = group(before)

        def gated(item: Any) -> Any:
            return (
                group(item, gate)
                if isinstance(item, Operation)
                else with_dependencies([gate], item)
            )

        return [None if item is None else gated(item) for item in items]


@export(v2=["tuple"])
def tuple_v2(tensors: Sequence[Any], control_inputs: Any = None, name: str | None = None) -> Any:
    return tuple_v1(tensors, name, control_inputs)


def _result(item: Any, taken: bool) -> Any:
    """What a branch returned, made of tensors. An op becomes a flag that follows it."""
    if isinstance(item, Operation):
        with control_dependencies([item]):
            return constant(taken)
    return item if item is None or isinstance(item, Composite) else convert_to_tensor(item)


def _unwrap_single(results: Any) -> Any:
    return results[0] if type(results) in (list, tuple) and len(results) == 1 else results


@export(v1=["cond"])
def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Callable[[], Any] | None = None,
    fn2: Callable[[], Any] | None = None,
) -> Any:
    """Runs one of two branches. Unless `strict`, a list of one result is unpacked."""
    if (fn1 and true_fn) or (fn2 and false_fn):
        raise TypeError("fn1 and fn2 are the old names of true_fn and false_fn; give one of each")
    if not callable(true_fn or fn1) or not callable(false_fn or fn2):
        raise TypeError("true_fn and false_fn must both be callable")
    if graph_of([pred]).is_eager:
        returned = (true_fn or fn1 if pred else false_fn or fn2)()  # type: ignore[misc]
        return returned if strict else _unwrap_single(returned)
    if isinstance(pred, bool):
        raise TypeError("pred must not be a Python bool; use `if`, or tf.constant")
    structures: list[Any] = []

    def branch(function: Any, taken: bool) -> tuple[list[Tensor], list[Operation]]:
        returned = function()
        returned = returned if strict else _unwrap_single(returned)
        results = nest.map_structure(functools.partial(_result, taken=taken), returned)
        structures.append(results)
        if not taken:
            nest.assert_same_structure(structures[0], results, expand_composites=True)
        flat = nest.flatten(results, expand_composites=True)
        if [x is None for x in flat] != [x is None for x in nest.flatten(structures[0], True)]:
            raise ValueError("one branch of the cond returns None where the other has a value")
        return [tensor for tensor in flat if tensor is not None], []

    with name_scope(name, "cond", [pred]) as scope:
        flag = convert_to_tensor(pred)
        if flag.shape.rank and flag.shape.num_elements() == 1:
            flag = op("Reshape", flag, [])
        values, _ = _core.cond(
            flag.graph,
            flag,
            lambda: branch(true_fn or fn1, True),
            lambda: branch(false_fn or fn2, False),
            scope,
        )
    given = iter(values)
    flat = [None if x is None else next(given) for x in nest.flatten(structures[0], True)]
    return nest.pack_sequence_as(structures[0], flat, expand_composites=True)


@export(v2=["cond"])
def cond_v2(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    flag = constant(pred) if isinstance(pred, bool) else pred
    return cond(flag, true_fn, false_fn, strict=True, name=name)


def _first_true(pairs: list[Any], default: Any, strict: bool) -> Any:
    if not pairs:
        return default()
    (pred, function), *rest = pairs
    return cond(pred, function, lambda: _first_true(rest, default, strict), strict)


@export("case")
def case(
    pred_fn_pairs: Any,
    default: Callable[[], Any] | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str | None = "case",
) -> Any:
    """Runs the branch of the first true predicate. A dict's are taken in order of their names."""
    if isinstance(pred_fn_pairs, dict):
        pairs = list(pred_fn_pairs.items())
        if type(pred_fn_pairs) is dict:
            pairs.sort(key=lambda pair: pair[0].name)
    else:
        pairs = list(pred_fn_pairs)
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2 or not callable(pair[1]):
            raise TypeError(f"each case must be a tuple of a predicate and a function: {pair!r}")
    if not pairs and default is None:
        raise ValueError("case needs a branch")
    with name_scope(name, "case", [pred for pred, _ in pairs]):
        checks = []
        if pairs and (exclusive or default is None):
            flags = convert_to_tensor([pred for pred, _ in pairs], "bool")
            count = op("Sum", op("Cast", flags, DstT="int32"), 0)
            if exclusive:
                checks.append(add_op("Assert", count <= 1, "several cases are true:", flags))
            if default is None:
                checks.append(add_op("Assert", count >= 1, "no case is true:", flags))
                default = pairs.pop()[1]
        with control_dependencies(checks):
            return _first_true(pairs, default, strict)


@export("switch_case")
def switch_case(
    branch_index: Any, branch_fns: Any, default: Any = None, name: str | None = "switch_case"
) -> Any:
    """Runs the branch of that number; for any other, `default` or else the last."""
    items = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    pairs = list(enumerate(items)) if all(map(callable, items)) else items
    pairs.sort(key=lambda pair: pair[0])
    if not pairs or [key for key, _ in pairs] != list(range(len(pairs))):
        raise ValueError("the branches must be numbered from 0, with no gap or repeat")
    branches: list[Any] = [function for _, function in pairs]
    branches += [] if default is None else [default]
    with name_scope(name, "switch_case", [branch_index]):
        index = convert_to_tensor(branch_index)
        if len(branches) == 1 and not index.graph.is_eager:
            return nest.map_structure(functools.partial(_result, taken=True), branches[0]())
        return _bisect(op("SelectV2", index < 0, len(pairs), index), branches, 0)


def _bisect(index: Tensor, branches: list[Any], first: int) -> Any:
    """Runs the branch of that number, counted from `first`, or the last if there is none."""
    half = len(branches) // 2
    if half == 0:
        return branches[0]()
    return cond(
        index < first + half,
        lambda: _bisect(index, branches[:half], first),
        lambda: _bisect(index, branches[half:], first + half),
        strict=True,
    )


def _carried(item: Any, like: Any = None) -> Any:
    if isinstance(item, Composite) and not isinstance(like, Tensor):
        return item
    return convert_to_tensor(item, preferred_dtype=getattr(like, "dtype", None))


def _invariants(state: Any, shape_invariants: Any) -> list[TensorShape]:
    items = nest.flatten(state)
    given = [None] * len(items)
    if shape_invariants is not None:
        given = nest.flatten_up_to(state, shape_invariants, check_types=False)
    shapes = []
    for item, invariant in zip(items, given, strict=True):
        invariant = getattr(invariant, "shape", invariant)
        if isinstance(item, Composite):
            shapes += [shape for shape in item._loop_shapes(invariant) if shape is not None]
        else:
            shapes.append(item.shape if invariant is None else TensorShape(invariant))
    return shapes


def _loop_eagerly(
    graph: Any, test: Any, step: Any, values: Any, shapes: Any, limit: Any, name: Any
) -> tuple[list[Tensor], list[Operation]]:
    for _ in itertools.count() if limit is None else range(int(limit)):
        if not test(values):
            break
        values = step(values)[0]
    return values, []


@export(v1=["while_loop"])
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Iterations run in turn, so `parallel_iterations` and `swap_memory` change nothing."""
    if not callable(cond) or not callable(body):
        raise TypeError("cond and body must be callable")
    if parallel_iterations < 1:
        raise TypeError("parallel_iterations must be a positive integer")
    if not nest.is_nested(loop_vars) or len(loop_vars) == 0:
        raise ValueError("loop_vars must be a list or tuple of at least one value")

    with name_scope(name, "while", nest.flatten(loop_vars)) as scope:
        state = nest.map_structure(_carried, loop_vars)
        # A composite may learn something in the body, so the results are shaped after the last.
        latest = [state]

        def unpack(values: list[Tensor]) -> Any:
            return nest.pack_sequence_as(state, values, expand_composites=True)

        def step(values: list[Tensor]) -> tuple[list[Tensor], list[Operation]]:
            returned = body(*unpack(values))
            if not nest.is_nested(returned) or (len(state) == 1 and not _alike(state, returned)):
                returned = [returned]
            nest.assert_same_structure(list(state), list(returned), check_types=False)
            items = map(_carried, nest.flatten(returned), nest.flatten(state))
            latest[0] = nest.pack_sequence_as(state, list(items))
            if not return_same_structure and {type(state), type(returned)} <= {list, tuple}:
                latest[0] = type(returned)(latest[0])
            return nest.flatten(latest[0], expand_composites=True), []

        graph = get_default_graph()
        values, _ = (_loop_eagerly if graph.is_eager else _core.while_loop)(
            graph,
            lambda values: convert_to_tensor(cond(*unpack(values))),
            step,
            nest.flatten(state, expand_composites=True),
            _invariants(state, shape_invariants),
            None if maximum_iterations is None else convert_to_tensor(maximum_iterations),
            scope,
        )
        if not back_prop:
            values = [op("StopGradient", value) for value in values]
        results = nest.pack_sequence_as(latest[0], values, expand_composites=True)
    return results if return_same_structure or len(results) > 1 else results[0]


def _alike(a: Any, b: Any) -> bool:
    try:
        nest.assert_same_structure(a, b, check_types=False)
    except ValueError:
        return False
    return True


@export(v2=["while_loop"])
def while_loop_v2(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    options = shape_invariants, parallel_iterations, back_prop, swap_memory, name
    return while_loop(cond, body, loop_vars, *options, maximum_iterations, True)
