"""The parent of one task, on the task's machine. Nothing that the task starts outlives it.

It reads orders from stdin, a JSON object a line, so no shell ever sees a user's text. The end of
stdin means that the launcher has gone, however that came about. As a rank of mpirun it finds its
one order in the environment, and goes when its parent does.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from typing import IO, Any

from shardloop.cluster.frames import Frame, Kind, encode, write_all

# The time that a task has to end: when the user asks, and it may want to save, and otherwise.
GRACE_SECONDS, SHORT_GRACE_SECONDS = 30.0, 2.0
RANK_ORDER = "SHARDLOOP_RANK_ORDER"
# mpirun kills a rank a second after asking it to end, and the keeper must have swept up by then.
_RANK_GRACE_SECONDS = 0.5
# mpirun passes these on, whereas it answers the signals that they stand for by killing its ranks.
_RELAYS = {signal.SIGTERM: signal.SIGUSR1, signal.SIGINT: signal.SIGUSR2}
_SCRATCH = "shardloop-mpirun-"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value)) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")


def _signal_descendants(number: int) -> None:
    children = defaultdict(list)
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children[int(file.read().rpartition(b")")[2].split()[1])].append(int(name))
    pending = children.pop(os.getpid(), [])
    for pid in pending:
        pending += children.pop(pid, [])
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _sweep() -> None:
    """Orphans become this process's children, so when it has none, nothing is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                _signal_descendants(signal.SIGKILL)
                os.wait()


def _shares(count: int) -> dict[str, str]:
    """The variables that leave Shardloop, and NumPy's BLAS, one of `count` shares of the CPUs."""
    threads = max(1, len(os.sched_getaffinity(0)) // count)
    return {"SHARDLOOP_THREADS": f"1/{count}", "OMP_NUM_THREADS": str(threads)}


class _Keeper:
    def __init__(self, stack: contextlib.ExitStack, rank: int | None) -> None:
        self._stack, self._rank = stack, rank
        self._writing = threading.Lock()
        self._task: subprocess.Popen[bytes] | None = None
        self._pumps: list[threading.Thread] = []
        self._deadline: float | None = None  # Set once it has been told to stop.

    def _report(self, kind: Kind, data: bytes) -> None:
        # mpirun gives a rank a terminal for stdout, and a pipe for stderr.
        descriptor = 1 if self._rank is None else 2
        with self._writing, contextlib.suppress(OSError):
            write_all(descriptor, encode(Frame(kind, data, self._rank or 0)))

    def _fail(self, text: str) -> None:
        self._report(Kind.STDERR, os.fsencode(f"shardloop: {text}\n"))
        self._report(Kind.ENDED, b"1")
        sys.exit(1)

    def _pump(self, kind: Kind, pipe: IO[bytes]) -> None:
        with pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                self._report(kind, data)

    def reserve(self, host: str, port: int) -> None:
        """Holds a port without listening. The kernel then gives it to nobody who asks for a free
        one, while a server that names it and also sets SO_REUSEADDR, as gRPC does, can have it."""
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
            holder = self._stack.enter_context(socket.socket(family))
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(address)
        except OSError as error:
            self._fail(f"cannot listen on {host}{f':{port}' * bool(port)}: {error.strerror}")
        self._report(Kind.ADDRESS, "{} {}".format(*holder.getsockname()).encode())

    def start(
        self,
        command: list[str],
        folder: str,
        environment: dict[str, str],
        defaults: dict[str, str],
        shares: int | None = None,
        scratch: bool = False,
    ) -> None:
        variables = defaults | (_shares(shares) if shares else {}) | dict(os.environ) | environment
        keeper = os.getpid()

        def end_with_keeper() -> None:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != keeper:
                os._exit(1)

        try:
            if scratch:
                temporary = tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True)
                variables["TMPDIR"] = self._stack.enter_context(temporary)
            self._task = task = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                preexec_fn=end_with_keeper,
                # mpirun signals a rank's whole group, and the task must not get a relay.
                process_group=None if self._rank is None else 0,
            )
        except OSError as error:
            self._fail(f"cannot start the task: {error}")
        self._pumps = [
            threading.Thread(target=self._pump, args=pair)
            for pair in ((Kind.STDOUT, task.stdout), (Kind.STDERR, task.stderr))
        ]
        for pump in self._pumps:
            pump.start()

    def stop(self, number: int, grace: float, relay: bool = False) -> None:
        """Only the first call sends its signal, since a second makes a task give up saving."""
        if self._deadline is None and self._task:
            if relay:
                os.kill(self._task.pid, _RELAYS[signal.Signals(number)])
            else:
                _signal_descendants(number)
                _signal_descendants(signal.SIGCONT)
        self._deadline = min(time.monotonic() + grace, self._deadline or float("inf"))

    def _on_signal(self, number: int) -> None:
        for meant, relay in _RELAYS.items():
            if number == relay:
                self.stop(meant, GRACE_SECONDS)
                return
        self.stop(signal.SIGTERM, GRACE_SECONDS if self._rank is None else _RANK_GRACE_SECONDS)

    def _reap(self) -> int | None:
        """The task's status, if it has just ended."""
        while self._task:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            if pid == self._task.pid:
                code = self._task.returncode = os.waitstatus_to_exitcode(status)
                self._task = None
                _sweep()
                for pump in self._pumps:
                    pump.join()
                if self._deadline is None:
                    self._report(Kind.ENDED, str(code).encode())
                return code
        return None

    def serve(self, signals: int) -> int:
        sources = [signals, 0] if self._rank is None else [signals]
        unread = b""
        while self._task or self._deadline is None:
            ready = select.select(sources, [], [], None if self._deadline is None else 0.05)[0]
            for number in os.read(signals, 256) if signals in ready else ():
                if number != signal.SIGCHLD:
                    self._on_signal(number)
            if 0 in ready:
                data = os.read(0, 1 << 16)
                if not data:
                    sources.remove(0)
                    self.stop(signal.SIGTERM, SHORT_GRACE_SECONDS)
                *lines, unread = (unread + data).split(b"\n")
                for order in map(json.loads, lines):
                    orders: Any = {"reserve": self.reserve, "start": self.start, "stop": self.stop}
                    orders[order.pop("do")](**order)
            if self._deadline is not None and time.monotonic() > self._deadline:
                _signal_descendants(signal.SIGKILL)
            code = self._reap()
            if code is not None and self._rank is not None:
                # A failure would make mpirun kill the ranks that are still saving.
                return shell_status(code) if self._deadline is None else 0
        return 0


def shell_status(code: int) -> int:
    return code if code >= 0 else 128 - code


def main() -> int:
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGHUP, *_RELAYS, *_RELAYS.values()):
        signal.signal(number, lambda *_: None)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with contextlib.ExitStack() as stack:
        stack.callback(_sweep)
        if sys.argv[1:] != ["rank"]:
            return _Keeper(stack, None).serve(signals)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        above, name = os.path.split(os.environ.get("TMPDIR", ""))
        if name.startswith(_SCRATCH):  # It is mpirun's, and what is left there is lost.
            os.environ["TMPDIR"] = above
        keeper = _Keeper(stack, int(os.environ["OMPI_COMM_WORLD_RANK"]))
        order = json.loads(os.environ.pop(RANK_ORDER))
        keeper.start(**order, shares=int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"]))
        return keeper.serve(signals)


if __name__ == "__main__":
    sys.exit(main())
