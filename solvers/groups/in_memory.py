"""`fit_groups` for arrays in memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.errors import InvalidDataError, InvalidOptionError
from solvers.groups.fits import GroupFits
from solvers.groups.refining import refine_groups
from solvers.groups.separate import solve_groups
from solvers.groups.shrinking import Population, fit_population, shrink_groups
from solvers.groups.summarize import summarize_groups
from solvers.in_memory import checked_arrays, naming_bad_values
from solvers.linalg.arrays import Floats, Indices, Matrix, is_sparse
from solvers.rows.fading import Fading
from solvers.rows.source import ArrayRows
from solvers.solution import Options

_BLOCK_CELLS = 1 << 25


@dataclass(frozen=True)
class GroupedSolution:
    """Position i of each array in `fits` belongs to `keys[i]`. The keys ascend."""

    keys: NDArray[Any]
    fits: GroupFits
    # With `shrink`: the mean line, and the spread about it.
    population: Population | None

    def predict(self, X: Matrix, keys: ArrayLike) -> Floats:
        """NaN for an unseen key, and for a row that its group's rows cannot predict."""
        X, keys = X.tocsr() if is_sparse(X) else np.asarray(X, float), np.asarray(keys)
        if X.shape != (keys.size, self.fits.origin.shape[1]):
            raise InvalidDataError(
                f"X must have a row for each of the {keys.size:,} keys, and the fit's "
                f"{self.fits.origin.shape[1]:,} columns, but its shape is {X.shape}."
            )
        at = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        theta = self.fits.theta[at]
        parts = X.multiply(theta[:, 1:]) if is_sparse(X) else X * theta[:, 1:]
        unknown = (self.keys[at] != keys) | self.fits.relations.broken(at, X)
        return np.where(unknown, np.nan, theta[:, 0] + np.ravel(parts.sum(axis=1)))


def fit_groups(
    X: Matrix,
    y: ArrayLike,
    keys: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    half_life: float | None = None,
    shrink: bool = False,
) -> GroupedSolution:
    """What `fit` gives the rows of each key alone. `keys` has a number or a string for each row.

    `half_life` counts each group's own rows. `shrink` pulls each group towards the others, by a
    random-coefficient model. Raises a `SolverError` that says what to change.
    """
    Options(ridge=ridge)
    if half_life is not None and not 0 < half_life < math.inf:
        raise InvalidOptionError("half_life must be a finite number above zero.")
    if ridge and shrink:
        raise InvalidOptionError("Give ridge or shrink, not both.")
    X, target, checked_weights = checked_arrays(X, y, weights)
    labels, codes = _coded(np.asarray(keys), len(target))
    rows = ArrayRows(X, target, checked_weights, _BLOCK_CELLS, keys=(codes,))
    with naming_bad_values(X, target):
        summaries = summarize_groups(rows, None if half_life is None else Fading(half_life))
    found = summaries.codes if labels is None else labels[summaries.codes]
    if not shrink:
        refine_groups(summaries, rows, fit_intercept=fit_intercept, ridge=ridge)
        fits = solve_groups(summaries, fit_intercept=fit_intercept, ridge=ridge)
        return GroupedSolution(found, fits, None)
    population = fit_population(summaries, fit_intercept=fit_intercept)
    return GroupedSolution(found, shrink_groups(summaries, population), population)


def _coded(keys: NDArray[Any], rows: int) -> tuple[NDArray[Any] | None, Indices]:
    """The distinct keys and each row's place among them; or None, and keys that serve as codes."""
    if keys.shape != (rows,):
        raise InvalidDataError(
            f"keys must have one value for each of the {rows:,} rows of X, "
            f"but its shape is {keys.shape}."
        )
    if keys.dtype.kind in "iu" and keys.min() >= 0 and keys.max() < 2**31:
        return None, keys.astype(np.intp, copy=False)
    try:
        labels, codes = np.unique(keys, return_inverse=True)
        if (labels == labels).all():
            return labels, codes
    except TypeError:
        pass
    raise InvalidDataError("keys must be all numbers or all strings, with none missing.")
