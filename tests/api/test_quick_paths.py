"""The quick paths for tensors and long matrices only decline, or agree with the general one."""

import asyncio
import gzip
import io
import json
import socket
import time
from collections import Counter

import httpx
import numpy as np
import pytest

from fitline import media
from service import gateway
from service.app import in_process

_LENGTH = "inference-header-content-length"
_TYPES = {"FP64": "<f8", "FP32": "<f4", "FP16": "<f2", "INT32": "<i4", "UINT8": "u1", "BOOL": "?"}
_ODD_VALUES = [None, True, "2", "x]", [1], [], {}, {"data": [1]}, -9, 0, -1, 1e308, 2**70, 2**60]
_ODD_MEMBERS = [
    {"id": "7"},
    {"id": 7},
    {"id": '"data":[1]'},
    {"other": 1},
    {"outputs": [{"name": "predictions", "parameters": {"binary_data": True}}]},
    {"outputs": [{"name": "lower"}]},
    {"parameters": {"data": [1]}},
    {"parameters": {'x"data': [1]}},
    {"parameters": {"check_range": True}},
    {"parameters": {"interval": "prediction"}},
    {"parameters": {"binary_data_output": True, "priority": 1}},
]


def _models(rng):
    X = rng.uniform(1, 9, (60, 3))
    rows = {"X": X.tolist(), "y": np.exp(X @ [0.1, -0.2, 0.3]).tolist(), "columns": ["a", "b", "c"]}
    return {
        "plain": rows,
        "single": rows | {"X": X[:, :1].tolist(), "columns": ["a"]},
        "logs": rows | {"formula": "log(y) ~ log(a) + b * c"},
        "counts": rows | {"loss": "poisson"},
        "gaps": rows | {"missing_values": ["-9"], "missing": "impute"},
        "tied": rows | {"X": X[:, [0, 1, 1]].tolist()},
        "shares": rows | {"X": [[f"{a}%", b, c] for a, b, c in X.tolist()]},
        "coded": rows | {"X": np.ceil(X).tolist(), "categorical": ["c"]},
    }


def _infer_request(rng, model, names):
    """A path, a body, its headers and its sort. About half have something odd about them."""

    def sometimes():
        return rng.random() < 0.06

    def pick(choices):
        return choices[rng.integers(len(choices))]

    X = rng.uniform(1, 9, (pick([1, 1, 2, 3, 400]), len(names))).round(pick([0, 3]))
    if sometimes():
        X[-1, rng.integers(len(names))] = pick([np.nan, np.inf, -9, 0])
    if rng.random() < 0.5:
        arrays = [(pick(["X", "X", "input-0", "a"]), X.ravel() if sometimes() else X)]
    else:
        arrays = [
            (names[j], X[:, j] if rng.random() < 0.8 else X[:, [j]]) for j in range(len(names))
        ]
        arrays = [arrays[j] for j in rng.permutation(len(arrays))]
        arrays += [(pick(["a", "A", "z"]), X[:, 0])] * sometimes()
    binary, datatype = rng.random() < 0.5, pick(["FP64"] * 6 + list(_TYPES))
    inputs, tail = [], b""
    for name, array in arrays:
        kind = pick(list(_TYPES)) if sometimes() else datatype
        entry = {"name": name, "shape": list(array.shape), "datatype": kind}
        if binary != sometimes():
            with np.errstate(all="ignore"):
                tail += (data := array.astype(_TYPES[kind]).tobytes())
            entry["parameters"] = {"binary_data_size": len(data)}
        else:
            entry["data"] = (array if sometimes() else array.ravel()).tolist()
            if sometimes():
                entry["data"][-1] = pick(_ODD_VALUES)
        if sometimes():
            entry |= pick([{"shape": [len(X) + 1]}, {"data": []}, {"data": [[1], []]}, {"x": 1}])
        inputs.append(entry)
    if sometimes() and inputs[0].get("data") and "data" in inputs[-1]:
        inputs[-1]["data"].append(inputs[0]["data"].pop())
    document = pick(_ODD_MEMBERS) if rng.random() < 0.25 else {}
    layout = pick([{}, {}, {"separators": (",", ":")}, {"indent": 1}])
    head = json.dumps(document | {"inputs": inputs}, **layout).encode()
    body, headers = head + tail + b"1" * sometimes(), {_LENGTH: str(len(head))} if tail else {}
    return f"/v2/models/{model}/infer", body, headers, (bool(tail), len(inputs) > 1, len(X) > 3)


def _predict_request(rng, model, names):
    X = rng.uniform(1, 9, (300, len(names) + (rng.random() < 0.1)))
    if rng.random() < 0.3:
        X[-1, 0] = rng.choice([np.nan, np.inf, -9, 0])
    if rng.random() < 0.3:
        np.save(file := io.BytesIO(), X)
        return f"/predict?model={model}", file.getvalue(), {"content-type": media.NPY}, "npy"
    rows, odd = X.tolist(), _ODD_VALUES[rng.integers(len(_ODD_VALUES))]
    if rng.random() < 0.4:
        rows[[0, 150, -1][rng.integers(3)]][: rng.integers(3)] = [odd]
    document = {"model": model, "X": rows} | ({"keep": [[]]} if rng.random() < 0.1 else {})
    return "/predict", json.dumps(document).encode(), {"content-type": media.JSON}, "JSON"


def _meaning(response):
    """Everything but the timings, and then the predictions."""
    headers = {name: response.headers.get(name) for name in ("content-type", "fitline-warnings")}
    length = int(response.headers.get(_LENGTH, len(response.content)))
    document, values = json.loads(response.content[:length]), []
    if document.pop("timing", None):
        values = document.pop("predictions")
    elif response.status_code == 200:
        values = document["outputs"][0].pop("data", None)
        values = values or np.frombuffer(response.content, offset=length).tolist()
    return (response.status_code, headers, document), values


async def _compare(rng, answered, draw, count):
    async with (
        in_process() as app,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):
        reached = Counter()
        for name, body in _models(rng).items():
            (await http.post("/fit", json=body | {"name": name})).raise_for_status()
            await http.get(f"/v2/models/{name}/ready")
            for _ in range(count):
                path, content, headers, sort = draw(rng, name, body["columns"])
                quick = await http.post(path, content=content, headers=headers)
                assert quick.status_code < 500, content
                if not answered[-1]:
                    continue
                zipped = headers | {"content-encoding": "gzip"}
                general = await http.post(path, content=gzip.compress(content, 1), headers=zipped)
                assert not answered[-1]
                (found, values), (wanted, expected) = _meaning(quick), _meaning(general)
                assert found == wanted, content
                # The order of a sum may differ.
                assert values == pytest.approx(expected, rel=1e-12, abs=1e-12), content
                reached[sort] += 1
        return reached


# Tensors are JSON or binary, a matrix or columns, and few rows or many.
@pytest.mark.parametrize(
    ("function", "draw", "count", "sorts"),
    [("infer_plainly", _infer_request, 120, 8), ("answer_plainly", _predict_request, 25, 2)],
)
def test_it_declines_or_agrees(monkeypatch, function, draw, count, sorts):
    answered, quick_path = [], getattr(gateway, function)

    def watched(*arguments):
        answered.append(quick_path(*arguments))
        return answered[-1]

    monkeypatch.setattr(gateway, function, watched)

    reached = asyncio.run(_compare(np.random.default_rng(0), answered, draw, count))

    assert len(reached) == sorts
    assert min(reached.values()) >= 4


def test_replies_keep_their_order_and_headers_however_the_requests_arrive(server):
    server.fit(X=[[0], [1]], y=[0, 2], name="v2-double")

    def request(x, header=""):
        body = json.dumps(
            {"inputs": [{"name": "X", "shape": [1], "datatype": "FP64", "data": [x]}]}
        )
        return (
            f"POST /v2/models/v2-double/infer HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: r{x}\r\n"
            f"{header}Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    together = request(2) + request(3) + request(4)
    pieces = [request(0), request(1)[:-9], request(1)[-9:], together]
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 30) as connection:
        for piece in [*pieces, request(5, "Connection: close\r\n")]:
            connection.sendall(piece)
            time.sleep(0.05)
        replies = connection.makefile("rb").read().decode().split("HTTP/1.1 200 OK\r\n")[1:]

    assert len(replies) == 6
    for x, reply in enumerate(replies):
        head, body = reply.split("\r\n\r\n")
        headers = dict(line.split(": ") for line in head.splitlines())
        assert json.loads(body)["outputs"][0]["data"] == pytest.approx([2 * x])
        assert (headers["x-request-id"], headers["content-length"]) == (f"r{x}", str(len(body)))
        assert headers.keys() >= {"date", "content-type", "fitline-model", "server-timing"}
        assert ("connection" in headers) == (x == 5)
