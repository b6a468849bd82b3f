"""After kill -9, nothing acknowledged is lost and nothing is half written."""

import itertools
import random
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.operations.helpers import (
    NPY,
    as_json,
    assert_fits,
    line,
    open_request,
    random_rows,
    set_alias,
    slope_served,
    wait_for_workers,
)
from tests.servers import expect, listening, wait_until

ROWS = random_rows(50_000)


class Writer:
    """Sends numbered writes. One that got no reply is sent again, with the same key."""

    def __init__(self, http, name, path, body):
        self._http, self._name, self._path, self._body = http, name, path, body
        self.replies, self.answered = [], threading.Event()

    def send(self):
        number = len(self.replies)
        headers = {"Idempotency-Key": f"{self._name}-{number}"}
        response = self._http.post(self._path, json=self._body(number), headers=headers)
        self.replies.append(expect(response, 201))
        self.answered.set()

    def send_until_cut_off(self):
        with suppress(httpx.TransportError):
            while True:
                self.send()


def test_a_hundred_kills_during_fits_and_appends(launch, database_url, tmp_path):
    """There are enough writers that most commits hold several writes."""
    server, chance = launch(database_url=database_url), random.Random(0)
    http = server.http
    fits = [Writer(http, m, "/fit", lambda n, m=m: line(n) | {"name": m}) for m in "abc"]
    appends = [
        Writer(http, m, f"/models/{m}/append", lambda n: as_json(ROWS[[10 + n]])) for m in "xyz"
    ]
    writers = fits + appends
    for name in "xyz":
        server.fit(name=name, **as_json(ROWS[:10]))

    with ThreadPoolExecutor(len(writers)) as pool:
        # Recovery from a crash is Fitline's work on SQLite; on PostgreSQL it is a rollback.
        for _ in range(100 if database_url.startswith("sqlite") else 15):
            fits[0].answered.clear()
            sending = [pool.submit(writer.send_until_cut_off) for writer in writers]
            fits[0].answered.wait(30)
            threading.Event().wait(chance.uniform(0, 0.02))
            server.kill()
            for each in sending:
                each.result()
            server.start()

    for writer in writers:
        writer.send()
        for version, reply in zip(itertools.count(1 if writer in fits else 2), writer.replies):
            assert reply["version"] == version
            assert expect(http.get(f"/models/{reply['model']}"), 200) == reply
        assert http.get(f"/models/{reply['name']}").json() == reply
    for writer in fits:
        batch = {"requests": [{"model": reply["model"], "X": [[1]]} for reply in writer.replies]}
        results = expect(http.post("/predict/batch", json=batch), 200)["results"]
        predicted = [each["predictions"][0] for each in results]
        assert predicted == pytest.approx(range(1, len(writer.replies) + 1))
    for writer in appends:
        assert_fits(writer.replies[-1], ROWS[: 10 + len(writer.replies)])
    if database_url.startswith("sqlite"):
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_models_and_aliases_survive_a_restart_and_a_kill(launch):
    server = launch()
    server.fit(name="m", **line(1))
    set_alias(server, "m", "live", 1)
    assert server.stop() == 0
    server.start().fit(name="m", **line(2))
    server.kill()

    assert [slope_served(server.start(), "m"), slope_served(server, "m@live")] == [2, 1]


def test_a_killed_worker_is_replaced_and_workers_do_not_outlive_their_parent(launch, request):
    server = wait_for_workers(launch(workers=2), 2)
    server.fit(name="m", **line(2))
    parent = psutil.Process(server.process.pid)
    next(child for child in parent.children() if "spawn_main" in str(child.cmdline())).kill()
    wait_for_workers(server, 3)
    server.http.headers["Connection"] = "close"
    assert [slope_served(server, "m") for _ in range(10)] == [2] * 10

    children = parent.children()
    request.addfinalizer(lambda: [child.kill() for child in children if child.is_running()])
    parent.kill()

    wait_until(lambda: not listening(server.port), what="the port to be free")


def _open_files(server, folder):
    paths = []
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            paths.append(descriptor.readlink())
    return [path for path in paths if path.is_relative_to(folder)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_spool_files_outlive_neither_their_request_nor_a_crash(launch, tmp_path):
    folder = tmp_path / "spool"
    folder.mkdir()
    server = launch(spool_dir=folder)
    start = bytes(10 << 20)

    with open_request(server, "/fit", start, NPY, length=1 << 30):
        wait_until(lambda: _open_files(server, folder), what="a spool file")
    wait_until(lambda: not _open_files(server, folder), what="the spool file to close")
    assert server.send("/fit", start * 8, NPY).status_code == 400
    wait_until(lambda: not _open_files(server, folder), what="the spool file to close")
    with open_request(server, "/fit", start, NPY, length=1 << 30):
        wait_until(lambda: _open_files(server, folder), what="a spool file")
        server.kill()

    assert list(folder.iterdir()) == []
