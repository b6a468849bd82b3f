"""A lasso, bounds or a standardised ridge, from the summary alone."""

import numpy as np

from solvers.algorithms import closed_form
from solvers.errors import InvalidDataError
from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Mask, column_norms
from solvers.linalg.compensated import Pair
from solvers.problem import Outcome, Problem
from solvers.solution import Options
from solvers.summary.lasso import Lasso
from solvers.summary.penalized_terms import PenalizedTerms
from solvers.summary.summary import intercept_for
from solvers.summary.system import System

# What rounding may do to the fitted values, as a share of the target's spread.
_HARMLESS = 1e-7
# A baseline's penalty is first raised by this share, which settles ties against it.
_TIE_BREAK = 1e-8


def solve(problem: Problem) -> Outcome:
    """To the optimum. Costs about terms³, whatever the number of rows."""
    system, options = problem.system, problem.options
    assert system is not None
    if options.bounded and not (options.lasso or options.scales_penalty):
        # Bounds that do not bind should change nothing, down to the last digit.
        unbounded = closed_form.solve(problem)
        theta, (low, high) = unbounded.theta, options.limits(system.summary.terms)
        found = (theta.high if system.basis is None else system.basis.to_caller(theta))[1:]
        if (low <= found).all() and (found <= high).all():
            return unbounded
    terms = penalized_terms(system, options)
    if options.lasso or options.bounded:
        lasso = Lasso(system, terms, options.ridge, options.limits(system.summary.terms))
        lasso.solve(options.lasso, _TIE_BREAK)
        found = lasso.solve(options.lasso)
        coefficients, method, steps = lasso.for_caller(found), "active_set", lasso.steps
    else:
        found = _ridge(terms.columns / terms.scales, system.target, options.ridge) / terms.scales
        coefficients, method, steps = terms.to_caller @ found, problem.method, 0
    slopes = coefficients
    if system.metric is not None:
        _check_cancelling(system, terms, found)
        slopes, wanted = terms.to_working @ found, _wanted(options, len(coefficients))
        # A step of refinement makes the two forms agree to their last digits.
        slopes += terms.to_working[:, : len(slopes)] @ (
            (coefficients - system.metric @ slopes) * wanted
        )
        coefficients = np.where(wanted, coefficients, system.metric @ slopes)
    intercept = intercept_for(problem.centre, slopes) if system.fit_intercept else 0.0
    sizes = np.abs(found * terms.scales)
    shrunk = options.ridge**0.5 * sizes
    return Outcome(
        theta=Pair.of(np.append(intercept, slopes)),
        coefficients=coefficients,
        squared_error=system.summary.squared_error(intercept, slopes),
        penalty=float(shrunk @ shrunk + (options.lasso * sizes).sum()),
        method=method,
        iterations=steps,
    )


def penalized_terms(system: System, options: Options) -> PenalizedTerms:
    wanted = _wanted(options, system.summary.terms)
    return PenalizedTerms.of(system, wanted, options.coding, standardize=options.scales_penalty)


def _wanted(options: Options, terms: int) -> Mask:
    """The caller's coefficients that a penalty or a bound acts on."""
    low, high = options.limits(terms)
    return np.asarray(np.isfinite(low) | np.isfinite(high) | options.has_penalty)


def _ridge(A: Floats, target: Floats, ridge: float) -> Floats:
    """As Aᵀ(A Aᵀ + ridge)⁻¹ target, since A has independent rows, and perhaps far more columns."""
    if not len(A):
        return np.zeros(A.shape[1])
    factor = triangular.stack(triangular.triangle_of(A.T), ridge**0.5 * np.eye(len(A)))
    dual = triangular.solve_normal(factor, target)
    found: Floats = dual @ A
    return found + triangular.solve_normal(factor, target - A @ found - ridge * dual) @ A


def _check_cancelling(system: System, terms: PenalizedTerms, found: Floats) -> None:
    if EPSILON * np.abs(found) @ column_norms(terms.columns) > _HARMLESS * system.null_error**0.5:
        raise InvalidDataError(
            "A feature lies so far from zero that its powers cannot be penalised or bounded "
            "accurately. Subtract a typical value from it, or lower the degree."
        )
