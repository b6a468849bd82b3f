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
from typing import TypeAlias

import numpy as np

from solvers.errors import NotConvergedError, TooMuchWorkError
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import reserve
from solvers.losses.curvature import weighted_summary
from solvers.losses.line import Line, column_sums
from solvers.losses.loss import Loss, weighted
from solvers.losses.ridge import Ridge
from solvers.losses.sample import SAMPLE_CELLS
from solvers.rows.source import MAX_SUMMARY_TERMS, Block, Rows
from solvers.solution import Options
from solvers.summary.summarize import summarize, summary_fits
from solvers.summary.summary import Summary
from solvers.summary.system import System

# Newton's method needs about ten. An outlier 1e30 times too large needs another seventy.
MAX_STEPS = 200
_MAX_HALVINGS = 80
# Old curvature is kept while each step gains under this share of what the last one did.
_QUICK = 0.02
# A step that had to be cut to this share is followed by a cautious one.
_OVERSHOT = 0.1
# Steps this small that no longer shrink are rounding.
ROUNDING_MOVE = 1e-5


@dataclass(frozen=True)
class Point:
    """What one pass finds out about a line."""

    # Half the deviance, give or take a constant.
    value: float
    # The weighted sum of the loss's residuals, and their products with the shifted terms.
    total: float
    products: Floats
    # The share of the step to here that would have been safe for every row.
    safe_share: float

    def merge(self, other: "Point") -> "Point":
        products, share = self.products + other.products, min(self.safe_share, other.safe_share)
        return Point(self.value + other.value, self.total + other.total, products, share)

    def less(self, other: "Point", share: float = 1.0) -> "Point":
        """With a share of the other's gradient taken from its own."""
        total, products = self.total - share * other.total, self.products - share * other.products
        return replace(self, total=total, products=products)


# A step, and how much of the gradient it took away.
_Secant: TypeAlias = tuple[Line, Point]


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
    ridge: Ridge

    def at(self, line: Line, origin: Line | None = None) -> Point:
        """With the penalty. `origin` is where any step to `line` began."""
        point = self.rows.reduce(partial(_point, self.loss, line, origin), Point.merge)
        if not self.ridge.strength:
            return point
        penalty, pull = self.ridge.halved(line.slopes)
        return replace(point, value=point.value + penalty, products=point.products - pull)

    def move(self, line: Line, step: Line, tolerance: float) -> float:
        """The furthest that the step takes any row, in units of the loss's resolution."""
        return self.rows.reduce(partial(_move, self.loss, line, step, tolerance), max)

    def curvature(self, line: Line, earlier: System | None = None) -> System:
        weigh = partial(_curvatures, self.loss)
        return self.system(weighted_summary(self.rows, weigh, line, earlier))

    def system_of(self, rows: Rows) -> System:
        return self.system(summarize(rows)[0])

    def system(self, summary: Summary) -> System:
        return System.of(summary, self.options.fit_intercept, self.options.basis)


def _curvatures(loss: Loss, y: Floats, eta: Floats, weights: Floats | float) -> Floats:
    return loss.curvature(y, eta) * weights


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
def _point(loss: Loss, line: Line, origin: Line | None, block: Block) -> Point:
    value, total, products, share = 0.0, 0.0, np.zeros(len(line.slopes)), 1.0
    for span, X, eta in line.along(block):
        values, residuals = (weighted(block, each, span) for each in loss.terms(block.y[span], eta))
        value, total = value + float(values.sum()), total + float(residuals.sum())
        products += column_sums(residuals, X)
        if origin and loss.safe_move < math.inf and max(eta.max(), -eta.min()) > 2 * loss.safe_move:
            start = origin.of_piece(block, span, X)
            share = min(share, _safe_share(loss, start, eta - start, residuals))
    return Point(value, total, products, share)


def _safe_share(loss: Loss, start: Floats, moves: Floats, residuals: Floats) -> float:
    """Gains elsewhere can hide a rare level's leap to where it has no curvature to come back by."""
    excess = -np.sign(residuals) * moves / (loss.safe_move + np.abs(start) / 2)
    return 1 / max(1.0, float(excess.max()))


@np.errstate(all="ignore")
def _move(loss: Loss, line: Line, step: Line, tolerance: float, block: Block) -> float:
    furthest = 0.0
    for span, X in line.pieces(block):
        moves = np.abs(step.times(X))
        if not (most := float(moves.max()) / loss.unit) <= tolerance:
            most = float((moves / loss.resolution(line.of_piece(block, span, X))).max())
        furthest = max(furthest, math.inf if math.isnan(most) else most)
    return furthest


@np.errstate(all="ignore")
def minimize(
    objective: Objective,
    line: Line,
    tolerance: float,
    *,
    system: System | None = None,
    point: Point | None = None,
    exact_curvature: bool = True,
    rough: bool = False,
    watch: Callable[[int, Line, Line], None] = lambda *_: None,
) -> Minimum:
    """`system` is any curvature to start with, and `point` the objective at `line`, if known.

    With `exact_curvature` the last step takes it afresh, which makes it fit for standard errors.
    Without it, `system` must have the rank of the rows.
    A `rough` search saves a pass by holding only the typical row to the tolerance.
    `watch` sees the number, end and direction of each long step, and may refuse to go on.
    """
    ridge, limit = objective.ridge, min(objective.options.max_iterations, MAX_STEPS)
    point = point or objective.at(line)
    penalized = system and ridge.added_to(system)
    last_gain, last_move, share = math.inf, math.inf, 1.0
    secants: list[_Secant] = []
    for count in range(1, limit + 1):
        fresh = True
        if penalized is not None:
            step, gain = _corrected_step(penalized, line, point, secants)
            ending = exact_curvature and _likely_move(objective, penalized, gain) <= tolerance
            fresh = ending or not gain <= _QUICK * last_gain
        if fresh:
            loss = objective.loss if share > _OVERSHOT else objective.loss.cautious
            system = replace(objective, loss=loss).curvature(line, system)
            penalized, secants = ridge.added_to(system), []
            step, gain = newton_step(penalized, line, point)
        assert system is not None
        move, likely = math.inf, _likely_move(objective, system, gain)
        if rough and likely <= tolerance:
            move = likely
        elif likely <= max(tolerance, fresh * ROUNDING_MOVE * 10):
            move = objective.move(line, step, tolerance)
        if move <= tolerance or (fresh and last_move / 2 < move <= ROUNDING_MOVE):
            return Minimum(line.plus(step), system, count)
        before = point
        line, point, share = _search(objective, line, point, step, gain)
        # Only where an exact step comes last, to check what the corrected ones found.
        if exact_curvature and share == 1 and system.dependence is None:
            change = before.less(point)
            secants += [(step, change)] * (_descent(change, step) > 0)
        last_gain = gain if share == 1 else 0.0
        if fresh:
            last_move = move
            if move > 0.01:
                watch(count, line, step)
    raise not_converged(limit)


def _likely_move(objective: Objective, system: System, gain: float) -> float:
    """Among many rows, the furthest goes about five times as far as the typical one."""
    return 5 * math.sqrt(abs(gain) / system.summary.centre.weight) / objective.loss.unit


def newton_step(system: System, line: Line, point: Point) -> tuple[Line, float]:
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


def _corrected_step(
    system: System, line: Line, point: Point, secants: list[_Secant]
) -> tuple[Line, float]:
    """Old curvature, corrected by what the steps since have shown (BFGS)."""
    if not secants:
        return newton_step(system, line, point)
    *earlier, (last, change) = secants
    curvature = _descent(change, last)
    along = _descent(point, last) / curvature
    step, _ = _corrected_step(system, line, point.less(change, along), earlier)
    step = step.plus(last, along - _descent(change, step) / curvature)
    return step, _descent(point, step)


def _descent(point: Point, step: Line) -> float:
    return point.total * step.level + float(point.products @ step.slopes)


def _search(
    objective: Objective, line: Line, start: Point, step: Line, gain: float
) -> tuple[Line, Point, float]:
    """Shorten the step until it is safe, and the objective falls enough.

    Rounding can hide a rise, as it does beside one huge outlier. The slope there still shows it.
    """
    share, rounding = 1.0, 1e-10 * abs(start.value)
    for _ in range(_MAX_HALVINGS):
        end = line.plus(step, share)
        point = objective.at(end, line)
        falls = point.value <= start.value - 0.1 * share * gain + rounding
        if point.safe_share < 1:
            share *= 0.9 * point.safe_share
        elif falls and (gain <= 0 or _descent(point, step) >= -0.8 * gain):
            return end, point, share
        else:
            share /= 2
    raise not_converged(None)


def not_converged(steps: int | None) -> NotConvergedError:
    after = "" if steps is None else f" in {steps:,} step{'s' * (steps > 1)}"
    remedy = ", or raise max_iterations" if steps is not None and steps < MAX_STEPS else ""
    return NotConvergedError(
        f"Newton's method did not converge{after}, so nothing was fitted. Some terms may be "
        f"nearly collinear, or a few rows extreme. Add more ridge{remedy}."
    )
