"""Running a data set's parts on dask.distributed. Workers read the files; results travel."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from service.design.rows.dataset import Result, Runner
from service.runtime.errors import ServiceError, UnavailableError
from solvers.errors import SolverError
from solvers.linalg.threads import blas_threads, checkpoint, set_thread_count

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.25
# How long a fit waits when the cluster has no worker left.
_IDLE_SECONDS = 15


def _unavailable(cause: str) -> UnavailableError:
    return UnavailableError("cluster_unavailable", f"{cause} Check FITLINE_DASK_SCHEDULER.")


@contextmanager
def connect(address: str) -> Iterator[Runner]:
    try:
        import distributed
    except ImportError:
        raise _unavailable("The server lacks Fitline's dask extra.") from None
    # Importing it adds a plain-text handler, and this process logs only JSON.
    logger = logging.getLogger("distributed")
    logger.handlers, logger.propagate = [], True
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise _unavailable("The Dask scheduler cannot be reached.") from None
    try:
        yield partial(_run, client)
    except distributed.KilledWorker:
        raise _unavailable("One part of the data keeps killing Dask workers.") from None
    except (OSError, distributed.client.FutureCancelledError):
        raise _unavailable("The connection to the Dask scheduler was lost.") from None
    finally:
        with suppress(OSError):
            client.close(timeout=_CONNECT_SECONDS)


def _run(client: Any, task: Callable[[Any], Result], parts: Sequence[Any]) -> Iterator[Result]:
    check = checkpoint.get()
    futures = [
        client.submit(pickle.loads, _sealed(partial(task, part)), pure=False, priority=-index)
        for index, part in enumerate(parts)
    ]
    futures.reverse()
    while futures:
        result = _wait(client, futures.pop(), check)
        if isinstance(result, Exception):
            raise result
        yield result


def _wait(client: Any, future: Any, check: Callable[[], None]) -> Any:
    idle = 0.0
    while True:
        check()
        try:
            return future.result(timeout=_POLL_SECONDS)
        except TimeoutError:
            pass
        except (ImportError, AttributeError) as error:
            # An older release is known by its lack of the function that compares versions.
            if isinstance(error, AttributeError) and _work_here.__name__ not in str(error):
                raise
            raise _wrong_install(str(error)) from None
        idle = 0.0 if client.status == "running" and client.nthreads() else idle + _POLL_SECONDS
        if idle > _IDLE_SECONDS:
            raise _unavailable("The Dask cluster has no workers.")


def _wrong_install(cause: str) -> UnavailableError:
    return UnavailableError(
        "cluster_unavailable",
        f"A Dask worker cannot run Fitline: {cause[:200]}. "
        f"Install Fitline {_version()} on every worker, and restart them.",
    )


@cache
def _version() -> str:
    return version("fitline")


@dataclass
class _Call:
    """Unpickling it makes the call."""

    arguments: tuple[str, bytes]

    def __reduce__(self) -> tuple[Any, ...]:
        return _work_here, self.arguments


def _sealed(work: Callable[[], Any]) -> bytes:
    """Dask sees only bytes, so its scheduler needs no Fitline, and a worker without it survives."""
    from distributed.protocol.pickle import dumps

    return pickle.dumps(_Call((_version(), dumps(work))))


def _work_here(wanted: str, work: bytes) -> Any:
    """A refusal is returned, since Dask would log it and it can quote a cell."""
    if _version() != wanted:
        raise ImportError(f"it has version {_version()}")
    import pyarrow as pa

    # Dask already runs one task on each of a worker's threads.
    set_thread_count(1)
    pa.set_cpu_count(1)
    try:
        with blas_threads(1):
            return pickle.loads(work)()
    except (ServiceError, SolverError) as error:
        return error
