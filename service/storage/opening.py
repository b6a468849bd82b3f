"""Opening the database, and bringing its tables up to date."""

from pathlib import Path

import sqlalchemy as sa

from service.runtime.errors import UnavailableError
from service.runtime.settings import Settings
from service.storage.database import Database, StoreSetupError
from service.storage.stamps import Stamps
from service.storage.store import Store
from service.storage.tables import REVISION

_MIGRATION_LOCK = 0x6669746C696E65


def open_store(settings: Settings) -> Store:
    database = open_database(settings.database_url)
    if database.path is not None:
        return Store(database, Stamps(Path(f"{database.path}-changes")))
    return Store(database, Stamps(settings.run_dir and settings.run_dir / "changes"))


def open_database(address: str) -> Database:
    try:
        database = Database(address)
        database.use_write_ahead_log()
    except (OSError, UnavailableError):
        raise StoreSetupError(
            "The SQLite file cannot be opened or is not a database. Check FITLINE_DATABASE_URL "
            "and the folder's permissions."
        ) from None
    _migrate(database)
    return database


def _migrate(database: Database) -> None:
    """Safe when many processes start together: one migrates and the others wait."""
    try:
        with database.reading() as connection:
            if _revision(connection) == REVISION:
                return
        with database.writing() as connection:
            if database.path is None:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            _upgrade(connection)
    except UnavailableError as error:
        raise StoreSetupError(f"{error.detail} Check FITLINE_DATABASE_URL.") from None
    except sa.exc.ProgrammingError as error:
        raise StoreSetupError(
            f"The tables cannot be made ({type(error.orig).__name__}). Give Fitline a "
            "database of its own, and the right to create tables in it."
        ) from None


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if int(_revision(connection) or 0) > int(REVISION):
        raise StoreSetupError("A newer Fitline wrote this database. Upgrade Fitline to open it.")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "service.storage:migrations")
    command.upgrade(config, "head")
