"""Upper-triangular factors: making, stacking, solving and judging them.

SciPy's direct LAPACK calls have the least overhead but hold the GIL, so long jobs go to NumPy's,
which release it, or are cut into short calls.
"""

import numpy as np
from scipy.linalg import lapack

from solvers.arrays import Floats, column_norms

_PANEL, _CHOLESKY_PANEL, _FEW_COLUMNS = 8, 256, 48
# Multiplications in a call that may hold the GIL: a few milliseconds.
_BRIEF_WORK = 50_000_000
_EXACT_CONDITION_TERMS = 48
_POWER_STEPS = 4


def triangle_of(rows: Floats) -> Floats:
    """R from the Householder QR of `rows`; trapezoidal when they are fewer than the columns."""
    size = min(rows.shape)
    if size == 0:
        return rows[:0]
    if rows.size * size > _BRIEF_WORK:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    if rows.shape[1] <= _FEW_COLUMNS:
        packed = lapack.dgeqrf(rows)[0]
    else:  # Twice as fast at these sizes, which makes up for holding the GIL.
        packed = lapack.dgeqrt(min(_PANEL, size), rows)[0]
    return np.asarray(np.triu(packed[:size]))


def pivoted_triangle_of(rows: Floats) -> Floats:
    """`triangle_of`, accurate even when some rows are vastly lighter than others.

    A reflection that pivots on a heavy row drowns a column that only light rows hold, so each
    column's pivot row is chosen as Gaussian elimination would choose it.
    """
    order = list(range(len(rows)))
    if rows.size:
        for position, pivot in enumerate(lapack.dgetrf(rows)[1].tolist()):
            order[position], order[pivot] = order[pivot], order[position]
    return triangle_of(rows[order])


def stack(triangle: Floats, rows: Floats) -> Floats:
    """The factor of `triangle` with `rows` beneath it; columns² work a row when it is square."""
    columns = triangle.shape[1]
    if len(triangle) < columns or 4 * len(rows) > columns > 200:
        return triangle_of(np.vstack([triangle, rows]))
    step = max(32, _BRIEF_WORK // triangle.size)
    for first in range(0, len(rows), step):
        triangle = lapack.dtpqrt(0, min(_PANEL, columns), triangle, rows[first : first + step])[0]
    return triangle


def solve(triangle: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    if triangle.size == 0 or right.size == 0:
        return np.zeros(right.shape, right.dtype)
    step = max(32, 4 * _BRIEF_WORK // triangle.size)
    if right.ndim == 2 and right.shape[1] > step:
        pieces = np.array_split(right, range(step, right.shape[1], step), axis=1)
        return np.hstack([solve(triangle, piece, transposed=transposed) for piece in pieces])
    routine = lapack.strtrs if triangle.dtype == np.float32 else lapack.dtrtrs
    # LAPACK wants Fortran order, and a C-ordered upper triangle is a lower one in that order.
    flip = not triangle.flags.f_contiguous
    answer: Floats
    answer, singular = routine(
        triangle.T if flip else triangle, right, lower=flip, trans=transposed != flip
    )
    return np.full(right.shape, np.inf) if singular else answer


def solve_normal(triangle: Floats, right: Floats) -> Floats:
    return solve(triangle, solve(triangle, right, transposed=True))


def cholesky(gram: Floats) -> Floats | None:
    """R with RᵀR = gram, or None if gram is not positive definite. May overwrite gram."""
    if gram.size == 0:
        return gram
    if len(gram) ** 3 > 6 * _BRIEF_WORK:
        return _blocked_cholesky(gram)
    routine = lapack.spotrf if gram.dtype == np.float32 else lapack.dpotrf
    factor: Floats
    factor, failed = routine(gram.T, lower=True, overwrite_a=True)
    return None if failed else factor.T


def _blocked_cholesky(gram: Floats) -> Floats | None:
    """In place, and in the input's precision: NumPy's own would copy it twice, to float64."""
    for first in range(0, len(gram), _CHOLESKY_PANEL):
        span, rest = slice(first, first + _CHOLESKY_PANEL), slice(first + _CHOLESKY_PANEL, None)
        gram[span, first:] -= gram[:first, span].T @ gram[:first, first:]
        corner = cholesky(gram[span, span].copy())
        if corner is None:
            return None
        gram[span, rest] = solve(corner, gram[span, rest], transposed=True)
        gram[span, span], gram[span, :first] = corner, 0.0
    return gram


def condition(triangle: Floats) -> float:
    """1 / the smallest singular value once columns have unit length; estimated if they are many.

    This, more than the ratio to the largest, says how far rounding the entries moves the answer.
    """
    if triangle.size == 0:
        return 1.0
    norms = column_norms(triangle)
    with np.errstate(all="ignore"):
        if len(triangle) <= _EXACT_CONDITION_TERMS:
            inverse = 1 / lapack.dgesdd(triangle / norms, compute_uv=0)[1][-1]
        else:
            probe = np.random.default_rng(0).normal(size=len(triangle)).astype(triangle.dtype)
            for _ in range(_POWER_STEPS):
                probe = solve_normal(triangle, probe / np.linalg.norm(probe) * norms) * norms
            inverse = np.linalg.norm(probe) ** 0.5
    return float(inverse) if inverse > 0 else np.inf
