"""`tf.graph_util`: cutting a GraphDef down, and making its variables constants."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardloop.exports import export, mirror
from shardloop.tf import protos
from shardloop.tf.framework import dtypes
from shardloop.tf.framework.tensor_protos import make_tensor_proto
from shardloop.tf.framework.variables import as_variable

mirror("python.framework.graph_util", "graph_util")
mirror("python.framework.graph_util_impl", "graph_util")

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def _source(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def _with_nodes(graph_def: Any, nodes: Iterable[Any]) -> Any:
    result = protos.message("GraphDef")()
    result.CopyFrom(graph_def)
    del result.node[:]
    result.node.extend(nodes)
    return result


def _own_copy(graph_def: Any) -> Any:
    if not protos.is_message(graph_def, "GraphDef"):
        raise TypeError(f"graph_def must be a GraphDef proto, not {type(graph_def).__name__}")
    return protos.message("GraphDef").FromString(graph_def.SerializeToString())


@export(v1=["graph_util.extract_sub_graph"])
def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Any:
    """The nodes that `dest_nodes` need, in their order."""
    if isinstance(dest_nodes, str):
        raise TypeError("dest_nodes must be an iterable of strings")
    graph_def = _own_copy(graph_def)
    nodes = {node.name: node for node in graph_def.node}
    kept, pending = set(), list(dest_nodes)
    while pending:
        name = pending.pop()
        if name not in nodes:
            raise AssertionError(f"{name} is not in graph")
        if name not in kept:
            kept.add(name)
            pending += map(_source, nodes[name].input)
    return _with_nodes(graph_def, [node for node in graph_def.node if node.name in kept])


def _rewrite(node: Any, op_type: str, **attrs: dict[str, Any]) -> None:
    node.op = op_type
    node.attr.clear()
    for name, fields in attrs.items():
        node.attr[name].CopyFrom(protos.message("AttrValue")(**fields))


def _constant(node: Any, value: Any, dtype: int) -> None:
    tensor = make_tensor_proto(value, dtypes.as_dtype(dtype))
    _rewrite(node, "Const", dtype={"type": dtype}, value={"tensor": tensor})


def _read_constant(node: Any, graph_def: Any) -> None:
    """Makes a node that took a variable's handle take its value."""
    dtype = {"type": node.attr["dtype"].type}
    if node.op == "ReadVariableOp":
        _rewrite(node, "Identity", T=dtype)
    elif node.op == "ResourceGather":
        axis = graph_def.node.add(name=f"{node.name}/frozen_axis")
        int32 = dtypes.int32.as_datatype_enum
        _constant(axis, 0, int32)
        node.input.insert(2, axis.name)
        indices = {"type": node.attr["Tindices"].type}
        _rewrite(node, "GatherV2", Tparams=dtype, Tindices=indices, Taxis={"type": int32})
    else:
        raise ValueError(
            f"{node.name} ({node.op}) needs {node.input[0]} or another of its inputs to stay a "
            "variable. Freeze a graph that only reads its variables, outside branches and loops"
        )


@export(v1=["graph_util.convert_variables_to_constants"])
def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Any = None,
    variable_names_blacklist: Any = None,
) -> Any:
    """What the outputs need, with the values that the variables have in `sess`."""
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    frozen = {
        node.name: node
        for node in graph_def.node
        if node.op in _VARIABLES and node.name not in (variable_names_blacklist or ())
        if variable_names_whitelist is None or node.name in variable_names_whitelist
    }
    handles = {name for name, node in frozen.items() if node.op == "VarHandleOp"}
    variables = {name: as_variable(sess.graph.get_tensor_by_name(f"{name}:0")) for name in frozen}
    for name, value in sess.run(variables).items():
        _constant(frozen[name], value, frozen[name].attr["dtype"].type)
    for node in list(graph_def.node):
        if any(reference.partition(":")[0] in handles for reference in node.input):
            _read_constant(node, graph_def)
    return graph_def


@export(v1=["graph_util.remove_training_nodes"])
def remove_training_nodes(input_graph: Any, protected_nodes: Sequence[str] | None = None) -> Any:
    """Leaves out CheckNumerics, and each Identity that has no part in a control edge."""
    graph_def = _own_copy(input_graph)
    edges = [(node.name, x[1:]) for node in graph_def.node for x in node.input if x[0] == "^"]
    ordered = {name for edge in edges for name in edge}
    spliced = {
        node.name: node.input[0]
        for node in graph_def.node
        if node.op == "CheckNumerics" or (node.op == "Identity" and node.name not in ordered)
        if node.name not in (protected_nodes or ())
    }

    def replaced(reference: str) -> str:
        while _source(reference) in spliced:
            reference = spliced[_source(reference)]
        return reference

    kept = [node for node in graph_def.node if node.name not in spliced]
    for node in kept:
        node.input[:] = [replaced(x) for x in node.input if x[0] != "^" or x[1:] not in spliced]
    return _with_nodes(graph_def, kept)
