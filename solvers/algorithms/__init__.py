"""The algorithms, one to a file. `solvers.plan` chooses among them."""

from collections.abc import Callable

from solvers.algorithms import closed_form, loop, penalized, row_descent, summary_descent, textbook
from solvers.problem import Outcome, Problem

ALGORITHMS: dict[str, Callable[[Problem], Outcome]] = {
    "closed_form": closed_form.solve,
    "penalized": penalized.solve,
    "summary_descent": summary_descent.solve,
    "row_descent": row_descent.solve,
    "textbook": textbook.solve,
    "loop": loop.solve,
}
