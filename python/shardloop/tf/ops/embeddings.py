"""Looks up rows of a table, which may be split into shards."""

from collections.abc import Callable
from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import (
    SparseTensor,
    Tensor,
    Variable,
    add_op,
    convert_to_tensor,
    dtypes,
    name_scope,
    op,
)
from shardloop.tf.framework.partitions import PartitionedVariable
from shardloop.tf.framework.sparse_tensor import as_sparse
from shardloop.tf.ops import shapes, sparse
from shardloop.tf.ops.arguments import as_indices
from shardloop.tf.ops.clipping import clip_by_norm
from shardloop.tf.ops.indexing import gather
from shardloop.tf.ops.layout import concat

_COMBINERS = ("sum", "mean", "sqrtn")  # In the order of the C++ enum.
# Passes on the ids that are about to be looked up, or fails the run.
_Check = Callable[[Tensor], Tensor] | None


def _combiner_number(combiner: str | None) -> int:
    if combiner is not None and combiner not in _COMBINERS:
        raise ValueError(f"'combiner' must be one of {_COMBINERS}, not {combiner!r}")
    return _COMBINERS.index(combiner or "mean")


def _rows(table: Any, ids: Tensor, max_norm: Any, name: str | None = None) -> Tensor:
    rows = gather(table, ids, name=name)
    if max_norm is None:
        return rows
    return clip_by_norm(rows, max_norm, op("Range", shapes.rank(ids), shapes.rank(rows), 1))


def _locate(ids: Tensor, tables: list[Any], strategy: str) -> tuple[Tensor, Tensor]:
    """Each id's shard, and its row there."""
    count = len(tables)
    if strategy == "mod":
        return ids % count, ids // count
    if strategy != "div":
        raise ValueError(f"'partition_strategy' must be 'mod' or 'div', not {strategy!r}")
    return _core.locate_in_blocks(ids.graph, ids, [shapes.shape(table)[0] for table in tables])


@export(v1=["nn.embedding_lookup"])
def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """`params` is a table, or a list of its shards. Ids are always checked."""
    if params is None or (isinstance(params, (list, tuple)) and not params):
        raise ValueError("embedding_lookup needs at least one table in 'params'")
    given = list(params) if isinstance(params, (list, PartitionedVariable)) else [params]
    with name_scope(name, "embedding_lookup", [*given, ids]) as scope:
        tables = [t if isinstance(t, Variable) else convert_to_tensor(t) for t in given]
        ids = as_indices(ids, "ids")
        if len(tables) == 1:
            return op("Identity", _rows(tables[0], ids, max_norm, scope))
        flat = shapes.reshape(ids, [-1])
        shard, row = _locate(flat, tables, partition_strategy)
        rows, places = (
            add_op("DynamicPartition", data, shard, num_partitions=len(tables)).outputs
            for data in (row, op("Range", 0, shapes.size(flat), 1))
        )
        parts = [_rows(table, own, max_norm) for table, own in zip(tables, rows, strict=True)]
        merged = op("DynamicStitch", *places, *parts, name=scope)
        return shapes.reshape(merged, concat([shapes.shape(ids), shapes.shape(merged)[1:]], 0))


@export(v2=["nn.embedding_lookup"])
def embedding_lookup_v2(
    params: Any, ids: Any, max_norm: Any = None, name: str | None = None
) -> Tensor:
    return embedding_lookup(params, ids, "div", name, max_norm=max_norm)


def _combined(
    params: Any,
    ids: SparseTensor,
    weights: SparseTensor | None,
    count: Tensor,
    combiner: str | None,
    strategy: str,
    max_norm: Any,
    check: _Check,
) -> Tensor:
    form = _combiner_number(combiner)
    # Each row is read once, so that the gradient names it once.
    distinct, places = add_op("Unique", ids.values).outputs
    distinct = distinct if check is None else check(distinct)
    rows = gather(embedding_lookup(params, distinct, strategy, max_norm=max_norm), places)
    scales = None if weights is None else weights.values
    return _core.combine_embeddings(rows.graph, rows, ids.indices[:, 0], count, form, scales)


def padded_lookup(params: Any, ids: Tensor, weights: Tensor, combiner: str | None) -> Tensor:
    """The same for a matrix of ids, whose padding has weights of zero. No shape is dynamic."""
    count, width = (shapes.shape(ids)[axis] for axis in (0, 1))
    bags = op("Range", 0, count * width, 1) // width
    rows = embedding_lookup(params, shapes.reshape(ids, [-1]), "div")
    form, scales = _combiner_number(combiner), shapes.reshape(weights, [-1])
    return _core.combine_embeddings(rows.graph, rows, bags, count, form, scales)


def _sparse_pair(ids: Any, weights: Any) -> tuple[SparseTensor, SparseTensor | None]:
    ids = as_sparse(ids)
    if weights is not None:
        weights = as_sparse(weights)
        ids.indices.shape.assert_is_compatible_with(weights.indices.shape)
    return ids, weights


@export(v1=["nn.embedding_lookup_sparse"])
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: Any = None,
    allow_fast_lookup: bool = False,
    *,
    check: _Check = None,
) -> Tensor:
    """Combines the rows that each row of ids names, up to the last row that names any."""
    ids, weights = _sparse_pair(sp_ids, sp_weights)
    with name_scope(name, "embedding_lookup_sparse", [ids.values]) as scope:
        count = op("Maximum", op("Max", ids.indices[:, 0], 0), -1) + 1
        rows = _combined(params, ids, weights, count, combiner, partition_strategy, max_norm, check)
        return op("Identity", rows, name=scope)


@export(v2=["nn.embedding_lookup_sparse"])
def embedding_lookup_sparse_v2(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    return embedding_lookup_sparse(params, sp_ids, sp_weights, "div", name, combiner, max_norm)


@export("contrib.layers.safe_embedding_lookup_sparse", v1=["nn.safe_embedding_lookup_sparse"])
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: Any = None,
    name: str | None = None,
    partition_strategy: str = "div",
    max_norm: Any = None,
    allow_fast_lookup: bool = False,
    *,
    check: _Check = None,
) -> Tensor:
    """Combines along the ids' last axis. Negative ids are left out, as are weights up to zero
    unless it sums. A row that is left with no ids gives zeros, or the row of `default_id`."""
    ids, weights = _sparse_pair(sparse_ids, sparse_weights)
    with name_scope(name, "embedding_lookup", [ids.values]) as scope:
        outer, known = ids.dense_shape[:-1], ids.shape[:-1]
        count = op("Prod", outer, 0)
        keep = ids.values >= 0
        if weights is not None and combiner != "sum":
            keep &= weights.values > 0
        flat = sparse.reshape(ids, [count, ids.dense_shape[-1]])

        def cleaned(values: Tensor, filler: Any) -> SparseTensor:
            kept = sparse.retain(flat.with_values(values), keep)
            return kept if default_id is None else sparse.fill_empty_rows(kept, filler)[0]

        ids, weights = cleaned(ids.values, default_id), weights and cleaned(weights.values, 1)
        rows = _combined(
            embedding_weights, ids, weights, count, combiner, partition_strategy, max_norm, check
        )
        sizes = concat([outer, shapes.shape(rows, dtypes.int64)[1:]], 0)
        result = shapes.reshape(rows, sizes, scope)
    result.set_shape(known.concatenate(rows.shape[1:]))
    return result


@export(v2=["nn.safe_embedding_lookup_sparse"])
def safe_embedding_lookup_sparse_v2(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: Any = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    return safe_embedding_lookup_sparse(
        embedding_weights, sparse_ids, sparse_weights, combiner, default_id, name, "div", max_norm
    )
