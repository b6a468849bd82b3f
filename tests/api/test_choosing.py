"""Ranking models, watching one, listing their errors and coefficients, and plain imports."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import mean_absolute_percentage_error, root_mean_squared_error

from fitline import media
from tests.oracles import codes
from tests.servers import expect, refusal


def homes(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.normal(5, 2, rows), "b": rng.normal(1e6, 0.5, rows)})
    table = table.assign(town=rng.choice(["Ayr", "Oban"], rows), w=rng.uniform(1, 3, rows))
    noise = rng.normal(size=rows)
    return table.assign(price=40 + 2 * table.a + table.b - 1e6 + (table.town == "Ayr") + noise)


def send(server, path, table, **options):
    return server.send(path, table.to_csv(index=False), **options)


def fit(server, table, **options):
    options = {"target": "price", "features": ["a", "b", "town"]} | options
    return expect(send(server, "/fit", table, **options), 201)["model"]


def evaluate(server, table, model):
    return expect(send(server, "/evaluate", table, model=model), 200)


def centred(table):
    return table.assign(b=table.b - 1e6)


@pytest.mark.parametrize("target", ["price", "np.log(price)"])
def test_evaluate_gives_bias_mape_and_coverage(server, target):
    old, new = homes(12), homes(3000, seed=1)
    new["a"] += 3
    peer = smf.ols(f"{target} ~ a + b + town", centred(old)).fit()
    frame = peer.get_prediction(centred(new)).summary_frame()
    frame = frame if target == "price" else np.exp(frame)

    reply = evaluate(server, new, fit(server, old, log_target=target != "price"))

    inside = (frame.obs_ci_lower <= new.price) & (new.price <= frame.obs_ci_upper)
    assert reply["coverage"] == pytest.approx(inside.mean(), abs=1e-12)
    assert reply["coverage"] < 1
    assert reply["metrics"]["bias"] == pytest.approx((frame["mean"] - new.price).mean())
    mape = mean_absolute_percentage_error(new.price, frame["mean"])
    assert reply["metrics"]["mape"] == pytest.approx(mape)


def test_what_a_model_or_the_rows_cannot_give_is_null(server):
    table = homes().assign(b=7.7)
    model = fit(server, table, ridge=1)
    table.loc[3, "price"] = 0

    reply = evaluate(server, table.assign(b=8), model)

    assert reply["metrics"]["mape"] is reply["coverage"] is reply["shift"]["b"] is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 3},
        {"weight_column": "w"},
        {"degree": 2, "fit_intercept": False, "features": ["a", "b"]},
    ],
    ids=str,
)
def test_shift_is_in_standard_deviations_of_all_the_rows_so_far(server, name, options):
    old, new = homes(), homes(seed=1)
    new["a"] += 3
    fit(server, old[:120], name=name, **options)
    expect(send(server, f"/models/{name}/append", old[120:]), 201)

    shift = evaluate(server, new, name)["shift"]

    def mean(values, table):
        return np.average(values, weights=table.w if "weight_column" in options else None)

    expected = {
        x: (mean(new[x], new) - mean(old[x], old))
        / mean((old[x] - mean(old[x], old)) ** 2, old) ** 0.5
        for x in "ab"
    }
    assert shift == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("form", ["csv", "parquet", "records"])
def test_models_are_ranked_on_the_rows_that_all_can_predict(server, form):
    old, new = homes(), homes(100, seed=1)
    formulas = {"b": "price ~ b", "a b town": "price ~ a + b + town", "a": "np.log(price) ~ a"}
    models = {
        fit(server, old, features=features.split(), log_target="log" in formula): formula
        for features, formula in formulas.items()
    }
    new.loc[:4, "a"], new.loc[3:9, "town"], new.loc[[4, 20], "price"] = np.nan, "Wick", np.nan
    body, kind = {
        "csv": (new.to_csv(index=False), media.CSV),
        "parquet": (new.to_parquet(), media.PARQUET),
        "records": (
            f'{{"records": {new.to_json(orient="records", double_precision=12)}}}',
            media.JSON,
        ),
    }[form]

    reply = expect(server.send("/evaluate/models", body, kind, models=list(models)), 200)

    shared, errors = centred(new[10:].dropna()), {}
    for model, formula in models.items():
        predicted = smf.ols(formula, centred(old)).fit().predict(shared)
        predicted = np.exp(predicted) if "log" in formula else predicted
        errors[model] = root_mean_squared_error(shared.price, predicted)
    results = reply["results"]
    assert (reply["rows"], reply["ranked_by"]) == (89, "rmse")
    assert [each["model"] for each in results] == sorted(errors, key=errors.get)
    assert {each["model"]: each["metrics"]["rmse"] for each in results} == pytest.approx(errors)
    assert [each["rows_unpredictable"] for each in results] == [9, 4, 0]
    averaged = server.send(
        "/evaluate/models", body, kind, models=list(models), unseen_levels="average"
    )
    assert expect(averaged, 200)["rows"] == 94


def test_models_with_different_weights_are_scored_alike(server):
    table = homes()
    plain, weighted = fit(server, table), fit(server, table, weight_column="w")

    def best(**options):
        models = [plain, weighted]
        reply = expect(send(server, "/evaluate/models", table, models=models, **options), 200)
        return reply["results"][0]["model"], [each["code"] for each in reply["warnings"]]

    # Each fit minimises the error under its own weights.
    assert best() == (plain, ["different_weights"])
    assert best(weight_column="w") == (weighted, [])


def test_models_that_cannot_be_ranked_are_refused_by_name(server):
    table = homes()
    price, other = fit(server, table), fit(server, table, target="w", features=["a"])

    def rank(table, *models, **options):
        return send(server, "/evaluate/models", table, models=models, **options)

    refusal(rank(table, price, other), 422, "not_comparable", price, other, "'price'", "'w'")
    refusal(rank(table, price, "absent"), 404, "model_not_found", "absent")
    refusal(rank(table.assign(town="Wick"), price), 422, "no_rows", price, "200 rows")
    swapped = fit(server, table, features=["b", "a", "town"])
    unnamed = {"models": [price, swapped], "X": [[1, 2, "Ayr"]], "y": [3]}
    refusal(server.http.post("/evaluate/models", json=unnamed), 422, "not_comparable", "'b'")
    lacking = table.drop(columns="b")
    refusal(rank(lacking, other, price, target="price"), 422, "unknown_column", price, "'b'")


def test_listings_give_test_and_cv_errors_with_their_units(server, name):
    fit(server, homes(), name=name)
    fit(server, homes(), name=name, log_target=True, cv=3, test_size=0.2)
    metrics = server.http.get(f"/models/{name}").json()["metrics"]

    first, second = server.http.get(f"/models/{name}/versions").json()["versions"]

    keys = ["test_rmse", "test_units", "cv_rmse", "cv_units"]
    assert [first[key] for key in keys] == [None] * 4
    expected = [metrics["test"]["rmse"], "price", metrics["cv"]["rmse"], "log(price)"]
    assert [second[key] for key in keys] == expected
    assert server.http.get("/models", params={"prefix": name}).json()["models"] == [second]


def test_evaluate_still_scores_a_model_whose_statistics_do_not_fit_in_memory(launch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(750, 700))
    table = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.normal(size=len(X)))
    model = expect(launch().send("/fit", table.to_parquet(), media.PARQUET, target="y"), 201)

    reply = evaluate(launch(memory_bytes="8MiB"), table[:5], model["model"])

    predicted = X[:5] @ model["coefficients"] + model["intercept"]
    assert reply["metrics"]["rmse"] == pytest.approx(
        root_mean_squared_error(table.y[:5], predicted)
    )
    assert (reply["coverage"], reply["shift"]) == (None, None)
    assert "statistics_unavailable" in codes(reply)


def test_a_version_from_before_listings_had_errors_shows_them_too(launch, tmp_path):
    server = launch()
    fit(server, homes(), cv=3)
    before = server.http.get("/models").json()["models"]
    with closing(sqlite3.connect(tmp_path / "store.db")) as store, store:
        older = json.dumps({"model": before[0]["model"]}).encode()
        assert store.execute("UPDATE versions SET brief = ?", [older]).rowcount == 1

    assert server.http.get("/models").json()["models"] == before


def test_coefficients_come_in_pages_or_whole(server):
    table = centred(homes())
    peer = smf.ols("price ~ a + b + town", table).fit()
    path = f"/models/{fit(server, table)}/coefficients"

    first = expect(server.http.get(path, params={"limit": 3}), 200)
    second = expect(server.http.get(path, params={"limit": 3, "cursor": first["next"]}), 200)

    found = pd.DataFrame(first["rows"] + second["rows"])
    order = ["Intercept", "a", "b", "town[T.Oban]"]
    assert (found.term.tolist(), second["next"]) == (["intercept", "a", "b", "town[Oban]"], None)
    assert found.estimate.tolist() == pytest.approx(peer.params[order].tolist(), rel=1e-9)
    assert found.std_error.tolist() == pytest.approx(peer.bse[order].tolist(), rel=1e-9)
    for kind, read in {
        media.CSV: pd.read_csv,
        media.PARQUET: pd.read_parquet,
        media.ARROW_FILE: pd.read_feather,
        media.ARROW_STREAM: lambda stream: pa.ipc.open_stream(stream).read_pandas(),
    }.items():
        whole = server.http.get(path, headers={"Accept": kind})
        pd.testing.assert_frame_equal(read(io.BytesIO(whole.content)), found)
    paged = server.http.get(path, params={"limit": 3}, headers={"Accept": media.CSV})
    refusal(paged, 422, "conflicting_option", "limit")
    refusal(server.http.get(path, params={"cursor": "-1"}), 422, "invalid_option", "cursor")


def test_a_term_stays_text_in_a_spreadsheet_and_a_missing_error_is_empty(server):
    model = server.fit(X=[[1], [2], [4]], y=[3, 2, 0], columns=["=1+1"], ridge=1)["model"]

    reply = server.http.get(f"/models/{model}/coefficients", headers={"Accept": media.CSV})

    term, estimate, error = reply.text.splitlines()[2].split(",")
    assert (term, float(estimate), error) == ('"\'=1+1"', pytest.approx(-14 / 17), "")


PLAIN = {"features": ["a", "b"], "coefficients": [2, 1.0], "intercept": -999_959.5}


def test_plain_coefficients_serve_evaluate_and_travel(server, name):
    table = homes()
    predicted = table.a * 2 + table.b - 999_959.5

    model = expect(server.http.post("/import", json=PLAIN | {"name": name}), 201)
    exported = server.http.get(f"/models/{name}/export").json()
    expect(server.http.post("/import", json=exported), 201)

    assert (model["model"], model["rows"]) == (f"{name}@1", 0)
    reply = expect(send(server, "/predict", table, model=f"{name}@2", explain=True), 200)
    assert reply["predictions"] == pytest.approx(predicted.tolist())
    assert reply["contributions"]["a"] == pytest.approx((2 * table.a).tolist())
    scored = expect(send(server, "/evaluate", table, model=name, target="price"), 200)
    assert scored["metrics"]["rmse"] == pytest.approx(
        root_mean_squared_error(table.price, predicted)
    )
    assert scored["coverage"] is scored["shift"] is None
    fitted = fit(server, table)
    ranked = expect(send(server, "/evaluate/models", table, models=[name, fitted]), 200)
    assert [each["model"] for each in ranked["results"]] == [fitted, f"{name}@2"]
    rows = server.http.get(f"/models/{name}/coefficients").json()["rows"]
    assert rows[1] == {"term": "a", "estimate": 2, "std_error": None}
    for path in ("/report", "/export?format=onnx", ""):
        assert server.http.get(f"/models/{name}{path}").status_code == 200
    assert server.http.get("/", params={"q": name}).status_code == 200


def test_plain_coefficients_give_nothing_that_needs_training_rows(server, name):
    expect(server.http.post(f"/import?name={name}", json=PLAIN), 201)
    row, post = {"model": name, "X": [[1, 2]]}, server.http.post

    refusal(server.http.get(f"/models/{name}/summary"), 409, "no_summary", "imported")
    refusal(post("/predict", json=row | {"interval": "prediction"}), 409, None, "imported")
    refusal(post("/predict", json=row | {"check_range": True}), 409, "no_range", "check_range")
    appended = post(f"/models/{name}/append", json={"X": [[1, 2]], "y": [3]})
    refusal(appended, 409, "cannot_append", "imported")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"coefficients": [1]}, "2 features but 1 coefficient"),
        ({"coefficients": [1, None]}, "coefficients"),
        ({"coefficients": [1, True]}, "coefficients"),
        ({"coefficients": None}, "coefficients"),
        ({"features": ["a", " a"]}, "'a' is there twice"),
        ({"features": ["a", ""]}, "empty"),
        ({"features": [], "coefficients": []}, "features"),
        ({"target": "a"}, "'a' is there twice"),
        ({"intercept": "much"}, "intercept"),
        ({"name": "no good"}, "name"),
        ({"terms": ["a", "b"]}, "terms"),
    ],
    ids=str,
)
def test_a_bad_plain_import_is_refused(server, change, words):
    refusal(server.http.post("/import", json=PLAIN | change), 422, None, words)
