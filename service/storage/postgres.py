"""A store on a PostgreSQL server, which may hang, restart or fail over."""

import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import RV, PQGen
from psycopg.errors import ConnectionTimeout

from service.storage.database import LOCK_WAIT_SECONDS, Database, StoreSetupError

# How long the server may say nothing: when greeted, and during a statement, which may await a lock.
_GREETING_SECONDS, _STATEMENT_SECONDS = 3, LOCK_WAIT_SECONDS + 10
_DEFAULTS = {
    "connect_timeout": str(_GREETING_SECONDS),
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
}
# Writers queue on a name's row and must then see each other's work, whatever the server's default.
# A replica that vanishes in mid-write holds its name's lock. The other writers give up rather
# than fill their pools, and PostgreSQL ends the forgotten transaction.
_BEGIN_WRITE = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
# A failure to connect has no code, only words, and those may quote a mistyped secret.
_REFUSALS = {
    r"password authentication|SASL authentication|no password supplied|role .* does not exist": (
        "PostgreSQL refused the user name or password. Check them, or PGPASSWORD,"
    ),
    r"database .* does not exist|no such database": (
        "PostgreSQL has no such database. Create it, or check its name"
    ),
    r"pg_hba\.conf": (
        "PostgreSQL's pg_hba.conf does not admit this connection. Check that file, and sslmode"
    ),
    r"SSL|sslmode|certificate": (
        "TLS with PostgreSQL could not be set up. Check sslmode and sslrootcert"
    ),
    r"invalid .*(option|value)": "PostgreSQL's driver does not know an option. Check those",
    r"": "PostgreSQL cannot be reached. Check that it is running, and its host and port",
}


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        # As text, bytes take twice their size, and a value over 512 MiB cannot be read at all.
        return super().execute(query, params, binary=bool(params))


class _Session(psycopg.Connection[Any]):
    """Gives up on a silent server. TCP would not: the machine still acknowledges every packet."""

    is_suspect: Callable[[], bool]
    is_new, is_greeting = True, False

    def wait(self, gen: PQGen[RV], *args: Any, **options: Any) -> RV:
        return super().wait(self._impatiently(gen), *args, **options)

    def _impatiently(self, exchange: PQGen[RV]) -> PQGen[RV]:
        try:
            awaited, heard = next(exchange), monotonic()
            while True:
                if ready := (yield awaited):
                    heard = monotonic()
                elif monotonic() - heard > self._patience():
                    self.pgconn.finish()
                    raise ConnectionTimeout
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result

    def _patience(self) -> float:
        return _GREETING_SECONDS if self.is_greeting or self.is_suspect() else _STATEMENT_SECONDS


class PostgresDatabase(Database):
    # The server itself syncs concurrent commits together.
    writers = 8
    _begin_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: sa.URL) -> None:
        url = url.set(drivername="postgresql+psycopg", query=_DEFAULTS | dict(url.query))
        self._engine = sa.create_engine(url, pool_size=8, max_overflow=12)
        self._trying = threading.Lock()
        sa.event.listen(self._engine, "do_connect", self._open_session)
        sa.event.listen(self._engine, "checkout", self._greet)
        try:
            self._engine.connect().close()
        except sa.exc.DBAPIError as error:
            advice = next(v for words, v in _REFUSALS.items() if re.search(words, str(error.orig)))
            raise StoreSetupError(f"{advice} in FITLINE_DATABASE_URL.") from None

    def _open_session(self, _dialect: Any, _record: Any, args: Any, options: Any) -> _Session:
        # No prepared statements or other session state, so PgBouncer can sit in between.
        session = _Session.connect(
            *args, **options, autocommit=True, prepare_threshold=None, cursor_factory=_Cursor
        )
        session.is_suspect = lambda: self.silent
        return session

    def _greet(self, session: _Session, *_: Any) -> None:
        """Drop the pool's sessions if their server has gone, or is no longer the primary."""
        if session.is_new:
            session.is_new = False
            return
        session.is_greeting = True
        try:
            usable = session.execute("SHOW transaction_read_only").fetchone() == ("off",)
        except psycopg.Error as error:
            usable, self.silent = False, self.silent or isinstance(error, ConnectionTimeout)
        session.is_greeting = False
        if not usable:
            raise sa.exc.InvalidatePoolError

    def _connect(self) -> sa.Connection:
        """While the server is silent, one thread at a time waits for it and the rest do not."""
        alone = self.silent
        if alone and not self._trying.acquire(timeout=0.02):
            raise TimeoutError
        try:
            connection = self._engine.connect()
            self.silent = False
            return connection
        except sa.exc.DBAPIError as error:
            self.silent = isinstance(error.orig, ConnectionTimeout)
            raise
        finally:
            if alone:
                self._trying.release()

    def _write(self, freeing: bool) -> AbstractContextManager[sa.Connection]:
        return self._transaction(_BEGIN_WRITE)
