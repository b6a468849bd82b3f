"""Self-tuned descent over the rows, for data too wide to summarise cheaply.

It needs only Xv and Xᵀr, so sparse rows stay sparse.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from solvers.linalg.arrays import EPSILON, Floats
from solvers.linalg.compensated import Pair
from solvers.linalg.conjugate import Iterate, conjugate_steps
from solvers.problem import Outcome, Problem
from solvers.solution import History
from solvers.summary.relations import Relations
from solvers.summary.residuals import ResidualPass
from solvers.summary.summarize import SMALLEST_SQUARE
from solvers.summary.summary import intercept_for

# Where descent stops. Column lengths say nothing of weak directions, so it must go on to rounding.
_AIM, _CONVERGED_GRADIENT = 1e-14, 1e-9
# A random scaled coefficient that descent misses by this much is not determined by the rows.
_UNDETERMINED = 1e-6


def solve(problem: Problem) -> Outcome:
    """Where columns are collinear it reaches one of the best answers, not the shortest."""
    options, descent = problem.options, _Descent(problem)
    first, start, _ = descent.residuals(np.zeros(len(descent.varying)))
    history = History(len(first)) if options.history else None
    aim = max(min(options.tolerance, _AIM), EPSILON)
    for step, iterate in enumerate(descent.steps(first, aim)):
        if history is not None:
            loss = max(start - iterate.decrease, 0.0) / (2 * problem.centre.weight)
            history.record(step, loss, None)
    # The recurrence drifts from the true gradient, so judge by a fresh one.
    last, error, _ = descent.residuals(iterate.point)
    last -= options.ridge * iterate.point
    bound = _CONVERGED_GRADIENT**2 * (first**2 @ descent.scaling) + (100 * EPSILON) ** 2 * start
    converged = bool(last**2 @ descent.scaling <= bound)
    intercept = intercept_for(problem.centre, iterate.point) if options.fit_intercept else 0.0
    return Outcome(
        theta=Pair.of(np.append(intercept, iterate.point)),
        squared_error=error,
        method="preconditioned_conjugate_gradient",
        iterations=step,
        converged=converged,
        history=history,
        relations=descent.relations() if converged and not options.ridge else None,
    )


# How closely descent finds what ties the columns together.
_RELATION_ERROR = 1e-8


class _Descent:
    """The model's view of the rows: centred if it has an intercept, and never copied."""

    def __init__(self, problem: Problem) -> None:
        rows, options = problem.rows, problem.options
        assert rows is not None
        assert problem.squares is not None
        self.centre, self.squares, self.options = problem.centre, problem.squares, options
        mean, weight = self.centre.mean, self.centre.weight
        offsets = weight * mean.high**2
        self.varying = (self.squares > (4 * EPSILON) ** 2 * offsets + SMALLEST_SQUARE)[:-1]
        origin = mean if options.fit_intercept else Pair.of(np.zeros(rows.terms + 1))
        self.residuals = ResidualPass(rows, origin, self.squares / weight)
        self._origin = origin.high[:-1]
        self.scaling = self.varying / np.where(self.varying, self.squares[:-1] + options.ridge, 1)

    def curvature(self, direction: Floats) -> Floats:
        return self.options.ridge * direction - self.residuals(direction, target=0.0)[0]

    def steps(self, downhill: Floats, aim: float) -> Iterator[Iterate]:
        """Preconditioned by the columns' lengths."""
        steps = conjugate_steps(self.curvature, downhill, lambda gradient: gradient * self.scaling)
        for iterate in islice(steps, self.options.max_iterations + 1):
            yield iterate
            if iterate.gradient <= aim:
                return

    def relations(self) -> Relations | None:
        """Descend to the fitted values of random coefficients: what it misses is a null vector."""
        spread = np.sqrt(self.squares[:-1] / self.centre.weight)
        leeway = _RELATION_ERROR * spread + 40 * EPSILON * np.abs(self._origin) + 1e-100
        draw = np.random.default_rng(0).normal(size=len(leeway))
        hidden = draw / leeway * self.varying
        last = deque(self.steps(self.curvature(hidden), 10 * _AIM), maxlen=1).pop()
        null = np.where(self.varying, hidden - last.point, draw / leeway)
        involved = np.abs(null * leeway) > _UNDETERMINED
        if last.gradient > _CONVERGED_GRADIENT or not involved.any():
            return None
        null *= involved
        # Room for the error that descent left, even if one training row holds it all.
        missed = self.residuals(null * self.varying, target=0.0)[1] ** 0.5
        return Relations(null, self._origin, float(np.abs(null) @ leeway) + 10 * missed)
