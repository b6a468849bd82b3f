"""Time order, forward folds, refitting, and splits that keep clusters whole."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from tests.servers import expect, refusal

FEATURES = ["a", "b"]


def drifting(rows=103, seed=0):
    """Oldest first. The slope drifts, so a split of the wrong rows has another error."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=FEATURES)
    table["day"] = pd.date_range("2021-01-01", periods=rows).strftime("%Y-%m-%d")
    return table.assign(y=20 + table.a * np.linspace(0, 4, rows) + rng.normal(size=rows))


def send(server, table, path="/fit", **options):
    return server.send(path, table.to_csv(index=False), target="y", **options)


def fit(server, table, **options):
    return expect(send(server, table, **options), 201)


def line(table, half_life=np.inf, ridge=0.0):
    fading = 0.5 ** (np.arange(len(table))[::-1] / half_life)
    return (Ridge(ridge) if ridge else LinearRegression()).fit(table[FEATURES], table.y, fading)


def error(model, table):
    return root_mean_squared_error(table.y, model.predict(table[FEATURES]))


@pytest.mark.parametrize("options", [{}, {"ridge": 3.0}, {"half_life": 9.0, "ridge": 0.5}], ids=str)
@pytest.mark.parametrize("log_target", [False, True])
def test_forward_folds_are_those_of_time_series_split(server, options, log_target):
    table = drifting()
    shuffled = table.sample(frac=1, random_state=1)
    asked = {"cv": 4, "split": "forward", "time_column": "day", "log_target": log_target}

    model = fit(server, shuffled, **asked, **options)

    table = table.assign(y=np.log(table.y)) if log_target else table
    folds = [
        (line(table.iloc[earlier], **options), table.iloc[later])
        for earlier, later in TimeSeriesSplit(4).split(table)
    ]
    actual = np.concatenate([rows.y for _, rows in folds])
    predicted = np.concatenate([fitted.predict(rows[FEATURES]) for fitted, rows in folds])
    cv = model["metrics"]["cv"]
    assert cv.keys() == {"mse", "rmse", "r2", "folds"}
    assert cv["folds"] == pytest.approx([error(*fold) for fold in folds], rel=1e-9)
    assert cv["rmse"] == pytest.approx(root_mean_squared_error(actual, predicted), rel=1e-9)
    assert cv["r2"] == pytest.approx(r2_score(actual, predicted), rel=1e-9)
    assert model["features"] == FEATURES
    assert model["coefficients"] == pytest.approx(line(table, **options).coef_, rel=1e-9)


def test_a_forward_fold_gives_a_category_value_that_came_later_the_average(server):
    table = pd.DataFrame({"shop": list("aabbccabc"), "y": [1, 2, 6, 7, 9, 11, 2, 5, 8.0]})

    cv = fit(server, table, cv=2, split="forward")["metrics"]["cv"]

    misses = np.array([[7 - 6, 9 - 3, 11 - 3], [2 - 1.5, 5 - 6.5, 8 - 10]])
    assert cv["folds"] == pytest.approx(np.sqrt((misses**2).mean(axis=1)))


def test_the_last_rows_in_time_are_held_out_and_equal_times_stay_together(server):
    table = drifting(100)
    table["day"] = np.arange(100) // 10

    model = fit(server, table[::-1], test_size=23, split="last", time_column="day")

    assert (model["rows"], model["warnings"]) == (80, [])
    assert model["metrics"]["test"]["rmse"] == pytest.approx(error(line(table[:80]), table[80:]))
    few = fit(server, table, test_size=2, split="last", time_column="day")
    assert (few["rows"], few["warnings"][0]["code"]) == (90, "test_size_changed")


def test_forward_folds_do_not_part_equal_times(server):
    table = drifting(30).assign(day=np.repeat([1, 2, 3], [4, 19, 7]))

    cv = fit(server, table[::-1], cv=2, split="forward", time_column="day")["metrics"]["cv"]

    expected = [error(line(table[:4]), table[4:23]), error(line(table[:23]), table[23:])]
    assert cv["folds"] == pytest.approx(expected)
    too_many = send(server, table, cv=3, split="forward", time_column="day")
    refusal(too_many, 422, "conflicting_option", "cv=3", "time_column")


@pytest.mark.parametrize("option", ["cluster", "time_column"])
def test_random_splits_keep_each_cluster_whole(server, option):
    table = drifting(90).drop(columns="day").assign(unit=np.tile([7, 8, 9], 30))
    expected = [
        error(line(table[table.unit != unit]), table[table.unit == unit]) for unit in (7, 8, 9)
    ]

    folded = fit(server, table, cv=3, **{option: "unit"})
    held = fit(server, table, test_size=0.3, **{option: "unit"})

    assert sorted(folded["metrics"]["cv"]["folds"]) == pytest.approx(sorted(expected))
    assert held["metrics"]["test"]["rmse"] in map(pytest.approx, expected)


def test_clusters_that_span_every_cut_in_time_are_refused(server):
    table = drifting(90).assign(unit=np.tile([7, 8, 9], 30))
    response = send(server, table, test_size=0.3, split="last", cluster="unit")
    refusal(response, 422, "conflicting_option", "split=last", "cluster")


def test_refit_scores_the_hold_out_and_stores_the_fit_of_all_rows(server):
    table = drifting(100)

    model = fit(server, table, test_size=25, split="last", refit=True)

    assert model["rows"] == 100
    assert model["coefficients"] == pytest.approx(line(table).coef_)
    assert model["metrics"]["test"]["rmse"] == pytest.approx(error(line(table[:75]), table[75:]))


def test_appends_fade_in_time_order_and_may_not_go_back(server, name):
    table, path = drifting(), f"/models/{name}/append"
    fit(server, table[:60][::-1], name=name, half_life=10, time_column="day")

    model = expect(send(server, table[60:][::-1], path), 201)

    assert model["coefficients"] == pytest.approx(line(table, 10).coef_, rel=1e-9)
    refusal(send(server, table[70:], path), 409, "out_of_order", "'day'", "half_life")
    assert server.predict(model=name, X=[[0, 0]])["predictions"] == [model["intercept"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split": "forward"}, ["split=forward", "cv"]),
        ({"refit": True}, ["refit", "test_size"]),
        ({"split": "forward", "cv": 10}, ["cv", "10 training rows"]),
        ({"time_column": "shop"}, ["time_column", "'shop'"]),
    ],
)
def test_splits_that_cannot_be_made_are_refused(server, options, words):
    table = drifting(10).assign(shop=list("ab" * 5))
    refusal(send(server, table, **options), 422, None, *words)


def test_sparse_rows_take_no_time_column(server):
    rows = {"shape": [3, 2], "indptr": [0, 1, 2, 3], "indices": [0, 1, 1], "data": [1, 2, 3]}
    body = {"X_sparse": rows, "y": [1, 2, 4], "time_column": "x0", "half_life": 2}
    refusal(server.http.post("/fit", json=body), 422, None, "X_sparse", "time_column")


def test_gaps_are_filled_from_earlier_rows_only(server):
    table = drifting(90).assign(a=lambda rows: rows.a + np.arange(90) / 9)
    table.loc[[40, 45, 50, 70, 80], "a"] = np.nan

    model = fit(server, table[::-1], missing="impute", time_column="day", cv=2, split="forward")

    expected = []
    for rows in (30, 60):
        columns = {"a": table.a.fillna(table.a[:rows].mean()), "b": table.b, "gap": table.a.isna()}
        X = pd.DataFrame(columns).astype(float)
        predicted = LinearRegression().fit(X[:rows], table.y[:rows]).predict(X[rows:][:30])
        expected.append(root_mean_squared_error(table.y[rows:][:30], predicted))
    assert model["metrics"]["cv"]["folds"] == pytest.approx(expected)
