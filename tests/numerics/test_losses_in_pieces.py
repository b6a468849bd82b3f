"""Fits of enough rows to start from a sample, and to be read in several pieces."""

import numpy as np
import pytest
from scipy import stats

from solvers import fit_huber, fit_poisson
from solvers.losses.likelihood import fit_likelihood
from solvers.losses.measures import measure
from solvers.losses.poisson import Poisson
from solvers.rows.source import ArrayRows
from solvers.solution import Options


def counts(terms):
    rng = np.random.default_rng(terms)
    X = rng.normal(size=(60_000, terms))
    weights, exposure = rng.uniform(0.5, 2, (2, len(X)))
    y = rng.poisson(exposure * np.exp(X @ rng.normal(0, 0.2, terms))) * 1.0
    return X, y, weights, exposure


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("terms", [7, 18])
def test_poisson_errors_are_the_textbook_sandwich(terms, order):
    X, y, weights, exposure = counts(terms)

    fit = fit_poisson(np.asarray(X, order=order), y, weights=weights, exposure=exposure)

    A = np.column_stack([np.ones(len(y)), X])
    mean = exposure * np.exp(fit.intercept + X @ fit.coefficients)
    pulls = np.linalg.solve((A.T * weights * mean) @ A, A.T * weights * (y - mean))
    np.testing.assert_allclose(pulls.sum(axis=1), 0, atol=1e-11)
    np.testing.assert_allclose(fit.std_errors, np.linalg.norm(pulls, axis=1), rtol=1e-6)


def test_measures_add_up_over_the_pieces():
    X, y, weights, exposure = counts(7)
    rows = ArrayRows(X, y, weights, offset=np.log(exposure))
    fit = fit_likelihood(Poisson(), rows, Options())

    found = measure(rows, fit)

    mean = exposure * np.exp(fit.theta[0] + X @ fit.theta[1:])
    null = exposure * (weights @ y) / (weights @ exposure)
    fitted, flat, best = (weights @ stats.poisson.logpmf(y, each) for each in (mean, null, y))
    assert found.log_likelihood == pytest.approx(fitted, rel=1e-11)
    assert found.null_deviance == pytest.approx(2 * (best - flat), rel=1e-11)
    assert found.pearson == pytest.approx(weights @ ((y - mean) ** 2 / mean), rel=1e-11)
    np.testing.assert_allclose(found.means, np.average(X, 0, weights), atol=1e-14)


def test_huber_converges_between_two_opposite_outliers_of_great_leverage():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(1500, 2)), rng.normal(size=1500)
    X[:2, 0], noise[:2] = 1e7, [1e9, -1e9]
    y = X @ [1.0, -1.0] + noise

    fit = fit_huber(X, y)

    residuals = y - fit.intercept - X @ fit.coefficients
    scale = np.median(np.abs(residuals)) / stats.norm.ppf(0.75)
    clipped = residuals.clip(-1.345 * scale, 1.345 * scale)
    np.testing.assert_allclose([clipped.sum(), *clipped @ X], 0, atol=1e-6)
