"""What fitting a loss gives back."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from solvers.errors import InvalidDataError, OutOfRangeError
from solvers.inference.sandwich import Scores
from solvers.linalg.arrays import Floats
from solvers.linalg.compensated import Pair
from solvers.losses.curvature import weighted_summary
from solvers.losses.line import Line
from solvers.losses.loss import Likelihood, Loss, weighted
from solvers.rows.source import Block, Rows
from solvers.summary.summary import Summary
from solvers.summary.system import System

_NO_SCORE = 1e-50
# A likelihood's scores grow with its total weight, and a sandwich squares them.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-30, 1e100


@dataclass(frozen=True)
class Fitted:
    """A loss and its line. It holds no rows, so it can travel with a task."""

    loss: Loss
    line: Line

    @np.errstate(all="ignore")
    def scores(self, sigma: float, block: Block) -> Floats:
        return weighted(block, self.loss.terms(block.y, self.line.at(block))[1]) / sigma

    def squared_scores(self, sigma: float, y: Floats, eta: Floats, own: Floats | float) -> Floats:
        return (self.loss.terms(y, eta)[1] * (own / sigma)) ** 2


@dataclass(frozen=True)
class LossFit:
    fitted: Fitted
    # Without ridge. The covariance of the estimates is sigma² times its inverse.
    system: System = field(repr=False)
    sigma: float
    steps: int
    # The intercept of the model with no terms.
    null_level: float

    @property
    def working(self) -> Floats:
        """θ for the terms as supplied, which differ from the caller's only under a power basis."""
        return self.fitted.line.theta

    @property
    def theta(self) -> Floats:
        basis = self.system.basis
        return (self.working if basis is None else basis.to_caller(Pair.of(self.working))) + 0.0

    @property
    def parameters(self) -> int:
        return self.system.rank + self.system.fit_intercept

    @property
    def scores(self) -> Scores:
        """For a sandwich covariance around `system`."""
        weight = self.system.summary.centre.weight
        if isinstance(self.fitted.loss, Likelihood) and not _LEAST_WEIGHT < weight < _MOST_WEIGHT:
            raise InvalidDataError(
                f"The weights or counts are too {'small' if weight < 1 else 'large'} for robust "
                "errors in float64. Change their units so that they lie nearer to 1."
            )
        return partial(self.fitted.scores, self.sigma)

    def independent_meat(self, rows: Rows) -> Summary | None:
        """HC0. None if the fit is exact, so that no row has any weight in it."""
        scores, weigh = self.scores, partial(self.fitted.squared_scores, self.sigma)
        try:
            return weighted_summary(rows, weigh, self.fitted.line, self.system)
        except OutOfRangeError:
            if rows.reduce(lambda block: abs(scores(block)).max(), max) > _NO_SCORE:
                raise
            return None

    @property
    def summary(self) -> Summary:
        """The system's, with the line itself as the target, so that the two can be checked."""
        summary, line = self.system.summary, self.fitted.line
        factor, mean = summary.factor.copy(), summary.centre.mean
        factor[:, -1] = factor[:, :-1] @ line.slopes
        level = line.level + (mean.high[:-1] - line.shift) @ line.slopes
        mean = Pair(np.append(mean.high[:-1], level), np.append(mean.low[:-1], 0.0))
        return replace(summary, centre=replace(summary.centre, mean=mean), factor=factor)
