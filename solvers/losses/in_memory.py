"""Logistic, Poisson and Huber regression for arrays in memory.

Each minimises the weighted deviance + ridge * ||b||². X is (rows, terms), dense or SciPy sparse,
and nothing passed in is modified. Each raises a `SolverError` that says what to change.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from solvers.errors import InvalidDataError, NotConvergedError, OutOfRangeError
from solvers.in_memory import checked_arrays, one_per_row
from solvers.inference.estimates import std_errors
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Matrix, is_sparse
from solvers.linalg.threads import blas_threads
from solvers.losses.fit import Fitted, LossFit
from solvers.losses.huber import Huber
from solvers.losses.likelihood import fit_likelihood
from solvers.losses.logistic import Logistic
from solvers.losses.poisson import Poisson
from solvers.losses.robust import fit_robust
from solvers.rows.source import BLOCK_CELLS, ArrayRows, Block, Rows
from solvers.solution import Options

# Every pass is so much quicker down columns than along rows this short, that a copy pays.
_SHORT_ROW = 16


@dataclass(frozen=True)
class LossSolution:
    intercept: float
    coefficients: Floats
    # Of the intercept and then each coefficient. NaN under ridge, and for collinear terms.
    std_errors: Floats
    iterations: int
    # Huber's scale: the median absolute residual, in standard deviations.
    scale: float | None
    fitted: Fitted = field(repr=False)

    def predict(self, X: Matrix, exposure: ArrayLike = 1.0) -> Floats:
        """Probabilities, robust means, or expected counts for that exposure."""
        X = checked_arrays(X, np.zeros(np.shape(X)[0]), None)[0]
        eta = self.fitted.line.at(Block(X, np.zeros(X.shape[0])))
        return np.asarray(self.fitted.loss.mean(eta) * np.asarray(exposure, float))


def fit_logistic(
    X: Matrix,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    standardize: bool = False,
    robust_errors: bool = False,
) -> LossSolution:
    """y holds booleans, or 0 and 1. The coefficients are in log odds."""
    solve = partial(fit_likelihood, Logistic())
    options = Options(fit_intercept=fit_intercept, ridge=ridge, standardize=standardize)
    return _fit(solve, X, y, weights, None, options, robust_errors)


def fit_poisson(
    X: Matrix,
    y: ArrayLike,
    *,
    exposure: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    standardize: bool = False,
    robust_errors: bool = True,
) -> LossSolution:
    """The expected count is exposure * exp(intercept + X @ b)."""
    solve = partial(fit_likelihood, Poisson())
    options = Options(fit_intercept=fit_intercept, ridge=ridge, standardize=standardize)
    return _fit(solve, X, y, weights, exposure, options, robust_errors)


def fit_huber(
    X: Matrix,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    standardize: bool = False,
    robust_errors: bool = False,
) -> LossSolution:
    """As statsmodels' RLM does by default. A weight counts a row so many times."""
    solve = partial(fit_robust, sandwich=robust_errors)
    options = Options(fit_intercept=fit_intercept, ridge=ridge, standardize=standardize)
    return _fit(solve, X, y, weights, None, options, robust_errors)


def _fit(
    solve: Callable[[Rows, Options], LossFit],
    X: Matrix,
    y: ArrayLike,
    weights: ArrayLike | None,
    exposure: ArrayLike | None,
    options: Options,
    robust_errors: bool,
) -> LossSolution:
    X, target, checked_weights = checked_arrays(X, y, weights)
    if not np.isfinite(target).all():
        raise _not_finite("y")
    if not is_sparse(X) and X.shape[1] <= _SHORT_ROW and X.size <= BLOCK_CELLS:
        X = np.asfortranarray(X)
    rows = ArrayRows(X, target, checked_weights, offset=_offset(exposure, len(target)))
    try:
        fit = solve(rows, options)
    except (OutOfRangeError, NotConvergedError):
        # Looking for NaN only now saves clean data a pass.
        if not np.isfinite(X.data if is_sparse(X) else X).all():
            raise _not_finite("X") from None
        raise
    errors = np.full(rows.terms + 1, np.nan)
    if not options.ridge and (rows.count > fit.parameters or not robust_errors):
        with blas_threads(1):
            meat = fit.independent_meat(rows) if robust_errors else None
            if meat or not robust_errors:
                inference = Inference(fit.system, 0.0, robust=meat, sigma=fit.sigma)
                errors = std_errors(fit.system, inference)
    theta, loss = fit.theta, fit.fitted.loss
    scale = loss.scale if isinstance(loss, Huber) else None
    return LossSolution(float(theta[0]), theta[1:], errors, fit.steps, scale, fit.fitted)


def _not_finite(name: str) -> InvalidDataError:
    return InvalidDataError(f"{name} holds NaN or infinity. Remove those rows or fill them in.")


def _offset(exposure: ArrayLike | None, rows: int) -> Floats | None:
    if exposure is None:
        return None
    checked = one_per_row("exposure", exposure, rows)
    if not 0 < checked.min() <= checked.max() < np.inf:
        raise InvalidDataError("exposure must be finite and above zero.")
    return np.log(checked)
