"""Maps bucket paths to local folders."""

import os

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def mount(prefix: str, folder: Path) -> None:
    """Makes paths under `prefix`, such as "gs://bucket", stand for those in `folder`."""
    from shardloop import _core

    _core.mount(os.fsencode(prefix), os.fsencode(folder))


def unmount(prefix: str) -> None:
    from shardloop import _core

    _core.unmount(os.fsencode(prefix))
