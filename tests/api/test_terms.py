"""Names, categories, powers, interactions, gaps and the log target."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.oracles import assert_near, codes, exact_fit, theta_of
from tests.servers import expect, refusal


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {"bmi": rng.normal(27, 4, 200), "age": rng.uniform(20, 70, 200)}
    columns |= {"smoker": rng.choice(["no", "yes"], 200), "zone": rng.choice([2, 10, 33], 200)}
    return pd.DataFrame(columns | {"cost": rng.lognormal(5, 1, 200)})


def fit(server, frame, **options):
    return server.fit(records=frame.to_dict("records"), target="cost", **options)


def predict(server, model, frame, **options):
    return server.predict(model=model["model"], records=frame.to_dict("records"), **options)


def test_powers_and_every_kind_of_interaction(server, frame):
    pairs = ["bmi:smoker", "BMI : age", "smoker:zone"]
    formula = "cost ~ bmi*smoker + I(bmi**2) + age + I(age**2) + bmi:age + smoker*C(zone)"
    expected = smf.ols(formula, frame).fit(method="qr")

    model = fit(server, frame, degree=2, categorical=["zone"], interactions=pairs)

    assert model["terms"] == [
        *("bmi", "bmi^2", "age", "age^2", "smoker[yes]", "zone[10]", "zone[33]"),
        *("bmi:smoker[yes]", "bmi:age", "smoker[yes]:zone[10]", "smoker[yes]:zone[33]"),
    ]
    names = expected.params.index.str.replace(r"I\((\w+) \*\* 2\)", r"\1^2", regex=True)
    names = names.str.replace("C(zone)", "zone").str.replace("[T.", "[")
    order = names.get_indexer(["Intercept", *model["terms"]])
    np.testing.assert_allclose(theta_of(model), expected.params.iloc[order], rtol=1e-9)
    summary = server.http.get(f"/models/{model['model']}/summary").json()
    np.testing.assert_allclose(
        [r["std_error"] for r in summary["estimates"]], expected.bse.iloc[order], rtol=1e-9
    )
    assert_near(predict(server, model, frame)["predictions"], expected.fittedvalues, 1e-12)


def test_without_an_intercept_the_first_category_keeps_every_level(server, frame):
    expected = smf.ols("cost ~ 0 + smoker + C(zone) + bmi", frame).fit()

    model = fit(
        server, frame, features=["smoker", "zone", "bmi"], categorical=["zone"], fit_intercept=False
    )

    assert model["terms"] == ["smoker[no]", "smoker[yes]", "zone[10]", "zone[33]", "bmi"]
    assert_near(theta_of(model), [0, *expected.params], 1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"ridge": 0.5}, {"solver": "gradient_descent"}],
    ids=str,
)
def test_powers_of_epoch_seconds_stay_accurate(server, options):
    seconds = 1_718_000_000 + np.arange(0, 86_400, 1800)
    y = np.sin(np.arange(48) / 9)
    X = [[Fraction(int(t)) ** k for k in (1, 2, 3)] for t in seconds]
    theta, _ = exact_fit(X, y, rounded=False, **{k: v for k, v in options.items() if k != "solver"})

    model = server.fit(X=seconds[:, None].tolist(), y=y.tolist(), degree=3, **options)
    reply = server.predict(model=model["model"], X=seconds[:, None].tolist())

    assert model["rank"] == 3
    np.testing.assert_allclose(theta_of(model), theta.astype(float), rtol=1e-8)
    assert_near(reply["predictions"], [float(theta[0] + theta[1:] @ row) for row in X], 1e-10)


@pytest.mark.parametrize("ridge", [0, 0.01, 1e9])
@pytest.mark.parametrize("offset", [0, 2020, 1_700_000_000])
def test_collinear_powers_get_the_shortest_answer_in_the_callers_terms(server, offset, ridge):
    x, y = [offset + k for k in (3, 5, 3, 5, 5)], [1, 2, 2, 4, 3]
    x, y = [*x, offset + 4], [*y, 7]
    powers = [[k, k**2, k, k**2] for k in x]
    theta = exact_fit(powers, y, ridge=ridge, rounded=False)[0]

    model = server.fit(X=[[each, each] for each in x], y=y, degree=4, ridge=ridge)
    reply = server.predict(model=model["model"], X=[[x[0]] * 2, [x[1]] * 2])

    assert_near(theta_of(model), [*theta[:3], 0, 0, *theta[3:], 0, 0], 1e-10)
    assert_near(reply["predictions"], [theta[0] + theta[1:] @ row for row in powers[:2]], 1e-10)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"learning_rate": 0.5}], ids=str)
@pytest.mark.parametrize("low", [0, -1], ids=["off-centre", "centred on zero"])
def test_a_power_that_lower_ones_span_gets_no_share(server, name, low, options):
    x, y = np.array([low, 1, low, 1, 1, low]), [0, 11, 1, 9, 10, -1]
    # Without an intercept, the square of ±1 is a constant that x does not span.
    kept = 2 if low and "fit_intercept" in options else 1
    design = np.c_[x, x**2][:, :kept]
    peer = sm.OLS(y, design if "fit_intercept" in options else sm.add_constant(design)).fit()

    model = server.fit(X=x[:, None].tolist(), y=y, degree=3, name=name, **options)
    table = server.http.get(f"/models/{name}/summary").json()["estimates"]

    assert model["terms"] == ["x0", "x0^2", "x0^3"]
    assert model["coefficients"][:kept] == pytest.approx(peer.params[-kept:])
    assert model["coefficients"][kept:] == [0] * (3 - kept)
    for field, expected in [("estimate", peer.params), ("std_error", peer.bse)]:
        assert [row[field] for row in table] == pytest.approx(
            [*expected, *[None] * (3 - kept)], abs=1e-8
        )
    assert codes(server.predict(model=name, X=[[low], [1]])) == []
    assert codes(server.predict(model=name, X=[[0.5]])) == ["not_estimable"]


def test_a_spanned_power_comes_back_when_an_append_brings_a_third_value(server, name):
    x, y = [0, 1, 0, 1, 3], [1, 12, 2, 10, 4]
    server.fit(X=[[each] for each in x[:4]], y=y[:4], degree=2, name=name)

    model = expect(server.http.post(f"/models/{name}/append", json={"X": [[3]], "y": [4]}), 201)

    assert_near(theta_of(model), exact_fit([[k, k * k] for k in x], y)[0], 1e-13)
    assert codes(model) == codes(server.predict(model=name, X=[[0.5]])) == []


@pytest.mark.parametrize("ridge", [0, 0.5])
@pytest.mark.parametrize("first_batch", [60, 20])
def test_a_category_stands_in_for_the_intercept_of_powers(server, name, first_batch, ridge):
    rng = np.random.default_rng(2)
    x, groups = 20_000 + np.sort(rng.uniform(-1, 1, 60)), ["a", "c"] * 15 + ["a", "b", "c"] * 10
    y = (3 * (x - 20_000) ** 3 + (np.array(groups) == "c") + 0.1 * rng.normal(size=60)).tolist()
    rows = [list(row) for row in zip(x.tolist(), groups, strict=True)]
    design = [
        [*(Fraction(t) ** k for k in (1, 2, 3)), *(int(g == v) for v in "abc")] for t, g in rows
    ]
    theta, _ = exact_fit(design, y, ridge=ridge, fit_intercept=False, rounded=False)
    options = {"degree": 3, "fit_intercept": False, "ridge": ridge, "name": name}

    model = server.fit(X=rows[:first_batch], y=y[:first_batch], **options)
    if rest := rows[first_batch:]:
        body = {"X": rest, "y": y[first_batch:]}
        model = expect(server.http.post(f"/models/{name}/append", json=body), 201)

    assert model["rank"] == 6
    assert_near(theta_of(model), theta, 1e-6)
    fitted = [theta[1:] @ row for row in design]
    assert_near(server.predict(model=name, X=rows)["predictions"], fitted, 1e-6)
    export = server.http.get(f"/models/{name}/export").json()
    expect(server.http.post("/import", json=export), 201)


def test_log_target_answers_in_the_targets_units(server, frame):
    expected = smf.ols("np.log(cost) ~ bmi + smoker", frame[:150]).fit()
    held = frame[150:]
    bounds = np.exp(expected.get_prediction(held).summary_frame())

    model = fit(
        server, frame, features=["bmi", "smoker"], log_target=True, test_size=50, split="last"
    )
    reply = predict(server, model, held, interval="prediction")

    assert_near(reply["predictions"], bounds["mean"], 1e-12)
    assert_near(
        np.c_[reply["lower"], reply["upper"]], bounds[["obs_ci_lower", "obs_ci_upper"]], 1e-10
    )
    assert model["metrics"]["test"]["mae"] == pytest.approx(
        (held.cost - bounds["mean"]).abs().mean()
    )


@pytest.mark.parametrize("log_target", [False, True])
def test_contributions_sum_to_each_prediction(server, frame, log_target):
    options = {"degree": 2, "interactions": ["bmi:smoker", "age:bmi"], "log_target": log_target}

    reply = predict(server, fit(server, frame, **options), frame, explain=True)

    assert list(reply["contributions"]) == ["bmi", "age", "smoker", "zone"]
    assert_near(
        reply["baseline"] + np.sum([*reply["contributions"].values()], 0),
        reply["predictions"],
        1e-12,
    )
    centre = np.exp(np.log(frame.cost).mean()) if log_target else frame.cost.mean()
    assert reply["baseline"] == pytest.approx(centre)


def test_a_contribution_is_the_coefficient_times_the_distance_from_the_mean(server):
    model = server.fit(X=[[0, 0], [2, 0], [0, 4], [2, 4]], y=[1, 7, -3, 3])

    reply = server.predict(model=model["model"], X=[[3, 1], [2, 4]], explain=True, check_range=True)

    assert (reply["baseline"], reply["contributions"]) == (2, {"x0": [6, 3], "x1": [1, -2]})
    assert reply["extrapolated"] == [True, False]


def test_unseen_levels(server, frame):
    model = fit(
        server, frame, features=["bmi", "smoker"], interactions=["bmi:smoker"], weight_column="age"
    )
    rows = pd.DataFrame({"bmi": 30.0, "smoker": ["no", "yes", "Yes", None]})
    share = np.average(frame.smoker == "yes", weights=frame.age)

    body = {"model": model["model"], "records": rows[:3].to_dict("records")}
    refusal(
        server.http.post("/predict", json=body), 422, "unseen_level", "Row 3", "Did you mean 'yes'"
    )
    averaged = server.predict(**body, unseen_levels="average", check_range=True)
    nulled = server.predict(
        **body | {"records": [*body["records"], {"bmi": 1}]}, invalid_rows="return_null"
    )

    no, yes, mixed = averaged["predictions"]
    assert mixed == pytest.approx(no + share * (yes - no))
    assert (codes(averaged), averaged["extrapolated"]) == (["unseen_levels"], [False, False, True])
    assert nulled["predictions"] == [pytest.approx(no), pytest.approx(yes), None, None]


def test_one_record_is_read_like_many(server, frame):
    model = fit(server, frame, categorical=["zone"], missing_values=[-1])
    [expected] = predict(server, model, frame[:1])["predictions"]
    record = frame.iloc[0].to_dict()
    spellings = [
        {f" {key.upper()} ": value for key, value in reversed(record.items())},
        {key: f" {value} " for key, value in record.items()},
        record | {"zone": float(record["zone"])},
        record | {"zone": f"0{record['zone']}.0"},
    ]

    for records in [*([each] for each in spellings), [record] * 100]:
        assert server.predict(model=model["model"], records=records)["predictions"][
            -1
        ] == pytest.approx(expected)
    positional = server.predict(
        model=model["model"], X=[[record[key] for key in model["features"]]]
    )
    assert positional["predictions"] == [pytest.approx(expected)]
    for change, code in [
        ({"age": -1}, "missing_value"),
        ({"age": "old"}, "not_a_number"),
        ({"smoker": []}, "unusable_value"),
    ]:
        refusal(
            server.http.post(
                "/predict", json={"model": model["model"], "records": [record | change]}
            ),
            422,
            code,
        )
    del record["age"]
    refusal(
        server.http.post("/predict", json={"model": model["model"], "records": [record]}),
        422,
        "unknown_column",
        "'age'",
    )


def test_the_default_features_leave_out_what_cannot_help(server, frame):
    extra = {
        "": range(200),
        "blank": None,
        "day": "2024-05-01",
        "id": [f"u{i}" for i in range(200)],
    }

    model = fit(server, frame.assign(**extra), exclude=["AGE"])

    assert model["features"] == ["bmi", "smoker", "zone"]
    told = " ".join(warning["message"] for warning in model["warnings"])
    assert all(words in told for words in ["'column 6'", "'blank'", "'day'", "'id'"])


def test_levels_that_differ_in_case_are_allowed_once_declared(server):
    records = [{"g": g, "cost": y} for g, y in zip("aAaA", [1, 2, 1, 2], strict=True)]

    model = server.fit(records=records, target="cost", categorical=["g"])

    assert (model["terms"], theta_of(model).tolist()) == (["g[a]"], [2, -1])


def test_a_level_seen_only_in_rows_that_do_not_count_has_no_term(server):
    rows = [("b", 1, 1), ("c", 3, 1), ("a", None, 1), ("d", 5, 0), ("b", 1, 1), ("e", 9, 1)]
    body = {
        "X": [list(row) for row in rows],
        "columns": ["g", "y", "w"],
        "target": "y",
        "weight_column": "w",
    }

    model = server.fit(**body, test_size=1, split="last", features=["g"])

    assert (model["terms"], model["rows"], model["rows_dropped"]) == (["g[c]"], 3, 1)
    assert model["metrics"]["test"]["mae"] == pytest.approx(9 - 5 / 3)
    assert "unseen_levels" in codes(model)


@pytest.mark.parametrize("levels", [400, 9000])
def test_a_category_with_many_levels(server, name, levels):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(1e4, 1, 60_000), "shop": rng.integers(0, levels, 60_000)})
    frame["y"] = 2 * frame.x + np.sin(frame.shop) + rng.normal(size=60_000)
    within = frame[["x", "y"]] - frame.groupby("shop").transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    content = frame.assign(shop="s" + frame.shop.astype(str)).to_csv(index=False)

    model = expect(server.send("/fit", content, target="y", name=name), 201)
    reply = expect(server.send("/predict", content, model=name), 200)

    assert model["coefficients"][0] == pytest.approx(slope, rel=1e-8)
    np.testing.assert_allclose(
        reply["predictions"], frame.y - within.y + slope * within.x, atol=1e-6, rtol=0
    )
    if levels > 8000:
        assert (model["rank"], codes(model)) == (None, ["fitted_values_only"])
        refusal(server.http.get(f"/models/{name}/summary"), 409, "no_summary", "closed_form")
        refusal(
            server.send("/predict", content, model=name, interval="confidence"), 409, "no_summary"
        )
        refusal(server.send(f"/models/{name}/append", content), 409, "no_summary")
        assert server.http.get(f"/models/{name}/report").status_code == 200


CSR = {
    "shape": [4, 3],
    "indptr": [0, 2, 2, 5, 6],
    "indices": [2, 0, 1, 1, 2, 0],
    "data": [1, 2, 3, 4, 5, 6],
}
DENSE = [[2, 0, 1], [0, 0, 0], [0, 7, 5], [6, 0, 0]]


def test_sparse_rows_give_the_dense_answer(server, name):
    theta = exact_fit(DENSE, [1, 2, 4, 8], [1, 2, 1, 3], ridge=2)[0]

    model = server.fit(X_sparse=CSR, y=[1, 2, 4, 8], weights=[1, 2, 1, 3], ridge=2, name=name)
    reply = server.predict(model=name, X_sparse=CSR, explain=True, check_range=True)

    assert_near(theta_of(model), theta, 1e-13)
    assert_near(reply["predictions"], theta[0] + np.array(DENSE) @ theta[1:], 1e-13)


def test_sparse_rows_are_checked_against_ranges_that_leave_out_zero(server, name):
    server.fit(X=[[1, 0], [3, 1], [2, 0]], y=[1, 2, 4], name=name)
    rows = {"shape": [3, 2], "indptr": [0, 1, 2, 4], "indices": [0, 1, 0, 1], "data": [2, 1, 2, 5]}

    assert server.predict(model=name, X_sparse=rows, check_range=True)["extrapolated"] == [
        False,
        True,
        True,
    ]
    request = {"X_sparse": rows, "y": [1, 2, 3], "categorical": ["x0"]}
    refusal(server.http.post("/fit", json=request), 422, "not_numbers")


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [4]},
        {"shape": [4, 2]},
        {"shape": [5, 3]},
        {"indptr": [0, 3, 2, 5, 6]},
        {"indptr": [1, 2, 2, 5, 6]},
        {"indptr": [0, 2, 2, 5, 9]},
        {"indices": [2, 0, 1, 1, 2, -1]},
        {"indices": [2, 0, 1, 1, 2, 0.5]},
        {"indices": [2, 0, 1, 1, 2, None]},
        {"data": [1, 2]},
        {"data": "x"},
        {"format": "csr"},
    ],
    ids=str,
)
def test_malformed_csr(server, change):
    response = server.http.post("/fit", json={"X_sparse": CSR | change, "y": [1, 2, 4, 8]})
    refusal(response, 422, "malformed_sparse")


@pytest.mark.parametrize("levels", [("E1", "E2", "E3"), ("A2", "B2", "B3")])
def test_codes_that_end_in_a_digit_are_levels_not_numbers_with_units(server, levels):
    rows = [[level, 10 * index] for index, level in enumerate(levels)] * 4

    model = server.fit(X=rows, columns=["grade", "y"], target="y")

    assert model["terms"] == [f"grade[{level}]" for level in levels[1:]]
    assert model["coefficients"] == pytest.approx([10, 20])


def fitted_near_zero(rows, formula, half_life=None):
    """From statsmodels, with the times moved near zero, which changes no fitted value."""
    frame = pd.DataFrame(rows).assign(t=lambda f: (f.t - f.t.iloc[-1]) / f.t.std())
    weights = 0.5 ** (np.arange(len(frame))[::-1] / (half_life or np.inf))
    with warnings.catch_warnings(action="ignore"):  # Of the rank, which is short on purpose.
        return smf.wls(formula, frame, weights=weights).fit().fittedvalues


def timed_rows(count, step=60):
    return [
        {"t": 1_700_000_000 + step * i, "c": "ab"[i % 2], "y": i + 5 * (i % 2) + i * 7 % 3}
        for i in range(count)
    ]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("appended", [0, 1])
@pytest.mark.parametrize("lone_level", ["_", "z"], ids=["baseline", "other"])
def test_a_short_rank_far_from_zero_leaves_the_fitted_values_right(
    server, name, fit_intercept, appended, lone_level
):
    rows = timed_rows(41)
    rows[-1]["c"] = lone_level
    options = {"degree": 3, "interactions": ["t:c"], "fit_intercept": fit_intercept}
    server.fit(records=rows[: 41 - appended], target="y", name=name, **options)
    if appended:
        expect(server.http.post(f"/models/{name}/append", json={"records": rows[-1:]}), 201)

    found = server.predict(model=name, records=rows)["predictions"]

    assert_near(found, fitted_near_zero(rows, "y ~ t * c + I(t**2) + I(t**3)"), 1e-6)


@pytest.mark.parametrize("half_life", [10, 1e15])
@pytest.mark.parametrize("retired", [0, 4], ids=["", "retired baseline"])
@pytest.mark.parametrize("appended", [0, 100])
def test_half_life_keeps_an_interaction_with_epoch_seconds(
    server, name, half_life, retired, appended
):
    rows = timed_rows(1000, step=1)
    for i, row in enumerate(rows):
        row |= {"c": "_" if i < retired else row["c"], "y": row["y"] + i * (i % 2)}
    options = {"interactions": ["t:c"], "half_life": half_life, "features": ["t", "c"]}
    server.fit(records=rows[: 1000 - appended], target="y", name=name, **options)
    if appended:
        expect(server.http.post(f"/models/{name}/append", json={"records": rows[900:]}), 201)

    found = server.predict(model=name, records=rows[-20:])["predictions"]

    assert_near(found, fitted_near_zero(rows[retired:], "y ~ t * c", half_life)[-20:], 1e-7)
