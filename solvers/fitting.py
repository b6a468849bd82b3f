"""A fit from start to end: follow the plan, and describe the result."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.algorithms import ALGORITHMS
from solvers.algorithms.penalized import penalized_terms
from solvers.errors import InvalidDataError, NotConvergedError
from solvers.inference.tuning import tune_ridge
from solvers.linalg.threads import blas_threads, reserve
from solvers.plan import plan
from solvers.problem import Outcome, Problem
from solvers.rows.gpu import place
from solvers.rows.source import Rows
from solvers.solution import History, Options, Solution, SolverName
from solvers.summary.moments import Moments, block_moments
from solvers.summary.summarize import Method, check_range, summarize
from solvers.summary.summary import Summary


def fit_rows(
    rows: Rows, options: Options, summarized: tuple[Summary, Method] | None = None
) -> Solution:
    """Fit rows from any source. `summarized` spares a pass when their summary is at hand."""
    rows = place(rows, options.device)
    chosen = plan(rows, options.changed(need_summary=True) if summarized else options)
    with blas_threads(1):
        if chosen.summarizes:
            problem = _from_summary(*(summarized or summarize(rows)), rows, options)
        else:
            problem = _from_rows(rows, options)
        outcome = ALGORITHMS[chosen.algorithm](problem)
        if not outcome.converged and chosen.fallback is not None:
            chosen = chosen.fallback
            if problem.system is None:
                reserve.get()(chosen.peak_bytes, "the closed form")
                problem = _from_summary(*summarize(rows), rows, options)
            outcome = ALGORITHMS[chosen.algorithm](problem)
        if not outcome.converged and not options.textbook:
            raise NotConvergedError(
                "Gradient descent had not reached the least-squares answer after "
                f"{outcome.iterations:,} steps: the terms are nearly collinear, or max_iterations "
                "is too low. Use solver=closed_form, add ridge, or raise max_iterations."
            )
        return _describe(problem, outcome, chosen.solver, chosen.reason)


def fit_summary(summary: Summary, options: Options, reason: str) -> Solution:
    """The closed form for rows that are no longer at hand, and so without refinement."""
    with blas_threads(1):
        problem = _from_summary(summary, "qr", None, options)
        algorithm = ALGORITHMS["penalized" if options.special else "closed_form"]
        return _describe(problem, algorithm(problem), "closed_form", reason)


def _from_summary(summary: Summary, method: Method, rows: Rows | None, options: Options) -> Problem:
    system = options.system(summary)
    assert not options.tune_lasso, "That needs folds."
    if options.tune_ridge:
        assert rows is not None
        terms = penalized_terms(system, options) if options.scales_penalty else None
        options = options.changed(tune_ridge=False, ridge=tune_ridge(system, rows, terms))
    return Problem(
        options=options,
        rows=rows,
        centre=summary.centre,
        null_error=system.null_error,
        system=system,
        penalized=system
        if options.lasso or options.scales_penalty
        else system.with_ridge(options.ridge),
        method=method,
    )


def _from_rows(rows: Rows, options: Options) -> Problem:
    moments = rows.reduce_products(partial(block_moments, diagonal=True), Moments.merge)
    centre, squares = moments.centre, np.maximum(moments.squares, 0.0)
    check_range(rows, centre, moments.squares)
    if not options.fit_intercept:
        squares += centre.weight * centre.mean.high**2
    return Problem(
        options=options, rows=rows, centre=centre, null_error=float(squares[-1]), squares=squares
    )


def _describe(problem: Problem, outcome: Outcome, solver: SolverName, reason: str) -> Solution:
    options, centre, system = problem.options, problem.centre, problem.system
    theta, basis, history = outcome.theta.high, options.basis, outcome.history
    if basis is not None and np.isfinite(theta).all():
        theta = basis.to_caller(outcome.theta)
        if history is not None and history.keeps_parameters:
            matrix = basis.matrix(len(theta) - 1)
            history.points = [(k, loss, matrix @ np.asarray(at)) for k, loss, at in history.points]
    if outcome.coefficients is not None:
        theta = np.append(theta[0], outcome.coefficients)
    if not (np.isfinite(theta).all() and math.isfinite(outcome.squared_error)):
        raise InvalidDataError(
            "The coefficients overflow float64. Change the units of the target or the features "
            "so that their sizes are closer."
        )
    solution = Solution(
        intercept=float(theta[0]) + 0.0,
        coefficients=theta[1:] + 0.0,  # Adding zero turns -0.0 into 0.0.
        solver=solver,
        method=outcome.method,
        reason=reason,
        iterations=outcome.iterations,
        converged=outcome.converged,
        rows=centre.rows,
        weight=centre.weight,
        means=centre.mean.high[:-1],
        ridge=options.ridge,
        lasso=options.lasso,
        squared_error=outcome.squared_error,
        penalty=outcome.penalty,
        null_error=problem.null_error,
        device="cpu" if problem.rows is None else problem.rows.device,
        working=outcome.theta.high,
        system=system,
        history=history,
        relations=outcome.relations
        if system is None or options.has_penalty
        else system.relations(),
    )
    if options.history and history is None:
        history = History(len(theta) - 1)
        history.record(0, solution.loss, theta)
        return replace(solution, history=history)
    return solution
