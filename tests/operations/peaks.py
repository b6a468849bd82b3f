"""One request in a process of its own, under a cap, so that its real peak can be measured."""

import asyncio
import re
import resource
from pathlib import Path
from urllib.parse import urlencode

from service.app import in_process
from service.runtime.budgets import Budget

_PIECE_BYTES = 1 << 18
# Threads' stacks and BLAS's buffers are mapped whole, though little of them is used.
_UNUSED_BYTES = 512 << 20


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


async def _call(app, route, query, headers, body):
    """The status and the start of the reply, which is read and dropped as a socket would."""
    method, path = route.split()
    headers = headers | {"host": "localhost", "content-length": str(body.stat().st_size)}
    scope = {"type": "http", "method": method, "path": path, "scheme": "http"}
    scope["query_string"] = urlencode(query, doseq=True).encode()
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    reply = {"body": b""}

    async def receive():
        if file.closed:
            await asyncio.Event().wait()
        piece = file.read(_PIECE_BYTES)
        if len(piece) < _PIECE_BYTES:
            file.close()
        return {"type": "http.request", "body": piece, "more_body": not file.closed}

    async def send(message):
        reply.setdefault("status", message.get("status"))
        reply["body"] = reply["body"] or bytes(message.get("body", b"")[:400])

    with body.open("rb") as file:
        await app(scope, receive, send)
    return reply["status"], reply["body"]


def measure(database_url, budget, *request):
    """The reply's status and start, the most that it claimed, and how far the process grew."""
    claims, try_take = [0], Budget.try_take

    def watched(self, *arguments):
        taken = try_take(self, *arguments)
        claims.append(self.used if self.total == budget else 0)
        return taken

    async def run():
        async with in_process(database_url=database_url, memory_bytes=budget) as app:
            cap = _status("VmData") + budget + _UNUSED_BYTES
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
            before = _status("VmRSS")
            Path("/proc/self/clear_refs").write_text("5")
            files = _status("RssFile")
            status, body = await _call(app, *request)
            return status, body, max(claims), _status("VmHWM") - before - _status("RssFile") + files

    Budget.try_take = watched
    return asyncio.run(run())
