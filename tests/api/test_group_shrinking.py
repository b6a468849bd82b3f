"""`shrink` through the service, against statsmodels' mixed model and by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.grouped import (
    append,
    assert_close,
    assert_same_tables,
    coefficients,
    column,
    fit,
    predict,
    summary,
    with_ones,
)
from tests.oracles import codes


def mixed_rows(groups, size, seed):
    rng = np.random.default_rng(seed)
    lines = np.random.default_rng(0).multivariate_normal([1, 2], [[4, 1], [1, 1]], groups)
    store, a = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    y = lines[store, 0] + lines[store, 1] * a + rng.normal(size=len(a))
    return pd.DataFrame({"store": store, "a": a, "y": y})


def test_shrink_is_a_mixed_model_by_maximum_likelihood(server):
    rows = mixed_rows(40, 6, seed=1)
    X = with_ones(rows, ["a"])
    expected = sm.MixedLM(rows.y, X, rows.store, X).fit(reml=False, method="bfgs", gtol=1e-9)

    model = fit(server, rows, shrink=True)

    lines = [expected.fe_params.values + each.values for each in expected.random_effects.values()]
    found = summary(server, model["model"])
    assert_close([model["intercept"], *model["coefficients"]], expected.fe_params, 1e-6)
    assert_close(coefficients(server, model["model"]).estimate, np.ravel(lines), 1e-5)
    assert_close(
        [found["sigma"] ** 2, found["log_likelihood"]], [expected.scale, expected.llf], 1e-6
    )
    assert_close([e["true_std"] ** 2 for e in found["spread"]], np.diag(expected.cov_re), 1e-5)
    assert_close(column(summary(server, model["model"], group=7), "estimate"), lines[7], 1e-5)


def test_shrink_predicts_small_groups_best_and_its_intervals_cover(server):
    rows, later = mixed_rows(1000, 3, seed=1), mixed_rows(1100, 4, seed=2)
    known = later[later.store < 1000]
    shrunk, separate = fit(server, rows, shrink=True), fit(server, rows)

    def error(predictions):
        return ((known.y - predictions) ** 2).mean()

    reply = predict(server, shrunk["model"], later, interval="prediction", unseen_levels="average")
    best = error(reply["predictions"][: len(known)])
    assert best < 0.7 * error(predict(server, separate["model"], known)["predictions"])
    assert best < 0.7 * error(separate["intercept"] + separate["coefficients"][0] * known.a)
    covered = (reply["lower"] < later.y) & (later.y < reply["upper"])
    assert covered[: len(known)].mean() == pytest.approx(0.95, abs=0.015)
    assert covered[len(known) :].mean() == pytest.approx(0.95, abs=0.04)


def test_an_append_keeps_the_mean_line_and_shrinks_a_new_group_towards_it(server, name):
    rows = mixed_rows(40, 6, seed=1)
    X = with_ones(rows, ["a"])
    expected = sm.MixedLM(rows.y, X, rows.store, X).fit(reml=False, method="bfgs", gtol=1e-9)
    first = fit(server, rows, shrink=True, name=name)

    model = append(server, name, pd.DataFrame({"store": [77], "a": [1.5], "y": [9.0]}))

    x, mean, spread = np.array([1, 1.5]), expected.fe_params.values, expected.cov_re.values
    line = mean + spread @ x * (9 - x @ mean) / (x @ spread @ x + expected.scale)
    assert (model["groups"], model["coefficients"]) == (41, first["coefficients"])
    assert_close(coefficients(server, name, group=77).estimate, line, 1e-5)


def test_an_append_that_needs_new_terms_shrinks_as_a_fit_of_all_the_rows_would(server, name):
    rows = mixed_rows(20, 8, seed=1).assign(kind=["p", "q"] * 80)
    later = mixed_rows(22, 2, seed=2)[20:].assign(kind=["p", "r", "r"] * 8)
    fit(server, rows, shrink=True, name=name)

    model = append(server, name, later)

    whole = fit(server, pd.concat([rows, later]), shrink=True)
    assert (model["groups"], codes(model)) == (22, ["shrink_refitted"])
    assert_close(model["coefficients"], whole["coefficients"], 1e-6)
    assert_same_tables(coefficients(server, name), coefficients(server, whole["model"]), 1e-5)


def test_a_mean_line_is_only_as_sure_as_its_few_groups_make_it(server):
    model = fit(server, mixed_rows(5, 200, seed=1), shrink=True)

    found = summary(server, model["model"])

    slope = found["estimates"][1]
    assert (found["r2"], found["df_residual"]) == (model["metrics"]["train"]["r2"], 4)
    # R: qt(0.975, 4)
    assert_close((slope["upper"] - slope["estimate"]) / slope["std_error"], 2.776445105, 1e-8)
    path = f"/models/{model['model']}/summary"
    assert "true_std" in server.http.get(path, headers={"Accept": "text/plain"}).text
