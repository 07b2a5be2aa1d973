"""`shardloop run --profile`. `include/shardloop/profile.h` does the measuring."""

import atexit
import json
import os
import re
import sys

import shardloop
from shardloop import _core
from shardloop.tf.framework.errors import OpError


def _process_label() -> str | None:
    """Tells this process from the others of its job."""
    if shardloop.host_count() > 1:
        return f"host-{shardloop.host_index()}"
    try:
        label = "{type}-{index}".format(**json.loads(os.environ["TF_CONFIG"])["task"])
    except (KeyError, TypeError, ValueError):  # The program will say what is wrong with it.
        rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMIX_RANK")
        label = f"rank-{rank}" if rank else ""
    return re.sub(r"[^-\w]", "_", label) or None


def _finish(profile: _core.Profile, path: str, owner: int) -> None:
    if os.getpid() != owner:  # A forked child.
        return
    try:
        text = f"profile, whose trace is in {path}\n{profile.finish()}"
    except OpError as error:
        text = f"--profile: {error.message}\n"
    # The program may have closed or replaced sys.stderr.
    with open(2, "wb", closefd=False) as stderr:
        stderr.write(os.fsencode("shardloop: " + text))


def profile_until_exit(path: str) -> None:
    """Exits if the trace cannot be written."""
    if label := _process_label():
        if label.startswith("ps-"):  # It ends only by being killed.
            print("shardloop: --profile leaves parameter servers out", file=sys.stderr)
            return
        stem, suffix = os.path.splitext(path)
        path = f"{stem}.{label}{suffix}"
    try:
        profile = _core.Profile(os.fsencode(path))
    except OpError as error:
        print(f"shardloop: --profile: {error.message}", file=sys.stderr)
        sys.exit(2)
    # It then follows the traceback, the program's threads and the program's own exit handlers.
    atexit.register(_finish, profile, path, os.getpid())
