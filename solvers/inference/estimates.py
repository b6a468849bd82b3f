"""The figures of a regression table: standard errors, tests and signs of collinearity."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.errors import SolverError
from solvers.inference.intervals import CovarianceRoot, Inference
from solvers.inference.sandwich import independent_meat, residual_scores
from solvers.linalg.arrays import Floats, Mask, Matrix, column_norms
from solvers.linalg.spectrum import largest_eigenvalue
from solvers.linalg.threads import blas_threads, spans
from solvers.linalg.triangular import Panels
from solvers.rows.source import Block, Rows
from solvers.summary.summary import Summary
from solvers.summary.system import System

_FULL_LEVERAGE = 1 - 1e-10
_EXACT_SPECTRUM_TERMS = 500

# What may be left of a sum that is zero but for rounding.
CANCELLED = 1e-8


class _FullLeverageError(SolverError):
    """One row alone decides a coefficient."""


def to_caller(system: System) -> Matrix:
    from scipy import sparse

    terms, basis = system.summary.terms, system.basis
    return sparse.eye_array(terms + 1, format="csr") if basis is None else basis.matrix(terms)


def identifiable(system: System) -> Mask:
    """For the intercept and then each coefficient. Spanned powers are not, but spoil no other."""
    known = np.ones(system.summary.terms + 1, bool)
    if (relations := system.relations(with_powers=False)) is not None:
        mix = to_caller(system)
        slopes = mix[1:, 1:]
        known[0] = not relations.broken(mix[:1, 1:].toarray())[0]
        known[1:] = abs(slopes @ relations.null) <= CANCELLED * (abs(slopes) @ abs(relations.null))
    known[1 + system.spanned] = False
    return known


def std_errors(system: System, inference: Inference) -> Floats:
    """Of θ; NaN where there is none."""
    errors = inference.sigma * np.sqrt(inference.root.parameter_variances(to_caller(system)))
    return np.where(identifiable(system), errors, np.nan)


def variance_inflation(system: System) -> Floats:
    """For each coefficient; NaN where it is not identifiable."""
    factor = system.summary.model_factor(system.fit_intercept)[:, :-1]
    squares = column_norms(factor) ** 2
    if system.basis is not None:
        to_working = system.basis.inverse.matrix(len(squares))[1:, 1:]
        squares = np.zeros_like(squares)
        for span in spans(len(factor), 256):
            squares += column_norms(factor[span] @ to_working) ** 2
    variances = CovarianceRoot.of(system).parameter_variances(to_caller(system)[1:])
    return np.where(identifiable(system)[1:], variances * squares, np.nan)


def log_likelihood(system: System, squared_error: float) -> float:
    centre = system.summary.centre
    if not squared_error > 0:
        return math.nan
    scatter = math.log(2 * math.pi * squared_error / centre.rows)
    return (centre.log_weights - centre.rows * (scatter + 1)) / 2


def condition_number(system: System) -> float:
    """Of the terms as the model sees them, scaled to unit length; NaN if any are collinear."""
    if not system.rank or system.rank + len(system.spanned) < system.summary.terms:
        return math.nan
    norms = column_norms(system.triangle)
    if system.rank <= _EXACT_SPECTRUM_TERMS:
        return float(np.linalg.cond(system.triangle / norms))
    factor, inverse = Panels.of(system.triangle), system.inverse
    # To about three digits: a whole spectrum would take longer than the fit.
    largest = partial(largest_eigenvalue, size=system.rank, tolerance=3e-3)
    most = largest(lambda v: factor.premultiplied(factor.times(v / norms)) / norms)
    return math.sqrt(
        most * largest(lambda v: inverse.times(inverse.premultiplied(v * norms)) * norms)
    )


def hc3_summary(
    system: System,
    sigma: float,
    rows: Rows,
    theta: Floats,
    of_effects: Callable[[Block], Floats] | None = None,
) -> Summary | None:
    """The rows weighted by their squared leave-one-out residuals, in units of sigma.

    None if those are undefined, as when one row alone decides a coefficient. For rows less their
    absorbed effects, `of_effects` gives the leverage of those.
    """
    if not sigma > 0:
        return None
    root = CovarianceRoot.of(system)
    if of_effects is not None:  # The intercept is among them.
        root = replace(root, corner=0.0)
    scores = residual_scores(system, theta, sigma)

    def left_out_scores(block: Block) -> Floats:
        if (leverage := _leverage(root, of_effects, block)).max() > _FULL_LEVERAGE:
            raise _FullLeverageError
        return scores(block) / (1 - leverage)

    with blas_threads(1), suppress(_FullLeverageError):
        return independent_meat(rows, left_out_scores)
    return None


def _leverage(
    root: CovarianceRoot, of_effects: Callable[[Block], Floats] | None, block: Block
) -> Floats:
    leverage = root.variances(block.X)
    if block.weights is not None:
        leverage *= block.weights
    if of_effects is None:
        return leverage
    # A row that its effects fit exactly has no residual, and leaving it out moves no coefficient.
    absorbed = of_effects(block)
    return np.where(absorbed > _FULL_LEVERAGE, 0.0, leverage + absorbed)
