"""Transactions, the same on SQLite and on PostgreSQL."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from service.runtime.errors import UnavailableError
from service.runtime.logs import log

LOCK_WAIT_SECONDS = 30


class StoreSetupError(Exception):
    """The database cannot be used as configured."""


def run(connection: sa.Connection, statement: str, **values: Any) -> list[Any]:
    """The rows of plain SQL with `:name` parameters, which both databases must understand.

    It goes straight to the driver: SQLAlchemy's own way takes longer than a small fit.
    """
    cursor = connection.connection.cursor()
    cursor.execute(_in_style(statement, connection.dialect.paramstyle), values)
    return list(cursor.fetchall()) if cursor.description else []


def run_many(connection: sa.Connection, statement: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        cursor = connection.connection.cursor()
        cursor.executemany(_in_style(statement, connection.dialect.paramstyle), rows)


@cache
def _in_style(statement: str, style: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", statement) if style == "pyformat" else statement


class Database(ABC):
    # How many transactions can write at once. With one, waiting writes share the next commit.
    writers = 1
    # SQLite's file.
    path: Path | None = None
    # Whether the latest use worked. The job runner's polling keeps it current.
    reachable = True
    # Whether the latest attempt to reach it got no answer at all, and so took seconds.
    silent = False
    _engine: sa.Engine
    _begin_snapshot: str

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """For statements that each stand alone."""
        with self._translated(), self._connect() as connection:
            yield connection

    def read(self, statement: str, **values: Any) -> list[Any]:
        with self.reading() as connection:
            return run(connection, statement, **values)

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """For many reads that must all see one moment."""
        with self._translated(), self._transaction(self._begin_snapshot) as connection:
            yield connection

    @contextmanager
    def writing(self, *, freeing: bool = False) -> Iterator[sa.Connection]:
        """One transaction, on disk when the block ends. If `freeing`, it works on a full disk."""
        with self._translated(), self._write(freeing) as connection:
            yield connection

    @abstractmethod
    def _write(self, freeing: bool) -> AbstractContextManager[sa.Connection]: ...

    def check_room(self, size: int, at_once: int) -> None:
        """Refuse `size` more bytes, written `at_once` at a time, if they are known not to fit."""
        return

    def shrink(self) -> bool:
        """Return a little of the space of deleted rows to the disk. True if there may be more."""
        return False

    def _connect(self) -> sa.Connection:
        return self._engine.connect()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        # The drivers are left in autocommit, so that a lone read costs one round trip.
        with self._connect() as connection:
            run(connection, begin)
            yield connection
            run(connection, "COMMIT")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        driver = self._engine.dialect.loaded_dbapi
        try:
            yield
            self.reachable = True
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, driver.Error, OSError) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, driver.IntegrityError | driver.ProgrammingError):
                raise
            # The driver's message may hold the address or the statement, so only its kind is told.
            kind = getattr(cause, "sqlite_errorname", type(cause).__name__)
            if self.reachable:
                log.warning("store unavailable", extra={"fields": {"cause": kind}})
            self.reachable = False
            if "full" in kind.lower():
                raise store_full() from None
            detail = f"The model store is unavailable ({kind})."
            raise UnavailableError("store_unavailable", detail) from None

    def close(self) -> None:
        self._engine.dispose()


def store_full() -> UnavailableError:
    return UnavailableError(
        "store_unavailable", "The model store's disk is too full for this. Delete some versions."
    )
