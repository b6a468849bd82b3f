"""The layers that hold a model's groups: sharing, pruning, races, backups and imports."""

import base64
import copy
from contextlib import closing

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pytest

from fitline import media
from service.model.kinds.grouped.table import GroupTable
from service.model.layers import NewPages
from service.runtime.problems import problem_of
from service.runtime.settings import Settings
from service.storage.layer_pages import LayerGoneError
from service.storage.opening import open_store
from tests.grouped import (
    append,
    assert_close,
    coefficients,
    fit,
    fitted_alone,
    post,
    predict,
    stores,
)
from tests.operations.helpers import fork_fitline, set_alias, sql, together, version_numbers
from tests.servers import expect, refusal
from tests.tables import parquet

# They fill several pages.
ROWS = stores([5] * 1000)


def stored(server, name):
    query = "SELECT sum(length(data)) FROM layer_pages WHERE name = :name"
    return sql(server, query, name=name) or 0


def touching(*keys):
    rows = stores([4] * len(keys), seed=sum(keys))
    return rows.assign(store=np.take(keys, rows.store))


def assert_holds(server, model, *batches):
    rows = pd.concat(batches)
    # For speed, only some of the groups that the first batch alone has.
    rows = rows[(rows.store % 50 == 0) | rows.store.isin(rows.store[len(batches[0]) :])]
    assert_close(predict(server, model, rows)["predictions"], fitted_alone(rows, rows))
    assert len(coefficients(server, model)) == 3 * pd.concat(batches).store.nunique()


def test_an_append_stores_only_the_groups_that_it_touches(each_store, name):
    fit(each_store, ROWS, name=name)
    whole, scattered = stored(each_store, name), touching(*range(0, 1000, 100))

    append(each_store, name, scattered)

    assert stored(each_store, name) - whole == pytest.approx(whole / 100, rel=0.05)
    assert_holds(each_store, f"{name}@1", ROWS)
    assert_holds(each_store, name, ROWS, scattered)


def test_many_appends_leave_few_layers_and_pruning_frees_the_rest(each_store, name):
    fit(each_store, ROWS, name=name, keep_versions=1)
    whole, batches = stored(each_store, name), [touching(key, 2 * key) for key in range(490, 520)]

    for batch in batches:
        sql(each_store, "UPDATE retired_layers SET since = since - 61 WHERE name = :n", n=name)
        append(each_store, name, batch)

    assert sql(each_store, "SELECT count(*) FROM version_layers WHERE name = :n", n=name) <= 6
    assert stored(each_store, name) < 1.07 * whole
    assert_holds(each_store, name, ROWS, *batches)


def test_a_version_keeps_its_groups_when_those_it_shares_them_with_go(each_store, name):
    batches = [touching(1, 2, 3, 4, 5), touching(2), touching(3, 2000)]
    fit(each_store, ROWS, name=name)
    append(each_store, name, batches[0])
    append(each_store, name, batches[1])
    set_alias(each_store, name, "live", 3)

    append(each_store, name, batches[2], from_version=2, keep_versions=1)

    assert version_numbers(each_store, name) == [3, 4]
    assert_holds(each_store, f"{name}@live", ROWS, *batches[:2])
    assert_holds(each_store, name, ROWS, batches[0], batches[2])
    for path in (f"{name}/aliases/live", f"{name}@4"):
        assert each_store.http.delete(f"/models/{path}").status_code == 204
    assert_holds(each_store, name, ROWS, *batches[:2])
    assert each_store.http.delete(f"/models/{name}").status_code == 204
    assert stored(each_store, name) == 0


def test_a_request_reads_on_from_a_version_that_an_append_has_pruned(server, name):
    fit(server, ROWS, name=name, keep_versions=1)
    with closing(open_store(Settings(database_url=server.settings["database_url"]))) as store:
        pruned = GroupTable.of(store.model(name))

        append(server, name, ROWS)

        assert version_numbers(server, name) == [2]
        assert pruned.find(["7"]).rows.tolist() == [5]
        assert server.http.delete(f"/models/{name}").status_code == 204
        with pytest.raises(LayerGoneError) as gone:
            pruned.find(["7"])
    assert problem_of(gone.value, "")["status"] == 404


def test_intervals_come_from_the_newest_version_if_the_last_known_one_has_gone(each_store, name):
    fit(each_store, ROWS, name=name)
    append(each_store, name, touching(7))
    assert predict(each_store, name, ROWS[:1])["model"] == f"{name}@2"
    sql(each_store, "DELETE FROM versions WHERE name = :name AND version = 2", name=name)

    assert predict(each_store, name, ROWS[:1], interval="prediction")["model"] == f"{name}@1"


def test_racing_appends_lose_no_row(each_store, name):
    fit(each_store, ROWS, name=name, keep_versions=1)
    batches = [touching(7, 1000 + key) for key in range(16)]

    replies = together(lambda batch: append(each_store, name, batch), batches)

    assert sorted(reply["groups"] for reply in replies) == list(range(1001, 1017))
    assert_holds(each_store, name, ROWS, *batches)


def test_a_backup_holds_each_layer_once_and_restores_it(launch, database_url, tmp_path):
    source, file = launch(database_url=f"sqlite:///{tmp_path}/source.db"), tmp_path / "backup"
    batches = [touching(1, 2, 3), touching(2), touching(5000)]
    fit(source, ROWS, name="m")
    for batch in batches[:2]:
        append(source, "m", batch)

    fork_fitline("export", file, "--database-url", source.settings["database_url"])
    result = fork_fitline("import", file, "--database-url", database_url)

    assert result.stdout == "Imported 3 versions.\n", result.stderr
    restored = launch(database_url=database_url)
    assert file.stat().st_size < 1.5 * stored(source, "m") == 1.5 * stored(restored, "m")
    for path in ("/models/m@2/export", "/models/m/export"):
        assert restored.http.get(path).content == source.http.get(path).content
    append(restored, "m", batches[2])
    assert_holds(restored, "m", ROWS, *batches)


@pytest.mark.parametrize(
    "options", [{}, {"shrink": True}, {"half_life": 9, "degree": 2, "time_column": "t"}], ids=str
)
def test_an_imported_model_predicts_and_appends_as_its_original(server, name, options):
    fit(
        server,
        stores([9] * 400).assign(t=1),
        name=name,
        features=["a", "b"],
        keep_sample=True,
        **options,
    )
    append(server, name, touching(3, 1500, 1500).assign(t=2))
    exported = server.http.get(f"/models/{name}/export").content

    expect(server.send("/import", exported, media.JSON, name=f"{name}-copy"), 201)

    replies = []
    for model in (name, f"{name}-copy"):
        append(server, model, touching(3, 4).assign(t=2))
        replies.append(predict(server, model, touching(3, 4, 5, 1500), interval="prediction"))
    assert replies[0]["lower"] == replies[1]["lower"]


@pytest.fixture(scope="module")
def export(server):
    return server.http.get(f"/models/{fit(server, ROWS[ROWS.store < 400])['model']}/export").json()


def with_page(part, change):
    """Damage that keeps the digest right."""

    def damage(document):
        [(_, encoded)], [layer] = (
            document["layers"].items(),
            document["parameters"]["groups"]["layers"],
        )
        parts = {key: list(map(base64.b64decode, pages)) for key, pages in encoded.items()}
        parts[part][0] = change(parts[part][0])
        encoded[part][0] = base64.b64encode(parts[part][0]).decode()
        layer |= {"digest": NewPages(parts).digest(), "size": NewPages(parts).size}
        document["layers"] = {layer["digest"]: encoded}

    return damage


def in_layer(**changes):
    return lambda document: document["parameters"]["groups"]["layers"][0].update(changes)


def filled(value):
    return lambda page: np.full(len(page) // 8, value).tobytes()


DAMAGE = {
    "no pages": lambda document: document.pop("layers"),
    "no groups": lambda document: document["parameters"].pop("groups"),
    "no totals": lambda document: document["statistics"].pop("groups"),
    "short totals": lambda document: document["statistics"]["groups"].update(pooled=""),
    "another count": lambda document: document["description"].update(groups=7),
    "a lost page": lambda document: next(iter(document["layers"].values()))["lines"].pop(),
    "more groups": in_layer(groups=10**30),
    "larger pages": in_layer(page_groups=10**30),
    "smaller pages": in_layer(page_groups=3),
    "no places": in_layer(places=[]),
    "other places": in_layer(places=[1, 5]),
    "keys out of order": with_page("keys", lambda page: orjson.dumps(orjson.loads(page)[::-1])),
    "keys of numbers": with_page("keys", lambda page: page.replace(b'"', b"")),
    "keys not JSON": with_page("keys", lambda page: page[:-1]),
    "other firsts": with_page("firsts", lambda page: b'["0"]'),
    "short lines": with_page("lines", lambda page: page[:-3]),
    "infinite lines": with_page("lines", filled(np.inf)),
    "other lines": with_page("lines", filled(1.0)),
    "a stray tie": with_page("ties", lambda page: np.full(6, 9e9).tobytes()),
    "no rows": with_page("summaries", filled(0.0)),
    "huge summaries": with_page("summaries", filled(1e300)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_export_is_refused(server, name, export, damage):
    DAMAGE[damage](document := copy.deepcopy(export))

    refusal(server.http.post("/import", json=document, params={"name": name}), 422, "invalid_model")


def test_groups_that_span_many_batches_and_pages_are_all_there(server):
    keys = np.random.default_rng(0).permutation(np.arange(30_000).repeat(6))
    x = np.random.default_rng(1).normal(size=len(keys))
    table = pa.table({"store": keys.astype(str), "x": x, "y": keys + 2 * x})

    reply = server.send("/fit", parquet(table), media.PARQUET, target="y", group_by="store")

    found = coefficients(server, expect(reply, 201)["model"])
    assert list(found.store[::2]) == list(map(str, range(30_000)))
    assert_close(found.estimate[::2], np.arange(30_000))


def test_a_store_that_has_lost_a_page_says_so(each_store, name):
    # Rows of its own, since a server loads equal layers once.
    fit(each_store, ROWS.assign(y=ROWS.y + 1), name=name)
    sql(each_store, "DELETE FROM layer_pages WHERE name = :name AND position = 1", name=name)

    for path, query in ("/predict", {"model": name}), (f"/models/{name}/append", {}):
        refusal(post(each_store, path, ROWS[:50], **query), 409, "damaged_model", name)
    # Or no later test could back this store up.
    assert each_store.http.delete(f"/models/{name}").status_code == 204
