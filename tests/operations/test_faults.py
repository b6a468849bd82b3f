"""A full disk, a database that goes away, SIGTERM, and callers that stall or vanish."""

import shutil
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest

from service.runtime.spool import SPOOL_MEMORY_BYTES
from tests.operations.helpers import (
    NPY,
    as_npy,
    line,
    log_entries,
    metric,
    open_request,
    random_rows,
    read_reply,
    set_alias,
    slope_served,
    slow,
    together,
    version_numbers,
    wait_for_fits,
    wait_for_workers,
)
from tests.operations.programs import ROOT, Program, find_program, unshared
from tests.servers import COMMAND, expect, listening, refusal, wait_until


@pytest.fixture
def on_small_disk(launch, tmp_path):
    """Starts a server whose store is on a disk of 8 MiB, which outlives the server."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["sh", "-c", "mount -t tmpfs -o size=8m none disk && touch mounted && exec sleep 600"]
    holder = Program([*unshared("--mount"), *mount], tmp_path / "disk.log")
    holder.wait_for((tmp_path / "mounted").exists)
    enter = [find_program("nsenter"), f"--target={holder.process.pid}", "--user", "--mount"]
    command = [*enter, "--preserve-credentials", "--wd", sys.executable, "-m", "service"]
    settings = {"database_url": f"sqlite:///{disk}/store.db", "spool_dir": disk}
    yield (
        partial(launch, command=command, **settings),
        Path(f"/proc/{holder.process.pid}/root{disk}"),
    )
    holder.kill()


def fill(file):
    with pytest.raises(OSError, match="No space"):
        file.write_bytes(bytes(8 << 20))
    return file


def test_a_full_disk_refuses_writes_until_there_is_room(on_small_disk):
    start, disk = on_small_disk
    server = start()
    server.fit(name="m", **line(1))
    filler = fill(disk / "filler")

    keyed = {"json": line(2) | {"name": "m"}, "headers": {"Idempotency-Key": "k"}}
    response = server.http.post("/fit", **keyed)
    refusal(response, 503, "store_unavailable", "full")
    assert response.headers["retry-after"]
    refusal(server.http.post("/models/m/append", json=line(2)), 503, "store_unavailable")
    refusal(server.http.post("/jobs", json=line(2)), 503, "store_unavailable")
    refusal(
        server.send("/fit", bytes(SPOOL_MEMORY_BYTES + 1), NPY), 503, "spool_failed", "No space"
    )
    assert (slope_served(server, "m"), version_numbers(server, "m")) == (1, [1])

    filler.unlink()
    assert expect(server.http.post("/fit", **keyed), 201)["version"] == 2
    assert slope_served(server, "m") == 2
    # A job too large for the disk must not leave it full.
    refusal(server.send("/jobs", as_npy(random_rows(400_000)), NPY), 503, "store_unavailable")
    assert server.fit(name="m", **line(3))["version"] == 3


def test_writers_that_fill_the_disk_together_keep_just_what_was_acknowledged(on_small_disk):
    server, rows = on_small_disk[0](), as_npy(random_rows(100, 80))

    def fit_until_refused(name):
        versions = []
        while (response := server.send("/fit", rows, NPY, name=name)).status_code == 201:
            versions.append(response.json()["version"])
        refusal(response, 503, "store_unavailable", "full")
        return versions

    names = [f"m{index}" for index in range(8)]
    acknowledged = together(fit_until_refused, names)
    server.kill()
    server.start()

    assert [version_numbers(server, name) for name in names] == acknowledged
    assert server.http.delete("/models/m0").status_code == 204
    assert slope_served(server, server.fit(**line(3))["model"]) == 3


@pytest.mark.parametrize("shrinks", [True, False], ids=["new file", "file of 0.2"])
def test_deleting_cures_a_full_disk(on_small_disk, shrinks):
    start, disk = on_small_disk
    if not shrinks:
        shutil.copy(ROOT / "tests/stored/format-1/store.db", disk)
    server = start()
    server.fit(name="kept", **line(2))
    for attempt in range(2):
        for seed in range(100):
            rows = as_npy(random_rows(1000, 11, seed))
            response = server.send("/fit", rows, NPY, name="big", keep_sample=True)
            if response.status_code != 201:
                break
            set_alias(server, "big", "live", response.json()["version"])
        refusal(response, 503, "store_unavailable", "full", "Delete")
        assert seed > 10
        if attempt:  # Something else takes what is left, even across a restart.
            server.stop()
            fill(disk / "filler")
            server.start()

        assert server.http.delete("/models/big/aliases/live").status_code == 204
        assert server.http.delete("/models/big").status_code == 204

        assert slope_served(server, server.fit(name="after", **line(3))["model"]) == 3
        assert ((disk / "store.db").stat().st_size < 1 << 20) == shrinks
    assert slope_served(server, "kept") == 2


def test_cached_models_answer_while_the_database_is_down(launch, postgres, request):
    server = launch(database_url=postgres.new_database())
    server.fit(name="m", **line(2))
    assert slope_served(server, "m") == 2
    request.addfinalizer(postgres.start)

    postgres.crash()

    response = server.http.post("/fit", json=line(3) | {"name": "m"})
    problem = refusal(response, 503, "store_unavailable")
    assert response.headers["retry-after"]
    wait_until(lambda: server.predict(model="m", X=[[10]])["warnings"])
    reply = server.predict(model="m", X=[[10]])
    assert reply["predictions"] == pytest.approx([21])
    assert [each["code"] for each in reply["warnings"]] == ["store_unavailable"]
    table = server.send("/predict", "x0\n10\n", model="m")
    assert expect(table, 200)["predictions"] == pytest.approx([21])
    refusal(server.http.post("/predict", json={"model": "other", "X": [[1]]}), 503)
    assert expect(server.http.get("/health/ready"), 200) == {"status": "degraded"}

    postgres.start()

    assert server.fit(name="m", **line(3))["version"] == 2
    assert (slope_served(server, "m"), slope_served(server, "m@1")) == (3, 2)
    assert server.predict(model="m", X=[[10]])["warnings"] == []
    assert expect(server.http.get("/health/ready"), 200) == {"status": "ok"}
    assert "store unavailable" in [entry["message"] for entry in log_entries(server)]
    assert postgres.PASSWORD not in server.log + str(problem)


def test_sigterm_fails_readiness_and_lets_a_fit_finish(launch):
    server = launch(drain_seconds=3)
    with open_request(server, "/fit", slow(500_000) | {"name": "m"}) as connection:
        wait_for_fits(server, 1)
        server.process.terminate()
        wait_until(lambda: server.http.get("/health/ready").status_code == 503)
        assert server.http.get("/health/live").status_code == 200
        status, model = read_reply(connection)

    assert (status, server.process.wait(60)) == (201, 0)
    assert launch().http.get("/models/m").json() == model


@pytest.mark.parametrize("workers", [1, 2])
def test_a_fit_that_outlasts_the_shutdown_gets_a_503_and_stores_nothing(launch, workers):
    server = wait_for_workers(launch(shutdown_seconds=3, workers=workers), workers)
    with open_request(server, "/fit", slow() | {"name": "m"}) as connection:
        wait_for_fits(server, 1)
        server.process.terminate()
        # New callers are refused meanwhile, so that a balancer tries elsewhere.
        wait_until(lambda: not listening(server.port), what="the port to close")
        assert '"/fit"' not in server.log
        status, problem = read_reply(connection)

    assert (status, problem["code"], server.process.wait(60)) == (503, "draining", 0)
    assert not list(server.folder.glob("fitline-*"))
    refusal(launch().http.get("/models/m"), 404)


def test_ctrl_c_stops_the_server_quietly(launch):
    server = launch(command=COMMAND)
    server.process.send_signal(signal.SIGINT)

    assert server.process.wait(60) == 0
    assert {entry["level"] for entry in log_entries(server)} == {"info"}


def test_stalled_uploads_hold_no_slot_and_are_ended(launch):
    server = launch(upload_idle_seconds=3, concurrent_fits=1, queued_fits=0)
    with ExitStack() as stack:
        upload = (server, "/fit", bytes(1 << 20), NPY, 2 << 20)
        stalled = [stack.enter_context(open_request(*upload)) for _ in range(5)]
        wait_until(lambda: metric(server, "held_bytes", budget="memory") > 4 << 20)
        assert server.fit(**line(2))["coefficients"] == pytest.approx([2])
        replies = [read_reply(connection) for connection in stalled]

    assert {(status, problem["code"]) for status, problem in replies} == {(408, "upload_stalled")}
    assert metric(server, "held_bytes", budget="memory") == 0

    # Nor may a caller that never reads its reply keep that reply's memory.
    server.fit(name="m", **line(2))
    with open_request(server, "/predict?model=m", as_npy(random_rows(2_000_000, 1)[:, :1]), NPY):
        wait_until(lambda: metric(server, "requests_total", route="/predict"), what="the end")
        assert metric(server, "held_bytes", budget="memory") == 0


def test_a_connection_that_stalls_in_its_headers_is_closed(launch):
    impatient = "import service.cli.serve as s; s._KEEP_ALIVE_SECONDS = 1; s.serve(s.Settings())"
    server = launch(command=[sys.executable, "-c", impatient])

    for start in (b"", b"POST /fit HTTP/1.1\r\nHost: local"):
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            connection.sendall(start)
            assert connection.recv(100) == b""
    with open_request(server, "/fit", line(2), headers={"Connection": "keep-alive"}) as connection:
        assert read_reply(connection)[0] == 201  # Which reads until it is closed.
    # A request that is being worked on is not silent.
    with open_request(server, "/fit", slow(400_000)) as connection:
        assert read_reply(connection)[0] == 201


def test_a_full_queue_says_retry_and_callers_that_vanish_free_their_places(launch):
    server = launch(concurrent_fits=1, queued_fits=1)
    server.fit(name="m", **line(2))
    with open_request(server, "/fit", slow() | {"name": "m"}):
        wait_for_fits(server, 1)
        with open_request(server, "/fit", line(3) | {"name": "m"}):
            wait_for_fits(server, 2)
            for path in ("/fit", "/models/m/append", "/compare", "/jobs"):
                response = server.http.post(path, json=line(1))
                refusal(response, 503, "busy")
                assert response.headers["retry-after"] == "1"
            assert slope_served(server, "m") == 2
            assert server.http.get("/health/ready").status_code == 200
        wait_for_fits(server, 1)
    wait_for_fits(server, 0)

    assert psutil.Process(server.process.pid).cpu_percent(0.5) < 25
    assert server.fit(name="m", **line(4))["version"] == 2
