"""The same table in every format, in and out."""

import csv
import gzip
import io
import json
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

from fitline import media
from tests.oracles import assert_near, theta_of
from tests.servers import expect, refusal


def make_frame(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.normal(50, 10, rows).round(6),
            "rooms": rng.integers(1, 6, rows),
            "town": rng.choice(["Zürich", "Ayr", 'Le "Mans", FR'], rows),
            "garden": rng.random(rows) < 0.5,
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "price": rng.normal(100, 20, rows).round(3),
        }
    )
    frame.loc[[3, rows - 2], "size"] = np.nan
    frame.loc[7, "town"] = None
    return frame


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def ipc(frame, open_writer, **options):
    table, stream = pa.Table.from_pandas(frame), io.BytesIO()
    with open_writer(stream, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 20_000)
    return stream.getvalue()


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


WRITERS = {
    "a.csv": lambda f: f.to_csv(index=False).encode(),
    "indexed.csv": lambda f: f.to_csv().encode(),
    "quoted.csv": lambda f: f.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(),
    "european.csv": lambda f: f.to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    ).encode(),
    "a.tsv": lambda f: f.to_csv(index=False, sep="\t").encode(),
    "a.ndjson": lambda f: f.to_json(orient="records", lines=True, date_format="iso").encode(),
    "records.json": lambda f: json.dumps({"records": records(f)}, indent=1).encode(),
    "rows.json": lambda f: json.dumps(
        {"X": [[*r.values()] for r in records(f)], "columns": [*f]}
    ).encode(),
    "a.parquet": lambda f: written(lambda s: f.to_parquet(s, row_group_size=9000)),
    "categories.parquet": lambda f: written(f.astype({"town": "category"}).to_parquet),
    "polars.parquet": lambda f: written(pl.from_pandas(f).write_parquet),
    "a.arrows": lambda f: ipc(f, pa.ipc.new_stream),
    "zstd.arrows": lambda f: ipc(
        f.astype({"town": "category"}), pa.ipc.new_stream, compression="zstd"
    ),
    "lz4.arrow": lambda f: ipc(f, pa.ipc.new_file, compression="lz4"),
    "polars.arrow": lambda f: written(pl.from_pandas(f).write_ipc),
    "polars-categories.arrows": lambda f: written(
        pl.from_pandas(f).cast({"town": pl.Categorical}).write_ipc_stream
    ),
    "a.xlsx": lambda f: written(lambda s: f.to_excel(s, index=False, startrow=2, startcol=1)),
}
FEATURES = ["size", "rooms", "town", "garden", "sold"]


@cache
def oracle(rows):
    frame = make_frame(rows)
    frame = frame.assign(
        sold=(frame.sold - pd.Timestamp(0)).dt.days, garden=frame.garden.astype(int)
    )
    fit = smf.ols("price ~ size + rooms + town + garden + sold", frame).fit(method="qr")
    return fit.params.iloc[[0, 3, 4, 1, 2, 5, 6]].to_numpy(), fit.predict(frame).to_numpy()


@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize("file", WRITERS)
def test_every_format_gives_the_same_model_and_predictions(server, name, file, rows):
    frame = make_frame(min(rows, 3000) if file.endswith("xlsx") else rows)
    content, media_type = WRITERS[file](frame), media.of_file(file)[0]
    theta, predictions = oracle(len(frame))

    model = expect(
        server.send("/fit", content, media_type, target="price", features=FEATURES, name=name), 201
    )
    reply = expect(
        server.send("/predict", content, media_type, model=name, invalid_rows="return_null"), 200
    )

    assert model["terms"] == [
        "size",
        "rooms",
        'town[Le "Mans", FR]',
        "town[Zürich]",
        "garden",
        "sold",
    ]
    assert (model["rows"], model["rows_dropped"]) == (len(frame) - 3, 3)
    np.testing.assert_allclose(theta_of(model), theta, rtol=1e-8)
    np.testing.assert_allclose(np.array(reply["predictions"], float), predictions, rtol=1e-9)


@pytest.mark.parametrize("file", WRITERS)
def test_a_truncated_file_is_refused(server, file):
    content = WRITERS[file](make_frame(40))[:-17]

    response = server.send("/fit", content, media.of_file(file)[0], target="price")

    assert refusal(response, response.status_code)["code"].startswith(("malformed", "ragged"))


@pytest.mark.parametrize("file", ["a.csv", "records.json", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("wrapping", ["gzip", "zstd", "form", "form.gz"])
def test_compression_and_forms(server, file, wrapping):
    frame, options = make_frame(40), {"target": "price", "features": FEATURES}
    content = WRITERS[file](frame)
    if "gz" in wrapping:
        content = gzip.compress(content[:100]) + gzip.compress(content[100:])
    elif wrapping == "zstd":
        content = pa.compress(content, "zstd", asbytes=True)

    if wrapping.startswith("form"):
        files = {"file": (file + wrapping[4:], content, "application/octet-stream")}
        response = server.http.post("/fit", files=files, data=options)
    else:
        headers = {"Content-Encoding": wrapping}
        response = server.send("/fit", content, media.of_file(file)[0], headers, **options)
        cut = server.send("/fit", content[:-9], media.of_file(file)[0], headers, **options)
        refusal(cut, 400, "malformed_compression")

    assert_near(theta_of(expect(response, 201)), oracle(len(frame))[0], 1e-9)


READERS = {
    media.CSV: pd.read_csv,
    media.PARQUET: pd.read_parquet,
    media.ARROW_STREAM: lambda stream: pa.ipc.open_stream(stream).read_pandas(),
    media.ARROW_FILE: lambda stream: pa.ipc.open_file(stream).read_pandas(),
}


@pytest.mark.parametrize("accept", READERS)
def test_replies_in_every_table_format(server, name, accept):
    frame = make_frame(30_000)
    content = WRITERS["a.csv"](frame)
    server.send("/fit", content, target="price", features=FEATURES, name=name)
    query = {
        "model": name,
        "invalid_rows": "return_null",
        "keep": ["TOWN", "rooms"],
        "interval": "confidence",
    }

    response = server.send(
        "/predict", content, headers={"Accept": f"text/html, {accept};q=0.9"}, **query
    )

    assert response.headers["fitline-warnings"] == "invalid_rows"
    reply = READERS[accept](io.BytesIO(response.content))
    assert list(reply) == ["town", "rooms", "prediction", "lower", "upper"]
    assert reply.rooms.astype(int).tolist() == frame.rooms.tolist()
    np.testing.assert_allclose(reply.prediction, oracle(len(frame))[1], rtol=1e-9)


@pytest.mark.parametrize("accept", [*READERS, media.JSON])
def test_a_polars_categorical_column_can_be_kept(server, name, accept):
    server.fit(X=[[1], [2]], y=[1, 2], columns=["x"], name=name)
    frame = pl.DataFrame({"x": [1, 2, 3], "id": ["b", "a", "b"]}).cast({"id": pl.Categorical})
    body, query = written(frame.write_ipc_stream), {"model": name, "keep": "id"}

    response = server.send("/predict", body, media.ARROW_STREAM, {"Accept": accept}, **query)

    assert response.status_code == 200, response.text
    is_json = accept == media.JSON
    kept = response.json()["kept"] if is_json else READERS[accept](io.BytesIO(response.content))
    assert list(kept["id"]) == ["b", "a", "b"]


@pytest.mark.parametrize(
    ("values", "status"),
    [
        (pa.array(["a", "b", "c" * 5000]), 201),
        (pa.array(["a", "b" * 5000, "c"]), 422),
        (pa.array([b"a", b"b"], pa.binary_view()), 201),
        (pa.array([["a"], ["b"]], pa.list_(pa.string_view())), 422),
    ],
)
def test_only_the_dictionary_values_in_use_must_be_usable(server, name, values, status):
    column = pa.DictionaryArray.from_arrays([0, 1, 0, 1], values)
    table, stream = pa.table({"c": column, "x": [1, 2, 4, 3], "y": [1, 5, 2, 7]}), io.BytesIO()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    send = partial(server.send, content=stream.getvalue(), media_type=media.ARROW_STREAM)

    expect(send("/fit", target="y"), status)
    expect(send("/fit", target="y", features="x", name=name), 201)
    assert len(expect(send("/predict", model=name, keep="c"), 200)["kept"]["c"]) == 4


def test_text_in_a_csv_reply_cannot_become_a_formula(server, name):
    server.fit(X=[[1], [2]], y=[1, 2], columns=["x"], name=name)
    texts = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "  =1", "＝1", "-5.5", "a=b", 'x","=1']
    body = {"model": name, "records": [{"x": -1, "=id": text} for text in texts], "keep": ["=id"]}

    response = server.http.post("/predict", json=body, headers={"Accept": media.CSV})

    header, *rows = csv.reader(io.StringIO(response.text))
    assert header == ["'=id", "prediction"]
    assert rows == [["'" * (index < 7) + text, "-1"] for index, text in enumerate(texts)]


def test_a_small_parquet_file_cannot_inflate_past_the_cell_limit(launch):
    table = pa.table({"x": np.zeros(600_000), "y": np.zeros(600_000)})
    content = written(lambda stream: pq.write_table(table, stream))

    response = launch(max_cells=1_000_000).send("/fit", content, media.PARQUET, target="y")

    refusal(response, 413, "too_many_cells")


def test_a_compressed_record_batch_is_measured_before_it_is_inflated(launch):
    table, stream = pa.table({"x": np.zeros(10_000_000), "y": np.zeros(10_000_000)}), io.BytesIO()
    with pa.ipc.new_file(
        stream, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_table(table)

    response = launch(memory_bytes="100MiB").send(
        "/fit", stream.getvalue(), media.ARROW_FILE, target="y"
    )

    refusal(response, 413, "memory_limit", "record batch")


def test_parquet_types_are_read_as_their_text_would_be(server):
    frame = pd.DataFrame(
        {"x": np.float32([1, 2, -999.9, 3, 5, 4]), "g": pd.Categorical([7, 9] * 3)}
    )
    frame = frame.assign(y=[2, 9, 0, 11, 10, 13])

    response = server.send(
        "/fit", written(frame.to_parquet), media.PARQUET, target="y", missing_values=-999.9
    )

    model = expect(response, 201)
    assert (model["terms"], theta_of(model).tolist()) == (["x", "g[9]"], [0, 2, 5])


def test_ndjson_whose_later_lines_differ_from_its_first(server):
    lines = [{"x": i % 7, "y": 2 * (i % 7)} for i in range(150_000)]
    lines += [
        {"y": 6, "x": 0.5, "late": 1},
        {"x": "2", "y": 4, "late": 0},
        {},
        {"x": 1, "y": 12, "late": 2},
    ]
    content = "\r\n".join(map(json.dumps, lines))

    model = expect(server.send("/fit", content, media.NDJSON, target="y", missing="drop"), 201)

    assert (model["rows_dropped"], theta_of(model).tolist()) == (150_001, [0, 2, 5])
    refusal(
        server.send("/fit", content + '\n{"x": 1', media.NDJSON, target="y"),
        400,
        None,
        "Row 150005",
    )


def test_kept_values_are_never_altered(server, name):
    server.fit(X=[[0], [1]], y=[0, 1], columns=["x"], name=name)
    ids = [2**60 + 1, *range(40_000), 0.5]
    body = {"model": name, "keep": ["id"]}

    response = server.http.post(
        "/predict",
        json=body | {"records": [{"x": 1, "id": i} for i in ids]},
        headers={"Accept": media.CSV},
    )

    assert [row[0] for row in csv.reader(io.StringIO(response.text))][1:] == list(map(str, ids))
    in_a_matrix = body | {"X": [[1, ids[0]]], "columns": ["x", "id"]}
    refusal(server.http.post("/predict", json=in_a_matrix), 422, "inexact_value")


def test_workbooks_with_several_sheets_or_a_far_cell(server):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    for title, slope in [("north", 2), ("south", 3)]:
        sheet = book.create_sheet(title)
        for row in [["x", "y"], [1, slope], [2, "#DIV/0!"], [3, 3 * slope]]:
            sheet.append(row)

    def fit(**query):
        return server.send("/fit", written(book.save), media.XLSX, target="y", **query)

    refusal(fit(), 422, "ambiguous_sheet", "'north', 'south'")
    refusal(fit(sheet="east"), 422, "unknown_sheet", "north")
    assert expect(fit(sheet="south"), 201)["coefficients"] == [3]
    del book["south"]
    assert expect(fit(), 201)["coefficients"] == [2]
    book["north"].append(["Total", 8])
    refusal(fit(), 422, None, "Total")
    book["north"]["XFD1048576"] = 1
    refusal(fit(), 413, "too_many_cells")


def test_rows_that_spill_to_disk_give_the_same_model(launch):
    frame = make_frame(300_000)
    content = WRITERS["a.parquet"](frame)

    response = launch(memory_bytes="110MiB", threads=2).send(
        "/fit", content, media.PARQUET, target="price", features=FEATURES
    )

    np.testing.assert_allclose(theta_of(expect(response, 201)), oracle(len(frame))[0], rtol=1e-7)
