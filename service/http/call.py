"""One HTTP request: its headers, its body, and the work done for it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import lru_cache, partial
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request
from starlette.types import Message, Receive, Scope, Send

from fitline import media
from service.http.negotiation import negotiate
from service.http.reply import SENT_BYTES
from service.runtime.budgets import TRIVIAL_BYTES
from service.runtime.errors import AbandonedError, TooLargeError
from service.runtime.pools import Pool, run_stoppable
from service.runtime.settings import MIB
from service.runtime.spool import SPOOL_MEMORY_BYTES, Spool
from service.runtime.workspace import Workspace
from service.services import Services
from service.tables.limits import check_body_size
from service.tables.payload import Payload, check_media_type, parse_content_type

Result = TypeVar("Result")

# The type of a body that only its route can read, and that is not held to JSON's size limit.
OPAQUE = "application/octet-stream"
_DISK_WRITE_BYTES = 4 * MIB
# Most work is over by then, and watching for its caller to leave would cost a good part of it.
_UNWATCHED_SECONDS = 0.02


class Call:
    # A digest of the API key, or nothing.
    caller = b""
    may_write = True
    _workspace: Workspace | None = None
    _peeked: Message | None = None
    # Set once the request has a task, in which to wait for its body.
    receive: Receive

    def __init__(self, scope: Scope, services: Services, request_id: str) -> None:
        self.scope, self.id = scope, request_id
        self.services, self.watchdog = services, services.watchdog
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            self._workspace = Workspace(self.services.resources)
        return self._workspace

    def close(self) -> None:
        if self._workspace is not None and self._workspace.is_large:
            # Freeing a large file's pages takes long enough to stall other requests.
            asyncio.get_running_loop().run_in_executor(None, self._workspace.close)
        elif self._workspace is not None:
            self._workspace.close()

    async def peek_body(self, length: int) -> bytes:
        """A small body of that length, or nothing if it cannot be held. `payload` can follow."""
        message = self._peeked = await self.watchdog.guard(self.receive())
        if not message.get("more_body"):
            body: bytes = message.get("body", b"")
            return body
        if length > TRIVIAL_BYTES and not self.workspace.try_hold(length):
            return b""
        pieces = [message["body"]]
        while message.get("more_body"):
            message = await self.watchdog.guard(self.receive())
            pieces.append(message.get("body", b""))
        if message["type"] != "http.request":
            raise AbandonedError
        self._peeked = {**message, "body": (body := b"".join(pieces))}
        return body

    async def has_body(self) -> bool:
        """For a route that will not read it."""
        if b"transfer-encoding" not in self.headers:
            return int(self.headers.get(b"content-length", 0)) > 0
        while not (message := await self.watchdog.guard(self.receive())).get("body"):
            if message["type"] != "http.request":
                raise AbandonedError
            if not message.get("more_body"):
                return False
        return True

    @property
    def query(self) -> tuple[tuple[str, str], ...]:
        query = self.scope["query_string"]
        return _parse_query(query) if query else ()

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def accepted(self, offers: tuple[str, ...]) -> str:
        """The offer that the caller likes best."""
        if (best := negotiate(self.headers.get(b"accept", b""), offers)) is None:
            detail = f"This route can send {', '.join(offers)}. Name one in Accept, or send */*."
            raise HTTPException(406, detail)
        return best

    def url(self, path: str) -> str:
        return str(self.scope.get("root_path", "")) + path

    async def payload(self, *, content_type: str | None = None, limit: int = 0) -> Payload:
        """Receive the body. A route may fix its `content_type`, and `limit` its bytes further."""
        headers = self.headers
        fixed, content_type = bool(content_type), content_type or self.header(b"content-type")
        kind = parse_content_type(content_type)[0]
        encoding = (
            self.header(b"content-encoding").lower() if b"content-encoding" in headers else None
        )
        length = int(headers.get(b"content-length", 0))
        if not fixed and (length or b"transfer-encoding" in headers):
            check_media_type(kind)
        body = await self._receive_body(length, kind == media.JSON, limit)
        return Payload(body, content_type, encoding, self.query)

    async def _receive_body(self, length: int, is_json: bool, limit: int) -> Spool:
        body, settings = self.workspace.spool(), self.services.settings
        if limit and length > limit:
            raise _past_route_limit(limit)
        check_body_size(length, is_json, settings)
        in_memory, more = length <= SPOOL_MEMORY_BYTES, True
        waiting: list[bytes] = []
        size = 0
        while more:
            message = self._peeked or await self.watchdog.guard(self.receive())
            self._peeked = None
            if message["type"] != "http.request":
                raise AbandonedError
            data, more = message.get("body", b""), message.get("more_body", False)
            size += len(data)
            if size > length:
                if limit and size > limit:
                    raise _past_route_limit(limit)
                check_body_size(size, is_json, settings)
            if not (in_memory := in_memory and body.try_keep(data)):
                waiting.append(data)
                if size - body.size >= _DISK_WRITE_BYTES or not more:
                    await asyncio.to_thread(body.write_to_disk, waiting)
                    waiting = []
        return body

    async def run(self, pool: Pool, work: Callable[[], Result | Future[Result]]) -> Result:
        """Work on a received body in a pool, and stop early if the caller leaves."""
        running = pool.submit(partial(run_stoppable, work, self.workspace))
        leaving: asyncio.Future[None] | None = None

        def abandon(_: object = None) -> None:
            if not running.done():
                self.workspace.abandoned = True
                pool.withdraw(running)

        try:
            await asyncio.wait([running], timeout=_UNWATCHED_SECONDS)
            if not running.done():
                leaving = asyncio.ensure_future(self._wait_for_leaving())
                leaving.add_done_callback(abandon)
                await asyncio.wait([running])
        finally:
            if leaving:
                leaving.cancel()
            if not running.done():  # The server is stopping.
                abandon()
                await asyncio.wait([running])  # Its thread still reads the workspace.
        return running.result()

    async def _wait_for_leaving(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def keep_only(self, reply: bytes) -> Iterator[bytes]:
        """Spool a reply and free all else, since the caller may be slow to read it."""
        work, self._workspace = self.workspace, Workspace(self.services.resources)
        spool = self._workspace.spool()

        def move() -> None:
            with closing(work):
                for start in range(0, len(reply), _DISK_WRITE_BYTES):
                    spool.write(reply[start : start + _DISK_WRITE_BYTES])

        await asyncio.to_thread(move)
        return spool.pieces(SENT_BYTES)

    async def stream(self, pieces: Iterable[bytes], send: Send) -> None:
        """Send a body as fast as the caller reads it, and no more of it once the caller leaves."""
        leaving = asyncio.ensure_future(self._wait_for_leaving())
        try:
            for piece in pieces:
                message = {"type": "http.response.body", "body": piece, "more_body": True}
                await self.watchdog.guard(send(message))
                await asyncio.sleep(0)  # `send` does not yield while the caller keeps up.
                if leaving.done():
                    return
            await self.watchdog.guard(send({"type": "http.response.body"}))
        finally:
            leaving.cancel()

    async def look_up(self, work: Callable[[], Result]) -> Result:
        """A short visit to the store."""
        return await self.services.lookups.submit(work)


def _past_route_limit(limit: int) -> TooLargeError:
    return TooLargeError(
        "body_too_large", f"This route's body may have {limit // MIB:,} MiB. Send less at once."
    )


async def _current_call(request: Request) -> Call:
    call: Call = request.scope["call"]
    return call


CurrentCall = Annotated[Call, Depends(_current_call)]


@lru_cache(maxsize=64)
def _parse_query(query: bytes) -> tuple[tuple[str, str], ...]:
    return tuple(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
