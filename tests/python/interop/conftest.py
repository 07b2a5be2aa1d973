"""Tests of files in both directions, against the real TensorFlow 2.15."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_tensorflow():
    """`real_tensorflow(script, *arguments)` runs a Python file there, and gives its output.

    Each call costs seconds, so a test module makes one, from a fixture.
    """
    peers = Path(os.environ.get("PEERS") or Path.home() / ".cache/shardloop-peers")
    python = peers / "tf215/bin/python"
    if not python.exists():
        pytest.skip(f"there is no TensorFlow 2.15 in {peers}; scripts/record installs it")
    # TensorFlow would otherwise ask a cloud's metadata server where it is running.
    settings = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}

    def run(script, *arguments):
        command = [python, "-B", "-E", script, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    return run
