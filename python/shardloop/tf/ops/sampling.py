"""Losses over a few sampled classes out of many, and the samplers for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    convert_to_tensor,
    dtypes,
    name_scope,
)
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_seed
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.cross_entropies import sigmoid_cross_entropy, softmax_cross_entropy
from shardloop.tf.ops.embeddings import embedding_lookup
from shardloop.tf.ops.layout import concat
from shardloop.tf.ops.reductions import reduce_sum


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _sampler(kind: str) -> Callable[..., Candidates]:
    def function(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> Candidates:
        if min(num_true, num_sampled, range_max) < 1 or (unique and num_sampled > range_max):
            raise ValueError(f"cannot sample {num_sampled} classes out of {range_max}")
        with name_scope(name, f"{kind.title().replace('_', '')}CandidateSampler", [true_classes]):
            true = convert_to_tensor(true_classes, dtypes.int64)
            true = shapes.ensure_shape(true, [None, num_true])
            options = kind == "log_uniform", range_max, num_sampled, bool(unique), as_seed(seed)
            return Candidates(*_core.sample_candidates(true.graph, true, *options))

    spelling = function.__name__ = function.__qualname__ = f"{kind}_candidate_sampler"
    return export(f"random.{spelling}", v1=[f"nn.{spelling}"])(function)


uniform_candidate_sampler = _sampler("uniform")
log_uniform_candidate_sampler = _sampler("log_uniform")


def _loss(spelling: str, removes_hits: bool, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
    def old(
        weights: Any,
        biases: Any,
        labels: Any,
        inputs: Any,
        num_sampled: int,
        num_classes: int,
        num_true: int = 1,
        sampled_values: Any = None,
        remove_accidental_hits: bool = removes_hits,
        partition_strategy: str = "mod",
        name: str | None = spelling,
        seed: int | None = None,
    ) -> Tensor:
        with name_scope(name, spelling, [weights, biases, labels, inputs]):
            labels = cast(labels, dtypes.int64)
            sampled, *counts = sampled_values or log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes, seed
            )
            drawn = [cast(sampled, dtypes.int64), *map(convert_to_tensor, counts)]
            # One look-up serves both kinds, so that each table gets one sparse gradient.
            ids = concat([shapes.reshape(labels, [-1]), drawn[0]], 0)
            w, b = (embedding_lookup(table, ids, partition_strategy) for table in (weights, biases))
            x, without_hits = convert_to_tensor(inputs), bool(remove_accidental_hits)
            return loss(
                *_core.sampled_logits(x.graph, w, b, labels, x, num_true, drawn, without_hits)
            )

    def new(
        weights: Any,
        biases: Any,
        labels: Any,
        inputs: Any,
        num_sampled: int,
        num_classes: int,
        num_true: int = 1,
        sampled_values: Any = None,
        remove_accidental_hits: bool = removes_hits,
        seed: int | None = None,
        name: str | None = spelling,
    ) -> Tensor:
        sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
        return old(weights, biases, labels, inputs, *sampling, "div", name, seed)

    old.__name__ = old.__qualname__ = new.__name__ = new.__qualname__ = spelling
    export(v1=[f"nn.{spelling}"])(old)
    export(v2=[f"nn.{spelling}"])(new)


_loss("nce_loss", False, lambda *pair: reduce_sum(sigmoid_cross_entropy(*pair), 1))
_loss("sampled_softmax_loss", True, softmax_cross_entropy)
