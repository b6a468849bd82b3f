"""Absorbed effects and sandwich covariances on arrays, in one block and in many."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu

import solvers
from solvers.absorbing import in_memory, levels
from solvers.absorbing.in_memory import fit_panel
from solvers.absorbing.within import DISCONNECTED, Within
from solvers.errors import NotConvergedError
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import ArrayRows
from tests.api.test_standard_errors import FIXEST
from tests.panels import panel

FAR = np.array([1e4, 0])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(in_memory, "ArrayRows", partial(ArrayRows, cells=200))


def indicators(codes):
    codes = np.unique(codes, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def drawn(rng, *factors):
    shared = sum(rng.normal(size=(codes.max() + 1, 3))[codes] for codes in factors)
    X = rng.normal(size=(len(shared), 2)) + shared[:, :2]
    return X, X @ [1.0, -2.0] + 3 * shared[:, 2] + rng.normal(size=len(X))


def test_an_a_a_test_with_repeated_users_rejects_one_time_in_twenty():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(200), rng.integers(1, 12, 200))

    def rejects(**errors):
        arm = rng.integers(2, size=(200, 1))[users]
        y = rng.normal(size=200)[users] + rng.normal(size=len(users))
        return fit_panel(arm, y, **errors).p_values[0] < 0.05

    assert 0.04 <= np.mean([rejects(cluster=[users]) for _ in range(2000)]) <= 0.06
    assert np.mean([rejects() for _ in range(200)]) > 0.25


@pytest.mark.parametrize("lags", [0, 3, 150])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_newey_west_windows_reach_across_blocks(small_blocks, lags, form):
    rng = np.random.default_rng(lags)
    X, y, weights = rng.normal(size=(400, 2)), rng.normal(size=400).cumsum(), rng.uniform(1, 9, 400)
    expected = sm.WLS(y, sm.add_constant(X), weights).fit(
        cov_type="HAC", cov_kwds={"maxlags": lags}
    )

    fit = fit_panel(form(X + FAR), y, hac_lags=lags, weights=weights)

    assert_allclose(fit.covariance, expected.cov_params()[1:, 1:], rtol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("absorbs", [False, True])
def test_two_way_clusters_span_blocks(small_blocks, form, absorbs):
    rng = np.random.default_rng(1)
    first, second, firm = (
        rng.integers(300, size=900),
        rng.integers(20, size=900),
        np.arange(900) % 7,
    )
    X, y = drawn(rng, first, second)
    design = np.column_stack([X, indicators(firm * absorbs).toarray()])
    plain = sm.OLS(y, design).fit()
    parts = [
        indicators(keys).T @ (design * plain.resid[:, None])
        for keys in (first, second, 20 * first + second)
    ]
    meat, bread = (
        sum(s * p.T @ p for s, p in zip((1, 1, -1), parts, strict=True)),
        plain.normalized_cov_params,
    )
    expected = 20 / 19 * 899 / plain.df_resid * bread @ meat @ bread

    fit = fit_panel(form(X + FAR), y, absorb=[firm] * absorbs, cluster=[first, second])

    assert_allclose(fit.covariance, expected[:2, :2], rtol=1e-8)


@pytest.mark.parametrize("way", ["whole", "band", "iterating"])
@pytest.mark.parametrize("seed", range(12))
def test_any_factors_give_the_fit_of_their_indicators(small_blocks, monkeypatch, way, seed):
    monkeypatch.setattr(levels, "DENSE_LEVELS", 1500 * (way == "whole"))
    monkeypatch.setattr(levels, "_BAND_CELLS", 10**6 * (way == "band"))
    rng = np.random.default_rng(seed)
    unit, year = rng.integers(80, size=300), rng.integers(8, size=300)
    choices = [
        year,
        unit % 5,
        unit % 4 * 9 + year,
        unit % 6 + year,
        unit % 6,
        unit // 2 + year // 7,
    ]
    factors = [unit, *rng.choice(choices, 1 + seed % 3, replace=False)]
    X, y = drawn(rng, *factors)
    weights = 10 ** rng.uniform(-2, 2, 300)
    D = sparse.hstack(list(map(indicators, factors))).toarray()
    roots = np.sqrt(weights)
    theta = np.linalg.lstsq(np.hstack([X, D]) * roots[:, None], y * roots, rcond=1e-11)[0]
    codes = [np.unique(each, return_inverse=True)[1] for each in factors]
    # Rows that join the levels of different rows are estimable only if they mix the training rows.
    joined = [rng.permutation(each) for each in codes]
    new = sparse.hstack(list(map(indicators, joined))).toarray()
    estimable = abs(new - new @ np.linalg.pinv(D, rcond=1e-11) @ D).max(axis=1) < 1e-8

    fit = fit_panel(X, y, absorb=factors, weights=weights)
    keys = [KeyColumn(j, each.max() + 1) for j, each in enumerate(codes)]
    null = Within.of(ArrayRows(X, y, weights, keys=tuple(codes)), keys).null_effects

    assert_allclose(fit.coefficients, theta[:2], rtol=1e-10)
    assert_allclose(fit.intercept + sum(map(np.take, fit.effects, codes)), D @ theta[2:], atol=1e-8)
    gaps = np.zeros(300) if null is None else sum(map(np.take, null, joined))
    assert_allclose(abs(gaps) <= DISCONNECTED, estimable)


def test_a_long_chain_of_firms_is_solved_exactly():
    rng, firms = np.random.default_rng(0), 20_000
    worker = np.arange(8 * firms) // 4
    # Each firm has two workers, and one of them spends one year at the next firm.
    firm = np.minimum(worker // 2 + (np.arange(len(worker)) % 8 == 0), firms - 1)
    X, y = drawn(rng, worker, firm)
    X = np.column_stack([X, np.sqrt(firm) + np.sin(worker)])
    D = sparse.hstack([indicators(worker), indicators(firm)[:, 1:]], format="csc")
    both = np.column_stack([X[:, :2], y])
    both -= D @ splu((D.T @ D).tocsc()).solve(D.T @ both)

    fit = fit_panel(X, y, absorb=[worker, rng.permutation(firms)[firm]])

    assert_allclose(fit.coefficients, [*np.linalg.lstsq(both[:, :2], both[:, 2])[0], np.nan], 1e-11)


def test_effects_that_do_not_converge_are_refused(monkeypatch):
    for name in ("DENSE_LEVELS", "_BAND_CELLS", "_MOST_STEPS"):
        monkeypatch.setattr(levels, name, 3)
    rng = np.random.default_rng(0)
    factors = rng.integers(50, size=(2, 200))

    with pytest.raises(solvers.NotConvergedError):
        fit_panel(*drawn(rng, *factors), absorb=list(factors))


def test_rows_of_no_weight_are_left_out_with_their_levels():
    rng = np.random.default_rng(0)
    unit = rng.integers(30, size=200)
    (X, y), kept = drawn(rng, unit), unit % 3 > 0

    fit = fit_panel(X, y, absorb=[unit], cluster=[unit.astype(str)], weights=kept)

    expected = fit_panel(X[kept], y[kept], absorb=[unit[kept]], cluster=[unit[kept]])
    assert_allclose(fit.covariance, expected.covariance)
    with pytest.raises(solvers.InvalidDataError, match="list of columns"):
        fit_panel(X, y, absorb=unit)
    with pytest.raises(solvers.InvalidDataError, match="NaN"):
        fit_panel(X, np.where(kept, y, np.nan), absorb=[unit])


@pytest.mark.parametrize("absorbed", [0, 1, 2])
def test_robust_errors_span_blocks(small_blocks, absorbed):
    rng = np.random.default_rng(0)
    factors = [rng.integers(size, size=600) for size in (7, 40)]
    X, y = drawn(rng, *factors)
    dummies = [indicators(codes).toarray()[:, 1:] for codes in factors[:absorbed]]
    expected = sm.OLS(y, np.column_stack([X, np.ones(600), *dummies])).fit(cov_type="HC3")

    found = fit_panel(X, y, absorb=factors[:absorbed], robust_errors=True)

    assert_allclose(found.std_errors, expected.bse[:2], rtol=1e-9)


@pytest.mark.parametrize("column", ["x", "y"])
def test_effects_a_billion_times_the_rest_do_not_drown_it(column):
    def fit(table):
        return fit_panel(table[["x", "z"]].to_numpy(), table.y, absorb=[table.unit, table.year])

    table = panel()
    expected = fit(table)
    table[column] += 1e9 * (np.sin(table.born) + np.cos(table.year))

    found = fit(table)

    # The sum itself keeps only seven decimals.
    assert_allclose(found.coefficients, expected.coefficients, rtol=1e-7)
    assert_allclose(found.std_errors, expected.std_errors, rtol=1e-7)


def test_a_copy_of_an_absorbed_column_is_the_same_cluster():
    table = panel()
    X = np.column_stack([table.x, table.z, table.arm == "b", table.arm == "c"])

    found = fit_panel(X, table.y, absorb=[table.unit, table.state], cluster=[table.state.copy()])

    assert_allclose(found.std_errors, FIXEST["nested_in_absorbed_cluster"]["errors"], rtol=1e-7)


def chain_with_known_residuals(seed, size, weigh):
    """Each row has a twin with the opposite noise, so the effects take none of it."""
    rng = np.random.default_rng(seed)
    units = rng.integers(2 * size, size=4 * size)
    periods = units // 2 + rng.integers(2, size=len(units))
    weights, noise = weigh(rng, len(units)), rng.normal(size=(len(units), 2))
    units, periods, weights = (np.tile(each, 2) for each in (units, periods, weights))
    noise = np.vstack([noise, -noise])
    rows = noise + rng.normal(size=(2 * size, 2))[units] + rng.normal(size=(size + 1, 2))[periods]
    x, y = noise.T
    residuals = y - x * ((weights * x) @ y) / ((weights * x) @ x)
    fit = fit_panel(rows[:, :1], rows[:, 1], absorb=[units, periods], weights=weights)
    pairs = zip(fit.effects, fit.levels, (units, periods), strict=True)
    effects = sum(table[np.searchsorted(known, codes)] for table, known, codes in pairs)
    return rows[:, 1] - fit.intercept - rows[:, 0] * fit.coefficients[0] - effects, residuals


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_alone_link_far_heavier_ones_get_their_effects(seed):
    found, expected = chain_with_known_residuals(
        seed, 2000, lambda rng, rows: 10 ** rng.uniform(-5, 5, rows)
    )
    # The worst row's error depends on the rounding, and ranges from 1e-7 to 2e-6 over seeds.
    assert_allclose(found, expected, rtol=0, atol=3e-6)


def test_links_too_light_to_resolve_are_refused():
    with pytest.raises(NotConvergedError, match="weights differ too much"):
        chain_with_known_residuals(
            0, 2000, lambda rng, rows: np.exp(-3 * rng.normal(size=rows) ** 2)
        )
