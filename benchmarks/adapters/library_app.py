"""Any adapter's function behind HTTP, or as a script, starting from a Parquet or CSV file.

The server is the standard library's, which every environment has. It reads a body straight into
one buffer, so it suits single uploads, but not load.

    POST /[keep/]module.function?options=JSON    replies with the function's numbers as npy
    library_app module.function FILE JSON        keeps them and prints them

A function takes X and y, unless it has a `read` that makes its arguments from the bytes.
"""

import io
import json
import os
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np

from benchmarks.adapters import find
from benchmarks.adapters.keeping import keep


def read_frame(body):
    # The environment of polars-ds has neither.
    import pandas as pd
    import pyarrow as pa

    if body.startswith(b"PAR1"):
        return pd.read_parquet(pa.BufferReader(body))
    return pd.read_csv(io.BytesIO(body), engine="pyarrow")


def _read_arrays(body):
    frame = read_frame(body)
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()


def _call(name, body, options, keeping):
    function = find(name)
    numbers = function(*getattr(function, "read", _read_arrays)(body), **json.loads(options))
    if keeping:
        keep(name, numbers)
    return numbers


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def _reply(self, body):
        self.send_response_only(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self._reply(b"")

    def do_POST(self):
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"]))
        keeping, _, name = address.path.rpartition("/")
        [options] = parse_qs(address.query)["options"]
        np.save(reply := io.BytesIO(), _call(name, body, options, keeping))
        self._reply(reply.getbuffer())


if __name__ == "__main__":
    if sys.argv[1:]:
        name, file, options = sys.argv[1:]
        print(*np.ravel(_call(name, Path(file).read_bytes(), options, keeping=True)).tolist())
    else:
        TCPServer(("127.0.0.1", int(os.environ["PORT"])), _Handler).serve_forever()
