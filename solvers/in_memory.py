"""`fit` for arrays in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.errors import InvalidDataError, InvalidOptionError, OutOfRangeError
from solvers.fitting import fit_rows
from solvers.inference.cross_validation import summarize_folds
from solvers.linalg.arrays import Floats, Matrix, is_sparse
from solvers.rows import gpu
from solvers.rows.source import ArrayRows
from solvers.rows.splits import Folds
from solvers.solution import Options, Solution


def fit(
    X: Matrix,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    cv: int = 5,
    seed: int | None = 0,
    **options: Any,
) -> Solution:
    """Minimise sum(weights * (y - intercept - X @ b)²) + ridge * ||b||² + lasso * ||b||₁.

    X is (rows, terms), dense or SciPy sparse; nothing passed in is modified. `options` are
    the fields of `Options`. `tune_lasso` uses `cv` folds, which are consecutive if `seed` is None.
    Raises a `SolverError` that says what to change.
    """
    settings = Options(**options)
    X, target, checked_weights = checked_arrays(X, y, weights)
    rows = ArrayRows(X, target, checked_weights)
    if gpu.takes_gpu(rows, settings.device):
        rows = ArrayRows(X, target, checked_weights, gpu.BLOCK_CELLS)
    with naming_bad_values(X, target):
        if not settings.tune_lasso:
            return fit_rows(rows, settings)
        if not 2 <= cv <= rows.count:
            raise InvalidOptionError(f"cv must be from 2 to the number of rows, {rows.count:,}.")
        return summarize_folds(rows, Folds(rows.count, cv, seed)).fit(rows, settings)


@contextmanager
def naming_bad_values(X: Matrix, target: Floats) -> Iterator[None]:
    try:
        yield
    except OutOfRangeError as error:
        # Looking for NaN only now saves clean data a pass.
        for name, values in [("X", X.data if is_sparse(X) else X), ("y", target)]:
            if not np.isfinite(values).all():
                raise InvalidDataError(
                    f"{name} holds NaN or infinity. Remove those rows or fill them in."
                ) from None
        raise OutOfRangeError("y", error.size) if error.column == X.shape[1] else error from None


def checked_arrays(
    X: Matrix, y: ArrayLike, weights: ArrayLike | None
) -> tuple[Matrix, Floats, Floats | None]:
    X = _as_csr(X) if is_sparse(X) else _numbers("X", X)
    if X.ndim != 2 or 0 in X.shape:
        raise InvalidDataError(f"X must have rows and columns, but its shape is {X.shape}.")
    target = one_per_row("y", y, X.shape[0])
    if weights is None:
        return X, target, None
    checked = one_per_row("weights", weights, X.shape[0])
    if not (checked.min() >= 0 and 0 < checked.max() < np.inf):
        raise InvalidDataError("weights must be finite, none negative and at least one positive.")
    return X, target, checked


def _as_csr(X: Matrix) -> Matrix:
    from scipy import sparse

    X = sparse.csr_array(X)
    _numbers("X", X.data)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _numbers(name: str, values: ArrayLike) -> Any:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        array = np.asarray("")
    if array.dtype.kind not in "biuf":
        raise InvalidDataError(f"{name} must be a rectangular array of real numbers.")
    return array


def one_per_row(name: str, values: ArrayLike, rows: int) -> Floats:
    array: Floats = _numbers(name, values).astype(np.float64, copy=False)
    if array.shape != (rows,):
        raise InvalidDataError(
            f"{name} must have one number for each of the {rows:,} rows of X, "
            f"but its shape is {array.shape}."
        )
    return array
