"""The terms that a model makes of its features, and what each adds to a prediction."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.oracles import assert_near, codes, theta_of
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


@pytest.mark.parametrize("levels", [("E1", "E2", "E3"), ("A2", "B2", "B3")])
def test_codes_that_end_in_a_digit_are_levels_not_numbers_with_units(server, levels):
    rows = [[level, 10 * index] for index, level in enumerate(levels)] * 4

    model = server.fit(X=rows, columns=["grade", "y"], target="y")

    assert model["terms"] == [f"grade[{level}]" for level in levels[1:]]
    assert model["coefficients"] == pytest.approx([10, 20])
