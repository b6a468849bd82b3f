"""Choosing the ridge strength by exact leave-one-out cross-validation."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, product
from solvers.linalg.spectrum import left_singular
from solvers.rows.centring import Origin
from solvers.rows.source import SLICE_CELLS, Block, Rows
from solvers.summary.penalized_terms import PenalizedTerms
from solvers.summary.summarize import CHOLESKY_CONDITION
from solvers.summary.system import System

_COARSE_POINTS, _FINE_POINTS = 200, 21
# In logarithms: how far past the squared singular values the search goes.
_BELOW, _ABOVE = 20, 16


def tune_ridge(system: System, rows: Rows, terms: PenalizedTerms | None = None) -> float:
    """Minimise the weighted squared errors of predicting each row from all the others.

    It takes two passes over the rows: one with a coarse grid of strengths, and one with a fine.
    The penalty is on the scaled `terms`, if they are given.
    """
    if not system.rank or not system.target.any():
        return 0.0
    fit = _Directions.of(system, terms)

    def best_of(logs: Floats) -> tuple[int, Floats]:
        ridges = np.exp(logs)
        shrunk = ridges / (fit.squares[:, None] + ridges)
        errors = rows.reduce(partial(fit.errors, shrunk), operator.add)
        return int(np.nan_to_num(errors, nan=np.inf).argmin()), errors

    logs = np.log(fit.squares[fit.squares > 0])
    low, high = logs.min() - _BELOW, logs.max() + _ABOVE
    grid = np.linspace(low, high, min(int(high - low), _COARSE_POINTS))
    best, _ = best_of(grid)
    grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], _FINE_POINTS)
    best, errors = best_of(grid)
    step = 0.0
    if 0 < best < _FINE_POINTS - 1:  # The bottom of the parabola through its neighbours.
        before, after = errors[[best - 1, best + 1]] - errors[best]
        step = (before - after) / (2 * (before + after)) if 0 < before + after < np.inf else 0.0
    return float(np.exp(grid[best] + step * (grid[1] - grid[0])))


@dataclass(frozen=True)
class _Directions:
    """Orthonormal mixes of the terms, each of which ridge shrinks on its own.

    Ridge takes the share ridge / (square + ridge) off each, so every strength's residuals and
    leverages follow from those of least squares.
    """

    origin: Origin
    level: float
    mixes: Floats
    squares: Floats
    effects: Floats
    mean_leverage: float
    rounding: float

    @staticmethod
    def of(system: System, terms: PenalizedTerms | None) -> "_Directions":
        design = system.triangle
        if terms is not None:
            design = triangular.triangle_of((terms.columns / terms.scales).T).T
        elif system.dependence is not None or system.metric is not None:
            penalty = triangular.triangle_of(system.penalty())
            design = triangular.solve(penalty, design.T, transposed=True).T
            del penalty
        U, squares = left_singular(design)
        del design
        lost = system.condition * min(system.condition, CHOLESKY_CONDITION)
        return _Directions(
            origin=system.origin,
            level=system.target_origin,
            mixes=system.placed(triangular.solve(system.triangle, U)),
            squares=squares,
            effects=system.target @ U,
            mean_leverage=system.fit_intercept / system.summary.centre.weight,
            rounding=float(np.clip(100 * EPSILON * lost, 1e-11, 1e-6)),
        )

    def errors(self, shrunk: Floats, block: Block) -> Floats:
        """The block's leave-one-out SSE for each column of `shrunk`."""
        # A last row of ones lets each product add least squares' own part, and saves a pass.
        totals, ones = np.zeros(shrunk.shape[1]), np.ones(shrunk.shape[1])
        to_misses = np.vstack([self.effects[:, None] * shrunk, ones])
        to_spare = np.vstack([shrunk, ones])
        offset = self.origin.left_over(block.X) @ self.mixes
        for span, X in self.origin.slices(block.X, max(256, SLICE_CELLS // max(shrunk.shape))):
            parts = product(X, self.mixes) - offset
            weights = np.ones(len(parts)) if block.weights is None else block.weights[span]
            residuals = block.y[span] - self.level - parts.dot(self.effects)
            leverages = parts * parts * weights[:, None]
            spare = 1 - weights * self.mean_leverage - leverages.sum(axis=1)
            # A row that alone decides a coefficient has neither; what is left is rounding.
            shared = spare > self.rounding
            misses = np.column_stack([parts, residuals * shared]) @ to_misses
            with np.errstate(all="ignore"):
                misses /= np.column_stack([leverages, spare * shared]) @ to_spare
                totals += weights.dot(np.square(misses, out=misses))
        return totals
