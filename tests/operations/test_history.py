"""What deletes versions, and what a long history costs."""

import base64
import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from tests.operations.helpers import (
    as_json,
    line,
    random_rows,
    set_alias,
    slope_served,
    sql,
    version_numbers,
)
from tests.operations.programs import ROOT
from tests.servers import expect, refusal, wait_until


def append(server, name, rows=None, **options):
    body = line(1) if rows is None else as_json(rows)
    return expect(server.http.post(f"/models/{name}/append", json=body | options), 201)


def import_into(server, name, **options):
    source = server.fit(**line(9), **options)["model"]
    export = server.http.get(f"/models/{source}/export").json()
    return expect(server.http.post("/import", json=export, params={"name": name}), 201)


def keeps(*replies):
    return [reply["options"].get("keep_versions") for reply in replies]


def test_an_import_and_appends_to_it_delete_nothing(each_store, name):
    for slope in (1, 2):
        each_store.fit(name=name, **line(slope))

    replies = import_into(each_store, name, keep_versions=1), append(each_store, name)

    assert version_numbers(each_store, name) == [1, 2, 3, 4]
    assert keeps(*replies) == [None, None]


def test_the_names_own_value_outlasts_an_import(each_store, name):
    for slope in (1, 2):
        each_store.fit(name=name, keep_versions=2, **line(slope))

    imported = import_into(each_store, name, keep_versions=1)
    assert version_numbers(each_store, name) == [1, 2, 3]
    appended = append(each_store, name)

    assert version_numbers(each_store, name) == [3, 4]
    assert keeps(imported, appended) == [2, 2]


def test_appends_follow_the_latest_fit_and_not_the_version_they_build_on(each_store, name):
    each_store.fit(name=name, keep_versions=1, **line(1))
    each_store.fit(name=name, **line(2))

    replies = append(each_store, name, from_version=1), append(each_store, name)
    assert (version_numbers(each_store, name), keeps(*replies)) == ([1, 2, 3, 4], [None, None])

    each_store.fit(name=name, keep_versions=5, **line(3))
    assert keeps(append(each_store, name, from_version=1)) == [5]
    assert version_numbers(each_store, name) == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("tag", ["", "@1"])
def test_a_deleted_name_forgets_its_value(each_store, name, tag):
    each_store.fit(name=name, keep_versions=1, **line(1))
    each_store.http.delete(f"/models/{name}{tag}")

    import_into(each_store, name)
    append(each_store, name)

    assert version_numbers(each_store, name) == [2, 3]


def test_a_value_that_0_2_stored_deletes_nothing_until_it_is_set_again(launch, tmp_path):
    shutil.copy(ROOT / "tests/stored/format-1/store.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        [(stored,)] = connection.execute("SELECT description FROM versions WHERE name = 'sensor'")
        stored = stored.replace(b'"options":{', b'"options":{"keep_versions":1,')
        connection.execute("UPDATE versions SET description = ? WHERE name = 'sensor'", [stored])
    server, body = launch(), {"records": [{"x": 1, "day": "01/02/2024", "y": 2}]}

    reply = expect(server.http.post("/models/sensor/append", json=body), 201)
    assert (version_numbers(server, "sensor"), keeps(reply)) == ([1, 2], [None])
    assert [warning["code"] for warning in reply["warnings"]] == ["versions_kept"]

    for query, version in [("?keep_versions=1", 3), ("", 4)]:
        reply = expect(server.http.post(f"/models/sensor/append{query}", json=body), 201)
        assert (version_numbers(server, "sensor"), keeps(reply)) == ([version], [1])
        assert reply["warnings"] == []


def stored_bytes(server, name):
    parts = {
        "versions": "length(brief) + length(description)",
        "contents": "length(parameters) + length(statistics)",
        "content_pieces": "length(data)",
    }
    return sum(
        sql(server, f"SELECT sum({size}) FROM {table} WHERE name = :name", name=name) or 0
        for table, size in parts.items()
    )


def sample_of(server, reference):
    sample = json.loads(server.http.get(f"/models/{reference}/export").content)["statistics"][
        "sample"
    ]
    values, target = (np.frombuffer(base64.b64decode(sample[k])) for k in ("values", "target"))
    return {tuple(row) for row in np.column_stack([values.reshape(len(target), -1), target])}


def test_versions_share_a_sample_and_the_last_to_go_frees_it(each_store, name):
    # So few rows have come before that nearly every append changes the sample.
    rows, http = random_rows(1040, 12), each_store.http
    each_store.fit(name=name, keep_sample=True, **as_json(rows[:1000]))
    first, samples = stored_bytes(each_store, name), {1: sample_of(each_store, name)}
    for row in rows[1000:]:
        version = append(each_store, name, row[None])["version"]
        samples[version] = sample_of(each_store, name)
        assert samples[version] - samples[version - 1] <= {tuple(row)}

    assert (stored_bytes(each_store, name) - first) / 40 < 12 * 1024
    assert {len(sample) for sample in samples.values()} == {12_000 // 13}
    assert samples[1] <= set(map(tuple, rows[:1000]))
    assert len(samples[41] - samples[1]) > 25

    append(each_store, name, rows[:1], from_version=3)
    assert sample_of(each_store, name) - samples[3] <= {tuple(rows[0])}
    each_store.fit(name=name, **line(1))
    for version in {*range(1, 43)} - {2, 20}:
        assert http.delete(f"/models/{name}@{version}").status_code == 204
    assert [sample_of(each_store, f"{name}@{n}") for n in (2, 20)] == [samples[2], samples[20]]
    for version in (2, 20):
        http.delete(f"/models/{name}@{version}")
    assert stored_bytes(each_store, name) < 4096


def give_history(server, name, count):
    """Copied in the database, since appending one by one would take minutes."""
    server.fit(name=name, **line(2))
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    rest = {"versions": "brief, description", "contents": "format, parameters, statistics"}
    for table, columns in rest.items():
        copies = f"SELECT name, i, {columns} FROM n, {table} WHERE name = :name"
        sql(server, f"INSERT INTO {table} {numbers} {copies}", name=name)
    sql(server, f"UPDATE names SET last_version = {count} WHERE name = :name", name=name)


def count_of(server, name):
    return sql(server, "SELECT count(*) FROM versions WHERE name = :name", name=name)


@pytest.mark.parametrize("way", ["delete", "prune"])
def test_other_writes_get_their_turn_while_many_versions_go(each_store, name, way):
    give_history(each_store, name, 5000)
    if way == "prune":
        set_alias(each_store, name, "old", 700)

    def remove():
        if way == "delete":
            return each_store.http.delete(f"/models/{name}")
        return each_store.http.post("/fit", json=line(3) | {"name": name, "keep_versions": 2})

    with ThreadPoolExecutor(1) as pool:
        removing, between = pool.submit(remove), 0
        while not removing.done():
            before = count_of(each_store, name)
            each_store.fit(**line(1))
            between += before < 5000 and count_of(each_store, name) > 3

    assert removing.result().is_success
    assert between
    if way == "prune":
        assert count_of(each_store, name) == 3
        assert [slope_served(each_store, f"{name}@{n}") for n in (700, 5000, 5001)] == [2, 2, 3]
    else:
        assert stored_bytes(each_store, name) == 0


def test_a_fit_that_comes_during_a_long_deletion_is_kept(each_store, name):
    give_history(each_store, name, 5000)

    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(each_store.http.delete, f"/models/{name}")
        wait_until(lambda: count_of(each_store, name) < 5000)
        each_store.fit(name=name, **line(3))

    assert (deleting.result().status_code, version_numbers(each_store, name)) == (204, [5001])


def test_a_deletion_cut_short_leaves_the_newest_versions_and_can_be_repeated(launch):
    server = launch()
    give_history(server, "m", 10_000)
    server.fit(name="m", **line(5))

    def kill_midway():
        while count_of(server, "m") > 10_000:
            pass
        server.kill()

    threading.Thread(target=kill_midway, daemon=True).start()
    with pytest.raises(httpx.TransportError):
        server.http.delete("/models/m")
    server.process.wait()

    oldest = sql(server.start(), "SELECT min(version) FROM versions")
    assert 1 < oldest == 10_002 - count_of(server, "m")
    assert [slope_served(server, each) for each in ("m", f"m@{oldest}")] == [5, 2]
    assert server.http.delete("/models/m").status_code == 204
    refusal(server.http.get("/models/m"), 404)
    assert stored_bytes(server, "m") == 0
