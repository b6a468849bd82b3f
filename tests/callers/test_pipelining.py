"""Callers that send more requests before they have read a reply."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.operations.helpers import slow
from tests.servers import wait_until

LINE = {"X": [[1], [2], [3]], "y": [2, 3, 4]}


def post(path, **body):
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def statuses(raw):
    return [int(each) for each in re.findall(rb"HTTP/1.1 (\d+)", raw.makefile("rb").read())]


def fits_pending(server):
    return float(re.search(r'pending{pool="fit"} (.+)', server.http.get("/metrics").text)[1])


@pytest.fixture
def raw(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as opened:
        yield opened


@pytest.mark.parametrize("good", [0, 1, 3])
@pytest.mark.parametrize("broken", ["length", "chunk"])
def test_a_malformed_request_is_refused_in_its_turn(server, name, raw, good, broken):
    fit = post("/fit", name=name, **LINE)
    chunked = b"POST /fit HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"

    raw.sendall(fit * good + (fit + b"0\n" if broken == "length" else chunked))

    assert statuses(raw) == [201] * good + [400]
    assert server.fit(name=name, **LINE)["version"] == good + 1


def test_work_stops_when_a_caller_with_waiting_requests_leaves(server, name, raw):
    raw.sendall(post("/fit", name=name, **slow()) * 2)
    wait_until(lambda: fits_pending(server))

    raw.close()

    wait_until(lambda: not fits_pending(server), 10)
    assert server.fit(name=name, **LINE)["version"] == 1


def test_waiting_requests_stay_unread(server, name, raw):
    server.fit(name=name, **LINE)
    server.predict(model=name, X=[[1]])
    process, count = psutil.Process(server.process.pid), 100_000
    before, lines = process.memory_info().rss, raw.makefile("rb")

    with ThreadPoolExecutor() as pool:
        pool.submit(raw.sendall, post("/predict", model=name, X=[[10]]) * count)
        answered = 0
        while answered < 5000:  # More than one read holds.
            answered += b'"predictions":[11.0]' in lines.readline()
        grown = process.memory_info().rss - before
        raw.shutdown(socket.SHUT_RDWR)

    assert grown < 50 << 20
