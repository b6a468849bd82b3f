"""Clustered and Newey-West errors, and the tests that use them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.panels import panel
from tests.servers import expect, refusal

FIXEST = json.loads((Path(__file__).parents[1] / "answers" / "fixest.json").read_text())
PANEL = panel()
USUAL = {"target": "y", "features": ["x", "z", "arm"]}


def send(server, name, table=PANEL, **options):
    return server.send("/fit", table.to_csv(index=False), name=name, **USUAL | options)


def summary_of(server, name, **options):
    expect(send(server, name, **options), 201)
    return expect(server.http.get(f"/models/{name}/summary", params={"covariance": True}), 200)


def column(reply, key):
    return [row[key] for row in reply["estimates"]]


def ask(server, name, *hypotheses):
    return server.http.post(f"/models/{name}/test", json={"hypotheses": hypotheses})


AS_FIXEST = {
    "clustered": {"cluster": "unit"},
    "clustered_weighted": {"cluster": "unit", "weight_column": "w"},
    "clustered_twice": {"cluster": ["unit", "year"]},
    "clustered_twice_repaired": {
        "cluster": ["unit", "year"],
        "features": ["x", "z", "year"],
        "categorical": "year",
    },
    "clustered_no_intercept": {"cluster": "unit", "features": ["x", "z"], "fit_intercept": False},
}


@pytest.mark.parametrize("case", AS_FIXEST)
def test_clustered_errors_are_fixests(server, name, case):
    summary, expected = summary_of(server, name, **AS_FIXEST[case]), FIXEST[case]

    assert_allclose(column(summary, "estimate"), expected["estimates"], rtol=1e-9)
    assert_allclose(column(summary, "std_error"), expected["errors"], rtol=1e-8)
    assert_allclose(column(summary, "p_value"), expected["p_values"], rtol=1e-6)


AS_STATSMODELS = {
    "ordinary": ({}, {}),
    "hc3": ({"robust_errors": True}, {"cov_type": "HC3"}),
    "hac": ({"hac_lags": 7}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 7}}),
    "cluster": (
        {"cluster": "unit"},
        {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(PANEL.unit)[0]}},
    ),
}


@pytest.mark.parametrize("kind", AS_STATSMODELS)
def test_every_test_uses_the_models_own_covariance(server, name, kind):
    options, theirs = AS_STATSMODELS[kind]
    table = PANEL.assign(b=PANEL.arm.eq("b") * 1, c=PANEL.arm.eq("c") * 1)
    model = smf.ols("y ~ x + z + b + c + x:b + x:c", table)
    expected = model.fit(use_t=True, **theirs)

    summary = summary_of(server, name, interactions="x:arm", **options)
    tested = expect(ask(server, name, "`arm[b]` - `arm[c]` = 0", "(x + z) / 2 = 0.4"), 200)
    row = {"x": 1.5, "z": -1, "arm": "b"}
    bounds = server.predict(model=name, records=[row], interval="confidence")

    assert summary["error_type"] == tested["error_type"] == kind
    assert_allclose(summary["covariance"], expected.cov_params(), rtol=1e-8)
    assert_allclose(column(summary, "p_value"), expected.pvalues, rtol=1e-7)
    overall = [expected.fvalue, expected.f_pvalue]
    assert_allclose([summary["f_statistic"], summary["f_p_value"]], overall, rtol=1e-7)
    features = {"x": "x, x:b, x:c", "z": "z", "arm": "b, c, x:b, x:c"}
    assert [each["feature"] for each in summary["feature_tests"]] == list(features)
    statements = [*features.values(), "b = c, 0.5 * x + 0.5 * z = 0.4"]
    for found, text in zip([*summary["feature_tests"], tested], statements, strict=True):
        joint = expected.f_test(text)
        figures = [found["df"], found["f_statistic"], found["p_value"]]
        assert_allclose(figures, [joint.df_num, joint.fvalue, joint.pvalue], rtol=1e-7)
    single = expected.t_test(statements[-1])
    figures = [
        column(tested, key) for key in ("estimate", "std_error", "p_value", "lower", "upper")
    ]
    assert_allclose(figures, [single.effect, single.sd, single.pvalue, *single.conf_int().T], 1e-7)
    at_row = expected.t_test([1, 1.5, -1, 1, 0, 1.5, 0]).conf_int()
    assert_allclose([bounds["lower"] + bounds["upper"]], at_row, rtol=1e-8)


def test_collinear_terms_are_tested_as_far_as_the_rows_allow(server, name):
    table = PANEL.assign(twice=2 * PANEL.x, chosen=PANEL.arm.eq("b") * 1.0)
    expected = smf.ols("y ~ x + chosen + I(arm == 'c')", table).fit()

    summary = summary_of(server, name, table=table, features=["x", "twice", "arm", "chosen"])
    [combined] = expect(ask(server, name, "x + 2 * twice"), 200)["estimates"]

    tests = {each["feature"]: each for each in summary["feature_tests"]}
    assert [each["df"] for each in tests.values()] == [0, 0, 1, 0]
    assert_allclose(tests["arm"]["p_value"], expected.pvalues.iloc[1])
    assert_allclose(combined["std_error"], expected.bse["x"])
    assert summary["covariance"][1] == [None] * 6
    refusal(ask(server, name, "x = 0"), 422, "not_estimable", "x = 0")


def test_powers_far_from_zero_are_tested_together(server, name):
    expected = smf.ols("y ~ x + I(x**2) + I(x**3) + arm", PANEL).fit().f_test(np.eye(6)[3:])
    table = PANEL.assign(x=PANEL.x + 1e6)

    summary = summary_of(server, name, table=table, features=["x", "arm"], degree=3)

    assert_allclose(summary["feature_tests"][0]["f_statistic"], expected.fvalue, rtol=1e-7)


def test_too_few_clusters_give_no_joint_test(server, name):
    summary = summary_of(server, name, table=PANEL.assign(firm=PANEL.firm % 3), cluster="firm")

    assert summary["clusters"] == 3
    assert summary["f_statistic"] is None
    assert {each["code"] for each in summary["warnings"]} == {"few_clusters", "singular_covariance"}
    refusal(send(server, name, PANEL.assign(firm=1), cluster="firm"), 422, None, "'firm'")


def test_the_joint_test_leaves_out_what_follows_from_the_rest(server, name):
    expect(send(server, name), 201)

    pairs = expect(ask(server, name, "arm[b] = 0", "arm[c] = 0", "arm[b] == arm[c]"), 200)
    queried = server.http.post(f"/models/{name}/test", params={"hypotheses": ["arm[b]", "arm[c]"]})

    assert (pairs["df"], len(pairs["estimates"])) == (2, 3)
    assert_allclose(pairs["f_statistic"], expect(queried, 200)["f_statistic"])
    refusal(ask(server, name, "x = 0", "2 * x = 1"), 422, "invalid_hypothesis", "contradicts")


def test_a_bad_hypothesis_is_refused_with_its_cause(server, name):
    expect(send(server, name), 201)

    for text, words in {
        "`arm[bb]` = 0": "Did you mean 'arm[b]'",
        "x * z = 0": "linear",
        "x / (1 - 1)": "zero",
        "x = = 1": "character 5",
        "x +": "ends too soon",
        "": "ends too soon",
        "x = x": "nothing",
        "1e999 * x": "too large",
        "len('x')": "no term",
    }.items():
        refusal(ask(server, name, text), 422, None, words)
    expect(ask(server, name, "(" * 5000 + "x" + ")" * 5000), 200)


@pytest.mark.parametrize("option", [{"cluster": "unit"}, {"hac_lags": 3}])
def test_such_a_model_survives_export_but_cannot_append(server, name, option):
    summary = summary_of(server, name, **option)

    export = server.http.get(f"/models/{name}/export").json()
    expect(server.http.post("/import", json=export), 201)
    appended = server.send(f"/models/{name}/append", PANEL.to_csv(index=False))

    imported = server.http.get(f"/models/{name}@2/summary").json()
    assert imported["estimates"] == summary["estimates"]
    refusal(appended, 409, "cannot_append", *option)


def test_ridge_has_no_tests(server, name):
    expect(send(server, name, ridge=1), 201)

    refusal(ask(server, name, "x = 0"), 409, "no_tests", "Ridge")
    refusal(send(server, name, ridge=1, hac_lags=2), 422, "conflicting_option", "ridge", "hac_lags")
    refusal(send(server, name, ridge=1, cluster="unit"), 422, None, "ridge", "cluster")
