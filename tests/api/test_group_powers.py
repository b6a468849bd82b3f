"""Powers in groups that lie far from one another."""

import numpy as np
import pandas as pd
import pytest

from tests.grouped import (
    append,
    assert_close,
    coefficients,
    column,
    post,
    predict,
    stores,
    summary,
)
from tests.servers import expect, refusal


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ poly(a, 3) + b", "half_life": 20},
        {"formula": "y ~ poly(a, 3) + b", "ridge": 1e-3},
        {"formula": "y ~ 0 + kind + poly(a, 3)"},
        {"formula": "y ~ poly(a, 3) * kind"},
        {"formula": "y ~ 0 + poly(a, 3)", "missing": "impute"},
    ],
    ids=str,
)
def test_powers_are_accurate_in_groups_that_lie_far_apart(server, name, options):
    rows = stores([30] * 3).assign(kind=["p", "q", "q"] * 30)
    rows["a"] += 1e6 * rows.store**2
    expect(post(server, "/fit", rows[:4], name=name, group_by="store", **options), 201)
    append(server, name, rows[4:30])
    append(server, name, rows[30:])
    whole = expect(post(server, "/fit", rows, group_by="store", **options), 201)["model"]

    asked = {"explain": True} if "ridge" in options else {"interval": "confidence"}
    for key, part in rows.groupby("store"):
        single = expect(post(server, "/fit", part, **options), 201)["model"]
        expected, table = predict(server, single, part, **asked), summary(server, single)
        for model in name, whole:
            found, own = (
                predict(server, model, part, **asked),
                coefficients(server, model, group=key),
            )
            for figure in expected.keys() & {"predictions", "lower"}:
                assert_close(found[figure], expected[figure], 1e-8)
            for figure in "estimate", "std_error":
                assert_close(own[figure], column(table, figure), 1e-7)
            assert_close(column(summary(server, model, group=key), "estimate"), own.estimate, 1e-7)


@pytest.mark.parametrize("terms", ["kind + poly(a, 3):kind", "poly(a, 3) * poly(b, 2)"])
@pytest.mark.parametrize("distance", [0, 10, 1e3, 1e4, 1e6])
def test_other_powers_far_apart_are_right_or_refused(server, terms, distance):
    rows = stores([60] * 3).assign(kind=["p", "q", "q"] * 60)
    rows["a"] += distance * rows.store**2
    formula = f"y ~ {terms}"

    reply = post(server, "/fit", rows, group_by="store", formula=formula)

    if distance > 10 and reply.status_code == 422:
        refusal(reply, 422, "far_groups", "its term", "on its own")
        return
    for _, part in rows.groupby("store"):
        alone = part.assign(a=part.a - part.a.mean())
        single = expect(post(server, "/fit", alone, formula=formula), 201)["model"]
        found = predict(server, expect(reply, 201)["model"], part)["predictions"]
        assert_close(found, predict(server, single, alone)["predictions"], 1e-7)


def test_a_product_follows_its_own_feature_when_two_have_one_centre(server):
    rows = stores([60] * 3).assign(kind=["p", "q", "q"] * 60)
    rows["a"] += 1e5 * (rows.store - 1) + 1e6
    rows["b"] = 1e6 + 1e5 * (1 - rows.store) + rows.b
    formula = "y ~ poly(b, 3) + poly(a, 3) * kind"

    model = expect(post(server, "/fit", rows, group_by="store", formula=formula), 201)["model"]

    for key, part in rows.groupby("store"):
        single = expect(post(server, "/fit", part, formula=formula), 201)["model"]
        expected = predict(server, single, part)["predictions"]
        assert_close(predict(server, model, part)["predictions"], expected, 1e-7)
        own, table = summary(server, model, group=key), summary(server, single)
        for figure in "estimate", "std_error":
            np.testing.assert_allclose(column(own, figure), column(table, figure), rtol=1e-6)


@pytest.mark.parametrize("terms", ["b + poly(a, 3):b", "poly(a, 3) * poly(b, 2)"])
def test_a_power_lost_to_rounding_is_refused_but_not_one_that_the_rows_lack(server, terms):
    grid = pd.MultiIndex.from_product([[0, 1], np.linspace(-1, 1, 21), [-1, 0, 1]])
    rows = grid.to_frame(index=False, name=["store", "a", "b"]).eval("y = a ** 2 * b")
    far = rows.assign(a=rows.a + 1e7 * rows.store)
    flat = rows.assign(a=rows.a.where(rows.store == 0, 20))
    options = {"group_by": "store", "formula": f"y ~ {terms}"}

    refusal(post(server, "/fit", far, **options), 422, "far_groups")
    expect(post(server, "/fit", flat, **options), 201)
