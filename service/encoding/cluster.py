"""Running a data set's shares on dask.distributed. Workers read the files; results travel."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from service.encoding.dataset import Result, Runner
from service.runtime.errors import ServiceError, UnavailableError
from solvers.errors import SolverError
from solvers.lanes import blas_threads, checkpoint, set_lane_count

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


def _run(client: Any, task: Callable[[Any], Result], shares: Sequence[Any]) -> Iterator[Result]:
    check = checkpoint.get()
    # Wrapped, so that Dask does not search the shares' fields for futures.
    futures = [
        client.submit(_on_worker, partial(task, share), pure=False, priority=-index)
        for index, share in enumerate(shares)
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
        with suppress(TimeoutError):
            return future.result(timeout=_POLL_SECONDS)
        idle = 0.0 if client.status == "running" and client.nthreads() else idle + _POLL_SECONDS
        if idle > _IDLE_SECONDS:
            raise _unavailable("The Dask cluster has no workers.")


def _on_worker(work: Callable[[], Result]) -> Result | Exception:
    """A refusal is returned, since Dask would log it and it can quote a cell."""
    import pyarrow as pa

    # Dask already runs one task on each of a worker's threads.
    set_lane_count(1)
    pa.set_cpu_count(1)
    try:
        with blas_threads(1):
            return work()
    except (ServiceError, SolverError) as error:
        return error
