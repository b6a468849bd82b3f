"""The closed form: solve the summary's triangle, then refine if digits are at stake."""

import operator
from functools import partial, reduce

import numpy as np

from solvers.linalg.arrays import EPSILON, Floats, column_norms, densify
from solvers.linalg.compensated import Pair, SlicedMatrix
from solvers.problem import Outcome, Problem
from solvers.rows.source import SLICE_CELLS, Block, Rows
from solvers.summary.summarize import CHOLESKY_CONDITION, keeps_gram
from solvers.summary.system import System

# Below this size refinement takes about a millisecond, so every fit gets it.
_ALWAYS_REFINE_ROWS, _ALWAYS_REFINE_CELLS = 2000, 20_000
_MAX_STEPS = 8


def solve(problem: Problem) -> Outcome:
    """The shortest b, when the data leaves a choice. Each refinement costs a pass."""
    system, rows = problem.penalized, problem.rows
    assert system is not None
    theta = Pair.of(system.solve())
    error = system.summary.squared_error(theta.high[0], theta.high[1:])
    if rows is not None and _worth_refining(system, rows):
        theta, error = _refine(system, rows, theta, error)
    return Outcome(theta=theta, squared_error=error, method=problem.method)


def _worth_refining(system: System, rows: Rows) -> bool:
    if keeps_gram(rows, system.condition):
        return False
    return _is_small(rows) or system.summary.stiff or system.condition > CHOLESKY_CONDITION


def _is_small(rows: Rows) -> bool:
    return rows.count <= _ALWAYS_REFINE_ROWS and rows.count * rows.terms <= _ALWAYS_REFINE_CELLS


def _refine(system: System, rows: Rows, theta: Pair, error: float) -> tuple[Pair, float]:
    """Newton steps on gradients computed in double-double arithmetic. Returns θ and its SSE.

    Each step shrinks the error by about condition x epsilon, so the answer is that of the float64
    input, correctly rounded or nearly so.
    """
    summary = system.summary
    factor = summary.model_factor(system.fit_intercept)
    scale, mean = system.norms, summary.centre.mean
    previous, enough = np.inf, EPSILON * (1e-6 if _is_small(rows) else 10)
    for _ in range(_MAX_STEPS):
        totals = rows.reduce(partial(_exact_totals, theta), operator.add)
        total, gradient, level = totals[0], totals[1:-1], 0.0
        if system.fit_intercept:
            gradient -= total * mean.high[:-1] + total.high * mean.low[:-1]
            level = total.high / summary.centre.weight
        step = system.newton_step(gradient.high - _ridge_gradient(system, theta.high[1:]))
        moved = factor[:, :-1] @ step
        if not moved @ moved < previous:
            break
        previous = float(moved @ moved)
        shift = level - mean.high[:-1] @ step if system.fit_intercept else 0.0
        theta += np.append(shift, step)
        error = totals.high[-1] - level * total.high - 2 * step @ gradient.high + previous
        # A bound on the error still in the scaled coefficients.
        left = previous**0.5 * system.condition**2 * EPSILON
        if left <= enough * np.linalg.norm(theta.high[1:] * scale):
            break
    if not system.ridge and system.dependence is None:
        # What is left of a parameter that is exactly zero is this arithmetic's own rounding.
        offsets = summary.centre.weight**0.5 * np.append(1.0, mean.high[:-1])
        sizes = np.abs(theta.high) * np.hypot(
            offsets, np.append(0.0, column_norms(summary.factor)[:-1])
        )
        real = sizes > 1e-28 * sizes.max()
        theta = Pair(theta.high * real, theta.low * real)
    exact = error <= (1e-3 * EPSILON) ** 2 * (factor[:, -1] @ factor[:, -1])
    return theta, 0.0 if exact else float(error)


def _ridge_gradient(system: System, coefficients: Floats) -> Floats:
    if system.metric is None:
        return system.ridge * coefficients
    return np.asarray(system.ridge * (system.metric @ coefficients) @ system.metric)


def _exact_totals(theta: Pair, block: Block) -> Pair:
    """[1 X]ᵀWr, followed by rᵀWr."""
    rows = max(16, min(8192, 4 * SLICE_CELLS // block.X.shape[1]))
    return reduce(operator.add, (_slice_totals(theta, piece) for piece in block.slices(rows)))


def _slice_totals(theta: Pair, block: Block) -> Pair:
    columns = np.ones((block.X.shape[1] + 1, len(block)))
    columns[1:] = densify(block.X).T
    design = SlicedMatrix(columns)
    residuals = -design.transposed_times(theta) + block.y
    weighted = residuals if block.weights is None else residuals * block.weights
    gradient = design.times(weighted)
    return Pair(
        np.append(gradient.high, weighted.high @ residuals.high), np.append(gradient.low, 0.0)
    )
