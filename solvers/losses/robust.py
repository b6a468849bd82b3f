"""Huber's M-estimate, with the scale that its own residuals give.

For each scale, Newton's method finds the best line. The scale sought equals that line's median
absolute residual, in standard deviations: the fixed point of statsmodels' RLM.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from solvers.errors import InvalidDataError, SolverError
from solvers.linalg.arrays import EPSILON, Floats, dot
from solvers.linalg.threads import blas_threads
from solvers.losses.fit import Fitted, LossFit
from solvers.losses.huber import Huber
from solvers.losses.line import Line
from solvers.losses.loss import total
from solvers.losses.median import median_residual
from solvers.losses.newton import MAX_STEPS, Objective, minimize, not_converged, require_room
from solvers.losses.ridge import Ridge
from solvers.losses.rounding import check_rounding
from solvers.losses.sample import Sample, sampled, stride_for
from solvers.losses.scale_search import ScaleSearch
from solvers.rows.source import Block, MappedRows, Rows
from solvers.solution import Options
from solvers.summary.system import System

# The median of |z|, for a standard normal z.
_NORMAL_MEDIAN = 0.6744897501960817
_MANY_ROWS_TOLERANCE, _TOLERANCE, _SAMPLE_TOLERANCE = 1e-9, 1e-11, 1e-2
_FEW_ROWS, _REWEIGHTINGS = 1000, 50
# A scale that is this share of the target's spread is rounding.
_NO_SCALE = 1e-10


class ZeroScaleError(InvalidDataError):
    code = "zero_scale"

    def __str__(self) -> str:
        return (
            "At least half of the rows lie exactly on one line, so the median residual is 0 and "
            "loss=huber has no scale to judge outliers by. Use loss=squared, or loss=poisson if "
            "the target is a count that is mostly 0."
        )


@dataclass(frozen=True)
class _Guess:
    line: Line
    scale: float = 0.0
    curvature: System | None = None
    steps: int = 0


@np.errstate(all="ignore")
def fit_robust(rows: Rows, options: Options, *, sandwich: bool = False) -> LossFit:
    """The errors are Huber's first kind, H1. For a `sandwich`, the system is the curvature."""
    require_room(rows)
    stride = stride_for(rows)
    with blas_threads(1):
        sample = Sample.of(rows.reduce(partial(sampled, stride), operator.iadd), stride)
        # Residuals about a target near 1e9 would keep only seven digits.
        middle = float(np.median(sample.block.y)) * options.fit_intercept
        sample = replace(sample, block=_lowered(middle, sample.block))
        lowered = MappedRows(rows, partial(_lowered, middle))
        objective = Objective(lowered, Huber(1.0), options, Ridge.of(rows, options))
        plain = objective.system_of(objective.rows)
        tolerance = _MANY_ROWS_TOLERANCE if stride > 1 else _TOLERANCE
        guess = _start(objective, plain, sample, middle)
        found = _settle(objective, guess, sample, middle, tolerance)
        loss = Huber(found.scale)
        check_rounding(replace(objective, loss=loss), found.line, plain)
        sigma = _sigma(objective.rows, Fitted(loss, found.line), plain)
        system = plain
        if sandwich:
            strict = replace(objective, loss=Huber(found.scale, outlier_curvature=1e-10))
            system = strict.curvature(found.line)
    line = replace(found.line, level=found.line.level + middle)
    return LossFit(Fitted(loss, line), system, sigma, found.steps, middle + plain.target_origin)


def _lowered(middle: float, block: Block) -> Block:
    return replace(block, y=block.y - middle)


def _start(objective: Objective, plain: System, sample: Sample, middle: float) -> _Guess:
    """Least squares; or with many rows, their sample's estimate."""
    shift = sample.flat_line(0.0, plain.fit_intercept).shift
    guess = _Guess(_least_squares(objective, plain, shift))
    if objective.rows.count <= _FEW_ROWS:
        return _reweighted(objective, guess.line, sample)
    if not sample.is_worth_fitting:
        return guess
    try:
        small, whole = replace(objective, rows=sample.rows), replace(sample, stride=1)
        found = _settle(small, guess, whole, middle, _SAMPLE_TOLERANCE)
    except SolverError:
        return guess
    # Unless the terms foretell the outliers, this is far nearer than the sample's curvature.
    _, trusted = _clipped_totals(Fitted(Huber(found.scale), found.line), sample.block)
    curvature = objective.system(plain.summary.faded(trusted / sample.block.weight))
    return _Guess(found.line, found.scale, curvature)


def _least_squares(objective: Objective, system: System, shift: Floats) -> Line:
    theta = objective.ridge.added_to(system).solve()
    return Line(shift, theta[0] + shift @ theta[1:], theta[1:])


def _reweighted(objective: Objective, line: Line, sample: Sample) -> _Guess:
    """A few rows can have several fixed points. RLM's own steps lead to the one that it finds."""
    rows, scale = objective.rows, np.inf
    for _ in range(_REWEIGHTINGS):
        earlier, scale = scale, median_residual(rows, line, sample) / _NORMAL_MEDIAN
        if not scale > 0 or abs(scale / earlier - 1) < 1e-4:
            break
        trusted = rows.reweighted(partial(_trust, Huber(scale), line))
        line = _least_squares(objective, objective.system_of(trusted), line.shift)
    return _Guess(line)


def _trust(loss: Huber, line: Line, block: Block) -> Floats:
    return loss.trust(block.y - line.at(block))


def _settle(
    objective: Objective, guess: _Guess, sample: Sample, middle: float, tolerance: float
) -> _Guess:
    rows, line, curvature, steps = objective.rows, guess.line, guess.curvature, 0
    first = guess.scale or median_residual(rows, line, sample) / _NORMAL_MEDIAN
    search = ScaleSearch(first, tolerance)
    for _ in range(MAX_STEPS):
        spread = _spread(sample.block, line)
        rounding = EPSILON * (abs(middle) + 100 * spread)
        if not search.scale > rounding + _NO_SCALE * spread:
            raise ZeroScaleError
        current = replace(objective, loss=Huber(search.scale))
        rough = search.accuracy > tolerance
        found = minimize(
            current, line, search.accuracy, system=curvature, exact_curvature=False, rough=rough
        )
        line, curvature, steps = found.line, found.system, steps + found.steps
        gap = median_residual(rows, line, sample) / _NORMAL_MEDIAN - search.scale
        if search.is_done(gap, rounding):
            return _Guess(line, search.scale, curvature, steps)
        if steps >= objective.options.max_iterations:
            raise not_converged(objective.options.max_iterations)
        search.advance(gap)
    raise not_converged(None)


def _spread(block: Block, line: Line) -> float:
    """The size of the parts that a typical residual is the difference of."""
    few = block.take(slice(None, None, len(block) // _FEW_ROWS + 1))
    parts = np.concatenate([dot(abs(X), np.abs(line.slopes)) for _, X in line.pieces(few)])
    # If most targets are 0, the line may shrink towards them along with the scale.
    targets = np.abs(block.y[block.y != 0])
    return float(np.median(parts) + (np.median(targets) if len(targets) else 0.0))


def _sigma(rows: Rows, fitted: Fitted, plain: System) -> float:
    squares, trusted = rows.reduce(partial(_clipped_totals, fitted), operator.add)
    share, parameters = trusted / plain.summary.centre.weight, plain.rank + plain.fit_intercept
    correction = 1 + parameters / rows.count * (1 - share) / share
    return float(correction * np.sqrt(squares / (rows.count - parameters)) / share)


def _clipped_totals(fitted: Fitted, block: Block) -> Floats:
    eta = fitted.line.at(block)
    clipped = fitted.loss.terms(block.y, eta)[1]
    return np.array([total(block, clipped**2), total(block, clipped == block.y - eta)])
