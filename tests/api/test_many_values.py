"""A category of many values is fitted as a sparse matrix once there are many rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.model_selection import KFold

from tests.oracles import assert_near, theta_of
from tests.servers import expect
from tests.tables import fit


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


def line_by_demeaning(table):
    """The slope, and each shop's intercept."""
    means = table.groupby("shop").mean()
    within = table[["year", "y"]] - means.loc[table.shop].to_numpy()
    slope = (within.year @ within.y) / (within.year @ within.year)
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
