"""A tensor that is built again wherever it is used."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.tensor import Tensor, TensorLike


class DeferredTensor(TensorLike):
    """A function of variables, such as a regulariser's loss, that may be used in a loop or replica.

    A tensor from outside would there keep its first value, and pass no gradient back to the
    variables. So `first` serves only where both it and the use are at the top of the graph.
    """

    def __init__(self, first: Tensor, build: Callable[[], Any]) -> None:
        self._first = first
        self._build = build
        self.graph, self.name, self.dtype, self.op = first.graph, first.name, first.dtype, first.op

    def _as_tensor(self) -> Tensor:
        if _core.region_replicas(self.graph) is None and not _core.is_inside(self.op):
            return self._first
        with self.graph.as_default():
            return convert_to_tensor(self._build())

    def _as_graph_element(self) -> Tensor:
        return self._first

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return self._first.eval(feed_dict, session)

    def __repr__(self) -> str:
        return repr(self._first)
