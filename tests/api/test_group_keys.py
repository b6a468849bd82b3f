"""Which cells are one key, in every format."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fitline import media
from tests.grouped import append, assert_close, coefficients, fit, post, predict
from tests.servers import refusal
from tests.tables import parquet

TEXTS = ["7", "007", "7.0", "NA", "null", "a", "A", "a,b", 'say "x"', "é", "3.10", "3.1", "1e5"]


def lines(**keys):
    """Three rows for each key, on the line y = the key's position + x."""
    count = len(next(iter(keys.values())))
    columns = {
        name: pd.Series(values, dtype=object).repeat(3).values for name, values in keys.items()
    }
    x = np.tile([0.5, 1.5, 3.5], count)
    return pd.DataFrame(columns | {"x": x, "y": np.arange(count).repeat(3) + x})


def assert_served(server, model, rows, forms):
    for form in forms:
        assert_close(predict(server, model["model"], rows, form)["predictions"], rows.y)
    for record in rows[::3].to_dict("records"):
        expected = record.pop("y")
        assert_close(
            server.predict(model=model["model"], records=[record])["predictions"], expected
        )


@pytest.mark.parametrize("form", ["csv", "records", "parquet", "xlsx"])
def test_any_text_is_a_key_of_its_own(server, form):
    rows = lines(store=TEXTS)

    model = fit(server, rows, form)

    assert (model["groups"], model["rows_dropped"]) == (len(TEXTS), 0)
    assert set(coefficients(server, model["model"]).store) == set(TEXTS)
    assert_served(server, model, rows, ["csv", "ndjson", "arrow"])


SPELLINGS = [[7, 100000, -2], [7.0, 1e5, -2.0], ["7", " 100000", "-2"], ["7.0", "1e+05", "-2.00"]]


@pytest.mark.parametrize("form", ["csv", "records", "parquet"])
@pytest.mark.parametrize("keys", SPELLINGS, ids=str)
def test_a_whole_number_is_one_key_however_it_is_typed(server, name, keys, form):
    model = fit(server, lines(store=keys), form, name=name)

    assert list(coefficients(server, name).store.unique()) == ["7", "100000", "-2"]
    assert len(coefficients(server, name, group="7.0")) == 2
    for others in SPELLINGS:
        assert_served(server, model, lines(store=others), ["csv", "parquet"])
        assert append(server, name, lines(store=others), "records")["groups"] == 3


def test_leading_zeros_count_in_a_column_of_numbers(server):
    rows = lines(store=["007", "7", "012", "9007199254740993", "9007199254740992"])

    model = fit(server, rows, "csv")

    assert model["groups"] == 5
    assert_served(server, model, rows, ["csv", "parquet"])


def test_a_row_without_a_key_is_dropped(server):
    numbers = fit(server, lines(store=["1", "2", "NA", None]), "csv")
    words = fit(server, lines(store=["a", "b", "?", None]), "csv", missing_values="?")

    assert [(each["groups"], each["rows_dropped"]) for each in (numbers, words)] == [(2, 6)] * 2


def test_true_and_dates_are_the_same_keys_as_text_and_typed(server):
    days = pd.to_datetime(["2024-01-02", "2024-01-03"]).date
    rows = lines(store=[True, False], day=days)

    model = fit(server, rows, "parquet", group_by=["store", "day"])

    assert_close(predict(server, model["model"], rows, "csv")["predictions"], rows.y)


def test_several_columns_never_run_together(server, name):
    first = ["a", "a|b", "a\0b", "a", "a\1b", "1", "12", "a", "b"]
    second = ["b|c", "c", "c", "b\0c", "c", "23", "3", "b", "a"]
    rows = lines(store=first, term=second)

    model = fit(server, rows, group_by=["store", "term"], name=name)

    table = coefficients(server, name)
    assert set(zip(table.store, table.term_key, strict=True)) == set(
        zip(first, second, strict=True)
    )
    assert_served(server, model, rows, ["records", "arrow"])
    assert_close(coefficients(server, name, group=["12", "3"]).estimate, [6, 1])
    unseen = post(server, "/predict", lines(store=["b"], term=["b"]), model=name)
    refusal(unseen, 422, "unseen_level", "'b, b'")
    gaps = lines(store=["a"], term=[None])
    assert predict(server, name, gaps, invalid_rows="return_null")["predictions"] == [None] * 3


def test_too_many_groups_are_refused(server):
    keys = np.arange(1_000_001)
    body = parquet(pa.table({"store": keys, "x": keys % 7, "y": keys % 5}))

    reply = server.send("/fit", body, media.PARQUET, target="y", group_by="store")

    refusal(reply, 413, "too_many_groups", "1,000,000")
