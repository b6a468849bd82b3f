import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solvers
from solvers.fitting import fit_summary
from solvers.linalg import threads
from solvers.rows.source import ArrayRows
from solvers.summary.summarize import summarize
from tests.oracles import assert_near, exact_fit, lstsq, theta_of


@st.composite
def awkward_problems(draw):
    """Small integers, rescaled and offset by powers of two so that every relation stays exact."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows, terms = draw(st.integers(1, 12)), draw(st.integers(1, 6))
    X = rng.integers(-9, 10, size=(rows, terms)).astype(float)
    for j in range(1, terms):
        X[:, j] = draw(st.sampled_from([X[:, j], X[:, j], 3.0, X[:, 0], X[:, 0] + X[:, j - 1]]))
    fit_intercept = draw(st.booleans())
    X += fit_intercept * rng.choice([0, 0, 2**20], terms)
    X *= 2.0 ** rng.choice([0, 0, -20, 20], terms)
    weights = np.append(1, rng.integers(0, 4, rows - 1)) if draw(st.booleans()) else None
    ridge = draw(st.sampled_from([0, 0, 1e-6, 2.0, 1e9]))
    return (
        X,
        rng.normal(size=rows),
        {"weights": weights, "ridge": ridge, "fit_intercept": fit_intercept},
    )


@given(awkward_problems())
def test_matches_exact_arithmetic_on_collinear_scaled_and_offset_columns(problem):
    X, y, options = problem
    expected, rank = exact_fit(X, y, **options)

    solution = solvers.fit(X, y, **options)

    assert solution.rank == rank
    assert_near(theta_of(solution), expected, 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("offset", "noise"), [(0, 1), (1e9, 1), (100, 1e-4)])
def test_small_fits_are_correctly_rounded(offset, noise, weighted):
    rng = np.random.default_rng(7)
    X = offset + rng.normal(size=(100, 1)) + noise * rng.normal(size=(100, 5))
    y, weights = rng.normal(size=100), rng.uniform(0.1, 9, 100) if weighted else None

    solution = solvers.fit(X, y, weights=weights)

    assert theta_of(solution).tolist() == exact_fit(X, y, weights)[0].tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("noise", "method"), [(1, "cholesky"), (1e-2, "cholesky"), (1e-6, "qr")], ids=str
)
def test_many_blocks_keep_full_accuracy_at_any_conditioning(noise, method, order):
    # Residuals come in opposite pairs, so the answer is known exactly.
    rng = np.random.default_rng(1)
    half = rng.integers(-(2**20), 2**20, size=(200_000, 1)) + 2.0**30
    half = half + np.round(noise * 2**20 * rng.normal(size=(200_000, 4)))
    X, slopes = np.vstack([half, half]), np.array([3.0, -2, 5, 1])
    residuals = rng.integers(-1000, 1000, 200_000)
    y = X @ slopes + 7 + np.append(residuals, -residuals)

    solution = solvers.fit(np.asarray(X, order=order), y, solver="closed_form")

    assert solution.method == method
    np.testing.assert_allclose(solution.coefficients, slopes, rtol=1e-11)
    assert solution.mse == pytest.approx(np.mean(residuals**2.0), rel=1e-9)


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-6, 1e-9])
@pytest.mark.parametrize("scatter", [0, 1])
def test_an_ill_conditioned_summary_is_as_good_as_householder_qr(noise, scatter):
    """Appends and standard errors have only the summary, with no rows to refine on."""
    rng = np.random.default_rng(6)
    X = 50 + rng.normal(size=(40, 1)) + noise * rng.normal(size=(40, 5))
    X[:, 2] = 4
    y = X @ rng.normal(size=5) + scatter * noise * rng.normal(size=40)
    weights = rng.integers(1, 9, 40).astype(float)
    # Repeating the rows leaves the answer as it is, and makes them many.
    rows = ArrayRows(np.tile(X, (2000, 1)), np.tile(y, 2000), np.tile(weights, 2000))

    solution = fit_summary(summarize(rows)[0], solvers.Options(), "")

    # The condition number is near 1 / noise. One Gram matrix would lose its square.
    assert solution.rank == 4
    assert_near(solution.coefficients, exact_fit(X, y, weights)[0][1:], 1e-14 / noise)


def test_a_duplicate_among_many_terms_shares_its_coefficient():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(3000, 700)), rng.normal(size=3000)
    expected = lstsq(X, y)
    expected[1] /= 2

    solution = solvers.fit(np.column_stack([X, X[:, 0]]), y)

    assert solution.rank == 700
    assert np.flatnonzero(solution.system.dependence.involved).tolist() == [0, 700]
    assert_near(theta_of(solution), np.append(expected, expected[1]), 1e-11)


def test_wide_gram_matrices_are_factored_in_panels():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(2500, 900)), rng.normal(size=2500)

    solution = solvers.fit(X, y)

    assert solution.method == "cholesky"
    assert_near(theta_of(solution), lstsq(X, y), 1e-12)


def test_the_answer_does_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(500_000, 8)), rng.normal(size=500_000)
    original, answers = threads.thread_count(), []
    try:
        for count in (1, 3):
            threads.set_thread_count(count)
            answers.append(theta_of(solvers.fit(X, y)).tolist())
    finally:
        threads.set_thread_count(original)
    assert answers[0] == answers[1]


def test_extra_memory_is_under_a_quarter_of_the_data_and_inputs_are_untouched():
    rng = np.random.default_rng(5)
    X, y = rng.normal(50, size=(1_000_000, 10)), rng.normal(size=1_000_000)
    X.flags.writeable = y.flags.writeable = False

    tracemalloc.start()
    solvers.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < X.nbytes / 4


@pytest.mark.parametrize("scale", [1e-130, 1e130])
@pytest.mark.parametrize("solver", ["closed_form", "gradient_descent"])
def test_extreme_units_that_can_be_squared_are_fitted(scale, solver):
    X, y = np.array([[1.0, 2], [2, 1], [4, 7], [5, 3]]), [1, 3, 2, 8]

    solution = solvers.fit(X * [scale, 1], y, solver=solver)

    np.testing.assert_allclose(theta_of(solution) * [1, scale, 1], exact_fit(X, y)[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("X", "y", "options", "words"),
    [
        ([], [], {}, "shape"),
        ([1, 2], [1, 2], {}, "shape"),
        ([[1], [2, 3]], [1, 2], {}, "rectangular"),
        ([["a"], ["b"]], [1, 2], {}, "numbers"),
        ([[1], [2]], [1], {}, "each of the 2 rows"),
        ([[1], [np.nan], [3]], [1, 2, 3], {}, "X holds NaN"),
        ([[1], [2], [3]], [1, np.inf, 3], {}, "y holds NaN"),
        (
            [[1, 1e200], [2, 3e200], [4, 0], [3, 1]],
            [1, 2, 3, 4],
            {},
            "Column 1 has values too large",
        ),
        ([[1e-200], [3e-200], [0]], [1, 2, 3], {}, "too small"),
        ([[1], [2], [3]], [1e200, 0, 3], {}, "Column 'y'"),
        ([[1], [2]], [1, 2], {"weights": [1, -1]}, "negative"),
        ([[1], [2]], [1, 2], {"weights": [0, 0]}, "positive"),
        ([[1], [2]], [1, 2], {"ridge": -1}, "ridge"),
        ([[1], [2]], [1, 2], {"solver": "magic"}, "solver"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, y, options, words):
    with pytest.raises(solvers.SolverError, match=words):
        solvers.fit(X, y, **options)
