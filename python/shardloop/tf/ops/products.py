"""Matrix products."""

from typing import Any

from shardloop import _core
from shardloop.exports import export
from shardloop.tf.framework import Tensor, as_dtype, name_scope, op
from shardloop.tf.framework.convert import convert_to_tensor, first_tensor
from shardloop.tf.framework.operators import convert_pair


@export("linalg.matmul", "matmul")
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """The hints about sparsity change nothing."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("an operand can be transposed or adjoint, but not both")
    with name_scope(name, "MatMul", [a, b]) as scope:
        a, b = convert_pair(a, b)
        if output_type is not None and as_dtype(output_type) is not a.dtype.base_dtype:
            raise NotImplementedError("output_type must be that of the operands; cast them first")
        turns = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
        return _core.matmul(a.graph, a, b, *turns, scope)


@export("linalg.matvec")
def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "MatVec", [a, b]):
        a, b = convert_pair(a, b)
        product = matmul(a, op("ExpandDims", b, -1), transpose_a, adjoint_a=adjoint_a)
        return op("Squeeze", product, squeeze_dims=[-1])


@export("einsum", "linalg.einsum")
def einsum(equation: str, *inputs: Any, name: str | None = None, optimize: Any = None) -> Tensor:
    """Inputs are multiplied from left to right, whatever `optimize` says."""
    if not isinstance(equation, str) or not inputs:
        raise ValueError("einsum takes an equation, and then at least one tensor")
    with name_scope(name, "einsum", inputs) as scope:
        found = first_tensor(list(inputs))
        hint = None if found is None else found.dtype
        tensors = [convert_to_tensor(value, preferred_dtype=hint) for value in inputs]
        return _core.einsum(tensors[0].graph, equation, tensors, scope)
