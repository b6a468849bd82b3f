"""After kill -9, nothing acknowledged is lost and nothing is half written."""

import itertools
import multiprocessing
import os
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
from tests.operations.programs import listening
from tests.servers import clean_environment, expect, free_port, wait_until

ROWS = random_rows(50_000)


def _serve(port, database_url, log):
    from service.cli.main import main

    environment = clean_environment()
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    main(["serve", "--port", str(port), "--database-url", database_url])


class Writer:
    """Sends numbered writes. One that got no reply is sent again, with the same key."""

    def __init__(self, http, path, body):
        self._http, self._path, self._body = http, path, body
        self.replies, self.answered = [], threading.Event()

    def send(self):
        number = len(self.replies)
        headers = {"Idempotency-Key": f"{self._path}{number}"}
        response = self._http.post(self._path, json=self._body(number), headers=headers)
        self.replies.append(expect(response, 201))
        self.answered.set()

    def send_until_cut_off(self):
        with suppress(httpx.TransportError):
            while True:
                self.send()


def test_a_hundred_kills_during_fits_and_appends(database_url, tmp_path, request):
    # Forked from a process that has done the imports, which are most of a server's start.
    context = multiprocessing.get_context("forkserver")
    modules = ["service.cli.serve", "service.app", "scipy.linalg", "psycopg", __name__]
    context.set_forkserver_preload([*modules, "sqlalchemy.dialects.postgresql", "uvloop"])
    port, chance = free_port(), random.Random(0)
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
    fits = Writer(http, "/fit", lambda n: line(n) | {"name": "fitted"})
    appends = Writer(http, "/models/grown/append", lambda n: as_json(ROWS[[10 + n]]))

    def start():
        process = context.Process(target=_serve, args=(port, database_url, tmp_path / "log"))
        process.start()
        request.addfinalizer(process.kill)
        wait_until(lambda: listening(port), 120, "the server")
        return process

    process = start()
    expect(http.post("/fit", json=as_json(ROWS[:10]) | {"name": "grown"}), 201)
    with ThreadPoolExecutor(2) as pool:
        # Recovery from a crash is Fitline's work on SQLite; on PostgreSQL it is a rollback.
        for _ in range(100 if database_url.startswith("sqlite") else 15):
            fits.answered.clear()
            sending = [pool.submit(writer.send_until_cut_off) for writer in (fits, appends)]
            fits.answered.wait(30)
            threading.Event().wait(chance.uniform(0, 0.03))
            process.kill()
            process.join()
            for each in sending:
                each.result()
            process = start()
    fits.send()
    appends.send()

    for first, writer in ((1, fits), (2, appends)):
        for version, reply in zip(itertools.count(first), writer.replies):
            assert reply["version"] == version
            assert expect(http.get(f"/models/{reply['model']}"), 200) == reply
        assert http.get(f"/models/{reply['name']}").json() == reply
    requests = [{"model": reply["model"], "X": [[1]]} for reply in fits.replies]
    results = expect(http.post("/predict/batch", json={"requests": requests}), 200)["results"]
    assert [each["predictions"][0] for each in results] == pytest.approx(range(1, len(results) + 1))
    assert_fits(appends.replies[-1], ROWS[: 10 + len(appends.replies)])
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
