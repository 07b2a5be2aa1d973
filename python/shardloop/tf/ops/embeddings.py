"""Looks up rows of a table, which may be split into shards."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, Variable, add_op, convert_to_tensor, name_scope, op
from shardloop.tf.ops import shapes
from shardloop.tf.ops.arguments import as_indices
from shardloop.tf.ops.casts import cast
from shardloop.tf.ops.clipping import clip_by_norm
from shardloop.tf.ops.indexing import gather
from shardloop.tf.ops.layout import concat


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
    # Consecutive ids share a shard, and the first shards have one row more.
    total = cast(op("AddN", *(shapes.shape(table)[0] for table in tables)), ids.dtype)
    least, longer = total // count, total % count
    shard = op("Maximum", ids // (least + 1), (ids - longer) // op("Maximum", least, 1))
    return shard, ids - shard * least - op("Minimum", shard, longer)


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
    given = params if isinstance(params, list) else [params]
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
