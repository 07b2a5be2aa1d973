"""The command line of `shardloop launch`."""

import argparse
import os
import re
import shlex
from collections.abc import Callable

MAX_TASKS = 256  # Each takes three of the 1,024 files that a process can usually have open.
TLS_FILES = {
    "ca": "the authority that signed every task's certificate",
    "cert": "the certificate that a task shows, as server and as client",
    "key": "that certificate's private key",
}


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"'{text}' is not a whole number from {least} to {most}"
            )
        return int(text)

    return read


def _command(text: str) -> list[str]:
    try:
        if words := shlex.split(text):
            return words
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a command")


def _variable(text: str) -> tuple[str, str]:
    name, given, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME or NAME=VALUE")
    if not given and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here; give it as {name}=VALUE")
    return name, value if given else os.environ[name]


def own_options() -> argparse.ArgumentParser:
    """Those that are not passed on to `shardloop run`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    add, count = parser.add_argument, whole_number(1, MAX_TASKS)
    add("--workers", type=count, metavar="N", help="the number of workers, counting the chief")
    add("--ps", type=whole_number(0, MAX_TASKS), metavar="M", help="that of parameter servers")
    add(
        "--chief",
        action=argparse.BooleanOptionalAction,
        help="make the first worker TF_CONFIG's chief (default: if the program uses an Estimator)",
    )
    add("--evaluator", action="store_true", help="add a task that evaluates checkpoints")
    add("--hosts", type=count, metavar="N", help="the number of synchronous hosts, under mpirun")
    add(
        "--restarts",
        type=whole_number(0, 1_000_000),
        default=0,
        metavar="K",
        help="restart after a failure, up to K times (default: 0)",
    )
    add("--hostfile", metavar="FILE", help="the machines, each on a line as NAME[:PORT] [slots=N]")
    add("--remote-shell", type=_command, metavar="COMMAND", help="what reaches them (default: ssh)")
    add(
        "--env",
        type=_variable,
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set a variable for every task",
    )
    for name, what in TLS_FILES.items():
        add(f"--tls-{name}", metavar="PEM", help=what)
    return parser
