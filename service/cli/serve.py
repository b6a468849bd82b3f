"""Starting the server."""

import logging.config
import os
import signal
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack, suppress
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from service.cli.flags import load_settings
from service.cli.importing import importing
from service.runtime import logs
from service.runtime.allocator import keep_freed_memory
from service.runtime.settings import Settings, is_loopback

# Longer than a load balancer's, or it would reuse a connection that has just been closed.
_KEEP_ALIVE_SECONDS = 75
_BUSY_WORKER_SECONDS = 60


def create_app() -> Any:
    keep_freed_memory()
    logging.captureWarnings(True)
    with importing():
        from service.app import create_app

    return create_app()


def run(arguments: Namespace) -> int:
    names = ("host", "port", "workers", "root_path", "database_url")
    serve(load_settings(**{name: getattr(arguments, name) for name in names}))
    return 0


def serve(settings: Settings) -> None:
    if not (
        is_loopback(settings.host) or settings.api_keys or settings.read_keys or settings.no_auth
    ):
        sys.exit(
            f"Listening on {settings.host} without a key would let anyone who can reach it read "
            "and change models. Set FITLINE_API_KEYS, or FITLINE_NO_AUTH=true on a trusted network."
        )
    # BLAS and Arrow size their pools from the machine's cores, not the container's share.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, str(settings.thread_count))
    logging.config.dictConfig(logs.CONFIG)
    with importing():
        from service.storage.database import StoreSetupError
        from service.storage.opening import open_database

    try:
        open_database(settings.database_url).close()
    except StoreSetupError as error:
        sys.exit(str(error))
    # uvicorn raises the signal again once it has stopped; exit normally, so as to clean up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fitline-"))
            os.environ["FITLINE_RUN_DIR"] = os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        config = uvicorn.Config(
            f"{__name__}:create_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            root_path=settings.root_path.rstrip("/"),
            log_config=logs.CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http="service.http.connection:Connection",
            ws="none",
            lifespan="on",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=settings.shutdown_seconds,
            timeout_worker_healthcheck=_BUSY_WORKER_SECONDS,
        )
        if not _listen(config):
            sys.exit(STARTUP_FAILURE)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While this copy is open, callers queue for workers that have stopped accepting them.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _listen(config: uvicorn.Config) -> bool:
    """Serve until told to stop. False if the server could not start."""
    if config.workers == 1:
        server = uvicorn.Server(config)
        with suppress(KeyboardInterrupt):
            server.run()
        return server.started
    supervisor = _Supervisor(config, sockets=[config.bind_socket()])
    supervisor.run()
    return all(worker.exitcode != STARTUP_FAILURE for worker in supervisor.processes)
