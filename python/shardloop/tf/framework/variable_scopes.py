"""`get_variable` and its scopes. C++ names the scopes and decides on reuse; the defaults that a
scope hands down, most of which are Python functions, are kept here."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import dtypes, initializers
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.deferred import DeferredTensor
from shardloop.tf.framework.graph import GraphKeys, get_default_graph, graph_of
from shardloop.tf.framework.keywords import accepts
from shardloop.tf.framework.partitions import (
    PartitionedVariable,
    PartitionInfo,
    choose_partitions,
    slices_of,
)
from shardloop.tf.framework.scopes import name_scope
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.variables import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    create_variable,
)


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = export(v1=["AUTO_REUSE"])(_ReuseMode.AUTO_REUSE)
_REUSE = (False, True, AUTO_REUSE)  # In the order of C++'s Reuse.


def _reuse_number(reuse: Any) -> int:
    if reuse is not None and reuse not in _REUSE:
        raise ValueError(f"reuse must be True, False, None or tf.AUTO_REUSE, not {reuse!r}")
    return _REUSE.index(reuse or False)


@export(v1=["VariableScope"])
class VariableScope:
    """A prefix for variables' names, with the defaults for `get_variable` under it."""

    def __init__(
        self,
        reuse: Any,
        name: str = "",
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        name_scope: str = "",
        dtype: Any = dtypes.float32,
        use_resource: bool | None = None,
        constraint: Any = None,
    ) -> None:
        self._reuse = reuse
        self.name = name
        self.initializer = initializer
        self.regularizer = regularizer
        self.caching_device = caching_device
        self.partitioner = partitioner
        self.custom_getter = custom_getter
        self.original_name_scope = name_scope
        self.dtype = dtype
        self.use_resource = use_resource
        self.constraint = constraint

    @property
    def reuse(self) -> Any:
        return self._reuse

    def reuse_variables(self) -> None:
        self._reuse = True
        graph = get_default_graph()
        if graph._variable_scope is self:
            _core.set_reuse(graph, _reuse_number(True))

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_caching_device(self, caching_device: Any) -> None:
        self.caching_device = caching_device

    def set_partitioner(self, partitioner: Any) -> None:
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Any) -> None:
        self.custom_getter = custom_getter

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_use_resource(self, use_resource: bool | None) -> None:
        self.use_resource = use_resource

    def get_collection(self, name: str) -> list[Any]:
        return get_default_graph().get_collection(name, self.name + "/")

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)


@export(v1=["get_variable_scope"])
def get_variable_scope() -> VariableScope:
    graph = get_default_graph()
    scope = graph._variable_scope = graph._variable_scope or VariableScope(False)
    name, reuse = _core.current_variable_scope(graph)
    if name != scope.name:
        # C++ has opened a scope of its own, and called back.
        scope = copy.copy(scope)
        scope.name, scope._reuse = name, _REUSE[reuse]
    return scope


def _chain_getters(inner: Any, outer: Any) -> Any:
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


@export(v1=["variable_scope"])
class variable_scope:
    """Opens a scope by name, under the current one, or enters a VariableScope again."""

    def __init__(
        self,
        name_or_scope: Any,
        default_name: str | None = None,
        values: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        reuse: Any = None,
        dtype: Any = None,
        use_resource: bool | None = None,
        constraint: Any = None,
        auxiliary_name_scope: bool = True,
    ) -> None:
        if name_or_scope is None and default_name is None:
            raise TypeError("If default_name is None then name_or_scope is required")
        if not isinstance(name_or_scope, (str, VariableScope, type(None))):
            raise TypeError(f"a scope must be a string or a VariableScope, not {name_or_scope!r}")
        self._target: Any = default_name if name_or_scope is None else name_or_scope
        self._unique = name_or_scope is None
        self._values = [] if values is None else values
        self._reuse = _reuse_number(reuse)
        self._custom_getter = custom_getter
        self._names_ops = bool(auxiliary_name_scope)
        self._defaults = {
            "initializer": initializer,
            "regularizer": regularizer,
            "caching_device": caching_device,
            "partitioner": partitioner,
            "dtype": dtype,
            "use_resource": use_resource,
            "constraint": constraint,
        }
        self._entered: list[ExitStack] = []

    def __enter__(self) -> VariableScope:
        if self._unique and self._reuse:
            raise ValueError("reuse=True cannot be used without a name_or_scope")
        graph = graph_of(self._values)
        with ExitStack() as stack:
            stack.enter_context(graph.as_default())
            again = isinstance(self._target, VariableScope)
            current = get_variable_scope()
            scope: VariableScope = copy.copy(self._target if again else current)
            outer = graph._variable_scope

            @stack.callback
            def restore() -> None:
                graph._variable_scope = outer
                # `reuse_variables` may have been called on it meanwhile.
                if current is outer:
                    _core.set_reuse(graph, _reuse_number(outer.reuse))

            name = scope.name if again else self._target
            reuse = self._reuse or _reuse_number(scope.reuse)
            names_ops = self._names_ops and not graph.is_eager
            stack.enter_context(
                _core.variable_scope(graph, name, reuse, self._unique, again, names_ops)
            )
            if self._names_ops and graph.is_eager and name:
                stack.enter_context(graph.name_scope(name.rpartition("/")[2] if again else name))
            scope.name, scope._reuse = _core.current_variable_scope(graph)[0], _REUSE[reuse]
            if not again:
                scope.original_name_scope = _core.name_prefix(graph)
            vars(scope).update({k: v for k, v in self._defaults.items() if v is not None})
            if self._custom_getter is not None:
                scope.custom_getter = _chain_getters(self._custom_getter, scope.custom_getter)
            graph._variable_scope = scope
            self._entered.append(stack.pop_all())
        return scope

    def __exit__(self, *error: object) -> None:
        self._entered.pop().close()


@export(v1=["variable_op_scope"])
def variable_op_scope(
    values: Any, name_or_scope: Any, default_name: str | None = None, *args: Any, **kwargs: Any
) -> variable_scope:
    return variable_scope(name_or_scope, default_name, values, *args, **kwargs)


def _initial_value(
    name: str, initializer: Any, shape: TensorShape, dtype: Any, part: PartitionInfo | None = None
) -> Any:
    """What `create_variable` takes, for any form of initialiser."""
    if initializer is None:
        initializer = initializers.GlorotUniform if dtype.is_floating else initializers.Zeros
    if inspect.isclass(initializer):
        initializer = initializer()
    if not callable(initializer):
        if shape.rank is not None:
            raise ValueError("If initializer is a constant, do not specify shape.")
        return initializer
    if shape.is_fully_defined():
        extra = {"partition_info": part} if accepts(initializer, "partition_info") else {}
        return lambda: initializer(shape.as_list(), dtype=dtype, **extra)
    try:
        inspect.signature(initializer).bind()
    except TypeError:
        raise ValueError(
            f"Shape of a new variable ({name}) must be fully defined, but instead was {shape}"
        ) from None
    return initializer


def regularize(variable: Variable, regularizer: Callable[[Any], Any]) -> list[DeferredTensor]:
    """Adds the regulariser's loss, if it has one, to the collection. Gives what it added."""

    def loss() -> Any:
        with name_scope(f"{variable.op.name}/Regularizer/"):
            return regularizer(variable)

    first = loss()
    if first is None:
        return []
    deferred = DeferredTensor(convert_to_tensor(first), loss)
    variable.graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, deferred)
    return [deferred]


def _true_getter(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    constraint: Any = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> Any:
    """What a custom getter is handed. `name` is the whole name."""
    graph = get_default_graph()
    shape, dtype = TensorShape(shape), dtypes.held_dtype(dtype or dtypes.float32)
    # A value has a type of its own.
    typed = dtype if initializer is None or callable(initializer) else None

    def get(name: str, shape: TensorShape, initializer: Any, part: Any = None) -> Variable:
        found = _core.find_shared_variable(graph, name, _reuse_number(reuse), shape, typed)
        if found is not None:
            return found
        variable = create_variable(
            _initial_value(name, initializer, shape, dtype, part),
            name=name,
            shared=True,
            shape=shape if shape.is_fully_defined() else None,
            dtype=typed,
            trainable=trainable,
            collections=collections,
            use_resource=use_resource,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
        )
        if regularizer is not None:
            regularize(variable, regularizer)
        return variable

    known = graph._partitioned_variables.get(name)
    if known is not None:
        if not reuse:
            raise ValueError(f"Partitioned variable with name {name} already exists.")
        other_cut = partitioner and choose_partitions(partitioner, known.shape, dtype)
        if not shape.is_compatible_with(known.shape) or typed not in (None, known.dtype):
            raise ValueError(f"{name} is {known.dtype.name}{known.shape}, not {dtype.name}{shape}")
        if other_cut and other_cut != known._get_partitions():
            raise ValueError(f"{name} has partitions {known._get_partitions()}, not {other_cut}")
        return known
    # A replicated computation drops partitioners, as in TensorFlow, and a scalar has no parts.
    if partitioner is None or shape.rank == 0 or _core.region_replicas(graph):
        return get(name, shape, initializer)
    if _core.find_shared_variable(graph, name, _reuse_number(AUTO_REUSE), None, None) is not None:
        raise ValueError(f"A partitioner was provided, but {name} exists without partitions")
    if typed is None:
        initializer = convert_to_tensor(initializer)
        shape, dtype = shape.merge_with(initializer.shape), initializer.dtype
        if shape.rank == 0:
            return get(name, TensorShape(None), initializer)
    partitions = choose_partitions(partitioner, shape, dtype)
    parts = []
    for index, info in enumerate(slices_of(name, shape.as_list(), partitions)):
        if typed is None:
            own = TensorShape(None), op("Slice", initializer, info.var_offset, info.var_shape)
        else:
            own = TensorShape(info.var_shape), initializer
        parts.append(get(f"{name}/part_{index}", *own, PartitionInfo(*info[1:3])))
        parts[-1]._save_slice_info = info
    whole = PartitionedVariable(name, shape, dtype, parts, partitions)
    return whole if graph.is_eager else graph._partitioned_variables.setdefault(name, whole)


@export(v1=["get_variable"])
def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Creates the variable `name` under the current scope, or finds it if the scope reuses."""
    if not isinstance(name, str) or not name:
        raise (ValueError if name == "" else TypeError)(f"{name!r} is no name for a variable")
    scope = get_variable_scope()
    if dtype is not None and initializer is not None and not callable(initializer):
        with name_scope(None):
            initializer = convert_to_tensor(initializer)
        if initializer.dtype != dtypes.as_dtype(dtype).base_dtype:
            raise ValueError(
                f"Initializer type '{initializer.dtype}' and explicit dtype '{dtype}' don't match."
            )
    inherited = {
        "dtype": dtype,
        "initializer": initializer,
        "regularizer": regularizer,
        "caching_device": caching_device,
        "partitioner": partitioner,
        "use_resource": use_resource,
        "constraint": constraint,
        "custom_getter": custom_getter,
    }
    arguments = {k: getattr(scope, k) if v is None else v for k, v in inherited.items()}
    arguments.update(
        name=f"{scope.name}/{name}" if scope.name else name,
        shape=shape,
        dtype=dtypes.as_dtype(arguments["dtype"]).base_dtype,
        reuse=scope.reuse,
        trainable=synchronization != VariableSynchronization.ON_READ
        if trainable is None
        else trainable,
        collections=collections,
        validate_shape=validate_shape,
        synchronization=synchronization,
        aggregation=aggregation,
    )
    getter = arguments.pop("custom_getter")
    with name_scope(None):
        if getter is None:
            return _true_getter(**arguments)
        if not callable(getter):
            raise ValueError(f"Passed a custom_getter which is not callable: {getter!r}")
        if not accepts(getter, "constraint"):
            del arguments["constraint"]
        return getter(getter=_true_getter, **arguments)


@export(v1=["get_local_variable"])
def get_local_variable(*args: Any, **kwargs: Any) -> Any:
    """Takes the arguments of `get_variable`. The variable is local, and never trainable."""
    given = inspect.signature(get_variable).bind(*args, **kwargs).arguments
    collections = [*(given.get("collections") or []), GraphKeys.LOCAL_VARIABLES]
    return get_variable(**{**given, "trainable": False, "collections": collections})


@export(v1=["create_partitioned_variables"])
def create_partitioned_variables(
    shape: Any,
    slicing: list[int],
    initializer: Any,
    dtype: Any = dtypes.float32,
    trainable: bool = True,
    collections: Any = None,
    name: str | None = None,
    reuse: Any = None,
) -> list[Variable]:
    with variable_scope(name, "PartitionedVariable", reuse=reuse) as scope, name_scope(None):
        whole = _true_getter(
            scope.name,
            shape,
            dtype,
            initializer,
            reuse=scope.reuse,
            trainable=trainable,
            collections=collections,
            partitioner=lambda shape, dtype: slicing,
        )
        return list(whole)


@export(v1=["no_regularizer"])
def no_regularizer(_: Any) -> None:
    return None
