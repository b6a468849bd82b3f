"""About how much memory the work takes at its peak, besides the rows themselves.

It is counted in copies of the summary's factor. The counts come from measured peaks.
"""

from solvers.algorithms import loop
from solvers.linalg.threads import lane_count
from solvers.rows.source import Rows, block_rows
from solvers.selection import choose_solver, descends_on_summary
from solvers.solution import Options
from solvers.summary.summarize import require_summary_fits

# Vectors, and each term's name and figures as Python objects and as JSON.
_FIT_TERM_BYTES, _TABLE_TERM_BYTES = 600, 2000
# A Python float in a list.
_LOOP_CELL_BYTES = 48


def _factor_bytes(rows: int, terms: int) -> int:
    return 8 * min(rows, terms + 1) * (terms + 1)


def working_bytes(
    rows: Rows, options: Options, folds: int = 0, *, sandwiches: int = 0, earlier: int = 0
) -> int:
    """For a fit. `sandwiches` counts its extra summaries, and `earlier` the rows appended to."""
    solver, _ = choose_solver(rows.count, rows.terms, options)
    size = _FIT_TERM_BYTES * rows.terms
    if solver == "gradient_descent" and not descends_on_summary(rows, options):
        return size + 64 * lane_count() * rows.terms
    if solver == "gradient_descent_loop" and rows.count * rows.terms <= loop.MAX_CELLS:
        size += _LOOP_CELL_BYTES * rows.count * (rows.terms + 5)
    count = rows.count + earlier
    require_summary_fits(count, rows.terms)
    factor = _factor_bytes(count, rows.terms)
    # Each lane holds a factor or two, and so does each result that waits to be merged.
    lanes, waiting = min(rows.blocks, lane_count()), min(rows.blocks, lane_count() + 2)
    reducing = _factor_bytes(rows.count, rows.terms) * (2 + lanes + waiting)
    if not rows.sparse:  # Wide blocks outgrow the usual buffers, and a lane copies its own.
        block = block_rows(rows.terms, rows.terms, cells=0)
        reducing += 8 * rows.terms * min(2 * rows.count, (waiting + lanes) * block)
    solving = 8 if count <= rows.terms else 5
    solving += 8 if options.tune_ridge else 4 * bool(options.ridge)
    solving += 2 * (not options.fit_intercept)
    held = 4 * sandwiches + 2 * bool(earlier) + folds * (2 + waiting)
    return size + held * factor + max(reducing, solving * factor)


def table_bytes(rows: int, terms: int, sandwiches: int) -> int:
    """For loading a model, and working out its standard errors or intervals."""
    copies = (8 if rows <= terms else 6) + 4 * sandwiches
    return _TABLE_TERM_BYTES * terms + copies * _factor_bytes(rows, terms)
