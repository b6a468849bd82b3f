"""`fitline export` and `fitline import`, which move a whole store."""

import sqlite3
from contextlib import closing

import pytest

from tests.operations.helpers import (
    as_json,
    assert_fits,
    line,
    random_rows,
    run_fitline,
    set_alias,
)
from tests.servers import Server, expect

ROWS = random_rows(40)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A running server on SQLite, and its backup."""
    server = Server(tmp_path_factory.mktemp("original"))
    try:
        server.start().fit(name="plain", **as_json(ROWS[:30]))
        table = "x,kind,y\n" + "".join(f"{n},{'abc'[n % 3]},{n * n % 11}\n" for n in range(30))
        for degree in (1, 2, 3, 1):
            options = {"name": "Table", "degree": degree, "robust_errors": True, "cv": 3}
            expect(server.send("/fit", table, target="y", **options), 201)
        set_alias(server, "Table", "live", 3)
        server.fit(name="gone", **line(1))
        for reference in ("Table@2", "Table@4", "gone"):
            assert server.http.delete(f"/models/{reference}").status_code == 204
        file = server.folder / "backup.jsonl"
        result = run_fitline("export", file, "--database-url", server.settings["database_url"])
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
    run_fitline("export", tmp_path / "again.jsonl", "--database-url", database_url)
    assert (tmp_path / "again.jsonl").read_bytes() == file.read_bytes()
    assert_fits(expect(copy.http.post("/models/plain/append", json=as_json(ROWS[30:])), 201), ROWS)
    assert [copy.fit(name=name, **line(1))["version"] for name in ("Table", "gone")] == [5, 2]

    again = run_fitline("import", file, "--database-url", database_url)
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

    result = run_fitline("import", damaged, "--database-url", f"sqlite:///{tmp_path}/store.db")

    assert (result.returncode, reason in result.stderr) == (1, True), result.stderr
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        assert connection.execute("SELECT count(*) FROM names").fetchone() == (0,)


def test_exporting_a_store_that_is_not_there_keeps_the_last_backup(tmp_path):
    file = tmp_path / "backup.jsonl"
    file.write_text("earlier")

    result = run_fitline("export", file, "--database-url", f"sqlite:///{tmp_path}/typo.db")

    assert (result.returncode, file.read_text()) == (1, "earlier")


def test_a_database_from_a_newer_fitline_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT '999' AS version_num")

    result = run_fitline("serve", "--port", 0, "--database-url", f"sqlite:///{tmp_path}/store.db")

    assert (result.returncode, "newer Fitline" in result.stderr) == (1, True)
