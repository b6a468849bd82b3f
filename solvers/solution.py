"""What a fit is asked for, and what it gives back."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from solvers.errors import InvalidOptionError
from solvers.linalg.arrays import Floats
from solvers.summary.basis import PowerBasis
from solvers.summary.penalized_terms import Coding
from solvers.summary.relations import Relations
from solvers.summary.summary import Summary
from solvers.summary.system import System

SolverName = Literal["closed_form", "gradient_descent", "gradient_descent_loop"]
DeviceName = Literal["auto", "cpu", "gpu"]

_SOLVERS, _DEVICES = ("auto", *get_args(SolverName)), get_args(DeviceName)
_HISTORY_POINTS = 1000
_HISTORY_TERMS = 50


@dataclass(frozen=True, kw_only=True)
class Options:
    solver: SolverName | Literal["auto"] = "auto"
    fit_intercept: bool = True
    ridge: float = 0.0
    tune_ridge: bool = False
    lasso: float = 0.0
    tune_lasso: bool = False
    # Whether the penalty counts terms in standard deviations. If None, it does with a lasso.
    standardize: bool | None = None
    coding: Coding | None = None
    non_negative: bool = False
    # The least and the most for each coefficient, as in SciPy.
    bounds: tuple[ArrayLike, ArrayLike] | None = None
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
        rate = self.learning_rate
        for holds, message in [
            (self.solver in _SOLVERS, f"solver must be one of {', '.join(_SOLVERS)}."),
            (self.device in _DEVICES, "device must be auto, cpu or gpu."),
            (0 <= self.ridge < math.inf, "ridge must be a finite number, zero or more."),
            (rate is None or 0 < rate < math.inf, "learning_rate must be above zero."),
            (self.max_iterations >= 1, "max_iterations must be 1 or more."),
            (0 <= self.tolerance < 1, "tolerance must be at least 0 and below 1."),
            (not (self.ridge and self.tune_ridge), "Give ridge or tune_ridge, not both."),
            (0 <= self.lasso < math.inf, "lasso must be a finite number, zero or more."),
            (not (self.lasso and self.tune_lasso), "Give lasso or tune_lasso, not both."),
        ]:
            if not holds:
                raise InvalidOptionError(message)
        if name := self.special:
            self._check_beside(name)

    def changed(self, **changes: Any) -> "Options":
        return Options(**vars(self) | changes)

    def _check_beside(self, name: str) -> None:
        if self.solver not in ("auto", "closed_form") or self.learning_rate is not None:
            descent = "learning_rate" if self.learning_rate else f"solver={self.solver}"
            raise InvalidOptionError(f"{name} cannot be used with {descent}. Leave {descent} out.")
        if self.tune_ridge and name != "standardize":
            raise InvalidOptionError(f"{name} cannot be used with tune_ridge. Give ridge a value.")

    @property
    def special(self) -> str | None:
        """The option, if any, that only the penalised algorithm can honour."""
        if self.lasso or self.tune_lasso:
            return "lasso" if self.lasso else "tune_lasso"
        if self.bounded:
            return "non_negative" if self.non_negative else "bounds"
        return "standardize" if self.standardize and self.has_penalty else None

    @property
    def has_penalty(self) -> bool:
        return bool(self.ridge or self.tune_ridge or self.lasso or self.tune_lasso)

    @property
    def scales_penalty(self) -> bool:
        if self.standardize is None:
            return bool(self.lasso or self.tune_lasso)
        return self.standardize and self.has_penalty

    @property
    def bounded(self) -> bool:
        return self.non_negative or self.bounds is not None

    def limits(self, terms: int) -> Floats:
        """The least coefficients, above the most."""
        limits = np.tile([[-np.inf], [np.inf]], terms)
        try:
            if self.bounds is not None:
                limits[0], limits[1] = self.bounds
        except (TypeError, ValueError):
            limits[:] = np.nan
        low, high = limits
        if self.non_negative:
            np.maximum(low, 0.0, out=low)
        if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
            raise InvalidOptionError(
                f"bounds must be the least and the most for each of the {terms:,} coefficients, "
                "and with any non_negative must leave each some value."
            )
        return limits

    def system(self, summary: Summary) -> System:
        # A power that the lower ones span may still be the cheapest way to fit, or the only one.
        spanned: list[int] | None = [] if self.special else None
        return System.of(summary, self.fit_intercept, self.basis, self.squared, spanned)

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


@dataclass(frozen=True)
class LassoPath:
    """The mean squared error of the out-of-fold predictions at each lasso, largest first."""

    lassos: Floats
    errors: Floats

    @property
    def best(self) -> float:
        return float(self.lassos[self.errors.argmin()])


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
    lasso: float = 0.0
    path: LassoPath | None = field(default=None, repr=False)
    squared_error: float
    # What the penalties add to that, unless it is ridge x the coefficients' squared length.
    penalty: float | None = None
    # The squared error of the model with no terms.
    null_error: float
    device: str = "cpu"
    # θ for the terms as supplied, which differ from the caller's only under a power basis.
    working: Floats = field(repr=False)
    # Without ridge. None when descent ran over the rows and built no summary.
    system: System | None = field(repr=False)
    history: History | None = field(repr=False)
    # What ties the training columns together. None under a penalty, which settles them all.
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
        if (penalty := self.penalty) is None:
            penalty = self.ridge and self.ridge * float(self.coefficients @ self.coefficients)
        return (self.squared_error + penalty) / (2 * self.weight)
