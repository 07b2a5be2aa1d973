"""`tf.app.run`."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from shardloop.exports import export

_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def _parse(argv: list[str]) -> list[str]:
    from absl import flags

    try:
        return flags.FLAGS(argv, known_only=True)
    except flags.Error as error:
        sys.exit(f"FATAL Flags parsing error: {error}\nPass --help to see the flags.")


@export(v1=["app.run"])
def run(main: Callable[[list[str]], Any] | None = None, argv: list[str] | None = None) -> NoReturn:
    """Parses the flags, passes the other arguments to `main`, and exits with its result."""
    from absl import flags

    main = main or sys.modules["__main__"].main
    # absl's own runner sets up its logging. But that defines flags, such as `log_dir`, which older
    # programs define too, so it is left to the programs that use it.
    if "absl.logging" in sys.modules:
        from absl import app

        app.run(main, argv, flags_parser=_parse)
    argv = sys.argv if argv is None else argv
    if any(word in _HELP and word.lstrip("-") not in flags.FLAGS for word in argv[1:]):
        print(sys.modules["__main__"].__doc__ or f"usage: {argv[0]} [flags]")
        print(f"\nflags:\n{flags.FLAGS.get_help()}")
        sys.exit(0)
    sys.exit(main(_parse(argv)))
