"""Errors as RFC 9457 problems. Each kind of error gets its HTTP status here."""

from http import HTTPStatus
from typing import Any

from service.runtime import errors
from service.runtime.logs import log
from solvers.errors import SolverError

_STATUSES: dict[type[Exception], int] = {
    errors.MalformedError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.StalledError: 408,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.UnsupportedError: 415,
    errors.UnusableError: 422,
    errors.UnavailableError: 503,
}
# JSON may escape a byte as two, and /v2 repeats the detail; the reply still stays under 4 KiB.
_MAX_DETAIL_BYTES = 900


def problem(status: int, code: str, detail: str) -> dict[str, Any]:
    data = "".join(filter(str.isprintable, detail[:10_000])).encode()
    if len(data) > _MAX_DETAIL_BYTES:
        # The remedy comes last, so cut the middle.
        data = data[: _MAX_DETAIL_BYTES - 300] + " … ".encode() + data[-295:]
    return {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": data.decode(errors="ignore"),
    }


def problem_of(error: Exception, request_id: str) -> dict[str, Any]:
    found = _describe(error, request_id)
    # Its frames hold the request's rows, in a cycle that could wait long for the collector.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return found


def _describe(error: Exception, request_id: str) -> dict[str, Any]:
    if isinstance(error, errors.ServiceError):
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return problem(status, error.code, error.detail)
    if isinstance(error, SolverError):
        return problem(422, error.code, str(error))
    if isinstance(error, errors.AbandonedError):
        return problem(408, "abandoned", "The caller left before the reply was ready.")
    if isinstance(error, MemoryError):
        return problem(413, "memory_limit", "The server ran out of memory. Send less at once.")
    log.error("unexpected error", exc_info=error, extra={"fields": {"request_id": request_id}})
    return problem(500, "internal_error", f"A fault in Fitline, logged under {request_id}.")
