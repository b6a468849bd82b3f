"""What a cell means as a number or a date, beside the nearest input that a rule leaves alone."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fitline import Client, media
from tests.oracles import codes, theta_of
from tests.servers import expect, refusal
from tests.tables import FORMATS, TYPED, fit, parquet, predictions, send


def test_a_model_reads_later_text_with_the_thousands_mark_that_it_was_fitted_with(server, name):
    table = {"km": ["1.200", "2.500", "4.000"], "y": [12, 25, 40]}
    expect(fit(server, table, thousands=".", name=name), 201)

    for form in FORMATS:
        assert predictions(server, name, {"km": ["1.200"]}, form) == pytest.approx([12])
        late = send(server, "/predict", {"km": ["1.5"]}, form, model=name)
        refusal(late, 422, "not_a_number", "thousands", "decimal='.'")
    assert predictions(server, name, {"km": ["1.200"]}, decimal=".") == pytest.approx([0.012])
    assert predictions(server, name, {"km": [1.2]}) == pytest.approx([0.012])
    for body in ({"X": [["3.000"]], "y": [30]}, {"X": [[300_000]], "y": ["3.000"]}):
        appended = expect(server.http.post(f"/models/{name}/append", json=body), 201)
        assert appended["coefficients"] == pytest.approx([0.01])


def test_a_model_without_thousands_marks_takes_only_the_clear_ones(server, name):
    expect(server.send("/fit", "x;y\n1,5;1,5\n2;2\n", target="y", name=name), 201)

    cells = ["1.200", "1,901.60", "1,000,000"]
    assert predictions(server, name, {"x": cells}) == [1.2, 1901.6, 1e6]
    refusal(send(server, "/predict", {"x": ["1,200"]}, "csv", model=name), 422, None, "thousands")


@pytest.mark.parametrize("form", TYPED)
def test_a_number_is_never_written_out_and_parsed_again(server, form):
    table = {"x": [1.234, "2.000", "NA", 5], "y": [1.234, 2000, 1, 5]}

    assert theta_of(expect(fit(server, table, form, thousands="."), 201)).tolist() == [0, 1]


def test_nor_by_the_client_or_a_tensor(server, name):
    frame = pd.DataFrame({"x": [1.234, "2.000", None, np.int64(5)], "y": [1.234, 2000, 1, 5]})
    tensor = {"name": "x", "shape": [2], "datatype": "BYTES", "data": [1.234, "2.000"]}

    with Client(server.url) as client:
        assert client.fit(frame, target="y", thousands=".", name=name).coefficients == [1]
    reply = expect(server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}), 200)
    assert reply["outputs"][0]["data"] == [1.234, 2000]


@pytest.mark.parametrize("rows", [1, 500])
def test_a_row_does_not_depend_on_its_company(server, name, rows):
    table = {"g": ["a", "True", "a", "True"], "c": [0, 0, 1, 1], "x": [0, 1, 2, 5]}
    expect(fit(server, table | {"y": [0, 11, 102, 115]}, categorical="c", name=name), 201)

    def last(missing_values=None, **cells):
        records = [{"g": "True", "c": 0, "x": 2.5}] * (rows - 1) + [
            {"g": "a", "c": 0, "x": 0} | cells
        ]
        body = {"model": name, "records": records}
        nulling = {"invalid_rows": "return_null", "missing_values": missing_values}
        return server.predict(**body, **nulling)["predictions"][-1]

    assert last(missing_values=["a"]) is None
    assert last(x=True) == pytest.approx(1)
    assert last(g="True") == last(g=True) == pytest.approx(10)
    assert last(c=True) is None
    assert last(c=1.0) == pytest.approx(100)


def test_a_stray_boolean_among_training_numbers_is_refused(server):
    table = {"x": [0.5, 2, True, 7], "y": [1, 2, 3, 4]}

    refusal(fit(server, table, "records"), 422, "not_a_number", "Row 3")


@pytest.mark.parametrize("form", ["records", "ndjson"])
@pytest.mark.parametrize("before", [0, 2000])
def test_a_kept_id_keeps_its_digits_or_is_refused(server, name, form, before):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)

    def kept(number):
        table = {"x": [1] * (before + 1), "id": [0.5] * before + [number]}
        return send(server, "/predict", table, form, model=name, keep="id")

    refusal(kept(2**64 + 1), 422, "inexact_value", "text")
    for number in (2**53 + 1, 2**64 - 1):
        assert int(expect(kept(number), 200)["kept"]["id"][-1]) == number


@pytest.mark.parametrize("before", [3, 255, 100_000])
@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ([5, "007"], ["5", "007"]),
        ([5, "7"], ["5", "7"]),
        ([5, True], ["5", "true"]),
        ([True, 1], ["true", "1"]),
        ([None, 5], [None, 5]),
        ([10, 10.5], [10.0, 10.5]),
    ],
    ids=str,
)
def test_a_kept_value_does_not_depend_on_how_many_rows_come_first(server, name, before, sent, kept):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)
    usual, last = (json.dumps({"x": 1, "id": value}) for value in sent)
    lines = [usual] * before + [last]
    accept = {"Accept": media.ARROW_STREAM}

    for body, form in [
        ("\n".join(lines), media.NDJSON),
        (f'{{"records": [{",".join(lines[-256:])}]}}', media.JSON),
    ]:
        reply = server.send("/predict", body, form, accept, model=name, keep="id")
        found = pa.ipc.open_stream(reply.content).read_all()["id"].to_pylist()
        assert repr([found[0], found[-1]]) == repr(kept)


@pytest.mark.parametrize("form", ["records", "ndjson"])
def test_a_kept_json_value_is_unchanged_or_refused(server, name, form):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)

    def kept(cells):
        table = {"x": [1] * len(cells), "id": cells}
        return send(server, "/predict", table, form, model=name, keep="id")

    for ids in ([1, 2**63 + 1], [2**63 + 1] * 500 + [1]):
        assert expect(kept(ids), 200)["kept"]["id"] == ids
    assert int(expect(kept([2**63 + 1] * 500 + [-1]), 200)["kept"]["id"][-1]) == -1
    for nested in (["b"], {"id": 1}):
        refusal(kept(["a", nested, 5]), 422, "unusable_value", "Row 2", "a list or an object")


@pytest.mark.parametrize(
    ("cells", "accept", "kept"),
    [
        (pa.array([b"ab"]), media.JSON, "ab"),
        (pa.array([b"\xff"]), media.JSON, None),
        (pa.array([1000], pa.time64("ns")), media.JSON, "00:00:00.000001"),
        (pa.array([1001], pa.time64("ns")), media.JSON, None),
        (pa.array([np.inf]), media.JSON, None),
        (pa.array([2**63 - 1], pa.timestamp("us")), media.CSV, None),
    ],
)
def test_a_kept_arrow_value_is_unchanged_or_refused(server, name, cells, accept, kept):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)
    rows = parquet(pa.table({"x": [1], "id": cells}))

    reply = server.send("/predict", rows, media.PARQUET, {"Accept": accept}, model=name, keep="id")

    if kept is None:
        refusal(reply, 422, "unusable_value", "as text")
    else:
        assert expect(reply, 200)["kept"] == {"id": [kept]}


def test_parquet_cannot_keep_a_column_named_as_an_output(server, name):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)
    rows, accept = "x,prediction\n1,9\n", {"Accept": media.PARQUET}

    reply = server.send("/predict", rows, media.CSV, accept, model=name, keep="prediction")

    refusal(reply, 422, "conflicting_option", "prediction", "Rename")


def test_a_kept_duration_has_its_unit_in_csv(server, name):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)
    rows = parquet(pa.table({"x": [1], "wait": [timedelta(hours=36)]}))

    reply = server.send(
        "/predict", rows, media.PARQUET, {"Accept": media.CSV}, model=name, keep="wait"
    )
    assert reply.text.splitlines()[1].startswith('"1 day, 12:00:00",')


def test_int96_timestamps_do_not_wrap_round(server):
    days = [datetime(2020, 1, 1), datetime(2021, 1, 1), datetime(9999, 12, 31)]
    table = pa.table({"t": days, "y": [(each - datetime(1970, 1, 1)).days for each in days]})
    content = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)

    model = expect(server.send("/fit", content, media.PARQUET, target="y", features="t"), 201)

    assert theta_of(model).tolist() == [0, 1]


def test_a_spreadsheets_day_number_is_not_taken_for_days_since_1970(server, name):
    table = {"t": [date(2023, 1, 1), date(2023, 1, 3)], "y": [0, 2]}
    expect(fit(server, table, "xlsx", features="t", name=name), 201)

    reply = send(server, "/predict", {"t": [date(2023, 1, 1), 45047]}, "xlsx", model=name)

    refusal(reply, 422, "not_a_date", "Row 2", "Format the cells as dates")
    assert predictions(server, name, {"t": [19_360]}) == [2]


@pytest.mark.parametrize("form", ["xlsx", "arrow", "parquet"])
def test_durations_are_days(server, name, form):
    waits = {"wait": [timedelta(hours=hours) for hours in (6, 36, 60)]}

    model = expect(fit(server, waits | {"y": [1, 6, 10]}, form, name=name), 201)

    assert (model["coefficients"], codes(model)) == (pytest.approx([4]), ["columns_converted"])
    assert predictions(server, name, waits, form) == pytest.approx([1, 6, 10])
    server.fit(X=[[0], [1]], y=[0, 1], columns=["wait"], name=name)
    refusal(send(server, "/predict", waits, form, model=name), 422, None, "duration")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("$54,500.00", 54500), ("£12", 12), ("(1,200.50)", -1200.5), ("1,901.60", 1901.6)],
        *[("-0.65%", -0.0065), ("$(7.25)", -7.25), ("-$3", -3), ("1.200,50 €", 1200.5)],
        *[("12,34,567", 1234567), ("1 200", 1200), ("CHF 1'200.5", 1200.5), ("7,5-", -7.5)],
        *[("0,500", 0.5), ("−2.5", -2.5), ("R$ 3,25", 3.25)],
    ],
)
@pytest.mark.parametrize("form", ["csv", "records"])
def test_numbers_as_publishers_write_them(server, cell, value, form):
    table = {"x": [0, 1], "y": ["0", cell]}

    assert expect(fit(server, table, form), 201)["coefficients"] == [value]


def test_marks_and_signs_that_first_appear_far_down(server, name):
    cells = [str(k % 900) for k in range(40_000)] + ["$1,200.50"]
    table = {"x": cells, "y": [k % 900 for k in range(40_000)] + [1200.5]}

    model = expect(fit(server, table, name=name), 201)

    assert model["coefficients"] == pytest.approx([1])
    assert predictions(server, name, {"x": ["$2,000", "7"]}) == pytest.approx([2000, 7])


def test_a_sign_that_training_lacked_is_refused(server, name):
    model = expect(fit(server, {"a": ["5%", "10%", "0"], "y": [5, 10, 0]}, name=name), 201)
    server.fit(X=[[0], [1]], y=[0, 1], columns=["a"], name=f"{name}-plain")

    assert "5% is 0.05" in model["warnings"][0]["message"]
    assert predictions(server, name, {"a": [0.2]}) == pytest.approx([20])
    for reference, cells in [(name, ["$5"]), (name, ["5%", "5"]), (f"{name}-plain", ["5%"])]:
        refusal(send(server, "/predict", {"a": cells}, "csv", model=reference), 422, "not_a_number")


@pytest.mark.parametrize("form", FORMATS)
def test_an_unused_column_of_lists_does_not_make_dots_group(server, form):
    table = {"x": ["1.201", "2.502"], "tags": ["1,2", "1,3"], "y": [1201, 2502]}

    reply = fit(server, table, form, exclude="tags")

    if form == "tsv":
        refusal(reply, 422, "not_a_number", "two ways")
    else:
        assert expect(reply, 201)["coefficients"] == pytest.approx([1000])


@pytest.mark.parametrize("form", ["csv", "records", "parquet"])
@pytest.mark.parametrize("before", [2, 30_000])
def test_dots_that_may_group_are_refused_wherever_they_come(server, form, before):
    whole = [str(100 + k % 800) for k in range(before)]
    y = [*map(int, whole), 1.2, 1.5]

    refusal(fit(server, {"x": [*whole, "1.200", "1.500"], "y": [*map(round, y)]}, form), 422)
    settled = expect(fit(server, {"x": [*whole, "1.200", "1.5"], "y": y}, form), 201)
    assert settled["coefficients"] == pytest.approx([1])


def test_missing_values_are_read_in_the_files_style(server):
    content = "x;y\n5,5;5,5\n9,999;9,999\n1.200;1200\n9.999;3\n9999;4\n"

    model = expect(server.send("/fit", content, target="y", missing_values="9.999"), 201)

    assert (model["rows"], model["coefficients"]) == (3, pytest.approx([1]))


def test_marks_below_the_first_few_lines_still_count(server, name):
    server.fit(X=[[0, 0], [1, 0], [0, 1]], y=[0, 1, 0], columns=["a", "b"], name=name)
    commas = "a;b\n" + "1;2\n" * 50 + "1,200;2\n3;2,5\n"
    doubtful = "a,b,y\n" + "".join(f"{k * 17},{k % 3}.5,{k}\n" for k in range(50)) + "1.020,1.5,3\n"

    reply = expect(server.send("/predict", commas, model=name), 200)

    assert reply["predictions"][-2:] == pytest.approx([1.2, 3])
    refusal(server.send("/fit", doubtful, target="y"), 422, "not_a_number", "thousands")
