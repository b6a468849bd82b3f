"""The meat of a sandwich covariance: for unequal noise, for clusters and for rows in time order.

A row adds its score times [1, x] to the gradient. Each function here gives the scatter of those
products as a `Summary`, which `Inference` puts between two inverses of the system's Gram matrix.
`Inference` multiplies that by sigma², so scores are in units of sigma.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from solvers.errors import InvalidDataError, InvalidOptionError
from solvers.linalg import triangular
from solvers.linalg.arrays import (
    EPSILON,
    Floats,
    Indices,
    Matrix,
    add_gram,
    densify,
    dot,
    is_sparse,
)
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import reserve, spans, thread_count
from solvers.rows.centring import Origin, shifted_slices
from solvers.rows.keyed import KeyColumn, KeySums
from solvers.rows.source import BLOCK_CELLS, SLICE_CELLS, Block, MappedRows, Rows
from solvers.summary.moments import Centre
from solvers.summary.summarize import summarize
from solvers.summary.summary import Summary
from solvers.summary.system import System

# One number for each row, with its weight in it. It must pickle.
Scores: TypeAlias = Callable[[Block], Floats]

# A `Summary` needs some weight, although the scores of every cluster can sum to zero.
_LEAST_LEAD = 1e-30
# Beyond this condition, the covariance in the caller's units has no trustworthy eigenvectors.
_REPAIR_CONDITION = 1e6
# A term whose rows weigh next to nothing is scaled up to this, or it would pass for rounding.
_FAINT = 1e-4


def residual_scores(system: System, theta: Floats, sigma: float) -> Scores:
    """Least squares' scores. `theta` is for the terms as they are computed."""
    return partial(_residual_scores, system.origin, system.target_origin, theta[1:], sigma)


def _residual_scores(
    origin: Origin, level: float, slopes: Floats, sigma: float, block: Block
) -> Floats:
    residuals = block.y - level + origin.left_over(block.X) @ slopes
    for span, shifted in origin.slices(block.X, max(256, SLICE_CELLS // max(len(slopes), 1))):
        residuals[span] -= dot(shifted, slopes)
    residuals /= sigma
    return np.asarray(residuals if block.weights is None else residuals * block.weights)


def independent_meat(rows: Rows, scores: Scores) -> Summary:
    """HC0."""
    return summarize(MappedRows(rows, lambda block: replace(block, weights=scores(block) ** 2)))[0]


@dataclass(frozen=True)
class _Whitener:
    """Takes rows [1, x - origin] to terms in which the system's Gram matrix is the identity."""

    origin: Origin
    chosen: Indices | slice
    corner: float
    inverse: triangular.Panels

    @staticmethod
    def of(system: System) -> "_Whitener":
        chosen = slice(None) if system.dependence is None else system.dependence.independent
        corner = system.fit_intercept / system.summary.centre.weight**0.5
        return _Whitener(system.origin, chosen, corner, system.inverse)

    def __call__(self, lead: Floats, rest: Matrix) -> Floats:
        white = np.empty((len(lead), self.inverse.size + 1))
        white[:, 0] = self.corner * lead
        white[:, 1:] = self.inverse.premultiplied(rest[:, self.chosen])
        return white

    def scatter(self, sums: Floats, left_over: Floats) -> Floats:
        """Whitened first, since a Gram matrix of ill-conditioned terms loses twice the digits."""
        total = np.zeros((self.inverse.size + 1,) * 2)
        for span in spans(len(sums), max(256, BLOCK_CELLS // sums.shape[1])):
            add_gram(total, self(sums[span, 0], sums[span, 1:] - sums[span, :1] * left_over))
        return total

    def scored(self, scores: Floats, X: Matrix) -> Floats:
        white = self(np.ones(len(scores)), densify(X) - self.origin.point.high)
        white[:, 1:] -= self.inverse.premultiplied(self.origin.point.low[self.chosen])
        white *= scores[:, None]
        return white


def _reserve(rows: Rows, lines: int, purpose: str) -> None:
    """For so many lines of sums, and for each thread's scatter and its eigenvectors."""
    width = rows.terms + 1
    reserve.get()(8 * width * (lines + (thread_count() + 6) * width), purpose)


def clustered_meat(
    system: System,
    rows: Rows,
    scores: Scores,
    columns: Sequence[KeyColumn],
    parameters: int | None = None,
    *,
    reports_intercept: bool = True,
) -> Summary:
    """For one or two columns, with the factor G/(G - 1) x (n - 1)/(n - `parameters`).

    Two give the sum of their covariances less that of their cells (Cameron, Gelbach and Miller,
    2011). `parameters` defaults to the system's own count, and must be below n. G is the smaller
    count of clusters, and tests have G - 1 degrees of freedom.
    """
    white, sizes = _Whitener.of(system), [column.size for column in columns]
    if (count := min(sizes)) < 2:
        raise InvalidDataError("Clustered errors need at least two clusters in each column.")
    cells = _shared_cells(rows, *columns) if len(columns) == 2 else None
    _reserve(rows, 2 * (sum(sizes) + (0 if cells is None else len(cells))), "clusters")
    shift = system.origin.sparse_shift if rows.sparse else system.origin.point.high
    task = partial(_ClusterSums.of, white, shift, scores, columns, cells)
    found = rows.reduce(task, _ClusterSums.merge)
    left_over = system.origin.point.minus(Pair.of(shift))
    scatters = [white.scatter(each.table(), left_over) for each in found.sums]
    scatter = sum(scatters[: len(columns)]) - sum(scatters[len(columns) :]) - found.alone
    parameters = system.rank + system.fit_intercept if parameters is None else parameters
    scatter *= count / (count - 1) * (rows.count - 1) / (rows.count - parameters)
    gross = np.sum([each.diagonal() for each in scatters], axis=0)
    if cells is not None:
        scatter = _repaired(system, scatter, reports_intercept)
    return _as_summary(system, scatter, gross)


def _cell_codes(first: KeyColumn, second: KeyColumn, block: Block) -> Indices:
    return block.keys[first.position] * second.size + block.keys[second.position]


def _shared_cells(rows: Rows, first: KeyColumn, second: KeyColumn) -> Indices:
    """The pairs of values that several rows have. In a panel few do, and the rest need no sums."""
    reserve.get()(24 * rows.count, "clusters")
    codes = np.concatenate(rows.reduce(lambda b: [_cell_codes(first, second, b)], list.__iadd__))
    codes.sort()
    return np.unique(codes[1:][codes[1:] == codes[:-1]])


@dataclass
class _ClusterSums:
    # Of each column's clusters, and then of any shared cells.
    sums: list[KeySums]
    # The whitened scatter of the rows that have a cell to themselves.
    alone: Floats

    @staticmethod
    def of(
        white: _Whitener,
        shift: Floats,
        scores: Scores,
        columns: Sequence[KeyColumn],
        cells: Indices | None,
        block: Block,
    ) -> "_ClusterSums":
        scored, count = scores(block), len(block)
        keys = [(block.keys[position], size, scored) for position, size in columns]
        alone = np.zeros((1, 1) if cells is None else (white.inverse.size + 1,) * 2)
        if cells is not None:
            codes = _cell_codes(columns[0], columns[1], block)
            places = np.minimum(cells.searchsorted(codes), len(cells) - 1)
            shared = cells[places] == codes if len(cells) else np.zeros(count, bool)
            if len(cells):
                keys.append((places, len(cells), scored * shared))
            single = np.flatnonzero(~shared)
            for span in spans(len(single), max(256, BLOCK_CELLS // max(block.X.shape[1], 1))):
                add_gram(alone, white.scored(scored[single[span]], block.X[single[span]]))
        [(_, shifted)] = shifted_slices(block.X, shift, count)
        led = _with_ones(shifted)
        sums = [KeySums.of(*key, led) for key in keys]
        return _ClusterSums(sums, alone)

    def merge(self, other: "_ClusterSums") -> "_ClusterSums":
        sums = list(map(KeySums.merge, self.sums, other.sums))
        return _ClusterSums(sums, self.alone + other.alone)


def _with_ones(X: Matrix) -> Matrix:
    from scipy import sparse

    if is_sparse(X):
        return sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")
    led = np.ones((len(X), X.shape[1] + 1))
    led[:, 1:] = X
    return led


def _repaired(system: System, scatter: Floats, with_intercept: bool) -> Floats:
    """A difference of covariances can have negative eigenvalues, which fixest sets to zero.

    It does so in the caller's units. Where those are too ill-conditioned, `_as_summary` does it.
    """
    scatter = np.triu(scatter) + np.triu(scatter, 1).T
    part = slice(0 if with_intercept and system.fit_intercept else 1, None)
    scatter[: part.start] = scatter[:, : part.start] = 0.0
    values, found = np.linalg.eigvalsh(scatter), system.dependence
    if (found and system.basis) or values[0] >= -1e-12 * abs(values[-1]):
        return scatter
    to_theta = np.zeros_like(scatter)
    to_theta[0, 0] = system.summary.centre.weight**-0.5
    to_theta[1:, 1:] = system.inverse.times(np.eye(system.rank))
    origin = system.origin.point.high
    to_theta[0, 1:] = -(origin if found is None else origin[found.independent]) @ to_theta[1:, 1:]
    if system.basis is not None:
        to_theta = system.basis.matrix(system.rank) @ to_theta
    to_theta = to_theta[part, part]
    if not np.linalg.cond(to_theta) < _REPAIR_CONDITION:
        return scatter
    values, vectors = np.linalg.eigh(to_theta @ scatter[part, part] @ to_theta.T)
    root = np.linalg.solve(to_theta, vectors * np.sqrt(np.maximum(values, 0.0)))
    repaired = np.zeros_like(scatter)
    repaired[part, part] = root @ root.T
    return repaired


def newey_west_meat(system: System, rows: Rows, scores: Scores, lags: int) -> Summary:
    """Bartlett weights over the rows in order, with no small-sample factor.

    That equals the scatter of the sums of every lags + 1 consecutive rows, over lags + 1.
    """
    if not 0 <= lags < rows.count:
        raise InvalidOptionError(f"hac_lags must be from 0 to {rows.count - 1:,}, below the rows.")
    _reserve(rows, 8 * (thread_count() + 2) * lags, "hac_lags")
    found = rows.reduce(partial(_windows, _Whitener.of(system), scores, lags), _Windows.merge)
    margin = _Windows.of(np.zeros((lags, system.rank + 1)), lags)
    scatter = margin.merge(found).merge(margin).scatter / (lags + 1)
    return _as_summary(system, scatter, scatter.diagonal())


@dataclass
class _Windows:
    """The scatter of the windows within some rows, and the rows that later windows will need."""

    lags: int
    scatter: Floats
    head: Floats
    tail: Floats

    @staticmethod
    def of(scored: Floats, lags: int) -> "_Windows":
        running = np.zeros((len(scored) + 1, scored.shape[1]))
        scored.cumsum(axis=0, out=running[1:])
        scatter = np.zeros((scored.shape[1],) * 2)
        add_gram(scatter, running[lags + 1 :] - running[: -lags - 1])
        return _Windows(lags, scatter, scored[:lags].copy(), _last(scored, lags).copy())

    def merge(self, other: "_Windows") -> "_Windows":
        lags = self.lags
        across = _Windows.of(np.vstack([self.tail, other.head]), lags).scatter
        head = np.vstack([self.head, other.head])[:lags]
        tail = _last(np.vstack([self.tail, other.tail]), lags)
        return _Windows(lags, self.scatter + across + other.scatter, head, tail)


def _last(rows: Floats, count: int) -> Floats:
    return rows[max(len(rows) - count, 0) :]


def _windows(white: _Whitener, scores: Scores, lags: int, block: Block) -> _Windows:
    scored, step = scores(block), max(256, lags, BLOCK_CELLS // 4 // max(block.X.shape[1], 1))
    pieces = (white.scored(scored[span], block.X[span]) for span in spans(len(block), step))
    return reduce(_Windows.merge, (_Windows.of(piece, lags) for piece in pieces))


def _as_summary(system: System, scatter: Floats, gross: Floats) -> Summary:
    """From the upper half of a whitened scatter. Directions that hold only rounding get none.

    `gross` is its diagonal before anything was subtracted, which sets the size of that rounding.
    """
    sizes = np.clip(np.sqrt(gross / (gross.max() or 1.0)) / _FAINT, EPSILON, 1.0)
    values, vectors = np.linalg.eigh(scatter / np.outer(sizes, sizes), UPLO="U")
    kept = values > 8 * len(values) * EPSILON * values[-1]
    white = (vectors[:, kept] * np.sqrt(values[kept])).T * sizes
    weight, dependence = system.summary.centre.weight, system.dependence
    # The columns of [1 X y], below a first row that leaves the others whole if they lack a lead.
    rows = np.zeros((len(white) + 1, system.summary.terms + 2))
    rows[0, 0], rows[1:, 0] = _LEAST_LEAD * weight**0.5, white[:, 0] * weight**0.5
    terms = white[:, 1:] @ system.triangle
    rows[1:, 1:-1] = system.placed(terms.T).T
    if dependence is not None:
        rows[1:, 1 + dependence.dependent] = terms @ dependence.mixture
    factor, point = triangular.triangle_of(rows), system.origin.point
    mean = Pair(np.append(point.high, 0.0), np.append(point.low, 0.0))
    centre = Centre(
        system.summary.centre.rows, factor[0, 0] ** 2, 0.0, mean + factor[0, 1:] / factor[0, 0]
    )
    return Summary(centre, factor[1:, 1:])
