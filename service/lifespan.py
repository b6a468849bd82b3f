"""What runs beside the requests, from start-up to shutdown."""

import asyncio
import gc
import multiprocessing
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from service.features.jobs.runner import JobRunner
from service.http.metrics import Metrics
from service.runtime.allocator import return_freed_memory
from service.services import Services
from solvers.linalg.threads import blas_threads

# At the default of 700, collections took half the time of a batch of predictions.
_GARBAGE_THRESHOLD = 20_000
_TICK_SECONDS = 0.5


@asynccontextmanager
async def lifespan(services: Services, metrics: Metrics) -> AsyncIterator[None]:
    """For a process that is only a server."""
    _drain_on_signal(services)
    async with background_work(services, metrics):
        gc.freeze()  # Full collections would otherwise walk every module, and stall all threads.
        gc.set_threshold(_GARBAGE_THRESHOLD)
        with blas_threads(1):
            yield


@asynccontextmanager
async def background_work(services: Services, metrics: Metrics) -> AsyncIterator[None]:
    runner, ticking = JobRunner(services), asyncio.create_task(_tick(services, metrics))
    runner.start()
    try:
        yield
    finally:
        ticking.cancel()
        metrics.sample()
        await asyncio.to_thread(runner.stop)
        # In a thread, so that requests that were cut short can still send their replies.
        await asyncio.to_thread(services.close)


async def _tick(services: Services, metrics: Metrics) -> None:
    supervisor = multiprocessing.parent_process()
    while True:
        if services.resources.has_gone_quiet():
            await asyncio.to_thread(return_freed_memory)
        services.watchdog.sweep()
        metrics.sample()
        if supervisor and not supervisor.is_alive() and not services.draining:
            # An orphan would hold the port against the server that replaces it.
            signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(_TICK_SECONDS)


def _drain_on_signal(services: Services) -> None:
    """Fail the readiness probe from the moment uvicorn is told to stop."""
    stop = signal.getsignal(signal.SIGTERM)
    if callable(stop) and threading.current_thread() is threading.main_thread():

        def drain(number: int, frame: Any) -> None:
            services.draining = True
            stop(number, frame)

        signal.signal(signal.SIGTERM, drain)
