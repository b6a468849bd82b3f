"""The Newton loop on arrays: at any size, in any units, and when there is no best fit."""

from functools import reduce

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import roc_auc_score

from solvers import InvalidDataError, SeparationError, fit_huber, fit_logistic, fit_poisson
from solvers.losses import ranking
from solvers.rows.source import ArrayRows

EACH_LOSS = pytest.mark.parametrize("fit", [fit_logistic, fit_poisson, fit_huber])


def draw(fit, rows=300, terms=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-40, 40, (rows, terms)) / 16
    eta = 0.2 + X @ rng.normal(0, 0.3, terms)
    if fit is fit_huber:
        return X, eta + rng.normal(size=rows) + 20 * (rng.random(rows) < 0.1)
    return X, rng.poisson(np.exp(eta)) if fit is fit_poisson else rng.random(rows) < special.expit(
        eta
    )


def oracle(fit, X, y):
    A = sm.add_constant(X)
    if fit is fit_huber:
        return sm.RLM(y, A).fit(conv="coefs", tol=1e-13, maxiter=500)
    if fit is fit_poisson:
        return sm.Poisson(y, A).fit(disp=0, tol=1e-13, cov_type="HC0")
    return sm.Logit(y, A).fit(disp=0, tol=1e-13)


def theta(solution):
    return np.append(solution.intercept, solution.coefficients)


@EACH_LOSS
@pytest.mark.parametrize("rows", [30, 5000, 60_000])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_estimates_and_errors_are_those_of_statsmodels(fit, rows, form):
    X, y = draw(fit, rows)
    expected, found = oracle(fit, X, y), fit(form(X), y)

    assert_allclose(theta(found), expected.params, rtol=1e-8)
    assert_allclose(found.std_errors, expected.bse, rtol=1e-6)


@EACH_LOSS
def test_a_term_that_the_sample_misses_is_fitted_as_exactly(fit):
    X, y = draw(fit, 60_000)
    X = np.c_[X, np.isin(np.arange(len(X)), np.arange(1, 12))]
    expected, found = oracle(fit, X, y), fit(X, y)

    assert_allclose(theta(found), expected.params, rtol=1e-8)
    assert_allclose(found.std_errors, expected.bse, rtol=1e-6)


@EACH_LOSS
@pytest.mark.parametrize("rows", [300, 30_000])
def test_integer_weights_act_like_repeated_rows(fit, rows):
    X, y = draw(fit, rows)
    counts = np.random.default_rng(1).integers(0, 4, rows)

    expected = oracle(fit, X.repeat(counts, axis=0), y.repeat(counts))

    assert_allclose(theta(fit(X, y, weights=counts)), expected.params, rtol=1e-8)


@EACH_LOSS
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_epoch_times_and_odd_units_cost_no_digits(fit, form):
    X, y = draw(fit)
    units, expected = np.array([1, 2.0**-40, 2.0**40]), oracle(fit, X, y)

    found = fit(form(X * units + [1.7e9, 0, 0]), y)

    assert_allclose(found.coefficients * units, expected.params[1:], rtol=1e-10)
    assert_allclose(found.std_errors[1:] * units, expected.bse[1:], rtol=1e-8)


@EACH_LOSS
def test_collinear_terms_share_their_effect_and_have_no_errors(fit):
    X, y = draw(fit)
    expected = oracle(fit, X, y)

    found = fit(np.c_[X, X[:, 0], np.full(len(X), 7)], y)

    half = expected.params[1] / 2
    assert_allclose(found.coefficients, [half, *expected.params[2:], half, 0], atol=1e-10)
    assert_allclose(found.std_errors[1:], [np.nan, *expected.bse[2:], np.nan, np.nan], rtol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("rows", "terms"), [(300, 3), (20, 40)])
def test_ridge_is_added_to_the_deviance(rows, terms, standardize):
    exact = {"solver": "newton-cholesky", "tol": 1e-13}
    for fit, peer in [
        (fit_logistic, LogisticRegression(C=1 / 5, **exact)),
        (fit_poisson, PoissonRegressor(alpha=5 / rows, **exact)),
    ]:
        X, y = draw(fit, rows, terms)
        X = np.c_[X, 3 * X[:, 0]]
        units = X.std(axis=0) if standardize else 1

        found = fit(X, y, ridge=5, standardize=standardize)

        assert_allclose(found.coefficients * units, peer.fit(X / units, y).coef_.ravel(), atol=1e-9)
        assert np.isnan(found.std_errors).all()


def test_huber_with_ridge_balances_its_clipped_residuals_against_the_penalty():
    X, y = draw(fit_huber)

    found = fit_huber(X, y, ridge=200)

    residuals = y - found.predict(X)
    cutoff = 1.345 * np.median(np.abs(residuals)) / special.ndtri(0.75)
    pull = residuals.clip(-cutoff, cutoff) @ sm.add_constant(X)
    assert_allclose(pull, np.append(0, 200 * found.coefficients), atol=1e-8)


@pytest.mark.parametrize("rows", [300, 30_000])
def test_huber_ignores_the_size_of_an_outlier_and_the_level_of_the_target(rows):
    X, y = draw(fit_huber, rows)
    y = (y * 1024).round() / 1024
    y[0] = 1e3
    expected = oracle(fit_huber, X, y)
    y[0] = 1e18

    assert_allclose(fit_huber(X, y + 2.0**40).coefficients, expected.params[1:], rtol=1e-8)


def test_wild_values_in_rare_levels_cost_huber_few_passes(monkeypatch):
    passes, run = [], ArrayRows.reduce
    monkeypatch.setattr(ArrayRows, "reduce", lambda *given: passes.append(1) or run(*given))
    for seed in range(20):
        rng, rows = np.random.default_rng(seed), np.arange(21_000)
        X = np.c_[rng.normal(size=len(rows)), rows, rows // 3 == 0, rows // 7 == 9, rows // 40 == 3]
        y = X[:, 0] + rng.standard_t(2, len(rows))
        y[[1, 65, 130]] = rng.choice([-1, 1], 3) * 10 ** rng.uniform(2, 9, 3)
        passes.clear()

        fit_huber(X, y)

        assert len(passes) < 200


@pytest.mark.parametrize("rows", [300, 8000, 45_000])
def test_huber_has_no_scale_for_a_target_that_is_mostly_zero(rows):
    X, y = draw(fit_huber, rows)

    with pytest.raises(InvalidDataError, match="median residual is 0"):
        fit_huber(X, y * (np.arange(rows) % 5 == 0))


def is_separated(A, sides):
    """By linear programming: whether some direction helps a row and harms none."""
    free, held = A[sides != 0] * sides[sides != 0, None], A[sides == 0]
    zeros = np.zeros(len(free)), np.zeros(len(held))
    best = optimize.linprog(-free.sum(axis=0), -free, zeros[0], held, zeros[1], bounds=(-1, 1))
    return -best.fun > 1e-7


@pytest.mark.parametrize("fit", [fit_logistic, fit_poisson])
def test_separation_is_refused_exactly_when_there_is_no_best_fit(fit):
    verdicts = []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        rows = rng.integers(15, 60)
        X = np.c_[rng.integers(0, 4, (rows, 2)), np.eye(3)[rng.integers(0, 3, rows), 1:]]
        eta = (X - X.mean(axis=0)) @ rng.normal(0, 2, 4)
        counts = rng.poisson(np.exp(eta - 1))
        y = counts if fit is fit_poisson else np.minimum(counts, 1)
        A = np.c_[np.ones(rows), X]
        verdicts.append(is_separated(A, np.where(y == 0, -1, int(fit is fit_logistic))))

        if verdicts[-1]:
            with pytest.raises(SeparationError):
                fit(X, y)
        else:
            assert_allclose((y - fit(X, y).predict(X)) @ A, 0, atol=1e-10 * y.sum())
    assert 15 < sum(verdicts) < 105


def test_separation_names_the_terms_among_many_rows():
    X, y = draw(fit_logistic, 60_000)
    rare = np.zeros(len(X))
    rare[np.flatnonzero(y)[:2]] = 1
    gap = X[:, 0] - X[:, 2]

    for terms, target, named in [(np.c_[X, rare], y, {3}), (X, np.where(gap, gap > 0, y), {0, 2})]:
        with pytest.raises(SeparationError) as caught:
            fit_logistic(terms, target)
        assert set(caught.value.terms) == named


@pytest.mark.parametrize("far", [1e3, 1e12, 1e30])
@pytest.mark.parametrize("fit", [fit_logistic, fit_poisson])
def test_extreme_fitted_values_are_not_taken_for_separation(fit, far):
    X, y = draw(fit)
    expected = oracle(fit, X, y)
    outlier = [-far * np.sign(expected.params[1]), 0, 0]

    found = fit(np.vstack([X, outlier]), np.append(y, 0))

    assert_allclose(theta(found), expected.params, rtol=1e-8)


@pytest.mark.parametrize("ridge", [0, 1e-3])
@pytest.mark.parametrize("rows", [3000, 30_000])
@pytest.mark.parametrize("fit", [fit_logistic, fit_poisson])
def test_rare_levels_far_from_the_other_rows_reach_the_optimum(fit, rows, ridge):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.normal(size=(rows, 2)), np.zeros((rows, 3))]
        y = rng.poisson(np.exp(X[:, :2] @ rng.normal(0, 2, 2) + rng.normal(0, 3)))
        y = y if fit is fit_poisson else np.minimum(y, 1)
        y[-20:] = np.arange(20) % 2
        for level, members in enumerate(np.split(np.arange(1, 28), [2, 7])):
            X[members, 2 + level], y[members] = 1, members % 2
            X[members, level % 2] += rng.choice([-1, 1]) * 10 ** rng.uniform(0, 5)

        found, A = fit(X, y, ridge=ridge), sm.add_constant(X)

        gradient = (y - found.predict(X)) @ A - ridge * np.append(0, found.coefficients)
        assert_allclose(gradient / ((y + 1) @ np.abs(A)), 0, atol=1e-7)


def test_one_pair_out_of_order_is_enough_for_a_best_fit():
    x = np.arange(2000.0)
    y = (x >= 1000) ^ np.isin(x, [999, 1000])

    found = fit_logistic(x[:, None], y)

    near = slice(950, 1050)
    expected = oracle(fit_logistic, x[near] - 1000, y[near])
    assert found.coefficients[0] == pytest.approx(expected.params[1], rel=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e3])
@pytest.mark.parametrize("tied", [0, 0.5, 1])
def test_an_auc_of_very_many_rows_is_nearly_exact_in_bounded_memory(monkeypatch, unit, tied):
    monkeypatch.setattr(ranking, "EXACT_ROWS", 4000)
    rng = np.random.default_rng(0)
    eta, weights = rng.normal(size=50_000), rng.uniform(0, 2, 50_000)
    eta = np.where(rng.random(len(eta)) < tied, eta.round(), eta)
    y = 1.0 * (rng.random(len(eta)) < special.expit(eta))
    blocks = np.split(np.stack([y, unit * eta, weights]), 20, axis=1)

    merged = reduce(ranking.Ranking.merge, (ranking.Ranking.of(*block) for block in blocks))

    assert max(merged.no.size, merged.yes.size) <= 4000
    expected = roc_auc_score(y, eta, sample_weight=weights)
    assert merged.auc() == pytest.approx(expected, abs=1e-12 if tied == 1 else 1 / 4000)


@EACH_LOSS
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused(fit, value):
    X, y = draw(fit)
    X[5, 1] = value

    with pytest.raises(InvalidDataError, match="X holds NaN"):
        fit(X, y)
