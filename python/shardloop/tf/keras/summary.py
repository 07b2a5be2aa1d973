"""The table that `Model.summary` prints."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

from shardloop.tf.framework import nest
from shardloop.tf.layers.base import distinct


def _count(weights: list[Any]) -> int:
    return sum(w.shape.num_elements() for w in distinct(weights))


def _amount(weights: list[Any]) -> str:
    size = float(sum(w.shape.num_elements() * w.dtype.size for w in distinct(weights)))
    units = ["Byte", "KB", "MB", "GB", "TB"]
    while size >= 1024 and len(units) > 1:
        size /= 1024
        del units[0]
    return f"{_count(weights)} ({size:.2f} {units[0]})"


def _is_chain(model: Any) -> bool:
    network = model._network
    if network is None or type(model).__name__ == "Sequential":
        return True
    parents = [network.parents(node) for node in network.nodes[1:]]
    return len(network.nodes) == len(network.layers) and all(
        own == [before] for own, before in zip(parents, network.nodes, strict=False)
    )


def _fields(model: Any, layer: Any, chain: bool) -> list[str]:
    network = model._network
    nodes = [node for node in network.nodes if node.layer is layer] if network else []
    shapes = distinct(
        nest.map_structure(lambda x: tuple(x.shape.as_list()), node.outputs) for node in nodes
    )
    shape = str(shapes[0]) if shapes and all(s == shapes[0] for s in shapes) else "multiple"
    if layer.built and nodes and not nodes[0].args:
        shape = f"[{shape}]"
    size = str(_count(layer.weights)) if layer.built or layer.weights else "0 (unused)"
    fields = [f"{layer.name} ({type(layer).__name__})", shape, size]
    if not chain:
        sources = [
            x._keras_history for node in nodes for x in node.inputs if hasattr(x, "_keras_history")
        ]
        fields.append(str([f"{s.layer.name}[{s.node_index}][{s.tensor_index}]" for s in sources]))
    return fields


def summary_lines(
    model: Any, width: int | None, positions: Any, expand_nested: bool, show_trainable: bool
) -> Iterator[str]:
    chain = _is_chain(model)
    width = width or (65 if chain else 98)
    heads = ["Layer (type)", "Output Shape", "Param #", *["Connected to"] * (not chain)]
    positions = positions or ([0.45, 0.85, 1.0] if chain else [0.3, 0.6, 0.7, 1.0])
    ends = [int(width * p) if positions[-1] <= 1 else p for p in positions]
    if show_trainable:
        width, heads, ends = width + 11, [*heads, "Trainable"], [*ends, width + 11]
    widths = [end - start for start, end in zip([0, *ends], ends, strict=False)]

    def row(fields: list[str], depth: int = 0) -> Iterator[str]:
        cells = [textwrap.wrap(f, max(w - 2, 1)) for f, w in zip(fields, widths, strict=False)]
        for line in itertools.zip_longest(*cells, fillvalue=""):
            yield "|" * depth + "".join(
                f" {x}".ljust(w) for x, w in zip(line, widths, strict=False)
            )

    def rows(owner: Any, depth: int) -> Iterator[str]:
        for layer in owner.layers:
            flag = ["Y" if layer.trainable else "N"] * show_trainable
            yield from row(_fields(owner, layer, chain) + flag, depth)
            if expand_nested and getattr(layer, "layers", None):
                yield from rows(layer, depth + 1)
            yield " " * width

    yield f'Model: "{model.name}"'
    yield "_" * width
    yield from row(heads)
    yield "=" * width
    yield from rows(model, 0)
    yield "=" * width
    yield f"Total params: {_amount(model.weights)}"
    yield f"Trainable params: {_amount(model.trainable_weights)}"
    yield f"Non-trainable params: {_amount(model.non_trainable_weights)}"
    yield "_" * width
