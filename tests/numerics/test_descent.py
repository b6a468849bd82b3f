import re
from contextvars import ContextVar

import numpy as np
import pytest
from scipy import sparse

import solvers
from solvers import fitting, plan
from solvers.algorithms import ALGORITHMS
from solvers.fitting import fit_rows
from solvers.rows.source import ArrayRows
from tests.oracles import assert_near, lstsq, theta_of


def ridge_answer(X, y, weights, ridge, fit_intercept=True):
    design = np.column_stack([np.full(len(y), float(fit_intercept)), X])
    penalty = np.diag([not fit_intercept] + [ridge] * X.shape[1])
    return np.linalg.solve((design.T * weights) @ design + penalty, (design.T * weights) @ y)


@pytest.fixture
def over_rows(monkeypatch):
    """Make small data take the path of data too wide to summarise."""
    monkeypatch.setattr(plan, "_descends_on_summary", lambda *_: False)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(1, size=(60, 3))
    return X, X @ [1, -2, 3] + rng.normal(size=60), rng.uniform(0.5, 2, 60)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("route", ["summary", "loop", "rows"])
def test_textbook_descent_takes_the_textbook_steps(data, route, fit_intercept, request):
    X, y, weights = data
    design, expected = np.column_stack([np.full(60, float(fit_intercept)), X]), np.zeros(4)
    for _ in range(25):
        pull = design.T @ (weights * (y - design @ expected)) - 3 * expected * [0, 1, 1, 1]
        expected += 0.05 * pull / weights.sum()
    if route == "rows":
        request.getfixturevalue("over_rows")

    solution = solvers.fit(
        X,
        y,
        weights=weights,
        solver="gradient_descent_loop" if route == "loop" else "gradient_descent",
        **{"ridge": 3, "fit_intercept": fit_intercept, "learning_rate": 0.05, "max_iterations": 25},
    )

    assert (solution.iterations, solution.converged) == (25, False)
    np.testing.assert_allclose(theta_of(solution), expected, rtol=1e-12)


@pytest.mark.parametrize("terms", [3, 300])
def test_divergence_gives_the_largest_stable_rate(terms):
    rng = np.random.default_rng(1)
    X, y = rng.normal(5, size=(400, terms)), rng.normal(1e9, size=400)
    design = np.column_stack([np.ones(400), X])
    limit = 2 / np.linalg.eigvalsh(design.T @ design / 400)[-1]

    with pytest.raises(solvers.DivergedError) as caught:
        solvers.fit(X, y, learning_rate=1.001 * limit)

    stated = float(re.search(r"data is ([\d.e-]+)\. ", str(caught.value))[1])
    assert 0.99 * limit <= stated < limit
    assert np.isfinite(solvers.fit(X, y, learning_rate=stated, max_iterations=200).loss)


def test_the_loop_refuses_work_past_its_cap():
    with pytest.raises(solvers.TooMuchWorkError, match="max_iterations=2500 "):
        solvers.fit(np.ones((10_000, 1)), np.ones(10_000), solver="gradient_descent_loop")


def test_history_is_thinned_and_ends_at_the_answer(data):
    X, y, _ = data

    solution = solvers.fit(X, y, learning_rate=1e-4, max_iterations=7777, history=True)

    steps, losses, points = zip(*solution.history.points, strict=True)
    assert 500 <= len(steps) <= 1000
    assert (steps[0], steps[-1]) == (0, 7777)
    assert losses[0] == pytest.approx(y @ y / 120)
    assert (np.diff(losses) < 0).all()
    assert points[-1].tolist() == theta_of(solution).tolist()


def test_auto_says_why_and_hands_over_when_descent_falls_short(data):
    X, y, _ = data

    small, large = solvers.fit(X, y), solvers.fit(X, y, large_cells=180)
    cut_short = solvers.fit(X, y, large_cells=180, max_iterations=1)

    assert (small.solver, small.reason[:5]) == ("closed_form", "Small")
    assert (large.solver, large.reason[:5]) == ("gradient_descent", "Large")
    assert cut_short.solver == "closed_form"
    assert "took over" in cut_short.reason
    for solution in (small, large, cut_short):
        assert_near(theta_of(solution), lstsq(X, y), 1e-12)
    with pytest.raises(solvers.NotConvergedError):
        solvers.fit(X, y, solver="gradient_descent", max_iterations=1)


def test_strongly_correlated_terms_are_not_refused():
    rng = np.random.default_rng(5)
    mixing = np.geomspace(1, 1e-4, 200)[:, None] * np.linalg.qr(rng.normal(size=(200, 200)))[0]
    X, y = rng.normal(size=(1000, 200)) @ mixing, rng.normal(size=1000)

    assert_near(theta_of(solvers.fit(X, y, solver="gradient_descent")), lstsq(X, y), 1e-8)


def test_textbook_descent_is_not_converged_just_because_its_gradient_is_small():
    hours = 1.7e9 + 3600 * np.arange(50.0)

    assert not solvers.fit(hours[:, None], np.arange(50), learning_rate=3e-19).converged


@pytest.mark.usefixtures("over_rows")
def test_sparse_descent_finds_a_weak_direction_or_says_that_it_did_not():
    rng = np.random.default_rng(6)
    start, gap = 1.7e9 + rng.uniform(0, 3e7, 500), rng.uniform(0, 1e-3, 500)
    X, y = np.c_[start, start + gap], 1e5 * gap + rng.normal(size=500)

    assert solvers.fit(sparse.csr_array(X), y, large_cells=1).r2 > 0.99


def test_a_loose_tolerance_cannot_make_a_wrong_answer_converged():
    x = np.linspace(1, 2, 50)
    X, y = np.column_stack([x, x**2, x**3]), np.sin(5 * x)

    solution = solvers.fit(X, y, solver="gradient_descent", tolerance=0.5)

    assert_near(theta_of(solution), lstsq(X, y), 1e-8)


@pytest.mark.usefixtures("over_rows")
@pytest.mark.parametrize("ridge", [0, 5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.coo_matrix]
)
def test_descent_over_rows_gives_the_dense_answer(form, fit_intercept, ridge):
    rng = np.random.default_rng(2)
    X = (
        rng.normal(3, size=(3000, 60))
        * (rng.random((3000, 60)) < 0.2)
        * 10.0 ** rng.integers(-3, 4, 60)
    )
    y, weights = rng.normal(100, size=3000), rng.uniform(0, 2, 3000)

    solution = solvers.fit(
        form(X),
        y,
        weights=weights,
        solver="gradient_descent",
        ridge=ridge,
        fit_intercept=fit_intercept,
    )

    assert solution.summary is None
    assert solution.rank is None
    assert_near(theta_of(solution), ridge_answer(X, y, weights, ridge, fit_intercept), 1e-8)


@pytest.mark.usefixtures("over_rows")
def test_descent_over_rows_finds_the_terms_that_are_collinear(data):
    X, y, _ = data
    wider = np.c_[X, 2 * X[:, 0], np.full(60, 7.0)]

    relations = solvers.fit(wider, y, solver="gradient_descent").relations

    assert np.flatnonzero(relations.null).tolist() == [0, 3, 4]
    assert not relations.broken(wider).any()
    rows = np.array([[9, 9, 9, 18, 7], [9, 9, 9, 18.01, 7], [9, 9, 9, 18, 7.01]])
    assert relations.broken(rows).tolist() == [False, True, True]
    assert solvers.fit(X, y, solver="gradient_descent").relations is None


@pytest.mark.usefixtures("over_rows")
def test_the_closed_form_claims_its_memory_before_it_takes_over(data, monkeypatch):
    X, y, _ = data
    options, claims = solvers.Options(large_cells=1, max_iterations=1), []

    monkeypatch.setattr(
        fitting, "reserve", ContextVar("", default=lambda size, _: claims.append(size))
    )

    solution = fit_rows(ArrayRows(X, y), options)

    assert solution.solver == "closed_form"
    assert claims == [plan.plan(ArrayRows(X, y), solvers.Options()).peak_bytes]


def test_descent_that_converges_never_runs_the_closed_form(data, monkeypatch):
    X, y, _ = data
    monkeypatch.delitem(ALGORITHMS, "closed_form")

    assert_near(theta_of(solvers.fit(X, y, large_cells=1)), lstsq(X, y), 1e-12)


def test_a_sparse_summary_keeps_its_digits_beside_a_column_far_from_zero():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(30_000, 30)) * (rng.random((30_000, 30)) < 0.1)
    X[:, 0] = rng.integers(0, 600, 30_000)
    y = X @ rng.normal(size=30) + rng.normal(size=30_000)
    expected = lstsq(X, y)
    X[:, 0] += 1.7e9

    solution = solvers.fit(sparse.csr_array(X), y)

    np.testing.assert_allclose(solution.coefficients, expected[1:], rtol=1e-9)


def test_very_wide_sparse_rows_are_never_made_dense():
    rng = np.random.default_rng(4)
    rows, terms = 60_000, 150_000  # 72 GB if dense.
    places = np.repeat(np.arange(rows), 5), rng.integers(0, terms, 5 * rows)
    X = sparse.csr_array((rng.normal(size=5 * rows), places), shape=(rows, terms))
    y = rng.normal(7, size=rows)

    solution = solvers.fit(X, y, ridge=1.0)

    residuals = y - solution.intercept - X @ solution.coefficients
    assert abs(residuals.mean()) < 1e-10
    assert_near(solution.coefficients, X.T @ residuals, 1e-8)
