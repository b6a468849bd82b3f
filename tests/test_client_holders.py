"""Durations are days and gaps are gaps, whatever holds them."""

from datetime import UTC, date, datetime, timedelta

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
    "arrow scalars": lambda spans: list(pa.array(spans)),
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
    arrays = one.to_numpy(), one.to_records(index=False)
    for rows in (one, frame.iloc[1], row, *arrays, *map(list, arrays)):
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


@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_numpys_gap_in_a_record_drops_its_row(client, unit):
    days = np.array(["2020-01-01", "2020-01-02", "2020-01-03", "NaT"], f"datetime64[{unit}]")
    fit = client.fit([{"day": day} for day in days], [1, 2, 3, 4], features="day")

    assert [*fit.coefficients, fit.rows_dropped] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "cells",
    [
        [date(2020, 1, 1), datetime(2020, 1, 1, 12), datetime(2020, 1, 2)],
        [timedelta(hours=12), 1, 1.5],
        [np.timedelta64(12 * 3600 * 10**9, "ns"), 1, 1.5],
    ],
    ids=["dates", "durations", "nanoseconds"],
)
def test_mixed_objects_in_a_frame_keep_their_own_types(client, cells):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object)})

    assert client.fit(frame, [1, 2, 3], features="x").coefficients == pytest.approx([2])


def test_a_time_with_no_zone_gains_none_from_its_neighbour(client):
    times = pd.Series([datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2)], dtype=object)
    frame = pd.DataFrame({"x": [1, 2], "at": times})

    kept = client.predict(client.fit(frame[["x"]], [1, 2]), frame, keep="at").kept["at"]
    assert [datetime.fromisoformat(each) for each in kept] == times.tolist()


def test_a_number_among_durations_in_a_target_is_in_days(client):
    fit = client.fit(pd.DataFrame({"x": [1, 2, 3]}), [np.timedelta64(24, "h"), 2, 3])

    assert fit.coefficients == pytest.approx([1])


def test_long_ids_beside_a_gap_keep_their_digits_in_a_frame(client):
    ids = [2**60 + 1, None, 2**60 + 3]
    frame = pd.DataFrame({"x": [1, 2, 3], "id": pd.array(ids, "Int64")})

    reply = client.predict(client.fit(frame[["x"]], [1, 2, 3]), frame, keep="id")
    assert reply.to_frame()["id"].tolist() == ids


@pytest.mark.parametrize(
    "days",
    [
        [pd.Timestamp("2024-01-01"), datetime(2024, 1, 2)],
        [np.datetime64("2024-01-01"), np.datetime64("2024-01-02")],
        [datetime(2024, 1, 1, tzinfo=UTC), pd.Timestamp("2024-01-02T01:00+01:00")],
    ],
    ids=["pandas and Python", "NumPy's days", "two zones"],
)
def test_times_of_several_classes_find_their_groups(client, days):
    zoned = getattr(days[0], "tzinfo", None) is not None
    known = pd.DataFrame({"day": pd.to_datetime(days * 3, utc=zoned), "x": range(6)})
    model = client.fit(known, [0, 11, 2, 13, 4, 15], group_by="day")

    rows = pd.DataFrame({"day": pd.Series(days, dtype=object), "x": 1})
    assert client.predict(model, rows).predictions == pytest.approx([1, 11])


def test_empty_lists_in_a_frame_are_kept_and_mixed_ones_refused(client):
    frame = pd.DataFrame({"x": [1, 2], "tags": [[], []]})
    model = client.fit(frame[["x"]], [1, 2])

    assert list(client.predict(model, frame, keep="tags").kept["tags"]) == [[], []]
    with pytest.raises(InvalidRequestError):
        client.predict(model, frame.assign(tags=[[1], "a"]), keep="tags")


def test_bytes_in_a_record_are_text_or_refused(client):
    model = client.fit([{"x": 1}, {"x": 2}], [1, 2])

    assert list(client.predict(model, [{"x": 1, "id": b"ab"}], keep="id").kept["id"]) == ["ab"]
    with pytest.raises(InvalidRequestError, match="as text"):
        client.predict(model, [{"x": 1, "id": b"\xff"}], keep="id")


def test_bytes_among_other_cells_are_text_or_refused(client):
    frame = pd.DataFrame({"x": [1, 2], "id": [b"ab", 7]})
    model = client.fit(frame[["x"]], [1, 2])

    assert client.predict(model, frame, keep="id").kept["id"][0] == "ab"
    with pytest.raises(InvalidRequestError, match="as text"):
        client.predict(model, frame.assign(id=[b"\xff", 7]), keep="id")
    with pytest.raises(InvalidRequestError, match="as text"):
        client.fit(frame[["x"]], ["yes", b"\xff"], loss="logistic")


def test_rows_in_the_other_byte_order_are_read(client):
    rows = list(np.array([[1], [2], [3]], ">f8"))

    assert client.fit(rows, [2, 4, 6]).coefficients == pytest.approx([2])
