"""One fit for each group, against statsmodels and against Fitline's fit of each group alone."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.grouped import (
    alone,
    append,
    assert_close,
    assert_same_tables,
    coefficients,
    column,
    fit,
    fitted_alone,
    post,
    predict,
    stores,
    summary,
    with_ones,
)
from tests.oracles import codes
from tests.servers import expect, refusal

ROWS = stores([8, 30, 12, 200, 5, 9, 14, 11, 20, 7, 16, 40])
NEW = stores([2] * 12, seed=1)


@pytest.fixture(scope="module")
def model(server):
    return fit(server, ROWS)


def test_the_reply_has_the_overall_fit_and_the_error_of_the_groups_own_lines(model):
    error = ((ROWS.y - fitted_alone(ROWS, ROWS)) ** 2).mean()

    assert (model["groups"], model["rows"], model["warnings"]) == (12, len(ROWS), [])
    assert (model["features"], model["inputs"]) == (["a", "b"], ["store", "a", "b"])
    assert_close([model["intercept"], *model["coefficients"]], alone(ROWS).params)
    assert_close(model["metrics"]["train"]["mse"], error)
    assert_close(model["metrics"]["train"]["r2"], 1 - error / ROWS.y.var(ddof=0))


def test_each_group_has_the_estimates_and_errors_that_it_would_have_alone(server):
    rows = ROWS.assign(w=np.random.default_rng(0).uniform(0.1, 5, len(ROWS)))

    table = coefficients(server, fit(server, rows, weight_column="w")["model"])

    assert list(table) == ["store", "term", "estimate", "std_error", "rows", "r2"]
    assert list(table.store.unique()) == [str(key) for key in range(12)]
    for key, part in rows.groupby("store"):
        own, expected = table[table.store == str(key)], alone(part, part.w)
        assert (list(own.term), set(own.rows)) == (["intercept", "a", "b"], {len(part)})
        assert_close(own.estimate, expected.params)
        assert_close(own.std_error, expected.bse)
        assert_close(own.r2, [expected.rsquared] * 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 3},
        {"degree": 2},
        {"interactions": "a:b"},
        {"fit_intercept": False},
        {"half_life": 7},
        {"log_target": True},
    ],
    ids=str,
)
def test_awkward_groups_get_what_a_fit_of_their_own_gives(server, options):
    rows = stores([1, 2, 25, 25, 25, 25]).assign(y=lambda frame: frame.y + 200)
    rows.loc[rows.store == 2, "a"] = 4.5
    rows.loc[rows.store == 3, "b"] = 2 * rows.a
    rows.loc[rows.store == 4, "b"] = rows.a + 1e-5 * rows.b

    grouped = fit(server, rows, **options)

    table = coefficients(server, grouped["model"])
    assert ("rank_deficient" in codes(grouped)) == ("ridge" not in options)
    for key, part in rows.groupby("store"):
        single = post(server, "/fit", part, target="y", features=["a", "b"], **options)
        single, own = expect(single, 201)["model"], table[table.store == str(key)]
        # Squaring nearly equal columns makes a condition number of about 1e8.
        rtol = 1e-6 if key == 4 and options.keys() & {"degree", "interactions"} else 1e-9
        expected, found = summary(server, single), summary(server, grouped["model"], group=key)
        for name in ("estimate", "std_error"):
            assert_close(own[name], column(expected, name), rtol)
            assert_close(column(found, name), column(expected, name), rtol)
        assert_close(*(predict(server, m, part)["predictions"] for m in (grouped["model"], single)))


@pytest.mark.parametrize("form", ["records", "rows", "csv", "parquet"])
def test_each_row_is_predicted_by_its_own_group(server, model, form):
    reply = predict(server, model["model"], NEW.drop(columns="y"), form)

    assert_close(reply["predictions"], fitted_alone(ROWS, NEW))
    assert reply["warnings"] == []


def test_a_few_plain_rows_are_too(server, model):
    expected = fitted_alone(ROWS, NEW)
    for count in (1, 1, 3):
        rows = NEW[["store", "a", "b"]][:count]
        records = rows.to_dict("records")
        as_text = [each | {"store": str(each["store"])} for each in records]
        bodies = [
            {"records": records},
            {"records": as_text},
            {"X": [[*r.values()] for r in records]},
        ]
        for body in bodies:
            reply = server.predict(model=model["model"], **body)
            assert_close(reply["predictions"], expected[:count])


@pytest.mark.parametrize(("interval", "prefix"), [("confidence", "mean"), ("prediction", "obs")])
def test_intervals_are_the_groups_own_and_an_unseen_key_gets_the_overall_ones(
    server, model, interval, prefix
):
    rows = pd.concat([NEW, NEW[:2].assign(store=99)], ignore_index=True)
    options = {"interval": interval, "level": 0.9, "unseen_levels": "average"}

    reply = predict(server, model["model"], rows, **options)

    assert codes(reply) == ["unseen_levels"]
    for key, part in rows.groupby("store"):
        fitted = alone(ROWS if key == 99 else ROWS[ROWS.store == key])
        expected = fitted.get_prediction(with_ones(part)).summary_frame(alpha=0.1)
        for side in ("lower", "upper"):
            assert_close(np.array(reply[side])[part.index], expected[f"{prefix}_ci_{side}"])


def test_an_unseen_key_is_an_error_or_null(server, model):
    rows = pd.DataFrame({"store": [3, 99, None], "a": 1.0, "b": 2.0})

    refused = post(server, "/predict", rows[:2], "records", model=model["model"])
    nulls = predict(server, model["model"], rows, invalid_rows="return_null")["predictions"]

    refusal(refused, 422, "unseen_level", "Row 2", "'store'", "'99'", "unseen_levels=average")
    assert [each is None for each in nulls] == [False, True, True]


def test_a_row_that_its_group_cannot_decide_gets_a_warning_and_no_interval(server):
    rows = stores([9, 9, 3])
    rows.loc[rows.store == 0, "a"] = 4.0
    model = fit(server, rows)["model"]
    asked = pd.DataFrame({"store": [0, 0, 1, 2], "a": [4.0, 5, 5, 5], "b": 300.0})

    for index, record in enumerate(asked.to_dict("records")):
        reply = server.predict(model=model, records=[record])
        assert codes(reply) == ["not_estimable"] * (index == 1)
    reply = predict(server, model, asked, interval="prediction", invalid_rows="return_null")
    assert [each is None for each in reply["lower"]] == [False, True, False, True]
    refused = post(server, "/predict", asked[2:], model=model, interval="prediction")
    refusal(refused, 422, "no_degrees_of_freedom", "Row 2", "shrink")


def test_contributions_include_the_keys_and_add_up(server, model):
    reply = predict(server, model["model"], NEW, explain=True)

    parts, slopes = reply["contributions"], {k: alone(p).params for k, p in ROWS.groupby("store")}
    assert list(parts) == ["a", "b", "store"]
    assert_close(reply["baseline"], ROWS.y.mean())
    assert_close(parts["a"], (NEW.a - ROWS.a.mean()) * [slopes[key].a for key in NEW.store])
    assert_close(reply["baseline"] + np.sum([*parts.values()], 0), fitted_alone(ROWS, NEW))


def test_evaluation_hold_outs_and_folds_score_each_row_by_its_group(server, model):
    rows = stores([30] * 4)

    evaluated = expect(post(server, "/evaluate", NEW, model=model["model"]), 200)["metrics"]
    held = fit(server, rows, test_size=20, split="last")["metrics"]["test"]
    folded = fit(server, rows, cv=2, split="last")["metrics"]["cv"]

    def error(training, scored):
        return ((scored.y - fitted_alone(training, scored)) ** 2).mean()

    assert_close(evaluated["mse"], error(ROWS, NEW))
    assert_close(held["mse"], error(rows[:-20], rows[-20:]))
    assert_close(folded["mse"], (error(rows[:60], rows[60:]) + error(rows[60:], rows[:60])) / 2)


def test_the_summary_has_the_overall_fit_and_the_spread_or_one_group(server, model):
    whole, one = summary(server, model["model"]), summary(server, model["model"], group="3")

    slopes = np.array([alone(part).params.a for _, part in ROWS.groupby("store")])
    spread = whole["spread"][1]
    assert (whole["groups"], spread["term"], spread["groups"], one["group"]) == (12, "a", 12, ["3"])
    assert_close(
        [spread[name] for name in ("mean", "std", "min", "median", "p95")],
        [slopes.mean(), slopes.std(ddof=1), slopes.min(), *np.percentile(slopes, [50, 95])],
    )
    for found, expected in (whole, alone(ROWS)), (one, alone(ROWS[ROWS.store == 3])):
        assert_close(column(found, "std_error"), expected.bse)
        assert_close(
            [found[name] for name in ("rows", "r2", "f_statistic", "aic")],
            [expected.nobs, expected.rsquared, expected.fvalue, expected.aic],
        )
    path = f"/models/{model['model']}/summary"
    assert "over the groups" in server.http.get(path, headers={"Accept": "text/plain"}).text
    refusal(server.http.get(path, params={"group": "99"}), 404, "group_not_found", "'99'")
    refusal(server.http.get(path, params={"group": ["1", "2"]}), 422, "invalid_option", "'store'")


def test_a_hypothesis_is_tested_in_one_group(server, model):
    body = {"hypotheses": ["a - b = 1"], "group": ["3"]}

    reply = expect(server.http.post(f"/models/{model['model']}/test", json=body), 200)

    assert_close(reply["p_value"], alone(ROWS[ROWS.store == 3]).f_test("a - b = 1").pvalue)


@pytest.mark.parametrize("limit", [2, 3, 7, 36])
def test_pages_of_coefficients_make_up_the_table(server, model, limit):
    rows, query = [], {"limit": limit}
    while query.get("cursor", "") is not None:
        page = expect(server.http.get(f"/models/{model['model']}/coefficients", params=query), 200)
        assert 0 < len(page["rows"]) <= limit
        rows, query["cursor"] = rows + page["rows"], page["next"]

    whole = coefficients(server, model["model"])
    assert_same_tables(pd.DataFrame(rows), whole)
    one = coefficients(server, model["model"], group="10")
    assert_same_tables(one, whole[whole.store == "10"].reset_index(drop=True))


def test_appends_give_the_fit_of_all_the_rows(server, name):
    def with_kinds(rows, kinds):
        return rows.assign(kind=np.random.default_rng(0).choice(list(kinds), len(rows)))

    batches = [
        with_kinds(stores([12] * 40), "ad"),
        with_kinds(stores([3] * 9, seed=1, first=35), "ad"),
        with_kinds(stores([9, 9], seed=2, first=3), "abd"),
        with_kinds(stores([1], seed=3, first=20), "a"),
        with_kinds(stores([9] * 3, seed=4, first=4), "acd"),
        with_kinds(stores([2] * 25, seed=5), "abcd"),
    ]
    fit(server, batches[0], name=name)
    for count, batch in enumerate(batches[1:], 2):
        appended, rows = append(server, name, batch), pd.concat(batches[:count])
        whole = fit(server, rows)

        assert (appended["groups"], appended["warnings"]) == (whole["groups"], whole["warnings"])
        assert_close(appended["coefficients"], whole["coefficients"])
        assert_close(*([*m["metrics"]["train"].values()] for m in (appended, whole)))
        assert_same_tables(coefficients(server, name), coefficients(server, whole["model"]))
        asked = with_kinds(rows[::3], set(rows.kind))
        options = {"interval": "confidence", "invalid_rows": "return_null"}
        found, expected = (predict(server, m, asked, **options) for m in (name, whole["model"]))
        assert found["warnings"] == expected["warnings"]
        for key in ("predictions", "lower"):
            assert_close(found[key], expected[key])


def test_half_life_counts_each_groups_own_rows(server, name):
    batches = [stores([30, 8, 15]), stores([5], seed=1, first=1), stores([4, 6], seed=2, first=2)]
    rows = pd.concat(batches, ignore_index=True)
    weights = 0.5 ** (rows.groupby("store").cumcount(ascending=False) / 6)

    fit(server, batches[0], name=name, half_life=6)
    *_, model = (append(server, name, batch) for batch in batches[1:])

    table = coefficients(server, name)
    for key, part in rows.groupby("store"):
        assert_close(
            table[table.store == str(key)].estimate, alone(part, weights[part.index]).params
        )
    assert_close([model["intercept"], *model["coefficients"]], alone(rows, weights).params)
    assert_close(model["effective_rows"], weights.sum() ** 2 / (weights**2).sum())
    # The variance is a sandwich, since the weights say how much a row counts.
    X = with_ones(rows).to_numpy()
    bread, meat = np.linalg.inv(X.T * weights.values @ X), X.T * weights.values**2 @ X
    variance = alone(rows, weights).ssr / (weights.sum() - np.trace(bread @ meat))
    errors = np.sqrt(variance * np.diag(bread @ meat @ bread))
    assert_close(column(summary(server, name), "std_error"), errors)


def test_a_group_may_report_late_but_not_before_its_own_newest_row(server, name):
    def readings(store, start, count, kinds="pq"):
        rows = stores([count], seed=start, first=store).assign(t=start + np.arange(count)[::-1])
        return rows.assign(kind=np.resize(list(kinds), count))

    options = {"half_life": 6, "time_column": "t"}
    first = pd.concat([readings(store, 100 * store, 12) for store in range(6)])
    later = [readings(0, 11, 4), readings(9, 3, 9, "pqr"), readings(1, 150, 2), readings(0, 20, 1)]
    fit(server, first, name=name, **options)

    for batch in later:
        append(server, name, batch)

    whole = fit(server, pd.concat([first, *later]), **options)["model"]
    assert_same_tables(coefficients(server, name), coefficients(server, whole))
    for store, too_early in (0, 19), (3, 310), (9, 10):
        rows = pd.concat([readings(2, 900, 1), readings(store, too_early, 3)])
        reply = post(server, f"/models/{name}/append", rows)
        refusal(reply, 409, "out_of_order", f"group '{store}'", "'t'")


@pytest.mark.parametrize(
    "options",
    [
        {"lasso": 1},
        {"loss": "huber"},
        {"absorb": "b"},
        {"cluster": "b"},
        {"robust_errors": True},
        {"tune_ridge": True},
        {"solver": "gradient_descent"},
        {"standardize": True, "ridge": 1},
    ],
    ids=str,
)
def test_what_groups_cannot_do_is_refused_by_name(server, options):
    reply = post(server, "/fit", ROWS, target="y", group_by="store", **options)

    refusal(reply, 422, "conflicting_option", "group_by", next(iter(options)))


def test_there_is_no_onnx_form(server, model):
    reply = server.http.get(f"/models/{model['model']}/export", params={"format": "onnx"})

    refusal(reply, 422, None, "group_by", "ONNX")


def test_the_inference_protocol_takes_the_key_as_an_input(server, model):
    inputs = [
        {"name": name, "shape": [len(NEW)], "datatype": kind, "data": NEW[name].tolist()}
        for name, kind in [("store", "INT64"), ("a", "FP64"), ("b", "FP64")]
    ]
    matrix = NEW[["store", "a", "b"]].to_numpy()
    as_one = [{"name": "X", "shape": matrix.shape, "datatype": "FP64", "data": matrix.tolist()}]

    for tensors in (inputs, as_one):
        reply = server.http.post(f"/v2/models/{model['name']}/infer", json={"inputs": tensors})
        assert_close(expect(reply, 200)["outputs"][0]["data"], fitted_alone(ROWS, NEW))


def test_a_formula_gives_each_group_the_same_terms(server, name):
    rows = stores([40] * 4).assign(y=lambda frame: frame.y + 100)
    rows["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index * 17 % 60, "D")).astype(
        str
    )
    formula = "log(y) ~ log(b) + poly(a, 2) + month(day)"
    expect(post(server, "/fit", rows[:120], formula=formula, group_by="store", name=name), 201)
    append(server, name, rows[120:][lambda frame: frame.store < 3])
    rows = rows[(rows.index < 120) | (rows.store < 3)]

    found = predict(server, name, rows, explain=True, interval="confidence")

    X = np.column_stack(
        [np.ones(len(rows)), np.log(rows.b), rows.a, rows.a**2, rows.day >= "2024-02"]
    )
    for key in range(4):
        own = (rows.store == key).to_numpy()
        expected = sm.OLS(np.log(rows.y[own]), X[own]).fit()
        assert_close(coefficients(server, name, group=key).std_error, expected.bse)
        assert_close(np.log(found["lower"])[own], expected.get_prediction().conf_int()[:, 0])
    assert_close(
        found["baseline"] + np.sum([*found["contributions"].values()], 0), found["predictions"]
    )
    one = server.predict(model=name, records=rows[:1].to_dict("records"))
    assert_close(one["predictions"], found["predictions"][:1])


def test_gaps_are_imputed_in_each_group_but_never_in_a_key(server, name):
    rows = stores([30] * 3).astype({"store": "Int64"})
    rows.loc[::4, "a"], rows.loc[1, "store"] = np.nan, None
    model = fit(server, rows[:60], missing="impute", name=name)
    append(server, name, rows[60:])
    refusal(post(server, "/predict", rows, model=name), 422, "missing_value", "'store'")
    rows = rows.dropna(subset="store")

    found = np.array(predict(server, name, rows)["predictions"])

    assert (model["groups"], model["rows_dropped"]) == (3, 1)
    X = with_ones(rows.fillna(0).assign(gap=rows.a.isna() * 1.0), ["a", "b", "gap"])
    for key in range(3):
        own = (rows.store == key).to_numpy(bool)
        assert_close(found[own], sm.OLS(rows.y[own], X[own]).fit().fittedvalues)


def test_an_outlier_that_has_faded_leaves_no_trace_in_the_overall_fit(server, name):
    batches = [stores([20] * 3), *(stores([40], seed=seed) for seed in range(1, 7))]
    batches[0].loc[batches[0].store.idxmin(), "y"] = 1e9
    fit(server, batches[0], name=name, half_life=2)

    *_, model = (append(server, name, batch) for batch in batches[1:])

    rows = pd.concat(batches, ignore_index=True)
    expected = alone(rows, 0.5 ** (rows.groupby("store").cumcount(ascending=False) / 2))
    assert_close([model["intercept"], *model["coefficients"]], expected.params)
    whole = fit(server, rows, half_life=2)
    assert_close(model["metrics"]["train"]["mse"], whole["metrics"]["train"]["mse"])
