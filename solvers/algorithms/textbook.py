"""Textbook descent: a fixed step, from zero, on the raw terms, with loss SSE / 2n."""

import math
from collections.abc import Callable
from decimal import ROUND_FLOOR, Context

import numpy as np

from solvers.errors import DivergedError
from solvers.linalg.arrays import Floats
from solvers.linalg.compensated import Pair
from solvers.linalg.spectrum import largest_eigenvalue
from solvers.linalg.threads import checkpoint
from solvers.problem import Outcome, Problem
from solvers.rows.source import Rows
from solvers.solution import History, Options
from solvers.summary.residuals import ResidualPass
from solvers.summary.summary import Summary

# θ -> ([1 X]ᵀWr, rᵀWr), where r = y - [1 X] θ.
Gradient = Callable[[Floats], tuple[Floats, float]]

DEFAULT_RATE = 0.01


def solve(problem: Problem, gradient: Gradient | None = None) -> Outcome:
    """Step until the gradient is `tolerance` times its first length, or the steps run out.

    `gradient` replaces the vectorised one in the steps.
    """
    options, system, rows = problem.options, problem.penalized, problem.rows
    assert rows is not None
    terms, weight = rows.terms, problem.centre.weight
    rate = options.learning_rate or DEFAULT_RATE
    # Which parameters move, and the ridge on each.
    free, ridge = np.ones(terms + 1), np.full(terms + 1, options.ridge)
    free[0], ridge[0] = options.fit_intercept, 0.0
    vectorised = _rows_gradient(rows) if system is None else _summary_gradient(system.summary)
    _check_stable(vectorised, free, ridge, weight, rate)
    if system is not None:
        free[1 + system.spanned] = 0.0

    gradient, check = gradient or vectorised, checkpoint.get()
    history = History(terms) if options.history else None
    theta, first = np.zeros(terms + 1), 0.0
    for step in range(options.max_iterations + 1):
        check()
        downhill, error = gradient(theta)
        downhill = free * downhill - ridge * theta
        size = math.hypot(*downhill) if terms < 20 else float(np.linalg.norm(downhill))
        first = first or size
        if history is not None:
            history.record(step, (error + float(ridge @ theta**2)) / (2 * weight), theta)
        flat = options.tolerance and size <= options.tolerance * first
        if flat or step == options.max_iterations:
            break
        theta = theta + rate / weight * downhill

    # With no tolerance to meet, the default one says whether the steps were enough.
    converged = size <= (options.tolerance or Options.tolerance) * first
    if system is not None:
        # On raw terms far from zero the gradient can vanish long before the answer is near.
        allowed = 1e-8 * problem.null_error + 1e-16 * weight * problem.centre.mean.high[-1] ** 2
        excess = error + (ridge * theta) @ theta - system.floor
        converged = converged and not excess > allowed
    return Outcome(
        theta=Pair.of(theta),
        squared_error=error,
        method="textbook",
        iterations=step,
        converged=converged,
        history=history,
    )


def _summary_gradient(summary: Summary) -> Gradient:
    """The gradient over all the rows, from their factor: terms² a step, however many rows."""
    factor = summary.factor_with_ones()
    design, target = np.ascontiguousarray(factor[:, :-1]), factor[:, -1].copy()

    def gradient(theta: Floats) -> tuple[Floats, float]:
        residuals = target - design.dot(theta)
        return residuals.dot(design), float(residuals.dot(residuals))

    return gradient


def _rows_gradient(rows: Rows) -> Gradient:
    zeros = np.zeros(rows.terms + 1)
    residuals = ResidualPass(rows, Pair.of(zeros), zeros)

    def gradient(theta: Floats) -> tuple[Floats, float]:
        downhill, error, total = residuals(theta[1:], level=theta[0])
        return np.append(total, downhill), error

    return gradient


def _check_stable(
    gradient: Gradient, free: Floats, ridge: Floats, weight: float, rate: float
) -> None:
    """Refuse a rate above 2 / (the loss's largest curvature), at which errors grow each step."""
    at_zero = gradient(np.zeros_like(free))[0]
    # A long probe, so that the target's own part does not round the difference away.
    reach = 1.0 + float(np.abs(at_zero).max()) / weight

    def curvature(v: Floats) -> Floats:
        return (free * (at_zero - gradient(v * free * reach)[0]) / reach + ridge * v) / weight

    with np.errstate(all="ignore"):
        largest = largest_eigenvalue(curvature, len(free), 1e-6)
    if rate * largest >= 2:
        stable = Context(3, ROUND_FLOOR).create_decimal(2 / largest * (1 - 1e-9))
        raise DivergedError(
            f"Gradient descent diverges with learning_rate={rate:g}. The largest stable rate on "
            f"this data is {float(stable):g}. Use a smaller one, or leave learning_rate out with "
            "solver=gradient_descent, which picks its own steps."
        )
