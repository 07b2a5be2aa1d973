"""`train_and_evaluate`."""

import os
import time
from collections import namedtuple
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.estimator.estimator import Estimator, load_global_step
from shardloop.tf.estimator.run_config import TaskType
from shardloop.tf.estimator.specs import ModeKeys, checked_hooks
from shardloop.tf.train.server import Server
from shardloop.tf.train.training_hooks import CheckpointSaverListener

_LOOK_SECS = 0.25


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

    def follow_checkpoints(self) -> None:
        """In a task of its own. The last checkpoint waits for no delay or throttle."""
        estimator, evaluated = self._estimator, None
        due = time.monotonic() + self._spec.start_delay_secs
        while not (evaluated and self._is_final(self.results[0]["global_step"])):
            latest = estimator.latest_checkpoint()
            if latest not in (None, evaluated) and (
                time.monotonic() >= due or self._is_final(load_global_step(estimator.model_dir))
            ):
                due = time.monotonic() + self._spec.throttle_secs
                evaluated = self._evaluate()
            else:
                time.sleep(_LOOK_SECS)

    def _is_final(self, step: int) -> bool:
        return bool(self._max_steps and step >= self._max_steps)

    def _evaluate(self) -> str:
        estimator, spec = self._estimator, self._spec
        checkpoint = estimator._trained()
        metrics = estimator.evaluate(spec.input_fn, spec.steps, spec.hooks, checkpoint, spec.name)
        exports = [
            exporter.export(
                estimator=estimator,
                export_path=os.path.join(estimator.model_dir, "export", exporter.name),
                checkpoint_path=checkpoint,
                eval_result=metrics,
                is_the_final_export=self._is_final(metrics["global_step"]),
            )
            for exporter in spec.exporters
        ]
        self.results = metrics, exports
        return checkpoint


@export("estimator.train_and_evaluate")
def train_and_evaluate(estimator: Any, train_spec: Any, eval_spec: Any) -> Any:
    """Gives the last evaluation's results, and those of its exporters. In a cluster it plays the
    part that TF_CONFIG names, and gives None."""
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
    config = estimator._config
    if config.task_type == TaskType.EVALUATOR:
        if config.task_id > 0:
            raise ValueError(f"there can only be one `evaluator` task, not also {config.task_id}")
        evaluator.follow_checkpoints()
        return None
    if config.task_type == TaskType.PS:
        Server(config.cluster_spec, TaskType.PS, config.task_id, config.protocol).join()
        return None
    if config.task_type not in (TaskType.CHIEF, TaskType.MASTER, TaskType.WORKER):
        raise ValueError(f"Task type {config.task_type} is not supported by train_and_evaluate")
    evaluates = not config.cluster_spec or config.task_type == TaskType.MASTER
    estimator.train(
        train_spec.input_fn,
        train_spec.hooks,
        max_steps=train_spec.max_steps,
        saving_listeners=[*train_spec.saving_listeners, *[evaluator] * evaluates],
    )
    return None if config.cluster_spec else evaluator.results
