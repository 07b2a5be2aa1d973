"""Monitored sessions. The order of hooks, and the rules of recovery and stopping, are in C++."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.client.config import RunMetadata, RunOptions
from shardloop.tf.client.fetches import FetchMapper
from shardloop.tf.client.session import BaseSession
from shardloop.tf.framework import Graph, get_default_graph
from shardloop.tf.framework.errors import OutOfRangeError
from shardloop.tf.train.coordinator import Coordinator
from shardloop.tf.train.hooks import SessionRunArgs, SessionRunContext, SessionRunValues
from shardloop.tf.train.queue_runners import start_queue_runners
from shardloop.tf.train.scaffold import ChiefSessionCreator, Scaffold, WorkerSessionCreator
from shardloop.tf.train.training_hooks import CheckpointSaverHook, StepCounterHook, SummarySaverHook

USE_DEFAULT = export("python.training.monitored_session.USE_DEFAULT")(object())


class _Run(threading.local):
    """The run that this thread is making."""

    context: SessionRunContext
    options: Any
    metadata: Any
    mappers: dict[Any, FetchMapper | None]


class Connection:
    """The current session, which each recovery replaces."""

    session: BaseSession
    coord: Coordinator

    def __init__(self, creator: Any, grace_secs: float) -> None:
        self._creator, self._grace_secs = creator, grace_secs
        self.graph = get_default_graph()
        self.run = _Run()
        self.error: BaseException | None = None

    def open(self) -> tuple[_core.Session, Callable[[], None]]:
        with self.graph.as_default():
            session = self._creator.create_session()
        if not isinstance(session, BaseSession) or type(session).run is not BaseSession.run:
            raise NotImplementedError(
                f"a monitored session cannot run through {type(session).__name__}.run; "
                "its creator must give a plain tf.Session"
            )
        coord = Coordinator(clean_stop_exception_types=[])
        self.session, self.coord, self.error = session, coord, None
        start_queue_runners(session, coord)

        def close() -> None:
            coord.request_stop()
            try:
                coord.join(stop_grace_period_secs=self._grace_secs, ignore_live_threads=True)
            except BaseException as error:
                self.error = error
            session.close()

        return session._engine, close

    def begin_run(self, asked: SessionRunArgs, options: Any = None, metadata: Any = None) -> None:
        run = self.run
        run.context = SessionRunContext(asked, self.session)
        run.options, run.metadata = options or RunOptions(), metadata or RunMetadata()
        run.mappers = {}


class HookAdapter:
    """Turns a hook's nested fetches and feeds into the flat ones of C++, and back."""

    def __init__(self, hook: Any, connection: Connection) -> None:
        self._hook, self._connection = hook, connection

    def begin(self) -> None:
        self._hook.begin()

    def after_create_session(self) -> None:
        self._hook.after_create_session(self._connection.session, self._connection.coord)

    def before_run(self) -> tuple[Any, ...] | None:
        session, run = self._connection.session, self._connection.run
        run.context.session = session
        request = self._hook.before_run(run.context)
        fetches = None if request is None else request.fetches
        mapper = run.mappers[self] = None if fetches is None else FetchMapper(fetches)
        if request is None:
            return None
        unique = () if mapper is None else tuple(mapper.unique_fetches())
        timeout_ms = 0 if request.options is None else request.options.timeout_in_ms
        return *session._call(unique, request.feed_dict), timeout_ms

    def after_run(self, values: list[Any]) -> bool:
        run = self._connection.run
        mapper = run.mappers[self]
        results = None if mapper is None else mapper.build_results(values)
        self._hook.after_run(run.context, SessionRunValues(results, run.options, run.metadata))
        return run.context.stop_requested

    def end(self) -> None:
        self._hook.end(self._connection.session)


class _MonitoredSession:
    class StepContext:
        """What `run_step_fn` passes to its function."""

        def __init__(self, session: Any, run_with_hooks_fn: Callable[..., Any]) -> None:
            self.session, self.run_with_hooks = session, run_with_hooks_fn

        def request_stop(self) -> NoReturn:
            raise StopIteration("step_fn has requested the iterations to stop.")

    def __init__(self, creator: Any, hooks: Any, recover: bool, grace_secs: float) -> None:
        connection = self._connection = Connection(creator or ChiefSessionCreator(), grace_secs)
        adapters = [HookAdapter(hook, connection) for hook in hooks or ()]
        self._monitor: _core.Monitor | None = _core.Monitor(
            connection.graph, connection.open, adapters, recover
        )

    def _open_monitor(self) -> _core.Monitor:
        if self._monitor is None:
            raise RuntimeError("Session is already closed.")
        return self._monitor

    @property
    def graph(self) -> Graph | None:
        return None if self._monitor is None else self._connection.graph

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Runs `fetches` and what the hooks ask for, as one."""
        return self._run(True, fetches, feed_dict, options, run_metadata)

    def _run(
        self,
        retry: bool,
        fetches: Any,
        feed_dict: Any = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        monitor = self._open_monitor()
        session = self._connection.session
        self._connection.begin_run(SessionRunArgs(fetches, feed_dict), options, run_metadata)
        mapper = FetchMapper(fetches)
        call, values = session._call(tuple(mapper.unique_fetches()), feed_dict)
        return mapper.build_results(monitor.run(call, values, session._timeout(options), retry))

    def run_step_fn(self, step_fn: Callable[[StepContext], Any]) -> Any:
        """Calls `step_fn`, and again from its start after each recovery."""
        results = []

        def with_hooks(*args: Any, **kwargs: Any) -> Any:
            return self._run(False, *args, **kwargs)

        def step() -> None:
            results.append(step_fn(self.StepContext(self._connection.session, with_hooks)))

        self._open_monitor().with_recovery(step)
        return results[0]

    def should_stop(self) -> bool:
        if self._monitor is None or self._monitor.should_stop():
            return True
        if not self._connection.coord.should_stop():
            return False
        # A thread's error may call for a new session. Any other is for `close` to raise.
        try:
            self._monitor.with_recovery(lambda: self._connection.coord.raise_requested_exception())
        except Exception:
            return True
        return self._connection.coord.should_stop()

    def close(self) -> None:
        self._close(end_hooks=True)

    def _close(self, end_hooks: bool) -> None:
        monitor = self._open_monitor()
        try:
            monitor.close(end_hooks)
        finally:
            self._monitor = None
        if self._connection.error is not None:
            raise self._connection.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> bool:
        """The end of the input is no error."""
        clean = kind in (None, OutOfRangeError, StopIteration)
        self._close(end_hooks=clean)
        return clean


@export(v1=["train.MonitoredSession"])
class MonitoredSession(_MonitoredSession):
    """Answers AbortedError and UnavailableError with a new session, and another try."""

    def __init__(
        self, session_creator: Any = None, hooks: Any = None, stop_grace_period_secs: float = 120
    ) -> None:
        super().__init__(session_creator, hooks, True, stop_grace_period_secs)


@export(v1=["train.SingularMonitoredSession"])
class SingularMonitoredSession(_MonitoredSession):
    """A chief's session that never recovers."""

    def __init__(
        self,
        hooks: Any = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        creator = ChiefSessionCreator(
            scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path
        )
        super().__init__(creator, hooks, False, stop_grace_period_secs)

    def raw_session(self) -> BaseSession | None:
        return None if self._monitor is None else self._connection.session


@export(v1=["train.MonitoredTrainingSession"])
def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: Any = None,
    scaffold: Scaffold | None = None,
    hooks: Iterable[Any] | None = None,
    chief_only_hooks: Iterable[Any] | None = None,
    save_checkpoint_secs: Any = USE_DEFAULT,
    save_summaries_steps: Any = USE_DEFAULT,
    save_summaries_secs: Any = USE_DEFAULT,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: Any = USE_DEFAULT,
    summary_dir: Any = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """The chief restores from `checkpoint_dir`, and saves there every 600 seconds. It writes
    summaries every 100 steps. A period of None or 0 turns either off."""
    scaffold = scaffold or Scaffold()
    if not is_chief:
        worker = WorkerSessionCreator(scaffold, master, config, max_wait_secs)
        return MonitoredSession(worker, hooks, stop_grace_period_secs)
    own = list(chief_only_hooks or ())
    if summary_dir := summary_dir or checkpoint_dir:
        if (log_step_count_steps or 0) > 0:
            own.append(StepCounterHook(log_step_count_steps, output_dir=summary_dir))
        if period := _period(save_summaries_steps, save_summaries_secs, save_steps=100):
            own.append(SummarySaverHook(output_dir=summary_dir, scaffold=scaffold, **period))
    period = _period(save_checkpoint_steps, save_checkpoint_secs, save_secs=600)
    if checkpoint_dir and period:
        period["save_graph_def"] = save_graph_def
        own.append(CheckpointSaverHook(checkpoint_dir, scaffold=scaffold, **period))
    chief = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(chief, [*own, *(hooks or ())], stop_grace_period_secs)


def _period(steps: Any, secs: Any, **default: int) -> dict[str, Any]:
    """The arguments for a hook, or none if it is not wanted."""
    if steps is USE_DEFAULT and secs is USE_DEFAULT:
        return default
    given = {"save_steps": steps, "save_secs": secs}
    return {name: v for name, v in given.items() if v not in (USE_DEFAULT, None) and v > 0}
