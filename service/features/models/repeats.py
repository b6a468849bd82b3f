"""Answering a repeated read of a model with the reply that it got before.

The first request passed its route's checks, so one that is the same in every way that those look
at needs no routing.
"""

from collections.abc import Callable

from service.http.call import Call
from service.http.reply import Reply
from service.runtime.pools import Pool
from service.storage.replies import KeptReply

PREFIX = "/models"


def _name(call: Call) -> str:
    return call.path[len(PREFIX) + 1 :].partition("/")[0].partition("@")[0]


def _request(call: Call) -> tuple[bytes, ...]:
    rights, accept = b"write" if call.may_write else b"read", call.headers.get(b"accept", b"")
    return call.path.encode(), call.scope["query_string"], accept, rights


async def read_once(call: Call, pool: Pool, work: Callable[[], Reply]) -> Reply:
    """For a reply that depends only on the request and on the version that it names."""
    kept = call.services.replies
    stamp = kept.stamp(_name(call))
    reply = await call.run(pool, work)
    if not reply.streams:
        route = call.scope["route"].path
        kept.put(stamp, _request(call), KeptReply(route, bytes(reply.body), reply.raw_headers[:]))
    return reply


def repeated_read(call: Call) -> tuple[str, Reply] | None:
    """The route and its reply. Check the caller's access first."""
    if call.scope["method"] != "GET" or not call.path.startswith(PREFIX):
        return None
    if b"transfer-encoding" in call.headers or int(call.headers.get(b"content-length", 0)):
        return None
    if (kept := call.services.replies.get(_name(call), _request(call))) is None:
        return None
    reply = Reply(kept.body)
    reply.raw_headers = kept.headers[:]
    return kept.route, reply
