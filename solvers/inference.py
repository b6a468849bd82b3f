"""Standard errors, tests and interval widths for ordinary and weighted least squares."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from solvers import triangular
from solvers.arrays import Floats, Mask, Matrix, column_norms, densify
from solvers.basis import PowerBasis
from solvers.centring import shifted_slices
from solvers.compensated import Pair
from solvers.fading import Fading
from solvers.lanes import blas_threads, ordered_map
from solvers.rows import SLICE_CELLS, Block, Rows
from solvers.summarize import summarize
from solvers.summary import Summary
from solvers.system import System

_ESTIMABLE = 1e-8
_FULL_LEVERAGE = 1 - 1e-10


@dataclass(frozen=True)
class Inference:
    """A point is a row [1, x - mean]; a coefficient is a row too, such as [0, 0, 1].

    Its variance is the squared length of row @ root, times the noise variance. Under fading,
    `squared` summarises the rows with the squares of the fading weights: those weights say how
    much a row counts, not how noisy it is, so the variance is a sandwich of the two.
    """

    system: System
    squared_error: float
    basis: PowerBasis | None = None
    fading: Fading | None = None
    squared: Summary | None = None

    @property
    def rows(self) -> float:
        count = self.system.summary.centre.rows
        return count if self.fading is None else self.fading.effective_rows(count)

    @property
    def parameters(self) -> int:
        return self.system.rank + self.system.fit_intercept

    @cached_property
    def _spare_weight(self) -> tuple[float, float]:
        """The expected SSE in units of the noise variance, and what it would be with no terms."""
        count = self.system.summary.centre.rows
        if self.fading is None or self.squared is None:
            return max(count - self.parameters, 0), count
        total = self.fading.total(count)
        spare = total - float((self._spread(self.squared) ** 2).sum())
        return spare if spare > 1e-9 and count > self.parameters else 0.0, total

    @property
    def df_residual(self) -> float:
        """Under fading, a term that only old rows hold uses up next to nothing."""
        spare, total = self._spare_weight
        return spare * (self.rows / total)

    @cached_property
    def sigma(self) -> float:
        """NaN when no degrees of freedom are left."""
        spare, _ = self._spare_weight
        return math.sqrt(self.squared_error / spare) if spare else math.nan

    @cached_property
    def _origin(self) -> Pair:
        mean = self.system.summary.centre.mean
        return mean if self.system.fit_intercept else Pair.of(np.zeros_like(mean.high))

    @cached_property
    def _plain_root(self) -> Floats:
        system = self.system
        root = np.zeros((system.summary.terms + 1, system.rank + 1))
        root[0, 0] = system.fit_intercept / system.summary.centre.weight**0.5
        root[1:, 1:] = system.expand(triangular.solve(system.triangle, np.eye(system.rank)))
        return root

    def _spread(self, rows: Summary) -> Floats:
        return rows.factor_with_ones(self._origin)[:, :-1] @ self._plain_root

    def _sandwich(self, filling: Summary | None) -> Floats:
        return self._plain_root if filling is None else self._plain_root @ self._spread(filling).T

    @cached_property
    def _root(self) -> Floats:
        return self._sandwich(self.squared)

    def _estimable(self, rows: Floats) -> Mask:
        """Whether each row obeys the relations that tie the training columns together."""
        ties = self.system.dependence
        if ties is None:
            return np.ones(len(rows), bool)
        free, tied = rows[:, 1 + ties.independent], rows[:, 1 + ties.dependent]
        rounding = self.system.noise / self.system.summary.centre.weight**0.5
        mixture = np.abs(ties.mixture)
        slack = _ESTIMABLE * (np.abs(tied) + np.abs(free) @ mixture) + 10 * np.abs(rows[:, :1]) * (
            rounding[ties.dependent] + rounding[ties.independent] @ mixture
        )
        obeys: Mask = (np.abs(tied - free @ ties.mixture) <= slack).all(axis=1)
        return obeys

    def _points(self, X: Matrix) -> Floats:
        points = np.empty((X.shape[0], X.shape[1] + 1))
        points[:, 0] = 1.0
        np.subtract(densify(X), self._origin.high[:-1], out=points[:, 1:])
        points[:, 1:] -= self._origin.low[:-1]
        return points

    @cached_property
    def _parameter_rows(self) -> Floats:
        terms = self.system.summary.terms
        rows = np.eye(terms + 1)
        rows[0, 1:] = -self._origin.high[:-1]
        return rows if self.basis is None else self.basis.matrix(terms) @ rows

    @cached_property
    def identifiable(self) -> Mask:
        """For the intercept and then each coefficient."""
        return self._estimable(self._parameter_rows)

    def std_errors(self, robust: Summary | None = None) -> Floats:
        """Of θ; NaN where there is none. `robust` comes from `hc3_summary`."""
        root = self._root if robust is None else self._sandwich(robust)
        errors = self.sigma * column_norms((self._parameter_rows @ root).T)
        return np.where(self.identifiable, errors, np.nan)

    def variance_inflation(self) -> Floats:
        """For each coefficient; NaN where it is not identifiable."""
        columns = self.system.summary.model_factor(self.system.fit_intercept)[:, :-1]
        if self.system.metric is not None:
            columns = triangular.solve(self.system.metric, columns.T, transposed=True).T
        spread = column_norms((self._parameter_rows[1:] @ self._plain_root).T)
        return np.where(self.identifiable[1:], (spread * column_norms(columns)) ** 2, np.nan)

    def critical_value(self, level: float) -> float:
        from scipy import special

        return float(-special.stdtrit(self.df_residual, (1 - level) / 2))

    def p_values(self, t: Floats) -> Floats:
        from scipy import special

        return np.asarray(2 * special.stdtr(self.df_residual, -np.abs(t)))

    def half_widths(self, X: Matrix, level: float, new_observation: bool) -> Floats:
        """Of the intervals at the rows of X; NaN where the training rows cannot say."""
        step, root = max(256, 8 * SLICE_CELLS // X.shape[1]), self._root
        pieces = (X[first : first + step] for first in range(0, X.shape[0], step))
        with blas_threads(1):
            parts = list(ordered_map(partial(self._variances, root), pieces))
        variances = np.concatenate(parts) + new_observation
        widths: Floats = self.critical_value(level) * self.sigma * np.sqrt(variances)
        return widths

    def _variances(self, root: Floats, X: Matrix) -> Floats:
        origin, variances = self._origin[:-1], np.empty(X.shape[0])
        rows = max(256, SLICE_CELLS // X.shape[1])
        # Tiled, since NumPy is slow to broadcast over short rows.
        offsets = np.tile(root[0] - origin.low @ root[1:], (min(rows, len(variances)), 1))
        for span, centred in shifted_slices(densify(X), origin.high, rows):
            spread = centred @ root[1:]
            spread += offsets[: len(spread)]
            variances[span] = np.vecdot(spread, spread)
        if self.system.dependence is not None:
            variances[~self._estimable(self._points(X))] = np.nan
        return variances

    def f_test(self) -> tuple[float, float]:
        """The statistic and p value for "every coefficient is zero"; NaN if undefined."""
        from scipy import special

        system = self.system
        if not (system.rank and self.sigma > 0):
            return math.nan, math.nan
        effects = system.target
        if self.squared is not None:
            covariance = triangular.triangle_of(self._spread(self.squared)[:, 1:])
            effects = triangular.solve(covariance, effects, transposed=True)
        statistic = float(effects @ effects) / system.rank / self.sigma**2
        return statistic, float(special.fdtrc(system.rank, self.df_residual, statistic))

    def log_likelihood(self) -> float:
        centre = self.system.summary.centre
        if self.fading is not None or not self.sigma > 0:
            return math.nan
        spread = math.log(2 * math.pi * self.squared_error / centre.rows)
        return (centre.log_weights - centre.rows * (spread + 1)) / 2

    def condition_number(self) -> float:
        """Of the terms as the model sees them, scaled to unit length; NaN if rank is short."""
        triangle = self.system.triangle
        if self.system.dependence is not None:
            return math.nan
        return float(np.linalg.cond(triangle / column_norms(triangle)))

    def hc3_summary(self, rows: Rows, theta: Floats) -> Summary | None:
        """The rows weighted by their squared leave-one-out residuals, in units of sigma.

        None if those are undefined, as when one row alone decides a coefficient.
        """
        with blas_threads(1):
            if not self.sigma > 0:
                return None
            if rows.reduce(lambda block: self._leverage(block).max(), max) > _FULL_LEVERAGE:
                return None
            return summarize(rows.reweighted(partial(self._hc3_factors, theta)))[0]

    def _leverage(self, block: Block) -> Floats:
        leverage = column_norms((self._points(block.X) @ self._plain_root).T) ** 2
        return leverage if block.weights is None else leverage * block.weights

    def _hc3_factors(self, theta: Floats, block: Block) -> Floats:
        residuals = block.y - self._origin.high[-1] - self._points(block.X)[:, 1:] @ theta[1:]
        factors: Floats = (residuals / self.sigma / (1 - self._leverage(block))) ** 2
        return factors if block.weights is None else factors * block.weights
