"""Transactions, the same on SQLite and on PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import sqlalchemy as sa

from service.runtime.errors import UnavailableError
from service.runtime.logs import log

LOCK_WAIT_SECONDS = 30


class StoreSetupError(Exception):
    """The database cannot be used as configured."""


class Database(ABC):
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
            connection.exec_driver_sql(begin)
            yield connection
            connection.commit()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
            self.reachable = True
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, OSError) as error:
            # The driver's message may hold the address or the statement, so only its kind is told.
            cause = getattr(error, "orig", error)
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
