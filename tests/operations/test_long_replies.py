"""Replies count against the memory budget, and work for a caller that has left stops."""

import http.client
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import orjson
import pytest

from fitline import media
from tests.operations.helpers import NPY, as_npy, log_entries, metric, random_rows
from tests.servers import COMMAND, expect, refusal, serving, wait_until

BUDGET, WIDTH = 256 << 20, 20_000

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("replies"), command=COMMAND, memory_bytes=BUDGET)


@pytest.fixture(scope="module")
def wide(shared):
    return expect(shared.send("/fit", as_npy(random_rows(30, WIDTH)), NPY, name="wide"), 201)


@pytest.fixture
def budgeted(shared, wide):
    """Fails the test if the server grows by more than its budget."""
    status = Path(f"/proc/{shared.process.pid}/status")

    def size(field):
        return 1024 * int(status.read_text().partition(f"{field}:")[2].split()[0])

    before = size("VmRSS")
    yield shared
    assert size("VmHWM") - before < BUDGET
    wait_until(lambda: metric(shared, "held_bytes", budget="memory") == 0)
    wait_until(lambda: metric(shared, "held_bytes", budget="spool") == 0)


def explained(rows):
    """Row k is 1 in column k."""
    sparse = {"indptr": [*range(rows + 1)], "indices": [*range(rows)], "data": [1] * rows}
    return {"model": "wide", "explain": True, "X_sparse": sparse | {"shape": [rows, WIDTH]}}


def check_explained(reply, model, rows):
    expected = model["intercept"] + np.array(model["coefficients"][:rows])
    assert list(reply["contributions"]) == model["features"]
    parts = np.sum(list(reply["contributions"].values()), axis=0)
    np.testing.assert_allclose([reply["predictions"], reply["baseline"] + parts], [expected] * 2)


def test_a_small_batch_with_a_long_reply(budgeted, wide):
    requests = [explained(1)] * 160 + [explained(60), {"model": "nobody"}]

    reply = budgeted.http.post("/predict/batch", json={"requests": requests})

    *small, large, failed = orjson.loads(reply.content)["results"]
    assert len(small) == 160
    check_explained(small[-1], wide, 1)
    check_explained(large, wide, 60)
    assert failed["error"]["code"] == "model_not_found"


def test_a_reply_that_cannot_fit_is_refused(budgeted):
    reply = budgeted.http.post("/predict", json=explained(5000), headers={"Accept": media.PARQUET})

    refusal(reply, 413, "memory_limit", "The reply")


def test_exports_that_nobody_reads(budgeted):
    whole = budgeted.http.get("/models/wide/export").content
    assert 40 * len(whole) > 1.2 * BUDGET

    with ExitStack() as stack:
        replies = []
        for _ in range(40):
            connection = http.client.HTTPConnection("127.0.0.1", budgeted.port, timeout=60)
            stack.enter_context(closing(connection)).request("GET", "/models/wide/export")
            replies.append(stack.enter_context(connection.getresponse()))

        assert {reply.status for reply in replies} == {200}
        assert replies[0].read() == replies[-1].read() == whole


def test_the_report_of_a_wide_model_is_a_page(budgeted):
    page = budgeted.http.get("/models/wide/report")

    assert page.status_code == 200
    assert page.text.count("<figcaption>Effect of") == 8


def test_a_report_stops_when_its_caller_leaves(shared, name):
    expect(shared.send("/fit", as_npy(random_rows(999, 9)), NPY, name=name, keep_sample=True), 201)
    path = f"/models/{name}/report"

    with socket.create_connection(("127.0.0.1", shared.port)) as connection:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        wait_until(lambda: metric(shared, "pending", pool="prediction"))

    [entry] = wait_until(lambda: [e for e in log_entries(shared) if e.get("path") == path])
    assert entry["code"] == "abandoned"
