"""How a monitored session comes by a session that is ready."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.client.session import Session
from shardloop.tf.framework import Graph, GraphKeys, Operation, get_default_graph, state
from shardloop.tf.framework.control_flow import group
from shardloop.tf.summary.graph_summaries import merge_all
from shardloop.tf.train.checkpoints import wait_for_new_checkpoint
from shardloop.tf.train.saver import Saver

# How long a worker waits before it looks again for the chief's work.
WAIT_INTERVAL_SECS = 30.0


@export(v1=["train.Scaffold"])
class Scaffold:
    """The steps that make a session ready. `finalize` fills in those that were not given."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[["Scaffold", Session], Any] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
        copy_from_scaffold: "Scaffold | None" = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        if not isinstance(copy_from_scaffold, (Scaffold, type(None))):
            raise TypeError("copy_from_scaffold is not a Scaffold instance.")

        def chosen(given: Any, field: str) -> Any:
            return getattr(copy_from_scaffold, field, None) if given is None else given

        self.init_op = chosen(init_op, "init_op")
        self.init_feed_dict = chosen(init_feed_dict, "init_feed_dict")
        self._user_init_fn = chosen(init_fn, "_user_init_fn")
        self.ready_op = chosen(ready_op, "ready_op")
        self.ready_for_local_init_op = chosen(ready_for_local_init_op, "ready_for_local_init_op")
        self.local_init_op = chosen(local_init_op, "local_init_op")
        self.local_init_feed_dict = chosen(local_init_feed_dict, "local_init_feed_dict")
        self.summary_op = chosen(summary_op, "summary_op")
        self.saver = chosen(saver, "saver")

    @property
    def init_fn(self) -> Callable[[Session], Any] | None:
        return self._user_init_fn and (lambda session: self._user_init_fn(self, session))

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Any) -> Any:
        """The one item of a collection, which is made if there is none."""
        graph = get_default_graph()
        found = graph.get_collection(collection_key)
        if len(found) > 1:
            raise RuntimeError(
                f'More than one item in the collection "{collection_key}"; choose one, as the '
                f"Scaffold's {arg_name}"
            )
        item = found[0] if found else default_constructor()
        if not found and item is not None:
            graph.add_to_collection(collection_key, item)
        return item

    @staticmethod
    def default_local_init_op() -> Operation:
        return group(state.local_variables_initializer(), state.tables_initializer())

    def finalize(self) -> Self:
        """Also freezes the default graph."""
        defaults = {
            GraphKeys.INIT_OP: state.global_variables_initializer,
            GraphKeys.READY_OP: state.report_uninitialized_variables,
            GraphKeys.READY_FOR_LOCAL_INIT_OP: lambda: state.report_uninitialized_variables(
                state.global_variables()
            ),
            GraphKeys.LOCAL_INIT_OP: self.default_local_init_op,
            GraphKeys.SUMMARY_OP: merge_all,
        }
        # The collections are named like the fields.
        for field, default in defaults.items():
            if getattr(self, field) is None:
                setattr(self, field, self.get_or_default(field, field, default))
        self.init_op, self.local_init_op = _as_one_op(self.init_op), _as_one_op(self.local_init_op)
        if self.saver is None:
            self.saver = self.get_or_default(
                "saver", GraphKeys.SAVERS, lambda: Saver(allow_empty=True)
            )
        self.saver.build()
        get_default_graph().finalize()
        return self


@export(v1=["train.SessionManager"])
class SessionManager:
    """Makes sessions, and takes the steps that make them ready."""

    def __init__(
        self,
        local_init_op: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        graph: Graph | None = None,
        recovery_wait_secs: float = 30,
        local_init_run_options: Any = None,
        local_init_feed_dict: Any = None,
    ) -> None:
        if ready_for_local_init_op is not None and local_init_op is None:
            raise ValueError("If you pass a ready_for_local_init_op you must pass a local_init_op")
        self._graph = graph or get_default_graph()
        self._local_init_op, self._local_init_feed_dict = local_init_op, local_init_feed_dict
        self._ready_op, self._ready_for_local_init_op = ready_op, ready_for_local_init_op
        self._recovery_wait_secs = recovery_wait_secs

    @contextmanager
    def _opened(self, master: str, config: Any) -> Iterator[Session]:
        session = Session(master, self._graph, config)
        try:
            yield session
        except BaseException:
            session.close()
            raise

    def _steps(
        self,
        session: Session,
        saver: Any = None,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Any = None,
    ) -> tuple[Any, ...]:
        def check(given: Any) -> Any:
            return given if given is None else self._graph.as_graph_element(given, True, False)

        def feeds(given: Any) -> Any:
            return session._call((), given) if given else (_core.Call([], []), ())

        with self._graph.as_default():
            return (
                _as_one_op(init_op),
                feeds(init_feed_dict),
                lambda: init_fn and init_fn(session),
                check(self._ready_for_local_init_op),
                _as_one_op(self._local_init_op),
                feeds(self._local_init_feed_dict),
                check(self._ready_op),
                saver,
                lambda: session,
            )

    def _source(
        self, saver: Any, folder: Any, prefix: Any, wait: bool, max_wait_secs: float
    ) -> tuple[str, str]:
        if folder and prefix:
            raise ValueError(
                "Can not provide both checkpoint_dir and checkpoint_filename_with_path."
            )
        if saver is None:
            return "", ""
        if folder and wait:
            wait_for_new_checkpoint(folder, None, self._recovery_wait_secs, max_wait_secs)
        return os.fsdecode(folder or ""), os.fsdecode(prefix or "")

    def prepare_session(
        self,
        master: str,
        init_op: Any = None,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[[Session], Any] | None = None,
    ) -> Session:
        """Restores a checkpoint if there is one, and otherwise initialises."""
        source = self._source(
            saver, checkpoint_dir, checkpoint_filename_with_path, wait_for_checkpoint, max_wait_secs
        )
        with self._opened(master, config) as session:
            steps = self._steps(session, saver, init_op, init_feed_dict, init_fn)
            _core.prepare_as_chief(session._engine, steps, *source)
            return session

    def recover_session(
        self,
        master: str,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
    ) -> tuple[Session, bool]:
        """Also gives whether a checkpoint has made the session ready."""
        source = self._source(
            saver, checkpoint_dir, checkpoint_filename_with_path, wait_for_checkpoint, max_wait_secs
        )
        with self._opened(master, config) as session:
            steps = self._steps(session, saver)
            return session, _core.recover_session(session._engine, steps, *source)

    def wait_for_session(
        self, master: str, config: Any = None, max_wait_secs: float | None = math.inf
    ) -> Session:
        """Waits for the chief to initialise the variables."""
        limit = math.inf if max_wait_secs is None else max_wait_secs
        with self._opened(master, config) as session:
            steps = self._steps(session)
            _core.prepare_as_worker(session._engine, steps, self._recovery_wait_secs, limit)
            return session


def _as_one_op(fetches: Any) -> Operation | None:
    """Any fetches may be given, but C++ runs one op for each step."""
    return fetches if fetches is None or isinstance(fetches, Operation) else group(fetches)


@export(v1=["train.SessionCreator"])
class SessionCreator:
    def create_session(self) -> Session:
        raise NotImplementedError(f"{type(self).__name__} does not define create_session")


class _ScaffoldedCreator(SessionCreator):
    def __init__(self, scaffold: Any, master: str, config: Any) -> None:
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config

    def _manager(self) -> SessionManager:
        scaffold = self._scaffold
        scaffold.finalize()
        return SessionManager(
            scaffold.local_init_op,
            scaffold.ready_op,
            scaffold.ready_for_local_init_op,
            recovery_wait_secs=WAIT_INTERVAL_SECS,
            local_init_feed_dict=scaffold.local_init_feed_dict,
        )


@export(v1=["train.ChiefSessionCreator"])
class ChiefSessionCreator(_ScaffoldedCreator):
    """Restores the variables, or initialises them if there is no checkpoint."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        super().__init__(scaffold, master, config)
        self._checkpoint_dir = checkpoint_dir
        self._checkpoint_filename_with_path = checkpoint_filename_with_path

    def create_session(self) -> Session:
        return self._manager().prepare_session(
            self._master,
            self._scaffold.init_op,
            self._scaffold.saver,
            self._checkpoint_dir,
            self._checkpoint_filename_with_path,
            config=self._config,
            init_feed_dict=self._scaffold.init_feed_dict,
            init_fn=self._scaffold.init_fn,
        )


@export(v1=["train.WorkerSessionCreator"])
class WorkerSessionCreator(_ScaffoldedCreator):
    """Waits for the chief to initialise them."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        max_wait_secs: float | None = 1800,
    ) -> None:
        super().__init__(scaffold, master, config)
        self._max_wait_secs = max_wait_secs

    def create_session(self) -> Session:
        return self._manager().wait_for_session(self._master, self._config, self._max_wait_secs)
