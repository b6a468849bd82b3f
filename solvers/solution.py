"""What a fit is asked for, and what it gives back."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from solvers.errors import InvalidOptionError
from solvers.linalg.arrays import Floats
from solvers.summary.basis import PowerBasis
from solvers.summary.relations import Relations
from solvers.summary.summary import Summary
from solvers.summary.system import System

SolverName = Literal["closed_form", "gradient_descent", "gradient_descent_loop"]
DeviceName = Literal["auto", "cpu", "gpu"]

_HISTORY_POINTS = 1000
_HISTORY_TERMS = 50


@dataclass(frozen=True, kw_only=True)
class Options:
    solver: SolverName | Literal["auto"] = "auto"
    fit_intercept: bool = True
    ridge: float = 0.0
    tune_ridge: bool = False
    learning_rate: float | None = None
    max_iterations: int = 10_000
    tolerance: float = 1e-10
    history: bool = False
    # The rows x terms from which `auto` takes descent.
    large_cells: int = 10_000_000
    device: DeviceName = "auto"
    # Build the summary even where descent could do without it.
    need_summary: bool = False
    basis: PowerBasis | None = None
    # If the rows' weights have faded: their summary under the square of that fading.
    squared: Summary | None = None

    def __post_init__(self) -> None:
        solvers = ("auto", *get_args(SolverName))
        rate = self.learning_rate
        for holds, message in [
            (self.solver in solvers, f"solver must be one of {', '.join(solvers)}."),
            (self.device in get_args(DeviceName), "device must be auto, cpu or gpu."),
            (0 <= self.ridge < math.inf, "ridge must be a finite number, zero or more."),
            (rate is None or 0 < rate < math.inf, "learning_rate must be above zero."),
            (self.max_iterations >= 1, "max_iterations must be 1 or more."),
            (0 <= self.tolerance < 1, "tolerance must be at least 0 and below 1."),
            (not (self.ridge and self.tune_ridge), "Give ridge or tune_ridge, not both."),
        ]:
            if not holds:
                raise InvalidOptionError(message)

    @property
    def textbook(self) -> bool:
        """Whether descent, if it runs, takes fixed steps on the raw terms."""
        return self.solver == "gradient_descent_loop" or self.learning_rate is not None


class History:
    """The loss along a descent, evenly thinned as it grows. The last step is always kept."""

    def __init__(self, terms: int) -> None:
        self.keeps_parameters = terms <= _HISTORY_TERMS
        self.points: list[tuple[int, float, Floats | None]] = []
        self._stride = 1

    def record(self, step: int, loss: float, theta: Floats | None) -> None:
        if self.points and self.points[-1][0] % self._stride:
            self.points.pop()
        if len(self.points) == _HISTORY_POINTS:
            self.points, self._stride = self.points[::2], self._stride * 2
        self.points.append((step, loss, theta if self.keeps_parameters else None))


@dataclass(frozen=True, kw_only=True)
class Solution:
    intercept: float
    coefficients: Floats
    solver: SolverName
    method: str
    reason: str
    iterations: int
    converged: bool
    rows: int
    weight: float
    # The weighted mean of each term as supplied.
    means: Floats = field(repr=False)
    ridge: float
    squared_error: float
    # The squared error of the model with no terms.
    null_error: float
    device: str = "cpu"
    # θ for the terms as supplied, which differ from the caller's only under a power basis.
    working: Floats = field(repr=False)
    # Without ridge. None when descent ran over the rows and built no summary.
    system: System | None = field(repr=False)
    history: History | None = field(repr=False)
    # What ties the training columns together. None under ridge, which settles every coefficient.
    relations: Relations | None = field(repr=False)

    @property
    def summary(self) -> Summary | None:
        return None if self.system is None else self.system.summary

    @property
    def rank(self) -> int | None:
        return None if self.system is None else self.system.rank

    @property
    def mse(self) -> float:
        return self.squared_error / self.weight

    @property
    def r2(self) -> float | None:
        return 1 - self.squared_error / self.null_error if self.null_error else None

    @property
    def loss(self) -> float:
        penalty = self.ridge and self.ridge * float(self.coefficients @ self.coefficients)
        return (self.squared_error + penalty) / (2 * self.weight)
