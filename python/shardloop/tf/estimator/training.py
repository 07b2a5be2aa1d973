"""`train_and_evaluate`."""

import os
from collections import namedtuple
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.estimator.estimator import Estimator
from shardloop.tf.estimator.specs import ModeKeys, checked_hooks
from shardloop.tf.train.training_hooks import CheckpointSaverListener


@export("estimator.Exporter")
class Exporter:
    """Called after each evaluation of `train_and_evaluate`."""

    @property
    def name(self) -> str:
        raise NotImplementedError(f"{type(self).__name__} does not define name")

    def export(
        self,
        estimator: Estimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: dict[str, Any],
        is_the_final_export: bool,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define export")


def _check_input(input_fn: Any, name: str, steps: Any) -> None:
    if not callable(input_fn):
        raise TypeError(f"`input_fn` must be callable, given: {input_fn!r}")
    if steps is not None and steps <= 0:
        raise ValueError(f"Must specify {name} > 0, given: {steps}")


def _checked_exporters(exporters: Any) -> tuple[Exporter, ...]:
    found = (exporters,) if isinstance(exporters, Exporter) else tuple(exporters or ())
    if not all(isinstance(exporter, Exporter) for exporter in found):
        raise TypeError(f"`exporters` must be an Exporter, or several, not {exporters!r}")
    names = [exporter.name for exporter in found]
    if not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"`exporters` must have unique names, not {names}")
    return found


_TrainFields = namedtuple("_TrainFields", "input_fn max_steps hooks saving_listeners")
_EvalFields = namedtuple(
    "_EvalFields", "input_fn steps name hooks exporters start_delay_secs throttle_secs"
)


@export("estimator.TrainSpec")
class TrainSpec(_TrainFields):
    def __new__(
        cls, input_fn: Any, max_steps: Any = None, hooks: Any = None, saving_listeners: Any = None
    ) -> Self:
        _check_input(input_fn, "max_steps", max_steps)
        listeners = tuple(saving_listeners or ())
        return super().__new__(cls, input_fn, max_steps, checked_hooks(hooks), listeners)


@export("estimator.EvalSpec")
class EvalSpec(_EvalFields):
    """`start_delay_secs` is only for an evaluator in a process of its own."""

    def __new__(
        cls,
        input_fn: Any,
        steps: Any = 100,
        name: str | None = None,
        hooks: Any = None,
        exporters: Any = None,
        start_delay_secs: float = 120,
        throttle_secs: float = 600,
    ) -> Self:
        _check_input(input_fn, "steps", steps)
        if not isinstance(name, (str, type(None))):
            raise TypeError(f"`name` must be string, given: {name!r}")
        for field, seconds in (("start_delay", start_delay_secs), ("throttle", throttle_secs)):
            if seconds < 0:
                raise ValueError(f"Must specify {field}_secs >= 0, given: {seconds}")
        hooks, exporters = checked_hooks(hooks), _checked_exporters(exporters)
        return super().__new__(
            cls, input_fn, steps, name, hooks, exporters, start_delay_secs, throttle_secs
        )


class _Evaluator(CheckpointSaverListener):
    def __init__(self, estimator: Estimator, spec: EvalSpec, max_steps: Any) -> None:
        self._estimator, self._spec, self._max_steps = estimator, spec, max_steps
        self._schedule = _core.EvaluationSchedule(float(spec.throttle_secs))
        self.results: tuple[Any, Any] = None, None

    def after_save(self, session: Any, global_step_value: int) -> None:
        if self._schedule.after_save(int(global_step_value)):
            self._evaluate()

    def end(self, session: Any, global_step_value: int) -> None:
        if self._schedule.at_end(int(global_step_value)):
            self._evaluate()

    def _evaluate(self) -> None:
        estimator, spec = self._estimator, self._spec
        checkpoint = estimator._trained()
        metrics = estimator.evaluate(spec.input_fn, spec.steps, spec.hooks, checkpoint, spec.name)
        final = bool(self._max_steps and metrics["global_step"] >= self._max_steps)
        exports = [
            exporter.export(
                estimator=estimator,
                export_path=os.path.join(estimator.model_dir, "export", exporter.name),
                checkpoint_path=checkpoint,
                eval_result=metrics,
                is_the_final_export=final,
            )
            for exporter in spec.exporters
        ]
        self.results = metrics, exports


@export("estimator.train_and_evaluate")
def train_and_evaluate(estimator: Any, train_spec: Any, eval_spec: Any) -> tuple[Any, Any]:
    """Gives the last evaluation's results, and those of its exporters."""
    for name, value, kind in [
        ("estimator", estimator, Estimator),
        ("train_spec", train_spec, TrainSpec),
        ("eval_spec", eval_spec, EvalSpec),
    ]:
        if not isinstance(value, kind):
            raise TypeError(f"`{name}` must have type `tf.estimator.{kind.__name__}`: {value!r}")
    # A fault in these should not wait for the first checkpoint.
    _, plan = estimator._plan(ModeKeys.EVAL)
    _core.check_steps(plan, estimator._count(plan, eval_spec.steps), None)
    evaluator = _Evaluator(estimator, eval_spec, train_spec.max_steps)
    estimator.train(
        train_spec.input_fn,
        train_spec.hooks,
        max_steps=train_spec.max_steps,
        saving_listeners=[*train_spec.saving_listeners, evaluator],
    )
    return evaluator.results
