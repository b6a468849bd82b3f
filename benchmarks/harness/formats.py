"""Tables written in each upload format, and predictions read from each reply format."""

import io
import os
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import csv, ipc, parquet

from fitline import media


def _matrix(table):
    return np.column_stack([column.to_numpy() for column in table.columns])


def _write_npy(path, table, copies):
    block = _matrix(table)
    shape = (copies * len(block), block.shape[1])
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([block.data] * copies)


def _write_delimited(path, table, copies, delimiter=",", compression=None):
    text = io.BytesIO()
    csv.write_csv(table, text, csv.WriteOptions(delimiter=delimiter, quoting_style="none"))
    header, rows = text.getvalue().split(b"\n", 1)
    with pa.output_stream(path, compression=compression) as file:
        file.writelines([header + b"\n", *[rows] * copies])


def _write_columnar(writer, path, table, copies):
    with writer(str(path), table.schema) as file:
        for _ in range(copies):
            file.write_table(table)


def _write_json(path, table, copies):
    rows = np.tile(_matrix(table), (copies, 1))
    body = {"X": rows[:, :-1].copy(), "y": rows[:, -1].copy()}
    path.write_bytes(dumps(body))


def _write_records(path, table, copies):
    path.write_bytes(dumps({"records": table.to_pylist() * copies}))


def _write_ndjson(path, table, copies):
    path.write_bytes(b"".join(dumps(row) + b"\n" for row in table.to_pylist()) * copies)


def _write_xlsx(path, table, copies):
    pa.concat_tables([table] * copies).to_pandas().to_excel(path, index=False)


# Name: (file suffix, writer). The suffix gives the media type and the compression.
_WRITERS = {
    "JSON": ("json", _write_json),
    "JSON records": ("json", _write_records),
    "NDJSON": ("ndjson", _write_ndjson),
    "npy": ("npy", _write_npy),
    "CSV": ("csv", _write_delimited),
    "TSV": ("tsv", partial(_write_delimited, delimiter="\t")),
    "gzip CSV": ("csv.gz", partial(_write_delimited, compression="gzip")),
    "zstd CSV": ("csv.zst", partial(_write_delimited, compression="zstd")),
    "Parquet": ("parquet", partial(_write_columnar, parquet.ParquetWriter)),
    "Arrow": ("arrow", partial(_write_columnar, ipc.new_file)),
    "Arrow stream": ("arrows", partial(_write_columnar, ipc.new_stream)),
    "xlsx": ("xlsx", _write_xlsx),
}


def dumps(document):
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def write(folder: Path, form, table, copies=1):
    """Write `copies` of the rows, which leaves their least-squares answer as it is."""
    suffix, writer = _WRITERS[form]
    path = folder / f"rows.{suffix}"
    writer(path, table, copies)
    with path.open("rb") as file:  # Or the disk would still be busy with it during the timing.
        os.fsync(file.fileno())
    return path


def headers_for(path):
    media_type, compression = media.of_file(path.name)
    return {"Content-Type": media_type} | ({"Content-Encoding": compression} if compression else {})


def target_query(form):
    """JSON and npy carry the target by position."""
    return {} if form in ("JSON", "npy") else {"target": "y"}


def read_predictions(form, reply):
    if form == "npy":
        return np.load(io.BytesIO(reply))
    reader = {"CSV": csv.read_csv, "Parquet": parquet.read_table}[form]
    return reader(pa.BufferReader(reply))["prediction"].to_numpy()
