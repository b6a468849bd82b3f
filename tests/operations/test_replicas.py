"""Several servers on one PostgreSQL database, and nginx in front of them."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.operations.helpers import (
    as_json,
    assert_fits,
    line,
    random_rows,
    set_alias,
    slope_served,
    together,
    version_numbers,
)
from tests.operations.programs import start_nginx
from tests.servers import expect, refusal, wait_until


def test_servers_that_start_together_on_an_empty_database_all_serve(launch, database_url):
    servers = [launch(wait=False, database_url=database_url) for _ in range(3)]

    models = [server.wait_until_ready().fit(name="m", **line(1)) for server in servers]

    assert [model["version"] for model in models] == [1, 2, 3]


def test_a_new_version_shows_at_once_and_a_change_within_a_second(launch, postgres):
    url = postgres.new_database()
    one, other = together(lambda _: launch(database_url=url), range(2))
    for slope in (1, 2, 3):
        assert slope_served(other, one.fit(name="m", **line(slope))["model"]) == slope
    set_alias(one, "m", "live", 1)
    assert [slope_served(other, each) for each in ("m", "m@live", "m@3")] == [3, 1, 3]

    one.fit(name="m", **line(4))
    set_alias(one, "m", "live", 2)
    assert one.http.delete("/models/m@3").status_code == 204
    time.sleep(1)

    assert [slope_served(other, each) for each in ("m", "m@live")] == [4, 2]
    refusal(other.http.post("/predict", json={"model": "m@3", "X": [[1]]}), 404)


def test_a_rolling_restart_behind_nginx_fails_no_request(launch, postgres, tmp_path, request):
    settings = {"database_url": postgres.new_database(), "api_keys": "key", "drain_seconds": 2}
    replicas = together(lambda workers: launch(workers=workers, **settings), [1, 2])
    nginx, port = start_nginx(tmp_path, [replica.port for replica in replicas])
    request.addfinalizer(nginx.kill)
    url = f"http://127.0.0.1:{port}"
    # With Origin, as from the /docs page: nginx must pass on a Host that matches it.
    headers = {"Authorization": "Bearer key", "Origin": url}
    http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
    rows, taken, stop = random_rows(100_000), itertools.count(10), threading.Event()
    expect(http.post("/fit", json=line(2) | {"name": "fixed"}), 201)
    expect(http.post("/fit", json=as_json(rows[:10]) | {"name": "growing"}), 201)
    refusal(http.get("/models?prefix=private", headers={"Authorization": "Bearer other"}), 401)

    def predict():
        reply = expect(http.post("/predict", json={"model": "fixed", "X": [[10]]}), 200)
        assert reply["predictions"] == pytest.approx([21])

    def append():
        expect(http.post("/models/growing/append", json=as_json(rows[[next(taken)]])), 201)

    def keep_calling(call):
        while not stop.wait(0.01):
            call()

    def wait_for_traffic(replica):
        seen = replica.log.count("/append")
        wait_until(lambda: replica.log.count("/append") > seen + 2, what="traffic")

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_calling, call) for call in (predict, append) * 2]
        try:
            for replica in replicas:
                wait_for_traffic(replica)
                assert replica.stop() == 0
                wait_for_traffic(replica.start())
            # Nor does a crash: nginx sends the request on, and its key makes it count once.
            replicas[0].kill()
            wait_for_traffic(replicas[1])
        finally:
            stop.set()
            for caller in callers:
                caller.result()

    assert_fits(http.get("/models/growing").json(), rows[: next(taken)])
    assert "private" not in (tmp_path / "access.log").read_text()


def test_a_name_locked_by_a_silent_replica_does_not_hold_up_the_others(launch, postgres):
    url = postgres.new_database()
    server = launch(database_url=url)
    server.fit(name="held", **line(1))

    with postgres.connect(url) as silent, ThreadPoolExecutor(1) as pool:
        with silent.transaction():
            silent.execute("SELECT * FROM names WHERE name = 'held' FOR UPDATE")
            waiting = pool.submit(server.fit, name="held", **line(2))
            assert server.fit(name="free", **line(3))["version"] == 1
            assert (slope_served(server, "held"), waiting.done()) == (1, False)
        assert waiting.result()["version"] == 2

    assert version_numbers(server, "held") == [1, 2]
