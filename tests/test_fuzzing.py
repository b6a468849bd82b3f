"""Seeded fuzzing of every parser. FITLINE_FUZZ_ROUNDS makes a longer run."""

import gzip
import json
import os
import random

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def check(response, reply_type, sent):
    assert response.status_code < 500, sent
    kind = reply_type if response.is_success else replies.Problem
    if kind is not None:
        kind.model_validate_json(response.content)
    assert response.is_success or len(response.content) < 4096


TEXT = st.text('a"\\[]{},: é\n', max_size=6)
NUMBERS = st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    NUMBERS | st.none() | st.booleans() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
ARRAYS = st.lists(VALUES, max_size=20) | st.lists(
    st.lists(NUMBERS, min_size=1, max_size=2) | NUMBERS, max_size=30
)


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


@settings(max_examples=15 * ROUNDS)
@given(
    ARRAYS,
    ARRAYS,
    VALUES,
    st.sampled_from([None, 1]),
    st.integers(20, 200),
    st.none() | st.integers(),
)
def test_scanning_in_pieces_agrees_with_parsing_whole(X, y, other, indent, piece_bytes, damage):
    data = json.dumps({"X": X, "other": other, "y": y}, indent=indent, ensure_ascii=False).encode()
    data = data if damage is None else mutate(data, random.Random(damage))
    body = Workspace(Resources(Settings())).spool()
    body.write(data)
    try:
        expected = as_floats(orjson.loads(data))
        json.loads(data, object_pairs_hook=refuse_repeats)
    except ValueError:
        expected = None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_scan, "SMALL_BYTES", 0)
        patch.setattr(json_scan, "_PIECE_BYTES", piece_bytes)
        try:
            found = json_scan.parse(body, {"X": list, "y": list})
        except ServiceError:
            found = None

    for key, value in (found or {}).items():
        if isinstance(value, json_scan.Pieces):
            found[key] = [element for piece in value for element in piece]
    assert as_floats(found) == expected


@pytest.mark.parametrize("file", WRITERS)
def test_damaged_tables_never_cause_a_server_error(server, name, file):
    clean, kind, rng = WRITERS[file](make_frame(12)), media.of_file(file)[0], random.Random(file)
    server.send(
        "/fit", clean, kind, target="price", features=FEATURES, name=name
    ).raise_for_status()
    for _ in range(ROUNDS):
        data = mutate(clean, rng)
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
