"""What cells and columns mean. Each rule stands beside the nearest input that it leaves alone."""

import io
import json
import re
import zlib
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitline import Client, InvalidRequestError, media
from tests.oracles import codes, theta_of
from tests.servers import expect, refusal
from tests.tables import FORMATS, send, workbook

TYPED = ["records", "rows", "ndjson", "arrow", "xlsx"]


def fit(server, table, form="csv", **options):
    return send(server, "/fit", table, form, target="y", **options)


def predictions(server, model, table, form="records", **options):
    return expect(send(server, "/predict", table, form, model=model, **options), 200)["predictions"]


def parquet(table, **options):
    stream = io.BytesIO()
    pq.write_table(table, stream, **options)
    return stream.getvalue()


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
    ("cells", "terms"),
    [
        (["3.1", "3.10"], ["v[3.10]"]),
        (["10", "1E1"], ["v[1E1]"]),
        (["1", "01", "1.0", "2.50"], ["v[2.5]"]),
    ],
)
def test_codes_that_are_equal_as_numbers(server, cells, terms):
    table = {"v": cells, "y": range(len(cells))}

    assert expect(fit(server, table, categorical="v"), 201)["terms"] == terms


def test_later_codes_match_by_text_and_then_by_number(server, name):
    table = {"v": ["3.1", "3.10", "2.50"], "y": [1, 10, 5]}
    expect(fit(server, table, categorical="v", name=name), 201)
    later = {"v": ["3.10", 3.1, "2.500", "2.500", "3.100"]}

    found = predictions(server, name, later, invalid_rows="return_null")
    appended = send(server, f"/models/{name}/append", later | {"y": [10, 1, 5, 5, 7]}, "records")

    assert found == [10, 1, 5, 5, None]
    assert expect(appended, 201)["terms"] == ["v[3.1]", "v[3.10]", "v[3.100]"]
    assert appended.json()["coefficients"] == pytest.approx([-4, 5, 2])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("before", [3, 70_000])
def test_na_among_capitals(server, name, form, before):
    before = min(before, 3000) if form == "xlsx" else before
    table = {"region": ["EU", "APAC"] * before + ["NA"], "y": [1, 2] * before + [7]}

    reply = fit(server, table, form, name=name)

    if form in ("csv", "tsv", "xlsx"):
        refusal(reply, 422, "ambiguous_gap", "not_missing=NA", "missing_values=NA")
        assert expect(fit(server, table, form, missing_values="NA"), 201)["rows_dropped"] == 1
        reply = fit(server, table, form, not_missing="NA", name=name)
    assert expect(reply, 201)["terms"] == ["region[EU]", "region[NA]"]
    assert predictions(server, name, {"region": ["NA"]}, "csv") == pytest.approx([7])


@pytest.mark.parametrize("form", ["csv", "records"])
def test_na_elsewhere_stays_a_gap(server, name, form):
    table = {"g": ["EU", "Asia", "NA", "EU"], "x": [1, 2, 3, "NA"], "y": [1, 2, 3, 4]}

    assert expect(fit(server, table, form, name=name), 201)["rows"] == 2
    assert expect(fit(server, table, form, not_missing="NA"), 201)["rows"] == 3
    row = {"g": ["NA"], "x": [1]}
    assert predictions(server, name, row, invalid_rows="return_null") == [None]


@pytest.mark.parametrize(("rows", "gaps", "status"), [(40, 37, 422), (40, 20, 201), (19, 16, 201)])
def test_a_fit_that_would_lose_most_rows(server, name, rows, gaps, status):
    table = {"x": range(rows), "z": [None] * gaps + [k * k for k in range(rows - gaps)]}
    table["y"] = [k % 7 for k in range(rows)]

    reply = fit(server, table)

    assert reply.status_code == status
    assert status == 201 or "37 in 'z'" in refusal(reply, 422, "too_many_gaps")["detail"]
    assert expect(fit(server, table, missing="drop", name=name), 201)["rows"] == rows - gaps
    expect(send(server, f"/models/{name}/append", table, "csv"), 201)


@pytest.mark.parametrize("form", ["csv", "rows", "parquet"])
def test_ids_are_known_by_their_names(server, form):
    ids, others = (
        ["customer_id", "storeId", "ID", "Order ID", "userID"],
        ["paid", "GRID", "id_size"],
    )
    table = {name: [1, 2, 3, 4] for name in ids + others} | {"pipe_id": [0.5, 1, 2, 3]}
    table["y"] = [1, 2, 4, 3]

    model = expect(fit(server, table, form), 201)

    assert model["features"] == [*others, "pipe_id"]
    assert all(name in model["warnings"][0]["message"] for name in ids)
    assert expect(fit(server, table, form, features="ID"), 201)["terms"] == ["ID"]
    assert "ID[2]" in expect(fit(server, table, form, categorical="ID"), 201)["terms"]


def test_a_named_pandas_index_is_not_a_feature(server):
    frame = pd.DataFrame({"row": [7, 3, 9, 4], "x": [1, 2, 3, 4], "y": [2, 4, 6, 8]})
    content = parquet(pa.Table.from_pandas(frame.set_index("row")))

    model = expect(server.send("/fit", content, media.PARQUET, target="y"), 201)

    assert (model["features"], codes(model)) == (["x"], ["columns_left_out"])
    chosen = server.send("/fit", content, media.PARQUET, target="y", features="row")
    assert expect(chosen, 201)["features"] == ["row"]


@pytest.mark.parametrize("repeats", [2, 20_000])
def test_codes_with_leading_zeros_are_a_category(server, name, repeats):
    table = {"zip": ["10001", "94110"] * repeats + ["02100"] * 2, "y": [1, 2] * repeats + [9] * 2}

    model = expect(fit(server, table, name=name), 201)

    assert (model["terms"], codes(model)) == (["zip[10001]", "zip[94110]"], ["columns_converted"])
    for form, cell in [("csv", "02100"), ("records", 2100), ("parquet", 2100.0)]:
        assert predictions(server, name, {"zip": [cell]}, form) == pytest.approx([9])


@pytest.mark.parametrize("cells", [["01", "07", "12"], ["0100", "250", "3000"], ["1999", "2020"]])
def test_months_and_years_stay_numbers(server, cells):
    table = {"v": cells * 3, "y": [int(cell) for cell in cells] * 3}

    assert theta_of(expect(fit(server, table), 201)).tolist() == [0, 1]


@pytest.mark.parametrize(
    "content",
    ["x,note\n1,a\n3,b\n,\n", "x\tnote\r\n1\ta\r\n3\tb\r\n\t\r\n\r\n", "x,note\n1,a\n3,b\n,"],
)
def test_a_last_row_of_separators_gets_its_null(server, name, content):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)

    reply = server.send("/predict", content, model=name, invalid_rows="return_null")

    assert expect(reply, 200)["predictions"] == [1, 3, None]


@pytest.mark.parametrize("rows", [2, 2000])
def test_a_key_given_twice_in_json(server, name, rows):
    def post(path, members, media_type=media.JSON, **query):
        return server.send(path, "{" + members + "}", media_type, **query)

    data = json.dumps({"X": [[k] for k in range(rows)], "y": [*range(rows)], "name": name})[1:-1]
    records = '{"x0": 1, "t": "12:30"},' * rows

    refusal(post("/fit", data + ', "ridge": 0, "ridge": 9'), 422, "conflicting_option", "ridge")
    refusal(post("/fit", data + ', "y": [0]'), 422, "conflicting_option")
    expect(post("/fit", data + ', "ridge": 0, "ridge": 0'), 201)
    expect(post("/predict", f'"model": "{name}", "records": [{records}{{"x0": 2}}]'), 200)
    for members in (f'"records": [{records}{{"x0": 1, "x0": 2}}]', '"X": [[1]], "X": [[2]]'):
        refusal(post("/predict", f'"model": "{name}", {members}'), 422, "conflicting_option")
    refusal(post("/predict", '"x0": 1, "x0": 2', media.NDJSON, model=name), 422)


def test_the_client_does_not_pair_a_reordered_target_by_position(server):
    frame = pd.DataFrame({"x": [1.0, 2, 4]}, index=[5, 6, 7])

    with Client(server.url) as client:
        with pytest.raises(InvalidRequestError, match="another order"):
            client.fit(frame, (2 * frame.x.rename("y"))[::-1])
        for y in (2 * frame.x.rename("y"), pd.Series([2, 4, 8])):
            assert client.fit(frame, y).coefficients == [2]


@pytest.mark.parametrize(
    "cells", [["1Fam", "2fmCon", "Duplex"], ["3G", "4G", "5G"], ["1st", "2nd", "3rd"]]
)
def test_codes_that_start_with_a_digit_are_levels(server, cells):
    model = expect(fit(server, {"v": cells * 3, "y": [0, 1, 2] * 3}), 201)

    assert model["terms"] == [f"v[{cell}]" for cell in cells[1:]]


def test_every_column_of_measurements_is_refused_at_once(server):
    table = {"a": [f"{k % 3} kg" for k in range(22)], "b": [f"{k % 11}cm" for k in range(22)]}

    refusal(fit(server, table | {"y": range(22)}), 422, "not_a_number", "'a'", "'b'")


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


def test_a_workbook_gives_its_visible_data(server):
    from openpyxl.styles import Font

    def edit(book):
        hidden = book.copy_worksheet(book.active)
        hidden.title, hidden.sheet_state, hidden["B3"] = "old", "hidden", 11
        book.active["AZ1048576"].font = Font(bold=True)

    content = workbook({"x": [1, 2], "y": [2, 4]}, edit)

    assert expect(server.send("/fit", content, media.XLSX, target="y"), 201)["coefficients"] == [2]
    named = server.send("/fit", content, media.XLSX, target="y", sheet="old")
    assert expect(named, 201)["coefficients"] == [9]


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_the_header_option(server, name, form):
    server.fit(X=[[0, 0], [1, 0], [0, 1]], y=[0, 1, 1], name=name)
    years, words = {2021: [1], 2022: [2]}, {"a": [1], "b": [2]}

    assert predictions(server, name, years, form, header=True) == [3]
    assert predictions(server, name, words, form, header=True) == [3]
    assert predictions(server, name, years, form) == [4043, 3]
    gappy = predictions(
        server, name, {"NA": [1], "": [2]}, form, header=False, invalid_rows="return_null"
    )
    assert gappy == [None, 3]


def test_a_space_separates_singly_as_pandas_writes_or_in_runs(server):
    for content in [
        "x z y\n1 0 2\n2  9\n3 1 6\n4 0 8\n",
        " x  z   y\n 1  0\t2 \n 3  1   6\n4 0 8\n",
    ]:
        model = expect(server.send("/fit", content, target="y", separator=" "), 201)

        assert (model["rows"], theta_of(model).tolist()) == (3, [0, 2, 0])


@pytest.mark.parametrize("form", FORMATS)
def test_an_unused_column_of_lists_does_not_make_dots_group(server, form):
    table = {"x": ["1.201", "2.502"], "tags": ["1,2", "1,3"], "y": [1201, 2502]}

    reply = fit(server, table, form, exclude="tags")

    assert reply.status_code == 422 or reply.json()["coefficients"] == pytest.approx([1000])


@pytest.mark.parametrize("form", ["csv", "records", "parquet"])
@pytest.mark.parametrize("before", [2, 30_000])
def test_dots_that_may_group_are_refused_wherever_they_come(server, form, before):
    whole = [str(100 + k % 800) for k in range(before)]
    y = [*map(int, whole), 1.2, 1.5]

    refusal(fit(server, {"x": [*whole, "1.200", "1.500"], "y": [*map(round, y)]}, form), 422)
    settled = expect(fit(server, {"x": [*whole, "1.200", "1.5"], "y": y}, form), 201)
    assert settled["coefficients"] == pytest.approx([1])


@pytest.mark.parametrize(
    "foot", ["# end\n", "\nSource: ONS", '____\n"A note,\nin two lines"\n1,"Revised"\n\n']
)
@pytest.mark.parametrize("rows", [3, 20_000])
def test_notes_below_a_table_are_passed_over(server, foot, rows):
    table = "g,x,y\n" + "".join(f"{'ab'[k % 2]},{k},{k}\n" for k in range(rows))

    assert expect(server.send("/fit", table + foot, target="y"), 201)["rows"] == rows
    for cut in ("a", "7\n", "a,7\n"):
        refusal(server.send("/fit", table + cut, target="y"), 422, "ragged_rows")


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_last_row_leaves_out_totals(server, form):
    table = {"g": ["a", "b", "a", "Total"], "y": [1, 2, 4, 7]}

    refusal(fit(server, table, form), 422, "totals_row", "last_row")
    assert expect(fit(server, table, form, last_row=3), 201)["rows"] == 3


def test_zero_padded_amounts_can_be_numbers(server):
    table = {"amount": ["0037", "0074", "1200"], "y": [37, 74, 1200]}

    assert expect(fit(server, table, numeric="amount"), 201)["coefficients"] == [1]


def test_missing_values_are_read_in_the_files_style(server):
    content = "x;y\n5,5;5,5\n9,999;9,999\n1.200;1200\n9.999;3\n9999;4\n"

    model = expect(server.send("/fit", content, target="y", missing_values="9.999"), 201)

    assert (model["rows"], model["coefficients"]) == (3, pytest.approx([1]))


def test_an_append_does_not_merge_versions_that_a_fit_would_keep_apart(server, name):
    expect(fit(server, {"v": ["3.10", "3.9"], "y": [1, 2]}, categorical="v", name=name), 201)

    reply = send(server, f"/models/{name}/append", {"v": ["3.10", "3.1"], "y": [1, 5]}, "csv")

    refusal(reply, 422, None, "'3.1' and '3.10'")


def test_a_very_wide_csv_stays_within_the_memory_budget(launch):
    table = np.random.default_rng(0).integers(-99, 99, (5, 100_001))
    names = [*(f"c{j}" for j in range(100_000)), "y"]
    content = "\n".join(",".join(map(str, row)) for row in [names, *(table / 8).tolist()])
    server = launch(memory_bytes="512MiB")

    expect(server.send("/fit", content, target="y", name="wide"), 201)
    reply = expect(server.send("/predict", content, model="wide"), 200)

    assert reply["predictions"] == pytest.approx(table[:, -1] / 8)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 512 * 1024


def test_a_field_over_the_limit_is_too_large(server):
    for lead in (0, 20_000):
        content = "x,y\n" + "1,2\n" * lead + "1," + "9" * (9 << 20) + "\n2,3\n"

        refusal(server.send("/fit", content, target="y"), 413, "value_too_long")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("cell", "options"),
    [(np.nan, {}), (np.nan, {"missing": "error"}), (-999.5, {"missing_values": -999.5})],
)
def test_a_number_column_of_nothing_but_gaps_is_left_out(server, form, cell, options):
    cell = None if cell != cell and form not in ("arrow", "parquet") else cell
    table = {"v": [cell] * 3, "x": [1, 2, 4], "y": [3, 5, 9]}

    model = expect(send(server, "/fit", table, form, target="y", **options), 201)

    assert (model["features"], model["rows"]) == (["x"], 3)
    assert "they are empty" in model["warnings"][0]["message"]


@pytest.mark.parametrize("form", ["arrow", "parquet", "records"])
def test_a_number_column_that_only_starts_with_gaps_is_used(server, form):
    table = {"v": [None, 1.5, 2.5, 0.5, 4], "x": [1, 2, 4, 3, 1], "y": [3, 5, 9, 1, 2]}

    model = expect(send(server, "/fit", table, form, target="y"), 201)

    assert (model["features"], model["rows"]) == (["v", "x"], 4)


def test_marks_below_the_first_few_lines_still_count(server, name):
    server.fit(X=[[0, 0], [1, 0], [0, 1]], y=[0, 1, 0], columns=["a", "b"], name=name)
    commas = "a;b\n" + "1;2\n" * 50 + "1,200;2\n3;2,5\n"
    doubtful = "a,b,y\n" + "".join(f"{k * 17},{k % 3}.5,{k}\n" for k in range(50)) + "1.020,1.5,3\n"

    reply = expect(server.send("/predict", commas, model=name), 200)

    assert reply["predictions"][-2:] == pytest.approx([1.2, 3])
    refusal(server.send("/fit", doubtful, target="y"), 422, "not_a_number", "thousands")


def test_a_header_below_many_settings_that_name_the_target(server):
    content = "target,y\n" + "rate,1.5\n" * 20 + "a,b,y\n1,0,2\n2,1,4\n4,1,8\n"

    assert expect(server.send("/fit", content, target="y"), 201)["features"] == ["a", "b"]


@pytest.mark.parametrize("cut", [0, 1, 9])
def test_deflated_rows_must_be_whole(server, cut):
    data = zlib.compress(b"x,y\n" + b"".join(b"%d,%d\n" % (k, k % 7) for k in range(99)))
    headers = {"Content-Encoding": "deflate"}

    reply = server.send("/fit", data[: len(data) - cut], "text/csv", headers, target="y")

    assert reply.json().get("code") == ("malformed_compression" if cut else None)
