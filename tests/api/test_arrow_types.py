"""Arrow's less usual types are read as what they stand for, or refused by name."""

import io
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fitline import media
from tests.oracles import theta_of
from tests.servers import expect, refusal
from tests.tables import parquet, predictions

IDS = [UUID(int=0), UUID("12345678-9abc-def0-1234-56789abcde00")]


def extension(kind, cells):
    return pa.ExtensionArray.from_storage(kind, pa.array(cells, kind.storage_type))


def union_of(column):
    return pa.UnionArray.from_sparse(pa.array([0] * 5, pa.int8()), [column, pa.array([0.0] * 5)])


def send(server, path, columns, headers=None, **options):
    table = pa.table(columns)
    with pa.ipc.new_stream(body := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 2)
    return server.send(path, body.getvalue(), media.ARROW_STREAM, headers, **options)


def fit(server, column, **options):
    return send(server, "/fit", {"t": column, "y": [1.0, 5, 99, 1, 5]}, target="y", **options)


def cells(first, second, gap=None):
    return [first, second, gap, first, second]


@pytest.mark.parametrize("gap", ["NA", "", " "])
def test_polars_text_with_a_gap_written_in_it(server, gap):
    body = pl.DataFrame({"t": cells("a", "b", gap), "y": [1.0, 5, 99, 1, 5]}).write_ipc(None)

    model = expect(server.send("/fit", body.getvalue(), media.ARROW_FILE, target="y"), 201)

    assert (model["terms"], theta_of(model).tolist()) == (["t[b]"], [1, 4])


@pytest.mark.parametrize(
    ("column", "term"),
    [
        (extension(pa.uuid(), cells(*(each.bytes for each in IDS))), f"t[{IDS[1]}]"),
        (extension(pa.json_(), cells("[]", "{}")), "t[{}]"),
        (extension(pa.bool8(), cells(0, 7)), "t"),
        (union_of(extension(pa.json_(pa.string_view()), cells("[]", "{}"))), "t[{}]"),
        (union_of(pa.array(cells("a", "b"), pa.string_view())), "t[b]"),
        (union_of(extension(pa.bool8(), cells(0, 7))), "t"),
    ],
)
def test_arrows_own_extension_types_and_unions(server, column, term):
    model = expect(fit(server, column), 201)

    assert (model["terms"], theta_of(model).tolist()) == ([term], [1, 4])


def test_a_uuid_is_the_same_as_its_text(server, name):
    ids = extension(pa.uuid(), cells(*(each.bytes for each in IDS)))
    expect(fit(server, ids, name=name), 201)
    rows = parquet(pa.table({"t": ids[3:]}))

    reply = server.send(
        "/predict", rows, media.PARQUET, {"Accept": media.CSV}, model=name, keep="t"
    )

    assert list(predictions(server, name, {"t": list(map(str, IDS))})) == [1, 5]
    assert all(str(each) in reply.text for each in IDS)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((5, 2))), "a list"),
        (extension(pa.opaque(pa.int64(), "point", "maps"), cells(1, 2)), "point"),
        (pa.array(cells(b"\xff", b"a")), "not UTF-8"),
        (union_of(pa.array([["a"]] * 5, pa.list_(pa.string_view()))), "a list"),
    ],
)
def test_other_types_are_refused_by_name(server, column, cause):
    refusal(fit(server, column), 422, "unusable_value", cause)


def test_kept_bytes_of_one_length_are_text(server, name):
    expect(fit(server, cells(0, 1), name=name), 201)
    rows = parquet(pa.table({"t": [0, 1], "id": pa.array([b"ab", b"cd"], pa.binary(2))}))

    reply = server.send("/predict", rows, media.PARQUET, model=name, keep="id")

    assert expect(reply, 200)["kept"] == {"id": ["ab", "cd"]}


def then_eight(column):
    return pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [column, pa.array([7, 8])])


def keeping(server, name, column, accept=media.JSON):
    expect(fit(server, cells(0, 1), name=name), 201)
    rows = {"t": [0, 1], "id": column}
    return send(server, "/predict", rows, {"Accept": accept}, model=name, keep="id")


@pytest.mark.parametrize(
    ("column", "kept"),
    [
        (then_eight(pa.array([b"a", b"b"])), ["a", 8]),
        (extension(pa.opaque(pa.binary(), "tag", "maps"), [b"a", None]), ["a", None]),
        (pa.array([{"tags": [b"a"]}, None]), [{"tags": ["a"]}, None]),
    ],
)
def test_kept_bytes_within_other_types_are_text(server, name, column, kept):
    assert expect(keeping(server, name, column), 200)["kept"] == {"id": kept}


@pytest.mark.parametrize("accept", [media.CSV, media.PARQUET])
def test_a_kept_union_never_shows_the_wrong_childs_cell(server, name, accept):
    column = then_eight(extension(pa.opaque(pa.string_view(), "tag", "maps"), ["a", "b"]))

    refusal(keeping(server, name, column, accept), 422, "unusable_value", "id")


@pytest.mark.parametrize(
    ("column", "accept"),
    [
        (pa.array([[1.0, np.inf], None]), media.JSON),
        (pa.array([[("a", np.inf)], None], pa.map_(pa.string(), pa.float32())), media.JSON),
        (pa.array(np.array([np.inf, 0], "f2")), media.JSON),
        (pa.array([{"t": 1}, None], pa.struct([("t", pa.time64("ns"))])), media.JSON),
        (pa.array([pa.MonthDayNano([1, 2, 3]), None]), media.JSON),
        (pa.array([Decimal(100), None], pa.decimal128(5, -2)), media.PARQUET),
        (pa.array(pd.Series(pd.period_range("2024-01", periods=2, freq="M"))), media.JSON),
        (pa.array(pd.Series(pd.period_range("2024-01", periods=2, freq="M"))), media.CSV),
    ],
)
def test_a_kept_value_that_would_change_is_refused(server, name, column, accept):
    refusal(keeping(server, name, column, accept), 422, "unusable_value", "'id'", "as text")


@pytest.mark.parametrize("accept", [media.CSV, media.ARROW_STREAM, media.PARQUET])
def test_a_kept_column_may_not_pass_for_the_prediction(server, name, accept):
    expect(fit(server, cells(0, 1), name=name), 201)
    rows = {"t": [0], "prediction": [111]}

    reply = send(server, "/predict", rows, {"Accept": accept}, model=name, keep="prediction")

    refusal(reply, 422, "conflicting_option", "'prediction'")


def test_bytes_of_one_length_are_read_as_text(server):
    column = pa.array(cells(b"ab", b"cd"), pa.binary(2))

    assert expect(fit(server, column), 201)["terms"] == ["t[cd]"]
