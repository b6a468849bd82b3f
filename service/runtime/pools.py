"""Bounded pools for the work that must stay off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import TypeVar

from service.runtime.errors import UnavailableError
from service.runtime.scratch import Scratch
from solvers.lanes import checkpoint

Result = TypeVar("Result")


class Pool:
    """So many threads and so many waiting; past that, callers are told to retry."""

    def __init__(self, name: str, threads: int, queue: int) -> None:
        self.name, self.pending = name, 0
        self._capacity = threads + queue
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def check_room(self) -> None:
        if self.pending >= self._capacity:
            raise UnavailableError("busy", f"The {self.name} queue is full. Retry shortly.")

    def submit(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        self.check_room()
        self.pending += 1
        future = asyncio.wrap_future(self._executor.submit(work))
        future.add_done_callback(self._finished)
        return future

    def _finished(self, future: "asyncio.Future[Result]") -> None:
        self.pending -= 1
        if not future.cancelled():
            future.exception()  # Marks it seen, in case the caller has stopped waiting.

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def run_stoppable(work: Callable[[], Result], scratch: Scratch) -> Result:
    """Run `work` so that it ends at its next checkpoint once `scratch` is abandoned."""

    def run() -> Result:
        checkpoint.set(scratch.check)
        scratch.check()
        return work()

    return Context().run(run)
