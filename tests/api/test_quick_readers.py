"""The shortcuts in reading NDJSON, xlsx and Parquet, which must decline or agree."""

import io
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitline import media
from service.runtime.errors import RowError
from service.runtime.settings import MIB
from service.tables.cells.numbers import NumberReader
from service.tables.cells.style import Style
from service.tables.formats.json_numbers import record_grid
from tests import tables
from tests.servers import expect, refusal

NAMES = ["a", "b}", "a longer name"]


def lines_of(rows, end="\n", **style):
    return "".join(json.dumps(dict(zip(NAMES, row, strict=True)), **style) + end for row in rows)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_records_of_numbers_are_read_as_python_reads_them(end, separators):
    rows = [[n, None if n % 7 == 0 else n / 7, -(10.0 ** (n - 30))] for n in range(40)]

    names, batch = record_grid(lines_of(rows, end, separators=separators).rstrip().encode())

    assert names == NAMES
    np.testing.assert_array_equal(batch.matrix, np.array(rows, float))


def test_a_few_wide_records_are_read_as_numbers():
    rows = np.arange(300).reshape(2, -1) / 8
    lines = (json.dumps({f"c{j}": value for j, value in enumerate(row)}) + "\n" for row in rows)

    np.testing.assert_array_equal(record_grid("".join(lines).encode())[1].matrix, rows)


def test_damaged_records_are_declined_or_read_as_python_reads_them():
    rng, read = np.random.default_rng(0), 0
    whole = lines_of(rng.integers(100, size=(33, 3)).tolist()).encode()
    for _ in range(3000):
        at = rng.choice([rng.integers(80), len(whole) - rng.integers(80)])
        inserted = bytes(rng.choice([*b'{}[]",: 0123456789.-eab'], rng.integers(3)).tolist())
        text = whole[:at] + inserted + whole[at + rng.integers(3) :]
        if (grid := record_grid(text)) is not None:
            records = [json.loads(line) for line in text.splitlines() if line.strip()]
            names, rows = grid[0], grid[1].matrix.tolist()
            assert [dict(zip(names, row, strict=True)) for row in rows] == records
            read += 1
    assert 100 < read < 1000


def test_keys_may_change_their_order_late_in_a_file(server):
    x = np.arange(90_000)
    lines = [f'{{"x":{n},"y":{2 * n + 1}}}' for n in x[:50_000]]
    lines[-1] = lines[-1].replace(":", ":" + " " * (MIB - len("\n".join(lines)) - 1), 1)
    lines += [f'{{"y":{2 * n + 1},"x":{n}}}' for n in x[50_000:]]

    model = expect(server.send("/fit", "\n".join(lines), media.NDJSON, target="y"), 201)

    assert (model["rows"], model["coefficients"]) == (len(x), pytest.approx([2]))


@pytest.mark.parametrize("form", [media.NDJSON, media.XLSX], ids=["NDJSON", "xlsx"])
def test_a_kept_column_of_integers_comes_back_as_integers(server, form):
    model = server.fit(records=[{"x": 1, "y": 2}, {"x": 2, "y": 4}], target="y")["model"]
    columns = {"id": [*range(40)], "x": [n / 2 if n else 0 for n in range(40)]}
    lines = "\n".join(map(json.dumps, pa.table(columns).to_pylist()))
    body = tables.workbook(columns) if form == media.XLSX else lines

    reply = server.send(
        "/predict", body, form, {"Accept": media.PARQUET}, model=model, keep=["id", "x"]
    )

    assert pq.read_table(io.BytesIO(reply.content), columns=["id", "x"]) == pa.table(columns)


def workbook(rows):
    empty, filled = io.BytesIO(), io.BytesIO()
    openpyxl.Workbook().save(empty)
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(filled, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, sheet if name.endswith("sheet1.xml") else old.read(name))
    return filled.getvalue()


ONE = "<c><v>1</v></c>"


@pytest.mark.parametrize(
    "far",
    [
        "<row/>" * 20_000 + "<row>" + "<c/>" * 1000 + ONE,
        '<row r="20001">' + '<c s="0"/>' * 1000 + ONE,
        "<row><c s='0'\nr = 'alm20001'><v>1</v></c>",
        "<row><c r" + " " * MIB + '="ALM20001"><v>1</v></c>',
        *(" " * (MIB // 4 - cut) + '<row><c r="ALM20001"><v>1</v></c>' for cut in range(54, 68, 2)),
    ],
    ids=range(11),
)
def test_a_far_cell_is_refused_however_its_place_is_written(server, far):
    body = workbook(f"<row>{ONE}</row>{far}</row>")

    refusal(server.send("/fit", body, media.XLSX), 413, "too_many_cells")


def test_cells_need_no_references(server):
    rows = "".join(f"<row><c><v>{x}</v></c><c><v>{3 * x}</v></c></row>" for x in range(4000))

    reply = server.send("/fit", workbook(rows), media.XLSX, columns=["x", "y"], target="y")

    assert expect(reply, 201)["coefficients"] == pytest.approx([3])


def test_parquet_too_large_to_hold_is_read_twice_and_not_copied_to_disk(launch):
    x, z, noise = np.random.default_rng(0).integers(16, size=(3, 1000))
    columns, body = {"x": x, "z": z, "y": x + noise}, io.BytesIO()
    pq.write_table(pa.table({k: np.tile(v, 2000) for k, v in columns.items()}), body)
    server = launch(memory_bytes="110MiB", max_spool_bytes="16MiB", threads=2)

    model = expect(server.send("/fit", body.getvalue(), media.PARQUET, target="y"), 201)

    expected = np.linalg.lstsq(np.column_stack([x, z, np.ones(1000)]), columns["y"])[0]
    assert model["coefficients"] == pytest.approx(expected[:2])


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
def test_a_long_column_of_flags_reads_as_a_short_one_does(kind):
    cells = {"TRUE": 1, "False": 0, " true ": 1, "NA": np.nan, "": np.nan, None: np.nan}
    read = NumberReader("flag", Style()).read
    texts, expected = [*cells] * 500, [*cells.values()] * 500

    np.testing.assert_array_equal(read(pa.array(texts, kind)), expected)
    np.testing.assert_array_equal(read(pa.array([*texts, "0.5"], kind)), [*expected, 0.5])
    with pytest.raises(RowError) as caught:
        read(pa.array([*texts, "maybe"], kind))
    assert (caught.value.code, caught.value.index) == ("not_a_number", 3000)


@pytest.mark.parametrize("colon", [":", " :", "\n:", "\t: "])
def test_a_repeated_key_is_found_among_the_colons_of_times(server, colon):
    records = [f'{{"t":"2024-01-31T09:{n % 60:02}:00","x":{n},"y":{n % 7}}}' for n in range(300)]

    def fit():
        return server.send(
            "/fit", '{"records":[' + ",".join(records) + "]}", media.JSON, target="y"
        )

    assert expect(fit(), 201)["rows"] == 300
    records[100] = records[100].replace("}", f',"x"{colon}-1}}')
    refusal(fit(), 422, "conflicting_option", "twice")
