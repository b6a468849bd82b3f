"""Each group's answer is the one that it gets alone."""


import numpy as np
import pytest

import solvers
from solvers.groups.in_memory import fit_groups
from solvers.inference import estimates
from solvers.inference.intervals import Inference
from solvers.rows.fading import Fading
from solvers.rows.source import ArrayRows
from solvers.summary.summarize import summarize
from tests.oracles import theta_of

TERMS = 5


def awkward_groups(rng):
    """(X, y) for each group."""

    def rows(count, change=lambda X: None, noise=1.0):
        X = rng.normal(size=(count, TERMS))
        change(X)
        centred = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-30)
        return X, 3 + centred @ rng.uniform(1, 2, TERMS) + noise * rng.normal(size=count)

    def column(j, values):
        return lambda X: X.__setitem__((slice(None), j), values(X))

    def levels(present):
        return column(slice(2, 5), lambda X: np.eye(4)[np.resize(present, len(X)), 1:])

    yield from (rows(count) for count in [1, 1, 2, 3, 5, 6, 7, 8, 30, 33, 200])
    yield rows(20, column(1, lambda X: 2.5))
    yield rows(20, column(0, lambda X: 0.0))
    yield rows(4, column(slice(None), lambda X: X[0]))
    yield from (rows(24, levels(present)) for present in [[0, 1, 2, 3], [0, 1, 3], [1, 2, 3], [2]])
    yield rows(30, column(3, lambda X: X[:, 0] + 2 * X[:, 1]))
    yield rows(30, column(0, lambda X: X[:, 4]))
    yield rows(30, column(2, lambda X: X[:, 0] + 273.15))
    yield rows(40, column(0, lambda X: 1.7e9 + np.arange(40)))
    yield rows(40, column(4, lambda X: 1.7e12 + 1000.0 * rng.permutation(40)))
    yield from (rows(40, column(1, lambda X, e=e: X[:, 0] + e * X[:, 1])) for e in [1e-2, 1e-5])
    yield rows(40, lambda X: X.__imul__([1e-9, 1e9, 1, 1e-3, 1e30]))
    yield rows(30, noise=1e-4)
    yield rng.normal(size=(12, TERMS)), np.full(12, 7.0)


def mixed_table(rng, groups):
    keys = rng.permutation(np.repeat(np.arange(len(groups)), [len(y) for _, y in groups]))
    back = keys.argsort(kind="stable").argsort()
    return np.vstack([X for X, _ in groups])[back], np.hstack([y for _, y in groups])[back], keys


def assert_alone(fits, at, X, y, weights=None, half_life=None, rtol=1e-9, **options):
    fading = squared = None
    if half_life:
        fading, given = Fading(half_life), np.ones(len(y)) if weights is None else weights
        shares = 0.5 ** (np.arange(len(y))[::-1] / half_life)
        weights, squared = given * shares, summarize(ArrayRows(X, y, given * shares**2))[0]
    alone = solvers.fit(X, y, weights=weights, squared=squared, **options)
    system, ridge = alone.system, options.get("ridge")
    known = estimates.identifiable(system)
    if ridge:
        known = ~np.isin(np.arange(len(known)), 1 + system.spanned)
    close = {"rtol": rtol, "atol": 1e-13, "err_msg": f"group {at}"}
    np.testing.assert_allclose(
        fits.estimates[at], np.where(known, theta_of(alone), np.nan), **close
    )
    np.testing.assert_allclose(fits.r2[at], np.nan if alone.r2 is None else alone.r2, **close)
    assert (fits.rows[at], fits.rank[at]) == (len(y), alone.rank)
    if ridge:
        assert np.isnan(fits.std_errors[at]).all()
        return
    # Neither side's triangle is refined, so each has lost log10(condition) digits.
    close["rtol"] = max(rtol, 1e-13 * system.condition)
    inference = Inference(system, alone.squared_error, fading, squared)
    np.testing.assert_allclose(fits.sigma[at], inference.sigma, **close)
    np.testing.assert_allclose(fits.df_residual[at], inference.df_residual, **close)
    np.testing.assert_allclose(
        fits.std_errors[at], estimates.std_errors(system, inference), **close
    )
    new = np.vstack([X[-3:], (X[-1] + X[len(X) // 2]) / 2, X[-1] * (1.5 + np.eye(X.shape[1]))])
    where = np.full(len(new), at)
    broken = np.zeros(len(new), bool) if alone.relations is None else alone.relations.broken(new)
    np.testing.assert_array_equal(fits.relations.broken(where, new), broken, f"group {at}")
    widths = inference.half_widths(new, 0.9, False)
    np.testing.assert_allclose(fits.half_widths(where, new, 0.9, False), widths, **close)
    line, size = fits.theta[at], np.abs(new[~broken]) @ np.abs(alone.working[1:])
    gaps = (line - alone.working)[0] + new[~broken] @ (line - alone.working)[1:]
    assert (np.abs(gaps) <= rtol * (1 + size)).all()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("option", [{}, {"ridge": 0.7}, {"half_life": 9}, {"half_life": 1.5}])
@pytest.mark.parametrize("weighted", [False, True])
def test_awkward_groups_get_the_answers_they_get_alone(fit_intercept, option, weighted):
    rng = np.random.default_rng(0)
    groups = list(awkward_groups(rng))
    X, y, keys = mixed_table(rng, groups)
    weights = rng.lognormal(size=len(y)) if weighted else None
    options = {"fit_intercept": fit_intercept, **option}

    fits = fit_groups(X, y, keys, weights=weights, **options).fits

    for at, (own_X, own_y) in enumerate(groups):
        assert_alone(fits, at, own_X, own_y, weights[keys == at] if weighted else None, **options)
