"""`tf.train.Supervisor`: a scaffold and a coordinator, with threads that save on a timer."""

import os
import posixpath
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf import protos
from shardloop.tf.framework import Graph, GraphKeys, get_default_graph, state
from shardloop.tf.framework.eager import executing_eagerly
from shardloop.tf.saved_model.graphs import beside_training, write_graph
from shardloop.tf.summary.graph_summaries import merge_all
from shardloop.tf.summary.writer import FileWriter
from shardloop.tf.train.coordinator import Coordinator, LooperThread
from shardloop.tf.train.saver import Saver
from shardloop.tf.train.scaffold import Scaffold, SessionManager

mirror("python.training.supervisor", "train")

_DEFAULT = 0


@export(v1=["train.Supervisor"])
class Supervisor:
    """It freezes the graph. None turns off a step that would otherwise have its default."""

    USE_DEFAULT = _DEFAULT

    def __init__(
        self,
        graph: Graph | None = None,
        ready_op: Any = _DEFAULT,
        ready_for_local_init_op: Any = _DEFAULT,
        is_chief: bool = True,
        init_op: Any = _DEFAULT,
        init_feed_dict: Any = None,
        local_init_op: Any = _DEFAULT,
        logdir: Any = None,
        summary_op: Any = _DEFAULT,
        saver: Any = _DEFAULT,
        global_step: Any = _DEFAULT,
        save_summaries_secs: float = 120,
        save_model_secs: float = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        session_manager: Any = None,
        summary_writer: Any = _DEFAULT,
        init_fn: Callable[[Any], Any] | None = None,
        local_init_run_options: Any = None,
    ) -> None:
        if executing_eagerly():
            raise RuntimeError("Supervisors are incompatible with eager execution.")
        self._graph = graph = graph or get_default_graph()

        def chosen(given: Any, key: str, make: Callable[[], Any]) -> Any:
            return Scaffold.get_or_default(key, key, make) if given is _DEFAULT else given

        with graph.as_default():
            self.ready_op = chosen(
                ready_op, GraphKeys.READY_OP, state.report_uninitialized_variables
            )
            self.ready_for_local_init_op = chosen(
                ready_for_local_init_op, GraphKeys.READY_FOR_LOCAL_INIT_OP, lambda: None
            )
            self.init_op = chosen(init_op, GraphKeys.INIT_OP, state.global_variables_initializer)
            local = chosen(local_init_op, GraphKeys.LOCAL_INIT_OP, Scaffold.default_local_init_op)
            self.saver = chosen(
                saver, GraphKeys.SAVERS, lambda: Saver() if state.global_variables() else None
            )
            self.summary_op = chosen(summary_op, GraphKeys.SUMMARY_OP, merge_all)
            self.global_step = state.get_global_step() if global_step is _DEFAULT else global_step
            if self.saver is not None:
                self.saver.build()
        self.is_chief, self.coord = is_chief, Coordinator()
        self.init_feed_dict, self._init_fn = init_feed_dict, init_fn
        self._logdir = os.fsdecode(logdir) if is_chief and logdir else None
        self.save_summaries_secs, self.save_model_secs = save_summaries_secs, save_model_secs
        self.save_path = self._logdir and posixpath.join(self._logdir, checkpoint_basename)
        if summary_writer is _DEFAULT:
            summary_writer = self._logdir and FileWriter(self._logdir)
        self.summary_writer = summary_writer if is_chief else None
        self._stop_grace_secs = stop_grace_secs
        self.session_manager = session_manager or SessionManager(
            local, self.ready_op, self.ready_for_local_init_op, graph, recovery_wait_secs
        )
        graph.finalize()

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Any:
        self.coord.clear_stop()
        if self.is_chief:
            sess = self.session_manager.prepare_session(
                master,
                self.init_op,
                self.saver,
                self._logdir,
                wait_for_checkpoint=wait_for_checkpoint,
                max_wait_secs=max_wait_secs,
                config=config,
                init_feed_dict=self.init_feed_dict,
                init_fn=self._init_fn,
            )
            self._write_graph()
        else:
            sess = self.session_manager.wait_for_session(master, config, max_wait_secs)
        if start_standard_services:
            if self.is_chief:
                self.start_standard_services(sess)
            self.start_queue_runners(sess)
        return sess

    def _write_graph(self) -> None:
        if self._logdir:
            with beside_training("graph.pbtxt"):
                write_graph(self._graph, self._logdir, "graph.pbtxt")
        if self.summary_writer:
            self.summary_writer.add_graph(self._graph)

    def _step(self, sess: Any) -> int | None:
        return None if self.global_step is None else state.global_step(sess, self.global_step)

    def _log(self, step: int | None, **fields: Any) -> None:
        if self.summary_writer:
            self.summary_writer.add_session_log(protos.message("SessionLog")(**fields), step)

    def _save(self, sess: Any) -> None:
        step = self._step(sess)
        self.saver.save(sess, self.save_path, global_step=step)
        self._log(step, status="CHECKPOINT", checkpoint_path=self.save_path)

    def _step_counter(self, sess: Any) -> Callable[[], None]:
        last = [state.global_step(sess, self.global_step), time.monotonic()]

        def report() -> None:
            step, now = state.global_step(sess, self.global_step), time.monotonic()
            rate = (step - last[0]) / (now - last[1])
            last[:] = step, now
            value = {"tag": f"{self.global_step.op.name}/sec", "simple_value": rate}
            self.summary_computed(sess, protos.message("Summary")(value=[value]), step)

        return report

    def start_standard_services(self, sess: Any) -> list[threading.Thread]:
        if not self.is_chief:
            raise RuntimeError("Only a chief supervisor can start the standard services.")
        threads: list[threading.Thread] = []
        if not self._logdir:
            return threads
        if self.global_step is not None:
            self._log(self._step(sess), status="START")
        if (secs := self.save_summaries_secs) and self.summary_writer:
            if (merged := self.summary_op) is not None:
                threads += [self.loop(secs, lambda: self.summary_computed(sess, sess.run(merged)))]
            if self.global_step is not None:
                threads += [self.loop(secs, self._step_counter(sess))]
        if self.saver is not None and self.save_model_secs:
            threads += [self.loop(self.save_model_secs, self._save, [sess])]
        return threads

    def start_queue_runners(self, sess: Any, queue_runners: Any = None) -> list[threading.Thread]:
        if queue_runners is None:
            queue_runners = self._graph.get_collection(GraphKeys.QUEUE_RUNNERS)
        return [t for qr in queue_runners for t in qr.create_threads(sess, self.coord, True, True)]

    def loop(
        self, timer_interval_secs: float | None, target: Any, args: Any = None, kwargs: Any = None
    ) -> LooperThread:
        return LooperThread.loop(self.coord, timer_interval_secs, target, args, kwargs)

    def summary_computed(self, sess: Any, summary: Any, global_step: Any = None) -> None:
        if not self.summary_writer:
            raise RuntimeError("Writing a summary requires a summary writer.")
        step = self._step(sess) if global_step is None else global_step
        self.summary_writer.add_summary(summary, step)

    def stop(
        self,
        threads: Any = None,
        close_summary_writer: bool = True,
        ignore_live_threads: bool = False,
    ) -> None:
        self.coord.request_stop()
        try:
            self.coord.join(threads, self._stop_grace_secs, ignore_live_threads)
        finally:
            if close_summary_writer and self.summary_writer:
                self._log(None, status="STOP")
                self.summary_writer.close()

    def request_stop(self, ex: Any = None) -> None:
        self.coord.request_stop(ex)

    def should_stop(self) -> bool:
        return self.coord.should_stop()

    def stop_on_exception(self) -> Any:
        return self.coord.stop_on_exception()

    def wait_for_stop(self) -> None:
        self.coord.wait_for_stop()

    @contextmanager
    def managed_session(
        self,
        master: str = "",
        config: Any = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Any]:
        """The end of the input ends the block, and is no error."""
        sess = None
        try:
            sess = self.prepare_or_wait_for_session(
                master, config, start_standard_services=start_standard_services
            )
            yield sess
        except Exception as error:
            if sess is None:
                raise
            self.request_stop(error)
        finally:
            try:
                self.stop(close_summary_writer=close_summary_writer)
            finally:
                if sess is not None:
                    sess.close()

    # The spellings that older programs use.
    PrepareSession = prepare_or_wait_for_session
    StartQueueRunners = start_queue_runners
    StartStandardServices = start_standard_services
    Stop, RequestStop, ShouldStop, Loop = stop, request_stop, should_stop, loop
    StopOnException, WaitForStop = stop_on_exception, wait_for_stop
    SummaryComputed = summary_computed
