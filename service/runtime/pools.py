"""Bounded pools for the work that must stay off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from typing import Any, TypeVar

from service.runtime.errors import UnavailableError
from service.runtime.workspace import Workspace
from solvers.linalg.threads import checkpoint

Result = TypeVar("Result")


class Pool:
    """So many threads and so many waiting; past that, callers are told to retry."""

    def __init__(self, name: str, threads: int, queue: int) -> None:
        self.name, self._capacity = name, threads + queue
        self._tasks: dict[asyncio.Future[Any], Future[Any]] = {}
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)

    @property
    def pending(self) -> int:
        return len(self._tasks)

    def check_room(self) -> None:
        if self.pending >= self._capacity:
            raise UnavailableError("busy", f"The {self.name} queue is full. Retry shortly.")

    def submit(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        self.check_room()
        task = self._executor.submit(work)
        future = asyncio.wrap_future(task)
        self._tasks[future] = task
        future.add_done_callback(self._finished)
        return future

    def withdraw(self, future: "asyncio.Future[Result]") -> None:
        """Cancel work that is still waiting for a thread. Work that has begun is left alone."""
        if task := self._tasks.get(future):
            task.cancel()

    def _finished(self, future: "asyncio.Future[Result]") -> None:
        del self._tasks[future]
        if not future.cancelled():
            future.exception()  # Marks it seen, in case the caller has stopped waiting.

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def run_stoppable(work: Callable[[], Result], workspace: Workspace) -> Result:
    """Run `work` so that it ends at its next checkpoint once `workspace` is abandoned."""

    def run() -> Result:
        checkpoint.set(workspace.check)
        workspace.check()
        return work()

    return Context().run(run)
