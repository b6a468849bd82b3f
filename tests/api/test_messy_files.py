"""Files as people save them give the clean file's result, or an error that names the cause."""

import json
import unicodedata

import numpy as np
import pytest

from tests.oracles import codes, exact_fit, theta_of
from tests.servers import expect, refusal

HEADER = ["área", "rooms", "town", "price"]
ROWS = [
    ["50.5", "2", "Ayr", "1200.5"],
    ["71.25", "3", "Málaga", "2100"],
    ["64", "2", "Ayr", "1650.25"],
    ["90.75", "4", "Málaga", "2900"],
    ["82.5", "3", "Ayr", "2250"],
    ["45", "1", "Málaga", "1300.75"],
    ["120.5", "5", "Ayr", "3400"],
]
THETA = exact_fit(
    [[float(a), int(r), int(t != "Ayr")] for a, r, t, _ in ROWS], [float(r[3]) for r in ROWS]
)[0]


def text(header=HEADER, rows=ROWS, separator=",", end="\n", cell=str):
    return "".join(separator.join(map(cell, row)) + end for row in [header, *rows])


def changed(column, change, rows=None):
    return [
        [
            change(cell) if j == column and (rows is None or i in rows) else cell
            for j, cell in enumerate(row)
        ]
        for i, row in enumerate(ROWS)
    ]


def comma(cell):
    return cell.replace(".", ",")


CLEAN = text()
HEAD, BODY = CLEAN.split("\n", 1)
SAME = {
    "clean": CLEAN,
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "no final newline": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "pipes": text(separator="|"),
    "decimal commas": text(separator=";", cell=comma),
    "tabs and decimal commas": text(separator="\t", cell=comma),
    "quoted decimal commas": text(cell=lambda cell: f'"{comma(cell)}"'),
    "quoted": text(cell='"{}"'.format),
    "spaces": text(cell="  {} ".format),
    "no-break spaces": text(cell="{}\u00a0".format),
    "spaces before quotes": text(separator=", ", cell='"{}"'.format),
    "upper-case names": text([name.upper() for name in HEADER]),
    "reordered": text(HEADER[::-1], [row[::-1] for row in ROWS]),
    "extra column": text([*HEADER, "note"], [[*row, f'a {i}" pipe'] for i, row in enumerate(ROWS)]),
    "newlines in quotes": text(
        [*HEADER, "note"], [[*row, f'"a,\n""{i}"""'] for i, row in enumerate(ROWS)]
    ),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "separator rows": ",,,\n" + CLEAN.replace("\n", "\n,,,\n", 3) + ",,\n , , , \n",
    "trailing separators": text(end=",,\n"),
    "trailing separators on data": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "trailing separators on header": HEAD + ",\n" + BODY,
    "trailing separators on some rows": CLEAN.replace("\n", ",\n", 4),
    "a note that names the target": "Target,price\n" + CLEAN,
    "a cell that starts like a total": text(
        [*HEADER, "note"], [[*row, f"Total Recall {i}"] for i, row in enumerate(ROWS)]
    ),
    "title": "House prices, 2026\n\n" + CLEAN,
    "title is the target": "Price,,,\n,,,\n" + CLEAN,
    "export notes": "# Exported 2026-01-05\nSource:,price,register\nRows:;7\n" + CLEAN,
    "sep line": "sep=;\r\n" + text(separator=";", end="\r\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "both accent forms": CLEAN.replace("Málaga", unicodedata.normalize("NFD", "Málaga"), 1),
    "exponents and signs": text(rows=changed(0, lambda cell: f"{float(cell):+E}")),
}


@pytest.fixture(scope="module")
def clean_model(server):
    return expect(server.send("/fit", CLEAN, target="price"), 201)["model"]


@pytest.mark.parametrize("variant", SAME)
def test_gives_the_clean_result(server, clean_model, variant):
    model = expect(server.send("/fit", SAME[variant], target="price"), 201)
    reply = expect(server.send("/predict", SAME[variant], model=clean_model), 200)

    found = {
        term.lower(): value
        for term, value in zip(model["terms"], model["coefficients"], strict=True)
    }
    assert found == pytest.approx(
        {"área": THETA[1], "rooms": THETA[2], "town[málaga]": THETA[3]}, rel=1e-13
    )
    assert (model["rows"], model["rows_dropped"]) == (7, 0)
    expected = [THETA @ [1, float(a), int(r), t != "Ayr"] for a, r, t, _ in ROWS]
    np.testing.assert_allclose(reply["predictions"], expected, rtol=1e-13)


def grouped(cell):
    return f"{float(cell):,}"


TOTALS = ["524.5", "20", "Ayr", "14801.5"]
REFUSED = {
    "commas that nothing settles": ('x,price\n"1,200",1\n"2,350",2\n900,4\n', "thousands"),
    "thousands without quotes": (text(rows=changed(3, grouped)), "5 fields"),
    "dots that may be thousands": ("x;price\n1.200;1\n2.350;2\n900;4\n", "decimal"),
    "commas that may be thousands": ("x;price\n1,200;1\n2,350;2\n900;4\n", "decimal"),
    "units in every cell": (text(rows=changed(0, "{} m²".format)), "unit"),
    "units in one cell": (text(rows=changed(0, "{}m2".format, [4])), "Row 5, column 'área'"),
    "two currencies": ("x,price\n$1,1\n£2,2\n$3,4\n", "mixes the signs '$', '£'"),
    "some percentages": (text(rows=changed(1, "{}%".format, [0, 1])), "Row 3, column 'rooms'"),
    "units row": (text(rows=[["m²", "count", "", "EUR"], *ROWS]), "Row 1"),
    "stray word": (text(rows=changed(1, lambda _: "two", [2])), "Row 3, column 'rooms': 'two'"),
    "labelled totals": (text(rows=[*ROWS, ["74.9", "20", "Total", "14801.5"]]), "totals"),
    "unlabelled totals": (text(rows=[*ROWS, TOTALS]), "totals"),
    "totals over a gap": (text(rows=[*changed(2, lambda _: "", [1]), TOTALS]), "totals"),
    "totals on top": (text(rows=[TOTALS, *ROWS]), "totals"),
    "totals above a note": (
        text(rows=[*ROWS, ["1", "1", "Total", "1"], ["", "", "ONS", ""]]),
        "totals",
    ),
    "a shifted row with an empty end": (
        "x,price,note\n1,2,\n2,4,\n1,200,2400,\n3,6,ok\n",
        "Row 3: it has 4",
    ),
    "a short row among trailing separators": (
        "x,price,z,\n1,2,7,\n2,4,1,\n10,7,\n",
        "Row 3: it has 3",
    ),
    "thousands dots among tabs": ("x\tprice\n1\t340\n2\t680\n3\t1.020\n", "thousands"),
    "long units": (text(rows=changed(0, "{} sq ft".format)), "unit"),
    "a price per month": (text(rows=changed(0, "US${}/mo".format)), "unit"),
    "words first, then numbers": ("x,price\n" + "none,1\n" * 20_000 + "1,2\n2,3\n3,5\n", "'none'"),
    "one level first, then ids": (
        "x,price\n" + "guest,1\n" * 9000 + "".join(f"u{i},2\n" for i in range(30_000)),
        "nearly all values different",
    ),
    "a quote that swallows rows": (
        'n,x,price\n"big,2,4\nb,3,6\n5"pipe,5,9\nc,1,2\n',
        "never closed",
    ),
    "two letter cases": (text(rows=changed(2, str.upper, [2])), "'AYR' and 'Ayr'"),
    "duplicate names": (text(["área", "área ", "town", "price"]), "both named"),
    "too many fields": (text(rows=changed(3, "{},9".format, [3])), "Row 4: it has 5 fields"),
    "too few fields": (text(rows=[*ROWS[:2], ROWS[2][:3], *ROWS[3:]]), "Row 3: it has 3 fields"),
    "truncated in a row": (CLEAN[:-9], "truncated"),
    "truncated in quotes": (SAME["quoted"][:-4], "truncated"),
    "repeated header": (CLEAN + CLEAN, "Row 8"),
    "no header": ("1,2\n3,4\n5,7\n", "no header"),
    "only a header": (HEAD, "no row"),
    "blank": ("\n \n", "empty"),
    "cp1252": (CLEAN.encode("cp1252"), "encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "encoding"),
    "cp1252 far down": (b"x,town,price\n" + b"1,a,2\n2,b,3\n" * 20_000 + b"3,\xe9,4\n", "encoding"),
    "misspelt target": (CLEAN.replace("price", "prices"), "Did you mean 'prices'"),
}


@pytest.mark.parametrize("variant", REFUSED)
def test_is_refused_with_its_cause(server, variant):
    content, words = REFUSED[variant]

    response = server.send("/fit", content, target="price")

    refusal(
        response, 400 if "quote" in variant and "thousands" not in variant else 422, None, words
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (text(rows=changed(3, lambda c: f'"{grouped(c)}"')), {"thousands": ","}),
        (
            text(
                rows=changed(3, lambda c: grouped(c).replace(",", "_")),
                separator=";",
                cell=lambda c: comma(c).replace("_", "."),
            ),
            {"thousands": "."},
        ),
        (text(rows=changed(3, lambda c: grouped(c).replace(",", "\u202f"))), {"thousands": " "}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"media_type": "text/csv; charset=UTF-16"}),
        (text(separator=" "), {"separator": " "}),
        (
            CLEAN + "-999.0,1,Ayr,5\n1,1,unknown,5\n?,#REF!,NA,\n",
            {"missing_values": ["-999", "unknown"]},
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_the_option_that_an_error_asks_for_works(server, content, options):
    model = expect(server.send("/fit", content, target="price", **options), 201)

    np.testing.assert_allclose(theta_of(model), THETA, rtol=1e-13)


def test_a_column_that_changes_after_a_million_rows(server):
    start = "x,price\n" + "1,2\n3,5\n" * 500_000
    expected = exact_fit([[1], [3], [1000.5]], [2, 5, 7], [500_000, 500_000, 1])[0]

    model = expect(server.send("/fit", start + "1000.5,7\n", target="price"), 201)

    np.testing.assert_allclose(theta_of(model), expected, rtol=1e-11)
    refusal(
        server.send("/fit", start + "ten,7\n", target="price"), 422, "not_a_number", "Row 1000001,"
    )
    late = "x,late,price\n" + "1,,2\n" * 500_000 + "1,a,2\n2,b,3\n3,a,9\n"
    model = expect(server.send("/fit", late, target="price", missing="drop"), 201)
    assert model["terms"] == ["x", "late[b]"]


def test_quoted_newlines_survive_being_cut_into_pieces(server, name):
    notes = [f'{i}"\n1,2,"\r\n' * (i % 3) for i in range(300_000)]
    rows = (f'{i},5" pipe,"{note.replace(chr(34), 2 * chr(34))}"\n' for i, note in enumerate(notes))
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)

    reply = expect(
        server.send("/predict", "x,size,note\n" + "".join(rows), model=name, keep="note"), 200
    )

    assert reply["kept"]["note"] == notes
    assert reply["predictions"] == list(range(300_000))


def test_day_first_or_month_first(server, name):
    unclear = "day,y\n01/02/2024,1\n03/02/2024,3\n05/02/2024,5\n"

    def fit(content, **options):
        return server.send("/fit", content, target="y", features="day", name=name, **options)

    refusal(fit(unclear), 422, "ambiguous_dates", "%d/%m/%Y or %m/%d/%Y")
    refusal(fit(unclear + "31/02/2024,9\n", date_format="%d/%m/%Y"), 422, "not_a_date", "Row 4")
    assert expect(fit(unclear, date_format="%d/%m/%Y"), 201)["coefficients"] == [1]
    assert expect(fit(unclear + "13/02/2024,13\n"), 201)["coefficients"] == [1]
    days = ["02/03/2024", "2024-02-10", "2024-02-10T13:00:00+01:00"]
    reply = server.predict(model=name, records=[{"day": day} for day in days])
    assert reply["predictions"] == pytest.approx([31, 10, 10.5])
    milliseconds = {"model": name, "records": [{"day": 1_706_745_600_000}]}
    refusal(server.http.post("/predict", json=milliseconds), 422, "not_a_date")
    refusal(fit("day,y\n24-01-15,1\n24-01-20,2\n"), 422, "ambiguous_dates", "%y-%m-%d")


@pytest.mark.parametrize(
    "content",
    ["x\n1\n\n3\n\n", 'x\r\n1\r\n""\r\n3', "x,z\n1,a\n,\n3,b\n\n", 'x, "z"\n1,a\n,\n3,b\n'],
)
def test_an_empty_row_never_vanishes_silently_from_predictions(server, name, content):
    server.fit(X=[[0], [1]], y=[0, 2], columns=["x"], name=name)

    skipped = expect(server.send("/predict", content, model=name), 200)
    aligned = expect(server.send("/predict", content, model=name, invalid_rows="return_null"), 200)

    assert (skipped["predictions"], codes(skipped)) == ([2, 6], ["blank_rows"])
    assert aligned["predictions"] == [2, None, 6]


@pytest.mark.parametrize(
    ("content", "options", "theta"),
    [
        (
            "id,2019,2020\na,1,2\nb,2,4\nc,NA,2020\nd,3,6\n",
            {"target": 2020, "features": 2019},
            [0, 2],
        ),
        ("1,a,3\n2,b,7\n3,a,7\n4,b,11\n", {"target": "y", "columns": ["x", "g", "y"]}, [1, 2, 2]),
        ("x,y\n0,False\n2,True\n", {"target": "y"}, [0, 0.5]),
        ("x,y\n2WD,1\n4WD,3\n2WD,1\n4WD,3\n2WD,1\n", {"target": "y"}, [1, 2]),
        ('t,x,y\n"1,2",2.500,5.000\n"3,4",1.250,2.500\n', {"target": "y", "features": "x"}, [0, 2]),
        ("x,y\n1970-01,0\n1970-02,31\n", {"target": "y", "features": "x"}, [0, 1]),
        ("x,y\n15.01.70,14\n20.01.70,19\n", {"target": "y", "features": "x"}, [0, 1]),
    ],
    ids=[
        "years as names",
        "no header",
        "boolean target",
        "two codes",
        "lists",
        "months",
        "short years",
    ],
)
def test_unusual_but_clear_files(server, content, options, theta):
    assert theta_of(expect(server.send("/fit", content, **options), 201)).tolist() == theta


def test_csv_spectrum_parses_as_published(reference_data):
    from fitline.options import ReadOptions
    from service.runtime.budgets import Resources
    from service.runtime.settings import Settings
    from service.runtime.workspace import Workspace
    from service.tables.formats.csv_table import CsvTable

    folder = reference_data / "csv-spectrum"
    # That case's published JSON does not match its CSV.
    paths = [path for path in (folder / "csvs").iterdir() if path.stem != "location_coordinates"]
    assert len(paths) == 11
    for path in paths:
        body = (workspace := Workspace(Resources(Settings()))).spool()
        body.write(path.read_bytes())
        table = CsvTable(body, ReadOptions(), [], workspace)
        [batch] = (load() for load in table.loads((), range(table.width)))
        columns = [batch.column(index).to_pylist() for index in range(table.width)]
        found = [dict(zip(table.names, row, strict=True)) for row in zip(*columns, strict=True)]
        assert found == json.loads((folder / "json" / f"{path.stem}.json").read_text()), path.name
