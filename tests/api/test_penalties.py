import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LassoCV, Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fitline import media
from solvers.rows.splits import Holdout
from tests.oracles import assert_near, codes, lstsq, theta_of
from tests.servers import expect, refusal, wait_until
from tests.tables import fit, predictions, send

GLMNET = json.loads((Path(__file__).parents[1] / "answers/glmnet.json").read_text())


def homes(rows=150):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "size": rng.uniform(40, 200, rows),
            "age": rng.uniform(0, 9, rows),
            "town": rng.choice(["Ayr", "Oban", "Perth", "Wick", "Yell"], rows),
            "door": rng.choice(["black", "red", "white"], rows),
        }
    )
    town = table.town.map({"Ayr": 9, "Oban": 0, "Perth": 0.2, "Wick": -4, "Yell": 12})
    slope = 0.1 + 0.05 * (table.town == "Ayr")
    return table.assign(y=30 + slope * table["size"] - table.age + town + rng.normal(0, 2, rows))


def fitted(server, table, **options):
    return expect(fit(server, table.to_dict("list"), **options), 201)


def predicted(server, model, table, **options):
    return predictions(server, model["model"], table.to_dict("list"), **options)


def every_level(table, *products):
    """Numbers, then indicators: each product has a column for every combination of levels."""
    numbers, indicators = [table[["size", "age"]].to_numpy()], []
    for factors in [["town"], ["door"], *products]:
        texts = table[factors].select_dtypes(exclude="number")
        columns = pd.get_dummies(texts.agg(":".join, axis=1)).to_numpy(float)
        if "size" in factors:
            numbers.append(columns * table[["size"]].to_numpy())
        else:
            indicators.append(columns)
    return np.hstack(numbers), np.hstack(indicators)


def oracle(columns, y, weights, *, lasso=0, ridge=0, **options):
    """scikit-learn's predictions for all the rows, from those that have weight."""
    numbers, indicators = columns
    variances = np.cov(numbers.T, aweights=weights, ddof=0).diagonal()
    X = np.hstack([numbers / np.sqrt(variances), indicators])
    model = Ridge(ridge, solver="svd", **options)
    if lasso:
        model = Lasso(lasso / 2 / weights.sum(), tol=1e-14, max_iter=10**7, **options)
    return model.fit(X, y, weights).predict(X)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("standardized", {}),
        ("raw", {"standardize": False}),
        ("no_intercept", {"fit_intercept": False}),
        ("non_negative", {"non_negative": True}),
        ("bounded", {"bounds": ["a<=0.3", " `b` >= -4e-3"]}),
    ],
)
def test_the_lasso_is_glmnets_with_the_same_zeros(server, case, options):
    table = pd.DataFrame(GLMNET["table"]).drop(columns="town")

    model = fitted(server, table, lasso=GLMNET["lasso"], weight_column="w", **options)

    np.testing.assert_allclose(theta_of(model), GLMNET[case], rtol=1e-8)


def test_a_category_gives_glmnets_fitted_values(server):
    table = pd.DataFrame(GLMNET["table"])

    model = fitted(server, table, lasso=GLMNET["lasso"], weight_column="w")

    assert model["terms"][5:] == ["town[Oban]", "town[Perth]", "town[Wick]"]
    assert model["options"]["standardize"] is True
    assert_near(predicted(server, model, table), GLMNET["fitted_with_town"], 1e-9)


@pytest.mark.parametrize("penalty", [{"lasso": 40}, {"ridge": 20}])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("products", [[], [["size", "town"], ["town", "door"]]])
def test_standardize_keeps_every_level(server, penalty, fit_intercept, products):
    table, options = homes(), penalty | {"fit_intercept": fit_intercept}
    interactions = list(map(":".join, products))

    model = fitted(server, table, standardize=True, interactions=interactions, **options)

    expected = oracle(every_level(table, *products), table.y, np.ones(len(table)), **options)
    assert_near(predicted(server, model, table), expected, 1e-9)


@pytest.mark.parametrize("tuning", ["tune_lasso", "tune_ridge"])
def test_a_standardized_fit_depends_on_neither_units_nor_spelling(server, tuning):
    table = homes()
    other = table.assign(size=table["size"] * 1e6, town=table.town.str[::-1])
    options = {tuning: True, "standardize": True, "interactions": "size:town"}

    first, second = (predicted(server, fitted(server, t, **options), t) for t in (table, other))

    assert_near(first, second, 1e-8)


@pytest.mark.parametrize(
    "terms",
    [
        "size * town * door",
        "0 + size:town + size:door",
        "town:door + log(size)",
        "town + town:door + poly(age, 2) * door",
        "spline(age, 3) * town",
    ],
)
def test_no_formula_depends_on_its_baselines(server, terms):
    table = homes()
    other = table.assign(town=table.town.str[::-1], door=table.door.str[::-1])
    options = {"formula": f"y ~ {terms}", "lasso": 5, "ridge": 1}

    first, second = (
        predicted(server, server.fit(records=t.to_dict("records"), **options), t)
        for t in (table, other)
    )

    assert_near(first, second, 1e-9)


@pytest.mark.parametrize("features", [["town", "coast"], ["coast", "town"]])
def test_an_effect_that_a_baseline_shares_goes_to_the_other_term(server, features):
    table = homes()
    # The baseline town, and only it, is on the east coast, which is not the baseline coast.
    others = np.where(table.door == "red", "alba", "west")
    table["coast"] = np.where(table.town == "Ayr", "east", others)
    table["y"] = 10.0 * (table.town == "Ayr")

    model = fitted(server, table, lasso=20, features=features)

    kept = [term for term, b in zip(model["terms"], model["coefficients"], strict=True) if b]
    assert kept == ["coast[east]"]


def test_sparse_rows_give_the_dense_answer_and_too_many_terms_are_refused(server):
    X = sparse.random_array((200, 30), density=0.2, format="csr", rng=0)
    parts = {key: getattr(X, key).tolist() for key in ("indptr", "indices", "data")}
    options = {"y": (X[:, :3].sum(axis=1) + np.sin(range(200))).tolist(), "tune_lasso": True}

    found = server.fit(X_sparse=parts | {"shape": [200, 30]}, **options)
    wide = {"X_sparse": parts | {"shape": [200, 9000]}, "ridge": 1, **options}

    assert_near(theta_of(found), theta_of(server.fit(X=X.toarray().tolist(), **options)), 1e-10)
    refusal(server.http.post("/fit", json=wide), 422, "too_much_work", "tune_lasso", "8,000")


def test_standardize_without_a_penalty_changes_nothing(server):
    plain, standardized = (fitted(server, homes(), standardize=each) for each in (False, True))

    assert theta_of(standardized).tolist() == theta_of(plain).tolist()


def test_bounds_on_levels_are_on_their_differences_from_the_baseline(server):
    table, ridge = homes(), 20
    numbers, indicators = every_level(table)
    # The variables are the slopes, Ayr's effect, each other town's lead over it, and the doors.
    mix = np.eye(10)
    mix[3:7, 2] = 1
    X = np.hstack([numbers, indicators]) @ mix
    penalty = ridge**0.5 * np.append(numbers.std(axis=0), np.ones(8))[:, None] * mix
    low, high = np.full(10, -np.inf), np.full(10, np.inf)
    low[[3, 5]], high[6] = [0, -7], 50
    stacked = np.vstack([X - X.mean(axis=0), penalty]), np.pad(table.y - table.y.mean(), (0, 10))
    expected = optimize.lsq_linear(*stacked, bounds=(low, high), method="bvls", tol=1e-14).x

    bounds = ["town[Oban]>=0", "town[Wick]>=-7", "town[Yell]<=50"]
    found = fitted(server, table, ridge=ridge, standardize=True, bounds=bounds)["coefficients"]

    assert_near(found[:6], np.delete(expected, 2)[:6], 1e-10)
    assert [found[2], found[4]] == [0, -7]


def test_the_penalty_is_on_the_powers_as_the_caller_wrote_them(server):
    table = homes()[["size", "age", "y"]]
    X = np.column_stack([table[name] ** k for name in ("size", "age") for k in (1, 2, 3)])
    expected = Lasso(0.1, tol=1e-14, max_iter=10**7).fit(X / X.std(axis=0), table.y)

    model = fitted(server, table, degree=3, lasso=0.2 * len(X))

    np.testing.assert_allclose(model["coefficients"], expected.coef_ / X.std(axis=0), rtol=1e-8)
    assert_near(predicted(server, model, table), expected.predict(X / X.std(axis=0)), 1e-10)
    assert 0 in model["coefficients"]


def test_a_bound_leaves_other_powers_as_accurate_as_they_were(server):
    table = homes()[["size", "age", "y"]].round(2).assign(size=lambda t: t["size"].round() + 1e9)
    x = table["size"] - 1e9
    X = np.column_stack([x, x**2, x**3])
    theta = lstsq(X, table.y)
    bounds = [f"{term}{sign}0" for term in ("age", "age^2", "age^3") for sign in (">=", "<=")]

    model = fitted(server, table, degree=3, bounds=bounds, numeric="size")

    assert model["coefficients"][3:] == [0, 0, 0]
    assert_near(predicted(server, model, table), theta[0] + X @ theta[1:], 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"lasso": 30, "degree": 2},
        {"lasso": 10, "ridge": 3, "half_life": 40},
        {"non_negative": True, "lasso": 30},
        {"bounds": ["age>=-0.5"]},
        {"ridge": 30, "standardize": True},
    ],
)
def test_an_append_gives_the_fit_to_all_the_rows(server, name, options):
    table = homes()
    table.loc[:99, "town"] = table.town[:100].replace("Yell", "Oban")
    fitted(server, table[:100], name=name, **options)

    appended = send(server, f"/models/{name}/append", table[100:].to_dict("list"), "csv")

    found, expected = theta_of(expect(appended, 201)), theta_of(fitted(server, table, **options))
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)
    assert (found == 0).tolist() == (expected == 0).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"tune_lasso": True, "split": "last"},
        {"tune_lasso": True, "split": "forward", "half_life": 30},
        {"lasso": 20, "cv": 5, "split": "forward"},
        {"ridge": 5, "standardize": True, "cv": 5, "split": "last", "log_target": True},
    ],
)
def test_errors_and_intervals_come_from_refitting_each_fold(server, options):
    table, logs = homes(), options.get("log_target")
    y, rows = np.log(table.y) if logs else table.y, np.arange(len(table))

    def weights(end):
        return 0.5 ** ((end - rows) / options.get("half_life", np.inf))

    model = fitted(server, table, **options)

    misses, lasso = [], model["options"].get("lasso", 0) / weights(rows[-1]).sum()
    for training, held in (TimeSeriesSplit if options["split"] == "forward" else KFold)(5).split(y):
        own = weights(training[-1]) * np.isin(rows, training)
        penalty = {"lasso": lasso * own.sum(), "ridge": options.get("ridge", 0)}
        misses += list((y - oracle(every_level(table), y, own, **penalty))[held])
    assert model["metrics"]["cv"]["mse"] == pytest.approx(np.mean(np.square(misses)), rel=1e-8)
    if options.get("tune_lasso"):
        path = model["path"]
        best = np.argmin(path["rmse"])
        assert (len(path["lasso"]), path["lasso"][best]) == (100, model["options"]["lasso"])
        assert path["mse"][best] == pytest.approx(np.mean(np.square(misses)), rel=1e-8)
    if "half_life" not in options:
        records = table[:3].to_dict("records")
        reply = server.predict(
            model=model["model"], records=records, interval="prediction", level=0.9
        )
        ends = np.array([reply["lower"], reply["predictions"], reply["upper"]])
        widths = np.diff(np.log(ends) if logs else ends, axis=0)
        np.testing.assert_allclose(widths, np.quantile(np.abs(misses), 0.9), rtol=1e-7)


def test_each_fold_fills_its_gaps_and_scales_from_its_own_training_rows(server):
    table = homes().sort_values("age", ignore_index=True)
    table.loc[::7, "age"] = np.nan

    model = fitted(server, table, form="parquet", missing="impute", tune_lasso=True, split="last")

    misses, share = [], model["options"]["lasso"] / len(table)
    for training, held in KFold(5).split(table):
        numbers, indicators = every_level(table.fillna({"age": table.age[training].mean()}))
        columns = numbers, np.c_[indicators, table.age.isna()]
        weights = np.isin(table.index, training) * 1.0
        found = oracle(columns, table.y, weights, lasso=share * len(training))
        misses += list((table.y - found)[held])
    error = pytest.approx(np.mean(np.square(misses)), rel=1e-8)
    assert [min(model["path"]["mse"]), model["metrics"]["cv"]["mse"]] == [error, error]


def test_raw_ames_predicts_as_well_as_a_scikit_learn_pipeline(server, reference_data):
    file = reference_data / "published/AmesHousing.tsv"
    X = pd.read_csv(file, sep="\t").drop(columns=["Order", "PID", "Pool QC"])
    y, held = np.log(X.pop("SalePrice")), Holdout(len(X), len(X) // 5, 0).mask(0, len(X))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, list(X.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline = make_pipeline(columns, LassoCV(max_iter=10_000))
    errors = y[held] - pipeline.fit(X[~held], y[~held]).predict(X[held])

    options = {"log_target": True, "missing": "impute", "tune_lasso": True, "test_size": 0.2}
    reply = server.send("/fit", file.read_bytes(), media.TSV, target="SalePrice", **options)

    model = expect(reply, 201)
    assert (model["rows"], model["rows_dropped"]) == ((~held).sum(), 0)
    # msle is of log(1 + price), which at these prices is the log.
    assert model["metrics"]["test"]["msle"] ** 0.5 <= 1.05 * np.mean(errors**2) ** 0.5


def test_intervals_from_a_sample_of_many_rows_cover_what_they_claim(server):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=150_000), "y": rng.uniform(-1, 1, 150_000)})
    # The noise grows along the rows, so a sample from one end would be wrong.
    table["y"] *= np.linspace(0, 2, len(table))

    model = fitted(server, table, form="parquet", ridge=1, cv=3)

    reply = server.predict(model=model["model"], X=[[0]], interval="prediction", level=0.8)
    assert table.y.between(reply["lower"][0], reply["upper"][0]).mean() == pytest.approx(0.8, 0.005)


def test_there_are_no_standard_errors_and_an_append_drops_the_intervals(server, name):
    table = homes().assign(twice=lambda t: 2 * t.age)
    request = {"model": name, "records": table[:1].to_dict("records")}
    model = fitted(server, table, name=name, tune_lasso=True)

    summary = expect(server.http.get(f"/models/{name}/summary"), 200)
    confidence = server.http.post("/predict", json=request | {"interval": "confidence"})
    appended = expect(send(server, f"/models/{name}/append", table.to_dict("list"), "csv"), 201)
    dropped = server.http.post("/predict", json=request | {"interval": "prediction"})

    assert [row["estimate"] for row in summary["estimates"]] == theta_of(model).tolist()
    assert {row["std_error"] for row in summary["estimates"]} == {summary["aic"]} == {None}
    assert "lasso" in codes(summary)
    refusal(confidence, 409, "no_intervals", "interval=prediction")
    assert appended["options"]["lasso"] == model["options"]["lasso"]
    assert "path" not in appended
    assert "prediction intervals" in appended["warnings"][0]["message"]
    refusal(dropped, 409, "no_intervals", "cv")


def test_a_lasso_from_a_job_survives_a_restart_and_serves_by_v2_and_onnx(launch):
    table, first = homes(), launch()
    options = {"target": "y", "name": "homes", "tune_lasso": True}
    expect(first.send("/jobs", table.to_csv(index=False), **options), 202)
    wait_until(lambda: first.http.get("/models/homes").is_success)
    first.stop()
    server, columns = launch(), {key: table[key].to_numpy() for key in table.columns[:-1]}
    kinds = {key: "FP64" if each.dtype == float else "BYTES" for key, each in columns.items()}
    inputs = [
        {"name": key, "shape": [len(table)], "datatype": kinds[key], "data": each.tolist()}
        for key, each in columns.items()
    ]

    model = expect(server.http.get("/models/homes"), 200)
    v2 = expect(server.http.post("/v2/models/homes/infer", json={"inputs": inputs}), 200)
    graph = server.http.get("/models/homes/export", params={"format": "onnx"}).content

    lasso = model["options"]["lasso"]
    expected = oracle(every_level(table), table.y, np.ones(len(table)), lasso=lasso)
    assert_near(v2["outputs"][0]["data"], expected, 1e-9)
    assert_near(onnxruntime.InferenceSession(graph).run(None, columns)[0], expected, 1e-9)


def test_an_export_imports_whole_unless_it_was_changed(server, name):
    table = homes()
    model = fitted(server, table, tune_lasso=True, degree=5, bounds=["size>=0", "town[Wick]>=-3"])
    export = server.http.get(f"/models/{model['model']}/export").text
    request = {"records": table[:2].to_dict("records"), "interval": "prediction"}

    def imported(text):
        return server.send("/import", text, "application/json", name=name)

    expect(imported(export), 201)

    upper = server.predict(model=model["model"], **request)["upper"]
    assert server.predict(model=name, **request)["upper"] == upper
    for old, new in [
        (">=-3", ">=5"),
        ("size>=", "rooms>="),
        ('"kind":"penalized"', '"kind":"least_squares"'),
        ('"standardize":true,"non', '"standardize":false,"non'),
        ('"residual_quantiles":"', '"residual_quantiles":"' + "A" * 32),
    ]:
        assert old in export
        refusal(imported(export.replace(old, new)), 422)


@pytest.mark.parametrize(
    "options",
    [
        {"X": [[1]], "y": [2], "ridge": 1, "standardize": True},
        {"X": [[1], [2], [3]], "y": [2, 2, 2], "tune_ridge": True, "standardize": True},
        {"X": [[1], [2], [3]], "y": [2, 2, 2], "tune_lasso": True, "cv": 3},
        {
            **{"X": [[x] for x in range(60)], "y": [2] * 60},
            **{"tune_lasso": True, "half_life": 0.01, "split": "forward"},
        },
    ],
)
def test_with_nothing_to_learn_the_model_is_the_mean(server, name, options):
    model = server.fit(**options)

    export = server.http.get(f"/models/{model['model']}/export").text

    assert theta_of(model).tolist() == [2, 0]
    expect(server.send("/import", export, "application/json", name=name), 201)


@pytest.mark.parametrize(
    ("options", "mentions"),
    [
        ({"tune_lasso": True, "half_life": 0.01, "split": "last"}, ["half_life", "forward"]),
        ({"lasso": 1, "tune_lasso": True}, ["lasso and tune_lasso"]),
        ({"lasso": 1, "tune_ridge": True}, ["lasso and tune_ridge"]),
        ({"lasso": 1, "robust_errors": True}, ["lasso and robust_errors"]),
        ({"lasso": 1, "cluster": "town"}, ["lasso and cluster"]),
        ({"non_negative": True, "learning_rate": 0.1}, ["non_negative and learning_rate"]),
        ({"ridge": 1, "standardize": True, "solver": "gradient_descent"}, ["standardize and sol"]),
        ({"bounds": "age>0"}, ["'age>0'", ">="]),
        ({"bounds": "age>=nan"}, ["a number"]),
        ({"bounds": "aeg>=0"}, ["Did you mean 'age'"]),
        ({"bounds": "town[Ayr]>=0"}, ["reference value"]),
        ({"bounds": "intercept>=0"}, ["always free"]),
        ({"bounds": "age<=0,size>=0"}, ["once for each"]),
        ({"bounds": ["age>=1", "age<=0"]}, ["at least 1 and at most 0"]),
        ({"bounds": "age<=-1", "non_negative": True}, ["bounds and non_negative"]),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, options, mentions):
    refusal(fit(server, homes().to_dict("list"), **options), 422, None, *mentions)
