"""`tl.cost`."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor
from shardloop.tf.ops.cross_entropies import sparse_softmax_cross_entropy
from shardloop.tf.ops.reductions import reduce_mean


@export("tensorlayer.cost.cross_entropy")
def cross_entropy(output: Any, target: Any, name: str | None = None) -> Tensor:
    """The mean loss of logits, for labels that are class numbers."""
    if name is None:
        raise ValueError("tl.cost.cross_entropy needs a name")
    return reduce_mean(sparse_softmax_cross_entropy(target, output), name=name)
