"""One pool of threads, shared by every fit in the process."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from typing import Any, ClassVar, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called between blocks and steps. A caller stops a fit by setting one that raises.
checkpoint: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)

# Told the bytes that a fallback needs beyond the plan's, and its name. It may refuse too.
reserve: ContextVar[Callable[[int, str], None]] = ContextVar("reserve", default=lambda *_: None)

_THREADED_TERMS = 1000
_POOL_NAME = "solver"


_thread_count = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)


def thread_count() -> int:
    return _thread_count


def set_thread_count(count: int) -> None:
    global _thread_count
    _thread_count = count


def spans(count: int, step: int) -> Iterator[slice]:
    """Consecutive slices that cover `count`, with a checkpoint before each."""
    check, step = checkpoint.get(), max(step, 1)
    for first in range(0, count, step):
        check()
        yield slice(first, min(first + step, count))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME)


def ordered_map(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Run `task` in the pool, a few items ahead, and yield the results in order.

    The order makes sums independent of scheduling, so a fit is repeatable to the last bit.
    """
    check = checkpoint.get()
    remaining = iter(items)
    first = list(islice(remaining, 2))
    alone = len(first) < 2 or _thread_count == 1
    # Tasks that waited for tasks of their own could take every thread, and never end.
    alone = alone or threading.current_thread().name.startswith(_POOL_NAME)
    everything = chain(iter(first), remaining)
    del first
    if alone:
        for item in everything:
            check()
            yield task(item)
        return
    pool = _pool(_thread_count, os.getpid())
    running: deque[Future[Result]] = deque()
    try:
        for item in everything:
            check()
            running.append(pool.submit(copy_context().run, task, item))
            if len(running) > _thread_count + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # No task may outlive the call, since the caller then closes what it reads.
        wait([future for future in running if not future.cancel()])


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy loads a BLAS of its own.

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _is_scipys_own(path: str) -> bool:
    import scipy

    return path.startswith(os.path.realpath(scipy.__path__[0]))


class blas_threads:
    """A context in which BLAS has so many threads.

    The count is process-wide, so overlapping contexts get the largest that any of them wants.
    """

    _lock = threading.Lock()
    _wanted: ClassVar[list[int]] = []
    _original: ClassVar[list[int]] = []

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        with self._lock:
            if not self._wanted:
                self._original[:] = [library.get_num_threads() for library in _blas_libraries()]
            self._wanted.append(self._threads)
            if self._wanted.count(self._threads) == 1:
                self._apply()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._wanted.remove(self._threads)
            if self._threads not in self._wanted:
                self._apply()

    def _apply(self) -> None:
        for library, original in zip(_blas_libraries(), self._original, strict=True):
            # Its calls are short and come between NumPy's, whose idle threads still hold the cores.
            alone = self._wanted and _is_scipys_own(library.filepath)
            library.set_num_threads(1 if alone else max(self._wanted, default=original))


def factoring_threads(terms: int) -> int:
    """A factorisation runs outside the pool, so a large one may have their cores."""
    return _thread_count if terms >= _THREADED_TERMS else 1
