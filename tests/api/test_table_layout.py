"""Where a table's header, rows and fields begin and end, and how they pair up."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fitline import Client, InvalidRequestError, media
from tests.oracles import theta_of
from tests.servers import COMMAND, expect, refusal
from tests.tables import fit, predictions, workbook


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
    for colon in (r"\u003a", r"\u003A"):
        members = f'"model": "{name}", "records": [{records}{{"x0": 1, "t": "{colon}"'
        expect(post("/predict", members + "}]"), 200)
        refusal(post("/predict", members + ', "x0": 2}]'), 422, "conflicting_option")


def test_the_client_does_not_pair_a_reordered_target_by_position(server):
    frame = pd.DataFrame({"x": [1.0, 2, 4]}, index=[5, 6, 7])

    with Client(server.url) as client:
        with pytest.raises(InvalidRequestError, match="another order"):
            client.fit(frame, (2 * frame.x.rename("y"))[::-1])
        for y in (2 * frame.x.rename("y"), pd.Series([2, 4, 8])):
            assert client.fit(frame, y).coefficients == [2]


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


def test_a_very_wide_csv_stays_within_the_memory_budget(launch):
    table = np.random.default_rng(0).integers(-99, 99, (5, 100_001))
    names = [*(f"c{j}" for j in range(100_000)), "y"]
    content = "\n".join(",".join(map(str, row)) for row in [names, *(table / 8).tolist()])
    server = launch(command=COMMAND, memory_bytes="512MiB")

    expect(server.send("/fit", content, target="y", name="wide"), 201)
    reply = expect(server.send("/predict", content, model="wide"), 200)

    assert reply["predictions"] == pytest.approx(table[:, -1] / 8)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 512 * 1024


def test_a_field_over_the_limit_is_too_large(server):
    for lead in (0, 20_000):
        content = "x,y\n" + "1,2\n" * lead + "1," + "9" * (9 << 20) + "\n2,3\n"

        refusal(server.send("/fit", content, target="y"), 413, "value_too_long")


def test_a_header_below_many_settings_that_name_the_target(server):
    content = "target,y\n" + "rate,1.5\n" * 20 + "a,b,y\n1,0,2\n2,1,4\n4,1,8\n"

    assert expect(server.send("/fit", content, target="y"), 201)["features"] == ["a", "b"]


@pytest.mark.parametrize("cut", [0, 1, 9])
def test_deflated_rows_must_be_whole(server, cut):
    data = zlib.compress(b"x,y\n" + b"".join(b"%d,%d\n" % (k, k % 7) for k in range(99)))
    headers = {"Content-Encoding": "deflate"}

    reply = server.send("/fit", data[: len(data) - cut], "text/csv", headers, target="y")

    assert reply.json().get("code") == ("malformed_compression" if cut else None)
