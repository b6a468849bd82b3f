"""The job queue: leased rows, with each job's body beside them so that any replica can run it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa

from service.runtime.errors import AbandonedError, NotFoundError, UnavailableError
from service.runtime.settings import Settings
from service.runtime.timing import timestamp
from service.storage.database import Database
from service.storage.tables import job_pieces, jobs

_UNFINISHED = ("queued", "running")
# A body is written piece by piece, so that other writes get their turn. Until then it is hidden.
_ARRIVING = "arriving"
_ARRIVAL_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Lease:
    """`attempt` fences out a worker that lost its lease and does not know yet."""

    id: str
    attempt: int
    request: dict[str, Any]

    @property
    def holds(self) -> Any:
        return (
            (jobs.c.id == self.id)
            & (jobs.c.status == "running")
            & (jobs.c.attempts == self.attempt)
        )


class JobQueue:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings

    def add(
        self,
        job_id: str,
        request: dict[str, Any],
        pieces: Iterable[bytes],
        also: Callable[[sa.Connection, bytes], None],
    ) -> bytes:
        """Store a job and return its description. `also` joins the commit that queues it."""
        job = {"id": job_id, "status": "queued", "progress": 0.0, "created_at": timestamp()}
        waiting = sa.select(sa.func.count()).select_from(jobs).where(jobs.c.status == "queued")
        row = {"attempts": 0, "deadline": time.time() + _ARRIVAL_SECONDS, "status": _ARRIVING}
        with self._database.writing() as connection:
            if (connection.scalar(waiting) or 0) >= self._settings.queued_jobs:
                raise UnavailableError("busy", "The job queue is full. Retry shortly.")
            connection.execute(jobs.insert(), job | row | {"request": orjson.dumps(request)})
        arriving = (jobs.c.id == job_id) & (jobs.c.status == _ARRIVING)
        try:
            for position, data in enumerate(pieces):
                piece = {"id": job_id, "position": position, "data": data}
                with self._database.writing() as connection:
                    connection.execute(job_pieces.insert(), piece)
            with self._database.writing() as connection:
                queued = jobs.update().where(arriving).values(status="queued", deadline=0)
                connection.execute(queued)
                also(connection, orjson.dumps(job))
        except Exception:
            # A body that filled the disk would otherwise keep it full until it expired.
            with suppress(UnavailableError), self._database.writing(freeing=True) as connection:
                self._close(connection, job_id, arriving)
            raise
        return orjson.dumps(job)

    def describe(self, job_id: str) -> dict[str, Any]:
        columns = [jobs.c[name] for name in ("id", "status", "progress", "created_at", "outcome")]
        current = jobs.c.status.in_(_UNFINISHED) | (jobs.c.deadline > time.time())
        query = sa.select(*columns).where(jobs.c.id == job_id, jobs.c.status != _ARRIVING, current)
        with self._database.reading() as connection:
            row = connection.execute(query).mappings().first()
        if row is None:
            raise NotFoundError("job_not_found", "There is no such job, or it has expired.")
        job = {str(key): value for key, value in row.items()}
        if outcome := job.pop("outcome"):
            job["result" if job["status"] == "succeeded" else "error"] = orjson.loads(outcome)
        return job

    def cancel(self, job_id: str) -> None:
        with self._database.writing(freeing=True) as connection:
            unfinished = (jobs.c.id == job_id) & jobs.c.status.in_(_UNFINISHED)
            self._close(connection, job_id, unfinished, status="cancelled")

    def claim(self) -> Lease | None:
        due = jobs.c.status.in_(_UNFINISHED) & (jobs.c.deadline < time.time())
        oldest = sa.select(jobs.c.id).where(due).order_by(jobs.c.created_at, jobs.c.id).limit(1)
        with self._database.reading() as connection:
            job_id = connection.scalar(oldest)
        if job_id is None:
            return None
        taking = (
            jobs.update().where(jobs.c.id == job_id, due).returning(jobs.c.attempts, jobs.c.request)
        )
        with self._database.writing() as connection:
            values = {"attempts": jobs.c.attempts + 1, "deadline": self._lease_end()}
            row = connection.execute(taking.values(status="running", **values)).first()
        return None if row is None else Lease(job_id, row.attempts, orjson.loads(row.request))

    def _lease_end(self) -> float:
        return time.time() + self._settings.job_lease_seconds

    def pieces(self, lease: Lease) -> Iterator[bytes]:
        query = sa.select(job_pieces.c.data).where(job_pieces.c.id == lease.id)
        for position in range(lease.request["pieces"]):
            with self._database.reading() as connection:
                data = connection.scalar(query.where(job_pieces.c.position == position))
            if data is None:
                raise AbandonedError
            yield data

    def renew(self, lease: Lease, progress: float) -> bool:
        """False once the job has been cancelled or taken over."""
        with self._database.writing() as connection:
            update = jobs.update().where(lease.holds)
            renewed = update.values(deadline=self._lease_end(), progress=progress)
            return bool(connection.execute(renewed).rowcount)

    def hand_back(self, lease: Lease, delay: float = 0.0) -> None:
        """Queue the job again, without holding this attempt against it."""
        request = lease.request | {"excused": lease.request.get("excused", 0) + 1}
        values = {"deadline": time.time() + delay, "request": orjson.dumps(request), "progress": 0}
        with self._database.writing() as connection:
            connection.execute(jobs.update().where(lease.holds).values(status="queued", **values))

    def succeed(self, lease: Lease, connection: sa.Connection, reply: bytes) -> None:
        """Part of the transaction that stores the model, so that it is stored exactly once."""
        values = {"status": "succeeded", "progress": 1.0, "outcome": reply}
        if not self._close(connection, lease.id, lease.holds, **values):
            raise AbandonedError

    def fail(self, lease: Lease, problem: dict[str, Any]) -> None:
        with self._database.writing() as connection:
            outcome = orjson.dumps(problem)
            self._close(connection, lease.id, lease.holds, status="failed", outcome=outcome)

    def _close(self, connection: sa.Connection, job_id: str, condition: Any, **values: Any) -> bool:
        expiry = time.time() + self._settings.job_expiry_seconds
        update = jobs.update().where(condition).values(deadline=expiry, request=b"{}", **values)
        closed = bool(connection.execute(update).rowcount)
        if closed:
            connection.execute(job_pieces.delete().where(job_pieces.c.id == job_id))
        return closed

    @staticmethod
    def forget_expired(connection: sa.Connection) -> None:
        expired = jobs.c.status.not_in(_UNFINISHED) & (jobs.c.deadline < time.time())
        gone = job_pieces.c.id.in_(sa.select(jobs.c.id).where(expired))
        connection.execute(job_pieces.delete().where(gone))
        connection.execute(jobs.delete().where(expired))
