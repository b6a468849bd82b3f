"""Opening the database, and bringing its tables up to date."""

from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from service.runtime.errors import UnavailableError
from service.runtime.settings import Settings
from service.storage.database import Database, StoreSetupError
from service.storage.migrations import REVISION, REVISION_TABLE
from service.storage.sqlite import SqliteDatabase
from service.storage.stamps import Stamps
from service.storage.store import Store

_MIGRATION_LOCK = 0x6669746C696E65
# Alembic's default, which any other project in the database may use. Fitline 0.2 used it too.
_COMMON_TABLE = "alembic_version"


def open_store(settings: Settings) -> Store:
    database = open_database(settings.database_url)
    if isinstance(database, SqliteDatabase):
        return Store(database, Stamps(Path(f"{database.path}-changes"), database.mode))
    return Store(database, Stamps(settings.run_dir and settings.run_dir / "changes"))


def parse_address(address: str) -> sa.URL:
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(address)
        is_file = url.drivername == "sqlite" and url.database not in (None, "", ":memory:")
        if is_file or url.get_backend_name() in ("postgresql", "postgres"):
            return url
    raise StoreSetupError("FITLINE_DATABASE_URL must be sqlite:///path or postgresql://...")


def open_database(address: str) -> Database:
    url = parse_address(address)
    database = SqliteDatabase(url) if url.drivername == "sqlite" else _open_postgres(url)
    _migrate(database)
    return database


def _open_postgres(url: sa.URL) -> Database:
    try:
        from service.storage.postgres import PostgresDatabase
    except ImportError:
        raise StoreSetupError("PostgreSQL needs Fitline's postgres extra. Install it.") from None
    return PostgresDatabase(url)


def _migrate(database: Database) -> None:
    """Safe when many processes start together: one migrates and the others wait."""
    try:
        with database.reading() as connection:
            if _revisions(connection, REVISION_TABLE) == [REVISION]:
                return
        with database.writing() as connection:
            if database.path is None:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            _upgrade(connection)
    except UnavailableError as error:
        raise StoreSetupError(f"{error.detail} Check FITLINE_DATABASE_URL.") from None
    except sa.exc.ProgrammingError as error:
        raise StoreSetupError(
            f"The tables cannot be made ({type(error.orig).__name__}). Give Fitline a database "
            "or a schema of its own, and the right to create tables in it."
        ) from None


def _revisions(connection: sa.Connection, table: str) -> list[str]:
    if not sa.inspect(connection).has_table(table):
        return []
    return list(connection.scalars(sa.text(f"SELECT version_num FROM {table}")))


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    revisions = _revisions(connection, REVISION_TABLE)
    if revisions and int(revisions[0]) > int(REVISION):
        raise StoreSetupError("A newer Fitline wrote this database. Upgrade Fitline to open it.")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "service.storage:migrations")
    has_tables = sa.inspect(connection).has_table("job_pieces")
    if has_tables and not revisions and _revisions(connection, _COMMON_TABLE) == ["1"]:
        command.stamp(config, "1")
        # Either way 0.2 refuses the database. Nobody shares a SQLite file, so there it can say why.
        connection.exec_driver_sql(
            f"UPDATE {_COMMON_TABLE} SET version_num = '2'"
            if connection.dialect.name == "sqlite"
            else f"DROP TABLE {_COMMON_TABLE}"
        )
    command.upgrade(config, "head")
