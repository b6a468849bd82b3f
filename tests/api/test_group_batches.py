"""Intervals for groups whose rows are spread over a request's batches."""

import numpy as np
import pandas as pd
import pytest

from fitline import media
from service.model.kinds.grouped.kept_fits import KeptFits
from solvers.groups import solve_groups, summarize_groups
from solvers.rows.source import ArrayRows
from tests.grouped import alone, append, assert_close, fit, stores, with_ones
from tests.servers import expect

FIRST, LATER = stores([9] * 40), stores([6] * 4, seed=1, first=38)
ROWS = pd.concat([FIRST, LATER])


@pytest.mark.parametrize("order", ["shuffled", "by group"])
def test_every_batch_gets_each_groups_own_interval(server, name, order):
    fit(server, FIRST, name=name)
    append(server, name, LATER)
    # Some groups are so rare that they first appear in a late batch. The last is unseen.
    rows = stores([1, 2, 20_000, 3] * 10 + [50_000] * 3, seed=2)
    rows = rows if order == "shuffled" else rows.sort_values("store", ignore_index=True)
    body, options = rows.to_parquet(), {"model": name, "unseen_levels": "average"}

    reply = expect(
        server.send("/predict", body, media.PARQUET, interval="prediction", **options), 200
    )
    scored = expect(server.send("/evaluate", body, media.PARQUET, **options), 200)

    limits = np.empty((len(rows), 2))
    for key, part in rows.groupby("store"):
        fitted = alone(ROWS if key == 42 else ROWS[ROWS.store == key])
        limits[part.index] = fitted.get_prediction(with_ones(part)).conf_int(obs=True)
    assert_close(np.column_stack([reply["lower"], reply["upper"]]), limits)
    assert scored["coverage"] == pytest.approx(rows.y.between(*limits.T).mean(), abs=1e-9)


def fits_of(*codes):
    """Group g's line is y = g x."""
    keys, x = np.repeat(codes, 3), np.tile([1.0, 2, 4], len(codes))
    return np.array(codes), solve_groups(
        summarize_groups(ArrayRows(x[:, None], keys * x, keys=(keys,)))
    )


def test_kept_fits_grow_only_while_memory_is_granted():
    answers = iter([True, False])
    kept = KeptFits(20, lambda amount: next(answers))

    for codes in (3, 7), (1, 7), (2, 3, 5), (9, 11, 12):
        kept.add(*fits_of(*codes))

    fits, places = kept.find(np.arange(1, 13))
    assert (np.flatnonzero(places >= 0) + 1).tolist() == [1, 2, 3, 5, 7]
    assert_close(fits.theta[places[places >= 0], 1], [1, 2, 3, 5, 7])
