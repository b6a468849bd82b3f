"""The job queue: leased rows, with each job's body beside them so that any replica can run it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from service.runtime.errors import AbandonedError, NotFoundError, UnavailableError
from service.runtime.settings import Settings
from service.runtime.timing import timestamp
from service.storage.database import Database, run

# A job's `deadline` is when its lease ends or, once it has finished, when it is forgotten.
_UNFINISHED = "status IN ('queued', 'running')"
_DUE = f"{_UNFINISHED} AND deadline < :now"
_EXPIRED = f"NOT {_UNFINISHED} AND deadline < :now"
# A body is written piece by piece, so that other writes get their turn. Until then it is hidden.
_ARRIVING = "status = 'arriving'"
_ARRIVAL_SECONDS = 24 * 3600

_ADD = """INSERT INTO jobs (id, status, created_at, progress, attempts, deadline, request)
    VALUES (:id, 'arriving', :created_at, 0, 0, :deadline, :request)"""
_ADD_PIECE = "INSERT INTO job_pieces (id, position, data) VALUES (:id, :position, :data)"
_DESCRIBE = f"""SELECT status, progress, created_at, outcome FROM jobs
    WHERE id = :id AND NOT {_ARRIVING} AND NOT ({_EXPIRED})"""
_OLDEST_DUE = f"SELECT id FROM jobs WHERE {_DUE} ORDER BY created_at, id LIMIT 1"
_TAKE = f"""UPDATE jobs SET status = 'running', attempts = attempts + 1, deadline = :deadline
    WHERE id = :id AND {_DUE} RETURNING attempts, request"""


class Lease(NamedTuple):
    """`attempt` fences out a worker that lost its lease and does not know yet."""

    id: str
    attempt: int
    request: dict[str, Any]

    @property
    def holds(self) -> str:
        return f"status = 'running' AND attempts = {self.attempt:d}"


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
        with self._database.writing() as connection:
            [(waiting,)] = run(connection, "SELECT count(*) FROM jobs WHERE status = 'queued'")
            if waiting >= self._settings.queued_jobs:
                raise UnavailableError("busy", "The job queue is full. Retry shortly.")
            deadline = time.time() + _ARRIVAL_SECONDS
            run(connection, _ADD, **job, deadline=deadline, request=orjson.dumps(request))
        try:
            for position, data in enumerate(pieces):
                with self._database.writing() as connection:
                    run(connection, _ADD_PIECE, id=job_id, position=position, data=data)
            with self._database.writing() as connection:
                _update(connection, job_id, _ARRIVING, status="queued", deadline=0)
                also(connection, orjson.dumps(job))
        except Exception:
            # A body that filled the disk would otherwise keep it full until it expired.
            with suppress(UnavailableError), self._database.writing(freeing=True) as connection:
                self._close(connection, job_id, _ARRIVING)
            raise
        return orjson.dumps(job)

    def describe(self, job_id: str) -> dict[str, Any]:
        found = self._database.read(_DESCRIBE, id=job_id, now=time.time())
        if not found:
            raise NotFoundError("job_not_found", "There is no such job, or it has expired.")
        [(status, progress, created_at, outcome)] = found
        job = {"id": job_id, "status": status, "progress": progress, "created_at": created_at}
        if outcome:
            job["result" if status == "succeeded" else "error"] = orjson.loads(outcome)
        return job

    def cancel(self, job_id: str) -> None:
        with self._database.writing(freeing=True) as connection:
            self._close(connection, job_id, _UNFINISHED, status="cancelled")

    def claim(self) -> Lease | None:
        now = time.time()
        for (job_id,) in self._database.read(_OLDEST_DUE, now=now):
            with self._database.writing() as connection:
                taken = run(connection, _TAKE, id=job_id, now=now, deadline=self._lease_end())
            for attempt, request in taken:
                return Lease(job_id, attempt, orjson.loads(request))
        return None

    def _lease_end(self) -> float:
        return time.time() + self._settings.job_lease_seconds

    def pieces(self, lease: Lease) -> Iterator[bytes]:
        query = "SELECT data FROM job_pieces WHERE id = :id AND position = :position"
        for position in range(lease.request["pieces"]):
            if not (found := self._database.read(query, id=lease.id, position=position)):
                raise AbandonedError
            yield found[0][0]

    def renew(self, lease: Lease, progress: float) -> bool:
        """False once the job has been cancelled or taken over."""
        with self._database.writing() as connection:
            values = {"deadline": self._lease_end(), "progress": progress}
            return _update(connection, lease.id, lease.holds, **values)

    def hand_back(self, lease: Lease, delay: float = 0.0) -> None:
        """Queue the job again, without holding this attempt against it."""
        request = lease.request | {"excused": lease.request.get("excused", 0) + 1}
        values = {"deadline": time.time() + delay, "request": orjson.dumps(request), "progress": 0}
        with self._database.writing() as connection:
            _update(connection, lease.id, lease.holds, status="queued", **values)

    def succeed(self, lease: Lease, connection: sa.Connection, reply: bytes) -> None:
        """Part of the transaction that stores the model, so that it is stored exactly once."""
        values = {"status": "succeeded", "progress": 1.0, "outcome": reply}
        if not self._close(connection, lease.id, lease.holds, **values):
            raise AbandonedError

    def fail(self, lease: Lease, problem: dict[str, Any]) -> None:
        with self._database.writing() as connection:
            outcome = orjson.dumps(problem)
            self._close(connection, lease.id, lease.holds, status="failed", outcome=outcome)

    def _close(self, connection: sa.Connection, job_id: str, condition: str, **values: Any) -> bool:
        values |= {"deadline": time.time() + self._settings.job_expiry_seconds, "request": b"{}"}
        if closed := _update(connection, job_id, condition, **values):
            run(connection, "DELETE FROM job_pieces WHERE id = :id", id=job_id)
        return closed

    @staticmethod
    def forget_expired(connection: sa.Connection) -> None:
        now, expired = time.time(), f"SELECT id FROM jobs WHERE {_EXPIRED}"
        for table in ("job_pieces", "jobs"):
            run(connection, f"DELETE FROM {table} WHERE id IN ({expired})", now=now)


def _update(connection: sa.Connection, job_id: str, condition: str, **values: Any) -> bool:
    """Set these columns if the condition holds, and say whether it did."""
    columns = ", ".join(f"{column} = :{column}" for column in values)
    statement = f"UPDATE jobs SET {columns} WHERE id = :id AND {condition} RETURNING 1"
    return bool(run(connection, statement, id=job_id, **values))
