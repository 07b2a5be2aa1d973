"""Choosing and listing back ends, for the command line."""

import os
import sys

from shardloop import _core
from shardloop.tf.framework.errors import OpError


def _devices_of(backend: str) -> list[tuple[str, str, int, str]]:
    # XLA's plugins would otherwise log each thing that they do.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    return _core.backend_devices(backend)


def choose(backend: str | None, dump_folder: str | None) -> None:
    """Sets the default of every session, in child processes too. Exits if it cannot be had."""
    if backend:
        # The script may change its folder. An option's value may look like a path too.
        name = backend.partition("=")[0]
        is_path = "/" in name or ".so" in name
        os.environ["SHARDLOOP_BACKEND"] = os.path.join(os.getcwd(), backend) if is_path else backend
    if dump_folder:
        os.environ["SHARDLOOP_DUMP_STABLEHLO"] = os.path.abspath(dump_folder)
    try:
        (*_, pjrt_version), *_ = _devices_of("")
        fault = None
        if dump_folder and not pjrt_version:
            fault = "--dump-stablehlo needs a --backend that is a plugin, such as xla-cpu"
    except OpError as error:
        fault = error.message
    if fault:
        print(f"shardloop: {fault}", file=sys.stderr)
        sys.exit(2)


def show_devices(backend: str | None) -> None:
    """Those of one back end, or of all that are installed."""
    for name in [backend] if backend else _core.installed_backends():
        try:
            devices = _devices_of(name)
        except OpError as error:
            if backend:
                sys.exit(f"shardloop: {error.message}")
            print(f"{name}: unavailable: {error.message}")
            continue
        *_, pjrt_version = devices[0]
        print(f"{name}:" + (f" PJRT {pjrt_version}" if pjrt_version else ""))
        for number, (platform, kind, memory, _) in enumerate(devices):
            print(f"  {platform}:{number}  {kind}" + (f"  {memory / 2**30:.1f} GiB" * (memory > 0)))
