"""Operations and their outputs. There is one Python object for each, so identity is equality."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from shardloop import _core
from shardloop.exports import export
from shardloop.tf import protos
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.defaults import session_for
from shardloop.tf.framework.dtypes import DType
from shardloop.tf.framework.errors import OperatorNotAllowedInGraphError, PythonLoopError
from shardloop.tf.framework.nest import Composite
from shardloop.tf.framework.shapes import TensorShape

if TYPE_CHECKING:
    from shardloop.tf.framework.graph import Graph

# A loop over no more rows than this is unrolled in a traced function.
_UNROLLED_ROWS = 16

_Unary = Callable[[Any], "Tensor"]
_Binary = Callable[[Any, Any], "Tensor"]


class TensorLike:
    """What stands for a dense tensor in a graph: a Tensor, a Variable, and so on."""

    # Makes NumPy leave `array * tensor` to us.
    __array_priority__ = 100

    graph: Graph
    name: str
    dtype: DType

    # `operators.attach` defines these, since they build ops and so lie above this module.
    __neg__: ClassVar[_Unary]
    __abs__: ClassVar[_Unary]
    __invert__: ClassVar[_Unary]
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __floordiv__: ClassVar[_Binary]
    __rfloordiv__: ClassVar[_Binary]
    __mod__: ClassVar[_Binary]
    __rmod__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __rpow__: ClassVar[_Binary]
    __matmul__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    __getitem__: ClassVar[_Binary]

    def _as_tensor(self) -> Tensor:
        """Its value, for an op that is being added."""
        raise NotImplementedError

    def _as_graph_element(self) -> Tensor:
        """The tensor that is fetched or fed in its place. This adds no op."""
        raise NotImplementedError

    @property
    def shape(self) -> TensorShape:
        return self._as_graph_element().shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def ref(self) -> Reference:
        return Reference(self)

    experimental_ref = ref

    def _lacks_value(self) -> str:
        traced = self.graph.building_function
        advice = "return it from the function" if traced else "use Session.run"
        return f"{self.name} is part of a graph, and has a value only in a run; {advice}"

    def numpy(self) -> Any:
        raise NotImplementedError(self._lacks_value())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise NotImplementedError(self._lacks_value())

    def __iter__(self) -> Iterator[Tensor]:
        fault = (
            f"Python cannot iterate over {self.name}, which is part of a graph; "
            "use tf.unstack, tf.map_fn or tf.while_loop"
        )
        if not self.graph.building_function:
            raise OperatorNotAllowedInGraphError(fault)
        rows = self.shape.sizes[0] if self.shape.sizes else None
        # Replicas cannot run op by op, so there any loop of known length is unrolled.
        if rows is None or (rows > _UNROLLED_ROWS and not _core.region_replicas(self.graph)):
            raise PythonLoopError(fault)
        return (self[row] for row in range(rows))


class Reference:
    """A hashable stand-in for a tensor or variable."""

    def __init__(self, target: TensorLike) -> None:
        self._target = target

    def deref(self) -> TensorLike:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._target is self._target

    def __hash__(self) -> int:
        return id(self._target)


@export("Tensor")
class Tensor(TensorLike):
    """One output of an operation."""

    def __init__(self, op: Operation, value_index: int, dtype: DType) -> None:
        self.op = op
        self.graph = op.graph
        self.value_index = value_index
        self.name = f"{op.name}:{value_index}"
        # A reference variable's handle passes for its value, as in TensorFlow.
        self._is_reference = op.type == "VariableV2"
        self.dtype = op.get_attr("dtype")._as_ref if self._is_reference else dtype
        self._shape: TensorShape | None = op.get_attr("shape") if self._is_reference else None

    def _as_tensor(self) -> Tensor:
        return _core.current_value(self.graph, self) if self._is_reference else self

    def _as_graph_element(self) -> Tensor:
        return _core.variable_of(self)._as_graph_element() if self._is_reference else self

    @property
    def shape(self) -> TensorShape:
        if self._shape is None:
            self._shape = _core.shape(self)
        return self._shape

    @property
    def device(self) -> str:
        return self.op.device

    @property
    def ndim(self) -> int | None:
        return self.shape.rank

    def set_shape(self, shape: Any) -> None:
        """Adds to what is known of the shape. Raises ValueError if they disagree."""
        if self._is_reference:
            self.shape.assert_is_compatible_with(shape)
        else:
            _core.refine_shape(self.graph, self, shape)
            self._shape = None

    @property
    def numpy(self) -> Any:
        """Missing, since programs tell the two kinds of tensor apart by `hasattr`."""
        raise AttributeError(self._lacks_value())

    def consumers(self) -> list[Operation]:
        return _core.consumers(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return session_for(self.graph, session).run(self, feed_dict)

    def __bool__(self) -> bool:
        raise OperatorNotAllowedInGraphError(
            f"Using a symbolic `tf.Tensor` as a Python `bool` is not allowed: {self.name} has no "
            "value until a run, and `if` and `while` are not converted. Use tf.cond or "
            "tf.while_loop, or `is not None` to see if it is set"
        )

    def __len__(self) -> int:
        if self.graph.building_function and self.shape.sizes and self.shape.sizes[0] is not None:
            return self.shape.sizes[0]
        raise TypeError(f"len() is not defined for {self.name}; use its shape, or tf.shape")

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"

    def __str__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        device = f", device={self.device}" if self.device else ""
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name}{device})'


@export("Operation")
class Operation:
    """A node of a graph."""

    is_eager = False

    def __init__(self, graph: Graph, handle: _core.OperationHandle) -> None:
        self.graph = graph
        self.name = handle.name
        self.type = handle.type
        self._handle = handle
        self._id = handle.id
        self._device = ""
        self._outputs: list[Tensor] = []

    @property
    def outputs(self) -> list[Tensor]:
        # A branch or loop gains outputs when it is differentiated.
        types = _core.output_dtypes(self)
        for index in range(len(self._outputs), len(types)):
            self._outputs.append(Tensor(self, index, types[index]))
        return list(self._outputs)

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        inputs = _core.inputs(self)
        if self.type in ("ReadVariableOp", "ResourceGather") and inputs[0]._is_reference:
            # In TensorFlow every use of a reference variable goes through its one `read`.
            shared = inputs[0]._as_graph_element()
            return (inputs[0] if shared.op is self else shared, *inputs[1:])
        return tuple(inputs)

    @property
    def control_inputs(self) -> list[Operation]:
        return _core.control_inputs(self)

    @property
    def device(self) -> str:
        self.graph._placement.settle(self.graph)
        return self._device

    @property
    def node_def(self) -> Any:
        """A copy, without the attributes that follow from the inputs, such as `T`."""
        node = protos.message("NodeDef").FromString(_core.node_view(self))
        node.input.extend(x.name.removesuffix(":0") for x in self.inputs)
        node.input.extend(f"^{op.name}" for op in self.control_inputs)
        node.device = self.device
        return node

    def get_attr(self, name: str) -> Any:
        attrs = _core.attributes(self)
        if name == "dtype" and self.type == "Const":
            return dtypes.as_dtype(attrs["value"].dtype)
        if name == "T" and name not in attrs and self.inputs:
            return self.inputs[0].dtype.base_dtype
        if name not in attrs:
            raise ValueError(f"Operation '{self.name}' has no attr named '{name}'")
        return attrs[name]

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        session_for(self.graph, session).run(self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    return isinstance(x, (TensorLike, Composite))
