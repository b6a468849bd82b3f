"""Metrics and logs, and what must never be in them."""

import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.operations.helpers import (
    line,
    log_entries,
    metric,
    run_fitline,
    samples,
    together,
    wait_for_workers,
)
from tests.servers import free_port, refusal, wait_until


def test_metrics_are_summed_over_workers_and_their_labels_are_bounded(launch):
    server = wait_for_workers(launch(workers=2), 2)
    server.http.headers["Connection"] = "close"
    server.fit(name="m", **line(2))
    children = psutil.Process(server.process.pid).children()
    # Each worker in turn is the only one awake.
    for worker in [child for child in children if "spawn_main" in str(child.cmdline())]:
        worker.suspend()
        together(lambda _: server.predict(model="m", X=[[1]]), range(10))
        worker.resume()
    for n in range(20):
        server.http.get(f"/models/unique{n}")
        server.http.get(f"/unique{n}")
        server.http.post(f"/v2/models/unique{n}/infer", json={})
    server.http.request("PATCH", "/models")

    def counts():
        return [
            metric(server, "requests_total", route="/predict", status="200"),
            metric(server, "request_duration_seconds_count", route="/predict"),
            metric(server, "requests_total", route="/models/{ref}", status="404"),
            metric(server, "requests_total", route="other"),
        ]

    wait_until(lambda: counts() == [20] * 4)
    assert metric(server, "held_bytes", budget="cache") > 0
    values = {value for sample in samples(server) for value in sample.labels.values()}
    assert not [value for value in values if "unique" in value or value == "PATCH"]


def test_logs_are_json_with_the_request_id_and_no_training_data(launch):
    server = launch(access_log=True)
    table = "dose,patient_name,y\n1,ann,8675309\n2,bob,3\n3,ann,4\n4,bob,7\n"
    responses = [
        server.send("/fit", table, target="y", name="m"),
        server.send("/fit", table + "5,ann,classified\n", target="y"),
        server.send("/predict", "dose,patient_name\n1,classified\n", model="m"),
        server.send("/fit", '{"X": [[8675309', "application/json", missing_values="classified"),
        server.http.get("/models", headers={"X-Request-Id": "mine-1"}),
        server.http.get("/models", headers={"X-Request-Id": 'not "tidy"'}),
    ]
    assert server.stop() == 0

    ids = [response.headers["x-request-id"] for response in responses]
    entries = {entry.get("request_id"): entry for entry in log_entries(server)}
    assert [entries[each]["status"] for each in ids] == [201, 422, 422, 400, 200, 200]
    assert (len(set(ids)), ids[4], "tidy" in ids[5]) == (6, "mine-1", False)
    assert entries[ids[3]]["code"] == "malformed_json"
    for private in ("8675309", "classified", "patient_name"):
        assert private not in server.log


def test_an_unexpected_fault_is_logged_without_its_message(launch, tmp_path):
    server = launch()
    server.fit(name="m", **line(1))
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        connection.execute("UPDATE contents SET statistics = ?", [b'{"classified": 1}'])

    response = server.http.get("/models/m/summary")

    refusal(response, 500, "internal_error", response.headers["x-request-id"])
    [entry] = [entry for entry in log_entries(server) if entry["level"] == "error"]
    assert entry["request_id"] == response.headers["x-request-id"]
    assert entry["stack"]
    assert "classified" not in server.log + response.text


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("FITLINE_DATABASE_URL", "postgresql://user:classified@127.0.0.1:{port}/db"),
        ("FITLINE_DATABASE_URL", "mysql://user:classified@127.0.0.1:{port}/db"),
        ("FITLINE_DATABASE_URL", "postgresql://user:classified@127.0.0.1:port/db"),
        ("FITLINE_DATABASE_URL", "sqlite:///{folder}"),
        ("FITLINE_WORKERS", "classified"),
        ("FITLINE_SPOOL_DIR", "{folder}/absent"),
    ],
)
def test_a_bad_setting_stops_the_start_with_one_line_and_no_secret(tmp_path, variable, value):
    env = {"FITLINE_DATABASE_URL": f"sqlite:///{tmp_path}/store.db"}
    env[variable] = value.format(port=free_port(), folder=tmp_path)

    result = run_fitline("serve", "--port", free_port(), env=env)

    assert result.returncode == 1
    assert variable in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert "classified" not in result.stderr + result.stdout
