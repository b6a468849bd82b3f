"""`y ~ 1`, a model with no terms, against statsmodels and plain means."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.servers import expect, refusal


def table(rows):
    rng = np.random.default_rng(0)
    x, unit = rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    y = 5 + x + (unit == "b") + rng.standard_t(3, rows)
    columns = {"x": x, "unit": unit, "y": y, "w": rng.uniform(1, 2, rows), "won": (y > 6) * 1}
    return pd.DataFrame(columns | {"visits": rng.poisson(3, rows), "row": range(rows)})


ROWS = table(60)


def send(server, path, frame=ROWS, **options):
    return server.send(path, frame.to_csv(index=False), **options)


@pytest.mark.parametrize("rows", [60, 30_000])
@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"weight_column": "w", "cv": 3}, lambda d: smf.wls("y ~ 1", d, weights=d.w).fit()),
        ({"robust_errors": True}, lambda d: smf.ols("y ~ 1", d).fit(cov_type="HC3")),
        (
            {"hac_lags": 2},
            lambda d: smf.ols("y ~ 1", d).fit(cov_type="HAC", cov_kwds={"maxlags": 2}),
        ),
        (  # Clusters of one row each add as much as they take away.
            {"cluster": ["visits", "row"]},
            lambda d: smf.ols("y ~ 1", d).fit(cov_type="cluster", cov_kwds={"groups": d.visits}),
        ),
        ({"loss": "huber"}, lambda d: smf.rlm("y ~ 1", d).fit(conv="coefs", tol=1e-12)),
        ({"formula": "won ~ 1", "loss": "logistic"}, lambda d: smf.logit("won ~ 1", d).fit(disp=0)),
        (
            {"formula": "visits ~ 1", "loss": "poisson", "exposure_column": "w"},
            lambda d: smf.poisson("visits ~ 1", d, exposure=d.w).fit(disp=0, cov_type="HC0"),
        ),
    ],
)
def test_the_estimate_and_its_error_are_those_of_statsmodels(server, options, oracle, rows):
    frame = table(rows)

    model = expect(send(server, "/fit", frame, **({"formula": "y ~ 1"} | options)), 201)

    path, expected = f"/models/{model['model']}", oracle(frame)
    [found] = expect(server.http.get(f"{path}/summary"), 200)["estimates"]
    assert found["estimate"] == pytest.approx(expected.params.item(), rel=1e-7)
    assert found["std_error"] == pytest.approx(expected.bse.item(), rel=1e-6)
    assert server.http.get(f"{path}/report").status_code == 200
    expect(server.http.post("/import", json=server.http.get(f"{path}/export").json()), 201)
    refusal(server.http.get(f"{path}/export?format=onnx"), 422, "no_onnx")


def test_it_appends_predicts_and_is_ranked(server, name):
    expect(send(server, "/fit", ROWS[:20], formula="y ~ 1", name=name), 201)
    mean = expect(send(server, f"/models/{name}/append", ROWS[20:]), 201)["model"]
    line = expect(send(server, "/fit", formula="y ~ x"), 201)["model"]

    reply = server.predict(model=mean, records=[{}, {}], interval="prediction", explain=True)
    ranked = expect(send(server, "/evaluate/models", models=[mean, line]), 200)["results"]

    expected = smf.ols("y ~ 1", ROWS).fit().get_prediction().summary_frame()[:2]
    np.testing.assert_allclose(reply["predictions"], expected["mean"])
    np.testing.assert_allclose(reply["upper"], expected["obs_ci_upper"])
    assert [each["model"] for each in ranked] == [line, mean]
    scores = expect(send(server, "/evaluate", model=mean), 200)["metrics"]
    assert scores["rmse"] == pytest.approx(ROWS.y.std(ddof=0))


def test_absorbed_effects_alone_give_each_unit_its_mean(server, name):
    expect(send(server, "/fit", ROWS[:20], formula="y ~ 1 | unit", name=name), 201)
    expect(send(server, f"/models/{name}/append", ROWS[20:]), 201)

    reply = server.predict(model=name, records=[{"unit": unit} for unit in "abc"])

    np.testing.assert_allclose(reply["predictions"], ROWS.groupby("unit").y.mean())


@pytest.mark.parametrize("other", [{"ridge": 1}, {"tune_lasso": True}, {"group_by": "unit"}])
def test_what_needs_terms_is_refused(server, other):
    refusal(send(server, "/fit", formula="y ~ 1", **other), 422, "conflicting_option", *other)


def test_a_dot_that_finds_no_column_is_not_taken_for_the_mean(server):
    refusal(send(server, "/fit", ROWS[["y"]], formula="y ~ ."), 422, "no_features")
