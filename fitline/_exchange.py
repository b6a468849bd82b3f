"""Requests and retries, with no I/O.

An operation is a generator. It yields a `Request` to be sent or a number of seconds to wait, and
is sent the response. The plain and the async client differ only in how they do those two things.
"""

import random
import uuid
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import httpx

from fitline._bodies import Body
from fitline.errors import UnavailableError, from_response

Result = TypeVar("Result")
# Called with (bytes sent, bytes in all, if known).
Progress: TypeAlias = Callable[[int, int | None], None]

_RETRIED_STATUSES = (408, 502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.2, 10.0
_WHOLE_BYTES = 1 << 20


@dataclass
class Request:
    method: str
    path: str
    body: Body | None = None
    query: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    progress: Progress | None = None

    def once(self, key: str | None) -> "Request":
        """Mark a write, so that the service does it once however often it is retried."""
        self.headers["Idempotency-Key"] = key or uuid.uuid4().hex
        return self

    def arguments(self) -> dict[str, Any]:
        """For httpx. `content` is bytes or an iterator of them."""
        body, headers = self.body, dict(self.headers)
        query = {key: value for key, value in self.query.items() if value is not None}
        content: bytes | Iterator[bytes] | None = None
        if body is not None:
            query |= body.query
            headers["Content-Type"] = body.media_type
            if body.encoding:
                headers["Content-Encoding"] = body.encoding
            if body.size is not None:
                headers["Content-Length"] = str(body.size)
            small = body.size is not None and body.size <= _WHOLE_BYTES
            content = b"".join(body.pieces()) if small else self._reported(body)
        url = self.path.lstrip("/")
        return {
            "method": self.method,
            "url": url,
            "params": query or None,
            "headers": headers,
            "content": content,
        }

    def _reported(self, body: Body) -> Iterator[bytes]:
        sent = 0
        for piece in body.pieces():
            yield piece
            sent += len(piece)
            if self.progress is not None:
                self.progress(sent, body.size)


Operation: TypeAlias = Generator[Request | float, Any, Result]


def with_retries(operation: Operation[Result], retries: int, address: str) -> Operation[Result]:
    """Takes a response or a transport error for each request; gives `operation` only successes."""
    outcome = None
    while True:
        try:
            step = operation.send(outcome)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        if isinstance(step, Request):
            outcome = yield from _persist(step, retries, address)
        else:
            outcome = yield step


def _persist(request: Request, retries: int, address: str) -> Operation[httpx.Response]:
    for attempt in range(retries + 1):
        outcome = yield request
        answered = isinstance(outcome, httpx.Response)
        if (answered and outcome.status_code not in _RETRIED_STATUSES) or attempt == retries:
            break
        asked = outcome.headers.get("retry-after", "") if answered else ""
        wait = max(_FIRST_WAIT * 2**attempt, float(asked) if asked.isdigit() else 0.0)
        # Jitter, so that callers who were refused together do not return together.
        yield min(wait, _LONGEST_WAIT) * random.uniform(1, 1.5)
    if not isinstance(outcome, httpx.Response):
        cause = str(outcome) or type(outcome).__name__
        detail = f"No answer from {address}: {cause}. Is fitline serve running there?"
        raise UnavailableError(None, "unreachable", detail) from outcome
    # An earlier try, whose reply was lost, may be what deleted it.
    deleted = attempt and request.method == "DELETE" and outcome.status_code == 404
    if not (outcome.is_success or (deleted and request.path.startswith("models/"))):
        raise from_response(outcome)
    return outcome
