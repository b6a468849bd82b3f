"""`fitline export` and `fitline import`, which move a whole store."""

import os
import sqlite3
from contextlib import closing
from functools import partial
from stat import S_IMODE

import pytest

from service.runtime.settings import Settings
from service.storage.database import StoreSetupError
from service.storage.opening import open_database, open_store
from tests.operations.helpers import (
    as_json,
    assert_fits,
    fork_fitline,
    line,
    random_rows,
    run_fitline,
    set_alias,
    version_numbers,
)
from tests.servers import COMMAND, Server, expect

ROWS = random_rows(40)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A running server on SQLite, and its backup."""
    server = Server(tmp_path_factory.mktemp("original"))
    try:
        server.start().fit(name="plain", keep_versions=2, keep_sample=True, **as_json(ROWS[:30]))
        table = "x,kind,y\n" + "".join(f"{n},{'abc'[n % 3]},{n * n % 11}\n" for n in range(30))
        for degree in (1, 2, 3, 1):
            options = {"name": "Table", "degree": degree, "robust_errors": True, "cv": 3}
            expect(server.send("/fit", table, target="y", **options), 201)
        set_alias(server, "Table", "live", 3)
        server.fit(name="gone", **line(1))
        for reference in ("Table@2", "Table@4", "gone"):
            assert server.http.delete(f"/models/{reference}").status_code == 204
        file = server.folder / "backup.jsonl"
        result = fork_fitline("export", file, "--database-url", server.settings["database_url"])
        assert result.stdout == "Exported 3 versions.\n", result.stderr
        yield server, file
    finally:
        server.kill()


def test_a_store_moves_whole_to_sqlite_or_postgresql(original, launch, database_url, tmp_path):
    source, file = original

    result = run_fitline("import", file, "--database-url", database_url)

    assert result.stdout == "Imported 3 versions.\n", result.stderr
    copy = launch(database_url=database_url)
    paths = ["/models", "/models/Table/versions"]
    for reference in ("plain", "Table@1", "Table@live"):
        paths += [f"/models/{reference}{part}" for part in ("", "/summary", "/export")]
    for path in paths:
        assert expect(copy.http.get(path), 200) == source.http.get(path).json()
    fork_fitline("export", tmp_path / "again.jsonl", "--database-url", database_url)
    assert (tmp_path / "again.jsonl").read_bytes() == file.read_bytes()
    assert_fits(expect(copy.http.post("/models/plain/append", json=as_json(ROWS[30:])), 201), ROWS)
    expect(copy.http.post("/models/plain/append", json=as_json(ROWS[:1])), 201)
    assert version_numbers(copy, "plain") == [2, 3]
    assert [copy.fit(name=name, **line(1))["version"] for name in ("Table", "gone")] == [5, 2]

    again = fork_fitline("import", file, "--database-url", database_url)
    assert (again.returncode, "already used the name" in again.stderr) == (1, True)


DAMAGE = {
    "truncated": lambda lines: lines[:-1],
    "not JSON": lambda lines: [*lines[:-2], lines[-2][:100]],
    "missing or out of place": lambda lines: lines[:2] + lines[3:],
    "twice": lambda lines: lines[:3] + lines[2:],
    "not written by fitline export": lambda lines: lines[2:3],
    "Upgrade Fitline": lambda lines: ['{"fitline_store": true, "format": 99}', *lines[1:]],
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_damaged_backup_imports_nothing(original, tmp_path, reason):
    damaged = tmp_path / "damaged.jsonl"
    damaged.write_text("\n".join(DAMAGE[reason](original[1].read_text().splitlines())))

    result = fork_fitline("import", damaged, "--database-url", f"sqlite:///{tmp_path}/store.db")

    assert (result.returncode, reason in result.stderr) == (1, True), result.stderr
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        assert connection.execute("SELECT count(*) FROM names").fetchone() == (0,)


def test_a_new_store_and_its_backup_are_the_owners_alone(launch, tmp_path, request):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    tmp_path.chmod(0o755)
    folder = tmp_path / "new"
    url = f"sqlite:///{folder}/deeper/store.db"
    launch(database_url=url, command=COMMAND).fit(**line(1))

    run_fitline("export", folder / "backup.jsonl", "--database-url", url)

    modes = {path.name: S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    files = [f"store.db{end}" for end in ("", "-wal", "-shm", "-lock", "-changes", "-reserve")]
    assert modes == {"new": 0o700, "deeper": 0o700} | dict.fromkeys([*files, "backup.jsonl"], 0o600)
    assert S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_a_store_that_its_owner_has_shared_stays_shared(tmp_path):
    (tmp_path / "store.db").touch()
    (tmp_path / "store.db").chmod(0o640)

    open_store(Settings(database_url=f"sqlite:///{tmp_path}/store.db")).database.close()

    assert {S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o640}


def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/store.db"
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreSetupError, match=r"needs 3\.35"):
        open_database(url)

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 0))
    open_database(url).close()


def test_exporting_a_store_that_is_not_there_keeps_the_last_backup(tmp_path):
    file = tmp_path / "backup.jsonl"
    file.write_text("earlier")

    result = fork_fitline("export", file, "--database-url", f"sqlite:///{tmp_path}/typo.db")

    assert (result.returncode, file.read_text()) == (1, "earlier")


def test_a_database_from_a_newer_fitline_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        connection.execute("CREATE TABLE fitline_version AS SELECT '999' AS version_num")

    result = run_fitline("serve", "--port", 0, "--database-url", f"sqlite:///{tmp_path}/store.db")

    assert (result.returncode, "newer Fitline" in result.stderr) == (1, True)
