"""What will run, why, and in how much memory: a pure function of the data's shape and the options.

Memory is the peak besides the rows themselves. It is counted in copies of the summary's factor,
and the counts come from measured peaks.
"""

from dataclasses import dataclass

import numpy as np

from solvers.algorithms import loop
from solvers.errors import TooMuchWorkError
from solvers.linalg.threads import thread_count
from solvers.rows.source import MAX_SUMMARY_TERMS, Shape, block_rows
from solvers.solution import Options, SolverName
from solvers.summary.summarize import require_summary_fits, summary_fits

_WIDE_TERMS = 5000
_CHEAP_SUMMARY_WORK = 5e10
# Up to here BLAS 3 builds the summary as fast as a few steps can read the rows.
_CHEAP_SUMMARY_TERMS = 2000
# Vectors, and each term's name and figures as Python objects and as JSON.
_FIT_TERM_BYTES, _TABLE_TERM_BYTES = 600, 2000
# A Python float in a list.
_LOOP_CELL_BYTES = 48


@dataclass(frozen=True, slots=True)
class Plan:
    # As the caller knows it.
    solver: SolverName
    reason: str
    # A key of `ALGORITHMS`.
    algorithm: str
    # Whether the rows are first reduced to a summary. If not, every step reads them.
    summarizes: bool
    peak_bytes: int
    # What takes over if the algorithm does not converge.
    fallback: "Plan | None" = None


def plan(
    shape: Shape, options: Options, *, folds: int = 0, sandwiches: int = 0, earlier: int = 0
) -> Plan:
    """Raises `TooMuchWorkError` if the fit cannot be done.

    The keywords change only the memory: they count cross-validation's folds, the extra summaries
    for robust or faded errors, and the rows that these are appended to.
    """
    solver, reason = _choose_solver(shape, options)
    if solver == "gradient_descent_loop":
        loop.check_work(shape, options.max_iterations)
    with_summary = _summary_bytes(shape, options, folds, sandwiches, earlier)
    summarizes = solver != "gradient_descent" or _descends_on_summary(shape, options)
    if options.special:
        _require_penalized_fits(shape.count + earlier, shape.terms, options)
    elif summarizes:
        require_summary_fits(shape.count + earlier, shape.terms)
    size = with_summary if summarizes else (_FIT_TERM_BYTES + 64 * thread_count()) * shape.terms

    if options.special:
        size += _penalized_bytes(shape.count + earlier, shape.terms, options, folds)
        return Plan(solver, reason, "penalized", summarizes, size)
    if solver == "closed_form":
        return Plan(solver, reason, "closed_form", summarizes, size)
    if solver == "gradient_descent_loop":
        size += _LOOP_CELL_BYTES * shape.count * (shape.terms + 5)
        return Plan(solver, reason, "loop", summarizes, size)
    if options.textbook:
        return Plan(solver, reason, "textbook", summarizes, size)
    fallback = None
    if options.solver == "auto" and summary_fits(shape.count, shape.terms):
        why = f"{reason} Descent did not reach the exact answer, so the closed form took over."
        fallback = Plan("closed_form", why, "closed_form", True, with_summary)
    algorithm = "summary_descent" if summarizes else "row_descent"
    return Plan(solver, reason, algorithm, summarizes, size, fallback)


def _choose_solver(shape: Shape, options: Options) -> tuple[SolverName, str]:
    if options.solver != "auto":
        return options.solver, "Requested."
    if options.special:
        return "closed_form", f"With {options.special}, the optimum comes from one pass."
    if options.learning_rate is not None:
        return "gradient_descent", "A learning rate was given."
    if shape.terms > _WIDE_TERMS:
        return "gradient_descent", f"Wide data: {shape.terms:,} terms is above {_WIDE_TERMS:,}."
    cells = shape.count * shape.terms
    size, bound = f"rows x terms = {cells:,}", f"{options.large_cells:,}"
    if cells >= options.large_cells:
        return "gradient_descent", f"Large data: {size} reaches {bound}."
    return "closed_form", f"Small data: {size} is under {bound}."


def _descends_on_summary(shape: Shape, options: Options) -> bool:
    """The summary costs rows x terms², and a step over the rows costs rows x terms."""
    if options.need_summary or options.tune_ridge or options.basis is not None:
        return True
    # What `auto` gives must not depend on the number of rows.
    if options.solver == "auto" and not options.textbook and shape.terms <= MAX_SUMMARY_TERMS:
        return True
    costly = shape.costly_to_read or not (shape.sparse or options.textbook)
    narrow = _WIDE_TERMS if costly else _CHEAP_SUMMARY_TERMS
    cheap = shape.terms <= narrow or shape.count * shape.terms**2 <= _CHEAP_SUMMARY_WORK
    return cheap and summary_fits(shape.count, shape.terms)


def _summary_bytes(
    shape: Shape, options: Options, folds: int, sandwiches: int, earlier: int
) -> int:
    count, terms = shape.count + earlier, shape.terms
    factor = _factor_bytes(count, terms)
    # Each thread holds a factor or two, and so does each result that waits to be merged.
    threads, waiting = min(shape.blocks, thread_count()), min(shape.blocks, thread_count() + 2)
    reducing = _factor_bytes(shape.count, terms) * (2 + threads + waiting)
    if not shape.sparse:  # Wide blocks outgrow the usual buffers, and a thread copies its own.
        block = block_rows(terms, terms, cells=0)
        reducing += 8 * terms * min(2 * shape.count, (waiting + threads) * block)
    solving = 8 if count <= terms else 5
    solving += 8 if options.tune_ridge else 4 * bool(options.ridge)
    solving += 2 * (not options.fit_intercept)
    held = 4 * sandwiches + 2 * bool(earlier) + folds * (2 + waiting)
    return _FIT_TERM_BYTES * terms + held * factor + max(reducing, solving * factor)


def _most_free(rows: int, terms: int, options: Options) -> int:
    """How many coefficients the active set may have to solve for at once."""
    return terms if options.ridge and options.special != "standardize" else min(rows, terms)


def _require_penalized_fits(rows: int, terms: int, options: Options) -> None:
    if not summary_fits(_most_free(rows, terms, options), terms):
        raise TooMuchWorkError(
            f"{terms:,} terms are too many for {options.special}; the limit is "
            f"{MAX_SUMMARY_TERMS:,}. Use fewer terms, or ridge alone."
        )


def _penalized_bytes(rows: int, terms: int, options: Options, folds: int) -> int:
    width, ties = terms, 0
    if options.scales_penalty and options.coding is not None:
        width += options.coding.baselines.shape[1]
        ties = int(np.isfinite(options.limits(terms)).any(axis=0).sum())
    free = min(2 * _most_free(rows, width, options), width) + ties
    each = 8 * (4 * (min(rows, terms) + ties) * (width + ties) + 4 * free**2)
    if not options.tune_lasso:
        return each
    # Each thread follows one fold's path.
    return min(folds, thread_count()) * (each + 8 * _factor_bytes(rows, terms) + 3200 * width)


def table_bytes(rows: int, terms: int, sandwiches: int) -> int:
    """For loading a model, and working out its standard errors or intervals."""
    copies = (8 if rows <= terms else 6) + 4 * sandwiches
    return _TABLE_TERM_BYTES * terms + copies * _factor_bytes(rows, terms)


def _factor_bytes(rows: int, terms: int) -> int:
    return 8 * min(rows, terms + 1) * (terms + 1)
