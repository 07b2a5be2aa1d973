"""Starting some of a model's variables from another model's checkpoint."""

import os
from typing import Any, NamedTuple

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, convert_to_tensor, get_default_graph
from shardloop.tf.train.checkpoints import init_from_checkpoint, keyed_parts


@export(
    "estimator.VocabInfo", "python.training.warm_starting_util.VocabInfo", v1=["train.VocabInfo"]
)
class VocabInfo(NamedTuple):
    """The vocabulary files of a variable's rows, or with `axis` 1 its columns: now and before."""

    new_vocab: Any
    new_vocab_size: int
    num_oov_buckets: int
    old_vocab: Any
    old_vocab_size: int = -1
    backup_initializer: Any = None
    axis: int = 0


def _start_from_vocabulary(checkpoint: Any, parts: list[Any], info: VocabInfo) -> None:
    graph, backup = get_default_graph(), info.backup_initializer
    if graph.is_eager:
        raise NotImplementedError("var_name_to_vocab_info needs a graph")
    if backup is not None and not callable(backup):
        raise TypeError(f"backup_initializer must be callable, but is {backup!r}")
    info = info._replace(
        new_vocab=os.fsdecode(info.new_vocab),
        old_vocab=os.fsdecode(info.old_vocab),
        backup_initializer=backup and (lambda shape: convert_to_tensor(backup(shape))),
    )
    _core.start_from_vocabulary(graph, os.fsdecode(checkpoint), parts, info)


def _chosen(wanted: Any) -> list[Any]:
    graph = get_default_graph()
    if wanted is None or isinstance(wanted, str):
        return graph.get_collection(GraphKeys.TRAINABLE_VARIABLES, wanted)
    patterns = [isinstance(item, str) for item in wanted] if isinstance(wanted, list) else None
    if patterns is None or len(set(patterns)) > 1:
        raise ValueError(
            f"vars_to_warm_start must be a str, or a list of str or of variables: {wanted!r}"
        )
    if not any(patterns):
        return list(wanted)
    return [v for item in wanted for v in graph.get_collection(GraphKeys.GLOBAL_VARIABLES, item)]


@export("python.training.warm_starting_util.warm_start", v1=["train.warm_start"])
def warm_start(
    ckpt_to_initialize_from: Any,
    vars_to_warm_start: Any = ".*",
    var_name_to_vocab_info: Any = None,
    var_name_to_prev_var_name: Any = None,
) -> None:
    """One pattern chooses among the trainable variables, and a list of them among all. None chooses
    just those that have a VocabInfo."""
    # By identity, since several patterns may match one variable.
    groups: dict[str, dict[int, Any]] = {}
    for variable in _chosen(vars_to_warm_start):
        groups.setdefault(keyed_parts(variable)[0][0], {})[id(variable)] = variable
    renames, vocabularies = var_name_to_prev_var_name or {}, var_name_to_vocab_info or {}
    for argument, given in ("prev_var_name", renames), ("vocab_info", vocabularies):
        if unused := sorted(given.keys() - groups.keys()):
            raise ValueError(
                f"var_name_to_{argument} names {unused}, which are not among the variables to "
                f"warm-start: {sorted(groups)}"
            )
    pairs = []
    for name, group in groups.items():
        first, *_ = parts = list(group.values())
        key = renames.get(name) or name
        own = first if getattr(first, "_save_slice_info", None) is None else parts
        if name in vocabularies:
            _start_from_vocabulary(
                ckpt_to_initialize_from, keyed_parts(own, key), vocabularies[name]
            )
        elif vars_to_warm_start is not None:
            pairs.append((key, own))
    init_from_checkpoint(ckpt_to_initialize_from, pairs)
