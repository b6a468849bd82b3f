"""Maximum likelihood, for logistic and Poisson regression."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.errors import InvalidDataError, NotConvergedError, SolverError
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import blas_threads
from solvers.losses.fit import Fitted, LossFit
from solvers.losses.line import Line
from solvers.losses.loss import Likelihood, total
from solvers.losses.newton import Minimum, Objective, Point, minimize, not_converged, require_room
from solvers.losses.ridge import Ridge
from solvers.losses.rounding import check_rounding
from solvers.losses.sample import Sample, sampled, stride_for
from solvers.losses.separation import SeparationCheck
from solvers.rows.source import Block, Rows
from solvers.solution import Options
from solvers.summary.system import System

# A last step of this size leaves the line right to its square, and the standard errors to half of
# it. Few rows can afford another step.
_MANY_ROWS_TOLERANCE, _TOLERANCE = 2e-6, 1e-10
_SAMPLE_TOLERANCE, _SAMPLE_STEPS = 0.02, 15
# The guess stands for several steps, so it may take a row five times as far as one may.
_SAFE_GUESS = 0.2


@np.errstate(all="ignore")
def fit_likelihood(loss: Likelihood, rows: Rows, options: Options) -> LossFit:
    """Raises `SeparationError` if there is no best fit, and never returns short of the best."""
    require_room(rows)
    stride = stride_for(rows)
    with blas_threads(1):
        (events, exposure), pieces = rows.reduce(
            partial(_survey, loss, stride), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        level = loss.link(events / exposure)
        if options.fit_intercept and not math.isfinite(level):
            raise InvalidDataError(loss.one_sided)
        sample = Sample.of(pieces, stride)
        del pieces
        flat = sample.flat_line(level, options.fit_intercept)
        objective = Objective(rows, loss, options, Ridge.of(rows, options))
        found = _minimum(objective, loss, flat, sample)
        check_rounding(objective, found.line, found.system)
    return LossFit(Fitted(loss, found.line), found.system, 1.0, found.steps, flat.level)


def _survey(loss: Likelihood, stride: int, block: Block) -> tuple[Floats, list[Block]]:
    if not loss.allows(block.y).all():
        raise InvalidDataError(f"Every target must be {loss.domain}.")
    exposure = block.weight if block.offset is None else total(block, np.exp(block.offset))
    return np.array([total(block, block.y), exposure]), sampled(stride, block)


def _minimum(objective: Objective, loss: Likelihood, flat: Line, sample: Sample) -> Minimum:
    tolerance = _MANY_ROWS_TOLERANCE if sample.stride > 1 else _TOLERANCE
    line, system, point = _start(objective, flat, sample)
    search = partial(minimize, objective, line, tolerance, system=system, point=point)
    if objective.options.ridge:
        return search()
    check = SeparationCheck(objective, loss)
    try:
        found = search(watch=check.watch)
    except NotConvergedError:
        check.refuse_single_terms()
        raise
    # Rows whose curvature has underflowed are beyond the sight of Newton's steps.
    if found.system.dependence is not None and found.system.rank < check.plain.rank:
        check.refuse_single_terms()
        raise not_converged(None)
    return found


def _start(
    objective: Objective, flat: Line, sample: Sample
) -> tuple[Line, System | None, Point | None]:
    """The sample's fit, unless the rows outside it show that to be a poor guess."""
    if sample.is_worth_fitting:
        options = replace(objective.options, max_iterations=_SAMPLE_STEPS)
        small = replace(objective, rows=sample.rows, options=options)
        with suppress(SolverError):
            start = small.at(flat)
            guess = minimize(small, flat, _SAMPLE_TOLERANCE, point=start)
            point = objective.at(guess.line, flat)
            if point.value <= start.value + abs(start.value) and point.safe_share > _SAFE_GUESS:
                return guess.line, guess.system, point
    return flat, None, None
