"""uvicorn's HTTP connection, mended.

It bounds a request's head and the requests that wait, ignores `Upgrade`, copies a body less, and
lets a caller that is still sending read its refusal. A small request may be answered with no task,
timer or second write, each of which costs about as much as a prediction.
"""

import asyncio
from collections.abc import Callable, Sized
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from fitline import media
from service.http.reply import JOIN_WRITES, SEND_AT_ONCE, Headers, dumps
from service.runtime.problems import problem
from service.runtime.settings import MIB

MAX_HEAD_BYTES = MIB
# uvloop reads 250 KiB at a time, and reads again at once if it got that much.
_FULL_READ_BYTES = 240 * 1024
_LINGER_SECONDS, _LINGER_SILENCE_SECONDS = 30, 5
# Behind fewer pipelined requests than this, reading goes on, to notice a caller that leaves.
_MOST_WAITING = 32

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


class _Flow(FlowControl):
    """uvicorn would read thousands more pipelined requests for each one that it answers."""

    def __init__(self, transport: asyncio.Transport, waiting: Sized) -> None:
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if self.read_paused and len(self._waiting) < _MOST_WAITING:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    # Headers are gathered before any key is checked, and uvicorn would gather them forever.
    _head_bytes = 0
    _discards_until = 0.0
    # A request that waits for the rest of the data at hand to be parsed.
    _unstarted: RequestResponseCycle | None = None
    # The request whose turn it is, while `cycle` is the newest.
    _current: RequestResponseCycle | None = None
    # Whether the caller is to be refused, once it has its earlier replies.
    _malformed = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket, self._wrapped = transport, _Transport(transport, self._close)
        self.transport = self._wrapped  # type: ignore[assignment]
        self.flow = _Flow(transport, self.pipeline)
        hooks = {JOIN_WRITES: self._wrapped.join_next, SEND_AT_ONCE: self._send_at_once}
        self.app_state, self._active_at = self.app_state | hooks, monotonic()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()
        self.pipeline.clear()
        self.cycle = self._current or self.cycle  # The one that uvicorn will tell.
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._discards_until:
            self._discard()
            return
        if self._malformed:
            return
        cycle, self._active_at = self.cycle, monotonic()
        whole = cycle if cycle and not cycle.more_body else None
        self._head_bytes += len(data)
        try:
            self._parse(data)
            if self.cycle is not cycle:
                self._head_bytes = 0
            elif self._head_bytes > MAX_HEAD_BYTES:
                self._stop_after(whole)
        except httptools.HttpParserError:
            self._stop_after(whole)
        if (new := self._unstarted) is not None:
            self._unstarted = None
            if new.more_body or not self.app.answer_at_once(new.scope, bytes(new.body)):
                super()._start_asgi_task(new, self.app)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: object) -> None:
        self._current = self._unstarted = cycle

    def on_response_complete(self) -> None:
        """uvicorn would set a timer here, and cancel it for the next request."""
        self._active_at = monotonic()
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._current, app = self.pipeline.pop()
            super()._start_asgi_task(self._current, app)
        elif self._malformed:
            self._refuse()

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
        """uvicorn would copy each piece twice."""
        self._head_bytes, cycle = 0, self.cycle
        if not (cycle.body or cycle.response_complete):
            cycle.body = body  # type: ignore[assignment]
            cycle.message_event.set()
            if len(body) > _FULL_READ_BYTES:  # Another would come first, and be joined to it.
                self.flow.pause_reading()
            return
        if type(cycle.body) is bytes:  # type: ignore[comparison-overlap]
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def _send_at_once(self, scope: object, status: int, headers: Headers, body: bytes) -> bool:
        """A whole reply, unless the connection is in a state that only uvicorn should handle."""
        cycle = self.cycle
        usual = cycle.scope is scope and cycle.keep_alive and not self.flow.write_paused
        if not usual or cycle.disconnected or cycle.more_body:
            return False
        cycle.response_started = cycle.response_complete = True
        lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        self._socket.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], lines, body))
        cycle.body = bytearray()
        self.on_response_complete()
        return True

    def _stop_after(self, whole: RequestResponseCycle | None) -> None:
        """Drop the newest request unless it was `whole` before: its length may be the fault."""
        self._malformed, cycle = True, self.cycle
        if cycle is not whole and self.pipeline:
            self.pipeline.popleft()
            self.cycle = self.pipeline[0][0] if self.pipeline else self._current or cycle
        elif cycle is not whole:
            self._unstarted = None
            cycle.disconnected = cycle.response_complete = True
            cycle.message_event.set()
        if self.cycle is None or self.cycle.response_complete:
            self._refuse()

    def _refuse(self) -> None:
        self.transport.write(_REFUSAL)
        self._linger()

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
        self._unset_keepalive_if_required()
        if monotonic() < self._discards_until:
            self._set_timer(_LINGER_SILENCE_SECONDS, self._socket.close)
        else:
            self._socket.close()

    def _close_if_idle(self) -> None:
        idle = self.cycle is None or self.cycle.response_complete
        left = self.timeout_keep_alive - (monotonic() - self._active_at if idle else 0)
        if left > 0:
            self._set_timer(left, self._close_if_idle)
        else:
            self._socket.close()

    def _set_timer(self, seconds: float, then: Callable[[], None]) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, then)
