"""`tf.keras.Model`. Its loops are C++'s, in `train/keras/fit_loop.cpp`."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.distribute.context import get_strategy, has_strategy
from shardloop.tf.framework import Tensor, nest
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.framework.tape import GradientTape
from shardloop.tf.keras import feeding, optimizers, state
from shardloop.tf.keras.callbacks import CallbackList, History
from shardloop.tf.keras.calls import inside_call, signature_of
from shardloop.tf.keras.compiled import CompiledLoss, CompiledMetrics
from shardloop.tf.keras.layer import Layer
from shardloop.tf.keras.network import Network, rebuilt
from shardloop.tf.keras.serialization import custom_object_scope, keras_export
from shardloop.tf.keras.steps import Steps
from shardloop.tf.keras.symbolic import is_symbolic
from shardloop.tf.layers.base import distinct

# They say how Keras would fetch a generator's batches, and change no result.
_FETCHING = frozenset(("max_queue_size", "workers", "use_multiprocessing"))


def _verbosity(verbose: Any, others: dict[str, Any]) -> int:
    if unknown := others.keys() - _FETCHING:
        raise TypeError(f"there is no argument {min(unknown)!r}")
    return 1 if verbose == "auto" else min(max(int(verbose or 0), 0), 2)


def _class_table(class_weight: Any) -> tuple[float, ...]:
    if sorted(class_weight or ()) != list(range(len(class_weight or ()))):
        raise ValueError(f"class_weight needs a key for each class from 0 on, not {class_weight}")
    return tuple(float(class_weight[i]) for i in range(len(class_weight or ())))


@keras_export("layers")
class AddLoss(Layer):
    def call(self, inputs: Any) -> Any:
        self.add_loss(inputs)
        return inputs


@keras_export("layers")
class AddMetric(Layer):
    def __init__(self, metric_name: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metric_name = metric_name

    def call(self, inputs: Any) -> Any:
        self.add_metric(inputs, self.metric_name)
        return inputs


@export("keras.Model", "keras.models.Model")
class Model(Layer):
    """A layer that can be trained: either a subclass with a `call`, or `Model(inputs, outputs)`."""

    _network: Network | None = None
    _autocast = _is_being_called = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        functional = cls is Model and (args or "inputs" in kwargs)
        return super().__new__(Functional if functional else cls, *args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ends = [*args[:2], *(kwargs.pop(key) for key in ("inputs", "outputs") if key in kwargs)]
        if len(ends) not in (0, 2):
            raise TypeError("a functional model needs both inputs and outputs")
        kwargs.update(zip(("name", "trainable"), args[2:], strict=False))
        if type(self) is Functional:
            kwargs["name"] = kwargs.get("name") or state.unique_name("model")
        kwargs.setdefault("autocast", not ends)
        super().__init__(**kwargs)
        self._strategy = get_strategy() if has_strategy() else None
        self.optimizer: Any = None
        self.compiled_loss: Any = None
        self.compiled_metrics: Any = None
        self.history: History | None = None
        self.stop_training = self._run_eagerly = False
        self._steps: dict[Any, Steps] = {}
        if ends:
            self._network, self.built = Network(*ends), True

    # Its layers.

    def _attributes(self) -> list[Any]:
        return [*(self._network.layers if self._network else ()), *super()._attributes()]

    def _trackable_children(self) -> dict[str, Any]:
        children = {}
        if self._lists_layers():
            weighted = (layer for layer in self.layers if layer.weights)
            children = {f"layer_with_weights-{i}": layer for i, layer in enumerate(weighted)}
            children |= {f"layer-{i}": layer for i, layer in enumerate(self.layers)}
        return children | super()._trackable_children()

    def _lists_layers(self) -> bool:
        """Whether a checkpoint knows its layers by number."""
        return self._network is not None

    @staticmethod
    def _in_order(own: list[Any], inner: list[Any]) -> list[Any]:
        return inner + own

    @property
    def layers(self) -> list[Layer]:
        return [x for x in self._children() if isinstance(x, Layer) and not x._is_metric]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        if (name is None) == (index is None):
            raise ValueError("get_layer needs exactly one of a name and an index")
        layers = self.layers
        for i, layer in enumerate(layers):
            if layer.name == name or index in (i, i - len(layers)):
                return layer
        names = [layer.name for layer in layers]
        raise ValueError(f"No such layer: {index if name is None else name}; there are {names}")

    @property
    def weights(self) -> list[Any]:
        """Layer by layer, whether trainable or not."""
        self._children()  # Adopts the variables that lists have gained.
        own = self._trainable_weights + self._non_trainable_weights
        return distinct(self._inner_variables() + own)

    def _ends(self) -> Network:
        if self._network is None:
            raise AttributeError(f"model {self.name} has no symbolic inputs and outputs")
        return self._network

    input = property(lambda self: self._ends().inputs)
    output = property(lambda self: self._ends().outputs)

    def __getattr__(self, name: str) -> Any:
        # A subclass may set these itself.
        listed = {"inputs": "flat_inputs", "outputs": "flat_outputs"}.get(name, name)
        if name in ("inputs", "outputs", "input_names", "output_names"):
            return self._network and getattr(self._network, listed)
        return self.__getattribute__(name)

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._network is None:
            raise NotImplementedError(f"{type(self).__name__} is a Model, and must define `call`")
        return self._network.run(inputs, mask, f"model {self.name}")

    def build(self, input_shape: Any) -> None:
        """Called by the program, it makes the weights by calling the model on symbolic tensors."""
        if not self.built and not self._is_being_called and type(self).call is not Model.call:
            with self._rehearsal(input_shape) as inputs:
                extra = {"training": False} if "training" in signature_of(self.call).names else {}
                self.call(inputs, **extra)
        self.built = True

    def _build_for(self, inputs: Any) -> None:
        self._is_being_called = True
        try:
            super()._build_for(inputs)
        finally:
            self._is_being_called = False

    def _extend(self, layer: Layer, value: Tensor) -> None:
        old = self._ends()
        self._network = Network(old.inputs, old.outputs, [*old.extra, layer(value)])

    def _is_own_tensor(self, value: Any) -> bool:
        return self._network is not None and is_symbolic(value) and not inside_call()

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        for loss in nest.flatten(losses):
            if self._is_own_tensor(loss):
                self._extend(AddLoss(), loss)
            else:
                super().add_loss(loss)

    def add_metric(self, value: Any, name: str | None = None, aggregation: Any = "mean") -> None:
        if self._is_own_tensor(value):
            self._extend(AddMetric(name), value)
        else:
            super().add_metric(value, name, aggregation)

    def reset_states(self) -> None:
        for layer in self._flatten_layers():
            if getattr(layer, "stateful", False) and not isinstance(layer, Model):
                layer.reset_states()  # type: ignore[attr-defined]

    # Compiling.

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        metrics: Any = None,
        loss_weights: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool | None = None,
        steps_per_execution: Any = None,
        jit_compile: bool | None = None,
        experimental_steps_per_execution: Any = None,
    ) -> None:
        """Every step is one compiled program already, so the last three arguments do nothing."""
        if self._strategy is None and has_strategy():
            self._strategy = get_strategy()
        self.optimizer = nest.map_structure_up_to(
            optimizer if isinstance(optimizer, (list, tuple)) else 0, optimizers.get, optimizer
        )
        self.loss = loss or {}
        self.compiled_loss = CompiledLoss(loss, loss_weights, self.output_names)
        self.compiled_metrics = CompiledMetrics(metrics, weighted_metrics, self.output_names)
        self.run_eagerly = bool(run_eagerly)
        # As in Keras, what is trained is settled now: a GAN freezes a part afterwards.
        self._compiled_trainable = _Trainable(self)
        self._compile_arguments = _Arguments(loss, metrics, weighted_metrics, loss_weights)

    @property
    def run_eagerly(self) -> bool:
        return self._run_eagerly or any(layer.dynamic for layer in self._flatten_layers())

    @run_eagerly.setter
    def run_eagerly(self, value: bool) -> None:
        self._run_eagerly, self._steps = value, {}

    @property
    def distribute_strategy(self) -> Any:
        return self._strategy or get_strategy()

    @property
    def metrics(self) -> list[Any]:
        parts = [part for part in (self.compiled_loss, self.compiled_metrics) if part is not None]
        return distinct([*(metric for part in parts for metric in part.metrics), *super().metrics])

    @property
    def metrics_names(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    def reset_metrics(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    # The steps, which a subclass may replace.

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None
    ) -> Any:
        return self.compiled_loss(y, y_pred, sample_weight, regularization_losses=self.losses)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> dict[str, Any]:
        self.compiled_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for metric in self.metrics:
            result = metric.result()
            found.update(result if isinstance(result, dict) else {metric.name: result})
        return found

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = feeding.unpack(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred, sample_weight)
        if y is None and self.loss:
            raise ValueError("Target data is missing: the model has a loss, but got no labels")
        if loss is None:
            raise ValueError("No loss found: give `compile` one, or call add_loss")
        self.optimizer.minimize(loss, self.trainable_variables, tape=tape)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = feeding.unpack(data)
        y_pred = self(x, training=False)
        self.compute_loss(x, y, y_pred, sample_weight)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self(feeding.unpack(data)[0], training=False)

    def _take_step(self, method: str, data: Any) -> Any:
        if not state.eager_outside_functions():
            self._forget_losses()
        if method != "train_step":
            return getattr(self, method)(data)
        now = _Trainable(self)
        self._compiled_trainable.restore()
        try:
            return self.train_step(data)
        finally:
            now.restore()

    def _steps_for(self, method: str, structure: Any, class_weight: Any = None) -> Steps:
        if method != "predict_step" and self.compiled_loss is None:
            raise RuntimeError("You must compile your model before training or testing it")
        if state.eager_outside_functions() and not executing_eagerly():
            raise RuntimeError("a model's loops cannot run inside a tf.function; call it instead")
        table = _class_table(class_weight)
        key = method, repr(structure), table, self.distribute_strategy
        if key not in self._steps:
            self._steps[key] = Steps(self, method, structure, table)
        return self._steps[key]

    def _pass(
        self, method: str, source: feeding.Source, steps: int | None, class_weight: Any = None
    ) -> _core.Pass:
        own = self._steps_for(method, source.structure, class_weight)
        return _core.Pass(own.cache, source.batches, None if steps == -1 else steps, self, source)

    # The loops.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        **fetching: Any,
    ) -> History | None:
        verbose, data = _verbosity(verbose, fetching), (x, y, sample_weight)
        if not isinstance(validation_freq, Container) and validation_freq < 1:
            raise ValueError(f"validation_freq must be positive, not {validation_freq}")
        if validation_split and validation_data is None:
            data, validation_data = feeding.split_rows(data, validation_split)
        source = feeding.source_of(data, batch_size, steps_per_epoch, shuffle)
        training = self._pass("train_step", source, steps_per_epoch, class_weight)
        validation = None
        if validation_data is not None:
            size = validation_batch_size or batch_size
            held_out = feeding.source_of(feeding.unpack(validation_data), size, validation_steps)
            validation = self._pass("test_step", held_out, validation_steps)

        def validates(epoch: int) -> bool:
            if isinstance(validation_freq, Container):
                return epoch + 1 in validation_freq
            return (epoch + 1) % validation_freq == 0

        self.stop_training = False
        audience = CallbackList.of(callbacks, self, verbose, epochs, training.steps, history=True)
        _core.fit(
            training,
            validation,
            initial_epoch,
            epochs,
            validates,
            audience,
            verbose,
            state.write_out,
        )
        return self.history

    def _reported(self, logs: dict[str, Any], return_dict: bool) -> Any:
        if return_dict:
            return logs
        names = [name for name in self.metrics_names if name in logs]
        values = [logs[name] for name in names + sorted(logs.keys() - names)]
        return values[0] if len(values) == 1 else values

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **fetching: Any,
    ) -> Any:
        verbose = _verbosity(verbose, fetching)
        source = feeding.source_of((x, y, sample_weight), batch_size, steps)
        testing = self._pass("test_step", source, steps)
        audience = CallbackList.of(callbacks, self, verbose, 1, testing.steps)
        return self._reported(
            _core.evaluate_model(testing, audience, verbose, state.write_out), return_dict
        )

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        **fetching: Any,
    ) -> Any:
        verbose = _verbosity(verbose, fetching)
        source = feeding.source_of((x, None, None), batch_size, steps)
        predicting = self._pass("predict_step", source, steps)
        own = self._steps_for("predict_step", source.structure)
        audience = CallbackList.of(callbacks, self, verbose, 1, predicting.steps)
        audience.pack_outputs = lambda flat: feeding.filled(own.outputs, flat)
        return audience.pack_outputs(_core.predict(predicting, audience, verbose, state.write_out))

    def _on_batch(
        self, method: str, data: Any, class_weight: Any, reset: bool, return_dict: bool
    ) -> Any:
        packed = feeding.pack(*map(feeding.arrays_in, data))
        own = self._steps_for(method, feeding.outline(packed), class_weight)
        if reset:
            self.reset_metrics()
        results = own.cache.run(feeding.leaves(packed))
        if method == "predict_step":
            return feeding.filled(own.outputs, results)
        return self._reported(results, return_dict)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        reset_metrics: bool = True,
        return_dict: bool = False,
    ) -> Any:
        data = x, y, sample_weight
        return self._on_batch("train_step", data, class_weight, reset_metrics, return_dict)

    def test_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        reset_metrics: bool = True,
        return_dict: bool = False,
    ) -> Any:
        return self._on_batch("test_step", (x, y, sample_weight), None, reset_metrics, return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        return self._on_batch("predict_step", (x,), None, False, False)

    def fit_generator(
        self, generator: Any, steps_per_epoch: int | None = None, epochs: int = 1, **kwargs: Any
    ) -> History | None:
        return self.fit(generator, steps_per_epoch=steps_per_epoch, epochs=epochs, **kwargs)

    def evaluate_generator(self, generator: Any, steps: int | None = None, **kwargs: Any) -> Any:
        return self.evaluate(generator, steps=steps, **{"verbose": 0, **kwargs})

    def predict_generator(self, generator: Any, steps: int | None = None, **kwargs: Any) -> Any:
        return self.predict(generator, steps=steps, **{"verbose": 0, **kwargs})

    # Describing and saving.

    def summary(
        self,
        line_length: int | None = None,
        positions: Any = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        from shardloop.tf.keras.summary import summary_lines

        if not self.built:
            raise ValueError("This model has not yet been built: call it on a batch, or call build")
        for line in summary_lines(self, line_length, positions, expand_nested, show_trainable):
            (print_fn or print)(line)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, save_format: Any = None, options: Any = None
    ) -> None:
        from shardloop.tf.keras import saving

        saving.save_weights(self, filepath, overwrite, save_format)

    def load_weights(
        self, filepath: Any, skip_mismatch: bool = False, by_name: bool = False, options: Any = None
    ) -> Any:
        from shardloop.tf.keras import saving

        return saving.load_weights(self, filepath, skip_mismatch, by_name)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        from shardloop.tf.keras import saving

        saving.save_model(self, filepath, *args, **kwargs)

    def to_json(self, **kwargs: Any) -> str:
        from shardloop.tf.keras import saving

        return saving.to_json(self, **kwargs)


class _Trainable:
    """Which of a model's layers are trainable now."""

    def __init__(self, model: Model) -> None:
        self._flags = [(layer, layer.trainable) for layer in model._flatten_layers()]

    def restore(self) -> None:
        for layer, trainable in self._flags:
            layer._trainable = trainable


class _Arguments:
    """What `compile` was given, out of reach of the search for a model's layers."""

    def __init__(self, loss: Any, metrics: Any, weighted_metrics: Any, loss_weights: Any) -> None:
        self.loss, self.metrics = loss, metrics
        self.weighted_metrics, self.loss_weights = weighted_metrics, loss_weights


@export("keras.layers.Functional", "keras.layers.Model")
class Functional(Model):
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, **self._ends().get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        with custom_object_scope(custom_objects):
            return cls(*rebuilt(config), name=config.get("name"))
