"""Refusing a minimum that rounding has decided.

When only rows of next to no weight settle a direction, their share of the gradient is lost in the
sums of the others. A Newton step can then be zero by chance, far from the minimum.
"""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.errors import NotConvergedError
from solvers.linalg.arrays import EPSILON, Floats
from solvers.losses.line import Line, column_sums
from solvers.losses.loss import Loss, weighted
from solvers.losses.newton import ROUNDING_MOVE, Objective, Point, newton_step
from solvers.rows.source import Block
from solvers.summary.system import System

# Curvature that magnifies errors less than this is not worth two more passes.
_SUSPECT = 1e6


def check_rounding(objective: Objective, line: Line, system: System) -> None:
    """`system` is the curvature near `line`, without ridge."""
    penalized, weight = objective.ridge.added_to(system), system.summary.centre.weight
    # Uneven, so that the errors of several terms do not cancel.
    shares = np.cos(np.arange(len(line.slopes) + 1))
    # With slopes of zero, the step holds nothing of ridge's own pull.
    flat = replace(line, slopes=np.zeros_like(line.slopes))

    def step_from(sizes: Floats) -> tuple[Line, float]:
        errors = shares * sizes
        return newton_step(penalized, flat, Point(0.0, errors[0], errors[1:], 1.0))

    if not step_from(np.append(weight**0.5, system.norms))[1] > _SUSPECT:
        return
    sums = objective.rows.reduce(partial(_gross_gradient, objective.loss, line), operator.add)
    if objective.move(line, step_from(EPSILON * sums)[0], ROUNDING_MOVE) > ROUNDING_MOVE:
        raise NotConvergedError(
            "Rounding would decide some coefficients, so nothing was fitted. Some terms may be "
            "nearly collinear, or a group of rows may weigh next to nothing. Leave those out, or "
            "add more ridge."
        )


def _gross_gradient(loss: Loss, line: Line, block: Block) -> Floats:
    """The sums that the gradient takes, with no signs to cancel."""
    sums = np.zeros(len(line.slopes) + 1)
    for span, X, eta in line.along(block):
        sizes = np.abs(weighted(block, loss.terms(block.y[span], eta)[1], span))
        sums += np.append(sizes.sum(), column_sums(sizes, abs(X)))
    return sums
