"""uvicorn's HTTP connection, mended.

It bounds a request's head, ignores `Upgrade`, sends a small reply in one write, copies a body less,
and lets a caller that is still sending read its refusal.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fitline import media
from service.http.call import AWAITS_BODY
from service.http.reply import JOIN_WRITES, SEND_AT_ONCE, Headers, dumps
from service.runtime.problems import problem
from service.runtime.settings import MIB

MAX_HEAD_BYTES = MIB
_LINGER_SECONDS, _LINGER_SILENCE_SECONDS = 30, 5

_DETAIL = (
    "The request is not valid HTTP, or its URL is over 64 KiB, or its headers are over 1 MiB. "
    "Send long options in a JSON body or a form."
)
_PROBLEM = dumps(problem(400, "malformed_request", _DETAIL))
_REFUSAL = (
    f"HTTP/1.1 400 Bad Request\r\ncontent-type: {media.PROBLEM}\r\n"
    f"content-length: {len(_PROBLEM)}\r\nconnection: close\r\n\r\n"
).encode() + _PROBLEM


class _Transport:
    """uvicorn writes a reply's head and body apart, and one write costs as much as a prediction."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport, self.is_closing, self.close = transport, transport.is_closing, close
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
    # Headers are gathered before any key is checked, and uvicorn would gather them forever.
    _head_bytes = 0
    _discards_until = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket, self._wrapped = transport, _Transport(transport, self._close)
        self.transport = self._wrapped  # type: ignore[assignment]
        hooks = {JOIN_WRITES: self._wrapped.join_next, AWAITS_BODY: lambda: self.cycle.more_body}
        self.app_state = self.app_state | hooks | {SEND_AT_ONCE: self._send_at_once}
        self._close_if_silent(self.timeout_keep_alive)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._discards_until:
            self._discard()
            return
        cycle = self.cycle
        self._head_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse()
            return
        if self.cycle is not cycle:
            self._head_bytes = 0
        elif self._head_bytes > MAX_HEAD_BYTES:
            self._refuse()
        elif cycle is None or cycle.response_complete:
            self._close_if_silent(self.timeout_keep_alive)

    def _parse(self, data: bytes) -> None:
        """httptools skips the body of a request with `Upgrade`, so parse it again without that."""
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _should_upgrade(self) -> bool:
        """Makes uvicorn leave such a request to `_parse`."""
        return True

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # An upgrade with or without the header.
            raise httptools.HttpParserError
        lines = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))

    def on_body(self, body: bytes) -> None:
        """uvicorn would copy each piece twice, and stop reading until it has been taken."""
        self._head_bytes, cycle = 0, self.cycle
        if not (cycle.body or cycle.response_complete):
            cycle.body = body  # type: ignore[assignment]
            cycle.message_event.set()
            return
        if type(cycle.body) is bytes:  # type: ignore[comparison-overlap]
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def _send_at_once(self, scope: object, headers: Headers, body: bytes) -> bool:
        """A whole 200, unless the connection is in a state that only uvicorn should handle."""
        cycle = self.cycle
        usual = cycle.scope is scope and cycle.keep_alive and not self.flow.write_paused
        if not usual or cycle.disconnected or cycle.more_body:
            return False
        cycle.response_started = cycle.response_complete = True
        lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        self._socket.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (lines, body))
        cycle.on_response()
        return True

    def _refuse(self) -> None:
        self.transport.write(_REFUSAL)
        if self.cycle is None or self.cycle.response_complete:
            self._linger()
        else:
            self._socket.close()

    def _close(self) -> None:
        cycle = self.cycle
        early = cycle and cycle.response_complete and cycle.more_body and not cycle.keep_alive
        if early and not self._discards_until:
            self._linger()
        else:
            self._socket.close()

    def _linger(self) -> None:
        """Closing on unread data resets the connection, and the caller loses the reply."""
        if self._socket.is_closing():
            return
        self._discards_until = monotonic() + _LINGER_SECONDS
        self._wrapped.is_closing = lambda: True
        self._socket.write_eof()
        self.flow.resume_reading()
        self._discard()

    def _discard(self) -> None:
        if monotonic() < self._discards_until:
            self._close_if_silent(_LINGER_SILENCE_SECONDS)
        else:
            self._socket.close()

    def _close_if_silent(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self._socket.close)
