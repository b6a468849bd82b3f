"""Replies that cost little to make, and that can stream from a spool."""

from collections.abc import Iterable
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fitline import media

Headers = list[tuple[bytes, bytes]]


def dumps(content: Any) -> bytes:
    """NaN becomes null."""
    return orjson.dumps(content, default=str, option=orjson.OPT_SERIALIZE_NUMPY)


class Reply(Response):
    """`rest` follows `body`, and `rest_bytes` is its size."""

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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status_code}
        await send(start | {"headers": self.raw_headers})
        piece = self.body
        for following in self._rest or ():
            message = {"type": "http.response.body", "body": piece, "more_body": True}
            await scope["call"].watchdog.guard(send(message))
            piece = following
        await send({"type": "http.response.body", "body": piece})


def timing_header(timing: dict[str, float]) -> tuple[bytes, bytes]:
    phases = [f"{phase[:-3]};dur={milliseconds}" for phase, milliseconds in timing.items()]
    return b"server-timing", ", ".join(phases).encode()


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
