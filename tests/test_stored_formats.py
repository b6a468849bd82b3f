"""What a release stored opens whole in this version. The files in `stored/` are never rewritten.

Each holds the same models of ROWS:
  homes@1  the first 30 rows, with powers, an interaction, weights and HC3; alias `live`
  homes@2  the rest appended
  homes@3  deleted
  sensor@1 y on x and day, with half_life=10, history and no sample
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import statsmodels.formula.api as smf
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from service.cli.main import main
from service.model.stored import Parameters
from service.runtime.settings import Settings
from service.services import Services
from service.storage import backup, migrations
from service.storage.opening import open_database
from tests.operations.conftest import postgres  # noqa: F401
from tests.oracles import assert_near
from tests.servers import expect

FORMATS = sorted(path for path in Path(__file__).with_name("stored").iterdir() if path.is_dir())
ROWS = [
    {
        "x": 100 + i * 7 % 31,
        "town": ["Ayr", "Málaga", "Oban"][i % (2 if i < 30 else 3)],
        "day": f"{1 + i % 28:02}/{1 + i // 28:02}/2024",
        "w": 1 + i % 3,
        "y": i * i % 17 + i / 4,
    }
    for i in range(40)
]
FRAME = pd.DataFrame(ROWS).assign(
    day=lambda f: (pd.to_datetime(f.day, dayfirst=True) - pd.Timestamp(0)).dt.days
)
HOMES = "y ~ x * town + I(x**2)"


def copy_to_postgresql(file, url):
    """The same rows, in the tables that the release of that file made."""
    source, tables = sa.create_engine(f"sqlite:///{file}"), sa.MetaData()
    tables.reflect(source)
    target = sa.create_engine(url.replace("postgresql", "postgresql+psycopg"))
    with source.connect() as old, target.begin() as new:
        [marker] = [table for name, table in tables.tables.items() if name.endswith("_version")]
        marker.create(new)
        scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
        with Operations.context(MigrationContext.configure(new)):
            for script in reversed([*scripts.walk_revisions(head=old.scalar(marker.select()))]):
                script.module.upgrade()
        for table in tables.sorted_tables:
            for row in old.execute(table.select()):
                new.execute(table.insert(), row._asdict())
    target.dispose()


@pytest.fixture(
    params=[(folder, kind) for folder in FORMATS for kind in ("store", "postgresql", "export")],
    ids=lambda p: f"{p[0].name}-{p[1]}",
)
def opened(request, launch, tmp_path):
    folder, kind = request.param
    url = f"sqlite:///{tmp_path}/store.db"
    if kind == "export":
        assert main(["import", str(folder / "export.jsonl"), "--database-url", url]) == 0
    else:
        shutil.copy(folder / "store.db", tmp_path)
    if kind == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        copy_to_postgresql(tmp_path / "store.db", url)
    lines = map(json.loads, (folder / "export.jsonl").read_text().splitlines())
    return launch(database_url=url), [line for line in lines if "description" in line]


def test_every_version_alias_and_statistic_is_there(opened):
    server, exports = opened

    assert [each["description"]["model"] for each in exports] == ["homes@1", "homes@2", "sensor@1"]
    for export in exports:
        reference = export["description"]["model"]
        assert (
            server.http.get(f"/models/{reference}").json().items() >= export["description"].items()
        )
        assert "<svg" in server.http.get(f"/models/{reference}/report").text
    # Format 1 used HC3 for the estimates alone.
    first = "nonrobust" if exports[0]["format"] == 1 else "HC3"
    for reference, count, covariance in [("homes@live", 30, first), ("homes", 40, "nonrobust")]:
        peer = smf.wls(HOMES, FRAME[:count], weights=FRAME.w[:count])
        peer = peer.fit(method="qr", cov_type=covariance, use_t=True)
        reply = server.predict(model=reference, records=ROWS[:count], interval="confidence")
        assert_near(reply["predictions"], peer.fittedvalues, 1e-10)
        assert_near(reply["upper"], peer.get_prediction().conf_int()[:, 1], 1e-9)
    robust = smf.wls(HOMES, FRAME[:30], weights=FRAME.w[:30]).fit(method="qr").HC3_se["x"]
    estimates = server.http.get("/models/homes@1/summary").json()["estimates"]
    assert estimates[1]["std_error"] == pytest.approx(robust, rel=1e-6)
    assert expect(server.http.post("/import", json=exports[0]), 201)["model"] == "homes@4"


@pytest.mark.parametrize("on_postgresql", [False, True])
def test_an_older_version_is_listed_with_what_its_r2_is(request, launch, tmp_path, on_postgresql):
    file = shutil.copy(FORMATS[0] / "store.db", tmp_path)
    url, changed = f"sqlite:///{file}", """'"fit_intercept":true', '"fit_intercept":false'"""
    with closing(sqlite3.connect(file)) as connection, connection:
        text = f"CAST(replace(CAST(description AS TEXT), {changed}) AS BLOB)"
        connection.execute(f"UPDATE versions SET description = {text} WHERE name = 'sensor'")
    if on_postgresql:
        url = request.getfixturevalue("postgres").new_database()
        copy_to_postgresql(file, url)

    briefs = launch(database_url=url).http.get("/models").json()["models"]

    assert [(each["name"], each["fit_intercept"]) for each in briefs] == [
        ("homes", True),
        ("sensor", False),
    ]


def test_appends_carry_on_from_where_they_were(opened):
    server, _ = opened
    frame = pd.concat([FRAME, FRAME[:5]], ignore_index=True)
    peer = smf.wls("y ~ x + day", frame, weights=0.5 ** (np.arange(45)[::-1] / 10)).fit(method="qr")

    model = expect(server.http.post("/models/sensor/append", json={"records": ROWS[:5]}), 201)

    assert_near(model["coefficients"], peer.params[1:], 1e-9)


def test_a_format_1_model_keeps_the_thousands_mark_of_its_fit(server, name):
    export = json.loads((FORMATS[0] / "export.jsonl").read_text().splitlines()[-2])
    export["description"]["options"]["thousands"] = "."
    expect(server.http.post("/import", json=export, params={"name": name}), 201)

    rows = [{"x": x, "day": "01/02/2024"} for x in ("1.250", "1250")]
    marked, plain = server.predict(model=name, records=rows)["predictions"]

    assert marked == plain


def test_a_sample_that_nobody_asked_for_stays_and_takes_no_new_rows(server, name):
    export = json.loads((FORMATS[0] / "export.jsonl").read_text().splitlines()[3])
    expect(server.http.post("/import", json=export, params={"name": name}), 201)

    expect(server.http.post(f"/models/{name}/append", json={"records": ROWS[:5]}), 201)

    before, after = (server.http.get(f"/models/{name}@{v}/export").json() for v in (1, 2))
    assert before["statistics"]["sample"] is not None
    assert after["statistics"]["sample"] == before["statistics"]["sample"]


def test_older_versions_are_converted_wherever_they_are_loaded(tmp_path, monkeypatch):
    def mark(model):
        low = np.full_like(model.parameters.low, -1)
        return replace(model, parameters=model.parameters.model_copy(update={"low": low}))

    monkeypatch.setattr("service.storage.store.with_relations", mark)
    shutil.copy(FORMATS[0] / "store.db", tmp_path)
    services = Services(Settings(database_url=f"sqlite:///{tmp_path}/store.db"))
    store = services.store

    loaded = [
        store.model("sensor").parameters,
        services.cache.get("sensor")[0].parameters,
        Parameters.model_validate_json(store.whole("sensor")[1]),
        Parameters.model_validate(json.loads([*backup.dump(store)][-2])["parameters"]),
    ]

    assert [each.low.tolist() for each in loaded] == [[-1, -1]] * 4
    services.close()


def test_a_migrated_database_leaves_alembics_own_table_to_others(postgres, tmp_path):  # noqa: F811
    url = postgres.new_database()
    copy_to_postgresql(shutil.copy(FORMATS[0] / "store.db", tmp_path), url)

    open_database(url).close()

    with postgres.connect(url) as connection:
        assert connection.execute("SELECT to_regclass('alembic_version')").fetchone() == (None,)


def test_format_3_keeps_how_a_category_of_numbers_was_written(server, name):
    """`releases.json` was fitted to the text 3,9 and 3,10."""
    export = json.loads((FORMATS[2] / "releases.json").read_text())
    expect(server.http.post("/import", json=export, params={"name": name}), 201)

    replies = [
        server.http.post(f"/models/{name}/append", json={"records": [{"release": text, "y": 1}]})
        for text in ("3,10", "3.10", "3,1")
    ]

    assert [reply.status_code for reply in replies] == [201, 201, 422]
