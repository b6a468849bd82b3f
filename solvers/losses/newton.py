"""Newton's method for any convex loss.

It minimises deviance + ridge x ||b||². A step costs one pass for the gradient. The curvature is a
summary of reweighted rows, which costs several times as much, so it is kept for as long as the
steps shrink quickly. It stops when a step moves no row's linear predictor by more than a tolerance.
The deviance would be a poor guide: it barely changes while a rare level's coefficient runs away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from solvers.errors import NotConvergedError, TooMuchWorkError
from solvers.linalg.arrays import Floats, dot
from solvers.linalg.threads import reserve
from solvers.losses.line import Line
from solvers.losses.loss import Loss
from solvers.losses.sample import SAMPLE_CELLS
from solvers.rows.source import MAX_SUMMARY_TERMS, Block, MappedRows, Rows
from solvers.solution import Options
from solvers.summary.summarize import summarize, summary_fits
from solvers.summary.system import System

# Newton's method needs about ten. An outlier 1e30 times too large needs another seventy.
MAX_STEPS = 200
_MAX_HALVINGS = 80
# Old curvature is kept while each step gains under this share of what the last one did.
_QUICK = 0.02
# Steps this small that no longer shrink are rounding.
_ROUNDING_MOVE = 1e-5


@dataclass(frozen=True)
class Point:
    """What one pass finds out about a line."""

    # Half the deviance, give or take a constant.
    value: float
    # The weighted sum of the loss's residuals, and their products with the shifted terms.
    total: float
    products: Floats
    # The furthest that the step to here moved any row, in units of the loss's resolution.
    move: float

    def merge(self, other: "Point") -> "Point":
        return Point(
            self.value + other.value,
            self.total + other.total,
            self.products + other.products,
            max(self.move, other.move),
        )


@dataclass(frozen=True)
class Minimum:
    line: Line
    # Of the rows weighted by their curvature, without ridge.
    system: System
    steps: int


@dataclass(frozen=True)
class Objective:
    rows: Rows
    loss: Loss
    options: Options

    def at(self, line: Line, step: Line | None = None) -> Point:
        """With the penalty."""
        point = self.rows.reduce(partial(_point, self.loss, line, step), Point.merge)
        if not self.options.ridge:
            return point
        pull = self._pull(line.slopes)
        value = point.value + float(pull @ line.slopes) / 2
        return replace(point, value=value, products=point.products - pull)

    def _pull(self, slopes: Floats) -> Floats:
        """The gradient of half the penalty, which is on the caller's coefficients."""
        ridge, basis = self.options.ridge, self.options.basis
        if basis is None:
            return ridge * slopes
        metric = basis.matrix(len(slopes))[1:, 1:]
        return np.asarray(ridge * (metric @ slopes) @ metric)

    def curvature(self, line: Line) -> System:
        return self.system_of(MappedRows(self.rows, partial(_curved, self.loss, line)))

    def system_of(self, rows: Rows) -> System:
        return System.of(summarize(rows)[0], self.options.fit_intercept, self.options.basis)


def check_size(rows: Rows) -> None:
    if not summary_fits(rows.count, rows.terms):
        raise TooMuchWorkError(
            f"{rows.terms:,} terms are too many for a loss other than the squared error; the "
            f"limit is {MAX_SUMMARY_TERMS:,}. Use fewer terms."
        )


def require_room(rows: Rows) -> None:
    """For the sample and its copies, and for the curvature that is kept while the next is made."""
    check_size(rows)
    cells = 3 * min(rows.count * rows.terms, SAMPLE_CELLS)
    reserve.get()(8 * (cells + 4 * min(rows.count, rows.terms) * rows.terms), "Newton's method")


@np.errstate(all="ignore")
def _point(loss: Loss, line: Line, step: Line | None, block: Block) -> Point:
    value, total, products, move = 0.0, 0.0, np.zeros(len(line.slopes)), 0.0
    for span, X in line.pieces(block):
        eta = line.times(X)
        if block.offset is not None:
            eta += block.offset[span]
        if step is not None:
            move = max(move, float((np.abs(step.times(X)) / loss.resolution(eta)).max()))
        values, residuals = loss.terms(block.y[span], eta)
        if block.weights is not None:
            values, residuals = values * block.weights[span], residuals * block.weights[span]
        value, total = value + float(values.sum()), total + float(residuals.sum())
        products += dot(residuals, X)
    return Point(value, total, products, move)


@np.errstate(all="ignore")
def _curved(loss: Loss, line: Line, block: Block) -> Block:
    # The gradient is taken apart, so any target will do that no line fits.
    noise = np.resize([1.0, -1.0, -1.0, 0.5, 2.0], len(block))
    return replace(block.scaled(loss.curvature(block.y, line.at(block))), y=noise)


@np.errstate(all="ignore")
def minimize(
    objective: Objective,
    line: Line,
    tolerance: float,
    *,
    system: System | None = None,
    point: Point | None = None,
    exact_curvature: bool = True,
    watch: Callable[[int, Line, Line], None] = lambda *_: None,
) -> Minimum:
    """`system` is any curvature to start with, and `point` the objective at `line`, if known.

    With `exact_curvature` the last step takes it afresh, which makes it fit for standard errors.
    `watch` sees the number, end and direction of each long step, and may refuse to go on.
    """
    ridge, limit = objective.options.ridge, min(objective.options.max_iterations, MAX_STEPS)
    point = point or objective.at(line)
    penalized = system and system.with_ridge(ridge)
    last_gain = last_move = last_fresh_move = math.inf
    for count in range(1, limit + 1):
        fresh = True
        if penalized is not None:
            step, gain = _newton_step(penalized, line, point)
            ending = exact_curvature and last_move**2 * gain <= tolerance**2 * last_gain < math.inf
            fresh = ending or not gain <= _QUICK * last_gain
        if fresh:
            system = objective.curvature(line)
            penalized = system.with_ridge(ridge)
            step, gain = _newton_step(penalized, line, point)
        line, point, share = _search(objective, line, point, step, gain)
        last_gain, last_move = gain, point.move
        stalled = fresh and last_fresh_move / 2 < point.move <= _ROUNDING_MOVE
        if stalled or (point.move <= tolerance and (fresh or not exact_curvature)):
            assert system is not None
            return Minimum(line, system, count)
        if fresh:
            last_fresh_move = point.move
            watch(count, line, step) if point.move > 0.01 else None
        if share < 1:
            last_gain = 0.0
    raise not_converged(limit)


def _newton_step(system: System, line: Line, point: Point) -> tuple[Line, float]:
    """Also the rate at which the objective first falls along it."""
    centre, level, gap = system.summary.centre, 0.0, np.zeros(len(line.shift))
    if system.fit_intercept:
        mean = centre.mean[:-1]
        level, gap = point.total / centre.weight, mean.high - line.shift + mean.low
    slopes = system.newton_step(point.products - gap * point.total)
    if system.ridge and (tied := system.dependence):
        # Where the rows have no say, ridge alone decides.
        reduced = line.slopes[tied.independent] + tied.mixture @ line.slopes[tied.dependent]
        slopes = slopes + system.expand(reduced) - line.slopes
    step = Line(line.shift, level - float(gap @ slopes), slopes)
    return step, _descent(point, step)


def _descent(point: Point, step: Line) -> float:
    return point.total * step.level + float(point.products @ step.slopes)


def _search(
    objective: Objective, line: Line, start: Point, step: Line, gain: float
) -> tuple[Line, Point, float]:
    """Halve the step until the objective falls enough.

    Rounding can hide a rise, as it does beside one huge outlier. The slope there still shows it.
    """
    share, rounding = 1.0, 1e-10 * abs(start.value)
    for _ in range(_MAX_HALVINGS):
        end = line.plus(step, share)
        point = objective.at(end, step)
        falls = point.value <= start.value - 0.1 * share * gain + rounding
        negligible = point.move <= _ROUNDING_MOVE / 100 and math.isfinite(point.value)
        if negligible or (falls and _descent(point, step) >= -0.8 * abs(gain)):
            return end, point, share
        share /= 2
    raise not_converged(None)


def not_converged(steps: int | None) -> NotConvergedError:
    after = "" if steps is None else f" in {steps:,} step{'s' * (steps > 1)}"
    remedy = ", or raise max_iterations" if steps is not None and steps < MAX_STEPS else ""
    return NotConvergedError(
        f"Newton's method did not converge{after}, so nothing was fitted. Some terms may be "
        f"nearly collinear, or a few rows extreme. Add ridge{remedy}."
    )
