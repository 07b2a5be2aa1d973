"""The launcher's side of the keepers: starts them, hears them, and labels their tasks' output."""

import contextlib
import json
import os
import re
import selectors
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple, Self

from shardloop.cluster.frames import Decoder, Frame, Kind, write_all
from shardloop.cluster.keeper import GRACE_SECONDS, SHORT_GRACE_SECONDS, shell_status
from shardloop.cluster.machines import LaunchError, Slot

KEEPER = [sys.executable, "-P", "-m", "shardloop.cluster.keeper"]
_LONGEST_LINE = 1 << 20
_ANSWER_SECONDS = 5


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        write_all(2, os.fsencode(f"shardloop: {text}\n"))


class Interrupted(Exception):
    """The launcher got a signal, or its output was closed."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Failure(NamedTuple):
    label: str
    status: int


class _Lines:
    """Passes on a stream in whole lines, each with a label."""

    def __init__(self, label: str, write: Callable[[bytes], None]) -> None:
        self._label, self._write = os.fsencode(f"[{label}] "), write
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        if b"\n" in data or b"\r" in data:
            # A progress bar redraws itself after a carriage return, which would hide the label.
            # One at the very end may be half of a line's ending.
            *lines, rest = re.split(rb"\r*\n|\r+(?=[^\r])", b"".join(self._parts))
            self._parts, self._size = [rest], len(rest)
            self._write(b"".join(self._label + line + b"\n" for line in lines))
        if self._size >= _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._size:
            self._write(self._label + b"".join(self._parts).rstrip(b"\r") + b"\n")
        self._parts, self._size = [], 0


class Keeper:
    """One keeper, here or behind a remote shell."""

    def __init__(self, label: str, slot: Slot, command: Sequence[str], has_ranks: bool) -> None:
        self.label, self.slot = label, slot
        self.address: tuple[str, int] | None = None
        self.running = self.gone = self.ranks_are_up = False
        self.ends_last = False  # Others need it in order to save.
        self.decoder = Decoder()
        # The stderr of mpirun holds the frames of its ranks' keepers.
        self.ranks = Decoder() if has_ranks else None
        try:
            # In a session of its own, Ctrl-C reaches it only as an order.
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise LaunchError(f"cannot run {command[0]}: {error.strerror}") from None

    def order(self, what: str, **details: Any) -> None:
        assert self.process.stdin
        if not self.gone:
            self.running |= what == "start"
            line = json.dumps({"do": what, **details}) + "\n"
            with contextlib.suppress(BrokenPipeError):  # The end of its output will tell.
                write_all(self.process.stdin.fileno(), line.encode())


class Crew:
    """The keepers of a job. Use it on the main thread, as a context: it takes over the signals."""

    def __init__(self, remote_shell: Sequence[str]) -> None:
        self.failures: list[Failure] = []
        self._remote_shell = remote_shell
        self._keepers: list[Keeper] = []
        self._selector = selectors.DefaultSelector()
        self._lines: dict[tuple[str, int], _Lines] = {}
        self._signals: list[int] = []
        self._handlers: dict[int, Any] = {}
        self._dismissing = False

    def __enter__(self) -> Self:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                self._handlers[number] = signal.signal(number, self._on_signal)
        self._handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, self._give_up)
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss([keeper for keeper in self._keepers if not keeper.ends_last])
        self.dismiss()
        self._selector.close()
        signal.alarm(0)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        if not self._signals:
            signal.alarm(int(GRACE_SECONDS) + 3 * _ANSWER_SECONDS)
        self._signals.append(number)

    def _give_up(self, number: int, _: object) -> None:
        """For when nobody reads the launcher's output. The keepers need no help to clean up."""
        os._exit(128 + [*self._signals, number][0])

    def add(self, label: str, slot: Slot, has_ranks: bool = False) -> Keeper:
        command = KEEPER if slot.is_here else [*self._remote_shell, slot.host, shlex.join(KEEPER)]
        keeper = Keeper(label, slot, command, has_ranks)
        self._keepers.append(keeper)
        for pipe in (keeper.process.stdout, keeper.process.stderr):
            assert pipe
            os.set_blocking(pipe.fileno(), False)
            self._selector.register(pipe, selectors.EVENT_READ, keeper)
        return keeper

    def wait(self, until: Callable[[], object], seconds: float = float("inf")) -> bool:
        """Passes on output until the condition holds, or time is up. Raises Interrupted."""
        deadline = time.monotonic() + seconds
        while True:
            if self._signals and not self._dismissing:
                raise Interrupted(self._signals[0])
            if until():
                return True
            if time.monotonic() >= deadline:
                return False
            for key, _ in self._selector.select(0.1):
                if not key.data.gone:
                    self._read(key.data, key.fileobj)

    def dismiss(self, which: Sequence[Keeper] | None = None) -> None:
        """Ends tasks and their keepers: by a signal, and then by force."""
        keepers = [keeper for keeper in self._keepers if which is None or keeper in which]
        number = signal.SIGINT if signal.SIGINT in self._signals else signal.SIGTERM
        asked = bool(set(self._signals) - {signal.SIGPIPE})
        grace = GRACE_SECONDS if asked else SHORT_GRACE_SECONDS

        def all_gone() -> bool:
            return all(keeper.gone for keeper in keepers)

        self._dismissing = True
        for keeper in keepers:
            keeper.running = False
            keeper.order("stop", number=number, grace=grace, relay=asked and keeper.ranks_are_up)
            self._keepers.remove(keeper)
        self.wait(lambda: all_gone() or self._signals.count(signal.SIGINT) > 1, grace)
        for keeper in keepers:
            keeper.order("stop", number=signal.SIGKILL, grace=0)
        self.wait(all_gone, _ANSWER_SECONDS)
        for keeper in keepers:
            if not keeper.gone:
                say(f"{keeper.label} on {keeper.slot.host} does not answer, and may still run")
                self._bury(keeper)
        self._dismissing = False

    def fail(self, label: str, status: int, how: str) -> None:
        say(f"{label} {how}")
        self.failures.append(Failure(label, status))

    def _read(self, keeper: Keeper, pipe: Any) -> None:
        data = pipe.read(1 << 16)
        if data == b"":
            self._selector.unregister(pipe)
            if pipe is keeper.process.stdout:
                self._bury(keeper)
        elif data and pipe is keeper.process.stderr:
            self._show(keeper.label, 2, data)
        elif data:
            for frame in keeper.decoder.feed(data):
                self._hear(keeper, frame)

    def _hear(self, keeper: Keeper, frame: Frame) -> None:
        if frame.kind == Kind.ADDRESS:
            host, port = frame.data.decode().split()
            keeper.address = host, int(port)
        elif frame.kind == Kind.STDERR and keeper.ranks:
            for inner in keeper.ranks.feed(frame.data):
                if inner.kind != Kind.NOISE:
                    keeper.ranks_are_up = True
                    self._pass_on(f"host {inner.rank}", inner, keeper.running)
                elif keeper.running and not self.failures:
                    # Otherwise it is a page about the job's end, which would bury the cause.
                    self._show(keeper.label, 2, inner.data)
        else:
            explained = keeper.ranks and self.failures
            self._pass_on(keeper.label, frame, keeper in self._keepers and not explained)
            keeper.running &= frame.kind != Kind.ENDED

    def _pass_on(self, label: str, frame: Frame, wanted: bool) -> None:
        if frame.kind != Kind.ENDED:
            self._show(label, 1 if frame.kind == Kind.STDOUT else 2, frame.data)
            return
        self._flush(label)
        code = int(frame.data)
        if code and wanted:
            how = f"exited with status {code}" if code > 0 else f"was ended by {_name(-code)}"
            self.fail(label, shell_status(code), how)

    def _bury(self, keeper: Keeper) -> None:
        process = keeper.process
        # Its last words may still be on their way. Not reaping it keeps its group's number taken.
        deadline = time.monotonic() + 1
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while not os.waitid(os.P_PID, process.pid, flags) and time.monotonic() < deadline:
            time.sleep(0.005)
        with contextlib.suppress(OSError):  # A keeper that was killed could not sweep up.
            os.killpg(process.pid, signal.SIGKILL)
        code = process.wait()
        assert process.stderr
        self._show(keeper.label, 2, process.stderr.read(1 << 16) or b"")
        for pipe in _pipes(process):
            with contextlib.suppress(KeyError):
                self._selector.unregister(pipe)
            pipe.close()
        self._flush(None if keeper.ranks else keeper.label)
        failed = any(failure.label == keeper.label for failure in self.failures)
        if keeper in self._keepers and (keeper.running or not keeper.address) and not failed:
            how = f"on {keeper.slot.host} was lost (status {shell_status(code)})"
            self.fail(keeper.label, shell_status(code) or 1, how)
        keeper.gone, keeper.running = True, False

    def _show(self, label: str, descriptor: int, data: bytes) -> None:
        def write(lines: bytes) -> None:
            try:
                write_all(descriptor, lines)
            except OSError:
                if not self._signals:
                    self._on_signal(signal.SIGPIPE, None)

        if (label, descriptor) not in self._lines:
            self._lines[label, descriptor] = _Lines(label, write)
        self._lines[label, descriptor].feed(data)

    def _flush(self, label: str | None) -> None:
        for (owner, _), lines in self._lines.items():
            if label in (None, owner):
                lines.flush()


def _pipes(process: subprocess.Popen[bytes]) -> Iterator[IO[bytes]]:
    return filter(None, (process.stdin, process.stdout, process.stderr))


def _name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
