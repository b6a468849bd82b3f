"""Assembling one worker's application."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import numpy as np
from fastapi import Depends, FastAPI, Request
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from service.features import health
from service.features.fit import routes as fits
from service.features.jobs import routes as jobs
from service.features.models import routes as models
from service.features.pages import routes as pages
from service.features.predict import routes as predictions
from service.features.v2 import routes as inference_protocol
from service.gateway import Gateway
from service.http.documenting import build_document
from service.http.metrics import Metrics
from service.http.unknown_input import refuse_unknown_input
from service.lifespan import background_work, lifespan
from service.runtime.settings import Settings
from service.services import Services
from solvers.linalg.threads import set_thread_count

_DESCRIPTION = """Linear regression as a service. Try **POST /fit** first: the other examples use
the model that it stores. Options go in the JSON body or, with any other body, the query string."""


def create_app() -> Gateway:
    """For a process that is only a server."""
    settings = Settings()
    set_thread_count(settings.thread_count)
    # The event loop regains the GIL after every read and write, and waits this long each time.
    sys.setswitchinterval(0.0005)
    # For the event loop, which checks its results. Doing so for each prediction costs 5%.
    np.seterr(all="ignore")
    services = Services(settings)
    return _assemble(services, Metrics(services))


@asynccontextmanager
async def in_process(**settings: Any) -> AsyncIterator[ASGIApp]:
    """The service for a caller's own tests, on an empty store unless `database_url` is given."""
    with TemporaryDirectory(prefix="fitline-") as folder:
        defaults: dict[str, Any] = {
            "database_url": f"sqlite:///{folder}/store.db",
            "allowed_hosts": ["*"],
        }
        services = Services(Settings(**defaults | settings))
        gateway = _assemble(services, metrics := Metrics(services))

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            with np.errstate(all="ignore"):
                await gateway(scope, receive, send)

        async with background_work(services, metrics):
            yield app


def _assemble(services: Services, metrics: Metrics) -> Gateway:
    app = FastAPI(
        title="Fitline",
        version=version("fitline"),
        description=_DESCRIPTION,
        lifespan=lambda app: lifespan(services, metrics),
        dependencies=[Depends(refuse_unknown_input)],
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name.rstrip("_"),
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.metrics = metrics
    for module in (fits, jobs, predictions, models, pages, health, inference_protocol):
        app.include_router(module.router)
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.openapi = cache(lambda: build_document(app))  # type: ignore[method-assign]
    for kind in (*app.exception_handlers, Exception):
        app.add_exception_handler(kind, _leave_to_gateway)
    return Gateway(app, services, metrics)


async def _leave_to_gateway(request: Request, error: Exception) -> NoReturn:
    raise error
