"""What every algorithm is given, and what it gives back."""

from dataclasses import dataclass

from solvers.linalg.arrays import Floats
from solvers.linalg.compensated import Pair
from solvers.rows.source import Rows
from solvers.solution import History, Options
from solvers.summary.moments import Centre
from solvers.summary.relations import Relations
from solvers.summary.system import System


@dataclass(slots=True, kw_only=True)
class Problem:
    """Minimise the weighted SSE + ridge x ||b||² + lasso x ||b||₁, within any bounds."""

    options: Options
    # None if only their summary is left, as in an append.
    rows: Rows | None
    centre: Centre
    # The squared error of the model with no terms.
    null_error: float
    # If the plan summarises: the system without ridge and with it, and how the summary was made.
    system: System | None = None
    penalized: System | None = None
    method: str = ""
    # If it does not: each column's sum of squares in [X y], centred if there is an intercept.
    squares: Floats | None = None


@dataclass(slots=True, kw_only=True)
class Outcome:
    """`theta` is the intercept and then the coefficients, in the working basis."""

    theta: Pair
    squared_error: float
    method: str
    iterations: int = 0
    converged: bool = True
    history: History | None = None
    # From an algorithm that has no summary to find them in.
    relations: Relations | None = None
    # From one that works on the caller's coefficients, whose zeros a conversion would blur.
    coefficients: Floats | None = None
    penalty: float | None = None
