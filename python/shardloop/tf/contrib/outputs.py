"""What contrib's layers share: the collections that their weights and outputs join."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, get_default_graph
from shardloop.tf.layers.arguments import as_sizes, known_size


@export("contrib.layers.utils.get_variable_collections")
def get_variable_collections(variables_collections: Any, name: str) -> Any:
    """They are given as a list, or as a dict of lists by the kind of weight."""
    given = variables_collections
    return given.get(name) if isinstance(given, dict) else given


@export("contrib.layers.utils.append_tensor_alias")
def append_tensor_alias(tensor: Any, alias: str) -> Any:
    tensor.aliases = [*getattr(tensor, "aliases", ()), alias.removesuffix("/")]
    return tensor


@export("contrib.layers.utils.get_tensor_aliases")
def get_tensor_aliases(tensor: Any) -> list[str]:
    return getattr(tensor, "aliases", None) or [tensor.name.removesuffix(":0")]


@export("contrib.layers.utils.collect_named_outputs")
def collect_named_outputs(collections: Any, alias: str, outputs: Any) -> Any:
    if collections:
        outputs.graph.add_to_collections(collections, append_tensor_alias(outputs, alias))
    return outputs


@export("contrib.layers.utils.convert_collection_to_dict")
def convert_collection_to_dict(collection: str, clear_collection: bool = False) -> dict[str, Any]:
    graph = get_default_graph()
    named = {name: x for x in graph.get_collection(collection) for name in get_tensor_aliases(x)}
    if clear_collection:
        graph.clear_collection(collection)
    return named


@export("contrib.layers.utils.last_dimension")
def last_dimension(shape: Any, min_rank: int = 1) -> int:
    return known_size(shape.with_rank_at_least(min_rank), -1)


@export("contrib.layers.utils.two_element_tuple")
def two_element_tuple(int_or_tuple: Any) -> tuple[int, ...]:
    return as_sizes(int_or_tuple, 2, "a pair of sizes")


def channels_first(data_format: str | None) -> bool:
    if data_format not in (None, "NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise ValueError(f"data_format must be like 'NHWC' or 'NCHW', not {data_format!r}")
    return data_format is not None and data_format.startswith("NC")


def finished(y: Tensor, activation_fn: Any, outputs_collections: Any, alias: str) -> Any:
    y = y if activation_fn is None else activation_fn(y)
    return collect_named_outputs(outputs_collections, alias, y)
