"""Committing concurrent writes together, so that they share one sync to disk."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa

from service.storage.database import Database

Change: TypeAlias = Callable[[sa.Connection], None]
Finish: TypeAlias = Callable[[Exception | None], None]


class _Waiting(NamedTuple):
    change: Change
    size: int
    finish: Finish
    context: Context


class Committer:
    """The writes that arrive during one commit go together in the next."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[_Waiting] = []
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(database.writers, thread_name_prefix="commit")

    def submit(self, change: Change, size: int, finish: Finish) -> None:
        """`finish` is called once the change's `size` bytes are on disk, or with its error.

        The change may be rolled back and run again. On SQLite, other writes wait while it runs.
        """
        write = _Waiting(change, size, finish, copy_context())
        if self._database.writers > 1:
            self._threads.submit(self._commit, [write])
            return
        with self._lock:
            self._waiting.append(write)
            if len(self._waiting) == 1:
                self._threads.submit(self._commit_waiting)

    def _commit_waiting(self) -> None:
        with self._lock:
            group, self._waiting = self._waiting, []
        self._commit(group)

    def _commit(self, group: list[_Waiting]) -> None:
        size, began = sum(write.size for write in group), False
        try:
            with self._database.writing() as connection:
                began = True
                self._database.check_room(size, size)
                for write in group:
                    write.context.run(write.change, connection)
        except Exception as error:
            # All were rolled back. Each is now tried alone, so that it fails only by its own fault.
            for write in group:
                if began and len(group) > 1:
                    self._commit([write])
                else:
                    write.finish(error)
        else:
            for write in group:
                write.finish(None)

    def close(self) -> None:
        self._threads.shutdown()
