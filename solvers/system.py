"""A summary recast as a square, nonsingular least-squares problem."""

from dataclasses import dataclass, replace

import numpy as np

from solvers import triangular
from solvers.arrays import Floats, column_norms
from solvers.basis import PowerBasis
from solvers.lanes import blas_threads, factoring_threads
from solvers.rank import Dependence, noise_levels, reveal_rank
from solvers.summarize import SMALLEST_SQUARE
from solvers.summary import Summary, intercept_for

# What only faded rows determine must be given up while it is still right: without the rows there
# is no refinement, and standard errors use the squares of the weights.
_FADED_RESOLUTION, _FADED_NORM = 1e-6, 1e-65


@dataclass(frozen=True)
class System:
    """Minimise ||triangle @ a - target||² + floor; the coefficients are `lift @ a`.

    `lift` is None at full rank. Otherwise its columns span the minimum-norm answers, where
    ridge answers lie too. `metric` takes working coefficients to the caller's.
    """

    summary: Summary
    fit_intercept: bool
    triangle: Floats
    target: Floats
    floor: float
    condition: float
    noise: Floats
    metric: Floats | None
    dependence: Dependence | None = None
    lift: Floats | None = None
    ridge: float = 0.0

    @staticmethod
    def of(
        summary: Summary, fit_intercept: bool, basis: PowerBasis | None = None, faded: bool = False
    ) -> "System":
        with blas_threads(factoring_threads(min(summary.factor.shape))):
            return _reduce(summary, fit_intercept, basis, faded)

    @property
    def rank(self) -> int:
        return len(self.triangle)

    @property
    def null_error(self) -> float:
        """The squared error of the model with no terms."""
        return self.floor + float(self.target @ self.target)

    def penalty(self) -> Floats:
        """The matrix that takes `a` to the coefficients that ridge shrinks."""
        lift = np.eye(self.rank) if self.lift is None else self.lift
        return lift if self.metric is None else self.metric @ lift

    def with_ridge(self, ridge: float) -> "System":
        if not ridge or not self.rank:
            return self
        size = self.rank
        factor = np.zeros((size + 1, size + 1))
        factor[:size, :size], factor[:size, size] = self.triangle, self.target
        rows = np.pad(ridge**0.5 * self.penalty(), ((0, 0), (0, 1)))
        if ridge > column_norms(self.triangle).min() ** 2:
            # Householder QR keeps small rows accurate only when the large ones lead.
            rows = np.vstack([factor, rows])
            factor, rows = rows[:0], rows[np.argsort(-np.abs(rows[:, :-1]).max(axis=1))]
        with blas_threads(factoring_threads(size)):
            factor = triangular.stack(factor, rows)
        triangle = np.ascontiguousarray(factor[:size, :size])
        return replace(
            self,
            triangle=triangle,
            target=factor[:size, size],
            floor=self.floor + float(factor[size, size]) ** 2,
            condition=triangular.condition(triangle),
            ridge=ridge,
        )

    def expand(self, reduced: Floats) -> Floats:
        return reduced if self.lift is None else self.lift @ reduced

    def theta(self, reduced: Floats) -> Floats:
        """The intercept followed by the coefficients."""
        coefficients = self.expand(reduced)
        intercept = intercept_for(self.summary.centre, coefficients) if self.fit_intercept else 0.0
        return np.append(intercept, coefficients)

    def solve(self) -> Floats:
        return self.theta(triangular.solve(self.triangle, self.target))

    def newton_step(self, gradient: Floats) -> Floats:
        reduced = gradient if self.lift is None else gradient @ self.lift
        return self.expand(triangular.solve_normal(self.triangle, reduced))


def _reduce(summary: Summary, fit_intercept: bool, basis: PowerBasis | None, faded: bool) -> System:
    factor, centre = summary.model_factor(fit_intercept), summary.centre
    norms = column_norms(factor)[:-1]
    offsets = centre.weight**0.5 * centre.mean.high[:-1] if fit_intercept else 0.0
    noise = noise_levels(norms, np.hypot(norms, offsets))
    if faded:
        noise = np.maximum(noise, np.maximum(_FADED_RESOLUTION * norms, _FADED_NORM))
    varying = np.flatnonzero((norms > noise) & (norms > SMALLEST_SQUARE**0.5))
    size, max_rank = len(varying), centre.rows - fit_intercept
    dependence = None
    if size < summary.terms:
        constant = np.setdiff1d(np.arange(summary.terms), varying)
        dependence = Dependence(varying, constant, np.zeros((size, len(constant))))

    reduced, condition = factor, np.inf
    if size <= min(max_rank, len(factor)):
        if dependence is not None:
            reduced = triangular.pivoted_triangle_of(factor[:, np.append(varying, -1)])
        triangle = np.ascontiguousarray(reduced[:size, :size])
        condition = triangular.condition(triangle)
    if 1 / condition <= 100 * (noise[varying] / norms[varying]).max(initial=0.0):
        revealed, ties = reveal_rank(factor, noise, varying, max_rank)
        if len(ties.dependent) or condition == np.inf:
            reduced, dependence, size = revealed, ties, len(ties.independent)
            triangle = np.ascontiguousarray(reduced[:size, :size])
            condition = triangular.condition(triangle)

    metric = None if basis is None else basis.matrix(summary.terms)[1:, 1:]
    left_over = reduced[size:, -1]
    return System(
        summary=summary,
        fit_intercept=fit_intercept,
        triangle=triangle,
        target=reduced[:size, -1],
        floor=float(left_over @ left_over),
        condition=condition,
        noise=noise,
        metric=metric,
        dependence=dependence,
        lift=None if dependence is None else dependence.shortest_lift(basis),
    )
