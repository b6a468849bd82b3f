"""Replies that cost little to make, and that can stream from a spool."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fitline import media
from service.runtime.errors import ServiceError

Headers = list[tuple[bytes, bytes]]

# In a request's state, if it came by `Connection`.
JOIN_WRITES, SEND_AT_ONCE = "join_writes", "send_at_once"
_JOINED_BYTES = 64 * 1024
# The most that is handed to the connection at once, where no budget counts it.
SENT_BYTES = 256 * 1024


def dumps(content: Any) -> bytes:
    """NaN becomes null."""
    return orjson.dumps(content, default=str, option=orjson.OPT_SERIALIZE_NUMPY)


class Reply(Response):
    """`rest` stands in for `body`, and `rest_bytes` is its size."""

    def __init__(
        self,
        body: bytes = b"",
        media_type: str = media.JSON,
        status: int = 200,
        headers: Iterable[tuple[bytes, bytes]] = (),
        rest: Iterable[bytes] | None = None,
        rest_bytes: int = 0,
    ) -> None:
        self.body, self.status_code, self._rest, self.background = body, status, rest, None
        self.raw_headers = [
            (b"content-type", media_type.encode()),
            (b"content-length", b"%d" % (len(body) + rest_bytes)),
            *headers,
        ]

    @staticmethod
    def of_pieces(pieces: Iterator[bytes], size: int, media_type: str, headers: Headers) -> "Reply":
        """Sent in one write if it is small, and otherwise as the pieces are made."""
        if size <= _JOINED_BYTES:
            return Reply(b"".join(pieces), media_type, 200, headers)
        return Reply(b"", media_type, 200, headers, pieces, size)

    @property
    def streams(self) -> bool:
        return self._rest is not None

    def send_at_once(self, scope: Scope, header: tuple[bytes, bytes]) -> bool:
        """Try to go round uvicorn's checks of each header, which cost as much as a prediction.

        Only for a reply to a GET or a POST, whose headers hold no text that is unchecked.
        """
        send = scope["state"].get(SEND_AT_ONCE)
        if send is None or self.streams or len(self.body) > _JOINED_BYTES:
            return False
        return bool(send(scope, self.status_code, [*self.raw_headers, header], self.body))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self.body) > SENT_BYTES:
            try:
                self._rest, self.body = await scope["call"].keep_only(self.body), b""
            except ServiceError:
                if self.status_code == 200:  # A write that is stored must be acknowledged.
                    raise
        join_writes = scope["state"].get(JOIN_WRITES)
        if join_writes and 0 < len(self.body) <= _JOINED_BYTES and scope["method"] != "HEAD":
            join_writes()
        status, headers = self.status_code, self.raw_headers
        await send({"type": "http.response.start", "status": status, "headers": headers})
        if self._rest is not None:
            await scope["call"].stream(self._rest, send)
        else:
            await send({"type": "http.response.body", "body": self.body})


def timing_header(timing: dict[str, float]) -> tuple[bytes, bytes]:
    return b"server-timing", _timing_form(tuple(timing)) % tuple(timing.values())


@lru_cache(maxsize=32)
def _timing_form(phases: tuple[str, ...]) -> bytes:
    return ", ".join(f"{phase.removesuffix('_ms')};dur=%.3f" for phase in phases).encode()


def problem_reply(problem: dict[str, Any], path: str) -> Reply:
    status, headers = problem["status"], []
    if status == 503:
        headers.append((b"retry-after", b"1"))
    elif status == 401:
        headers.append((b"www-authenticate", b'Basic realm="Fitline", charset="UTF-8"'))
    elif status in (408, 413):
        headers.append((b"connection", b"close"))
    if path.startswith("/v2"):  # Where that protocol's clients look.
        problem = problem | {"error": problem["detail"]}
    return Reply(dumps(problem), media.PROBLEM, status, headers)
