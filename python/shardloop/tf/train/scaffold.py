"""How a monitored session comes by a session that is ready."""

from collections.abc import Callable
from typing import Any, Self

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.client.session import Session
from shardloop.tf.framework import GraphKeys, Operation, get_default_graph, state
from shardloop.tf.framework.control_flow import group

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
        }
        # The collections are named like the fields.
        for field, default in defaults.items():
            if getattr(self, field) is None:
                setattr(self, field, self.get_or_default(field, field, default))
        # Any fetches may be given, but C++ runs one op for each step.
        for field in (GraphKeys.INIT_OP, GraphKeys.LOCAL_INIT_OP):
            if not isinstance(getattr(self, field), Operation):
                setattr(self, field, group(getattr(self, field)))
        get_default_graph().finalize()
        return self

    def _prepare(self, session: Session, wait_secs: float | None) -> None:
        """As the chief does if there is no time to wait, and otherwise as a worker."""
        element = session.graph.as_graph_element
        steps = (
            self.init_op,
            session._call((), self.init_feed_dict),
            lambda: self.init_fn and self.init_fn(session),
            element(self.ready_for_local_init_op, allow_operation=False),
            self.local_init_op,
            session._call((), self.local_init_feed_dict),
            element(self.ready_op, allow_operation=False),
        )
        _core.prepare_session(session._engine, steps, wait_secs, WAIT_INTERVAL_SECS)


@export(v1=["train.SessionCreator"])
class SessionCreator:
    def create_session(self) -> Session:
        raise NotImplementedError(f"{type(self).__name__} does not define create_session")


class _ScaffoldedCreator(SessionCreator):
    def __init__(self, scaffold: Any, master: str, config: Any, wait_secs: float | None) -> None:
        self._scaffold = scaffold or Scaffold()
        self._master, self._config, self._wait_secs = master, config, wait_secs

    def create_session(self) -> Session:
        self._scaffold.finalize()
        session = Session(self._master, config=self._config)
        try:
            self._scaffold._prepare(session, self._wait_secs)
        except BaseException:
            session.close()
            raise
        return session


def refuse_files(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value:
            raise NotImplementedError(
                f"{name}={value!r}: checkpoints and summaries are not supported"
            )


@export(v1=["train.ChiefSessionCreator"])
class ChiefSessionCreator(_ScaffoldedCreator):
    """Initialises the variables."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        refuse_files(
            checkpoint_dir=checkpoint_dir,
            checkpoint_filename_with_path=checkpoint_filename_with_path,
        )
        super().__init__(scaffold, master, config, None)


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
        wait_secs = float("inf" if max_wait_secs is None else max_wait_secs)
        super().__init__(scaffold, master, config, wait_secs)
