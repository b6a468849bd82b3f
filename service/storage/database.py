"""Connections and transactions on SQLite or PostgreSQL."""

import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from service.runtime.errors import UnavailableError
from service.runtime.logs import log

_WAIT_SECONDS = 30
_WAL_BYTES = 64 << 20
# A replica that vanishes in mid-write holds its name's lock. The other writers give up rather
# than fill their pools, and PostgreSQL ends the forgotten transaction.
_POSTGRES_BEGIN = (
    f"BEGIN; SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
}


class StoreSetupError(Exception):
    """The database cannot be used as configured."""


class Database:
    def __init__(self, address: str) -> None:
        url = _parse(address)
        # Whether the latest use worked. The job runner's polling keeps it current.
        self.reachable = True
        self.path = Path(url.database or "") if url.drivername == "sqlite" else None
        if self.path is None:
            self._engine = _postgres_engine(url)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._engine = _sqlite_engine(url)
            # SQLite before 3.51.3 can corrupt a WAL file when two connections write or
            # checkpoint at the same instant, so every write on the machine takes turns.
            self._turn = threading.Lock()
            self._file_lock = FileLock(f"{self.path}-lock", _WAIT_SECONDS, poll_interval=0.001)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """For statements that each stand alone."""
        with self._translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """For many reads that must all see one moment."""
        begin = "BEGIN" if self.path else "BEGIN ISOLATION LEVEL REPEATABLE READ"
        with self._translated(), self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, on disk when the block ends."""
        with (
            self._translated(),
            self._turn if self.path else nullcontext(),
            self._file_lock if self.path else nullcontext(),
            self._transaction("BEGIN IMMEDIATE" if self.path else _POSTGRES_BEGIN) as connection,
        ):
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        # The drivers are left in autocommit, so that a lone read costs one round trip.
        with self._engine.connect() as connection:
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
            state = "is full" if "full" in kind.lower() else f"is unavailable ({kind})"
            raise UnavailableError("store_unavailable", f"The model store {state}.") from None

    def check_room(self, size: int) -> None:
        """SQLite needs free space even to delete, so one large write must not take the last."""
        needed = size + min(2 * size, _WAL_BYTES)
        if self.path is not None and shutil.disk_usage(self.path).free < needed:
            raise UnavailableError("store_unavailable", "The model store is too full for this.")

    def use_write_ahead_log(self) -> None:
        if self.path is not None:
            with self._translated(), self._file_lock, self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    def close(self) -> None:
        self._engine.dispose()


def _parse(address: str) -> sa.URL:
    try:
        url = sa.make_url(address)
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(
                drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query)
            )
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise StoreSetupError("FITLINE_DATABASE_URL must be sqlite:///path or postgresql://...")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    options = {"timeout": _WAIT_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=options, pool_size=8, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute(f"PRAGMA journal_size_limit={_WAL_BYTES}")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    # No prepared statements or other session state, so PgBouncer can sit in between.
    options = {"autocommit": True, "prepare_threshold": None}
    try:
        return sa.create_engine(
            url, connect_args=options, pool_pre_ping=True, pool_size=8, max_overflow=12
        )
    except ImportError:
        raise StoreSetupError("PostgreSQL needs Fitline's postgres extra. Install it.") from None
