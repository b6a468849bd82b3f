"""A version's statistics, cut into pieces that later versions share while they stay the same.

The first piece is in `contents`, and is usually the whole. Two things need more: a size that
one value of a database cannot hold, and a sample, of which an append changes only a few rows.
"""

from itertools import pairwise

import sqlalchemy as sa
from xxhash import xxh3_128_digest

from service.runtime.settings import MIB
from service.storage.database import run, run_many

PIECE_BYTES = 4 * MIB
# Two fill a page of SQLite.
_SAMPLE_PIECE_BYTES = 1900
_SAMPLE_START = b',"sample":{'
# The `until` of a piece that the name's last version has.
_OPEN = 2**31 - 1

_IS_OPEN = f"name = :name AND until = {_OPEN}"
_DIGESTS = f"SELECT position, digest FROM content_pieces WHERE {_IS_OPEN}"
_CLOSE = f"UPDATE content_pieces SET until = :version WHERE {_IS_OPEN} AND position = :position"
_ADD = f"""INSERT INTO content_pieces (name, since, until, position, digest, data)
    VALUES (:name, :version, {_OPEN}, :position, :digest, :data)"""
_OF_VERSION = "FROM content_pieces WHERE name = :name AND since <= :version AND until > :version"
_FREE = """DELETE FROM content_pieces WHERE name = :name AND since <= :high AND until > :low
    AND NOT EXISTS (SELECT 1 FROM versions WHERE name = :name
        AND version >= content_pieces.since AND version < content_pieces.until)"""
SIZE = f"SELECT coalesce(sum(length(data)), 0) {_OF_VERSION}"


def _cut(statistics: bytes) -> list[memoryview]:
    end, start = len(statistics), statistics.rfind(_SAMPLE_START)
    sample = end if start < 0 else start
    edges = [*range(0, sample, PIECE_BYTES), *range(sample, end, _SAMPLE_PIECE_BYTES), end]
    return [memoryview(statistics)[low:high] for low, high in pairwise(edges)]


def add(connection: sa.Connection, name: str, version: int, statistics: bytes) -> memoryview:
    """Store all but the first piece, and return that. No later version may be there yet."""
    first, *rest = _cut(statistics)
    wanted = dict(enumerate(map(xxh3_128_digest, rest)))
    held = dict(run(connection, _DIGESTS, name=name))
    key = {"name": name, "version": version}
    ended = [key | {"position": at} for at in held if held[at] != wanted.get(at)]
    new = [
        key | {"position": at, "digest": digest, "data": rest[at]}
        for at, digest in wanted.items()
        if digest != held.get(at)
    ]
    run_many(connection, _CLOSE, ended)
    run_many(connection, _ADD, new)
    return first


def read(connection: sa.Connection, name: str, version: int) -> list[bytes]:
    """All but the first piece."""
    rows = run(connection, f"SELECT position, data {_OF_VERSION}", name=name, version=version)
    return [data for _, data in sorted(rows)]


def free(connection: sa.Connection, name: str, low: int, high: int) -> None:
    """Delete the pieces that only deleted versions from `low` to `high` had."""
    run(connection, _FREE, name=name, low=low, high=high)
