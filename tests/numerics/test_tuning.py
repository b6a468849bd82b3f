import numpy as np
import pytest
from scipy import sparse

import solvers
from solvers.fitting import fit_rows
from solvers.rows.source import ArrayRows


def left_out_error(X, y, weights, ridge, fit_intercept):
    """By refitting without each row in turn."""
    design = np.c_[np.full(len(y), float(fit_intercept)), X]
    penalty, total = np.diag([not fit_intercept] + [ridge] * X.shape[1]), 0.0
    for row in range(len(y)):
        others = design.T * weights * (np.arange(len(y)) != row)
        theta = np.linalg.solve(others @ design + penalty, others @ y)
        total += weights[row] * (y[row] - design[row] @ theta) ** 2
    return total


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", ["tall", "lone outlier", "collinear", "wide"])
def test_the_tuned_ridge_has_the_least_leave_one_out_error(shape, fit_intercept, form):
    rng = np.random.default_rng(0)
    X = rng.normal(1, size=(30, 45 if shape == "wide" else 8))
    y, weights = X[:, :8].sum(axis=1) + 3 * rng.normal(size=30), rng.uniform(0.2, 3, 30)
    if shape == "lone outlier":
        X[:, 0], y[0] = np.eye(30)[0], 200
    if shape == "collinear":
        X[:, 1] = 5 * X[:, 2]

    ridge = solvers.fit(
        form(X), y, weights=weights, tune_ridge=True, fit_intercept=fit_intercept
    ).ridge

    rivals = [*np.geomspace(1e-3, 1e5, 40), 0.99 * ridge, 1.01 * ridge]
    least = min(left_out_error(X, y, weights, each, fit_intercept) for each in rivals)
    assert left_out_error(X, y, weights, ridge, fit_intercept) <= least * (1 + 1e-9)


def test_the_tuned_ridge_does_not_depend_on_how_rows_are_cut_into_blocks():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(400, 10)), rng.normal(size=400)
    y += X[:, 0]

    streamed = fit_rows(ArrayRows(X, y, cells=500), solvers.Options(tune_ridge=True))

    assert streamed.ridge == pytest.approx(solvers.fit(X, y, tune_ridge=True).ridge, rel=1e-6)
