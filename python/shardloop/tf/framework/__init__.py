"""Graphs, tensors and variables. The rest of the API imports what it needs from here."""

from shardloop.tf.framework import dtypes, nest, operators
from shardloop.tf.framework.build import add_op, op
from shardloop.tf.framework.convert import constant, convert_to_tensor, get_static_value
from shardloop.tf.framework.dtypes import DType, as_dtype
from shardloop.tf.framework.graph import Graph, GraphKeys, get_default_graph
from shardloop.tf.framework.indexed_slices import IndexedSlices
from shardloop.tf.framework.scopes import control_dependencies, init_scope, name_scope
from shardloop.tf.framework.shapes import Dimension, TensorShape
from shardloop.tf.framework.sparse_tensor import SparseTensor
from shardloop.tf.framework.tensor import Operation, Tensor, TensorLike
from shardloop.tf.framework.variables import Variable

operators.attach()

__all__ = [
    "DType",
    "Dimension",
    "Graph",
    "GraphKeys",
    "IndexedSlices",
    "Operation",
    "SparseTensor",
    "Tensor",
    "TensorLike",
    "TensorShape",
    "Variable",
    "add_op",
    "as_dtype",
    "constant",
    "control_dependencies",
    "convert_to_tensor",
    "dtypes",
    "get_default_graph",
    "get_static_value",
    "init_scope",
    "name_scope",
    "nest",
    "op",
]
