"""Writes that wait for a commit share the next one, and each stands or falls alone."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager

import httpx
import orjson
import pytest

from service.app import in_process
from service.features.fit.saving import Write
from service.runtime.errors import AbandonedError, UnavailableError
from service.runtime.settings import Settings
from service.runtime.workspace import Workspace
from service.services import Services
from service.storage.database import run
from service.storage.receipts import AlreadyDoneError, Receipt
from service.storage.store import Store
from tests.operations.helpers import as_json, line, random_rows, version_numbers
from tests.servers import expect, refusal


@pytest.fixture(scope="module")
def models(server):
    """A small one and a large one."""
    bodies = [line(2), as_json(random_rows(220, 200))]
    with closing(Services(Settings(database_url=server.settings["database_url"]))) as services:
        return [services.store.model(server.fit(**body)["model"]) for body in bodies]


@pytest.fixture
def services(tmp_path):
    with closing(Services(Settings(database_url=f"sqlite:///{tmp_path}/store.db"))) as services:
        yield services


def write(services, also=lambda connection, reply: None):
    return Write(services, Workspace(services.resources), also)


@contextmanager
def one_group(services, model, statement="SELECT 1"):
    """Holds a commit open, so that the writes in the block wait for the next."""
    began, go_on = threading.Event(), threading.Event()

    def hold(connection, reply):
        run(connection, statement)
        began.set()
        go_on.wait(60)

    write(services, hold).save("first", model)
    assert began.wait(60)
    try:
        yield
    finally:
        go_on.set()


def committed(services):
    """As another process would see them."""
    with closing(sqlite3.connect(services.store.database.path)) as connection:
        rows = connection.execute("SELECT name || '@' || version FROM versions")
        return {reference for (reference,) in rows} - {"first@1"}


def reference(saved):
    return orjson.loads(saved.result(60))["model"]


def test_waiting_writes_commit_together_and_none_is_answered_before(services, models):
    seen_by_last = []

    def look(connection, reply):
        seen_by_last.append((committed(services), [each.done() for each in saved[:3]]))

    with one_group(services, models[0]):
        saved = [write(services).save(name, models[0]) for name in "aba"]
        saved.append(write(services, look).save("c", models[0]))

    assert list(map(reference, saved)) == ["a@1", "b@1", "a@2", "c@1"]
    assert seen_by_last == [(set(), [False] * 3)]
    assert committed(services) == {"a@1", "b@1", "a@2", "c@1"}


@pytest.mark.parametrize("error", [AbandonedError, sqlite3.IntegrityError])
def test_a_write_that_fails_halfway_fails_no_other_and_uses_no_number(services, models, error):
    def fail(connection, reply):
        raise error

    with one_group(services, models[0]):
        before = write(services).save("a", models[0])
        failing = write(services, fail).save("a", models[0])
        after = write(services).save("a", models[0])

    assert isinstance(failing.exception(60), error)
    assert [reference(before), reference(after)] == ["a@1", "a@2"]
    assert committed(services) == {"a@1", "a@2"}


def test_a_retry_in_the_same_group_gets_the_first_reply(services, models):
    receipt = Receipt("key", "request")
    with one_group(services, models[0]):
        first, retry = (write(services, receipt.record).save("a", models[0]) for _ in range(2))

    assert isinstance(retry.exception(60), AlreadyDoneError)
    assert retry.exception().reply == first.result()
    assert committed(services) == {"a@1"}


def test_a_write_that_fills_the_disk_leaves_room_for_the_small_ones_beside_it(services, models):
    small, large = models
    # SQLite reports this limit as it does a full disk.
    with one_group(services, small, "PRAGMA max_page_count = 50"):
        saved = [write(services).save(*each) for each in [("a", small), ("b", large), ("c", small)]]

    with pytest.raises(UnavailableError, match="full"):
        saved[1].result(60)
    assert [reference(saved[0]), reference(saved[2])] == ["a@1", "c@1"]
    assert committed(services) == {"a@1", "c@1"}


@pytest.mark.parametrize("z", [5, None])
def test_an_append_to_a_model_replaced_meanwhile_joins_the_new_one_or_is_refused(
    server, name, monkeypatch, z
):
    rows = [{"x": 0, "z": 1, "y": 3}, {"x": 1, "z": 2, "y": 6}]
    server.fit(records=rows, target="y", features=["x"], name=name)
    add = Store.add

    def add_after_a_rival(*arguments):
        server.fit(records=rows, target="y", features=["z"], name=name)
        return add(*arguments)

    async def append():
        async with in_process(database_url=server.settings["database_url"]) as app:
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
            row = {"x": 2, "z": z, "y": 15}
            return await http.post(f"/models/{name}/append", json={"records": [row]})

    monkeypatch.setattr(Store, "add", add_after_a_rival)
    reply = asyncio.run(append())

    if z is None:
        refusal(reply, 409, "model_changed", "replaced", "'z'")
        assert version_numbers(server, name) == [1, 2]
    else:
        model = expect(reply, 201)
        assert (model["version"], model["rows"], model["terms"]) == (3, 3, ["z"])
        assert model["coefficients"] == pytest.approx([3])
