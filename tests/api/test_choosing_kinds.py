"""Folds, ranking and drift for the kinds of model that cannot use one summary for each fold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import Lasso
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from tests.servers import expect, refusal


def shops(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(2, 1, rows), np.arange(rows) % 3
    table = pd.DataFrame({"x": x, "shop": np.array(list("abc"))[shop], "t": np.arange(rows)})
    return table.assign(
        y=x * (1 + shop) + rng.standard_t(3, rows),
        left=(x + rng.logistic(size=rows) > 2).astype(int),
        calls=rng.poisson(np.exp(x / 2)),
    )


def send(server, path, table, **options):
    return server.send(path, table.to_csv(index=False), **options)


def fit(server, table, **options):
    return expect(send(server, "/fit", table, **{"features": "x"} | options), 201)


KINDS = {
    "groups": ({"target": "y", "group_by": "shop"}, smf.ols, "y ~ x * shop"),
    "absorbed": ({"target": "y", "absorb": "shop"}, smf.ols, "y ~ x + shop"),
    "huber": ({"target": "y", "loss": "huber"}, smf.rlm, "y ~ x"),
    "logistic": ({"target": "left", "loss": "logistic"}, smf.logit, "left ~ x"),
    "poisson": ({"target": "calls", "loss": "poisson"}, smf.poisson, "calls ~ x"),
}
FORWARD = {"time_column": "t", "split": "forward", "cv": 3}


@pytest.mark.parametrize("kind", KINDS)
def test_each_fold_is_fitted_afresh(server, kind):
    table, (options, peer, formula) = shops(), KINDS[kind]

    cv = fit(server, table[::-1], **options, **FORWARD)["metrics"]["cv"]

    actual = table[options["target"]][60:].to_numpy().reshape(3, 60)
    predicted = np.array(
        [
            peer(formula, table.iloc[earlier]).fit().predict(table.iloc[later])
            for earlier, later in TimeSeriesSplit(3).split(table)
        ]
    )
    assert cv["folds"] == pytest.approx(list(map(root_mean_squared_error, actual, predicted)), 1e-5)
    if kind == "logistic":
        assert cv["log_loss"] == pytest.approx(log_loss(actual.ravel(), predicted.ravel()))
        assert cv["auc"] == pytest.approx(roc_auc_score(actual.ravel(), predicted.ravel()))


@pytest.mark.parametrize("kind", KINDS)
def test_shift_is_of_the_features_whatever_the_kind(server, kind):
    old, new = shops(), shops(seed=1)
    new["x"] += 0.5
    model = fit(server, old, **KINDS[kind][0])["model"]

    reply = expect(send(server, "/evaluate", new, model=model), 200)

    assert reply["shift"] == pytest.approx({"x": (new.x.mean() - old.x.mean()) / old.x.std(ddof=0)})
    assert (reply["coverage"] is None) == ("loss" in KINDS[kind][0])
    assert expect(server.http.get(f"/models/{model}/coefficients"), 200)["rows"]


def test_an_append_to_groups_moves_the_training_mean(server, name):
    old, new = shops().sort_values("x"), shops(seed=1)
    fit(server, old[:100], name=name, **KINDS["groups"][0])
    expect(send(server, f"/models/{name}/append", old[100:]), 201)

    shift = expect(send(server, "/evaluate", new, model=name), 200)["shift"]

    assert shift == pytest.approx({"x": (new.x.mean() - old.x.mean()) / old.x.std(ddof=0)})


def test_a_fold_that_cannot_be_fitted_is_named(server):
    table = shops()
    table.loc[:59, "left"] = (table.x > 2).astype(int)
    response = send(server, "/fit", table, features="x", **KINDS["logistic"][0], **FORWARD)
    refusal(response, 422, None, "fold 1", "ridge")


def test_a_faded_lasso_going_forward_keeps_its_strength(server):
    table, options = shops(), {"lasso": 20, "standardize": False, "half_life": 100}

    model = fit(server, table, target="y", **options, **FORWARD)

    fading, misses = 0.5 ** (np.arange(240)[::-1] / 100), []
    for earlier, later in TimeSeriesSplit(3).split(table):
        peer = Lasso(20 / (2 * fading.sum()), tol=1e-12)
        peer.fit(table.iloc[earlier][["x"]], table.y[earlier], fading[earlier])
        misses.append(table.y[later] - peer.predict(table.iloc[later][["x"]]))
    assert model["metrics"]["cv"]["folds"] == pytest.approx(np.sqrt(np.square(misses).mean(1)))


def test_yes_no_models_are_ranked_by_deviance_and_not_beside_others(server):
    old, new = (
        each.assign(left=each.left.map({0: "stay", 1: "go"})) for each in (shops(), shops(seed=1))
    )
    options = KINDS["logistic"][0]
    weak = fit(server, old, **options, features="t", positive="go")["model"]
    strong = fit(server, old, **options, positive="stay")["model"]
    other = fit(server, old, target="y")["model"]

    reply = expect(send(server, "/evaluate/models", new, models=[weak, strong]), 200)

    assert reply["ranked_by"] == "deviance"
    for result, model, feature in zip(reply["results"], (strong, weak), "xt", strict=True):
        chances = smf.logit(f"left ~ {feature}", shops()).fit().predict(new)
        deviance = 2 * log_loss(new.left == "go", chances, normalize=False)
        assert (result["model"], result["metrics"]["deviance"]) == (model, pytest.approx(deviance))
    mixed = send(server, "/evaluate/models", new, models=[weak, other])
    refusal(mixed, 422, "not_comparable", "loss=logistic", "loss=squared")


def test_groups_effects_and_huber_are_ranked_together(server):
    old, new = shops(), shops(seed=1)
    new.loc[:9, "shop"] = "d"
    errors = {
        fit(server, old, **options)["model"]: root_mean_squared_error(
            new.y[10:], peer(formula, old).fit().predict(new[10:])
        )
        for options, peer, formula in list(KINDS.values())[:3]
    }

    results = expect(send(server, "/evaluate/models", new, models=list(errors)), 200)["results"]

    found = {each["model"]: each["metrics"]["rmse"] for each in results}
    assert found == pytest.approx(errors, rel=1e-5)
    assert [each["rows_unpredictable"] for each in results] == [10, 10, 0]


@pytest.mark.parametrize("penalty", [{}, {"ridge": 2}, {"lasso": 30}], ids=str)
def test_a_fold_places_its_own_knots(server, penalty):
    table = shops().assign(y=lambda rows: rows.y + 5 * np.sin(rows.t / 50))
    options = {"formula": "y ~ x + spline(t, 3)"}

    model = expect(send(server, "/fit", table, **options, **penalty, **FORWARD), 201)

    misses = []
    for rows in (60, 120, 180):
        own = penalty | ({"lasso": 30 * rows / 240} if "lasso" in penalty else {})
        fold = expect(send(server, "/fit", table[:rows], **options, **own), 201)["model"]
        later = table[rows : rows + 60]
        misses.append(later.y - send(server, "/predict", later, model=fold).json()["predictions"])
    assert model["metrics"]["cv"]["folds"] == pytest.approx(np.sqrt(np.square(misses).mean(1)))
    if penalty:
        asked = {"model": model["model"], "interval": "prediction", "level": 0.9}
        reply = server.predict(records=[{"x": 1, "t": 5}], **asked)
        width = reply["upper"][0] - reply["predictions"][0]
        assert width == pytest.approx(np.quantile(np.abs(misses), 0.9))


def test_formulas_and_fills_are_ranked_and_watched_by_their_raw_columns(server, name):
    old, new = (each.assign(x=each.x.abs()) for each in (shops(), shops(seed=1)))
    old.loc[:30, "x"], new.loc[:4, "x"], new.loc[5:7, "x"] = np.nan, np.nan, -1
    filled = {"missing": "impute", "name": name}
    expect(send(server, "/fit", old[:100], formula="y ~ log(x) + t", **filled), 201)
    expect(send(server, f"/models/{name}/append", old[100:]), 201)
    plain = fit(server, old, target="y", missing="impute")["model"]

    ranked = expect(send(server, "/evaluate/models", new, models=[name, plain]), 200)
    new = new.drop(index=[5, 6, 7])

    lost = {each["model"]: each["rows_unpredictable"] for each in ranked["results"]}
    assert (ranked["rows"], lost) == (237, {f"{name}@2": 3, plain: 0})
    for result in ranked["results"]:
        alone = expect(send(server, "/evaluate", new, model=result["model"]), 200)
        assert result["metrics"] == pytest.approx(alone["metrics"])
        shift = (new.x.mean() - old.x.mean()) / old.x.std(ddof=0)
        assert alone["shift"]["x"] == pytest.approx(shift)
