"""What the tests of the PJRT back end share."""

import contextlib

import pytest

from shardloop import _core

ONE, TWO = "xla-cpu", "xla-cpu:cpu_device_count=2"
needs_plugin = pytest.mark.skipif(
    ONE not in _core.installed_backends(), reason="xla-cpu-pjrt is not installed"
)


@contextlib.contextmanager
def on(backend, dump=None):
    """Sessions made inside use `backend`. Gives a function that counts its work so far."""
    before = _core.backend_counts(backend)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDLOOP_BACKEND", backend)
        if dump:
            patch.setenv("SHARDLOOP_DUMP_STABLEHLO", str(dump))
        yield lambda: {key: n - before[key] for key, n in _core.backend_counts(backend).items()}
