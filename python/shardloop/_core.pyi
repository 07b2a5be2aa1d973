# The extension, in the order of the files of python/bindings.

import os
from collections.abc import Callable, Sequence
from typing import Any

from shardloop.tf.framework import (
    DType,
    Graph,
    IndexedSlices,
    Operation,
    Tensor,
    TensorShape,
    Variable,
)

_Name = str | None
_Results = tuple[list[Tensor], list[Operation]]
_Computation = Callable[[list[Tensor]], _Results]

# compositions.cpp

_Gradients = list[Tensor | IndexedSlices | None]
_Sampler = Callable[[Graph, Tensor, Any, int | None, _Name], Tensor]
random_uniform: _Sampler
random_normal: _Sampler
truncated_normal: _Sampler

def reduce_logsumexp(
    graph: Graph, x: Tensor, axes: Tensor, keep: bool, name: _Name, /
) -> Tensor: ...
def tensordot(
    graph: Graph, a: Tensor, b: Tensor, a_axes: list[int], b_axes: list[int], name: _Name, /
) -> Tensor: ...
def boolean_mask(graph: Graph, x: Tensor, mask: Tensor, axis: int, name: _Name, /) -> Tensor: ...
def sequence_mask(graph: Graph, lengths: Tensor, size: Tensor | None, name: _Name, /) -> Tensor: ...
def sort(
    graph: Graph, x: Tensor, axis: int, descending: bool, positions: bool, name: _Name, /
) -> Tensor: ...
def gelu(graph: Graph, x: Tensor, approximate: bool, name: _Name, /) -> Tensor: ...
def sigmoid_cross_entropy(
    graph: Graph, labels: Tensor, logits: Tensor, name: _Name, /
) -> Tensor: ...
def moments(
    graph: Graph, x: Tensor, axes: Tensor, keep: bool, name: _Name, /
) -> tuple[Tensor, Tensor]: ...
def batch_normalization(
    graph: Graph,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Tensor | None,
    scale: Tensor | None,
    epsilon: Tensor,
    name: _Name,
    /,
) -> Tensor: ...
def l2_normalize(
    graph: Graph, x: Tensor, axes: Tensor, epsilon: Tensor, name: _Name, /
) -> Tensor: ...
def dropout(
    graph: Graph,
    x: Tensor,
    rate: Tensor | float,
    noise_shape: Tensor | None,
    seed: int | None,
    name: _Name,
    /,
) -> Tensor: ...
def random_integers(
    graph: Graph, shape: Tensor, low: Tensor, high: Tensor, seed: int | None, name: _Name, /
) -> Tensor: ...
def random_shuffle(graph: Graph, x: Tensor, seed: int | None, name: _Name, /) -> Tensor: ...
def multinomial(
    graph: Graph, logits: Tensor, samples: Tensor, dtype: Any, seed: int | None, name: _Name, /
) -> Tensor: ...
def clip_by_norm(
    graph: Graph, x: Tensor, limit: Tensor, axes: Tensor | None, name: _Name, /
) -> Tensor: ...
def global_norm(graph: Graph, gradients: _Gradients, name: _Name, /) -> Tensor: ...
def clip_by_global_norm(
    graph: Graph, gradients: _Gradients, limit: Tensor, norm: Tensor | None, name: _Name, /
) -> tuple[_Gradients, Tensor]: ...

# control_flow.cpp

def cond(
    graph: Graph,
    predicate: Tensor,
    if_true: Callable[[], _Results],
    if_false: Callable[[], _Results],
    name: _Name,
    /,
) -> _Results: ...
def while_loop(
    graph: Graph,
    condition: Callable[[list[Tensor]], Tensor],
    body: _Computation,
    inputs: Sequence[Tensor],
    invariants: Sequence[TensorShape],
    limit: Tensor | None,
    name: _Name,
    /,
) -> _Results: ...
def gradients(
    graph: Graph,
    ys: Sequence[Tensor],
    xs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    stops: Sequence[Tensor],
    name: _Name,
    /,
) -> list[Tensor | IndexedSlices | None]: ...
def densify(graph: Graph, gradient: IndexedSlices, /) -> Tensor: ...

# conversions.cpp

class GraphHandle:
    key: int

class OperationHandle:
    id: int
    name: str
    type: str

class VariableHandle: ...

class Scope:
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

# files.cpp

def read_mnist(folder: os.PathLike[str], /) -> tuple[tuple[Any, Any], tuple[Any, Any]]: ...
def schema_descriptors() -> bytes: ...
def serialize_tensor(tensor: Any, /) -> bytes: ...
def parse_tensor(message: bytes, /) -> Any: ...

# graph.cpp

def add_op(
    graph: Graph, type: str, inputs: Sequence[Tensor], attrs: dict[str, Any], name: _Name, /
) -> Operation: ...
def placeholder(graph: Graph, dtype: Any, shape: Any, name: _Name, /) -> Tensor: ...
def op_types() -> list[str]: ...
def signature(type: str, /) -> list[tuple[str, bool, bool, bool, DType | None]]: ...
def attributes(op: Operation, /) -> dict[str, Any]: ...
def output_dtypes(op: Operation, /) -> list[DType]: ...
def consumers(tensor: Tensor, /) -> list[Operation]: ...
def inputs(op: Operation, /) -> list[Tensor]: ...
def control_inputs(op: Operation, /) -> list[Operation]: ...
def is_inside(op: Operation, /) -> bool: ...
def shape(tensor: Tensor, /) -> TensorShape: ...
def known_ints(tensor: Tensor, /) -> list[int | None] | None: ...
def refine_shape(graph: Graph, tensor: Tensor, shape: Any, /) -> None: ...
def operation_count(graph: Graph, /) -> int: ...
def operations_from(graph: Graph, first: int, /) -> list[Operation]: ...
def find_operation(graph: Graph, name: str, /) -> Operation | None: ...
def set_seed(graph: Graph, seed: int | None, /) -> None: ...
def seed(graph: Graph, /) -> int | None: ...
def set_finalized(graph: Graph, finalized: bool, /) -> None: ...
def finalized(graph: Graph, /) -> bool: ...
def collected_values(graph: Graph, key: str, /) -> list[Tensor]: ...
def collection_keys(graph: Graph, /) -> list[str]: ...
def name_scope(graph: Graph, name: _Name, /) -> Scope: ...
def name_prefix(graph: Graph, /) -> str: ...
def unique_name(graph: Graph, name: str, reserve: bool, /) -> str: ...
def control_dependencies(graph: Graph, before: Sequence[Operation], /) -> Scope: ...
def without_control_dependencies(graph: Graph, /) -> Scope: ...
def at_top(graph: Graph, /) -> Scope: ...
def in_program_order(graph: Graph, /) -> Scope: ...
def last_effect(graph: Graph, /) -> Operation | None: ...
def region_replicas(graph: Graph, /) -> int | None: ...

# layers.cpp

def linear(
    graph: Graph, x: Tensor, kernel: Tensor, bias: Tensor | None, name: _Name, /
) -> Tensor: ...
def batch_norm(
    graph: Graph,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    flag: Tensor | None,
    training: bool,
    scale: Tensor | None,
    offset: Tensor | None,
    axes: Any,
    momentum: Tensor,
    epsilon: float,
    fused: bool,
    average_replicas: bool,
    name: _Name,
    /,
) -> _Results: ...
def masked_mean(graph: Graph, x: Tensor, mask: Tensor, axis: int, keepdims: bool, /) -> Tensor: ...
def layer_norm(
    graph: Graph,
    x: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    axes: Sequence[int],
    epsilon: float,
    name: _Name,
    /,
) -> Tensor: ...

# monitored_session.cpp

class Monitor:
    def __init__(
        self, graph: Graph, create: Callable[[], Any], adapters: list[Any], recover: bool, /
    ) -> None: ...
    def run(
        self, call: Call, values: tuple[Any, ...], timeout_ms: int, retry: bool, /
    ) -> list[Any]: ...
    def with_recovery(self, step: Callable[[], None], /) -> None: ...
    def should_stop(self) -> bool: ...
    def close(self, end_hooks: bool, /) -> None: ...

class StopAtStepHook:
    def __init__(self, count: int, relative: bool, counter: Variable, /) -> None: ...
    def begin(self, graph: Graph, /) -> None: ...
    def after_create_session(self, session: Session, /) -> None: ...
    def after_run(self, session: Session, /) -> bool: ...

def prepare_session(
    session: Session, steps: tuple[Any, ...], wait_secs: float | None, interval_secs: float, /
) -> None: ...
def uninitialized_variables(
    graph: Graph, variables: Sequence[Variable], name: _Name, /
) -> Tensor: ...

# objectives.cpp

def loss(
    graph: Graph,
    kind: str,
    labels: Tensor,
    predictions: Tensor,
    weights: Tensor,
    reduction: int,
    extras: tuple[Any, ...],
    name: _Name,
    /,
) -> Tensor: ...
def metric(
    graph: Graph,
    kind: str,
    labels: Tensor,
    predictions: Tensor,
    weights: Tensor | None,
    extras: tuple[Any, ...],
    name: _Name,
    /,
) -> list[Tensor]: ...
def penalty(
    graph: Graph, weights: Tensor, l1: Tensor | None, l2: Tensor | None, name: _Name, /
) -> Tensor: ...

# optimizers.cpp

class Slots:
    def find(self, variable: Variable, name: str, /) -> Variable | None: ...
    def find_shared(self, graph: Graph, name: str, /) -> Variable | None: ...
    def names(self) -> list[str]: ...
    def variables(self, graph: Graph, /) -> list[Variable]: ...

class Rule:
    def __init__(
        self, kind: str, settings: Sequence[Tensor], option: float, name: str, /
    ) -> None: ...

def make_slot(
    graph: Graph,
    slots: Slots,
    variable: Variable,
    name: str,
    label: str,
    initial: Callable[[], Tensor],
    /,
) -> Variable: ...
def make_shared_slot(
    graph: Graph, slots: Slots, beside: Variable, name: str, initial: Tensor, /
) -> Variable: ...
def rule_create_slots(
    graph: Graph, rule: Rule, slots: Slots, variables: Sequence[Variable], /
) -> None: ...
def rule_update(
    graph: Graph, rule: Rule, slots: Slots, gradient: Any, variable: Variable, /
) -> Operation: ...
def rule_finish(
    graph: Graph, rule: Rule, slots: Slots, updates: Sequence[Operation], name: _Name, /
) -> Operation: ...
def apply_gradients(
    graph: Graph,
    optimizer: Any,
    gradients: Sequence[Any],
    variables: Sequence[Variable],
    step: Variable | None,
    name: _Name,
    /,
) -> Operation: ...
def share_of_loss(graph: Graph, loss: Tensor, mean: bool, groups: list[list[int]], /) -> Tensor: ...
def schedule(
    graph: Graph, kind: str, operands: Sequence[Tensor], flag: bool, name: _Name, /
) -> Tensor: ...
def piecewise_constant(
    graph: Graph,
    step: Tensor,
    boundaries: Sequence[Tensor],
    rates: Sequence[Tensor],
    name: _Name,
    /,
) -> Tensor: ...

# replicas.cpp

class InfeedQueue: ...

def replicate(
    graph: Graph, computation: _Computation, inputs: list[list[Tensor]], name: _Name, /
) -> list[_Results]: ...
def replicate_on(
    graph: Graph,
    cores: list[list[int]],
    computation: _Computation,
    inputs: list[list[Tensor]],
    name: _Name,
    /,
) -> list[_Results]: ...
def topology_of(graph: Graph, cores: int, /) -> bytes: ...
def assign_cores(
    graph: Graph, topology: bytes, replicas: int, shape: list[int], stride: list[int], /
) -> list[list[int]]: ...
def parts_of(graph: Graph, x: Tensor, ways: list[int], /) -> list[Tensor]: ...
def shard(
    graph: Graph,
    computation: _Computation,
    inputs: Sequence[Tensor],
    shards: int,
    input_axes: list[int],
    output_axes: list[int],
    from_all_shards: list[bool],
    cores: list[list[int]],
    name: _Name,
    /,
) -> _Results: ...
def device_loop(
    graph: Graph,
    count: Tensor | None,
    condition: Callable[[list[Tensor]], Tensor],
    body: _Computation,
    inputs: Sequence[Tensor],
    infeed: InfeedQueue | None,
    name: _Name,
    /,
) -> _Results: ...
def cross_replica_sum(
    graph: Graph, x: Tensor, groups: list[list[int]], name: _Name, /
) -> Tensor: ...
def infeed_queue(
    graph: Graph, dtypes: Any, shapes: Any, shards: int, axes: list[int], /
) -> InfeedQueue: ...
def infeed_split(
    graph: Graph, queue: InfeedQueue, batch: Sequence[Tensor], cores: list[int], name: _Name, /
) -> Operation: ...
def infeed_enqueue(
    graph: Graph, queue: InfeedQueue, shards: list[list[Tensor]], cores: list[int], name: _Name, /
) -> Operation: ...
def infeed_dequeue(graph: Graph, queue: InfeedQueue, name: _Name, /) -> list[Tensor]: ...
def parse_topology(graph: Graph, serialized: bytes, /) -> tuple[list[int], int, int, list[int]]: ...
def serialize_topology(
    graph: Graph, mesh: list[int], tasks: int, devices: int, coordinates: list[int], /
) -> bytes: ...

# session.cpp

class Session:
    def __init__(self, graph: Graph, cores: int, threads: int, /) -> None: ...
    def compilations(self) -> int: ...
    def reset_queues(self) -> None: ...
    def close(self) -> None: ...

class Call:
    def __init__(self, fetches: list[Tensor | Operation], feeds: list[Tensor], /) -> None: ...
    def run(self, session: Session, values: tuple[Any, ...], timeout_ms: int, /) -> list[Any]: ...

# variables.cpp

def create_variable(
    graph: Graph,
    name: _Name,
    shared: bool,
    shape: Any,
    initial: Callable[[], Tensor],
    trainable: bool,
    collections: Sequence[str],
    resource: bool,
    /,
) -> Variable: ...
def find_shared_variable(
    graph: Graph, name: str, reuse: int, shape: Any, dtype: DType | None, /
) -> Variable | None: ...
def collected_variables(graph: Graph, key: str, first: int, /) -> list[Variable]: ...
def variable_of(handle: Tensor, /) -> Any: ...
def initializer(variable: Variable, /) -> Operation: ...
def initialized_value(graph: Graph, variable: Variable, /) -> Tensor: ...
def current_value(graph: Graph, handle: Tensor, /) -> Tensor: ...
def assign(graph: Graph, to: Variable, sign: int, value: Tensor, name: _Name, /) -> Tensor: ...
def variable_scope(
    graph: Graph, name: str, reuse: int, unique: bool, reenter: bool, name_scope: bool, /
) -> Scope: ...
def current_variable_scope(graph: Graph, /) -> tuple[str, int]: ...
def set_reuse(graph: Graph, reuse: int, /) -> None: ...

_Draw = Callable[[Graph, Any, DType, float, float, int | None], Tensor]
initial_uniform: _Draw
initial_normal: _Draw
initial_truncated_normal: _Draw

def initial_identity(graph: Graph, shape: Any, dtype: DType, gain: float, /) -> Tensor: ...
def initial_orthogonal(
    graph: Graph, shape: Any, dtype: DType, gain: float, seed: int | None, /
) -> Tensor: ...
def initial_scaled(
    graph: Graph, shape: Any, dtype: DType, scale: float, fan: int, form: int, seed: int | None, /
) -> Tensor: ...
def matmul(
    graph: Graph, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, name: str | None, /
) -> Tensor: ...
def run_cells(
    graph: Graph,
    x: Tensor,
    cells: list[tuple[Any, ...]],
    states: list[Tensor],
    mask: Tensor | None,
    zero_output_for_mask: bool,
    backwards: bool,
    /,
) -> list[list[Tensor]]: ...
def run_steps(
    graph: Graph,
    inputs: list[Tensor],
    step: Callable[[list[Tensor], list[Tensor]], list[Tensor]],
    states: list[Tensor],
    mask: Tensor | None,
    zero_output_for_mask: bool,
    backwards: bool,
    /,
) -> list[list[Tensor]]: ...
def step_cell(
    graph: Graph, x: Tensor, cell: tuple[Any, ...], states: list[Tensor], /
) -> list[Tensor]: ...
def einsum(graph: Graph, equation: str, inputs: list[Tensor], name: str | None, /) -> Tensor: ...
