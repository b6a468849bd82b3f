"""Published answers, through the service with default options."""

import json
from fractions import Fraction

import numpy as np
import pytest

from fitline import media
from tests.oracles import (
    CASES,
    NIST_SETS,
    assert_near,
    codes,
    correct_digits,
    exact_fit,
    nist,
    theta_of,
)
from tests.servers import expect, refusal

R_TASKS = [
    *("iris-simple", "iris-species", "diabetes-all", "wine-quality", "penguins-mass"),
    *("penguins-flipper", "advertising-sales", "housing-value", "housing-weighted"),
    "real-estate-price",
]


def upload(server, path, route="/fit", **query):
    return server.send(route, path.read_bytes(), media.of_file(path.name)[0], **query)


@pytest.mark.parametrize("solver", ["closed_form", "gradient_descent", "gradient_descent_loop"])
def test_iris_line_from_every_solver(server, reference_data, solver):
    query = {"target": "sepal_length", "features": "petal_length", "solver": solver}
    model = expect(upload(server, reference_data / "real/iris.csv", **query), 201)

    assert model["solver"]["used"] == solver
    assert theta_of(model).round(4).tolist() == [4.3066, 0.4089]


@pytest.mark.parametrize("solver", ["gradient_descent", "gradient_descent_loop"])
def test_iris_after_ten_thousand_textbook_steps(server, reference_data, solver):
    query = {"target": "sepal_length", "features": "petal_length", "solver": solver}
    query |= {"learning_rate": 0.01, "max_iterations": 10_000, "tolerance": 0}
    model = expect(upload(server, reference_data / "real/iris.csv", **query), 201)

    assert model["solver"]["iterations"] == 10_000
    np.testing.assert_allclose(theta_of(model), [4.30660327427, 0.40892230839], atol=1e-11, rtol=0)


@pytest.mark.parametrize("powers", ["columns", "degree"])
@pytest.mark.parametrize("dataset", NIST_SETS)
def test_nist_certified_values(server, reference_data, dataset, powers):
    certified, X, y = nist(reference_data, dataset)
    degree, options = certified["degree"] or 1, {"fit_intercept": certified["intercept"]}
    if powers == "degree":
        options["degree"] = degree
    elif degree > 1:
        X = np.array([[float(Fraction(x) ** k) for k in range(1, degree + 1)] for x in X[:, 0]])
    rounded_filip = (dataset, powers) == ("Filip", "columns")

    model = server.fit(X=X.tolist(), y=y.tolist(), **options)
    summary = expect(server.http.get(f"/models/{model['model']}/summary"), 200)

    theta = theta_of(model)[0 if certified["intercept"] else 1 :]
    assert correct_digits(theta, certified["estimates"]) >= (7.4 if rounded_filip else 13)
    assert model["warnings"] == []
    found = [*(row["std_error"] for row in summary["estimates"]), summary["sigma"]]
    expected = [*certified["std_errors"], certified["residual_sd"]]
    if dataset in ("Wampler1", "Wampler2"):
        np.testing.assert_allclose([*found, 1 - summary["r2"]], 0, atol=1e-13)
    else:
        digits = correct_digits([*found, summary["r2"]], [*expected, certified["r_squared"]])
        assert digits >= (7 if rounded_filip else 10)


@pytest.mark.parametrize("degree", [4, 10, 11, 12])
def test_descent_is_right_or_refuses_on_filips_powers(server, reference_data, name, degree):
    _, X, y = nist(reference_data, "Filip")
    X = X ** np.arange(1, degree + 1)
    body = {"X": X.tolist(), "y": y.tolist(), "solver": "gradient_descent", "name": name}

    response = server.http.post("/fit", json=body)

    if response.is_success or degree == 4:
        assert_near(theta_of(expect(response, 201)), exact_fit(X, y)[0], 2e-8)
    else:
        refusal(response, 422, "not_converged", "closed_form")
        refusal(server.http.get(f"/models/{name}"), 404)


@pytest.mark.parametrize("solver", ["auto", "gradient_descent"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_awkward_cases(server, case, solver):
    body = {
        key: case[key] for key in ("X", "y", "weights", "ridge", "fit_intercept") if key in case
    }
    expected = case["expect"]
    rtol = expected["rtol"] if solver == "auto" else 1e-6

    response = server.http.post("/fit", json=body | {"solver": solver})

    if response.status_code == 422 and (case["id"], solver) == (
        "raw-polynomial-degree-7",
        "gradient_descent",
    ):
        refusal(response, 422, "not_converged")  # At the edge of what descent can reach.
        return
    model = expect(response, 201)
    assert model["rank"] == expected["rank"]
    assert ("rank_deficient" in codes(model)) == (model["rank"] < len(model["terms"]))
    assert_near(theta_of(model), theta_of(expected), rtol)
    assert_near(model["coefficients"], expected["coefficients"], rtol)
    reply = server.predict(model=model["model"], X=case["X_test"])
    assert_near(reply["predictions"], expected["predictions"], rtol)


@pytest.mark.parametrize("task_id", R_TASKS)
def test_agrees_with_r_on_real_files(server, reference_data, task_id):
    tasks = {
        task["id"]: task for task in json.loads((reference_data / "expected.json").read_text())
    }
    assert list(tasks) == R_TASKS
    task = tasks[task_id]
    query = {"target": task["target"], "features": task["features"]}
    query |= {"weight_column": task["weights"]} if task["weights"] else {}

    model, robust = (
        expect(upload(server, reference_data / task["file"], **query, robust_errors=flag), 201)
        for flag in (False, True)
    )

    assert (model["rows"], model["rows_dropped"]) == (task["rows"], task["rows_dropped"])
    assert model["terms"] == list(task["coefficients"])
    expected = [task["intercept"], *task["coefficients"].values()]
    np.testing.assert_allclose(theta_of(model), expected, rtol=1e-8)
    summary, hc3 = (
        server.http.get(f"/models/{m['model']}/summary").json() for m in (model, robust)
    )
    for source, field, key, rtol in [
        (summary, "std_error", "std_errors", 1e-6),
        (summary, "p_value", "p_values", 1e-5),
        (hc3, "std_error", "hc3_std_errors", 1e-6),
    ]:
        found = {row["term"]: row[field] for row in source["estimates"]}
        assert found == pytest.approx(task[key], rel=rtol, abs=1e-300)
    for key in ("r2", "adjusted_r2", "f_statistic", "sigma", "log_likelihood", "aic", "bic"):
        assert summary[key] == pytest.approx(task[key], rel=1e-8), key
    for interval in ("confidence", "prediction"):
        reply = server.predict(model=model["model"], records=task["new_rows"], interval=interval)
        np.testing.assert_allclose(reply["predictions"], task["predictions"], rtol=1e-8)
        np.testing.assert_allclose(np.c_[reply["lower"], reply["upper"]], task[interval], rtol=1e-6)


@pytest.mark.parametrize(
    ("file", "query", "reading", "formula", "warnings"),
    [
        (
            "AirQualityUCI.csv",
            {"target": "T", "missing_values": -200, "exclude": "NMHC(GT)"},
            {"sep": ";", "decimal": ",", "na_values": [-200]},
            ["Date", "NMHC(GT)", "Unnamed: 15", "Unnamed: 16"],
            ["columns_left_out", "rows_dropped"],
        ),
        (
            "Auto.csv",
            {"target": "mpg"},
            {"na_values": "?"},
            ["name"],
            ["columns_left_out", "rows_dropped"],
        ),
        ("insurance.csv", {"target": "charges"}, {}, [], []),
        (
            "kc_house_data.csv",
            {"target": "price", "exclude": "id"},
            {},
            ["id", "date"],
            ["columns_left_out", "rank_deficient"],
        ),
        (
            "SeoulBikeData.csv",
            {"target": "Rented Bike Count", "encoding": "cp1252"},
            {"encoding": "cp1252"},
            ["Date"],
            ["columns_left_out"],
        ),
    ],
)
def test_messy_real_files_fit_as_pandas_reads_them(
    server, reference_data, file, query, reading, formula, warnings
):
    import pandas as pd

    path = reference_data / "real" / file
    frame = pd.read_csv(path, **reading).drop(columns=formula).dropna()
    y = frame.pop(query["target"]).to_numpy(float)
    X = pd.get_dummies(frame, drop_first=True).to_numpy(float)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    residuals = y - y.mean() - X @ np.linalg.lstsq(X, y - y.mean(), rcond=1e-10)[0]

    model = expect(upload(server, path, **query), 201)

    assert (model["rows"], len(model["terms"]), codes(model)) == (*X.shape, warnings)
    assert model["metrics"]["train"]["mse"] == pytest.approx(np.mean(residuals**2), rel=1e-9)


def test_a_file_in_another_encoding_asks_for_it(server, reference_data):
    response = upload(server, reference_data / "real/SeoulBikeData.csv", target="Hour")
    refusal(response, 422, "wrong_encoding", "encoding=cp1252")


def test_diabetes_with_the_last_twenty_rows_held_out(server, reference_data):
    query = {"target": "target", "features": "bmi", "test_size": 20, "split": "last"}
    model = expect(upload(server, reference_data / "real/diabetes.csv", **query), 201)

    test = model["metrics"]["test"]
    assert (model["rows"], round(test["mse"], 2), round(test["r2"], 2)) == (422, 2548.07, 0.47)
