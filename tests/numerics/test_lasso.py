import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import ElasticNet, LassoCV, Ridge, lasso_path
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

import solvers
from solvers.inference.cross_validation import summarize_folds
from solvers.rows.source import ArrayRows
from solvers.rows.splits import Folds
from solvers.summary.penalized_terms import Coding, ridge_root
from tests.numerics.test_tuning import left_out_error
from tests.oracles import assert_near, theta_of

CONVERGED = {"tol": 1e-14, "max_iter": 1_000_000}


def problem(rows, terms, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, terms)) + rng.normal(size=(rows, 1)) + 0.3
    y = X[:, :6] @ [3, -2, 1, -1, 0.5, 0.2] + rng.normal(size=rows)
    return X * rng.uniform(0.3, 3, terms), y, rng.uniform(0.2, 3, rows)


def deviations(X, weights=None):
    return StandardScaler().fit(X, sample_weight=weights).scale_


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 7])
@pytest.mark.parametrize("shape", [(200, 12), (25, 60), (3000, 50)])
def test_the_lasso_is_scikit_learns_with_the_same_zeros(shape, ridge, fit_intercept, standardize):
    X, y, weights = problem(*shape)
    lasso, scales = 0.2 * len(y), deviations(X, weights) if standardize else 1
    l1, l2 = lasso / 2 / weights.sum(), ridge / weights.sum()
    oracle = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), fit_intercept=fit_intercept, **CONVERGED)
    oracle.fit(X / scales, y, weights)

    options = {"fit_intercept": fit_intercept, "standardize": standardize}
    fit = solvers.fit(X, y, weights=weights, lasso=lasso, ridge=ridge, **options)

    assert_near(theta_of(fit), np.append(oracle.intercept_, oracle.coef_ / scales), 1e-9)
    assert (fit.coefficients == 0).tolist() == (oracle.coef_ == 0).tolist()
    assert not fit.coefficients.all()


def awkward_columns(rng):
    rows, terms = rng.integers(2, 50, 2)
    X = rng.normal(size=(rows, terms))
    return [
        X,
        np.sign(X),
        X[:, rng.integers(terms, size=terms)],
        X[:, :2] @ rng.normal(size=(2, terms)) + X * 10.0 ** -rng.integers(1, 12),
        np.c_[X, X[:, :3].sum(axis=1), np.full(rows, 3.0)],
    ][rng.integers(5)]


def test_no_coefficient_could_move_and_lower_the_objective():
    """The objective is convex, so these conditions (Karush, Kuhn and Tucker) prove the optimum."""
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = awkward_columns(rng)
        X *= 10.0 ** rng.integers(-2, 3, X.shape[1])
        y = np.round(3 * rng.normal(size=len(X))) + X[:, 0]
        lasso, ridge = rng.choice([0, 1], 2, p=[0.3, 0.7]) * 10 ** rng.uniform(-6, [2, 0])
        low = rng.choice([-np.inf, -np.inf, -np.inf, 0, -0.5, 0.2], X.shape[1])
        high = np.maximum(low, rng.choice([np.inf, np.inf, np.inf, 0, 0.5], X.shape[1]))

        fit = solvers.fit(X, y, lasso=lasso, ridge=ridge, bounds=(low, high), standardize=False)

        b, norms = fit.coefficients, np.linalg.norm(X, axis=0)
        gradient = 2 * ridge * b - 2 * (y - fit.intercept - X @ b) @ X
        rising = np.where(b < 0, lasso, -lasso) - gradient
        sinking = np.where(b > 0, lasso, -lasso) + gradient
        rounding = 1e-11 * norms * (np.linalg.norm(y) + norms @ np.abs(b))
        assert ((low <= b) & (b <= high)).all(), seed
        assert ((rising <= rounding) | (b == high)).all(), seed
        assert ((sinking <= rounding) | (b == low)).all(), seed


def test_bounds_give_scipys_answer_and_are_met_exactly():
    X, y, _ = problem(100, 10)
    low, high = np.full(10, -0.1), np.full(10, 0.7)
    centred = X - X.mean(axis=0), y - y.mean()
    expected = optimize.lsq_linear(*centred, bounds=(low, high), method="bvls", tol=1e-14)

    found = solvers.fit(sparse.csr_array(X), y, bounds=(low, high)).coefficients
    positive = solvers.fit(X, y, non_negative=True).coefficients

    assert_near(found, expected.x, 1e-12)
    assert ((found == high) * 1 - (found == low)).tolist() == expected.active_mask.tolist()
    assert_near(positive, optimize.nnls(*centred)[0], 1e-12)


def test_bounds_that_do_not_bind_change_nothing():
    X, y, _ = problem(100, 10)
    X[:, 1] = X[:, 2]

    bounded = solvers.fit(X, y, bounds=(-100, 100))

    assert theta_of(bounded).tolist() == theta_of(solvers.fit(X, y)).tolist()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 8), (25, 60)])
def test_a_standardized_ridge_is_a_ridge_on_scaled_columns(shape, fit_intercept):
    X, y, weights = problem(*shape)
    X[:, 7], scales = 1000 * X[:, 0], deviations(np.c_[X[:, :7], 1000 * X[:, 0], X[:, 8:]], weights)

    fit = solvers.fit(
        X, y, weights=weights, tune_ridge=True, standardize=True, fit_intercept=fit_intercept
    )

    oracle = Ridge(fit.ridge, fit_intercept=fit_intercept, solver="svd").fit(X / scales, y, weights)
    assert_near(theta_of(fit), np.append(oracle.intercept_, oracle.coef_ / scales), 1e-10)
    ridges = [fit.ridge, 0.98 * fit.ridge, 1.02 * fit.ridge, *np.geomspace(1e-2, 1e4, 7)]
    errors = [left_out_error(X / scales, y, weights, each, fit_intercept) for each in ridges]
    assert errors[0] <= min(errors) * (1 + 1e-6)


def test_the_ridge_root_scales_numbers_and_penalises_levels_about_their_mean():
    X, y, _ = problem(50, 6)
    X = np.c_[X[:, :2], np.eye(3)[np.arange(50) % 3, 1:]]
    coding = Coding(sparse.csr_array([[0], [0], [-1], [-1]]), np.arange(5) < 2)
    b, levels = np.array([2, -3, 5, 7]), np.array([0, 5, 7])

    root = ridge_root(solvers.fit(X, y).summary, coding, None)

    expected = np.sum((b[:2] * deviations(X[:, :2])) ** 2) + np.sum((levels - levels.mean()) ** 2)
    assert np.sum((root @ b) ** 2) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("shape", [(2000, 20), (30, 40)])
def test_tune_lasso_picks_what_lasso_cv_picks(shape):
    X, y, _ = problem(*shape)
    oracle = LassoCV(cv=KFold(5), tol=1e-12, max_iter=1_000_000).fit(X, y)

    fit = solvers.fit(X, y, tune_lasso=True, standardize=False, seed=None)

    np.testing.assert_allclose(fit.path.lassos, 2 * len(y) * oracle.alphas_, rtol=1e-12)
    np.testing.assert_allclose(fit.path.errors, oracle.mse_path_.mean(axis=1), rtol=1e-7)
    assert fit.lasso == pytest.approx(2 * len(y) * oracle.alpha_, rel=1e-12)
    assert_near(theta_of(fit), np.append(oracle.intercept_, oracle.coef_), 1e-7)


@pytest.mark.parametrize("forward", [False, True])
def test_each_fold_is_scaled_by_its_own_training_rows(forward):
    X, y, _ = problem(120, 8)
    X[-20:, 0] *= 10
    rows, splitter = ArrayRows(X, y, cells=300), (TimeSeriesSplit if forward else KFold)(4)

    summaries = summarize_folds(rows, Folds(120, 4, None, forward))
    path = summaries.fit(rows, solvers.Options(tune_lasso=True)).path

    misses = []
    for training, held in splitter.split(X):
        scaled = StandardScaler().fit(X[training]).transform(X)
        centred = y - y[training].mean()
        alphas = path.lassos / (2 * len(y))
        slopes = lasso_path(scaled[training], centred[training], alphas=alphas, **CONVERGED)[1]
        misses.append(scaled[held] @ slopes - centred[held, None])
    np.testing.assert_allclose(path.errors, (np.vstack(misses) ** 2).mean(axis=0), rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lasso": -1}, "lasso must"),
        ({"lasso": 1, "tune_lasso": True}, "lasso or tune_lasso"),
        ({"lasso": 1, "tune_ridge": True}, "lasso .* tune_ridge"),
        ({"non_negative": True, "learning_rate": 0.1}, "non_negative .* learning_rate"),
        ({"ridge": 1, "standardize": True, "solver": "gradient_descent"}, "standardize .* solver"),
        ({"bounds": ([0, 0], [1, 1])}, "each of the 8"),
        ({"bounds": (-2, -1), "non_negative": True}, "some value"),
        ({"tune_lasso": True, "cv": 21}, "cv must"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, words):
    with pytest.raises(solvers.InvalidOptionError, match=words):
        solvers.fit(*problem(20, 8)[:2], **options)
