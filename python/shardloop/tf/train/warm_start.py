"""Starting some of a model's variables from another model's checkpoint."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import GraphKeys, get_default_graph
from shardloop.tf.train.checkpoints import init_from_checkpoint, keyed_parts


def _chosen(wanted: Any) -> list[Any]:
    graph = get_default_graph()
    if wanted is None:
        return []
    if isinstance(wanted, str):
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
    """One pattern chooses among the trainable variables, and a list of them among all."""
    if var_name_to_vocab_info:
        raise NotImplementedError("var_name_to_vocab_info is not supported: rows are not remapped")
    # By identity, since several patterns may match one variable.
    groups: dict[str, dict[int, Any]] = {}
    for variable in _chosen(vars_to_warm_start):
        groups.setdefault(keyed_parts(variable)[0][0], {})[id(variable)] = variable
    renames = var_name_to_prev_var_name or {}
    if unused := sorted(renames.keys() - groups.keys()):
        raise ValueError(
            f"var_name_to_prev_var_name names {unused}, which are not among the variables to "
            f"warm-start: {sorted(groups)}"
        )
    pairs = []
    for name, group in groups.items():
        first, *_ = parts = list(group.values())
        whole = getattr(first, "_save_slice_info", None) is None
        pairs.append((renames.get(name) or name, first if whole else parts))
    init_from_checkpoint(ckpt_to_initialize_from, pairs)
