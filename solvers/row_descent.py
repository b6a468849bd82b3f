"""Self-tuned descent over the rows, for data too wide to summarise cheaply.

It needs only Xv and Xᵀr, so sparse rows stay sparse.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from solvers import triangular
from solvers.arrays import EPSILON, Floats
from solvers.compensated import Pair
from solvers.conjugate import conjugate_steps
from solvers.lanes import blas_threads, factoring_threads
from solvers.moments import Moments, block_moments
from solvers.residuals import ResidualPass
from solvers.rows import Rows
from solvers.solution import History, Options, Outcome
from solvers.summarize import SMALLEST_SQUARE, check_range
from solvers.summary import intercept_for

# Past this, a float32 Gram matrix cannot tell a weak direction from a missing one.
_SINGLE_PRECISION_CONDITION = 300.0
# Where descent stops. Column lengths say nothing of weak directions, so it must go on to rounding.
_SCALED_GRADIENT, _PRECONDITIONED_GRADIENT = 1e-14, 1e-11
_CONVERGED_GRADIENT = 1e-9
# Each block's Gram matrix is mirrored, centred and merged, which is slow at thousands of terms.
_SKETCH_CELLS = 1 << 25


class RowProblem:
    """The model's view of the rows: centred if it has an intercept, and never copied."""

    def __init__(self, rows: Rows, moments: Moments, options: Options) -> None:
        self.centre, self.options = moments.centre, options
        mean, weight = self.centre.mean, self.centre.weight
        self.squares = np.maximum(moments.squares.astype(np.float64), 0.0)
        offsets = weight * mean.high**2
        if not options.fit_intercept:
            self.squares = self.squares + offsets
        self.varying = (self.squares > (4 * EPSILON) ** 2 * offsets + SMALLEST_SQUARE)[:-1]
        origin = mean if options.fit_intercept else Pair.of(np.zeros(rows.terms + 1))
        self.residuals = ResidualPass(rows, origin, self.squares / weight)

    @staticmethod
    def by_column(rows: Rows, options: Options) -> "RowProblem":
        moments = rows.reduce_products(partial(block_moments, diagonal=True), Moments.merge)
        check_range(rows, moments.centre, moments.squares)
        return RowProblem(rows, moments, options)

    def theta(self, coefficients: Floats) -> Floats:
        free = self.options.fit_intercept
        return np.append(intercept_for(self.centre, coefficients) if free else 0.0, coefficients)


def descend_scaled(rows: Rows, options: Options) -> tuple[Outcome, RowProblem]:
    """Precondition by column lengths. Collinearity goes unseen, so only fitted values are sure."""
    problem = RowProblem.by_column(rows, options)
    inverse = problem.varying / np.where(problem.varying, problem.squares[:-1] + options.ridge, 1)
    return _descend(problem, lambda gradient: gradient * inverse, _SCALED_GRADIENT), problem


def descend_preconditioned(rows: Rows, options: Options) -> tuple[Outcome, RowProblem] | None:
    """Precondition by a float32 Gram matrix: half the cost, and a few steps finish the job.

    Returns None when that matrix is too ill-conditioned to show that the answer is unique.
    """
    single = partial(block_moments, dtype=np.float32)
    sketch = rows.in_blocks_of(_SKETCH_CELLS).reduce_products(single, Moments.merge)
    if not (sketch.squares[:-1].min() > 1e-25 and sketch.squares.max() < 1e30):
        return None
    gram = sketch.scatter[:-1, :-1].copy()
    if not options.fit_intercept:
        offset = (sketch.centre.weight**0.5 * sketch.centre.mean.high[:-1]).astype(np.float32)
        gram += np.outer(offset, offset)
    gram[np.diag_indices_from(gram)] += min(options.ridge, 1e30)
    with blas_threads(factoring_threads(rows.terms)):
        triangle = triangular.cholesky(gram)
    if triangle is None or not triangular.condition(triangle) < _SINGLE_PRECISION_CONDITION:
        return None

    def precondition(gradient: Floats) -> Floats:
        size = np.abs(gradient).max() or 1.0
        step = triangular.solve_normal(triangle, (gradient / size).astype(np.float32))
        return step.astype(np.float64) * size

    problem = RowProblem.by_column(rows, options)  # The means must be right to float64.
    return _descend(problem, precondition, _PRECONDITIONED_GRADIENT), problem


def _descend(problem: RowProblem, precondition: Callable[[Floats], Floats], aim: float) -> Outcome:
    options, residuals = problem.options, problem.residuals
    first_pull, start, _ = residuals(np.zeros(len(problem.varying)))
    steps = conjugate_steps(
        lambda v: options.ridge * v - residuals(v, target=0.0)[0], first_pull, precondition
    )
    history = History(len(first_pull)) if options.history else None
    for step, iterate in enumerate(islice(steps, options.max_iterations + 1)):
        if history is not None:
            loss = max(start - iterate.fall, 0.0) / (2 * problem.centre.weight)
            history.record(step, loss, None)
        if iterate.gradient <= max(min(options.tolerance, aim), EPSILON):
            break
    # The recurrence drifts from the true gradient, so judge by a fresh one.
    pull, error, _ = residuals(iterate.point)
    pull -= options.ridge * iterate.point
    bound = _CONVERGED_GRADIENT**2 * (first_pull @ precondition(first_pull))
    return Outcome(
        theta=Pair.of(problem.theta(iterate.point)),
        squared_error=error,
        method="preconditioned_conjugate_gradient",
        iterations=step,
        converged=bool(pull @ precondition(pull) <= bound + (100 * EPSILON) ** 2 * start),
        history=history,
    )
