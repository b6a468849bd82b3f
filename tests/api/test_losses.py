"""Logistic, Poisson and Huber regression through HTTP, beside R and statsmodels."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fitline import Client
from tests.servers import expect, refusal
from tests.visits import FEATURES, design, visits

R = json.loads((Path(__file__).parents[1] / "answers" / "glm.json").read_text())
FRAME, NEW = visits(), visits(60, seed=1)
LOGISTIC = {"loss": "logistic", "target": "bought"}
POISSON = {"loss": "poisson", "target": "clicks", "exposure_column": "days"}
HUBER = {"loss": "huber", "target": "spend"}
EACH_LOSS = pytest.mark.parametrize("loss", [LOGISTIC, POISSON, HUBER], ids=lambda o: o["loss"])


def post(server, path, frame, **options):
    return server.send(path, frame.to_csv(index=False), **options)


def fit(server, frame=FRAME, **options):
    return expect(post(server, "/fit", frame, **{"features": FEATURES} | options), 201)


def summary_of(server, model, **options):
    return expect(server.http.get(f"/models/{model['model']}/summary", params=options), 200)


def column(summary, name):
    return [row[name] for row in summary["estimates"]]


def oracle(loss, frame=FRAME):
    if loss is HUBER:
        return sm.RLM(frame.spend, design(frame)).fit(conv="coefs", tol=1e-14, maxiter=500)
    if loss is LOGISTIC:
        return sm.Logit(frame.bought, design(frame)).fit(disp=0, tol=1e-14)
    counts = sm.Poisson(frame.clicks, design(frame), exposure=frame.days)
    return counts.fit(disp=0, tol=1e-14, cov_type="HC0")


def on_scale(loss, eta, frame=NEW):
    if loss is POISSON:
        return frame.days.to_numpy() * np.exp(eta)
    return 1 / (1 + np.exp(-eta)) if loss is LOGISTIC else eta


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("logistic", LOGISTIC),
        ("logistic_weighted", LOGISTIC | {"weight_column": "w"}),
        ("logistic_robust", LOGISTIC | {"weight_column": "w", "robust_errors": True}),
        ("logistic_no_intercept", LOGISTIC | {"features": ["x", "z"], "fit_intercept": False}),
        ("logistic_clustered", LOGISTIC | {"cluster": "user"}),
        ("poisson", POISSON),
        ("poisson_plain", POISSON | {"weight_column": "w", "robust_errors": False}),
        ("poisson_clustered", POISSON | {"weight_column": "w", "cluster": "user"}),
        ("poisson_clustered_twice", POISSON | {"cluster": ["user", "week"]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_summary_is_that_of_r(server, case, options):
    summary, expected = summary_of(server, fit(server, **options)), dict(R[case])

    assert_allclose(column(summary, "estimate"), expected.pop("estimates"), rtol=1e-9)
    assert_allclose(column(summary, "std_error"), expected.pop("errors"), rtol=1e-7)
    if "cluster" in options:
        assert_allclose(column(summary, "p_value"), expected.pop("p_values"), rtol=1e-5)
    if options["loss"] == "logistic":
        expected.pop("dispersion", None)
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    assert summary["r2"] is summary["adjusted_r2"] is summary["sigma"] is None


@EACH_LOSS
def test_tests_and_intervals_are_those_of_statsmodels(server, loss):
    model, expected = fit(server, **loss), oracle(loss)
    summary, X = summary_of(server, model, level=0.9), design(NEW)
    asked = {"model": model["model"], "interval": "confidence", "level": 0.9}
    found = expect(post(server, "/predict", NEW, **asked), 200)
    hypothesis = {"hypotheses": ["`arm[b]` - `arm[c]` = 0"]}
    test = expect(server.http.post(f"/models/{model['model']}/test", json=hypothesis), 200)

    assert_allclose(column(summary, "estimate"), expected.params, rtol=1e-9)
    assert_allclose(column(summary, "p_value"), expected.pvalues, rtol=1e-6, atol=1e-300)
    assert_allclose(column(summary, "lower"), expected.conf_int(0.1)[0], rtol=1e-8)
    assert test["p_value"] == pytest.approx(expected.t_test([0, 0, 0, 1, -1]).pvalue, rel=1e-7)
    ends = expected.t_test(X).conf_int(0.1).T
    assert_allclose(found["predictions"], on_scale(loss, X @ expected.params), rtol=1e-9)
    assert_allclose([found["lower"], found["upper"]], on_scale(loss, ends), rtol=1e-8)
    asked["interval"] = "prediction"
    refusal(post(server, "/predict", NEW, **asked), 422, "conflicting_option", "confidence")


@EACH_LOSS
def test_every_way_to_predict_agrees_after_export_and_import(server, name, loss):
    reference = fit(server, **loss)["model"]
    document = expect(server.http.get(f"/models/{reference}/export"), 200)
    expect(server.http.post("/import", json=document, params={"name": name}), 201)
    expected = on_scale(loss, design(NEW) @ oracle(loss).params)
    rows = NEW[[*FEATURES, *["days"] * (loss is POISSON)]]
    onnxruntime.disable_telemetry_events()
    graph = server.http.get(f"/models/{name}/export?format=onnx").content
    inputs = {key: rows[key].to_numpy(object if key == "arm" else float) for key in rows}

    explained = expect(post(server, "/predict", NEW, model=name, explain=True), 200)
    [one] = server.predict(model=name, records=rows[:1].to_dict("records"))["predictions"]
    [by_onnx] = onnxruntime.InferenceSession(graph).run(["predictions"], inputs)

    assert list(explained["contributions"]) == list(rows)
    added = explained["baseline"] + np.sum(list(explained["contributions"].values()), axis=0)
    for found in (explained["predictions"], added, by_onnx):
        assert_allclose(found, expected, rtol=1e-9)
    assert one == pytest.approx(expected[0], rel=1e-9)
    assert (
        summary_of(server, {"model": name})["estimates"]
        == (summary_of(server, {"model": reference})["estimates"])
    )


def test_logistic_metrics_are_those_of_scikit_learn(server):
    frame = FRAME.assign(x=FRAME.x.round(), z=FRAME.z // 5)  # So that probabilities tie.
    model = fit(server, frame, **LOGISTIC, weight_column="w", test_size=100, split="last")
    evaluated = expect(post(server, "/evaluate", frame[300:], model=model["model"]), 200)

    assert not evaluated["warnings"] + model["warnings"]
    for found, rows in [
        (model["metrics"]["train"], frame[:300]),
        (model["metrics"]["test"], frame[300:]),
        (evaluated["metrics"], frame[300:]),
    ]:
        eta = design(rows) @ [model["intercept"], *model["coefficients"]]
        given = rows.bought, on_scale(LOGISTIC, eta.round(12))
        expected = {
            "log_loss": metrics.log_loss(*given, sample_weight=rows.w),
            "deviance": 2 * metrics.log_loss(*given, sample_weight=rows.w, normalize=False),
            "brier": metrics.brier_score_loss(*given, sample_weight=rows.w),
            "auc": metrics.roc_auc_score(*given, sample_weight=rows.w),
        }
        assert found["r2"] is None
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("rows", [101, 202, 303, 399])
def test_equal_rows_tie_in_the_auc_wherever_they_lie(server, rows):
    rng = np.random.default_rng(rows)
    X, y = rng.normal(size=(6, 12))[rng.integers(0, 6, rows)], np.sort(rng.integers(0, 2, rows))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)

    model = expect(post(server, "/fit", frame, target="y", loss="logistic", ridge=1), 201)
    evaluated = expect(post(server, "/evaluate", frame, model=model["model"]), 200)

    expected = metrics.roc_auc_score(y, (X @ model["coefficients"]).round(10))
    assert_allclose([model["metrics"]["train"]["auc"], evaluated["metrics"]["auc"]], expected)


@EACH_LOSS
def test_jobs_arrays_and_v2_agree_with_statsmodels(server, name, loss):
    def arrays(frame):
        return np.c_[design(frame)[:, 1:], frame.days][:, : 4 + (loss is POISSON)]

    options = {"loss": loss["loss"]} | ({"exposure_column": "x4"} if loss is POISSON else {})
    X, expected = arrays(NEW), on_scale(loss, design(NEW) @ oracle(loss).params)
    tensor = {"name": "X", "shape": X.shape, "datatype": "FP64", "data": X.tolist()}
    with Client(server.url) as client:
        job = client.submit_job(arrays(FRAME), FRAME[loss["target"]].values, name=name, **options)
        model = client.wait_for_job(job)
        by_client = client.predict(model, np.tile(X, (50, 1))).predictions[: len(X)]
        by_batch = client.predict_batch([{"model": name, "X": X.tolist()}])[0].predictions
    np.save(npy := io.BytesIO(), X[:2])
    by_npy = expect(server.send("/predict", npy.getvalue(), "application/x-npy", model=name), 200)
    by_v2 = expect(server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}), 200)

    for found in (by_client, by_batch, by_npy["predictions"], by_v2["outputs"][0]["data"]):
        assert_allclose(found, expected[: len(found)], rtol=1e-9)


def test_folds_are_refitted_and_scored_by_deviance(server):
    model, deviance = fit(server, **POISSON, cv=2, split="last"), 0
    for training, held in [(FRAME[:200], FRAME[200:]), (FRAME[200:], FRAME[:200])]:
        predicted = on_scale(POISSON, design(held) @ oracle(POISSON, training).params, held)
        deviance += 200 * metrics.mean_poisson_deviance(held.clicks, predicted)

    assert model["metrics"]["cv"]["deviance"] == pytest.approx(deviance, rel=1e-9)


def test_outliers_are_named_by_their_rows_in_the_table_that_was_sent(server):
    frame = FRAME.copy()
    frame.loc[[3, 50, 51], "x"] = np.nan
    frame.loc[[60, 250], "spend"] += [500, -300]
    expected = oracle(HUBER, frame.dropna())

    model = fit(server, frame, **HUBER, time_column="week")

    rows = [each["row"] - 1 for each in model["outliers"]]
    assert rows[:2] == [60, 250]
    assert rows == list(expected.weights[expected.weights < 1].sort_values().index)
    assert_allclose([each["weight"] for each in model["outliers"]], expected.weights[rows])
    assert_allclose([each["residual"] for each in model["outliers"]], expected.resid[rows])
    summary = summary_of(server, model)
    assert summary["outliers"] == model["outliers"]
    assert summary["sigma"] == pytest.approx(expected.scale, rel=1e-9)


def test_clustered_huber_errors_are_the_sandwich_of_its_scores(server):
    summary = summary_of(server, fit(server, **HUBER, cluster="user"))
    found, X = oracle(HUBER), design(FRAME)
    inside = X[found.weights == 1]
    scores = (X * (found.weights * found.resid).to_numpy()[:, None]).T
    sums = np.array([scores[:, FRAME.user == user].sum(axis=1) for user in FRAME.user.unique()])
    root = sums @ np.linalg.inv(inside.T @ inside)

    expected = np.sqrt((root**2).sum(axis=0) * 40 / 39 * 399 / 395)
    assert_allclose(column(summary, "std_error"), expected, rtol=1e-7)


def test_newey_west_errors_are_those_of_statsmodels(server):
    summary = summary_of(server, fit(server, **LOGISTIC, hac_lags=3))
    rows = sm.Logit(FRAME.bought, design(FRAME))

    expected = rows.fit(disp=0, tol=1e-14, cov_type="HAC", cov_kwds={"maxlags": 3})
    assert_allclose(column(summary, "std_error"), expected.bse, rtol=1e-8)


def test_a_standardised_ridge_keeps_every_level_and_scales_the_numbers(server):
    model = fit(server, **LOGISTIC, ridge=30, standardize=True, degree=2)
    numbers = np.c_[FRAME.x, FRAME.z, FRAME.x**2, FRAME.z**2]
    X = np.c_[numbers / numbers.std(axis=0), FRAME.arm.to_numpy()[:, None] == ["a", "b", "c"]]
    peer = LogisticRegression(C=1 / 30, solver="newton-cholesky", tol=1e-13).fit(X, FRAME.bought)

    found = expect(post(server, "/predict", FRAME, model=model["model"]), 200)["predictions"]

    assert_allclose(found, peer.predict_proba(X)[:, 1], rtol=1e-9)


def test_ridge_is_on_the_powers_as_they_were_written(server):
    model = fit(server, **LOGISTIC, features=["z"], ridge=30, degree=3)
    X = np.vander(FRAME.z, 4, increasing=True)[:, 1:]

    peer = LogisticRegression(C=1 / 30, solver="newton-cholesky", tol=1e-13).fit(X, FRAME.bought)

    assert_allclose(model["coefficients"], peer.coef_[0], rtol=1e-8)


def test_a_table_with_no_rows_to_spare_has_poisson_errors_but_no_robust_ones(server):
    rows = {"X": [[0], [1]], "y": [25, 100], "loss": "poisson"}

    plain, robust = (summary_of(server, server.fit(**rows, robust_errors=r)) for r in (False, None))

    assert_allclose(column(plain, "std_error"), [25**-0.5, (1 / 25 + 1 / 100) ** 0.5])
    assert column(robust, "std_error") == [None, None]


def test_powers_of_epoch_times_fit_as_well_as_those_of_small_numbers(server):
    frame = FRAME.assign(t=1.7e9 + FRAME.week)
    model = fit(server, frame, **LOGISTIC, features=["t"], degree=3)
    X = np.vander(frame.week / 25, 4)

    found = expect(post(server, "/predict", frame, model=model["model"]), 200)["predictions"]

    assert_allclose(found, sm.Logit(frame.bought, X).fit(disp=0, tol=1e-14).predict(), rtol=1e-9)


@pytest.mark.parametrize(
    ("loss", "level", "named"),
    [(LOGISTIC, "c", "'arm[c]'"), (POISSON, "b", "'arm[b]'"), (POISSON, "a", "'arm[a]'")],
)
def test_a_level_with_one_outcome_is_refused_by_name_and_ridge_fits_it(
    server, name, loss, level, named
):
    frame = FRAME.copy()
    frame.loc[frame.arm == level, loss["target"]] = 0

    refused = post(server, "/fit", frame, features=FEATURES, name=name, **loss)

    refusal(refused, 422, "separation", named, "ridge")
    refusal(server.http.get(f"/models/{name}"), 404)
    summary = summary_of(server, fit(server, frame, **loss, ridge=1))
    assert set(column(summary, "std_error")) == {None}


def test_separation_by_a_curve_names_all_its_powers(server):
    frame = FRAME.assign(bought=abs(FRAME.z - 5) > 2)

    refused = post(server, "/fit", frame, features=["z"], degree=2, **LOGISTIC)

    refusal(refused, 422, "separation", "'z'", "'z^2'", "together")


@EACH_LOSS
def test_a_fit_that_has_not_converged_is_not_stored(server, name, loss):
    refused = post(server, "/fit", FRAME, features=FEATURES, name=name, max_iterations=1, **loss)

    refusal(refused, 422, "not_converged", "max_iterations")
    refusal(server.http.get(f"/models/{name}"), 404)


@pytest.mark.parametrize(
    "other",
    [
        {"solver": "closed_form"},
        {"solver": "gradient_descent"},
        {"learning_rate": 0.1},
        {"log_target": True},
        {"half_life": 10},
        {"lasso": 1},
        {"tune_ridge": True},
        {"device": "gpu"},
    ],
    ids=str,
)
def test_options_that_a_loss_cannot_honour_are_refused(server, other):
    refused = post(server, "/fit", FRAME, **POISSON, **other)

    refusal(refused, 422, "conflicting_option", "loss=poisson", *other)


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [("clicks", -1, "negative_count"), ("days", 0, "not_positive"), ("days", -2, "not_positive")],
)
def test_impossible_counts_and_exposures_are_named(server, name, value, code):
    model, frame = fit(server, **POISSON)["model"], FRAME.copy()
    frame.loc[7, name] = value

    refusal(post(server, "/fit", frame, features=FEATURES, **POISSON), 422, code, "Row 8", name)
    refusal(post(server, "/evaluate", frame, model=model), 422, code, "Row 8", name)


def test_no_exposure_predicts_no_count_and_a_negative_one_is_refused(server):
    model, frame = fit(server, **POISSON)["model"], NEW[:3].assign(days=[0, 1, -1])

    found = post(server, "/predict", frame, model=model, explain=True, invalid_rows="return_null")

    assert expect(found, 200)["predictions"][::2] == [0, None]
    refusal(post(server, "/predict", frame, model=model), 422, None, "Row 3", "'days'")


def test_a_median_residual_of_zero_and_an_append_are_refused(server):
    frame = FRAME.assign(spend=np.where(FRAME.index % 10, 2 * FRAME.x, FRAME.spend))
    model = fit(server, **HUBER)

    refusal(post(server, "/fit", frame, features=FEATURES, **HUBER), 422, "zero_scale")
    refusal(post(server, f"/models/{model['name']}/append", NEW), 409, "cannot_append", "huber")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("parameters", "loss"), None),
        (("parameters", "loss", "scale"), 2.0),
        (("statistics", "loss"), None),
        (("statistics", "loss", "sigma"), 0.1),
        (("parameters", "spec", "formula", "reading", "outcomes"), ["1", "0"]),
        (("parameters", "spec", "formula", "reading", "outcomes"), ["1"]),
        (("description", "scale"), "log count"),
    ],
    ids=str,
)
def test_an_export_whose_loss_was_altered_is_refused(server, path, value):
    reference = fit(server, **LOGISTIC)["model"]
    part = document = expect(server.http.get(f"/models/{reference}/export"), 200)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value

    refusal(server.http.post("/import", json=document), 422, "invalid_model")


def test_a_linear_export_cannot_be_given_the_parts_of_a_loss(server):
    reference = fit(server, target="spend")["model"]
    document = expect(server.http.get(f"/models/{reference}/export"), 200)
    document["parameters"]["spec"]["formula"]["reading"]["outcomes"] = ["1"]

    refusal(server.http.post("/import", json=document), 422, "invalid_model", "loss")
