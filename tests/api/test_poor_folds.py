"""Folds whose training rows lack what the other rows have."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.servers import expect, refusal

FORWARD = {"cv": 3, "split": "forward", "missing": "impute"}
# The first fold trains on the first quarter of the rows, and is scored on the second.
EARLY, NEXT = slice(60), slice(60, 120)


def late_starters(early_value=np.nan):
    rng = np.random.default_rng(0)
    x, late = rng.normal(size=240), np.arange(240) >= 60
    columns = {
        "gappy": np.where(late, rng.uniform(1, 5, 240), early_value),
        "flat": np.where(late, rng.normal(size=240), 0.1),
        "kind": np.where(late, rng.choice(list("abc"), 240), "b"),
    }
    columns["gappy"][::5] = np.nan
    y = rng.poisson(np.exp(1 + x / 2))
    return pd.DataFrame({"x": x, "shop": np.arange(240) % 3, "y": y, **columns})


def first_fold(server, table, **options):
    response = server.send("/fit", table.to_csv(index=False), **FORWARD, **options)
    return expect(response, 201)["metrics"]["cv"]["folds"][0]


def next_rmse(table, formula, family=None):
    peer = smf.glm(formula, table[EARLY], family=family).fit()
    return np.sqrt(np.mean((table.y[NEXT] - peer.predict(table[NEXT])) ** 2))


@pytest.mark.parametrize(
    ("options", "constant", "slope", "family"),
    [
        ({"group_by": "shop"}, "C(shop)", "C(shop):x", None),
        ({"absorb": "shop"}, "C(shop)", "x", None),
        ({"loss": "poisson"}, "1", "x", sm.families.Poisson()),
    ],
)
def test_what_a_fold_cannot_learn_has_no_effect_in_it(server, options, constant, slope, family):
    table = late_starters()
    for term in ("spline(flat, 3)", "gappy", "spline(gappy, 2)"):
        found = first_fold(server, table, formula=f"y ~ x + {term}", **options)
        assert found == pytest.approx(next_rmse(table, f"y ~ {constant} + {slope}", family)), term

    found = first_fold(server, table, formula="y ~ kind", **options)
    assert found == pytest.approx(next_rmse(table, f"y ~ {constant}", family))


@pytest.mark.parametrize("early_value", [0, 0.1])
def test_an_imputed_column_that_is_constant_in_a_fold_has_no_slope_there(server, early_value):
    table = late_starters(early_value)

    found = first_fold(server, table, formula="y ~ x + gappy")

    assert found == pytest.approx(next_rmse(table.assign(gap=table.gappy.isna()), "y ~ x + gap"))


def test_a_product_that_imputing_leaves_collinear_is_fitted_as_the_fold_alone_would_be(server):
    table, formula = late_starters(1e-4), "y ~ x * gappy"
    early, held = (table[rows].to_csv(index=False) for rows in (EARLY, NEXT))
    model = expect(server.send("/fit", early, formula=formula, missing="impute"), 201)["model"]
    alone = expect(server.send("/evaluate", held, model=model), 200)["metrics"]["rmse"]

    assert first_fold(server, table, formula=formula) == pytest.approx(alone)


def test_a_last_fold_whose_training_rows_are_faint_is_right_or_refused(server):
    table, half_life = late_starters(), 80 / 500
    options = {"formula": "y ~ x", "cv": 3, "split": "last"}
    table["y"] = 5 * table.x
    rows = table.to_csv(index=False)

    faint = expect(server.send("/fit", rows, half_life=half_life, **options), 201)
    fainter = server.send("/fit", rows, half_life=half_life / 2, **options)

    assert faint["metrics"]["cv"]["folds"][-1] < 1e-9
    refusal(fainter, 422, "invalid_option", "split=forward")
