"""Self-tuned descent on the summary: the steps it would take on the rows, at terms² each."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from solvers import triangular
from solvers.arrays import EPSILON, Floats, column_norms
from solvers.compensated import Pair
from solvers.conjugate import Iterate, conjugate_steps
from solvers.solution import History, Options, Outcome
from solvers.system import System

AGREEMENT = 1e-8
_RESTARTS, _STEPS_IN_A_RUN = 2, 30


def descend_on_summary(system: System, exact: Floats, options: Options) -> Outcome:
    """Conjugate descent on centred, scaled columns.

    A small gradient proves little: on NIST's Filip a 1e-10 gradient leaves coefficients 107%
    wrong. So `converged` means that θ is within 1e-8 of `exact`, the closed form's.
    """
    summary = system.summary
    start = system.null_error
    scale = np.append(0.0, column_norms(summary.model_factor(system.fit_intercept))[:-1])
    rounding = 100 * EPSILON * start**0.5

    def within(theta: Floats, share: float) -> bool:
        gap = theta - exact
        return bool(
            np.linalg.norm(gap * scale) <= share * np.linalg.norm(exact * scale) + rounding
            and (np.abs(gap) * (np.abs(gap * scale) > rounding)).max() <= share * abs(exact).max()
        )

    history = History(summary.terms) if options.history else None
    for step, iterate in enumerate(islice(_restarted_steps(system), options.max_iterations + 1)):
        if history is not None:
            loss = max(start - iterate.fall, 0.0) / (2 * summary.centre.weight)
            history.record(step, loss, system.theta(iterate.point))
        # Steps are cheap here, so a few more buy the closed form's own accuracy.
        if iterate.gradient < options.tolerance and within(system.theta(iterate.point), 1e-13):
            break
    theta = system.theta(iterate.point)
    return Outcome(
        theta=Pair.of(theta),
        squared_error=summary.squared_error(theta[0], theta[1:]),
        method="conjugate_gradient",
        iterations=step,
        converged=within(theta, AGREEMENT),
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
    for precondition in runs:
        base = reached
        pull = (system.target - triangle @ base.point) @ triangle
        steps = conjugate_steps(lambda v: (triangle @ v) @ triangle, pull, precondition)
        for point, gradient, fall in islice(steps, 1, _STEPS_IN_A_RUN + 1):
            reached = Iterate(base.point + point, base.gradient * gradient, base.fall + fall)
            yield reached
            if gradient < EPSILON:
                break
