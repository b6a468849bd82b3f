"""Seeded fuzzing of every parser. FITLINE_FUZZ_ROUNDS makes a longer run."""

import gzip
import io
import json
import math
import os
import random
import struct
from collections import Counter
from copy import copy
from zipfile import ZipFile

import numpy as np
import orjson
import pytest

from fitline import media, replies
from service.runtime.budgets import Resources
from service.runtime.errors import ServiceError
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.tables.formats import json_scan
from tests.api.test_formats import FEATURES, WRITERS, make_frame
from tests.oracles import npy

ROUNDS = int(os.environ.get("FITLINE_FUZZ_ROUNDS", 40))
TOKENS = [
    *(bytes([byte]) for byte in b'",;\t\r\n []{}:-.e0\\\0\xff'),
    *(
        b"null",
        b"true",
        b"1e999",
        b"1e300",
        b"9" * 30,
        b"\\ud800",
        b"NaN",
        b"[[",
        b'""',
        b"\xff" * 8,
    ),
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 6])):
        at, token = rng.randrange(len(data) + 1), rng.choice(TOKENS)
        source = rng.randrange(len(data) + 1)
        length, new = rng.choice(
            [
                (0, token),
                (len(token), token),
                (1, rng.randbytes(1)),
                (rng.randrange(9), b""),
                (0, data[source : source + 30]),
            ]
        )
        data[at : at + length] = new
    return bytes(data)


def mutate_inside(archive, rng):
    """A zip file's checksums stop other damage before it reaches the parser of its parts."""
    with ZipFile(io.BytesIO(archive)) as old, ZipFile(stream := io.BytesIO(), "w") as new:
        damaged = rng.choice([name for name in old.namelist() if name.startswith("xl/")])
        for name in old.namelist():
            hit = name == damaged or ("sheet1" in name and rng.random() < 0.5)
            new.writestr(name, mutate(old.read(name), rng) if hit else old.read(name))
    return stream.getvalue()


def check(response, reply_type, sent):
    assert response.status_code < 500, sent
    kind = reply_type if response.is_success else replies.Problem
    if kind is not None:
        kind.model_validate_json(response.content)
    assert response.is_success or len(response.content) < 4096


def random_number(rng):
    bits = struct.unpack("d", rng.randbytes(8))[0]
    huge = [rng.randrange(-(10**20), 10**20), bits if math.isfinite(bits) else -0.0, 9e22]
    return rng.choice(huge if rng.random() < 0.05 else [rng.randrange(-9, 99), rng.gauss(0, 1)])


def random_value(rng, depth=3):
    def text():
        return "".join(rng.choices('a"\\[]{},: é\n', k=rng.randrange(7)))

    if depth and rng.random() < 0.4:
        inner = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
        return inner if rng.random() < 0.5 else {text(): value for value in inner}
    return rng.choice([random_number(rng), None, True, False, text(), text()])


def random_array(rng):
    """Of anything; or of numbers and nulls, flat or in rows, where one element may be odd."""
    length, width, gaps = rng.randrange(30), rng.randrange(4), rng.choice([0, 0.1])
    if rng.random() < 0.3:
        return [random_value(rng) for _ in range(length)]

    def element(width):
        cells = [None if rng.random() < gaps else random_number(rng) for _ in range(width or 1)]
        return cells if width else cells[0]

    array = [element(width) for _ in range(length)]
    if array and rng.random() < 0.4:
        array[rng.randrange(length)] = rng.choice([element(rng.randrange(4)), random_value(rng)])
    return array


def refuse_repeats(members):
    if len({(key, repr(value)) for key, value in members}) > len(dict(members)):
        raise ValueError("A key has two values.")
    return dict(members)


def as_floats(value):
    if isinstance(value, list | np.ndarray):
        return [as_floats(each) for each in value]
    if isinstance(value, dict):
        return {key: as_floats(each) for key, each in value.items()}
    if type(value) in (int, np.float64):
        return None if value != value else float(value)  # Among numbers, null is read as NaN.
    return value


def test_scanning_in_pieces_agrees_with_parsing_whole(monkeypatch):
    monkeypatch.setattr(json_scan, "SMALL_BYTES", 0)
    rng, resources, reached = random.Random(0), Resources(Settings()), Counter()
    for _ in range(cases := 40 * ROUNDS):
        document = {"X": random_array(rng), "other": random_value(rng), "y": random_array(rng)}
        data = json.dumps(document, indent=rng.choice([None, 1]), ensure_ascii=False).encode()
        data = mutate(data, rng) if rng.random() < 0.5 else data
        body = Workspace(resources).spool()
        body.write(data)
        try:
            expected = as_floats(orjson.loads(data))
            json.loads(data, object_pairs_hook=refuse_repeats)
        except ValueError:
            expected = None

        monkeypatch.setattr(json_scan, "_PIECE_BYTES", rng.randint(20, 200))
        try:
            found = json_scan.parse(body, {"X": copy, "y": copy})
        except ServiceError:
            found = None
            reached["refused"] += 1

        for key, pieces in (found or {}).items():
            if isinstance(pieces, json_scan.Pieces):
                reached.update({getattr(piece, "ndim", "list") for piece in pieces[1:]})
                found[key] = [element for piece in pieces for element in piece]
        assert as_floats(found) == expected, data
    # Each way of parsing a piece, flat and in rows, is put to the test often.
    assert min(reached[way] for way in ("refused", "list", 1, 2)) > cases / 10, reached


@pytest.mark.parametrize("file", WRITERS)
def test_damaged_tables_never_cause_a_server_error(server, name, file):
    clean, kind, rng = WRITERS[file](make_frame(12)), media.of_file(file)[0], random.Random(file)
    server.send(
        "/fit", clean, kind, target="price", features=FEATURES, name=name
    ).raise_for_status()
    for damage in [mutate, *[mutate_inside] * file.endswith("xlsx")] * ROUNDS:
        data = damage(clean, rng)
        query = rng.choice([{}, {"features": FEATURES}, {"categorical": "rooms", "degree": 2}])
        check(server.send("/fit", data, kind, target="price", **query), replies.Model, data)
        accept = rng.choice([media.JSON, media.JSON, media.CSV, media.PARQUET])
        query = {"model": name, "invalid_rows": "return_null", "keep": ["town", "sold"]}
        response = server.send("/predict", data, kind, {"Accept": accept}, **query)
        check(response, replies.Predictions if accept == media.JSON else None, data)


def test_other_damaged_bodies_never_cause_a_server_error(server, name):
    rows = {"X": [[1, 2], [2, 1], [4, 4], [5, 3]], "y": [1, 2, 4, 3]}
    server.fit(**rows, name=name, degree=2, half_life=9)
    csr = {"shape": [2, 2], "indptr": [0, 1, 2], "indices": [0, 1], "data": [1, 2]}
    tensors = [
        {"name": f"x{j}", "shape": [1], "datatype": kind, "parameters": {"binary_data_size": 8}}
        for j, kind in enumerate(["FP64", "BYTES"])
    ]
    head = json.dumps({"inputs": tensors, "outputs": [{"name": "predictions"}]}).encode()
    matrix = {"name": "X", "shape": [2, 2], "datatype": "FP64", "data": [[1, 2], [3, 4]]}
    form = (
        b'--b\r\nContent-Disposition: form-data; name="target"\r\n\r\ny\r\n'
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n'
        b"Content-Type: text/csv\r\n\r\nx,y\n1,2\n2,3\n\r\n--b--\r\n"
    )
    as_json = {"Content-Type": media.JSON}
    targets = [
        ("/fit", npy(np.eye(3)), {"Content-Type": media.NPY}, replies.Model),
        (
            "/fit",
            orjson.dumps(rows | {"weights": [1, 2, 0, 1], "cv": 2, "ridge": 0.5}),
            as_json,
            replies.Model,
        ),
        ("/fit", orjson.dumps({"X_sparse": csr, "y": [1, 2]}), as_json, replies.Model),
        ("/fit", form, {"Content-Type": "multipart/form-data; boundary=b"}, replies.Model),
        (
            "/fit",
            gzip.compress(orjson.dumps(rows)),
            as_json | {"Content-Encoding": "gzip"},
            replies.Model,
        ),
        (
            f"/import?name={name}-copy",
            server.http.get(f"/models/{name}/export").content,
            as_json,
            replies.Model,
        ),
        ("/evaluate", orjson.dumps(rows | {"model": name}), as_json, replies.Evaluation),
        (
            "/predict/batch",
            orjson.dumps({"requests": [{"model": name, "X": [[1, 2]]}]}),
            as_json,
            replies.BatchPredictions,
        ),
        (f"/v2/models/{name}/infer", orjson.dumps({"inputs": [matrix]}), as_json, None),
        (
            f"/v2/models/{name}/infer",
            head + bytes(8) + b"\x04\0\0\x001.25",
            {"Inference-Header-Content-Length": str(len(head))},
            None,
        ),
    ]
    rng = random.Random(0)
    for path, clean, headers, reply_type in targets:
        server.http.post(path, content=clean, headers=headers).raise_for_status()
        for _ in range(3 * ROUNDS):
            data = mutate(clean, rng)
            check(server.http.post(path, content=data, headers=headers), reply_type, data)
