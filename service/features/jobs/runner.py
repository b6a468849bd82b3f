"""Fits that run in the background, and the thread that runs them."""

import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from fitline.options import FitOptions
from service.design.language.shorthand import with_formula_options
from service.features.fit.fitting import fit
from service.features.fit.saving import Write
from service.model.conflicts import check_options
from service.runtime.errors import AbandonedError, UnavailableError
from service.runtime.logs import log
from service.runtime.pools import run_stoppable
from service.runtime.problems import problem, problem_of
from service.runtime.settings import MIB
from service.runtime.workspace import Workspace
from service.services import Services
from service.storage import receipts
from service.storage.jobs import Lease
from service.tables.payload import Payload
from service.tables.request import decode
from service.tables.sources.finding import find_files

MAX_ATTEMPTS = 3
_PIECE_BYTES = 4 * MIB
_POLL_SECONDS = 0.5
_SWEEP_SECONDS = 60
_PASSING_TROUBLES = ("busy", "store_unavailable")


def submit(payload: Payload, write: Write) -> bytes:
    """Refuse at once what is wrong with the options; the rows are read when the job runs."""
    request = with_formula_options(decode(payload, FitOptions, write.workspace))
    check_options(request.options)
    if request.options.source is not None:
        find_files(request.options.source, write.workspace.settings.data_roots)
    else:
        request.require_rows()
    body = payload.body
    write.services.store.database.check_room(body.size, min(body.size, 2 * _PIECE_BYTES))
    stored = {
        "content_type": payload.content_type,
        "pairs": list(payload.pairs),
        "pieces": -(-body.size // _PIECE_BYTES),
    }
    # Ids sort by time, so jobs run in the order they came.
    job_id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"

    def pieces() -> Iterator[bytes]:
        for piece in body.pieces(_PIECE_BYTES):
            write.workspace.check()
            yield piece

    return write.services.jobs.add(job_id, stored, pieces(), write.also)


class JobRunner:
    """Runs one job at a time in this process, and clears away what has expired."""

    def __init__(self, services: Services) -> None:
        self._services, self._queue = services, services.jobs
        self._stopping = threading.Event()
        self._workspace: Workspace | None = None
        self._thread = threading.Thread(target=self._serve, name="jobs", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if workspace := self._workspace:
            workspace.abandoned = True
        self._thread.join(timeout=10)

    def _serve(self) -> None:
        between_sweeps = min(_SWEEP_SECONDS, self._services.settings.job_expiry_seconds)
        next_sweep = time.monotonic() + _POLL_SECONDS * 10
        while not self._stopping.is_set():
            try:
                if time.monotonic() > next_sweep:
                    next_sweep = time.monotonic() + between_sweeps
                    self._sweep()
                if not self._services.draining and (lease := self._queue.claim()):
                    self._run(lease)
                    continue
            except UnavailableError:
                self._stopping.wait(4 * _POLL_SECONDS)
            except Exception:
                log.exception("the job runner hit a fault")
            self._stopping.wait(_POLL_SECONDS)

    def _sweep(self) -> None:
        with self._services.store.database.writing(freeing=True) as connection:
            receipts.forget_expired(connection)
            self._queue.forget_expired(connection)

    def _run(self, lease: Lease) -> None:
        if lease.attempt - lease.request.get("excused", 0) > MAX_ATTEMPTS:
            detail = f"The server died {MAX_ATTEMPTS} times during this job. It may lack memory."
            self._queue.fail(lease, problem(503, "job_interrupted", detail))
            return
        workspace = self._workspace = Workspace(self._services.resources)
        workspace.abandoned = self._stopping.is_set()
        done = threading.Event()
        threading.Thread(target=self._renew, args=(lease, workspace, done), daemon=True).start()
        try:
            run_stoppable(partial(self._fit, lease, workspace), workspace)
        except AbandonedError:
            self._queue.hand_back(lease)
        except Exception as error:
            if isinstance(error, UnavailableError) and error.code in _PASSING_TROUBLES:
                self._queue.hand_back(lease, delay=10 * _POLL_SECONDS)
            else:
                self._queue.fail(lease, problem_of(error, lease.id))
        finally:
            done.set()
            workspace.close()

    def _fit(self, lease: Lease, workspace: Workspace) -> None:
        body = workspace.spool()
        for piece in self._queue.pieces(lease):
            workspace.check()
            body.write(piece)
        pairs = [(key, value) for key, value in lease.request["pairs"]]
        payload = Payload(body, lease.request["content_type"], None, pairs)
        saved = fit(payload, Write(self._services, workspace, partial(self._queue.succeed, lease)))
        if isinstance(saved, Future):
            saved.result()

    def _renew(self, lease: Lease, workspace: Workspace, done: threading.Event) -> None:
        while not done.wait(min(_POLL_SECONDS, self._services.settings.job_lease_seconds / 4)):
            with suppress(UnavailableError):
                if not self._queue.renew(lease, round(workspace.progress, 3)):
                    workspace.abandoned = True
