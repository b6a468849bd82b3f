"""What HTTP lets any caller do."""

import asyncio
import http.client
import json
import socket
from contextlib import closing

import httpx
import pytest

from fitline import media
from service.app import in_process
from tests.servers import expect, refusal

LINE = {"X": [[1], [2], [3]], "y": [2, 3, 4]}
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket"}


@pytest.fixture
def connection(server):
    """Sends a whole body before it reads, and never reconnects unnoticed."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as opened:
        opened.connect()
        opened.auto_open = False
        yield opened


@pytest.mark.parametrize("upgrade", [H2C, WEBSOCKET])
def test_an_upgrade_is_ignored_and_the_connection_reused(connection, name, upgrade):
    def send(method, path, body):
        connection.request(method, path, body, upgrade)
        return json.load(connection.getresponse())

    long = json.dumps(LINE | {"name": name}).encode() + b" " * 3_000_000
    row = json.dumps({"model": name, "X": [[10]]}).encode()

    assert send("POST", "/fit", long)["version"] == 1
    assert send("POST", "/predict", row)["predictions"] == [11]
    assert send("POST", "/predict", iter([row[:5], row[5:]]))["predictions"] == [11]
    assert send("GET", f"/models/{name}", None)["rows"] == 3


def test_pipelined_upgrades_that_come_with_their_bodies(server, name):
    server.fit(**LINE, name=name)
    row = json.dumps({"model": name, "X": [[10]]})
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nConnection: upgrade"
    requests = [f"{head}{end}\r\nContent-Length: {len(row)}\r\n\r\n{row}" for end in ("", ",close")]

    with socket.create_connection(("127.0.0.1", server.port), 60) as raw:
        raw.sendall("".join(requests).encode())
        assert raw.makefile("rb").read().count(b'"predictions":[11.0]') == 2


@pytest.mark.parametrize(
    ("path", "headers", "chunked", "status"),
    [
        ("/predict/batch", {}, False, 413),
        ("/predict/batch", {}, True, 413),
        ("/fit", {"Content-Type": "image/png", "Connection": "close"}, False, 415),
        ("/fit?" + "features=x&" * 7000, {}, False, 400),
    ],
    ids=["declared", "chunked", "closing", "long-url"],
)
def test_a_refusal_reaches_a_caller_that_is_still_sending(
    connection, path, headers, chunked, status
):
    pieces = [b" " * (1 << 20)] * 60

    connection.request("POST", path, iter(pieces) if chunked else b"".join(pieces), headers)

    assert json.load(connection.getresponse())["status"] == status


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", media.JSON),
        ("*/*", media.JSON),
        ("application/*", media.JSON),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", media.JSON),
        ("text/html, image/gif, image/jpeg, *; q=.2", media.JSON),
        ("application/json, text/csv, */*", media.JSON),
        ("text/*", media.CSV),
        ("*/*, text/csv", media.CSV),
        ("application/json;q=0.5, TEXT/*", media.CSV),
        ("application/json;q=0, */*", media.NPY),
        ("application/json;q=0", None),
        ("text/*, text/csv;q=0", None),
        ("image/png", None),
    ],
)
def test_accept(server, name, accept, expected):
    server.fit(**LINE, name=name)

    for _ in range(2):  # Once the model is cached, another path answers.
        body = {"model": name, "X": [[1]]}
        reply = server.http.post("/predict", json=body, headers={"Accept": accept})

        if expected is None:
            refusal(reply, 406, "not_acceptable", media.CSV)
        else:
            assert reply.headers["content-type"].startswith(expected)


def test_a_fit_whose_reply_is_not_acceptable_stores_nothing(server, name):
    headers = {"Accept": "text/*"}

    refusal(server.http.post("/fit", json=LINE | {"name": name}, headers=headers), 406)

    assert server.fit(**LINE, name=name)["version"] == 1
    assert server.http.get(f"/models/{name}/summary", headers=headers).text.startswith(name)
    assert server.http.get("/health/live", headers=headers).status_code == 200
    assert server.http.delete(f"/models/{name}", headers=headers).status_code == 204


def test_the_service_runs_in_a_callers_process_on_a_store_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("FITLINE_DATABASE_URL", f"sqlite:///{tmp_path}/real.db")

    async def use():
        async with in_process() as app:
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
            job = expect(await http.post("/jobs", json=LINE | {"name": "m"}), 202)
            while job["status"] in ("queued", "running"):
                job = (await http.get(f"/jobs/{job['id']}")).json()
            for _ in range(2):
                reply = await http.post("/predict", json={"model": "m", "X": [[10]]})
                assert reply.json()["predictions"] == [11]
            expect(await http.post("/fit", json=LINE | {"name": "m", "log_target": True}), 201)
            refusal(await http.post("/predict", json={"model": "m", "X": [[1e9]]}), 422, "overflow")
            assert "<svg" in (await http.get("/models/m/report")).text

    asyncio.run(asyncio.wait_for(use(), 120))

    assert not list(tmp_path.iterdir())
