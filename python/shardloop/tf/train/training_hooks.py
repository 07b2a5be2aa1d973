"""The standard hooks of training. When each acts is decided in C++, which calls back the methods
that subclasses replace."""

import os
import posixpath
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardloop import _core
from shardloop.tf import protos
from shardloop.tf.framework import GraphKeys, get_default_graph
from shardloop.tf.platform.logging import get_logger
from shardloop.tf.saved_model.graphs import write_training_graph
from shardloop.tf.summary.writer import FileWriterCache
from shardloop.tf.train.hooks import (
    NativeHook,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    hook_spellings,
    needed_global_step,
    step_count,
)


def _every(steps: Any, secs: Any) -> _core.Every:
    if (steps is None) == (secs is None):
        raise ValueError("Exactly one of a number of steps and a number of seconds must be given.")
    count = None if steps is None else step_count(steps)
    return _core.Every(count, None if secs is None else float(secs))


@hook_spellings("SecondOrStepTimer")
class SecondOrStepTimer:
    """Triggers at first, and then once each period, but not twice for one step."""

    def __init__(self, every_secs: Any = None, every_steps: Any = None) -> None:
        self._timer = _core.Timer(_every(every_steps, every_secs))

    def reset(self) -> None:
        self._timer.reset()

    def should_trigger_for_step(self, step: Any) -> bool:
        return self._timer.is_due(int(step))

    def update_last_triggered_step(self, step: Any) -> tuple[float | None, int | None]:
        """Gives the seconds and the steps since the last time."""
        return self._timer.mark(int(step))

    def last_triggered_step(self) -> int | None:
        return self._timer.last_step()


@hook_spellings("CheckpointSaverListener")
class CheckpointSaverListener:
    def begin(self) -> None:
        pass

    def before_save(self, session: Any, global_step_value: int) -> None:
        pass

    def after_save(self, session: Any, global_step_value: int) -> bool | None:
        """True stops training."""
        return None

    def end(self, session: Any, global_step_value: int) -> None:
        pass


class _LateSaver:
    """The saver of a hook, which a scaffold may supply only after the hook has begun."""

    def __init__(self, hook: "CheckpointSaverHook") -> None:
        self._hook = weakref.proxy(hook)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        return self._hook._get_saver().save(*args, **kwargs)


@hook_spellings("CheckpointSaverHook")
class CheckpointSaverHook(NativeHook):
    """Saves when a session is created, after the first run of each new period, and at the end."""

    _hook: _core.CheckpointSaverHook

    def __init__(
        self,
        checkpoint_dir: Any,
        save_secs: Any = None,
        save_steps: Any = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Iterable[Any] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("You cannot provide both saver and scaffold.")
        self._saver, self._scaffold, self._save_graph_def = saver, scaffold, save_graph_def
        self._checkpoint_dir, self._basename = os.fsdecode(checkpoint_dir), checkpoint_basename
        self._save_path = posixpath.join(self._checkpoint_dir, checkpoint_basename)
        self._listeners = list(listeners or ())
        self._every = _every(save_steps, save_secs)
        self._timer = SecondOrStepTimer(save_secs, save_steps)

    def begin(self) -> None:
        self._global_step_tensor = needed_global_step("CheckpointSaverHook")
        owner = weakref.proxy(self)
        self._hook = _core.CheckpointSaverHook(
            self._checkpoint_dir,
            self._basename,
            self._every,
            _LateSaver(self),
            self._listeners,
            owner,
            lambda: owner._session,
        )
        self._timer._timer = self._hook.timer()
        self._hook.begin(self._global_step_tensor.graph)

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._save_graph_def:
            write_training_graph(session.graph, self._checkpoint_dir)
        super().after_create_session(session, coord)

    def _save(self, session: Any, step: Any) -> bool:
        """Gives whether a listener asked to stop."""
        return self._hook.save(self._enter(session), int(step))

    def _get_saver(self) -> Any:
        if self._scaffold is not None:
            return self._scaffold.saver
        if self._saver is not None:
            return self._saver
        savers = self._global_step_tensor.graph.get_collection(GraphKeys.SAVERS)
        if len(savers) != 1:
            raise RuntimeError(
                f"The collection 'savers' has {len(savers)} items; give CheckpointSaverHook a "
                "saver or a scaffold"
            )
        return savers[0]


def _writer_for(given: Any, folder: Any) -> Any:
    return FileWriterCache.get(folder) if given is None and folder else given


@hook_spellings("StepCounterHook")
class StepCounterHook(NativeHook):
    """Logs the steps per second, and writes them as a summary."""

    def __init__(
        self,
        every_n_steps: Any = 100,
        every_n_secs: Any = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        self._every = _every(every_n_steps, every_n_secs)
        self._output_dir, self._summary_writer = output_dir, summary_writer

    def begin(self) -> None:
        step = self._global_step_tensor = needed_global_step("StepCounterHook")
        self._summary_writer = _writer_for(self._summary_writer, self._output_dir)
        self._summary_tag = f"{step.op.name}/sec"
        self._hook = _core.StepCounterHook(self._every, weakref.proxy(self))
        self._hook.begin(step.graph)

    def _log_and_record(self, elapsed_steps: int, elapsed_time: float, global_step: int) -> None:
        rate = elapsed_steps / elapsed_time
        if self._summary_writer is not None:
            value = {"tag": self._summary_tag, "simple_value": rate}
            self._summary_writer.add_summary(protos.message("Summary")(value=[value]), global_step)
        get_logger().info("%s: %g", self._summary_tag, rate)

    def end(self, session: Any) -> None:
        if self._summary_writer is not None:
            self._summary_writer.flush()


@hook_spellings("SummarySaverHook")
class SummarySaverHook(NativeHook):
    """Fetches summaries with the first run of each period, and writes them."""

    _hook: _core.SummarySaverHook

    def __init__(
        self,
        save_steps: Any = None,
        save_secs: Any = None,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Exactly one of scaffold or summary_op must be provided.")
        self._every = _every(save_steps, save_secs)
        self._output_dir, self._summary_writer = output_dir, summary_writer
        self._scaffold, self._summary_op = scaffold, summary_op

    def begin(self) -> None:
        step = self._global_step_tensor = needed_global_step("SummarySaverHook")
        self._summary_writer = _writer_for(self._summary_writer, self._output_dir)
        self._hook = _core.SummarySaverHook(self._every, weakref.proxy(self))
        self._hook.begin(step.graph)

    def _get_summary_op(self) -> list[Any] | None:
        found = self._scaffold.summary_op if self._summary_op is None else self._summary_op
        return found if found is None or isinstance(found, list) else [found]

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._hook.before_run(self._enter(run_context.session))
        return SessionRunArgs(self._get_summary_op()) if self._hook.is_due() else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        self._fetched = run_values.results or ()
        super().after_run(run_context, run_values)

    def _write(self, step: int, first: bool) -> None:
        if self._summary_writer is None:
            return
        if first:
            self._summary_writer.add_session_log(protos.message("SessionLog")(status="START"), step)
        for summary in self._fetched:
            self._summary_writer.add_summary(summary, step)

    def end(self, session: Any = None) -> None:
        if self._summary_writer is not None:
            self._summary_writer.flush()


def _logged_element(given: Any) -> Any:
    graph = get_default_graph()
    if not isinstance(given, str):
        if getattr(given, "graph", None) is not graph:
            raise ValueError(f"{given!r} is not in the current graph, and cannot be logged")
        return given
    if ":" in given:
        return graph.get_tensor_by_name(given)
    outputs = graph.get_operation_by_name(given).outputs
    if len(outputs) != 1:
        raise ValueError(f"Name {given} is ambiguous: the op has {len(outputs)} outputs")
    return outputs[0]


@hook_spellings("LoggingTensorHook")
class LoggingTensorHook(SessionRunHook):
    """Logs tensors, as NumPy prints them. It counts runs, not global steps."""

    def __init__(
        self,
        tensors: Any,
        every_n_iter: Any = None,
        every_n_secs: Any = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"invalid every_n_iter={every_n_iter}.")
        self._periodic = not at_end or every_n_iter is not None or every_n_secs is not None
        self._timer = SecondOrStepTimer(every_n_secs, every_n_iter if self._periodic else 1)
        self._tag_order = sorted(tensors) if isinstance(tensors, dict) else list(tensors)
        self._tensors = tensors if isinstance(tensors, dict) else {t: t for t in self._tag_order}
        self._log_at_end, self._formatter = at_end, formatter

    def begin(self) -> None:
        self._timer.reset()
        self._iter_count = 0
        self._current_tensors = {tag: _logged_element(t) for tag, t in self._tensors.items()}

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        due = self._timer.should_trigger_for_step(self._iter_count)
        self._should_trigger = self._periodic and due
        return SessionRunArgs(self._current_tensors) if self._should_trigger else None

    def _log_tensors(self, tensor_values: dict[Any, Any]) -> None:
        seconds, _ = self._timer.update_last_triggered_step(self._iter_count)
        with np.printoptions(suppress=True):
            if self._formatter is not None:
                line = self._formatter(tensor_values)
            else:
                line = ", ".join(f"{tag} = {tensor_values[tag]!s}" for tag in self._tag_order)
                line += "" if seconds is None else f" ({seconds:.3f} sec)"
        get_logger().info(line)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._should_trigger:
            self._log_tensors(run_values.results)
        self._iter_count += 1

    def end(self, session: Any) -> None:
        if self._log_at_end:
            self._log_tensors(session.run(self._current_tensors))


@hook_spellings("NanLossDuringTrainingError")
class NanLossDuringTrainingError(RuntimeError):
    def __str__(self) -> str:
        return "NaN loss during training."


@hook_spellings("NanTensorHook")
class NanTensorHook(SessionRunHook):
    """Raises NanLossDuringTrainingError when the loss is NaN, or else stops training."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss_tensor, self._fail_on_nan_loss = loss_tensor, fail_on_nan_loss
        self._hook = _core.NanTensorHook(bool(fail_on_nan_loss))

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss_tensor)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._hook.after_run(run_context.session._engine, [np.asarray(run_values.results)]):
            run_context.request_stop()


@hook_spellings("GlobalStepWaiterHook")
class GlobalStepWaiterHook(SessionRunHook):
    """Holds the first run back until others have brought the global step so far."""

    def __init__(self, wait_until_step: int) -> None:
        self._wait_until_step = wait_until_step

    def begin(self) -> None:
        self._hook = _core.GlobalStepWaiterHook(step_count(self._wait_until_step))
        self._hook.begin(needed_global_step("GlobalStepWaiterHook").graph)

    def before_run(self, run_context: SessionRunContext) -> None:
        self._hook.wait(run_context.session._engine)
