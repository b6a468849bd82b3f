"""Rows for each kind of model, at any shape, with the right answer and the peers that fit them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from benchmarks.harness import answers

# How much less exact than the coefficients their standard errors may be.
_ERRORS_SLACK = 100


@dataclass(frozen=True, eq=False)
class Library:
    """An adapter's `module.function` and its environment, or an R adapter and "r"."""

    environment: str
    function: str
    options: dict = field(default_factory=dict)
    # Further options to try. The fastest count.
    choices: tuple[dict, ...] = ({},)
    # Values of its option `tol`, loosest first. The first that is accurate enough counts.
    tols: tuple[float, ...] = ()
    # How far off it may be, if it cannot meet the problem's own tolerance.
    leeway: float | None = None


@dataclass(eq=False, kw_only=True)
class Problem:
    # The features, then any keys, then `y`.
    columns: dict
    # Those of /fit.
    options: dict
    # The same fit in process, and its arguments.
    solver: Library | None = None
    arrays: tuple = ()
    peers: dict[str, Library]
    # The right answers, and how near a fit must come.
    estimates: np.ndarray
    errors: np.ndarray | None = None
    fitted: np.ndarray
    tolerance: float = answers.FIT_TOLERANCE
    # Picks what is checked from Fitline's table of coefficients.
    listed: Callable = lambda table: table["estimate"].to_numpy()
    # Gives the right model as `adapters/numpy_models.py` takes it.
    model: Callable[[], dict]

    @cached_property
    def table(self):
        return pa.table(self.columns)

    def check(self, found, leeway=None):
        """`found` is the estimates, and then perhaps their standard errors."""
        found, size, tolerance = np.ravel(found), self.estimates.size, leeway or self.tolerance
        if self.errors is not None and len(found) > size:
            answers.check(found[size:], self.errors, _ERRORS_SLACK * tolerance)
            found = found[:size]
        return answers.check(found, self.estimates.ravel(), tolerance)
