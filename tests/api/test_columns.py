"""Which columns and rows a fit uses, and which columns are categories."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fitline import media
from tests.oracles import codes, theta_of
from tests.servers import expect, refusal
from tests.tables import FORMATS, fit, parquet, predictions, send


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
    more = {"v": ["3.10", 3.1, 2.5, 2.5, "3.100"], "y": [10, 1, 5, 5, 7]}
    appended = send(server, f"/models/{name}/append", more, "records")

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
    "cells", [["1Fam", "2fmCon", "Duplex"], ["3G", "4G", "5G"], ["1st", "2nd", "3rd"]]
)
def test_codes_that_start_with_a_digit_are_levels(server, cells):
    model = expect(fit(server, {"v": cells * 3, "y": [0, 1, 2] * 3}), 201)

    assert model["terms"] == [f"v[{cell}]" for cell in cells[1:]]


def test_every_column_of_measurements_is_refused_at_once(server):
    table = {"a": [f"{k % 3} kg" for k in range(22)], "b": [f"{k % 11}cm" for k in range(22)]}

    refusal(fit(server, table | {"y": range(22)}), 422, "not_a_number", "'a'", "'b'")


def test_zero_padded_amounts_can_be_numbers(server):
    table = {"amount": ["0037", "0074", "1200"], "y": [37, 74, 1200]}

    assert expect(fit(server, table, numeric="amount"), 201)["coefficients"] == [1]


def test_an_append_does_not_merge_versions_that_a_fit_would_keep_apart(server, name):
    expect(fit(server, {"v": ["3.10", "3.9"], "y": [1, 2]}, categorical="v", name=name), 201)

    reply = send(server, f"/models/{name}/append", {"v": ["3.10", "3.1"], "y": [1, 5]}, "csv")

    refusal(reply, 422, None, "'3.1' and '3.10'")


@pytest.mark.parametrize("form", ["csv", "records", "parquet"])
@pytest.mark.parametrize(("first", "later"), [("3.1", "3.10"), ("3.10", "3.1")])
def test_an_append_does_not_merge_a_new_version_with_an_old_one(server, name, form, first, later):
    table, path = {"v": [first, "3.9"], "y": [1, 2]}, f"/models/{name}/append"
    expect(fit(server, table, form, categorical="v", name=name), 201)
    expect(send(server, path, {"v": [first, "4.20"], "y": [1, 3]}, form), 201)

    for text, twin in (later, first), ("4.2", "4.20"):
        reply = send(server, path, {"v": [text], "y": [100]}, form)
        refusal(reply, 422, "level_case", f"'{text}'", f"'{twin}'")


@pytest.mark.parametrize(("first", "later"), [("0.50", 0.5), (0.5, "0.50"), ("0.5", ".5")])
def test_a_code_that_comes_as_a_number_has_no_spelling(server, name, first, later):
    table = {"v": [first, 2], "y": [1, 2]}
    expect(fit(server, table, "records", categorical="v", name=name), 201)

    expect(send(server, f"/models/{name}/append", {"v": [later], "y": [5]}, "records"), 201)

    assert predictions(server, name, {"v": [first]}) == pytest.approx([3])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("options", [{}, {"missing": "impute"}])
def test_an_append_reads_na_among_capitals_as_a_fit_would(server, name, form, options):
    first = {"region": ["EU", "APAC", None], "y": [1, 2, 4]}
    later, path = {"region": ["NA", "EU"], "y": [7, 1]}, f"/models/{name}/append"
    expect(fit(server, first, "records", name=name, **options), 201)

    reply = send(server, path, later, form)

    if form in ("csv", "tsv", "xlsx"):
        refusal(reply, 422, "ambiguous_gap", "not_missing=NA", "missing_values=NA")
        as_gap = expect(send(server, path, later, form, missing_values="NA"), 201)
        assert "region[NA]" not in as_gap["terms"]
        reply = send(server, path, later, form, not_missing="NA")
    assert "region[NA]" in expect(reply, 201)["terms"]
    assert predictions(server, name, {"region": ["NA"]}, "csv") == pytest.approx([7])


def test_appended_na_among_words_is_a_gap_or_a_question(server, name):
    later, path = {"g": ["NA", "Asia"], "y": [7, 1]}, f"/models/{name}/append"

    expect(fit(server, {"g": ["EU", "Asia"], "y": [1, 2]}, name=name), 201)
    assert expect(send(server, path, later, "records"), 201)["rows_dropped"] == 1
    expect(fit(server, {"g": ["EU", "US"], "y": [1, 2]}, name=name), 201)
    refusal(send(server, path, later, "records"), 422, "ambiguous_gap")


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
    assert "as empty" in model["warnings"][0]["message"]


@pytest.mark.parametrize("form", ["arrow", "parquet", "records"])
def test_a_number_column_that_only_starts_with_gaps_is_used(server, form):
    table = {"v": [None, 1.5, 2.5, 0.5, 4], "x": [1, 2, 4, 3, 1], "y": [3, 5, 9, 1, 2]}

    model = expect(send(server, "/fit", table, form, target="y"), 201)

    assert (model["features"], model["rows"]) == (["v", "x"], 4)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("codes", [("0,50", "0,75"), ("1", "1,000"), ("500", "2,500")])
@pytest.mark.parametrize("use", ["categorical", "absorb", "group_by"])
def test_codes_with_commas_mean_the_same_in_every_request(server, name, form, codes, use):
    rows = {"c": [*codes] * 2, "x": [0, 0, 1, 1]}
    expect(fit(server, rows | {"y": [10, 20, 11, 21]}, form, name=name, **{use: "c"}), 201)

    for later in form, "records":
        expect(send(server, f"/models/{name}/append", rows | {"y": [40, 50, 41, 51]}, later), 201)

    for later in form, "records":
        assert predictions(server, name, rows, later) == pytest.approx([30, 40, 31, 41])


def test_codes_with_decimal_commas_stay_so_after_a_semicolon_file(server, name):
    text = b"c;x;y\n1,125;0,5;1\n2,5;0,5;2\n1,125;1,5;3\n"
    expect(server.send("/fit", text, media.CSV, target="y", categorical="c", name=name), 201)

    found = predictions(server, name, {"c": ["1,125", 1.125, "2,5", "2.5"], "x": [0.5] * 4})

    assert found == pytest.approx([1, 1, 2, 2])


def coded_csv(codes, separator, x):
    """y is 10 for the first code, 20 for the second, and so on."""
    rows = [(f'"{code}"', x, 10 * k) for k, code in enumerate(codes, 1)]
    rows += [(code, 3, y) for code, _, y in rows]
    return "\n".join(separator.join(map(str, row)) for row in ["cxy", *rows]).encode()


STYLES = [(",", "1"), (",", "1.5"), (";", "1"), (";", "1,5")]


@pytest.mark.parametrize("use", ["categorical", "group_by"])
@pytest.mark.parametrize("first", STYLES)
@pytest.mark.parametrize("codes", [("1,125", "1,250"), ("3,1", "3,10"), ("0,25", "1,125")])
def test_a_code_is_read_as_in_training_whatever_marks_other_columns_show(
    server, name, use, first, codes
):
    options = {"target": "y", "name": name, use: "c"}
    expect(server.send("/fit", coded_csv(codes, *first), media.CSV, **options), 201)

    for later in STYLES:
        reply = server.send("/predict", coded_csv(codes, *later), media.CSV, model=name)
        assert expect(reply, 200)["predictions"] == pytest.approx([10, 20, 10, 20])
    if use == "group_by":
        found = server.http.get(f"/models/{name}/coefficients", params={"group": codes[1]})
        assert expect(found, 200)["rows"][0]["estimate"] == pytest.approx(20)


@pytest.mark.parametrize("use", ["categorical", "group_by"])
@pytest.mark.parametrize("x", ["1,5", "1"])
def test_among_semicolons_a_codes_dots_may_mark_thousands(server, name, use, x):
    text, options = coded_csv(["1", "1.000", "2.500"], ";", x), {"name": name, use: "c"}
    expect(server.send("/fit", text, media.CSV, target="y", **options), 201)

    found = predictions(server, name, {"c": ["1", "1.000", 1000, 2500], "x": [3] * 4})

    assert found == pytest.approx([10, 20, 20, 30])


def test_a_model_that_remembers_no_marks_follows_the_requests(server, name):
    text = coded_csv(["1,125", "1,250"], ";", "1")
    model = expect(server.send("/fit", text, media.CSV, target="y", categorical="c"), 201)
    export = server.http.get(f"/models/{model['model']}/export").json()
    del export["parameters"]["spec"]["formula"]["reading"]["code_marks"]
    expect(server.http.post("/import", json=export | {"format": 2}, params={"name": name}), 201)

    reply = expect(server.send("/predict", text, media.CSV, model=name), 200)

    assert reply["predictions"] == pytest.approx([10, 20, 10, 20])


@pytest.mark.parametrize("use", ["categorical", "group_by", "absorb"])
@pytest.mark.parametrize(
    ("style", "first", "later"),
    [
        ((",", "1.5"), ["3,1", "4"], ["3,10"]),
        ((",", "1"), ["1.250", "1250"], ["7"]),
        ((",", "1"), ["1", "1.000"], ["7"]),
        ((";", "1,5"), ["1,250", "1.250"], ["7"]),
        ((";", "1,5"), ["1", "2"], ["1.000"]),
        ((";", "1,5"), ["1", "2"], ["0,5"]),
        ((";", "1,5"), ["1", "2"], ["1,125"]),
    ],
)
def test_codes_that_differ_stay_apart_through_an_append(server, name, use, style, first, later):
    options, path = {"target": "y", "name": name, use: "c"}, f"/models/{name}/append"
    expect(server.send("/fit", coded_csv(first, *style), media.CSV, **options), 201)

    expect(server.send(path, coded_csv(first + later, *style), media.CSV), 201)

    for code, expected in zip(first + later, [10, 20, 30], strict=True):
        reply = server.predict(model=name, records=[{"c": code, "x": 3}])
        assert reply["predictions"] == pytest.approx([expected])
