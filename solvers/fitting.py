"""A fit from start to end: choose the solver, run it, and describe the result."""

from dataclasses import replace

import numpy as np

from solvers import selection
from solvers.algorithms import loop, textbook
from solvers.algorithms.closed_form import solve_closed_form, worth_refining
from solvers.algorithms.row_descent import RowProblem, descend_scaled
from solvers.algorithms.summary_descent import descend_on_summary
from solvers.errors import InvalidDataError, NotConvergedError
from solvers.inference.tuning import tune_ridge
from solvers.linalg.threads import blas_threads, reserve
from solvers.memory import working_bytes
from solvers.rows.gpu import place
from solvers.rows.source import Rows
from solvers.solution import History, Options, Outcome, Solution, SolverName
from solvers.summary.moments import Centre
from solvers.summary.relations import Relations
from solvers.summary.summarize import Method, summarize, summary_fits
from solvers.summary.summary import Summary
from solvers.summary.system import System


def fit_rows(
    rows: Rows, options: Options, summarized: tuple[Summary, Method] | None = None
) -> Solution:
    """Fit rows from any source. `summarized` spares a pass when their summary is at hand."""
    rows = place(rows, options.device)
    return replace(_fit_placed(rows, options, summarized), device=rows.device)


def _fit_placed(
    rows: Rows, options: Options, summarized: tuple[Summary, Method] | None
) -> Solution:
    solver, reason = selection.choose_solver(rows.count, rows.terms, options)
    if solver == "gradient_descent_loop":
        loop.check_work(rows, options.max_iterations)
    with blas_threads(1):
        wide = summarized is None and not selection.descends_on_summary(rows, options)
        if solver == "gradient_descent" and wide:
            problem = RowProblem(rows, options)
            outcome = _descend_over_rows(rows, problem)
            if outcome.converged or options.textbook:
                ties = None if options.ridge or options.textbook else problem.relations()
                null_error = float(problem.squares[-1])
                return _describe(outcome, problem.centre, null_error, options, solver, reason, ties)
            if options.solver != "auto" or not summary_fits(rows.count, rows.terms):
                raise _not_converged(outcome)
            solver, reason = "closed_form", _taken_over(reason)
            reserve.get()(working_bytes(rows, replace(options, solver=solver)), "the closed form")
        summary, method = summarized or summarize(rows)
        return _fit_summary(summary, method, rows, options, solver, reason)


def fit_summary(summary: Summary, options: Options, reason: str) -> Solution:
    """The closed form for rows that are no longer at hand, and so without refinement."""
    with blas_threads(1):
        return _fit_summary(summary, "qr", None, options, "closed_form", reason)


def _descend_over_rows(rows: Rows, problem: RowProblem) -> Outcome:
    options = problem.options
    if not options.textbook:
        return descend_scaled(problem)
    gradient, weight = textbook.rows_gradient(rows), problem.centre.weight
    textbook.check_stable(gradient, rows.terms, weight, options)
    return textbook.descend_textbook(gradient, rows.terms, weight, options, "textbook")


def _fit_summary(
    summary: Summary,
    method: str,
    rows: Rows | None,
    options: Options,
    solver: SolverName,
    reason: str,
) -> Solution:
    system = System.of(summary, options.fit_intercept, options.basis, options.fading is not None)
    if options.tune_ridge:
        assert rows is not None
        options = replace(options, tune_ridge=False, ridge=tune_ridge(system, rows))
    shrunk = system.with_ridge(options.ridge)
    null_error = system.null_error
    outcome = None
    if rows is not None and solver != "closed_form" and options.textbook:
        outcome = _run_textbook(shrunk, null_error, rows, options)
    elif solver == "gradient_descent":
        outcome = descend_on_summary(shrunk, options)
        if not outcome.converged:
            if options.solver != "auto":
                raise _not_converged(outcome)
            outcome, solver, reason = None, "closed_form", _taken_over(reason)
    if outcome is None:
        refined = rows is not None and worth_refining(shrunk, rows)
        theta, error = solve_closed_form(shrunk, rows if refined else None)
        outcome = Outcome(theta=theta, squared_error=error, method=method)
    ties = None if options.ridge else system.relations()
    return _describe(outcome, summary.centre, null_error, options, solver, reason, ties, system)


def _run_textbook(shrunk: System, null_error: float, rows: Rows, options: Options) -> Outcome:
    summary = shrunk.summary
    gradient, weight, method = textbook.summary_gradient(summary), summary.centre.weight, "textbook"
    textbook.check_stable(gradient, rows.terms, weight, options)
    if options.solver == "gradient_descent_loop":
        gradient, method = loop.loop_gradient(rows), "textbook_loop"
    gradient = textbook.holding(gradient, shrunk.spanned)
    outcome = textbook.descend_textbook(gradient, rows.terms, weight, options, method)
    # On raw terms far from zero the gradient can vanish long before the answer is near.
    slopes = outcome.theta.high[1:]
    excess = outcome.squared_error + options.ridge * (slopes @ slopes) - shrunk.floor
    allowed = 1e-8 * null_error + 1e-16 * weight * summary.centre.mean.high[-1] ** 2
    return replace(outcome, converged=False) if excess > allowed else outcome


def _taken_over(reason: str) -> str:
    return f"{reason} Descent did not reach the exact answer, so the closed form took over."


def _not_converged(outcome: Outcome) -> NotConvergedError:
    return NotConvergedError(
        f"Gradient descent had not reached the least-squares answer after {outcome.iterations:,} "
        "steps: the terms are nearly collinear, or max_iterations is too low. "
        "Use solver=closed_form, add ridge, or raise max_iterations."
    )


def _describe(
    outcome: Outcome,
    centre: Centre,
    null_error: float,
    options: Options,
    solver: SolverName,
    reason: str,
    relations: Relations | None,
    system: System | None = None,
) -> Solution:
    theta, basis, history = outcome.theta.high, options.basis, outcome.history
    if basis is not None and np.isfinite(theta).all():
        theta = basis.to_caller(outcome.theta)
        if history is not None and history.keeps_parameters:
            matrix = basis.matrix(len(theta) - 1)
            history.points = [(k, loss, matrix @ np.asarray(at)) for k, loss, at in history.points]
    if not (np.isfinite(theta).all() and np.isfinite(outcome.squared_error)):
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
        squared_error=outcome.squared_error,
        null_error=null_error,
        working=outcome.theta.high,
        system=system,
        history=history,
        relations=relations,
    )
    if options.history and history is None:
        history = History(len(theta) - 1)
        history.record(0, solution.loss, theta)
        return replace(solution, history=history)
    return solution
