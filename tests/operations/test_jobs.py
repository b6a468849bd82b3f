"""Fits in the background."""

import gzip
import json
import os
import pty
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from fitline import Client, errors
from tests.operations.helpers import (
    NPY,
    as_npy,
    assert_fits,
    line,
    random_rows,
    read_job,
    slow,
    submit_job,
    together,
    version_numbers,
    wait_for_job,
)
from tests.servers import COMMAND, clean_environment, expect, refusal, wait_until


def test_a_job_takes_what_fit_takes_and_gives_its_reply(each_store, name):
    rows = random_rows(300_000)  # More than one piece in the database.
    body, headers = gzip.compress(as_npy(rows), 0), {"Content-Encoding": "gzip"}

    response = each_store.send("/jobs", body, NPY, headers, name=name)

    job = expect(response, 202)["id"]
    assert response.headers["location"] == f"/jobs/{job}"
    state = wait_for_job(each_store, job, "succeeded")
    assert state["progress"] == 1
    assert_fits(state["result"], rows)
    assert each_store.http.get(f"/models/{name}").json() == state["result"]
    assert expect(each_store.http.delete(f"/jobs/{job}"), 200) == state


def test_bad_options_are_refused_at_once_and_bad_rows_fail_the_job(each_store, name):
    refusal(each_store.http.post("/jobs", json=line(1) | {"rigde": 1}), 422, "unknown_option")
    refusal(each_store.http.post("/jobs", json={}), 422, "no_rows")
    refusal(each_store.http.get(f"/jobs/{'0' * 32}"), 404, "job_not_found")

    response = each_store.send("/jobs", "x,y\n1,2\n2,3\n", target="z", name=name)

    job = expect(response, 202)["id"]
    error = wait_for_job(each_store, job, "failed")["error"]
    assert (error["status"], "'z'" in error["detail"]) == (422, True)
    with Client(each_store.url) as client, pytest.raises(errors.InvalidRequestError, match="'z'"):
        client.wait_for_job(job)


def test_cancelling_stops_running_and_queued_jobs(each_store, name):
    # Each of the two workers runs one, and the third waits.
    jobs = [submit_job(each_store, name=name, **slow()) for _ in range(3)]
    for job in jobs[:2]:
        wait_until(lambda job=job: 0 < read_job(each_store, job)["progress"] < 1)
    assert read_job(each_store, jobs[2])["status"] == "queued"

    for job in reversed(jobs):
        assert expect(each_store.http.delete(f"/jobs/{job}"), 200)["status"] == "cancelled"

    following = submit_job(each_store, name=name, **line(2))
    wait_until(lambda: read_job(each_store, following)["status"] == "succeeded", 20)
    assert version_numbers(each_store, name) == [1]
    assert {read_job(each_store, job)["status"] for job in jobs} == {"cancelled"}


def test_jobs_survive_a_kill_and_a_stop_and_finish_once(launch):
    server = launch(job_lease_seconds=2, command=COMMAND)
    running = submit_job(server, name="running", **slow(600_000))
    wait_for_job(server, running, "running")
    queued = submit_job(server, name="queued", **line(3))
    server.kill()
    server.start()
    wait_for_job(server, queued, "succeeded")
    assert server.stop() == 0
    server.start()

    assert wait_for_job(server, running, "succeeded")["result"]["coefficients"] == pytest.approx(
        [2]
    )
    assert version_numbers(server, "running") == version_numbers(server, "queued") == [1]


def test_another_replica_takes_over_and_the_first_cannot_finish_too(launch, postgres):
    settings = {"database_url": postgres.new_database(), "job_lease_seconds": 2}
    first = launch(**settings)
    job = submit_job(first, name="m", **slow(600_000))
    wait_for_job(first, job, "running")
    first.process.send_signal(signal.SIGSTOP)
    with postgres.connect(settings["database_url"]) as connection:
        # In case it froze while renewing its lease; PostgreSQL would wait minutes to do this.
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND state = 'idle in transaction'"
        )
    second = launch(**settings)

    result = wait_for_job(second, job, "succeeded")["result"]

    assert result["coefficients"] == pytest.approx([2])
    second.kill()
    first.process.send_signal(signal.SIGCONT)
    # It runs one job at a time, so by the end of this one it has dropped the other.
    wait_for_job(first, submit_job(first, **line(1)), "succeeded")
    assert version_numbers(first, "m") == [1]


def test_a_job_whose_source_is_out_of_reach_after_a_crash_fails_with_the_reason(launch, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n0,1\n1,3\n2,5\n")
    first = launch(data_roots=tmp_path, job_lease_seconds=600)
    wait_for_job(first, submit_job(first, **slow()), "running")
    job = submit_job(first, source="rows.csv", target="y")
    first.kill()

    assert wait_for_job(launch(), job, "failed")["error"]["code"] == "source_forbidden"


def test_a_job_that_keeps_killing_the_server_fails_with_the_reason(launch, tmp_path):
    def attempts():
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
            return connection.execute("SELECT attempts FROM jobs").fetchone()[0]

    server = launch(job_lease_seconds=1)
    job = submit_job(server, **slow())
    for attempt in (1, 2, 3):
        wait_until(lambda attempt=attempt: attempts() >= attempt)
        server.kill()
        server.start()

    assert wait_for_job(server, job, "failed")["error"]["code"] == "job_interrupted"


def test_the_queue_is_bounded_and_finished_jobs_expire(launch, tmp_path):
    server = launch(queued_jobs=1, job_expiry_seconds=2)
    running = submit_job(server, **slow())
    wait_for_job(server, running, "running")
    queued = submit_job(server, name="m", **line(2))
    refusal(server.http.post("/jobs", json=line(1)), 503, "busy")

    server.http.delete(f"/jobs/{running}")

    wait_until(lambda: server.http.get(f"/jobs/{queued}").status_code == 404)
    assert version_numbers(server, "m") == [1]
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        count = "SELECT (SELECT count(*) FROM jobs) + (SELECT count(*) FROM job_pieces)"
        wait_until(lambda: connection.execute(count).fetchone() == (0,), what="the sweep")


def test_the_command_line_waits_for_a_job_with_a_progress_bar(server, name, tmp_path):
    rows = random_rows(1000)
    (tmp_path / "rows.npy").write_bytes(as_npy(rows))
    arguments = ["fit", tmp_path / "rows.npy", "--job", "--json", "--name", name]
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *arguments, "--url", server.url],
        env=clean_environment() | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    )
    os.close(terminal)

    def watch():
        shown = b""
        with open(screen, "rb", 0) as file, suppress(OSError):
            while data := file.read(4096):
                shown += data
        return shown

    shown, (output, _) = together(lambda step: step(), [watch, process.communicate])

    assert (process.returncode, b"Fitting" in shown) == (0, True), shown
    assert_fits(json.loads(output), rows)
