"""Lists of models have figures for those that have no R²."""

from pathlib import Path

import pytest

from fitline import Client
from tests.api.test_reports import Page, close


@pytest.mark.parametrize(("part", "check"), [("cv", {"cv": 3}), ("test", {"test_size": 0.2})])
def test_logistic_and_poisson_models_are_listed_with_their_figures(server, name, part, check):
    with Client(server.url) as client:
        rows = Path(__file__).parents[2] / "examples/customers.csv"
        left = client.fit(rows, target="left", loss="logistic", name=name, **check).metrics
        calls = client.fit(rows, target="support_calls", loss="poisson", name=name, **check).metrics
        frame = client.versions(name).to_frame()
    auc, rmse = getattr(left, part).auc, getattr(calls, part).rmse

    newer, older = Page(server, f"/models/{name}/report").table("versions").values()

    assert frame["pseudo_r2"].tolist() == [left.train.pseudo_r2, calls.train.pseudo_r2]
    assert frame[f"{part}_auc"][0] == auc
    assert older["Training R²"] + older["On unseen rows"] == close(left.train.pseudo_r2, auc)
    assert newer["Training R²"] + newer["On unseen rows"] == close(calls.train.pseudo_r2, rmse)
