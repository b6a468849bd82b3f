"""Assembling one worker's application."""

import asyncio
import gc
import multiprocessing
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from fitline import options
from service.actions.jobs import JobRunner
from service.actions.services import Services
from service.models.exchange import Export
from service.runtime.allocator import return_freed_memory
from service.runtime.errors import AbandonedError, ServiceError, quote
from service.runtime.problems import problem, problem_of
from service.runtime.settings import Settings
from service.web import fits, health, inference_protocol, models, pages, predictions
from service.web.documenting import build_document
from service.web.gateway import Gateway
from service.web.metrics import Metrics
from service.web.reply import problem_reply
from service.web.watchdog import Watchdog
from solvers import SolverError
from solvers.lanes import blas_threads, set_lane_count

# At the default of 700, collections took half the time of a batch of predictions.
_GARBAGE_THRESHOLD = 20_000
_DESCRIPTION = """Linear regression as a service. Try **POST /fit** first: the other examples use
the model that it stores. Options go in the JSON body or, with any other body, the query string."""
_BODIES: list[Any] = [
    *(options.FitOptions, options.PredictOptions, options.EvaluateOptions),
    *(options.AppendOptions, options.CompareOptions, Export),
]


def create_app() -> Gateway:
    settings = Settings()
    set_lane_count(settings.thread_count)
    # The event loop regains the GIL after every read and write, and waits this long each time.
    sys.setswitchinterval(0.0005)
    services, watchdog = Services(settings), Watchdog(settings.upload_idle_seconds)
    metrics, supervisor = Metrics(services), multiprocessing.parent_process()

    async def tick() -> None:
        while True:
            if services.resources.has_gone_quiet():
                await asyncio.to_thread(return_freed_memory)
            watchdog.sweep()
            metrics.sample()
            if supervisor and not supervisor.is_alive() and not services.draining:
                # An orphan would hold the port against the server that replaces it.
                signal.raise_signal(signal.SIGTERM)
            await asyncio.sleep(0.5)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        _drain_on_signal(services)
        runner, ticking = JobRunner(services), asyncio.create_task(tick())
        runner.start()
        gc.freeze()  # Full collections would otherwise walk every module, and stall all threads.
        gc.set_threshold(_GARBAGE_THRESHOLD)
        with blas_threads(1):
            yield
        ticking.cancel()
        await asyncio.to_thread(runner.stop)
        # In a thread, so that requests that were cut short can still send their replies.
        await asyncio.to_thread(services.close)

    app = FastAPI(
        title="Fitline",
        version=version("fitline"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name.rstrip("_"),
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.metrics = metrics
    for module in (fits, predictions, models, pages, health, inference_protocol):
        app.include_router(module.router)
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.openapi = cache(lambda: build_document(app, _BODIES))  # type: ignore[method-assign]
    for kind in (
        HTTPException,
        RequestValidationError,
        ServiceError,
        SolverError,
        AbandonedError,
        Exception,
    ):
        app.add_exception_handler(kind, _as_problem)
    return Gateway(app, services, metrics, watchdog)


def _drain_on_signal(services: Services) -> None:
    """Fail the readiness probe from the moment uvicorn is told to stop."""
    stop = signal.getsignal(signal.SIGTERM)
    if callable(stop) and threading.current_thread() is threading.main_thread():

        def drain(number: int, frame: Any) -> None:
            services.draining = True
            stop(number, frame)

        signal.signal(signal.SIGTERM, drain)


async def _as_problem(request: Request, error: Exception) -> Response:
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        found = problem(422, "invalid_option", f"{fault['loc'][-1]}: {fault['msg']}.")
    elif isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "unknown_route"
        detail = f"There is no route {request.method} {quote(path)}. /docs lists them."
        found = problem(error.status_code, code, detail)
    else:
        found = problem_of(error, request.scope["call"].id)
    request.scope["problem"] = found
    reply = problem_reply(found, path)
    reply.headers.update(getattr(error, "headers", None) or {})
    return reply
