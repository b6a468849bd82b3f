"""A repeated read of a model skips the store, and must never show what is no longer so."""

import pytest

from tests.operations.helpers import (
    NPY,
    as_npy,
    line,
    metric,
    random_rows,
    set_alias,
    slope_served,
    sql,
    together,
)
from tests.servers import expect, refusal

VIEWS = ["", "/summary", "/coefficients", "/export"]


def versions_shown(server, reference):
    """By every view, several times, so that each worker has replies to repeat."""
    replies = (server.http.get(f"/models/{reference}{view}") for view in VIEWS * 4)
    bodies = (reply.json() for reply in replies)
    return {body.get("code") or body.get("description", body)["model"] for body in bodies}


@pytest.mark.parametrize("width", [3, 400])
def test_a_repeat_is_the_same_reply_and_does_not_read_the_store(launch, width):
    server = launch()
    expect(server.send("/fit", as_npy(random_rows(500, width)), NPY, name="m"), 201)
    paths = [f"/models/m{view}" for view in [*VIEWS, "/export?format=onnx"]]
    first = [server.http.get(path) for path in paths]

    sql(server, "DELETE FROM versions")
    again = [server.http.get(path) for path in paths]

    for one, other in zip(first, again, strict=True):
        assert (other.status_code, other.content) == (200, one.content)
        assert one.headers.pop("x-request-id") != other.headers.pop("x-request-id")
        assert dict(one.headers) | {"date": ""} == dict(other.headers) | {"date": ""}
    assert metric(server, "requests_total", route="/models/{ref}/summary") == 2
    refusal(server.http.get("/models/m/summary?level=0.9"), 404)


def test_every_worker_shows_each_change_at_once(each_store):
    server, name = each_store, "repeated"
    server.fit(name=name, **line(1))
    set_alias(server, name, "live", 1)
    assert versions_shown(server, name) == versions_shown(server, f"{name}@live") == {f"{name}@1"}

    expect(server.http.post(f"/models/{name}/append", json=line(2)), 201)
    assert versions_shown(server, name) == {f"{name}@2"}
    assert versions_shown(server, f"{name}@live") == {f"{name}@1"}

    set_alias(server, name, "live", 2)
    assert versions_shown(server, f"{name}@live") == {f"{name}@2"}
    assert versions_shown(server, f"{name}@1") == {f"{name}@1"}

    assert server.http.delete(f"/models/{name}@1").status_code == 204
    assert versions_shown(server, f"{name}@1") == {"model_not_found"}


def test_another_machines_write_shows_at_once(launch, postgres):
    url = postgres.new_database()
    one, other = together(lambda _: launch(database_url=url), range(2))

    for version in (1, 2):
        one.fit(name="m", **line(version))
        assert versions_shown(other, "m") == {f"m@{version}"}


def test_a_request_that_differs_gets_its_own_reply(launch):
    server = launch(api_keys="full-key", read_keys="read-key")
    server.http.headers["Authorization"] = "Bearer full-key"
    server.fit(name="m", **line(2))
    for view in VIEWS:
        expect(server.http.get(f"/models/m{view}"), 200)
    get, summary = server.http.get, "/models/m/summary"

    refusal(get("/models/m/export", headers={"Authorization": "Bearer read-key"}), 403)
    refusal(get(summary, headers={"Authorization": "Bearer wrong"}), 401)
    refusal(get(summary, headers={"Accept": "image/png"}), 406)
    refusal(server.http.post(summary), 405)
    for body in (b"{}", iter([b"{}"])):
        refusal(server.http.request("GET", summary, content=body), 422, "unexpected_body")
    assert get(summary, params={"level": 0.5}).json()["level"] == 0.5
    assert get(summary, headers={"Accept": "text/plain"}).headers["content-type"].startswith("text")


def test_a_server_that_reaches_the_store_by_a_link_sees_changes_at_once(launch, tmp_path):
    one = launch(database_url=f"sqlite:///{tmp_path}/real.db")
    (tmp_path / "link.db").symlink_to("real.db")
    other = launch(database_url=f"sqlite:///{tmp_path}/link.db")

    for slope in (1, 2):
        one.fit(name="m", **line(slope))
        assert (versions_shown(other, "m"), slope_served(other, "m")) == ({f"m@{slope}"}, slope)
