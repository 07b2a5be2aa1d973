"""`tf.keras.callbacks`."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf.framework import nest
from shardloop.tf.keras import state
from shardloop.tf.keras.serialization import keras_export
from shardloop.tf.platform.logging import get_logger

callback = keras_export("callbacks")
_PHASES = ("train", "test", "predict")


def _warn_missing(who: Any, logs: dict[str, Any]) -> None:
    get_logger().warning(
        "%s watches `%s`, which is not among the logs: %s",
        *(type(who).__name__, who.monitor, ", ".join(logs)),
    )


@callback
class Callback:
    """A subclass overrides the hooks that it needs. `logs` may be added to at an epoch's end."""

    model: Any = None
    params: Any = None
    validation_data = None

    def __init__(self) -> None:
        pass

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def set_model(self, model: Any) -> None:
        self.model = model

    def _watches_batches(self, phase: str) -> bool:
        names = [f"on_{phase}_batch_begin", f"on_{phase}_batch_end"]
        names += ["on_batch_begin", "on_batch_end"] * (phase == "train")
        own = (getattr(getattr(self, name), "__func__", None) for name in names)
        return any(hook is not getattr(Callback, n) for hook, n in zip(own, names, strict=True))

    def _at_edge(self, logs: Any = None) -> None:
        pass

    on_train_begin = on_train_end = on_test_begin = on_test_end = _at_edge
    on_predict_begin = on_predict_end = _at_edge

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        pass

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        pass

    on_epoch_end = on_epoch_begin
    on_batch_end = on_test_batch_begin = on_test_batch_end = on_batch_begin
    on_predict_batch_begin = on_predict_batch_end = on_batch_begin

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.on_batch_begin(batch, logs=logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.on_batch_end(batch, logs=logs)


@callback
class CallbackList:
    """Has each hook of a Callback, and calls that of each of its callbacks."""

    pack_outputs: Callable[[Any], Any] = list

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks = nest.flatten(callbacks) if callbacks else []
        self.model = model
        if add_history and not any(isinstance(x, History) for x in self.callbacks):
            self.callbacks.append(History())
        if model is not None:
            self.set_model(model)
        if params:
            self.set_params(params)

    @staticmethod
    def of(
        given: Any, model: Any, verbose: int, epochs: int, steps: int | None, history: bool = False
    ) -> CallbackList:
        listed = given.callbacks if isinstance(given, CallbackList) else given
        return CallbackList(
            listed, history, model=model, verbose=verbose, epochs=epochs, steps=steps
        )

    def append(self, callback: Callback) -> None:
        self.callbacks.append(callback)

    def __iter__(self) -> Iterator[Callback]:
        return iter(self.callbacks)

    def set_model(self, model: Any) -> None:
        self.model = model
        for own in self.callbacks:
            own.set_model(model)
            if isinstance(own, History):
                model.history = own

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params
        for own in self.callbacks:
            own.set_params(params)

    def _watches_batches(self) -> list[bool]:
        return [any(own._watches_batches(phase) for own in self.callbacks) for phase in _PHASES]

    def __getattr__(self, hook: str) -> Callable[..., None]:
        if not hook.startswith("on_") or not hasattr(Callback, hook):
            raise AttributeError(hook)
        counted = "batch" in hook or "epoch" in hook

        def call_all(*args: Any, logs: Any = None, **batch_or_epoch: int) -> None:
            args += tuple(batch_or_epoch.values())
            logs = args[counted] if len(args) > counted else logs
            if isinstance(logs, list):
                logs = {"outputs": self.pack_outputs(logs)}
            logs = {} if logs is None else logs
            for own in self.callbacks:
                getattr(own, hook)(*args[:counted], logs)

        return call_all


@callback
class History(Callback):
    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self.epoch = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)


@callback
class LambdaCallback(Callback):
    """Takes its hooks as functions."""

    def __init__(
        self,
        on_epoch_begin: Any = None,
        on_epoch_end: Any = None,
        on_batch_begin: Any = None,
        on_batch_end: Any = None,
        on_train_begin: Any = None,
        on_train_end: Any = None,
        **kwargs: Any,
    ) -> None:
        hooks = {key: x for key, x in locals().items() if key.startswith("on_")} | kwargs
        vars(self).update({key: x for key, x in hooks.items() if x is not None})

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.on_batch_end(batch, logs)

    def _watches_batches(self, phase: str) -> bool:
        return any("batch" in key for key in vars(self))


@callback
class TerminateOnNaN(Callback):
    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        if not np.all(np.isfinite((logs or {}).get("loss", 0))):
            print(f"Batch {batch}: Invalid loss, terminating training")
            self.model.stop_training = True


def _maximizes(mode: str) -> bool | None:
    if mode not in ("auto", "min", "max"):
        raise ValueError(f"mode must be 'auto', 'min' or 'max', not {mode!r}")
    return None if mode == "auto" else mode == "max"


@callback
class EarlyStopping(Callback):
    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        self.monitor, self.min_delta, self.patience = monitor, min_delta, patience
        self.verbose, self.baseline, self._maximize = verbose, baseline, _maximizes(mode)
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        EarlyStopping.on_train_begin(self)

    def on_train_begin(self, logs: Any = None) -> None:
        settings = float(self.min_delta), int(self.patience), self._maximize, self.baseline
        self._judge = _core.EarlyStopping(self.monitor, *settings)
        self.best, self.best_epoch, self.wait, self.stopped_epoch = self._judge.state()
        self.best_weights: Any = None

    def get_monitor_value(self, logs: Any) -> Any:
        if self.monitor not in (logs or {}):
            _warn_missing(self, logs or {})
        return (logs or {}).get(self.monitor)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        current = self.get_monitor_value(logs)
        if current is None or epoch < self.start_from_epoch:
            return
        self._judge.judge(epoch, {self.monitor: float(current)})
        self.best, self.best_epoch, self.wait, self.stopped_epoch = self._judge.state()
        if self.restore_best_weights and (self.best_weights is None or self.best_epoch == epoch):
            self.best_weights = self.model.get_weights()
        if self.stopped_epoch:
            self.model.stop_training = True
            if self.restore_best_weights:
                if self.verbose:
                    print(
                        "Restoring model weights from the end of the best epoch: "
                        f"{self.best_epoch + 1}."
                    )
                self.model.set_weights(self.best_weights)

    def on_train_end(self, logs: Any = None) -> None:
        if self.stopped_epoch and self.verbose:
            print(f"Epoch {self.stopped_epoch + 1}: early stopping")


class _Best(Callback):
    """Follows the best value of the result named `monitor`."""

    def _watch(self, monitor: str, mode: str, best: float | None = None) -> None:
        maximize = _maximizes(mode)
        if maximize is None:
            maximize = "acc" in monitor
        self.monitor, self._sign = monitor, 1 if maximize else -1
        self.best = -self._sign * math.inf if best is None else best

    def _gains(self, current: float, margin: float = 0.0) -> bool:
        return self._sign * current > self._sign * self.best + margin


@callback
class ModelCheckpoint(_Best):
    """`filepath` is formatted with `epoch` and the logs. `save_freq` may be a number of batches."""

    def __init__(
        self,
        filepath: Any,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: Any = "epoch",
        options: Any = None,
        initial_value_threshold: float | None = None,
        period: int = 1,
    ) -> None:
        if save_freq != "epoch" and not isinstance(save_freq, int):
            raise ValueError(f"save_freq must be 'epoch' or a number of batches, not {save_freq!r}")
        self.filepath, self.verbose = os.fspath(filepath), verbose
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.save_freq, self.period = save_freq, period
        if mode == "auto" and monitor.startswith("fmeasure"):
            mode = "max"
        self._watch(monitor, mode, initial_value_threshold)
        self._epoch = self._unsaved = 0

    def on_train_begin(self, logs: Any = None) -> None:
        from shardloop.tf.keras.saving import check_can_save

        # Better now than after an epoch's work.
        check_can_save(self.model, self.filepath, self.save_weights_only)

    def _watches_batches(self, phase: str) -> bool:
        counts = self.save_freq != "epoch" or type(self) is not ModelCheckpoint
        return counts and super()._watches_batches(phase)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.save_freq != "epoch":
            self._count(self.save_freq, {**(logs or {}), "batch": batch + 1})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.save_freq == "epoch":
            self._epoch = epoch
            self._count(self.period, logs or {})

    def _count(self, every: int, logs: dict[str, Any]) -> None:
        self._unsaved = (self._unsaved + 1) % max(every, 1)
        if self._unsaved:
            return
        try:
            path = self.filepath.format(**{**logs, "epoch": self._epoch + 1})
        except KeyError as missing:
            raise KeyError(f"{self.filepath} names {missing}, which is not in the logs") from None
        news, saves = f"saving model to {path}", True
        if self.save_best_only:
            if self.monitor not in logs:
                _warn_missing(self, logs)
                return
            now = logs[self.monitor]
            if saves := self._gains(now):
                news = f"{self.monitor} improved from {self.best:.5f} to {now:.5f}, {news}"
                self.best = now
            else:
                news = f"{self.monitor} did not improve from {self.best:.5f}"
        if self.verbose:
            print(f"\nEpoch {self._epoch + 1}: {news}")
        if saves:
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)


def _rate_of(model: Any) -> Any:
    return state.get_value(model.optimizer.learning_rate)


@callback
class LearningRateScheduler(Callback):
    """`schedule` takes the epoch, and if it can, the current rate."""

    def __init__(self, schedule: Callable[..., Any], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        arguments = [epoch, float(_rate_of(self.model))]
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments.pop()
        rate = state.get_value(self.schedule(*arguments))
        if not isinstance(rate, (float, np.floating)):
            raise ValueError(f"the schedule must give a float, not {rate!r}")
        self.model.optimizer.learning_rate = rate
        if self.verbose:
            print(f"\nEpoch {epoch + 1}: LearningRateScheduler setting learning rate to {rate}.")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["lr"] = _rate_of(self.model)


@callback
class ReduceLROnPlateau(_Best):
    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"the factor must be below 1, not {factor}")
        self.monitor, self.mode, self.factor, self.patience = monitor, mode, factor, patience
        self.verbose, self.min_delta = verbose, min_delta
        self.cooldown, self.min_lr = cooldown, min_lr
        ReduceLROnPlateau.on_train_begin(self)

    def on_train_begin(self, logs: Any = None) -> None:
        self._watch(self.monitor, self.mode)
        self.cooldown_counter = self.wait = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        rate = logs["lr"] = _rate_of(self.model)
        if self.monitor not in logs:
            _warn_missing(self, logs)
            return
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._gains(logs[self.monitor], self.min_delta):
            self.best, self.wait = logs[self.monitor], 0
        elif self.cooldown_counter == 0:
            self.wait += 1
            if self.wait >= self.patience and rate > np.float32(self.min_lr):
                rate = self.model.optimizer.learning_rate = max(rate * self.factor, self.min_lr)
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose:
                    print(
                        f"\nEpoch {epoch + 1}: ReduceLROnPlateau reducing learning rate to {rate}."
                    )
