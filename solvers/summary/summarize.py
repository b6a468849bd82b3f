"""Reducing rows to a summary: by Cholesky where that is safe, by QR where it is not."""

import operator
from functools import partial, reduce
from typing import Literal

import numpy as np

from solvers.errors import OutOfRangeError, TooMuchWorkError
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Mask, column_norms, densify, is_sparse, product
from solvers.linalg.threads import blas_threads, factoring_threads, reserve, thread_count
from solvers.rows.centring import Origin, far_from_zero
from solvers.rows.source import MAX_SUMMARY_TERMS, SLICE_CELLS, Block, Rows
from solvers.summary.moments import Centre, Moments, block_moments
from solvers.summary.rank import MANY_TERMS, mixed_noise, noise_levels
from solvers.summary.residuals import ResidualPass
from solvers.summary.summary import Summary

Method = Literal["cholesky", "qr"]

# A Gram matrix loses condition² x epsilon: under 1e-10 at the first bound, 1e-13 at the second.
CHOLESKY_CONDITION = 500.0
_POLISH_CONDITION = 20.0
# The squared error is a difference of squares, and loses digits as R² nears 1.
_POLISH_UNEXPLAINED = 1e-5
# Up to here a Gram matrix keeps a few digits, enough to make the columns nearly orthogonal.
_TWO_GRAMS_CONDITION = 1e7
# Up to these sizes Householder QR is quicker than one Gram matrix, and than two.
_SMALL_CELLS, _SMALL_TERMS = 20_000, 45
_TWO_GRAMS_CELLS = 200_000
_ROTATED_ROWS = 1024
# Any other way makes sparse rows dense, which past these sizes takes minutes. Up to this
# condition, polishing still mends the coefficients, and standard errors keep six digits.
_SPARSE_TERMS, _SPARSE_CELLS, _SPARSE_CONDITION = 128, 20_000_000, 1e5
# A Gram matrix cannot tell a column with so small a share of its own from a dependent one.
_SUSPECT_SHARE = 1e-8
LARGEST_SQUARE, SMALLEST_SQUARE = 1e280, 1e-280


def summary_fits(rows: int, terms: int) -> bool:
    return min(rows, terms) * terms <= MAX_SUMMARY_TERMS**2


def require_summary_fits(rows: int, terms: int) -> None:
    if not summary_fits(rows, terms):
        raise TooMuchWorkError(
            f"{terms:,} terms are too many for the closed form, and for options that need "
            f"it; the limit is {MAX_SUMMARY_TERMS:,}. Use solver=gradient_descent or fewer terms."
        )


def too_large_for_qr(rows: Rows) -> bool:
    return rows.sparse and rows.terms > _SPARSE_TERMS and rows.count * rows.terms > _SPARSE_CELLS


def keeps_gram(rows: Rows, condition: float) -> bool:
    """Whether a polished Gram matrix has to do."""
    return too_large_for_qr(rows) and condition <= _SPARSE_CONDITION


def summarize(rows: Rows) -> tuple[Summary, Method]:
    if rows.count * rows.terms > _SMALL_CELLS or rows.terms > _SMALL_TERMS:
        require_summary_fits(rows.count, rows.terms)
        if rows.count > rows.terms + 1 and (found := _by_gram(rows)):
            return found
        reserve_for_qr(rows)
    summary = rows.reduce(block_summary, Summary.merge)
    check_summary_range(rows, summary)
    return summary, "qr"


def _by_gram(rows: Rows) -> tuple[Summary, Method] | None:
    moments = rows.coded().reduce_products(block_moments, Moments.merge)
    check_range(rows, moments.centre, moments.squares)
    factor = GramFactor(moments, _SUSPECT_SHARE if rows.terms > MANY_TERMS else 0.0)
    if len(factor.mixed) and not factor.confirm_mixture(rows):
        del factor
        factor = GramFactor(moments)
    del moments
    if factor.condition <= CHOLESKY_CONDITION or keeps_gram(rows, factor.condition):
        if factor.needs_polish:
            factor.polish(rows)
        return factor.summary(), "cholesky"
    large = rows.count * rows.terms >= _TWO_GRAMS_CELLS
    if large and factor.condition <= _TWO_GRAMS_CONDITION and factor.orthogonalize(rows):
        return factor.summary(), "qr"
    return None


def reserve_for_qr(rows: Rows, folds: int = 1) -> None:
    """Each thread makes a piece of its block dense, and copies it as it factors it."""
    piece = min(rows.count // folds + 1, _qr_piece_rows(rows.terms))
    held = min(rows.count, min(rows.blocks, thread_count()) * piece)
    reserve.get()(8 * (2 + rows.sparse) * held * rows.terms, "QR")


def _qr_piece_rows(terms: int) -> int:
    terms = max(terms, 1)
    return max(2 * SLICE_CELLS // terms, min(16 * terms, (1 << 24) // terms), 1)


def block_summary(block: Block) -> Summary:
    pieces = block.slices(_qr_piece_rows(block.X.shape[1]))
    return reduce(Summary.merge, map(Summary.by_qr, pieces))


class GramFactor:
    """The Cholesky factor of the columns that vary. `condition` is infinite if there is none.

    Columns with under the `least` share of their own are set aside as `mixed` from the others.
    """

    def __init__(self, moments: Moments, least: float = 0.0) -> None:
        self._centre, self._squares = moments.centre, moments.squares.copy()
        scatter = moments.scatter
        self.varying = np.flatnonzero(self._squares[:-1] > SMALLEST_SQUARE)
        self.mixed = self.varying[:0]
        whole = len(self.varying) == len(scatter) - 1
        gram = scatter[:-1, :-1].copy() if whole else scatter[np.ix_(self.varying, self.varying)]
        with blas_threads(factoring_threads(len(gram))):
            triangle = self._set_aside(gram, least) if least else triangular.cholesky(gram)
        self.condition = np.inf if triangle is None else triangular.condition(triangle)
        if triangle is not None:
            self.triangle = triangle
            self.target = triangular.solve(triangle, scatter[self.varying, -1], transposed=True)
            self.error = float(scatter[-1, -1] - self.target @ self.target)

    def _set_aside(self, gram: Floats, least: float) -> Floats:
        kept = triangular.semidefinite_cholesky(gram, least)
        if kept.all():
            return gram
        self.varying, self.mixed = self.varying[kept], self.varying[~kept]
        triangle = gram[np.ix_(kept, kept)]
        self._mixture = triangular.solve(triangle, gram[np.ix_(kept, ~kept)])
        return triangle

    def confirm_mixture(self, rows: Rows) -> bool:
        """Correct the mixture by a pass over the rows. False if it leaves more than rounding."""
        if self.condition > _TWO_GRAMS_CONDITION:
            return False
        mean, weight = self._centre.mean[:-1], self._centre.weight
        norms = np.sqrt(np.maximum(self._squares[:-1], 0.0))
        null = np.zeros((rows.terms, len(self.mixed)))
        null[self.varying], null[self.mixed, np.arange(len(self.mixed))] = -self._mixture, 1.0
        origin = Origin(mean, far_from_zero(mean.high, norms**2 / weight))
        totals = rows.reduce(partial(_mixture_misses, origin, null), operator.iadd)
        missed = triangular.solve(self.triangle, totals[self.varying], transposed=True)
        self._mixture += triangular.solve(self.triangle, missed)
        noise = noise_levels(norms, np.hypot(norms, weight**0.5 * mean.high))
        rounding = mixed_noise(noise[self.mixed], noise[self.varying], self._mixture)
        return bool((totals[-1] - column_norms(missed) ** 2 <= rounding**2).all())

    @property
    def needs_polish(self) -> bool:
        total = self._squares[-1]
        return bool(self.condition > _POLISH_CONDITION or self.error < _POLISH_UNEXPLAINED * total)

    def polish(self, rows: Rows) -> None:
        """Recompute the target's column from residuals, which gives it QR's accuracy."""
        centre = self._centre
        coefficients = np.zeros(rows.terms)
        coefficients[self.varying] = triangular.solve(self.triangle, self.target)
        residuals = ResidualPass(rows, centre.mean, self._squares / centre.weight)
        gradient, error, total = residuals(coefficients)
        missed = triangular.solve(self.triangle, gradient[self.varying], transposed=True)
        self.target = self.triangle @ coefficients[self.varying] + missed
        self.error = error - total**2 / centre.weight - float(missed @ missed)

    def orthogonalize(self, rows: Rows) -> bool:
        """Cholesky QR, twice: factor X R⁻¹ in turn, for QR's accuracy at a Gram matrix's speed.

        False, with nothing changed, if X R⁻¹ turns out not to be well conditioned.
        """
        size, threads = len(self.varying), min(rows.blocks, thread_count())
        reserve.get()(8 * rows.terms * (2 * size + threads * (size + 3 * _ROTATED_ROWS)), "QR")
        inverse = np.zeros((rows.terms, size))
        for span, strip in triangular.Panels.inverse_of(self.triangle):
            inverse[self.varying[: span.stop], span] = strip
        line = inverse @ self.target
        task = partial(_rotated_moments, self._centre.mean.high, inverse, line)
        second = GramFactor(rows.reduce(task, Moments.merge))
        if len(second.varying) < size or second.condition > _POLISH_CONDITION:
            return False
        self.triangle = product(second.triangle, self.triangle)
        self.target = self.triangle @ line[self.varying] + second.target
        self.error = second.error
        return True

    def summary(self) -> Summary:
        factor = np.zeros((len(self.varying) + 1, len(self._squares)))
        whole = factor.shape[0] == factor.shape[1]
        factor[:-1, slice(-1) if whole else self.varying] = self.triangle
        if len(self.mixed):
            # What falls below the staircase is rounding: a column is mixed from earlier ones.
            earlier = self.varying[:, None] < self.mixed
            factor[:-1, self.mixed] = product(self.triangle, self._mixture) * earlier
        factor[:-1, -1], factor[-1, -1] = self.target, max(self.error, 0.0) ** 0.5
        return Summary(self._centre, factor)


def _mixture_misses(origin: Origin, null: Floats, block: Block) -> Floats:
    """For E = X @ null, with X centred: XᵀWE, above the diagonal of EᵀWE."""
    totals, rest = np.zeros((len(null) + 1, null.shape[1])), origin.left_over(block.X)
    offset, sums = rest @ null, np.zeros(null.shape[1])
    rows = max(256, len(null) if is_sparse(block.X) else 4 * SLICE_CELLS // len(null))
    for span, X in origin.slices(block.X, rows):
        misses = product(X, null) - offset
        weighted = misses if block.weights is None else misses * block.weights[span, None]
        totals[:-1] += product(X.T, weighted)
        totals[-1] += np.einsum("ij,ij->j", misses, weighted)
        sums += weighted.sum(axis=0)
    totals[:-1] -= np.outer(rest, sums)
    return totals


def _rotated_moments(mean: Floats, inverse: Floats, line: Floats, block: Block) -> Moments:
    """Of [X @ inverse, y - X @ line]. With y itself, the error would grow as condition²."""

    def moments(piece: Block) -> Moments:
        X = densify(piece.X) - mean[:-1]
        return block_moments(
            Block(product(X, inverse), piece.y - mean[-1] - X.dot(line), piece.weights)
        )

    return reduce(
        Moments.merge, map(moments, block.slices(max(4 * SLICE_CELLS // len(line), _ROTATED_ROWS)))
    )


def check_summary_range(rows: Rows, summary: Summary) -> None:
    check_range(rows, summary.centre, np.einsum("ij,ij->j", summary.factor, summary.factor))


@np.errstate(all="ignore")
def check_range(rows: Rows, centre: Centre, squares: Floats) -> None:
    """Refuse columns whose squares overflow, or underflow and so pass for constants."""
    sizes = squares + centre.weight * np.square(centre.mean.high)
    if not sizes[sizes.argmax()] < LARGEST_SQUARE:
        raise OutOfRangeError(int(np.argmin(sizes < LARGEST_SQUARE)), "large")
    faint = (squares <= SMALLEST_SQUARE) & (sizes < SMALLEST_SQUARE * 1e40)
    if np.count_nonzero(faint):
        tiny: Mask = rows.reduce(partial(_has_tiny_values, faint), operator.or_)
        if tiny.any() or centre.weight < 1e-100:
            raise OutOfRangeError(int(np.flatnonzero(faint)[tiny.argmax()]), "small")


def _has_tiny_values(columns: Mask, block: Block) -> Mask:
    peaks = np.empty(0)
    if columns[:-1].any():
        peaks = densify(abs(block.X[:, np.flatnonzero(columns[:-1])]).max(axis=0)).ravel()
    if columns[-1]:
        peaks = np.append(peaks, np.abs(block.y).max())
    return (peaks > 0) & (peaks < 1e-60)
