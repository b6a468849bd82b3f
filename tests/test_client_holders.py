"""Durations are days and gaps are gaps, whatever holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fitline import Client, InvalidRequestError

DAYS = 1 + np.arange(300) / 4
SPANS = pd.Series(pd.to_timedelta(DAYS, "D")).astype("timedelta64[ns]")
X = np.arange(300.0)[:, None]
HOLDERS = {
    "pandas": lambda spans: spans,
    "seconds": lambda spans: spans.astype("timedelta64[s]"),
    "numpy": pd.Series.to_numpy,
    "list": pd.Series.tolist,
    "scalars": lambda spans: list(spans.to_numpy()),
    "objects": lambda spans: [None if np.isnat(each) else each for each in spans.to_numpy()],
    "masked": lambda spans: np.ma.array(spans.fillna(spans[0]).to_numpy(), mask=spans.isna()),
    "polars": pl.Series,
    "arrow": lambda spans: pa.chunked_array([spans]),
}


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.mark.parametrize("rows", [X[:5], X, pd.DataFrame({"x": X[:, 0]})], ids=type)
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_target_of_durations_is_in_days(client, holder, rows):
    spans = SPANS[: len(rows)].copy()
    spans[2] = pd.NaT
    fit = client.fit(rows, HOLDERS[holder](spans))

    assert [fit.intercept, *fit.coefficients, fit.rows_dropped] == pytest.approx([1, 0.25, 1])


def test_a_duration_predicts_alike_in_any_holder(client):
    frame = pd.DataFrame({"span": SPANS})
    model = client.fit(frame, 2 * DAYS)

    one, row = frame[1:2], pl.DataFrame(frame).row(1, named=True)
    for rows in (one, frame.iloc[1], row, one.to_numpy(), one.to_records(index=False)):
        assert client.predict(model, rows).predictions == pytest.approx([2.5])


def test_dates_are_no_target(client):
    with pytest.raises(InvalidRequestError, match="y must be numbers"):
        client.fit(X, pd.Timestamp("2020") + SPANS)


def test_pandas_own_gap_among_objects_drops_its_row(client):
    assert client.fit(X, pd.Series([pd.NA, *DAYS[1:]])).rows_dropped == 1


def test_masked_rows_of_durations_are_in_days(client):
    rows = np.ma.array(SPANS.to_numpy()[:, None], mask=np.arange(300) == 2)
    fit = client.fit(rows, 2 * DAYS)

    assert [*fit.coefficients, fit.rows_dropped] == pytest.approx([2, 1])


@pytest.mark.parametrize("rows", [X.tolist(), X, pd.DataFrame({"x": X[:, 0]})], ids=type)
def test_a_null_in_an_arrow_dictionary_drops_its_row(client, rows):
    fit = client.fit(rows, pa.chunked_array([pa.array([*DAYS[:-1], None]).dictionary_encode()]))

    assert [fit.intercept, *fit.coefficients, fit.rows_dropped] == pytest.approx([1, 0.25, 1])


@pytest.mark.parametrize(
    "y",
    [
        pa.array(["yes", "no", "no", "yes", None]),
        np.ma.array(["yes", "no", "no", "yes", "no"], mask=[0, 0, 0, 0, 1]),
    ],
    ids=type,
)
def test_a_gap_among_words_drops_its_row(client, y):
    fit = client.fit(pd.DataFrame({"x": range(5)}), y, loss="logistic")

    assert [fit.intercept, *fit.coefficients, fit.rows_dropped] == pytest.approx(
        [0, 0, 1], abs=1e-9
    )


@pytest.mark.parametrize(
    ("rows", "y"),
    [(X[:3].tolist(), pd.Series([1, 2, np.inf], dtype=object)), (X, DAYS + 1j)],
    ids=["infinite", "complex"],
)
def test_a_target_that_is_no_real_number_is_refused(client, rows, y):
    with pytest.raises(InvalidRequestError):
        client.fit(rows, y)
