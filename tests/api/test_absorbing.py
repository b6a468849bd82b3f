"""Fixed effects, through every interface."""

from copy import deepcopy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.api.test_standard_errors import FIXEST, PANEL, ask, column, send, summary_of
from tests.servers import expect, refusal

TWO = ["unit", "year"]
AS_FIXEST = {
    "one": {"absorb": "unit"},
    "one_weighted_clustered": {"absorb": "unit", "cluster": "unit", "weight_column": "w"},
    "two": {"absorb": TWO},
    "two_weighted": {"absorb": TWO, "weight_column": "w"},
    "two_clustered": {"absorb": TWO, "cluster": "unit"},
    "two_clustered_twice": {"absorb": TWO, "cluster": TWO},
    "two_clustered_apart": {"absorb": TWO, "cluster": "firm"},
    "nested_in_cluster": {"absorb": TWO, "cluster": "state"},
    "nested": {"absorb": ["unit", "state"]},
    "nested_in_absorbed_cluster": {"absorb": ["unit", "state"], "cluster": "state"},
    "disconnected": {"absorb": ["unit", "plant"]},
    "disconnected_clustered": {
        "absorb": ["unit", "plant"],
        "cluster": "unit",
        "weight_column": "w",
    },
    "three": {"absorb": [*TWO, "firm"], "cluster": "unit", "weight_column": "w"},
    "age_period_cohort": {"absorb": ["age", "year", "born"]},
}


def predict(server, name, table, **options):
    return server.send("/predict", table.to_csv(index=False), model=name, **options)


def codes(reply):
    return {each["code"] for each in reply["warnings"]}


@pytest.mark.parametrize("case", AS_FIXEST)
def test_the_answers_are_fixests(server, name, case):
    summary, expected = summary_of(server, name, **AS_FIXEST[case]), FIXEST[case]
    predicted = expect(predict(server, name, PANEL), 200)

    assert column(summary, "term") == ["x", "z", "arm[b]", "arm[c]"]
    assert_allclose(column(summary, "estimate"), expected["estimates"], rtol=1e-8)
    assert_allclose(column(summary, "std_error"), expected["errors"], rtol=1e-7)
    assert_allclose(column(summary, "p_value"), expected["p_values"], rtol=1e-6)
    for figure in ("r2", "adjusted_r2", "within_r2"):
        assert_allclose(summary[figure], expected[figure], rtol=1e-8)
    assert_allclose(predicted["predictions"][:8], expected["fitted"], rtol=1e-7)
    assert not predicted["warnings"]


def test_one_column_is_the_same_model_as_its_indicators(server, name):
    expected = smf.wls("y ~ x + z + arm + unit", PANEL, weights=PANEL.w).fit()
    rows = PANEL.head(20).assign(x=3.0)
    bounds = expected.get_prediction(rows, weights=np.ones(20)).summary_frame()

    summary = summary_of(server, name, absorb="unit", weight_column="w")
    of_mean = expect(predict(server, name, rows, interval="confidence"), 200)
    of_row = expect(predict(server, name, rows, interval="prediction"), 200)
    tested = expect(ask(server, name, "x = 2", "z = -1"), 200)

    assert_allclose(of_mean["lower"], bounds.mean_ci_lower, rtol=1e-9)
    assert_allclose(of_row["upper"], bounds.obs_ci_upper, rtol=1e-9)
    assert_allclose(tested["p_value"], expected.f_test("x = 2, z = -1").pvalue, rtol=1e-8)
    figures = [summary[key] for key in ("df_residual", "log_likelihood", "aic")]
    assert_allclose(figures, [expected.df_resid, expected.llf, expected.aic])
    refusal(ask(server, name, "intercept = 0"), 422, "unknown_term")


def test_newey_west_errors_are_those_with_indicators(server, name):
    model = smf.ols("y ~ x + z + C(firm)", PANEL)
    expected = model.fit(cov_type="HAC", cov_kwds={"maxlags": 4}).bse[["x", "z"]]

    summary = summary_of(server, name, features=["x", "z"], absorb="firm", hac_lags=4)

    assert_allclose(column(summary, "std_error"), expected, rtol=1e-9)
    refusal(predict(server, name, PANEL, interval="confidence"), 409, "no_intervals", "absorb")


@pytest.mark.parametrize(
    "absorb", [["unit"], TWO, ["plant", "unit"], [*TWO, "firm"], ["age", "year", "born"]]
)
def test_robust_errors_are_those_of_leaving_each_row_out(server, name, absorb):
    """Some units have one row, for which HC3's usual formula divides zero by zero."""
    table = PANEL[:250]
    columns = [table[["x", "z"]], *(pd.get_dummies(table[each]) for each in absorb)]
    roots = np.sqrt(table.w.to_numpy())
    X, y = np.hstack(columns, dtype=float) * roots[:, None], table.y.to_numpy() * roots
    gram, sums = X.T @ X, X.T @ y

    def slopes(row, target):
        inverse = np.linalg.pinv(gram - np.outer(row, row), 1e-11, hermitian=True)
        return inverse[:2] @ (sums - row * target)

    moves = np.array(list(map(slopes, X, y))) - slopes(0 * X[0], 0)
    options = {"features": ["x", "z"], "weight_column": "w", "robust_errors": True}

    summary = summary_of(server, name, table=table, absorb=absorb, **options)

    assert summary["error_type"] == "hc3"
    assert_allclose(summary["covariance"], moves.T @ moves, rtol=1e-7)


def test_robust_errors_survive_an_export_but_not_an_append(server, name):
    summary = summary_of(server, name, absorb="unit", robust_errors=True)
    expect(server.http.post("/import", json=server.http.get(f"/models/{name}/export").json()), 201)
    imported = server.http.get(f"/models/{name}/summary").json()

    expect(server.send(f"/models/{name}/append", PANEL.to_csv(index=False)), 201)

    appended = server.http.get(f"/models/{name}/summary").json()
    assert imported["estimates"] == summary["estimates"]
    assert set(column(appended, "std_error")) == {None}
    assert codes(appended) == {"no_robust_errors"}


def test_explain_and_evaluate_use_the_effects(server, name):
    fit = expect(send(server, name, absorb=TWO), 201)
    row = {"x": 1, "z": 2, "arm": "b", "unit": "u3", "year": 2004}

    explained = server.predict(model=name, records=[row], explain=True)
    scored = expect(server.send("/evaluate", PANEL.to_csv(index=False), model=name), 200)
    stranger = {"model": name, "records": [row | {"unit": "new"}]}
    averaged = server.predict(**stranger, unseen_levels="average")

    parts = {key: value for key, [value] in explained["contributions"].items()}
    assert list(parts) == ["x", "z", "arm", *TWO]
    assert fit["absorbed"] == {"unit": 70, "year": 12}
    assert_allclose(explained["baseline"], PANEL.y.mean())
    assert_allclose(explained["predictions"], explained["baseline"] + sum(parts.values()))
    assert server.predict(model=name, records=[row])["predictions"] == explained["predictions"]
    assert_allclose(averaged["predictions"][0] + parts["unit"], explained["predictions"])
    assert_allclose(scored["metrics"]["r2"], FIXEST["two"]["r2"])
    refusal(server.http.post("/predict", json=stranger), 422, "unseen_level", "'unit'")


def test_a_row_that_joins_disconnected_levels_is_not_estimable(server, name):
    fit = expect(send(server, name, absorb=["unit", "plant"]), 201)
    # Unit 1 works in plants 10 to 12, and unit 2 in 20 to 22.
    rows = PANEL.head(3).assign(unit=["u1", "u1", "u2"], plant=[11, 21, 21])

    predicted = expect(predict(server, name, rows, check_range=True), 200)

    assert codes(fit) == {"disconnected_effects"}
    assert codes(predicted) == {"not_estimable"}
    assert predicted["extrapolated"] == [False, True, False]


@pytest.mark.parametrize("absorb", [["unit"], TWO])
def test_terms_that_the_effects_explain_get_null_estimates(server, name, absorb):
    table = PANEL.assign(size=1e9 + np.sqrt(PANEL.born), shifted=PANEL.z / 3 + np.log(PANEL.born))
    features = ["x", "z", "arm", "size", "shifted"]
    expected = FIXEST["one" if len(absorb) == 1 else "two"]

    summary = summary_of(server, name, table=table, features=features, absorb=absorb)
    moved = table.head(2).assign(size=table["size"].head(2) + np.array([0, 0.5]))

    found = dict(zip(column(summary, "term"), column(summary, "std_error"), strict=True))
    assert [term for term in found if found[term] is None] == ["z", "size", "shifted"]
    assert column(summary, "estimate").count(None) == 3
    assert_allclose(found["x"], expected["errors"][0], rtol=1e-7)
    fitted = expect(predict(server, name, table), 200)
    assert not fitted["warnings"]
    assert_allclose(fitted["predictions"][:8], expected["fitted"], rtol=1e-7)
    assert predict(server, name, moved, check_range=True).json()["extrapolated"] == [False, True]


def test_a_square_is_estimated_although_the_effects_explain_its_root(server, name):
    expected = smf.ols("y ~ I((age - 40)**2) + unit + C(year)", PANEL).fit().params.iloc[-1]

    summary = summary_of(server, name, features="age", degree=2, absorb=TWO)

    assert column(summary, "estimate") == [None, pytest.approx(expected, rel=1e-8)]


def test_appends_to_one_column_equal_one_fit(server, name):
    table = PANEL.assign(x=PANEL.x + 1e3).sort_values("arm", kind="stable")
    table = table.assign(z=table.z.where(table.index % 9 > 0) + table.index / 300)
    options = {"absorb": "unit", "weight_column": "w", "degree": 2, "missing": "impute"}
    whole = summary_of(server, f"{name}-whole", table=table, **options)

    expect(send(server, name, table[:400], **options), 201)
    for batch in (table[400:401], table[401:]):
        expect(server.send(f"/models/{name}/append", batch.to_csv(index=False)), 201)

    appended = server.http.get(f"/models/{name}/summary").json()
    for key in ("estimate", "std_error"):
        assert_allclose(column(appended, key), column(whole, key), rtol=1e-9)
    assert_allclose([appended["r2"], appended["aic"]], [whole["r2"], whole["aic"]], rtol=1e-11)
    bounds = (predict(server, m, table, interval="confidence") for m in (name, f"{name}-whole"))
    assert_allclose(*(reply.json()["lower"] for reply in bounds), rtol=1e-8)


def test_ridge_shrinks_the_coefficients_and_not_the_effects(server, name):
    values = PANEL[["x", "z", "y"]]
    within = (values - values.groupby(PANEL.unit).transform("mean")).to_numpy()
    gram = within.T @ within

    fit = expect(send(server, name, features=["x", "z"], absorb="unit", ridge=300), 201)

    expected = np.linalg.solve(gram[:2, :2] + 300 * np.eye(2), gram[:2, 2])
    assert_allclose(fit["coefficients"], expected, rtol=1e-11)


def test_held_out_rows_are_scored_with_the_training_rows_effects(server, name):
    training, held = PANEL[:800], PANEL[800:]
    misses = held.y - smf.ols("y ~ x + z + arm + unit + C(year)", training).fit().predict(held)

    fit = expect(send(server, name, absorb=TWO, test_size=100, split="last"), 201)

    assert_allclose(fit["metrics"]["test"]["mse"], np.mean(misses**2))


@pytest.mark.parametrize("absorb", [["unit"], ["unit", "plant"]])
def test_an_export_comes_back_whole_and_a_damaged_one_is_refused(server, name, absorb):
    summary = summary_of(server, name, absorb=absorb, cluster="state", keep_sample=True)
    export = server.http.get(f"/models/{name}/export").json()

    expect(server.http.post("/import", json=export), 201)

    assert server.http.get(f"/models/{name}/summary").json()["estimates"] == summary["estimates"]
    assert_allclose(*(predict(server, f"{name}@{v}", PANEL).json()["predictions"] for v in (1, 2)))
    assert server.http.get(f"/models/{name}/report").status_code == 200
    for damage in (
        lambda found: found["parameters"].update(effects=None),
        lambda found: found["parameters"]["effects"]["columns"].pop(),
        lambda found: found["parameters"]["effects"]["columns"][0]["labels"].pop(),
        lambda found: found["parameters"]["effects"].update(null=""),
        lambda found: found["statistics"].update(level_means={"weights": "", "offsets": ""}),
        lambda found: found["statistics"].update(clusters=None),
    ):
        damage(damaged := deepcopy(export))
        refusal(server.http.post("/import", json=damaged), 422, "invalid_model")


def test_a_formula_absorbs_what_follows_its_bar(server, name):
    formula = {"formula": "y ~ x + z + arm | unit + year", "cluster": "unit", "name": name}

    expect(server.send("/fit", PANEL.to_csv(index=False), **formula), 201)

    summary = server.http.get(f"/models/{name}/summary").json()
    assert_allclose(column(summary, "std_error"), FIXEST["two_clustered"]["errors"], rtol=1e-7)


def test_an_onnx_graph_looks_the_effects_up(server, name):
    expect(send(server, name, absorb=TWO), 201)
    rows = PANEL.head(9).astype({"year": str}).assign(unit=[*PANEL.unit[:8], "new"])

    graph = server.http.get(f"/models/{name}/export", params={"format": "onnx"}).content
    inputs = {key: rows[key].to_numpy() for key in ("x", "z", "arm", *TWO)}
    [found] = onnxruntime.InferenceSession(graph).run(None, inputs)

    assert_allclose(found, [*FIXEST["two"]["fitted"], np.nan], rtol=1e-7)


def test_what_absorb_cannot_do_is_refused_by_name(server, name):
    for option, value in {
        "half_life": 10,
        "fit_intercept": False,
        "solver": "gradient_descent",
        "lasso": 1,
        "loss": "poisson",
    }.items():
        reply = send(server, name, absorb="unit", **{option: value})
        refusal(reply, 422, "conflicting_option", "absorb", option)
    reply = send(server, name, absorb="unit", robust_errors=True, ridge=1)
    refusal(reply, 422, "conflicting_option", "robust_errors", "ridge")
    many = pd.concat([PANEL] * 4).assign(unit=np.arange(3600) // 2, year=np.arange(3600) % 1600)
    reply = send(server, name, many, absorb=TWO, robust_errors=True)
    refusal(reply, 422, None, "robust_errors", "absorb", "1,500", "cluster")
    expect(send(server, name, absorb=TWO), 201)
    appended = server.send(f"/models/{name}/append", PANEL.to_csv(index=False))
    refusal(appended, 409, "cannot_append", "absorb")
