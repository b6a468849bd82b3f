"""Keys, categories and times on the quick paths, which decline or agree with the general one."""

import asyncio
import gzip
import io
import json
from collections import Counter

import httpx
import numpy as np
import pytest

from fitline import media
from service import gateway
from service.app import in_process
from tests.api.test_quick_paths import _LENGTH, _meaning

_CLOSE, _APART = [0, 1, 2, 7, -3], [0, 7, 123456790, 123456792, 10**14]
_WORDS = ["7", "007", "true", "é", "a b", "1"]
_ODD_NUMBERS = [5, -0.0, 0.5, 7 + 1e-15, 1e-300, np.nan, np.inf, 2.0**53, 1e300, -9]
_ODD_TEXTS = ["", " 7", "7.0", "07", "TRUE", "NA", "e\u0301", "7\0", "\0\0\0", "x" * 300, "]"]
_ODD_TIMES = ["2023-02-29T00:00:00", "2024-01-01T24:00:00", "2024-01-01T00:00:60", "today", "NaT"]
_ODD_TIMES += ["2024-03-31T02:30:00", "2024-10-27T02:30:00", "2024-01-01T00:00:00+01:00", ""]
_SORTS = ["X", "npy", "JSON", *["columns"] * 3]
_TYPES = {"FP64": "<f8", "FP32": "<f4", "INT64": "<i8", "BOOL": "?"}
# Options, and the values of the columns besides x.
_MODELS = {
    "close": ({"group_by": ["k"]}, {"k": _CLOSE}),
    "apart": ({"group_by": ["k"], "shrink": True}, {"k": _APART}),
    "layers": ({"group_by": ["k"], "missing_values": ["-9"]}, {"k": [*_CLOSE, *range(10, 20)]}),
    "words": ({"group_by": ["k"]}, {"k": _WORDS}),
    "pairs": ({"group_by": ["k", "j"]}, {"k": _APART, "j": _WORDS[:2]}),
    "absorbed": ({"absorb": ["k", "j"]}, {"k": _APART, "j": _WORDS}),
    "codes": ({"categorical": ["k"]}, {"k": [*_CLOSE, 0.5]}),
    "exposed": ({"loss": "poisson", "exposure_column": "k"}, {"k": [1, 2, 7]}),
    "times": (
        {"formula": "y ~ log(x) * k + hour(t) + t", "timezone": "Europe/Paris"},
        {
            "k": ["é", "a b", "c", "007"],
            "t": [f"2024-{m:02}-27T{m // 2:02}:00:00" for m in range(1, 11)],
        },
    ),
}


def _columns(rng, pools, rows):
    def drawn(pool):
        return [pool[j] for j in rng.integers(len(pool), size=rows)]

    return {name: drawn(pool) for name, pool in pools.items()} | {
        "x": rng.uniform(1, 9, rows).tolist()
    }


def _records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _tensor(name, values, datatype, binary):
    entry = {"name": name, "shape": list(np.shape(values)), "datatype": datatype}
    if datatype == "BYTES":
        data = b"".join(len(t).to_bytes(4, "little") + t for t in map(str.encode, values))
    else:
        with np.errstate(all="ignore"):
            array = np.array(values, float).astype(_TYPES[datatype])
        data, values = array.tobytes(), array.ravel().tolist()
    if binary:
        return entry | {"parameters": {"binary_data_size": len(data)}}, data
    return entry | {"data": values}, b""


def _request(rng, model, pools):
    """A path, a body, its headers and its sort."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    columns, sort = _columns(rng, pools, pick([1, 2, 20, 80])), pick(_SORTS)
    for name, values in columns.items():
        if name == "t":
            cut, zone = pick([19, 19, 16, 10]), pick(["", "", "Z"])
            values[:] = [text[:cut] + zone for text in values]
        elif name != "x" and (sort != "columns" or rng.random() < 0.4):
            values[:] = [float(v) if str(v).isdigit() or type(v) is not str else 7 for v in values]
        elif name != "x":
            values[:] = map(str, values)
        if rng.random() < 0.15:
            odd = _ODD_TEXTS if type(values[0]) is str else _ODD_NUMBERS
            values[rng.integers(len(values))] = pick(_ODD_TIMES if name == "t" else odd)
    if sort != "columns":
        columns = {"X": np.column_stack([v for name, v in columns.items() if name != "t"])}
    if sort == "npy":
        np.save(file := io.BytesIO(), columns["X"])
        return f"/predict?model={model}", file.getvalue(), {"content-type": media.NPY}, sort
    if sort == "JSON":
        body = json.dumps({"model": model, "X": columns["X"].tolist()}).encode()
        return "/predict", body, {"content-type": media.JSON}, sort
    binary, names = rng.random() < 0.7, rng.permutation(list(columns)).tolist()
    kinds = {n: "BYTES" if type(columns[n][0]) is str else pick(["FP64", *_TYPES]) for n in names}
    inputs, parts = zip(*(_tensor(n, columns[n], kinds[n], binary) for n in names), strict=True)
    head, tail = json.dumps({"inputs": inputs}).encode(), bytearray(b"".join(parts))
    if tail and rng.random() < 0.1:
        tail[rng.integers(min(len(tail), 12))] = pick([0, 1, 2, 255])
    headers = {_LENGTH: str(len(head))} if binary else {}
    return f"/v2/models/{model}/infer", head + tail, headers, sort


async def _compare(rng, answered):
    async with (
        in_process() as app,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):
        reached = Counter()
        for name, (options, pools) in _MODELS.items():
            rows = _records(_columns(rng, pools, 300) | {"y": rng.integers(9, size=300).tolist()})
            fit = {"name": name, "records": rows} | (
                {} if "formula" in options else {"target": "y"}
            )
            (await http.post("/fit", json=fit | options)).raise_for_status()
            if name == "layers":
                more = [{"k": k, "x": x, "y": x * k} for k in (5, 7) for x in (1, 2, 4)]
                (
                    await http.post("/models/layers/append", json={"records": more})
                ).raise_for_status()
            await http.get(f"/v2/models/{name}/ready")
            for _ in range(60):
                path, content, headers, sort = _request(rng, name, pools)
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
                assert values == pytest.approx(expected, rel=1e-10, abs=1e-10), content
                reached.update([name, sort])
        return reached


def test_an_impossible_date_among_many_is_named(server):
    server.fit(X=[["2024-01-01"], ["2024-01-03"]], y=[0, 2], formula="y ~ x0", name="by-day")
    entry, data = _tensor("x0", ["2024-02-28"] * 900 + ["2024-02-30"], "BYTES", binary=True)
    head = json.dumps({"inputs": [entry]}).encode()

    with httpx.Client(base_url=server.url, trust_env=False) as http:
        http.get("/v2/models/by-day/ready")
        reply = http.post(
            "/v2/models/by-day/infer", content=head + data, headers={_LENGTH: str(len(head))}
        )

    assert reply.status_code == 422
    assert "2024-02-30" in reply.text


def test_keys_and_times_are_declined_or_agreed_on(monkeypatch):
    answered, quick_path = [], gateway._plainly

    def watched(*arguments):
        answered.append(quick_path(*arguments))
        return answered[-1]

    monkeypatch.setattr(gateway, "_plainly", watched)

    reached = asyncio.run(_compare(np.random.default_rng(0), answered))

    assert reached.keys() == {*_MODELS, *_SORTS}
    assert min(reached.values()) >= 4
