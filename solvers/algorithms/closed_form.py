"""The closed form: solve the summary's triangle, then refine if digits are at stake."""

import math
import operator
from functools import partial, reduce

import numpy as np

from solvers.linalg.arrays import EPSILON, Floats, densify
from solvers.linalg.compensated import Pair, SlicedMatrix
from solvers.problem import Outcome, Problem
from solvers.rows.source import SLICE_CELLS, Block, Rows
from solvers.summary.summarize import CHOLESKY_CONDITION, keeps_gram
from solvers.summary.system import System

# Below this size refinement takes a fraction of a millisecond, so every fit gets it.
_ALWAYS_REFINE_ROWS, _ALWAYS_REFINE_CELLS = 2000, 20_000
_MAX_STEPS = 8


def solve(problem: Problem) -> Outcome:
    """The shortest b, when the data leaves a choice. Each refinement costs a pass."""
    system, rows = problem.penalized, problem.rows
    assert system is not None
    theta = Pair.of(system.solve())
    error = None
    if rows is not None and _worth_refining(system, rows):
        theta, error = _refine(system, rows, theta)
    if error is None:
        error = system.summary.squared_error(theta.high[0], theta.high[1:])
    return Outcome(theta=theta, squared_error=error, method=problem.method)


def _worth_refining(system: System, rows: Rows) -> bool:
    if keeps_gram(rows, system.condition):
        return False
    return _is_small(rows) or system.summary.stiff or system.condition > CHOLESKY_CONDITION


def _is_small(rows: Rows) -> bool:
    return rows.count <= _ALWAYS_REFINE_ROWS and rows.count * rows.terms <= _ALWAYS_REFINE_CELLS


def _refine(system: System, rows: Rows, theta: Pair) -> tuple[Pair, float | None]:
    """Newton steps on gradients computed in double-double arithmetic. Returns θ and its SSE.

    Each step shrinks the error by about condition x epsilon, so the answer is that of the float64
    input, correctly rounded or nearly so. Well-conditioned terms need one step.
    """
    centre = system.summary.centre
    factor, mean = system.summary.model_factor(system.fit_intercept), centre.mean[:-1]
    error, previous, enough = None, math.inf, EPSILON * (1e-6 if _is_small(rows) else 10)
    for _ in range(_MAX_STEPS):
        totals = rows.reduce(partial(_exact_totals, theta), operator.add)
        total, gradient, level = float(totals.high[0]), totals.high[1:-1], 0.0
        if system.fit_intercept:
            gradient = totals[1:-1].minus(mean * total) - totals.low[0] * mean.high
            level = total / centre.weight
        penalty = system.ridge and _ridge_gradient(system, theta.high[1:])
        step = system.newton_step(gradient - penalty)
        change = factor[:, :-1].dot(step)
        moved = float(change.dot(change))
        if not moved < previous:
            break
        shift = level - mean.high.dot(step) if system.fit_intercept else 0.0
        theta += np.concatenate(([shift], step))
        error = float(totals.high[-1] - level * total - 2 * step.dot(gradient) + moved)
        previous = moved
        # A bound on the error still in the scaled coefficients.
        left, scaled = moved**0.5 * system.condition**2 * EPSILON, theta.high[1:] * system.norms
        if left <= enough * scaled.dot(scaled) ** 0.5:
            break
    if not system.ridge and system.dependence is None:
        # What is left of a parameter that is exactly zero is this arithmetic's own rounding.
        sizes = np.abs(theta.high) * np.concatenate(([centre.weight**0.5], system.raw_norms))
        rounding = sizes < 1e-28 * sizes[sizes.argmax()]
        theta.high[rounding] = theta.low[rounding] = 0.0
    exact = error is not None and error <= (1e-3 * EPSILON) ** 2 * system.null_error
    return theta, 0.0 if exact else error


def _ridge_gradient(system: System, coefficients: Floats) -> Floats:
    if system.metric is None:
        return system.ridge * coefficients
    return np.asarray(system.ridge * (system.metric @ coefficients) @ system.metric)


def _exact_totals(theta: Pair, block: Block) -> Pair:
    """[1 X]ᵀWr, followed by rᵀWr."""
    rows = max(16, min(8192, 4 * SLICE_CELLS // max(block.X.shape[1], 1)))
    return reduce(operator.add, (_slice_totals(theta, piece) for piece in block.slices(rows)))


def _slice_totals(theta: Pair, block: Block) -> Pair:
    columns = np.empty((block.X.shape[1] + 2, len(block)))
    columns[0], columns[1:-1], columns[-1] = 1.0, densify(block.X).T, block.y
    table = SlicedMatrix(columns)
    line = Pair(np.concatenate((-theta.high, [1.0])), np.concatenate((-theta.low, [0.0])))
    residuals = table.transposed_times(line)
    weighted = residuals if block.weights is None else residuals * block.weights
    totals = table.times(weighted)
    totals.high[-1], totals.low[-1] = weighted.high.dot(residuals.high), 0.0
    return totals
