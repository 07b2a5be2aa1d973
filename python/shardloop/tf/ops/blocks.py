"""Functions that move blocks of an image between its space, depth and batch axes."""

from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, dtypes, name_scope, op
from shardloop.tf.ops.arguments import renamed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import zeros
from shardloop.tf.ops.layout import stack
from shardloop.tf.ops.shapes import size


def _depth(spelling: str, op_type: str) -> Callable[..., Tensor]:
    def new(
        input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
    ) -> Tensor:
        return op(op_type, input, block_size=block_size, data_format=data_format, name=name)

    def old(
        input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC"
    ) -> Tensor:
        return new(input, block_size, data_format, name)

    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = spelling
    export(v1=[spelling, f"nn.{spelling}"])(old)
    return export(v2=[f"nn.{spelling}"])(new)


space_to_depth = _depth("space_to_depth", "SpaceToDepth")
depth_to_space = _depth("depth_to_space", "DepthToSpace")


@export(
    "space_to_batch_nd", v1=["manip.space_to_batch_nd"], v2=["space_to_batch", "nn.space_to_batch"]
)
def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    return op("SpaceToBatchND", input, block_shape, paddings, name=name)


@export(v1=["batch_to_space_nd", "manip.batch_to_space_nd"], v2=["batch_to_space"])
def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    blocks = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return op("BatchToSpaceND", input, blocks, crops, name=name)


@export(v1=["space_to_batch", "nn.space_to_batch"])
def space_to_batch_v1(
    input: Any,
    paddings: Any,
    block_size: Any = None,
    name: str | None = None,
    block_shape: Any = None,
) -> Tensor:
    side = renamed("block_shape", block_shape, "block_size", block_size)
    return space_to_batch(input, [side, side], paddings, name)


@export(v1=["batch_to_space"])
def batch_to_space_v1(
    input: Any, crops: Any, block_size: Any, name: str | None = None, block_shape: Any = None
) -> Tensor:
    side = renamed("block_shape", block_shape, "block_size", block_size)
    return batch_to_space(input, [side, side], crops, name)


@export("required_space_to_batch_paddings")
def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The paddings that make each size a multiple of its block, and the crops that undo them."""
    with name_scope(name, "required_space_to_batch_paddings", [input_shape, block_shape]):
        sizes, blocks = cast(input_shape, dtypes.int32), cast(block_shape, dtypes.int32)
        base = zeros([size(blocks), 2], dtypes.int32) if base_paddings is None else base_paddings
        base = cast(base, dtypes.int32)
        extra = -(sizes + op("Sum", base, 1)) % blocks
        crops = stack([op("ZerosLike", extra), extra], 1, "crops")
        return op("AddV2", base, crops, name="paddings"), crops
