"""Each group's answer is the one that it gets alone."""

import pickle
import tracemalloc
from functools import reduce

import cloudpickle
import numpy as np
import pytest
from scipy import sparse

import solvers
from solvers import fit_groups
from solvers.fitting import fit_summary
from solvers.groups import (
    MAX_GROWTH,
    GroupSummaries,
    exchanged,
    passes,
    peak_bytes,
    record_width,
    refine_groups,
    solve_groups,
    summarize_groups,
)
from solvers.groups import summarize as grouped_summarize
from solvers.inference import estimates
from solvers.inference.intervals import Inference
from solvers.rows.fading import Fading
from solvers.rows.source import ArrayRows
from solvers.summary.basis import PowerBasis, working_powers
from solvers.summary.summarize import summarize
from tests.oracles import assert_near, exact_fit, lstsq, nist, theta_of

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
    # Neither side's triangle is refined, so each loses log10(condition) digits; a sandwich twice.
    close["rtol"] = max(rtol, 1e-14 * system.condition ** (2 if half_life else 1))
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


def test_undetermined_coefficients_are_the_shortest_that_fit():
    rng = np.random.default_rng(1)
    groups = [(X.round(2), y) for X, y in list(awkward_groups(rng))[:18]]
    X = rng.integers(9, size=(12, TERMS)).astype(float)
    X[:, 3] = X[:, 0] + 2 * X[:, 1]
    groups.append((X, rng.normal(size=12)))

    fits = fit_groups(*mixed_table(rng, groups)).fits

    for theta, (X, y) in zip(fits.theta, groups, strict=True):
        assert_near(theta, exact_fit(X, y)[0], 1e-11)


def blocks_of(X, y, keys, weights=None, cells=300):
    return ArrayRows(X, y, weights, cells, keys=(keys,))


class Shipped(ArrayRows):
    """Each pair of blocks is reduced apart and pickled, as on a cluster."""

    def reduce(self, task, merge):
        task, results = pickle.loads(cloudpickle.dumps(task)), []
        for first in range(0, len(self._blocks), 2):
            part = reduce(merge, map(task, self._blocks[first : first + 2]))
            results.append(pickle.loads(pickle.dumps(part)))
        return reduce(merge, results)


@pytest.mark.parametrize("half_life", [None, 6])
@pytest.mark.parametrize("way", ["streamed", "sparse", "shipped", "appended"])
def test_rows_in_pieces_give_the_same_answers(monkeypatch, way, half_life):
    monkeypatch.setattr(passes, "WAITING_CELLS", 500)
    rng = np.random.default_rng(2)
    groups = list(awkward_groups(rng))
    (X, y, keys), fading = mixed_table(rng, groups), half_life and Fading(half_life)
    weights = rng.lognormal(size=len(y))

    if way == "appended":
        parts = np.array_split(np.arange(len(y)), 7)
        pieces = [
            summarize_groups(blocks_of(X[i], y[i], keys[i], weights[i]), fading) for i in parts
        ]
        stored = (GroupSummaries.from_records(p.codes, p.records(), TERMS, fading) for p in pieces)
        summaries = reduce(GroupSummaries.merge, stored)
    else:
        kind, X = (
            Shipped if way == "shipped" else ArrayRows,
            sparse.csr_array(X) if way == "sparse" else X,
        )
        summaries = summarize_groups(kind(X, y, weights, 300, keys=(keys,)), fading)

    assert summaries.records().shape == (len(groups), record_width(TERMS, bool(fading)))
    assert summaries.is_sound()
    fits = solve_groups(summaries)
    for at, (own_X, own_y) in enumerate(groups):
        assert_alone(fits, at, own_X, own_y, weights[keys == at], half_life)


def random_table(rng, rows=300, groups=12, terms=3):
    X = rng.normal(size=(rows, terms))
    return X, X.sum(axis=1) + rng.normal(size=rows), rng.integers(groups, size=rows)


def test_wide_groups_with_missing_levels_get_the_answers_they_get_alone():
    rng = np.random.default_rng(3)
    X, y, keys = random_table(rng, 900, 14)
    keys = np.minimum(keys, rng.integers(14, size=900))
    X = np.hstack([X, np.eye(30)[rng.integers(30, size=900), 1:]])

    fits = solve_groups(summarize_groups(blocks_of(sparse.csr_array(X), y, keys)))

    for at, code in enumerate(fits.codes):
        assert_alone(fits, at, X[keys == code], y[keys == code])


def test_a_level_that_only_faded_rows_hold_is_given_up():
    rng = np.random.default_rng(4)
    groups = []
    for age in [5, 100, 300, 3000]:
        levels = np.append([0] * 4, np.resize([1, 2], age))
        X = np.column_stack([rng.normal(size=len(levels)), np.eye(3)[levels, 1:]])
        groups.append((X, X.sum(axis=1) + rng.normal(size=len(X))))

    fits = fit_groups(*mixed_table(rng, groups), half_life=4).fits

    assert fits.rank.tolist() == [3, 3, 2, 2]
    for at, (X, y) in enumerate(groups):
        assert_alone(fits, at, X, y, half_life=4)


def test_new_levels_are_as_if_the_rows_had_them():
    rng = np.random.default_rng(5)
    (X, y, keys), fading = random_table(rng), Fading(8)
    wide = np.insert(X, [1, 3], 0.0, axis=1)
    later_X, later_y, later_keys = random_table(rng, groups=15, terms=5)

    summaries = summarize_groups(blocks_of(X, y, keys), fading).widened(np.array([0, 2, 3]), 5)
    later = summarize_groups(blocks_of(later_X, later_y, later_keys), fading)
    fits = solve_groups(summaries.merge(later))

    X = np.vstack([wide, later_X])
    y, keys = np.append(y, later_y), np.append(keys, later_keys)
    for at in range(15):
        assert_alone(fits, at, X[keys == at], y[keys == at], half_life=8)


def test_the_overall_fit_and_one_groups_summary_are_those_of_their_rows():
    rng = np.random.default_rng(6)
    (X, y, keys), weights = random_table(rng), rng.lognormal(size=300)
    X[:, 0] += 1.7e9

    summaries = summarize_groups(blocks_of(X, y, keys, weights))

    assert_alone(solve_groups(summaries.pooled()), 0, X, y, weights)
    overall = summaries.pooled().summary(0)
    for summary, rows in [(overall, keys >= 0), (summaries.summary(4), keys == 4)]:
        theta = theta_of(fit_summary(summary, solvers.Options(), ""))
        np.testing.assert_allclose(theta, exact_fit(X[rows], y[rows], weights[rows])[0], 1e-11)
        assert summary.centre.log_weights == pytest.approx(np.log(weights[rows]).sum())


@pytest.mark.parametrize("outlier", [0, 1e9])
def test_exchanging_faded_groups_keeps_the_overall_fit_or_says_to_pool_again(outlier):
    rng = np.random.default_rng(7)

    def batch(rows, groups, first=0.0):
        X, y, keys = random_table(rng, rows, groups)
        X, y[0], keys[0] = np.column_stack([X + 1e6, X[:, 0] + 1e6]), y[0] + first, 0
        return summarize_groups(blocks_of(X, y, keys), Fading(3))

    summaries, growth, fresh_starts = batch(100, 12, outlier), 1.0, 0
    pooled = summaries.pooled()
    for _ in range(40):
        later = batch(12, 2)
        old, summaries = summaries.take(later.codes), summaries.merge(later)
        pooled, step = exchanged(pooled, old.pooled(), summaries.take(later.codes).pooled())
        if (growth := growth * step) > MAX_GROWTH:
            pooled, growth, fresh_starts = summaries.pooled(), 1.0, fresh_starts + 1
        found, expected = solve_groups(pooled), solve_groups(summaries.pooled())
        np.testing.assert_allclose(found.estimates, expected.estimates, 1e-9)
        np.testing.assert_allclose(found.std_errors, expected.std_errors, 1e-9)
    assert fresh_starts >= 3 if outlier else fresh_starts <= 1


@pytest.mark.parametrize(
    ("column", "value"), [(0, 0), (0, 2.5), (2, 1e9), (3, 0), (3, -1), (6, 1e200)]
)
def test_records_that_no_rows_could_give_are_unsound(column, value):
    summaries = summarize_groups(blocks_of(*random_table(np.random.default_rng(8))))
    records = summaries.records()
    records[3, column] = value

    assert not GroupSummaries.from_records(summaries.codes, records, 3).is_sound()


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"ridge": 1e-14}])
@pytest.mark.parametrize("half_life", [None, 8])
def test_badly_conditioned_groups_are_refined_to_the_exact_answer(monkeypatch, options, half_life):
    monkeypatch.setattr(passes, "WAITING_CELLS", 100)
    rng, groups = np.random.default_rng(9), []
    for gap in [1, 1e-4, 1e-7, 1e-10]:
        X = rng.normal(size=(30, 3)) + np.array([0, 0, 1.7e9])
        X[:, 1] = X[:, 0] + gap * X[:, 1]
        groups.append((X, X[:, 0] + rng.normal(size=30)))
    X, y, keys = mixed_table(rng, groups)
    rows, fading = Shipped(X, y, None, 40, keys=(keys,)), half_life and Fading(half_life)

    summaries = summarize_groups(rows, fading)
    refine_groups(summaries, rows, **options)
    stored = GroupSummaries.from_records(summaries.codes, summaries.records(), 3, fading)

    weights = half_life and 0.5 ** (np.arange(30)[::-1] / half_life)
    for theta, (X, y) in zip(solve_groups(stored, **options).estimates, groups, strict=True):
        np.testing.assert_allclose(theta, exact_fit(X, y, weights, **options)[0], 1e-9)


@pytest.mark.parametrize("options", [{}, {"ridge": 0.3}, {"fit_intercept": False}])
def test_powers_are_reported_about_zero_and_spanned_ones_spoil_no_other(options):
    rng, centre, has_constant = np.random.default_rng(10), 2000.0, "fit_intercept" not in options
    basis = PowerBasis(((1, centre),), 3, range(has_constant))
    groups = []
    for values in [np.arange(1990, 2010), [1995, 2000, 2007], [1998, 2001], [2003], [2000]]:
        x = np.resize(values, 20).astype(float)[:, None]
        X = np.hstack([rng.normal(size=(20, 1)), working_powers(x, centre, 3, has_constant)])
        groups.append((X, X[:, 0] + np.sin(x[:, 0] / 5) + rng.normal(size=20)))
    rows = blocks_of(*mixed_table(rng, groups))

    summaries = summarize_groups(rows)
    refine_groups(summaries, rows, basis=basis, **options)
    fits = solve_groups(summaries, basis=basis, **options)

    for at, (X, y) in enumerate(groups):
        assert_alone(fits, at, X, y, basis=basis, **options)


@pytest.mark.parametrize(
    "labels", [["b", "a b", "ü"], [-5, 2**40, 0], [2.5, -1.0, 0.0], [7, 900, 3]]
)
def test_keys_of_any_kind_send_rows_to_their_own_lines(labels):
    X, y, codes = random_table(np.random.default_rng(11), groups=3)
    keys = np.array(labels)[codes]
    X[codes == 0, 1], weights = 4.0, 1.0 * (codes != 2)

    solution = fit_groups(X, y, keys, weights=weights)

    assert solution.keys.tolist() == sorted(labels[:2])
    for rows in (X, sparse.csr_array(X)):
        predicted = solution.predict(rows, keys)
        for own in (codes == 0, codes == 1):
            assert_near(
                predicted[own], np.insert(X[own], 0, 1, axis=1) @ lstsq(X[own], y[own]), 1e-12
            )
        assert np.isnan(predicted[codes == 2]).all()
    assert np.isnan(solution.predict(np.ones((2, 3)), labels[:2])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"keys": [1, 2]}, "one value for each"),
        ({"keys": [1.0, np.nan, 1.0]}, "none missing"),
        ({"keys": ["a", None, "a"]}, "none missing"),
        ({"y": [1, np.nan, 3]}, "y holds NaN"),
        ({"X": [[1], [np.inf], [3]]}, "X holds NaN"),
        ({"X": [[1e200], [1], [3]]}, "too large"),
        ({"X": [[1e-200], [0], [3e-200]]}, "too small"),
        ({"half_life": 0}, "half_life"),
        ({"ridge": -1}, "ridge"),
    ],
)
def test_bad_input_is_refused_by_name(change, words):
    with pytest.raises(solvers.SolverError, match=words):
        fit_groups(**{"X": [[1], [2], [3]], "y": [1, 2, 4], "keys": [0, 1, 0]} | change)


@pytest.mark.parametrize("half_life", [None, 5])
@pytest.mark.parametrize(("groups", "terms"), [(3, 4), (20_000, 4), (300, 30)])
def test_memory_stays_within_the_claim(monkeypatch, groups, terms, half_life):
    for module in (passes, grouped_summarize):
        monkeypatch.setattr(module, "WAITING_CELLS", 1 << 16)
    X, y, keys = random_table(np.random.default_rng(12), 600_000 // terms, groups, terms)
    rows = blocks_of(X, y, keys, cells=1 << 14)

    tracemalloc.start()
    solve_groups(summarize_groups(rows, half_life and Fading(half_life)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < peak_bytes(groups, terms, len(y), bool(half_life))
    if groups == 3:
        assert peak < X.nbytes


def test_nists_polynomials_get_their_certified_values_as_groups(reference_data):
    sets = [nist(reference_data, f"Wampler{number}") for number in range(1, 6)]
    groups = [(x ** np.arange(1, 6), y) for _, x, y in sets]

    fits = fit_groups(*mixed_table(np.random.default_rng(13), groups)).fits

    for at, (certified, _, _) in enumerate(sets):
        np.testing.assert_allclose(
            fits.estimates[at], np.array(certified["estimates"], float), 1e-9
        )
        errors = np.array(certified["std_errors"], float)
        np.testing.assert_allclose(fits.std_errors[at], errors, 1e-9, atol=1e-12)
