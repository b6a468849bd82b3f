"""Which frames the client sends, and how their predictions and warnings come back."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fitline import Client, InvalidRequestError


def test_a_frame_gets_its_predictions_and_the_words_of_any_warning(server):
    server.fit(X=[[1, 1], [2, 2], [4, 4]], y=[2, 4, 8], columns=["a", "b"], name="twins")

    with Client(server.url, trust_env=False) as client:
        usual = client.predict("twins", pd.DataFrame({"a": [3, 5], "b": [3, 5]}))
        unusual = client.predict("twins", pd.DataFrame({"a": [3, 5], "b": [3, 0]}))

    assert (usual.predictions.tolist(), usual.warnings) == (pytest.approx([6, 10]), [])
    assert unusual.predictions[0] == pytest.approx(6)
    assert unusual.warnings[0].message.startswith("1 row broke a pattern")


@pytest.mark.parametrize("rows", [pl.LazyFrame({"x": [1, 2]}), iter([[1], [2]])], ids=type)
def test_rows_that_are_yet_to_be_made_are_refused_by_name(server, rows):
    message = f"this {type(rows).__name__}. Collect them"
    with Client(server.url) as client, pytest.raises(InvalidRequestError, match=message):
        client.fit(rows, [2, 3])


def test_periods_and_intervals_keep_their_gaps(server):
    months = pd.PeriodIndex(["2024-01", None, "2024-02", "2024-01", "2024-02"], freq="M")
    frame = pd.DataFrame({"month": months, "band": pd.cut([1, 1, 1, 3, 9], [0, 2, 4])})

    with Client(server.url, trust_env=False) as client:
        model = client.fit(frame, [10, 99, 11, 15, 99], categorical=["month"])

    assert (model.terms, model.rows_dropped) == (["month[2024-02]", "band[(2, 4]]"], 2)
    assert [model.intercept, *model.coefficients] == pytest.approx([10, 1, 5])


def test_a_target_of_128_bit_integers(server):
    with Client(server.url, trust_env=False) as client:
        model = client.fit(pl.DataFrame({"x": [1, 2, 3]}), pl.Series([3, None, 7], dtype=pl.Int128))

    assert (model.rows, model.coefficients) == (2, pytest.approx([2]))


def test_a_frame_may_hold_arrows_extension_types(server):
    ids = pa.array([bytes(16), bytes(range(16))] * 2, pa.uuid())
    frame = pd.DataFrame({"id": pd.arrays.ArrowExtensionArray(ids)})

    with Client(server.url, trust_env=False) as client:
        model = client.fit(frame, [1, 3, 1, 3])

    assert (model.terms, model.coefficients) == (["id[00010203-0405-0607-0809-0a0b0c0d0e0f]"], [2])
