"""A lasso, bounds or a standardised ridge, from the summary alone."""

import numpy as np

from solvers.algorithms import closed_form
from solvers.errors import InvalidDataError, NotConvergedError
from solvers.linalg import triangular
from solvers.linalg.active_set import ActiveSet
from solvers.linalg.arrays import EPSILON, Floats, Mask, column_norms
from solvers.linalg.compensated import Pair
from solvers.problem import Outcome, Problem
from solvers.solution import Options
from solvers.summary.penalized_terms import PenalizedTerms
from solvers.summary.summary import intercept_for
from solvers.summary.system import System

# What rounding may do to the fitted values, as a share of the target's spread.
_HARMLESS = 1e-7
# A baseline's penalty is first raised by this share, which settles ties against it.
_TIE_BREAK = 1e-8
_STIFFNESS, _MOST_ROUNDS, _MET = 30.0, 1000, 1e-13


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
        lasso = Lasso(system, terms, options)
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


class Lasso:
    """One problem, to be solved at any number of values of `lasso`.

    A coefficient that is reported against a baseline is a sum of several variables. Its bound goes
    on a variable of its own, which the method of multipliers ties to that sum.
    """

    def __init__(self, system: System, terms: PenalizedTerms, options: Options) -> None:
        self._terms, self._target = terms, system.target
        self._limits = options.limits(system.summary.terms)
        count, width = terms.to_caller.shape
        sums = np.diff(terms.to_caller.indptr) > 1
        self._tied = np.flatnonzero(sums & np.isfinite(self._limits).any(axis=0))
        limits = np.tile([[-np.inf], [np.inf]], width)
        limits[:, :count][:, ~sums] = self._limits[:, ~sums]
        self._start = np.clip(0.0, *limits)
        self._start_limits = limits
        A, ridges = terms.columns, options.ridge**0.5 * terms.scales
        if ties := len(self._tied):
            sizes = np.hypot(column_norms(A), ridges)
            mixes = terms.to_caller[self._tied].toarray()
            stiffness = _STIFFNESS * (sizes * (mixes != 0)).max(axis=1, keepdims=True)
            stiffness[stiffness == 0] = 1.0
            self._ties = stiffness * np.hstack([mixes, -np.eye(ties)])
            self._multipliers = np.zeros(ties)
            A = np.vstack([np.pad(A, ((0, 0), (0, ties))), self._ties])
            ridges = np.pad(ridges, (0, ties))
            limits = np.hstack([limits, self._limits[:, self._tied]])
        self._solver = ActiveSet(A, ridges, *limits)

    @property
    def steps(self) -> int:
        return self._solver.steps

    def largest(self) -> float:
        """The least `lasso` at which no coefficient leaves the allowed value nearest to zero."""
        columns, start, (low, high) = self._terms.columns, self._start, self._start_limits
        pulls = 2 * (self._target - columns @ start) @ columns / self._terms.scales
        return float(np.abs(pulls[np.where(pulls > 0, start < high, start > low)]).max(initial=0.0))

    def solve(self, lasso: float, against_baselines: float = 0.0) -> Floats:
        """The coefficients of the penalised terms."""
        lassos = lasso * self._terms.scales
        lassos[self._limits.shape[1] :] *= 1 + against_baselines
        if not len(self._tied):
            return self._solver.solve(self._target, lassos)
        lassos = np.pad(lassos, (0, len(self._tied)))
        for _ in range(_MOST_ROUNDS):
            found = self._solver.solve(np.append(self._target, self._multipliers), lassos)
            gaps = self._ties @ found
            self._multipliers -= gaps
            reach = np.linalg.norm(self._target) + (np.abs(self._ties) @ np.abs(found)).max()
            if not np.abs(gaps).max() > _MET * reach:
                found, self._sums = np.split(found, [-len(self._tied)])
                return found
        raise NotConvergedError(
            "The optimum within these bounds on a category was not found. Use standardize=false."
        )

    def path(self, lassos: Floats) -> Floats:
        """A line of those for each value. They must descend."""
        if len(self._tied):
            return np.array([self.solve(each) for each in lassos])
        return self._solver.path(self._target, self._terms.scales, lassos)

    def for_caller(self, found: Floats) -> Floats:
        """The caller's coefficients for the last answer, exactly on any bound that holds them."""
        coefficients: Floats = self._terms.to_caller @ found
        if len(self._tied):
            held = (self._sums == self._limits[:, self._tied]).any(axis=0)
            coefficients[self._tied[held]] = self._sums[held]
        return coefficients.clip(*self._limits)
