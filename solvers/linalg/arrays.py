"""Array types shared by the solvers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from solvers.linalg.threads import spans

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A dense array on the host or a GPU, or a SciPy CSR array.
Matrix: TypeAlias = Any

EPSILON = float(np.finfo(np.float64).eps)
# NumPy's `@` holds the GIL unless its result has more cells than this, however long it takes.
_SHORT_RESULT_CELLS = 500
_FEWEST_STACKED_ROWS = 32
# BLAS would spend most of so narrow a Gram matrix on copying the columns.
_FEW_COLUMNS = 7
# Multiplications between checkpoints: about a fifth of a second.
_PRODUCT_WORK = 4_000_000_000


def is_sparse(matrix: Matrix) -> bool:
    return hasattr(matrix, "tocsr")


def densify(matrix: Matrix) -> Floats:
    dense: Floats = matrix.toarray() if is_sparse(matrix) else matrix
    return dense


def sparse_view(kind: Any, shape: tuple[int, int], data: Any, indices: Any, starts: Any) -> Matrix:
    """SciPy's constructors, slices and transposes all copy entries that are a view of more."""
    view = kind(shape, dtype=data.dtype)
    view.data, view.indices, view.indptr = data, indices, starts
    return view


def take_rows(X: Matrix, index: Any) -> Matrix:
    """X[index]. For positions in a dense array, it is twice as quick and keeps the layout."""
    gathers = isinstance(index, np.ndarray) and index.dtype != bool
    # `take` would first copy the whole of an array that is not contiguous.
    if not (gathers and isinstance(X, np.ndarray) and X.flags.forc):
        return X[index]
    if X.flags.c_contiguous:
        return X.take(index, axis=0)
    return X.T.take(index, axis=1).T


def row_view(X: Matrix, span: slice) -> Matrix:
    if not is_sparse(X):
        return X[span]
    starts = X.indptr[span.start : span.stop + 1]
    entries, shape = slice(starts[0], starts[-1]), (len(starts) - 1, X.shape[1])
    return sparse_view(type(X), shape, X.data[entries], X.indices[entries], starts - starts[0])


def transposed(X: Matrix) -> Matrix:
    """A view of a CSR array."""
    from scipy.sparse import csc_array

    return sparse_view(csc_array, X.shape[::-1], X.data, X.indices, X.indptr)


def dot(left: Matrix, right: Matrix) -> Floats:
    """A matrix-vector product, either way round, that releases the GIL and copies nothing."""
    if is_sparse(right):
        left, right = transposed(right), left
    product: Floats = left.dot(right)
    return product


def crossed(left: Matrix, right: Matrix) -> Floats:
    """leftᵀ right for tall matrices, as a stack of products if one would hold the GIL.

    `dot` is no use here, since it copies a slice of Fortran-ordered rows.
    """
    if is_sparse(right) and not is_sparse(left):
        return densify(transposed(right) @ left).T
    count = _SHORT_RESULT_CELLS // max(left.shape[1] * right.shape[1], 1) + 1
    height = left.shape[0] // count
    on_host = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    if count == 1 or height < _FEWEST_STACKED_ROWS or not on_host:
        return densify(left.T @ right)
    end = count * height
    lefts, rights = (each[:end].reshape(count, height, -1).mT for each in (left, right))
    if left is right and left.shape[1] <= _FEW_COLUMNS and left.strides[0] == left.itemsize:
        stacks = np.vecdot(lefts[:, :, None], rights[:, None])
    else:
        stacks = lefts @ rights.mT
    product: Floats = stacks.sum(axis=0) + left[end:].T @ right[end:]
    return product


def add_gram(total: Floats, X: Matrix) -> None:
    """total += XᵀX, at least on and above the diagonal. A long product has checkpoints."""
    if not isinstance(X, np.ndarray) or X.size * X.shape[1] <= 4 * _PRODUCT_WORK:
        total += crossed(X, X)
        return
    for span in spans(len(total), max(256, 2 * _PRODUCT_WORK // X.size)):
        strip, rest = X[:, span], slice(span.stop, None)
        total[span, span] += strip.T @ strip
        total[span, rest] += strip.T @ X[:, rest]


def product(left: Matrix, right: Floats) -> Floats:
    """left @ right, with checkpoints if it is long."""
    if is_sparse(left) or len(left) * right.size <= _PRODUCT_WORK:
        return np.asarray(left @ right)
    result = np.empty((len(left), *right.shape[1:]))
    for span in spans(len(left), max(128, _PRODUCT_WORK // right.size)):
        np.matmul(left[span], right, out=result[span])
    return result


def column_norms(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return norms
