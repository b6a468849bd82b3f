"""Array types shared by the solvers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A dense array on the host or a GPU, or a SciPy CSR array.
Matrix: TypeAlias = Any

EPSILON = float(np.finfo(np.float64).eps)


def is_sparse(matrix: Matrix) -> bool:
    return hasattr(matrix, "tocsr")


def densify(matrix: Matrix) -> Floats:
    dense: Floats = matrix.toarray() if is_sparse(matrix) else matrix
    return dense


def dot(left: Matrix, right: Matrix) -> Floats:
    """A matrix-vector product. `dot` always releases the GIL; `@` keeps it for short results."""
    product: Floats = left @ right if is_sparse(left) or is_sparse(right) else left.dot(right)
    return product


def column_norms(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return norms
