"""Where the comparisons find Shardloop and its peers."""

import os
import shutil
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "build/dev/bench"
SHARDLOOP = shutil.which("shardloop") or str(HERE.parent / ".venv/bin/shardloop")
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/shardloop-peers"))
WORKLOADS = ["softmax", "mlp_small", "mlp", "conv", "bigru", "bert"]
QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


def python(peer: str, script: str) -> list[str]:
    return [str(PEERS / peer / "bin/python"), str(HERE / script)]
