"""Stopping a set of threads together."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from shardloop.exports import export
from shardloop.tf.framework.errors import OutOfRangeError


@export("train.Coordinator", "python.training.coordinator.Coordinator")
class Coordinator:
    """The first error that a stop is requested with is raised again by `join`."""

    def __init__(self, clean_stop_exception_types: Iterable[type] | None = None) -> None:
        clean = clean_stop_exception_types
        self._clean = (OutOfRangeError,) if clean is None else tuple(clean)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._threads: set[threading.Thread] = set()
        self.joined = False

    def request_stop(self, ex: Any = None) -> None:
        """`ex` is an exception, or what `sys.exc_info()` gives. After `join` it is raised here,
        since nothing else would report it."""
        error = ex[1] if isinstance(ex, tuple) else ex
        error = None if isinstance(error, self._clean) else error
        with self._lock:
            if self.joined and error is not None:
                raise error
            if not self._stop.is_set():
                self._error = error
            self._stop.set()

    def clear_stop(self) -> None:
        with self._lock:
            self._error, self.joined = None, False
            self._stop.clear()

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    @contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.add(thread)

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads to end: once a stop is requested, for the grace period at most."""
        with self._lock:
            awaited, self._threads = self._threads | set(threads or ()), set()
        for thread in awaited:
            while thread.is_alive() and not self.should_stop():
                thread.join(0.1)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, awaited):
            thread.join(max(0, deadline - time.monotonic()))
        self.joined = True
        self.raise_requested_exception()
        late = sorted(thread.name for thread in awaited if thread.is_alive())
        if late and not ignore_live_threads:
            raise RuntimeError(f"Coordinator stopped with threads still running: {' '.join(late)}")


@export("python.training.coordinator.LooperThread", v1=["train.LooperThread"])
class LooperThread(threading.Thread):
    """Calls `target`, or a subclass's `run_loop`, at once and then on a timer, until a stop."""

    def __init__(
        self,
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., Any] | None = None,
        args: Any = None,
        kwargs: Any = None,
    ) -> None:
        super().__init__(daemon=True)
        self._coord, self._interval = coord, timer_interval_secs or 0
        self._work = target and (lambda: target(*(args or ()), **(kwargs or {})))
        coord.register_thread(self)

    @classmethod
    def loop(cls, *args: Any, **kwargs: Any) -> Self:
        """Makes one and starts it."""
        looper = cls(*args, **kwargs)
        looper.start()
        return looper

    def run(self) -> None:
        with self._coord.stop_on_exception():
            self.start_loop()
            due = time.monotonic()
            while not self._coord.wait_for_stop(due - time.monotonic()):
                due += self._interval
                self.run_loop()
            self.stop_loop()

    def start_loop(self) -> None:
        pass

    def run_loop(self) -> None:
        if self._work:
            self._work()

    def stop_loop(self) -> None:
        pass
