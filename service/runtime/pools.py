"""Bounded pools for the work that must stay off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from service.runtime.errors import AbandonedError, UnavailableError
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

    def submit(self, work: Callable[[], Result | Future[Result]]) -> "asyncio.Future[Result]":
        """Work that returns a future frees its thread, and is pending until that future is done."""
        self.check_room()
        outcome = asyncio.get_running_loop().create_future()
        task = self._tasks[outcome] = self._executor.submit(work)
        task.add_done_callback(partial(self._follow, outcome))
        return outcome

    def withdraw(self, outcome: "asyncio.Future[Result]") -> None:
        """Cancel work that is still waiting for a thread. Work that has begun is left alone."""
        if task := self._tasks.get(outcome):
            task.cancel()

    def _follow(self, outcome: "asyncio.Future[Result]", task: Future[Any]) -> None:
        if task.cancelled() or task.exception() or not isinstance(task.result(), Future):
            outcome.get_loop().call_soon_threadsafe(self._finish, outcome, task)
        else:
            task.result().add_done_callback(partial(self._follow, outcome))

    def _finish(self, outcome: "asyncio.Future[Result]", task: Future[Result]) -> None:
        del self._tasks[outcome]
        if outcome.cancelled():
            return
        if error := AbandonedError() if task.cancelled() else task.exception():
            outcome.set_exception(error)
            outcome.exception()  # Marks it seen, in case the caller has stopped waiting.
        else:
            outcome.set_result(task.result())

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def run_stoppable(work: Callable[[], Result], workspace: Workspace) -> Result:
    """Run `work` so that it ends at its next checkpoint once `workspace` is abandoned."""

    def run() -> Result:
        checkpoint.set(workspace.check)
        workspace.check()
        return work()

    return Context().run(run)
