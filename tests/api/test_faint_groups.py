"""Fits in which one group of rows weighs next to nothing."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import solvers
from solvers.errors import NotConvergedError
from tests.servers import expect


@pytest.mark.parametrize("ratio", [1e-14, 1e-15, 1e-17])
@pytest.mark.parametrize(
    "errors", [{"cluster": ["g"]}, {"cluster": ["g", "h"]}, {"hac_lags": 2}], ids=str
)
def test_a_group_that_weighs_next_to_nothing_keeps_its_error(server, errors, ratio):
    """The error of the gap between two groups' rates does not depend on either's weight."""
    rows = np.arange(200)
    frame = pd.DataFrame({"d": (rows % 3 == 0) * 1, "g": rows % 40, "h": rows // 10})
    frame["y"] = np.random.default_rng(0).poisson(2, 200)
    groups = frame.groupby("d")["y"]
    scores = (2 * frame["d"] - 1) * (frame["y"] - groups.transform("mean"))
    scores /= groups.transform("sum")

    def scatter(*names):
        return (scores.groupby([frame[name] for name in names]).sum() ** 2).sum()

    if "hac_lags" in errors:
        variance = (np.convolve(scores, np.ones(3)) ** 2).sum() / 3
    elif len(errors["cluster"]) == 1:
        variance = scatter("g") * 40 / 39 * 199 / 198
    else:
        variance = (scatter("g") + scatter("h") - scatter("g", "h")) * 20 / 19 * 199 / 198
    frame["w"] = np.where(frame["d"] == 1, ratio, 1.0)
    options = {"formula": "y ~ d", "loss": "poisson", "weight_column": "w", **errors}

    model = server.fit(records=frame.to_dict("records"), **options)["model"]

    summary = expect(server.http.get(f"/models/{model}/summary"), 200)
    assert summary["estimates"][1]["std_error"] == pytest.approx(variance**0.5, rel=1e-5)


@pytest.mark.parametrize("fit", [solvers.fit_poisson, solvers.fit_logistic, solvers.fit_huber])
@pytest.mark.parametrize("power", [6, 9, *range(13, 21)])
def test_a_faint_reference_group_is_fitted_rightly_or_refused(fit, power):
    random, group = np.random.default_rng(0), np.arange(300) % 3
    y = random.normal(size=300)
    y = y if fit is solvers.fit_huber else (y > 0.3) * 1.0
    dummies, weights = np.eye(3)[group, 1:], np.where(group == 0, 10.0**-power, 1)

    if power > 12:
        with pytest.raises(NotConvergedError):
            fit(dummies, y, weights=weights)
    else:
        found = fit(dummies, y, weights=weights)
        limit = 1.345 * (found.scale or np.inf)
        residuals = np.clip(y - found.predict(dummies), -limit, limit)
        assert np.bincount(group, residuals) / 100 == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("power", [6, 10, 15, 18, 21])
@pytest.mark.parametrize("absorb", [{}, {"absorb": ["h"]}], ids=str)
@pytest.mark.parametrize(
    "errors", [{"cluster": ["c"]}, {"hac_lags": 2}, {"robust_errors": True}], ids=str
)
def test_a_faint_reference_groups_robust_error_is_right_or_refused(server, errors, absorb, power):
    """Each `h` holds each group once, so a's coefficient is the gap between two plain means."""
    rows = np.arange(48)
    frame = pd.DataFrame({"a": (rows % 3 == 1) * 1, "b": (rows % 3 == 2) * 1})
    frame["h"], frame["c"] = rows // 3, rows // 6
    frame["y"] = np.random.default_rng(0).normal(size=48)
    frame["w"] = np.where(rows % 3, 1.0, 10.0**-power)
    options = {"formula": "y ~ a + b", "weight_column": "w", **errors, **absorb}
    body = {"records": frame.to_dict("records"), **options}

    if power > 12:
        reply = server.http.post("/fit", json=body)
        assert reply.status_code == 422
        assert "weigh" in reply.json()["detail"]
        return
    # At this ratio the errors have reached their limit, and statsmodels still has its digits.
    weights = np.where(rows % 3, 1.0, 1e-5)
    oracle = smf.wls("y ~ a + b" + " + C(h)" * len(absorb), frame, weights=weights)
    if "cluster" in errors:
        expected = oracle.fit(cov_type="cluster", cov_kwds={"groups": frame["c"]}).bse["a"]
        expected *= (oracle.df_resid / 45) ** 0.5  # Effects within clusters are not counted.
    elif "hac_lags" in errors:
        expected = oracle.fit(cov_type="HAC", cov_kwds={"maxlags": 2}).bse["a"]
    else:
        expected = oracle.fit(cov_type="HC3").bse["a"]

    summary = expect(server.http.get(f"/models/{server.fit(**body)['model']}/summary"), 200)
    assert summary["estimates"][-2]["std_error"] == pytest.approx(expected, rel=1e-4)
