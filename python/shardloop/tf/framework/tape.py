"""`tf.GradientTape`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import errors, nest
from shardloop.tf.framework.build import op
from shardloop.tf.framework.convert import convert_to_tensor
from shardloop.tf.framework.gradients import UnconnectedGradients, as_seed, as_source
from shardloop.tf.framework.graph import Graph, get_default_graph
from shardloop.tf.framework.tensor import Tensor, TensorLike


def _tensors(structure: Any) -> list[Any]:
    leaves = nest.flatten(structure, expand_composites=True)
    for leaf in leaves:
        if not isinstance(leaf, TensorLike):
            raise ValueError(f"a tape needs tensors or variables, not {leaf!r}")
    return leaves


def _sizes(tensor: Any) -> list[int]:
    if not tensor.shape.is_fully_defined():
        raise ValueError(f"a Jacobian needs known shapes, but {tensor!r} has none")
    return list(tensor.shape.sizes)


@export("GradientTape", "autodiff.GradientTape")
class GradientTape:
    """Records the ops that depend on what it watches, whether they run eagerly or join a graph."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watches_variables = bool(watch_accessed_variables)
        self._tape: Any = None
        self._graph: Graph = get_default_graph()
        self._recording = False
        self._variables: tuple[Any, ...] = ()

    def __enter__(self) -> GradientTape:
        if self._recording:
            raise ValueError("Tape is still recording: a tape cannot be entered twice at once")
        if self._tape is None:
            self._graph = graph = get_default_graph()
            self._tape = (
                _core.EagerTape(self._watches_variables)
                if graph.is_eager
                else _core.GraphTape(graph, self._watches_variables)
            )
        self._tape.start()
        self._recording = True
        return self

    def __exit__(self, *error: object) -> None:
        if self._recording:
            self._tape.stop()
            self._recording = False

    def _expect_recording(self) -> None:
        if not self._recording:
            raise ValueError("Tape is not recording.")

    def watch(self, tensor: Any) -> None:
        if self._tape is None:
            raise RuntimeError("a tape can watch a tensor only once it has been entered")
        with self._graph.as_default():
            for leaf in _tensors(tensor):
                self._tape.watch(as_source(leaf))

    def watched_variables(self) -> tuple[Any, ...]:
        return self._variables if self._tape is None else tuple(self._tape.variables())

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        if self._tape is None:
            raise RuntimeError("Trying to stop recording a tape which is not recording.")
        self._expect_recording()
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        self._expect_recording()
        self.__exit__()
        self._tape = None
        self.__enter__()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """Surrounds one use, after which a tape that is not persistent lets go of its values."""
        if self._tape is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients "
                "(or jacobians)"
            )
        if not self._persistent:
            self.__exit__()
        with self._graph.as_default():
            yield
        if not self._persistent:
            self._variables, self._tape = self.watched_variables(), None

    def _gradients(self, ys: list[Any], xs: list[Any], seeds: list[Any]) -> list[Any]:
        if not ys:
            return [None] * len(xs)
        try:
            return _core.tape_gradients(self._graph, self._tape, ys, [*map(as_source, xs)], seeds)
        except (NotImplementedError, errors.UnimplementedError) as error:
            raise LookupError(f"No gradient defined for operation {error}") from None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The derivative of the sum of `target` against each of `sources`, in their structure."""
        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if target is None:
            raise TypeError("the target of a gradient must be a tensor or several, not None")
        xs = _tensors(sources)
        with self._in_use():
            ys = [self._as_target(y) for y in nest.flatten(target, expand_composites=True)]
            given = [None] * len(ys) if output_gradients is None else nest.flatten(output_gradients)
            if len(given) != len(ys):
                raise ValueError(f"{len(given)} output_gradients were given for {len(ys)} targets")
            found = self._gradients(ys, xs, list(map(as_seed, given, ys)))
            if zeros:
                pairs = zip(found, xs, strict=True)
                found = [op("ZerosLike", x) if g is None else g for g, x in pairs]
        return nest.pack_sequence_as(sources, found, expand_composites=True)

    def _as_target(self, target: Any) -> Tensor:
        if isinstance(target, Tensor) or self._recording:
            return convert_to_tensor(target)
        # The read of a variable must be on the tape.
        with self:
            return convert_to_tensor(target)

    def _rows(self, y: Tensor, xs: list[Any], batch: int, zeros: bool) -> list[Any]:
        """For each source, the gradients of the elements of `y` past its first `batch` axes."""
        sizes = _sizes(y)
        count = math.prod(sizes[batch:])
        rows = []
        for index in range(count):
            seed = np.zeros([*sizes[:batch], count], y.dtype.as_numpy_dtype)
            seed[..., index] = 1
            rows.append(self._gradients([y], xs, [convert_to_tensor(seed.reshape(sizes))]))
        results: list[Any] = []
        for position, x in enumerate(xs):
            shape = sizes + _sizes(x)[batch:]
            parts = [row[position] for row in rows]
            if parts and parts[0] is not None:
                results.append(op("Reshape", op("Pack", *parts, axis=batch), shape))
            else:
                absent = np.zeros(shape, x.dtype.as_numpy_dtype)
                results.append(convert_to_tensor(absent) if zeros or not parts else None)
        return results

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """It takes one backward pass for each element of `target`."""
        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        with self._in_use():
            found = self._rows(self._as_target(target), _tensors(sources), 0, zeros)
        return nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """Each row of `target` must depend on that row of `source` alone."""
        ys, xs = _sizes(target), _sizes(source)
        if len(ys) < 2 or len(xs) < 2 or ys[0] != xs[0]:
            raise ValueError(f"batch_jacobian needs two batches of one size, not {ys} and {xs}")
        with self._in_use():
            return self._rows(self._as_target(target), [source], 1, zeros=True)[0]
