"""Terms in awkward places: named alike, absent from a fold, tiny, or different in each group."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.grouped import assert_close, post, predict, stores
from tests.servers import expect, refusal

ROWS = stores([40] * 3).assign(kind=["p", "q", "r", "q"] * 30)


def fit(server, rows, **options):
    return expect(post(server, "/fit", rows, **options), 201)


def ask(server, model, *hypotheses):
    return server.http.post(f"/models/{model['model']}/test", json={"hypotheses": hypotheses})


@pytest.mark.parametrize(
    ("column", "terms"),
    [("log(b)", "log(b)"), ("b^2", "poly(b, 2)"), ("kind[q]", "kind"), ("b:store", "b:store")],
)
def test_a_formula_may_not_give_two_terms_one_name(server, column, terms):
    rows = ROWS.rename(columns={"a": column})

    reply = post(server, "/fit", rows, formula=f"y ~ `{column}` + {terms}")

    refusal(reply, 422, "invalid_formula", column, "Rename")
    assert fit(server, rows, formula=f"y ~ `{column}` + b")["terms"] == [column, "b"]


@pytest.mark.parametrize(
    ("column", "options"),
    [("b^2", {"degree": 2}), ("a:b", {"interactions": "a:b"}), ("kind[q]", {})],
)
def test_options_may_not_give_two_terms_one_name(server, column, options):
    reply = post(server, "/fit", ROWS.rename(columns={"store": column}), target="y", **options)

    refusal(reply, 422, "duplicate_columns", column)


def test_an_interaction_that_could_mean_two_pairs_is_refused(server):
    rows = ROWS.assign(**{"a:kind": ROWS.store, "kind:b": ROWS.store**2})

    reply = post(server, "/fit", rows, target="y", interactions="a:kind:b")

    refusal(reply, 422, "invalid_option", "several pairs")


def test_a_name_that_an_append_gives_two_terms_is_refused_in_a_hypothesis_or_a_bound(server, name):
    rows = ROWS.rename(columns={"a": "intercept", "store": "kind[z]"})
    later, path = rows.assign(kind="z"), f"/models/{name}/append"
    fit(server, rows, target="y", name=name)
    model = expect(post(server, path, later), 201)

    for term in "intercept", "kind[z]":
        refusal(ask(server, model, f"`{term}` = 0"), 422, "invalid_hypothesis", "two terms")
    expect(ask(server, model, "b = 0"), 200)
    fit(server, rows, target="y", name=name, bounds="kind[z]>=0")
    refusal(post(server, path, later), 422, "invalid_option", "two terms")


@pytest.mark.parametrize(
    "options", [{"group_by": "store"}, {"absorb": "store"}, {"loss": "huber"}], ids=str
)
def test_a_fold_may_lack_the_named_reference_value(server, options):
    rows = ROWS.assign(kind=["z"] * 12 + ["p", "q"] * 54)
    options = options | {"cv": 4, "split": "last"}

    named = fit(server, rows, formula='y ~ a + C(kind, baseline="z")', **options)

    assert named["terms"] == ["a", "kind[p]", "kind[q]"]
    # Predictions do not depend on which value is the reference.
    plain = fit(server, rows, formula="y ~ a + kind", **options)
    assert_close(named["metrics"]["cv"]["folds"], plain["metrics"]["cv"]["folds"], 1e-6)
    misspelt = post(server, "/fit", rows, formula='y ~ C(kind, baseline="zz")', **options)
    refusal(misspelt, 422, "unseen_level", "Did you mean 'z'")


def test_only_the_stored_fit_needs_the_named_reference_value(server):
    rows = ROWS.assign(kind=["p", "q"] * 54 + ["z"] * 12)
    options = {"formula": 'y ~ C(kind, baseline="z")', "test_size": 20, "split": "last"}

    assert fit(server, rows, refit=True, **options)["terms"] == ["kind[p]", "kind[q]"]
    refusal(post(server, "/fit", rows, **options), 422, "unseen_level")


def test_each_group_explains_its_rows_by_its_own_coefficients(server):
    model = fit(server, ROWS, formula="y ~ a * kind + log(b)", group_by="store")

    parts = predict(server, model["model"], ROWS, explain=True)["contributions"]

    expected = pd.DataFrame(0.0, ROWS.index, ["a", "kind", "b"])
    terms = smf.ols("y ~ a * kind + np.log(b)", ROWS).data.orig_exog
    for _, rows in ROWS.groupby("store"):
        line = smf.ols("y ~ a * kind + np.log(b)", rows).fit().params
        moves = (terms.loc[rows.index] - terms.mean()) * line
        shared = moves.filter(like=":").sum(axis=1) / 2
        expected.loc[rows.index, "a"] = moves["a"] + shared
        expected.loc[rows.index, "kind"] = moves.filter(regex="^kind").sum(axis=1) + shared
        expected.loc[rows.index, "b"] = moves["np.log(b)"]
    for feature in expected:
        assert_close(parts[feature], expected[feature], 1e-8)


def test_a_model_without_terms_explains_a_row_by_its_mean_alone(server):
    found = predict(server, fit(server, ROWS, formula="y ~ 1")["model"], ROWS[:2], explain=True)

    assert found["contributions"] == {}
    assert_close(found["baseline"], ROWS.y.mean())


def test_onnx_keeps_the_digits_of_log1p_of_tiny_values(server):
    x = np.linspace(1, 9, 20) * 1e-15
    model = fit(server, pd.DataFrame({"x": x, "y": 1e15 * np.log1p(x)}), formula="y ~ log1p(x)")
    graph = server.http.get(f"/models/{model['model']}/export", params={"format": "onnx"}).content
    onnxruntime.disable_telemetry_events()

    [predicted] = onnxruntime.InferenceSession(graph).run(None, {"X": x[:, None]})

    assert_close(predicted, 1e15 * np.log1p(x))


def report(server, rows, **options):
    return server.http.get(f"/models/{fit(server, rows, **options)['model']}/report").text


def test_a_report_does_not_plot_shares_that_ignore_the_rows_weights(server):
    """With a row for each outcome, every unweighted share would be a half."""
    trials = pd.DataFrame({"x": np.arange(20) // 2, "y": [0, 1] * 10})
    trials["n"] = np.where(trials.y, 1 + trials.x, 10 - trials.x)
    options = {"formula": "y ~ x", "loss": "logistic", "keep_sample": True}

    assert "by tenths" in report(server, trials, **options)
    assert "by tenths" not in report(server, trials, weight_column="n", **options)
    assert "by tenths" not in report(server, trials, weights=trials.n.tolist(), **options)


def test_a_report_of_a_model_without_terms_shows_no_slope_and_no_form(server):
    assert "Change per unit" in report(server, ROWS, formula="y ~ a")
    page = report(server, ROWS, formula="y ~ 1")
    assert "Change per unit" not in page
    assert "reads no column" in page
