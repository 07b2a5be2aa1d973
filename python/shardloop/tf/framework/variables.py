"""Both kinds of variable. They follow the same rules, and differ in their ops and dtypes."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, NoReturn

from shardloop import _core
from shardloop.exports import export
from shardloop.settings import settings
from shardloop.tf.framework.build import add_op, op
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.defaults import session_for, stacks
from shardloop.tf.framework.eager import EagerTensor, Executed, Held
from shardloop.tf.framework.errors import InvalidArgumentError
from shardloop.tf.framework.graph import Graph, GraphKeys, eager_graph, get_default_graph, graph_of
from shardloop.tf.framework.indexed_slices import IndexedSlices
from shardloop.tf.framework.scopes import init_scope, name_scope
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike


@export("VariableSynchronization")
class VariableSynchronization(enum.Enum):
    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


@export("VariableAggregation")
class VariableAggregation(enum.Enum):
    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = ONLY_FIRST_TOWER = 3


class SaveSliceInfo(NamedTuple):
    """Where a variable lies within the larger one that a checkpoint holds."""

    full_name: str
    full_shape: list[int]
    var_offset: list[int]
    var_shape: list[int]


def create_variable(
    initial_value: Any,
    *,
    name: str | None,
    shared: bool = False,
    shape: Any = None,
    dtype: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    use_resource: bool | None = None,
    constraint: Callable[[Any], Any] | None = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> Variable:
    """Creates a variable from a value, or a function that makes one.

    A `shared` one has `name` as its whole name, and `get_variable` can find it again.
    """
    if initial_value is None:
        raise ValueError("initial_value must be specified.")
    if collections is None:
        collections = [GraphKeys.GLOBAL_VARIABLES]
    if not isinstance(collections, (list, tuple, set)):
        raise ValueError(f"collections must be a list, tuple or set, not {collections!r}")
    if constraint is not None and not callable(constraint):
        raise ValueError("The `constraint` argument must be a callable.")
    synchronization = VariableSynchronization(synchronization or 0)
    if trainable is None:
        trainable = synchronization is not VariableSynchronization.ON_READ
    resource = settings.resource_variables if use_resource is None else use_resource

    def initial() -> Tensor:
        value = initial_value() if callable(initial_value) else initial_value
        return convert_to_tensor(value, dtype, "initial_value")

    graph = graph_of([initial_value])
    with graph.as_default():
        variable: Variable
        if graph.is_eager or graph.building_function:
            variable = _create_eagerly(graph, initial_value, name, shared, dtype, bool(trainable))
            variable.shape.assert_is_compatible_with(shape)
            if GraphKeys.GLOBAL_STEP in collections:
                eager_graph.add_to_collection(GraphKeys.GLOBAL_STEP, variable)
        else:
            variable = _core.create_variable(
                graph,
                name,
                shared,
                shape,
                initial,
                bool(trainable),
                list(collections),
                bool(resource),
            )
    variable.constraint = constraint
    variable.synchronization = synchronization
    variable.aggregation = VariableAggregation(aggregation or 0)
    if stacks.strategies:
        stacks.strategies[-1].strategy._adopt(variable)
    graph._catch_up()
    return variable


def _create_eagerly(
    graph: Graph, initial: Any, name: str | None, shared: bool, dtype: Any, trainable: bool
) -> EagerVariable:
    with init_scope():
        value = initial() if callable(initial) else initial
        value = convert_to_tensor(value, dtype)
        if not isinstance(value, EagerTensor):
            # It was traced, and gets the value that it has in the call being traced.
            examples = value.graph._examples
            try:
                value = _core.evaluate(value, list(examples), list(examples.values()))
            except InvalidArgumentError as error:
                raise ValueError(
                    f"a variable's initial value must be known when it is created: {error.message}"
                ) from None
    prefix = "" if shared else graph.get_name_scope()
    name = name or "Variable"
    whole = f"{prefix}/{name}" if prefix and not name.endswith("/") else name.removesuffix("/")
    variable = _core.eager_variable(whole, value, trainable)
    if stacks.created:
        stacks.created[-1].append(variable.name)
    return variable


def _refuse_imports(variable_def: Any, import_scope: Any) -> None:
    if variable_def is not None or import_scope is not None:
        raise NotImplementedError("a Variable cannot be made from a variable_def")


def _scatter_method(kind: str) -> Callable[..., Tensor]:
    def scatter(
        self: Variable, sparse_delta: IndexedSlices, use_locking: Any = None, name: Any = None
    ) -> Tensor:
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"sparse_delta must be IndexedSlices, not {sparse_delta!r}")
        rows = sparse_delta.indices, sparse_delta.values
        return self._update(f"ResourceScatter{kind}", *rows, name=name)

    return scatter


def _scatter_nd_method(kind: str) -> Callable[..., Tensor]:
    def scatter_nd(self: Variable, indices: Any, updates: Any, name: Any = None) -> Tensor:
        return self._update(f"ResourceScatterNd{kind}", indices, updates, name=name)

    return scatter_nd


@export(v2=["Variable"])
class Variable(TensorLike):
    """A tensor of fixed type and shape that each session keeps between runs, or eagerly, the
    process.

    `caching_device` and `use_locking` change no result here, and `validate_shape=False` does not
    let the shape change.
    """

    _handle: _core.VariableHandle
    _snapshot: Tensor
    handle: Tensor
    op: Operation
    trainable: bool
    constraint: Callable[[Any], Any] | None = None
    synchronization = VariableSynchronization.AUTO
    aggregation = VariableAggregation.NONE
    _save_slice_info: Any = None
    SaveSliceInfo = SaveSliceInfo

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
    ) -> Any:
        _refuse_imports(variable_def, import_scope)
        return create_variable(
            initial_value,
            name=name,
            shape=shape,
            dtype=dtype,
            trainable=trainable,
            use_resource=True,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
        )

    @staticmethod
    def _wrap(
        handle: _core.VariableHandle, tensor: Tensor, snapshot: Tensor, trainable: bool
    ) -> Variable:
        self = object.__new__(RefVariable if tensor._is_reference else ResourceVariable)
        self._handle, self._snapshot, self.trainable = handle, snapshot, trainable
        self.handle, self.op, self.graph, self.name = tensor, tensor.op, tensor.graph, tensor.name
        self.dtype = tensor.dtype if tensor._is_reference else snapshot.dtype
        return self

    def _as_tensor(self) -> Tensor:
        return _core.current_value(self.graph, self.handle)

    def _as_graph_element(self) -> Tensor:
        return self._snapshot

    @property
    def device(self) -> str:
        return self.op.device

    @property
    def initializer(self) -> Operation:
        return _core.initializer(self)

    @property
    def initial_value(self) -> Tensor:
        return self.initializer.inputs[1]

    def initialized_value(self) -> Tensor:
        return _core.initialized_value(self.graph, self)

    def is_initialized(self, name: str | None = None) -> Tensor:
        return op("VarIsInitializedOp", self, name=name)

    def set_shape(self, shape: Any) -> None:
        self.shape.assert_is_compatible_with(shape)

    def value(self) -> Tensor:
        return self._as_tensor()

    def read_value(self) -> Tensor:
        return op("ReadVariableOp", self, name="read")

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        return op("ResourceGather", self, indices, name=name or "Gather")

    def eval(self, session: Any = None) -> Any:
        return self._snapshot.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Sets the value in a session, without adding an op."""
        session_for(self.graph, session).run(self.initializer, {self.initial_value: value})

    def _write(self, sign: int, value: Any, name: str | None, read_value: bool) -> Any:
        suffix = "" if self.handle._is_reference else "VariableOp"
        default_name = {0: "Assign", 1: "AssignAdd", -1: "AssignSub"}[sign] + suffix
        with name_scope(name, default_name, [self]) as scope:
            dtype = None if isinstance(value, TensorLike) and not suffix else self.dtype
            tensor = convert_to_tensor(value, dtype, "value")
            result = _core.assign(self.graph, self, sign, tensor, scope)
        return result if read_value else result.op

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._write(0, value, name, read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._write(1, delta, name, read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._write(-1, delta, name, read_value)

    def _update(self, op_type: str, *inputs: Any, name: str | None, **attrs: Any) -> Tensor:
        """Adds an op that writes to the variable, and gives the value after it."""
        with self.graph.control_dependencies([add_op(op_type, self, *inputs, name=name, **attrs)]):
            return self.read_value()

    scatter_update = _scatter_method("Update")
    scatter_add = _scatter_method("Add")
    scatter_sub = _scatter_method("Sub")
    scatter_mul = _scatter_method("Mul")
    scatter_div = _scatter_method("Div")
    scatter_min = _scatter_method("Min")
    scatter_max = _scatter_method("Max")
    scatter_nd_update = _scatter_nd_method("Update")
    scatter_nd_add = _scatter_nd_method("Add")
    scatter_nd_sub = _scatter_nd_method("Sub")

    def _get_save_slice_info(self) -> Any:
        return self._save_slice_info

    def _set_save_slice_info(self, save_slice_info: Any) -> None:
        self._save_slice_info = save_slice_info

    def __copy__(self) -> Variable:
        return self

    def __repr__(self) -> str:
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


export("python.ops.variables.Variable")(Variable)


@export("python.ops.variables.VariableV1", "python.ops.variable_v1.VariableV1", v1=["Variable"])
class VariableV1(Variable):
    """With TensorFlow 1's arguments, which choose the kind."""

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Any = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
    ) -> Any:
        _refuse_imports(variable_def, import_scope)
        if cls in (RefVariable, ResourceVariable):
            use_resource = cls is ResourceVariable
        elif use_resource is None:
            use_resource = getattr(get_default_graph()._variable_scope, "use_resource", None)
        return create_variable(
            initial_value,
            name=name,
            shape=shape,
            dtype=dtype,
            trainable=trainable,
            collections=collections,
            use_resource=use_resource,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
        )


@export("python.ops.variables.RefVariable")
class RefVariable(VariableV1):
    """TensorFlow 1's default kind, which a replicated computation cannot use."""


@export("python.ops.resource_variable_ops.ResourceVariable")
class ResourceVariable(VariableV1):
    """TensorFlow 2's kind."""

    def _in_place(self, other: Any) -> NoReturn:
        raise RuntimeError(
            "`variable += value` and the like would not change the variable; use assign_add or "
            "assign, or write `x = variable + value`"
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _in_place


def combine(aggregation: VariableAggregation, value: Tensor) -> Tensor:
    """Inside a replica: all the replicas' `value`, as one."""
    graph = value.graph
    if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
        return _core.from_each_replica(graph, value)[0]
    total = _core.cross_replica_sum(graph, value, [], None)
    if aggregation is VariableAggregation.SUM:
        return total
    return op("Div", total, _core.region_replicas(graph) or 1)


class EagerVariable(Held, ResourceVariable):
    """Its value belongs to the process, and any graph can reach it."""

    _live: ClassVar[weakref.WeakValueDictionary[int, EagerVariable]] = weakref.WeakValueDictionary()
    # Under a strategy, what keeps each replica's own value of a variable synchronised on read.
    _copies: Any = None

    @staticmethod
    def _of(datum: _core.Datum, name: str, trainable: bool) -> EagerVariable:
        self = EagerVariable._live.get(datum.identity)
        if self is None:
            self = EagerVariable._live[datum.identity] = object.__new__(EagerVariable)
            self._datum, self.name, self.trainable = datum, f"{name}:0", trainable
        return self

    @property
    def handle(self) -> Any:  # type: ignore[override]
        """Itself, since C++ makes a handle in whichever graph needs one."""
        return self

    @property
    def op(self) -> Operation:  # type: ignore[override]
        return Executed(self.name.removesuffix(":0"), [])

    @property
    def initializer(self) -> Operation:
        return Executed("NoOp", [])

    @property
    def initial_value(self) -> Tensor:
        raise RuntimeError("an eager variable does not keep its initial value")

    def initialized_value(self) -> Tensor:
        return self.read_value()

    def _as_tensor(self) -> Tensor:
        graph = get_default_graph()
        if graph.is_eager:
            return _core.execute("ReadVariableOp", [self], {})[0]
        return _core.current_value(graph, self.handle)

    _as_graph_element = _as_tensor

    def numpy(self) -> Any:
        if not self.graph.is_eager:
            raise NotImplementedError(
                f"{self.name} has no one value in a graph: numpy() needs eager execution"
            )
        return self._as_tensor().numpy()

    def eval(self, session: Any = None) -> Any:
        return self._as_tensor().eval(session=session)

    def __bool__(self) -> bool:
        return bool(self._as_tensor())

    def _write(self, sign: int, value: Any, name: str | None, read_value: bool) -> Any:
        graph = self.graph
        tensor = convert_to_tensor(value, self.dtype, "value")
        if graph.is_eager:
            if sign == 0 and tensor.shape.sizes != self.shape.sizes:
                raise ValueError(
                    f"Cannot assign value to variable '{self.name}': it has shape {self.shape}, "
                    f"and the value has shape {tensor.shape}"
                )
            _core.execute(_WRITES[sign], [self, tensor], {})
            return self if read_value else None
        own = self._copies is not None and self._copies.are_apart(graph)
        if self.aggregation.value and _core.region_replicas(graph) and not own:
            tensor = combine(self.aggregation, tensor)
        return super()._write(sign, tensor, name, read_value)

    def _update(self, op_type: str, *inputs: Any, name: str | None, **attrs: Any) -> Any:
        graph = self.graph
        if graph.is_eager:
            add_op(op_type, self, *inputs, **attrs)
            return self
        combined = self.aggregation in (VariableAggregation.SUM, VariableAggregation.MEAN)
        if combined and self._copies is None and (_core.region_replicas(graph) or 1) > 1:
            raise NotImplementedError(
                f"{self.name} aggregates what replicas write, so they cannot write a part of it"
            )
        return super()._update(op_type, *inputs, name=name, **attrs)

    def __reduce__(self) -> Any:
        settings = self.trainable, self.constraint, self.synchronization, self.aggregation
        return _restored, (self.__array__(), self.name.removesuffix(":0"), *settings)

    def __repr__(self) -> str:
        value = f", numpy={self._text(True)}" if self.graph.is_eager else ""
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}{value}>"

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else repr(self)


_WRITES = {0: "AssignVariableOp", 1: "AssignAddVariableOp", -1: "AssignSubVariableOp"}


def _restored(value: Any, name: str, trainable: bool, *settings: Any) -> Variable:
    options = dict(zip(("constraint", "synchronization", "aggregation"), settings, strict=True))
    with init_scope():
        return create_variable(value, name=name, shared=True, trainable=trainable, **options)


@export("python.ops.resource_variable_ops.is_resource_variable")
def is_resource_variable(var: Any) -> bool:
    return isinstance(var, ResourceVariable)


def as_variable(ref: Any) -> Variable:
    """A variable, given itself or the tensor that its name refers to."""
    variable = _core.variable_of(ref) if isinstance(ref, Tensor) else ref
    if not isinstance(variable, Variable):
        raise TypeError(f"expected a variable, not {ref!r}")
    return variable
