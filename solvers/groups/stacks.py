"""Linear algebra on stacks of small matrices, one for each group along the first axis.

LAPACK would spend longer entering each small matrix than working on it, and one singular matrix
would fail the rest. So these loop over columns, and each step covers the whole stack; only wide
matrices go one by one. A zero on a triangle's diagonal marks a column with no row of its own,
which the solutions leave at zero.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, product
from solvers.linalg.threads import blas_threads, ordered_map, spans
from solvers.summary.summarize import SMALLEST_SQUARE

# Few enough to stay in cache, and enough to outweigh the cost of NumPy's calls.
STACK_CELLS = 1 << 17
_SMALL_COLUMNS, _WIDE_COLUMNS = 12, 25
# From here on, BLAS repays a call for each matrix.
_BLAS_CELLS = 300
# Multiplications in one matrix that make a call to LAPACK worth its overhead.
_LAPACK_WORK = 50_000
_GRAM_CONDITION = 50.0


def _order(count: int, rows: int, columns: int) -> Literal["C", "F"]:
    """NumPy's inner loop follows memory, so the longest axis should be the contiguous one."""
    return "F" if count > max(rows, columns) and columns < _WIDE_COLUMNS else "C"


def zeros(count: int, rows: int, columns: int) -> Floats:
    return np.zeros((count, rows, columns), order=_order(count, rows, columns))


def copied(stack: Floats) -> Floats:
    return stack.copy(_order(*stack.shape))


def in_slices(
    task: Callable[[slice], tuple[NDArray[Any], ...]], count: int, cells_each: int
) -> list[NDArray[Any]]:
    """Run `task` on slices of `count` groups, on all threads, and join the arrays it returns."""
    slices = list(spans(count, STACK_CELLS // cells_each)) or [slice(0, 0)]
    joined: list[NDArray[Any]] = []
    with blas_threads(1):
        for span, parts in zip(slices, ordered_map(task, slices), strict=True):
            joined = joined or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
            for whole, part in zip(joined, parts, strict=True):
                whole[span] = part
    return joined


def times(left: Floats, right: Floats) -> Floats:
    if max(left.shape[2], right.shape[2]) > _SMALL_COLUMNS or len(left) < 64:
        return np.ascontiguousarray(left) @ np.ascontiguousarray(right)
    return np.asarray(np.einsum("gij,gjk->gik", left, right))


def applied(stack: Floats, vectors: Floats) -> Floats:
    if stack.shape[1] * stack.shape[2] >= _BLAS_CELLS and stack.itemsize in stack.strides[1:]:
        return np.asarray(np.matvec(stack, vectors))
    return np.asarray(np.einsum("gij,gj->gi", stack, vectors))


def squares(stack: Floats) -> Floats:
    """Summed over the second axis: a vector's squared length, or those of a matrix's columns."""
    return np.asarray(np.einsum("gi...,gi...->g...", stack, stack))


def reciprocal(values: Floats) -> Floats:
    """Zero for zero."""
    return np.asarray(np.divide(1.0, values, out=np.zeros_like(values), where=values != 0))


def sweep(columns: Floats, length: Floats, triangle_row: Floats) -> None:
    """Take the first column, of this length, out of the others: one step of Gram-Schmidt."""
    unit, rest = columns[:, :, 0] * reciprocal(length)[:, None], columns[:, :, 1:]
    triangle_row[:, 0], triangle_row[:, 1:] = length, applied(rest.mT, unit)
    rest -= np.multiply(unit[:, :, None], triangle_row[:, None, 1:], out=np.empty_like(rest))


def orthogonalize(stack: Floats, steps: int) -> Floats:
    """The first rows of R by modified Gram-Schmidt, leaving the later columns' residuals in place.

    R is as accurate as Householder's, and needs no pivoting when some rows are vastly lighter
    (Björck, Numerical Methods for Least Squares Problems, 2.4 and 4.4).
    """
    triangle = zeros(len(stack), steps, stack.shape[2])
    for j in range(steps):
        square = squares(stack[:, :, j])
        length = np.sqrt(square * (square > SMALLEST_SQUARE))
        sweep(stack[:, :, j:], length, triangle[:, j, j:])
    return triangle


def triangles(stack: Floats) -> Floats:
    """Square R with RᵀR = stackᵀ stack. May overwrite `stack`."""
    count, rows, columns = stack.shape
    if rows * columns**2 < _LAPACK_WORK:
        return orthogonalize(stack, columns)
    found = zeros(count, columns, columns)
    for triangle, matrix in zip(found, stack, strict=True):
        # A group often has only a few of a category's values.
        if len(used := np.flatnonzero(matrix.any(axis=0))):
            part = matrix if len(used) == columns else matrix[:, used]
            triangle[np.ix_(used[:rows], used)] = triangular.pivoted_triangle_of(part)
    return found


@np.errstate(all="ignore")
def joint_triangle(rows: Floats) -> Floats:
    """`triangles` for one tall matrix, from its Gram matrix if that loses few digits."""
    gram = product(rows.T, rows)
    used = np.ix_(*[gram.diagonal() != 0] * 2)
    factor = triangular.cholesky(gram[used])
    if factor is None or not triangular.condition(factor) < _GRAM_CONDITION:
        return np.asarray(triangles(rows[None].copy("K"))[0])
    gram[used] = factor
    return np.triu(gram)


def cholesky(grams: Floats) -> Floats:
    """R with RᵀR = gram, from the upper half. A column with no positive pivot gets a zero row."""
    if grams.shape[1] < _WIDE_COLUMNS:
        return _cholesky_by_columns(grams)
    triangle, failed = np.triu(grams), np.zeros(len(grams), bool)
    constant = ~(triangle.any(axis=1) | triangle.any(axis=2))
    diagonals(triangle)[constant] = 1.0
    for index, gram in enumerate(triangle):
        found = triangular.cholesky(gram)
        gram[...], failed[index] = (0.0, True) if found is None else (found, False)
    triangle[constant] = 0.0
    if failed.any():
        triangle[failed] = _cholesky_by_columns(grams[failed])
    return triangle


def _cholesky_by_columns(grams: Floats) -> Floats:
    triangle = zeros(*grams.shape)
    for j in range(grams.shape[1]):
        row = grams[:, j, j:] - applied(triangle[:, :j, j:].mT, triangle[:, :j, j])
        triangle[:, j, j:] = row * reciprocal(np.sqrt(np.maximum(row[:, :1], 0.0)))
    return triangle


def inverses(triangle: Floats) -> Floats:
    inverse, pivots = zeros(*triangle.shape), reciprocal(diagonals(triangle))
    if triangle.shape[1] >= _WIDE_COLUMNS:
        for found, matrix, kept in zip(inverse, triangle, pivots != 0, strict=True):
            part = np.s_[:, :] if kept.all() else np.ix_(kept, kept)
            found[part] = triangular.solve(matrix[part], np.eye(int(kept.sum())))
        return inverse
    for j in range(triangle.shape[1]):
        inverse[:, :j, j] = applied(inverse[:, :j, :j], triangle[:, :j, j]) * -pivots[:, j, None]
        inverse[:, j, j] = pivots[:, j]
    return inverse


def solve(triangle: Floats, right: Floats) -> Floats:
    answer, pivots = np.zeros_like(right), reciprocal(diagonals(triangle))
    for j in reversed(range(right.shape[1])):
        known = np.einsum("gi,gi->g", triangle[:, j, j + 1 :], answer[:, j + 1 :])
        answer[:, j] = (right[:, j] - known) * pivots[:, j]
    return answer


def diagonals(stack: Floats) -> Floats:
    """A view that can be written to."""
    return np.asarray(np.einsum("gii->gi", stack))


def mixed(stack: Floats, matrix: Floats) -> Floats:
    """Each of the stack times one matrix, as a single product."""
    count, rows, columns = stack.shape
    if stack.strides[0] < stack.strides[2]:
        return (matrix.T @ stack.T.reshape(columns, -1)).reshape(-1, rows, count).T
    return (stack.reshape(-1, columns) @ matrix).reshape(count, rows, -1)


def solve_transposed(triangle: Floats, right: Floats) -> None:
    """Overwrite the matrices `right` with triangle⁻ᵀ right."""
    pivots = reciprocal(diagonals(triangle))
    for j in range(right.shape[1]):
        right[:, j] -= applied(right[:, :j].mT, triangle[:, :j, j])
        right[:, j] *= pivots[:, j, None]
