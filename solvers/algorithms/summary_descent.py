"""Self-tuned descent on the summary: the steps it would take on the rows, at terms² each."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, column_norms
from solvers.linalg.compensated import Pair
from solvers.linalg.conjugate import Iterate, conjugate_steps
from solvers.problem import Outcome, Problem
from solvers.solution import History
from solvers.summary.system import System

_ACCURACY = 1e-8
_RESTARTS, _STEPS_IN_A_RUN = 2, 30
# With more terms the triangle outgrows the cache, and thirty steps would show in a fit's time.
_CACHED_TERMS, _STEPS_IN_A_WIDE_RUN = 1000, 3


def solve(problem: Problem) -> Outcome:
    """Conjugate descent on centred, scaled columns.

    A small gradient proves little: on NIST's Filip a 1e-10 gradient leaves coefficients 107%
    wrong. But the system is square, so the error of the scaled coefficients is at most its
    condition times its residual. `converged` means that this, with the rounding that is already
    in the summary, is within 1e-8 of their length.
    """
    system, options = problem.penalized, problem.options
    assert system is not None
    summary, start, condition = system.summary, system.null_error, system.condition
    scale = column_norms(system.triangle)

    def measured(point: Floats) -> tuple[float, float]:
        """The residual's length and the scaled coefficients'."""
        residual = system.target - system.triangle @ point
        return float(np.linalg.norm(residual)), float(np.linalg.norm(point * scale))

    history = History(summary.terms) if options.history else None
    for step, iterate in enumerate(islice(_restarted_steps(system), options.max_iterations + 1)):
        if history is not None:
            loss = max(start - iterate.decrease, 0.0) / (2 * summary.centre.weight)
            history.record(step, loss, system.theta(iterate.point))
        # Steps are cheap here, so they go on until only rounding is left.
        if iterate.gradient < options.tolerance:
            residual, length = measured(iterate.point)
            if residual <= max(1e-13 / condition, 4 * EPSILON) * length:
                break
    residual, length = measured(iterate.point)
    # Rounding the rows moves the answer twice: directly, and through the noise in the target.
    noise = (system.floor * system.rank / summary.centre.rows) ** 0.5
    bound = condition * (residual + EPSILON * (length + condition * noise))
    theta = system.theta(iterate.point)
    return Outcome(
        theta=Pair.of(theta),
        squared_error=summary.squared_error(theta[0], theta[1:]),
        method="conjugate_gradient",
        iterations=step,
        converged=bound <= _ACCURACY * length + 100 * EPSILON * start**0.5,
        history=history,
    )


def _restarted_steps(system: System) -> Iterator[Iterate]:
    """Restarting from fresh residuals wins back what the recurrence loses to rounding.

    Scaled steps crawl on strongly correlated terms, so restarts take the summary's own triangle
    as their preconditioner.
    """
    triangle = system.triangle
    squares = column_norms(triangle) ** 2
    reached = Iterate(np.zeros(system.rank), 1.0, 0.0)
    yield reached
    runs: list[Callable[[Floats], Floats]] = [lambda gradient: gradient / squares]
    runs += [partial(triangular.solve_normal, triangle)] * _RESTARTS
    most = _STEPS_IN_A_RUN if system.rank <= _CACHED_TERMS else _STEPS_IN_A_WIDE_RUN
    for precondition in runs:
        base = reached
        downhill = (system.target - triangle @ base.point) @ triangle
        steps = conjugate_steps(lambda v: (triangle @ v) @ triangle, downhill, precondition)
        for point, gradient, decrease in islice(steps, 1, most + 1):
            reached = Iterate(
                base.point + point, base.gradient * gradient, base.decrease + decrease
            )
            yield reached
            if gradient < EPSILON:
                break
