"""The hooks of a monitored session."""

import math
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import GraphKeys
from shardloop.tf.framework.state import get_global_step
from shardloop.tf.framework.variables import Variable, as_variable


def hook_spellings(name: str) -> Any:
    return export(f"estimator.{name}", v1=[f"train.{name}"])


@hook_spellings("SessionRunArgs")
class SessionRunArgs(NamedTuple):
    """What a hook adds to a run."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


@hook_spellings("SessionRunValues")
class SessionRunValues(NamedTuple):
    results: Any
    options: Any
    run_metadata: Any


@hook_spellings("SessionRunContext")
class SessionRunContext:
    """One run, as its hooks see it. Running `session` directly involves no hooks."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args = original_args
        self.session = session
        self.stop_requested = False

    def request_stop(self) -> None:
        self.stop_requested = True


@hook_spellings("SessionRunHook")
class SessionRunHook:
    """Its methods are called in this order. Only `begin` may add ops."""

    def begin(self) -> None:
        pass

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        pass

    def end(self, session: Any) -> None:
        pass


class NativeHook(SessionRunHook):
    """Passes each call on to a hook of the library's, which `begin` makes."""

    _hook: _core.Hook

    def _enter(self, session: Any) -> _core.Session:
        # For what the library calls back meanwhile.
        self._session = session
        return session._engine

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._hook.after_create_session(self._enter(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._hook.after_run(self._enter(run_context.session), []):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._hook.end(self._enter(session))


def step_count(steps: Any) -> int:
    """A count is often written as 1e6, as infinity, or as the result of a division."""
    return math.ceil(max(-(2**62), min(steps, 2**62)))


def needed_global_step(hook: str) -> Variable:
    found = get_global_step()
    if found is None:
        raise RuntimeError(f"Global step should be created to use {hook}.")
    step = as_variable(found)
    _core.set_global_step(step)
    step.graph.get_collection_ref(GraphKeys.GLOBAL_STEP)[:] = [step]
    return step


@hook_spellings("StopAtStepHook")
class StopAtStepHook(NativeHook):
    """Stops at `last_step`, or `num_steps` after the step at which the first session starts."""

    def __init__(self, num_steps: Any = None, last_step: Any = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Exactly one of num_steps and last_step must be specified.")
        self._num_steps, self._last_step = num_steps, last_step

    def begin(self) -> None:
        step = self._global_step_tensor = needed_global_step("StopAtStepHook")
        relative = self._num_steps is not None
        count = step_count(self._num_steps if relative else self._last_step)
        self._hook = _core.StopAtStepHook(count, relative, step)
        self._hook.begin(step.graph)


@hook_spellings("FinalOpsHook")
class FinalOpsHook(SessionRunHook):
    """Runs `final_ops` at the end. Until then, `final_ops_values` is None."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._final_ops, self._final_ops_feed_dict = final_ops, final_ops_feed_dict
        self._final_ops_values = None

    @property
    def final_ops_values(self) -> Any:
        return self._final_ops_values

    def end(self, session: Any) -> None:
        if self._final_ops is not None:
            self._final_ops_values = session.run(self._final_ops, self._final_ops_feed_dict)


@hook_spellings("FeedFnHook")
class FeedFnHook(SessionRunHook):
    """Adds what `feed_fn` returns to the feeds of each run."""

    def __init__(self, feed_fn: Any) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())
