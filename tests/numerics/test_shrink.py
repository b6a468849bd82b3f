"""`shrink` against lme4, the textbook formulas on whole matrices, and simulation."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from solvers import InvalidDataError, InvalidOptionError, TooMuchWorkError, fit_groups
from solvers.groups import Population, fit_population, shrink_groups, stacks, summarize_groups
from solvers.rows.source import ArrayRows
from solvers.summary.basis import PowerBasis, working_powers
from tests.oracles import assert_near, lstsq
from tests.populations import RANDOM_PROBLEMS, public_problem, random_problem

LME4 = json.loads((Path(__file__).parents[1] / "answers/lme4.json").read_text())


def simulated(rng, sizes, terms=2, spread=0.5):
    """X, y, keys, and the lines of these groups and of as many that have no rows."""
    keys = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(keys), terms))
    lines = 1 + spread * rng.normal(size=(2 * len(sizes), terms + 1))
    return X, on_lines(lines[keys], X) + rng.normal(size=len(keys)), keys, lines


def on_lines(lines, X):
    return lines[..., 0] + np.vecdot(X, lines[..., 1:])


def summaries_of(X, y, keys):
    return summarize_groups(ArrayRows(X, y, keys=(keys,)))


@pytest.mark.parametrize("name", ["grunfeld", "grunfeld_no_intercept", "houses", "cars"])
def test_public_data_gets_lme4s_answer(request, name):
    source, _, no_intercept = name.partition("_")
    folder = None if source == "grunfeld" else request.getfixturevalue("reference_data")
    X, y, keys, _ = public_problem(source, folder)

    solution = fit_groups(X, y, keys, shrink=True, fit_intercept=not no_intercept)

    population, expected, used = solution.population, LME4[name], slice(bool(no_intercept), None)
    assert population.log_likelihood == pytest.approx(expected["log_likelihood"], abs=1e-6)
    assert population.sigma == pytest.approx(expected["sigma"], rel=1e-6)
    assert_near(population.estimates()[used], expected["mean"], 1e-5)
    assert_near(population.std_errors()[used], expected["errors"], 1e-5)
    assert_near(population.covariance()[used, used].ravel(), expected["covariance"], 1e-4)
    assert_near(solution.fits.estimates[:5, used], expected["lines"], 1e-5)


def test_random_problems_with_zero_variances_reach_at_least_lme4s_likelihood():
    for seed in range(RANDOM_PROBLEMS):
        X, y, keys, weights = random_problem(seed)

        solution = fit_groups(X, y, keys, weights=weights, shrink=True)

        population, likelihood = solution.population, 0.0
        design, covariance = np.column_stack([np.ones(len(y)), X]), population.covariance()
        for key, line in enumerate(solution.fits.theta):
            Z, noise = design[keys == key], population.sigma**2 / weights[keys == key]
            V, gaps = Z @ covariance @ Z.T + np.diag(noise), y[keys == key] - Z @ population.theta
            pulls = np.linalg.solve(V, gaps)
            likelihood -= (np.linalg.slogdet(2 * np.pi * V)[1] + gaps @ pulls) / 2
            assert_near(line, population.theta + covariance @ Z.T @ pulls, 1e-7)
        assert population.log_likelihood == pytest.approx(likelihood, abs=1e-6)
        assert likelihood > LME4["random"][seed] - 1e-6


def test_errors_are_the_conditional_variance_and_that_of_the_estimated_population():
    X, y, keys, _ = simulated(np.random.default_rng(0), np.arange(1, 16))

    solution = fit_groups(X, y, keys, shrink=True)

    D, noise = solution.population.covariance(), solution.population.sigma**2
    designs = [np.column_stack([np.ones(len(y)), X])[keys == key] for key in range(15)]
    M = np.array([Z.T @ np.linalg.solve(Z @ D @ Z.T + noise * np.eye(len(Z)), Z) for Z in designs])
    left = np.eye(3) - D @ M
    variances = left @ D + (2 * 3 + 4) * left @ np.linalg.inv(M.sum(axis=0)) @ left.mT
    assert_near(solution.fits.std_errors**2, variances.diagonal(axis1=1, axis2=2), 1e-9)
    row, critical = np.array([1.0, 2.0, -1.0]), stats.t.ppf(0.95, len(y) - 3)
    widths = solution.fits.half_widths(np.arange(15), np.tile(row[1:], (15, 1)), 0.9, True)
    assert_near(widths, critical * np.sqrt(row @ variances @ row + noise), 1e-9)


def test_small_groups_are_predicted_better_than_by_their_own_fits_or_the_overall_one():
    rng = np.random.default_rng(1)
    X, y, keys, lines = simulated(rng, rng.integers(1, 10, size=400))
    X[keys % 7 == 0, 0] = 1.0  # A price that never moved.
    y = on_lines(lines[keys], X) + rng.normal(size=len(y))

    shrunk, separate = (fit_groups(X, y, keys, shrink=each).fits for each in (True, False))

    def typical_miss(theta):
        """The median over groups, since a few separate fits are wild."""
        return np.median(np.linalg.norm(theta - lines[:400], axis=1))

    assert typical_miss(shrunk.theta) < 0.8 * typical_miss(lstsq(X, y))
    assert typical_miss(shrunk.theta) < 0.8 * typical_miss(separate.theta)
    assert np.isfinite(shrunk.std_errors).all()
    assert not shrunk.relations.tied.any()


@pytest.mark.parametrize(("groups", "repeats"), [(10, 60), (40, 40), (400, 8)])
def test_intervals_cover_what_they_claim(groups, repeats):
    rng, shares = np.random.default_rng(2), []
    for _ in range(repeats):
        X, y, keys, lines = simulated(rng, rng.geometric(1 / 6, groups))
        solution = fit_groups(X, y, keys, shrink=True)
        fits, population, at = solution.fits, solution.population, np.tile(np.arange(groups), 10)
        X, noise = rng.normal(size=(len(at), 2)), rng.normal(size=len(at))
        seen = on_lines(fits.theta[at] - lines[at], X)
        unseen = on_lines(population.theta - lines[groups + at], X)
        for new in (False, True):
            shares.append(np.mean(abs(seen + new * noise) < fits.half_widths(at, X, 0.95, new)))
            shares.append(np.mean(abs(unseen + new * noise) < population.half_widths(X, 0.95, new)))

    coverage = np.reshape(shares, (repeats, 4)).mean(axis=0)

    np.testing.assert_allclose(coverage, 0.95, atol=0.01 if groups == 400 else 0.025)


@pytest.mark.parametrize("change", ["epoch", "units", "collinear", "slices"])
def test_predictions_do_not_depend_on_how_the_terms_are_written(monkeypatch, change):
    X, y, keys, _ = simulated(np.random.default_rng(3), np.arange(60) % 9 + 1)
    X = np.round(X * 64) / 64
    plain = fit_groups(X, y, keys, shrink=True)
    if change == "slices":
        monkeypatch.setattr(stacks, "STACK_CELLS", 200)
    other = {
        "epoch": X + np.array([1.7e9, 0]),
        "units": X * [1e-30, 1e30],
        "collinear": np.column_stack([X[:, 0], X[:, 0] * 3, np.ones(len(y)), X[:, 1]]),
    }.get(change, X)

    solution = fit_groups(other, y, keys, shrink=True)

    assert solution.population.log_likelihood == pytest.approx(plain.population.log_likelihood)
    assert_near(solution.predict(other, keys), plain.predict(X, keys), 1e-6)
    widths = solution.fits.half_widths(keys, other, 0.9, False)
    assert_near(widths, plain.fits.half_widths(keys, X, 0.9, False), 1e-6)
    if change == "collinear":
        assert np.isfinite(solution.fits.estimates[0]).tolist() == [False] * 4 + [True]
        assert np.isnan(solution.predict([[1, 1, 1, 1]], [0])).all()


@pytest.mark.parametrize("apart", ["levels", "times", "no noise"])
def test_groups_that_lie_far_apart_keep_their_own_slopes(apart):
    rng = np.random.default_rng(4)
    X, y, keys, lines = simulated(rng, np.full(40, 300), spread=1)
    y = on_lines(lines[keys], X) if apart == "no noise" else y
    y += (apart == "levels") * 1e8 * rng.normal(size=40)[keys]
    X += (apart == "times") * 1e6 * rng.normal(size=(40, 2))[keys]

    solution = fit_groups(X, y, keys, shrink=True)

    assert solution.population.sigma == pytest.approx(int(apart != "no noise"), rel=0.03, abs=1e-9)
    assert_near(solution.fits.theta[:, 1:], lines[:40, 1:], 1e-9 if apart == "no noise" else 0.06)


def test_a_stored_population_solves_any_of_the_groups():
    rng = np.random.default_rng(5)
    X, y, keys, _ = simulated(rng, np.arange(30) % 7 + 1)
    X = np.column_stack([X, X[:, 0] + 1])
    summaries = summaries_of(X, y, keys)
    population = fit_population(summaries)
    whole, some = shrink_groups(summaries, population), keys % 4 == 1

    kept = Population.from_record(population.record())
    fits = shrink_groups(summaries_of(X[some], y[some], keys[some]), kept)

    at = keys[some] // 4
    assert_near(on_lines(fits.theta[at], X[some]), on_lines(whole.theta[keys], X)[some], 1e-10)
    widths = whole.half_widths(keys, X, 0.9, False)[some]
    assert_near(fits.half_widths(at, X[some], 0.9, False), widths, 1e-10)
    assert kept.relations.broken(X * 2).all()
    with pytest.raises(ValueError, match="wrong length"):
        Population.from_record(population.record()[:-1])


def test_powers_about_a_centre_give_the_estimates_of_the_plain_powers():
    X, y, keys, _ = simulated(np.random.default_rng(6), np.full(40, 8), terms=1)
    x, basis = X + 3, PowerBasis(((0, 3.0),), 2, range(1))
    plain = fit_groups(np.hstack([x, x**2]), y, keys, shrink=True)

    summaries = summaries_of(working_powers(x, 3.0, 2, True), y, keys)
    population = fit_population(summaries, basis=basis)
    fits = shrink_groups(summaries, population, basis)

    assert_near(fits.estimates, plain.fits.estimates, 1e-6)
    assert_near(fits.std_errors, plain.fits.std_errors, 1e-6)
    assert_near(population.covariance(basis), plain.population.covariance(), 1e-6)


def test_under_half_life_lines_follow_their_recent_rows_and_noise_keeps_its_size():
    rng = np.random.default_rng(7)
    earlier, later = (simulated(rng, np.full(100, 150)) for _ in range(2))
    X, y, keys = (np.concatenate(parts) for parts in zip(earlier[:3], later[:3], strict=True))

    solution = fit_groups(X, y, keys, half_life=20, shrink=True)

    assert_near(solution.fits.theta, later[3][:100], 0.15)
    assert solution.population.sigma == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("sizes", "terms", "options", "error", "words"),
    [
        ([20], 2, {}, InvalidDataError, "two groups"),
        ([1, 2], 2, {}, InvalidDataError, "more rows"),
        ([50, 50], 41, {}, TooMuchWorkError, "at most 40 terms"),
        ([9, 9], 2, {"ridge": 1.0}, InvalidOptionError, "ridge or shrink"),
    ],
)
def test_what_cannot_be_shrunk_is_refused(sizes, terms, options, error, words):
    X, y, keys, _ = simulated(np.random.default_rng(8), sizes, terms)

    with pytest.raises(error, match=words):
        fit_groups(X, y, keys, shrink=True, **options)


def test_groups_with_no_rows_to_spare_never_get_intervals_of_no_width():
    for seed in range(10):
        X, y, keys, _ = simulated(np.random.default_rng(seed), np.arange(8) % 3 + 1, spread=3)

        assert fit_groups(X, y, keys, shrink=True).population.sigma > 0.02


def test_exact_rows_with_none_to_spare_are_refused():
    X, _, keys, lines = simulated(np.random.default_rng(9), np.full(20, 2))

    with pytest.raises(InvalidDataError, match="too few rows"):
        fit_groups(X, X[:, 0] + lines[keys, 0], keys, shrink=True)
