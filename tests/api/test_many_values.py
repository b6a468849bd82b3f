"""A category of many values is fitted as a sparse matrix once there are many rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.model_selection import KFold, TimeSeriesSplit

from tests.oracles import assert_near, theta_of
from tests.servers import expect
from tests.tables import fit, send


def shops(rows, count):
    """Their sizes differ widely, and the first, which is the reference, is among the smallest."""
    rng = np.random.default_rng(count)
    shares = np.arange(1.0, count + 1)
    chosen = rng.choice(count, rows, p=shares / shares.sum())
    chosen[:: rows // 12] = np.arange(len(chosen[:: rows // 12])) % 2
    year = rng.uniform(2000, 2020, rows)
    line = 0.05 * (year - 2010) + rng.normal(0, 0.3, count)[chosen]
    names = np.array([f"s{code:03}" for code in range(count)])
    return pd.DataFrame({"year": year, "shop": names[chosen], "y": line + rng.normal(size=rows)})


def line_by_demeaning(table, weights=1.0):
    """The slope, and each shop's intercept."""
    sums = table[["year", "y"]].assign(w=1.0).mul(weights, axis=0).groupby(table.shop).sum()
    means = sums[["year", "y"]].div(sums.w, axis=0)
    within = table[["year", "y"]] - means.loc[table.shop].to_numpy()
    slope = (within.year * weights) @ within.y / ((within.year * weights) @ within.year)
    return slope, means.y - slope * means.year


def test_folds_of_sparse_rows_are_each_fitted_accurately(server):
    table = shops(110_000, 200)

    model = expect(fit(server, table.to_dict("list"), "arrow", cv=3, split="last"), 201)

    slope, levels = line_by_demeaning(table)
    assert_near(theta_of(model), [levels.iloc[0], slope, *(levels - levels.iloc[0])[1:]], 1e-10)
    errors = []
    for training, held in KFold(3).split(table):
        (slope, levels), rows = line_by_demeaning(table.loc[training]), table.loc[held]
        misses = rows.y - slope * rows.year - levels[rows.shop].to_numpy()
        errors.append(np.sqrt(np.mean(misses**2)))
    assert model["metrics"]["cv"]["folds"] == pytest.approx(errors, rel=1e-10)


@pytest.mark.parametrize("half_life", [8000, 100_000])
@pytest.mark.parametrize(("split", "folds"), [("last", KFold(3)), ("forward", TimeSeriesSplit(3))])
def test_folds_of_fading_sparse_rows(server, half_life, split, folds):
    table = shops(110_000, 200)
    weights, options = np.exp2(table.index.to_numpy() / half_life), {"half_life": half_life}

    model = expect(fit(server, table.to_dict("list"), "arrow", cv=3, split=split, **options), 201)

    slope, levels = line_by_demeaning(table, weights)
    assert_near(theta_of(model), [levels.iloc[0], slope, *(levels - levels.iloc[0])[1:]], 1e-9)
    errors = []
    for training, held in folds.split(table):
        slope, levels = line_by_demeaning(table.loc[training], weights[training])
        rows = table.loc[held]
        misses = rows.y - slope * rows.year - levels[rows.shop].to_numpy()
        errors.append(np.average(misses**2, weights=weights[held] if split == "last" else None))
    assert model["metrics"]["cv"]["folds"] == pytest.approx(np.sqrt(errors), rel=1e-9)


def test_each_group_may_have_many_values_of_its_own(server):
    table = shops(30_000, 200)
    # The last region lacks half the shops, the reference among them.
    table["region"] = np.where(table.shop > "s100", table.index % 3, table.index % 2)
    rows = table.to_dict("list")

    model = expect(fit(server, rows, "arrow", group_by="region"), 201)["model"]

    reply = expect(send(server, "/predict", rows, "arrow", model=model, interval="confidence"), 200)
    for _, part in table.groupby("region"):
        X = pd.get_dummies(part[["year", "shop"]], dtype=float).assign(year=part.year - 2010)
        expected = sm.OLS(part.y, X).fit().get_prediction().conf_int()
        assert_near(np.array([reply["lower"], reply["upper"]]).T[part.index], expected, 1e-9)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_sixty_values_give_statsmodels_estimates_and_errors(server, loss):
    table = shops(5000, 60)
    X = sm.add_constant(pd.get_dummies(table[["year", "shop"]], drop_first=True, dtype=float))
    if loss == "poisson":
        table["y"] = np.ceil(np.exp(table.y))
        expected = sm.GLM(table.y, X, sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    else:
        expected = sm.OLS(table.y, X).fit(method="qr", cov_type="HC3")

    model = expect(fit(server, table.to_dict("list"), "arrow", loss=loss, robust_errors=True), 201)

    estimates = expect(server.http.get(f"/models/{model['model']}/summary"), 200)["estimates"]
    assert_near(theta_of(model), expected.params, 1e-9)
    assert [row["std_error"] for row in estimates] == pytest.approx(list(expected.bse), rel=1e-6)


def test_a_feature_may_all_but_vanish_in_one_fold(server):
    table = shops(110_000, 200)
    table["year"] = np.exp(-table.index / 300)

    model = expect(fit(server, table.to_dict("list"), "arrow", cv=3, split="last"), 201)

    assert model["coefficients"][0] == pytest.approx(line_by_demeaning(table)[0], rel=1e-10)


@pytest.mark.parametrize("half_life", [3, 6])
def test_a_fold_knows_a_value_that_last_came_many_half_lives_ago(server, half_life):
    """Each season lasts 30 rows and comes round every 360. The reference value is always there."""
    rng, at = np.random.default_rng(0), np.arange(1800)
    season = np.where(at % 3, 1 + at // 30 % 12, 0)
    table = pd.DataFrame({"year": rng.normal(size=1800), "shop": [f"s{k:02}" for k in season]})
    table["y"] = 10 * season + table.year + rng.normal(size=1800)
    options = {"cv": 4, "split": "forward", "half_life": half_life}

    model = expect(fit(server, table.to_dict("list"), "arrow", **options), 201)

    errors = []
    for training, held in TimeSeriesSplit(4).split(table):
        weights = np.exp2((training - training[-1]) / half_life)
        (slope, levels), rows = line_by_demeaning(table.loc[training], weights), table.loc[held]
        errors.append(np.mean((rows.y - slope * rows.year - levels[rows.shop].to_numpy()) ** 2))
    assert model["metrics"]["cv"]["folds"] == pytest.approx(np.sqrt(errors), rel=1e-8)
