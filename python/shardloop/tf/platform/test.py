"""`tf.test`. Its TestCase is loaded on first use, since absl's defines flags as it is imported."""

import atexit
import functools
import importlib
import shutil
import tempfile
from typing import Any

from shardloop.exports import Deferred, export

_MODULE = "shardloop.tf.platform._test_case"

export("test.TestCase", "python.framework.test_util.TensorFlowTestCase")(
    Deferred(_MODULE, "TestCase")
)
export(v1=["test.mock"])(Deferred(_MODULE, "mock"))


@export("test.main")
def main(argv: list[str] | None = None) -> None:
    # Given no list at all, absl leaves out the flags that it has parsed.
    importlib.import_module(_MODULE).absltest.main(**{} if argv is None else {"argv": argv})


@export(v1=["test.get_temp_dir"])
@functools.cache
def get_temp_dir() -> str:
    """A folder that is removed when the process ends."""
    folder = tempfile.mkdtemp(prefix="shardloop-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@export(
    "test.is_gpu_available",
    "test.is_built_with_cuda",
    "test.is_built_with_gpu_support",
    "test.is_built_with_rocm",
)
def has_gpu(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    return False


@export("test.gpu_device_name")
def gpu_device_name() -> str:
    return ""
