"""Losses over a few sampled classes out of many, and the samplers for them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import (
    Tensor,
    TensorShape,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.framework.control_flow import while_loop
from shardloop.tf.ops import shapes
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.constants import ones_like, zeros, zeros_like
from shardloop.tf.ops.cross_entropies import sigmoid_cross_entropy, softmax_cross_entropy
from shardloop.tf.ops.embeddings import embedding_lookup
from shardloop.tf.ops.layout import concat
from shardloop.tf.ops.random import random_uniform
from shardloop.tf.ops.reductions import argmax, reduce_any, reduce_sum
from shardloop.tf.ops.segments import unique as distinct


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _draw_distinct(draw: Callable[[], Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The first `count` different classes, and how many draws it took to find them."""
    draws = while_loop(
        lambda draws: shapes.size(distinct(draws).y) < count,
        lambda draws: concat([draws, draw()], 0),
        [zeros([0], dtypes.int64)],
        [TensorShape([None])],
    )
    classes, places = distinct(draws)
    return shapes.reshape(classes[:count], [count]), argmax(op("Equal", places, count - 1)) + 1


def _sampler(
    kind: str, quantile: Callable[[Tensor, int], Tensor], chance: Callable[[Tensor, int], Tensor]
) -> Callable[..., Candidates]:
    """`quantile` turns uniform numbers into classes, before they are rounded down."""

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

        def draw() -> Tensor:
            shares = random_uniform([num_sampled], dtype=dtypes.float64, seed=seed)
            return cast(quantile(shares, range_max), dtypes.int64) % range_max

        def expected(classes: Tensor) -> Tensor:
            each = chance(cast(classes, dtypes.float64), range_max)
            count = cast(tries, dtypes.float64)
            once = -op("Expm1", count * op("Log1p", -each))
            return cast(op("SelectV2", count > num_sampled, once, each * count), dtypes.float32)

        with name_scope(name, f"{kind.title().replace('_', '')}CandidateSampler", [true_classes]):
            true = convert_to_tensor(true_classes, dtypes.int64)
            true = shapes.ensure_shape(true, [None, num_true])
            sampled, tries = _draw_distinct(draw, num_sampled) if unique else (draw(), num_sampled)
            return Candidates(sampled, expected(true), expected(sampled))

    spelling = function.__name__ = function.__qualname__ = f"{kind}_candidate_sampler"
    return export(f"random.{spelling}", v1=[f"nn.{spelling}"])(function)


uniform_candidate_sampler = _sampler(
    "uniform", lambda shares, size: shares * size, lambda classes, size: ones_like(classes) / size
)
log_uniform_candidate_sampler = _sampler(
    "log_uniform",
    lambda shares, size: op("Expm1", shares * math.log1p(size)),
    lambda classes, size: op("Log1p", 1 / (classes + 1)) / math.log1p(size),
)


def _sampled_logits(
    tables: tuple[Any, Any, str],
    labels: Any,
    inputs: Any,
    num_true: int,
    candidates: Any,
    remove_accidental_hits: bool,
) -> tuple[Tensor, Tensor]:
    """The targets and logits of each example's true classes, and then of the sampled ones."""
    sampled, true_counts, sampled_counts = (op("StopGradient", part) for part in candidates)
    sampled, inputs = cast(sampled, dtypes.int64), convert_to_tensor(inputs)
    # One look-up serves both kinds, so that each table gets one sparse gradient.
    ids, count = concat([shapes.reshape(labels, [-1]), sampled], 0), shapes.size(labels)
    weights, biases = (
        cast(embedding_lookup(table, ids, tables[2]), inputs.dtype) for table in tables[:2]
    )
    rows = shapes.reshape(weights[:count], [-1, num_true, shapes.shape(weights)[1]])
    true = reduce_sum(rows * shapes.expand_dims(inputs, 1), 2)
    true += shapes.reshape(biases[:count], [-1, num_true]) - op("Log", true_counts)
    others = op("MatMul", inputs, weights[count:], transpose_b=True)
    others += biases[count:] - op("Log", sampled_counts)
    if remove_accidental_hits:
        hits = reduce_any(op("Equal", shapes.expand_dims(labels, 2), sampled), 1)
        others += cast(hits, others.dtype) * dtypes.float32.min
    return concat([ones_like(true) / num_true, zeros_like(others)], 1), concat([true, others], 1)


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
            candidates = sampled_values or log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes, seed
            )
            tables = weights, biases, partition_strategy
            return loss(
                *_sampled_logits(
                    tables, labels, inputs, num_true, candidates, remove_accidental_hits
                )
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
