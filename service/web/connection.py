"""uvicorn's HTTP connection, with bounds on a request's head and one write for a small reply."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fitline import media
from service.runtime.problems import problem
from service.runtime.settings import MIB
from service.web.call import AWAITS_BODY
from service.web.reply import JOIN_WRITES, dumps

MAX_HEAD_BYTES = MIB

_DETAIL = (
    "The request is not valid HTTP, or its URL is over 64 KiB, or its headers are over 1 MiB. "
    "Send long options in a JSON body or a form."
)
_PROBLEM = dumps(problem(400, "malformed_request", _DETAIL))
_REFUSAL = (
    f"HTTP/1.1 400 Bad Request\r\ncontent-type: {media.PROBLEM}\r\n"
    f"content-length: {len(_PROBLEM)}\r\nconnection: close\r\n\r\n"
).encode() + _PROBLEM


class _JoiningTransport:
    """uvicorn writes a reply's head and body apart, and one write costs as much as a prediction."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._held: bytes | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def join_next(self) -> None:
        """Hold the next write until the one after it."""
        self._held = b""

    def write(self, data: bytes) -> None:
        held = self._held
        self._held = data if held == b"" else None
        if held != b"":
            self._transport.write(held + data if held else data)


class Connection(HttpToolsProtocol):
    """Headers are gathered before any key is checked, and uvicorn would gather them forever."""

    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        joining = _JoiningTransport(transport)
        self.transport = joining  # type: ignore[assignment]
        hooks = {JOIN_WRITES: joining.join_next, AWAITS_BODY: lambda: self.cycle.more_body}
        self.app_state = self.app_state | hooks
        self._close_if_silent()

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        self._head_bytes += len(data)
        super().data_received(data)
        if self.cycle is not cycle:
            self._head_bytes = 0
        elif self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response("")
        elif cycle is None or cycle.response_complete:
            self._close_if_silent()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        """uvicorn's own is plain text."""
        self.transport.write(_REFUSAL)
        self.transport.close()

    def _close_if_silent(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )
