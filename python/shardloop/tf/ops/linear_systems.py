"""Solutions, inverses, determinants and Cholesky factors of square matrices."""

from typing import Any, NamedTuple

from shardloop.exports import export
from shardloop.tf.framework import Tensor, add_op, name_scope, op


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


@export("linalg.solve", v1=["matrix_solve"])
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    return op("MatrixSolve", matrix, rhs, adjoint=adjoint, name=name)


@export("linalg.triangular_solve", v1=["matrix_triangular_solve"])
def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    return op("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint, name=name)


@export("linalg.inv", v1=["matrix_inverse"])
def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    return op("MatrixInverse", input, adjoint=adjoint, name=name)


@export("linalg.det", v1=["matrix_determinant"])
def det(input: Any, name: str | None = None) -> Tensor:
    return op("MatrixDeterminant", input, name=name)


@export("linalg.slogdet")
def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    return LogMatrixDeterminant(*add_op("LogMatrixDeterminant", input, name=name).outputs)


@export("linalg.cholesky", v1=["cholesky"])
def cholesky(input: Any, name: str | None = None) -> Tensor:
    return op("Cholesky", input, name=name)


@export("linalg.cholesky_solve", v1=["cholesky_solve"])
def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "cholesky_solve", [chol, rhs]):
        return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@export("linalg.logdet")
def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """Of a matrix that is symmetric and positive definite."""
    with name_scope(name, "logdet", [matrix]):
        return 2.0 * op("Sum", op("Log", op("MatrixDiagPart", cholesky(matrix))), -1)
