"""Metrics, validation, inference and the solver comparison."""

from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from statsmodels.stats.outliers_influence import variance_inflation_factor

import solvers
from fitline import media
from solvers.inference.estimates import std_errors
from solvers.inference.intervals import Inference
from solvers.rows.splits import Folds, Holdout
from tests.oracles import assert_near, codes, lstsq, npy, theta_of
from tests.servers import expect, refusal

SKLEARN = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "median_absolute_error": metrics.median_absolute_error,
    "max_error": lambda y, p, sample_weight: metrics.max_error(y, p),
    "msle": metrics.mean_squared_log_error,
    "r2": metrics.r2_score,
    "explained_variance": metrics.explained_variance_score,
    "mean_poisson_deviance": metrics.mean_poisson_deviance,
    "mean_gamma_deviance": metrics.mean_gamma_deviance,
    "bias": lambda y, p, sample_weight: np.average(p - y, weights=sample_weight),
    "mape": metrics.mean_absolute_percentage_error,
}


def problem(rows, terms=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(2, size=(rows, terms)) + rng.normal(size=(rows, 1))
    return X, 60 + X @ rng.normal(size=terms) + 2 * rng.normal(size=rows), rng.uniform(0.2, 3, rows)


def body(X, y, weights=None):
    return {
        "X": X.tolist(),
        "y": y.tolist(),
        "weights": None if weights is None else weights.tolist(),
    }


def summary(server, model, **query):
    return expect(server.http.get(f"/models/{model['model']}/summary", params=query), 200)


@pytest.mark.parametrize("rows", [7, 8, 30_000])
@pytest.mark.parametrize("weighting", ["none", "uneven", "equal"])
def test_all_the_metrics_agree_with_scikit_learn(server, rows, weighting):
    X, y, weights = problem(rows + 20)
    weights = {"none": None, "uneven": weights, "equal": np.full(len(y), 2.0)}[weighting]
    held = body(X[20:], y[20:], None if weights is None else weights[20:])

    model = server.fit(**body(X, y, weights), test_size=rows, split="last")
    reply = expect(server.http.post("/evaluate", json=held | {"model": model["model"]}), 200)

    theta = lstsq(X[:20], y[:20], None if weights is None else weights[:20])
    predicted = theta[0] + X[20:] @ theta[1:]
    expected = {
        key: f(y[20:], predicted, sample_weight=held["weights"]) for key, f in SKLEARN.items()
    }
    assert reply["metrics"] == pytest.approx(expected, rel=1e-9)
    assert model["metrics"]["test"] == pytest.approx(expected, rel=1e-9)


def test_metrics_outside_their_domain_are_null_with_a_reason(server):
    model = server.fit(X=[[0], [1]], y=[0, 1])["model"]

    reply = server.http.post(
        "/evaluate", json={"model": model, "X": [[1], [2], [None]], "y": [-2, -2, 0]}
    ).json()

    undefined = [name for name, value in reply["metrics"].items() if value is None]
    assert undefined == [
        "msle",
        "r2",
        "explained_variance",
        "mean_poisson_deviance",
        "mean_gamma_deviance",
    ]
    assert (reply["rows"], reply["rows_dropped"], codes(reply)) == (
        2,
        1,
        ["rows_dropped", "undefined_metrics"],
    )


def test_a_random_holdout_is_exact_seeded_and_unseen_in_any_format(server):
    X, y, _ = problem(50_000)
    held = Holdout(50_000, 10_000, seed=3).mask(0, 50_000)
    options = {"test_size": 0.2, "seed": 3}

    from_json = server.fit(**body(X, y), **options)
    from_npy = expect(server.send("/fit", npy(np.c_[X, y]), media.NPY, **options), 201)

    assert held.sum() == 10_000
    assert 0.18 < held[:5000].mean() < 0.22
    assert (held != Holdout(50_000, 10_000, seed=4).mask(0, 50_000)).any()
    for model in (from_json, from_npy):
        assert model["rows"] == 40_000
        assert_near(theta_of(model), lstsq(X[~held], y[~held]), 1e-12)


@pytest.mark.parametrize("rows", [23, 40_000])
@pytest.mark.parametrize("split", ["last", "random"])
@pytest.mark.parametrize(
    "options", [{"ridge": 0.0}, {"ridge": 4.0, "fit_intercept": False}], ids=str
)
def test_cv_agrees_with_refitting_each_fold(server, rows, split, options):
    X, y, weights = problem(rows)
    labels = Folds(rows, 5, 0).labels(0, rows)
    folds = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(5)]
    peer = Ridge(options["ridge"], fit_intercept=options.get("fit_intercept", True), solver="svd")
    predicted = cross_val_predict(
        peer, X, y, cv=KFold(5) if split == "last" else folds, params={"sample_weight": weights}
    )

    model = server.fit(**body(X, y, weights), cv=5, split=split, **options)

    assert np.ptp(np.bincount(labels)) <= 1
    expected = {
        key: SKLEARN[key](y, predicted, sample_weight=weights) for key in ("mse", "rmse", "r2")
    }
    assert len(model["metrics"]["cv"].pop("folds")) == 5
    assert model["metrics"]["cv"] == pytest.approx(expected, rel=1e-9)
    assert_near(model["coefficients"], peer.fit(X, y, weights).coef_, 1e-10)


def test_cv_gives_a_level_that_only_one_fold_holds_the_average(server):
    groups, y = "aabbccbbccdd", np.array([1, 2, 5, 6, 9, 7, 4, 6, 8, 8, 20, 22.0])
    levels, errors = np.array(list(groups)), []
    for train, test in KFold(3).split(y):
        for row in test:
            same = train[levels[train] == levels[row]]
            errors.append(y[row] - y[same if len(same) else train].mean())

    model = server.fit(X=[[g] for g in groups], y=y.tolist(), cv=3, split="last")

    assert model["metrics"]["cv"]["mse"] == pytest.approx(np.mean(np.square(errors)))


def test_tune_ridge_is_not_fooled_by_an_outlier_with_a_level_of_its_own(server):
    X, y, weights = problem(40, 6, seed=1)
    groups = np.array(["a", "b"] * 19 + ["a", "lone"])
    y[-1] += 100
    design = np.c_[X, groups == "b", groups == "lone"]
    peer = RidgeCV(np.geomspace(1e-3, 1e4, 4000)).fit(design, y, weights)
    rows = [[*row, group] for row, group in zip(X.tolist(), groups.tolist(), strict=True)]

    model = server.fit(**body(X, y, weights) | {"X": rows}, tune_ridge=True)

    ridge = model["options"]["ridge"]
    assert ridge == pytest.approx(peer.alpha_, rel=5e-3)
    assert_near(model["coefficients"], Ridge(ridge).fit(design, y, weights).coef_, 1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_robust_tests_and_intervals_agree_with_statsmodels(server, fit_intercept):
    X, y, weights = problem(30)
    y += X[:, 0] ** 2 * np.sin(np.arange(30))
    design = sm.add_constant(X) if fit_intercept else X
    peer = sm.WLS(y, design, weights).fit(cov_type="HC3", use_t=True)
    model = server.fit(**body(X, y, weights), robust_errors=True, fit_intercept=fit_intercept)

    found = summary(server, model)
    reply = server.predict(model=model["model"], X=X.tolist(), interval="confidence")

    assert [found["f_statistic"], found["f_p_value"]] == pytest.approx(
        [peer.fvalue, peer.f_pvalue], rel=1e-8, abs=0
    )
    assert_near(np.c_[reply["lower"], reply["upper"]], peer.get_prediction().conf_int(), 1e-10)
    assert codes(reply) == []


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_whole_summary_agrees_with_statsmodels(server, fit_intercept):
    X, y, weights = problem(30)
    design = sm.add_constant(X) if fit_intercept else X
    peer = sm.WLS(y, design, weights).fit()

    found = summary(
        server, server.fit(**body(X, y, weights), fit_intercept=fit_intercept), level=0.9
    )

    columns = [
        [row[key] for row in found["estimates"]]
        for key in ("estimate", "std_error", "t", "p_value", "lower", "upper")
    ]
    np.testing.assert_allclose(
        columns,
        [peer.params, peer.bse, peer.tvalues, peer.pvalues, *peer.conf_int(0.1).T],
        rtol=1e-8,
    )
    expected = {
        "r2": peer.rsquared,
        "adjusted_r2": peer.rsquared_adj,
        "f_statistic": peer.fvalue,
        "f_p_value": peer.f_pvalue,
    }
    expected |= {
        "sigma": peer.scale**0.5,
        "df_residual": peer.df_resid,
        "log_likelihood": peer.llf,
        "aic": peer.aic,
        "bic": peer.bic,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-9, abs=0)


def test_vif_condition_number_and_the_text_table(server):
    X, y, _ = problem(30)
    model = server.fit(**body(X, y))

    found = summary(server, model)
    text = server.http.get(
        f"/models/{model['model']}/summary", headers={"Accept": "text/plain"}
    ).text

    expected = [variance_inflation_factor(sm.add_constant(X), j) for j in (1, 2, 3)]
    assert [row["vif"] for row in found["estimates"]] == pytest.approx([None, *expected])
    assert found["condition_number"] == pytest.approx(np.linalg.cond(np.corrcoef(X.T)) ** 0.5)
    assert f"{found['estimates'][1]['std_error']:.6g}" in next(
        line for line in text.splitlines() if line.startswith("x0")
    )


def test_intervals_cover_95_percent():
    rng, hits = np.random.default_rng(0), []
    theta, point = np.array([1.0, 2, -1]), np.array([[1.5, -1]])
    for _ in range(2000):
        X, weights = rng.normal(size=(7, 2)), rng.uniform(0.3, 3, 7)
        solution = solvers.fit(
            X, theta[0] + X @ theta[1:] + rng.normal(size=7) / weights**0.5, weights=weights
        )
        inference = Inference(solution.system, solution.squared_error)
        miss = theta_of(solution) - theta
        errors = [
            *miss,
            miss[0] + point[0] @ miss[1:],
            miss[0] + point[0] @ miss[1:] + rng.normal(),
        ]
        widths = [inference.half_widths(point, 0.95, new)[0] for new in (False, True)]
        hits.append(
            np.abs(errors)
            < [*inference.critical_value(0.95) * std_errors(solution.system, inference), *widths]
        )

    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.015)


ROWS = {"X": [[1], [2], [4], [5]], "y": [1, 3, 2, 6]}


@pytest.mark.parametrize(
    ("fit", "reason"),
    [
        ({"X": [[1], [2]], "y": [1, 3]}, "no_degrees_of_freedom"),
        (ROWS | {"ridge": 1}, "ridge"),
        (ROWS | {"learning_rate": 0.01, "max_iterations": 3}, "not_converged"),
    ],
)
def test_a_model_without_inference_says_why_and_gives_no_interval(server, fit, reason):
    model = server.fit(**fit)

    found = summary(server, model)

    assert codes(found) == [reason]
    assert [row["estimate"] for row in found["estimates"]] == theta_of(model).tolist()
    assert {
        row[key] for row in found["estimates"] for key in ("std_error", "t", "p_value", "lower")
    } == {None}
    assert {found[key] for key in ("sigma", "aic", "f_statistic", "adjusted_r2")} == {None}
    request = {"model": model["model"], "X": [[1]], "interval": "confidence"}
    refusal(server.http.post("/predict", json=request), 409, "no_intervals")


def test_a_constant_target_has_no_r2_or_tests(server):
    found = summary(server, server.fit(**ROWS | {"y": [0.7] * 4}))

    assert (found["r2"], found["f_statistic"], found["estimates"][1]["t"], found["sigma"]) == (
        None,
        None,
        None,
        0,
    )
    assert "constant_target" in codes(found)


def test_only_what_collinear_rows_determine_gets_errors_and_intervals(server):
    X, y, _ = problem(30, 2)
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    model = server.fit(**body(np.c_[X, 1000 * X[:, 0]], y))
    request = {"model": model["model"], "interval": "confidence"}

    found = summary(server, model)
    reply = server.predict(**request, X=[[3, 1, 3000]])

    assert [row["std_error"] for row in found["estimates"]] == pytest.approx(
        [peer.bse[0], None, peer.bse[2], None]
    )
    assert [row["estimate"] for row in found["estimates"]] == pytest.approx(
        [peer.params[0], None, peer.params[2], None]
    )
    assert (codes(found), found["df_residual"]) == (["not_identifiable"], 27)
    assert reply["lower"] + reply["upper"] == pytest.approx(
        peer.get_prediction([1, 3, 1]).conf_int()[0]
    )
    refusal(
        server.http.post("/predict", json=request | {"X": [[3, 1, 3000], [3, 1, 3001]]}),
        422,
        "not_estimable",
        "Row 2",
    )


def test_hc3_is_null_when_one_row_decides_a_coefficient(server):
    model = server.fit(X=[["a"], ["a"], ["a"], ["b"]], y=[1, 2, 4, 9], robust_errors=True)

    found = summary(server, model)

    assert ([row["std_error"] for row in found["estimates"]], codes(found)) == (
        [None, None],
        ["no_robust_errors"],
    )


def test_compare_shows_that_the_solvers_agree_and_stores_nothing(server):
    before = server.http.get("/models", params={"limit": 1000}).json()

    reply = expect(server.http.post("/compare", json=ROWS), 200)
    chart = server.http.post("/compare", json=ROWS, headers={"Accept": media.SVG})

    assert [r["solver"] for r in reply["results"]] == [
        "gradient_descent_loop",
        "gradient_descent",
        "closed_form",
    ]
    for result in reply["results"]:
        assert_near(theta_of(result), [0.3, 0.9], 1e-7)
        assert result["loss"] == pytest.approx(5.9 / 8)
        assert result["difference"] < 1e-7
    labels = " ".join(ElementTree.fromstring(chart.text).itertext())
    assert all(
        words in labels for words in ["Row-by-row loop", "Closed form", " ms", "Milliseconds"]
    )
    assert server.http.get("/models", params={"limit": 1000}).json() == before


def test_compare_lists_the_solvers_that_it_skips(server):
    X, y, _ = problem(3000)

    reply = expect(server.http.post("/compare", json=body(100 * X, y)), 200)
    chart = server.http.post("/compare", json=body(100 * X, y), headers={"Accept": media.SVG})

    assert [result["solver"] for result in reply["results"]] == ["closed_form"]
    assert [each["code"] for each in reply["skipped"]] == ["too_much_work", "diverged"]
    assert "skipped: diverged" in chart.text
