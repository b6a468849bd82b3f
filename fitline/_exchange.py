"""Requests and retries, with no I/O.

An operation is a generator. It yields a `Request` to be sent or a number of seconds to wait, and
is sent the response. The plain and the async client differ only in how they do those two things.
"""

import random
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeAlias, TypeVar

import httpx

from fitline._bodies import Body
from fitline.errors import UnavailableError, from_response

Result = TypeVar("Result")
# Called with (bytes sent, bytes in all, if known).
Progress: TypeAlias = Callable[[int, int | None], None]

_RETRIED_STATUSES = (408, 502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.2, 10.0
_WHOLE_BYTES = 1 << 20


@lru_cache(maxsize=256)  # httpx would parse it twice, a tenth of the time of a small call.
def _address(base: httpx.URL, path: str) -> httpx.URL:
    return base.copy_with(raw_path=base.raw_path + path.encode())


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

    def arguments(self, base: httpx.URL) -> dict[str, Any]:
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
        return {
            "method": self.method,
            "url": _address(base, self.path),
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


class Exchange(Generic[Result]):
    """Iterate for an operation's steps, retries included, and set `outcome` after each request."""

    result: Result
    outcome: httpx.Response | httpx.TransportError

    def __init__(self, operation: Operation[Result], retries: int, address: str) -> None:
        self._operation, self._retries, self._address = operation, retries, address

    def __iter__(self) -> Iterator[Request | float]:
        response = None
        while True:
            try:
                step = self._operation.send(response)
            except StopIteration as finished:
                self.result = finished.value
                return
            if isinstance(step, Request):
                response = yield from self._persist(step)
            else:
                yield step

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            self.outcome = error

    def _persist(self, request: Request) -> Generator[Request | float, None, httpx.Response]:
        for attempt in range(self._retries + 1):
            yield request
            outcome = self.outcome
            response = outcome if isinstance(outcome, httpx.Response) else None
            if (
                response and response.status_code not in _RETRIED_STATUSES
            ) or attempt == self._retries:
                break
            asked = response.headers.get("retry-after", "") if response else ""
            wait = max(_FIRST_WAIT * 2**attempt, float(asked) if asked.isdigit() else 0.0)
            # Jitter, so that callers who were refused together do not return together.
            yield min(wait, _LONGEST_WAIT) * random.uniform(1, 1.5)
        if not isinstance(outcome, httpx.Response):
            cause = str(outcome) or type(outcome).__name__
            detail = f"No answer from {self._address}: {cause}. Is fitline serve running there?"
            raise UnavailableError(None, "unreachable", detail) from outcome
        # An earlier try, whose reply was lost, may be what deleted it.
        deleted = attempt and request.method == "DELETE" and outcome.status_code == 404
        if not (outcome.is_success or (deleted and request.path.startswith("models/"))):
            raise from_response(outcome)
        return outcome
