"""The `shardloop` command."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence

import shardloop
from shardloop.cluster.options import own_options, whole_number
from shardloop.launcher.run import run
from shardloop.launcher.source import SourceError
from shardloop.settings import DEFAULT_CORES, MAX_CORES


def _mount(text: str) -> tuple[str, str]:
    prefix, _, folder = text.partition("=")
    if not re.match(r"[A-Za-z][-+.A-Za-z0-9]*://[^/]", prefix) or not folder:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form gs://bucket=DIR")
    folder = os.path.expanduser(folder)  # Shells leave a ~ after = alone.
    if not os.path.isdir(folder):
        raise argparse.ArgumentTypeError(f"there is no folder '{folder}'; make it first")
    return prefix, folder


def _trace_file(text: str) -> str:
    # If FILE is forgotten, the script would be taken for it and overwritten.
    if not text or text.endswith((".py", ".ipynb")):
        raise argparse.ArgumentTypeError(f"'{text}' is no name for a trace; try trace.json")
    return text


def _add_mounts(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--mount",
        type=_mount,
        action="append",
        default=[],
        metavar="URL=DIR",
        help="read and write paths under URL, such as gs://bucket, in the folder DIR",
    )


def _add_backend(command: argparse.ArgumentParser, purpose: str) -> None:
    command.add_argument("--backend", metavar="cpu|cuda|tpu|PLUGIN.so", help=purpose)


def _add_dialect(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--tf",
        type=int,
        choices=(1, 2),
        help="TensorFlow's dialect (default: 1 if the program uses a name that 2 lacks)",
    )


def _add_run_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--cores",
        type=whole_number(1, MAX_CORES),
        default=DEFAULT_CORES,
        metavar="N",
        help="the number of virtual TPU cores, whatever the hardware (default: %(default)s)",
    )
    _add_dialect(command)
    _add_backend(command, "where numeric work runs (default: $SHARDLOOP_BACKEND, or cpu)")
    command.add_argument(
        "--dump-stablehlo", metavar="DIR", help="write what a plugin is given to compile in DIR"
    )
    command.add_argument(
        "--profile",
        type=_trace_file,
        metavar="FILE",
        help="at the end, print where the time went and write a trace for Perfetto to FILE",
    )
    _add_mounts(command)
    command.add_argument(
        "script",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="a .py or .ipynb file. All that follows it is passed on",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shardloop", description=shardloop.__doc__)
    parser.add_argument("--version", action="version", version=f"shardloop {shardloop.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    command = commands.add_parser(
        "run",
        help="run a script or notebook that was written for TensorFlow",
        usage="shardloop run [OPTION...] SCRIPT [ARGUMENT...]",
        description="Runs a script or notebook, with `import tensorflow` giving Shardloop.",
        allow_abbrev=False,
    )
    _add_run_options(command)
    command.set_defaults(act=_run, fail=command.error)

    command = commands.add_parser(
        "check",
        help="list the TensorFlow names that a program uses and Shardloop lacks",
        description="Lists the TensorFlow names that Shardloop lacks, without running anything. "
        "The exit status is 0 if there is none, 1 if there is one, and 2 if a file is unreadable.",
        allow_abbrev=False,
    )
    _add_dialect(command)
    command.add_argument("paths", nargs="+", metavar="PATH", help="a script, notebook or folder")
    command.set_defaults(act=_check, mount=[])

    command = commands.add_parser(
        "launch",
        help="run a script as several processes, on this machine or a cluster",
        usage="shardloop launch (--workers N --ps M | --hosts N) [OPTION...] SCRIPT [ARGUMENT...]",
        description="Runs a script in each task of a job, as `shardloop run` does.",
        parents=[own_options()],
        allow_abbrev=False,
    )
    _add_run_options(command)
    command.set_defaults(act=_launch, fail=command.error)

    command = commands.add_parser(
        "inspect",
        help="show what is in a checkpoint, a SavedModel, a record file or an event file",
        description="Shows what is in a checkpoint, SavedModel, record or event file, or folder.",
        allow_abbrev=False,
    )
    _add_mounts(command)
    command.add_argument("path", metavar="PATH")
    command.set_defaults(act=_inspect)

    command = commands.add_parser(
        "devices",
        help="list the back ends that are installed, and their devices",
        description="Lists the back ends that are installed, and their devices.",
        allow_abbrev=False,
    )
    _add_backend(command, "list only this one, and fail if it has no device")
    command.set_defaults(act=_devices, mount=[])

    # Only for the list of commands: the server reads its own options.
    commands.add_parser("serve", help="serve a SavedModel over HTTP")
    return parser


def _script_words(options: argparse.Namespace) -> list[str]:
    words = options.script[1:] if options.script[:1] == ["--"] else options.script
    if not words:
        options.fail("give the script or notebook to run")
    return words


def _run(options: argparse.Namespace) -> None:
    words = _script_words(options)
    if options.backend or options.dump_stablehlo or os.environ.get("SHARDLOOP_BACKEND"):
        from shardloop.backends import choose

        choose(options.backend, options.dump_stablehlo)
    try:
        run(words[0], words[1:], options.tf, options.cores, options.profile)
    except SourceError as error:
        print(f"shardloop: {error}", file=sys.stderr)
        sys.exit(2)


def _print_lines(lines: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(line + b"\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `head`. Python would otherwise flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _check(options: argparse.Namespace) -> None:
    from shardloop.launcher.check import check

    report = check(options.paths, options.tf)
    _print_lines(map(os.fsencode, report.lines()))
    sys.exit(report.status())


def _launch(options: argparse.Namespace) -> None:
    from shardloop.cluster.launch import launch
    from shardloop.cluster.machines import LaunchError

    words = _script_words(options)
    before = options.words[1 : -len(options.script)]
    run_options = [word for word in own_options().parse_known_args(before)[1] if word != "--"]
    try:
        sys.exit(launch(options, run_options, words))
    except (LaunchError, SourceError) as error:
        print(f"shardloop: {error}", file=sys.stderr)
        sys.exit(2)


def _devices(options: argparse.Namespace) -> None:
    from shardloop.backends import show_devices

    show_devices(options.backend)


def _inspect(options: argparse.Namespace) -> None:
    from shardloop import _core
    from shardloop.tf.framework.errors import OpError

    lines: list[bytes] = []
    fault = None
    try:
        _core.inspect(os.fsencode(options.path), lines)
    except OpError as error:
        fault = f"shardloop: {error.message}"
    _print_lines(lines)
    if fault:
        sys.exit(fault)


def _serve(words: Sequence[str]) -> None:
    """Becomes the server, which is a program of its own beside the extension."""
    from shardloop import _core

    server = os.path.join(os.path.dirname(os.path.realpath(_core.__file__)), "shardloop-serve")
    if not os.path.exists(server):
        sys.exit(
            "shardloop: the model server was not built. Install cpp-httplib (0.11 to 0.15), "
            "nlohmann-json and pkg-config, as with\n"
            "    apt-get install libcpp-httplib-dev nlohmann-json3-dev pkg-config\n"
            "and then run `pip install .` or scripts/develop again."
        )
    os.execv(server, [server, *words])


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["serve"]:
        _serve(words[1:])
    options = _parser().parse_args(words, argparse.Namespace(words=words))
    for prefix, folder in options.mount:
        shardloop.mount(prefix, folder)
    options.act(options)
