"""Refusing robust errors that rounding has decided.

Where only rows of next to no weight settle a coefficient, the meat holds their share at the square
of that weight. The rounding of the other rows' share can be larger.
"""

import numpy as np

from solvers.errors import InvalidDataError
from solvers.inference.estimates import identifiable, to_caller
from solvers.inference.intervals import CovarianceRoot
from solvers.linalg.arrays import EPSILON
from solvers.rows.source import Block, Rows
from solvers.summary.summary import Summary
from solvers.summary.system import System

# An error must be this many times its rounding.
_MARGIN = 1e3
# Rows this far below the mean weight can make a real error pass for rounding.
_FAINT = 1e-9
# Such rows raise the condition to about the root of that, so a lower one needs no check.
_SUSPECT = 0.1 * _FAINT**-0.5


def check_meat(system: System, meat: Summary | None, rows: Rows) -> None:
    """For least squares, whose meat is in units of sigma."""
    if meat is None or system.condition < _SUSPECT:
        return
    # Without the intercept, whose error is zero beside absorbed effects.
    mix, centre = to_caller(system)[1:], system.summary.centre
    ordinary, robust = (CovarianceRoot.of(system, m).parameter_variances(mix) for m in (None, meat))
    lost = robust < ordinary * min(_MARGIN * EPSILON * system.condition, 0.01) ** 2
    if (lost & identifiable(system)[1:]).any() and (
        rows.reduce(_least_weight, min) < _FAINT * centre.weight / centre.rows
    ):
        raise InvalidDataError(
            "Rounding would decide some robust errors, since a group of rows weighs next to "
            "nothing. Leave those rows out, or fit with ordinary errors."
        )


def _least_weight(block: Block) -> float:
    weights = block.weights
    return 1.0 if weights is None else float(weights.min(initial=np.inf, where=weights > 0))
