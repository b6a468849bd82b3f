"""Formulas against R, whose answers tests/answers/formulas.R recorded, through every route."""

import io
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from fitline import Client
from tests.oracles import assert_near, codes, exact_fit, exactly, theta_of
from tests.servers import expect, refusal, wait_until

R = json.loads((Path(__file__).parents[1] / "answers" / "formulas.json").read_text())
ROWS = pd.DataFrame(R["rows"])
TRAIN, NEW = ROWS[:150], ROWS[140:]
RICH = "log(y) ~ log(x) * b + spline(z, 3) + poly(year, 2) + I(w / x) + weekday(t)"
PARQUET = "application/vnd.apache.parquet"


def fit(server, formula, frame=TRAIN, **options):
    return server.fit(records=frame.to_dict("records"), formula=formula, **options)


def attempt(server, formula, frame=TRAIN, **options):
    body = {"records": frame.to_dict("records"), "formula": formula, **options}
    return server.http.post("/fit", json=body)


def predict(server, model, frame=NEW, **options):
    return server.predict(model=model["model"], records=frame.to_dict("records"), **options)


def append(server, model, frame):
    path = f"/models/{model['name']}/append"
    return expect(server.http.post(path, json={"records": frame.to_dict("records")}), 201)


def exported(server, model, **query):
    return server.http.get(f"/models/{model['model']}/export", params=query)


@pytest.mark.parametrize("formula", R["formulas"])
def test_predictions_and_intervals_are_those_of_r(server, formula):
    expected = R["formulas"][formula]
    zone = "America/New_York" if "(t" in formula else "UTC"
    scale = np.log if formula.startswith("log") else np.array

    model = fit(server, formula, timezone=zone)
    reply = predict(server, model, interval="confidence", explain=True)

    assert len(model["terms"]) == expected["columns"]
    np.testing.assert_allclose(scale(reply["predictions"]), expected["predicted"], 1e-9, 1e-9)
    summary = server.http.get(f"/models/{model['model']}/summary").json()
    assert summary["sigma"] == pytest.approx(expected["sigma"], rel=1e-9)
    margins = stats.t.ppf(0.975, summary["df_residual"]) * np.array(expected["std_errors"])
    np.testing.assert_allclose(scale(reply["upper"]) - scale(reply["predictions"]), margins, 1e-8)
    parts = pd.DataFrame(reply["contributions"])
    assert list(parts) == model["features"]
    assert_near(reply["baseline"] + parts.sum(axis=1), reply["predictions"], 1e-10)
    copy = expect(server.http.post("/import", json=exported(server, model).json()), 201)
    assert predict(server, copy)["predictions"] == reply["predictions"]


def test_terms_are_named_as_written_and_have_the_coefficients_of_r(server):
    model = fit(server, 'y ~ spline(x,4) + poly(YEAR, 2) * b + C(a, baseline="up")')

    assert model["features"] == ["x", "year", "b", "a"]
    assert model["terms"] == [
        *(f"spline(x,4)[{k}]" for k in (1, 2, 3, 4)),
        *("year", "year^2", "b[s]", "a[lo]", "a[mid]", "year:b[s]", "year^2:b[s]"),
    ]
    np.testing.assert_allclose(theta_of(model), R["coefficients"], rtol=1e-7)


def test_hourly_bike_demand_from_the_raw_file(server, reference_data):
    raw = (reference_data / "real" / "SeoulBikeData.csv").read_bytes()
    formula = """`Rented Bike Count` ~ spline(`Temperature(°C)`, 5) + spline(`Humidity(%)`, 3)
        + log1p(`Rainfall(mm)`) + C(Hour) * weekday(Date) + month(Date) + Holiday
        + `Functioning Day`"""

    model = expect(server.send("/fit", raw, formula=formula, encoding="latin-1"), 201)
    reply = expect(server.send("/predict", raw, model=model["model"], encoding="latin-1"), 200)

    assert model["metrics"]["train"]["r2"] == pytest.approx(R["bikes"]["r2"], rel=1e-11)
    assert_near(reply["predictions"][::200], R["bikes"]["every_200th"], 1e-10)


def test_shorthand_gives_what_its_formula_gives(server):
    options = {"degree": 2, "interactions": ["x:a"], "log_target": True, "fit_intercept": False}
    short = server.fit(
        records=TRAIN.to_dict("records"), target="y", features=["x", "a", "year"], **options
    )

    long = fit(server, "log(y) ~ 0 + poly(x, 2) + a + poly(year, 2) + x:a")

    assert long["terms"] == short["terms"]
    np.testing.assert_allclose(theta_of(long), theta_of(short), rtol=1e-10)


def test_an_append_keeps_the_knots_and_adds_calendar_values(server, name):
    ordered = TRAIN.sort_values("t")
    first, knots = ordered[:60], np.quantile(ordered.z[:60], [0, 0.5, 1]).tolist()
    bounds = f"lower_bound={knots[0]}, upper_bound={knots[2]}"
    spline = f"cr(z, knots={knots[1:2]}, {bounds}, constraints='center')"
    frame = ordered.assign(month=pd.to_datetime(ordered.t).dt.month)
    expected = smf.ols(f"y ~ {spline} + C(month) + np.log(x):a + w + I(w**2)", frame).fit()
    model = fit(server, "y ~ spline(z, 2) + month(t) + log(x):a + poly(w, 2)", first, name=name)

    later = append(server, model, ordered[60:])

    assert len(later["terms"]) > len(model["terms"])
    assert_near(predict(server, later, ordered)["predictions"], expected.fittedvalues, 1e-9)


def test_a_value_outside_a_domain_is_named_or_answered_with_null(server):
    bad = TRAIN.copy()
    bad.loc[[7, 9], "x"] = [0, -1]
    model = fit(server, "log(y) ~ log(x) + hinge(log(x), 1)")

    refusal(attempt(server, RICH, bad), 422, "outside_domain", "Row 8, column 'x'", "log(x)")
    for rows in (bad[7:8], bad[9:10], bad[9:10]):
        body = {"model": model["model"], "records": rows.to_dict("records")}
        refusal(server.http.post("/predict", json=body), 422, "outside_domain", "Row 1")
    reply = predict(server, model, bad[6:10], invalid_rows="return_null", interval="prediction")
    assert [value is None for value in reply["upper"]] == [False, True, False, True]
    assert fit(server, "y ~ log(x)", bad, weights=(bad.x > 0).astype(int).tolist())["rows"] == 148


def test_tied_knots_merge_with_a_warning(server):
    tied = TRAIN.assign(x=np.maximum(TRAIN.w, 0.5))

    model = fit(server, "y ~ spline(x, 4)", tied)

    assert (len(model["terms"]), codes(model)) == (2, ["knots_merged"])
    refusal(attempt(server, "y ~ spline(x, 4)", TRAIN.assign(x=1)), 422, "constant_column")


def test_knots_are_close_on_many_rows_and_owe_nothing_to_held_out_ones(server):
    x = np.tile(np.arange(24.0), 10_000) + np.random.default_rng(0).random(240_000)
    body = pd.DataFrame({"x": np.append(x, 1e6), "y": 1.0}).to_parquet()
    query = {"formula": "y ~ spline(x, 4)", "test_size": 1, "split": "last"}

    model = expect(server.send("/fit", body, PARQUET, **query), 201)

    knots = exported(server, model).json()["parameters"]["spec"]["formula"]["terms"][0]["knots"]
    assert (knots[0], knots[-1]) == (x.min(), x.max())
    np.testing.assert_allclose(knots[1:-1], [6, 12, 18], atol=0.1)


def test_a_sine_that_is_zero_in_every_row_is_not_fitted_to_its_rounding(server):
    frame = TRAIN.assign(m=np.arange(150) % 12)

    model = fit(server, "y ~ fourier(m, 12, 6)", frame)

    assert model["rank"] == 11
    assert_near(
        predict(server, model, frame)["predictions"], frame.groupby("m").y.transform("mean"), 1e-10
    )


def test_onnx_computes_the_terms_or_names_the_one_that_it_cannot(server):
    formula = "log(y) ~ log1p(x) * a + spline(z, 3):b + poly(w, 2):x + hinge(z, 4) + I(-w / x^2)"
    model = fit(server, formula + " + fourier(z, 3, 2) + sqrt(abs(w))")
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(exported(server, model, format="onnx").content)

    [predicted] = session.run(None, {name: np.array(NEW[name]) for name in model["features"]})

    np.testing.assert_allclose(predicted, predict(server, model)["predictions"], rtol=1e-9)
    refusal(exported(server, fit(server, RICH), format="onnx"), 422, "no_onnx", "weekday(t)")


def test_jobs_sources_compare_v2_and_the_client_take_formulas(server, launch, tmp_path):
    model, records = fit(server, RICH), TRAIN.to_dict("records")
    expected = theta_of(model)

    job = expect(server.http.post("/jobs", json={"records": records, "formula": RICH}), 202)
    done = wait_until(lambda: server.http.get(f"/jobs/{job['id']}").json().get("result"))
    assert_near(theta_of(done), expected, 1e-10)
    body = {"records": records, "formula": "y ~ log(x) + b", "learning_rate": 0.2}
    assert expect(server.http.post("/compare", json=body), 200)["results"][0]["difference"] < 1e-6
    with Client(server.url) as client:
        sent = client.fit(TRAIN.drop(columns="y"), TRAIN.y.rename("other"), formula=RICH)
    assert_near([sent.intercept, *sent.coefficients], expected, 1e-10)
    types = {"b": "BYTES", "t": "BYTES"}
    inputs = [
        {"name": n, "datatype": types.get(n, "FP64"), "shape": [20], "data": NEW[n].tolist()}
        for n in model["features"]
    ]
    reply = server.http.post(f"/v2/models/{model['name']}/infer", json={"inputs": inputs})
    assert_near(
        expect(reply, 200)["outputs"][0]["data"], predict(server, model)["predictions"], 1e-12
    )
    for index, part in enumerate((TRAIN[:40], TRAIN[40:])):
        part.to_csv(tmp_path / f"part{index}.csv", index=False)
    reader = launch(data_roots=tmp_path)
    assert_near(theta_of(reader.fit(source=f"{tmp_path}/part*.csv", formula=RICH)), expected, 1e-10)


def test_any_name_goes_between_backticks(server):
    frame = TRAIN.rename(columns={"x": "Wind speed (m/s)", "z": "a`b", "y": "1 ~ y"})
    text = io.StringIO()
    frame.to_csv(text, index=False)

    reply = server.send("/fit", text.getvalue(), formula=r"`1 ~ y` ~ `Wind speed (m/s)` + `a\`b`")

    assert expect(reply, 201)["terms"] == ["Wind speed (m/s)", "a`b"]


@pytest.mark.parametrize(
    ("formula", "code", "words"),
    [
        ("y = x", "invalid_formula", "no ~"),
        ("y ~ x +", "invalid_formula", "character 8"),
        ("y ~ (x + z", "invalid_formula", "closing bracket"),
        ("y ~ wind speed", "invalid_formula", "backticks"),
        ("y ~ x^2", "invalid_formula", "poly(x, 2)"),
        ("y ~ a / b", "invalid_formula", "a + a:b"),
        ("y ~ splin(x, 3)", "invalid_formula", "Did you mean 'spline'"),
        ("y ~ __import__('os')", "invalid_formula", "no function"),
        ("y ~ spline(x)", "invalid_formula", "spline(x, df)"),
        ("y ~ poly(x, 2.5)", "invalid_formula", "whole number"),
        ("y ~ log(poly(x, 2))", "invalid_formula", "nested"),
        ("sqrt(y) ~ x", "invalid_formula", "the target"),
        ("y ~ I(2 * 3)", "invalid_formula", "no column"),
        ("y ~ x | log(z)", "invalid_formula", "after |"),
        ("y ~ " + "(" * 9000 + "x" + ")" * 9000, "invalid_formula", "too deeply"),
        ("y ~ x + yeer", "unknown_column", "character 9). Did you mean 'year'"),
        ("y ~ log(a)", "not_a_number", "'a' is a category"),
        ("y ~ hour(x)", "not_a_date", "hour(x)"),
        ("y ~ C(a, baseline='upp')", "unseen_level", "Did you mean 'up'"),
        ("y ~ x + log(y)", "conflicting_option", "'y' is the target"),
        ("y ~ 0", "no_features", "no terms"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_formula_is_explained(server, formula, code, words):
    refusal(attempt(server, formula), 422, code, words)


@pytest.mark.parametrize(
    "other",
    [
        *({"target": "y"}, {"features": ["x"]}, {"degree": 2}, {"interactions": ["x:z"]}),
        *({"log_target": True}, {"fit_intercept": False}, {"exclude": ["x"]}),
    ],
)
def test_what_a_formula_replaces_is_refused_beside_it(server, other):
    refusal(attempt(server, "y ~ x + z", **other), 422, "conflicting_option", "formula", *other)


def test_defaults_and_echoed_options_can_be_sent_back(server):
    model = fit(server, "log(y) ~ 0 + x", degree=1, log_target=False, fit_intercept=True)

    again = server.fit(records=TRAIN.to_dict("records"), **model["options"])

    assert (again["intercept"], again["coefficients"]) == (0, model["coefficients"])


def test_a_formula_that_multiplies_out_too_far_is_refused(server):
    wide = pd.DataFrame(np.eye(40)).add_prefix("c").assign(y=1.0)

    for formula in (
        "y ~ " + "*".join(wide.columns[:40]),
        "y ~ .*.*.*.",
        "y ~ .:spline(c0, 99):poly(c1, 3)",
    ):
        refusal(attempt(server, formula, wide), 413, "too_many_terms")
    deep = "y ~ " + ":".join(f"C({name})" for name in wide.columns[:14])
    refusal(attempt(server, deep, wide), 413, "too_many_terms")


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"half_life": 1e15}])
def test_products_with_many_levels_are_fitted_without_being_expanded(server, options):
    rng, rows = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"a": rng.integers(70, size=rows), "b": rng.integers(3, size=rows)})
    frame = frame.assign(x=rng.normal(size=rows), y=rng.normal(size=rows), n=rng.random(rows))
    expected = smf.wls("y ~ C(a) * C(b) + (x + I(x**2)) * C(b)", frame, weights=frame.n).fit()

    model = fit(server, "y ~ C(a) * C(b) + poly(x, 2) * C(b)", frame, weight_column="n", **options)

    assert_near(predict(server, model, frame)["predictions"], expected.fittedvalues, 1e-10)


def test_one_row_gets_what_it_gets_among_many(server):
    model = fit(server, RICH + " + month(t)", timezone="America/Santiago")

    each = [predict(server, model, NEW[at : at + 1])["predictions"][0] for at in range(len(NEW))]

    np.testing.assert_allclose(
        each, predict(server, model, explain=True)["predictions"], rtol=1e-12
    )


@pytest.mark.parametrize("formula", ["y ~ poly(x, 4) * b", "y ~ z * poly(x, 4)"])
def test_powers_in_a_product_stay_accurate_far_from_zero(server, formula):
    far = TRAIN.assign(x=1.7e9 + np.arange(150.0))
    other = (far.b == "s") if "b" in formula else far.z
    powers = [np.array([int(x) ** k for x in far.x], object) for k in range(5)]
    X = np.column_stack([*powers[1:], *(exactly(other * 1.0) * power for power in powers)])

    model = fit(server, formula, far)

    expected, _ = exact_fit(X, far.y)
    np.testing.assert_allclose(np.sort(theta_of(model)), np.sort(expected), rtol=1e-9)


def test_columns_after_a_bar_are_absorbed(server):
    expected = smf.ols("y ~ np.log(x) + x:b + a + C(k)", TRAIN).fit()

    model = fit(server, "y ~ log(x) + x:b | a + k")

    assert (model["options"]["absorb"], len(model["terms"])) == (["a", "k"], 3)
    assert_near(predict(server, model)["predictions"], expected.predict(NEW), 1e-10)
    refusal(attempt(server, "y ~ x | a", absorb=["k"]), 422, "conflicting_option", "absorb")


def test_knots_are_exact_for_few_values_among_many_gaps(server):
    rng, rows = np.random.default_rng(0), 300_000
    x = np.where(rng.random(rows) < 0.999, np.nan, rng.lognormal(size=rows))
    table = pd.DataFrame({"x": x, "y": rng.normal(size=rows)}).to_parquet()

    reply = server.send("/fit", table, PARQUET, formula="y ~ spline(log(x), 4)", missing="impute")

    knots = re.search(r'"knots":(\[.*?\])', exported(server, expect(reply, 201)).text)[1]
    np.testing.assert_allclose(json.loads(knots), np.nanquantile(np.log(x), np.arange(5) / 4))
