"""Key columns with more values than a batch has rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.servers import expect

ROWS, UNITS = 200_000, 40_000


@pytest.fixture(scope="module")
def table():
    """Late rows bring higher ids, negative ones, and some that only look like earlier ones."""
    rng = np.random.default_rng(0)
    ids = rng.integers(UNITS, size=ROWS)
    ids[150_000::50] += 3000
    ids[170_000::70] -= 500
    unit = ids.astype(str).astype(object)
    unit[-9:] = "007"
    x = rng.normal(size=ROWS) + ids % 3
    y = 2 * x + np.sin(ids) + rng.normal(size=ROWS)
    # Long lines make short batches.
    return pd.DataFrame({"unit": unit, "x": x.round(3), "y": y.round(3), "note": "n" * 100})


@pytest.mark.parametrize("spooled", [False, True])
def test_ids_are_matched_across_batches(server, launch, name, table, spooled):
    server = launch(memory_bytes=160 << 20) if spooled else server
    within = table[["x", "y"]] - table.groupby("unit")[["x", "y"]].transform("mean")
    slope = within.x @ within.y / (within.x @ within.x)
    body = table.to_csv(index=False)

    fit = expect(server.send("/fit", body, formula="y ~ x | unit", name=name), 201)
    predicted = expect(server.send("/predict", body, model=name), 200)

    assert fit["absorbed"] == {"unit": table.unit.nunique()}
    assert_allclose(fit["coefficients"], slope, rtol=1e-11)
    assert_allclose(predicted["predictions"], table.y - within.y + slope * within.x, atol=1e-9)
