"""What the tests of the PJRT back end share."""

import contextlib

import pytest

from shardloop import _core

ONE, TWO = "xla-cpu", "xla-cpu:cpu_device_count=2"
# The plugin reads these once. They make it compile three times as fast.
QUICK_TO_COMPILE = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)
needs_plugin = pytest.mark.skipif(
    ONE not in _core.installed_backends(), reason="xla-cpu-pjrt is not installed"
)


@contextlib.contextmanager
def on(backend, dump=None):
    """Sessions made inside use `backend`. Gives a function that counts its work so far."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", QUICK_TO_COMPILE)
        before = _core.backend_counts(backend)
        patch.setenv("SHARDLOOP_BACKEND", backend)
        if dump:
            patch.setenv("SHARDLOOP_DUMP_STABLEHLO", str(dump))
        yield lambda: {key: n - before[key] for key, n in _core.backend_counts(backend).items()}
