"""A store in one SQLite file, on a disk that may fill up."""

import fcntl
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from service.runtime.errors import UnavailableError
from service.runtime.settings import MIB
from service.storage.database import LOCK_WAIT_SECONDS, Database, StoreSetupError, run, store_full

# The first with RETURNING.
_OLDEST_VERSION = (3, 35)
# Twice the pages that SQLite lets gather in its log before it copies them into the file.
_RESERVE_BYTES = 8 * MIB
# For the tables' and indexes' own pages, which any write touches.
_OVERHEAD_BYTES = MIB // 4
_SHRINK_PAGES = 256
_REUSABLE = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"


class SqliteDatabase(Database):
    path: Path
    _begin_snapshot = "BEGIN"

    def __init__(self, url: sa.URL) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StoreSetupError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Fitline needs 3.35 or "
                "later. Use a newer Python, or set FITLINE_DATABASE_URL to a PostgreSQL database."
            )
        # Servers that reach the file by different links must still share the files beside it.
        self.path, self._engine = Path(os.path.realpath(url.database or "")), _engine(url)
        try:
            self._open()
        except (OSError, UnavailableError):
            raise StoreSetupError(
                "The SQLite file cannot be opened or is not a database. Check "
                "FITLINE_DATABASE_URL, the folder's permissions and the disk's free space."
            ) from None

    def _open(self) -> None:
        for folder in reversed(self.path.parents):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)
        # SQLite gives its -wal and -shm the mode of the file, and so do we for ours.
        self.mode = self.path.stat().st_mode & 0o666
        self._thread_lock = threading.Lock()
        self._opener = partial(os.open, mode=self.mode)
        self._lock_file = open(f"{self.path}-lock", "ab", opener=self._opener)  # noqa: SIM115
        # Even deleting needs free space. This file holds some back, to be given up for that.
        self._reserve = Path(f"{self.path}-reserve")
        self._reserve_bytes = min(_RESERVE_BYTES, shutil.disk_usage(self.path).total // 4)
        if self._free() < _OVERHEAD_BYTES:
            self._reserve.unlink(missing_ok=True)
        with self._translated(), self._turn():
            # Every write uses this one, whose cache of pages a write by any other would empty.
            self._writer = self._connect()
            if not self._pragma("page_count"):
                self._pragma("auto_vacuum=INCREMENTAL")
            self._pragma("journal_mode=WAL")

    def _pragma(self, text: str) -> Any:
        rows = run(self._writer, f"PRAGMA {text}")
        return rows[0][0] if rows else None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Every write on the machine takes turns, since SQLite before 3.51.3 can corrupt a WAL
        file when two connections write or checkpoint at the same instant."""
        with self._thread_lock:
            deadline = time.monotonic() + LOCK_WAIT_SECONDS
            while not _try_lock(self._lock_file):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.001)
            try:
                yield
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    @contextmanager
    def _write(self, freeing: bool) -> Iterator[sa.Connection]:
        with self._turn():
            self._make_room(freeing)
            try:
                run(self._writer, "BEGIN IMMEDIATE")
                yield self._writer
                run(self._writer, "COMMIT")
            except BaseException:
                self._writer.connection.rollback()
                raise

    def _free(self) -> int:
        disk = os.fstatvfs(self._lock_file.fileno())
        return disk.f_bavail * disk.f_frsize

    def _make_room(self, freeing: bool) -> None:
        free, reserve = self._free(), self._reserve_bytes
        if freeing and free < reserve:
            self._reserve.unlink(missing_ok=True)
        if free < 2 * reserve + _size(f"{self.path}-wal"):
            self._empty_log()
        if not freeing and (held := _size(self._reserve)) < reserve:
            # Short of room, take only half: a file that cannot shrink still needs some for its log.
            wanted = min(reserve - held, max(0, self._free() - held) // 2)
            with suppress(OSError), open(self._reserve, "ab", opener=self._opener) as file:
                file.write(os.urandom(wanted))  # Zeros take no room on a compressing disk.

    def _empty_log(self) -> None:
        """As far as can be done without waiting for readers, or room."""
        self._pragma("busy_timeout=0")
        with suppress(sqlite3.OperationalError):
            self._pragma("wal_checkpoint(TRUNCATE)")
        self._pragma(f"busy_timeout={1000 * LOCK_WAIT_SECONDS}")

    def check_room(self, size: int, at_once: int) -> None:
        """What is written goes first to the log, and then to the file or its free pages."""
        with self._translated():
            left = self._free() - at_once - _OVERHEAD_BYTES
            if (lacking := size + self._reserve_bytes - left) > 0:
                lacking -= _size(self._reserve)
        if lacking > 0 and (left < 0 or lacking > self.read(_REUSABLE)[0][0]):
            raise store_full()

    def shrink(self) -> bool:
        """A file that Fitline 0.2 made never shrinks. Later writes reuse its free pages."""
        with self.writing(freeing=True):
            pages: int = self._pragma("auto_vacuum") and self._pragma("freelist_count")
            for _ in range(min(pages, _SHRINK_PAGES)):  # Python runs only a pragma's first step.
                self._pragma("incremental_vacuum(1)")
        if 0 < pages <= _SHRINK_PAGES:
            with self._translated(), self._turn():
                self._empty_log()  # Only now is the file cut.
        return pages > _SHRINK_PAGES

    def close(self) -> None:
        with self._thread_lock:
            self._writer.close()
            self._lock_file.close()
        super().close()


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _size(path: Path | str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _engine(url: sa.URL) -> sa.Engine:
    options = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=options, pool_size=8, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute(f"PRAGMA journal_size_limit={_RESERVE_BYTES}")
        # Some builds overwrite whatever is deleted, which takes as much room again in the log.
        connection.execute("PRAGMA secure_delete=FAST")

    return engine
