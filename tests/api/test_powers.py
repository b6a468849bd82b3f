"""Powers far from zero: accuracy, spanned powers, a short rank and fading."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.oracles import assert_near, codes, exact_fit, theta_of
from tests.servers import expect


@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"ridge": 0.5}, {"solver": "gradient_descent"}],
    ids=str,
)
def test_powers_of_epoch_seconds_stay_accurate(server, options):
    seconds = 1_718_000_000 + np.arange(0, 86_400, 1800)
    y = np.sin(np.arange(48) / 9)
    X = [[Fraction(int(t)) ** k for k in (1, 2, 3)] for t in seconds]
    theta, _ = exact_fit(X, y, rounded=False, **{k: v for k, v in options.items() if k != "solver"})

    model = server.fit(X=seconds[:, None].tolist(), y=y.tolist(), degree=3, **options)
    reply = server.predict(model=model["model"], X=seconds[:, None].tolist())

    assert model["rank"] == 3
    np.testing.assert_allclose(theta_of(model), theta.astype(float), rtol=1e-8)
    assert_near(reply["predictions"], [float(theta[0] + theta[1:] @ row) for row in X], 1e-10)


@pytest.mark.parametrize("ridge", [0, 0.01, 1e9])
@pytest.mark.parametrize("offset", [0, 2020, 1_700_000_000])
def test_collinear_powers_get_the_shortest_answer_in_the_callers_terms(server, offset, ridge):
    x, y = [offset + k for k in (3, 5, 3, 5, 5)], [1, 2, 2, 4, 3]
    x, y = [*x, offset + 4], [*y, 7]
    powers = [[k, k**2, k, k**2] for k in x]
    theta = exact_fit(powers, y, ridge=ridge, rounded=False)[0]

    model = server.fit(X=[[each, each] for each in x], y=y, degree=4, ridge=ridge)
    reply = server.predict(model=model["model"], X=[[x[0]] * 2, [x[1]] * 2])

    assert_near(theta_of(model), [*theta[:3], 0, 0, *theta[3:], 0, 0], 1e-10)
    assert_near(reply["predictions"], [theta[0] + theta[1:] @ row for row in powers[:2]], 1e-10)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"learning_rate": 0.5}], ids=str)
@pytest.mark.parametrize("low", [0, -1], ids=["off-centre", "centred on zero"])
def test_a_power_that_lower_ones_span_gets_no_share(server, name, low, options):
    x, y = np.array([low, 1, low, 1, 1, low]), [0, 11, 1, 9, 10, -1]
    # Without an intercept, the square of ±1 is a constant that x does not span.
    kept = 2 if low and "fit_intercept" in options else 1
    design = np.c_[x, x**2][:, :kept]
    peer = sm.OLS(y, design if "fit_intercept" in options else sm.add_constant(design)).fit()

    model = server.fit(X=x[:, None].tolist(), y=y, degree=3, name=name, **options)
    table = server.http.get(f"/models/{name}/summary").json()["estimates"]

    assert model["terms"] == ["x0", "x0^2", "x0^3"]
    assert model["coefficients"][:kept] == pytest.approx(peer.params[-kept:])
    assert model["coefficients"][kept:] == [0] * (3 - kept)
    for field, expected in [("estimate", peer.params), ("std_error", peer.bse)]:
        assert [row[field] for row in table] == pytest.approx(
            [*expected, *[None] * (3 - kept)], abs=1e-8
        )
    assert codes(server.predict(model=name, X=[[low], [1]])) == []
    assert codes(server.predict(model=name, X=[[0.5]])) == ["not_estimable"]


def test_a_spanned_power_comes_back_when_an_append_brings_a_third_value(server, name):
    x, y = [0, 1, 0, 1, 3], [1, 12, 2, 10, 4]
    server.fit(X=[[each] for each in x[:4]], y=y[:4], degree=2, name=name)

    model = expect(server.http.post(f"/models/{name}/append", json={"X": [[3]], "y": [4]}), 201)

    assert_near(theta_of(model), exact_fit([[k, k * k] for k in x], y)[0], 1e-13)
    assert codes(model) == codes(server.predict(model=name, X=[[0.5]])) == []


@pytest.mark.parametrize("ridge", [0, 0.5])
@pytest.mark.parametrize("first_batch", [60, 20])
def test_a_category_stands_in_for_the_intercept_of_powers(server, name, first_batch, ridge):
    rng = np.random.default_rng(2)
    x, groups = 20_000 + np.sort(rng.uniform(-1, 1, 60)), ["a", "c"] * 15 + ["a", "b", "c"] * 10
    y = (3 * (x - 20_000) ** 3 + (np.array(groups) == "c") + 0.1 * rng.normal(size=60)).tolist()
    rows = [list(row) for row in zip(x.tolist(), groups, strict=True)]
    design = [
        [*(Fraction(t) ** k for k in (1, 2, 3)), *(int(g == v) for v in "abc")] for t, g in rows
    ]
    theta, _ = exact_fit(design, y, ridge=ridge, fit_intercept=False, rounded=False)
    options = {"degree": 3, "fit_intercept": False, "ridge": ridge, "name": name}

    model = server.fit(X=rows[:first_batch], y=y[:first_batch], **options)
    if rest := rows[first_batch:]:
        body = {"X": rest, "y": y[first_batch:]}
        model = expect(server.http.post(f"/models/{name}/append", json=body), 201)

    assert model["rank"] == 6
    assert_near(theta_of(model), theta, 1e-6)
    fitted = [theta[1:] @ row for row in design]
    assert_near(server.predict(model=name, X=rows)["predictions"], fitted, 1e-6)
    export = server.http.get(f"/models/{name}/export").json()
    expect(server.http.post("/import", json=export), 201)


def fitted_near_zero(rows, formula, half_life=None):
    """From statsmodels, with the times moved near zero, which changes no fitted value."""
    frame = pd.DataFrame(rows).assign(t=lambda f: (f.t - f.t.iloc[-1]) / f.t.std())
    weights = 0.5 ** (np.arange(len(frame))[::-1] / (half_life or np.inf))
    with warnings.catch_warnings(action="ignore"):  # Of the rank, which is short on purpose.
        return smf.wls(formula, frame, weights=weights).fit().fittedvalues


def timed_rows(count, step=60):
    return [
        {"t": 1_700_000_000 + step * i, "c": "ab"[i % 2], "y": i + 5 * (i % 2) + i * 7 % 3}
        for i in range(count)
    ]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("appended", [0, 1])
@pytest.mark.parametrize("lone_level", ["_", "z"], ids=["baseline", "other"])
def test_a_short_rank_far_from_zero_leaves_the_fitted_values_right(
    server, name, fit_intercept, appended, lone_level
):
    rows = timed_rows(41)
    rows[-1]["c"] = lone_level
    options = {"degree": 3, "interactions": ["t:c"], "fit_intercept": fit_intercept}
    server.fit(records=rows[: 41 - appended], target="y", name=name, **options)
    if appended:
        expect(server.http.post(f"/models/{name}/append", json={"records": rows[-1:]}), 201)

    found = server.predict(model=name, records=rows)["predictions"]

    assert_near(found, fitted_near_zero(rows, "y ~ t * c + I(t**2) + I(t**3)"), 1e-6)


@pytest.mark.parametrize("half_life", [10, 1e15])
@pytest.mark.parametrize("retired", [0, 4], ids=["", "retired baseline"])
@pytest.mark.parametrize("appended", [0, 100])
def test_half_life_keeps_an_interaction_with_epoch_seconds(
    server, name, half_life, retired, appended
):
    rows = timed_rows(1000, step=1)
    for i, row in enumerate(rows):
        row |= {"c": "_" if i < retired else row["c"], "y": row["y"] + i * (i % 2)}
    options = {"interactions": ["t:c"], "half_life": half_life, "features": ["t", "c"]}
    server.fit(records=rows[: 1000 - appended], target="y", name=name, **options)
    if appended:
        expect(server.http.post(f"/models/{name}/append", json={"records": rows[900:]}), 201)

    found = server.predict(model=name, records=rows[-20:])["predictions"]

    assert_near(found, fitted_near_zero(rows[retired:], "y ~ t * c", half_life)[-20:], 1e-7)
