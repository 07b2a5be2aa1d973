"""The threads that keep queues full."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from shardloop.exports import T, export, mirror
from shardloop.tf.framework import GraphKeys, errors, get_default_graph
from shardloop.tf.framework.defaults import stacks
from shardloop.tf.train.coordinator import Coordinator

mirror("python.training.queue_runner", "train.queue_runner")
mirror("python.training.queue_runner_impl", "train.queue_runner")


def _spellings(name: str) -> Callable[[T], T]:
    return export(v1=[f"train.{name}", f"train.queue_runner.{name}"])


@_spellings("QueueRunner")
class QueueRunner:
    """Runs each of `enqueue_ops` over and over. The last to run out of input closes the queue."""

    def __init__(
        self,
        queue: Any = None,
        enqueue_ops: Sequence[Any] | None = None,
        close_op: Any = None,
        cancel_op: Any = None,
        queue_closed_exception_types: tuple[type[Exception], ...] | None = None,
    ) -> None:
        if get_default_graph().is_eager:
            raise RuntimeError("a QueueRunner needs a graph; while executing eagerly, use tf.data")
        if queue is None or not enqueue_ops:
            raise ValueError("Must provide queue and enqueue_ops.")
        self.queue, self.enqueue_ops, self.name = queue, list(enqueue_ops), queue.name
        self.close_op = queue.close() if close_op is None else close_op
        self.cancel_op = queue.close(True) if cancel_op is None else cancel_op
        self.queue_closed_exception_types = queue_closed_exception_types or (
            errors.OutOfRangeError,
        )
        self.exceptions_raised: list[Exception] = []
        self._lock = threading.Lock()
        self._running: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def _fill(self, sess: Any, enqueue_op: Any, coord: Coordinator | None) -> None:
        try:
            while coord is None or not coord.should_stop():
                sess.run(enqueue_op)
        except self.queue_closed_exception_types:
            pass
        except Exception as error:
            if coord is not None:
                coord.request_stop(error)
            elif not getattr(sess, "_closed", False):
                self.exceptions_raised.append(error)
                raise
        finally:
            with self._lock:
                self._running[sess] -= 1
                is_last = self._running[sess] == 0
            # Also after a failure, or else whoever reads the queue would wait for ever.
            if is_last:
                _run_unless_closed(sess, self.close_op)

    def _cancel_on_stop(self, sess: Any, coord: Coordinator) -> None:
        coord.wait_for_stop()
        _run_unless_closed(sess, self.cancel_op)

    def create_threads(
        self, sess: Any, coord: Coordinator | None = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """Gives none while earlier ones still run for this session."""
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess], self.exceptions_raised = len(self.enqueue_ops), []
        jobs: list[tuple[Any, ...]] = [(self._fill, sess, op, coord) for op in self.enqueue_ops]
        if coord is not None:
            jobs.append((self._cancel_on_stop, sess, coord))
        threads = [
            threading.Thread(
                target=work, args=args, name=f"QueueRunnerThread-{self.name}", daemon=daemon
            )
            for work, *args in jobs
        ]
        for thread in threads:
            if coord is not None:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads


def _run_unless_closed(sess: Any, op: Any) -> None:
    with contextlib.suppress(RuntimeError, errors.CancelledError):
        sess.run(op)


@_spellings("add_queue_runner")
def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    get_default_graph().add_to_collection(collection, qr)


@_spellings("start_queue_runners")
def start_queue_runners(
    sess: Any = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    if sess is None:
        if not stacks.sessions:
            raise ValueError("Cannot start queue runners: there is no default session; pass `sess`")
        sess = stacks.sessions[-1]
    if hasattr(sess, "run_step_fn"):
        return []  # A monitored session has started them itself.
    runners = sess.graph.get_collection(collection)
    return [t for runner in runners for t in runner.create_threads(sess, coord, daemon, start)]
