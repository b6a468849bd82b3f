"""Which solver runs, and why. Pure functions of the data's shape and the options."""

from solvers.rows.source import MAX_SUMMARY_TERMS, Rows
from solvers.solution import Options, SolverName
from solvers.summary.summarize import summary_fits

WIDE_TERMS = 5000
_CHEAP_SUMMARY_WORK = 5e10
# Up to here BLAS 3 builds the summary as fast as a few steps can read the rows.
_CHEAP_SUMMARY_TERMS = 2000


def choose_solver(rows: int, terms: int, options: Options) -> tuple[SolverName, str]:
    if options.solver != "auto":
        return options.solver, "Requested."
    if options.learning_rate is not None:
        return "gradient_descent", "A learning rate was given."
    if terms > WIDE_TERMS:
        return "gradient_descent", f"Wide data: {terms:,} terms is above {WIDE_TERMS:,}."
    size, bound = f"rows x terms = {rows * terms:,}", f"{options.large_cells:,}"
    if rows * terms >= options.large_cells:
        return "gradient_descent", f"Large data: {size} reaches {bound}."
    return "closed_form", f"Small data: {size} is under {bound}."


def descends_on_summary(rows: Rows, options: Options) -> bool:
    """The summary costs rows x terms², and a step over the rows costs rows x terms."""
    if options.need_summary or options.tune_ridge or options.basis is not None:
        return True
    # What `auto` gives must not depend on the number of rows.
    if options.solver == "auto" and not options.textbook and rows.terms <= MAX_SUMMARY_TERMS:
        return True
    costly = rows.costly_to_read or not (rows.sparse or options.textbook)
    narrow = WIDE_TERMS if costly else _CHEAP_SUMMARY_TERMS
    cheap = rows.terms <= narrow or rows.count * rows.terms**2 <= _CHEAP_SUMMARY_WORK
    return cheap and summary_fits(rows.count, rows.terms)
