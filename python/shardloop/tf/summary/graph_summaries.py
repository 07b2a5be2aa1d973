"""TensorFlow 1's summaries: ops that give strings, for a FileWriter to write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf import protos
from shardloop.tf.framework import (
    GraphKeys,
    Tensor,
    convert_to_tensor,
    dtypes,
    get_default_graph,
    name_scope,
    op,
)

mirror("python.summary.summary", "summary")


def clean_tag(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")


@contextmanager
def tag_scope(name: str, family: str | None, value: Any) -> Iterator[tuple[str, str]]:
    """Gives a summary's tag, and its op's name. A family leads the tag, for TensorBoard's tabs."""
    lead = "" if family is None else clean_tag(family) + "/"
    with name_scope(lead + clean_tag(name), values=[value]) as scope:
        yield lead + scope.rstrip("/"), scope


def summary_metadata(plugin: str, description: str | None = None) -> Any:
    return protos.message("SummaryMetadata")(
        plugin_data={"plugin_name": plugin}, summary_description=description
    )


def _collected(summary: Tensor, collections: Any) -> Tensor:
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


@export(v1=["summary.scalar"])
def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Tensor:
    with tag_scope(name, family, tensor) as (tag, scope):
        return _collected(op("ScalarSummary", tag, tensor, name=scope), collections)


@export(v1=["summary.histogram"])
def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Tensor:
    with tag_scope(name, family, values) as (tag, scope):
        return _collected(op("HistogramSummary", tag, values, name=scope), collections)


@export(v1=["summary.image"])
def image(
    name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Tensor:
    with tag_scope(name, family, tensor) as (tag, scope):
        summary = op("ImageSummary", tag, tensor, max_images=max_outputs, name=scope)
        return _collected(summary, collections)


@export(v1=["summary.tensor_summary"])
def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Any = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    own = protos.message("SummaryMetadata")(
        summary_description=summary_description, display_name=display_name
    )
    # Joining two messages merges them.
    metadata = protos.serialized(summary_metadata or b"") + own.SerializeToString()
    with tag_scope(name, family, tensor) as (tag, scope):
        return _collected(op("TensorSummaryV2", tag, tensor, metadata, name=scope), collections)


def as_text(name: str, value: Any) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype.base_dtype != dtypes.string:
        raise ValueError(f"the text summary {name} needs strings, not {tensor.dtype.name}")
    return tensor


@export(v1=["summary.text"])
def text(name: str, tensor: Any, collections: Any = None) -> Tensor:
    return tensor_summary(name, as_text(name, tensor), None, collections, summary_metadata("text"))


@export(v1=["summary.merge"])
def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Tensor:
    if not inputs:
        raise ValueError("there are no summaries to merge")
    with name_scope(name and clean_tag(name), "Merge", inputs):
        return _collected(op("MergeSummary", *inputs), collections or [])


@export(v1=["summary.merge_all"])
def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    summaries = get_default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
