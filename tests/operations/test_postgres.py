"""PostgreSQL as it is run: hanging, failing over, shared with others, and misconfigured."""

import gzip
import select
import time

import pytest
import sqlalchemy as sa

from service.storage.database import StoreSetupError
from service.storage.opening import open_database
from tests.operations.helpers import (
    NPY,
    as_json,
    as_npy,
    assert_fits,
    line,
    open_request,
    random_rows,
    read_reply,
    slope_served,
    together,
)
from tests.servers import COMMAND, expect, free_port, refusal, wait_until


def test_while_it_hangs_cached_models_answer_others_get_503_and_sigterm_works(launch, postgres):
    server = launch(database_url=postgres.new_database(), command=COMMAND)
    http, rows = server.http, random_rows(200_000, 1)
    server.fit(name="m", **as_json(rows[:50]))
    small = {"model": "m", "X": [[1]]}
    zipped = {"Content-Encoding": "gzip"}
    calls = [
        lambda: http.post("/predict", json=small),
        lambda: http.post("/predict", json=small | {"model": "m@1"}),
        lambda: http.post("/predict", json=small | {"interval": "prediction"}),
        lambda: http.post("/predict/batch", json={"requests": [small] * 30}),
        lambda: server.send("/predict", "x0\n1\n", model="m"),
        lambda: server.send("/predict", gzip.compress(b"x0\n1\n"), headers=zipped, model="m"),
        lambda: server.send("/predict", as_npy(rows[:, :1]), NPY, model="m"),
    ]

    def answers(calls):
        replies = [expect(call(), 200) for call in calls]
        results = [reply.get("results", [reply])[-1] for reply in replies]
        return [(each["predictions"], each.get("upper")) for each in results]

    expected = answers([calls[0], *calls[2:]])
    expected.insert(1, expected[0])

    with postgres.frozen():
        started = time.monotonic()
        refusal(http.post("/fit", json=line(3) | {"name": "m"}), 503, "store_unavailable")
        assert answers(calls) == expected
        for response in together(http.get, ["/models", "/models/m/summary"] * 40):
            refusal(response, 503, "store_unavailable")
        assert answers(calls) == expected
        assert server.predict(**small)["warnings"][0]["code"] == "store_unavailable"
        assert expect(http.get("/health/ready"), 200) == {"status": "degraded"}
        assert time.monotonic() - started < 50

    wait_until(lambda: not server.predict(**small)["warnings"])
    assert server.fit(name="m", **line(3))["version"] == 2
    with postgres.frozen():
        assert server.stop() == 0


def test_a_write_that_it_hangs_in_the_middle_of_gets_a_503(launch, postgres):
    url = postgres.new_database()
    server = launch(database_url=url)
    server.fit(name="m", **line(1))
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"

    with postgres.connect(url) as holder, holder.transaction():
        holder.execute("SELECT * FROM names FOR UPDATE")
        with open_request(server, "/fit", line(2) | {"name": "m"}) as connection:
            wait_until(lambda: holder.execute(waiting).fetchone()[0])
            # Waiting for a lock is as silent as hanging, and must not be taken for it.
            assert not select.select([connection], [], [], 4)[0]
            with postgres.frozen():
                status, problem = read_reply(connection)

    assert (status, problem["code"]) == (503, "store_unavailable")
    wait_until(lambda: server.http.get("/models").is_success)
    assert server.fit(name="m", **line(3))["version"] == 2


def set_default(postgres, url, setting):
    """It holds for the sessions that start afterwards."""
    with postgres.connect() as connection:
        connection.execute(f"ALTER DATABASE {sa.make_url(url).database} SET {setting}")


def test_sessions_that_are_read_only_are_dropped(launch, postgres):
    url = postgres.new_database()
    server = launch(database_url=url)
    server.fit(name="m", **line(1))
    set_default(postgres, url, "default_transaction_read_only = on")
    postgres.crash()
    postgres.start()

    for response in together(lambda _: server.http.post("/fit", json=line(2)), range(8)):
        refusal(response, 503, "store_unavailable", "ReadOnly")
    assert expect(server.http.get("/models/m"), 200)["version"] == 1
    set_default(postgres, url, "default_transaction_read_only = off")

    together(lambda _: server.fit(name="m", **line(2)), range(8))
    assert slope_served(server, "m@9") == 2


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_racing_writes_succeed_whatever_the_default_isolation(launch, postgres, isolation):
    url, rows = postgres.new_database(), random_rows(50)
    set_default(postgres, url, f"default_transaction_isolation = '{isolation}'")
    server = launch(database_url=url)
    server.fit(name="m", **as_json(rows[:10]))

    def append(row):
        expect(server.http.post("/models/m/append", json=as_json(row[None])), 201)

    together(append, rows[10:])

    assert_fits(server.http.get("/models/m").json(), rows)


@pytest.mark.parametrize("theirs", ["1", "27c6a30d7c24"])
def test_another_projects_alembic_table_is_left_alone(postgres, theirs):
    url = postgres.new_database()
    with postgres.connect(url) as connection:
        connection.execute(f"CREATE TABLE alembic_version AS SELECT '{theirs}' AS version_num")

        for _ in range(2):
            open_database(url).close()

        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [(theirs,)]
        assert connection.execute("SELECT count(*) FROM contents").fetchone() == (0,)


def test_a_schema_of_its_own_settles_a_clash_of_table_names(postgres):
    url = postgres.new_database()
    with postgres.connect(url) as connection:
        connection.execute("CREATE TABLE jobs (theirs int); CREATE SCHEMA models")
    with pytest.raises(StoreSetupError, match="a schema of its own"):
        open_database(url)

    open_database(f"{url}?options=-csearch_path=models").close()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"password": "classified"}, "user name or password"),
        ({"username": "classified"}, "user name or password"),
        ({"database": "classified"}, "no such database"),
        ({"query": {"sslmode": "require"}}, "TLS"),
        ({"query": {"sslmode": "classified"}}, "TLS"),
        ({"query": {"classified": "1"}}, "does not know an option"),
        ({"port": None}, "cannot be reached"),
    ],
    ids=str,
)
def test_each_wrong_setting_gets_its_own_message(postgres, change, words):
    change = {key: value or free_port() for key, value in change.items()}
    url = sa.make_url(postgres.url()).set(**change).render_as_string(hide_password=False)

    with pytest.raises(StoreSetupError, match=words) as caught:
        open_database(url)

    assert "classified" not in str(caught.value)
    assert postgres.PASSWORD not in str(caught.value)
