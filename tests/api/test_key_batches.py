"""Thousands of text keys, over several batches."""

import io

import numpy as np
import pandas as pd
import pytest

from fitline import media
from tests.servers import expect


@pytest.mark.parametrize("form", ["short CSV rows", "long CSV rows", "Parquet"])
def test_many_keys_are_respelled_and_matched_across_batches(server, form):
    rng, rows = np.random.default_rng(0), 8000 if form == "long CSV rows" else 140_000
    ids = rng.integers(3000, size=rows)
    clean = pd.DataFrame({"key": [f"k{each}" for each in ids], "x": rng.normal(size=rows)})
    clean["y"] = 2 * clean.x + ids + rng.normal(size=rows)
    sent = clean.assign(note="n" * 600 * (form == "long CSV rows"))
    sent.loc[::50, "key"] += " "
    sent.loc[7, "key"], clean = "", clean.drop(7)
    within = clean[["x", "y"]] - clean.groupby("key")[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    effects = (clean.y - slope * clean.x).groupby(clean.key).transform("mean")
    body, kind = (sent.to_parquet(), media.PARQUET) if form == "Parquet" else (None, media.CSV)
    body = body or sent.to_csv(index=False)

    options = {"target": "y", "features": "x", "absorb": "key", "keep_sample": True}
    model = expect(server.send("/fit", body, kind, **options), 201)
    new = clean[:5000].to_csv(index=False)
    reply = server.send("/predict", new, headers={"Accept": media.CSV}, model=model["model"])

    assert (model["rows"], model["coefficients"]) == (rows - 1, pytest.approx([slope]))
    predictions = pd.read_csv(io.BytesIO(reply.content)).prediction
    np.testing.assert_allclose(predictions, (slope * clean.x + effects)[:5000], atol=1e-8)
