"""Replies about a stored version, kept until its name is next written to."""

from collections.abc import Hashable
from typing import NamedTuple

from cachetools import TTLCache

from service.storage.cache import FRESH_SECONDS_LOCAL
from service.storage.store import Store

# For the objects around a reply.
_ENTRY_BYTES = 1500


class KeptReply(NamedTuple):
    route: str
    body: bytes
    headers: list[tuple[bytes, bytes]]


class ReplyCache:
    """For the event loop alone. It keeps nothing if other machines can write to the store."""

    def __init__(self, store: Store, capacity: int) -> None:
        self._stamps, local = store.stamps, store.database.path is not None
        self._largest = capacity // 4 if local else 0
        self._entries: TTLCache[Hashable, tuple[KeptReply, int, int]] = TTLCache(
            capacity, FRESH_SECONDS_LOCAL, getsizeof=lambda entry: entry[2]
        )

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def stamp(self, name: str) -> int:
        """Take it before reading the store, so that a change during the read is noticed."""
        return self._stamps.values[self._stamps.slot(name)]

    def get(self, name: str, request: tuple[bytes, ...]) -> KeptReply | None:
        entry = self._entries.get(request)
        return entry[0] if entry and entry[1] == self.stamp(name) else None

    def put(self, stamp: int, request: tuple[bytes, ...], reply: KeptReply) -> None:
        size = _ENTRY_BYTES + len(reply.body) + sum(map(len, request))
        if size <= self._largest:
            self._entries[request] = reply, stamp, size
