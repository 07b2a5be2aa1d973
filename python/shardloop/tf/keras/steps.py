"""A model's `train_step`, `test_step` or `predict_step`, as a program that C++'s loops can run."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf.distribute.context import Frame
from shardloop.tf.distribute.strategy import default_strategy
from shardloop.tf.framework import Tensor, convert_to_tensor, nest, op
from shardloop.tf.framework.defaults import pushed, stacks
from shardloop.tf.framework.function import function
from shardloop.tf.framework.specs import TensorSpec
from shardloop.tf.keras import feeding, state
from shardloop.tf.ops.arguments import optional_tensor
from shardloop.tf.ops.layout import concat, split


class Steps:
    """One method of a model, for batches of one structure. It is traced for each form of batch."""

    def __init__(
        self, model: Any, method: str, structure: Any, class_weights: tuple[float, ...]
    ) -> None:
        self._model, self._method = weakref.ref(model), method
        self._structure, self._class_weights = structure, class_weights
        self.outputs: Any = None  # The structure of the method's result.
        self._traced: list[Any] = []
        # The collector cannot see through C++, so that must not keep this alive.
        build = weakref.WeakMethod(self._build)
        replicas = 1 if model.run_eagerly else model.distribute_strategy.num_replicas_in_sync
        self.cache = _core.Steps(replicas, lambda *form: build()(*form))  # type: ignore[misc]

    def _own_step(self, *flat: Tensor) -> list[Tensor]:
        """What each replica does."""
        data = feeding.filled(self._structure, list(flat))
        if self._class_weights:
            x, y, weights = feeding.unpack(data)
            if y is None or nest.is_nested(y):
                raise ValueError("class_weight needs labels, and a model with a single output")
            table = list(self._class_weights)
            data = x, y, _core.keras_class_weighted(y.graph, y, table, optional_tensor(weights))
        result = self._model()._take_step(self._method, data)  # type: ignore[union-attr]
        if self._method == "predict_step":
            self.outputs = feeding.outline(result)
            return [convert_to_tensor(x) for x in feeding.leaves(result)]
        if not isinstance(result, dict) or any(map(nest.is_nested, result.values())):
            raise TypeError(f"{self._method} must return a dict of results by name, not {result!r}")
        self.outputs = list(result)
        return [convert_to_tensor(x) for x in result.values()]

    def _whole_step(self, flat: tuple[Tensor, ...], replicas: int) -> list[Tensor]:
        strategy = self._model().distribute_strategy  # type: ignore[union-attr]
        if replicas == 1:
            alone = strategy if strategy.num_replicas_in_sync == 1 else default_strategy
            frames = [] if strategy is default_strategy else stacks.strategies
            with pushed(frames, Frame(alone, in_replica=True)):
                return self._own_step(*flat)
        parts = [split(x, replicas) for x in flat]
        shares = strategy.experimental_distribute_values_from_function(
            lambda context: tuple(own[context.replica_id_in_sync_group] for own in parts)
        )
        results = strategy.experimental_local_results(strategy.run(self._own_step, args=shares))
        if self._method != "predict_step":
            return list(results[0])
        return [concat(list(each), 0) for each in zip(*results, strict=True)]

    def _names(self) -> list[str]:
        predicts = self._method == "predict_step"
        return [""] * len(feeding.leaves(self.outputs)) if predicts else self.outputs

    def _build(self, dtypes: list[Any], shapes: list[Any], replicas: int) -> Any:
        """Gives a traced function and its results' names, or a function that gives both."""
        names, whole = weakref.WeakMethod(self._names), weakref.WeakMethod(self._whole_step)

        def step(*flat: Tensor) -> list[Tensor]:
            return whole()(flat, replicas)  # type: ignore[misc]

        run: Callable[..., list[Any]]
        if not state.eager_outside_functions():
            inputs = [
                op("Placeholder", dtype=t, shape=s) for t, s in zip(dtypes, shapes, strict=True)
            ]
            outputs = function(step)(*inputs)
            run = state.get_session().make_callable(outputs, inputs)
        elif self._model().run_eagerly:  # type: ignore[union-attr]

            def run(*arrays: Any) -> list[Any]:
                return [x.numpy() for x in step(*map(convert_to_tensor, arrays))]
        else:
            self._traced.append(
                function(step).get_concrete_function(*map(TensorSpec, shapes, dtypes))
            )
            return self._traced[-1]._traced, self._names()
        return lambda arrays: ([np.asarray(x) for x in run(*arrays)], names()())  # type: ignore[misc]
