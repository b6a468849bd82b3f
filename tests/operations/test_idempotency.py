"""A write that is retried counts once."""

import time

import httpx
import pytest

from fitline import Client, errors
from tests.operations.helpers import (
    as_json,
    assert_fits,
    line,
    open_request,
    random_rows,
    slow,
    together,
    version_numbers,
    wait_for_fits,
    wait_for_job,
)
from tests.servers import expect, free_port, refusal, wait_until

ROWS = random_rows(20)


def post(server, path, body, key, **options):
    return server.http.post(path, json=body, headers={"Idempotency-Key": key}, **options)


@pytest.mark.parametrize("route", ["/fit", "/models/{}/append", "/import", "/jobs"])
def test_racing_and_later_retries_get_the_first_reply(each_store, name, route):
    each_store.fit(name=name, **as_json(ROWS[:10]))
    body = {
        "/import": each_store.http.get(f"/models/{name}/export").json(),
        "/models/{}/append": as_json(ROWS[10:]),
    }.get(route, as_json(ROWS) | {"name": name})

    replies = together(lambda _: post(each_store, route.format(name), body, name), range(8))
    replies.append(post(each_store, route.format(name), body, f'"{name}"'))

    assert len({(r.status_code, r.headers["location"], r.content) for r in replies}) == 1
    if route == "/jobs":
        wait_for_job(each_store, replies[0].json()["id"], "succeeded")
    assert version_numbers(each_store, name) == [1, 2]


def test_a_key_cannot_be_reused_for_other_rows_but_a_refusal_leaves_it_free(each_store, name):
    refusal(post(each_store, "/fit", {"name": name, "X": [[1], [2]], "y": [1]}, name), 422)
    expect(post(each_store, "/fit", line(1) | {"name": name}, name), 201)

    refusal(post(each_store, "/fit", line(2) | {"name": name}, name), 422, "idempotency_key_reused")
    assert version_numbers(each_store, name) == [1]


def test_a_retry_after_a_timeout_counts_once(each_store, name):
    body = slow(150_000) | {"name": name}
    with pytest.raises(httpx.ReadTimeout):
        post(each_store, "/fit", body, name, timeout=httpx.Timeout(30, read=0.05))

    assert expect(post(each_store, "/fit", body, name), 201)["version"] == 1
    wait_for_fits(each_store, 0)
    assert version_numbers(each_store, name) == [1]


def test_a_retry_after_a_dropped_connection_counts_once(each_store, name):
    each_store.fit(name=name, **as_json(ROWS[:10]))
    path, body = f"/models/{name}/append", as_json(ROWS[10:])
    sent = httpx.Request("POST", each_store.url, json=body).content
    with open_request(each_store, path, sent[:50], length=len(sent)):
        pass
    with open_request(each_store, path, sent, headers={"Idempotency-Key": name}):
        wait_until(lambda: len(version_numbers(each_store, name)) == 2)

    assert_fits(expect(post(each_store, path, body, name), 201), ROWS)
    assert version_numbers(each_store, name) == [1, 2]


class Unreliable(httpx.HTTPTransport):
    """The server gets every request, and the first replies are lost or replaced."""

    def __init__(self, *faults):
        super().__init__()
        self.faults, self.times = list(faults), []

    def handle_request(self, request):
        self.times.append(time.monotonic())
        response = super().handle_request(request)
        if not self.faults:
            return response
        response.close()
        if isinstance(fault := self.faults.pop(0), Exception):
            raise fault
        return fault


def test_the_client_retries_by_itself_and_the_rows_count_once(server, name):
    server.fit(name=name, **as_json(ROWS[:10]))
    busy = httpx.Response(503, headers={"Retry-After": "1"})
    transport = Unreliable(busy, httpx.ReadError("lost"), httpx.ReadTimeout("late"))

    with Client(server.url, transport=transport) as client:
        model = client.append(name, ROWS[10:, :-1], ROWS[10:, -1])

    assert_fits(model.model_dump(), ROWS)
    assert version_numbers(server, name) == [1, 2]
    first, second, third, fourth = transport.times
    assert (second - first >= 1, third - second >= 0.4, fourth - third >= 0.8) == (True,) * 3


def test_a_retried_delete_is_not_reported_missing(server, name):
    server.fit(name=name, **line(1))

    with Client(server.url, transport=Unreliable(httpx.ReadError("lost"))) as client:
        client.delete(name)
        with pytest.raises(errors.NotFoundError):
            client.delete(name)


def test_the_client_outlasts_a_server_killed_in_mid_fit(launch, name):
    server = launch()

    def fit():
        with Client(server.url, retries=12) as client:
            body = slow(500_000)
            return client.fit(body.pop("X"), body.pop("y"), name=name, **body)

    def crash():
        wait_for_fits(server, 1)
        server.kill()
        server.start()

    model, _ = together(lambda step: step(), [fit, crash])

    assert model.coefficients == pytest.approx([2])
    assert version_numbers(server, name) == [1]


def test_the_client_gives_up_with_the_address():
    url = f"http://127.0.0.1:{free_port()}"
    with Client(url, retries=1) as client, pytest.raises(errors.UnavailableError, match=url):
        client.models()
