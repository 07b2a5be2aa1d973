"""Host files, which say where tasks run."""

import contextlib
import ipaddress
import itertools
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

_MAX_BYTES = 1 << 20
_MAX_PORT = 65535
_LABEL = r"[a-z0-9_][a-z0-9_-]{0,62}"
_FORM = "write one machine a line, as NAME[:PORT] [slots=N]"


class LaunchError(Exception):
    """The job cannot be started as it was asked for."""


class Slot(NamedTuple):
    """A place for one task."""

    host: str = "127.0.0.1"
    port: int = 0  # Any that is free.

    @property
    def is_here(self) -> bool:
        return is_loopback(self.host) or self.host == socket.gethostname().lower()


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _number(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 1 <= int(text) <= _MAX_PORT:
        raise ValueError(f"{what} must be a whole number from 1 to {_MAX_PORT}, not {text!r}")
    return int(text)


def _host(text: str) -> str:
    if "@" in text:
        raise ValueError(f"{text!r} names a user; do that in ~/.ssh/config or --remote-shell")
    if re.fullmatch(r"[0-9.]+|[0-9a-f.]*:[0-9a-f:.]*", text):
        address = ipaddress.ip_address(text)
        if address.is_unspecified:
            raise ValueError(f"{text} is no one machine's address")
        return str(address)
    if not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*\.?", text):
        raise ValueError(f"{text!r} is not the name or address of a machine; {_FORM}")
    return text


def _slots(line: str) -> Iterator[Slot]:
    first, *rest = re.sub(r"\s*=\s*", "=", line.lower()).split()
    if len(rest) > 1 or (rest and not rest[0].startswith("slots=")):
        raise ValueError(f"cannot read {' '.join(rest)[:60]!r} after {first[:60]!r}; {_FORM}")
    count = _number(rest[0].removeprefix("slots="), "slots") if rest else 1
    parts = re.fullmatch(r"\[([^\]]*:.*)\](?::(.*))?", first) or re.fullmatch(
        r"([^:]*):([^:]*)", first
    )
    name, digits = parts.groups() if parts else (first, None)
    host, port = _host(name), 0 if digits is None else _number(digits, "the port")
    if port and port + count - 1 > _MAX_PORT:
        raise ValueError(f"{count} ports from {port} go beyond {_MAX_PORT}")
    return (Slot(host, port and port + index) for index in range(count))


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise LaunchError(f"{path} is over 1 MiB, which no host file is")
        if b"\0" in data:
            raise LaunchError(f"{path} is not UTF-8 text; save it as that")
        # Only a comment can hold anything but ASCII.
        return data.decode("utf-8-sig", "replace")
    except OSError as error:
        raise LaunchError(f"cannot open {path}: {error.strerror}") from None


def read_slots(path: str, count: int) -> list[Slot]:
    """The first `count` slots of a host file. Raises LaunchError."""
    slots: list[Slot] = []
    for number, whole in enumerate(re.split(r"\r\n?|\n", _text(path)), 1):
        if line := whole.partition("#")[0].strip():
            try:
                for slot in itertools.islice(_slots(line), count - len(slots)):
                    if slot.port and slot in slots:
                        raise ValueError(f"port {slot.port} of {slot.host} is given twice")
                    if slots and is_loopback(slot.host) != is_loopback(slots[0].host):
                        raise ValueError(
                            f"{slots[0].host} and {slot.host} cannot reach each other; "
                            "give this machine by the name that others know it by"
                        )
                    slots.append(slot)
            except ValueError as error:
                raise LaunchError(f"{path}:{number}: {error}") from None
    if len(slots) < count:
        raise LaunchError(
            f"{path} has slots for {len(slots)} of the job's {count} tasks; "
            "add machines, or put slots=N after a name"
        )
    return slots
