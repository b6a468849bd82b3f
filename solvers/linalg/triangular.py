"""Upper-triangular factors: making, stacking, solving and judging them.

SciPy's direct LAPACK calls have the least overhead, but most hold the GIL and none can be
stopped. So long jobs are cut into short calls and NumPy's products, with checkpoints between.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from solvers.linalg import householder
from solvers.linalg.arrays import Floats, Mask, Matrix, column_norms
from solvers.linalg.threads import spans

_PANEL, _BLOCK, _FEW_COLUMNS = 8, 256, 48
# Multiplications in a call that may hold the GIL, a few milliseconds, and in any one call.
_BRIEF_WORK, _LONG_WORK = 50_000_000, 1_000_000_000
_EXACT_CONDITION_TERMS = 48
_POWER_STEPS = 4
_UPPER = np.triu(np.ones((_FEW_COLUMNS, _FEW_COLUMNS), bool))


def triangle_of(rows: Floats) -> Floats:
    """R from the Householder QR of `rows`; trapezoidal when they are fewer than the columns."""
    size = min(rows.shape)
    if size == 0:
        return rows[:0]
    if rows.size * size > _LONG_WORK:
        return householder.stacked_triangle([rows])
    if rows.size * size > _BRIEF_WORK:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    if rows.shape[1] <= _FEW_COLUMNS:  # `np.triu` would take longer than LAPACK does.
        return np.where(_UPPER[:size, : rows.shape[1]], lapack.dgeqrf(rows)[0][:size], 0.0)
    # Twice as fast at these sizes, which makes up for holding the GIL.
    return np.asarray(np.triu(lapack.dgeqrt(min(_PANEL, size), rows)[0][:size]))


def pivoted_triangle_of(*parts: Floats) -> Floats:
    """`triangle_of` the parts together, accurate even when some rows are vastly lighter.

    A reflection that pivots on a heavy row drowns a column that only light rows hold, so each
    column's pivot row is chosen as Gaussian elimination would choose it.
    """
    height, width = sum(map(len, parts)), parts[0].shape[1]
    if height * width * min(height, width) > _LONG_WORK:
        return householder.stacked_triangle(list(parts), pivot_rows=True)
    rows = np.vstack(parts)
    return triangle_of(rows[householder.pivot_order(rows)])


def stack(triangle: Floats, rows: Floats, *, pivot_rows: bool = False) -> Floats:
    """The factor of `triangle` with `rows` beneath it; columns² work a row when it is square."""
    if pivot_rows:
        return pivoted_triangle_of(triangle, rows)
    columns = triangle.shape[1]
    if triangle.size * len(triangle) > _LONG_WORK // 2:
        return householder.stacked_triangle([triangle, rows])
    if len(triangle) < columns or 4 * len(rows) > columns > 200:
        return triangle_of(np.vstack([triangle, rows]))
    for span in spans(len(rows), max(32, _BRIEF_WORK // triangle.size)):
        triangle = lapack.dtpqrt(0, min(_PANEL, columns), triangle, rows[span])[0]
    return triangle


def solve(triangle: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    if triangle.size == 0 or right.size == 0:
        return np.zeros(right.shape)
    if len(triangle) > _BLOCK or right.size * len(triangle) > _BRIEF_WORK:
        return _blocked_solve(triangle, right, transposed)
    return _direct_solve(triangle, right, transposed)


def _direct_solve(triangle: Floats, right: Floats, transposed: bool) -> Floats:
    # LAPACK wants Fortran order, and a C-ordered upper triangle is a lower one in that order.
    flip = not triangle.flags.f_contiguous
    answer: Floats
    answer, singular = lapack.dtrtrs(
        triangle.T if flip else triangle, right, lower=flip, trans=transposed != flip
    )
    return np.full(right.shape, np.inf) if singular else answer


def _blocked_solve(triangle: Floats, right: Floats, transposed: bool) -> Floats:
    answer = np.array(right.reshape(len(right), -1), float)
    blocks = list(spans(len(triangle), _BLOCK))
    with np.errstate(all="ignore"):
        for columns in spans(answer.shape[1], 2 * _BLOCK):
            part = answer[:, columns]
            for span in blocks if transposed else blocks[::-1]:
                if transposed:
                    known = triangle[: span.start, span].T @ part[: span.start]
                else:
                    known = triangle[span, span.stop :] @ part[span.stop :]
                part[span] = _direct_solve(triangle[span, span], part[span] - known, transposed)
    return answer.reshape(right.shape)


def solve_normal(triangle: Floats, right: Floats) -> Floats:
    return solve(triangle, solve(triangle, right, transposed=True))


@dataclass(frozen=True)
class Panels:
    """An upper triangle in half the memory: strips of columns, each cut off below the diagonal."""

    strips: list[Floats]

    @staticmethod
    def of(triangle: Floats) -> "Panels":
        return Panels([triangle[: s.stop, s].copy() for s in spans(len(triangle), _BLOCK)])

    @staticmethod
    def inverse_of(triangle: Floats) -> "Panels":
        strips = []
        for span in spans(len(triangle), _BLOCK):
            units = np.eye(span.stop, span.stop - span.start, -span.start)
            strips.append(np.ascontiguousarray(solve(triangle[: span.stop, : span.stop], units)))
        return Panels(strips)

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        return zip(spans(self.size, _BLOCK), self.strips, strict=True)

    @property
    def size(self) -> int:
        return len(self.strips[-1]) if self.strips else 0

    def premultiplied(self, left: Matrix) -> Floats:
        """left @ the triangle."""
        if len(self.strips) == 1:
            return np.asarray(left @ self.strips[0])
        product = np.empty((*left.shape[:-1], self.size))
        for span, strip in self:
            product[..., span] = left[..., : span.stop] @ strip
        return product

    def times(self, right: Floats) -> Floats:
        product = np.zeros(right.shape)
        for span, strip in self:
            product[: span.stop] += strip @ right[span]
        return product

    def row_norms(self) -> Floats:
        squares = np.zeros(self.size)
        for span, strip in self:
            squares[: span.stop] += np.vecdot(strip, strip)
        return np.sqrt(squares)


def cholesky(gram: Floats) -> Floats | None:
    """R with RᵀR = gram, or None if gram is not positive definite. May overwrite gram."""
    if len(gram) ** 3 > 6 * _BRIEF_WORK:
        return gram if semidefinite_cholesky(gram, 0.0).all() else None
    if gram.size == 0:
        return gram
    factor: Floats
    factor, failed = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    return None if failed else factor.T


def semidefinite_cholesky(gram: Floats, least: float) -> Mask:
    """Turn gram into R in place, and say which columns have a row of their own.

    A column has none if those before it leave no more than `least` of its squared length.
    """
    floors, kept = least * gram.diagonal(), np.ones(len(gram), bool)
    for span in spans(len(gram), _BLOCK):
        first, rest = span.start, slice(span.stop, None)
        gram[span, first:] -= gram[:first, span].T @ gram[:first, first:]
        corner = cholesky(gram[span, span].copy())
        if corner is None or not (corner.diagonal() ** 2 > floors[span]).all():
            corner = np.triu(gram[span, span])
            for j, row in enumerate(corner):
                row[j:] -= corner[:j, j] @ corner[:j, j:]
                kept[first + j] = row[j] > floors[first + j]
                row *= row[j] ** -0.5 if kept[first + j] else 0.0
        solvable = corner + np.diag(~kept[span])
        gram[span, rest] = solve(solvable, gram[span, rest], transposed=True) * kept[span, None]
        gram[span, span], gram[span, :first] = corner, 0.0
    return kept


@np.errstate(all="ignore")
def condition(triangle: Floats, norms: Floats | None = None) -> float:
    """1 / the smallest singular value once columns have unit length; estimated if they are many.

    This, more than the ratio to the largest, says how far rounding the entries moves the answer.
    """
    if triangle.size == 0:
        return 1.0
    norms = column_norms(triangle) if norms is None else norms
    if len(triangle) <= _EXACT_CONDITION_TERMS:
        inverse = 1 / lapack.dgesdd(triangle / norms, compute_uv=0)[1][-1]
    else:
        probe = np.random.default_rng(0).normal(size=len(triangle))
        for _ in range(_POWER_STEPS):
            probe = solve_normal(triangle, probe / np.linalg.norm(probe) * norms) * norms
        inverse = np.linalg.norm(probe) ** 0.5
    return float(inverse) if inverse > 0 else np.inf
