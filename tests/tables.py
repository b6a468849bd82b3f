"""One table, as a dict of columns of Python values, written in every format."""

import csv
import io
import json
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from fitline import media
from fitline.cells import column_of
from tests.servers import expect


def _rows(table):
    return list(zip(*table.values(), strict=True))


def _records(table):
    return [dict(zip(table, row, strict=True)) for row in _rows(table)]


def _json(document):
    return json.dumps(document, default=date.isoformat).encode()


def _delimited(table, separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([table, *_rows(table)])
    return stream.getvalue().encode()


def _arrow(table, write):
    def column(values):
        try:
            return pa.array(values)
        except pa.ArrowException:
            return column_of(values)

    stream = io.BytesIO()
    write(pa.table({name: column(values) for name, values in table.items()}), stream)
    return stream.getvalue()


def _ipc(table, stream):
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table, 1700)


def workbook(table, edit=lambda book: None):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in [list(table), *_rows(table)]:
        book.active.append(row)
    edit(book)
    book.save(stream)
    return stream.getvalue()


TYPED = ["records", "rows", "ndjson", "arrow", "xlsx"]
FORMATS = {
    "csv": (media.CSV, lambda table: _delimited(table, ",")),
    "tsv": (media.TSV, lambda table: _delimited(table, "\t")),
    "records": (media.JSON, lambda table: _json({"records": _records(table)})),
    "rows": (media.JSON, lambda table: _json({"X": _rows(table), "columns": list(table)})),
    "ndjson": (media.NDJSON, lambda table: b"\n".join(map(_json, _records(table)))),
    "arrow": (media.ARROW_STREAM, lambda table: _arrow(table, _ipc)),
    "parquet": (media.PARQUET, lambda table: _arrow(table, pq.write_table)),
    "xlsx": (media.XLSX, workbook),
}


def send(server, path, table, form, **query):
    media_type, write = FORMATS[form]
    return server.send(path, write(table), media_type, **query)


def fit(server, table, form="csv", **options):
    return send(server, "/fit", table, form, target="y", **options)


def predictions(server, model, table, form="records", **options):
    return expect(send(server, "/predict", table, form, model=model, **options), 200)["predictions"]


def parquet(table, **options):
    stream = io.BytesIO()
    pq.write_table(table, stream, **options)
    return stream.getvalue()
