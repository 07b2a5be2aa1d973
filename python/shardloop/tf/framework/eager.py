"""Tensors that hold their values, and the graphs that eager execution builds in."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework.dtypes import DType, as_dtype
from shardloop.tf.framework.graph import Graph, eager_graph, get_default_graph
from shardloop.tf.framework.shapes import TensorShape
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike

HOST = "/job:localhost/replica:0/task:0/device:CPU:0"


@export("executing_eagerly", "python.eager.context.executing_eagerly")
def executing_eagerly() -> bool:
    return get_default_graph().is_eager


@export(v1=["executing_eagerly_outside_functions"])
def executing_eagerly_outside_functions() -> bool:
    graph = get_default_graph()
    return graph.is_eager or graph.building_function


@export("inside_function")
def inside_function() -> bool:
    return get_default_graph().building_function


@export("python.eager.context.eager_mode")
def eager_mode() -> AbstractContextManager[Any]:
    return eager_graph.as_default()


@export("python.framework.func_graph.FuncGraph")
class FuncGraph(Graph):
    """A graph to trace in while executing eagerly. Its variables and resources are the process's,
    in whichever session it runs."""

    building_function = True

    def __init__(self, name: str = "function") -> None:
        super().__init__(_core.function_graph())
        self.name = name


class Held(TensorLike):
    """What an eager tensor and an eager variable share: a value that Python can look at."""

    _datum: _core.Datum
    _is_reference = False
    _dtype: DType | None = None
    _shape: TensorShape | None = None

    @property
    def graph(self) -> Graph:  # type: ignore[override]
        """It can be used anywhere, so this is wherever ops go now."""
        return get_default_graph()

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        if self._dtype is None:
            self._dtype = as_dtype(self._datum.dtype)
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        if self._shape is None:
            self._shape = TensorShape(self._datum.sizes)
        return self._shape

    @property
    def device(self) -> str:
        return HOST

    def set_shape(self, shape: Any) -> None:
        self.shape.assert_is_compatible_with(shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        value = self.numpy()
        return np.asarray(value, object if dtype is None and isinstance(value, bytes) else dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.__array__().item())

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape.rank:
            raise TypeError("Cannot iterate over a scalar tensor.")
        whole = self._as_tensor()
        if not isinstance(whole, EagerTensor):
            return iter(whole)
        return (whole[row] for row in range(len(whole)))

    def _text(self, as_repr: bool) -> str:
        value = self.numpy()
        text = repr(value) if as_repr and isinstance(value, np.ndarray) else str(value)
        return "\n" * ("\n" in text) + text


@export("python.framework.ops.EagerTensor")
class EagerTensor(Held, Tensor):  # type: ignore[misc]
    """A value that has been computed, and never changes. In a graph it becomes a constant."""

    name = "EagerTensor"

    def __init__(self, datum: _core.Datum) -> None:
        self._datum = datum

    @property
    def op(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError("Tensor.op is undefined when eager execution is enabled.")

    def _as_tensor(self) -> Tensor:
        graph = get_default_graph()
        return self if graph.is_eager else _core.capture(graph, self)

    def numpy(self) -> Any:
        """A copy: an array, a NumPy scalar, or bytes."""
        return self._datum.numpy()

    def cpu(self) -> EagerTensor:
        return self

    def eval(self, feed_dict: Any = None, session: Any = None) -> NoReturn:
        raise NotImplementedError("an eager tensor needs no session; use .numpy()")

    def __len__(self) -> int:
        sizes = self._datum.sizes
        if not sizes:
            raise TypeError("Scalar tensor has no `len()`")
        return sizes[0]

    def __reduce__(self) -> Any:
        return _restored, (self.__array__(),)

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={self._text(True)}>"

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(False)}, shape={self.shape}, dtype={self.dtype.name})"


def _restored(array: Any) -> EagerTensor:
    return _core.eager_tensor(array)


class Executed(Operation):
    """An op that ran eagerly. Nothing needs to wait for it."""

    is_eager = True

    def __init__(self, op_type: str, outputs: list[Tensor]) -> None:
        self.name = self.type = op_type
        self._outputs = outputs

    @property
    def graph(self) -> Graph:  # type: ignore[override]
        return get_default_graph()

    @property
    def outputs(self) -> list[Tensor]:
        return self._outputs

    @property
    def device(self) -> str:
        return HOST
