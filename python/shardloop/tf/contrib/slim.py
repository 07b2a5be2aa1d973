"""`slim`, which gathers contrib's layers and variables, and the modules that define them."""

from collections.abc import Iterable
from typing import Any

from shardloop.exports import Package, export, mirror

mirror("contrib.slim", "contrib.layers", "contrib.framework")
export("contrib.slim.losses")(Package(1, "contrib.losses"))
export("contrib.slim.metrics")(Package(1, "contrib.metrics"))
mirror("contrib.slim.python.slim", "contrib.slim")
mirror("contrib.layers.python.layers", "contrib.layers")
for _module in ("initializers", "layers", "normalization", "optimizers", "regularizers"):
    mirror(f"contrib.layers.python.layers.{_module}", "contrib.layers")
mirror("contrib.layers.python.layers.utils", "contrib.layers.utils")
mirror("contrib.framework.python.ops", "contrib.framework")
mirror("contrib.framework.python.ops.variables", "contrib.framework")


@export("contrib.slim.model_analyzer.tensor_description")
def tensor_description(var: Any) -> str:
    return f"({var.dtype.name} {'x'.join(map(str, var.shape))})"


@export("contrib.slim.model_analyzer.analyze_vars")
def analyze_vars(variables: Iterable[Any], print_info: bool = False) -> tuple[int, int]:
    """How many elements the variables have, and how many bytes."""
    elements = size = 0
    for var in variables:
        count = var.shape.num_elements() or 0
        elements, size = elements + count, size + count * var.dtype.size
        if print_info:
            print(var.name, tensor_description(var), f"[{count}, bytes: {count * var.dtype.size}]")
    if print_info:
        print(f"In all: {elements} elements, {size} bytes")
    return elements, size
