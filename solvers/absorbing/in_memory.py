"""`fit_panel` for arrays in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from solvers.absorbing.fitting import level_effects, panel_meat, solve_within, within_r2
from solvers.absorbing.leverage import check_leverage_size
from solvers.absorbing.within import Within
from solvers.errors import InvalidDataError, InvalidOptionError, OutOfRangeError
from solvers.fitting import fit_rows
from solvers.in_memory import checked_arrays
from solvers.inference.estimates import identifiable
from solvers.inference.intervals import Inference
from solvers.inference.wald import Wald
from solvers.linalg.arrays import Floats, Indices, Matrix
from solvers.linalg.threads import blas_threads, ordered_map
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import ArrayRows
from solvers.solution import Options

_EXACT = Options(solver="closed_form")


@dataclass(frozen=True)
class PanelFit:
    """A coefficient that the rows do not determine is NaN, as are its errors."""

    # With effects, that of the average level.
    intercept: float
    coefficients: Floats
    std_errors: Floats
    p_values: Floats
    covariance: Floats = field(repr=False)
    r2: float | None
    within_r2: float | None
    # For each absorbed column: its values in ascending order, and their effects.
    levels: list[Matrix] = field(repr=False)
    effects: list[Floats] = field(repr=False)


def fit_panel(
    X: Matrix,
    y: ArrayLike,
    *,
    absorb: Sequence[ArrayLike] = (),
    cluster: Sequence[ArrayLike] = (),
    hac_lags: int | None = None,
    robust_errors: bool = False,
    weights: ArrayLike | None = None,
) -> PanelFit:
    """Least squares with fixed effects, and ordinary, HC3, clustered or Newey-West errors.

    `absorb` and `cluster` are lists of columns, each with a number or a text for every row.
    """
    sandwiches = bool(len(cluster)) + (hac_lags is not None) + robust_errors
    if len(cluster) > 2 or sandwiches > 1:
        raise InvalidOptionError(
            "Give only one of hac_lags, robust_errors, and one or two columns in cluster."
        )
    X, target, by = checked_arrays(X, y, weights)
    distinct, places = _distinct([*absorb, *cluster])
    coded = list(ordered_map(lambda column: _coded(column, len(target), by), distinct))
    keys = [KeyColumn(place, len(coded[place][0])) for place in places]
    factors, clusters = keys[: len(absorb)], keys[len(absorb) :]
    if robust_errors and factors:
        check_leverage_size(factors)
    rows = ArrayRows(X, target, by, keys=tuple(codes for _, codes in coded))
    with blas_threads(1), np.errstate(all="ignore"):
        try:
            within = Within.of(rows, factors) if factors else None
            solution = solve_within(within) if within else fit_rows(rows, _EXACT)
        except OutOfRangeError as error:
            name = "y" if error.column == X.shape[1] else f"Column {error.column} of X"
            raise InvalidDataError(
                f"{name} holds NaN, infinity, or values too {error.size} to square in float64."
            ) from None
        system, error_sum = solution.system, solution.squared_error
        assert system is not None
        effects = level_effects(within, solution) if within else []
        meat = None
        if sandwiches:
            meat = panel_meat(solution, rows, within, factors, clusters, hac_lags)
        df = min(each.size for each in clusters) - 1 if clusters else None
        inference = Inference(system, error_sum, robust=meat, effects=effects, df=df)
        wald = Wald(system, inference, meat, solution.working)
        known = np.where(identifiable(system)[1:], 1.0, np.nan)
        has_errors = known * np.nan if sandwiches and meat is None else known
        errors = wald.std_errors()[1:] * has_errors
        return PanelFit(
            intercept=solution.intercept,
            coefficients=solution.coefficients * known,
            std_errors=errors,
            p_values=inference.p_values(solution.coefficients / errors),
            covariance=wald.covariance()[1:, 1:] * np.outer(has_errors, has_errors),
            r2=solution.r2,
            within_r2=within_r2(system, error_sum) if within else None,
            levels=[coded[factor.position][0] for factor in factors],
            effects=effects,
        )


def _distinct(columns: list[ArrayLike]) -> tuple[list[Matrix], list[int]]:
    """The different columns, and each one's place among them."""
    distinct: list[Matrix] = []
    places = []
    for column in map(np.asarray, columns):
        same = (j for j, each in enumerate(distinct) if np.array_equal(each, column))
        places.append(next(same, len(distinct)))
        if places[-1] == len(distinct):
            distinct.append(column)
    return distinct, places


def _coded(values: Matrix, rows: int, weights: Floats | None) -> tuple[Matrix, Indices]:
    """The values that rows of some weight have, and each row's place among them."""
    if values.shape != (rows,) or (values.dtype.kind not in "iuUS" and (values != values).any()):
        raise InvalidDataError(
            f"absorb and cluster take a list of columns, each with {rows:,} values and no NaN."
        )
    if values.dtype.kind == "i" and (high := int(values.max())) - (low := int(values.min())) < rows:
        codes = values.astype(np.intp, copy=False)
        levels, codes = np.arange(low, high + 1), codes - low if low else codes
    else:
        try:
            levels, codes = np.unique(values, return_inverse=True)
        except TypeError:
            raise InvalidDataError("Keys must be all numbers or all strings.") from None
    used = np.bincount(codes, weights, len(levels)) > 0
    return (levels, codes) if used.all() else (levels[used], (np.cumsum(used) - 1)[codes])
