"""Self-tuned descent over the rows, for data too wide to summarise cheaply.

It needs only Xv and Xᵀr, so sparse rows stay sparse.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from solvers.algorithms.conjugate import Iterate, conjugate_steps
from solvers.linalg.arrays import EPSILON, Floats
from solvers.linalg.compensated import Pair
from solvers.rows.source import Rows
from solvers.solution import History, Options, Outcome
from solvers.summary.moments import Moments, block_moments
from solvers.summary.relations import TOLERANCE, Relations
from solvers.summary.residuals import ResidualPass
from solvers.summary.summarize import SMALLEST_SQUARE, check_range
from solvers.summary.summary import intercept_for

# Where descent stops. Column lengths say nothing of weak directions, so it must go on to rounding.
_AIM, _CONVERGED_GRADIENT = 1e-14, 1e-9
# A random scaled coefficient that descent misses by this much is not determined by the rows.
_UNDETERMINED = 1e-6


class RowProblem:
    """The model's view of the rows: centred if it has an intercept, and never copied."""

    def __init__(self, rows: Rows, options: Options) -> None:
        moments = rows.reduce_products(partial(block_moments, diagonal=True), Moments.merge)
        check_range(rows, moments.centre, moments.squares)
        self.centre, self.options = moments.centre, options
        mean, weight = self.centre.mean, self.centre.weight
        self.squares = np.maximum(moments.squares, 0.0)
        offsets = weight * mean.high**2
        if not options.fit_intercept:
            self.squares = self.squares + offsets
        self.varying = (self.squares > (4 * EPSILON) ** 2 * offsets + SMALLEST_SQUARE)[:-1]
        origin = mean if options.fit_intercept else Pair.of(np.zeros(rows.terms + 1))
        self.residuals = ResidualPass(rows, origin, self.squares / weight)
        self._origin = origin.high[:-1]
        self.scaling = self.varying / np.where(self.varying, self.squares[:-1] + options.ridge, 1)

    def curvature(self, direction: Floats) -> Floats:
        return self.options.ridge * direction - self.residuals(direction, target=0.0)[0]

    def steps(self, pull: Floats, aim: float) -> Iterator[Iterate]:
        """Preconditioned by the columns' lengths."""
        steps = conjugate_steps(self.curvature, pull, lambda gradient: gradient * self.scaling)
        for iterate in islice(steps, self.options.max_iterations + 1):
            yield iterate
            if iterate.gradient <= aim:
                return

    def relations(self) -> Relations | None:
        """Descend to the fitted values of random coefficients: what it misses is a null vector."""
        spread = np.sqrt(self.squares[:-1] / self.centre.weight)
        play = TOLERANCE * spread + 40 * EPSILON * np.abs(self._origin) + 1e-100
        draw = np.random.default_rng(0).normal(size=len(play))
        hidden = draw / play * self.varying
        last = deque(self.steps(self.curvature(hidden), 10 * _AIM), maxlen=1).pop()
        null = np.where(self.varying, hidden - last.point, draw / play)
        involved = np.abs(null * play) > _UNDETERMINED
        if last.gradient > _CONVERGED_GRADIENT or not involved.any():
            return None
        null *= involved
        # Room for the error that descent left, even if one training row holds it all.
        missed = self.residuals(null * self.varying, target=0.0)[1] ** 0.5
        return Relations(null, self._origin, float(np.abs(null) @ play) + 10 * missed)

    def theta(self, coefficients: Floats) -> Floats:
        free = self.options.fit_intercept
        return np.append(intercept_for(self.centre, coefficients) if free else 0.0, coefficients)


def descend_scaled(problem: RowProblem) -> Outcome:
    """Where columns are collinear it reaches one of the best answers, not the shortest."""
    options, residuals = problem.options, problem.residuals
    first_pull, start, _ = residuals(np.zeros(len(problem.varying)))
    history = History(len(first_pull)) if options.history else None
    aim = max(min(options.tolerance, _AIM), EPSILON)
    for step, iterate in enumerate(problem.steps(first_pull, aim)):
        if history is not None:
            loss = max(start - iterate.fall, 0.0) / (2 * problem.centre.weight)
            history.record(step, loss, None)
    # The recurrence drifts from the true gradient, so judge by a fresh one.
    pull, error, _ = residuals(iterate.point)
    pull -= options.ridge * iterate.point
    bound = _CONVERGED_GRADIENT**2 * (first_pull**2 @ problem.scaling)
    return Outcome(
        theta=Pair.of(problem.theta(iterate.point)),
        squared_error=error,
        method="preconditioned_conjugate_gradient",
        iterations=step,
        converged=bool(pull**2 @ problem.scaling <= bound + (100 * EPSILON) ** 2 * start),
        history=history,
    )
