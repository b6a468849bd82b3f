"""Counts that a Poisson model fits exactly, and tiny or huge ones that must not pass for those."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import solvers
from tests.servers import expect, refusal

X = [[1, 4], [2, 1], [3, 5], [4, 2], [5, 7], [6, 3]]


@pytest.mark.parametrize(
    "errors", [{}, {"hac_lags": 1}, {"cluster": ["x1"]}], ids=["hc0", "hac", "cluster"]
)
def test_a_constant_count_is_fitted(server, errors):
    model = server.fit(X=X, y=[1] * 6, loss="poisson", features=["x0", "x1"], **errors)["model"]

    reply = server.http.post("/predict", json={"model": model, "X": X})
    assert expect(reply, 200)["predictions"] == [1] * 6
    summary = expect(server.http.get(f"/models/{model}/summary"), 200)
    assert not any(row["std_error"] for row in summary["estimates"])
    exported = expect(server.http.get(f"/models/{model}/export"), 200)
    expect(server.http.post("/import", json=exported), 201)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_in_process_its_errors_are_not_the_ordinary_ones(count):
    fit = solvers.fit_poisson(X, [count] * 6)

    assert fit.intercept == pytest.approx(math.log(count), abs=1e-14)
    assert not (np.nan_to_num(fit.std_errors) > 1e-14).any()


@pytest.mark.parametrize("count", [1, 2])
def test_a_constant_count_is_fitted_without_terms(server, count):
    fit = server.fit(records=[{"y": count}] * 6, formula="y ~ 1", loss="poisson")

    assert fit["intercept"] == pytest.approx(math.log(count), abs=1e-14)


@pytest.mark.parametrize("rate", [1, 2, 5, 7, 10, 0.125, 10**9])
def test_a_constant_rate_leaves_no_deviance_to_explain(server, rate):
    records = [{"x": j % 5, "days": j, "y": rate * j} for j in range(1, 31)]
    fit = server.fit(records=records, formula="y ~ x", loss="poisson", exposure_column="days")

    train = fit["metrics"]["train"]
    assert (train["null_deviance"], train["pseudo_r2"]) == (0, None)


@pytest.mark.parametrize("scale", [1e-160, 1e-70, 1e-29, 1e-20, 1e77, 1e160])
@pytest.mark.parametrize("scaled", ["w", "y"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
@pytest.mark.parametrize("cluster", [[], ["row"]], ids=["hc0", "cluster"])
def test_robust_errors_do_not_depend_on_the_scale(server, scale, scaled, formula, cluster):
    frame = pd.DataFrame({"x": range(6), "y": [1.0, 2, 3, 7, 4, 9], "w": 1.0, "row": range(6)})
    expected = smf.glm(formula, frame, family=sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    frame[scaled] *= scale
    options = {"formula": formula, "loss": "poisson", "weight_column": "w", "cluster": cluster}
    reply = server.http.post("/fit", json={"records": frame.to_dict("records"), **options})

    if not 1e-30 < scale < 1e100:
        refusal(reply, 422, None, "nearer to 1")
        return
    summary = expect(server.http.get(f"/models/{expect(reply, 201)['model']}/summary"), 200)
    errors = np.array([row["std_error"] for row in summary["estimates"]])
    assert errors == pytest.approx(
        expected.bse.to_numpy() * (6 / expected.df_resid) ** (len(cluster) / 2)
    )
    assert "singular_covariance" not in str(summary["warnings"])
