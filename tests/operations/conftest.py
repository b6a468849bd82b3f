import pytest

from tests.operations.helpers import wait_for_workers
from tests.operations.programs import Postgres
from tests.servers import Server

DATABASES = ["sqlite", "postgresql"]


@pytest.fixture(scope="session")
def postgres():
    cluster = Postgres()
    try:
        yield cluster.start()
    finally:
        cluster.remove()


def _new_database(request, folder):
    if request.param == "sqlite":
        return f"sqlite:///{folder}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    """An empty store of each kind."""
    return _new_database(request, tmp_path)


@pytest.fixture(scope="session", params=DATABASES)
def each_store(request, tmp_path_factory):
    """A shared server with two workers, on each kind of store."""
    folder = tmp_path_factory.mktemp(request.param)
    server = Server(folder, database_url=_new_database(request, folder), workers=2)
    # A new connection for each request, so that both workers get some.
    server.http.headers["Connection"] = "close"
    try:
        yield wait_for_workers(server.start(), 2)
    finally:
        server.kill()
    assert "unexpected error" not in server.log
