"""Names, versions and aliases, on SQLite and on PostgreSQL, across two workers."""

import numpy as np
import pytest

from service.model.stored import FORMAT
from service.storage.pieces import PIECE_BYTES
from tests.operations.helpers import (
    NPY,
    as_json,
    as_npy,
    assert_fits,
    fork_fitline,
    line,
    random_rows,
    set_alias,
    slope_served,
    sql,
    together,
    version_numbers,
)
from tests.servers import expect, refusal


def test_fitting_a_name_again_adds_a_version_and_leaves_the_old_one(each_store, name):
    first = each_store.fit(name=name, **line(2))
    response = each_store.http.post("/fit", json=line(3) | {"name": name})

    assert response.headers["location"] == f"/models/{name}@2"
    assert expect(each_store.http.get(f"/models/{name}@1"), 200) == first
    assert expect(each_store.http.get(f"/models/{name}"), 200) == response.json()
    assert [slope_served(each_store, name + tag) for tag in ("", "@1", "@2")] == [3, 2, 3]


def test_names_differ_by_case_and_are_generated_when_left_out(each_store, name):
    names = [name, name.upper(), name.ljust(128, "."), None, None]
    models = [each_store.fit(name=each, **line(slope)) for slope, each in enumerate(names)]

    assert [model["version"] for model in models] == [1] * 5
    assert [slope_served(each_store, model["name"]) for model in models] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("bad", ["", "-a", "a/b", "a@1", "a" * 129, "a\n", "a\0", "é"])
def test_a_name_outside_the_pattern_is_refused(each_store, bad):
    refusal(each_store.http.post("/fit", json=line(1) | {"name": bad}), 422, "invalid_option")


def test_the_next_request_sees_a_change_on_either_worker(each_store, name):
    for version in range(1, 11):
        each_store.fit(name=name, **line(version))
        set_alias(each_store, name, "live", version)
        served = together(lambda tag: slope_served(each_store, name + tag), ["", "@live"] * 4)
        assert served == [version] * 8
    each_store.http.delete(f"/models/{name}/aliases/live")
    each_store.http.delete(f"/models/{name}")

    for tag in ["", "@live", "@10"] * 4:
        response = each_store.http.post("/predict", json={"model": name + tag, "X": [[1]]})
        refusal(response, 404, "model_not_found")


def test_an_alias_rolls_back_and_guards_its_version(each_store, name):
    http = each_store.http
    for slope in (1, 2, 3):
        each_store.fit(name=name, **line(slope))
    set_alias(each_store, name, "live", 2)
    set_alias(each_store, name, "live", 1)

    refusal(http.put(f"/models/{name}/aliases/live", json={"version": 4}), 404)
    refusal(http.put(f"/models/{name}/aliases/1st", json={"version": 1}), 422)
    refusal(http.delete(f"/models/{name}/aliases/other"), 404)
    for tag in ("", "@1", "@live"):
        refusal(http.delete(f"/models/{name}{tag}"), 409, "held_by_alias", "live")
    assert slope_served(each_store, f"{name}@live") == 1
    assert http.get(f"/models/{name}/versions").json()["aliases"] == {"live": 1}
    assert http.delete(f"/models/{name}@2").status_code == 204
    assert version_numbers(each_store, name) == [1, 3]


def test_a_version_number_is_never_used_twice(each_store, name):
    each_store.fit(name=name, **line(1))
    each_store.fit(name=name, **line(2))
    assert each_store.http.delete(f"/models/{name}@2").status_code == 204
    assert slope_served(each_store, name) == 1
    assert each_store.fit(name=name, **line(3))["version"] == 3

    assert each_store.http.delete(f"/models/{name}").status_code == 204
    refusal(each_store.http.delete(f"/models/{name}"), 404)
    refusal(each_store.http.get(f"/models/{name}/versions"), 404)
    assert each_store.http.get("/models", params={"prefix": name}).json()["models"] == []
    assert each_store.fit(name=name, **line(4))["version"] == 4


def _pages(server, path, key, **query):
    while True:
        page = expect(server.http.get(path, params=query), 200)
        yield [entry["model"] for entry in page[key]]
        if page["next"] is None:
            return
        query["cursor"] = page["next"]


def test_listing_pages_through_names_in_code_point_order(each_store, name):
    for ending in ["b", "A", "_x", "a", "-1", "B", "a"]:
        each_store.fit(name=name + ending, **line(1))

    pages = list(_pages(each_store, "/models", "models", prefix=name, limit=2))

    expected = [["-1@1", "A@1"], ["B@1", "_x@1"], ["a@2", "b@1"]]
    assert pages == [[name + ending for ending in page] for page in expected]
    # An underscore is a wildcard in SQL, and not here.
    assert list(_pages(each_store, "/models", "models", prefix=f"{name}_")) == [[f"{name}_x@1"]]


def test_a_search_ignores_case_and_has_no_wildcards(each_store, name):
    for ending in ("_A", "-a"):
        each_store.fit(name=name + ending, **line(1))

    def found(text):
        page = each_store.http.get("/", params={"q": name[2:] + text}).text
        return [ending for ending in ("_A", "-a") if name + ending in page]

    assert [found(text) for text in ("", "_a", "%", "/")] == [["_A", "-a"], ["_A"], [], []]


def test_racing_fits_each_get_a_version_of_their_own(each_store, name):
    models = together(lambda slope: each_store.fit(name=name, **line(slope)), range(12))

    assert [slope_served(each_store, model["model"]) for model in models] == list(range(12))
    pages = list(_pages(each_store, f"/models/{name}/versions", "versions", limit=5))
    assert pages == [[f"{name}@{n}" for n in range(i, min(i + 5, 13))] for i in (1, 6, 11)]


def test_fifty_racing_appends_all_count_once(each_store, name):
    rows = random_rows(110)
    each_store.fit(name=name, **as_json(rows[:10]))

    def append(batch):
        return expect(each_store.http.post(f"/models/{name}/append", json=as_json(batch)), 201)

    models = together(append, np.split(rows[10:], 50))

    assert sorted(model["version"] for model in models) == list(range(2, 52))
    assert_fits(each_store.http.get(f"/models/{name}").json(), rows)


def test_keep_versions_spares_only_the_newest_and_the_aliased(each_store, name):
    rows = random_rows(15)
    each_store.fit(name=name, keep_versions=2, **as_json(rows[:10]))
    set_alias(each_store, name, "first", 1)
    for row in rows[10:]:
        expect(each_store.http.post(f"/models/{name}/append", json=as_json(row[None])), 201)

    assert version_numbers(each_store, name) == [1, 5, 6]
    refusal(each_store.http.post("/predict", json={"model": f"{name}@4", "X": [[1, 2, 3]]}), 404)
    assert_fits(each_store.http.get(f"/models/{name}").json(), rows)


def test_large_statistics_are_stored_in_pieces_and_read_back_whole(each_store, name, tmp_path):
    """Neither database can hold the largest in one value."""
    rows = random_rows(1200, 1000)
    expect(each_store.send("/fit", as_npy(rows[:1100]), NPY, name=name, keep_sample=True), 201)
    export = each_store.http.get(f"/models/{name}/export").content

    assert_fits(
        expect(each_store.send(f"/models/{name}/append", as_npy(rows[1100:]), NPY), 201), rows
    )

    longest = "SELECT max(length({})) FROM {}"
    for place in [("statistics", "contents"), ("data", "content_pieces")]:
        assert sql(each_store, longest.format(*place)) <= PIECE_BYTES < len(export)
    url = each_store.settings["database_url"]
    assert fork_fitline("export", tmp_path / "all", "--database-url", url).returncode == 0
    assert export in (tmp_path / "all").read_bytes().splitlines()
    assert each_store.http.delete(f"/models/{name}").status_code == 204


def test_a_version_of_a_newer_format_is_refused(each_store, name):
    each_store.fit(name=name, **line(1))
    each_store.fit(name=name, **line(2))
    newer = f"UPDATE contents SET format = {FORMAT + 1} WHERE name = :name AND version = 2"
    sql(each_store, newer, name=name)
    http = each_store.http

    for response in [
        http.post("/predict", json={"model": name, "X": [[1]]}),
        http.post(f"/models/{name}/append", json=line(2)),
        *(http.get(f"/models/{name}/{part}") for part in ("summary", "export")),
    ]:
        refusal(response, 409, "newer_format", "Upgrade Fitline")

    assert slope_served(each_store, f"{name}@1") == 1
    assert http.delete(f"/models/{name}").status_code == 204


def test_a_refusal_stores_nothing(each_store, name):
    refusal(each_store.http.post("/fit", json={"name": name, "X": [[1], [2]], "y": [1]}), 422)

    assert each_store.fit(name=name, **line(1))["version"] == 1
