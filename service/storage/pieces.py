"""A version's statistics, cut into pieces that later versions share while they stay the same.

The first piece is in `contents`, and is usually the whole. Two things need more: a size that
one value of a database cannot hold, and a sample, of which an append changes only a few rows.
"""

from itertools import pairwise

import sqlalchemy as sa
from xxhash import xxh3_128_digest

from service.runtime.settings import MIB
from service.storage.tables import content_pieces as pieces
from service.storage.tables import versions

PIECE_BYTES = 4 * MIB
# Two fill a page of SQLite.
_SAMPLE_PIECE_BYTES = 1900
_SAMPLE_START = b',"sample":{'
# The `until` of a piece that the name's last version has.
_OPEN = 2**31 - 1

_NAMED = pieces.c.name == sa.bindparam("n")
_IS_OPEN = _NAMED & (pieces.c.until == _OPEN)
_DIGESTS = sa.select(pieces.c.position, pieces.c.digest).where(_IS_OPEN)
_CLOSE = (
    pieces.update()
    .where(_IS_OPEN, pieces.c.position.in_(sa.bindparam("positions", expanding=True)))
    .values(until=sa.bindparam("v"))
)
_ADD = pieces.insert()
_OVERLAPS = (
    _NAMED & (pieces.c.since <= sa.bindparam("high")) & (pieces.c.until > sa.bindparam("low"))
)
_READ = sa.select(pieces.c.position, pieces.c.data).where(_OVERLAPS)
_IN_USE = sa.exists().where(
    versions.c.name == pieces.c.name,
    versions.c.version >= pieces.c.since,
    versions.c.version < pieces.c.until,
)
_FREE = pieces.delete().where(_OVERLAPS, ~_IN_USE)


def _cut(statistics: bytes) -> list[memoryview]:
    end, start = len(statistics), statistics.rfind(_SAMPLE_START)
    sample = end if start < 0 else start
    edges = [*range(0, sample, PIECE_BYTES), *range(sample, end, _SAMPLE_PIECE_BYTES), end]
    return [memoryview(statistics)[low:high] for low, high in pairwise(edges)]


def add(
    connection: sa.Connection, name: str, version: int, statistics: bytes, has_pieces: bool
) -> bytes:
    """Store all but the first piece, and return that. No later version may be there yet."""
    first, *rest = _cut(statistics)
    wanted = dict(enumerate(map(xxh3_128_digest, rest)))
    held = dict(connection.execute(_DIGESTS, {"n": name}).all()) if has_pieces else {}
    if ended := [position for position in held if held[position] != wanted.get(position)]:
        connection.execute(_CLOSE, {"n": name, "v": version, "positions": ended})
    span = {"name": name, "since": version, "until": _OPEN}
    if new := [
        {**span, "position": position, "digest": digest, "data": rest[position]}
        for position, digest in wanted.items()
        if digest != held.get(position)
    ]:
        connection.execute(_ADD, new)
    return bytes(first)


def read(connection: sa.Connection, name: str, version: int) -> list[bytes]:
    """All but the first piece."""
    rows = connection.execute(_READ, {"n": name, "low": version, "high": version})
    return [data for _, data in sorted(rows)]


def free(connection: sa.Connection, name: str, deleted: list[int]) -> None:
    """Delete the pieces that only these versions had."""
    connection.execute(_FREE, {"n": name, "low": min(deleted), "high": max(deleted)})
