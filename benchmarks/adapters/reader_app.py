"""A yardstick: uvicorn receives a table, and Arrow reads it. The reply is its count of rows."""

import pyarrow as pa
from pyarrow import csv, json, parquet

from benchmarks.adapters.uvicorn_app import serve

_READERS = {
    b"csv": csv.read_csv,
    b"values": lambda file: csv.read_csv(file, parse_options=csv.ParseOptions(delimiter="\t")),
    b"ndjson": json.read_json,
    b"parquet": parquet.read_table,
}


def _rows(body, headers):
    compression = headers.get(b"content-encoding", b"").decode() or None
    read = next(read for end, read in _READERS.items() if headers[b"content-type"].endswith(end))
    return read(pa.input_stream(pa.py_buffer(body), compression)).num_rows


async def app(scope, receive, send):
    pieces, more = [], True
    while more:
        message = await receive()
        pieces.append(message.get("body", b""))
        more = message.get("more_body")
    body = b"".join(pieces)
    reply = b"%d" % (_rows(body, dict(scope["headers"])) if body else 0)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": reply})


if __name__ == "__main__":
    serve(app)
