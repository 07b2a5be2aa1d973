"""Drawing and choosing among boxes, each of which is its top, left, bottom and right."""

import math
from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, convert_to_tensor, dtypes, name_scope, op


def _floats(*values: Any) -> list[Tensor]:
    return [convert_to_tensor(value, dtypes.float32) for value in values]


@export(v2=["image.draw_bounding_boxes"])
def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Tensor:
    if colors is None:
        return op("DrawBoundingBoxes", images, boxes, name=name)
    return op("DrawBoundingBoxesV2", images, boxes, *_floats(colors), name=name)


@export(v1=["image.draw_bounding_boxes"])
def draw_bounding_boxes_v1(
    images: Any, boxes: Any, name: str | None = None, colors: Any = None
) -> Tensor:
    return draw_bounding_boxes(images, boxes, colors, name)


def _suppressed(
    version: int, name: str | None, boxes: Any, scores: Any, count: Any, *rest: Any, **attrs: Any
) -> list[Tensor]:
    with name_scope(name, "non_max_suppression", [boxes, scores]):
        inputs = [*_floats(boxes, scores), count, *_floats(*rest)]
        return list(add_op(f"NonMaxSuppressionV{version}", *inputs, **attrs).outputs)


@export("image.non_max_suppression")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    return _suppressed(3, name, boxes, scores, max_output_size, iou_threshold, score_threshold)[0]


@export("image.non_max_suppression_padded")
def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """For the boxes of one image. The last three arguments only tune TensorFlow's speed."""
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold
    indices, count = _suppressed(4, name, *inputs, pad_to_max_output_size=pad_to_max_output_size)
    return indices, count


@export("image.non_max_suppression_with_scores")
def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    indices, kept_scores, _ = _suppressed(5, name, *inputs)
    return indices, kept_scores


class CombinedNonMaxSuppression(NamedTuple):
    nmsed_boxes: Tensor
    nmsed_scores: Tensor
    nmsed_classes: Tensor
    valid_detections: Tensor


@export("image.combined_non_max_suppression")
def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> CombinedNonMaxSuppression:
    with name_scope(name, "combined_non_max_suppression", [boxes, scores]):
        chosen = add_op(
            "CombinedNonMaxSuppression",
            *_floats(boxes, scores),
            max_output_size_per_class,
            max_total_size,
            *_floats(iou_threshold, score_threshold),
            pad_per_class=pad_per_class,
            clip_boxes=clip_boxes,
        )
        return CombinedNonMaxSuppression(*chosen.outputs)
