"""The tuned lasso and bounds. The right answers come from proximal gradient steps."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import answers, data
from benchmarks.problems import Library, Problem
from solvers.rows.splits import Folds

_ACCURACY, _FOLDS, _TOLS = 1e-7, 5, (1e-4, 1e-6, 1e-8, 1e-10, 1e-12)


def _lines(X, y, alphas=None, standardize=False, least=-np.inf):
    """θ at each of scikit-learn's alphas, with no slope under `least`."""
    centred = X - X.mean(axis=0)
    gram, pull = centred.T @ centred / len(y), y @ centred / len(y)
    scales = np.sqrt(gram.diagonal()) if standardize else np.ones(len(gram))
    if alphas is None:
        alphas = np.abs(pull / scales).max() * np.geomspace(1, 1e-3, 100)
    rate, slopes = 1 / np.linalg.eigvalsh(gram)[-1], np.zeros((len(gram), len(alphas)))
    while True:
        moved = slopes + rate * (pull[:, None] - gram @ slopes)
        shrunk = np.sign(moved) * np.maximum(np.abs(moved) - rate * np.outer(scales, alphas), 0)
        shrunk = np.maximum(shrunk, least)
        if np.abs(shrunk - slopes).max() < 1e-13:
            return alphas, np.vstack([y.mean() - X.mean(axis=0) @ shrunk, shrunk])
        slopes = shrunk


def _tuned(X, y, seed, standardize):
    # Only which row falls in which fold comes from Fitline.
    labels = Folds(len(y), _FOLDS, seed).labels(0, len(y))
    (alphas, whole), errors = _lines(X, y, None, standardize), 0
    for held in (labels == fold for fold in range(_FOLDS)):
        _, lines = _lines(X[~held], y[~held], alphas, standardize)
        errors += np.square(answers.predict(lines, X[held]) - y[held, None]).sum(axis=0)
    return whole[:, errors.argmin()]


def _problem(X, y, theta, options, solver_options, peers):
    return Problem(
        columns=data.named(X) | {"y": y},
        options={"target": "y"} | options,
        solver=Library("fitline", "fitline_fits.fit", solver_options),
        arrays=(X, y),
        peers=peers,
        estimates=theta,
        fitted=answers.predict(theta, X),
        tolerance=_ACCURACY,
        model=lambda: {"kind": "line", "theta": theta},
    )


def lasso(rng, rows, terms):
    """As `LassoCV` does it: folds of adjacent rows, and no scaling."""
    X = rng.standard_normal((rows, terms))
    y = 3 + X[:, ::5].sum(axis=1) + terms**0.5 * rng.standard_normal(rows)
    jobs = ({"n_jobs": -1}, {"n_jobs": None})
    peers = {"LassoCV": Library("plain", "sklearn_fits.tuned_lasso", choices=jobs, tols=_TOLS)}
    options, theta = {"tune_lasso": True, "standardize": False}, _tuned(X, y, None, False)
    return _problem(X, y, theta, options | {"split": "last"}, options | {"seed": None}, peers)


def lasso_by_default(problem):
    """The solver and the estimates become those of random folds and `standardize`."""
    solver = replace(problem.solver, options={"tune_lasso": True})
    return replace(problem, solver=solver, estimates=_tuned(*problem.arrays, 0, True))


def bounds(rng, rows, terms):
    """About half of the true slopes are negative, so those bounds hold."""
    X, y = data.problem(rng, rows, terms)
    peers = {
        "LinearRegression": Library("plain", "sklearn_fits.linear_regression", {"positive": True}),
        "Lasso": Library("plain", "sklearn_fits.non_negative_lasso", tols=_TOLS),
    }
    options = {"non_negative": True}
    return _problem(X, y, _lines(X, y, [0], least=0)[1][:, 0], options, options, peers)
