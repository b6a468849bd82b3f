"""Appending, fading and keeping versions."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.fitting import fit_summary
from solvers.inference.estimates import std_errors
from solvers.inference.intervals import Inference
from solvers.rows.fading import Fading
from solvers.rows.source import ArrayRows, Block
from solvers.solution import Options
from solvers.summary.summarize import summarize
from solvers.summary.summary import Summary
from tests.oracles import assert_near, codes, exact_fit, lstsq, theta_of
from tests.servers import expect, refusal


def readings():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": 1.7e9 + 600.0 * np.arange(60), "x": rng.normal(size=60)})
    frame["site"] = ["a"] * 5 + [*rng.choice(["a", "m"], 25)] + [*rng.choice([*"azcm"], 30)]
    frame["w"] = np.append(1.0, rng.choice([0, 0.5, 1, 3], 59))
    frame["y"] = 1e6 + np.sin(np.arange(60) / 9) + frame.x + rng.normal(size=60)
    frame.loc[[9, 41], "x"] = np.nan
    return frame


FRAME = readings()


def append(server, name, **body):
    return server.http.post(f"/models/{name}/append", json=body)


def in_batches(server, cuts, **options):
    first, *rest = (
        FRAME[a:b].to_csv(index=False) for a, b in zip([0, *cuts], [*cuts, 60], strict=True)
    )
    query = {"target": "y", "weight_column": "w", "features": ["t", "x", "site"]} | options
    model = expect(server.send("/fit", first, **query), 201)
    for content in rest:
        response = server.send(f"/models/{model['name']}/append", content)
        assert response.status_code in (200, 201), response.text
        model = response.json()
    summary = server.http.get(f"/models/{model['model']}/summary").json()
    return model, np.array([row["std_error"] for row in summary["estimates"]], float)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 3},
        {"degree": 3, "interactions": "x:site"},
        {"fit_intercept": False, "features": ["site", "x"], "degree": 2},
        {"half_life": 15},
        {"log_target": True},
    ],
    ids=str,
)
@settings(max_examples=4)
@given(
    cuts=st.sets(st.integers(1, 59), min_size=1, max_size=6).map(sorted)
    | st.just(list(range(1, 60)))
)
def test_any_split_gives_the_one_shot_fit(server, options, cuts):
    whole, whole_errors = in_batches(server, [], **options)

    model, errors = in_batches(server, cuts, **options)

    assert (model["terms"], model["rows"]) == (whole["terms"], whole["rows"])
    np.testing.assert_allclose(theta_of(model), theta_of(whole), rtol=1e-9)
    np.testing.assert_allclose(errors, whole_errors, rtol=1e-9)


def test_single_rows_reach_the_independent_answer(server):
    used = FRAME[FRAME.w > 0].assign(t=lambda frame: frame.t - 1.7e9, y=lambda frame: frame.y - 1e6)
    peer = smf.wls("y ~ t + x + site", used, weights=used.w).fit(method="qr")

    model, errors = in_batches(server, list(range(1, 60)))

    np.testing.assert_allclose(model["coefficients"], peer.params.iloc[[4, 5, 1, 2, 3]], rtol=1e-9)
    np.testing.assert_allclose(errors[1:], peer.bse.iloc[[4, 5, 1, 2, 3]], rtol=1e-9)


def test_a_hundred_thousand_one_row_merges_do_not_drift():
    rng = np.random.default_rng(1)
    X = np.c_[np.arange(100_000.0), rng.integers(0, 100, 100_000)]
    y = X @ [0.01, 2] + rng.normal(size=100_000)
    design = np.c_[np.ones(100_000), X - X.mean(axis=0)]
    (_, *slopes), [squares], *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (100_000 - 3))[1:]
    X += [1.7e12, 1e9]

    rows = (Summary.by_qr(Block(X[i : i + 1], y[i : i + 1])) for i in range(100_000))
    solution = fit_summary(reduce(Summary.merge, rows), Options(), "")

    np.testing.assert_allclose(solution.coefficients, slopes, rtol=1e-10)
    found = std_errors(solution.system, Inference(solution.system, solution.squared_error))[1:]
    np.testing.assert_allclose(found, errors, rtol=1e-10)


def test_a_late_level_adds_a_term_and_the_baseline_stays(server, name):
    server.fit(X=[["m"], ["x"], ["m"]], y=[1, 5, 3], columns=["g"], name=name)

    model = expect(append(server, name, records=[{"G": "a"}], y=[10]), 201)

    assert model["terms"] == ["g[a]", "g[x]"]
    assert theta_of(model) == pytest.approx([2, 8, 3])
    refusal(append(server, name, X=[["M"]], y=[1]), 422, "level_case")


def test_half_life_equals_the_explicitly_weighted_fit(server, name):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(30_000, 2)), rng.normal(size=30_000)
    weights = 0.5 ** (np.arange(30_000)[::-1] / 20)

    server.fit(X=X[:29_990].tolist(), y=y[:29_990].tolist(), half_life=20, name=name)
    model = expect(
        append(server, name, X=[*X[29_990:].tolist(), [None, 1]], y=[*y[29_990:], 1]), 201
    )

    assert_near(theta_of(model), lstsq(X, y, weights), 1e-11)
    assert model["effective_rows"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert (model["rows"], model["rows_dropped"]) == (30_000, 1)


@pytest.mark.parametrize("half_life", [5, 40])
def test_faded_intervals_keep_their_coverage(half_life):
    rng, fading, hits = np.random.default_rng(3), Fading(half_life), []
    slopes, point = np.array([0.1, -1]), np.array([[400.0, 1]])
    for _ in range(1500):
        X = np.c_[np.arange(400.0), rng.normal(size=400)]
        rows = ArrayRows(X, X @ slopes + rng.normal(size=400))
        solution = fit_summary(summarize(fading.apply(rows))[0], Options(), "")
        squared = summarize(fading.squared.apply(rows))[0]
        inference = Inference(solution.system, solution.squared_error, fading, squared)
        miss = solution.intercept + point[0] @ (solution.coefficients - slopes)
        errors = [*(solution.coefficients - slopes), miss, miss + rng.normal()]
        widths = [inference.half_widths(point, 0.95, new)[0] for new in (False, True)]
        hits.append(
            np.abs(errors)
            < [
                *inference.critical_value(0.95) * std_errors(solution.system, inference)[1:],
                *widths,
            ]
        )

    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.02)


@pytest.mark.parametrize("half_lives", [20, 35, 60, 200, 600])
@pytest.mark.parametrize("retired", ["a", "z"], ids=["baseline", "other"])
@pytest.mark.parametrize("batches", [1, 2, 40])
def test_a_level_that_fades_away_is_right_until_it_is_given_up(
    server, name, batches, retired, half_lives
):
    rng = np.random.default_rng(5)
    levels = [retired] * 4 + ["b", "c"] * (5 * half_lives)
    y = rng.normal(size=len(levels)) + 50 * (np.array(levels) == retired)
    first, *rest = np.split(np.arange(len(y)), np.linspace(10, len(y), batches, dtype=int)[:-1])
    model = server.fit(X=[[levels[i]] for i in first], y=y[first].tolist(), half_life=10, name=name)
    for rows in rest:
        model = expect(append(server, name, X=[[levels[i]] for i in rows], y=y[rows].tolist()), 201)

    response = server.http.post(
        "/predict", json={"model": name, "X": [[retired]], "interval": "confidence"}
    )

    if half_lives > (40 if retired == "a" else 450):
        assert "rank_deficient" in codes(model)
        refusal(response, 422, "not_estimable")
        return
    reply, weights = expect(response, 200), 2 ** (np.arange(4) / 10)
    assert reply["predictions"] == [pytest.approx(np.average(y[:4], weights=weights), rel=1e-6)]
    summary = server.http.get(f"/models/{name}/summary").json()
    error = summary["sigma"] * np.linalg.norm(weights) / weights.sum()
    assert reply["upper"][0] - reply["predictions"][0] == pytest.approx(2.05 * error, rel=0.01)
    assert summary["df_residual"] == pytest.approx(model["effective_rows"] - 2, abs=0.05)


@pytest.mark.parametrize("first_batch", [1, 20_000])
@pytest.mark.parametrize("options", [{}, {"ridge": 0.1}, {"fit_intercept": False}], ids=str)
def test_rows_that_have_faded_to_nothing_change_nothing(server, name, first_batch, options):
    x = np.arange(20_000.0)[:, None] * [1, 0] + np.random.default_rng(6).normal(size=(20_000, 2))
    y, options = np.sin(x[:, 0] / 20) + x[:, 1], options | {"half_life": 10, "degree": 4}
    recent = server.fit(X=x[-1500:].tolist(), y=y[-1500:].tolist(), **options)

    server.fit(X=x[:first_batch].tolist(), y=y[:first_batch].tolist(), name=name, **options)
    for rows in np.array_split(np.arange(first_batch, 20_000), 3) if first_batch == 1 else ():
        expect(append(server, name, X=x[rows].tolist(), y=y[rows].tolist()), 201)

    found, expected = (
        server.predict(model=m, X=x[-3:].tolist())["predictions"] for m in (name, recent["model"])
    )
    assert_near(found, expected, 1e-4 if "ridge" in options else 1e-8)


def test_cv_copes_with_folds_that_have_faded_entirely(server):
    x = np.random.default_rng(7).normal(size=20_000)

    model = server.fit(X=x[:, None].tolist(), y=(2 * x).tolist(), half_life=10, cv=5, split="last")

    assert model["coefficients"] == [pytest.approx(2)]


def test_what_needs_the_old_rows_is_left_out_with_a_warning(server, name):
    X, y = [[k] for k in range(12)], [k * k for k in range(12)]
    server.fit(X=X, y=y, name=name, cv=2, test_size=2, split="last", robust_errors=True)

    model = expect(append(server, name, X=[[20]], y=[50]), 201)

    assert_near(theta_of(model), exact_fit([*X[:10], [20]], [*y[:10], 50])[0], 1e-13)
    assert (list(model["metrics"]), codes(model)) == (["train"], ["needs_old_rows"])
    for _ in range(2):
        summary = server.http.get(f"/models/{name}/summary").json()
        assert {summary["f_statistic"], *(row["std_error"] for row in summary["estimates"])} == {
            None
        }
        assert (summary["robust_errors"], codes(summary)) == (True, ["no_robust_errors"])
        assert "append" in summary["warnings"][0]["message"]
        expect(append(server, name, X=[[21]], y=[50]), 201)
    assert codes(server.predict(model=name, X=[[1]], interval="confidence")) == ["no_robust_errors"]


def test_an_append_keeps_the_tuned_ridge(server, name):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(40, 6))
    y = X[:, 0] + rng.normal(size=40)
    first = server.fit(X=X[:20].tolist(), y=y[:20].tolist(), tune_ridge=True, name=name)

    model = expect(append(server, name, X=X[20:].tolist(), y=y[20:].tolist()), 201)

    assert model["options"]["ridge"] == first["options"]["ridge"] > 0
    assert_near(theta_of(model), exact_fit(X, y, ridge=first["options"]["ridge"])[0], 1e-12)


def test_an_append_with_no_usable_row_makes_no_version(server, name):
    server.fit(X=[[1], [2]], y=[1, 2], name=name)

    model = expect(append(server, name, X=[[None]], y=[1]), 200)

    assert (model["version"], codes(model)) == (1, ["rows_dropped", "nothing_appended"])
    refusal(append(server, name, X=[[1, 2]], y=[1]), 422, "wrong_width")
    refusal(append(server, name, X=[[1e200]], y=[1]), 422, "invalid_data", "'x0'")
    refusal(append(server, "nobody", X=[[1]], y=[1]), 404)
    assert server.http.get(f"/models/{name}").json()["version"] == 1


def test_from_version_undoes_a_bad_batch(server, name):
    server.fit(X=[[1], [2]], y=[1, 2], name=name)
    append(server, name, X=[[3]], y=[999])

    model = expect(append(server, name, X=[[3]], y=[3], from_version=1), 201)

    assert (model["version"], model["rows"]) == (3, 3)
    assert theta_of(model) == pytest.approx([0, 1])


def test_a_versions_size_does_not_grow_with_the_rows_seen(server, name):
    rng, sizes = np.random.default_rng(4), []
    server.fit(X=rng.normal(size=(50, 2)).tolist(), y=[0] * 50, name=name)
    for _ in range(30):
        append(server, name, X=rng.normal(size=(50, 2)).tolist(), y=rng.normal(size=50).tolist())
        sizes.append(len(server.http.get(f"/models/{name}/export").content))

    assert max(sizes) < 1.03 * min(sizes)
