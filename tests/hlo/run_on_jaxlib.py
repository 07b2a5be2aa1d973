"""Runs the StableHLO modules that jaxlib_test.cpp leaves in the subfolders of a folder.

The first line of plan.txt has the replicas, partitions and steps. Each further line describes an
argument: its type, its shape, and the result that it is in the next step, or -1. Without JAX, the
exit status is 77.
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_ENABLE_X64="true",
    NO_GCE_CHECK="true",
    XLA_FLAGS="--xla_force_host_platform_device_count=4",
)

try:
    import jax
    import numpy as np
    from jaxlib import xla_client
except ModuleNotFoundError:
    sys.exit(77)


def run(folder):
    head, *lines = (folder / "plan.txt").read_text().splitlines()
    replicas, partitions, steps = map(int, head.split())
    devices = jax.devices()[: replicas * partitions]
    options = xla_client.CompileOptions()
    options.num_replicas = replicas
    options.num_partitions = partitions
    options.executable_build_options.use_spmd_partitioning = partitions > 1
    executable = devices[0].client.compile_and_load(
        (folder / "module.mlir").read_text(), xla_client.DeviceList(tuple(devices)), options
    )
    everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "all"), jax.P())

    plan = [line.split() for line in lines]
    arguments = [
        np.fromfile(folder / f"argument{i}", dtype).reshape(json.loads(shape))
        for i, (dtype, shape, _) in enumerate(plan)
    ]
    for _ in range(steps):
        # Each device gets a copy of its own, since the module takes some of them over.
        placed = [
            jax.make_array_from_single_device_arrays(
                argument.shape, everywhere, [jax.device_put(argument.copy(), d) for d in devices]
            )
            for argument in arguments
        ]
        results = []
        for copies in executable.execute_sharded(placed).disassemble_into_single_device_arrays():
            results.append(np.array(copies[0]))
            assert all(np.array_equal(copy, results[-1]) for copy in copies), "the devices differ"
        for i, (_, _, source) in enumerate(plan):
            if source != "-1":
                arguments[i] = results[int(source)]
    for i, result in enumerate(results):
        result.tofile(folder / f"result{i}")


for subfolder in sorted(Path(sys.argv[1]).iterdir()):
    run(subfolder)
