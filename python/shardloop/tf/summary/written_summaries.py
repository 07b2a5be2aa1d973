"""The summaries of TensorFlow 2 and `contrib`, which write themselves to the default writer."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shardloop.exports import export
from shardloop.tf import protos
from shardloop.tf.framework import Tensor, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.framework.scopes import get_name_scope
from shardloop.tf.image.colors import convert_image_dtype
from shardloop.tf.summary.graph_summaries import as_text, summary_metadata, tag_scope
from shardloop.tf.summary.recording import export_contrib, record


def _record_contrib(
    op_type: str, name: str, family: Any, step: Any, tensor: Any, *more: Any, **attrs: Any
) -> Tensor:
    with tag_scope(name, family, tensor) as (tag, _):
        return record(op_type, lambda: (tag, tensor, *more), step, contrib=True, **attrs)


@export_contrib("scalar")
def contrib_scalar(name: str, tensor: Any, family: Any = None, step: Any = None) -> Tensor:
    return _record_contrib("WriteScalarSummary", name, family, step, tensor)


@export_contrib("histogram")
def contrib_histogram(name: str, tensor: Any, family: Any = None, step: Any = None) -> Tensor:
    return _record_contrib("WriteHistogramSummary", name, family, step, tensor)


@export_contrib("image")
def contrib_image(
    name: str,
    tensor: Any,
    bad_color: Any = None,
    max_images: int = 3,
    family: Any = None,
    step: Any = None,
) -> Tensor:
    return _record_contrib(
        "WriteImageSummary", name, family, step, tensor, bad_color=bad_color, max_images=max_images
    )


@export_contrib("generic")
def contrib_generic(
    name: str, tensor: Any, metadata: Any = None, family: Any = None, step: Any = None
) -> Tensor:
    described = b"" if metadata is None else protos.serialized(metadata)
    return _record_contrib("WriteSummary", name, family, step, tensor, described)


@export("contrib.summary.text")
def contrib_text(name: str, tensor: Any, family: Any = None, step: Any = None) -> Tensor:
    return contrib_generic(name, as_text(name, tensor), summary_metadata("text"), family, step)


@export("python.ops.summary_ops_v2.summary_scope", v2=["summary.experimental.summary_scope"])
@contextmanager
def summary_scope(
    name: str | None, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """Gives the tag, which is `name` within the name scope and never made unique, and a scope."""
    name = name or default_name
    tag = "/".join(filter(None, [get_name_scope(), name]))
    plain = re.sub(r"[^-/\w.]", "", name, flags=re.ASCII).strip("-/_") or default_name
    with name_scope(plain, values=values) as scope:
        yield tag, scope


@export("python.ops.summary_ops_v2.write", v2=["summary.write"])
def write(
    tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None
) -> Tensor:
    """`tensor` may be a function, which is called only if the summary may be written."""
    described = b"" if metadata is None else protos.serialized(metadata)
    with name_scope(name or "write_summary"):
        return record(
            "WriteSummary", lambda: (tag, tensor() if callable(tensor) else tensor, described), step
        )


@export("python.ops.summary_ops_v2.write_raw_pb", v2=["summary.experimental.write_raw_pb"])
def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    with name_scope(name or "write_raw_pb"):
        return record("WriteRawProtoSummary", lambda: [tensor], step)


def _write_for(plugin: str, name: str, make: Callable[[], Any], step: Any, description: Any) -> Any:
    with summary_scope(name) as (tag, _):
        return write(tag, make, step, summary_metadata(plugin, description))


@export(v2=["summary.scalar"])
def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    def number() -> Tensor:
        tensor = convert_to_tensor(data)
        if tensor.shape.rank:
            raise ValueError(
                f"the scalar summary {name} needs one number, not shape {tensor.shape}"
            )
        return op("Cast", tensor, DstT=dtypes.float32)

    return _write_for("scalars", name, number, step, description)


@export(v2=["summary.text"])
def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    return _write_for("text", name, lambda: as_text(name, data), step, description)


@export(v2=["summary.histogram"])
def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    count = 30 if buckets is None else int(buckets)
    return _write_for(
        "histograms", name, lambda: op("SummaryBuckets", data, count=count), step, description
    )


@export(v2=["summary.image"])
def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """Floating images run from 0 to 1, and are clipped to that."""

    def sizes_and_pngs() -> Tensor:
        images = convert_to_tensor(data)
        images.shape.assert_has_rank(4)
        images = convert_image_dtype(images[:max_outputs], dtypes.uint8, saturate=True)
        width_and_height = op("AsString", op("Shape", images)[2:0:-1])
        return op("ConcatV2", width_and_height, op("EncodePng", images), 0)

    return _write_for("images", name, sizes_and_pngs, step, description)
