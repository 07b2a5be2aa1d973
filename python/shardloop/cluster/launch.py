"""Turns the options of `shardloop launch` into a job, and runs it."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from shardloop.cluster.crew import Interrupted
from shardloop.cluster.jobs import SSH, HostsJob, Job, ParameterServerJob
from shardloop.cluster.machines import LaunchError, Slot, read_slots
from shardloop.cluster.options import MAX_TASKS, TLS_FILES
from shardloop.launcher.dialect import uses_estimator
from shardloop.launcher.run import locate
from shardloop.launcher.source import read_program


def _check(options: argparse.Namespace) -> None:
    if (options.workers is None) == (options.hosts is None):
        raise LaunchError("give either --workers N --ps M, or --hosts N")
    if options.hosts:
        for name in ("ps", "chief", "evaluator"):
            if getattr(options, name):
                raise LaunchError(f"--{name} goes with --workers, not --hosts")
        if any(getattr(options, f"tls_{name}") for name in TLS_FILES):
            raise LaunchError("TLS goes with --workers: Open MPI cannot encrypt what hosts send")
    elif options.ps is None:
        raise LaunchError("give the number of parameter servers too, as --ps M")
    elif options.workers + options.ps + options.evaluator > MAX_TASKS:
        raise LaunchError(f"a job can have at most {MAX_TASKS} tasks")
    if options.remote_shell and options.hostfile is None:
        raise LaunchError("--remote-shell needs --hostfile")


def _tls(options: argparse.Namespace, here: bool) -> dict[str, str]:
    paths = {name: getattr(options, f"tls_{name}") for name in TLS_FILES}
    if all(path is None for path in paths.values()):
        return {}
    for name, path in paths.items():
        if not path:
            raise LaunchError(f"TLS needs --tls-ca, --tls-cert and --tls-key; give --tls-{name}")
        if here and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise LaunchError(f"--tls-{name}: there is no file '{path}' that can be read")
    return {f"SHARDLOOP_TLS_{name.upper()}": os.path.abspath(path) for name, path in paths.items()}


def _tasks(options: argparse.Namespace, chief: bool) -> list[tuple[str, int]]:
    counts = {
        "chief": int(chief),
        "worker": options.workers - chief,
        "evaluator": int(options.evaluator),
        "ps": options.ps,
    }
    return [(kind, index) for kind, count in counts.items() for index in range(count)]


def _job(options: argparse.Namespace, run_options: Sequence[str], words: Sequence[str]) -> Job:
    _check(options)
    path, folder = locate(words[0])
    pieces = read_program(path)
    tasks = []
    if options.workers:
        chief = uses_estimator(pieces, folder) if options.chief is None else options.chief
        tasks = _tasks(options, chief)
    count = options.hosts or len(tasks)
    slots = [Slot()] * count if options.hostfile is None else read_slots(options.hostfile, count)
    # Other machines get nothing else of this environment.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("SHARDLOOP_") or name == "PYTHONPATH"
    }
    environment |= dict(options.env) | _tls(options, any(slot.is_here for slot in slots))
    common: dict[str, Any] = {
        "command": [sys.executable, "-m", "shardloop", "run", *run_options, "--", *words],
        "slots": slots,
        "environment": environment,
        "remote_shell": options.remote_shell or SSH,
        "restarts": options.restarts,
    }
    return HostsJob(**common) if options.hosts else ParameterServerJob(tasks=tasks, **common)


def launch(options: argparse.Namespace, run_options: Sequence[str], words: Sequence[str]) -> int:
    """Gives the job's exit status. Raises LaunchError and SourceError.

    `words` are the script and its arguments.
    """
    try:
        return _job(options, run_options, words).run()
    except Interrupted as stop:
        # A shell leaves its loop only if the command was ended by the signal itself.
        signal.signal(stop.number, signal.SIG_DFL)
        signal.raise_signal(stop.number)
        return 128 + stop.number
